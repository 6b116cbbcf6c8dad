"""The undocumented attributes that guest/rerouting.py reads. Without one, it could miss a proxy or a certificate."""

import asyncio
import ssl
import urllib.request

import aiohttp
import httpx2
import pytest

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@pytest.mark.parametrize("transport", [httpx2.HTTPTransport, httpx2.AsyncHTTPTransport])
def test_httpx(transport):
    proxied = transport(verify=TLS, proxy=httpx2.Proxy("http://127.0.0.1:1", headers={"a": "b"}))._pool
    direct = transport(verify=TLS, uds="unused.sock")._pool

    assert (bytes(proxied._proxy_url), proxied._proxy_headers) == (b"http://127.0.0.1:1/", [(b"a", b"b")])
    assert (direct._uds, direct._ssl_context) == ("unused.sock", TLS)
    assert httpx2.Request("POST", "http://127.0.0.1", content=b"{}")._content == b"{}"


def test_aiohttp():
    async def main():
        async with aiohttp.TCPConnector(ssl=TLS) as connector:
            assert (connector._ssl, type(connector._resolver).__module__) == (TLS, "aiohttp.resolver")

    asyncio.run(main())
    assert aiohttp.JsonPayload({})._value == aiohttp.BytesPayload(b"{}")._value == b"{}"


def test_truststore_and_urllib():
    import truststore

    request = urllib.request.Request("https://example.test")
    request.set_proxy("127.0.0.1:1", "http")

    assert request._tunnel_host == "example.test"
    assert type(truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)._ctx) is ssl.SSLContext
