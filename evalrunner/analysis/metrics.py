"""A metric's value and its change, from trials. As with the score, the case is the unit.

A trial to which a metric does not apply is left out of it. A crash is its worst value. An unscored trial is left out
too, or else counted as `worst` or as `best`, for a decision that must hold however that trial would have gone.

An app can stop a grader from applying where it would fail. So a gain must also hold when both sides are held to the
same graders: one that applies to any trial of a case, on either side, fails each trial of it where it does not apply.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import inf, isfinite
from statistics import fmean
from typing import Literal, NamedTuple

from evalrunner.graders.grading import combine
from evalrunner.graders.label import OTHER
from evalrunner.graders.metrics import Catalog, Metric
from evalrunner.records import Grade, Json, Trial
from evalrunner.stats import (
    Interval,
    LabelPair,
    grouped_interval,
    label_interval,
    label_metric,
    paired_interval,
    score_interval,
    worst_predictions,
)
from evalrunner.store.runs import one_copy

Unscored = Literal["left_out", "worst", "best"]


def mean_by_case(case_ids: Sequence[str], values: Sequence[float]) -> dict[str, float]:
    if len(means := dict(zip(case_ids, values, strict=True))) == len(case_ids):
        return means
    sums, counts = dict.fromkeys(means, 0.0), Counter(case_ids)
    for case_id, value in zip(case_ids, values, strict=True):
        sums[case_id] += value
    return {case_id: amount / counts[case_id] for case_id, amount in sums.items()}


def uneven_graders(trials: Sequence[Trial]) -> set[str]:
    """Of one case's trials: the graders that apply to some of them, and not to others."""
    skipped = {grade.grader for t in trials for grade in t.grades if grade.score is None and grade.error is None}
    return skipped and skipped & {grade.grader for t in trials for grade in t.grades if grade.score is not None}


def on_same_graders(old: Sequence[Trial], new: Sequence[Trial]) -> tuple[list[Trial], list[Trial]]:
    """One case's trials on each side, scored again with a 0 from each uneven grader that did not apply."""
    uneven = uneven_graders([*old, *new])

    def scored_again(trial: Trial) -> Trial:
        if not uneven or trial.score is None or trial.crashed:
            return trial
        grades = [replace(g, score=0.0) if g.score is None and g.grader in uneven else g for g in trial.grades]
        return replace(trial, score=combine(grades)[0])

    return list(map(scored_again, old)), list(map(scored_again, new))


class _Values(NamedTuple):
    """Of a metric that is a mean."""

    case_ids: list[str]  # one for each value
    values: list[float]
    unknown: list[str]  # a case id for each trial whose value is not known
    is_share: bool  # False if any value is outside 0 to 1
    skipped: Sequence[str] = ()  # a case id for each trial to which it does not apply


