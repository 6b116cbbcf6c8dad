"""A toy project to climb. Its app answers a case rightly once prompt.md has a rule that names the case's topic."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

TOPICS = ["apples", "boats", "clocks", "drums"]
APP = """
from pathlib import Path

RULES = Path(__file__).with_name("prompt.md").read_text().split()

def answer(input):
    with open({log!r}, "a") as log:
        print(len(RULES), input, file=log)
    topic = input.split()[0]
    return topic if topic in RULES else "unsure"
"""
# Each step is Python that runs in the scratch folder; the last one repeats. Every briefing is kept.
PROPOSER = """
import json, os, sys
from pathlib import Path

briefing = json.loads(Path(os.environ["EVALRUNNER_BRIEFING"]).read_text())
with open({log!r}, "a") as log:
    print(json.dumps(briefing), file=log)

def add(text, name="prompt.md"):
    with open(name, "a") as file:
        print(text, file=file)
    print("Added", text)

steps = {steps!r}
exec({triage!r} if briefing["task"] == "triage" else steps[min(briefing["round"], len(steps)) - 1])
"""


def toy_cases(count=40):
    return [
        {"id": f"c{n}", "input": f"{TOPICS[n % 4]} q{n}a q{n}b q{n}c", "expected": TOPICS[n % 4]} for n in range(count)
    ]


@dataclass
class Project:
    folder: Path
    logs: Path
    write: object
    evalrunner: object

    @property
    def out(self):
        return self.logs / "climb"

    def set_up(self, *steps, triage="", eval={}, proposer={}, **climb):  # noqa: B006
        self.write("project/cases.jsonl", toy_cases())
        self.write("project/prompt.md", "apples\n")
        self.write("project/app.py", APP.format(log=str(self.logs / "calls")))
        script = PROPOSER.format(log=str(self.logs / "briefings"), steps=steps or [""], triage=triage)
        self.write("project/propose.py", script)
        app = {"type": "python", "function": "app.py:answer"}
        base = {"name": "toy", "cases": [{"file": "cases.jsonl"}], "app": app, "graders": [{"type": "exact"}]}
        self.write("project/eval.yaml", base | {"limits": {"concurrency": 1}} | eval)
        command = {"type": "command", "run": [sys.executable, "-S", "propose.py"], "sandbox": "none"}
        proposer = proposer if "type" in proposer else command | proposer
        base = {"eval": "eval.yaml", "targets": [{"file": "prompt.md"}], "proposer": proposer}
        self.write("project/hillclimb.yaml", base | {"rounds": max(len(steps), 1)} | climb)
        return self

    def run(self, *options, out=None, input=None):
        file = self.folder / "hillclimb.yaml"
        return self.evalrunner("hillclimb", file, "--out", out or self.out, *options, input=input)

    def climb(self, *options, **settings):
        """The summary of a climb that must finish."""
        result = self.run("--json", *options, **settings)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def refusal(self, *options):
        result = self.run(*options)
        assert result.exit_code == 2, result.stderr
        return result.stderr

    def read(self, name):
        return (self.folder / name).read_bytes().decode()

    def split(self, out=None):
        return json.loads(((out or self.out) / "split.json").read_text(encoding="utf-8"))

    def _log(self, name):
        return (self.logs / name).read_text(encoding="utf-8").splitlines() if (self.logs / name).exists() else []

    @property
    def calls(self):
        return self._log("calls")

    @property
    def briefings(self):
        """Without the empty ones, which only check that the proposer starts."""
        return [briefing for briefing in map(json.loads, self._log("briefings")) if briefing["round"]]


@pytest.fixture
def access_times(write):
    probe = write("probe", "x")
    os.utime(probe, ns=(1, probe.stat().st_mtime_ns))
    probe.read_text()
    if probe.stat().st_atime_ns == 1:
        pytest.skip("this file system does not record reads")


@pytest.fixture
def project(tmp_path, write, evalrunner):
    (tmp_path / "logs").mkdir()
    return Project(tmp_path / "project", tmp_path / "logs", write, evalrunner)
