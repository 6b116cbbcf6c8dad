"""summary.json: everything that the terminal, the page and the Markdown say of a climb."""

from collections.abc import Iterator
from dataclasses import asdict

from evalrunner.climb.baseline import Baseline
from evalrunner.climb.figures import with_figures
from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.loop import Outcome
from evalrunner.climb.measures import amount, flat, is_error, only, score
from evalrunner.climb.patches import best_patch, file_diff
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Candidate, History, Results, Round, Split
from evalrunner.climb.setting_search import describe_change
from evalrunner.climb.verdict import looks_of
from evalrunner.climb.wording import headline
from evalrunner.english import count
from evalrunner.records import Json, Trial, key_of, total
from evalrunner.run import spent_in
from evalrunner.store import FORMAT, read_lines
from evalrunner.store.runs import RESULTS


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
        "stopped": history.stop.reason,
        **_spending(folder, baseline),
        "split": {"train": len(split.train), "test": len(split.test), "final": len(split.final)},
        "baseline": _side(start) | {"run": run(start, was_judged)},
        "best": _side(outcome.best) | {"run": run(outcome.best, was_judged)},
        "gain": _gain(outcome),
        "ratio": verdict.multiple and {"value": verdict.multiple.mean, "ci": verdict.multiple[1:]},
        "setting_change": describe_change(start, outcome.best),
        "patch": best_patch(plan, outcome.best),
        "applied": False,
        "conflicts": [],
        "start": _start(baseline.results, split) | {"run": run(start)},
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
    return with_figures(decided, folder, outcome.before, outcome.after)


def _spending(folder: ClimbFolder, baseline: Baseline) -> Json:
    """A command proposer need not say what it spent. It is left out of the total, with a caveat."""
    trials = sum(len({key_of(trial) for _, trial in read_lines(run / RESULTS, Trial)}) for run in folder.runs())
    proposals = folder.proposer_costs()
    known = sum(map(spent_in, folder.runs())) + sum(filter(None, proposals))
    is_priced = amount(flat(baseline.results), "cost") is not None
    return {"trials": trials, "cost_usd": known if is_priced else None, "proposer_cost_usd": total(proposals)}


def _side(candidate: Candidate) -> Json:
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


def _start(results: Results, split: Split) -> Json:
    return {
        "train": score(only(results, split.train)),
        "test": score(only(results, split.test)),
        "cost_usd_per_case": amount(flat(results), "cost"),
        "latency_s": amount(flat(results), "latency"),
    }


def _round(entry: Round) -> Json:
    shown = ("round", "decision", "reason", "kind", "rationale", "train", "train_gain", "test", "trials")
    setting = {"model": entry.candidate.model, "effort": entry.candidate.effort, "params": entry.candidate.params}
    return {name: getattr(entry, name) for name in (*shown, "cost_usd_per_case", "latency_s")} | setting


def _caveats(plan: Plan, folder: ClimbFolder, history: History, outcome: Outcome) -> Iterator[str]:
    split, verdict = folder.split(), outcome.verdict
    if verdict.gain and outcome.verdict_set.name != "final":
        looks = count(split.earlier_looks + looks_of(history, outcome.verdict_set), "candidate")
        earlier = f", {split.earlier_looks} of them in earlier climbs" if split.earlier_looks else ""
        yield f"The verdict's trials are fresh, but the same cases also chose the winner from {looks}{earlier}."
    if verdict.gain and (errors := sum(map(is_error, flat(outcome.before) + flat(outcome.after)))):
        yield f"{count(errors, 'trial')} behind the verdict had no score, and counted against the change."
    if plan.proposer.get("sandbox") == "none":
        yield "The proposer ran with no sandbox (sandbox: none), so nothing stopped it from reading held-out cases."
    if plan.rules.budget_usd is not None and None in folder.proposer_costs():
        yield "The proposer did not say what it spent, so that is in neither the cost nor the budget."
    if changes := folder.manifest().allowed_changes:
        yield f"It was resumed although the app had changed: {', '.join(changes[:8])}."
