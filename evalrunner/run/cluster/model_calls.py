"""A node's model calls and spending, which the driver makes and counts for it.

A node has a RemoteGateway, which passes everything to the driver's CallServer. That also remembers what a lost try
had bought, so that the next try need not buy it again.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from evalrunner.llm import Budget, CallFailed, Completion, Endpoint, Gateway, Request
from evalrunner.llm.gateway import Accept
from evalrunner.records import Json, total
from evalrunner.run.cluster.channel import Channel

_Call = tuple[Request, asyncio.Task[Completion]]

TRY_ID: ContextVar[int] = ContextVar("try_id")  # names the try that this task works for, and so who pays


@dataclass
class Spending:
    """The spending of one answer or one grading, over all the tries that it takes."""

    calls: list[_Call] = field(default_factory=list)  # of this try
    charged_usd: float = 0.0  # in this try, by an app that calls models itself
    holds: dict[int, AsyncExitStack] = field(default_factory=dict)
    _lost_calls: list[_Call] = field(default_factory=list)  # of lost tries, finished or still in flight
    _lost_usd: float = 0.0

    def write_off(self) -> None:
        """This try is lost."""
        self._lost_calls += [call for call in self.calls if not call[1].cancelled()]
        self._lost_usd += self.charged_usd
        self.calls, self.charged_usd = [], 0.0

    def reclaim(self, request: Request) -> asyncio.Task[Completion] | None:
        """A lost try's call with this very request. Each serves once."""
        found = next((index for index, (asked, _) in enumerate(self._lost_calls) if asked == request), None)
        return None if found is None else self._lost_calls.pop(found)[1]

    async def wait_for_lost_calls(self) -> None:
        await asyncio.gather(*(task for _, task in self._lost_calls), return_exceptions=True)

    def wasted_usd(self) -> float | None:
        """What lost tries spent that the last one had no use for."""
        ended = (
            task.exception() or task.result() for _, task in self._lost_calls if task.done() and not task.cancelled()
        )
        billed = (outcome.cost_usd for outcome in ended if isinstance(outcome, Completion | CallFailed))
        return total([self._lost_usd, *billed])

    def close(self) -> None:
        for _, task in (*self.calls, *self._lost_calls):
            task.cancel()


class CallServer:
    """On the driver. Nodes call its methods over their channels."""

    def __init__(self, llm: Gateway) -> None:
        self._llm = llm
        self._spendings: dict[int, Spending] = {}
        self._try_ids = itertools.count()

    @asynccontextmanager
    async def new_try(self, spending: Spending) -> AsyncIterator[int]:
        """Gives an id under which a node may spend. Whatever it still holds of the budget at its end is released."""
        try_id = next(self._try_ids)
        self._spendings[try_id] = spending
        try:
            yield try_id
        finally:
            del self._spendings[try_id]
            while spending.holds:
                await spending.holds.popitem()[1].aclose()

    async def complete(self, try_id: int, request: Request, accept: Accept | None) -> Completion:
        spending = self._spendings[try_id]
        task = spending.reclaim(request) or asyncio.create_task(self._llm.complete(request, accept))
        spending.calls.append((request, task))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if try_id in self._spendings:  # the trial gave the call up. That of a lost try goes on, for the next try
                task.cancel()
            raise

    async def charge(self, try_id: int, usd: float) -> None:
        self._llm.budget.charge(usd)
        if spending := self._spendings.get(try_id):
            spending.charged_usd += usd

    async def hold(self, try_id: int, number: int, usd: float, owed: bool) -> None:
        async with AsyncExitStack() as held:
            await held.enter_async_context(self._llm.budget.hold(usd, owed=owed))
            self._spendings[try_id].holds[number] = held.pop_all()

    async def release(self, try_id: int, number: int) -> None:
        if (spending := self._spendings.get(try_id)) and number in spending.holds:
            await spending.holds.pop(number).aclose()


class RemoteBudget(Budget):
    def __init__(self, channel: Channel, limit: float | None) -> None:
        super().__init__(limit)
        self._channel, self._numbers = channel, itertools.count()

    def charge(self, usd: float | None) -> None:
        if usd:
            self._channel.tell("charge", TRY_ID.get(), usd)

    @asynccontextmanager
    async def hold(self, usd: float, *, owed: bool = False) -> AsyncIterator[None]:
        if self.limit is None:
            yield
            return
        try_id, number = TRY_ID.get(), next(self._numbers)
        try:
            await self._channel.ask("hold", try_id, number, usd, owed)
            yield
        finally:
            self._channel.tell("release", try_id, number)


class RemoteGateway(Gateway):
    """On a node, in place of the real one."""

    def __init__(self, channel: Channel, budget_usd: float | None, batching: bool) -> None:
        super().__init__({}, {})
        self._channel, self.budget, self.batching = channel, RemoteBudget(channel, budget_usd), batching

    def check(self, endpoint: Endpoint, model: str, effort: str | None, params: Json | None = None) -> list[str]:
        return []  # the driver makes the calls, and has checked them

    async def complete(self, request: Request, accept: Accept | None = None) -> Completion:
        completion: Completion = await self._channel.ask("complete", TRY_ID.get(), request, accept)
        return completion
