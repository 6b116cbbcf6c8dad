"""Takes a request from an app: finds its route and its real address, and has it forwarded."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, time
from typing import Any

from aiohttp import web

from evalrunner.llm.gateway import Gateway
from evalrunner.llm.relay.addresses import url_at
from evalrunner.llm.relay.forwarding import Forwarding
from evalrunner.llm.relay.route import Route
from evalrunner.llm.relay.wire import SENT_HEADER, TIMEOUT_HEADER, URL_HEADER, Wire, open_session

_JUST_AFTER_S = 0.1


def _url_for(route: Route, request: web.BaseRequest, place: str) -> str | None:
    """A command reaches only the servers of its variables. A Python worker names the one that the app was calling."""
    name, slash, path = place.partition("/")
    if route.upstreams is None:
        url = request.headers.get(URL_HEADER, "") if name.partition("?")[0] == "rerouted" else ""
        return url if url.startswith(("http://", "https://")) else None
    return url_at(name, route.upstreams[name], slash + path) if name in route.upstreams else None


class Handler:
    def __init__(self, llm: Gateway, find: Callable[[str], Route | None], loading_since: float) -> None:
        self._llm, self._find, self._session = llm, find, open_session()
        self.server = web.Server(
            self._handle,
            request_factory=self._request,
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
            max_field_size=2**16,
        )
        self._loaded_at = monotonic()
        self._loading_s = self._loaded_at - loading_since

    async def close(self) -> None:
        await self.server.shutdown(0.1)
        await self._session.close()

    def _request(self, *parts: Any) -> web.BaseRequest:
        """The size of a request is for the real server to refuse."""
        message, payload, protocol, writer, task = parts
        return web.BaseRequest(message, payload, protocol, writer, task, task.get_loop(), client_max_size=sys.maxsize)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        token, _, place = request.raw_path[1:].partition("/")
        if not ((route := self._find(token)) and (url := _url_for(route, request, place))):
            return web.Response(status=403, text="evalrunner: this is not the address of a trial that is running")
        # The first requests have waited for this code to be imported.
        waited_s = self._loading_s if monotonic() - self._loaded_at < _JUST_AFTER_S and not route.seen else 0.0
        with suppress(KeyError, ValueError):  # a Python worker says more
            route.timeout_s = min(route.timeout_s, float(request.headers[TIMEOUT_HEADER]))
            if 0 <= (late_s := time() - float(request.headers[SENT_HEADER])) <= route.clock.elapsed_s:
                waited_s = late_s
        if request.headers.get("expect") == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body, wire = await request.read(), Wire(request, url, self._session, route.env)
        if not (route := self._find(token)):
            return web.Response(status=403, text="evalrunner: the trial has ended")
        forwarding = Forwarding(self._llm, route, wire, body, waited_s)
        # A task of its own, since a call that the app gives up must still be booked.
        task = asyncio.create_task(forwarding.run())
        route.tasks.add(task)
        task.add_done_callback(route.tasks.discard)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            if (grace_s := forwarding.hang_up()) is not None:
                asyncio.get_running_loop().call_later(grace_s, task.cancel)
            raise
        return wire.response
