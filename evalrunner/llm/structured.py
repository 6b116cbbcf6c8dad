"""Asking a model for JSON. One dataclass gives both the request's schema and the type of the reply."""

import json
import re
from dataclasses import is_dataclass, replace
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from evalrunner.llm.calls import Completion, Request, Unusable
from evalrunner.records import Json

T = TypeVar("T")

_INSTRUCTION = "Reply with one JSON object and nothing else. It must be an instance of this JSON Schema:"
_ABOUT_THE_SCHEMA = re.compile(
    r"(?i)schema|grammar|response_format|structured.output|output.format|text\.format|output_config(?!\.effort)"
)


def object_schema(properties: Json) -> Json:
    """Closed, with every property required: the form that the Messages API, OpenAI and llama.cpp all enforce."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def schema_of(kind: Any) -> Json:
    """For a dataclass whose fields are strings, booleans, literals, lists and other such dataclasses."""
    if is_dataclass(kind):
        return object_schema({name: schema_of(field) for name, field in get_type_hints(kind).items()})
    if get_origin(kind) is list:
        return {"type": "array", "items": schema_of(*get_args(kind))}
    if get_origin(kind) is Literal:
        return {"type": "string", "enum": list(get_args(kind))}
    return {"type": {str: "string", bool: "boolean"}[kind]}


def decode_reply(reply: Completion, kind: type[T]) -> T:
    """Raises Unusable, on which the gateway asks again."""
    if reply.stop_reason not in ("end_turn", "stop_sequence"):
        raise Unusable(f"the reply ended with {reply.stop_reason}")
    text = reply.text  # a server that ignores the schema may put a code fence around the object
    try:
        return msgspec.json.decode(text[text.find("{") : text.rfind("}") + 1].encode(errors="replace"), type=kind)
    except (ValueError, RecursionError) as error:
        raise Unusable(f"the reply is not the JSON that was asked for: {error}") from error


class SchemaSupport:
    """What one model's server has been seen to do with a schema. If it does not enforce one, the prompt gives it."""

    def __init__(self) -> None:
        self.state: Literal["enforced", "ignored", "rejected"] = "enforced"

    def fitted(self, request: Request) -> Request:
        if not request.schema or self.state == "enforced":
            return request
        parts = request.system, f"{_INSTRUCTION}\n{json.dumps(request.schema, ensure_ascii=False)}"
        schema = None if self.state == "rejected" else request.schema
        return replace(request, system="\n\n".join(filter(None, parts)), schema=schema)

    def learn_from_error(self, request: Request, complaint: str) -> bool:
        """Whether the schema is why the server rejected the request."""
        if is_cause := bool(request.schema and _ABOUT_THE_SCHEMA.search(complaint)):
            self.state = "rejected"
        return is_cause

    def learn_from_reply(self, request: Request, unusable: Completion) -> None:
        if request.schema and self.state == "enforced" and _breaks(request.schema, unusable):
            self.state = "ignored"


def _breaks(schema: Json, reply: Completion) -> bool:
    """Whether the reply is one that a server which enforces the schema could not have written."""
    from jsonschema import Draft202012Validator

    if reply.stop_reason == "max_tokens":
        return reply.text.lstrip()[:1] not in ("", "{")
    try:
        return reply.stop_reason == "end_turn" and not Draft202012Validator(schema).is_valid(json.loads(reply.text))
    except (ValueError, RecursionError):
        return True
