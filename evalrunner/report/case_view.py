"""A case as HTML: its row in the grid, and its view with every trial. See transcript.py for the conventions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from evalrunner.records import Case, Json, Transcript, Trial, as_text
from evalrunner.report.conversation import Context, conversation, fold, value_box
from evalrunner.report.text import clip, html
from evalrunner.report.transcript import OUTCOMES, expected_html, outcome_of, tone_of, trial_html

_LINK_ENDS = {
    outcome: f"' class='mark {tone_of(outcome)}' title='{words}'>{sign}</a>"
    for outcome, (sign, words) in OUTCOMES.items()
}


class Cell(NamedTuple):
    """One column's repeats of one case."""

    label: str  # HTML
    trials: Sequence[Trial | None]
    transcripts: Sequence[Transcript | None]
    context: Context

    def telling(self) -> int:
        """The repeat to show first: one that did not pass, if there is one."""
        for repeat, trial in enumerate(self.trials):
            if not (trial and trial.passed):
                return repeat
        return 0


def row_html(case: Case, anchor: str, cells: Sequence[Cell], *, with_expected: bool) -> str:
    tags = f" <small>{html(', '.join(case.tags))}</small>" if case.tags else ""
    row = f"<tr><th><a href='#{anchor}'>{html(case.id)}</a>{tags}<p>{html(clip(_question(case.input), 200))}</p>"
    if with_expected:
        row += f"<td data-label='Expected'><p>{html(clip(as_text(case.expected), 100))}</p>"
    for column, cell in enumerate(cells, 1):
        row += f"<td data-label='{cell.label}'>" if cell.label else "<td>"
        for repeat, trial in enumerate(cell.trials, 1):
            row += f"<a href='#{anchor}&amp;trial={column}.{repeat}{_LINK_ENDS[outcome_of(trial)]}"
        shown = cell.transcripts[cell.telling()]
        row += f"<p>{html(clip(shown.error or as_text(shown.output), 100))}</p>" if shown else ""
    return row


def case_html(case: Case, anchor: str, cells: Sequence[Cell], recorded: frozenset[str]) -> str:
    """`recorded` names the vars that hold the app's own output, which the trials show."""
    expected, columns = expected_html(case), ""
    for column, cell in enumerate(cells, 1):
        columns += f"<div><h3>{cell.label}</h3>" if cell.label else "<div>"
        opened, several = cell.telling(), len(cell.trials) > 1
        for repeat, trial in enumerate(cell.trials):
            attributes = f"id='{anchor}&amp;trial={column}.{repeat + 1}'{' open' if repeat == opened else ''}"
            label = f"repeat {repeat + 1}" if several else ""
            columns += trial_html(expected, trial, cell.transcripts[repeat], cell.context, label, attributes)
        columns += "</div>"
    about = _about(case, recorded)
    return f"<article id='{anchor}'><h2>{html(case.id)}</h2>{about}<div class='columns'>{columns}</div></article>"


def _question(given: Any) -> str:
    if not (messages := _messages(given)):
        return as_text(given)
    from evalrunner.cases import message_text

    return next(filter(None, (message_text(turn) for turn in reversed(messages) if turn["role"] == "user")), "")


def _messages(given: Any) -> list[Json]:
    """Empty unless the input is a conversation."""
    if not isinstance(given, list):
        return []
    from evalrunner.cases import is_conversation, to_anthropic  # here, since every command imports this module

    return to_anthropic(given) if is_conversation(given) else []


def _about(case: Case, recorded: frozenset[str]) -> str:
    about = f"<p class='facts'>{html(', '.join(filter(None, (*case.tags, case.source, case.place))))}</p>"
    if case.reason:
        about += f"<p>{html(case.reason)}</p>"
    if messages := _messages(case.input):
        about += fold("Input", conversation(messages, Context()), is_open=len(messages) <= 3)
    elif case.input is not None:
        about += f"<h4>Input</h4>{value_box(case.input)}"
    if case.attachments:
        about += f"<p class='facts'>Attached: {html(', '.join(case.attachments))}</p>"
    if others := {name: value for name, value in case.vars.items() if name not in recorded}:
        about += fold("Other columns", value_box(others))
    return about
