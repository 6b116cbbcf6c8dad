"""One variant's results in one run: its cases, its noise, and what it cost in money, tokens and time.

Everything else in this package starts from `VariantResults`. An amount that is unknown is None, never 0.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from math import fsum
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from evalrunner.analysis.metrics import Measurements
from evalrunner.apps import options_of
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.graders.metrics import Catalog
from evalrunner.records import Case, Json, Trial, Usage, total
from evalrunner.stats import (
    POWER,
    Interval,
    cases_needed,
    detectable_change,
    noise_of,
    percentile,
    ratio_interval,
    repeats_needed,
    score_interval,
)
from evalrunner.store import SECRETS, StoredRun, open_run
from evalrunner.store.retention import is_from_production
from evalrunner.store.runs import one_copy
from evalrunner.wording import count, percentage, variant_label


def share(value: float) -> str:
    return percentage(value).replace(".0%", "%")


def span(low: float, high: float) -> str:
    return f"{share(low)} to {share(high)}"


def points(mean: float, low: float, high: float) -> str:
    return f"{100 * mean:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"


def quoted(text: str, limit: int = 80) -> str:
    line = " ".join(SECRETS.hide(text).split())  # a secret that is cut in half would not be found later
    return f'"{line[:limit]}…"' if len(line) > limit else f'"{line}"'


USEFUL_CHANGE = 0.1  # the size of change that advice assumes, unless the user names one
LARGEST_BLIND_SPOT = 0.2  # an eval that can miss a change of this size is too noisy
# A trial on a new case tells at least as much as a repeat. It counts as this many, since someone must write the case.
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
    finding = f"can miss a real change of less than {100 * smallest:.0f} points"
    goal = f"To detect {100 * change:g} points {share(POWER)} of the time"
    return {
        "detectable_change": smallest,
        "enough": enough,
        "cure": None if enough else "repeats" if by_repeats else "cases",
        "cases_needed": more_cases,
        "repeats_needed": more_repeats,
        "message": f"{size} {finding if smallest < 1 else 'cannot reliably show any change'}.",
        "advice": "" if enough else f"{goal}, {_remedy(repeats, more_cases, more_repeats, by_repeats)}.",
    }


def _remedy(repeats: int, more_cases: int, more_repeats: int | None, by_repeats: bool) -> str:
    if by_repeats:
        return f"use {more_repeats} repeats; that is cheaper than writing {more_cases:,} cases in all"
    if more_repeats:
        return f"use {more_cases:,} cases; that is cheaper than the {more_repeats} repeats it would take"
    if repeats > 1:
        return f"use {more_cases:,} cases; more repeats would not be enough"
    return f"use {more_cases:,} cases. If the answers vary between runs, try --repeats 2: it may be cheaper"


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


class CaseResults:
    """Some cases with their trials, which may come from several runs."""

    def __init__(self, cases: list[CaseResult], catalog: Catalog) -> None:
        self.cases, self.catalog = cases, catalog

    @cached_property
    def trials(self) -> list[Trial]:
        return [trial for result in self.cases for trial in result.trials]

    @cached_property
    def planned(self) -> int:
        return sum(result.planned for result in self.cases)

    @cached_property
    def measurements(self) -> Measurements:
        return Measurements(self.catalog, ((result.case.id, result.trials, result.planned) for result in self.cases))


@dataclass(frozen=True)
class VariantResults(CaseResults):
    run: StoredRun
    variant: str  # its id

    @cached_property
    def cases(self) -> list[CaseResult]:  # type: ignore[override]
        return [case_result(case, self.run.trials_of(self.variant, case)) for case in self.run.cases]

    @cached_property
    def scored(self) -> list[CaseResult]:
        return [result for result in self.cases if result.scores]

    @cached_property
    def estimate(self) -> Json:
        return estimate([result.score for result in self.scored])

    @cached_property
    def catalog(self) -> Catalog:  # type: ignore[override]
        return Catalog(self.run.manifest.settings.graders, self.run.cases)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return bounds(self.cases)

    @cached_property
    def noise(self) -> Json:
        """Only for a variant with `scored` cases."""
        return noise_advice([result.scores for result in self.scored], USEFUL_CHANGE)


def case_result(case: Case, planned: Sequence[Trial | None]) -> CaseResult:
    trials, scores, passed = [], [], 0
    for trial in planned:
        if trial is None:
            continue
        trials.append(trial)
        if trial.score is not None:
            scores.append(trial.score)
            passed += bool(trial.passed)
    return CaseResult(case, len(planned), tuple(trials), one_copy(tuple(scores)), passed)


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


def results_by_variant(run: StoredRun) -> list[VariantResults]:
    return [VariantResults(run, variant.id) for variant in run.manifest.variants]


def open_variant(text: str, beside: StoredRun | None = None) -> VariantResults:
    """The variant named by "DIR:VARIANT", or by "DIR" for a run that has only one."""
    folder, variant = split_folder_and_variant(text)
    run = open_run(folder, beside)
    ids = list(run.variants_by_id)
    if variant is None and len(ids) > 1:
        fix = f"name one of {', '.join(ids)}, as in {text}:{ids[0]}"
        raise InputError(Problem(text, f"this run has {len(ids)} variants", fix))
    return VariantResults(run, ids[0] if variant is None else known_variant(variant, ids, str(folder)))


def has_production_data(run: StoredRun) -> bool:
    is_recorded = any(options_of(variant.app).is_recording for variant in run.manifest.variants)
    return any(is_from_production(case.source, is_recorded) for case in run.cases)


def known_variant(variant: str, ids: Sequence[str], place: str) -> str:
    """The id itself, or the only one that has this name, as `terse` is that of `terse/claude-haiku-5-5`."""
    if variant not in ids:
        shown = [known for known in ids if variant_label(known) == variant]
        if len(named := shown or [known for known in ids if known.startswith(f"{variant}/")]) == 1:
            return named[0]
        raise InputError(Problem(place, f'this run has no variant "{variant}"', did_you_mean(variant, ids)))
    return variant


def split_folder_and_variant(text: str, base: Path = Path()) -> tuple[Path, str | None]:
    """Both folders (C:\\runs) and variants (llama3:8b) can hold colons, so the folder that exists decides."""
    splits = ((base / text[:at], text[at + 1 :]) for at in reversed(range(1, len(text))) if text[at] == ":")
    whole = (base / text, None)
    return next((split for split in (whole, *splits) if os.path.isdir(split[0])), whole)


NEGLIGIBLE_S = 0.005  # a smaller change in latency can come from the machine's load, whatever multiple it is


def answered(trials: Sequence[Trial]) -> list[Trial]:
    """An error or a crash is usually quick and free, so it must not count towards an average."""
    return [trial for trial in trials if trial.status != "errored" and not trial.crashed]


def cost_per_answer(trials: Sequence[Trial]) -> float | None:
    """What one answer costs, with what is known to have been spent on errors and crashes spread over the answers."""
    answers = answered(trials)
    if not answers or any(trial.cost_usd is None for trial in answers):
        return None
    return known_cost(trials) / len(answers)


def known_cost(trials: Sequence[Trial]) -> float:
    return sum(trial.cost_usd or 0.0 for trial in trials)


def latencies(trials: Sequence[Trial]) -> list[float]:
    return [trial.latency_s for trial in answered(trials) if trial.latency_s is not None]


def mean_latency(trials: Sequence[Trial]) -> float | None:
    return fmean(seconds) if (seconds := latencies(trials)) else None


def mean_output_tokens(trials: Sequence[Trial]) -> float | None:
    tokens = [trial.usage.output_tokens for trial in answered(trials) if trial.usage]
    return fmean(tokens) if tokens else None


Measure = Callable[[Sequence[Trial]], float | None]  # of one case's trials


@dataclass(frozen=True)
class PairedAmounts:
    """A measure such as cost, before and after a change, on the cases where both are known."""

    before: list[float]
    after: list[float]

    @classmethod
    def of(cls, pairs: Iterable[tuple[Sequence[Trial], Sequence[Trial]]], measure: Measure) -> "PairedAmounts":
        amounts = ((measure(before), measure(after)) for before, after in pairs)
        known = [(before, after) for before, after in amounts if before is not None and after is not None]
        return cls([before for before, _ in known], [after for _, after in known])

    def ratio(self, confidence: float = 0.95) -> Interval | None:
        return ratio_interval(self.before, self.after, confidence) if self.before else None

    def are_within(self, gap: float) -> bool:
        """Whether the two means are known, and less than `gap` apart."""
        return bool(self.before) and abs(fmean(self.after) - fmean(self.before)) < gap


def mean_amounts(costs: Sequence[float], seconds: Sequence[float]) -> Json:
    return {"cost_usd_per_case": fmean(costs) if costs else None, "latency_s": fmean(seconds) if seconds else None}


def spending(trials: Sequence[Trial]) -> Json:
    """A variant's fields of summary.json."""
    seconds, usage = sorted(latencies(trials)), _usage(trials)
    return {
        **{name: _total(trials, name) for name in ("cost_usd", "judge_cost_usd", "user_cost_usd")},
        "cost_usd_per_case": cost_per_answer(trials),
        "latency_s": {f"p{percent}": percentile(seconds, percent) if seconds else None for percent in (50, 95)},
        "usage": usage,
        "output_tokens_per_case": mean_output_tokens(trials),
        "cache": {"hit_rate": _hit_rate(usage), "saving_usd": _total(answered(trials), "cache_saving_usd")},
    }


def _total(trials: Sequence[Trial], name: str) -> float | None:
    return total(map(attrgetter(name), trials)) if trials else None


def _usage(trials: Sequence[Trial]) -> dict[str, int | None]:
    usages = [trial.usage for trial in trials if trial.usage]
    known = usages and all(trial.usage for trial in answered(trials))
    return {field.name: sum(map(attrgetter(field.name), usages)) if known else None for field in fields(Usage)}


def _hit_rate(usage: dict[str, int | None]) -> float | None:
    """The share of prompt tokens that were read from the cache."""
    read = usage["cache_read_input_tokens"] or 0
    prompt = read + (usage["input_tokens"] or 0) + (usage["cache_creation_input_tokens"] or 0)
    return read / prompt if prompt else None
