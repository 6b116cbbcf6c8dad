"""Compares two runs, paired by case: B minus A, and a run with the earlier one of `--against` or `--watch`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from math import isfinite
from typing import Any

from evalrunner.analysis.metrics import Measurements, change, on_same_graders
from evalrunner.analysis.results import (
    NEGLIGIBLE_S,
    SLACK,
    CaseResult,
    Measure,
    PairedAmounts,
    VariantResults,
    cost_per_answer,
    estimate,
    group_by_tag,
    has_production_data,
    mean_amounts,
    mean_latency,
    points,
    share,
)
from evalrunner.analysis.versions import cases_left_out, graded_alike, version_notes
from evalrunner.cases import is_conversation, message_text, to_anthropic
from evalrunner.cases.messages import user_turns
from evalrunner.errors import InputError, Problem
from evalrunner.graders.metrics import Metric
from evalrunner.records import Case, Json, Trial, Variant, as_text
from evalrunner.stats import Interval, paired_interval
from evalrunner.store import FORMAT, SECRETS, StoredRun, open_run
from evalrunner.wording import count, listed

Pair = tuple[CaseResult, CaseResult]
VERDICTS = ("worse", "within_noise", "better")
_HASHED_ID = re.compile(r"[0-9a-f]{12}(?:-\d+)?")  # of a case that was given none
MOST_QUOTED, LONGEST_INPUT = 20, 40  # such cases of each list, and the characters that are shown of each


def compare_variants(a: VariantResults, b: VariantResults, *, among: int = 1) -> Json:
    """`among` is how many comparisons are made at once: they share one 5% chance of a false finding."""
    a, b = graded_alike(a, b)
    left_out = cases_left_out(a.run, b.run)
    edited = set(left_out["changed"])
    if not (pairs := [(x, y) for x, y in shared_cases(a, b) if x.case.id not in edited]):
        fix = "run both on the same cases: the same --tag, --case or --sample"
        raise InputError(Problem(f"{a.run.folder} and {b.run.folder}", "these runs have no case in common", fix))
    confidence = 1 - 0.05 / among
    scored = [(x, y) for x, y in pairs if x.scores and y.scores]
    tags = group_by_tag((y.case, (x, y)) for x, y in scored)
    decision = _decide(pairs, confidence)
    even = _on_same_graders(pairs) if decision["verdict"] == "better" else pairs
    if by_skipping := even != pairs and _decide(even, confidence)["verdict"] != "better":
        decision = _decision(["within_noise"], "the score rose only where a grader applies to one side alone")
    costs, latencies = paired_amounts(pairs, cost_per_answer), paired_amounts(pairs, mean_latency)
    first = _describe(a, [x for x, _ in pairs], [x for x, _ in scored])
    second = _describe(b, [y for _, y in pairs], [y for _, y in scored])
    answered = _without_crashes_of_a(pairs) if first["crashed"] else pairs
    is_suspect = first["crashed"] > 0 and decision["verdict"] == "better"
    by_crashes = is_suspect and _decide(answered, confidence)["verdict"] != "better"
    if by_crashes:
        decision["reason"] += f", but only because the baseline crashed in {count(first['crashed'], 'trial')}"
    overall = _row(scored, confidence)
    of_score = {"before": first["score"], "after": second["score"], **overall, "confidence": confidence, **decision}
    gates = [side.run.manifest.settings.gates for side in (a, b)]
    gated = {name for each in gates for limits in (each.min_metric, each.max_metric) for name in limits or ()}
    metrics = compare_metrics(a.measurements, b.measurements, gated, among, of_score)
    decision = _with_metrics(decision, metrics)
    return {
        "format": FORMAT,
        "a": first | mean_amounts(costs.before, latencies.before),
        "b": second | mean_amounts(costs.after, latencies.after),
        **overall,
        "confidence": confidence,
        **decision,
        "score_verdict": of_score["verdict"],
        "metrics": metrics,
        "better_only_by_crashes": by_crashes and decision["verdict"] == "better",
        "higher_only_by_not_applying": by_skipping and decision["verdict"] == "within_noise",
        **changed_cases(scored, a.run, b.run),
        "unscored": first["unscored"] + second["unscored"],
        "only_in_a": len(a.cases) - len(pairs),
        "only_in_b": len(b.cases) - len(pairs),
        "left_out": left_out,
        "by_tag": {tag: _row(group, confidence) for tag, group in tags.items()},
        **_ratio_fields("cost_ratio", costs.ratio(confidence)),
        **_ratio_fields("latency_ratio", latencies.ratio(confidence)),
        "same_latency": latencies.are_within(NEGLIGIBLE_S),
        "notes": [
            *_crash_notes(first, second, answered, confidence),
            *_metric_notes(a.measurements, scored, metrics),
            *_case_notes(a, b, len(pairs), left_out),
            *_notes(a, b, among),
        ],
    }


def changed_cases(scored: Sequence[Pair], *runs: StoredRun) -> Json:
    rose, fell = moved({x.case.id: y.score - x.score for x, y in scored})
    changed = {
        "fixed": [x.case.id for x, y in scored if y.passes and not x.passes],
        "broken": [x.case.id for x, y in scored if x.passes and not y.passes],
        "rose": rose,
        "fell": fell,
    }
    rank = {name: n for n, name in enumerate(rose + fell)}
    firsts = (sorted(ids, key=lambda name: rank.get(name, len(rank)))[:MOST_QUOTED] for ids in changed.values())
    unnamed = [name for ids in firsts for name in ids if _HASHED_ID.fullmatch(name)]
    quoted = unnamed if unnamed and all(map(_may_be_quoted, runs)) else []
    return changed | {"inputs": {name: _start_of(runs[-1].cases_by_id[name]) for name in quoted}}


def _may_be_quoted(run: StoredRun) -> bool:
    """Not personal data, and no case that a climb may be holding out from whoever reads this."""
    return not (has_production_data(run) or run.is_in_a_climb or any(run.eval_file.parent.glob("*.ledger*")))


def _start_of(case: Case) -> str:
    """Of a conversation, the user's last message, since many may share the first."""
    given: Any = case.input or case.vars
    if is_conversation(given) and (turns := user_turns(messages := to_anthropic(given))):
        given = message_text(messages[turns[-1]])
    text = " ".join(SECRETS.hide(as_text(given)).split())
    return text if len(text) <= LONGEST_INPUT else f"{text[: LONGEST_INPUT - 3]}..."


