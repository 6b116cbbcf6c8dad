"""The index of a reports folder: each eval's score over time, its runs and its climbs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict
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
from evalrunner.store.runs import MANIFEST, SUITE

CHARTED = 30  # latest runs


# Only the fields that the index shows. Reading them by type is quick, and tells a damaged file from a sound one.
@dataclass(frozen=True)
class _Trials:
    planned: int
    graded: int
    crashed: int = 0


class _Metric(TypedDict):
    value: float | None
    ci: tuple[float, float] | None
    cases: int
    grader: str
    is_share: bool
    is_the_score: bool


@dataclass(frozen=True)
class _VariantScore:
    id: str
    score: float | None
    ci: tuple[float, float] | None
    score_bounds: tuple[float, float]
    trials: _Trials
    cost_usd: float | None
    metrics: dict[str, _Metric] = field(default_factory=dict)


@dataclass(frozen=True)
class _Run:
    name: str
    created_at: str
    eval_version: str
    cases: int
    total_cases: int
    variants: list[_VariantScore]
    outcome: str
    selection: Json = field(default_factory=dict)
    retried_crashed: int = 0
    regraded_from: str | None = None
    answered_at: str = ""  # for a regrade, when the run that it comes from was made
    number: int = 0  # among its eval's runs, by time; a regrade shares that of its source
    link: str = ""
    grading: dict[str, tuple[int, str | None]] = field(default_factory=dict)  # by variant: rules and `app.answer`
    breaks: dict[str, str] = field(default_factory=dict)  # by variant: why its line does not go on from the last run

    @cached_property
    def marks(self) -> dict[str, str]:
        return wording.marks(msgspec.to_builtins(self))


@dataclass(frozen=True)
class _GradingRules:
    grading_rules: int = 1


@dataclass(frozen=True)
class _VariantApp:
    id: str
    app: Json


@dataclass(frozen=True)
class _ManifestPart:
    """From run.json, since summaries do not say."""

    created_at: str
    regraded_from: str | None = None
    config: _GradingRules = _GradingRules()
    variants: tuple[_VariantApp, ...] = ()


@dataclass(frozen=True)
class _Gain:
    difference: float | None = None
    ci: tuple[float, float] | None = None
    errors: int | None = None  # the first release did not store it
    better_only_by_crashes: bool = False


@dataclass(frozen=True)
class _Unscored:
    unscored: int = 0


@dataclass(frozen=True)
class _Climb:
    verdict: str
    verdict_reason: str = ""
    gain: _Gain = _Gain()
    baseline: _Unscored = _Unscored()
    best: _Unscored = _Unscored()
    objective: Json = field(default_factory=dict)
    ratio: dict[str, float | list[float | None] | None] | None = None
    cost_usd: float | None = None
    link: str = ""
    folder: str = ""

    @property
    def errors(self) -> int:
        """The unscored trials that the gain counts against the change."""
        return self.baseline.unscored + self.best.unscored if self.gain.errors is None else self.gain.errors

    @property
    def saving(self) -> str:
        ratio = (self.ratio or {}).get("value")
        return f"{ratio:.2f}x the {self.objective.get('minimize')}" if isinstance(ratio, float) else ""


def write_index(reports_folder: Path) -> None:
    """An index.html that something else wrote is left alone."""
    path = reports_folder / "index.html"
    try:
        check_page(path, "index.html")
    except InputError:
        return
    in_suites = (path for suite in reports_folder.glob(f"*/*/{SUITE}") for path in suite.parent.glob("*/summary.json"))
    summaries = sorted([*reports_folder.glob("*/summary.json"), *reports_folder.glob("*/*/summary.json"), *in_suites])
    found = list(_entries(reports_folder, summaries))
    evals = _by_eval(entry for entry in found if isinstance(entry, _Run))
    latest_first = sorted(evals.items(), key=lambda item: max(run.created_at for run in item[1]), reverse=True)
    histories = [(name, runs[::-1], _history(runs)) for name, runs in latest_first]
    climbs = [entry for entry in reversed(found) if isinstance(entry, _Climb)]
    keep_file_out_of_git(path, summaries)
    write_page(path, "index.html", evals=histories, climbs=climbs)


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
                origins = _manifests(path.parent) or [_ManifestPart(run.created_at, run.regraded_from)]
                own, first = origins[0], origins[-1]
                grading = {each.id: (own.config.grading_rules, each.app.get("answer")) for each in own.variants}
                yield replace(
                    run, link=link, regraded_from=own.regraded_from, answered_at=first.created_at, grading=grading
                )
        except InputError:
            continue


def _manifests(folder: Path) -> list[_ManifestPart]:
    """The run, the one that it regrades, and so on, as far as they can still be read."""
    found: dict[Path, _ManifestPart] = {}
    with suppress(InputError):
        while (folder := folder.resolve()) not in found:
            found[folder] = read_json(folder / MANIFEST, _ManifestPart)
            folder /= found[folder].regraded_from or ""
    return list(found.values())


def _by_eval(runs: Iterable[_Run]) -> dict[str, list[_Run]]:
    """Oldest answers first."""
    evals: defaultdict[str, list[_Run]] = defaultdict(list)
    numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: (run.answered_at, run.created_at)):
        taken = numbers[run.name]
        evals[run.name].append(replace(run, number=taken.setdefault(run.answered_at, len(taken) + 1)))
    return {name: list(_with_breaks(runs)) for name, runs in evals.items()}


def _with_breaks(runs: list[_Run]) -> Iterator[_Run]:
    """Scores compare only if the same cases were graded in the same way."""
    causes = ("the eval changed", "evalrunner's grading rules changed", "app.answer changed")
    last: dict[str, tuple[object, ...]] = {}
    for run in runs:
        breaks = {}
        for variant in () if run.marks else run.variants:
            now = (run.eval_version, *run.grading.get(variant.id, (None, None)))
            changes = [cause for cause, a, b in zip(causes, last.get(variant.id, now), now, strict=True) if a != b]
            last[variant.id] = now
            if changes:
                breaks[variant.id] = changes[0]
        yield replace(run, breaks=breaks)


def _history(runs: list[_Run]) -> Chart | None:
    """A line joins only whole, ordinary runs whose scores compare."""
    lines: defaultdict[str, list[Point]] = defaultdict(list)
    for run in runs[-CHARTED:]:
        title = f"{moment(run.created_at)}, version {run.eval_version[:8]}"
        for variant in run.variants:
            if variant.score is None or not 0 <= variant.score <= 1:
                continue
            point = Point(run.number, variant.score, variant.ci, title=title, href=run.link)
            if run.marks:
                point = replace(point, ci=None, hollow=True, title=f"{title} ({'; '.join(run.marks.values())})")
            lines[variant.id].append(replace(point, starts_line=variant.id in run.breaks))
    series = [Series(wording.variant_label(name) if len(lines) > 1 else "", points) for name, points in lines.items()]
    hollow = "Not comparable, so not on the line" * any(point.hollow for points in lines.values() for point in points)
    return Chart("Run", series, whole_x=True, hollow=hollow) if len(runs) > 1 and series else None
