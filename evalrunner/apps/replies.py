"""Reads what a program printed or sent, and adds it to the conversation. Unreadable output is an error."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from typing import Any

import msgspec

from evalrunner.apps.base import Exchange, without_attachments
from evalrunner.apps.responses import measurements, our_stop_reason, our_usage, read_response
from evalrunner.cases import (
    has_usual_form,
    is_conversation,
    message_text,
    role_of,
    to_anthropic,
    tool_calls,
    unreadable_part,
)
from evalrunner.cases.json_text import MAX_OUTPUT_DEPTH, is_too_deep, json_in, loads
from evalrunner.cases.messages import keys_that_may_hold_calls
from evalrunner.errors import AppError, did_you_mean
from evalrunner.records import Json, Reply, Transcript, as_text
from evalrunner.store import SECRETS, check_amounts
from evalrunner.user_json import json_path


def decode(content: bytes | bytearray, what: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise AppError(
            f"{what} is not UTF-8: it has the byte {error.object[error.start]:#x} at {error.start}"
        ) from None


def parse_json(text: str, what: str) -> Any:
    try:
        value = loads(text)
    except (ValueError, RecursionError) as error:
        raise AppError(f"{what} is not JSON ({error}): {excerpt(text)!r}") from error
    if is_too_deep(value, text, MAX_OUTPUT_DEPTH):
        raise AppError(f"{what} is nested more than {MAX_OUTPUT_DEPTH} deep")
    return value


def select(data: Any, path: str) -> list[Any]:
    try:
        return json_path(data, path)
    except (ValueError, RecursionError) as error:
        raise AppError(f"cannot look for {path} in the response: {error}") from error


def excerpt(text: str, length: int = 200) -> str:
    """Secrets are hidden first, since half of one would not be recognised later."""
    return SECRETS.hide(text)[:length]


REPLY_FIELDS = frozenset(field.name for field in fields(Reply))
_MEASURED = ("usage", "model", "stop_reason", "error")


@dataclass(slots=True)
class FinalAnswer(Reply):
    """Its one message is what the model said last. It does not show whether the app called tools before that."""


def extend_conversation(exchange: Exchange, reply: Reply) -> None:
    """Adds the reply's messages, and its output unless they hold it. The default output is the last assistant text."""
    reports = bool(reply.messages) and not isinstance(reply, FinalAnswer)
    exchange.messages_reported = reports and (exchange.messages_reported or len(exchange.steps) == 1)
    if not reply.messages:
        exchange.messages += [] if reply.output is None else [{"role": "assistant", "content": as_text(reply.output)}]
        return
    earlier = exchange.messages
    exchange.messages = _joined(earlier, reply.messages, has_acted=len(exchange.steps) > 1)
    said = _last_said(_new_part(exchange.messages, earlier, exchange.continues))
    if reply.output is None:
        exchange.output = said
    elif said != as_text(reply.output) and _last_said(reply.messages[-1:]) is None:
        exchange.messages.append({"role": "assistant", "content": as_text(reply.output)})


def _new_part(messages: list[Json], earlier: list[Json], continues: bool) -> list[Json]:
    """The messages of this turn, without the case's history and earlier turns."""
    if len(messages) > len(earlier) and _starts_with(messages, earlier):
        return messages[len(earlier) :]
    asked = (n for n, message in enumerate(messages) if _is_same_question(message, earlier[-1]))
    return messages[max(asked, default=0) :] if continues and earlier else messages


def _joined(earlier: list[Json], given: Sequence[Json], *, has_acted: bool) -> list[Json]:
    """`given` is the app's part of this turn, this turn from the user's message on, or the whole conversation."""
    shown = list(map(without_attachments, earlier))
    if shown and _starts_with(given, shown):
        return [*earlier, *given[len(shown) :]]
    if shown and _is_same_question(given[0], shown[-1]) and not _is_same_question(given[0], shown[0]):
        return [*earlier, *given[1:]]
    if role_of(given[0]) in ("assistant", "tool", None):
        return [*earlier, *given]
    if has_acted and not _starts_with(_calls_in(given), _calls_in(earlier)):
        return [*earlier, *given]  # it is not the whole conversation, and must not erase the calls of earlier turns
    return list(given)


def _calls_in(messages: Sequence[Json]) -> list[Json]:
    return [{call["name"]: call["input"]} for call in tool_calls(messages)]


def _starts_with(messages: Sequence[Json], start: list[Json]) -> bool:
    return list(messages[: len(start)]) == start


def _is_same_question(one: Json, other: Json) -> bool:
    return one == other or (role_of(one) == role_of(other) == "user" and message_text(one) == message_text(other) != "")


def _last_said(messages: Sequence[Json]) -> str | None:
    replies = (message for message in reversed(messages) if role_of(message) == "assistant")
    return next(filter(None, (message_text(turn) for reply in replies for turn in to_anthropic([reply])[::-1])), None)


def as_reply(value: Any) -> Reply:
    """A function's plain result. Chat messages that end with the assistant's are what it did, and not its output."""
    return Reply(messages=value) if _is_transcript(value) else Reply(value)


