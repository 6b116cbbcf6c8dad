"""The SDK client for an endpoint. It never retries, follows no redirect and sends no telemetry."""

from types import ModuleType
from typing import Any

from evalrunner.llm.calls import Endpoint
from evalrunner.llm.credentials import explicit_key, withheld_headers
from evalrunner.llm.loading import importing
from evalrunner.records import Json

CONNECT_TIMEOUT_S = 5.0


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


def _own_headers(sdk: ModuleType, endpoint: Endpoint, key: str | None) -> Json:
    """The option that keeps from a server what the environment holds for another."""
    if not (withheld := withheld_headers(endpoint)):
        return {}
    omitted = {name: sdk.omit for name in withheld if name.lower() != "authorization"}
    return {"default_headers": omitted | {"Authorization": f"Bearer {key}"}}


def _common(sdk: ModuleType, endpoint: Endpoint) -> Json:
    import httpx2

    # The pacer limits the connections, and the retry loop the time.
    limits = httpx2.Limits(max_connections=0, keepalive_expiry=30)
    unproxied = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])
    return {
        "base_url": endpoint.base_url,
        "max_retries": 0,
        "timeout": httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
        "http_client": sdk.DefaultAioHttpClient(follow_redirects=False, limits=limits, mounts=unproxied),
    }