def shared_cases(a: VariantResults, b: VariantResults) -> list[Pair]:
    in_b = {result.case.id: result for result in b.cases}
    return [(result, in_b[result.case.id]) for result in a.cases if result.case.id in in_b]


def paired_difference(pairs: Sequence[Pair], confidence: float) -> Interval | None:
    """Over the cases that both sides scored."""
    differences = [y.score - x.score for x, y in pairs if x.scores and y.scores]
    return paired_interval(differences, confidence) if differences else None


def paired_amounts(pairs: Sequence[Pair], measure: Measure) -> PairedAmounts:
    return PairedAmounts.of(((x.trials, y.trials) for x, y in pairs), measure)


def moved(differences: Mapping[str, float]) -> tuple[list[str], list[str]]:
    """The ids of the cases whose score rose, and of those whose score fell, each with the largest change first."""
    changed = [case_id for case_id, difference in differences.items() if abs(difference) > SLACK]
    changed.sort(key=lambda case_id: -round(abs(differences[case_id]), 9))
    return [name for name in changed if differences[name] > 0], [name for name in changed if differences[name] < 0]


def verdict(difference: Interval) -> str:
    return "better" if difference.low > 0 else "worse" if difference.high < 0 else "within_noise"


def _decide(pairs: Sequence[Pair], confidence: float) -> Json:
    """A verdict is given only if it holds however the unscored trials would have gone."""
    seen, unscored = paired_difference(pairs, confidence), sum(x.unscored + y.unscored for x, y in pairs)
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
    return _decision(possible, f"{reason}; resume the runs to decide")


