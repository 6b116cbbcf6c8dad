"""The same job for each runner: one call a case, a check for the expected word, and the results on disk.

Each function writes its inputs into `folder`, and returns its command and a way to count the passes afterwards.
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.measuring import EVALRUNNER, MODEL, read_lines, write_json, write_lines

SCRIPTS = Path(__file__).with_name("scripts")
MAX_TOKENS = 1024


def evalrunner(peers, folder, cases, at_once):
    write_lines(folder / "cases.jsonl", ({"input": text, "expected": word} for text, word in cases))
    config = {
        "name": "speed",
        "cases": [{"file": "cases.jsonl"}],
        "app": {"type": "claude", "max_tokens": MAX_TOKENS},
        "graders": [{"type": "contains"}],
        "models": [MODEL],
        "limits": {"concurrency": at_once} if at_once else {},
    }
    write_json(folder / "eval.yaml", config)
    return [EVALRUNNER, "run", "eval.yaml", "--out", "out"], lambda: _count(folder / "out/results.jsonl", "passed")


def promptfoo(peers, folder, cases, at_once):
    write_lines(folder / "cases.jsonl", ({"vars": {"text": text, "word": word}} for text, word in cases))
    config = {
        "prompts": ["{{text}}"],
        "providers": [{"id": f"anthropic:messages:{MODEL}", "config": {"max_tokens": MAX_TOKENS}}],
        "tests": "file://cases.jsonl",
        "defaultTest": {"assert": [{"type": "contains", "value": "{{word}}"}]},
    }
    write_json(folder / "promptfooconfig.yaml", config)
    command = [peers / "promptfoo/node_modules/.bin/promptfoo", "eval", "--no-cache", "--output", "out.jsonl"]
    return command + (["-j", at_once] if at_once else []), lambda: _count(folder / "out.jsonl", "success")


def inspect(peers, folder, cases, at_once):
    write_lines(folder / "cases.jsonl", ({"input": text, "target": word} for text, word in cases))
    return _script(peers / "inspect/bin/python", "with_inspect.py", folder, at_once)


def pydantic_evals(peers, folder, cases, at_once):
    write_lines(folder / "cases.jsonl", cases)
    return _script(peers / "pydantic-evals/bin/python", "with_pydantic_evals.py", folder, at_once)


def bare_sdk(peers, folder, cases, at_once):
    write_lines(folder / "cases.jsonl", cases)
    return _script(sys.executable, "with_bare_sdk.py", folder, at_once or 64)


def _script(python, name, folder, at_once):
    """A script prints its number of passes last."""
    command = [python, SCRIPTS / name, json.dumps([MODEL, MAX_TOKENS, at_once])]
    return command, lambda: int((folder / "console.txt").read_bytes().split()[-1])


def _count(path, field):
    return sum(bool(row[field]) for row in read_lines(path))


def install(peers):
    """Needs uv, and npm with Node 22 or later."""
    for name, package in ("inspect", "inspect-ai"), ("pydantic-evals", "pydantic-evals"):
        subprocess.run(["uv", "venv", "--allow-existing", peers / name], check=True)
        subprocess.run(
            ["uv", "pip", "install", "--compile-bytecode", "-p", peers / name, package, "anthropic"], check=True
        )
    subprocess.run(["npm", "install", "--prefix", peers / "promptfoo", "promptfoo"], check=True)


RUNNERS = {
    "evalrunner": evalrunner,
    "bare-sdk": bare_sdk,
    "pydantic-evals": pydantic_evals,
    "promptfoo": promptfoo,
    "inspect": inspect,
}
