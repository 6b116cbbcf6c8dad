"""One endpoint, reached through its SDK. Every failure leaves here as one of our own exceptions.

The SDK's client never retries, follows no redirect and sends no telemetry. Replies are read as bytes, because the
SDKs' typed events cost more CPU than all the rest of a trial.
"""

import json
import re
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from time import monotonic
from types import ModuleType
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec

from evalrunner.cases.json_text import loads
from evalrunner.errors import FatalError, InputError
from evalrunner.llm.calls import Endpoint
from evalrunner.llm.credentials import NO_KEY, check_credentials, explicit_key, withheld_headers
from evalrunner.llm.failures import Transient, connection_failure, failure_of
from evalrunner.llm.loading import importing
from evalrunner.llm.models import is_legacy_on_bedrock
from evalrunner.records import Json
from evalrunner.store import SECRETS, stored_as_text

T = TypeVar("T")


def to_json(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=stored_as_text)
    except UnicodeEncodeError:  # half an emoji, which msgspec refuses
        return json.dumps(msgspec.to_builtins(value, enc_hook=stored_as_text), separators=(",", ":")).encode()


def from_json(data: bytes) -> Json:
    try:
        value = loads(data)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        said = SECRETS.hide(data.decode(errors="backslashreplace"))[:200].strip()
        raise Transient(f"the reply is not a JSON object: {said!r}")
    return value


async def split_lines(chunks: AsyncIterable[bytes], on_lines: Callable[[list[bytes]], object]) -> None:
    """Passes on the lines that each chunk completes."""
    rest: list[bytes] = []
    async for chunk in chunks:
        whole, newline, tail = chunk.rpartition(b"\n")
        if newline:
            on_lines(b"".join([*rest, whole]).split(b"\n"))
            rest.clear()
        rest.append(tail)
    if any(rest):
        on_lines([b"".join(rest)])


def events_in(lines: list[bytes]) -> list[Json]:
    """The server-sent events among `lines`. Both protocols put each on one line, with its type inside."""
    found = (line[5:].strip() for line in lines if line.startswith(b"data:"))
    return [from_json(data) for data in found if data and data != b"[DONE]"]


CONNECT_TIMEOUT_S = 5.0
_OWN_PATH = re.compile(r"/(chat/completions|responses|embeddings)/?$")  # Azure's portal shows the whole address


def open_client(endpoint: Endpoint) -> tuple[ModuleType, Any]:
    """The SDK and its client. What we use of them is alike in both SDKs and on every platform."""
    sdk, client = _openai(endpoint) if endpoint.provider == "openai" else _anthropic(endpoint)
    client.platform_headers = dict  # six headers that describe this machine, and cost a fifteenth of a call's work
    return sdk, client


def _anthropic(endpoint: Endpoint) -> tuple[ModuleType, Any]:
    with importing():
        import anthropic

        options: Json = _common(anthropic, endpoint) | {"open_telemetry": False}
    key = explicit_key(endpoint)
    match endpoint.platform:
        case "bedrock":
            return anthropic, anthropic.AsyncAnthropicBedrock(api_key=key, **options)
        case "bedrock-mantle":
            return anthropic, anthropic.AsyncAnthropicBedrockMantle(api_key=key, **options)
        case "vertex":
            return anthropic, anthropic.AsyncAnthropicVertex(access_token=key, **options)
        case "foundry":
            return anthropic, anthropic.AsyncAnthropicFoundry(api_key=key, **options)
    return anthropic, anthropic.AsyncAnthropic(api_key=key, **options, **_own_headers(anthropic, endpoint, key))


def _openai(endpoint: Endpoint) -> tuple[ModuleType, Any]:
    with importing():
        import openai

        options = _common(openai, endpoint)
    key = explicit_key(endpoint)
    return openai, openai.AsyncOpenAI(api_key=key, **options, **_own_headers(openai, endpoint, key))


def _azure_headers(sdk: ModuleType, url: str, key: str) -> Json:
    """Azure's older routes take a key in a header of their own. A token from Entra ID is a JWT, and stays a bearer."""
    is_older_route = "/openai/deployments/" in url or "api-version=" in url
    if not is_older_route or key == NO_KEY or key.startswith("eyJ"):
        return {}
    return {"api-key": key, "Authorization": sdk.omit}


def _own_headers(sdk: ModuleType, endpoint: Endpoint, key: str | None) -> Json:
    """The option that stops the SDK from sending this server the headers that are meant for another."""
    if not (withheld := withheld_headers(endpoint)):
        return {}
    omitted = {name: sdk.omit for name in withheld if name.lower() != "authorization"}
    return {"default_headers": omitted | {"Authorization": f"Bearer {key}"}}


