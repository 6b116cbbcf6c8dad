"""What the apps that are the user's own code have in common: `python`, `command` and `http`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

from evalrunner.apps.base import Exchange, Task, as_messages, attach, has_attachments, without_attachments
from evalrunner.apps.replies import extend_conversation, unpack
from evalrunner.cases import has_usual_form, role_of, to_anthropic
from evalrunner.context import RunContext
from evalrunner.errors import AppError, Problem
from evalrunner.llm import price
from evalrunner.llm.meter import Report
from evalrunner.records import Case, Json, Reply, Variant


class Program(ABC):
    concurrency = 8
    is_relayed = False

    def __init__(self, variant: Variant, context: RunContext) -> None:
        self.variant, self.context = variant, context

    @abstractmethod
    async def call(self, given: Any, task: Task, exchange: Exchange) -> Reply:
        """One turn. `given` is the case's input or, in a conversation, the messages so far."""

    async def check(self, cases: Sequence[Case]) -> list[Problem]:
        return []

    def opening(self, task: Task) -> list[Json]:
        return as_messages(task.input)

    async def answer(self, task: Task, exchange: Exchange) -> None:
        given = list(map(without_attachments, exchange.messages)) if exchange.continues else task.input
        async with task.caller.paying() as report:
            if isinstance(declared := self.variant.app.get("cost_usd"), int | float):
                report.cost_usd = 0.0 if exchange.steps else declared  # it is for the whole trial
            turn = partial(self._turn, given, task, exchange, report)
            if self.is_relayed:
                from evalrunner.apps.relayed import relayed_turn

                turn = partial(relayed_turn, turn, self.variant, self.context.llm, task, exchange, report)
            reply = await turn()
        exchange.record(reply)
        if reply.error:
            raise AppError(reply.error)
        if reply.state is not None:
            exchange.state = reply.state
        extend_conversation(exchange, reply)
        if task.attachments and not any(map(has_attachments, exchange.messages)):
            _attach_again(task.attachments, exchange.messages)

    async def _turn(self, given: Any, task: Task, exchange: Exchange, report: Report) -> Reply:
        reply = unpack(await self.call(given, task, exchange), exchange)
        report.model, report.usage, report.latency_s = reply.model, reply.usage, reply.latency_s
        report.has_failed = bool(reply.error)
        if (cost_usd := self._cost_of(reply)) is not None:
            report.cost_usd = cost_usd
        return reply

    def _cost_of(self, reply: Reply) -> float | None:
        model = reply.model or self.variant.model
        if reply.cost_usd is None and reply.usage and model:
            return price(model, reply.usage, self.context.settings.prices)
        return reply.cost_usd


def _attach_again(blocks: Sequence[Json], messages: list[Json]) -> None:
    """The judge and the report need the attachments, and a conversation that the app returns lacks them."""
    for n, message in enumerate(messages):
        if role_of(message) == "user":
            *before, turn = [message] if has_usual_form([message]) else to_anthropic([message])
            messages[n : n + 1] = [*before, attach(blocks, turn)]
            return
