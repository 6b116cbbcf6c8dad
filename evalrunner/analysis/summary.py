"""summary.json: each variant's score, metrics and breakdowns by tag, claim, label and stage, and the run's outcome."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from statistics import fmean

from evalrunner.analysis.comparison import compare_variants, with_comparison
from evalrunner.analysis.gates import check_gates
from evalrunner.analysis.metrics import mean_by_case
from evalrunner.analysis.results import (
    VariantResults,
    estimate,
    group_by_tag,
    has_production_data,
    results_by_variant,
    spending,
)
from evalrunner.analysis.run_diagnostics import diagnose
from evalrunner.analysis.spending import where_it_goes
from evalrunner.apps import options_of
from evalrunner.graders import GRADERS, GraderOptions
from evalrunner.records import Grade, Json, Trial, Variant
from evalrunner.stats import pass_all_k, pass_at_k
from evalrunner.store import FORMAT, StoredRun


def _stage(trial: Trial, specs: Sequence[Json]) -> str:
    """A trial that lacked its sources is retrieval's failure, whatever it then answered."""
    kinds = {spec["name"]: GRADERS[spec["type"]] for spec in specs}
    graded = [(grade, kinds.get(grade.grader, GraderOptions)) for grade in trial.grades]
    if not (retrievals := [grade for grade, kind in graded if kind.checks_retrieval]):
        return "other"  # a crash, or a case whose retrieval is not checked
    if any(grade.passed is False for grade in retrievals):
        return "retrieval"
    return "answer" if any(grade.is_against and not kind.looks_at for grade, kind in graded) else "other"


def failures_by_stage(results: VariantResults) -> Json | None:
    """The failed trials of each stage, and their cases. None if no grader checks retrieval."""
    shared = results.run.manifest.settings.graders
    specs = chain(shared, *(result.case.graders for result in results.cases if result.case.graders))
    if not any(GRADERS[spec["type"]].checks_retrieval for spec in specs):
        return None
    failed: dict[str, list[str]] = {"retrieval": [], "answer": [], "other": []}
    for result in results.cases:
        for trial in result.trials:
            if trial.status == "graded" and not trial.passed:
                failed[_stage(trial, [*shared, *result.case.graders])].append(trial.case_id)
    return {stage: {"trials": len(ids), "cases": list(dict.fromkeys(ids))} for stage, ids in failed.items()}


Graded = tuple[Sequence[str], Sequence[Grade]]  # each grade's case id, and the grades


def breakdowns(results: VariantResults) -> Json:
    """A variant's fields of summary.json."""
    graders, metrics = results.measurements.by_grader, _metrics(results)
    crashed = {name: len(_having("crashed", grades)) for name, grades in graders.items()}
    tags = group_by_tag((result.case, result) for result in results.cases)
    return {
        "by_tag": {
            tag: {"cases": len(tagged), **estimate([result.score for result in tagged if result.scores])}
            for tag, tagged in tags.items()
        },
        "metrics": metrics,
        "by_grader": {
            name: {"cases": row["cases"], "score": row["value"], "ci": row["ci"]}
            for name, row in metrics.items()
            if name in graders
        },
        "by_claim": [
            row | {"crashed": crashed[name]}
            for name, grades in graders.items()
            for row in _claims(name, _having("claims", grades))
        ],
        "labels": {
            name: _labels(found) | {"crashed": crashed[name]}
            for name, grades in graders.items()
            if (found := _having("predicted", grades))
        },
        "pairwise": {name: _pairwise(found) for name, grades in graders.items() if (found := _having("votes", grades))},
        **({"failures": failures} if (failures := failures_by_stage(results)) else {}),
    }


def _metrics(results: VariantResults) -> dict[str, Json]:
    found = results.measurements
    score = {"value": results.estimate["score"], "ci": results.estimate["ci"], "cases": len(results.scored)}
    return {
        name: (score | found.about(metric) if is_score else found.estimate(metric)) | {"is_the_score": is_score}
        for name, metric in found.metrics.items()
        for is_score in [metric == found.catalog.the_score]
    }


def _having(key: str, grades: Graded) -> list[tuple[str, Json]]:
    return [(case, grade.detail) for case, grade in zip(*grades, strict=True) if grade.detail and key in grade.detail]


def case_means(values: Iterable[tuple[str, float]]) -> list[float]:
    """One mean for each case id."""
    pairs = list(values)
    return list(mean_by_case([case for case, _ in pairs], [value for _, value in pairs]).values())


def _row(values: Iterable[tuple[str, float]]) -> Json:
    means = case_means(values)
    return {"cases": len(means), **estimate(means)}


def _claims(grader: str, details: Sequence[tuple[str, Json]]) -> list[Json]:
    verdicts = defaultdict(list)
    for case, detail in details:
        for claim in detail["claims"]:
            verdicts[claim["claim"]].append((case, float(claim["holds"])))
    return [{"grader": grader, "claim": claim, **_row(values)} for claim, values in verdicts.items()]


