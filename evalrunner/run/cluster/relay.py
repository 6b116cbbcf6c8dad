"""A node's stand-ins for the Gateway and its Budget, which pass everything on to the driver's Desk."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from evalrunner.llm import Budget, Completion, Endpoint, Gateway, Request
from evalrunner.llm.gateway import Accept
from evalrunner.records import Json
from evalrunner.run.cluster.line import Line

TICKET: ContextVar[int] = ContextVar("ticket")  # names the try that this task works for, and so who pays


class RelayedBudget(Budget):
    def __init__(self, line: Line, limit: float | None) -> None:
        super().__init__(limit)
        self._line, self._numbers = line, itertools.count()

    def charge(self, usd: float | None) -> None:
        if usd:
            self._line.tell("charge", TICKET.get(), usd)

    @asynccontextmanager
    async def hold(self, usd: float, *, owed: bool = False) -> AsyncIterator[None]:
        if self.limit is None:
            yield
            return
        ticket, number = TICKET.get(), next(self._numbers)
        try:
            await self._line.ask("hold", ticket, number, usd, owed)
            yield
        finally:
            self._line.tell("release", ticket, number)


class RelayedGateway(Gateway):
    def __init__(self, line: Line, budget_usd: float | None, batching: bool) -> None:
        super().__init__({}, {})
        self._line, self.budget, self.batching = line, RelayedBudget(line, budget_usd), batching

    def check(self, endpoint: Endpoint, model: str, effort: str | None, params: Json | None = None) -> list[str]:
        return []  # the driver makes the calls, and has checked them

    async def complete(self, request: Request, accept: Accept | None = None) -> Completion:
        completion: Completion = await self._line.ask("complete", TICKET.get(), request, accept)
        return completion
