"""Stops a run, a regrade and a climb at random moments, and holds what comes out against an undisturbed one.

The stops are kill -9, Ctrl-C and SIGTERM in turn. The run and the regrade call the fake API, with a judge. The agent
is a run with a tool loop and a simulated user as well.

python -m benchmarks.kills [--kills 200] [--seed 0]
"""

import argparse
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from random import Random

from click.testing import CliRunner

from benchmarks.memory_evaluator import report_misses
from evalrunner.cli import cli
from evalrunner.store.calls import CALLS, read_calls
from tests.fake_api import FakeApi, last_user_text

EXAMPLE = Path(__file__).parents[1] / "evals/inbox-routing"
COMMANDS = {
    "run": "run judged.yaml",
    "agent": "run agent.yaml",
    "regrade": "regrade reports/source",
    "climb": "hillclimb hillclimb.yaml",
}
OUT = Path("reports/out")
CASES = 60
JUDGED = {
    "name": "judged",
    "cases": [{"id": f"c{n}", "input": f"<c{n}>", "expected": f"<c{n}>" * (n % 3)} for n in range(CASES)],
    "app": {"type": "claude"},
    "models": ["claude-haiku-5-5"],
    "graders": [{"type": "exact"}, {"type": "judge", "model": "claude-opus-5-6", "rubric": ["Is short"]}],
    "limits": {"concurrency": 4},
}
LOOK = {"name": "look", "description": "Looks.", "input_schema": {"type": "object"}, "result": "seen"}
AGENT = JUDGED | {
    "cases": JUDGED["cases"][:20],
    "app": {"type": "claude", "tools": [LOOK]},
    "user": {"model": "claude-sonnet-5-6", "goal": "Ask once more."},
}
SIGNALS = (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM) if os.name == "posix" else ()
IN_FLIGHT = 12  # calls at most: four answers, and four gradings of two calls each
START_UP_S = 1.5
# A call that was cut short is billed too, and a resumed run may find the cache warm.
VARYING = (
    "latency_s",
    "seconds",
    "start_s",
    "duration_s",
    "attempts",
    "cost_usd",
    "judge_cost_usd",
    "user_cost_usd",
    "cache_saving_usd",
)


def copy_of_example(folder):
    return shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("*.ledger.json", "reports", "__pycache__"))


def reply(body):
    asked, turns = last_user_text(body), len(body["messages"])
    if "sonnet" in body["model"]:
        return f"And {body['messages'][1]['content']}" if turns < 4 else "[END]"
    if body.get("tools") and turns % 6 < 5:
        return [{"type": "tool_use", "id": f"toolu_{turns}", "name": "look", "input": {}}]
    return asked if "haiku" in body["model"] else {"claim_1": {"evidence": "Its length.", "holds": "<c1" in asked}}


@dataclass
class Job:
    """One command in one project, which is started again and again."""

    command: str
    project: Path
    api: FakeApi

    @property
    def words(self):
        return [*self.command.split(), "--out", str(OUT)]

    def finish(self):
        with chdir(self.project):
            result = CliRunner().invoke(cli, self.words, env=self.api.environment, catch_exceptions=False)
        return [f"it exited with {result.exit_code}: {result.stderr}"] if result.exit_code else []

    def stop(self, how, *, at_bytes, after_s):
        """Signals the process group, as a terminal does. Returns None if it finished first, and else its faults."""
        argv, env = [sys.executable, "-m", "evalrunner", *self.words], os.environ | self.api.environment
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        with subprocess.Popen(argv, cwd=self.project, env=env, start_new_session=True, **pipes) as process:
            while process.poll() is None and self.size() < at_bytes:
                time.sleep(0.005)
            time.sleep(after_s)
            if process.poll() is None:
                os.killpg(process.pid, how)
            said = process.communicate()[1]
        if "report:" in said and "interrupted" not in said:
            return None
        # Python's own traceback is all there can be for Ctrl-C before our first line runs.
        is_clean = process.returncode in (-how, 128 + how) and "Traceback" not in said
        is_early = "KeyboardInterrupt" in said and ", in main\n" not in said
        return [] if is_clean or is_early else [f"{how.name} gave the exit code {process.returncode}: {said}"]

    def journals(self):
        return [path for path in (self.project / OUT).glob("**/*.jsonl") if path.name not in ("cases.jsonl", CALLS)]

    def size(self):
        return sum(path.stat().st_size for path in self.journals())

    def rows(self):
        """The whole lines of each journal, but for those in which Ctrl-C saved a part of a trial."""
        lines = {path.relative_to(self.project): path.read_bytes().split(b"\n")[:-1] for path in self.journals()}
        return {name: Counter(_settled(map(json.loads, some))) for name, some in lines.items()}

    def outcome(self):
        """All that must not depend on stops. What was bought again after it had finished would have two lines."""
        summary = json.loads((self.project / OUT / "summary.json").read_bytes())
        ledgers = [json.loads(path.read_bytes())["climbs"] for path in self.project.rglob("*.ledger.json")]
        return self.rows() | {
            "scores": [(variant["score"], variant["ci"], variant["trials"]) for variant in summary.get("variants", ())],
            "verdict": [summary.get(key) for key in ("headline", "gain", "trials", "stopped", "applied", "patch")],
            "ledger": [
                entry | {"verdict_in": bool(entry["verdict_in"])} for some in ledgers for entry in some.values()
            ],
            "files": [(self.project / name).read_bytes() for name in ("intents.txt", "eval.yaml")],
        }

    def money_faults(self, requests, needed, stops):
        """`requests` reached the server, where an undisturbed job `needed` fewer. Only calls in flight may be lost."""
        if not (self.project / OUT / "results.jsonl").exists():
            return []
        calls = list(read_calls(self.project / OUT))
        finished = sum(call.reply is not None for call in calls)
        variant = json.loads((self.project / OUT / "summary.json").read_bytes())["variants"][0]
        roles = ["judge_cost_usd", *(["cost_usd", "user_cost_usd"] if self.command.startswith("run") else [])]
        reported, booked = sum(variant[role] for role in roles), sum(call.cost_usd for call in calls)
        checks = {
            f"{finished} calls finished, where {needed} are needed": finished == needed,
            f"{requests - needed} calls were lost in {stops} stops": requests - needed <= IN_FLIGHT * stops,
            f"it reports ${reported}, and its calls cost ${booked}": math.isclose(reported, booked),
        }
        return [fault for fault, holds in checks.items() if not holds]


