"""A climb's summary.json, and the report that is made from it and from the user's current files.

The summary gives what was measured, beside the cautious figures on which the climb decides.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path

from evalrunner.analysis.comparison import compare_metrics, moved
from evalrunner.analysis.metrics import Change, in_groups
from evalrunner.analysis.results import cost_per_answer, estimate, mean_amounts, mean_latency
from evalrunner.climb.baseline import Baseline
from evalrunner.climb.decisions import cases_to_add, flat, looks_of, only, paired_amounts
from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.goal import Goal, Results, is_error, uneven_in, without
from evalrunner.climb.loop import Outcome
from evalrunner.climb.patches import Changes, file_diff, state_of
from evalrunner.climb.plan import Plan, with_objective
from evalrunner.climb.records import Candidate, History, Round, Rules, Split
from evalrunner.climb.settings import describe_change
from evalrunner.documents import load_document
from evalrunner.errors import InputError
from evalrunner.graders.metrics import Catalog
from evalrunner.project import git_root
from evalrunner.records import Json, Trial, total
from evalrunner.report.climb import eval_file_of, existing, write_climb_report
from evalrunner.report.text import points, points_range
from evalrunner.stats import by_group
from evalrunner.store import FORMAT, digest, open_run, read_climb_summary, read_manifest, read_trials
from evalrunner.store.calls import spent_in
from evalrunner.store.files import relative
from evalrunner.wording import count, listed

# Decisions count every error against the change, which gives scores that no run has. A summary shows both kinds.


def with_figures(summary: Json, folder: ClimbFolder, goal: Goal, before: Results, after: Results) -> Json:
    """`summary` holds what was decided. `before` and `after` are the verdict's trials."""
    was_judged = summary["best"]["round"] > 0
    measured, cautious = goal.gain(after, before, "left_out"), goal.gain(after, before)
    old, new = (only(without(side, is_error), measured.by_case) for side in (before, after))
    was, now = goal.case_scores(old), goal.case_scores(new)
    fixed, broken = moved({case_id: now[case_id] - was[case_id] for case_id in now})
    gain = summary["gain"] | {"fixed": fixed, "broken": broken}
    gain["errors"] = sum(map(is_error, flat(before) + flat(after) * was_judged))
    gain["measured"] = _difference(measured) if was_judged else None
    gain["ci"] = gain["ci"] if cautious.has_interval else None
    gain |= _crashes(summary, goal, before, after)
    costs, latencies = (paired_amounts(after, before, kind) for kind in ("cost", "latency"))
    baseline = _scores(goal, before, old, cautious.before if was_judged else goal.value(before))
    best = _scores(goal, after, new, goal.value(after))
    named = [metric.name for metric in (*goal.floors, goal.metric) if metric]
    sides = goal.measurements(before), goal.measurements(after)
    metrics = compare_metrics(*sides, named, groups=goal.groups) if was_judged else {}
    repeats = read_manifest(folder.path / summary["start"]["run"]).repeats
    summary = summary | {
        "gain": gain,
        "cases_to_add": _cases_to_add(summary, goal, before, after, repeats),
        "metrics": metrics,
        "baseline": summary["baseline"] | baseline | mean_amounts(costs.before, latencies.before),
        "best": summary["best"] | best | mean_amounts(costs.after, latencies.after),
        "start": summary["start"] | _counts(_trials(folder, summary["start"]["run"])),
        "rounds": [_with_extent(entry, folder, summary["split"]["train"], repeats) for entry in summary["rounds"]],
    }
    headline = " ".join([summary["headline"], *_qualifications(summary)])
    return summary | {
        "headline": headline,
        "caveats": [*summary["caveats"], *_caveats_on_figures(summary, before, after)],
    }


def _cases_to_add(summary: Json, goal: Goal, before: Results, after: Results, repeats: int) -> int | None:
    if summary["verdict_reason"] != "too_few_cases":
        return None
    rules = with_objective(Rules(goal=goal, repeats=repeats), summary["objective"])
    return cases_to_add(rules, after, before, summary["gain"].get("earlier_verdicts", 0) + 1)


