"""Both connections of a relayed request: to the real server, and back to the app."""

import os
import re
import ssl
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import cache
from urllib.parse import urljoin

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from evalrunner.llm.connection import to_json
from evalrunner.llm.credentials import proxy_for
from evalrunner.store.key_forms import is_ordinary

URL_HEADER = "x-evalrunner-url"
SENT_HEADER, TIMEOUT_HEADER = "x-evalrunner-sent", "x-evalrunner-timeout"
ALONE_HEADER = "x-evalrunner-alone"  # the trial has one thread or task, and it waits for this call
PROXY_HEADER = "x-evalrunner-proxy"  # the one that a Python app's own client would have used, or "none"
BROKEN = aiohttp.ClientError, OSError
_OF_ONE_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length", "expect"}
_NOT_SENT_ON = _OF_ONE_HOP | {"host", "proxy-authorization", "proxy-connection", URL_HEADER, PROXY_HEADER}
_NOT_SENT_ON |= {SENT_HEADER, TIMEOUT_HEADER, ALONE_HEADER}
_NOT_SENT_BACK = _OF_ONE_HOP | {"content-encoding"}
_KEY_HEADER = re.compile(r"(?i)auth|(api|subscription|virtual)[-_]?key|[-_](token|secret)$")
_PLACEHOLDER = re.compile(r"(?i)(sk-)?(not?[-_ ]?(key)?[-_ ]?(needed|required|used)|lm-studio|placeholder|anything)")
_CERTIFICATES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def open_session() -> aiohttp.ClientSession:
    """It adds nothing to a request, and leaves the time limit to the app."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),  # servers may close theirs after 5 s
        timeout=aiohttp.ClientTimeout(sock_connect=30),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
    )


@cache
def _trusting(*files: str) -> ssl.SSLContext:
    """What the SDKs trust, and what the app's variables add."""
    import httpx2

    context = httpx2.create_ssl_context()
    for file in filter(os.path.isfile, files):
        context.load_verify_locations(file)
    return context


class Wire:
    def __init__(
        self, request: web.BaseRequest, url: str, session: aiohttp.ClientSession, env: Mapping[str, str] | None
    ) -> None:
        """`env` is a command's, for its proxy and its certificates."""
        self.request, self.url, self._session, self._env = request, url, session, env
        self.response = web.StreamResponse()
        self.response.force_close()  # a pooled connection breaks an app that runs an event loop in each thread

    @property
    def keys(self) -> dict[str, str]:
        """The credentials in the request, by names under which they can be hidden."""
        fields = [*self.request.headers.items(), *URL(self.url).query.items()]
        values = (value.rpartition(" ")[2] for name, value in fields if name == "key" or _KEY_HEADER.search(name))
        keys = (value for value in values if not (is_ordinary(value) or _PLACEHOLDER.fullmatch(value)))
        return {"APP_KEY" + "_" * n: value for n, value in enumerate(keys)}

    @property
    def _proxy(self) -> str | None:
        if self._env is not None:
            return proxy_for(self.url, self._env)
        return proxy if "://" in (proxy := self.request.headers.get(PROXY_HEADER, "")) else None

    def certificates(self) -> ssl.SSLContext | bool:
        files = ((self._env or {}).get(name, "") for name in _CERTIFICATES)
        return _trusting(*files) if self.url.startswith("https") else True

    def send(self, body: bytes) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        headers = CIMultiDict(item for item in self.request.headers.items() if item[0].lower() not in _NOT_SENT_ON)
        if re.search("br|zstd", headers.get("accept-encoding", "")):  # the copy could not be read
            headers["accept-encoding"] = "gzip, deflate"
        return self._session.request(
            self.request.method,
            URL(self.url, encoded=True),
            headers=headers,
            data=body or None,
            allow_redirects=False,
            proxy=self._proxy,
            ssl=self.certificates(),
        )

    async def begin(self, status: int, headers: Mapping[str, str], length: int | None = None) -> None:
        self.response.set_status(status)
        self.response.headers.extend([item for item in headers.items() if item[0].lower() not in _NOT_SENT_BACK])
        if self._env is not None and "location" in self.response.headers:  # a command would look for it on the relay
            self.response.headers["location"] = urljoin(self.url, self.response.headers["location"])
        self.response.content_length = length
        with suppress(ConnectionError):  # the app has hung up
            await self.response.prepare(self.request)

    async def write(self, data: bytes) -> None:
        if data and self.request.transport:
            with suppress(ConnectionError):
                await self.response.write(data)

    async def answer(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        await self.begin(status, headers, len(body))
        await self.write(body)

    async def refuse(self, status: int, message: str) -> None:
        """In a form that both providers' SDKs read. They do not send a request again after a 400 or a 402."""
        error = {
            "type": "billing_error" if status == 402 else "invalid_request_error",
            "message": f"evalrunner: {message}",
        }
        headers = {"content-type": "application/json", "x-should-retry": "false"}
        await self.answer(status, headers, to_json({"type": "error", "error": error}))

    def drop(self) -> None:
        """A connection that failed fails for the app too."""
        if self.request.transport:
            self.request.transport.close()

    async def pass_through(self, body: bytes) -> bool:
        """For a request that is not read. Returns whether it succeeded."""
        try:
            async with self.send(body) as reply:
                await self.begin(reply.status, reply.headers)
                async for chunk in reply.content.iter_any():
                    await self.write(chunk)
                return reply.ok
        except BROKEN:
            self.drop()
            return False
