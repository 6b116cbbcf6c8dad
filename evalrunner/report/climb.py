"""A climb's page, its Markdown and its lines in the terminal, from summary.json and the runs that it names."""

from pathlib import Path

from evalrunner.english import count
from evalrunner.records import Json
from evalrunner.report.climb_charts import climb_charts
from evalrunner.report.climb_text import CAUSES, DECISIONS, climb_markdown, fate, latest_triage, sides_table, verdict
from evalrunner.report.grid import Column, Grid
from evalrunner.report.pages import write_page
from evalrunner.report.terminal import print_line, print_table
from evalrunner.report.text import dollars
from evalrunner.store import open_run, read_json, write_file


def write_climb_report(folder: Path) -> None:
    summary = read_json(folder / "summary.json", dict)
    write_file(folder / "summary.md", climb_markdown(summary))
    write_page(
        folder / "index.html",
        "climb.html",
        summary=summary,
        verdict=verdict(summary),
        fate=fate(summary),
        charts=climb_charts(summary),
        triage=latest_triage(summary),
        causes=CAUSES,
        decisions=DECISIONS,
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
    label, _, rest = summary["headline"].partition(": ")
    print_line(rest, f"\n{label}:", verdict(summary)[1])
    for line in (*summary["caveats"], fate(summary)):
        print_line(line)
    if suspects := [finding for finding in latest_triage(summary) if finding["cause"] != "real_failure"]:
        print_line(f"The triage doubts {count(len(suspects), 'train failure')}; the report lists them for you to fix.")
