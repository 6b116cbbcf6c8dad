"""The records that all layers share. Standard library only: this is also loaded in the user's own interpreter.

No record is changed once made. Those that every trial makes are not marked frozen, as that triples their cost.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
Key = tuple[str, str, int]  # variant id, case id, repeat (from 0): one trial
Status = Literal["graded", "truncated", "errored", "grader_errored"]
TRUNCATED = ("max_tokens", "model_context_window_exceeded")  # the stop reasons of an answer that was cut off


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    input: Any = None
    expected: Any = None
    tags: Sequence[str] = ()
    vars: Json = field(default_factory=dict)  # the other columns; never the answer key
    reason: str | None = None
    source: str | None = None
    graders: Sequence[Json] = ()  # added to the eval's
    rubric: Sequence[Json] = ()  # claims added to every judge's
    turns: Sequence[str] = ()  # what a scripted user says after `input`
    state: Any = None
    workspace: Json | None = None
    attachments: Sequence[str] = ()  # paths from the eval's folder
    recordings: Sequence[Json] = ()  # `vars` for each repeat, where rows share an id
    place: str = ""  # file:line


@dataclass(frozen=True, slots=True)
class Variant:
    id: str
    name: str | None = None  # its key under `variants`
    model: str | None = None
    effort: str | None = None
    app: Json = field(default_factory=dict)  # `app` with the override laid over it


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0  # the uncached part only
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0

    @property
    def prompt_tokens(self) -> int:
        """Cached or not."""
        return self.input_tokens + self.cache_read_input_tokens + self.cache_creation_input_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))


@dataclass(slots=True)
class Step:
    """One model call of a trial."""

    model: str | None = None  # as served
    usage: Usage | None = None
    cost_usd: float | None = None
    start_s: float = 0.0  # from the start of the trial
    duration_s: float = 0.0
    stop_reason: str | None = None
    error: str | None = None
    replayed: bool = False  # then the cost and the duration are those of the original call
    edits: Sequence[str] = ()  # what `swap` changed in the request
    agent: str = ""  # the first words of its instructions
    thread: int = 0  # 0 is the main conversation; each sub-agent or side call has its own number
    tools: Sequence[str] = ()  # the names of those that it called
    messages: Sequence[Json] = ()  # the text that it added to a thread other than 0


@dataclass(slots=True)
class Share:
    """A trial's steps with one model and agent, added up."""

    model: str
    agent: str
    calls: int
    cost_usd: float | None
    seconds: float  # calls that overlap share the time, so the shares add up to the time spent waiting for models


@dataclass(slots=True)
class Reply:
    """What an app did. What is unknown is None, never 0."""

    output: Any = None
    messages: Sequence[Json] = ()  # the whole conversation in Anthropic's format, a system message first
    usage: Usage | None = None
    cost_usd: float | None = None
    model: str | None = None  # as served
    stop_reason: str | None = None  # the API's, or "max_turns"
    refusal_category: str | None = None
    latency_s: float | None = None
    attempts: int = 1
    cache_saving_usd: float | None = None
    user_cost_usd: float | None = 0.0  # the simulated user's
    state: Any = None
    changes: Json | None = None  # to the workspace, by path
    events: Sequence[str] = ()  # the lines of the trial's harness log
    error: str | None = None


@dataclass(slots=True, kw_only=True)
class Transcript(Reply):
    """A line of transcripts.jsonl."""

    variant: str
    case_id: str
    repeat: int
    request: str = ""  # a hash of the app's identity and all that it was given
    reused: bool = False
    whole_output: Any = None  # what the app gave, such as an SDK's response, where `output` is only the text in it
    messages_reported: bool | None = None  # False if `messages` is only the input and the output; None in older runs
    crashed: bool = False  # `error` is a fault in the app's own logic, which counts as a wrong answer
    log: str | None = None  # what the app printed or logged
    checksums: dict[str, str] | None = None  # of the secrets that were hidden in it, by marker
    steps: Sequence[Step] = ()  # its model calls, in the order in which they started
    may_cost_more: bool = False  # the app has started other processes, or has lost its Ray node


@dataclass(slots=True)
class Grade:
    """One grader's verdict on one trial. A `score` of None without an `error` means "does not apply"."""

    score: float | None
    reason: str = ""
    passed: bool | None = None
    grader: str = ""
    weight: float = 1.0
    cost_usd: float | None = 0.0
    detail: Json | None = None
    error: str | None = None
    metrics: dict[str, float] | None = None  # its parts, each reported as GRADER.PART
    measure_only: bool = False

    @property
    def counts(self) -> bool:
        """Whether it affects the trial's score, and whether the trial passes."""
        return self.score is not None and not self.measure_only

    @property
    def is_against(self) -> bool:
        """Whether it is a reason why the trial did not pass: it failed the trial, or could not judge it."""
        return self.error is not None or (self.counts and not self.passed)


@dataclass(slots=True)
class Trial:
    """A line of results.jsonl. It repeats the transcript's measurements, so analysis never reads transcripts."""

    variant: str
    case_id: str
    repeat: int
    status: Status
    score: float | None = None
    passed: bool | None = None
    grades: Sequence[Grade] = ()
    second_grades: Sequence[Grade] = ()  # a sample is graded twice, to see whether the graders agree with themselves
    error: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: Usage | None = None
    latency_s: float | None = None
    attempts: int = 1
    cost_usd: float | None = None
    judge_cost_usd: float | None = 0.0
    user_cost_usd: float | None = 0.0
    cache_saving_usd: float | None = None
    reused: bool = False
    crashed: bool = False  # graded with score 0 and no grades; `error` says how the app crashed
    shares: Sequence[Share] = ()
    may_cost_more: bool = False


class Unavailable(Exception):
    """For an app to raise when something that it depends on is down. The trial is not scored, and is run again."""


def key_of(row: Transcript | Trial) -> Key:
    return row.variant, row.case_id, row.repeat


def as_text(value: Any) -> str:
    """An input, output or expected value as text: itself, or its JSON. Only None is empty."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def usage_of(steps: Iterable[Step | Reply]) -> Usage | None:
    """The sum for the steps whose usage is known, if there are any."""
    known = [step.usage for step in steps if step.usage]
    return sum(known[1:], known[0]) if known else None


def total(amounts: Iterable[float | None]) -> float | None:
    """A sum that is unknown if any part is."""
    result = 0.0
    for amount in amounts:
        if amount is None:
            return None
        result += amount
    return result
