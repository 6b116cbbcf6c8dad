"""What an app is given, and what it fills in."""

import random
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from evalrunner.config import template_values, without_answers
from evalrunner.llm import Gateway
from evalrunner.process import Function, Workers, Workspace
from evalrunner.records import Case, Json, Reply, Usage


@dataclass(frozen=True)
class Context:
    """Shared by all the trials of a run."""

    folder: Path
    run_folder: Path
    settings: Json
    llm: Gateway
    workers: Workers
    extra_env: Mapping[str, str]
    resources: AsyncExitStack  # closed when the run ends

    @property
    def timeout_s(self) -> float:
        return float(self.settings["limits"]["timeout_s"])

    def function(self, spec: Json, app: Json, env: Mapping[str, str]) -> Function:
        """The function that `spec` names, set up as `app` says."""
        python = spec.get("python") or self.settings.get("python")
        return Function(spec["function"], self.folder, python, self.folder / app.get("cwd", "."), tuple(env.items()))


@dataclass(slots=True)
class Task:
    """What an app is given of a case. Its `expected`, `reason` and graders are not here."""

    name: str  # the same whenever this trial is run
    input: Any
    columns: Json  # all of them, for a template that names one outright and for the recorded app
    repeat: int
    turns: Sequence[str] = ()
    attachments: Sequence[Json] = ()  # content blocks
    files: Sequence[Path] = ()  # the same attachments, for programs
    workspace: Workspace | None = None
    trace: Path | None = None  # the harness log
    answer_columns: Collection[str] = ()  # those that graders compare with

    @property
    def vars(self) -> Json:
        """The columns that may be handed over wholesale."""
        return without_answers(self.columns, self.answer_columns)

    @property
    def values(self) -> Json:
        """For templates."""
        return template_values(self.input, self.columns, self.answer_columns)

    @property
    def environment(self) -> dict[str, str]:
        """For the user's processes."""
        return {"EVALRUNNER_REPEAT": str(self.repeat)} | ({"EVALRUNNER_TRACE": str(self.trace)} if self.trace else {})


@dataclass(slots=True)
class Exchange:
    """A trial so far. It outlives an error or a deadline, so that what was said and spent is still recorded."""

    state: Any = None
    messages: list[Json] = field(default_factory=list)
    messages_reported: bool = False  # whether `messages` shows what the app did, and not only what it answered
    continues: bool = False  # whether a user may answer back
    session: str = field(default_factory=lambda: random.randbytes(16).hex())  # for services that keep their own history
    output: Any = None
    whole_output: Any = None  # what the app gave, where `output` is only the text in it
    stop_reason: str | None = None
    user_cost_usd: float | None = 0.0
    log: str = ""  # what the user's code printed
    steps: list[Reply] = field(default_factory=list)  # a measurement for each call

    def record(self, step: Reply) -> None:
        self.steps.append(step)
        self.output, self.stop_reason = step.output, step.stop_reason

    @property
    def usage(self) -> Usage | None:
        known = [step.usage for step in self.steps if step.usage]
        return sum(known[1:], known[0]) if known else None


class App(Protocol):
    context: Context
    concurrency: int  # trials at once, unless the eval sets a limit

    async def check(self, cases: Sequence[Case]) -> list[str]:
        """Why it could not run these cases, found without calling it."""

    def opening(self, task: Task) -> list[Json]:
        """The messages that the conversation starts with."""

    async def answer(self, task: Task, exchange: Exchange) -> None:
        """Take the app's turn in `exchange`, or raise AppError."""
