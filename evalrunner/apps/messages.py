"""Small pieces of a conversation."""

from collections.abc import Sequence
from typing import Any

from evalrunner.cases import has_usual_form, is_conversation, role_of, to_anthropic
from evalrunner.records import Json, as_text


def user_message(text: str) -> Json:
    return {"role": "user", "content": text}


def as_messages(given: Any) -> list[Json]:
    """A case's input as the start of a conversation."""
    if is_conversation(given):
        return list(given) if has_usual_form(given) else to_anthropic(given)
    return [] if given is None else [user_message(as_text(given))]


def awaits_reply(messages: Sequence[Json]) -> bool:
    return bool(messages) and role_of(messages[-1]) in ("user", "tool")


def attach(blocks: Sequence[Json], message: Json) -> Json:
    """`message` with attachments ahead of its text, where models read them best. Tool results must stay first."""
    content = message["content"]
    if not isinstance(content, list):
        content = [{"type": "text", "text": content}] if content else []
    return message | {"content": sorted([*blocks, *content], key=lambda block: not _is_tool_result(block))}


def has_attachments(message: Json) -> bool:
    return isinstance(content := message.get("content"), list) and any(map(_is_stored, content))


def without_attachments(message: Json) -> Json:
    """Undoes `attach`, since a path in the run's folder means nothing to a program."""
    if not has_attachments(message):
        return message
    match [block for block in message["content"] if not _is_stored(block)]:
        case [{"type": "text", "text": text}]:
            return message | {"content": text}
        case rest:
            return message | {"content": rest or ""}


def _is_tool_result(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == "tool_result"


def _is_stored(block: Any) -> bool:
    source = block.get("source") if isinstance(block, dict) else None
    return isinstance(source, dict) and source.get("type") == "stored"
