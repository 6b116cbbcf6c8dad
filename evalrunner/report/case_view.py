"""A case as HTML: what the app saw, its row in the grid, and its view with every trial.

See transcript.py for the rules on escaping.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from markupsafe import Markup

from evalrunner.apps import options_of
from evalrunner.errors import GraderError
from evalrunner.graders.base import WrongAnswer
from evalrunner.graders.extract import OutputForm
from evalrunner.records import Case, Json, Transcript, Trial, Variant, as_text
from evalrunner.report.text import clip, html, isolated, percent, sentence
from evalrunner.report.transcript import (
    LONG,
    OUTCOMES,
    RenderContext,
    attached_file,
    conversation,
    expected_html,
    fold,
    outcome_of,
    stored_files,
    titled,
    tone_of,
    trial_html,
    value_box,
)
from evalrunner.settings import Settings
from evalrunner.store import StoredRun
from evalrunner.wording import in_one_line

if TYPE_CHECKING:
    from evalrunner.config import Eval


@dataclass(frozen=True)
class CaseDisplay:
    """What is the same for every case on a page."""

    root: str  # from the page to the folder that holds the attachments: empty, or ending in a slash
    goal: str  # the simulated user's, as a template
    claims: Sequence[Json]  # that the eval's judges check in every case
    recorded: frozenset[str]  # columns that hold the app's own output
    eval_folder: Path | None = None  # set if there is no run, so that no trial shows the output or names the files

    @classmethod
    def of_run(cls, run: StoredRun, root: str = "") -> "CaseDisplay":
        settings = run.manifest.settings
        return cls(root, _goal(settings), _claims(settings.graders), _recorded(run.manifest.variants))

    @classmethod
    def of_eval(cls, evaluation: "Eval", page: Path) -> "CaseDisplay":
        settings, folder = evaluation.settings, evaluation.folder
        claims, recorded = _claims(settings.graders), _recorded(evaluation.variants)
        return cls(root_of(folder, page), _goal(settings), claims, recorded, folder)

    def show(self, case: Case, transcripts: Iterable[Transcript | None] = ()) -> Markup:
        """All but the id, tags and expected value. A run's copies of the attachments are found in `transcripts`."""
        return Markup("".join([part for _, part in self._parts(case, transcripts)]))

    def parts(self, case: Case, transcripts: Iterable[Transcript | None] = ()) -> dict[str, Markup]:
        """The same, by the name of the field. Columns are `vars.NAME`."""
        return {name: Markup(part) for name, part in self._parts(case, transcripts)}

    def _parts(self, case: Case, transcripts: Iterable[Transcript | None]) -> Iterator[tuple[str, str]]:
        if case.input is not None:
            yield "input", titled("Input", content(case.input))
        if case.attachments:
            yield "attachments", titled("Attached", self._attachments(case, transcripts))
        if case.turns:
            turns = [{"role": "user", "content": turn} for turn in case.turns]
            yield "turns", titled("Then the user says", conversation(turns, RenderContext()))
        if goal := self._goal_of(case):
            yield "goal", titled("The simulated user's goal", value_box(goal))
        for name, value in case.vars.items():
            if name not in self.recorded and not (goal and value == goal):
                yield f"vars.{name}", _column(isolated(name), value)
        for name, title in (("state", "State at the start"), ("workspace", "Workspace"), ("graders", "Own graders")):
            if value := getattr(case, name):
                yield name, fold(title, value_box(value))
        if claims := [*self.claims, *_claims(case.graders), *case.rubric]:
            yield "rubric", titled("Rubric", f"<ul class='claims'>{''.join(map(_claim, claims))}</ul>")
        if self.eval_folder:
            yield from self._recordings(case)

    def _goal_of(self, case: Case) -> str:
        if not self.goal:
            return ""
        from evalrunner.cases.cells import template_values
        from evalrunner.templates import TemplateError, render

        try:
            return render(self.goal, template_values(case.input, case.vars, ()))
        except TemplateError:  # a regraded run may hold cases that the goal was not written for
            return self.goal

    def _attachments(self, case: Case, transcripts: Iterable[Transcript | None]) -> str:
        files: list[tuple[str, str]]
        if self.eval_folder:
            from evalrunner.cases import check_attachment

            files = [(_address(Path(name)), check_attachment(self.eval_folder / name)) for name in case.attachments]
        else:
            copies = (stored_files(transcript.messages) for transcript in transcripts if transcript)
            files = next(filter(None, copies), [])
        shown = (attached_file(self.root + path, media_type) for path, media_type in files)
        figures = [
            f"<figure>{next(shown, '')}<figcaption><span>{isolated(name)}</span></figcaption></figure>"
            for name in case.attachments
        ]
        return f"<div class='files'>{''.join(figures)}</div>"

    def _recordings(self, case: Case) -> Iterator[tuple[str, str]]:
        rows = case.recordings or [case.vars]
        for name in sorted(self.recorded):
            titles = [f"Recorded {isolated(name)}{f', repeat {n + 1}' if rows[1:] else ''}" for n in range(len(rows))]
            found = [_column(title, row[name]) for title, row in zip(titles, rows, strict=True) if name in row]
            if found:
                yield f"vars.{name}", "".join(found)


