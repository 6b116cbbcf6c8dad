"""Sends an httpx request to the relay, on a connection of its own.

httpx's own transport spends much time on a pool, TLS and proxies, which the relay does not need. The protocol is still
left to h11, which is installed with httpx.
"""

from __future__ import annotations

import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import h11

_READ_BYTES = 2**16
_TimedOut = socket.timeout  # in Python 3.9 it is not TimeoutError


class _Exchange:
    """One request and its response, apart from how their bytes travel."""

    def __init__(self, httpx: Any, request: Any) -> None:
        self._httpx, self._request, self._http = httpx, request, h11.Connection(h11.CLIENT)
        self.address = request.url.host, request.url.port
        self.timeout_s = request.extensions.get("timeout", {}).get("read")

    def to_send(self, body: bytes) -> bytes:
        request = self._request
        head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
        return b"".join(self._http.send(event) or b"" for event in (head, h11.Data(data=body), h11.EndOfMessage()))

    def receive(self, data: bytes) -> None:
        self._http.receive_data(data)

    def next_event(self) -> Any:
        """None if more bytes are needed."""
        while isinstance(event := self._http.next_event(), h11.InformationalResponse):
            pass
        return None if event is h11.NEED_DATA else event

    def response(self, head: Any, body: Any) -> Any:
        extensions = {"http_version": b"HTTP/1.1", "reason_phrase": head.reason}
        return self._httpx.Response(
            head.status_code, headers=head.headers.raw_items(), stream=body, extensions=extensions
        )

    @contextmanager
    def failing_as_httpx(self) -> Iterator[None]:
        """The SDKs decide by these errors whether to try again."""
        try:
            yield
        except _TimedOut as error:
            raise self._httpx.ReadTimeout("timed out") from error
        except ConnectionRefusedError as error:
            raise self._httpx.ConnectError(str(error)) from error
        except OSError as error:
            raise self._httpx.ReadError(str(error)) from error
        except h11.LocalProtocolError as error:
            raise self._httpx.LocalProtocolError(str(error)) from error
        except h11.RemoteProtocolError as error:
            is_silent = "ConnectionClosed" in str(error)
            cause = "Server disconnected without sending a response." if is_silent else str(error)
            raise self._httpx.RemoteProtocolError(cause) from error


class _Connection:
    def __init__(self, exchange: _Exchange) -> None:
        self._exchange, self._socket = exchange, socket.socket()

    def send(self, body: bytes) -> None:
        with self._exchange.failing_as_httpx():
            self._socket.settimeout(self._exchange.timeout_s)
            self._socket.connect(self._exchange.address)
            self._socket.sendall(self._exchange.to_send(body))

    def read(self) -> Any:
        with self._exchange.failing_as_httpx():
            while (event := self._exchange.next_event()) is None:
                self._exchange.receive(self._socket.recv(_READ_BYTES))
        return event

    def __iter__(self) -> Iterator[bytes]:
        try:
            while isinstance(event := self.read(), h11.Data):
                yield bytes(event.data)
        finally:
            self.close()

    def close(self) -> None:
        self._socket.close()


class _AsyncConnection:
    def __init__(self, exchange: _Exchange) -> None:
        self._exchange = exchange
        self._writer: Any = None

    async def send(self, body: bytes) -> None:
        import asyncio

        self._loop = asyncio.get_running_loop()
        with self._exchange.failing_as_httpx():
            self._reader, self._writer = await asyncio.open_connection(*self._exchange.address)
            self._writer.write(self._exchange.to_send(body))

    async def read(self) -> Any:
        with self._exchange.failing_as_httpx():
            while (event := self._exchange.next_event()) is None:
                self._exchange.receive(await self._next_bytes())
        return event

    async def _next_bytes(self) -> bytes:
        timeout_s, timer = self._exchange.timeout_s, None
        if timeout_s is not None:
            timer = self._loop.call_later(timeout_s, self._reader.set_exception, _TimedOut())
        try:
            return await self._reader.read(_READ_BYTES)
        finally:
            if timer:
                timer.cancel()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while isinstance(event := await self.read(), h11.Data):
                yield bytes(event.data)
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        if self._writer:
            with suppress(RuntimeError):  # its event loop has been closed
                self._writer.transport.abort()


@cache
def _as_stream(connection: type, stream: type) -> Any:
    """httpx asks for a subclass of its own, and an app may have both httpx and httpx2."""
    return type(connection.__name__, (connection, stream), {})


def post(httpx: Any, request: Any) -> Any:
    exchange = _Exchange(httpx, request)
    connection = _as_stream(_Connection, httpx.SyncByteStream)(exchange)
    try:
        connection.send(request.read())
        return exchange.response(connection.read(), connection)
    except BaseException:
        connection.close()
        raise


async def post_async(httpx: Any, request: Any) -> Any:
    exchange = _Exchange(httpx, request)
    connection = _as_stream(_AsyncConnection, httpx.AsyncByteStream)(exchange)
    try:
        await connection.send(await request.aread())
        return exchange.response(await connection.read(), connection)
    except BaseException:
        await connection.aclose()
        raise
