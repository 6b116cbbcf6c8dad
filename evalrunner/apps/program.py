"""What the apps that are the user's own code have in common: `python`, `command` and `http`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import msgspec

from evalrunner.apps.base import Context, Exchange, Task
from evalrunner.apps.messages import user_message
from evalrunner.cases import is_conversation, message_text, to_anthropic
from evalrunner.errors import AppError, did_you_mean
from evalrunner.llm import price
from evalrunner.records import Case, Json, Reply, Variant, as_text

REPLY_FIELDS = frozenset(field.name for field in fields(Reply))


class Program(ABC):
    concurrency = 8

    def __init__(self, variant: Variant, context: Context) -> None:
        self.variant, self.spec, self.context = variant, variant.app, context
        self._dearest: float | None = None
        self._first = asyncio.Lock()

    @abstractmethod
    async def call(self, given: Any, task: Task, exchange: Exchange) -> Reply:
        """One turn. `given` is the case's input or, in a conversation, the messages so far."""

    async def check(self, cases: Sequence[Case]) -> list[str]:
        return []

    def opening(self, task: Task) -> list[Json]:
        if is_conversation(task.input):
            return list(task.input)
        return [user_message(as_text(task.input))] if task.input is not None or task.attachments else []

    async def answer(self, task: Task, exchange: Exchange) -> None:
        reply = await self._within_budget(task, exchange)
        exchange.record(reply)
        if reply.error:
            raise AppError(reply.error)
        if reply.state is not None:
            exchange.state = reply.state
        extend_conversation(exchange, reply)

    async def _within_budget(self, task: Task, exchange: Exchange) -> Reply:
        """Only the app knows its cost, so under a budget one call goes first, and the rest hold the dearest yet."""
        if self.context.llm.budget.limit is not None:
            async with self._first:
                if self._dearest is None:
                    return await self._paid(task, exchange)
        return await self._paid(task, exchange)

    async def _paid(self, task: Task, exchange: Exchange) -> Reply:
        budget = self.context.llm.budget
        async with budget.hold(self._dearest or 0.0):
            reply = self._priced(
                await self.call(exchange.messages if exchange.continues else task.input, task, exchange)
            )
            budget.charge(reply.cost_usd)
        self._dearest = max(self._dearest or 0.0, reply.cost_usd or 0.0)
        return reply

    def _priced(self, reply: Reply) -> Reply:
        model = reply.model or self.variant.model
        if reply.cost_usd is None and reply.usage and model:
            return replace(reply, cost_usd=price(model, reply.usage, self.context.settings["prices"]))
        return reply


def extend_conversation(exchange: Exchange, reply: Reply) -> None:
    """A reply's messages are the new ones if they start with the assistant's, and else the whole conversation."""
    if reply.messages and reply.messages[0]["role"] != "assistant":
        exchange.messages.clear()
    exchange.messages.extend(reply.messages)
    said = [message for message in to_anthropic(reply.messages) if message["role"] == "assistant"]
    if reply.output is None:
        exchange.output = next(filter(None, map(message_text, reversed(said))), None)
    elif not (said and message_text(said[-1])):
        exchange.messages.append({"role": "assistant", "content": as_text(reply.output)})


def parse_reply(data: Any) -> Reply:
    """A `Reply` from the JSON data that an app gave."""
    if isinstance(data, dict) and (unknown := sorted(data.keys() - REPLY_FIELDS)):
        raise AppError(f'the reply has an unknown field "{unknown[0]}": {did_you_mean(unknown[0], REPLY_FIELDS)}')
    try:
        reply = msgspec.convert(_with_usual_usage(data), Reply)
    except msgspec.ValidationError as error:
        raise AppError(f"the reply is not valid: {error}") from error
    if reply.messages and not is_conversation(list(reply.messages)):
        raise AppError("the reply's `messages` is not a list of chat messages, each with a role and content")
    if reply.cost_usd is not None and not 0 <= reply.cost_usd < float("inf"):
        raise AppError(f"the reply's `cost_usd` is {reply.cost_usd}")
    return reply


def _with_usual_usage(data: Any) -> Any:
    """Apps pass on their SDK's usage object, with its nulls or with OpenAI's names."""
    if not isinstance(data, dict) or not isinstance(usage := data.get("usage"), dict):
        return data
    usage = {name: count for name, count in usage.items() if count is not None}
    if isinstance(prompt := usage.get("prompt_tokens"), int):
        cached = usage.get("prompt_tokens_details", {}).get("cached_tokens") or 0
        output = usage.get("completion_tokens", 0)
        usage = {"input_tokens": prompt - cached, "output_tokens": output, "cache_read_input_tokens": cached}
    return data | {"usage": usage}
