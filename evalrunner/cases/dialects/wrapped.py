"""Conversations that a file holds in some wrapping: as text in a cell, under a key, or in a further list."""

import ast
import json
import re
import warnings
from typing import Any

from evalrunner.cases.json_text import is_too_deep
from evalrunner.cases.limits import MAX_DEPTH
from evalrunner.cases.messages import has_usual_form, is_conversation
from evalrunner.records import Json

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
