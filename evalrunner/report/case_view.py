"""A case as HTML: its row in the grid, and its view with every trial. See transcript.py for the conventions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from evalrunner.english import in_one_line
from evalrunner.records import Case, Transcript, Trial, as_text
from evalrunner.report.bidi import isolated, sentence
from evalrunner.report.case_display import CaseDisplay, messages_in
from evalrunner.report.conversation import Context
from evalrunner.report.text import clip, html, percent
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


def row_html(case: Case, anchor: str, cells: Sequence[Cell], *, with_expected: bool, with_scores: bool) -> str:
    tags = f" <span>{', '.join(map(isolated, case.tags))}</span>" if case.tags else ""
    row = f"<tr><th><a href='#{anchor}'>{html(case.id)}</a>{tags}<p>{html(clip(_question(case.input), 200))}</p>"
    if with_expected:
        row += f"<td data-label='Expected'><p>{html(clip(as_text(case.expected), 100))}</p>"
    for column, cell in enumerate(cells, 1):
        row += f"<td data-label='{cell.label}'>" if cell.label else "<td>"
        for repeat, trial in enumerate(cell.trials, 1):
            row += f"<a href='#{anchor}&amp;trial={column}.{repeat}{_LINK_ENDS[outcome_of(trial)]}"
        if with_scores and (scores := [trial.score for trial in cell.trials if trial and trial.score is not None]):
            row += f"<b class='score'>{percent(sum(scores) / len(scores))}</b>"
        shown = cell.transcripts[cell.telling()]
        if shown:
            row += f"<p>{html(clip(in_one_line(shown.error) if shown.error else as_text(shown.output), 100))}</p>"
    return row


def case_html(case: Case, anchor: str, cells: Sequence[Cell], display: CaseDisplay) -> str:
    expected, columns = expected_html(case), ""
    for column, cell in enumerate(cells, 1):
        columns += f"<div><h3>{cell.label}</h3>" if cell.label else "<div>"
        opened, several = cell.telling(), len(cell.trials) > 1
        for repeat, trial in enumerate(cell.trials):
            attributes = f"id='{anchor}&amp;trial={column}.{repeat + 1}'{' open' if repeat == opened else ''}"
            label = f"repeat {repeat + 1}" if several else ""
            columns += trial_html(expected, trial, cell.transcripts[repeat], cell.context, label, attributes)
        columns += "</div>"
    about = _about(case) + str(display.show(case, (each for cell in cells for each in cell.transcripts)))
    return f"<article id='{anchor}'>{about}<div class='columns'>{columns}</div></article>"


def _question(given: Any) -> str:
    if not (messages := messages_in(given)):
        return as_text(given)
    from evalrunner.cases import message_text

    return next(filter(None, (message_text(turn) for turn in reversed(messages) if turn["role"] == "user")), "")


def _about(case: Case) -> str:
    tags = f"<span>{', '.join(map(isolated, case.tags))}</span>" if case.tags else ""
    facts = ", ".join(filter(None, (tags, isolated(case.source or ""), isolated(case.place))))
    about = f"<h2><span>{html(case.id)}</span></h2><p class='facts'>{facts}</p>"
    return about + f"<p>{sentence(case.reason)}</p>" if case.reason else about