def _settled(rows):
    for row in rows:
        if not (row.get("error") or "").startswith("cut short"):
            yield json.dumps(_steady(row))


def _steady(row):
    """A grade's cost varies too: whichever judge call comes first pays for writing the prompt cache."""
    parts = {key: list(map(_steady, row[key])) for key in row.keys() & {"grades", "second_grades", "shares", "steps"}}
    return {key: value for key, value in (row | parts).items() if key not in VARYING}


def disturb(job, rng, whole_bytes, signals):
    """Stop `job` with each of `signals` until it ends, then let it finish. Returns the stops made, and the faults."""
    faults, marks = [], []
    for how in signals:
        if job.size() >= (last_moment := 0.995 * whole_bytes):  # sizes vary a little, with the timings
            break
        if marks and rng.random() < 0.2:
            found = job.stop(how, at_bytes=0, after_s=rng.uniform(0, START_UP_S))
        else:
            at_bytes = min(job.size() + rng.uniform(0.01, 0.3) * whole_bytes, last_moment)
            found = job.stop(how, at_bytes=at_bytes, after_s=rng.uniform(0, 0.05))
        if found is None:
            break
        faults += found
        marks.append(job.rows())
    faults += job.finish()
    final = job.rows()
    for rows in marks:
        faults += [f"{name} lost a line" for name in rows if not rows[name] <= final[name]]
    return len(marks), faults


def measure(kind, kills, rng, project):
    """Works in copies beside `project`. Returns how many jobs took those kills, and the faults."""
    folder = project.parent
    with FakeApi(reply, latency_s=0.02) as api:
        template = Job(COMMANDS["run"], project, api)
        (template.project / "judged.yaml").write_text(json.dumps(JUDGED), encoding="utf-8")
        (template.project / "agent.yaml").write_text(json.dumps(AGENT), encoding="utf-8")
        if kind == "regrade":
            template.finish()
            (template.project / OUT).rename(template.project / "reports/source")
        undisturbed = Job(COMMANDS[kind], shutil.copytree(template.project, folder / "undisturbed"), api)
        api.requests.clear()
        faults, jobs = undisturbed.finish(), 0
        expected, needed = undisturbed.outcome(), len(api.requests)
        while kills:
            jobs += 1
            job = Job(COMMANDS[kind], shutil.copytree(template.project, folder / str(jobs)), api)
            signals = [SIGNALS[(kills - n) % len(SIGNALS)] for n in range(min(kills, 8))]
            api.requests.clear()
            stops, found = disturb(job, rng, undisturbed.size(), signals)
            found += job.money_faults(len(api.requests), needed, stops)
            kills, outcome = kills - stops, job.outcome()
            found += [f"its {name} differs" for name in expected | outcome if outcome.get(name) != expected.get(name)]
            faults += [f"{kind} {jobs}: {fault}" for fault in found]
    return jobs, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.nice(10)
    misses, kills = [], options.kills // len(COMMANDS)
    for kind in COMMANDS:
        with tempfile.TemporaryDirectory() as folder:
            jobs, faults = measure(kind, kills, Random(options.seed), copy_of_example(Path(folder, "template")))
        print(f"{kind}: {kills} stops in {jobs} jobs, {len(faults)} faults", *faults, sep="\n", flush=True)
        misses += faults
    report_misses(misses)


if __name__ == "__main__":
    main()
