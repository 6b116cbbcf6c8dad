"""The pass rate that a labeller would have given a whole run, from a grader's verdicts and a sample of labels.

The labels say what share of the grader's passes, and of its fails, really pass. The run says how many there are of
each. docs/reference/statistics.md has the method, and benchmarks/corrected.py tests it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import fsum
from typing import Literal

from evalrunner.records import Key
from evalrunner.stats import Interval

FEWEST_OF_EACH = 10  # cases with a pass label, and cases with a fail label
_TAIL = 0.025
_STEPS = 2000  # an interval's ends are found to one part in this many


@dataclass(frozen=True)
class Sample:
    verdicts: Mapping[Key, bool]  # the grader's, on every answer that could have been labelled
    labels: Mapping[Key, bool]  # on some of those
    crashed: Collection[Key] = ()  # these fail, whoever judges
    skipped: int = 0  # answers that were drawn and got no label
    is_by_case: bool = False  # whole cases were drawn, and not single answers

    def cases_labelled(self, variants: Collection[str], passed: bool) -> int:
        return len({key[1] for key, label in self.labels.items() if key[0] in variants and label == passed})

    def is_whole(self, variants: Collection[str]) -> bool:
        return all(key in self.labels for key in self.verdicts if key[0] in variants)

    def shares(self, variants: Collection[str]) -> dict[Key, float]:
        """Each trial's part in the pass rate: variants count equally, as do a variant's cases and a case's trials."""
        keys = [key for key in (*self.verdicts, *self.crashed) if key[0] in variants]
        trials = Counter(key[:2] for key in keys)
        cases = Counter(variant for variant, _ in trials)
        return {key: 1 / (len(cases) * cases[key[0]] * trials[key[:2]]) for key in keys}

    def graded_rate(self, variants: Collection[str]) -> float:
        return fsum(share for key, share in self.shares(variants).items() if self.verdicts.get(key))


def _sums(amounts: Mapping[Key, float], by: Literal[0, 1]) -> dict[str, float]:
    """By variant (0) or by case (1)."""
    sums: dict[str, float] = defaultdict(float)
    for key, amount in amounts.items():
        sums[key[by]] += amount
    return sums


def _chances(sample: Sample) -> dict[str, float]:
    """For each labelled case, the chance that any one of its answers had of getting a label.

    A draw of answers reaches a case with many answers sooner than one with few.
    """
    answers, labels = Counter(key[1] for key in sample.verdicts), Counter(key[1] for key in sample.labels)
    sizes = Counter(answers.values())
    missed = 0.0  # the chance that the draw has not come to a given answer
    if not sample.is_by_case and len(labels) < len(answers):
        from scipy.optimize import brentq  # slow to import

        missed = brentq(lambda q: sum(n * (1 - q**size) for size, n in sizes.items()) - len(labels), 0, 1)
    return {case: (1 - missed ** answers[case]) * n / answers[case] for case, n in labels.items()}


def _weights(sample: Sample, shares: Mapping[Key, float]) -> dict[Key, float]:
    """The part of the pass rate that each label stands for. A variant with more labels does not count for more."""
    chances = _chances(sample)
    weights = {key: shares[key] / chances[key[1]] for key in sample.labels if key in shares}
    answered, labelled = _sums({key: shares[key] for key in sample.verdicts if key in shares}, 0), _sums(weights, 0)
    return {key: weight * answered[key[0]] / labelled[key[0]] for key, weight in weights.items()}


def _interval(rate: float, variance: float, cases: int, answered: float) -> tuple[float, float]:
    """Jeffreys' interval on as many coin flips as would vary this much, widened for the rule of FEWEST_OF_EACH.

    Where that rule is seldom met, the samples that meet it are the unusual ones. So a rate is ruled out only if
    the estimate would be rare even among those. `answered` is the share of the trials that did not crash.
    """
    import numpy as np
    from scipy.special import bdtr, betainc

    flips, rates = rate * (1 - rate) / variance, np.linspace(0, 1, _STEPS + 1)
    below = betainc(flips * rate + 0.5, flips * (1 - rate) + 0.5, rates)
    above = betainc(flips * (1 - rate) + 0.5, flips * rate + 0.5, 1 - rates)
    passing = np.minimum(rates / answered, 1)
    enough = np.minimum(*(bdtr(cases - FEWEST_OF_EACH, cases, other) for other in (passing, 1 - passing)))
    ruled_out = rates[np.minimum(below, above) <= _TAIL * np.minimum(1, 2 * enough)]
    low, high = ruled_out[ruled_out < rate].max(initial=0), ruled_out[ruled_out > rate].min(initial=1)
    return float(low), float(high)


def corrected_rate(sample: Sample, variants: Collection[str]) -> Interval | None:
    """For these variants together, from their own labels. None with too few labels of either kind."""
    if min(sample.cases_labelled(variants, passed) for passed in (True, False)) < FEWEST_OF_EACH:
        return None
    shares = sample.shares(variants)
    labelled = _weights(sample, shares)
    rates: dict[bool | None, float] = {None: 0.0}  # of real passes, by verdict; a crash has no verdict
    sizes, padding, unseen = {}, 0.0, {True: 0.0, False: 0.0}
    errors: dict[str, float] = defaultdict(float)  # each case's part in the estimate's error
    for verdict in (True, False):
        size = sizes[verdict] = fsum(share for key, share in shares.items() if sample.verdicts.get(key) == verdict)
        weights = {key: weight for key, weight in labelled.items() if sample.verdicts[key] == verdict}
        if not weights:
            rates[verdict], unseen[verdict] = float(verdict), size
            continue
        whole = fsum(weights.values())
        rates[verdict] = fsum(weight for key, weight in weights.items() if sample.labels[key]) / whole
        for key, weight in weights.items():
            errors[key[1]] += size * weight / whole * (sample.labels[key] - rates[verdict])
        # A pseudo-disagreement on the heaviest case keeps labels that happen to agree from looking certain.
        unlabelled = size - fsum(shares[key] for key in weights)
        heaviest = max(_sums(weights, 1).values())
        padding += size * unlabelled * (heaviest / (whole + heaviest)) ** 2
    rate = fsum(size * rates[verdict] for verdict, size in sizes.items())
    for key, share in shares.items():
        errors[key[1]] += share * (rates[sample.verdicts.get(key)] - rate)
    variance, answered = fsum(error**2 for error in errors.values()) + padding, min(1.0, fsum(sizes.values()))
    low, high = _interval(rate, max(variance, 1e-12), len({key[1] for key in labelled}), answered)
    # These could pass or fail: answers whose verdict has no label at all, and answers like the skipped ones.
    skipped = answered * sample.skipped / (sample.skipped + len(labelled))
    return Interval(rate, max(0.0, low - unseen[True] - skipped), min(answered, high + unseen[False] + skipped))
