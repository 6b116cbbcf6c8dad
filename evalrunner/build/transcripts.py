"""What can be put to an app again, from a conversation that it once had."""

from typing import Any

from evalrunner.build.formats import parsed_if_json
from evalrunner.cases import is_conversation, message_text, to_anthropic, tool_calls
from evalrunner.config.variants import CHAT_APPS
from evalrunner.records import Json, as_text

_THINKING = ("thinking", "redacted_thinking")


def conversation_in(cell: Any) -> list[Json] | None:
    """The cell's messages in Anthropic's format, if it holds any: as a list, under `messages`, or as JSON text."""
    cell = parsed_if_json(cell)
    if isinstance(cell, dict):
        cell = cell.get("messages")
    return to_anthropic(cell) if is_conversation(cell) else None


def user_turns(messages: list[Json]) -> list[int]:
    """Where the user says something. A tool's result has their role too, but no text."""
    return [n for n, message in enumerate(messages) if message["role"] == "user" and message_text(message).strip()]


def takes_tools(app: Json) -> bool:
    return app["type"] not in CHAT_APPS or bool(app.get("tools"))


def reply_points(messages: list[Json], *, with_tools: bool) -> list[int]:
    """The user's turns that the app answered. One with no tools cannot be shown a call, or be expected to make one."""
    turns = user_turns(messages)
    answered = [n for n in turns if n + 1 < len(messages) and messages[n + 1]["role"] == "assistant"]
    return [n for n in answered if with_tools or not tool_calls(messages[: n + 2])] or turns[:1]


def history(messages: list[Json], last: int, *, with_system: bool) -> list[Json]:
    """Up to the turn `last`. Thinking is left out: it is signed, and another model or a changed history voids that."""
    kept = []
    for message in messages[: last + 1]:
        content = message["content"]
        if isinstance(content, list):
            content = [block for block in content if block.get("type") not in _THINKING]
        if content and (with_system or message["role"] != "system"):
            kept.append({"role": message["role"], "content": content})
    return kept


def input_text(given: Any) -> str:
    """An input as one text: of a conversation, all that the user said."""
    if is_conversation(given):
        messages = to_anthropic(given)
        return " / ".join(message_text(messages[n]) for n in user_turns(messages))
    return as_text(given)
