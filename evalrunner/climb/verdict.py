"""Merge or not, from trials that chose nothing."""

from dataclasses import dataclass
from math import ceil
from statistics import StatisticsError, correlation
from typing import Literal

from evalrunner.climb.decisions import is_saving
from evalrunner.climb.measures import gains, ratio
from evalrunner.climb.records import History, Results, Rules, Split
from evalrunner.stats import Interval, paired_bound, paired_interval

SEALED_ALPHA = 0.025
ENOUGH_TRIALS = 100  # a side. With fewer, the verdict takes more repeats, up to twice the eval's


@dataclass(frozen=True)
class Jury:
    """The trials that give the verdict."""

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


def jury_of(rules: Rules, split: Split) -> Jury:
    if split.final:
        return _jury("final", split.final, rules)
    # Train cases are no evidence once a proposer has read them, in this climb or in an earlier one.
    if rules.has_proposer or split.exposed:
        return _jury("test", split.test, rules)
    return _jury("all", split.train + split.test, rules)


def _jury(name: Literal["final", "test", "all"], cases: list[str], rules: Rules) -> Jury:
    return Jury(name, cases, min(2 * rules.repeats, max(rules.repeats, ceil(ENOUGH_TRIALS / len(cases)))))


def looks_of(history: History, jury: Jury) -> int:
    """How many of this climb's candidates the cases that are not sealed have judged."""
    return sum((entry.train if jury.name == "all" else entry.test) is not None for entry in history.rounds)


def alpha_for(looks: int, choosing: list[float], fresh: list[float]) -> float:
    """The one-sided level for cases that also chose the winner from `looks` candidates.

    The luckiest of L candidates is about sqrt(2 ln L) standard errors ahead. Fresh trials keep the share r of that
    luck, where r is the correlation of each case's gain in the two sets of trials: as much as the best of L^(r²)
    would have. A deterministic app has r = 1, and pays for every look.
    """
    try:
        carried = max(0.0, correlation(choosing, fresh))
    except StatisticsError:  # every case gained alike
        carried = 1.0
    return 0.05 / max(2.0, float(looks ** (carried**2)))


def decide(rules: Rules, best: Results, baseline: Results, alpha: float) -> Verdict:
    differences = gains(best, baseline)
    gain = paired_interval(differences)
    if rules.objective == "score":
        bound = paired_bound(differences, alpha)
        reason = _reason(shown=bound > 0, likely=gain.mean >= rules.margin)
        return Verdict(reason, gain, alpha, bound)
    alpha = 1 - rules.confidence
    bound, multiple = paired_bound(differences, alpha), ratio(best, baseline, rules.objective)
    saves = multiple is not None and is_saving(multiple)
    reason = _reason(shown=saves and bound > -rules.margin, likely=saves and gain.mean > -rules.margin)
    return Verdict(reason, gain, alpha, bound, multiple)


def _reason(*, shown: bool, likely: bool) -> Literal["improved", "no_gain", "too_few_cases"]:
    return "improved" if shown else "too_few_cases" if likely else "no_gain"
