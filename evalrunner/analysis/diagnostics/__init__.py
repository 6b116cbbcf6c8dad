"""Reasons to doubt an eval, each with its evidence, its cases and what to do next."""

from collections.abc import Iterator, Sequence

from evalrunner.analysis.diagnostics import case_checks, run_checks
from evalrunner.analysis.diagnostics.finding import Finding, listed
from evalrunner.analysis.results import LARGEST_BLIND_SPOT, USEFUL_CHANGE, VariantResults, results_by_variant
from evalrunner.records import Case, Json
from evalrunner.stats import Noise, cases_needed
from evalrunner.store import StoredRun
from evalrunner.wording import count

_OF_A_VARIANT = (
    run_checks.plumbing,
    run_checks.crashes,
    run_checks.answer_not_found,
    run_checks.model_mismatch,
    run_checks.flaky_cases,
    run_checks.strict_grader,
)
_OF_A_RUN = (
    *(run_checks.always_fails, run_checks.grader_flips, run_checks.too_noisy, run_checks.saturated),
    *(run_checks.not_monotonic, run_checks.effort_ignored),
)
_THOROUGH_UP_TO = 2000  # cases; above that the slower searches would hold up every run, and are left to `check`


def audit(cases: Sequence[Case], settings: Json) -> list[Json]:
    """The diagnostics that need no run."""
    return listed([*_of_cases(cases, settings, best=None, thorough=True), *_too_few(len(cases))])


def diagnose(run: StoredRun) -> list[Json]:
    return diagnose_sides(results_by_variant(run))


def diagnose_sides(sides: Sequence[VariantResults]) -> list[Json]:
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
    shown = case_checks.Shown(settings)
    yield from case_checks.reference_fails(cases if thorough else case_checks.at_most(cases, _THOROUGH_UP_TO), settings)
    yield from case_checks.trivial_baseline(cases, settings, best)
    yield from case_checks.imbalanced(cases)
    yield from case_checks.repeated_cases(cases, shown, near=thorough)
    yield from case_checks.answer_in_input(cases, shown, settings)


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