class Measurements:
    """The grades of one variant or candidate. Each case comes with its finished trials and the number planned."""

    def __init__(self, catalog: Catalog, cases: Iterable[tuple[str, Sequence[Trial], int]]) -> None:
        self.catalog = catalog
        self.by_grader: dict[str, tuple[list[str], list[Grade]]] = defaultdict(lambda: ([], []))  # with case ids
        self.unscored: list[str] = []  # a case id for each trial
        for case_id, trials, left in cases:
            for trial in trials:
                if trial.score is not None:
                    left -= 1
                    for grade in catalog.crash_grades(case_id) if trial.crashed else trial.grades:
                        case_ids, grades = self.by_grader[grade.grader]
                        case_ids.append(case_id)
                        grades.append(grade)
            if left:
                self.unscored += [case_id] * left
        self.by_grader = dict(self.by_grader)
        self._values: dict[Metric, _Values] = {}
        self._labels: dict[tuple[str, Unscored], dict[str, tuple[LabelPair, ...]]] = {}

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Those that are declared, and the other parts that grades hold. Each grader comes before its parts."""
        found = dict(self.catalog.declared)
        for grader, (_, grades) in self.by_grader.items():
            parts = dict.fromkeys(chain.from_iterable([grade.metrics for grade in grades if grade.metrics]))
            for metric in (Metric(grader), *(Metric(grader, part) for part in parts)):
                found.setdefault(metric.name, metric)
        order = {grader: n for n, grader in enumerate({**self.catalog.graders, **self.by_grader})}
        return dict(sorted(found.items(), key=lambda item: order[item[1].grader]))

    def is_share(self, metric: Metric) -> bool:
        """Whether it is from 0 to 1. If not it is an amount, such as a count of words."""
        return metric.part is None or bool(metric.of_labels) or self._read(metric).is_share

    def unknown(self, metric: Metric) -> int:
        """The trials that might have changed it."""
        return len(self._unscored_of(metric.grader) if metric.of_labels else self._read(metric).unknown)

    def value(self, metric: Metric, unscored: Unscored = "left_out") -> float | None:
        """None if it applies to no trial. An amount has no worst or best, so it may be infinite."""
        if metric.of_labels:
            cases = self.labels(metric.grader, unscored)
            return label_metric(metric.of_labels, list(cases.values())).value if cases else None
        return fmean(means.values()) if (means := self.means(metric, unscored)) else None

    def estimate(self, metric: Metric) -> Json:
        """Its entry in summary.json. An amount gets no interval, since a rare large value could break any."""
        value, interval = None, None
        if metric.of_labels:
            if cases := len(labels := self.labels(metric.grader)):
                found = label_metric(metric.of_labels, list(labels.values()))
                value, interval = found.value, label_interval(found) if found.has_enough else None
        elif cases := len(means := list(self.means(metric).values())):
            value, interval = fmean(means), score_interval(means) if self.is_share(metric) else None
        return {"value": value, "ci": interval and list(interval[1:]), "cases": cases, **self.about(metric)}

    def about(self, metric: Metric) -> Json:
        return {"grader": metric.grader, "lower_is_better": metric.lower_is_better, "is_share": self.is_share(metric)}

    def means(self, metric: Metric, unscored: Unscored = "left_out", owed: Container[str] = ()) -> dict[str, float]:
        """By case id. In the `owed` cases, a trial to which a share does not apply has the worst value."""
        case_ids, values, unknown, is_share, skipped = self._read(metric)
        if failed := [case_id for case_id in skipped if is_share and case_id in owed]:
            case_ids, values = case_ids + failed, values + [float(metric.lower_is_better)] * len(failed)
        if unscored == "left_out" or not unknown:
            return mean_by_case(case_ids, values)
        is_high = (unscored == "worst") == metric.lower_is_better
        filler = float(is_high) if is_share else inf if is_high else -inf
        return mean_by_case(case_ids + unknown, values + [filler] * len(unknown))

    def labels(self, grader: str, unscored: Unscored = "left_out") -> dict[str, tuple[LabelPair, ...]]:
        """By case id: what each trial expected and predicted."""
        unscored = unscored if self.unscored else "left_out"
        if (grader, unscored) not in self._labels:
            self._labels[grader, unscored] = self._read_labels(grader, unscored)
        return self._labels[grader, unscored]

    def _read_labels(self, grader: str, unscored: Unscored) -> dict[str, tuple[LabelPair, ...]]:
        cases: dict[str, tuple[LabelPair, ...]] = {}
        if unscored == "left_out":
            for case_id, grade in zip(*self.by_grader.get(grader, ([], [])), strict=True):
                if (detail := grade.detail) and "predicted" in detail:
                    pair = detail["expected"], None if detail["predicted"] == OTHER else detail["predicted"]
                    cases[case_id] = one_copy((*cases.get(case_id, ()), pair))
                elif grade.score is not None:
                    cases[case_id] = (*cases.get(case_id, ()), (self.catalog.expected_label(case_id, grader), None))
            return cases
        cases, unknown = dict(self.labels(grader)), self._unscored_of(grader)
        expected = [self.catalog.expected_label(case_id, grader) for case_id in unknown]
        predicted: Sequence[str | None] = expected
        if unscored == "worst":
            offered = [str(label).strip() for label in self.catalog.graders[grader].spec.get("labels", ())]
            predicted = worst_predictions(expected, chain.from_iterable(cases.values()), offered)
        for case_id, pair in zip(unknown, zip(expected, predicted, strict=True), strict=True):
            cases[case_id] = (*cases.get(case_id, ()), pair)
        return cases

    def _unscored_of(self, grader: str) -> list[str]:
        return [case_id for case_id in self.unscored if self.catalog.has(case_id, grader)]

    def _read(self, metric: Metric) -> _Values:
        if metric not in self._values:
            self._values[metric] = self._read_values(metric)
        return self._values[metric]

    def _read_values(self, metric: Metric) -> _Values:
        (case_ids, grades), part = self.by_grader.get(metric.grader, ([], [])), metric.part
        if part is None:
            found = [grade.score for grade in grades]
        else:
            found = [grade.metrics.get(part) if grade.metrics else None for grade in grades]
        values, unknown = [value for value in found if value is not None], self._unscored_of(metric.grader)
        is_share = not metric.is_amount and (not values or (min(values) >= 0 and max(values) <= 1))
        if len(values) == len(found):
            return _Values(case_ids, values, unknown, is_share)
        known = [case_id for case_id, value in zip(case_ids, found, strict=True) if value is not None]
        crashed: list[str] = []
        skipped: list[str] = []
        for case_id, grade, value in zip(case_ids, grades, found, strict=True):
            if value is None:
                (crashed if grade.detail == {"crashed": True} else skipped).append(case_id)
        # Crashes alone must not give a value to a part that no grade has: its name may be misspelt.
        if is_share and (values or metric.name in self.catalog.declared):
            worst = [float(metric.lower_is_better)] * len(crashed)
            return _Values(known + crashed, values + worst, unknown, True, skipped)
        return _Values(known, values, unknown + crashed, is_share, skipped)


def in_groups(by_case: Mapping[str, float], groups: Sequence[Sequence[str]]) -> list[list[float]]:
    """The values of each group's cases. A case that is in no group makes one of its own."""
    first_of = {case_id: group[0] for group in groups for case_id in group}
    found: dict[str, list[float]] = {}
    for case_id, value in by_case.items():
        found.setdefault(first_of.get(case_id, case_id), []).append(value)
    return list(found.values())


