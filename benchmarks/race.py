"""How often the race drops a patch before it has run all of train, by the patch's true gain.

    python -m benchmarks.race [--runs 1000] [--seed 0]

Each run is one round of the product's loop, on new cases. Of a deterministic app's cases, a patch breaks a share and
fixes as many more as its gain takes. A noisy app also ignores the case in some trials, and passes or fails by luck.
For macro-F1 there are six classes, of which the three rarest have a tenth of the cases and fail most. The patch
fixes only those.
"""

import argparse
from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from benchmarks.memory_evaluator import MemoryEvaluator, report_misses
from evalrunner.climb.goal import Goal
from evalrunner.climb.records import Rules, Split
from evalrunner.graders.metrics import Catalog
from evalrunner.records import Case, Grade, Trial

MIN_GAIN, MOST_DROPPED = Rules().margin, 0.1
SHARES = np.array([0.4, 0.3, 0.2, 0.04, 0.03, 0.03])  # of the classes; a mistake is the next class
RECALLS = np.array([0.9, 0.9, 0.9, 0.5, 0.5, 0.5])


class App(NamedTuple):
    name: str
    score: float | None  # None for macro-F1
    breaks: float  # the share of all cases
    noise: float = 0  # the share of trials that go by luck
    repeats: int = 1


APPS = [
    App("deterministic at 60%, only fixes", 0.6, 0),
    App("deterministic at 85%, only fixes", 0.85, 0),
    App("deterministic at 60%, breaks 8%", 0.6, 0.08),
    App("deterministic at 85%, breaks 3%", 0.85, 0.03),
    App("deterministic at 92%, breaks 1%", 0.92, 0.01),
    App("noisy at 60%, breaks 3%", 0.6, 0.03, 0.4),
    App("noisy at 85%, breaks 3%, 3 repeats", 0.85, 0.03, 0.3, 3),
    App("macro-F1, breaks 2%", None, 0.02),
]


def macro_f1(recalls):
    hits = SHARES * recalls
    return np.mean(2 * hits / (SHARES + hits + np.roll(SHARES - hits, 1)))


@cache
def rare_fixes(breaks, gain):
    """The share of the rare classes' failures to fix, for that gain in macro-F1."""

    def missing(fixes):
        return macro_f1(RECALLS - breaks + (SHARES < 0.1) * fixes * (1 - RECALLS)) - macro_f1(RECALLS) - gain

    return brentq(missing, 0, 1)


class World(MemoryEvaluator):
    def __init__(self, seed, app, cases, gain):
        super().__init__()
        self.app, self.dice = app, np.random.default_rng(seed)
        self.classes = self.dice.choice(len(SHARES), cases, p=SHARES)
        if app.score is None:
            score, fixes = RECALLS[self.classes], (SHARES < 0.1)[self.classes] * rare_fixes(app.breaks, gain)
        else:
            score, fixes = app.score, (app.breaks + gain / (1 - app.noise)) / (1 - app.score)
        before, luck = self.dice.random(cases) < score, self.dice.random(cases)
        self.passes = before, np.where(before, luck >= app.breaks / score, luck < fixes)

    def run(self, candidate, case_ids):
        passes = self.passes[candidate.round][np.array(case_ids, dtype=int)]
        is_luck, luck = self.dice.random((2, len(passes)))
        return np.where(is_luck < self.app.noise, luck < (self.app.score or 0), passes).tolist()

    def trial(self, candidate, case_id, repeat, score):
        if self.app.score is not None:
            return super().trial(candidate, case_id, repeat, score)
        return labelled(case_id, int(self.classes[int(case_id)]), score)

    def patch(self, incumbent, train):
        return {"patched": ""}

    def goal(self):
        if self.app.score is not None:
            return Goal()
        cases = [Case(str(n), "", str(label)) for n, label in enumerate(self.classes)]
        catalog = Catalog([{"type": "label", "name": "label"}], cases)
        return Goal(catalog.declared["label.macro_f1"], catalog=catalog)


@cache
def labelled(case_id, label, passed):
    detail = {"expected": str(label), "predicted": str(label if passed else (label + 1) % len(SHARES))}
    return Trial("default", case_id, 0, "graded", float(passed), grades=[Grade(passed, grader="label", detail=detail)])


def one_round(seed, app, train, gain):
    """None if the climb saw nothing to gain."""
    world, ids = World(seed, app, train + 2, gain), [str(n) for n in range(train + 2)]
    for passes in world.passes:  # test only has to leave room for a gain
        passes[train:] = False
    world.climb(Rules(goal=world.goal(), rounds=1, repeats=app.repeats, seed=seed), Split(ids[:train], ids[train:], []))
    return next(iter(world.history.rounds), None)


def dropped(app, train, gain, seeds):
    """The share of patches that are dropped early, and the share of the train trials that a patch takes."""
    rounds, whole = list(filter(None, (one_round(seed, app, train, gain) for seed in seeds))), train * app.repeats
    return fmean(entry.trials < whole for entry in rounds), fmean(min(1, entry.trials / whole) for entry in rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000, help="for each figure; a useless patch takes a tenth")
    parser.add_argument("--seed", type=int, default=0, help="the first run's")
    parser.add_argument("--train", type=int, nargs="+", default=[40, 90, 200, 450], help="numbers of train cases")
    options, misses = parser.parse_args(), []
    seeds = range(options.seed, options.seed + options.runs)
    print("dropped with a true gain of min_gain (and the share of train that a useless patch runs)")
    print(f"{'train cases':36}" + "".join(f"{train:14}" for train in options.train))
    for app in APPS:
        print(f"{app.name:36}", end="")
        for train in options.train:
            good, _ = dropped(app, train, MIN_GAIN, seeds)
            _, spent = dropped(app, train, 0, seeds[: len(seeds) // 10])
            print(f"{good:7.1%} ({spent:4.0%})", end="", flush=True)
            misses += [f"{app.name}, {train} train cases: at most {MOST_DROPPED:.0%} dropped"] * (good > MOST_DROPPED)
        print()
    report_misses(misses)


if __name__ == "__main__":
    main()
