"""The cost climb, in worlds whose true scores and costs are known.

    python -m benchmarks.cost_climb [--runs 1000] [--seed 0]

There are 3 repeats, a tolerance of 5 points, and 30 train and 14 test cases unless it says otherwise.
Cases differ as in climb.py, and each setting finds a slightly different set of them hard.
"""

import argparse
from collections import Counter
from functools import cache
from statistics import fmean

import numpy as np
from scipy.optimize import brentq

from benchmarks.climb import Version, true_score
from benchmarks.memory_evaluator import MemoryEvaluator, numbered_split, report_misses
from evalrunner.climb.records import Candidate, Rules, Space

FEW, MANY, REPEATS = (30, 14), (300, 140), 3  # train and test cases
EFFORTS = {"low": 1, "medium": 1.6, "high": 2.6}  # and the tokens that each takes
MODELS = {"large": 4, "medium": 2, "small": 0.4}  # and the price of a token
# By model, from low effort to high. The cheapest that holds the dearest's 80% is the medium model at low effort.
SCORES = {"large": (0.8, 0.8, 0.8), "medium": (0.8, 0.8, 0.8), "small": (0.45, 0.55, 0.6)}
GRID = {
    (model, effort): (score, MODELS[model] * EFFORTS[effort])
    for model, scores in SCORES.items()
    for effort, score in zip(EFFORTS, scores, strict=True)
}
DEAREST, CHEAPEST_THAT_HOLDS = ("large", "high"), ("medium", "low")


@cache
def level_for(score):
    return brentq(lambda level: true_score(level) - score, -20, 20)


class World(MemoryEvaluator):
    def __init__(self, seed, grid, cases):
        """`grid` has a true score and a cost for each model and effort."""
        super().__init__()
        self.dice, self.grid = np.random.default_rng(seed), grid
        shared = Version(0, self.dice.standard_normal(cases), np.zeros(cases, bool))
        self.versions = {cell: shared.reshuffled(level_for(score), self.dice) for cell, (score, _) in grid.items()}

    def run(self, candidate, case_ids):
        chances = self.versions[candidate.model, candidate.effort].chances(np.array(case_ids, dtype=int))
        return (chances > self.dice.random(len(case_ids))).tolist()

    def cost(self, candidate):
        return self.grid[candidate.model, candidate.effort][1]

    def patch(self, incumbent, train):
        return {}


def climb_down(seed, grid, sizes=FEW, *, has_proposer=False):
    """The setting that is merged, or None, and how many were tried. With a proposer the verdict has only test."""
    efforts = {model: [effort for other, effort in grid if other == model] for model, _ in grid}
    model, effort = max(grid, key=lambda cell: grid[cell][1])
    start = Candidate(model=model, effort=effort)
    rules = Rules(
        objective="cost", start=start, space=Space(efforts), has_proposer=has_proposer, repeats=REPEATS, seed=seed
    )
    world = World(seed, grid, sum(sizes))
    outcome = world.climb(rules, numbered_split(sum(sizes), train=sizes[0], test=sizes[1]))
    tried = sum(entry.kind == "setting" for entry in world.history.rounds)
    return (outcome.best.model, outcome.best.effort) if outcome.verdict.merge else None, tried


def merge_rate(change, seeds, *, has_proposer=False):
    """Of a setting that is five times cheaper, and truly `change` better."""
    grid = {("dear", None): (0.75, 5.0), ("cheap", None): (0.75 + change, 1.0)}
    return fmean(climb_down(seed, grid, has_proposer=has_proposer)[0] is not None for seed in seeds)


def walk_grid(sizes, seeds):
    """Prints where climbs from the dearest setting end, and returns the setting that is most often merged."""
    merged, tried = zip(*(climb_down(seed, GRID, sizes) for seed in seeds), strict=True)
    print(
        f"\non {sizes[0]} + {sizes[1]} cases, it tries {fmean(tried):.1f} of {len(GRID) - 1} other settings and merges:"
    )
    for cell, times in (ends := Counter(merged)).most_common():
        score, cost = GRID[cell or DEAREST]
        name, multiple = "/".join(cell or ["nothing"]), cost / GRID[DEAREST][1]
        print(f"  {name:14} {times / len(seeds):6.1%}  (score {score:.0%}, {multiple:.2f}x the cost)")
    return max(filter(None, ends), key=ends.get)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first climb's")
    options, misses = parser.parse_args(), []
    seeds = range(options.seed, options.seed + options.runs)
    print("a setting 5x cheaper, and   merges: verdict on all 44   on the 14 of test")
    for change in (0.12, 0, -0.05, -0.10):
        rates = [merge_rate(change, seeds, has_proposer=has_proposer) for has_proposer in (False, True)]
        print(f"{100 * change:+4.0f} points {rates[0]:41.1%} {rates[1]:19.1%}", flush=True)
        misses += ["a better setting usually merges"] * (change == 0.12 and min(rates) <= 0.5)
        misses += ["a worse one merges at most 5% of the time"] * (change == -0.10 and max(rates) > 0.05)
    for sizes, some in ((FEW, seeds), (MANY, seeds[: len(seeds) // 5])):
        if walk_grid(sizes, some) != CHEAPEST_THAT_HOLDS:
            misses.append(f"on {sizes} cases, the cheapest setting that holds the score is the one most often merged")
    report_misses(misses)


if __name__ == "__main__":
    main()
