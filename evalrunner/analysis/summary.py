"""summary.json: everything that is said about a run, from its stored rows."""

from collections import Counter
from collections.abc import Callable, Sequence

from evalrunner.analysis.breakdowns import breakdowns
from evalrunner.analysis.comparison import compare
from evalrunner.analysis.diagnostics import diagnose_sides
from evalrunner.analysis.gates import check_gates
from evalrunner.analysis.sides import Side, sides_of
from evalrunner.analysis.spending import spending
from evalrunner.records import Json, Variant
from evalrunner.stats import pass_all_k, pass_at_k
from evalrunner.store import FORMAT, StoredRun

_LEAST_COVERAGE = 0.9  # of the scored cases; on fewer, pass@k would describe another eval than the score does


def summarise(run: StoredRun) -> Json:
    manifest, sides = run.manifest, sides_of(run)
    variants = [_variant(variant, side) for variant, side in zip(manifest.variants, sides, strict=True)]
    gates = check_gates(sides)
    summary = {
        "format": FORMAT,
        "name": manifest.name,
        "run_dir": str(run.folder),
        "eval_version": manifest.eval_version,
        "created_at": manifest.created_at,
        "cases": len(run.cases),
        "total_cases": manifest.total_cases,
        "repeats": manifest.repeats,
        "selection": manifest.selection,
        "stopped": manifest.stopped,
        "reviewed": manifest.reviewed,
        "regraded_from": manifest.regraded_from,
        "retried_crashed": manifest.retried_crashed,
        "outcome": _outcome(gates, variants),
        "variants": variants,
        "gates": gates,
        "comparisons": [compare(sides[0], side, among=len(sides) - 1) for side in sides[1:] if run.cases],
        "diagnostics": diagnose_sides(sides),
    }
    return _with_harness(summary, run) if manifest.config.get("harness") else summary


def _outcome(gates: Sequence[Json], variants: Sequence[Json]) -> str:
    if verdicts := {gate["verdict"] for gate in gates}:
        return "failed" if "fail" in verdicts else "incomplete" if "undecided" in verdicts else "passed"
    return "passed" if all(v["trials"]["graded"] == v["trials"]["planned"] for v in variants) else "incomplete"


def _variant(variant: Variant, side: Side) -> Json:
    return {
        "id": variant.id,
        "name": variant.name,
        "model": variant.model,
        "effort": variant.effort,
        "cases": len(side.results),
        "cases_scored": len(side.scored),
        **side.estimate,
        "score_bounds": list(side.bounds),
        "detectable_change": side.noise["detectable_change"] if side.scored else None,
        "trials": _counts(side),
        "pass_at_k": _over_k(side, pass_at_k),
        "pass_all_k": _over_k(side, pass_all_k),
        **spending(side.trials),
        **breakdowns(side),
    }


def _counts(side: Side) -> dict[str, int]:
    statuses = Counter(trial.status for trial in side.trials)
    stops = Counter(trial.stop_reason for trial in side.trials)
    passed = sum(result.passed for result in side.results)
    return {
        "planned": side.planned,
        "graded": statuses["graded"],
        "passed": passed,
        "failed": statuses["graded"] - passed,
        "crashed": sum(trial.crashed for trial in side.trials),
        "refused": stops["refusal"],
        "out_of_turns": stops["max_turns"],
        "truncated": statuses["truncated"],
        "errored": statuses["errored"],
        "grader_errored": statuses["grader_errored"],
        "unfinished": side.planned - len(side.trials),
        "reused": sum(trial.reused for trial in side.trials),
    }


def _over_k(side: Side, chance: Callable[[int, int, int], float]) -> dict[str, float | None]:
    """For each k, the mean over the cases with at least k graded repeats."""
    tallies = Counter((len(result.scores), result.passed) for result in side.scored)
    means: dict[str, float | None] = {}
    for k in range(1, max((result.planned for result in side.results), default=0) + 1):
        usable = [(graded, passed, cases) for (graded, passed), cases in tallies.items() if graded >= k]
        covered = sum(cases for *_, cases in usable)
        amount = sum(cases * chance(graded, passed, k) for graded, passed, cases in usable)
        means[str(k)] = amount / covered if covered and covered / len(side.scored) >= _LEAST_COVERAGE else None
    return means


def _with_harness(summary: Json, run: StoredRun) -> Json:
    from evalrunner.harness import score_run

    scored = score_run(run)
    variants = [variant | {"harness": scored["variants"].get(variant["id"])} for variant in summary["variants"]]
    return summary | {"variants": variants, "stability": scored["stability"]}
