"""What is known about each Claude model, and the settings that are refused before any call.

Any other model name is let through, and the server decides.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec
from urllib.parse import urlsplit

from evalrunner.llm.calls import Endpoint
from evalrunner.records import Json

EFFORTS = ("low", "medium", "high", "xhigh", "max")
_NO_XHIGH = ("low", "medium", "high", "max")


@dataclass(frozen=True)
class Facts:
    efforts: tuple[str, ...] = EFFORTS
    cache_minimum: int = 512  # tokens. Where it is unpublished we assume the lowest: marking too little is harmless
    forced_tools: bool = True  # whether tool_choice may be "any" or "tool"
    thinking_budget: bool = False  # whether thinking takes budget_tokens
    longest_reply: int = 128_000  # the highest max_tokens


# Weakest first.
MODELS = {
    "claude-haiku-4-5": Facts((), 4096, thinking_budget=True, longest_reply=64_000),
    "claude-haiku-5-5": Facts(),
    "claude-sonnet-4-6": Facts(_NO_XHIGH, 1024, thinking_budget=True),
    "claude-sonnet-5": Facts(cache_minimum=1024),
    "claude-sonnet-5-5": Facts(forced_tools=False),
    "claude-sonnet-5-6": Facts(forced_tools=False),
    "claude-opus-4-6": Facts(_NO_XHIGH, 4096, thinking_budget=True),
    "claude-opus-4-7": Facts(cache_minimum=2048),
    "claude-opus-4-8": Facts(cache_minimum=1024),
    "claude-opus-5": Facts(),
    "claude-opus-5-5": Facts(forced_tools=False),
    "claude-opus-5-6": Facts(forced_tools=False),
    "claude-fable-5": Facts(),
    "claude-fable-5-1": Facts(forced_tools=False),
    "claude-fable-5-2": Facts(forced_tools=False),
}
_PLATFORM_PREFIX = re.compile(r"^(.*/)?(([a-z-]+\.)?anthropic\.)?")
_DATE = re.compile(r"\d{8}|\d{4}-\d\d-\d\d")
_VERSION_SUFFIX = re.compile(rf"([-@]({_DATE.pattern})|[-:]latest|\.gguf)?(-v\d+:\d+|-v1)?$")


@cache
def plain_name(model: str) -> str:
    """A model's name without a platform's prefix or a date."""
    return _VERSION_SUFFIX.sub("", _PLATFORM_PREFIX.sub("", model.lower(), count=1), count=1)


def facts_of(model: str) -> Facts | None:
    return MODELS.get(plain_name(model))


def efforts_of(model: str) -> tuple[str, ...] | None:
    """The efforts that a model takes, lowest first; None if the model is not known."""
    return facts.efforts if (facts := facts_of(model)) else None


def cache_minimum(model: str) -> int:
    """The fewest tokens that the prompt cache will hold."""
    return (facts_of(model) or Facts()).cache_minimum


def strength(model: str) -> int | None:
    """A rank by tier (Haiku, Sonnet, Opus, Fable) and then by version; None if the model is not known."""
    return list(MODELS).index(plain_name(model)) if facts_of(model) else None


def same_model(asked: str, served: str) -> bool:
    """Whether a reply came from the model that was asked for. An alias is answered under its dated name."""
    dates = {found[0] for name in (asked, served) if (found := _DATE.search(name))}
    names = asked, asked.split(":", 1)[-1]  # a framework takes `provider:model`, and sends only the model
    return plain_name(served) in map(plain_name, names) and len(dates) < 2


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
