"""Graders of what a trial left behind or used up: its end state, files, time and money.

A workspace is restored from its stored changes, so a run and a regrade see the same files.
"""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalrunner.context import RunContext
from evalrunner.documents import ConfigCursor
from evalrunner.errors import GraderError
from evalrunner.graders.base import Comparing, Job, cell_data, mismatch, show, verdict
from evalrunner.graders.extract import OutputForm
from evalrunner.graders.options import Draft, GraderOptions, Lack
from evalrunner.graders.text import Contains, Regex
from evalrunner.process import ProcessError, Workspace, open_workspace
from evalrunner.records import Case, Grade, Json, Reply
from evalrunner.settings import Settings


@dataclass(frozen=True, kw_only=True)
class State(Comparing):
    """Passes when the end state includes the value."""

    negate: bool = False

    looks_at = "end state"

    def check_apps(self, draft: Draft, cursor: ConfigCursor) -> None:
        if draft.apps and draft.apps_are_sound and not any(app.may_change_state for app in draft.apps):
            cursor.report("no tool of the app can change the state", "give a tool a `function` that takes `state`")

    def lack(self, case: Case, settings: Settings) -> Lack | None:
        if settings.state is None and case.state is None:
            return Lack("state", "add `state` to the eval or the case")
        return super().lack(case, settings)

    def check(self, case: Case) -> Any:
        return cell_data(self.needed(case))

    def grade(self, case: Case, reply: Reply) -> Grade:
        wanted = self.check(case)
        if reply.state is None:
            raise GraderError("the trial has no end state: set `state` in the eval or the case")
        if difference := mismatch(wanted, reply.state, "state"):
            return verdict(self.negate, difference)
        return verdict(not self.negate, f"the state {'must not match' if self.negate else 'matches'} {show(wanted)}")


@dataclass(frozen=True, kw_only=True)
class Latency(GraderOptions):
    max_s: float

    looks_at = "latency"

    def check(self, case: Case) -> None:
        """Any case will do."""

    def grade(self, case: Case, reply: Reply) -> Grade:
        if reply.latency_s is None:
            raise GraderError("the trial's latency is unknown")
        return verdict(reply.latency_s <= self.max_s, f"took {reply.latency_s:.3f} s; the limit is {self.max_s:g} s")


@dataclass(frozen=True, kw_only=True)
class Cost(GraderOptions):
    max_usd: float

    looks_at = "cost"

    def check(self, case: Case) -> None:
        """Any case will do."""

    def grade(self, case: Case, reply: Reply) -> Grade:
        if reply.cost_usd is None:
            raise GraderError("the trial's cost is unknown: add the model to `prices`, or have the app report it")
        return verdict(reply.cost_usd <= self.max_usd, f"cost ${reply.cost_usd:.6f}; the limit is ${self.max_usd:.6f}")


_A_FILE = OutputForm(is_a_file=True)


@asynccontextmanager
async def restored(job: Job, *, with_hidden: bool = True) -> AsyncIterator[Workspace]:
    """A fresh copy, as the app left it."""
    spec = job.context.workspace_of(job.case)
    if spec is None or job.transcript.changes is None:
        raise GraderError("the trial had no workspace")
    try:
        async with open_workspace(spec, job.transcript.changes, grading=with_hidden) as workspace:
            yield workspace
    except ProcessError as error:
        raise GraderError(str(error)) from error


@dataclass(frozen=True, kw_only=True)
class File(GraderOptions):
    """Passes when the workspace has the file, with this content; or, with `exists: false`, lacks it."""

    path: str
    exists: bool = True
    contains: str | None = None
    regex: str | None = None

    is_instant = False
    reads_workspace = True

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        cursor.at("path").inside_workspace(spec["path"])

    def lack(self, case: Case, settings: Settings) -> Lack | None:
        if settings.workspace is None and case.workspace is None:
            return Lack("workspace", "add `workspace` to the eval or the case")
        return None

    @property
    def reads_content(self) -> bool:
        return self.contains is not None or self.regex is not None

    @property
    def _content_graders(self) -> list[Contains | Regex]:
        given = ((Contains, self.contains), (Regex, self.regex))
        return [kind(value=value, form=_A_FILE) for kind, value in given if value is not None]

    async def check(self, context: RunContext, cases: Sequence[Case]) -> None:
        if self.reads_content and not self.exists:
            raise GraderError("a file that must not exist has no content to match")
        for grader in self._content_graders:
            grader.check(Case(""))

    async def grade(self, job: Job) -> Grade:
        async with restored(job, with_hidden=False) as workspace:
            content = workspace.read(self.path)
            place = Path(os.path.realpath(workspace.path / self.path))
            exists = content is not None or (place.is_relative_to(workspace.path) and os.path.exists(place))  # a folder
        if not (exists and self.reads_content):
            return verdict(exists == self.exists, f"{self.path} {'exists' if exists else 'does not exist'}")
        if (text := _text(content)) is None:
            return verdict(False, f"{self.path} is not a UTF-8 text file")
        return self.grade_text(text)

    def grade_text(self, text: str) -> Grade:
        grades = [grader.grade(Case(""), Reply(text)) for grader in self._content_graders]
        failed = [grade for grade in grades if not grade.passed]
        return verdict(not failed, f"{self.path}: " + "; ".join(grade.reason for grade in failed or grades))


def _text(content: bytes | None) -> str | None:
    try:
        return None if content is None else content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
