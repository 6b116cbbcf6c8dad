"""evalrunner and pydantic-evals on the same unchanged async function, each with its default settings.

python -m benchmarks.speed.own_app PEERS

PEERS is the folder that `benchmarks.speed.peers --install` fills. The function runs in the same interpreter for both.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks.speed.measuring import (
    EVALRUNNER,
    environment,
    fake_api,
    questions,
    read_lines,
    server_counts,
    timed,
    write_json,
    write_lines,
)
from benchmarks.speed.runners import SCRIPTS, pydantic_evals

RATE = 20
# The number of cases, and the server's options.
WORKLOADS = {
    "one": (1, ("--latency-ms", 1000)),
    "slow": (500, ("--latency-ms", 1000)),
    "limited": (600, ("--latency-ms", 1000, "--rps", RATE)),
}


def evalrunner(peers, folder, cases, at_once):
    write_lines(folder / "cases.jsonl", ({"input": text, "expected": word} for text, word in cases))
    shutil.copy(SCRIPTS / "app.py", folder)
    app = {"type": "python", "function": "app.py:answer", "python": str(peers / "pydantic-evals/bin/python")}
    config = {"name": "speed", "cases": [{"file": "cases.jsonl"}], "app": app, "graders": [{"type": "contains"}]}
    write_json(folder / "eval.yaml", config)

    def passes():
        return sum(bool(row["passed"] and row["cost_usd"]) for row in read_lines(folder / "out/results.jsonl"))

    return [EVALRUNNER, "run", "eval.yaml", "--out", "out"], passes


def measure(runner, workload, peers):
    count, server = WORKLOADS[workload]
    with tempfile.TemporaryDirectory() as scratch, fake_api(*server) as url:
        folder = Path(scratch)
        command, passes = runner(peers, folder, questions(count), None)
        timing = timed(command, folder, environment(url, folder), with_children=True)
        return timing, count - passes(), server_counts(url)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peers", type=lambda text: Path(text).absolute())
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--runs", type=int, default=3, help="the one with the median time counts")
    options = parser.parse_args()
    print("| Work | Runner | Wall s | CPU s | Peak MB | Lost | 429s | Most at once |\n" + "| --- " * 8 + "|")
    for workload in options.workloads:
        results = {evalrunner: [], pydantic_evals: []}
        for _ in range(options.runs):  # in turns, so that a busy spell falls on both alike
            for runner, found in results.items():
                found.append(measure(runner, workload, options.peers))
        for runner, found in results.items():
            timing, lost, counts = sorted(found, key=lambda result: result[0].wall_s)[len(found) // 2]
            figures = f"{timing.wall_s:.2f} | {timing.cpu_s:.2f} | {timing.memory_mb:.0f} | {lost}"
            seen = f"{counts['rate_limited']} | {counts['peak_concurrency']}"
            print(f"| {workload} | {runner.__name__} | {figures} | {seen} |", flush=True)


if __name__ == "__main__":
    main()
