"""A trial's workspace, restored from its stored changes so that a run and a regrade see the same files."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from evalrunner.errors import GraderError
from evalrunner.graders.base import Job, Tools, verdict
from evalrunner.graders.extract import OutputForm
from evalrunner.graders.text import Contains, Regex
from evalrunner.process import ProcessError, Workspace, WorkspaceSpec, open_workspace
from evalrunner.records import Case, Grade, Reply

_A_FILE = OutputForm(is_a_file=True)


def has_workspace(tools: Tools, case: Case) -> bool:
    return tools.settings.get("workspace") is not None or case.workspace is not None


@asynccontextmanager
async def restored(job: Job, *, with_hidden: bool = True) -> AsyncIterator[Workspace]:
    """A fresh copy, as the app left it."""
    tools = job.tools
    spec = WorkspaceSpec.of(tools.settings.get("workspace"), job.case.workspace, tools.folder, tools.private)
    if spec is None or job.transcript.changes is None:
        raise GraderError("the trial had no workspace")
    try:
        async with open_workspace(spec, job.transcript.changes, grading=with_hidden) as workspace:
            yield workspace
    except ProcessError as error:
        raise GraderError(str(error)) from error


@dataclass(frozen=True, kw_only=True)
class File:
    """Passes when the workspace has the file, with this content; or, with `exists: false`, lacks it."""

    path: str
    exists: bool = True
    contains: str | None = None
    regex: str | None = None

    @property
    def reads_content(self) -> bool:
        return self.contains is not None or self.regex is not None

    @property
    def _content_graders(self) -> list[Contains | Regex]:
        given = ((Contains, self.contains), (Regex, self.regex))
        return [kind(value=value, form=_A_FILE) for kind, value in given if value is not None]

    async def check(self, tools: Tools, cases: Sequence[Case]) -> None:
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
