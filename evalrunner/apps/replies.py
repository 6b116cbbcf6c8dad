"""What a program says it did: read from its JSON, and added to the conversation."""

from collections.abc import Sequence
from dataclasses import astuple, fields
from typing import Any

import msgspec

from evalrunner.apps.base import Exchange
from evalrunner.apps.messages import without_attachments
from evalrunner.cases import is_conversation, message_text
from evalrunner.errors import AppError, did_you_mean
from evalrunner.llm import OPENAI_STOP_REASONS, usage_from_openai
from evalrunner.records import Json, Reply, as_text
from evalrunner.store import check_amounts

REPLY_FIELDS = frozenset(field.name for field in fields(Reply))


def extend_conversation(exchange: Exchange, reply: Reply) -> None:
    """Add the reply's messages, and its output unless they hold it. With no output, the last thing said is it."""
    if not reply.messages:
        exchange.messages += [] if reply.output is None else [{"role": "assistant", "content": as_text(reply.output)}]
        return
    earlier = exchange.messages
    exchange.messages = _joined(earlier, reply.messages)
    said = _said(exchange.messages)
    if exchange.continues:  # what it said in earlier turns does not answer this one
        said = said[len(_said(earlier)) :] or _said(reply.messages[-1:])
    if reply.output is None:
        exchange.output = said[-1] if said else None
    elif not _said(reply.messages[-1:]) and said[-1:] != [as_text(reply.output)]:
        exchange.messages.append({"role": "assistant", "content": as_text(reply.output)})


def _joined(earlier: list[Json], given: Sequence[Json]) -> list[Json]:
    """`given` is the app's part of this turn, this turn from the user's message on, or the whole conversation."""
    shown = list(map(without_attachments, earlier))
    if shown and list(given[: len(shown)]) == shown:
        return [*earlier, *given[len(shown) :]]
    if shown and given[0] == shown[-1]:
        return [*earlier, *given[1:]]
    return [*earlier, *given] if given[0]["role"] == "assistant" else list(given)


def _said(messages: Sequence[Json]) -> list[str]:
    return [text for message in messages if message["role"] == "assistant" and (text := message_text(message))]


def as_reply(value: Any) -> Reply:
    """A function's plain result. Chat messages that end with the assistant's are what it did, and not its output."""
    messages = [value] if isinstance(value, dict) else value
    is_chat = is_conversation(messages) and messages[-1]["role"] == "assistant"
    return Reply(messages=messages) if is_chat else Reply(value)


def parse_reply(data: Any) -> Reply:
    """A `Reply` from the JSON data that an app gave."""
    if isinstance(data, dict) and (unknown := sorted(data.keys() - REPLY_FIELDS)):
        raise AppError(f'the reply has an unknown field "{unknown[0]}": {did_you_mean(unknown[0], REPLY_FIELDS)}')
    try:
        reply = msgspec.convert(_with_our_names(data), Reply)
        check_amounts(reply)
    except ValueError as error:
        raise AppError(f"the reply is not valid: {error}") from error
    if reply.messages and not is_conversation(list(reply.messages)):
        raise AppError("the reply's `messages` is not a list of chat messages, each with a role and content")
    if reply.cost_usd is not None and reply.cost_usd < 0:
        raise AppError(f"the reply's `cost_usd` is {reply.cost_usd}")
    if reply.usage and min(astuple(reply.usage)) < 0:
        raise AppError(f"the reply's `usage` has a count below zero: {reply.usage}")
    return reply


def _with_our_names(data: Any) -> Any:
    """Apps pass on their SDK's usage and stop reason, with its nulls or with OpenAI's names."""
    if not isinstance(data, dict):
        return data
    if isinstance(reason := data.get("stop_reason"), str):
        data = data | {"stop_reason": OPENAI_STOP_REASONS.get(reason, reason)}
    if not isinstance(usage := data.get("usage"), dict):
        return data
    if "input_tokens_details" in usage:  # OpenAI's Responses API, whose input_tokens include the cached ones
        usage = {key.replace("input_", "prompt_").replace("output_", "completion_"): n for key, n in usage.items()}
    try:
        usage = usage_from_openai(usage) or usage
    except (TypeError, AttributeError) as error:
        raise AppError(f"the reply's `usage` does not hold counts of tokens: {usage}") from error
    return data | {"usage": {name: count for name, count in usage.items() if count is not None}}
