"""The index of a reports folder: each eval's score over time, its runs and its climbs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from evalrunner.errors import InputError
from evalrunner.records import Json
from evalrunner.report.charts import Chart, Point, Series
from evalrunner.report.pages import may_replace, write_page
from evalrunner.report.text import moment
from evalrunner.store import read_json

CHARTED = 30  # latest runs


# Only the fields that the index shows. Reading them by type is quick, and tells a damaged file from a sound one.
@dataclass(frozen=True)
class _Trials:
    planned: int
    graded: int


@dataclass(frozen=True)
class _Variant:
    id: str
    score: float | None
    ci: tuple[float, float] | None
    trials: _Trials
    cost_usd: float | None


@dataclass(frozen=True)
class _Run:
    name: str
    created_at: str
    eval_version: str
    cases: int
    variants: list[_Variant]
    outcome: str
    selection: Json = field(default_factory=dict)
    number: int = 0  # among its eval's runs, by time
    link: str = ""


@dataclass(frozen=True)
class _Gain:
    difference: float | None = None
    ci: tuple[float, float] | None = None


@dataclass(frozen=True)
class _Climb:
    verdict: str
    verdict_reason: str = ""
    gain: _Gain | None = None
    cost_usd: float | None = None
    link: str = ""
    folder: str = ""


def write_index(reports_folder: Path) -> None:
    """An index.html that something else wrote is left alone."""
    path = reports_folder / "index.html"
    if not may_replace(path, "Index"):
        return
    found = list(_entries(reports_folder))
    evals: defaultdict[str, list[_Run]] = defaultdict(list)
    for run in sorted((e for e in found if isinstance(e, _Run)), key=lambda run: run.created_at):
        evals[run.name].append(replace(run, number=len(evals[run.name]) + 1))
    latest_first = sorted(evals.items(), key=lambda item: item[1][-1].created_at, reverse=True)
    histories = [(name, runs[::-1], _history(runs)) for name, runs in latest_first]
    write_page(path, "index.html", evals=histories, climbs=[e for e in reversed(found) if isinstance(e, _Climb)])


def _entries(root: Path) -> Iterator[_Run | _Climb]:
    """From FOLDER and NAME/FOLDER. What is inside a climb belongs to the climb's own page."""
    for path in sorted([*root.glob("*/summary.json"), *root.glob("*/*/summary.json")]):
        folder = path.parent.relative_to(root).as_posix()
        link = quote(f"{folder}/index.html", errors="surrogateescape")
        try:
            if path.with_name("split.json").exists():
                yield replace(read_json(path, _Climb), link=link, folder=folder)
            elif not path.parent.with_name("split.json").exists():
                yield replace(read_json(path, _Run), link=link)
        except InputError:
            continue


def _history(runs: list[_Run]) -> Chart | None:
    """A line is broken wherever the eval, or the choice of its cases, changed: those scores do not compare."""
    lines: defaultdict[str, list[Point]] = defaultdict(list)
    last: dict[str, object] = {}
    for run in runs[-CHARTED:]:
        measured = run.eval_version, run.cases, run.selection
        title = f"{moment(run.created_at)}, version {run.eval_version[:8]}"
        for variant in run.variants:
            if variant.score is not None and 0 <= variant.score <= 1:
                changed, last[variant.id] = last.get(variant.id) != measured, measured
                point = Point(run.number, variant.score, variant.ci, title=title, starts_line=changed, href=run.link)
                lines[variant.id].append(point)
    series = [Series(name if len(lines) > 1 else "", points) for name, points in lines.items()]
    return Chart("Run", series, whole_x=True) if len(runs) > 1 and series else None
