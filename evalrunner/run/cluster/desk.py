"""The driver's side of the relay: it makes the nodes' model calls, and remembers what a lost try had bought."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from evalrunner.llm import CallFailed, Completion, Gateway, Request
from evalrunner.llm.gateway import Accept
from evalrunner.records import total

_Call = tuple[Request, asyncio.Task[Completion]]


@dataclass
class Tab:
    """The spending of one answer or one grading, over all the tries that it takes."""

    calls: list[_Call] = field(default_factory=list)  # of this try
    charged_usd: float = 0.0  # in this try, by an app that calls models itself
    holds: dict[int, AsyncExitStack] = field(default_factory=dict)
    _spare: list[_Call] = field(default_factory=list)  # of lost tries, finished or still in flight
    _lost_usd: float = 0.0

    def write_off(self) -> None:
        self._spare += [call for call in self.calls if not call[1].cancelled()]
        self._lost_usd += self.charged_usd
        self.calls, self.charged_usd = [], 0.0

    def reclaim(self, request: Request) -> asyncio.Task[Completion] | None:
        """A lost try's call with this very request. Each serves once."""
        found = next((index for index, (asked, _) in enumerate(self._spare) if asked == request), None)
        return None if found is None else self._spare.pop(found)[1]

    async def wasted_usd(self) -> float | None:
        """What lost tries spent that the last one had no use for."""
        outcomes = await asyncio.gather(*(task for _, task in self._spare), return_exceptions=True)
        billed = (outcome.cost_usd for outcome in outcomes if isinstance(outcome, Completion | CallFailed))
        return total([self._lost_usd, *billed])

    def close(self) -> None:
        for _, task in (*self.calls, *self._spare):
            task.cancel()


class Desk:
    def __init__(self, llm: Gateway) -> None:
        self._llm = llm
        self._tabs: dict[int, Tab] = {}
        self._tickets = itertools.count()

    @asynccontextmanager
    async def ticket(self, tab: Tab) -> AsyncIterator[int]:
        """Lets one try spend on `tab`. Whatever it still holds of the budget at its end is released."""
        ticket = next(self._tickets)
        self._tabs[ticket] = tab
        try:
            yield ticket
        finally:
            del self._tabs[ticket]
            while tab.holds:
                await tab.holds.popitem()[1].aclose()

    async def complete(self, ticket: int, request: Request, accept: Accept | None) -> Completion:
        tab = self._tabs[ticket]
        task = tab.reclaim(request) or asyncio.create_task(self._llm.complete(request, accept))
        tab.calls.append((request, task))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if ticket in self._tabs:  # the trial gave the call up. That of a lost try goes on, for the next try
                task.cancel()
            raise

    async def charge(self, ticket: int, usd: float) -> None:
        self._llm.budget.charge(usd)
        if tab := self._tabs.get(ticket):
            tab.charged_usd += usd

    async def hold(self, ticket: int, number: int, usd: float, owed: bool) -> None:
        async with AsyncExitStack() as held:
            await held.enter_async_context(self._llm.budget.hold(usd, owed=owed))
            self._tabs[ticket].holds[number] = held.pop_all()

    async def release(self, ticket: int, number: int) -> None:
        if (tab := self._tabs.get(ticket)) and number in tab.holds:
            await tab.holds.pop(number).aclose()