def _decision(possible: Sequence[str], reason: str) -> Json:
    settled = len(possible) == 1
    found = possible[0] if settled else "within_noise"
    outcome = "incomplete" if not settled else "failed" if found == "worse" else "passed"
    return {"verdict": found, "possible_verdicts": list(possible), "outcome": outcome, "reason": reason}


def _in_words(difference: Interval) -> str:
    found = verdict(difference)
    return f"{'no clear difference' if found == 'within_noise' else found}: {points(*difference)}"


def compare_metrics(
    before: Measurements,
    after: Measurements,
    gated: Collection[str],
    among: int = 1,
    of_score: Json | None = None,
    groups: Sequence[Sequence[str]] = (),
) -> dict[str, Json]:
    """Graders and gated metrics can make the verdict `worse`, so they share one 2.5% chance of doing so by luck."""
    metrics, the_score = after.metrics | before.metrics, after.catalog.the_score
    deciding = {name for name, each in metrics.items() if each != the_score and (each.part is None or name in gated)}
    rows = {}
    for name, metric in metrics.items():
        if metric == the_score and of_score:
            row = {key: value for key, value in of_score.items() if key not in ("outcome", "reason")}
        else:
            confidence = 1 - 0.05 / among / (len(deciding) if name in deciding else 1)
            row = _compare_metric(metric, before, after, confidence, groups)
        kind = {"is_share": before.is_share(metric) and after.is_share(metric), "is_the_score": metric == the_score}
        rows[name] = row | after.about(metric) | kind | {"decides": name in deciding or metric == the_score}
    return rows


def _compare_metric(
    metric: Metric, a: Measurements, b: Measurements, confidence: float, groups: Sequence[Sequence[str]]
) -> Json:
    def rank(interval: Interval) -> int:
        found = VERDICTS.index(verdict(interval))
        return 2 - found if metric.lower_is_better else found

    row: Json = {"before": None, "after": None, "cases": 0, "difference": None, "ci": None, "confidence": confidence}
    ranks = []
    if seen := change(metric, a, b):
        interval = replace(seen, groups=groups).interval(confidence)
        row |= {"before": seen.before, "after": seen.after, "cases": len(seen.by_case), "difference": interval.mean}
        row["ci"] = [max(-1.0, interval.low), min(1.0, interval.high)] if seen.has_interval else None
        ranks.append(rank(interval))
    if a.unscored or b.unscored:
        for extreme in (change(metric, a, b, "worst"), change(metric, a, b, "best")):
            ranks += [rank(replace(extreme, groups=groups).interval(confidence))] if extreme else [0, 2] if seen else []
    possible = VERDICTS[min(ranks, default=1) : max(ranks, default=1) + 1]
    if possible == ("worse",) and (cases := change(Metric(metric.grader), a, b) if metric.of_labels else seen):
        row["fell"] = moved(cases.by_case)[0 if metric.lower_is_better else 1]
    return row | {"verdict": possible[0] if len(possible) == 1 else "within_noise", "possible_verdicts": list(possible)}


def _with_metrics(decision: Json, metrics: Mapping[str, Json]) -> Json:
    """A deciding metric can make the score's verdict worse, and never better."""
    deciding = {name: row for name, row in metrics.items() if row["decides"] and not row["is_the_score"]}
    if worse := [_moved(name, row) for name, row in deciding.items() if row["verdict"] == "worse"]:
        return _decision(["worse"], f"worse: {'; '.join(worse)}; for the score, {decision['reason']}")
    doubtful = [name for name, row in deciding.items() if "worse" in row["possible_verdicts"]]
    if not doubtful or "worse" in decision["possible_verdicts"]:
        return decision
    reason = f"with the unscored trials, {listed(doubtful)} could be worse; resume the runs to decide"
    return _decision(VERDICTS[: VERDICTS.index(decision["possible_verdicts"][-1]) + 1], reason)


