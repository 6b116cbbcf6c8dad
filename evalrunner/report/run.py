"""A run's page, with its breakdowns, confusion matrices and charts, and the other files derived from the run."""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from evalrunner.analysis.summary import summarise
from evalrunner.errors import InputError
from evalrunner.graders.metrics import Catalog
from evalrunner.records import Json
from evalrunner.report import triage, wording
from evalrunner.report.charts import Chart, Point, Series, frontier
from evalrunner.report.comparison import against_findings, page_of, write_comparisons
from evalrunner.report.exports import junit, results_csv
from evalrunner.report.grid import Column, Grid
from evalrunner.report.next_steps import Step, run_steps
from evalrunner.report.pages import check_page, write_page
from evalrunner.report.pull_request import summary_markdown, to_post
from evalrunner.report.stamp import current_report, write_stamp
from evalrunner.report.text import fragment
from evalrunner.store import SECRETS, StoredRun, write_file, write_json
from evalrunner.store.retention import RUN_FILES, keep_out_of_git
from evalrunner.store.runs import CALIBRATION, TRIAGE

MOST_LABELS = 150  # that a picture can hold; the lists beside it have no such limit


class MatrixCell(NamedTuple):
    expected: str
    predicted: str
    trials: int
    share: float  # of the trials that expected this label
    link: str


class Matrix(NamedTuple):
    variant: str
    grader: str
    rows: dict[str, int]  # each label's position; empty where there are too many to draw
    columns: dict[str, int]
    cells: list[MatrixCell]
    mistakes: list[MatrixCell]  # most common first
    per_label: list[Json]  # with label and link, lowest recall first


def cell_name(variant: str, grader: str, expected: object, predicted: object) -> str:
    name = f"{grader}: expected {expected}, got {predicted}"
    return name if variant == "default" else f"{wording.variant_label(variant)}, {name}"


def row_name(grader: str, expected: object) -> str:
    return f"{grader}: expected {expected}"


def stage_name(variant: str, stage: str) -> str:
    return f"{stage} failures" if variant == "default" else f"{wording.variant_label(variant)}, {stage} failures"


def matrices(variant: Json) -> list[Matrix]:
    return [_matrix(variant["id"], grader, labels) for grader, labels in variant["labels"].items()]


def _matrix(variant: str, grader: str, labels: Json) -> Matrix:
    # A Python grader's labels need not be text. Secrets are hidden here, because the picture shortens labels.
    counts = [
        (SECRETS.hide(str(entry["expected"])), SECRETS.hide(str(entry["predicted"])), entry["count"])
        for entry in labels["confusion"]
    ]
    support: Counter[str] = Counter()
    for expected, _, trials in counts:
        support[expected] += trials
    cells = [
        MatrixCell(
            expected, got, n, n / support[expected], f"#group={fragment(cell_name(variant, grader, expected, got))}"
        )
        for expected, got, n in counts
    ]
    rows = sorted(support, key=str.casefold)
    columns = rows + sorted({cell.predicted for cell in cells} - set(rows))  # the same order keeps the diagonal
    if len(columns) > MOST_LABELS:
        rows = columns = []
    mistakes = sorted((cell for cell in cells if cell.expected != cell.predicted), key=lambda cell: -cell.trials)
    per_label = [
        row | {"label": label, "link": f"#group={fragment(row_name(grader, label))}"}
        for label, row in labels["per_label"].items()
    ]
    per_label.sort(key=lambda row: (row["recall"] is None, row["recall"]))
    return Matrix(variant, grader, _positions(rows), _positions(columns), cells, mistakes, per_label)


def _positions(labels: list[str]) -> dict[str, int]:
    return {label: position for position, label in enumerate(labels)}


class BreakdownRow(NamedTuple):
    name: str
    link: str
    cases: int
    score: float | None  # the mean over the variants that have one
    cells: list[Json]  # by variant: score and ci, and for a tag its unscored trials


