"""Kills the keyless example's climb at random moments, and holds what comes out against an undisturbed climb.

python -m benchmarks.climb_kills [--kills 200] [--seed 0]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from benchmarks.memory_lab import report_misses

EXAMPLE = Path(__file__).parents[1] / "evals/inbox-routing"
COMMAND = [sys.executable, "-m", "evalrunner", "hillclimb", "hillclimb.yaml", "--out", "reports/climb"]


def copy_of_example(folder):
    return shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("*.ledger.json", "reports", "__pycache__"))


def finishes(project, seconds=None):
    """False if it was killed first."""
    try:
        done = subprocess.run(COMMAND, cwd=project, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return False
    if done.returncode:
        report_misses([f"a resumed climb exited with {done.returncode}: {done.stderr}"])
    return True


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def outcome(project):
    """All that must not depend on kills. A trial or a proposal that was bought twice would have two lines."""
    climb = project / "reports/climb"
    summary = json.loads((climb / "summary.json").read_bytes())
    return {
        "summary": [summary[key] for key in ("headline", "gain", "trials", "stopped", "applied", "patch")],
        "rounds": [(entry["decision"], entry["reason"], entry["diff"]) for entry in summary["rounds"]],
        "trials": {path.parent.name: len(rows(path)) for path in climb.glob("runs/*/transcripts.jsonl")},
        "proposals": rows(climb / "proposals.jsonl"),
        "ledger": list(json.loads((project / "eval.ledger.json").read_bytes())["climbs"].values()),
        "files": {path.name: path.read_bytes() for path in project.iterdir() if path.suffix in (".txt", ".yaml")},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, kills, climbs, misses = Random(options.seed), 0, 0, []
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        finishes(undisturbed := copy_of_example(Path(folder, "undisturbed")))
        whole = time.monotonic() - started
        while kills < options.kills:
            project = copy_of_example(Path(folder, str(climbs := climbs + 1)))
            while not finishes(project, rng.uniform(0.1, 0.5) * whole if kills < options.kills else None):
                kills += 1
            expected, found = outcome(undisturbed), outcome(project)
            misses += [f"climb {climbs} differs in its {name}" for name in expected if found[name] != expected[name]]
    print(f"{kills} kills in {climbs} climbs: {len(misses)} differences from an undisturbed climb")
    report_misses(misses)


if __name__ == "__main__":
    main()