def _difference(found: Change) -> Json:
    if not found.by_case:
        return {"difference": None, "ci": None, "cases": 0}
    mean, *ci = found.interval()
    return {"difference": mean, "ci": ci if found.has_interval else None, "cases": len(found.by_case)}


def _crashes(summary: Json, goal: Goal, before: Results, after: Results) -> Json:
    """The verdict's test again, without the trials in which the baseline crashed."""
    if not summary["best"]["round"] or not any(trial.crashed for trial in flat(before)):
        return {"without_crashes": None, "better_only_by_crashes": False}
    rest = without(before, attrgetter("crashed"))
    found = goal.gain(only(after, rest), rest)
    needed = -summary["objective"]["tolerance"] if "minimize" in summary["objective"] else 0
    holds = bool(found.by_case) and found.lower_bound(summary["gain"]["alpha"]) > needed
    is_merge = summary["verdict"] == "merge"
    return {"without_crashes": _difference(found), "better_only_by_crashes": is_merge and not holds}


def _scores(goal: Goal, results: Results, scored: Results, cautious: float) -> Json:
    """The score is over the cases that both sides scored, so that the two differ by the measured gain."""
    if goal.metric:
        found = goal.measurements(scored).estimate(goal.metric)
        figure = {"score": found["value"], "ci": found["ci"]}
    else:
        figure = estimate(by_group(in_groups(goal.case_scores(scored), goal.groups)))
    return {**figure, "cases": len(scored), "cautious_score": cautious, **_counts(flat(results))}


def _counts(trials: list[Trial]) -> Json:
    return {"unscored": sum(trial.score is None for trial in trials), "crashed": sum(trial.crashed for trial in trials)}


def _trials(folder: ClimbFolder, run: str | None) -> list[Trial]:
    """In the order in which they first ended."""
    return list(read_trials(folder.path / run).values()) if run else []


def _with_extent(entry: Json, folder: ClimbFolder, train: int, repeats: int) -> Json:
    """Every train case gets one trial before any gets a second. A stage that was cut short does not count."""
    trials = entry["trials"]
    extent = {"train_cases": min(trials, train), "partial": 0 < trials < train * repeats}
    return entry | extent | _counts(_trials(folder, entry["run"])[:trials])


def _qualifications(summary: Json) -> Iterator[str]:
    """The warnings that must be shown with the verdict."""
    gain, measured = summary["gain"], summary["gain"]["measured"]
    if gain["errors"] and measured:
        yield f"That figure is cautious: it counts {count(gain['errors'], 'error')} against the change."
        if measured["cases"]:
            cases = f"{count(measured['cases'], 'case')} scored on both sides"
            yield f"The measured difference is {points(measured['difference'])} points, on {cases}."
    if summary["verdict"] == "merge" and (
        worse := [name for name, row in summary["metrics"].items() if row["decides"] and row["verdict"] == "worse"]
    ):
        yield f"But {listed(worse)} got worse; `guardrails.metrics` can set a limit."
    for gate in summary.get("failing_gates", ()) if summary["verdict"] == "merge" else ():
        yield f"The eval's gate {gate['gate']} still fails: {gate['message']}."
    if summary["cases_to_add"]:
        yield f"About {count(summary['cases_to_add'], 'new case')} would give a good chance of a clear verdict."
    if gain["better_only_by_crashes"]:
        trials = count(summary["baseline"]["crashed"], "trial")
        yield f"The verdict holds only because the baseline crashed in {trials}."