def breakdowns(run: StoredRun, variants: list[Json]) -> dict[str, list[BreakdownRow]]:
    """Tables by what their rows are, worst first. One that would only repeat the headline is left out."""
    claims = [{claim["claim"]: claim for claim in variant["by_claim"]} for variant in variants]
    tags = _rows([_by_tag(run, variant) for variant in variants], lambda tag: f"#tag={fragment(tag)}")
    graders = _rows([variant["by_grader"] for variant in variants], _link_to_failures)
    tables = {"tag": tags, "grader": graders if len(graders) > 1 else [], "claim": _rows(claims, _link_to_failures)}
    return {name: rows for name, rows in tables.items() if rows}


def weakest(rows: list[BreakdownRow]) -> BreakdownRow | None:
    """The row with the lowest score, if another has a higher one."""
    return rows[0] if len({row.score for row in rows} - {None}) > 1 else None


def _by_tag(run: StoredRun, variant: Json) -> Json:
    missing: Counter[str] = Counter()
    for case in run.cases if wording.unscored(variant) else ():
        lost = sum(trial is None or trial.score is None for trial in run.trials_of(variant["id"], case))
        missing.update(dict.fromkeys(case.tags, lost))
    return {tag: cell | {"unscored": missing[tag]} for tag, cell in variant["by_tag"].items()}


def _rows(by_variant: list[Json], link: Callable[[str], str]) -> list[BreakdownRow]:
    rows = []
    for name in dict.fromkeys(name for scores in by_variant for name in scores):
        cells = [scores.get(name, {"cases": 0, "score": None, "ci": None}) for scores in by_variant]
        known = [cell["score"] for cell in cells if cell["score"] is not None]
        cases = max(cell["cases"] for cell in cells)
        rows.append(BreakdownRow(name, link(name), cases, sum(known) / len(known) if known else None, cells))
    return sorted(rows, key=lambda row: (row.score is None, row.score))


def _link_to_failures(name: str) -> str:
    return f"#group={fragment(_failures(name))}"


def _failures(name: str) -> str:
    return f"fails: {name}"


