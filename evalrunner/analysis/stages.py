"""For an app that retrieves and then answers: at which of the two each failed trial went wrong."""

from collections.abc import Sequence
from itertools import chain

from evalrunner.analysis.results import VariantResults
from evalrunner.graders import GRADERS, GraderOptions
from evalrunner.records import Json, Trial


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
