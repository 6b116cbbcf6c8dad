"""What a climb raises or holds: the score or a metric, and the gates. A missing trial never helps a change."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isinf
from statistics import fmean

from evalrunner.analysis.gates import GateResult, check_limits
from evalrunner.analysis.metrics import Change, Measurements, Unscored, change, on_same_graders, uneven_graders
from evalrunner.analysis.results import SLACK, CaseResults, case_result
from evalrunner.graders.metrics import Catalog, Metric
from evalrunner.records import Case, Json, Trial

Results = dict[str, list[Trial]]  # by case id
_NOTHING = Change(0.0, 0.0, {})  # where no case can be compared


def by_case(trials: Iterable[Trial]) -> Results:
    results: Results = {}
    for trial in trials:
        results.setdefault(trial.case_id, []).append(trial)
    return results


def case_score(trials: Sequence[Trial]) -> float:
    """A candidate's score on a case: whatever was not scored counts as 0."""
    return sum([trial.score or 0.0 for trial in trials]) / len(trials)


def score_to_beat(trials: Sequence[Trial]) -> float:
    """The score to beat on a case: errors count as 1. Truncation is the app's own doing, and counts as 0."""
    return sum([1.0 if is_error(trial) else trial.score or 0.0 for trial in trials]) / len(trials)


def is_error(trial: Trial) -> bool:
    return trial.status in ("errored", "grader_errored")


def without(results: Results, is_left_out: Callable[[Trial], bool]) -> Results:
    """A case goes too, if none of its trials is left."""
    rest = {case_id: [trial for trial in trials if not is_left_out(trial)] for case_id, trials in results.items()}
    return {case_id: trials for case_id, trials in rest.items() if trials}


def uneven_in(new: Results, old: Results) -> list[str]:
    """The graders that apply to only some trials of a case."""
    return sorted({name for case_id, trials in new.items() for name in uneven_graders(old[case_id] + trials)})


def _gain_in_score(new: Results, old: Results) -> Change:
    before = {case_id: score_to_beat(old[case_id]) for case_id in new}
    after = {case_id: case_score(trials) for case_id, trials in new.items()}
    parts = {case_id: value - before[case_id] for case_id, value in after.items()}
    return Change(fmean(before.values()), fmean(after.values()), parts) if parts else _NOTHING


def _as_share(value: float) -> float:
    """The baseline's values were shares, but a code grader may give a candidate any number."""
    return min(1.0, max(0.0, value))


