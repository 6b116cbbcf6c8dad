"""One endpoint, reached through its SDK. Whatever goes wrong leaves here as one of our own exceptions."""

import math
from collections.abc import AsyncIterator, Callable, Mapping
from time import monotonic
from typing import Any

from evalrunner.errors import FatalError, InputError
from evalrunner.llm.calls import Endpoint
from evalrunner.llm.clients import open_client
from evalrunner.llm.credentials import check_credentials
from evalrunner.llm.failures import BadKey, Dropped, connection_failure, failure_of
from evalrunner.llm.retry import Transient
from evalrunner.llm.wire import events_in, from_json, to_json, whole_lines
from evalrunner.records import Json
from evalrunner.store import SECRETS

OnHeaders = Callable[[Mapping[str, str]], None]


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        try:
            check_credentials(endpoint)
            self._sdk, self._client = open_client(endpoint)
        except InputError as error:
            raise FatalError(str(error)) from error
        except Exception as error:  # each cloud library has its own kinds
            raise _setup_failure(endpoint, error) from error
        self._endpoint = endpoint
        self.host: str = self._client.base_url.netloc.decode()
        self.answered_at = -math.inf

    async def close(self) -> None:
        await self._client.close()

    async def stream(
        self, path: str, body: Json, on_headers: OnHeaders, on_events: Callable[[list[Json]], None]
    ) -> None:
        """Posts `body` and hands over the reply's events as they come. A reply that is not streamed is one event."""
        if self._endpoint.platform == "bedrock":
            return await self._stream_from_bedrock(path, body, on_events)
        # Vertex reads the model out of the body. Elsewhere, bytes spare the SDK a slow walk through it.
        payload = {"body": body} if self._endpoint.platform == "vertex" else {"content": to_json(body)}
        response = await self._send(self._client.post, path, on_headers, **payload)
        try:
            if "json" in response.headers.get("content-type", ""):
                return on_events([from_json(await response.aread())])
            async for lines in whole_lines(response.aiter_bytes()):
                on_events(events_in(lines))
        except self._read_errors() as error:
            raise self._broken(error) from error
        finally:
            await response.aclose()

    async def _stream_from_bedrock(self, path: str, body: Json, on_events: Callable[[list[Json]], None]) -> None:
        """Bedrock frames its events in a binary format, which only the SDK's own stream can read."""
        events = await self._send(self._client.post, path, body=body, stream_cls=self._sdk.AsyncStream[object])
        try:
            async for event in events:
                on_events([event])
        except self._sdk.APIStatusError as error:
            raise failure_of(error.body, self.host) from error
        except self._read_errors() as error:
            raise self._broken(error) from error
        finally:
            await events.close()

    async def call(self, path: str, content: bytes | None = None) -> Json:
        """Gets a JSON object, or posts `content` for one."""
        if content is None:
            response = await self._send(self._client.get, path)
        else:
            response = await self._send(self._client.post, path, content=content)
        return from_json(b"".join([chunk async for chunk in self._chunks(response)]))

    async def json_lines(self, path: str) -> list[Json]:
        chunks = self._chunks(await self._send(self._client.get, path))
        return [from_json(line) async for lines in whole_lines(chunks) for line in lines if line.strip()]

    async def _chunks(self, response: Any) -> AsyncIterator[bytes]:
        try:
            async for chunk in response.aiter_bytes():
                yield chunk
        except self._read_errors() as error:
            raise self._broken(error) from error
        finally:
            await response.aclose()

    async def _send(self, method: Any, path: str, on_headers: OnHeaders | None = None, **options: Any) -> Any:
        import httpx2

        try:
            cast_to = object if "stream_cls" in options else httpx2.Response
            response = await method(path, cast_to=cast_to, stream=True, **options)
        except self._sdk.APIStatusError as error:
            raise self._refusal(error, on_headers) from error
        except self._sdk.APIConnectionError as error:
            raise connection_failure(error, self.host) from error
        except Exception as error:  # credentials are looked for, and refreshed, on the way out
            raise _setup_failure(self._endpoint, error) from error
        self.answered_at = monotonic()
        if on_headers:
            on_headers(dict(response.headers.multi_items()))
        return response

    def _refusal(self, error: Any, on_headers: OnHeaders | None) -> Exception:
        worked_before, self.answered_at = self.answered_at > 0, monotonic()
        headers = dict(error.response.headers.multi_items())
        if on_headers:
            on_headers(headers)
        failure = failure_of(error.body, self.host, error.status_code, headers)
        # A profile's token runs out. The SDK has already thrown it away, and fetches another for the next attempt.
        if isinstance(failure, BadKey) and worked_before and error.status_code == 401:
            if getattr(self._client, "custom_auth", None):
                self.answered_at = -math.inf
                return Transient(str(failure), 0)
        return failure

    def _read_errors(self) -> tuple[type[Exception], ...]:
        import aiohttp
        import httpx2

        return self._sdk.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, ConnectionError

    def _broken(self, error: Exception) -> Transient:
        failure = connection_failure(error, self.host)
        return Transient(str(failure)) if isinstance(failure, Dropped) else failure  # the reply had begun


def _setup_failure(endpoint: Endpoint, error: Exception) -> FatalError:
    return FatalError(SECRETS.hide(f"cannot use {endpoint.platform or endpoint.provider}: {error}"))
