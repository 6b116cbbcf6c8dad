"""Scores by tag, grader and claim, and the groups of cases that a run's page links to."""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from evalrunner.analysis.breakdowns import crash_grades
from evalrunner.records import Json
from evalrunner.report.confusion import cell_name, row_name
from evalrunner.report.text import fragment
from evalrunner.report.wording import by_cause, unscored
from evalrunner.store import StoredRun


class Row(NamedTuple):
    name: str
    link: str
    cases: int
    score: float | None  # the mean over the variants that have one
    cells: list[Json]  # by variant: score and ci, and for a tag its unscored trials


def breakdowns(run: StoredRun, variants: list[Json]) -> dict[str, list[Row]]:
    """Tables by what their rows are, worst first. One that would only repeat the headline is left out."""
    claims = [{claim["claim"]: claim for claim in variant["by_claim"]} for variant in variants]
    tags = _rows([_by_tag(run, variant) for variant in variants], lambda tag: f"#tag={fragment(tag)}")
    graders = _rows([variant["by_grader"] for variant in variants], _link_to_failures)
    tables = {"tag": tags, "grader": graders if len(graders) > 1 else [], "claim": _rows(claims, _link_to_failures)}
    return {name: rows for name, rows in tables.items() if rows}


def weakest(rows: list[Row]) -> Row | None:
    """The row with the lowest score, if another has a higher one."""
    return rows[0] if len({row.score for row in rows} - {None}) > 1 else None


def _by_tag(run: StoredRun, variant: Json) -> Json:
    missing: Counter[str] = Counter()
    for case in run.cases if unscored(variant) else ():
        lost = sum(trial is None or trial.score is None for trial in run.trials_of(variant["id"], case))
        missing.update(dict.fromkeys(case.tags, lost))
    return {tag: cell | {"unscored": missing[tag]} for tag, cell in variant["by_tag"].items()}


def _rows(by_variant: list[Json], link: Callable[[str], str]) -> list[Row]:
    rows = []
    for name in dict.fromkeys(name for scores in by_variant for name in scores):
        cells = [scores.get(name, {"cases": 0, "score": None, "ci": None}) for scores in by_variant]
        known = [cell["score"] for cell in cells if cell["score"] is not None]
        cases = max(cell["cases"] for cell in cells)
        rows.append(Row(name, link(name), cases, sum(known) / len(known) if known else None, cells))
    return sorted(rows, key=lambda row: (row.score is None, row.score))


def _link_to_failures(name: str) -> str:
    return f"#group={fragment(_failures(name))}"


def _failures(name: str) -> str:
    return f"fails: {name}"


def case_groups(run: StoredRun, summary: Json) -> dict[str, list[str]]:
    """The cases behind each diagnostic, grader, claim, and row and cell of a confusion matrix."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for item in chain.from_iterable(by_cause(summary["diagnostics"])):
        groups[item["group"]].extend(item.get("cases") or ())
    labelled = {variant["id"]: variant["labels"] for variant in summary["variants"]}
    claims = {(claim["grader"], claim["claim"]) for variant in summary["variants"] for claim in variant["by_claim"]}
    judges = {grader for grader, _ in claims}
    cases = {case.id: case for case in run.cases}
    for trial in run.trials.values():
        for grade in crash_grades(run, cases[trial.case_id]) if trial.crashed else ():
            groups[_failures(grade.grader)].append(trial.case_id)
        for grade in trial.grades if trial.status == "graded" else ():
            detail = grade.detail or {}
            if not grade.passed:
                groups[_failures(grade.grader)].append(trial.case_id)
            if grade.grader in labelled.get(trial.variant, ()):
                cell = cell_name(trial.variant, grade.grader, detail.get("expected"), detail.get("predicted"))
                groups[cell].append(trial.case_id)
                groups[row_name(grade.grader, detail.get("expected"))].append(trial.case_id)
            for claim in detail.get("claims", ()) if grade.grader in judges else ():
                if not claim["holds"]:
                    groups[_failures(claim["claim"])].append(trial.case_id)
    return {name: list(dict.fromkeys(ids)) for name, ids in groups.items()}
