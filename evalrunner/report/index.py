"""The index of a reports folder: each eval's score over time, its runs and its climbs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import msgspec

from evalrunner.errors import InputError
from evalrunner.records import Json
from evalrunner.report import wording
from evalrunner.report.charts import Chart, Point, Series
from evalrunner.report.pages import check_page, write_page
from evalrunner.report.text import moment
from evalrunner.store import read_json
from evalrunner.store.retention import keep_file_out_of_git
from evalrunner.store.runs import MANIFEST

CHARTED = 30  # latest runs
ASIDE = "Marked, so not on the line"


# Only the fields that the index shows. Reading them by type is quick, and tells a damaged file from a sound one.
@dataclass(frozen=True)
class _Trials:
    planned: int
    graded: int
    crashed: int = 0


@dataclass(frozen=True)
class _Variant:
    id: str
    score: float | None
    ci: tuple[float, float] | None
    score_bounds: tuple[float, float]
    trials: _Trials
    cost_usd: float | None


@dataclass(frozen=True)
class _Run:
    name: str
    created_at: str
    eval_version: str
    cases: int
    total_cases: int
    variants: list[_Variant]
    outcome: str
    selection: Json = field(default_factory=dict)
    retried_crashed: int = 0
    regraded_from: str | None = None
    answered_at: str = ""  # for a regrade, when the run that it comes from was made
    number: int = 0  # among its eval's runs, by time; a regrade shares that of its source
    link: str = ""

    @cached_property
    def marks(self) -> dict[str, str]:
        return wording.marks(msgspec.to_builtins(self))


@dataclass(frozen=True)
class _Origin:
    """From run.json, since the summaries of older runs do not say."""

    created_at: str
    regraded_from: str | None = None


@dataclass(frozen=True)
class _Gain:
    difference: float | None = None
    ci: tuple[float, float] | None = None
    errors: int = 0  # unscored trials, which `difference` counts against the change
    better_only_by_crashes: bool = False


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
    try:
        check_page(path, "index.html")
    except InputError:
        return
    summaries = sorted([*reports_folder.glob("*/summary.json"), *reports_folder.glob("*/*/summary.json")])
    found = list(_entries(reports_folder, summaries))
    evals = _by_eval(entry for entry in found if isinstance(entry, _Run))
    latest_first = sorted(evals.items(), key=lambda item: max(run.created_at for run in item[1]), reverse=True)
    histories = [(name, runs[::-1], _history(runs)) for name, runs in latest_first]
    climbs = [entry for entry in reversed(found) if isinstance(entry, _Climb)]
    keep_file_out_of_git(path, summaries)
    write_page(path, "index.html", evals=histories, climbs=climbs, aside=ASIDE)


def _entries(root: Path, summaries: list[Path]) -> Iterator[_Run | _Climb]:
    """What is inside a climb belongs to the climb's own page."""
    for path in summaries:
        folder = path.parent.relative_to(root).as_posix()
        link = quote(f"{folder}/index.html", errors="surrogateescape")
        try:
            if path.with_name("split.json").exists():
                yield replace(read_json(path, _Climb), link=link, folder=folder)
            elif not path.parent.with_name("split.json").exists():
                run = read_json(path, _Run)
                origins = _origins(path.parent) or [_Origin(run.created_at, run.regraded_from)]
                yield replace(
                    run, link=link, regraded_from=origins[0].regraded_from, answered_at=origins[-1].created_at
                )
        except InputError:
            continue


def _origins(folder: Path) -> list[_Origin]:
    """The run, the one that it regrades, and so on, as far as they can still be read."""
    found: dict[Path, _Origin] = {}
    with suppress(InputError):
        while (folder := folder.resolve()) not in found:
            found[folder] = read_json(folder / MANIFEST, _Origin)
            folder /= found[folder].regraded_from or ""
    return list(found.values())


def _by_eval(runs: Iterable[_Run]) -> dict[str, list[_Run]]:
    """Oldest answers first."""
    evals: defaultdict[str, list[_Run]] = defaultdict(list)
    numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: (run.answered_at, run.created_at)):
        taken = numbers[run.name]
        evals[run.name].append(replace(run, number=taken.setdefault(run.answered_at, len(taken) + 1)))
    return evals


def _history(runs: list[_Run]) -> Chart | None:
    """A line joins only whole, ordinary runs, and breaks where the eval changed: other scores do not compare."""
    lines: defaultdict[str, list[Point]] = defaultdict(list)
    aside: list[Point] = []
    versions: dict[str, str] = {}
    for run in runs[-CHARTED:]:
        title = f"{moment(run.created_at)}, version {run.eval_version[:8]}"
        for variant in run.variants:
            if variant.score is None or not 0 <= variant.score <= 1:
                continue
            if run.marks:
                named = title if variant.id == "default" else f"{title}, {variant.id}"
                why = "; ".join(run.marks.values())
                aside.append(Point(run.number, variant.score, title=f"{named} ({why})", href=run.link))
                continue
            changed, versions[variant.id] = versions.get(variant.id) != run.eval_version, run.eval_version
            point = Point(run.number, variant.score, variant.ci, title=title, starts_line=changed, href=run.link)
            lines[variant.id].append(point)
    series = [Series(name if len(lines) > 1 else "", points) for name, points in lines.items()]
    if aside:
        series.append(Series(ASIDE, aside, joined=False))
    return Chart("Run", series, whole_x=True) if len(runs) > 1 and series else None
