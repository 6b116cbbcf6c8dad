"""A harness's scorecard, on a page and in the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from evalrunner.harness.components import OK_FROM, Counted, Rate, Stability
from evalrunner.harness.events import BadLine, Event, place
from evalrunner.harness.scorecard import (
    COMPONENTS,
    DEFAULT_WEIGHTS,
    Scorecard,
    ScoredFiles,
    limits,
    score_variants,
    stability_json,
)
from evalrunner.records import Json, as_text
from evalrunner.report.charts import Chart, Point, Series
from evalrunner.report.next_steps import Step, repeat_command
from evalrunner.report.pages import write_page
from evalrunner.report.terminal import print_line, print_table
from evalrunner.report.text import clip, percent, printable
from evalrunner.report.wording import STATUSES, first_fix, headline, score, short, status
from evalrunner.store import SECRETS, StoredRun
from evalrunner.wording import count

RUN_PAGE = "harness.html"  # scorecard_pieces.html links to it
# These keep a page small whatever the size of the log. The page says where they cut.
MISSES_SHOWN, HITS_SHOWN, EVENTS_A_SUBJECT, GROUPS_IN_FULL, GROUPS_IN_TREND = 20, 5, 20, 12, 60
LONGEST_AXIS_LABEL = 9


@dataclass(frozen=True)
class _Section:
    """One scorecard on the page."""

    anchor: str
    name: str
    card: Scorecard
    figures: Json


@dataclass(frozen=True)
class _LogLine:
    """One line of the log on the page."""

    kind: str = ""
    subject: str = ""
    facts: str = ""
    small_print: str = ""


def scorecard_steps(scored: ScoredFiles, folder: Path) -> list[Step]:
    """The command scores the same files in the same way."""
    command: list[str | Path] = ["evalrunner", "harness", *scored.paths, "--out", folder]
    command += ["--since", scored.since.isoformat()] if scored.since else []
    command += ["--weights", scored.weights_file] if scored.weights_file else []
    if fix := first_fix(scored.whole.to_json()):
        return [Step(f"{fix}. Then run the harness again, and compare its runs", [*command, "--by", "run_id"])]
    return [Step("To keep this score, add a gate to CI", [*command, "--min-score", str(OK_FROM)])]


def write_scorecard(scored: ScoredFiles, folder: Path, steps: list[Step]) -> Path:
    groups = _sections(scored.groups)
    whole = _Section("all", "Whole log" if groups else "Scorecard", scored.whole, scored.whole.to_json())
    _write(
        folder / "index.html",
        scored.whole.stability,
        title=clip(", ".join(path.name for path in scored.paths), 100),
        about=_about(scored),
        whole=whole,
        by=scored.by,
        groups=groups,
        detailed=groups[-GROUPS_IN_FULL:],
        trend=_trend(scored.by, groups),
        numbered=_is_numbered(scored.by, groups),
        steps=steps,
        limits=limits(scored.whole.weights),
    )
    return folder / "index.html"


def write_run_scorecards(run: StoredRun) -> None:
    """The page that a run's own page links to, with the events behind each variant's scorecard."""
    cards, stability = score_variants(run)
    groups = _sections(cards)
    about = "Each trial has a log of its own, so an event's place is its case and line."
    fixes = [f"{group.name}: {fix}" for group in groups if (fix := first_fix(group.figures))]
    steps = [*map(Step, fixes), Step("After a change, run the eval again", repeat_command(run))]
    context = {"title": run.manifest.name, "about": about, "limits": limits(DEFAULT_WEIGHTS), "steps": steps}
    _write(run.folder / RUN_PAGE, stability, whole=None, by="variant", groups=groups, detailed=groups, **context)


def _write(path: Path, stability: Stability, **context: object) -> None:
    stable = {"stability": stability, "stability_figures": stability_json(stability)}
    write_page(path, "scorecard.html", behind=_behind, **stable, **context)


def _sections(cards: dict[str, Scorecard]) -> list[_Section]:
    return [_Section(f"group-{n}", name, card, card.to_json()) for n, (name, card) in enumerate(cards.items(), 1)]


def _about(scored: ScoredFiles) -> str:
    since = f" since {scored.since.isoformat()}" if scored.since else ""
    weights = f"custom weights from {scored.weights_file}" if scored.weights_file else "default weights"
    return f"{count(scored.whole.event_count, 'event')}{since}, {weights}"


def _is_numbered(by: str | None, groups: Sequence[_Section]) -> bool:
    """Long run ids do not fit on an axis, so the table numbers them."""
    return by == "run_id" and any(len(group.name) > LONGEST_AXIS_LABEL for group in groups)


def _trend(by: str | None, groups: Sequence[_Section]) -> Chart | None:
    if by not in ("week", "run_id") or len(groups) < 2:
        return None
    numbered, shown = _is_numbered(by, groups), dict(list(enumerate(groups, 1))[-GROUPS_IN_TREND:])
    labels = {n: str(n) if numbered else group.name for n, group in shown.items()}

    def series(name: str, scores: dict[int, float | None]) -> Series:
        known = {n: value / 100 for n, value in scores.items() if value is not None}
        titles = {n: f"{name}, {clip(shown[n].name, 100)}" if numbered else name for n in known}
        return Series(name, [Point(n, known[n], title=titles[n], starts_line=n - 1 not in known) for n in known])

    lines = [series("overall", {n: group.figures["overall_score"] for n, group in shown.items()})]
    for name in COMPONENTS:
        lines.append(series(short(name), {n: group.figures["components"][name]["score"] for n, group in shown.items()}))
    drawn = [line for line in lines if line.points]
    title = "Week" if by == "week" else "Run"
    return Chart(title, drawn, lambda x: labels.get(round(x), ""), whole_x=True) if drawn else None


def _behind(rate: Rate) -> Iterator[tuple[bool, int, list[list[_LogLine]]]]:
    """For the misses and then the hits: which they are, their number, and rows for the first few."""
    for met, items, most in ((False, rate.misses, MISSES_SHOWN), (True, rate.hits, HITS_SHOWN)):
        if items:
            yield met, len(items), list(map(_rows, items[:most]))


def _rows(item: Counted) -> list[_LogLine]:
    if isinstance(item, BadLine):
        return [_LogLine("Invalid", item.cause, item.text, place(item))]
    if isinstance(item, Event):
        return [_row(item)]
    rows = list(map(_row, item[:EVENTS_A_SUBJECT]))
    left_out = len(item) - len(rows)
    return [*rows, _LogLine(small_print=f"and {count(left_out, 'later event')}")] if left_out else rows


def _row(event: Event) -> _LogLine:
    """Names are shown as they were logged, without the prefixes that keep trials apart."""
    origin = event.origin
    parent = event.parent_id and f"parent {event.parent_id.removeprefix(origin.id_prefix)}"
    details = (place(event), event.agent, event.ts, f"id {event.event_id.removeprefix(origin.id_prefix)}", parent)
    facts = as_text(event.evidence_ref) if event.evidence_ref else ""
    subject = event.subject_id.removeprefix(origin.subject_prefix)
    return _LogLine(event.event_type, subject, facts, " · ".join(filter(None, details)))


def print_scorecard(scored: ScoredFiles) -> None:
    figures = scored.whole.to_json()
    components = figures["components"]
    rows = [
        [name, score(part["score"]), f"{part['weight']:g}", percent(part["coverage"]), STATUSES[part["status"]][0]]
        for name, part in components.items()
    ]
    rows.append(["overall", score(figures["overall_score"]), "", "", status(figures)[0]])
    print_table(["Component", "Score", "Weight", "Coverage", "Status"], rows, title=_about(scored))
    if scored.groups:
        _print_groups(str(scored.by), scored.groups)
    findings = [f"{short(name)}: {finding}" for name, part in components.items() for finding in part["findings"]]
    rates = figures["stability"]["submetrics"] if figures["stability"] else {}
    stability = [
        f"{short(n)}: {score(r['value'])} ({r['numerator']:,} of {r['denominator']:,})" for n, r in rates.items()
    ]
    _print_list("Stability", stability)
    _print_list("Findings", figures["findings"] + findings)
    _print_list("Limits", limits(scored.whole.weights))
    words, tone = status(figures)
    print_line(headline(figures), f"\n{words}:", tone)


def _print_groups(by: str, cards: dict[str, Scorecard]) -> None:
    rows = [_group_row(name, cards[name].to_json()) for name in list(cards)[-GROUPS_IN_TREND:]]
    cut = f": the last {len(rows)} of {len(cards):,}" if len(rows) < len(cards) else ""
    print_table([by, "overall", *map(short, COMPONENTS), "unsafe allowed", "status"], rows, title=f"\nBy {by}{cut}")


def _group_row(name: str, figures: Json) -> list[str]:
    scores = [figures["overall_score"], *(part["score"] for part in figures["components"].values())]
    return [name, *map(score, scores), f"{figures['unsafe_actions']['allowed']:,}", status(figures)[0]]


def _print_list(title: str, lines: list[str]) -> None:
    if lines:
        click.echo("\n".join(["", title, *(f"- {printable(SECRETS.hide(line))}" for line in lines)]))
