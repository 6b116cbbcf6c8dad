"""OpenTelemetry spans from OTLP JSON, and what the GenAI and OpenInference conventions record in them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from evalrunner.cases.blocks import call, first, result
from evalrunner.cases.json_text import json_in
from evalrunner.cases.messages import to_anthropic
from evalrunner.records import Json, as_text

_HIDDEN = "__REDACTED__"  # what OpenInference writes when content is switched off
_ALL_MESSAGES = "pydantic_ai.all_messages"
_MODEL_CALLS = ("chat", "text_completion", "generate_content", "completion")
_STEPS = ("EMBEDDING", "RETRIEVER", "RERANKER", "GUARDRAIL", "EVALUATOR", "TOOL")
_CONTENT = ("input.", "output.", "llm.", "gen_ai.", "traceloop.entity.", "pydantic_ai.", "logfire.", "final_result")


class _Attribute(msgspec.Struct, gc=False):
    key: str
    value: Json = {}


class _Event(msgspec.Struct):
    attributes: list[_Attribute] = []


class _Status(msgspec.Struct):
    code: int | str = 0
    message: str = ""


class _Span(msgspec.Struct, rename="camel"):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[_Attribute] = []
    events: list[_Event] = []
    status: _Status = msgspec.field(default_factory=_Status)


class _Scope(msgspec.Struct):
    spans: list[_Span] = []


class _Resource(msgspec.Struct, rename="camel"):
    scope_spans: list[_Scope] = []


class _Batch(msgspec.Struct, rename="camel"):
    resource_spans: list[_Resource]


def _value(typed: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    match typed:
        case {"stringValue": text}:
            return None if text == _HIDDEN else text
        case {"intValue": str(digits)}:
            with suppress(ValueError):
                return int(digits)
        case {"arrayValue": {"values": list(items)}}:
            return list(map(_value, items))
        case {"kvlistValue": {"values": list(items)}}:
            return {as_text(item.get("key")): _value(item.get("value")) for item in items if isinstance(item, dict)}
        case dict():
            return first(typed, "intValue", "boolValue", "doubleValue", "bytesValue")
    return None


def _listed(attributes: Json, prefix: str) -> list[Json]:
    """A list that is spread over attributes such as PREFIX.0.role, each item with the rest of its keys."""
    items: dict[int, Json] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, rest = key[len(prefix) :].partition(".")
            if index.isdecimal() and len(index) < 9:
                items.setdefault(int(index), {})[rest.removeprefix("message.")] = value
    return [items[index] for index in sorted(items)]


def _part(fields: Json) -> Json:
    """One of the `contents` of an OpenInference message."""
    if url := fields.get("message_content.image.image.url"):
        return {"type": "image_url", "image_url": url}
    if "tool_call.function.name" in fields:
        return {"type": "text", "text": ""}  # the message's `tool_calls` has it too
    kind = "reasoning" if fields.get("message_content.type") == "reasoning" else "text"
    return {"type": kind, "text": fields.get("message_content.text")}


def _spread_message(fields: Json, usual_role: str) -> Json:
    """As OpenInference writes it, and as OpenLLMetry did before it took up `gen_ai.input.messages`."""
    calls = [{key.rpartition(".")[2]: value for key, value in made.items()} for made in _listed(fields, "tool_calls.")]
    content = list(map(_part, _listed(fields, "contents."))) or fields.get("content")
    if isinstance(blocks := json_in(content), list) and all(isinstance(b, dict) and "type" in b for b in blocks):
        content = blocks or content
    kept: Json = {key: fields[key] for key in ("tool_call_id", "finish_reason") if key in fields}
    return {"role": fields.get("role") or usual_role, "content": content, "tool_calls": calls, **kept}


def _messages(attributes: Json, whole: str, spread: tuple[str, ...], usual_role: str) -> list[Json]:
    if isinstance(listed := json_in(attributes.get(whole)), list):
        return [message for message in listed if isinstance(message, dict)]
    return [_spread_message(fields, usual_role) for prefix in spread for fields in _listed(attributes, prefix)]


def _tidy(messages: list[Json]) -> list[Json]:
    """In Anthropic's format, without empty text, and with a lone text as a string."""
    turns = to_anthropic(messages)
    for turn in turns:
        if isinstance(turn["content"], list):
            blocks = [block for block in turn["content"] if block["type"] != "text" or block["text"]]
            is_text = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
            turn["content"] = blocks[0]["text"] if is_text else blocks
    return [turn for turn in turns if turn["content"]]