def _caveats_on_figures(summary: Json, before: Results, after: Results) -> Iterator[str]:
    was_judged, rest = summary["best"]["round"] > 0, summary["gain"]["without_crashes"]
    if crashed := summary["baseline"]["crashed"]:
        found = f"The baseline crashed in {count(crashed, 'trial')}, and a crash scores 0."
        if rest and rest["cases"]:
            found += f" Without them, the gain is {_in_points(rest['difference'], rest['ci'])}."
        yield found
    if was_judged and (crashed := summary["best"]["crashed"]):
        yield f"The best candidate crashed in {count(crashed, 'trial')}. Its cost and latency leave them out."
    for level in {row["confidence"] for row in summary["metrics"].values() if row["ci"] and row["confidence"] > 0.95}:
        yield (
            f"Graders and guarded metrics have {100 * level:.3g}% intervals, which are wider than the verdict's 95%: "
            "several are tested at once, so each must be stricter to keep false alarms as rare."
        )
    if was_judged and (uneven := uneven_in(after, before)):
        yield f"The verdict counts no gain where {listed(uneven)} stopped applying."
    if truncated := sum(trial.status == "truncated" for trial in flat(before) + flat(after) * was_judged):
        yield f"The scores count {count(truncated, 'truncated trial')} as 0."


_CASE_NOUNS = {"final": "sealed case", "test": "test case", "all": "case"}


def _in_points(difference: float, ci: Sequence[float] | None) -> str:
    return f"{points(difference)} points" + (f" (95% interval {points_range(ci)})" if ci else "")


def headline(rules: Rules, outcome: Outcome, stopped: str) -> str:
    """The verdict in one sentence."""
    verdict, gain = outcome.verdict, outcome.verdict.gain
    if gain is None:
        return f"Do not merge: no candidate was kept, and {stopped}."
    on = count(len(outcome.verdict_set.cases), _CASE_NOUNS[outcome.verdict_set.name])
    ci = gain[1:] if rules.goal.gain(outcome.after, outcome.before).has_interval else None
    found = f"{_in_points(gain.mean, ci)}{f' of {rules.goal.metric.name}' if rules.goal.metric else ''} on {on}"
    if verdict.unmet:
        return f"Do not merge: the change is {found}, where {'; '.join(verdict.unmet)}."
    if rules.objective == "score":
        return {
            "improved": f"Merge: the gain is {found}.",
            "too_few_cases": f"Do not merge yet: {found} looks real, but it takes more cases to rule out luck.",
            "no_gain": f"Do not merge: {found} is {'a loss' if gain.high < 0 else 'not a clear gain'}.",
        }[verdict.reason]
    multiple = f"{verdict.multiple.mean:.2f}x the {rules.objective}" if verdict.multiple else "no known saving"
    confidence = f"{100 * (1 - (verdict.alpha or 0)):.4g}%"
    tolerance = f"the tolerance of {100 * rules.margin:g} points"
    return {
        "improved": f"Merge: {multiple} at {found}, within {tolerance} with {confidence} confidence.",
        "too_few_cases": f"Do not merge yet: {multiple} at {found}, on too few cases to show it within {tolerance}.",
        "no_gain": f"Do not merge: {multiple} at {found} is not a real saving within {tolerance}.",
    }[verdict.reason]


def summarise_climb(plan: Plan, folder: ClimbFolder, history: History, baseline: Baseline, outcome: Outcome) -> Json:
    assert history.stop
    split, manifest, start, verdict = folder.split(), folder.manifest(), plan.rules.start, outcome.verdict
    was_judged = verdict.gain is not None

    def run(candidate: Candidate, fresh: bool = False) -> str | None:
        path = folder.run_of(candidate, fresh=fresh)
        return path.relative_to(folder.path).as_posix() if path.exists() else None

    decided = {
        "format": FORMAT,
        "name": plan.evaluation.name,
        "run_dir": str(folder.path),
        "created_at": manifest.created_at,
        "eval_version": plan.evaluation.version,
        "objective": plan.document.data["objective"],
        "verdict": "merge" if verdict.merge else "do_not_merge",
        "verdict_reason": verdict.reason,
        "headline": headline(plan.rules, outcome, history.stop.reason),
        "failing_gates": outcome.failing_gates,
        "stopped": history.stop.reason,
        **_spending(folder, baseline),
        "split": {"train": len(split.train), "test": len(split.test), "final": len(split.final)},
        "baseline": _candidate(start) | {"run": run(start, was_judged)},
        "best": _candidate(outcome.best) | {"run": run(outcome.best, was_judged)},
        "gain": _gain(outcome) | {"earlier_verdicts": history.earlier_verdicts},
        "from": plan.rules.earlier and plan.rules.earlier.path,
        "ratio": verdict.multiple and {"value": verdict.multiple.mean, "ci": verdict.multiple[1:]},
        "setting_change": describe_change(start, outcome.best),
        "applied": False,
        "conflicts": [],
        "start": _start(plan.rules.goal, baseline.results, split) | {"run": run(start)},
        "rounds": [
            _round(entry) | {"diff": file_diff(plan, parent, entry.candidate), "run": run(entry.candidate)}
            for entry, parent in history.with_parents(start)
        ],
        "triage": [
            asdict(finding) | {"after_round": triage.after_round}
            for triage in history.triages
            for finding in triage.findings
        ],
        "caveats": list(_caveats(plan, folder, history, outcome)),
        "diagnostics": baseline.diagnostics,
        "audit": [asdict(remark) for remark in baseline.audit],
    }
    return with_figures(decided, folder, plan.rules.goal, outcome.before, outcome.after)


