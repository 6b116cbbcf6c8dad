"""Reasons to refuse a model's settings before any call is made."""

from collections.abc import Iterator
from difflib import get_close_matches
from importlib.util import find_spec
from urllib.parse import urlsplit

from evalrunner.llm.calls import Endpoint
from evalrunner.llm.models import EFFORTS, Facts, facts_of
from evalrunner.records import Json

_EXTRAS = {"openai": "openai", "bedrock": "botocore", "vertex": "google.auth"}  # and a module that each brings
_OURS = ("model", "messages", "system", "tools", "stream", "max_tokens", "max_completion_tokens")
_SAMPLING = ("temperature", "top_p", "top_k", "seed")
_CLAUDE_PARAMS = (
    "cache_control",
    "container",
    "diagnostics",
    "inference_geo",
    "metadata",
    "output_config",
    "service_tier",
    "speed",
    "stop_sequences",
    "thinking",
    "tool_choice",
)


def endpoint_problems(endpoint: Endpoint) -> Iterator[str]:
    extra = (endpoint.platform or endpoint.provider).removesuffix("-mantle")
    if extra in _EXTRAS and not _installed(_EXTRAS[extra]):
        yield f"{extra} needs an extra that is not installed: install evalrunner again from its clone, as '.[{extra}]'"
    if endpoint.platform and endpoint.provider != "claude":
        yield f"platform: {endpoint.platform} serves only Claude"
    if endpoint.base_url and not _is_http(endpoint.base_url):
        yield "base_url must be an http:// or https:// address"
    elif endpoint.base_url and "@" in urlsplit(endpoint.base_url).netloc:
        yield "base_url holds a login, which would be stored with the run: name the key's variable in api_key_env"


def setting_problems(endpoint: Endpoint, model: str, effort: str | None, params: Json) -> Iterator[str]:
    for name in params:
        if name in _OURS:
            yield f'params cannot hold "{name}", which evalrunner sets from its own keys'
    if not isinstance(params.get("output_config", {}), dict):
        yield "params.output_config must be an object"
    if effort and ("reasoning_effort" in params or "effort" in _object(params, "output_config")):
        yield "the effort is set twice: remove it from params"
    if params.get("n", 1) != 1:
        yield 'params cannot hold "n": every answer would be paid for and only the first graded; use repeats'
    if params.get("fallbacks"):
        yield 'params cannot hold "fallbacks": another model would answer in place of the one under test'
    if endpoint.provider != "claude":
        return
    facts = facts_of(model)
    efforts = facts.efforts if facts else EFFORTS
    if effort and not efforts:
        yield f"{model} takes no effort"
    elif effort and effort not in efforts:
        yield f'{model} has no effort "{effort}": it takes {", ".join(efforts)}'
    if facts:
        yield from _claude_param_problems(model, facts, params)


def _claude_param_problems(model: str, facts: Facts, params: Json) -> Iterator[str]:
    for name in params:
        if name in _SAMPLING:
            yield f'the Claude API rejects "{name}": remove it from params, and use repeats to measure the variation'
        elif name not in _CLAUDE_PARAMS + _OURS and (close := get_close_matches(name, _CLAUDE_PARAMS + _OURS, 1, 0.8)):
            yield f'the Claude API has no parameter "{name}": did you mean "{close[0]}"?'
    if "budget_tokens" in _object(params, "thinking") and not facts.thinking_budget:
        yield f"{model} rejects thinking.budget_tokens: set an effort instead"
    if _object(params, "tool_choice").get("type") in ("any", "tool") and not facts.forced_tools:
        yield f"{model} cannot be forced to use a tool: remove tool_choice from params"


def _object(params: Json, name: str) -> Json:
    value = params.get(name)
    return value if isinstance(value, dict) else {}


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and (parts.port or 0) >= 0
    except ValueError:
        return False


def _installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # its parent is missing
        return False
