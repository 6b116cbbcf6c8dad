"""A worker's own connection to the relay must look like httpx's to an SDK, above all when it fails."""

import asyncio
import socket
import threading
from contextlib import contextmanager

import httpx2
import pytest

from evalrunner.process.guest.posting import post, post_async

STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n"


@contextmanager
def answering(sent, then_waits):
    def serve():
        with listener.accept()[0] as connection:
            while not connection.recv(2**16).endswith(b"{}"):
                pass
            connection.sendall(sent)
            if then_waits:
                connection.recv(1)  # until the client closes its end

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        url, timeout = f"http://127.0.0.1:{listener.getsockname()[1]}", {"read": 0.05 if then_waits else None}
        yield httpx2.Request("POST", url, content=b"{}", extensions={"timeout": timeout})
        thread.join()


async def read_async(request):
    return await (await post_async(httpx2, request)).aread()


WAYS = {
    "httpx": lambda request: httpx2.HTTPTransport(verify=False).handle_request(request).read(),
    "sync": lambda request: post(httpx2, request).read(),
    "async": lambda request: asyncio.run(read_async(request)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("sent", "then_waits", "expected"),
    [
        (b"HTTP/1.1 100 Continue\r\n\r\n" + STREAM + b"1\r\nc\r\n0\r\n\r\n", False, b"abc"),
        (b"", False, httpx2.RemoteProtocolError),
        (STREAM, False, httpx2.RemoteProtocolError),
        (b"", True, httpx2.ReadTimeout),
        (STREAM, True, httpx2.ReadTimeout),
    ],
)
def test_a_reply_that_is_whole_cut_off_or_late_ends_as_it_does_in_httpx(way, sent, then_waits, expected):
    with answering(sent, then_waits) as request:
        try:
            found = WAYS[way](request)
        except httpx2.TransportError as error:
            found = type(error)
    assert found == expected
