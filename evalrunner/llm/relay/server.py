"""The relay's socket and its routes. Until an app connects, that is all there is of it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic
from typing import TYPE_CHECKING

from evalrunner.llm.loading import importing
from evalrunner.llm.meter import Account, Caller, Meter
from evalrunner.llm.relay.route import GRACE_S, Route
from evalrunner.llm.relay.swap import Swap
from evalrunner.process.resources import allow_open_files
from evalrunner.records import Key

if TYPE_CHECKING:
    from evalrunner.llm.gateway import Gateway
    from evalrunner.llm.relay.handler import Handler


class Relay:
    def __init__(self, llm: "Gateway") -> None:
        self._llm = llm
        self.routes: dict[str, Route] = {}  # by token
        self._ended: dict[str, tuple[Meter, Key | None, Swap | None]] = {}  # all that a late call needs of its turn
        self._late: dict[str, Route] = {}  # for those of them that have had one
        self._beside: dict[str, Route] = {}  # of graders and tools, which say nothing of the app's pace
        self._starting = asyncio.Lock()
        self._server: asyncio.Server | None = None
        self._handler: Handler | None = None

    async def open_route(self, caller: Caller, swap: Swap | None, start_s: float) -> Route:
        if not self._server:
            await self._listen()
        return Route(self._origin, self.routes, caller, swap, start_s)

    @asynccontextmanager
    async def counting(self, caller: Caller) -> AsyncIterator[Route]:
        """For a call of a grader's or a tool's function. Its model calls are booked, and join no conversation."""
        if not self._server:
            await self._listen()
        route, grace_s = Route(self._origin, self._beside, caller, None, 0.0), 0.0
        route.takes_late_calls = False
        try:
            yield route
            grace_s = GRACE_S
        except Exception:
            if not route.stop:  # or else the refusal is the likely cause
                raise
        finally:
            await route.close(grace_s)
        if route.stop:
            raise route.stop

    def allow_late_calls(self, route: Route) -> None:
        """A Python worker lives on after a turn, and so may the work that the turn began."""
        if route.upstreams is None and isinstance(account := route.caller.account, Account):
            self._ended[route.token] = account.meter, account.key, route.swap

    async def end_late_calls(self, meter: Meter) -> None:
        """Before the meter's journal closes. Calls that come after this are refused."""
        self._ended = {token: turn for token, turn in self._ended.items() if turn[0] is not meter}
        ended = [self._late.pop(token) for token in self._late.keys() - self._ended.keys()]
        await asyncio.gather(*(route.close(GRACE_S) for route in ended))

    def find(self, token: str) -> Route | None:
        if (route := self.routes.get(token) or self._beside.get(token)) or token not in self._ended:
            return route
        meter, key, swap = self._ended[token]
        meter.called_late.add(key)
        if token not in self._late:
            self._late[token] = Route(self._origin, {}, Caller(Account(meter, key), "app"), swap, 0.0)
        return self._late[token]

    async def _listen(self) -> None:
        async with self._starting:
            if not self._server:
                self._server = await asyncio.get_running_loop().create_server(
                    self._accept, "127.0.0.1", 0, backlog=4096
                )
                self._origin = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        if self._server:
            self._server.close()
        if self._handler:
            await self._handler.close()

    def load(self) -> "Handler":
        """It is slow the first time, so it waits for the first request or for an idle moment."""
        if not self._handler:
            started_at = monotonic()
            with importing():
                from evalrunner.llm.relay.handler import Handler

            allow_open_files()  # each call in flight takes two
            self._handler = Handler(self._llm, self.find, started_at)
        return self._handler

    def _accept(self) -> asyncio.Protocol:
        return self.load().server()
