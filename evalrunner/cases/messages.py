"""Conversations. Anthropic's format is used inside evalrunner, and other libraries' formats are converted to it.

Each message and block is recognised by its own shape, since real transcripts mix formats. What is not recognised is
kept, so that a grader can refuse it.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

from evalrunner.cases.blocks import (
    CALLS,
    UNREAD,
    first,
    invocation,
    is_item,
    is_known,
    listed_call,
    read_content,
    read_part,
    result,
    text,
    unread,
)
from evalrunner.cases.json_text import is_too_deep
from evalrunner.cases.rows import MAX_DEPTH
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
    if role == "assistant" and message.keys() != {"role", "content"} and (beside := _calls_beside(message, blocks)):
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


def to_anthropic(messages: Sequence[Json], *, with_agents: bool = False) -> list[Json]:
    """The same conversation in Anthropic's format, with all system text in a first message of role `system`."""
    system: list[str] = []
    turns: list[Json] = []
    open_role = None  # the last turn's role, if the next message of that role is to join that turn
    for message in messages:
        if _is_plain(message):
            turns.append(message.copy())
            open_role = None
            continue
        if _is_plain_reply(message) and open_role != "assistant":
            turns.append({"role": "assistant", "content": list(message["content"])})
            open_role = None
            continue
        for role, content in () if _was_carried_out(message, messages) else read_turns(message):
            if role == "system":
                system.append(_text_of(content))
            elif role == open_role:
                turns[-1]["content"] += read_content(content)
            else:
                turns.append({"role": "user" if role == "tool" else role, "content": content})
                if with_agents and role == "assistant" and isinstance(message.get("agent"), str):
                    turns[-1]["agent"] = message["agent"]  # it marks a sub-agent's turn, and no API takes it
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


def user_turns(messages: list[Json]) -> list[int]:
    """Where the user says something, in Anthropic's format. A tool's result has their role too, but no text."""
    return [n for n, message in enumerate(messages) if message["role"] == "user" and message_text(message).strip()]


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
    """A history as an API takes it: without unknown keys or thinking.

    Signed thinking is valid only after the very system prompt and tools that it was written under.
    """
    turns = to_anthropic(messages)
    for turn in turns:
        if isinstance(turn["content"], list):
            kept = (block for block in turn["content"] if block["type"] not in ("thinking", "redacted_thinking"))
            turn["content"] = list(map(_without_extras, kept))
    return [turn for turn in turns if turn["content"] != []]


def _without_extras(block: Json) -> Json:
    return {key: value for key, value in block.items() if value is not None and key not in _EXTRAS}


def _is_plain(message: Json) -> bool:
    return len(message) == 2 and type(message.get("content")) is str and message.get("role") in ("user", "assistant")


def _is_typed_item(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("type"), str)


def _is_plain_reply(message: Json) -> bool:
    """Whether it is the assistant's, with one block of text. That is how most replies of a model arrive."""
    match message:
        case {"role": "assistant", "content": [{"type": "text", "text": str()} as block]}:
            return len(message) == len(block) == 2 and type(message["content"]) is list
    return False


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


_KEYS = ("messages", "conversations", "conversation", "contents")
_SPEAKERS = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}
_OPENS_DATA = re.compile(r"""\s*+(?:\[\s*+[\[{(]|\{\s*+["'])""")
_OPENS_MESSAGES = re.compile(r"""\s*+\[[\s\[]*+\{\s*+["'](?:role|from)["']\s*+:\s*+["'](?:system|user|human)["']""")
_NAMES_A_SPEAKER = re.compile(r"""["'](?:user|human|request|HumanMessage)["']""")


def conversation_in(value: Any) -> list[Json] | None:
    """The messages, if `value` is one conversation and nothing more."""
    match data := _as_data(value):
        case list() if is_conversation(data):
            return data
        case [list(inner)] if is_conversation(inner):
            return inner
        case [_, *_] if all(map(_is_pair, data)):  # LangChain's short form
            return [{"role": _SPEAKERS[speaker], "content": text} for speaker, text in data]
        case {"role": "user", "content": _} if len(data) == 2:
            return [data]
        case dict() if len(data) == 1 and not data.keys().isdisjoint(_KEYS):
            return conversation_in(*data.values())
    return None


def holds_conversation(value: Any) -> bool:
    """Whether it is a conversation, or has one among other things, or is one that cannot be read."""
    if conversation_in(data := _as_data(value)):
        return True
    if isinstance(data, dict):
        return any(map(is_conversation, data.values()))
    if isinstance(data, list):
        return any(map(is_conversation, data)) or any(isinstance(item, dict) and _is_turn(item) for item in data)
    return isinstance(data, str) and bool(_OPENS_MESSAGES.match(data))


def _is_turn(item: Json) -> bool:
    return has_usual_form([item]) or (item.keys() >= {"from", "value"} and item["from"] in ("human", "user"))


def _is_pair(item: Any) -> bool:
    match item:
        case [str(speaker), str()]:
            return speaker in _SPEAKERS
    return False


def _as_data(value: Any) -> Any:
    """Text that is JSON, or a Python literal as pandas writes one into a cell."""
    if not (isinstance(value, str) and _OPENS_DATA.match(value) and _NAMES_A_SPEAKER.search(value)):
        return value
    try:
        try:
            data = json.loads(value, strict=False)  # a cell may have real line breaks
        except ValueError:
            with warnings.catch_warnings(action="ignore"):  # about odd escapes
                data = json.loads(json.dumps(ast.literal_eval(value.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value
    return value if is_too_deep(data, value, MAX_DEPTH) else data
