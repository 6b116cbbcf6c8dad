"""What was measured, beside the cautious figures that a climb decides on.

Decisions count every error against the change, which gives scores that no run has. A summary shows both kinds.
"""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from statistics import fmean

from evalrunner.analysis.comparison import moved
from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.measures import case_score, flat, gains, is_error, paired_amounts, score_to_beat, without
from evalrunner.climb.records import Results
from evalrunner.english import count
from evalrunner.records import Json, Trial, key_of
from evalrunner.report.text import points, points_range
from evalrunner.stats import paired_bound, paired_interval, score_interval
from evalrunner.store import read_lines, read_manifest
from evalrunner.store.runs import RESULTS


def with_figures(summary: Json, folder: ClimbFolder, before: Results, after: Results) -> Json:
    """`summary` holds what was decided. `before` and `after` are the verdict's trials."""
    was_judged = summary["best"]["round"] > 0
    old, new = without(before, is_error), without(after, is_error)
    scored = [case_id for case_id in new if case_id in old]
    differences = {case_id: case_score(new[case_id]) - case_score(old[case_id]) for case_id in scored}
    fixed, broken = moved(differences)
    gain = summary["gain"] | {"fixed": fixed, "broken": broken}
    gain["errors"] = sum(map(is_error, flat(before) + flat(after) * was_judged))
    gain["measured"] = _difference(list(differences.values())) if was_judged else None
    gain |= _crashes(summary, before, after)
    costs, latencies = (paired_amounts(after, before, kind) for kind in ("cost", "latency"))
    baseline = _side(before, [old[case_id] for case_id in scored], score_to_beat if was_judged else case_score)
    best = _side(after, [new[case_id] for case_id in scored], case_score)
    repeats = read_manifest(folder.path / summary["start"]["run"]).repeats
    summary = summary | {
        "gain": gain,
        "baseline": summary["baseline"] | baseline | _means(costs[0], latencies[0]),
        "best": summary["best"] | best | _means(costs[1], latencies[1]),
        "start": summary["start"] | _counts(_trials(folder, summary["start"]["run"])),
        "rounds": [_round(entry, folder, summary["split"]["train"], repeats) for entry in summary["rounds"]],
    }
    headline = " ".join([summary["headline"], *_qualifications(summary)])
    return summary | {"headline": headline, "caveats": [*summary["caveats"], *_caveats(summary, before, after)]}


def _difference(differences: list[float]) -> Json:
    if not differences:
        return {"difference": None, "ci": None, "cases": 0}
    mean, *ci = paired_interval(differences)
    return {"difference": mean, "ci": ci, "cases": len(differences)}


def _crashes(summary: Json, before: Results, after: Results) -> Json:
    """The verdict's test again, without the trials in which the baseline crashed."""
    if not summary["best"]["round"] or not any(trial.crashed for trial in flat(before)):
        return {"without_crashes": None, "better_only_by_crashes": False}
    rest = without(before, attrgetter("crashed"))
    differences = gains({case_id: after[case_id] for case_id in rest}, rest)
    needed = -summary["objective"]["tolerance"] if "minimize" in summary["objective"] else 0
    holds = bool(differences) and paired_bound(differences, summary["gain"]["alpha"]) > needed
    is_merge = summary["verdict"] == "merge"
    return {"without_crashes": _difference(differences), "better_only_by_crashes": is_merge and not holds}


def _side(results: Results, scored: list[list[Trial]], cautious: Callable[[Sequence[Trial]], float]) -> Json:
    """The score is over the cases that both sides scored, so that the two differ by the measured gain."""
    interval = score_interval(list(map(case_score, scored))) if scored else None
    return {
        "score": interval and interval.mean,
        "ci": interval and interval[1:],
        "cases": len(scored),
        "cautious_score": fmean(map(cautious, results.values())),
        **_counts(flat(results)),
    }


def _means(costs: list[float], latencies: list[float]) -> Json:
    return {"cost_usd_per_case": fmean(costs) if costs else None, "latency_s": fmean(latencies) if latencies else None}


def _counts(trials: list[Trial]) -> Json:
    return {"unscored": sum(trial.score is None for trial in trials), "crashed": sum(trial.crashed for trial in trials)}


def _trials(folder: ClimbFolder, run: str | None) -> list[Trial]:
    """In the order in which they first ended."""
    lines = read_lines(folder.path / run / RESULTS, Trial) if run else ()
    return list({key_of(trial): trial for _, trial in lines}.values())


def _round(entry: Json, folder: ClimbFolder, train: int, repeats: int) -> Json:
    """A race gives every train case one trial before any has a second. A stage that was cut short does not count."""
    trials = entry["trials"]
    extent = {"train_cases": min(trials, train), "partial": 0 < trials < train * repeats}
    return entry | extent | _counts(_trials(folder, entry["run"])[:trials])


def _qualifications(summary: Json) -> Iterator[str]:
    """What the verdict's own sentence must not be read without."""
    gain, measured = summary["gain"], summary["gain"]["measured"]
    if gain["errors"] and measured:
        yield f"That figure is cautious: it counts {count(gain['errors'], 'error')} against the change."
        if measured["cases"]:
            cases = f"{count(measured['cases'], 'case')} scored on both sides"
            yield f"The measured difference is {points(measured['difference'])} points, on {cases}."
    if gain["better_only_by_crashes"]:
        trials = count(summary["baseline"]["crashed"], "trial")
        yield f"The verdict holds only because the baseline crashed in {trials}."


def _caveats(summary: Json, before: Results, after: Results) -> Iterator[str]:
    was_judged, rest = summary["best"]["round"] > 0, summary["gain"]["without_crashes"]
    if crashed := summary["baseline"]["crashed"]:
        found = f"The baseline crashed in {count(crashed, 'trial')}, and a crash scores 0."
        if rest and rest["cases"]:
            gain = f"{points(rest['difference'])} points (95% interval {points_range(rest['ci'])})"
            found += f" Without them, the gain is {gain}."
        yield found
    if was_judged and (crashed := summary["best"]["crashed"]):
        yield f"The best candidate crashed in {count(crashed, 'trial')}. Its cost and latency leave them out."
    if truncated := sum(trial.status == "truncated" for trial in flat(before) + flat(after) * was_judged):
        yield f"The scores count {count(truncated, 'truncated trial')} as 0."
