"""Calls one of promptfoo's script providers as an evalrunner app. Written by `evalrunner import`.

    promptfoo_provider.py providers/NAME.json

That file holds the prompt and what to call. The case's input is on stdin, and the reply goes to stdout.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from promptfoo_assert import call, load, reserve_stdout  # type: ignore[import-not-found]

FIELD = re.compile(r"\{\{\s*input\.(\w+)\s*\}\}")
COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def main() -> None:
    stdout = reserve_stdout()
    provider = json.loads(Path(sys.argv[1]).read_bytes())
    prompt, variables = prompt_of(provider["prompt"], sys.stdin.buffer.read().decode())
    options = {"config": each_text(from_environment, provider.get("config", {}))}
    script = Path(provider.get("python", "")).resolve()
    os.chdir(provider["folder"])
    reply: dict[str, Any]
    if "command" in provider:
        arguments = [prompt, json.dumps(options), json.dumps({"vars": variables})]
        reply = {"output": execute(each_text(from_environment, provider["command"]) + arguments)}
    elif "python" in provider:
        reply = as_reply(call(load(script, provider["function"]), prompt, options, {"vars": variables}))
    else:
        reply = {"output": prompt, "cost_usd": 0}  # promptfoo's `echo`
    json.dump(reply, stdout)


def prompt_of(template: Any, given: str) -> tuple[str, dict[str, Any]]:
    if isinstance(template, dict):
        sys.exit(f"the prompt in {sys.argv[1]} is still to be written")
    if template == "{{ input }}":  # the case holds its own messages
        return given, {}
    variables = json.loads(given)
    prompt = each_text(lambda text: fill(text, variables), template)
    return prompt if isinstance(prompt, str) else json.dumps(prompt, indent=2, ensure_ascii=False), variables


def fill(template: str, variables: dict[str, Any]) -> str:
    if not re.search(r"\{[{%#]", FIELD.sub("", template)):
        return FIELD.sub(lambda field: as_text(variables[field[1]]), template)
    from jinja2.sandbox import SandboxedEnvironment

    environment = SandboxedEnvironment(keep_trailing_newline=True, finalize=as_text)
    environment.filters["tojson"] = lambda value, indent=None: json.dumps(value, ensure_ascii=False, indent=indent)
    return environment.from_string(template).render(input=variables)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def each_text(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: each_text(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [each_text(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def from_environment(text: str) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1]) or sys.exit(f"{name[1]} is not set"), text)


def execute(argv: list[str]) -> str:
    finished = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    output = COLOUR.sub("", finished.stdout.strip())
    if finished.returncode or (finished.stderr.strip() and not output):
        sys.exit(finished.stderr or f"{argv[0]} exited with {finished.returncode}")
    return output


def as_reply(response: Any) -> dict[str, Any]:
    if not isinstance(response, dict) or not (response.get("error") or "output" in response):
        sys.exit("the provider must return a dict with `output` or `error`")
    if response.get("error"):
        sys.exit(str(response["error"]))
    reply = {"output": response["output"], "cost_usd": response.get("cost")}
    if tokens := response.get("tokenUsage"):
        reply["usage"] = {"input_tokens": tokens.get("prompt", 0), "output_tokens": tokens.get("completion", 0)}
    return reply


if __name__ == "__main__":
    main()
