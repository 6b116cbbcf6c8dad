"""Calls both ways between the driver and a node. The driver makes a node's model calls and counts their cost."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from evalrunner.llm import Account, Caller, Completion, Endpoint, Gateway, Request
from evalrunner.llm.gateway import Accept
from evalrunner.llm.meter import Report
from evalrunner.records import Json, Key
from evalrunner.settings import Limits
from evalrunner.store import inline_attachments
from evalrunner.store.calls import Call, Payer
from evalrunner.time_limits import waiting

if TYPE_CHECKING:
    from evalrunner.llm.relay.metering import Allowance, Attempt, Booked, Metering
    from evalrunner.llm.relay.protocols import Asked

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


@dataclass
class _Try:
    """One try at half of a trial, on one node."""

    account: Account
    calls: set[asyncio.Task[Completion]] = field(default_factory=set)
    relayed: dict[int, "Metering"] = field(default_factory=dict)
    unreported: set[Payer] = field(default_factory=set)  # whose code is running, and has not yet said what it cost


async def _abandon(calls: Iterable["Metering"]) -> None:
    """Frees what the relayed calls of a lost node hold. It does nothing to a call that has ended."""
    for call in calls:
        from evalrunner.llm.relay.metering import Attempt

        await call.leave(Attempt(error="its node was lost", was_abandoned=True))


class CallServer:
    """On the driver. Nodes call its methods over their channels."""

    def __init__(self, llm: Gateway, run_folder: Path) -> None:
        self._llm, self._run_folder = llm, run_folder
        self._tries: dict[int, _Try] = {}
        self._try_ids = itertools.count()
        self.with_lost_costs: set[Key | None] = set()

    @asynccontextmanager
    async def new_try(self, account: Account) -> AsyncIterator[int]:
        """Gives an id under which a node may spend. If the node is lost, the next try can replay this one's calls."""
        try_id = next(self._try_ids)
        current = self._tries[try_id] = _Try(account)
        try:
            try:
                yield try_id
            finally:
                del self._tries[try_id]
                account.release()
                await _abandon(current.relayed.values())
        except Exception:
            await asyncio.gather(*current.calls, return_exceptions=True)  # they are paid for
            for payer in current.unreported:  # as after a crash, the budget assumes its most expensive call so far
                account.settle(payer, Report(has_failed=True))
                self.with_lost_costs.add(account.key)
            account.replies.rewind()
            raise
        finally:
            for call in current.calls:
                call.cancel()
            await asyncio.gather(*current.calls, return_exceptions=True)

    async def complete(self, try_id: int, payer: Payer, request: Request, accept: Accept | None) -> Completion:
        current = self._tries[try_id]
        request.messages = inline_attachments(request.messages, self._run_folder)  # a node sends only their names
        call = asyncio.create_task(self._llm.complete(request, accept, Caller(current.account, *payer)))
        current.calls.add(call)
        return await asyncio.shield(call)  # losing the node must not stop it

    async def reserve(self, try_id: int, payer: Payer) -> None:
        current = self._tries[try_id]
        await current.account.reserve(payer)
        current.unreported.add(payer)

    async def settle(self, try_id: int, payer: Payer, report: Report | None) -> None:
        current = self._tries[try_id]
        current.unreported.discard(payer)
        if report:
            self._llm.price_if_cached(Caller(current.account, *payer), report)
        current.account.settle(payer, report)

    async def rewind(self, try_id: int) -> None:
        self._tries[try_id].account.rewind()

    async def open_relayed(self, try_id: int, number: int, payer: Payer, asked: "Asked") -> None:
        current = self._tries[try_id]
        current.relayed[number] = self._llm.metering(Caller(current.account, *payer), asked)

    async def meter_relayed(self, try_id: int, number: int, method: str, *args: object) -> Any:
        return await getattr(self._tries[try_id].relayed[number], method)(*args)


@dataclass
class RemoteAccount:
    """On a node, in place of the trial's account."""

    channel: Channel
    try_id: int
    has_budget: bool

    async def reserve(self, payer: Payer) -> None:
        if self.has_budget:
            await self.channel.ask("reserve", self.try_id, payer)
        else:
            self.channel.tell("reserve", self.try_id, payer)

    def settle(self, payer: Payer, report: Report | None) -> None:
        self.channel.tell("settle", self.try_id, payer, report)

    def rewind(self) -> None:
        self.channel.tell("rewind", self.try_id)


class RemoteMetering:
    """On a node, which sends a relayed call itself, since the app's server may be one that only it can reach."""

    _numbers = itertools.count()

    def __init__(self, account: RemoteAccount, payer: Payer, asked: "Asked") -> None:
        self._channel, self._place = account.channel, (account.try_id, next(self._numbers))
        self._channel.tell("open_relayed", *self._place, payer, asked)

    async def replay(self, keys: Mapping[str, str]) -> Call | None:
        return cast(Call | None, await self._ask("replay", keys))

    async def enter(self, may_lower: bool) -> "Allowance":
        return cast("Allowance", await self._ask("enter", may_lower))

    async def heard(self, headers: Mapping[str, str], is_accepted: bool) -> None:
        self._channel.tell("meter_relayed", *self._place, "heard", headers, is_accepted)

    async def rate_limited(self, retry_after: float | None) -> bool:
        return cast(bool, await self._ask("rate_limited", retry_after))

    async def leave(self, attempt: "Attempt") -> "Booked":
        return cast("Booked", await self._ask("leave", attempt))

    async def _ask(self, method: str, *args: object) -> Any:
        return await self._channel.ask("meter_relayed", *self._place, method, *args)


class RemoteGateway(Gateway):
    """On a node, in place of the real one."""

    def __init__(self, batching: bool) -> None:
        super().__init__(Limits(), {})
        self.batching = batching

    def check(
        self,
        endpoint: Endpoint,
        model: str,
        effort: str | None,
        params: Json | None = None,
        max_tokens: int | None = None,
    ) -> list[str]:
        return []  # the driver makes the calls, and has checked them

    async def complete(self, request: Request, accept: Accept | None = None, by: Caller | None = None) -> Completion:
        assert by and isinstance(by.account, RemoteAccount)
        account, payer = by.account, (by.role, by.name)
        with waiting(by.deadline):  # only the driver knows how much of this is waiting, and it times the call itself
            completion: Completion = await account.channel.ask("complete", account.try_id, payer, request, accept)
        if by.deadline:
            by.deadline.pauses.add(-(completion.latency_s or 0.0))
        return completion

    def metering(self, by: Caller, asked: "Asked") -> "Metering":
        assert isinstance(by.account, RemoteAccount)
        return RemoteMetering(by.account, (by.role, by.name), asked)