def _is_transcript(value: Any) -> bool:
    return is_conversation(value) and role_of(value[-1]) == "assistant"


def unpack(reply: Reply, exchange: Exchange) -> Reply:
    """Fills in `reply` from any SDK response in its output or its messages. Fields that the app set are kept.

    The output of an SDK's object is its text. The object is kept in `exchange`, for graders with a JSON path into it.
    """
    given, earlier, exchange.whole_output = reply.output, exchange.messages, None
    if not isinstance(data := json_in(given), dict | list) and not reply.messages:
        return reply
    match data:
        # process/guest/calling.py makes this form.
        case {"kind": "agent-run", "output": output, "messages": messages} if is_conversation(messages):
            reply = replace(reply, output=output, messages=reply.messages or messages)
        case {"messages": messages} if _is_transcript(messages) and not reply.messages:  # such as LangGraph's state
            if keys_that_may_hold_calls(data) and not tool_calls(messages):  # its calls may be under another key
                return reply
            is_only_that = len(data) == 1 and "role" not in messages[-1]
            reply = replace(reply, output=None if is_only_that else given, messages=messages)
        case dict() | list() if response := read_response(data):
            reply = with_response(replace(reply, output=None), response)
    if reply.messages and (found := measurements([message for message in reply.messages if message not in earlier])):
        reply = _completed(reply, parse_reply(found))
    if reply.output is not given:
        exchange.whole_output = given
    elif given is None and not has_usual_form(reply.messages):
        exchange.whole_output = reply.messages
    return reply


def unpacked(row: Transcript) -> Transcript:
    """For a stored answer whose output is still an SDK's whole response. Its tool calls stay unknown."""
    exchange = Exchange()
    try:
        exchange.record(reply := unpack(as_reply(row.output), exchange))
    except AppError:
        return row
    if exchange.whole_output is None:
        return row
    extend_conversation(exchange, reply)
    whole, text = ({"role": "assistant", "content": as_text(output)} for output in (row.output, exchange.output))
    return replace(
        row,
        output=exchange.output,
        whole_output=row.output,
        messages=[text if message == whole else message for message in row.messages],
        stop_reason=row.stop_reason or reply.stop_reason,
        error=reply.error,
    )


def with_response(reply: Reply, response: Json) -> Reply:
    """`reply`, with what it lacks taken from the fields that `read_response` gave."""
    read = parse_reply(response)
    reply, turns = _completed(reply, read), to_anthropic(read.messages)
    if reply.output is None:
        reply = replace(reply, output=_last_said(turns))
    if reply.messages or not turns:
        return reply
    if tool_calls(turns) or unreadable_part(turns) is not None:
        return replace(reply, messages=turns)
    # The app gets this message back in a later turn, and only Anthropic's API takes thinking back.
    has_thinking = any("signature" in block for block in turns[-1]["content"] if isinstance(block, dict))
    stated = {name: getattr(reply, name) for name in REPLY_FIELDS - {"messages"}}
    return FinalAnswer(messages=turns, **stated) if has_thinking else reply


def _completed(reply: Reply, more: Reply) -> Reply:
    return replace(reply, **{name: getattr(more, name) for name in _MEASURED if getattr(reply, name) is None})


def parse_reply(data: Any) -> Reply:
    """A `Reply` from the JSON data that an app gave: its fields, an SDK's response, or a conversation."""
    if _is_transcript(data):
        return Reply(messages=data)
    if isinstance(data, dict) and (unknown := sorted(data.keys() - REPLY_FIELDS)):
        if read_response(data):
            return Reply(data)
        raise AppError(f'the reply has an unknown field "{unknown[0]}": {did_you_mean(unknown[0], REPLY_FIELDS)}')
    try:
        reply = msgspec.convert(_with_our_names(data), Reply)
        check_amounts(reply)
    except ValueError as error:
        raise AppError(f"the reply is not valid: {error}") from error
    # Beside an output, a message of an unknown kind matters only to the graders that read the transcript.
    known = [message for message in reply.messages if reply.output is None or role_of(message)]
    if reply.messages and not is_conversation(known):
        raise AppError("the reply's `messages` is not a list of chat messages, each with a role and content")
    if reply.cost_usd is not None and reply.cost_usd < 0:
        raise AppError(f"the reply's `cost_usd` is {reply.cost_usd}")
    if reply.usage and min(astuple(reply.usage)) < 0:
        raise AppError(f"the reply's `usage` has a count below zero: {reply.usage}")
    return reply


def _with_our_names(data: Any) -> Any:
    """Apps pass on their SDK's usage and stop reason, with its nulls and its names, and its messages as JSON text."""
    if not isinstance(data, dict):
        return data
    if isinstance(data.get("messages"), str):
        data = data | {"messages": json_in(data["messages"])}
    if isinstance(reason := data.get("stop_reason"), str):
        data = data | {"stop_reason": our_stop_reason(reason)}
    if not isinstance(usage := data.get("usage"), dict):
        return data
    try:
        return data | {"usage": our_usage(usage)}
    except (TypeError, AttributeError) as error:
        raise AppError(f"the reply's `usage` has no token counts: {usage}") from error