def _spending(folder: ClimbFolder, baseline: Baseline) -> Json:
    """A command proposer need not say what it spent. It is left out of the total, with a caveat."""
    trials = sum(len(read_trials(run)) for run in folder.runs())
    proposals = folder.proposer_costs()
    known = sum(map(spent_in, folder.runs())) + sum(filter(None, proposals))
    is_priced = cost_per_answer(flat(baseline.results)) is not None
    return {"trials": trials, "cost_usd": known if is_priced else None, "proposer_cost_usd": total(proposals)}


def _candidate(candidate: Candidate) -> Json:
    return {"model": candidate.model, "effort": candidate.effort, "params": candidate.params, "round": candidate.round}


def _gain(outcome: Outcome) -> Json:
    """With nothing kept, the best is the baseline, and the difference is exactly nothing."""
    verdict = outcome.verdict
    return {
        "difference": verdict.gain.mean if verdict.gain else 0.0,
        "ci": verdict.gain[1:] if verdict.gain else [0.0, 0.0],
        "alpha": verdict.alpha,
        "bound": verdict.bound,
        "on": outcome.verdict_set.name if verdict.gain else "test",
        "cases": len(outcome.after),
        "cases_chose_winner": verdict.gain is not None and outcome.verdict_set.name != "final",
    }


def _start(goal: Goal, results: Results, split: Split) -> Json:
    return {
        "train": goal.value(only(results, split.train)),
        "test": goal.value(only(results, split.test)),
        "cost_usd_per_case": cost_per_answer(flat(results)),
        "latency_s": mean_latency(flat(results)),
    }


def _round(entry: Round) -> Json:
    shown = ("round", "decision", "reason", "kind", "rationale", "train", "train_gain", "test", "trials")
    setting = {"model": entry.candidate.model, "effort": entry.candidate.effort, "params": entry.candidate.params}
    return {name: getattr(entry, name) for name in (*shown, "cost_usd_per_case", "latency_s")} | setting


def _about_earlier(rules: Rules, split: Split, history: History, outcome: Outcome) -> Iterator[str]:
    if rules.earlier and rules.earlier.is_in_files:
        yield "The earlier climb's change was in your files, so it is part of the baseline and not of the gain."
    if not outcome.verdict.gain:
        return
    if split.is_pooled:
        yield f"Only {count(len(split.final), 'case')} were sealed, so the verdict counts them among the test cases."
    if history.earlier_verdicts:
        bar = f"the one-sided level is {100 * (outcome.verdict.alpha or 0):.2g}%"
        yield f"It follows {count(history.earlier_verdicts, 'earlier verdict')}, so its test is stricter: {bar}."


