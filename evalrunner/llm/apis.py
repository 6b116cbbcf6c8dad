"""Which protocol a request goes out in. OpenAI has two: `api` chooses, and by default the server does."""

import os
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from evalrunner.llm.calls import Endpoint, Request
from evalrunner.records import Json

BY_OPENAI = re.compile(r"gpt-\d|o\d")  # the start of a model's name
LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# Chat completions' parameters that Responses has no equivalent for.
_ONLY_IN_CHAT = (
    *("stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "prediction"),
    *("audio", "modalities", "web_search_options", "functions", "function_call"),
)
_CHAT_MODEL = re.compile(r"-(search|audio)\b")  # OpenAI serves these only there
_LOWEST_LIMIT = 16  # of max_output_tokens


def _is_at_openai(endpoint: Endpoint) -> bool:
    url = endpoint.base_url or os.environ.get("OPENAI_BASE_URL")
    try:
        return not url or f".{urlsplit(url).hostname}".endswith(".api.openai.com")
    except ValueError:  # the endpoint's own check reports it
        return False


def _is_at_anthropic(endpoint: Endpoint) -> bool:
    """A gateway at another address may serve any model."""
    has_address = endpoint.base_url or endpoint.platform or os.environ.get("ANTHROPIC_BASE_URL")
    return endpoint.provider == "claude" and not has_address


def api_for(request: Request) -> str:
    """`messages`, `chat`, `responses` or `embeddings`. By default, what only chat completions can do goes there."""
    endpoint = request.endpoint
    if request.embeds:
        return "embeddings"
    if endpoint.provider == "claude":
        return "messages"
    if endpoint.api:
        return endpoint.api
    if (endpoint.base_url or "").partition("?")[0].rstrip("/").endswith("/responses"):  # as Azure's portal shows it
        return "responses"
    is_too_short = 0 < request.max_tokens < _LOWEST_LIMIT
    needs_chat = request.params.keys() & _ONLY_IN_CHAT or is_too_short or _CHAT_MODEL.search(request.model)
    return "responses" if _is_at_openai(endpoint) and not needs_chat else "chat"


def api_problems(endpoint: Endpoint, model: str, effort: str | None, params: Json) -> Iterator[str]:
    if endpoint.api and endpoint.provider != "openai":
        yield f"api: {endpoint.api} is one of OpenAI's protocols: set `provider: openai`, or remove `api`"
    if BY_OPENAI.match(model) and _is_at_anthropic(endpoint):
        yield f"{model} would be asked of Anthropic's API: set `provider: openai` (in an app, `type: openai`)"
    if api_for(Request(endpoint, model, (), params=params)) != "responses":
        return
    for name, value in params.items():
        if name in ("input", "instructions", "max_output_tokens", "background"):
            yield f'params cannot hold "{name}", which evalrunner sets from its own keys'
        elif name in ("reasoning", "text") and not isinstance(value, dict):
            yield f"params.{name} must be an object"
        elif name == "include" and not isinstance(value, list):
            yield "params.include must be a list"
        elif name == "reasoning" and effort and "effort" in value:
            yield "the effort is set twice: remove it from params"
        elif name in _ONLY_IN_CHAT and _is_at_openai(endpoint):  # other servers add parameters of their own
            yield f'the Responses API has no "{name}": remove it from params, or set `api: chat`'
