"""One message, in any dialect, as turns: who spoke, and what in Anthropic's content blocks."""

import json
import re
from itertools import groupby
from typing import Any

from evalrunner.cases.dialects.blocks import (
    CALLS,
    first,
    invocation,
    is_item,
    listed_call,
    read_content,
    read_part,
    result,
    text,
    unread,
)
from evalrunner.records import Json, as_text

# The role is system, user, assistant or tool. Only the results of tools are in a `tool` turn.
Turn = tuple[str, str | list[Json]]

_ROLES = {
    **dict.fromkeys(("system", "developer", "SystemMessage", "SystemMessageChunk"), "system"),
    **dict.fromkeys(("user", "human", "HumanMessage", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("assistant", "model", "ai", "gpt", "chatgpt", "AIMessage", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ToolMessage", "FunctionMessage"), "tool"),
    "function_call": "function_call",  # ShareGPT's, for a call that is written as JSON text
}
_CALL_KEYS = ("tool_calls", "toolCalls", "invalid_tool_calls", "function_call", "functionCall")
_BODY_KEYS = frozenset({"content", "parts", "toolInvocations", *_CALL_KEYS})
_READ_KEYS = _BODY_KEYS | {"tool_call_chunks"}
_MAY_HOLD_CALLS = re.compile(r"(?i)tool|function|(?<![a-z])(?:call|action|step)")
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)|<functioncall>(.*)", re.DOTALL)


def role_of(message: Any) -> str | None:
    """None for what is not a message."""
    if not isinstance(message, dict):
        return None
    if isinstance(role := message.get("role"), str):
        return None if _BODY_KEYS.isdisjoint(message) else _ROLES.get(role)
    match message:
        case {"from": str(speaker), "value": _}:  # ShareGPT
            return _ROLES.get(speaker)
        case {"parts": list(), "kind": "request" | "response" as kind}:  # pydantic-ai
            return "user" if kind == "request" else "assistant"
        case {"parts": list(), "role": None}:  # Gemini
            return "user"
        case {"type": str(kind), "content": _} if kind in _ROLES and kind != "function_call":  # LangChain
            return _ROLES[kind]
    if (inner := unwrapped(message)) is not message:
        return role_of(inner)
    return "assistant" if is_item(message) else None


def unwrapped(message: Json) -> Json:
    """A LangChain message out of what `dumpd` or `messages_to_dict` puts around it."""
    match message:
        case {"lc": _, "id": [*_, kind], "kwargs": dict(fields)} | {"type": kind, "data": {"content": _} as fields}:
            return {"type": kind, "content": ""} | dict(fields)
    return message


def read_turns(message: Json) -> list[Turn]:
    if (role := role_of(message)) is None or is_item(message):
        return _split("assistant", read_part(message))
    message = unwrapped(message)
    content = message.get("value") if "from" in message and "role" not in message else message.get("content")
    if role == "function_call":
        return [("assistant", _calls_in(content))]
    if role == "tool" and not message.get("parts"):
        return [("tool", _results(message, content))]
    if isinstance(parts := message.get("parts"), list) and parts:
        if message.get("kind") == "request":
            return [turn for part in parts for turn in _split(_speaker_of(part), read_part(part))]
        blocks = read_content(parts)
    elif role != "assistant" and not isinstance(content, list | tuple):
        blocks = read_content(as_text(content))
    elif role == "assistant" and "from" in message and isinstance(content, str):
        blocks, content = _with_tagged_calls(content), None
    else:
        blocks = read_content(content or message.get("refusal") or content)
    if role == "assistant" and (beside := _calls_beside(message, blocks)):
        # An old UI message of Vercel's holds its calls, their results and the text that followed them.
        blocks = [*beside, *blocks] if "toolInvocations" in message else [*blocks, *beside]
    if not blocks or (len(blocks) == 1 and blocks[0].keys() == {"type", "text"} and not isinstance(content, list)):
        return [("user" if role == "tool" else role, blocks[0]["text"] if blocks else "")]
    return _split("user" if role == "tool" else role, blocks)


def _speaker_of(part: Any) -> str:
    return "system" if isinstance(part, dict) and part.get("part_kind") in ("system-prompt", "instruction") else "user"


def _split(role: str, blocks: list[Json]) -> list[Turn]:
    """Some dialects keep a tool's result in the message that called it."""
    if role == "user" and any(block["type"] != "tool_result" for block in blocks):
        return [(role, blocks)]
    runs = groupby(blocks, key=lambda block: block["type"] == "tool_result")
    return [("tool" if are_results else role, list(run)) for are_results, run in runs]


def _results(message: Json, content: Any) -> list[Json]:
    id = first(message, "tool_call_id", "toolCallId")
    if id is None and isinstance(content, list):  # Vercel's has a part for each result
        blocks = read_content(content)
        if all(block["type"] == "tool_result" for block in blocks):
            return blocks
    match message:
        case {"error": {"message": cause}}:  # Inspect's
            return [result(id, content or cause, is_error=True)]
    return [result(id, content, message.get("status") == "error")]


def _calls_beside(message: Json, blocks: list[Json]) -> list[Json]:
    """The calls that are listed outside the content. LangChain and Vercel list them in both places."""
    found = _listed_calls(message)
    if not found and isinstance(extras := message.get("additional_kwargs"), dict):
        found = _listed_calls(extras)
    for entry in _entries(message.get("toolInvocations")):
        found += invocation(entry)
    if found and (seen := {block["id"] for block in blocks if block["type"] in CALLS} - {""}):
        found = [block for block in found if first(block, "id", "tool_use_id") not in seen]
    return found + [unread({key: message[key]}) for key in keys_that_may_hold_calls(message) if key not in _READ_KEYS]


def keys_that_may_hold_calls(fields: Json) -> list[str]:
    filled = (key for key, value in fields.items() if isinstance(value, list | dict) and value)
    return [key for key in filled if _MAY_HOLD_CALLS.search(key)]


def _listed_calls(fields: Json) -> list[Json]:
    return [block for key in _CALL_KEYS if fields.get(key) for block in _calls_in(fields[key])]


def _calls_in(value: Any) -> list[Json]:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return [unread(value)]
    return list(map(listed_call, _entries(value)))


def _entries(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _with_tagged_calls(said: str) -> list[Json]:
    """ShareGPT files write calls into the text, between tags."""
    calls = [block for found in _TAGGED_CALL.finditer(said) for block in _calls_in(found[1] or found[2] or "")]
    rest = _TAGGED_CALL.sub("", said).strip() if calls else said
    return [text(rest), *calls] if rest else calls
