"""Two runs, or two variants, before and after."""

from pathlib import Path
from typing import TYPE_CHECKING

from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.report.grid import Column, Grid
from evalrunner.report.pages import may_replace, write_page
from evalrunner.report.pull_request import comparison_markdown
from evalrunner.store import write_file, write_json

if TYPE_CHECKING:
    from evalrunner.analysis import Side


def write_comparison(a: "Side", b: "Side", comparison: Json, folder: Path) -> None:
    """The folder stands alone: it can be uploaded without the runs."""
    if not may_replace(folder / "index.html", "Comparison"):
        cause = "it holds an index.html that is not a comparison's"
        raise InputError(Problem(str(folder), cause, "choose a folder of its own for --out"))
    write_json(folder / "comparison.json", comparison)
    write_file(folder / "summary.md", comparison_markdown(comparison))
    for side in (a, b):
        for attachment in (side.run.folder / "attachments").glob("*"):  # named by content, so they cannot clash
            if attachment.is_file() and not attachment.is_symlink():
                write_file(folder / "attachments" / attachment.name, attachment.read_bytes())
    in_a = {case.id for case in a.run.cases}
    columns = [Column("Before", a.run, a.variant), Column("After", b.run, b.variant)]
    changed = {name: comparison[name] for name in ("broken", "fixed")}
    grid = Grid(folder, columns, [case for case in b.run.cases if case.id in in_a], groups={}, first=changed)
    tags = sorted(comparison["by_tag"].items(), key=lambda item: item[1]["difference"] or 0)
    write_page(folder / "index.html", "comparison.html", comparison=comparison, tags=tags, grid=grid)
