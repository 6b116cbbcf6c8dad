"""A climb's page, its Markdown and its lines in the terminal, from summary.json and the runs that it names."""

from pathlib import Path

from evalrunner.english import count
from evalrunner.records import Json
from evalrunner.report import climb_text
from evalrunner.report.climb_charts import climb_charts
from evalrunner.report.climb_text import climb_markdown, fate, latest_triage, sides_note, sides_table, verdict
from evalrunner.report.commands import Step
from evalrunner.report.grid import Column, Grid
from evalrunner.report.pages import check_page, write_page
from evalrunner.report.terminal import print_line, print_table
from evalrunner.report.text import dollars
from evalrunner.store import open_run, write_file
from evalrunner.store.retention import CLIMB_FILES, keep_out_of_git


def check_climb_folder(folder: Path) -> None:
    """Raises InputError if the report would replace a file that is not a climb's."""
    check_page(folder / "index.html", "climb.html")


def write_climb_report(folder: Path, summary: Json, steps: list[Step]) -> None:
    check_climb_folder(folder)
    keep_out_of_git(folder, CLIMB_FILES, [folder / summary["baseline"]["run"]])
    write_file(folder / "summary.md", climb_markdown(summary, steps))
    write_page(
        folder / "index.html",
        "climb.html",
        summary=summary,
        steps=steps,
        text=climb_text,
        charts=climb_charts(summary),
        triage=latest_triage(summary),
        grid=_before_and_after(folder, summary),
    )


def _before_and_after(folder: Path, summary: Json) -> Grid | None:
    paths = {"Before": summary["baseline"]["run"], "After": summary["best"]["run"]}
    if paths["Before"] == paths["After"]:
        return None
    runs = {label: open_run(folder / path) for label, path in paths.items()}
    columns = [Column(label, run, run.manifest.variants[0].id, f"{paths[label]}/") for label, run in runs.items()]
    changed = {name: summary["gain"][name] for name in ("broken", "fixed")}
    return Grid(folder, columns, runs["After"].cases, groups={}, first=changed)


def print_climb(summary: Json) -> None:
    spent = "" if summary["cost_usd"] is None else f", {dollars(summary['cost_usd'])}"
    print_line("")
    title = f"{summary['name']}: {count(len(summary['rounds']), 'round')}, {count(summary['trials'], 'trial')}{spent}"
    print_table(*sides_table(summary), title=title)
    if note := sides_note(summary):
        print_line(note)
    label, _, rest = summary["headline"].partition(": ")
    print_line(rest, f"\n{label}:", verdict(summary)[1])
    for line in (*summary["caveats"], fate(summary)):
        print_line(line)
    if suspects := [finding for finding in latest_triage(summary) if finding["cause"] != "real_failure"]:
        print_line(f"The triage doubts {count(len(suspects), 'train failure')}; the report lists them for you to fix.")
