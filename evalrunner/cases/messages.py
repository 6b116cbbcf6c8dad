"""Conversations. Anthropic's format is the one used inside; the others are converted on the way in."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from evalrunner.cases.dialects.blocks import CALLS, UNREAD, is_item, is_known, read_content
from evalrunner.cases.dialects.turns import read_turns, role_of
from evalrunner.records import Json, as_text

_EXTRAS = (UNREAD, "index", "partial_json")  # our own mark, and what LangChain keeps of a stream
# How agents that write their calls as text give the model a result: Hermes and Qwen, Claude's XML, and ReAct.
_RESULT_AS_TEXT = re.compile(r"\s*(?:<(?:tool|function)_(?:response|results?)>|Observation:)")
_USUAL_ROLES = ("user", "assistant", "system", "developer", "tool")


def is_conversation(value: Any) -> bool:
    """Whether it is a list of messages, in any dialect. Items that have only a `type` may stand between them."""
    if not isinstance(value, list | tuple):
        return False
    others = [item for item in value if role_of(item) is None]
    return len(others) < len(value) and all(map(_is_typed_item, others))


def has_usual_form(messages: Iterable[Json]) -> bool:
    """Whether each message has a `role` and a `content`, as Anthropic and OpenAI write them."""
    return all(turn.get("role") in _USUAL_ROLES and ("content" in turn or "tool_calls" in turn) for turn in messages)


def to_anthropic(messages: Sequence[Json]) -> list[Json]:
    """The same conversation in Anthropic's format, with all system text in a first message of role `system`."""
    system: list[str] = []
    turns: list[Json] = []
    open_role = None  # that of the last turn, if the next of the same role belongs to it
    for message in messages:
        if _is_plain(message):
            turns.append(message.copy())
            open_role = None
            continue
        for role, content in () if _was_carried_out(message, messages) else read_turns(message):
            if role == "system":
                system.append(_text_of(content))
            elif role == open_role:
                turns[-1]["content"] += read_content(content)
            else:
                turns.append({"role": "user" if role == "tool" else role, "content": content})
            # The results of parallel calls share a turn, and so do the items of one reply of the Responses API.
            stays_open = role == "tool" or (role == "assistant" and (is_item(message) or not role_of(message)))
            open_role = role if stays_open else None
    _supply_ids(turns)
    return [{"role": "system", "content": "\n\n".join(system)}, *turns] if system else turns


def message_text(message: Json) -> str:
    """What the message says: its text blocks, and never thinking or tool calls."""
    if _is_plain(message):
        return str(message["content"])
    return "".join(_text_of(content) for _, content in read_turns(message))


def tool_calls(messages: Iterable[Json]) -> list[Json]:
    """The tool_use blocks, in order, and those of tools that the API runs itself."""
    return [block for block in _blocks(messages) if block["type"] in CALLS]


def unreadable_part(messages: Sequence[Json]) -> Any:
    """The first part that could be a tool call which `tool_calls` misses, or None."""
    unanswered = 0
    for block in _blocks(messages):
        if not is_known(block):
            return block["text"] if UNREAD in block else block
        unanswered += (block["type"] in CALLS) - (block["type"] == "tool_result")
        if unanswered < 0:  # a result, whose call is not there
            return block
    for said, reply in pairwise(messages):
        is_reply = (role_of(said), role_of(reply)) == ("assistant", "user")
        if is_reply and _RESULT_AS_TEXT.match(message_text(reply)) and not tool_calls([said]):
            return message_text(said)
    return None


def for_a_model(messages: Sequence[Json]) -> list[Json]:
    """A history as an API takes it: without unknown keys, or thinking that another provider's model wrote."""
    turns = to_anthropic(messages)
    for turn in turns:
        if isinstance(turn["content"], list):
            kept = (block for block in turn["content"] if block["type"] != "thinking" or "signature" in block)
            turn["content"] = list(map(_without_extras, kept))
    return [turn for turn in turns if turn["content"] != []]


def _without_extras(block: Json) -> Json:
    return {key: value for key, value in block.items() if value is not None and key not in _EXTRAS}


def _is_plain(message: Json) -> bool:
    return len(message) == 2 and type(message.get("content")) is str and message.get("role") in ("user", "assistant")


def _is_typed_item(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("type"), str)


def _was_carried_out(item: Json, items: Sequence[Json]) -> bool:
    """A request to approve an MCP call stands for that call, unless the call itself is there too."""
    return item.get("type") == "mcp_approval_request" and any(
        other.get("type") == "mcp_call" and other.get("approval_request_id") == item.get("id") for other in items
    )


def _text_of(content: str | Sequence[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(as_text(block.get("text")) for block in content if block["type"] == "text")


def _blocks(messages: Iterable[Json]) -> Iterator[Json]:
    for message in messages:
        for _, content in () if _is_plain(message) else read_turns(message):
            yield from () if isinstance(content, str) else content


def _supply_ids(turns: list[Json]) -> None:
    """Gemini, ShareGPT and OpenAI's older form have none: a result answers the oldest call of the last reply."""
    waiting: list[str] = []
    for n, turn in enumerate(turns):
        if isinstance(blocks := turn["content"], str):
            continue
        if turn["role"] == "assistant":
            waiting = []
        for place, block in enumerate(blocks):
            if block["type"] in CALLS:
                if not block["id"]:
                    blocks[place] = block | {"id": f"call_{n}_{place}"}
                waiting.append(blocks[place]["id"])
            elif block["type"] == "tool_result" and not block.get("tool_use_id") and waiting:
                blocks[place] = block | {"tool_use_id": waiting.pop(0)}