def _moved(name: str, row: Json) -> str:
    before, after = (share(row[side]) if row["is_share"] else f"{row[side]:.4g}" for side in ("before", "after"))
    return f"{name} went from {before} to {after}"


def _metric_notes(a: Measurements, scored: Sequence[Pair], metrics: Mapping[str, Json]) -> Iterator[str]:
    """An app that answers less can look no worse on the cases that are left."""
    for name, metric in a.metrics.items():
        if metrics[name]["decides"] and metrics[name]["cases"] < len(scored) and not metric.of_labels:
            before = a.means(metric)
            if lost := sum(x.case.id in before for x, _ in scored) - metrics[name]["cases"]:
                yield f"{name} leaves out {count(lost, 'case')} where it applied before the change, but not after it."


def _on_same_graders(pairs: Sequence[Pair]) -> list[Pair]:
    sides = ((x, y, *on_same_graders(x.trials, y.trials)) for x, y in pairs)
    return [(_with_trials(x, old), _with_trials(y, new)) for x, y, old, new in sides]


def _with_trials(result: CaseResult, trials: list[Trial]) -> CaseResult:
    if trials == result.trials:
        return result
    scores = [trial.score for trial in trials if trial.score is not None]
    return replace(result, planned=len(scores) + result.unscored, trials=trials, scores=scores)


def _without_crashes_of_a(pairs: Sequence[Pair]) -> list[Pair]:
    """As if A's crashed trials had never been planned. B's stay, since they count against the change."""
    return [(rest, y) for x, y in pairs if (rest := _with_trials(x, [t for t in x.trials if not t.crashed])).planned]


def _describe(side: VariantResults, shared: Sequence[CaseResult], scored: Sequence[CaseResult]) -> Json:
    """Each figure is over the paired cases, so that the two sides agree with the difference and the ratios."""
    return {
        "run_dir": str(side.run.folder),
        "name": side.run.manifest.name,
        "variant": side.variant,
        **estimate([result.score for result in scored]),
        "unscored": sum(result.unscored for result in shared),
        "crashed": sum(trial.crashed for result in shared for trial in result.trials),
    }


def _row(scored: Sequence[Pair], confidence: float) -> Json:
    if (difference := paired_difference(scored, confidence)) is None:
        return {"cases": 0, "difference": None, "ci": None}
    return {"cases": len(scored), "difference": difference.mean, "ci": [difference.low, difference.high]}


def _ratio_fields(name: str, ratio: Interval | None) -> Json:
    if ratio is None or not isfinite(ratio.mean):
        return {name: None, f"{name}_ci": None}
    return {name: ratio.mean, f"{name}_ci": [ratio.low, ratio.high] if isfinite(ratio.high) else None}


def _crash_notes(a: Json, b: Json, answered: Sequence[Pair], confidence: float) -> Iterator[str]:
    if a["crashed"]:
        rest = paired_difference(answered, confidence)
        without = f"the difference is {points(*rest)}" if rest else "nothing is left to compare"
        yield f"The baseline crashed in {count(a['crashed'], 'trial')}, and a crash scores 0. Without them, {without}."
    if b["crashed"]:
        yield f"The changed app crashed in {count(b['crashed'], 'trial')}, and a crash scores 0."


