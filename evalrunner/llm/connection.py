"""One endpoint, reached through its SDK. Whatever goes wrong leaves here as one of our own exceptions."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from time import monotonic
from typing import Any

from evalrunner.errors import FatalError, InputError
from evalrunner.llm.calls import Endpoint
from evalrunner.llm.clients import open_client
from evalrunner.llm.credentials import check_credentials
from evalrunner.llm.failures import connection_failure, failure_of
from evalrunner.llm.retry import Transient
from evalrunner.llm.wire import events_in, from_json, to_json, whole_lines
from evalrunner.records import Json
from evalrunner.store import SECRETS

OnHeaders = Callable[[Mapping[str, str]], None]
OnEvents = Callable[[list[Json]], None]


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        try:
            check_credentials(endpoint)
            self._sdk, self._client = open_client(endpoint)
        except InputError as error:
            raise FatalError(str(error)) from error
        except Exception as error:  # each cloud library has its own kinds
            raise _setup_failure(endpoint, error) from error
        import aiohttp
        import httpx2

        self._endpoint = endpoint
        self._raw_response = httpx2.Response
        self._read_errors = self._sdk.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, ConnectionError
        base_url = self._client.base_url
        # Joining a path to the base URL is a tenth of the SDK's work on a call. The clouds must see the path itself.
        self._root = "" if endpoint.platform or base_url.query else str(base_url).rstrip("/")
        # Spelt out, since the SDK makes a deep copy of the default of each option that is left out.
        self._per_call = {"headers": {}, "params": {}, "max_retries": 0, "timeout": self._client.timeout}
        self._token_worked = False
        self.host: str = base_url.netloc.decode()
        self.answered_at: float | None = None

    async def close(self) -> None:
        await self._client.close()

    async def stream(self, path: str, body: Json, on_headers: OnHeaders, on_events: OnEvents) -> None:
        """Posts `body` and hands over the reply's events as they come. A reply that is not streamed is one event."""
        if self._endpoint.platform == "bedrock":
            await self._stream_from_bedrock(path, body, on_events)
            return
        # Vertex reads the model out of the body. Elsewhere, bytes spare the SDK a slow walk through it.
        payload: Json = {"body": body} if self._endpoint.platform == "vertex" else {"content": to_json(body)}
        response = await self._send(self._client.post, path, on_headers, **payload)
        headers = dict(response.headers.multi_items())
        on_headers(headers)
        async with self._reading(response):
            if headers.get("content-type", "").startswith(("application/json", "text/html")):
                on_events([from_json(await response.aread())])
            else:
                async for lines in whole_lines(response.aiter_bytes()):
                    on_events(events_in(lines))

    async def _stream_from_bedrock(self, path: str, body: Json, on_events: OnEvents) -> None:
        """Bedrock frames its events in a binary format, which only the SDK's own stream can read."""
        events = await self._send(self._client.post, path, body=body, stream_cls=self._sdk.AsyncStream[object])
        async with self._reading(events.response):
            async for event in events:
                on_events([event])

    async def call(self, path: str, content: bytes | None = None) -> Json:
        """Gets a JSON object, or posts `content` for one."""
        method = self._client.get if content is None else partial(self._client.post, content=content)
        async with self._reading(response := await self._send(method, path)):
            return from_json(await response.aread())

    async def json_lines(self, path: str) -> list[Json]:
        async with self._reading(response := await self._send(self._client.get, path)):
            chunks = response.aiter_bytes()
            return [from_json(line) async for lines in whole_lines(chunks) for line in lines if line.strip()]

    async def _send(self, method: Any, path: str, on_refusal: OnHeaders | None = None, **options: Any) -> Any:
        cast_to = object if "stream_cls" in options else self._raw_response
        try:
            response = await method(self._root + path, cast_to=cast_to, stream=True, options=self._per_call, **options)
        except self._sdk.APIStatusError as error:
            raise self._refusal(error, on_refusal) from error
        except self._sdk.APIConnectionError as error:
            raise connection_failure(error, self.host) from error
        except Exception as error:  # credentials are looked for, and refreshed, on the way out
            raise _setup_failure(self._endpoint, error) from error
        self.answered_at, self._token_worked = monotonic(), True
        return response

    def _refusal(self, error: Any, on_headers: OnHeaders | None) -> Exception:
        self.answered_at = monotonic()
        headers = dict(error.response.headers.multi_items())
        if on_headers:
            on_headers(headers)
        failure = failure_of(error.body, self.host, error.status_code, headers)
        # A profile's token can be revoked. The SDK has thrown it away, and fetches another for the next attempt.
        if error.status_code == 401 and self._token_worked and getattr(self._client, "custom_auth", None):
            self._token_worked = False
            return Transient(str(failure), 0, free=True)
        return failure

    @asynccontextmanager
    async def _reading(self, response: Any) -> AsyncIterator[None]:
        try:
            yield
        except self._sdk.APIStatusError as error:  # an error event, met by the SDK's own stream
            raise failure_of(error.body, self.host) from error
        except self._read_errors as error:
            raise Transient(str(connection_failure(error, self.host))) from error
        finally:
            await response.aclose()


def _setup_failure(endpoint: Endpoint, error: Exception) -> FatalError:
    return FatalError(SECRETS.hide(f"cannot use {endpoint.platform or endpoint.provider}: {error}"))