def case_groups(run: StoredRun, summary: Json) -> dict[str, list[str]]:
    """The cases behind each diagnostic, stage, grader, claim, and row and cell of a confusion matrix."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for item in chain.from_iterable(wording.by_cause(summary["diagnostics"])):
        groups[item["group"]].extend(item.get("cases") or ())
    for variant in summary["variants"]:
        for stage, failed in variant.get("failures", {}).items():
            if failed["cases"]:
                groups[stage_name(variant["id"], stage)] += failed["cases"]
    labelled = {variant["id"]: variant["labels"] for variant in summary["variants"]}
    claims = {(claim["grader"], claim["claim"]) for variant in summary["variants"] for claim in variant["by_claim"]}
    judges = {grader for grader, _ in claims}
    catalog = Catalog(run.manifest.settings.graders, run.cases)
    for trial in run.trials.values():
        for grade in catalog.crash_grades(trial.case_id) if trial.crashed else ():
            groups[_failures(grade.grader)].append(trial.case_id)
        for grade in trial.grades if trial.status == "graded" else ():
            detail = grade.detail or {}
            if grade.passed is False:
                groups[_failures(grade.grader)].append(trial.case_id)
            if grade.grader in labelled.get(trial.variant, ()):
                cell = cell_name(trial.variant, grade.grader, detail.get("expected"), detail.get("predicted"))
                groups[cell].append(trial.case_id)
                groups[row_name(grade.grader, detail.get("expected"))].append(trial.case_id)
            for claim in detail.get("claims", ()) if grade.grader in judges else ():
                if not claim["holds"]:
                    groups[_failures(claim["claim"])].append(trial.case_id)
    return {name: list(dict.fromkeys(ids)) for name, ids in groups.items()}


def tradeoffs(variants: list[Json]) -> list[Chart]:
    """A chart for each measure that tells two variants apart."""
    charts = []
    for measure in (wording.TRIAL_COST, wording.TOKENS, wording.LATENCY):
        known = [(x, v) for v in variants if v["score"] is not None and (x := measure.read(v)) is not None]
        if len({measure.show(x) for x, _ in known}) > 1:
            charts.append(Chart(measure.name, _series(variants, known), measure.show, log_x=True, ring="frontier"))
    return charts


def _series(variants: list[Json], known: list[tuple[float, Json]]) -> list[Series]:
    from evalrunner.llm.models import EFFORTS

    known = sorted(known, key=lambda item: EFFORTS.index(item[1]["effort"]) if item[1]["effort"] in EFFORTS else -1)
    best = frontier([(x, variant["score_bounds"][0]) for x, variant in known])  # a missing trial never helps
    lines: defaultdict[str, list[Point]] = defaultdict(list)
    for (x, variant), ringed in zip(known, best, strict=True):
        point = Point(x, variant["score"], variant["ci"], variant["effort"] or "", _title(variant), ringed)
        lines[_line_of(variant)].append(point)
    # Empty lines stay, so that a model has the same colour in every chart.
    return [Series(name, lines[name]) for name in dict.fromkeys(map(_line_of, variants))]


def _title(variant: Json) -> str:
    name = wording.variant_label(variant["id"])
    return f"{name} ({wording.bounds(variant)})" if wording.unscored(variant) else name


def _line_of(variant: Json) -> str:
    return wording.variant_label(variant["id"].removesuffix(f"/{variant['effort']}"))


def write_run_report(run: StoredRun, summary: Json) -> list[Step]:
    """Returns the next steps that the report gives."""
    steps = run_steps(run, summary)
    check_page(run.folder / "index.html", "run.html", "move that file, then run evalrunner report on this folder")
    keep_out_of_git(run.folder, RUN_FILES, [run.folder])
    of_comparison = write_comparisons(run, summary)
    if summary.get("comparison") and summary["comparison"]["outcome"] == summary["outcome"]:  # or a gate comes first
        steps = [*of_comparison, *steps]
    write_json(run.folder / "summary.json", summary)
    posted = to_post(summary)
    write_file(run.folder / "summary.md", summary_markdown(posted, steps, against_findings(posted)))
    write_file(run.folder / "junit.xml", junit(run, posted))
    write_file(run.folder / "results.csv", results_csv(run))
    if run.manifest.settings.harness:
        from evalrunner.report.scorecard import write_run_scorecards

        write_run_scorecards(run)
    _write_page(run, summary, steps)
    return steps


def report_run(run: StoredRun) -> tuple[Json, list[Step]]:
    """Brings the run's report up to date. Returns its summary, and the next steps that it gives."""
    if current := current_report(run):
        keep_out_of_git(run.folder, RUN_FILES, [run.folder])  # its case files may have been marked since
        return current
    summary = summarise(run)
    steps = write_run_report(run, summary)
    write_stamp(run, steps)
    return summary, steps


def refresh_run_page(run: StoredRun) -> None:
    """To show a new calibration or triage. A file that is not the run's page is left alone."""
    try:
        check_page(run.folder / "index.html", "run.html")
    except InputError:
        return
    summary = summarise(run)
    _write_page(run, summary, run_steps(run, summary))


def _write_page(run: StoredRun, summary: Json, steps: list[Step]) -> None:
    variants, best = summary["variants"], wording.leader(summary)
    columns = [
        Column(wording.variant_label(variant["id"]) if len(variants) > 1 else "", run, variant["id"])
        for variant in variants
    ]
    tables = breakdowns(run, variants)
    triaged = TRIAGE.read(run)
    write_page(
        run.folder / "index.html",
        "run.html",
        summary=summary,
        manifest=run.manifest,
        against=against_findings(summary),
        comparison_pages=[
            (wording.variant_label(each["b"]["variant"]), page_of(n))
            for n, each in enumerate(summary.get("against", {}).get("comparisons", ()))
        ],
        variants=variants,
        best=best,
        charts=tradeoffs(variants),
        metrics=wording.shown_metrics(variant["metrics"] for variant in variants),
        breakdowns={what: rows for what, rows in tables.items() if what != "grader"},  # graders are among the metrics
        weakest={what: row for what, rows in tables.items() if (row := weakest(rows))},
        steps=steps,
        calibration=CALIBRATION.read(run),
        triage=triaged,
        causes=triage,
        stage_name=stage_name,
        matrices=[matrix for v in sorted(variants, key=lambda v: v is not best) for matrix in matrices(v)],
        grid=Grid(run.folder, columns, run.cases, case_groups(run, summary) | triage.cause_groups(triaged), first={}),
    )
