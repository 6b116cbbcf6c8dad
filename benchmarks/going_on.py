"""False merges over a chain of `--from` and with grouped rewordings, and whether `cases_to_add` is enough.

    python -m benchmarks.going_on [--runs 1000] [--seed 0] [--only chains groups advice cost]

The worlds are those of benchmarks/climb.py. A chain is a climb of 8 rounds and then four of `--from`, or fewer if one
merges. Rewordings of a question share its ease and, in a deterministic app, its luck. The cost climbs are those of
benchmarks/cost_climb.py, with a setting that is five times cheaper.
"""

import argparse
from copy import copy
from dataclasses import replace
from functools import cache
from statistics import fmean, median

import numpy as np

from benchmarks import cost_climb
from benchmarks.climb import APPS, NOTHING_HELPS, SOME_HELP, Size, World
from benchmarks.memory_evaluator import numbered_split, report_misses
from evalrunner.climb.decisions import cases_to_add
from evalrunner.climb.records import Candidate, Earlier, History, Rules, Space
from evalrunner.climb.split import Past, continued_split, split_cases
from evalrunner.records import Case

ROUNDS, LINKS, MOST_ADDED = 8, 4, 3000
WAYS = {"no new cases": (0, 0), "10 new, 2 rounds": (10, 2), "60 new": (60, 0)}  # cases added each time, and rounds
CHAINS = [Size(44, 3, 1), Size(44, 1, 0), Size(100, 3, 1), Size(200, 1, 0)]
GROUPS = {"30 questions x 5": [5] * 30, "60 questions x 5": [5] * 60, "8 x 20 and 80 alone": [20] * 8 + [1] * 80}
ADVICE = [Size(20, 3, 1), Size(44, 3, 1), Size(44, 1, 0), Size(100, 1, 0)]


@cache
def next_split(total, train, held_out):
    earlier = Earlier(train=list(train), seen=list(train), held_out=list(held_out))
    return continued_split([Case(str(n), f"case{n}") for n in range(total)], {}, Past(), earlier)


class Chain:
    """Does in memory what the folders and the ledger do for `--from`."""

    def __init__(self, world, rules, split):
        self.world, self.rules, self.verdicts, self.looks = world, rules, 0, 0
        self._climb(rules, split)

    def _climb(self, rules, split):
        self.world.trials, self.world.history = {}, History(earlier_verdicts=self.verdicts)
        self.split, self.outcome = split, self.world.climb(rules, split)
        self.was_judged = bool(self.world.history.kept)
        self.verdicts += self.was_judged
        self.looks += sum(entry.test is not None for entry in self.world.history.rounds) + self.was_judged

    def go_on(self, added, rounds):
        split, best = self.split, replace(self.outcome.best, round=1) if self.was_judged else None
        total = len(split.train) + len(split.test) + len(split.final) + added
        split = next_split(total, tuple(split.train), tuple(split.test + split.final * self.was_judged))
        rules = replace(self.rules, rounds=rounds + bool(best), has_proposer=rounds > 0, earlier=Earlier(best=best))
        self._climb(rules, replace(split, earlier_looks=self.looks))


def begun(seed, size, mix, room, rounds=ROUNDS):
    world = World(seed, size._replace(cases=size.cases + room), mix)
    return Chain(world, Rules(rounds=rounds, repeats=size.repeats, seed=seed), numbered_split(size.cases))


def ends_in_a_merge(first, added, rounds):
    chain = copy(first)
    for _ in range(LINKS):
        if chain.outcome.verdict.merge or not (chain.was_judged or rounds):
            break
        chain.go_on(added, rounds)
    return chain.outcome.verdict.merge


def chains(seeds):
    print(f"false merges: {'the first climb':>25}" + "".join(f"{way:>18}" for way in WAYS))
    for size in CHAINS:
        firsts = (begun(seed, size, NOTHING_HELPS, 60 * LINKS) for seed in seeds)
        rows = [[one.outcome.verdict.merge, *(ends_in_a_merge(one, *way) for way in WAYS.values())] for one in firsts]
        shares = np.mean(rows, axis=0)
        print(f"{_name(size):21}" + "".join(f"{share:18.1%}" for share in shares), flush=True)
        if max(shares) > 0.03:
            yield f"{_name(size)}: false merges at most 3% over a chain"


class Reworded(World):
    def __init__(self, seed, sizes, repeats, noise):
        super().__init__(seed, Size(len(sizes), repeats, noise), NOTHING_HELPS)
        self.question = np.repeat(np.arange(len(sizes)), sizes)

    def run(self, candidate, case_ids):
        return super().run(candidate, self.question[np.array(case_ids, dtype=int)])

    def patch(self, incumbent, train):
        return super().patch(incumbent, np.unique(self.question[np.array(list(train), dtype=int)]))


