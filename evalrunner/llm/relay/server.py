"""The relay's socket and its routes. Until an app connects, that is all there is of it."""

import asyncio
from time import monotonic
from typing import TYPE_CHECKING

from evalrunner.llm.loading import importing
from evalrunner.llm.meter import Caller
from evalrunner.llm.relay.route import Route
from evalrunner.llm.relay.swap import Swap
from evalrunner.process.resources import allow_open_files

if TYPE_CHECKING:
    from evalrunner.llm.gateway import Gateway
    from evalrunner.llm.relay.handler import Handler


class Relay:
    def __init__(self, llm: "Gateway") -> None:
        self._llm = llm
        self.routes: dict[str, Route] = {}  # by token
        self._starting = asyncio.Lock()
        self._server: asyncio.Server | None = None
        self._handler: Handler | None = None

    async def open_route(self, caller: Caller, swap: Swap | None, start_s: float) -> Route:
        if not self._server:
            await self._listen()
        return Route(self._origin, self.routes, caller, swap, start_s)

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
            self._handler = Handler(self._llm, self.routes, started_at)
        return self._handler

    def _accept(self) -> asyncio.Protocol:
        return self.load().server()
