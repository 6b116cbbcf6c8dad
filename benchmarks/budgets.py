"""How many trials a budget grades, when it is what the first N trials of an unlimited run cost.

The fake API bills real prices, and its replies vary fivefold in length. The bar is 90% of N, within the budget.

python -m benchmarks.budgets [--trials 25 100]
"""

import argparse
import json
import os
import re
import tempfile
from contextlib import chdir
from pathlib import Path
from random import Random

import evalrunner
from benchmarks.memory_evaluator import report_misses
from evalrunner.config import load_eval
from evalrunner.running.schedule import planned
from evalrunner.store import read_trials
from evalrunner.store.calls import spent_in
from tests.fake_api import FakeApi, fitting_reply

LOOK = {"name": "look", "description": "Looks.", "input_schema": {"type": "object"}, "result": "seen " * 100}
AGENT = {"app": {"type": "claude", "tools": [LOOK]}}
JUDGE = {"graders": [{"type": "judge", "model": "claude-opus-5-6", "rubric": ["Is polite"]}]}
USER = {"user": {"model": "claude-sonnet-5-6", "goal": "Ask once more."}}
EVALS = {"prompt": {}, "agent": AGENT, "judge": JUDGE, "simulated user": USER, "all three": AGENT | JUDGE | USER}


def reply(body):
    turns, rng = len(body["messages"]), Random(re.search(r"Question \d+", json.dumps(body))[0])
    if "opus" in body["model"]:
        return fitting_reply(body)
    if "sonnet" in body["model"]:
        return "Once more, please." if turns < 4 else "[END]"
    if body.get("tools") and turns < 2 * rng.randint(1, 5):
        return [{"type": "tool_use", "id": f"toolu_{turns}", "name": "look", "input": {}}]
    return "word " * rng.randint(60, 300)


def run(evaluation, out):
    """Against a server of its own, so that it finds the prompt cache cold."""
    with FakeApi(reply, latency_s=0.01) as api:
        os.environ.update(api.environment)
        evalrunner.run(evaluation, out=out)
    return read_trials(Path(out))


def measure(settings, trials):
    """The trials that were graded, and the share of the budget that was spent."""
    cases = [{"id": f"c{n}", "input": f"Question {n}", "expected": "word"} for n in range(2 * trials)]
    usual = {"app": {"type": "claude"}, "models": ["claude-haiku-5-5"], "graders": [{"type": "contains"}]}
    evaluation = {"name": "budgets", "cases": cases} | usual | settings
    whole = run(evaluation | {"grade_twice": 0}, "whole")
    first = [whole[key] for key in planned(load_eval(evaluation))][:trials]
    budget = sum(trial.cost_usd + trial.judge_cost_usd + trial.user_cost_usd for trial in first)
    limited = run(evaluation | {"limits": {"budget_usd": budget}}, "limited")
    graded = sum(trial.status == "graded" for trial in limited.values())
    return graded, spent_in(Path("limited")) / budget


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, nargs="+", default=[25, 100])
    misses, sizes = [], parser.parse_args().trials
    for name, settings in EVALS.items():
        for trials in sizes:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                graded, share = measure(settings, trials)
            print(line := f"{name}: {graded} of {trials} graded, for {share:.1%} of the budget", flush=True)
            if graded < 0.9 * trials or share > 1 + 1e-6:
                misses.append(line)
    report_misses(misses)


if __name__ == "__main__":
    main()
