"""What an app is given, what it fills in, and helpers that build its messages."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from evalrunner.cases import has_usual_form, is_conversation, role_of, to_anthropic
from evalrunner.cases.cells import template_values, without_answers
from evalrunner.context import RunContext
from evalrunner.errors import Problem
from evalrunner.llm import Caller
from evalrunner.llm.calls import TracedTurn
from evalrunner.process import Workspace
from evalrunner.records import Case, Json, Reply, Step, Usage, as_text, usage_of

if TYPE_CHECKING:
    from evalrunner.llm.relay.route import Route


@dataclass(slots=True)
class Task:
    """What an app is given of a case. Its `expected`, `reason` and graders are not here."""

    name: str  # the same whenever this trial is run
    input: Any
    columns: Json  # all of them, for a template that names one outright and for the recorded app
    repeat: int
    caller: Caller  # who pays for its calls
    turns: Sequence[str] = ()
    attachments: Sequence[Json] = ()  # content blocks
    files: Sequence[Path] = ()  # the same attachments, for programs
    workspace: Workspace | None = None
    trace: Path | None = None  # the harness log
    answer_columns: Collection[str] = ()  # those that graders compare with
    relay: "Route | None" = None  # for the current turn of the user's own code

    @property
    def vars(self) -> Json:
        """The columns without the answer key. An app may get all of these."""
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
    """A trial so far. It outlives an error or a deadline, so that what was said is still recorded."""

    state: Any = None
    messages: list[Json] = field(default_factory=list)
    messages_reported: bool = False  # whether `messages` shows what the app did, and not only what it answered
    continues: bool = False  # whether a user may answer back
    session: str = field(default_factory=lambda: random.randbytes(16).hex())  # for services that keep their own history
    output: Any = None
    whole_output: Any = None  # what the app gave, where `output` is only the text in it
    stop_reason: str | None = None
    log: str = ""  # what the user's code printed
    steps: list[Reply] = field(default_factory=list)  # a measurement for each call
    traced: list[TracedTurn] = field(default_factory=list)  # what the relay saw of each turn
    own_calls: list[Step] = field(default_factory=list)  # those that evalrunner made for a model app
    opaque: dict[int, Json] = field(default_factory=dict)  # what the model's server wants back, by place in `messages`

    def record(self, step: Reply) -> None:
        self.steps.append(step)
        self.output, self.stop_reason = step.output, step.stop_reason

    @property
    def usage(self) -> Usage | None:
        return usage_of(self.steps)


class App(Protocol):
    context: RunContext
    concurrency: int  # trials at once, unless the eval sets a limit

    async def check(self, cases: Sequence[Case]) -> list[Problem]:
        """Why it could not run these cases, found without calling it. A problem needs no place."""

    def opening(self, task: Task) -> list[Json]:
        """The messages that the conversation starts with."""

    async def answer(self, task: Task, exchange: Exchange) -> None:
        """Take the app's turn in `exchange`, or raise AppError."""


def user_message(text: str) -> Json:
    return {"role": "user", "content": text}


def as_messages(given: Any) -> list[Json]:
    """A case's input as the start of a conversation."""
    if is_conversation(given):
        return list(given) if has_usual_form(given) else to_anthropic(given)
    return [] if given is None else [user_message(as_text(given))]


def awaits_reply(messages: Sequence[Json]) -> bool:
    return bool(messages) and role_of(messages[-1]) in ("user", "tool")


def attach(blocks: Sequence[Json], message: Json) -> Json:
    """`message` with attachments ahead of its text, where models read them best. Tool results must stay first."""
    content = message["content"]
    if not isinstance(content, list):
        content = [{"type": "text", "text": content}] if content else []
    return message | {"content": sorted([*blocks, *content], key=lambda block: not _is_tool_result(block))}


def has_attachments(message: Json) -> bool:
    return isinstance(content := message.get("content"), list) and any(map(_is_stored, content))


def without_attachments(message: Json) -> Json:
    """Undoes `attach`, since a path in the run's folder means nothing to a program."""
    if not has_attachments(message):
        return message
    match [block for block in message["content"] if not _is_stored(block)]:
        case [{"type": "text", "text": text}]:
            return message | {"content": text}
        case rest:
            return message | {"content": rest or ""}


def _is_tool_result(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == "tool_result"


def _is_stored(block: Any) -> bool:
    source = block.get("source") if isinstance(block, dict) else None
    return isinstance(source, dict) and source.get("type") == "stored"
