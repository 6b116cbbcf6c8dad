"""Asking a model for JSON. One dataclass gives both the request's schema and the type of the reply."""

from dataclasses import is_dataclass
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from evalrunner.llm import Completion, Unusable
from evalrunner.records import Json

T = TypeVar("T")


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
