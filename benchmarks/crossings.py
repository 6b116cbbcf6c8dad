"""Crosses the features in pairs, Ray, suites and --against too, and holds each combination to a plain run and the bill.

python -m benchmarks.crossings [--seeds 1 2 3] [--also repeats ray suite against] [--cases 4] [--only app=http]
"""

import argparse
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from traceback import format_exc

from benchmarks.memory_evaluator import report_misses
from tests.cluster.nodes import LocalCluster
from tests.conftest import FROM_OUTSIDE
from tests.crossing.checks import check
from tests.crossing.combinations import MORE_FEATURES, covering


def start_cluster(stack):
    cluster = LocalCluster(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray"))))
    stack.callback(cluster.close)
    cluster.start("head")
    os.environ.update(cluster.access)
    return cluster.address


def faults_of(combination, cluster):
    try:
        check(combination, cluster)
    except Exception as fault:
        print(f"{combination}: {fault if isinstance(fault, AssertionError) else format_exc()}", flush=True)
        return [str(combination)]
    return []


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 11))
    parser.add_argument("--also", nargs="*", choices=MORE_FEATURES, default=list(MORE_FEATURES))
    parser.add_argument("--cases", type=int, default=4)
    parser.add_argument("--only", default="", help="the combinations with these values, as a fault names them")
    options = parser.parse_args()
    for name in list(filter(FROM_OUTSIDE.search, os.environ)):
        del os.environ[name]
    wanted, misses = set(filter(None, options.only.split(","))), []
    with ExitStack() as stack:
        cluster = start_cluster(stack) if "ray" in options.also else None
        for seed in options.seeds:
            chosen = [
                each for each in covering(seed, options.also, options.cases) if wanted <= set(str(each).split(","))
            ]
            faults = [fault for combination in chosen for fault in faults_of(combination, cluster)]
            print(f"seed {seed}: {len(chosen)} combinations, {len(faults)} with a fault", flush=True)
            misses += faults
    report_misses(misses)


if __name__ == "__main__":
    main()