@dataclass(frozen=True)
class Change:
    """A metric before and after, on the cases where it applies to both sides."""

    before: float
    after: float
    by_case: dict[str, float]  # each case's part in the difference, which is their mean
    reach: float = 1  # the most that one case's part could be
    has_interval: bool = True  # False where `interval` is sound as a test of "no change", but not as an estimate
    groups: Sequence[Sequence[str]] = ()  # the ids of cases that are not independent of each other

    def interval(self, confidence: float = 0.95) -> Interval:
        if len(grouped := in_groups(self.by_case, self.groups)) < len(self.by_case):
            return grouped_interval(grouped, confidence, self.reach)
        return paired_interval(list(self.by_case.values()) or [0.0], confidence, self.reach)

    def lower_bound(self, alpha: float) -> float:
        """One-sided: the true difference is under it with probability `alpha`."""
        return self.interval(1 - 2 * alpha).low


def change(
    metric: Metric, a: Measurements, b: Measurements, unscored: Unscored = "left_out", *, same_graders: bool = False
) -> Change | None:
    """B minus A. `unscored` says how it goes for B. None if no case has it on both sides, or if it has no limit."""
    for_a: Unscored = "best" if unscored == "worst" else "worst" if unscored == "best" else "left_out"
    if metric.of_labels:
        old, new = a.labels(metric.grader, for_a), b.labels(metric.grader, unscored)
        if not (shared := [case_id for case_id in new if case_id in old]):
            return None
        x, y = (label_metric(metric.of_labels, [side[case_id] for case_id in shared]) for side in (old, new))
        parts = {case_id: q - p for case_id, p, q in zip(shared, x.by_case, y.by_case, strict=True)}
        return Change(x.value, y.value, parts, max(x.reach, y.reach, 1), x.has_enough and y.has_enough)
    owed = a.means(metric) | b.means(metric) if same_graders else {}
    before, after = a.means(metric, for_a, owed), b.means(metric, unscored, owed)
    parts = {case_id: value - before[case_id] for case_id, value in after.items() if case_id in before}
    is_share = a.is_share(metric) and b.is_share(metric)
    if not parts or not (is_share or all(map(isfinite, parts.values()))):
        return None
    reach = 1 if is_share else max(map(abs, parts.values()))
    first, second = (fmean([side[case_id] for case_id in parts]) for side in (before, after))
    return Change(first, second, parts, reach, has_interval=is_share)
