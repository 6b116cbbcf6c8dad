"""A verdict that follows others: how much stricter it is, and how many new cases it needs."""

from dataclasses import replace
from math import ceil, floor, log10, sqrt
from statistics import NormalDist, fmean, pvariance

from evalrunner.analysis.metrics import in_groups
from evalrunner.climb.decisions import SEALED_ALPHA
from evalrunner.climb.goal import Goal, Results
from evalrunner.climb.records import Rules
from evalrunner.stats import by_group, noise_of

LATER_SHARE = 0.2  # of the first verdict's chance of a false merge, for all later ones together: 2.5% and 0.5%
ENOUGH_SEALED = 50  # new cases. Fewer give a verdict alone only if they are as many as the test cases
_POWER = 0.8
_DOUBT = 0.2  # standard errors by which the gain is taken to be smaller than it looked
# Of the tolerance: what a cheaper candidate is taken to lose. The loss seen is no guide, since bad luck led here.
_LOSS = 0.25


def share_of_alpha(earlier_verdicts: int) -> float:
    """Every verdict is another chance of a lucky merge. The shares of all later ones add up to LATER_SHARE."""
    return LATER_SHARE / (earlier_verdicts * (earlier_verdicts + 1)) if earlier_verdicts else 1.0


def stricter(rules: Rules, alpha: float, earlier_verdicts: int) -> tuple[Rules, float]:
    """For `decide`, which goes by `confidence` when minimizing, and else by `alpha`."""
    share = share_of_alpha(earlier_verdicts)
    return replace(rules, confidence=1 - share * (1 - rules.confidence)) if share < 1 else rules, share * alpha


def gains_by_group(goal: Goal, new: Results, old: Results, cases: list[str]) -> list[float]:
    by_case = goal.gain({case_id: new[case_id] for case_id in cases}, old).by_case
    return by_group(in_groups({case_id: by_case.get(case_id, 0.0) for case_id in cases}, goal.groups))


def cases_to_add(rules: Rules, after: Results, before: Results, verdicts: int) -> int:
    """How many new, unrelated cases give the next verdict a good chance, after these trials gave `too_few_cases`.

    `verdicts` counts this one too. benchmarks/going_on.py measures that chance.
    """
    found = rules.goal.gain(after, before)
    if rules.objective == "score":
        mean, low, high = found.interval()
        alpha, distance = SEALED_ALPHA, max(mean - _DOUBT * (high - low) / 4, rules.margin, 0.01)
    else:
        alpha, distance = 1 - rules.confidence, max((1 - _LOSS) * rules.margin, 0.01)
    # A verdict on few cases has more repeats, which the next one may not get.
    repeats = fmean(map(len, after.values()))
    scores = ([list(map(rules.goal.trial_score, trials)) for trials in side.values()] for side in (after, before))
    added = sum(noise_of(side).within for side in scores) * max(0.0, 1 / rules.repeats - 1 / repeats)
    gains = list(found.by_case.values()) or [0.0]
    variance = pvariance(gains) + added + 0.25 * found.reach**2 / len(gains)
    z_alpha, z_power = (NormalDist().inv_cdf(p) for p in (1 - alpha * share_of_alpha(verdicts), _POWER))

    def is_enough(cases: int) -> bool:
        return cases * distance >= z_alpha * sqrt(cases * variance + found.reach**2) + z_power * sqrt(cases * variance)

    cases = max(ENOUGH_SEALED, ceil(variance * ((z_alpha + z_power) / distance) ** 2))
    while not is_enough(cases):
        cases += ceil(cases / 100)
    step = 10 ** max(1, floor(log10(cases)) - 1)
    return int(step * ceil(cases / step))
