"""The SDK client for an endpoint. It never retries, follows no redirect and sends no telemetry."""

from types import ModuleType
from typing import Any

from evalrunner.llm.calls import Endpoint
from evalrunner.llm.credentials import custom_headers, explicit_key
from evalrunner.llm.loading import importing
from evalrunner.records import Json

CONNECT_TIMEOUT_S = 5.0


def open_client(endpoint: Endpoint) -> tuple[ModuleType, Any]:
    """The SDK and its client. What we use of them is alike in both SDKs and on every platform."""
    return _openai(endpoint) if endpoint.provider == "openai" else _anthropic(endpoint)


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
    return anthropic, anthropic.AsyncAnthropic(api_key=key, **options)


def _openai(endpoint: Endpoint) -> tuple[ModuleType, Any]:
    with importing():
        import openai

        options = _common(openai, endpoint)
    key = explicit_key(endpoint)
    if endpoint.base_url:  # what the environment holds for OpenAI is not for this server
        ambient = ["OpenAI-Organization", "OpenAI-Project", *custom_headers("OPENAI_CUSTOM_HEADERS")]
        omitted = {name: openai.omit for name in ambient if name.lower() != "authorization"}
        options["default_headers"] = omitted | {"Authorization": f"Bearer {key}"}
    return openai, openai.AsyncOpenAI(api_key=key, **options)


def _common(sdk: ModuleType, endpoint: Endpoint) -> Json:
    import httpx2

    # The pacer limits the connections, and the retry loop the time.
    limits = httpx2.Limits(max_connections=0, keepalive_expiry=30)
    return {
        "base_url": endpoint.base_url,
        "max_retries": 0,
        "timeout": httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
        "http_client": sdk.DefaultAioHttpClient(follow_redirects=False, limits=limits),
    }
