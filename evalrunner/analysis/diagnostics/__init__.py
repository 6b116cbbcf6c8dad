"""Reasons to doubt an eval, each with its evidence, its cases and what to do next."""

from collections.abc import Iterator, Sequence

from evalrunner.analysis.diagnostics import answers, inputs, leaks, scaling, scores, trials
from evalrunner.analysis.diagnostics.finding import Finding, listed
from evalrunner.analysis.noise import LARGEST_BLIND_SPOT, USEFUL_CHANGE
from evalrunner.analysis.sides import Side, sides_of
from evalrunner.english import count
from evalrunner.records import Case, Json
from evalrunner.stats import Noise, cases_needed
from evalrunner.store import StoredRun

_OF_A_VARIANT = (
    trials.plumbing,
    trials.crashes,
    trials.answer_not_found,
    trials.model_mismatch,
    trials.flaky_cases,
    trials.strict_grader,
)
_OF_A_RUN = (
    *(scores.always_fails, scores.grader_flips, scores.too_noisy, scores.saturated),
    *(scaling.not_monotonic, scaling.effort_ignored),
)
_THOROUGH_UP_TO = 2000  # cases; above that the slower searches would hold up every run, and are left to `check`


def audit(cases: Sequence[Case], settings: Json) -> list[Json]:
    """The diagnostics that need no run."""
    return listed([*_of_cases(cases, settings, best=None, thorough=True), *_too_few(len(cases))])


def diagnose(run: StoredRun) -> list[Json]:
    return diagnose_sides(sides_of(run))


def diagnose_sides(sides: Sequence[Side]) -> list[Json]:
    run = sides[0].run
    complete = [side.estimate["score"] for side in sides if side.scored and len(side.scored) == len(side.results)]
    thorough = len(run.cases) <= _THOROUGH_UP_TO
    return listed(
        [
            *(finding for check in _OF_A_VARIANT for side in sides for finding in check(side)),
            *_of_cases(run.cases, run.manifest.config, best=max(complete, default=None), thorough=thorough),
            *(finding for check in _OF_A_RUN for finding in check(sides)),
        ]
    )


def _of_cases(cases: Sequence[Case], settings: Json, *, best: float | None, thorough: bool) -> Iterator[Finding]:
    shown = inputs.Shown(settings)
    yield from answers.reference_fails(cases if thorough else answers.at_most(cases, _THOROUGH_UP_TO), settings)
    yield from answers.trivial_baseline(cases, settings, best)
    yield from answers.imbalanced(cases)
    yield from inputs.repeated_cases(cases, shown, near=thorough)
    yield from leaks.answer_in_input(cases, shown, settings)


def _too_few(cases: int) -> Iterator[Finding]:
    """Too noisy even for an app that never varies, whatever it scores."""
    steady = Noise(between=0, within=0)
    if cases < cases_needed(steady, 1, LARGEST_BLIND_SPOT):
        message = f"{count(cases, 'case')} cannot reliably show a change of even {100 * LARGEST_BLIND_SPOT:g} points."
        advice = (
            f"Detecting {100 * USEFUL_CHANGE:g} points takes at least {cases_needed(steady, 1, USEFUL_CHANGE)} cases, "
            "and repeats cannot stand in for them. A run will say how many this eval needs."
        )
        yield Finding("too_noisy", "warning", message, advice)