def groups(seeds):
    print(f"false merges: {'no groups':>32}{'on one side only':>18}{'split.group':>18}")
    for (name, sizes), noise in ((item, noise) for item in GROUPS.items() for noise in (1, 0)):
        questions = np.repeat(np.arange(len(sizes)), sizes)
        cases = [Case(str(n), f"case{n}", vars={"question": int(q)}) for n, q in enumerate(questions)]
        grouped = [split_cases(cases, {"group": "question", "seed": seed}, Past()) for seed in range(10)]
        ways = [[numbered_split(len(cases))], [replace(split, groups=[]) for split in grouped], grouped]
        shares = [
            fmean(
                Reworded(seed, sizes, 1, noise)
                .climb(Rules(rounds=ROUNDS, seed=seed), splits[seed % len(splits)])
                .verdict.merge
                for seed in (seeds if splits is grouped else seeds[: len(seeds) // 5])
            )
            for splits in ways
        ]
        print(f"{name:20} {APPS[noise]:13}{shares[0]:12.1%}{shares[1]:18.1%}{shares[2]:18.1%}", flush=True)
        if shares[-1] > 0.03:
            yield f"{name}: false merges at most 3% with groups"


def advice(seeds):
    print("after too_few_cases, with a true gain of min_gain or more: climbs, true gain, cases to add, merges")
    for size in ADVICE:
        rows = []
        for seed in seeds[: len(seeds) // 2]:
            chain = begun(seed, size, SOME_HELP, MOST_ADDED, rounds=4)
            outcome, gain = chain.outcome, chain.world.gain(chain.world.version(chain.outcome.best))
            if outcome.verdict.reason == "too_few_cases" and gain >= chain.rules.margin:
                added = cases_to_add(chain.rules, outcome.after, outcome.before, chain.verdicts)
                chain.go_on(min(added, MOST_ADDED), 0)
                rows.append((gain, added, chain.outcome.verdict.merge))
        gains, added, merged = zip(*rows, strict=True)
        print(
            f"{_name(size):21}{len(rows):6}{100 * median(gains):8.1f}{median(added):8.0f}{fmean(merged):8.1%}",
            flush=True,
        )
        if fmean(merged) < 0.7:
            yield f"{_name(size)}: the advised cases give a merge 70% of the time"


def begun_on_cost(seed, change, room):
    grid = {("dear", None): (0.75, 5.0), ("cheap", None): (0.75 + change, 1.0)}
    start, space = Candidate(model="dear"), Space({"dear": [None], "cheap": [None]})
    rules = Rules(objective="cost", start=start, space=space, has_proposer=False, repeats=3, seed=seed)
    return Chain(cost_climb.World(seed, grid, 44 + room), rules, numbered_split(44))


def cost(seeds):
    print(f"cost, 44 x 3, merges: {'the first climb':>17}{'10 new':>18}{'60 new':>18}")
    for change in (-0.05, -0.10):
        firsts = (begun_on_cost(seed, change, 60 * LINKS) for seed in seeds)
        rows = [[one.outcome.verdict.merge, *(ends_in_a_merge(one, n, 0) for n in (10, 60))] for one in firsts]
        shares = np.mean(rows, axis=0)
        print(f"{100 * change:+4.0f} points{'':10}" + "".join(f"{share:18.1%}" for share in shares), flush=True)
        if change == -0.10 and max(shares) > 0.03:
            yield "a setting well beyond the tolerance merges at most 3% of the time over a chain"
    print("after too_few_cases: climbs, cases to add, merges")
    for change in (0, -0.01):
        rows = []
        for seed in seeds:
            chain = begun_on_cost(seed, change, MOST_ADDED)
            if (outcome := chain.outcome).verdict.reason == "too_few_cases":
                added = cases_to_add(chain.rules, outcome.after, outcome.before, chain.verdicts)
                chain.go_on(min(added, MOST_ADDED), 0)
                rows.append((added, chain.outcome.verdict.merge))
        added, merged = zip(*rows, strict=True)
        print(f"{100 * change:+4.0f} points{len(rows):10}{median(added):8.0f}{fmean(merged):8.1%}", flush=True)
        if fmean(merged) < 0.7:
            yield "cost: the advised cases give a merge 70% of the time"


def _name(size):
    return f"{size.cases} x {size.repeats} {APPS[size.noise]}"


def main():
    parts = {part.__name__: part for part in (chains, groups, advice, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000, help="for each figure that has a bar; half for the advice")
    parser.add_argument("--seed", type=int, default=0, help="the first climb's")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.runs)
    report_misses([miss for name in options.only for miss in parts[name](seeds)])


if __name__ == "__main__":
    main()
