"""Unchanged agents on seven libraries: are their tool calls right, and is their cost the server's bill?

    python -m benchmarks.frameworks [NAME...] [--trials 100] [--python PATH] [--node-modules PATH]

It installs the libraries in a temporary folder, unless --python or --node-modules says where they are. `ai` needs
Node 22 or later. The model is the tests' fake API, which holds its first replies until every trial has asked.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests import frameworks
from tests.fake_api import FakeApi

PROTOCOLS = ("messages", "chat", "responses")
LIBRARIES = {
    "anthropic": (["messages"], ["anthropic"]),
    "openai": (["chat", "responses"], ["openai"]),
    "pydantic_ai": (PROTOCOLS, ["pydantic-ai-slim[anthropic,openai]"]),
    "openai_agents": (["responses", "handoff"], ["openai-agents"]),
    "langgraph": (PROTOCOLS, ["langgraph", "langchain", "langchain-anthropic", "langchain-openai"]),
    "litellm": (["messages", "chat"], ["litellm"]),
    "ai": (PROTOCOLS, ["ai", "@ai-sdk/anthropic", "@ai-sdk/openai", "zod"]),
}
LONGEST_HOLD_S = 240  # Node gives up at 300


class Crowded(FakeApi):
    """Answers nothing until `trials` calls are in flight."""

    def __init__(self, trials):
        super().__init__(frameworks.reply)
        self.trials, self.waiting, self.all_here, self.most_at_once = trials, 0, asyncio.Event(), 0

    async def _serve(self, request, body, frame):
        self.waiting += 1
        self.most_at_once = max(self.most_at_once, self.waiting)
        try:
            if self.waiting < self.trials:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.all_here.wait(), LONGEST_HOLD_S)
            self.all_here.set()
        finally:
            self.waiting -= 1
        return await super()._serve(request, body, frame)


def install(name, folder):
    """Returns the interpreter, or the folder of Node's modules."""
    _, packages = LIBRARIES[name]
    if name == "ai":
        subprocess.run(["npm", "install", "--silent", "--no-audit", "--prefix", folder, *packages], check=True)
        return folder / "node_modules"
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, folder], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--compile-bytecode", "-p", folder, *packages], check=True)
    return folder / "bin/python"


def measure(name, kind, installed, folder, trials):
    """Prints a line, and returns whether all was right."""
    if name == "ai":
        app = {"type": "command", "run": ["node", "on_ai.mjs", kind, "{{ model }}"]}
    else:
        app = {"type": "python", "function": f"on_{name}.py:{kind}", "python": str(installed)}
    frameworks.write_eval(folder, app, kind, trials)
    if name == "ai":
        (folder / "node_modules").symlink_to(installed)
    started = time.perf_counter()
    with Crowded(trials) as api:
        command = [sys.executable, "-m", "evalrunner", "run", "eval.yaml", "--out", "out"]
        environment = {"PATH": os.environ["PATH"]} | api.environment  # no real key or address can be found
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")
    faults = (
        [done.stderr[-2000:], done.stdout[-2000:]] if done.returncode else [*frameworks.faults(folder / "out", api)]
    )
    faults += [] if api.most_at_once >= trials else [f"only {api.most_at_once} trials were in flight at once"]
    verdict = "\n  ".join(["WRONG", *faults[:3]]) if faults else "right"
    print(
        f"{name:14} {kind:10} {len(api.billed):5} calls {time.perf_counter() - started:6.1f} s  {verdict}", flush=True
    )
    return not faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(LIBRARIES))
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--python", type=Path)
    parser.add_argument("--node-modules", type=Path)
    args, outcomes = parser.parse_args(), []
    if unknown := set(args.names) - LIBRARIES.keys():
        parser.error(f"unknown library: {min(unknown)}")
    for name in args.names or LIBRARIES:
        with tempfile.TemporaryDirectory() as temporary:
            given, folder = args.node_modules if name == "ai" else args.python, Path(temporary)
            installed = given.absolute() if given else install(name, folder / "installed")
            outcomes += [measure(name, kind, installed, folder / kind, args.trials) for kind in LIBRARIES[name][0]]
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