def _labels(details: Sequence[tuple[str, Json]]) -> Json:
    cells = Counter((detail["expected"], detail["predicted"]) for _, detail in details)
    support, predictions = Counter[str](), Counter[str]()
    for (expected, predicted), number in cells.items():
        support[expected] += number
        predictions[predicted] += number
    return {
        "confusion": [{"expected": cell[0], "predicted": cell[1], "count": cells[cell]} for cell in sorted(cells)],
        "per_label": {
            label: {
                "precision": cells[label, label] / predictions[label] if predictions[label] else None,
                "recall": cells[label, label] / support[label],
                "support": support[label],
            }
            for label in sorted(support)
        },
    }


def _pairwise(details: Sequence[tuple[str, Json]]) -> Json:
    outcomes = Counter(detail["outcome"] for _, detail in details)
    wins = _row((case, {"win": 1.0, "loss": 0.0}.get(detail["outcome"], 0.5)) for case, detail in details)
    choices = ((case, vote["choice"]) for case, detail in details for vote in detail["votes"])
    first = _row((case, float(choice == "first")) for case, choice in choices if choice in ("first", "second"))
    agreed = [len(set(map(_winner, detail["votes"]))) == 1 for _, detail in details if len(detail["votes"]) > 1]
    return {
        "win_rate": wins["score"],
        "ci": wins["ci"],
        "wins": outcomes["win"],
        "losses": outcomes["loss"],
        "ties": outcomes["tie"],
        "both_bad": outcomes["both_bad"],
        "first_position_rate": first["score"],
        "first_position_ci": first["ci"],
        "order_agreement": fmean(agreed) if agreed else None,
    }


def _winner(vote: Json) -> str:
    if vote["choice"] not in ("first", "second"):
        return "neither"
    return "candidate" if (vote["choice"] == "first") == vote["candidate_first"] else "baseline"


_LEAST_COVERAGE = 0.9  # of the scored cases; on fewer, pass@k would describe another eval than the score does


def summarise(run: StoredRun) -> Json:
    manifest, by_variant = run.manifest, results_by_variant(run)
    variants = [_variant(variant, results) for variant, results in zip(manifest.variants, by_variant, strict=True)]
    gates = check_gates(by_variant)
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
        "has_production_data": has_production_data(run),
        "outcome": _outcome(gates, variants),
        "variants": variants,
        "gates": gates,
        "comparisons": [
            compare_variants(by_variant[0], results, among=len(by_variant) - 1)
            for results in by_variant[1:]
            if run.cases
        ],
        "diagnostics": diagnose(by_variant),
    }
    return with_comparison(_with_harness(summary, run) if manifest.settings.harness else summary, run)


def _outcome(gates: Sequence[Json], variants: Sequence[Json]) -> str:
    if verdicts := {gate["verdict"] for gate in gates}:
        return "failed" if "fail" in verdicts else "incomplete" if "undecided" in verdicts else "passed"
    return "passed" if all(v["trials"]["graded"] == v["trials"]["planned"] for v in variants) else "incomplete"


def _variant(variant: Variant, results: VariantResults) -> Json:
    return {
        "id": variant.id,
        "name": variant.name,
        "model": variant.model,
        "effort": variant.effort,
        "cases": len(results.cases),
        "cases_scored": len(results.scored),
        **results.estimate,
        "score_bounds": list(results.bounds),
        "detectable_change": results.noise["detectable_change"] if results.scored else None,
        "trials": _counts(results),
        "pass_at_k": _over_k(results, pass_at_k),
        "pass_all_k": _over_k(results, pass_all_k),
        **spending(results.trials),
        "spending": where_it_goes(results.trials, is_model=options_of(variant.app).is_model),
        **breakdowns(results),
    }


def _counts(results: VariantResults) -> dict[str, int]:
    statuses = Counter(trial.status for trial in results.trials)
    stops = Counter(trial.stop_reason for trial in results.trials)
    passed = sum(result.passed for result in results.cases)
    return {
        "planned": results.planned,
        "graded": statuses["graded"],
        "passed": passed,
        "failed": statuses["graded"] - passed,
        "crashed": sum(trial.crashed for trial in results.trials),
        "refused": stops["refusal"],
        "out_of_turns": stops["max_turns"],
        "truncated": statuses["truncated"],
        "errored": statuses["errored"],
        "grader_errored": statuses["grader_errored"],
        "unfinished": results.planned - len(results.trials),
        "reused": sum(trial.reused for trial in results.trials),
    }


def _over_k(results: VariantResults, chance: Callable[[int, int, int], float]) -> dict[str, float | None]:
    """For each k, the mean over the cases with at least k graded repeats."""
    tallies = Counter((len(result.scores), result.passed) for result in results.scored)
    means: dict[str, float | None] = {}
    for k in range(1, max((result.planned for result in results.cases), default=0) + 1):
        usable = [(graded, passed, cases) for (graded, passed), cases in tallies.items() if graded >= k]
        covered = sum(cases for *_, cases in usable)
        amount = sum(cases * chance(graded, passed, k) for graded, passed, cases in usable)
        means[str(k)] = amount / covered if covered and covered / len(results.scored) >= _LEAST_COVERAGE else None
    return means


def _with_harness(summary: Json, run: StoredRun) -> Json:
    from evalrunner.harness.scorecard import score_variants, stability_json

    cards, stability = score_variants(run)
    variants = [variant | {"harness": cards[variant["id"]].to_json()} for variant in summary["variants"]]
    return summary | {"variants": variants, "stability": stability_json(stability)}
