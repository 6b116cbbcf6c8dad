"""What a large repository adds to a climb: the keyless example, alone and among many files, in processor time.

python -m benchmarks.climb_overhead [--files 20000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.kills import copy_of_example
from benchmarks.memory_evaluator import report_misses

FEW, MANY = 1, 8  # rounds


def seconds(root, rounds):
    project = copy_of_example(root / f"evals/with-{rounds}")
    config = project / "hillclimb.yaml"
    text = config.read_text(encoding="utf-8").replace("root: .\n", "").replace("rounds: 8", f"rounds: {rounds}")
    config.write_text(text, encoding="utf-8")
    before = os.times()
    climb = [sys.executable, "-m", "evalrunner", "hillclimb", "hillclimb.yaml"]
    subprocess.run(climb, cwd=project, capture_output=True, check=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def measure(files):
    """Seconds for a climb of one round, and for each round more."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for n in range(files):
            (root / f"src/{n // 100}").mkdir(parents=True, exist_ok=True)
            (root / f"src/{n // 100}/{n}.py").write_text(f"VALUE = {n}\n" * 300, encoding="utf-8")
        subprocess.run(["git", "init", "-q"], cwd=root, check=True)
        few, many = seconds(root, FEW), seconds(root, MANY)
    return few, (many - few) / (MANY - FEW)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, default=20_000)
    found = {files: measure(files) for files in (0, parser.parse_args().files)}
    for files, (first, further) in found.items():
        print(f"{files:7,} other files: {first:.1f} s with one round, and {further:.2f} s for each round more")
    (_, alone), (_, among) = found.values()
    report_misses(["a large repository adds at most 0.25 s to a round"] * (among - alone > 0.25))


if __name__ == "__main__":
    main()