def root_of(folder: Path, page: Path) -> str:
    """The address of `folder` as seen from `page`, ending in a slash."""
    folder, start = folder.resolve(), page.resolve().parent
    return (_address(Path(os.path.relpath(folder, start))) if folder.drive == start.drive else folder.as_uri()) + "/"


def content(value: Any) -> str:
    """A conversation as one, and anything else in a box."""
    messages = messages_in(value)
    return conversation(messages, RenderContext()) if messages else value_box(value)


def messages_in(value: Any) -> list[Json]:
    """Empty unless the value is a conversation."""
    if not isinstance(value, list):
        return []
    from evalrunner.cases import is_conversation, to_anthropic  # here, since every command imports this module

    return to_anthropic(value) if is_conversation(value) else []


def _address(path: Path) -> str:
    return quote(path.as_posix(), errors="surrogateescape")


def _goal(settings: Settings) -> str:
    return settings.user.goal if settings.user else ""


def _claims(graders: Iterable[Json]) -> list[Json]:
    return [claim for spec in graders for claim in spec.get("rubric", ())]


def _recorded(variants: Iterable[Variant]) -> frozenset[str]:
    return frozenset(name for variant in variants for name in options_of(variant.app).output_columns)


def _column(title: str, value: Any) -> str:
    body = content(value)
    return titled(title, body) if len(body) > LONG else f"<div class='titled column'><h4>{title}</h4>{body}</div>"


def _claim(claim: Json) -> str:
    required = " <small>required</small>" if claim.get("required") else ""
    return f"<li><span>{sentence(str(claim['claim']))}</span>{required}</li>"


_LINK_ENDS = {
    outcome: f"' class='mark {tone_of(outcome)}' title='{words}'>{sign}</a>"
    for outcome, (sign, words) in OUTCOMES.items()
}


class GridCell(NamedTuple):
    """One column's repeats of one case."""

    label: str  # HTML
    trials: Sequence[Trial | None]
    transcripts: Sequence[Transcript | None]
    context: RenderContext
    form: OutputForm

    def first_to_show(self) -> int:
        """The repeat to show first: one that did not pass, if there is one."""
        for repeat, trial in enumerate(self.trials):
            if not (trial and trial.passed):
                return repeat
        return 0


def _answer(output: Any, form: OutputForm) -> str:
    """A row has room only for the part that was graded."""
    try:
        return as_text(form.answer_in(output))
    except (WrongAnswer, GraderError):
        return as_text(output)


def row_html(case: Case, anchor: str, cells: Sequence[GridCell], *, with_expected: bool, with_scores: bool) -> str:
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
        shown = cell.transcripts[cell.first_to_show()]
        if shown:
            text = in_one_line(shown.error) if shown.error else _answer(shown.output, cell.form)
            row += f"<p>{html(clip(text, 100))}</p>"
    return row


def case_html(case: Case, anchor: str, cells: Sequence[GridCell], display: CaseDisplay) -> str:
    expected, columns = expected_html(case), ""
    for column, cell in enumerate(cells, 1):
        columns += f"<div><h3>{cell.label}</h3>" if cell.label else "<div>"
        opened, several = cell.first_to_show(), len(cell.trials) > 1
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
