"""The climb beside the plain keep-or-revert loop, in worlds whose true scores are known.

    python -m benchmarks.climb [--runs 1000] [--seed 0] [--rounds 20]

A case passes with probability expit(level + SPREAD * ease). A patch moves the level and reshuffles the ease a little,
so even a useless one helps some cases and hurts others. An overfit patch fixes three train failures and nothing else.
A deterministic app gives each case the same luck every time, and a nearly fixed one 19 times in 20.
"""

import argparse
from dataclasses import dataclass
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.special import expit

from benchmarks.memory_evaluator import MemoryEvaluator, numbered_split, report_misses
from evalrunner.climb.records import Rules

SPREAD, RESEMBLANCE = 2.5, 0.97
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
KINDS = ("good", "useless", "overfit", "harmful")
NOTHING_HELPS, SOME_HELP = (0, 0.7, 0.3, 0), (0.25, 0.4, 0.15, 0.2)  # how often each kind is proposed


class Size(NamedTuple):
    cases: int
    repeats: int
    noise: float  # the share of trials that draw new luck


APPS = {1: "noisy", 0.05: "nearly fixed", 0: "deterministic"}
# 199 is the most cases that get no sealed split, and so the hardest size for the verdict.
SIZES = [
    *(Size(20, 3, 1), Size(44, 3, 1), Size(44, 1, 0), Size(100, 3, 1), Size(100, 1, 0)),
    *(Size(199, 3, 1), Size(199, 3, 0.05), Size(199, 1, 0), Size(200, 3, 1), Size(200, 1, 0), Size(1000, 2, 1)),
]


class Result(NamedTuple):
    merged: float
    claimed: float
    true_gain: float
    trials: float


def true_score(level):
    return expit(level + SPREAD * NODES) @ WEIGHTS / WEIGHTS.sum()


@dataclass(frozen=True)
class Version:
    level: float
    ease: np.ndarray
    memorised: np.ndarray

    def chances(self, cases):
        return np.where(self.memorised[cases], 0.98, expit(self.level + SPREAD * self.ease[cases]))

    def reshuffled(self, level, rng):
        noise = (1 - RESEMBLANCE**2) ** 0.5 * rng.standard_normal(len(self.ease))
        return Version(level, RESEMBLANCE * self.ease + noise, self.memorised.copy())


class World(MemoryEvaluator):
    """A candidate's one file holds the number of its version."""

    def __init__(self, seed, size, mix):
        super().__init__()
        # Patches have their own stream, so that both loops are offered the same ones.
        self.dice, self.patches = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1])
        self.size, self.mix = size, mix
        self.luck = self.patches.random(size.cases)
        self.versions = [Version(0.5, self.patches.standard_normal(size.cases), np.zeros(size.cases, bool))]

    def version(self, candidate):
        return self.versions[int(candidate.files.get("version", 0))]

    def draw(self, version, cases):
        is_new, new_luck = self.dice.random((2, len(cases)))
        return version.chances(cases) > np.where(is_new < self.size.noise, new_luck, self.luck[cases])

    def patched(self, version, train):
        kind, step = self.patches.choice(KINDS, p=self.mix), self.patches.uniform(0.4, 1.2)
        new = version.reshuffled(version.level + step * {"good": 1, "harmful": -1}.get(kind, 0), self.patches)
        if kind == "overfit":
            left = train[~version.memorised[train]]
            new.memorised[left[np.argsort(version.ease[left])[:3]]] = True
        return new

    def gain(self, version):
        return true_score(version.level) - true_score(self.versions[0].level)

    def run(self, candidate, case_ids):
        return self.draw(self.version(candidate), np.array(case_ids, dtype=int)).tolist()

    def patch(self, incumbent, train):
        self.versions.append(self.patched(self.version(incumbent), np.array(list(train), dtype=int)))
        return {"version": str(len(self.versions) - 1)}


def ours(world, rounds, seed):
    rules = Rules(rounds=rounds, repeats=world.size.repeats, seed=seed)
    outcome = world.climb(rules, numbered_split(world.size.cases))
    claimed = outcome.verdict.gain.mean if outcome.verdict.gain else 0.0
    return Result(outcome.verdict.merge, claimed, world.gain(world.version(outcome.best)), len(world.trials))


def unraced(world, rounds, seed):
    """The climb, with every candidate run on all of train."""
    with patch("evalrunner.climb.race.STAGES", (1,)):
        return ours(world, rounds, seed)


def plain(world, rounds, seed):
    """Every round runs every case. It keeps what raises train and test, and test is also its headline."""
    cases, repeats = np.arange(world.size.cases), world.size.repeats
    train, test = np.split(cases, [round(0.6 * len(cases))])

    def passes(version):
        return sum(world.draw(version, cases).astype(int) for _ in range(repeats))

    best = world.versions[0]
    first = current = passes(best)
    for _ in range(rounds):
        new = passes(version := world.patched(best, train))
        if new[train].sum() > current[train].sum() and new[test].sum() > current[test].sum():
            best, current = version, new
    gains = (current - first)[test] / repeats
    merged = gains.mean() > 1.96 * gains.std(ddof=1) / len(gains) ** 0.5
    return Result(merged, gains.mean(), world.gain(best), (rounds + 1) * len(cases) * repeats)


def average(loop, size, mix, seeds, rounds=20):
    return Result(*np.mean([loop(World(seed, size, mix), rounds, seed) for seed in seeds], axis=0))


def misses_of(size, null, real, rival, whole):
    bars = {"false merges at most 3%": null.merged <= 0.03}
    if size.cases >= 200:
        bars["at most 55% of the plain loop's trials"] = real.trials <= 0.55 * rival.trials
        bars["at least 95% of an unraced climb's gain"] = real.true_gain >= 0.95 * whole.true_gain
        bars["a reported gain within 1.5 points"] = max(abs(r.claimed - r.true_gain) for r in (null, real)) <= 0.015
    if size == (44, 3, 1):
        bars["a real gain confirmed 70% of the time"] = real.merged >= 0.7
    return [f"{size}: {bar}" for bar, met in bars.items() if not met]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000, help="for each figure; the steadiest take a quarter")
    parser.add_argument("--seed", type=int, default=0, help="the first climb's")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--cases", type=int, nargs="+", help="only these sizes")
    options, misses = parser.parse_args(), []
    print("cases repeats app           loop  | nothing helps: merges | some do: merges  trials  true gain  overclaim")
    for size in (size for size in SIZES if size.cases in (options.cases or [size.cases])):
        seeds = range(options.seed, options.seed + options.runs)
        fewer = seeds if size.cases < 100 else seeds[: len(seeds) // 4]
        found = {}
        for loop in (plain, ours):
            null = average(loop, size, NOTHING_HELPS, seeds, options.rounds)
            real = average(loop, size, SOME_HELP, fewer, options.rounds)
            found[loop] = null, real
            print(
                f"{size.cases:5} {size.repeats:7} {APPS[size.noise]:13} {loop.__name__:5} |"
                f"{null.merged:22.1%} |{real.merged:16.1%}{real.trials:8.0f}{100 * real.true_gain:11.1f}"
                f"{100 * (real.claimed - real.true_gain):+11.1f}",
                flush=True,
            )
        whole = average(unraced, size, SOME_HELP, fewer, options.rounds) if size.cases >= 200 else None
        if whole:
            print(f"{'unraced':>33} |{'':22} |{whole.merged:16.1%}{whole.trials:8.0f}{100 * whole.true_gain:11.1f}")
        misses += misses_of(size, *found[ours], rival=found[plain][1], whole=whole)
    report_misses(misses)


if __name__ == "__main__":
    main()
