"""Sends the app's model calls to the relay, at the moment when they would go on the wire.

By then the app's own transports, base URL and proxy settings have had their say, and the relay is told the result. A
call that the relay could not send in the same way is left alone, and counted. Each library is wrapped only if the app
imports it.
"""

from __future__ import annotations

import base64
import copy
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, wraps
from types import ModuleType
from typing import Any

from .attribution import (
    CURRENT,
    follow_thread_pools,
    note_model_stream,
    route_for_call,
    watch_asyncio,
    watch_multiprocessing,
    watch_processes,
    watch_shell,
    watch_threads,
)

_WORKER = os.getpid()
_ALONE = {"x-evalrunner-alone": "1"}  # its trial can send no other call beside this one
_RELAYED = re.compile(r"/(v1/messages|chat/completions|responses|embeddings)$")
# Other services have paths like these too, so a JSON body must also name a model.
_IF_IT_NAMES_A_MODEL = re.compile(
    r"/(messages|responses(/compact)?|embed(dings)?|rerank|completions?|complete|generate|chat|messages/batches"
    r"|images/(generations|edits)|audio/speech)$"
)
_CERTAIN = re.compile(
    r"(/chat/completions|/openai/.*(responses|embeddings)|/v1/audio/(transcriptions|translations)"
    r"|/models/[^/]+(:|%3A)(\w*([gG]enerateContent|[eE]mbedContents?|[pP]redict))"
    r"|/model/.+/(invoke|converse)[a-z-]*)$"
)
_LIKELY = re.compile(r"/v1/(messages|responses|embeddings|completions|images/edits)$|/api/(chat|generate|embed)$")
_MODEL_STREAM = re.compile(r"/(realtime|responses)(\?|$)|(Generative|Prediction|LlmBidi)Service|^/xai_api\.")


def _is_model_call(method: str, url: str, body: object) -> bool:
    path = url.partition("?")[0]
    if method.upper() != "POST":
        return False
    if _CERTAIN.search(path):
        return True
    body = body.encode(errors="replace") if isinstance(body, str) else body
    if not (isinstance(body, bytes) and body[:64].lstrip().startswith(b"{")):
        return bool(_LIKELY.search(path))
    has_stored_prompt = path.endswith("/v1/responses") and b'"prompt"' in body
    return bool(_IF_IT_NAMES_A_MODEL.search(path)) and (b'"model"' in body or has_stored_prompt)


def _can_relay(url: str, headers: Mapping[str, str], proxy: str | None) -> bool:
    """A signature covers the body, which the relay may edit."""
    is_signed = headers.get("Authorization", "").startswith("AWS4-")
    has_plain_proxy = not proxy or proxy.startswith(("http://", "https://"))
    return bool(_RELAYED.search(url.partition("?")[0])) and has_plain_proxy and not is_signed


def _for_relay(url: str, proxy: str | None, *timeouts: object) -> dict[str, str]:
    timeout_s = min((each for each in timeouts if isinstance(each, (int, float)) and each > 0), default="inf")
    told = {"url": url, "proxy": proxy or "none", "timeout": timeout_s, "sent": time.time()}
    return {f"x-evalrunner-{name}": str(value) for name, value in told.items()} | {"Connection": "close"}


def _with_login(proxy: str, authorization: str | None) -> str:
    """The proxy's URL with the name and password of a Basic authorization."""
    from urllib.parse import quote

    if not authorization:
        return proxy
    login = quote(base64.b64decode(authorization.partition(" ")[2]), safe=":")
    return proxy.replace("://", f"://{login}@", 1)


# TLS. The relay has only its own certificates, so a client that was given others keeps its own connection.

_trusted: list[str] = []  # the certificates that evalrunner's environment names


def _is_usual_store(path: Any) -> bool:
    import ssl

    system, path = ssl.get_default_verify_paths(), os.fsdecode(path)
    usual = (system.openssl_cafile, system.openssl_capath, *_trusted)
    return (
        path in usual or path.startswith(("/etc/ssl/certs/ca-", "/etc/pki/tls/certs/ca-")) or "certifi" + os.sep in path
    )


def _watch_tls(ssl: ModuleType) -> None:
    load_chain, load_locations = ssl.SSLContext.load_cert_chain, ssl.SSLContext.load_verify_locations

    def load_cert_chain(self: Any, *args: Any, **kwargs: Any) -> None:
        self._evalrunner_is_own = True
        load_chain(self, *args, **kwargs)

    def load_verify_locations(self: Any, cafile: Any = None, capath: Any = None, cadata: Any = None) -> None:
        # Windows loads the system's certificates as bytes.
        if isinstance(cadata, str) or not all(map(_is_usual_store, filter(None, (cafile, capath)))):
            self._evalrunner_is_own = True
        load_locations(self, cafile, capath, cadata)

    ssl.SSLContext.load_cert_chain, ssl.SSLContext.load_verify_locations = load_cert_chain, load_verify_locations


