"""Everything that is derived from one run."""

from evalrunner.records import Json
from evalrunner.report import wording
from evalrunner.report.breakdown import breakdowns, case_groups, weakest
from evalrunner.report.confusion import matrices
from evalrunner.report.export import results_csv
from evalrunner.report.grid import Column, Grid
from evalrunner.report.junit import junit
from evalrunner.report.next_steps import run_steps
from evalrunner.report.pages import check_page, write_page
from evalrunner.report.pull_request import summary_markdown
from evalrunner.report.tradeoffs import tradeoffs
from evalrunner.store import StoredRun, write_file, write_json
from evalrunner.store.retention import RUN_FILES, keep_out_of_git


def write_run_report(run: StoredRun, summary: Json) -> None:
    check_page(run.folder / "index.html", "run.html", "move that file, then run evalrunner report on this folder")
    keep_out_of_git(run.folder, RUN_FILES, [run.folder])
    write_json(run.folder / "summary.json", summary)
    write_file(run.folder / "summary.md", summary_markdown(summary, run_steps(run, summary)))
    write_file(run.folder / "junit.xml", junit(run, summary))
    write_file(run.folder / "results.csv", results_csv(run))
    if run.manifest.config.get("harness"):
        from evalrunner.report.scorecard import write_run_scorecards

        write_run_scorecards(run)
    _write_page(run, summary)


def _write_page(run: StoredRun, summary: Json) -> None:
    variants, best = summary["variants"], wording.leader(summary)
    columns = [Column(variant["id"] if len(variants) > 1 else "", run, variant["id"]) for variant in variants]
    tables = breakdowns(run, variants)
    write_page(
        run.folder / "index.html",
        "run.html",
        summary=summary,
        manifest=run.manifest,
        variants=variants,
        best=best,
        charts=tradeoffs(variants),
        breakdowns=tables,
        weakest={what: row for what, rows in tables.items() if (row := weakest(rows))},
        steps=run_steps(run, summary),
        matrices=[matrix for v in sorted(variants, key=lambda v: v is not best) for matrix in matrices(v)],
        grid=Grid(run.folder, columns, run.cases, case_groups(run, summary), first={}),
    )