def _case_notes(a: VariantResults, b: VariantResults, shared: int, left_out: Json) -> Iterator[str]:
    """Retiring or editing the cases that a change broke would hide the harm, so those that passed are named."""
    words = {"added": "added", "changed": "edited", "removed": "retired or removed"}
    if changes := [f"{len(ids):,} {words[kind]}" for kind, ids in left_out.items() if ids]:
        yield f"The cases have changed ({', '.join(changes)}); only the {shared:,} unchanged are compared."
    elif not len(a.cases) == len(b.cases) == shared:
        sizes = f"A has {len(a.cases):,} and B has {len(b.cases):,}"
        yield f"The runs selected different cases ({sizes}); only the {shared:,} in both are compared."
    passing = {result.case.id for result in a.scored if result.passes}
    for kind in ("removed", "changed"):
        if ids := [name for name in left_out[kind] if name in passing]:
            yield f"This leaves out {count(len(ids), 'case')} that passed before, now {words[kind]}: {listed(ids)}."


def _notes(a: VariantResults, b: VariantResults, among: int) -> list[str]:
    notes = version_notes(a.run.manifest, b.run.manifest)
    for folder, retried in {side.run.folder: side.run.manifest.retried_crashed for side in (a, b)}.items():
        if retried:
            notes.append(f"{folder.name} ran {count(retried, 'crashed trial')} again, so its score may be too high.")
    if among > 1:
        notes.append(f"The intervals are widened to allow for {among} comparisons.")
    return notes


_OUTCOMES = ("passed", "incomplete", "failed")


def counterparts(old: Sequence[Variant], today: Sequence[Variant]) -> dict[str, str]:
    """For each of today's variants, the id of the old one to compare it with. A change of model changes the id."""
    found = {}
    for variant in today:
        alike = (
            [other for other in old if other.id == variant.id],
            [other for other in old if (other.name, other.model) == (variant.name, variant.model)],
            [other for other in old if other.name == variant.name],
            old,
        )
        if one := next((group[0] for group in alike if len(group) == 1), None):
            found[variant.id] = one.id
    return found


def changes_between(old: StoredRun, new: StoredRun) -> dict[str, Json]:
    """By variant, what an edit did to the scores. It gives no verdict, so the edit may be to cases or graders too."""
    found = {}
    for name, old_name in counterparts(old.manifest.variants, new.manifest.variants).items():
        a, b = VariantResults(old, old_name), VariantResults(new, name)
        before = {result.case.id: result for result in a.scored}
        scored = [(before[result.case.id], result) for result in b.scored if result.case.id in before]
        scores = {"before": a.estimate["score"], "after": b.estimate["score"]}
        found[name] = scores | changed_cases(scored, old, new)
    return found


def sides_of(run: StoredRun) -> list[tuple[VariantResults, VariantResults]]:
    """The ref's and today's, for each variant that is compared. Raises InputError if the kept run is gone."""
    against = run.manifest.against
    if not (against and against.run) or against.problem:
        return []
    kept = open_run(run.folder / against.run)
    return [(VariantResults(kept, old), VariantResults(run, new)) for new, old in against.variants.items()]


def with_comparison(summary: Json, run: StoredRun) -> Json:
    """Its outcome becomes the worse of its own and the comparisons'."""
    if not (against := run.manifest.against):
        return summary
    comparisons, problem = [], against.problem
    try:
        sides = sides_of(run)
        comparisons = [compare_variants(old, new, among=len(sides)) for old, new in sides]
    except InputError as error:
        problem = f"its kept run cannot be used: {error.problems[0].cause}"
    for comparison in comparisons:
        comparison["notes"] = [*against.notes, *comparison["notes"]]
    worst = max(
        comparisons, key=lambda each: (_OUTCOMES.index(each["outcome"]), -(each["difference"] or 0)), default=None
    )
    outcome = worst["outcome"] if worst else "incomplete" if against.is_required else "passed"
    about = {"ref": against.ref, "commit": against.commit, "outcome": outcome, "problem": problem}
    return summary | {
        "outcome": max(summary["outcome"], outcome, key=_OUTCOMES.index),
        "against": about | {"comparisons": comparisons},
        "comparison": worst,
    }