def _only_argument(given: Any) -> Any:
    """OpenLLMetry records a function's input as its arguments."""
    match json_in(given):
        case {"args": list(args), "kwargs": dict(named)} if len(values := [*args, *named.values()]) == 1:
            return values[0]
    return given


@dataclass
class Span:
    trace: str
    id: str
    parent: str | None
    start: int
    end: int
    attributes: Json
    error: str | None
    place: str

    @property
    def is_model_call(self) -> bool:
        if kind := self.attributes.get("openinference.span.kind"):
            return bool(kind == "LLM")
        return first(self.attributes, "gen_ai.operation.name", "llm.request.type") in _MODEL_CALLS

    @property
    def is_step(self) -> bool:
        """Its input is not what a user asked, and its output is not an answer."""
        return self.attributes.get("openinference.span.kind") in _STEPS or bool(self.tool_use)

    @property
    def model(self) -> Any:
        return first(self.attributes, "gen_ai.response.model", "llm.model_name", "gen_ai.request.model")

    @property
    def own_attributes(self) -> Json:
        """Those that the app set, and not the conventions' content."""
        return {key: value for key, value in self.attributes.items() if not key.startswith(_CONTENT)}

    @cached_property
    def asked(self) -> list[Json]:
        # When pydantic-ai's request fails, only the agent's span has the messages.
        whole = _ALL_MESSAGES if self.error and _ALL_MESSAGES in self.attributes else "gen_ai.input.messages"
        messages = _messages(self.attributes, whole, ("llm.input_messages.", "gen_ai.prompt."), "user")
        if system := self.attributes.get("gen_ai.system_instructions"):
            parts = json_in(system)
            messages = [{"role": "system", "content": parts if isinstance(parts, list) else system}, *messages]
        return _tidy(messages)

    @cached_property
    def _choices(self) -> list[Json]:
        spread = ("llm.output_messages.", "gen_ai.completion.")
        messages = _messages(self.attributes, "gen_ai.output.messages", spread, "assistant")
        # Each choice ends with its reason. Of several, the first is the answer.
        return messages[: next((n + 1 for n, one in enumerate(messages) if one.get("finish_reason")), None)]

    @cached_property
    def answered(self) -> list[Json]:
        return _tidy(self._choices)

    @property
    def finish_reason(self) -> str:
        reasons = first(self.attributes, "gen_ai.response.finish_reasons", "llm.finish_reason")
        reasons = reasons or [choice.get("finish_reason") for choice in self._choices[-1:]]
        return as_text(next(iter(reasons), None) if isinstance(reasons, list) else reasons)

    @property
    def input(self) -> Any:
        """Of an agent, a chain or a tool. None if it is not recorded."""
        names = ("input.value", "traceloop.entity.input", "gen_ai.tool.call.arguments")
        return _only_argument(first(self.attributes, *names))

    @property
    def output(self) -> Any:
        if (returned := self.attributes.get("traceloop.entity.output")) is not None:
            with suppress(msgspec.DecodeError, TypeError, RecursionError):  # even a text is written as JSON
                return msgspec.json.decode(returned)
            return returned
        return first(self.attributes, "output.value", "final_result", "gen_ai.tool.call.result")

    @property
    def tool_use(self) -> tuple[Json, Json] | None:
        """The call and its result, if this span is a tool's."""
        fields = self.attributes
        kind = first(fields, "openinference.span.kind", "traceloop.span.kind", "gen_ai.operation.name")
        if kind not in ("TOOL", "tool", "execute_tool"):
            return None
        id = first(fields, "gen_ai.tool.call.id", "tool.id", "tool_call.id") or self.id
        name = first(fields, "gen_ai.tool.name", "tool.name", "traceloop.entity.name")
        return call(id, name, self.input), result(id, self.error or self.output, self.error)


def spans_in(batch: Json, place: str) -> Iterator[Span]:
    """Raises msgspec.ValidationError if it is not OTLP."""
    for resource in msgspec.convert(batch, _Batch, strict=False).resource_spans:
        for span in (span for scope in resource.scope_spans for span in scope.spans):
            # The conventions let content be recorded on an event of the span.
            listed = [*(item for event in span.events for item in event.attributes), *span.attributes]
            attributes = {item.key: _value(item.value) for item in listed}
            error = None
            if str(span.status.code).upper() in ("2", "ERROR", "STATUS_CODE_ERROR"):
                error = span.status.message or as_text(first(attributes, "exception.message", "error.type")) or "error"
            times = span.start_time_unix_nano, span.end_time_unix_nano
            yield Span(span.trace_id, span.span_id, span.parent_span_id, *times, attributes, error, place)
