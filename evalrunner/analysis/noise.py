"""The smallest change that an eval can detect, and the cheaper way to detect a smaller one."""

from collections.abc import Sequence

from evalrunner.analysis.wording import share
from evalrunner.english import count
from evalrunner.records import Json
from evalrunner.stats import POWER, cases_needed, detectable_change, noise_of, repeats_needed

USEFUL_CHANGE = 0.1  # what advice aims at when nobody has named a change
LARGEST_BLIND_SPOT = 0.2  # an eval that can miss a change of this size is too noisy
# Trial for trial, new cases never tell less than repeats. But somebody has to write them, which is worth this factor.
_PRICE_OF_NEW_CASES = 2


def noise_advice(scores_by_case: Sequence[Sequence[float]], change: float) -> Json:
    """Whether these cases, each with its graded repeats, can show a true `change`. At least one must have a score."""
    scores_by_case = [scores for scores in scores_by_case if scores]
    cases, noise = len(scores_by_case), noise_of(scores_by_case)
    repeats = round(sum(map(len, scores_by_case)) / cases)
    smallest, more_cases = detectable_change(noise, cases, repeats), cases_needed(noise, repeats, change)
    more_repeats = repeats_needed(noise, cases, change) if repeats > 1 else None
    by_repeats = more_repeats is not None and more_repeats * cases <= _PRICE_OF_NEW_CASES * more_cases * repeats
    enough = cases >= more_cases
    size = f"{count(cases, 'case')} and {count(repeats, 'repeat')}"
    finding = f"reliably show only a change of {100 * smallest:.0f} points or more"
    goal = f"To detect {100 * change:g} points {share(POWER)} of the time"
    return {
        "detectable_change": smallest,
        "enough": enough,
        "cure": None if enough else "repeats" if by_repeats else "cases",
        "cases_needed": more_cases,
        "repeats_needed": more_repeats,
        "message": f"{size} {finding if smallest < 1 else 'cannot reliably show any change'}.",
        "advice": "" if enough else f"{goal}, {_cure(repeats, more_cases, more_repeats, by_repeats)}.",
    }


def _cure(repeats: int, more_cases: int, more_repeats: int | None, by_repeats: bool) -> str:
    if by_repeats:
        return f"use {more_repeats} repeats; that is cheaper than writing {more_cases:,} cases in all"
    if more_repeats:
        return f"use {more_cases:,} cases; that is cheaper than the {more_repeats} repeats it would take"
    if repeats > 1:
        return f"use {more_cases:,} cases; more repeats cannot get there"
    return f"use {more_cases:,} cases; a run with --repeats 2 would show whether repeats can do it for less"