def _has_usual_tls(url: str, context: Any) -> bool:
    if not url.startswith("https:") or context is None or context is True:
        return True
    context = getattr(context, "_ctx", context)  # truststore's
    return getattr(context, "check_hostname", False) and not hasattr(context, "_evalrunner_is_own")


@cache
def _unused_tls() -> Any:
    """The relay speaks plain HTTP, and loading certificates is slow."""
    import ssl

    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _wrap_httpx(httpx: ModuleType) -> None:
    send, send_async = httpx.HTTPTransport.handle_request, httpx.AsyncHTTPTransport.handle_async_request

    def rerouted(transport: Any, request: Any) -> Any:
        url, pool, proxy = str(request.url), transport._pool, None
        if not _is_model_call(request.method, url, getattr(request, "_content", None)):
            return None
        for_proxy = {name.lower(): value.decode() for name, value in getattr(pool, "_proxy_headers", ())}
        if address := getattr(pool, "_proxy_url", None):
            proxy = _with_login(bytes(address).decode(), for_proxy.pop(b"proxy-authorization", None))
        is_plain = not (for_proxy or getattr(pool, "_uds", None) or request.extensions.get("sni_hostname"))
        is_plain = is_plain and _has_usual_tls(url, getattr(pool, "_ssl_context", None))
        if not (route := route_for_call(is_plain and _can_relay(url, request.headers, proxy))):
            return None
        moved = copy.copy(request)
        vars(moved).update(vars(request), url=httpx.URL(f"{route}/rerouted"), headers=request.headers.copy())
        moved.headers.update(_for_relay(url, proxy, request.extensions.get("timeout", {}).get("read")))
        return moved

    # Each call has a connection of its own: the app's may lead to a proxy, and its pool is not sized for shared use.

    @wraps(send)
    def handle_request(self: Any, request: Any) -> Any:
        if moved := rerouted(self, request):
            from .posting import post

            if threading.active_count() == 1 and os.getpid() == _WORKER:
                moved.headers.update(_ALONE)
            return post(httpx, moved)
        return send(self, request)

    @wraps(send_async)
    async def handle_async_request(self: Any, request: Any) -> Any:
        if not (moved := rerouted(self, request)):
            return await send_async(self, request)
        if not ((asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop()):  # as under trio
            return await send_async(httpx.AsyncHTTPTransport(verify=_unused_tls()), moved)
        from .posting import post_async

        if (job := CURRENT.get()) and job.task is asyncio.current_task() and not job.has_branched:
            moved.headers.update(_ALONE)
        return await post_async(httpx, moved)

    httpx.HTTPTransport.handle_request = handle_request
    httpx.AsyncHTTPTransport.handle_async_request = handle_async_request


def _wrap_aiohttp(aiohttp: ModuleType) -> None:
    """litellm's async calls, and the SDKs' `DefaultAioHttpClient`, end here."""
    connect = aiohttp.BaseConnector.connect

    @wraps(connect)
    async def connect_to_relay(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        url = str(request.url)
        if _is_model_call(request.method, url, getattr(request.body, "_value", None)):
            login = request.proxy_auth and request.proxy_auth.encode()
            proxy = request.proxy and _with_login(str(request.proxy), login)
            is_plain = type(self) is aiohttp.TCPConnector and type(self._resolver).__module__ == "aiohttp.resolver"
            is_plain = is_plain and _has_usual_tls(url, request.ssl) and _has_usual_tls(url, self._ssl)
            if route := route_for_call(
                is_plain and not request.proxy_headers and _can_relay(url, request.headers, proxy)
            ):
                request.url, request.proxy, request.proxy_auth = type(request.url)(f"{route}/rerouted"), None, None
                limits = (getattr(kwargs.get("timeout"), name, None) for name in ("total", "sock_read"))
                request.headers.update(_for_relay(url, proxy, *limits))
        return await connect(self, request, *args, **kwargs)

    aiohttp.BaseConnector.connect = connect_to_relay


def _wrap_requests(requests: ModuleType) -> None:
    """What this leaves alone is counted in http.client."""
    adapter = requests.adapters.HTTPAdapter
    send = adapter.send

    @wraps(send)
    def send_to_relay(
        self: Any,
        request: Any,
        stream: bool = False,
        timeout: Any = None,
        verify: Any = True,
        cert: Any = None,
        proxies: Any = None,
    ) -> Any:
        url, proxy = request.url, requests.utils.select_proxy(request.url, proxies)
        has_usual_tls = url.startswith("http:") or (
            not cert and (verify is True or (verify and _is_usual_store(verify)))
        )
        if (
            type(self) is adapter
            and has_usual_tls
            and _is_model_call(request.method, url, request.body)
            and _can_relay(url, request.headers, proxy)
            and (route := route_for_call(True))
        ):
            moved = request.copy()
            moved.url = f"{route}/rerouted"
            moved.headers.update(_for_relay(url, proxy, timeout[-1] if isinstance(timeout, tuple) else timeout))
            response = send(self, moved, stream, timeout)
            response.url, response.request = url, request
            return response
        return send(self, request, stream, timeout, verify, cert, proxies)

    adapter.send = send_to_relay


def _wrap_urllib(urllib: ModuleType) -> None:
    """What this leaves alone is counted in http.client."""
    do_open, client = urllib.AbstractHTTPHandler.do_open, sys.modules["http.client"]

    @wraps(do_open)
    def open_relay(self: Any, connection: Any, request: Any, **options: Any) -> Any:
        url, headers = request.full_url, dict(request.header_items())
        login = headers.pop("Proxy-authorization", None)
        proxy = _with_login(f"http://{request.host}", login) if request.has_proxy() or request._tunnel_host else None
        if (
            getattr(connection, "__module__", "") == "http.client"
            and _has_usual_tls(url, options.get("context"))
            and _is_model_call(request.get_method(), url, request.data)
            and _can_relay(url, headers, proxy)
            and (route := route_for_call(True))
        ):
            headers |= _for_relay(url, proxy, request.timeout)
            moved = urllib.Request(f"{route}/rerouted", request.data, headers, method="POST")
            moved.timeout = request.timeout
            response = do_open(self, client.HTTPConnection, moved)
            response.url = url
            return response
        return do_open(self, connection, request, **options)

    urllib.AbstractHTTPHandler.do_open = open_relay


def _watch_http_client(client: ModuleType) -> None:
    """urllib3 and boto3 end here."""
    putrequest = client.HTTPConnection.putrequest

    @wraps(putrequest)
    def remember(self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        self._evalrunner_request = (method, url)
        putrequest(self, method, url, *args, **kwargs)

    send = client.HTTPConnection.send

    @wraps(send)
    def send_and_count(self: Any, data: Any) -> None:
        is_head = isinstance(data, bytes) and data.startswith((b"POST ", b"CONNECT "))
        method, url = ("", "") if is_head else vars(self).pop("_evalrunner_request", ("", ""))
        if _is_model_call(method, url, data):
            route_for_call(False)
        send(self, data)

    client.HTTPConnection.putrequest, client.HTTPConnection.send = remember, send_and_count


def _watch_for_streams(holder: Any, name: str) -> None:
    """Its function of that name is given an address or a gRPC method."""
    function = getattr(holder, name)

    @wraps(function)
    def note_and_call(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(arg, str) and _MODEL_STREAM.search(arg) for arg in args):
            note_model_stream()
        return function(*args, **kwargs)

    setattr(holder, name, note_and_call)


_WRAPPERS: dict[str, Callable[[ModuleType], None]] = {
    "httpx": _wrap_httpx,
    "httpx2": _wrap_httpx,
    "aiohttp": _wrap_aiohttp,
    "requests": _wrap_requests,
    "urllib.request": _wrap_urllib,
    "http.client": _watch_http_client,
    "websockets.uri": lambda module: _watch_for_streams(module, "parse_uri"),
    "grpc._channel": lambda module: _watch_for_streams(module.Channel, "unary_unary"),
    "grpc.aio._channel": lambda module: _watch_for_streams(module.Channel, "unary_unary"),
    "ssl": _watch_tls,
    "concurrent.futures.thread": follow_thread_pools,
    "threading": watch_threads,
    "asyncio": watch_asyncio,
    "subprocess": watch_processes,
    "multiprocessing.process": watch_multiprocessing,
    "os": watch_shell,
}


class _WrappingLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _wrap(name, module)


class _WrappingFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in _WRAPPERS:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if (spec := finder.find_spec(name, path, target)) and spec.loader:
                    spec.loader = _WrappingLoader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


def _wrap(name: str, module: ModuleType) -> None:
    with suppress(AttributeError):  # a module of the app's own that has a library's name
        _WRAPPERS[name](module)


def install(trusted: list[str]) -> None:
    _trusted.extend(trusted)
    for name in _WRAPPERS.keys() & sys.modules.keys():
        _wrap(name, sys.modules[name])
    sys.meta_path.insert(0, _WrappingFinder())