def _caveats(plan: Plan, folder: ClimbFolder, history: History, outcome: Outcome) -> Iterator[str]:
    split, verdict = folder.split(), outcome.verdict
    if verdict.gain and outcome.verdict_set.name != "final":
        looks = count(split.earlier_looks + looks_of(history, outcome.verdict_set), "candidate")
        earlier = f", {split.earlier_looks} of them in earlier climbs" if split.earlier_looks else ""
        yield f"The verdict's trials are fresh, but the same cases also chose the winner from {looks}{earlier}."
    if verdict.gain and (errors := sum(map(is_error, flat(outcome.before) + flat(outcome.after)))):
        yield f"{count(errors, 'trial')} behind the verdict had no score, and counted against the change."
    yield from _about_earlier(plan.rules, split, history, outcome)
    groups = len(in_groups(dict.fromkeys(outcome.after, 0.0), split.groups))
    if verdict.gain and groups < len(outcome.after):
        yield f"Related cases count once, so the verdict's {len(outcome.after):,} cases are {count(groups, 'group')}."
    if plan.proposer.get("sandbox") == "none" or (plan.rules.earlier and plan.rules.earlier.was_unsandboxed):
        yield "The proposer ran with no sandbox (sandbox: none), so nothing stopped it from reading held-out cases."
    if plan.rules.budget_usd is not None and None in folder.proposer_costs():
        yield "The proposer did not say what it spent, so that is in neither the cost nor the budget."
    if changes := folder.manifest().allowed_changes:
        yield f"It was resumed although the app had changed: {', '.join(changes[:8])}."


_LARGEST_CONFIG = 100_000  # bytes; a larger YAML file holds cases


def report_climb(path: Path) -> Json:
    """Writes the page and the Markdown again. What the climb stored stays as it is."""
    folder = ClimbFolder(path)
    summary = read_summary(folder)
    if "root" not in summary:
        summary |= next(_places(folder, summary), {"config_file": None, "root": None})
    summary = with_state_of_files(folder, summary)
    write_climb_report(path, summary)
    return summary


def with_state_of_files(folder: ClimbFolder, summary: Json) -> Json:
    root = existing(folder.path, summary["root"])
    return summary | {"change_in_files": state_of(folder.exact("changes", Changes), root) if root else "unknown"}


def places(folder: ClimbFolder, config_file: Path, root: Path) -> Json:
    return {"config_file": relative(config_file, folder.path), "root": relative(root, folder.path)}


def read_summary(folder: ClimbFolder) -> Json:
    """The first release stored only the cautious figures. The others are worked out from its runs."""
    summary = read_climb_summary(folder.path)
    if "measured" in summary["gain"]:
        return {"metrics": {}, "cases_to_add": None} | summary
    before, after = (_verdict_results(folder, summary, side) for side in ("baseline", "best"))
    tie = "test 0.0 points: "
    for entry in summary["rounds"]:
        misnamed = f"{tie}train alone rose, which is overfitting"
        entry["reason"] = entry["reason"].replace(misnamed, f"{tie}test did not confirm the gain")
    run = open_run(folder.path / summary["baseline"]["run"])
    return with_figures(summary, folder, Goal(catalog=Catalog(run.manifest.settings.graders, run.cases)), before, after)


def _verdict_results(folder: ClimbFolder, summary: Json, side: str) -> Results:
    run = open_run(folder.path / summary[side]["run"])
    ids = {case.id for case in run.cases} if summary["best"]["round"] else set(folder.split().test)
    variant = run.manifest.variants[0].id
    results = {case.id: list(filter(None, run.trials_of(variant, case))) for case in run.cases if case.id in ids}
    return {case_id: trials for case_id, trials in results.items() if trials}


def _places(folder: ClimbFolder, summary: Json) -> Iterator[Json]:
    """The first release did not store where the climb's config is. It is usually beside the eval, or just above."""
    if not (eval_file := eval_file_of(summary, folder.path)):
        return
    hashes, home = folder.manifest().plan_hashes, eval_file.parent
    for path in (path for place in (home, home.parent) for path in sorted(place.glob("*.y*ml"))):
        with suppress(InputError, OSError):
            if path.stat().st_size > _LARGEST_CONFIG or b"targets" not in path.read_bytes():
                continue
            data = load_document(path, "hillclimb").data
            is_same = all(hashes.get(f"`{key}`") == digest(data[key]) for key in ("eval", "targets", "objective"))
            if is_same and (path.parent / data["eval"]).samefile(eval_file):
                yield places(folder, path, path.parent / data["root"] if "root" in data else git_root(home) or home)
