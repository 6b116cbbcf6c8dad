"""Do the intervals, the verdicts and the advice on sample size keep their promises, where the truth is known?

A case passes with probability expit(mu + 2.5 z), so cases differ widely in difficulty. A second version of the app
moves mu, and finds slightly different cases hard. Exits 1 if a promise is broken.
"""

import sys
from itertools import product
from math import sqrt
from statistics import fmean

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from evalrunner.analysis.comparison import verdict
from evalrunner.analysis.results import noise_advice
from evalrunner.stats import POWER, paired_interval, score_interval

RUNS = 10_000
SIZES, REPEATS = (14, 24, 50, 200), (1, 3, 5)
SPREAD, LIKENESS = 2.5, 0.95
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)

rng = np.random.default_rng(0)


def true_score(mu):
    return expit(mu + SPREAD * NODES) @ WEIGHTS / WEIGHTS.sum()


def case_means(mu, z, repeats):
    return rng.binomial(repeats, expit(mu + SPREAD * z)) / repeats


def similar(z, likeness=LIKENESS):
    return likeness * z + sqrt(1 - likeness**2) * rng.standard_normal(z.shape)


def coverage(method, samples, truth):
    intervals = [method(sample) for sample in samples.tolist()]
    held = fmean(low - 1e-12 <= truth <= high + 1e-12 for _, low, high in intervals)
    return held, fmean(high - low for _, low, high in intervals)


def score_coverage():
    for n, repeats, mu in product(SIZES, REPEATS, (0.0, 1.5, 3.5, 5.0)):
        yield coverage(score_interval, case_means(mu, rng.standard_normal((RUNS, n)), repeats), true_score(mu))


def difference_coverage():
    for n, repeats, (mu, gain) in product(SIZES, REPEATS, ((1, 0), (1, 0.8), (3.5, 0), (3.5, 1.5))):
        z = rng.standard_normal((RUNS, n))
        differences = case_means(mu + gain, similar(z), repeats) - case_means(mu, z, repeats)
        yield coverage(paired_interval, differences, true_score(mu + gain) - true_score(mu))


def false_verdicts():
    """The same app, run twice."""
    for n, repeats, mu in product(SIZES, REPEATS, (0.0, 1.5, 3.5)):
        z = rng.standard_normal((RUNS, n))
        differences = case_means(mu, z, repeats) - case_means(mu, z, repeats)
        yield fmean(verdict(paired_interval(sample)) != "within_noise" for sample in differences.tolist())


def trial_scores(mu, z, repeats, steady):
    """A steady app gives the same answer at every repeat."""
    if steady:
        return np.repeat((mu + SPREAD * z > 0)[:, None], repeats, axis=1) * 1.0
    return (rng.random((len(z), repeats)) < expit(mu + SPREAD * z)[:, None]) * 1.0


def power_of_advice(mu, pilot_cases, repeats, change, steady, runs=1000):
    """Runs a pilot, does as its advice says, and sees whether a true gain of `change` is then called better."""
    grid = np.sort(rng.standard_normal(200_000))
    truth = (lambda m: np.mean(m + SPREAD * grid > 0)) if steady else true_score
    better = brentq(lambda m: truth(m) - truth(mu) - change, mu, mu + 20)
    found = 0
    for _ in range(runs):
        z = rng.standard_normal(pilot_cases)
        advice = noise_advice(trial_scores(mu, z, repeats, steady).tolist(), change)
        tries = advice["repeats_needed"] if advice["cure"] == "repeats" else repeats
        if advice["cure"] == "cases":
            z = rng.standard_normal(advice["cases_needed"])
        a, b = trial_scores(mu, z, tries, steady), trial_scores(better, similar(z), tries, steady)
        found += verdict(paired_interval((b - a).mean(axis=1).tolist())) == "better"
    return found / runs


def main():
    missed = False
    for name, rows in (("score", score_coverage()), ("difference", difference_coverage())):
        held, widths = zip(*rows, strict=True)
        missed |= min(held) < 0.92
        figures = f"worst {min(held):.1%}, mean {fmean(held):.1%}, mean width {fmean(widths):.3f}"
        print(f"{name} coverage in {len(held)} settings: {figures} (bar: 92%)")

    rates = list(false_verdicts())
    missed |= max(rates) > 0.05
    print(f"false verdicts in {len(rates)} settings: worst {max(rates):.1%}, mean {fmean(rates):.1%} (bar: 5%)")

    settings = product((0.0, 1.5), (24, 100), (1, 3), (0.05, 0.1), (False, True))
    powers = [power_of_advice(*setting) for setting in settings]
    missed |= min(powers) < POWER
    figures = f"worst {min(powers):.1%}, mean {fmean(powers):.1%}"
    print(f"power after following the advice in {len(powers)} settings: {figures} (bar: {POWER:.0%})")
    return missed


if __name__ == "__main__":
    sys.exit(int(main()))
