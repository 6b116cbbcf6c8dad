"""What the apps that are the user's own code have in common: `python`, `command` and `http`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evalrunner.apps.base import AppContext, Exchange, Task, as_messages, attach, has_attachments, without_attachments
from evalrunner.apps.replies import extend_conversation, unpack
from evalrunner.cases import has_usual_form, role_of, to_anthropic
from evalrunner.errors import AppError
from evalrunner.llm import ReportedCosts, price
from evalrunner.records import Case, Json, Reply, Variant


class Program(ABC):
    concurrency = 8

    def __init__(self, variant: Variant, context: AppContext) -> None:
        self.variant, self.spec, self.context = variant, variant.app, context
        self._costs = ReportedCosts(context.llm.budget)

    @abstractmethod
    async def call(self, given: Any, task: Task, exchange: Exchange) -> Reply:
        """One turn. `given` is the case's input or, in a conversation, the messages so far."""

    async def check(self, cases: Sequence[Case]) -> list[str]:
        return []

    def opening(self, task: Task) -> list[Json]:
        return as_messages(task.input)

    async def answer(self, task: Task, exchange: Exchange) -> None:
        reply = await self._costs.pay(lambda: self._priced_reply(task, exchange), lambda reply: reply.cost_usd)
        exchange.record(reply)
        if reply.error:
            raise AppError(reply.error)
        if reply.state is not None:
            exchange.state = reply.state
        extend_conversation(exchange, reply)
        if task.attachments and not any(map(has_attachments, exchange.messages)):
            _attach_again(task.attachments, exchange.messages)

    async def _priced_reply(self, task: Task, exchange: Exchange) -> Reply:
        given = list(map(without_attachments, exchange.messages)) if exchange.continues else task.input
        return self._priced(unpack(await self.call(given, task, exchange), exchange))

    def _priced(self, reply: Reply) -> Reply:
        model = reply.model or self.variant.model
        if reply.cost_usd is None and reply.usage and model:
            return replace(reply, cost_usd=price(model, reply.usage, self.context.settings["prices"]))
        return reply


def _attach_again(blocks: Sequence[Json], messages: list[Json]) -> None:
    """An app that gives the whole conversation cannot name our copies, and the judge and the report need them."""
    for n, message in enumerate(messages):
        if role_of(message) == "user":
            *before, turn = [message] if has_usual_form([message]) else to_anthropic([message])
            messages[n : n + 1] = [*before, attach(blocks, turn)]
            return