def _common(sdk: ModuleType, endpoint: Endpoint) -> Json:
    import httpx2

    class HttpClient(sdk.DefaultAioHttpClient):  # type: ignore[name-defined,misc]
        def build_request(
            self, method: str, url: Any, *, headers: Any, timeout: Any, content: bytes | None = None, **parts: Any
        ) -> httpx2.Request:
            """Skips httpx's slow merging with defaults. The SDK gives the whole address and its own headers.

            aiohttp adds `Host` and `Content-Length`.
            """
            parts["extensions"] = parts.get("extensions", {}) | {"timeout": timeout.as_dict()}
            body = httpx2.ByteStream(content or b"")
            request = httpx2.Request(method, url, headers=headers, cookies=self.cookies, stream=body, **parts)
            request.read()
            request.headers.encoding = "utf-8"  # or httpx would decode every header to find out
            if "Accept-Encoding" not in request.headers:
                request.headers["Accept-Encoding"] = self.headers["Accept-Encoding"]  # what it can unpack
            return request

    # The pacer limits the connections, and the retry loop the time.
    limits = httpx2.Limits(max_connections=0, keepalive_expiry=30)
    unproxied = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])
    return {
        "base_url": endpoint.base_url,
        "max_retries": 0,
        "timeout": httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
        "http_client": HttpClient(follow_redirects=False, limits=limits, mounts=unproxied),
    }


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
        # The SDKs would put the path after the query, to which they have added a slash.
        address, _, query = str(self._client.base_url).partition("?")
        self._client.base_url = _OWN_PATH.sub("", address)
        base_url = self._client.base_url
        # Joining a path to the base URL is a tenth of the SDK's work on a call. The clouds must see the path itself.
        self._root = "" if endpoint.platform else str(base_url).rstrip("/")
        is_openai = endpoint.provider == "openai"
        headers = _azure_headers(self._sdk, f"{address}?{query}", self._client.api_key) if is_openai else {}
        # Each call copies this. `client.post` would build it again, which is another tenth of the SDK's work.
        # Without an idempotency key, the SDK would make a UUID for each call, which it never sends.
        options = {"headers": headers, "timeout": self._client.timeout, "idempotency_key": ""}
        self._options = self._sdk._models.FinalRequestOptions.construct(**options)
        self._query = dict(parse_qsl(query.removesuffix("/"), keep_blank_values=True))
        self._token_worked = False
        self.host: str = base_url.netloc.decode()
        self.answered_at: float | None = None

    async def close(self) -> None:
        await self._client.close()

    async def stream(self, path: str, body: Json, on_headers: OnHeaders, on_events: OnEvents) -> None:
        """Posts `body` and hands over the reply's events as they come. A reply that is not streamed is one event."""
        if self._endpoint.platform in ("bedrock", "vertex"):  # their SDKs encode the body, and know no StoredData
            body = msgspec.to_builtins(body, enc_hook=stored_as_text)
        if self._endpoint.platform == "bedrock":
            await self._stream_from_bedrock(path, body, on_events)
            return
        # Vertex reads the model out of the body. Elsewhere, bytes spare the SDK a slow walk through it.
        payload: Json = {"json_data": body} if self._endpoint.platform == "vertex" else {"content": to_json(body)}
        response = await self._send("post", path, on_headers, **payload)
        headers = dict(response.headers.multi_items())
        on_headers(headers)
        if headers.get("content-type", "").startswith(("application/json", "text/html")):
            on_events([from_json(await self._read(response, response.aread()))])
        else:
            chunks = response.aiter_bytes() if "content-encoding" in headers else response.stream
            await self._read(response, split_lines(chunks, lambda lines: on_events(events_in(lines))))

    async def _stream_from_bedrock(self, path: str, body: Json, on_events: OnEvents) -> None:
        """Bedrock frames its events in a binary format, which only the SDK's own stream can read."""
        if is_legacy_on_bedrock(body["model"]):
            body = {"anthropic_version": "bedrock-2023-05-31"} | body
        events = await self._send("post", path, json_data=body, stream_cls=self._sdk.AsyncStream[object])

        async def pass_on() -> None:
            async for event in events:
                on_events([event])

        await self._read(events.response, pass_on())

    async def call(self, path: str, content: bytes | None = None) -> Json:
        """Gets a JSON object, or posts `content` for one."""
        method = "get" if content is None else "post"
        response = await self._send(method, path, content=content)
        return from_json(await self._read(response, response.aread()))

    async def json_lines(self, path: str) -> list[Json]:
        response, found = await self._send("get", path), list[Json]()

        def add(lines: list[bytes]) -> None:
            found.extend(from_json(line) for line in lines if line.strip())

        await self._read(response, split_lines(response.aiter_bytes(), add))
        return found

    async def _send(
        self, method: str, path: str, on_refusal: OnHeaders | None = None, stream_cls: Any = None, **parts: Any
    ) -> Any:
        cast_to = object if stream_cls else self._raw_response
        if self._query:
            path, _, query = path.partition("?")
            parts["params"] = self._query | dict(parse_qsl(query))
        options = self._options.model_copy(update={"method": method, "url": self._root + path, **parts})
        try:
            response = await self._client.request(cast_to, options, stream=True, stream_cls=stream_cls)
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

    async def _read(self, response: Any, reading: Awaitable[T]) -> T:
        """Awaits `reading`, and then closes the response."""
        try:
            return await reading
        except self._sdk.APIStatusError as error:  # an error event, met by the SDK's own stream
            raise failure_of(error.body, self.host) from error
        except self._read_errors as error:
            raise Transient(str(connection_failure(error, self.host))) from error
        finally:
            await response.aclose()


def _setup_failure(endpoint: Endpoint, error: Exception) -> FatalError:
    return FatalError(SECRETS.hide(f"cannot use {endpoint.platform or endpoint.provider}: {error}"))
