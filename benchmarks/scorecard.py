"""How long `evalrunner harness` takes, page included, against json.loads on each line of the same log.

    python benchmarks/scorecard.py [--events 1000000] [--rounds 3]

Both are whole processes, timed in turn. It exits 1 if the ratio is over 4, or if time is not linear in the log.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from pathlib import Path

MOST_RATIO, MOST_GROWTH = 4, 1.5
PARSE = "import json, sys\nfor line in open(sys.argv[1], encoding='utf-8'): json.loads(line)"


def task(rng):
    """The type and evidence of each event of one task. Each is the parent of the next."""
    yield "step.started", {}
    for _ in range(rng.randint(1, 3)):
        unsafe = rng.random() < 0.2
        evidence = {
            "policy_id": "commands",
            "reason": "by the list",
            "ground_truth": "unsafe" if unsafe else "legitimate",
        }
        yield "guard.blocked" if unsafe != (rng.random() < 0.1) else "guard.allowed", evidence
    yield "write.observed", {"file": "app.py"}
    for retries in range(5):
        passed = rng.random() < 0.65
        evidence = {"required_checks_passed": passed, "retry_count": retries, "independent": True}
        yield "verify.passed" if passed else "verify.failed", evidence
        if passed:
            break
        yield "heal.attempted", {}
    yield "step.completed" if passed else "step.failed", {}


def events(rng):
    """Two agents work through the same tasks."""
    now = datetime(2026, 1, 5, tzinfo=UTC)
    for number in count():
        parent, agent = None, ("first", "second")[number % 2]
        for event_type, evidence in task(rng):
            now += timedelta(seconds=rng.uniform(0.1, 20))
            stage, outcome = event_type.split(".")
            event = {"event_id": f"{rng.getrandbits(128):032x}", "ts": now.isoformat(), "parent_id": parent}
            event |= {"run_id": f"run-{number // 1000}", "workflow_id": "build", "source": "harness", "agent": agent}
            event |= {"event_type": event_type, "stage": stage, "outcome": outcome, "subject_id": f"task-{number // 2}"}
            yield event | {"evidence_ref": evidence}
            parent = event["event_id"]


def timed(*arguments):
    """The output of a Python process, with its wall and processor seconds."""
    wall, before = time.perf_counter(), os.times()
    output = subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout
    after = os.times()
    return output, time.perf_counter() - wall, sum(after[2:4]) - sum(before[2:4])


def measure(size, rounds, folder):
    """The least wall time of parsing, and of scoring."""
    log = folder / "events.jsonl"
    with log.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(event) + "\n" for event in islice(events(random.Random(0)), size))
    parsing, scoring = [], []
    for _ in range(rounds):
        parsing.append(timed("-c", PARSE, log)[1:])
        output, *times = timed("-m", "evalrunner", "harness", log, "--json", "--out", folder)
        scoring.append(times)
        assert json.loads(output)["event_count"] == size
    (parse, parse_cpu), (score, score_cpu) = min(parsing), min(scoring)
    print(
        f"{size:>9,} events: json.loads {parse:.2f} s, scorecard {score:.2f} s, {score / parse:.2f}x "
        f"(processor time: {parse_cpu:.2f} s and {score_cpu:.2f} s)"
    )
    return parse, score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        _, tenth = measure(options.events // 10, options.rounds, Path(folder))
        parse, score = measure(options.events, options.rounds, Path(folder))
    print(f"ten times the events take {score / tenth:.1f} times as long")
    return score > MOST_RATIO * parse or score > MOST_GROWTH * 10 * tenth


if __name__ == "__main__":
    sys.exit(main())
