"""One variant of one run, case by case. Everything else in this package starts from here."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import fsum
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from evalrunner.analysis.noise import USEFUL_CHANGE, noise_advice
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Case, Json, Trial
from evalrunner.stats import score_interval
from evalrunner.store import StoredRun, open_run

T = TypeVar("T")

SLACK = 1e-9  # a mean of tenths can miss its threshold by the last bit


@dataclass(frozen=True, slots=True)
class CaseResult:
    case: Case
    planned: int
    trials: Sequence[Trial]  # those that finished
    scores: Sequence[float]  # of those that were graded
    passed: int

    @property
    def unscored(self) -> int:
        return self.planned - len(self.scores)

    @property
    def score(self) -> float:
        """Only for a case with `scores`."""
        return fsum(self.scores) / len(self.scores)

    @property
    def worst(self) -> float:
        return fsum(self.scores) / self.planned

    @property
    def best(self) -> float:
        return (fsum(self.scores) + self.unscored) / self.planned

    @property
    def passes(self) -> bool:
        """In most of its graded trials."""
        return 2 * self.passed > len(self.scores)


@dataclass(frozen=True)
class Side:
    run: StoredRun
    variant: str  # its id

    @cached_property
    def results(self) -> list[CaseResult]:
        return [_result(case, self.run.trials_of(self.variant, case)) for case in self.run.cases]

    @cached_property
    def scored(self) -> list[CaseResult]:
        return [result for result in self.results if result.scores]

    @cached_property
    def trials(self) -> list[Trial]:
        return [trial for result in self.results for trial in result.trials]

    @cached_property
    def planned(self) -> int:
        return sum(result.planned for result in self.results)

    @cached_property
    def estimate(self) -> Json:
        return estimate([result.score for result in self.scored])

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return bounds(self.results)

    @cached_property
    def noise(self) -> Json:
        """Only for a side with `scored` cases."""
        return noise_advice([result.scores for result in self.scored], USEFUL_CHANGE)


def _result(case: Case, planned: Sequence[Trial | None]) -> CaseResult:
    trials, scores, passed = [], [], 0
    for trial in planned:
        if trial is None:
            continue
        trials.append(trial)
        if trial.score is not None:
            scores.append(trial.score)
            passed += bool(trial.passed)
    return CaseResult(case, len(planned), tuple(trials), tuple(scores), passed)


def estimate(case_means: Sequence[float]) -> Json:
    """A score with its interval, both null if no case was scored."""
    if not case_means:
        return {"score": None, "ci": None}
    mean, low, high = score_interval(case_means)
    return {"score": mean, "ci": [low, high]}


def bounds(results: Sequence[CaseResult]) -> tuple[float, float]:
    """The score with every unscored trial at 0, and at 1."""
    if not results:
        return 0.0, 1.0
    return fmean([result.worst for result in results]), fmean([result.best for result in results])


def group_by_tag(items: Iterable[tuple[Case, T]]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for case, item in items:
        for tag in dict.fromkeys(case.tags):
            groups.setdefault(tag, []).append(item)
    return dict(sorted(groups.items()))


def sides_of(run: StoredRun) -> list[Side]:
    return [Side(run, variant.id) for variant in run.manifest.variants]


def open_side(text: str) -> Side:
    """The variant named by "DIR:VARIANT", or by "DIR" for a run that has only one."""
    folder, variant = split_side(text)
    run = open_run(folder)
    ids = [variant.id for variant in run.manifest.variants]
    if variant is None and len(ids) > 1:
        fix = f"name one of {', '.join(ids)}, as in {text}:{ids[0]}"
        raise InputError(Problem(text, f"this run has {len(ids)} variants", fix))
    return Side(run, ids[0] if variant is None else known_variant(variant, ids, str(folder)))


def known_variant(variant: str, ids: Sequence[str], place: str) -> str:
    """The id itself, or the only one that has this name, as `terse` is that of `terse/claude-haiku-5-5`."""
    if variant not in ids:
        if len(named := [known for known in ids if known.startswith(f"{variant}/")]) == 1:
            return named[0]
        raise InputError(Problem(place, f'this run has no variant "{variant}"', did_you_mean(variant, ids)))
    return variant


def split_side(text: str, base: Path = Path()) -> tuple[Path, str | None]:
    """Both folders (C:\\runs) and variants (llama3:8b) can hold colons, so the folder that exists decides."""
    splits = ((base / text[:at], text[at + 1 :]) for at in reversed(range(1, len(text))) if text[at] == ":")
    whole = (base / text, None)
    return next((split for split in (whole, *splits) if os.path.isdir(split[0])), whole)
