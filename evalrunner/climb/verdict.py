"""Merge or not, from trials that chose nothing."""

from dataclasses import dataclass
from math import ceil, sqrt
from statistics import fmean
from typing import Literal

from evalrunner.climb.decisions import is_saving
from evalrunner.climb.measures import gains, ratio
from evalrunner.climb.records import History, Results, Rules, Split
from evalrunner.stats import Interval, paired_bound, paired_interval

SEALED_ALPHA = 0.025
LOOK_WEIGHT = 5  # a look counts as several tries, since kept patches build on each other's luck
PADDING = 2  # shrinks the correlation where few cases move; there the interval's pseudo-cases are protection enough
# With fewer trials a side, the verdict takes more repeats, up to twice the eval's.
TRIALS_TO_SHOW_A_GAIN, TRIALS_TO_SHOW_NO_LOSS = 100, 250


@dataclass(frozen=True)
class VerdictSet:
    """The cases on which the baseline and the best candidate run afresh, and how often."""

    name: Literal["final", "test", "all"]
    cases: list[str]
    repeats: int

    @property
    def trials(self) -> int:
        return len(self.cases) * self.repeats


@dataclass(frozen=True)
class Verdict:
    reason: Literal["improved", "no_gain", "too_few_cases"]
    gain: Interval | None = None  # at 95%; None when nothing was kept
    alpha: float | None = None  # one-sided
    bound: float | None = None  # the gain's lower bound at `alpha`
    multiple: Interval | None = None  # of the baseline's cost or latency, when minimizing

    @property
    def merge(self) -> bool:
        return self.reason == "improved"


def verdict_set_of(rules: Rules, split: Split) -> VerdictSet:
    if split.final:
        return _with_repeats("final", split.final, rules)
    # Train cases are no evidence once a proposer has read them, in this climb or in an earlier one.
    if rules.has_proposer or split.exposed:
        return _with_repeats("test", split.test, rules)
    return _with_repeats("all", split.train + split.test, rules)


def _with_repeats(name: Literal["final", "test", "all"], cases: list[str], rules: Rules) -> VerdictSet:
    enough = TRIALS_TO_SHOW_A_GAIN if rules.objective == "score" else TRIALS_TO_SHOW_NO_LOSS
    return VerdictSet(name, cases, min(2 * rules.repeats, max(rules.repeats, ceil(enough / len(cases)))))


def looks_of(history: History, verdict_set: VerdictSet) -> int:
    """How many of this climb's candidates the cases that are not sealed have judged."""
    return sum((entry.train if verdict_set.name == "all" else entry.test) is not None for entry in history.rounds)


def alpha_for(looks: int, choosing: list[float], fresh: list[float]) -> float:
    """The one-sided level for cases that also chose the winner from `looks` candidates.

    Fresh trials lose the luck of single trials, but keep the luck of a patch that happens to suit these very cases.
    How much they keep shows in how alike each case's gain is in the two sets of trials: a deterministic app pays for
    every look, and a noisy one for hardly any. benchmarks/climb.py measures the result.
    """
    xs, ys = _centred(choosing), _centred(fresh)
    spread = sqrt((sum(x * x for x in xs) + PADDING) * (sum(y * y for y in ys) + PADDING))
    alike = max(0.0, sum(x * y for x, y in zip(xs, ys, strict=True)) / spread)
    return min(SEALED_ALPHA, 0.05 / float((LOOK_WEIGHT * max(looks, 1)) ** alike))


def _centred(values: list[float]) -> list[float]:
    mean = fmean(values)
    return [value - mean for value in values]


def decide(rules: Rules, best: Results, baseline: Results, alpha: float) -> Verdict:
    differences = gains(best, baseline)
    gain = paired_interval(differences)
    if rules.objective == "score":
        bound = paired_bound(differences, alpha)
        reason = _reason(shown=bound > 0, likely=gain.mean >= rules.margin)
        return Verdict(reason, gain, alpha, bound)
    alpha = 1 - rules.confidence
    bound, multiple = paired_bound(differences, alpha), ratio(best, baseline, rules.objective)
    saves = is_saving(best, baseline, rules.objective)
    reason = _reason(shown=saves and bound > -rules.margin, likely=saves and gain.mean > -rules.margin)
    return Verdict(reason, gain, alpha, bound, multiple)


def _reason(*, shown: bool, likely: bool) -> Literal["improved", "no_gain", "too_few_cases"]:
    return "improved" if shown else "too_few_cases" if likely else "no_gain"