@dataclass(frozen=True)
class Goal:
    metric: Metric | None = None  # None for the score
    floors: Mapping[Metric, float] = field(default_factory=dict)  # ceilings, where less is better
    catalog: Catalog = field(default_factory=lambda: Catalog((), ()), compare=False)
    groups: Sequence[Sequence[str]] = ()  # of the split: each is one piece of evidence

    def measurements(self, results: Results) -> Measurements:
        """A truncated trial counts as a crash does."""

        def counted(trial: Trial) -> Trial:
            return replace(trial, score=0.0, crashed=True) if trial.status == "truncated" else trial

        return Measurements(self.catalog, ((case, list(map(counted, ts)), len(ts)) for case, ts in results.items()))

    def value(self, results: Results) -> float:
        """The score or the metric, with every unscored trial at its worst."""
        if self.metric is None:
            return fmean(map(case_score, results.values()))
        return _as_share(self.measurements(results).value(self.metric, "worst") or 0.0)

    def gain(self, new: Results, old: Results, unscored: Unscored = "worst") -> Change:
        """On the cases of `new`: how much it gains on `old`. By default, unscored trials count against `new`."""
        if self.metric:
            sides = self.measurements({case_id: old[case_id] for case_id in new}), self.measurements(new)
            ways = (False, True) if unscored == "worst" and not self.metric.of_labels else (False,)
            found = [change(self.metric, *sides, unscored, same_graders=way) or _NOTHING for way in ways]
        elif unscored == "left_out":
            old = without(old, is_error)
            found = [_gain_in_score({case: ts for case, ts in without(new, is_error).items() if case in old}, old)]
        else:
            found = [_gain_in_score(new, old)]
            if uneven_in(new, old):
                even = {case_id: on_same_graders(old[case_id], trials) for case_id, trials in new.items()}
                found.append(_gain_in_score(*({case: pair[side] for case, pair in even.items()} for side in (1, 0))))
        return replace(min(found, key=lambda each: each.after - each.before), groups=self.groups)

    def gains(self, new: Results, old: Results) -> list[float]:
        """One for each case. Their mean is the gain."""
        return list(self.gain(new, old).by_case.values()) or [0.0]

    def gains_so_far(self, new: Results, train: Results) -> dict[str, float]:
        """By case id, for some of the `train` cases. A label counts by the size of its class in all of train."""
        is_of_labels = self.metric and self.metric.of_labels
        parts = self.gain(train | new if is_of_labels else new, train).by_case
        return {case_id: parts[case_id] for case_id in new if case_id in parts}

    def room(self, results: Results) -> dict[str, float]:
        """By case id, where it applies: about the most that it could gain. Every class of labels counts the same."""
        room = {case_id: 1 - value for case_id, value in self.case_scores(results).items()}
        if not (self.metric and self.metric.of_labels):
            return room
        labels = self.measurements(results).labels(self.metric.grader, "worst")
        classes = {case_id: labels[case_id][0][0] for case_id in room}
        sizes = Counter(classes.values())
        return {case_id: left * len(room) / len(sizes) / sizes[classes[case_id]] for case_id, left in room.items()}

    def case_scores(self, results: Results) -> dict[str, float]:
        """By case id, where it applies. A metric of labels has no value for one case, so its grader's score is used."""
        if self.metric is None:
            return {case_id: case_score(trials) for case_id, trials in results.items()}
        metric = Metric(self.metric.grader) if self.metric.of_labels else self.metric
        return {case: _as_share(x) for case, x in self.measurements(results).means(metric, "worst").items()}

    def trial_score(self, trial: Trial) -> float:
        """It is 1 where the metric does not apply, since there is nothing to gain."""
        return self.case_scores({trial.case_id: [trial]}).get(trial.case_id, 1.0)

    def failures(self, results: Results) -> list[str]:
        return [case_id for case_id, value in self.case_scores(results).items() if value < 1 - SLACK]

    def unmet(self, results: Results, baseline: Results | None = None) -> list[str]:
        """Why each floor does not hold. A case where its metric stopped applying keeps the baseline's value."""
        if not self.floors:
            return []
        found, reasons = self.measurements(results), []
        earlier = self.measurements({case_id: (baseline or results)[case_id] for case_id in results})
        for named, limit in self.floors.items():
            metric = named.with_limit(limit)
            if (value := found.value(metric, "worst")) is not None and not metric.of_labels:
                worse = max if metric.lower_is_better else min
                value = worse(value, fmean((earlier.means(metric) | found.means(metric, "worst")).values()))
            if value is None or isinf(value) or found.value(metric) is None:
                reasons.append(f"{metric.name} is unknown, so its guardrail cannot be shown to hold")
            elif (value - limit if metric.lower_is_better else limit - value) > SLACK:
                shown, most = (f"{100 * x:.4g}%" if found.is_share(metric) else f"{x:.6g}" for x in (value, limit))
                side = "over" if metric.lower_is_better else "under"
                reasons.append(f"{metric.name} is {shown}, {side} the guardrail of {most}")
        return reasons


@dataclass(frozen=True)
class EvalGates:
    limits: Json = field(default_factory=dict)  # as under `gates`
    cases: Sequence[Case] = ()
    catalog: Catalog = field(default_factory=lambda: Catalog((), ()))
    repeats: int = 1

    def broken(self, new: Results, old: Results) -> list[str]:
        """Why `new` does worse than `old`, on the same cases. A gate that only a missing trial could save is broken."""
        return [
            f"it breaks the eval's gate {name} ({after.message})"
            for (name, after), (_, before) in zip(self._outcomes(new), self._outcomes(old), strict=True)
            if after.holds_at_worst < before.holds_at_worst or after.holds_at_best < before.holds_at_best
        ]

    def failing(self, results: Results) -> list[Json]:
        return [
            {"gate": name, "message": found.message}
            for name, found in self._outcomes(results)
            if not found.holds_at_best
        ]

    def _outcomes(self, results: Results) -> Iterator[tuple[str, GateResult]]:
        for name, limit in self.limits.items():
            most = self.repeats if name == "max_cost_usd" else None  # it is a total, and a verdict has more repeats
            cases = [case_result(case, results[case.id][:most]) for case in self.cases if case.id in results]
            yield from check_limits(CaseResults(cases, self.catalog), {name: limit})
