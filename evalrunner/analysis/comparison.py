"""B minus A, paired by case."""

from collections.abc import Callable, Sequence
from math import isfinite

from evalrunner.analysis.sides import CaseResult, Side, estimate, group_by_tag
from evalrunner.analysis.spending import cost_per_answer, mean_latency
from evalrunner.analysis.versions import require_same_version, version_notes
from evalrunner.analysis.wording import points
from evalrunner.english import count
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json, Trial
from evalrunner.stats import Interval, paired_interval, ratio_interval
from evalrunner.store import FORMAT

Pair = tuple[CaseResult, CaseResult]
VERDICTS = ("worse", "within_noise", "better")


def compare(a: Side, b: Side, *, among: int = 1) -> Json:
    """`among` is how many comparisons are made at once: they share one 5% chance of a false finding."""
    require_same_version(a.run, b.run)
    if not (pairs := shared_cases(a, b)):
        fix = "run both on the same cases: the same --tag, --case or --sample"
        raise InputError(Problem(f"{a.run.folder} and {b.run.folder}", "these runs have no case in common", fix))
    confidence = 1 - 0.05 / among
    scored = [(x, y) for x, y in pairs if x.scores and y.scores]
    unscored = sum(x.unscored + y.unscored for x, y in pairs)
    tags = group_by_tag((y.case, (x, y)) for x, y in scored)
    return {
        "format": FORMAT,
        "a": _describe(a, [x for x, _ in pairs], [x for x, _ in scored]),
        "b": _describe(b, [y for _, y in pairs], [y for _, y in scored]),
        **_row(scored, confidence),
        "confidence": confidence,
        **_decide(pairs, scored, unscored, confidence),
        "fixed": [x.case.id for x, y in scored if y.passes and not x.passes],
        "broken": [x.case.id for x, y in scored if x.passes and not y.passes],
        "unscored": unscored,
        "only_in_a": len(a.results) - len(pairs),
        "only_in_b": len(b.results) - len(pairs),
        "by_tag": {tag: _row(group, confidence) for tag, group in tags.items()},
        **_ratio_fields("cost_ratio", paired_ratio(pairs, cost_per_answer, confidence)),
        **_ratio_fields("latency_ratio", paired_ratio(pairs, mean_latency, confidence)),
        "notes": _notes(a, b, len(pairs), among),
    }


def shared_cases(a: Side, b: Side) -> list[Pair]:
    in_b = {result.case.id: result for result in b.results}
    return [(result, in_b[result.case.id]) for result in a.results if result.case.id in in_b]


def paired_difference(pairs: Sequence[Pair], confidence: float) -> Interval | None:
    """Over the cases that both sides scored."""
    differences = [y.score - x.score for x, y in pairs if x.scores and y.scores]
    return paired_interval(differences, confidence) if differences else None


def paired_ratio(
    pairs: Sequence[Pair], measure: Callable[[Sequence[Trial]], float | None], confidence: float
) -> Interval | None:
    """Over the cases where both sides have the measure."""
    amounts = ((measure(x.trials), measure(y.trials)) for x, y in pairs)
    known = [(x, y) for x, y in amounts if x is not None and y is not None]
    return ratio_interval([x for x, _ in known], [y for _, y in known], confidence) if known else None


def verdict(difference: Interval) -> str:
    return "better" if difference.low > 0 else "worse" if difference.high < 0 else "within_noise"


def _decide(pairs: Sequence[Pair], scored: Sequence[Pair], unscored: int, confidence: float) -> Json:
    """A verdict stands only if it holds however the unscored trials would have gone."""
    seen = paired_difference(scored, confidence)
    if seen is None:
        return _decision(VERDICTS, "no case was scored on both sides")
    if not unscored:
        return _decision([verdict(seen)], _in_words(seen))
    worst = paired_interval([y.worst - x.best for x, y in pairs], confidence)
    best = paired_interval([y.best - x.worst for x, y in pairs], confidence)
    ranks = [VERDICTS.index(verdict(interval)) for interval in (worst, seen, best)]
    possible = VERDICTS[min(ranks) : max(ranks) + 1]
    if len(possible) == 1:
        return _decision(possible, f"{_in_words(seen)}, and {count(unscored, 'unscored trial')} cannot change that")
    extremes = f"anywhere from {points(*worst)} to {points(*best)}"
    reason = f"{points(*seen)} on the scored cases, but with {count(unscored, 'unscored trial')} it could be {extremes}"
    return _decision(possible, f"{reason}; resume the runs to settle it")


def _decision(possible: Sequence[str], reason: str) -> Json:
    settled = len(possible) == 1
    found = possible[0] if settled else "within_noise"
    outcome = "incomplete" if not settled else "failed" if found == "worse" else "passed"
    return {"verdict": found, "possible_verdicts": list(possible), "outcome": outcome, "reason": reason}


def _in_words(difference: Interval) -> str:
    found = verdict(difference)
    return f"{points(*difference)} is within noise" if found == "within_noise" else f"{found}: {points(*difference)}"


def _describe(side: Side, shared: Sequence[CaseResult], scored: Sequence[CaseResult]) -> Json:
    """The score is over the paired cases, so that the two scores differ by the difference."""
    return {
        "run_dir": str(side.run.folder),
        "name": side.run.manifest.name,
        "variant": side.variant,
        **estimate([result.score for result in scored]),
        "unscored": sum(result.unscored for result in shared),
    }


def _row(scored: Sequence[Pair], confidence: float) -> Json:
    if (difference := paired_difference(scored, confidence)) is None:
        return {"cases": 0, "difference": None, "ci": None}
    return {"cases": len(scored), "difference": difference.mean, "ci": [difference.low, difference.high]}


def _ratio_fields(name: str, ratio: Interval | None) -> Json:
    if ratio is None or not isfinite(ratio.mean):
        return {name: None, f"{name}_ci": None}
    return {name: ratio.mean, f"{name}_ci": [ratio.low, ratio.high] if isfinite(ratio.high) else None}


def _notes(a: Side, b: Side, shared: int, among: int) -> list[str]:
    notes = version_notes(a.run.manifest, b.run.manifest)
    if not len(a.results) == len(b.results) == shared:
        sizes = f"A has {len(a.results):,} and B has {len(b.results):,}"
        notes.append(f"The runs selected different cases ({sizes}); only the {shared:,} in both are compared.")
    if among > 1:
        notes.append(f"The intervals are widened to allow for {among} comparisons.")
    return notes
