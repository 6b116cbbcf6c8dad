"""What the judge and pairwise graders share: their options, and asking a model for a verdict."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from evalrunner.errors import GraderError, InputError, Problem
from evalrunner.graders.base import Job, Tools
from evalrunner.graders.data import unfenced
from evalrunner.graders.extract import OutputForm, Reading
from evalrunner.graders.thinking import without_thinking
from evalrunner.llm import CallFailed, Completion, Endpoint, Request, Unusable
from evalrunner.records import Json, as_text, key_of
from evalrunner.store import digest

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Asking(Reading):
    model: str
    effort: str | None = None
    rubric: Sequence[Json] = ()
    context: Sequence[Json] = ()
    allow_self: bool = False  # enforced when the eval is loaded, where the models under test are known
    max_tokens: int = 16000
    params: Json = field(default_factory=dict)
    provider: str = "claude"
    base_url: str | None = None
    api_key_env: str | None = None
    platform: str | None = None

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint.of(vars(self))

    def answer(self, job: Job, *, may_be_missing: bool = False) -> str:
        output, form = job.transcript.output, OutputForm.of(job.app)
        if not may_be_missing:
            self.require_an_answer(output, form)
        return as_text(self.read(output, form))

    def check_model(self, tools: Tools) -> None:
        if causes := tools.llm.check(self.endpoint, self.model, self.effort, self.params):
            raise InputError(*(Problem("", cause) for cause in causes))

    async def ask(
        self, job: Job, system: str, message: Json, schema: Json, read: Callable[[Any], T], question: str = ""
    ) -> tuple[T, Completion]:
        """`read` turns the reply's JSON into a verdict, or raises Unusable to have the question asked again.

        `question` tells apart the calls of one grading, which may otherwise be identical.
        """
        request = Request(
            endpoint=self.endpoint,
            model=self.model,
            effort=self.effort,
            system=system,
            messages=[message],
            schema=schema,
            max_tokens=self.max_tokens,
            params=self.params,
            batch_id=f"grade-{digest([key_of(job.transcript), job.grader, job.again, question, system, message])}",
        )
        try:
            completion = await job.tools.llm.complete(request, lambda reply: read(_reply_data(reply)))
        except CallFailed as failure:
            raise GraderError(f"the judge gave no verdict: {failure}", failure.raw, failure.cost_usd) from failure
        return read(_reply_data(completion)), completion


def numbered(claims: Sequence[Json], start: int = 1) -> str:
    return "\n".join(f"{n}. {claim['claim']}" for n, claim in enumerate(claims, start))


def object_schema(properties: Json) -> Json:
    """Closed, with every property required: the form that the Messages API, OpenAI and llama.cpp all enforce."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def fields_of(data: Any, kinds: dict[str, type], what: str) -> list[Any]:
    """The values of an object that must have exactly these fields. Not every server enforces a schema."""
    if not isinstance(data, dict):
        raise Unusable(f"{what} is not an object")
    if extra := data.keys() - kinds.keys():
        raise Unusable(f'{what} has "{min(extra)}", which was not asked for')
    for name, kind in kinds.items():
        if not isinstance(data.get(name), kind):
            raise Unusable(f'{what} has no {"usable " if name in data else ""}"{name}"')
    return [data[name] for name in kinds]


def _reply_data(reply: Completion) -> Any:
    if reply.stop_reason == "refusal":
        raise Unusable("it refused")
    if reply.stop_reason == "max_tokens":
        raise Unusable("its reply was cut off; raise the grader's `max_tokens`")
    if reply.stop_reason not in ("end_turn", "stop_sequence"):
        raise Unusable(f"its reply stopped with {reply.stop_reason}")
    text = reply.text.strip()
    if not text.startswith("{"):  # a local model may think aloud first
        text = without_thinking(text)
    try:  # a block amid prose may be a verdict quoted from the answer, so only a reply that is all block will do
        return json.loads(unfenced(text) if text[:3] == text[-3:] == "```" else text, object_pairs_hook=_each_once)
    except (ValueError, RecursionError):
        raise Unusable("its reply is not JSON") from None


def _each_once(pairs: list[tuple[str, Any]]) -> Json:
    if len(data := dict(pairs)) < len(pairs):
        raise Unusable("its reply answers the same thing twice")
    return data
