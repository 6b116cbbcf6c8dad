"""Messages in Anthropic's format as HTML. They may come from a user's app or logs, so no shape is taken for granted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from evalrunner.records import Json
from evalrunner.report.text import clip, html
from evalrunner.store import encode

LONG = 400  # characters, from which a tool's result is folded and a system prompt is stored once

_SCREENFUL = 3000  # characters
_STORED = re.compile(r"attachments/\w[\w.-]*")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ROLES = {"user": "User", "assistant": "Assistant", "system": "System"}


@dataclass(frozen=True, slots=True)
class Context:
    root: str = ""  # from the page to the run's folder: empty, or ending in a slash
    shared: dict[str, int] | None = None  # if given, collects long system prompts for a script to fill in


def value_box(value: Any, style: str = "") -> str:
    if not isinstance(value, str) and value is not None:
        value, style = _pretty(value), "code"
    if not value:
        return "<div class='text empty'>empty</div>"
    return f"<div class='text {style}'>{html(value)}</div>" if style else f"<div class='text'>{html(value)}</div>"


def fold(summary: str, body: str, *, is_open: bool = False, style: str = "fold") -> str:
    """`summary` and `body` are HTML already."""
    return f"<details class='{style}'{' open' if is_open else ''}><summary>{summary}</summary>{body}</details>"


def titled(title: str, body: str) -> str:
    """Both are HTML already. A body that would fill the screen can be folded away."""
    if len(body) > _SCREENFUL:
        return fold(title, body, is_open=True, style="fold titled")
    return f"<div class='titled'><h4>{title}</h4>{body}</div>"


def conversation(messages: Sequence[Json], context: Context) -> str:
    results = _results_by_call(messages)
    return f"<div class='chat'>{''.join([_turn(message, results, context) for message in messages])}</div>"


def attached_file(address: str, media_type: str) -> str:
    image = f"<img src='{html(address)}' alt='Attached image' loading='lazy'>"
    shown = image if media_type in _IMAGE_TYPES else "Open the attached PDF"
    return f"<a class='attachment' href='{html(address)}' target='_blank'>{shown}</a>"


def stored_files(messages: Sequence[Json]) -> list[tuple[str, str]]:
    """The path in the run's folder, and the media type, of each attachment."""
    found = []
    for message in messages:
        content = message.get("content")
        for block in content if isinstance(content, list) else ():
            match block:
                case {"source": {"type": "stored", "path": str(path), "media_type": kind}} if _STORED.fullmatch(path):
                    found.append((path, str(kind)))
    return found


def _pretty(value: Any) -> str:
    line = msgspec.json.format(encode(value), indent=0)
    return (line if len(line) <= 72 else msgspec.json.format(line, indent=2)).decode()


def _results_by_call(messages: Sequence[Json]) -> dict[int, Json | None]:
    """By the identity of the block, since logs reuse ids: a call maps to its result, and that result to None."""
    waiting: dict[str, Json] = {}
    results: dict[int, Json | None] = {}
    for message in messages:
        content = message.get("content")
        for block in content if isinstance(content, list) else ():
            match block:
                case {"type": "tool_use", "id": str(call_id)}:
                    waiting[call_id] = block
                case {"type": "tool_result", "tool_use_id": str(call_id)} if call_id in waiting:
                    results |= {id(waiting.pop(call_id)): block, id(block): None}
    return results


def _turn(message: Json, results: dict[int, Json | None], context: Context) -> str:
    role, content = str(message.get("role")), message.get("content")
    if role == "system":
        return fold("System prompt", _system_prompt(content, context), style="fold system")
    body = _content(content, results, context)
    if not body:  # it held only tool results, which are shown with their calls
        return ""
    return f"<div class='turn{' user' if role == 'user' else ''}'><h4>{_ROLES.get(role) or html(role)}</h4>{body}</div>"


def _system_prompt(content: Any, context: Context) -> str:
    if context.shared is not None and isinstance(content, str) and len(content) > LONG:
        return f"<div class='text' data-shared='{context.shared.setdefault(content, len(context.shared))}'></div>"
    return _content(content, {}, context)


def _content(content: Any, results: dict[int, Json | None], context: Context) -> str:
    if isinstance(content, list) and content:
        return "".join([_block(block, results, context) for block in content])
    return value_box(content or None)


def _block(block: Any, results: dict[int, Json | None], context: Context) -> str:
    match block.get("type") if isinstance(block, dict) else None:
        case "text":
            return value_box(block.get("text"))
        case "thinking" | "redacted_thinking":
            return fold("Thinking", value_box(block.get("thinking") or "The API did not return its text."))
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            result = results.get(id(block))
            call = f"<h4>Calls <code>{html(str(block.get('name')))}</code></h4>{value_box(block.get('input'), 'code')}"
            return f"<div class='call'>{call}{_result(result, context) if result else ''}</div>"
        case "tool_result":
            return "" if id(block) in results else _result(block, context)
        case "image" | "document":
            return _attachment(block.get("source"), context)
        case str(kind):
            return fold(html(kind), value_box(block))
    return value_box(block)


def _result(block: Json, context: Context) -> str:
    content = block.get("content")
    body = value_box(content, "code") if isinstance(content, str) else _content(content, {}, context)
    title = "<b class='mark bad'>✗</b> Error" if block.get("is_error") else "Result"
    if len(body) <= LONG:
        return fold(title, body, is_open=True)
    return fold(f"{title} <small>{html(clip(content, 90))}</small>" if isinstance(content, str) else title, body)


def _attachment(source: Any, context: Context) -> str:
    match source:
        case {"type": "stored", "path": str(path), "media_type": media_type} if _STORED.fullmatch(path):
            return attached_file(context.root + path, str(media_type))
        case {"type": "base64", "media_type": media_type, "data": str(data)} if media_type in _IMAGE_TYPES:
            return f"<p class='attachment'><img src='data:{media_type};base64,{html(data)}' alt='Attached image'></p>"
        case {"type": "base64", "media_type": "application/pdf", "data": str(data)}:
            address = f"data:application/pdf;base64,{html(data)}"  # a browser will save this, but not open it
            return f"<a class='attachment' href='{address}' download='attachment.pdf'>Save the attached PDF</a>"
        case {"type": "text", "data": text}:
            return fold("Attached text", value_box(text))
        case {"url": url}:
            return value_box(f"Attachment, not loaded: {url}")
    return value_box("An attachment that cannot be shown")
