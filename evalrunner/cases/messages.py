"""Conversations. Anthropic's format is the one used inside; OpenAI's is converted on the way in."""

import json
import re
from collections.abc import Iterable
from typing import Any

from evalrunner.records import Json, as_text

_ROLES = ("system", "developer", "user", "assistant", "tool")
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,(.*)", re.DOTALL)


def is_conversation(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(_is_message, value))


def to_anthropic(messages: Iterable[Json]) -> list[Json]:
    """The same conversation in Anthropic's format, with all system text in a first message of role `system`."""
    system: list[str] = []
    turns: list[Json] = []
    previous = None
    for message in messages:
        role = message["role"]
        if role in ("system", "developer"):
            system.append(message_text(message))
        elif role != "tool":
            turns.append({"role": role, "content": _content(message)})
        elif previous == "tool":  # the results of parallel calls go in one turn
            turns[-1]["content"].append(_tool_result(message))
        else:
            turns.append({"role": "user", "content": [_tool_result(message)]})
        previous = role
    return [{"role": "system", "content": "\n\n".join(system)}, *turns] if system else turns


def message_text(message: Json) -> str:
    """What the message says: its text blocks, and never thinking or tool calls."""
    return "".join(as_text(block.get("text")) for block in _blocks(message) if block.get("type") == "text")


def tool_calls(messages: Iterable[Json]) -> list[Json]:
    """The tool_use blocks, in order, and those of tools that the API runs itself."""
    return [block for message in messages for block in _blocks(message) if block.get("type") in _CALLS]


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and value.get("role") in _ROLES and ("content" in value or "tool_calls" in value)


def _blocks(message: Json) -> list[Json]:
    content = message.get("content")
    parts = content if isinstance(content, list | tuple) else [] if content in (None, "") else [content]
    return [part if _is_block(part) else {"type": "text", "text": as_text(part)} for part in parts]


def _is_block(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("type"), str)


def _content(message: Json) -> str | list[Json]:
    calls = message.get("tool_calls")
    uses = [_tool_use(_mapping(call)) for call in calls] if isinstance(calls, list) else []
    if not uses and not isinstance(message.get("content"), list | tuple):
        return message_text(message) or as_text(message.get("refusal"))
    return [*map(_block, _blocks(message)), *uses]


def _block(part: Json) -> Json:
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return {"type": "image", "source": _source(url)}
        case {"type": "file", "file": {"file_data": str(url)}}:
            return {"type": "document", "source": _source(url)}
        case {"type": "refusal", "refusal": text} | {"type": "input_text" | "output_text", "text": text}:
            return {"type": "text", "text": text}
    return part


def _source(url: str) -> Json:
    if data := _DATA_URL.match(url):
        return {"type": "base64", "media_type": data[1], "data": data[2]}
    return {"type": "url", "url": url}


def _tool_use(call: Json) -> Json:
    function = _mapping(call.get("function")) or call
    arguments = written = function.get("arguments") or {}
    if isinstance(written, str):
        try:
            arguments = json.loads(written)
        except (ValueError, RecursionError):  # models do write broken JSON, and the transcript should show it
            arguments = None
    return {
        "type": "tool_use",
        "id": as_text(call.get("id")),
        "name": as_text(function.get("name")),
        "input": arguments if isinstance(arguments, dict) else {"unparsed_arguments": written},
    }


def _tool_result(message: Json) -> Json:
    return {"type": "tool_result", "tool_use_id": as_text(message.get("tool_call_id")), "content": _content(message)}


def _mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
