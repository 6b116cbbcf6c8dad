"""Trials to numbers, a case at a time. A missing trial never helps a change."""

from collections.abc import Callable, Iterable, Sequence
from math import sqrt
from statistics import fmean

from evalrunner.analysis.spending import answered
from evalrunner.climb.records import Results
from evalrunner.records import Trial
from evalrunner.stats import Interval, ratio_interval

TIE = 1e-9  # sums of thirds are not exact


def case_score(trials: Sequence[Trial]) -> float:
    """A candidate's score on a case: whatever was not scored counts as 0."""
    return sum([trial.score or 0.0 for trial in trials]) / len(trials)


def score_to_beat(trials: Sequence[Trial]) -> float:
    """The score to beat on a case: errors count as 1. Truncation is the app's own doing, and counts as 0."""
    return sum([1.0 if is_error(trial) else trial.score or 0.0 for trial in trials]) / len(trials)


def is_error(trial: Trial) -> bool:
    return trial.status in ("errored", "grader_errored")


def score(results: Results) -> float:
    return fmean(map(case_score, results.values()))


def failures(results: Results) -> list[str]:
    return [case_id for case_id, trials in results.items() if case_score(trials) < 1 - TIE]


def gains(new: Results, old: Results) -> list[float]:
    """For each case of `new`, how much it gains on `old` at the very least."""
    return [case_score(trials) - score_to_beat(old[case_id]) for case_id, trials in new.items()]


def optimistic(differences: Sequence[float]) -> float:
    """The mean plus one standard error. The padding keeps a few cases that happen not to move from looking certain."""
    n, mean = len(differences), fmean(differences)
    squares = sum([(difference - mean) ** 2 for difference in differences]) + 0.5
    return mean + sqrt(squares / max(n - 1, 1) / n)


def amount(trials: Sequence[Trial], kind: str) -> float | None:
    """The mean cost or latency of the app's answers. A trial that crashed early must not look cheap."""
    values = [trial.cost_usd if kind == "cost" else trial.latency_s for trial in answered(trials)]
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None


def paired_amounts(new: Results, old: Results, kind: str) -> tuple[list[float], list[float]]:
    """The cost or latency of each case in `old`, and in `new`, where both are known."""
    pairs = ((amount(old[case_id], kind), amount(trials, kind)) for case_id, trials in new.items())
    known = [(before, after) for before, after in pairs if before is not None and after is not None]
    return [before for before, _ in known], [after for _, after in known]


def ratio(new: Results, old: Results, kind: str) -> Interval | None:
    """The cost or latency of `new` as a multiple of `old`'s, on the cases where both are known."""
    before, after = paired_amounts(new, old, kind)
    return ratio_interval(before, after) if before else None


def without(results: Results, is_left_out: Callable[[Trial], bool]) -> Results:
    """A case goes too, if none of its trials is left."""
    rest = {case_id: [trial for trial in trials if not is_left_out(trial)] for case_id, trials in results.items()}
    return {case_id: trials for case_id, trials in rest.items() if trials}


def billed(trials: Iterable[Trial]) -> float:
    """All that is known to have been paid for them."""
    return sum([(t.cost_usd or 0.0) + (t.judge_cost_usd or 0.0) + (t.user_cost_usd or 0.0) for t in trials])


def flat(results: Results) -> list[Trial]:
    return [trial for trials in results.values() for trial in trials]


def only(results: Results, case_ids: Iterable[str]) -> Results:
    return {case_id: results[case_id] for case_id in case_ids}
