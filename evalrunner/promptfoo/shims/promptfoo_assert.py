"""Runs one of promptfoo's Python assertions as an evalrunner grader. Written by `evalrunner import`.

    promptfoo_assert.py [not-]python (--code TEXT | --file PATH [--function NAME]) [--options JSON]

The trial is in the file that EVALRUNNER_CASE names, and the grade goes to stdout. With no arguments it serves
promptfoo_assert.mjs, whose request is on stdin.
"""

from __future__ import annotations

import dataclasses
import importlib.util
import inspect
import json
import math
import os
import sys
import textwrap
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO


def main() -> None:
    stdout = reserve_stdout()
    if len(sys.argv) == 1:
        json.dump(serve(**json.load(sys.stdin.buffer)), stdout)
        return
    check: dict[str, Any] = {sys.argv[n][2:]: sys.argv[n + 1] for n in range(2, len(sys.argv), 2)}
    check.update(json.loads(check.pop("options", "{}")), type=sys.argv[1])
    trial = json.loads(Path(os.environ["EVALRUNNER_CASE"]).read_bytes())
    output = trial["output"]
    if check.get("parse") and isinstance(output, str):
        with suppress(ValueError):
            output = json.loads(output)
    result = run(check, output, context_of(trial))
    passed = result["passed"] or check.get("weight") == 0
    json.dump({**result, "score": min(max(result["score"], 0), 1), "passed": passed}, stdout)


def reserve_stdout() -> TextIO:
    """From here on, whatever the user's code prints goes to stderr."""
    stdout = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    os.dup2(2, 1)
    return stdout


def serve(job: str, check: dict[str, Any], output: Any, context: dict[str, Any]) -> Any:
    if job == "assert":
        return run(check, output, context)
    if job == "schema":
        from jsonschema import Draft7Validator, validators

        validator = validators.validator_for(check["schema"], Draft7Validator)(check["schema"])
        return any(map(validator.is_valid, output))
    transform = load(check["file"], check.get("function", "get_transform"))
    try:
        return {"output": call(transform, output, context)}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


def context_of(trial: dict[str, Any]) -> dict[str, Any]:
    given = trial["input"] if isinstance(trial["input"], dict) else {}
    asked = list(trial["messages"])
    while asked and asked[-1]["role"] == "assistant":
        asked.pop()
    prompt = asked[0]["content"] if len(asked) == 1 else json.dumps(asked, indent=2, ensure_ascii=False)
    return {"vars": {**trial["vars"], **given}, "prompt": prompt}


def run(check: dict[str, Any], output: Any, context: dict[str, Any]) -> dict[str, Any]:
    """Code that cannot be loaded ends the program, and so is no verdict. Code that raises fails the output."""
    function = load(check["file"], check.get("function", "get_assert")) if "file" in check else inline(check["code"])
    if "config" in check:
        context = {**context, "config": check["config"]}
    try:
        return verdict(call(function, output, context), check.get("threshold"), check["type"].startswith("not-"))
    except Exception as error:
        return {"score": 0, "passed": False, "reason": f"{type(error).__name__}: {error}"}


def load(file: str, name: str) -> Callable[..., Any]:
    path = Path(file).resolve()
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    found: Any = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, found)
    spec.loader.exec_module(found)
    for part in name.split("."):
        found = getattr(found, part)
    function: Callable[..., Any] = found
    return function


def inline(code: str) -> Callable[..., Any]:
    scope: dict[str, Any] = {"json": json, "math": math}
    exec("def main(output, context):\n" + textwrap.indent(code if "\n" in code else f"return {code}", "    "), scope)
    function: Callable[..., Any] = scope["main"]
    return function


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    if not inspect.iscoroutinefunction(function):
        return function(*arguments)
    import asyncio

    return asyncio.run(function(*arguments))


def verdict(result: Any, threshold: float | None, negate: bool) -> dict[str, Any]:
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        result = dataclasses.asdict(result)
    if isinstance(result, str):
        result = json.loads(result if result.startswith("{") else result.lower())
    if isinstance(result, bool):
        return {"score": float(result != negate), "passed": result != negate, "reason": f"returned {result}"}
    if isinstance(result, dict):
        passed, score, reason = result.get("pass", result.get("pass_")), result.get("score"), result.get("reason")
        if not isinstance(passed, bool) or not isinstance(score, (int, float)) or not isinstance(reason, str):
            raise TypeError(f"the result needs `pass`, `score` and `reason`, but is {result}")
        passed = passed and (threshold is None or score >= threshold)
    else:
        score, reason = float(result), f"returned {result}"
        passed = score > 0 if threshold is None else score >= threshold
    if not math.isfinite(score):
        raise ValueError(f"the score is {score}")
    return {"score": score, "passed": passed != negate, "reason": reason}


if __name__ == "__main__":
    main()
