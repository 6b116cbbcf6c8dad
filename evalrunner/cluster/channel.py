"""Calls both ways between the driver and a node. The driver makes a node's model calls and counts their cost."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from evalrunner.llm import Budget, CallFailed, Completion, Endpoint, Gateway, Request
from evalrunner.llm.gateway import Accept
from evalrunner.records import Json, total

Message = tuple[Literal["call", "cancel", "return", "raise"], int, Any]  # with the call's number


class Channel:
    """One end. The other end's calls go to the async methods of `served`, which start in the order of sending."""

    def __init__(self, served: object, send: Callable[[Message], None]) -> None:
        self._served, self._send = served, send
        self._numbers = itertools.count()
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._closed_by: Exception | None = None

    async def ask(self, method: str, *args: object) -> Any:
        """What the method returns or raises. Cancelling this cancels it too."""
        if self._closed_by:
            raise self._closed_by
        number = self.tell(method, *args)
        self._asked[number] = asyncio.get_running_loop().create_future()
        try:
            return await self._asked[number]
        except asyncio.CancelledError:
            self._send(("cancel", number, None))
            raise
        finally:
            del self._asked[number]

    def tell(self, method: str, *args: object) -> int:
        """Make a call without waiting for its end."""
        number = next(self._numbers)
        self._send(("call", number, (method, args)))
        return number

    def receive(self, messages: Iterable[Message]) -> None:
        for kind, number, content in messages:
            asked = self._asked.get(number)
            if kind == "call":
                self._serving[number] = asyncio.create_task(self._serve(number, *content))
            elif kind == "cancel" and number in self._serving:
                # Soon, so that a task which has not begun gets as far as its own cleaning up.
                asyncio.get_running_loop().call_soon(self._serving[number].cancel)
            elif kind in ("return", "raise") and asked and not asked.done():
                (asked.set_result if kind == "return" else asked.set_exception)(content)

    async def close(self, error: Exception) -> None:
        """Every call of ours, now or later, raises `error`, and those of the other end are abandoned."""
        self._closed_by = error
        for asked in self._asked.values():
            if not asked.done():
                asked.set_exception(error)
        await asyncio.sleep(0)  # calls that were just received still begin: one may be a charge to the budget
        for task in self._serving.values():
            task.cancel()
        await asyncio.gather(*self._serving.values(), return_exceptions=True)

    async def _serve(self, number: int, method: str, args: tuple[object, ...]) -> None:
        try:
            self._send(("return", number, await getattr(self._served, method)(*args)))
        except Exception as error:
            self._send(("raise", number, error))
        finally:
            del self._serving[number]


# A node has a RemoteGateway, which passes everything to the driver's CallServer. That also remembers what a lost try
# had bought, so that the next try need not buy it again.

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
