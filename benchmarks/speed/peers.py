"""evalrunner beside its peers, on the same work against the same fake API.

    python -m benchmarks.speed.peers PEERS [--install] [--runners ...] [--workloads ...]

PEERS is the folder that holds the peers; --install fills it.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.measuring import EVALRUNNER, ROOT, environment, fake_api, questions, server_counts, timed
from benchmarks.speed.runners import RUNNERS, install


@dataclass(frozen=True)
class Workload:
    cases: int
    at_once: int | None = None  # None leaves each runner its default
    server: tuple = ()
    runs: int = 1  # the median counts
    only: tuple = tuple(RUNNERS)


WORKLOADS = {
    "one": Workload(1, runs=5),
    "many": Workload(10_000, 64, runs=3),
    "slow": Workload(2000, 256, ("--latency-ms", 500)),
    "limited": Workload(600, server=("--latency-ms", 200, "--rps", 50)),
    "long": Workload(2000, 64, ("--words", 300), only=("evalrunner",)),
    "huge": Workload(100_000, 64, only=("evalrunner",)),
}
SLOW_RUNNERS = ("promptfoo", "inspect")  # one large run of these takes minutes, and they are far from a tie


def measure(runner, workload, peers, home):
    with tempfile.TemporaryDirectory() as scratch, fake_api(*workload.server) as url:
        folder = Path(scratch)
        command, passes = RUNNERS[runner](peers, folder, questions(workload.cases), workload.at_once)
        timing = timed(command, folder, environment(url, home, peers / "node/bin"))
        return timing, passes(), server_counts(url)["rate_limited"]


def report(name, runners, peers, home):
    workload = WORKLOADS[name]
    results = {runner: [] for runner in runners if runner in workload.only}
    for turn in range(workload.runs):  # in turns, so that a busy spell falls on all alike
        for runner, found in results.items():
            if not (turn and runner in SLOW_RUNNERS and workload.cases > 1):
                found.append(measure(runner, workload, peers, home))
    ours = None
    for runner, found in results.items():
        timing, passes, limited = sorted(found, key=lambda result: result[0].wall_s)[len(found) // 2]
        ours = ours or timing.wall_s
        cells = f"{_cells(timing)} | {timing.wall_s / ours:.2f}"
        print(f"| {name} | {runner} | {cells} | {workload.cases - passes} | {limited} |", flush=True)


def _cells(timing):
    return f"{timing.wall_s:.2f} | {timing.cpu_s:.2f} | {timing.memory_mb:.0f}"


def report_keyless(home):
    """To be read against promptfoo's time for one trial."""
    for command in ("check", "run"):
        with tempfile.TemporaryDirectory() as scratch:
            argv, env = [EVALRUNNER, command, ROOT / "evals/inbox-routing/eval.yaml"], environment("", home)
            timing = sorted((timed(argv, Path(scratch), env) for _ in range(5)), key=lambda found: found.wall_s)[2]
        assert timing.exit_code == 0
        print(f"| quick start | evalrunner {command} | {_cells(timing)} | | | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peers", type=lambda text: Path(text).absolute())
    parser.add_argument("--install", action="store_true")
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=list(RUNNERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    if options.install:
        return install(options.peers)
    print("| Work | Runner | Wall s | CPU s | Peak MB | Wall, to the first | Lost | 429s |\n" + "| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as home:
        for runner in options.runners:  # first runs set up databases and caches
            measure(runner, WORKLOADS["one"], options.peers, home)
        report_keyless(home)
        for name in options.workloads:
            report(name, options.runners, options.peers, home)
    return None


if __name__ == "__main__":
    main()
