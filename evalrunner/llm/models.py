"""What is known about each model, which protocol a request uses, and the settings that are refused before any call.

Any other model name is let through, and the server decides.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec
from urllib.parse import urlsplit

from evalrunner.llm.calls import Endpoint, Request
from evalrunner.records import Json

EFFORTS = ("low", "medium", "high", "xhigh", "max")
USUAL_MAX_TOKENS = 16_000
_MAX_TOKENS_AT_TOP_EFFORTS = 64_000
_UP_TO_HIGH = ("low", "medium", "high")
_NO_XHIGH = ("low", "medium", "high", "max")


@dataclass(frozen=True)
class Facts:
    efforts: tuple[str, ...] = EFFORTS
    cache_minimum: int = 512  # tokens. Where it is unpublished we assume the lowest: marking too little is harmless
    forced_tools: bool = True  # whether tool_choice may be "any" or "tool"
    thinking_budget: bool = False  # whether thinking takes budget_tokens
    longest_reply: int = 128_000  # the highest max_tokens
    no_thinking_at: tuple[str, ...] = ()  # the efforts at which thinking may be disabled


# Weakest first.
MODELS = {
    "claude-haiku-4-5": Facts((), 4096, thinking_budget=True, longest_reply=64_000, no_thinking_at=EFFORTS),
    "claude-haiku-5-5": Facts(no_thinking_at=_UP_TO_HIGH),
    "claude-sonnet-4-6": Facts(_NO_XHIGH, 1024, thinking_budget=True, no_thinking_at=EFFORTS),
    "claude-sonnet-5": Facts(cache_minimum=1024, no_thinking_at=EFFORTS),
    "claude-sonnet-5-5": Facts(forced_tools=False),
    "claude-sonnet-5-6": Facts(forced_tools=False),
    "claude-opus-4-6": Facts(_NO_XHIGH, 4096, thinking_budget=True, no_thinking_at=EFFORTS),
    "claude-opus-4-7": Facts(cache_minimum=2048, no_thinking_at=EFFORTS),
    "claude-opus-4-8": Facts(cache_minimum=1024, no_thinking_at=EFFORTS),
    "claude-opus-5": Facts(no_thinking_at=_UP_TO_HIGH),
    "claude-opus-5-5": Facts(forced_tools=False),
    "claude-opus-5-6": Facts(forced_tools=False),
    "claude-fable-5": Facts(),
    "claude-fable-5-1": Facts(forced_tools=False),
    "claude-fable-5-2": Facts(forced_tools=False),
}
_UP_TO_4_6 = re.compile(r"claude-(3-|\w+-4(-[0-6])?$)")
_TIER = re.compile(r"(?:claude-)?(haiku|sonnet|opus|fable)(\[1m])?")
_AZURE = re.compile(r"^https://[^/]+\.azure\.(com|us|cn)(:\d+)?(/|$)|/openai/deployments/")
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


def default_max_tokens(model: str, effort: str | None, params: Json) -> int:
    """Thinking counts against the limit, so Anthropic advises a higher one at the top efforts."""
    effort = effort or params.get("reasoning_effort") or _object(params, "output_config").get("effort")
    budget = _object(params, "thinking").get("budget_tokens")
    wanted = _MAX_TOKENS_AT_TOP_EFFORTS if effort in ("xhigh", "max") else USUAL_MAX_TOKENS
    if isinstance(budget, int) and budget >= wanted:
        wanted += budget
    return min(wanted, (facts_of(model) or Facts()).longest_reply)


def sends_default_limit(endpoint: Endpoint, budget_usd: float | None) -> bool:
    """Only where one is needed. vLLM refuses a limit beyond its context, and Azure counts it as used."""
    return endpoint.provider == "claude" or budget_usd is not None


def with_usual_limit(spec: Json, options: object) -> Json:
    """For hashing. 0.1.0 wrote this `max_tokens` into each app and grader that took one, and its runs must match."""
    return {"max_tokens": USUAL_MAX_TOKENS} | spec if hasattr(options, "max_tokens") else spec


def strength(model: str) -> int | None:
    """A rank by tier (Haiku, Sonnet, Opus, Fable) and then by version; None if the model is not known."""
    return list(MODELS).index(plain_name(model)) if facts_of(model) else None


def same_model(asked: str, served: str) -> bool:
    """Whether a reply came from the model that was asked for. An alias is answered under its dated name."""
    dates = {found[0] for name in (asked, served) if (found := _DATE.search(name))}
    names = asked, asked.split(":", 1)[-1]  # a framework takes `provider:model`, and sends only the model
    return plain_name(served) in map(plain_name, names) and len(dates) < 2


def is_alias(asked: str, served: str, url: str = "") -> bool:
    """Whether `asked` may be another name for `served`: a deployment's, a family's, or one without its snapshot."""
    name, full = plain_name(asked), plain_name(served)
    if facts_of(asked):
        return False
    if tier := _TIER.fullmatch(name):
        return tier[1] in full
    has_no_version = not any(map(str.isdigit, name)) or asked.startswith("arn:")
    return has_no_version or is_azure(url) or bool(re.fullmatch(rf"{re.escape(name)}-(\d{{3,4}}|\d\d-\d{{4}})", full))


def is_legacy_on_bedrock(model: str) -> bool:
    """Up to Opus 4.6, a model there refuses the SDK's API version. An inference profile's ARN may hide such a one."""
    return "claude" not in model or bool(_UP_TO_4_6.match(plain_name(model)))


def is_azure(url: str) -> bool:
    """There, a model's name is that of a deployment, which its owner chose."""
    return bool(_AZURE.search(url))


_EXTRAS = {"openai": "openai", "bedrock": "botocore", "vertex": "google.auth"}  # and a module that each brings
_OURS = ("model", "messages", "system", "tools", "stream", "max_tokens", "max_completion_tokens")
_NOT_FILLED_IN = "which is not filled in here: write its value, so that the eval says what it measures"
_KEY_IN_QUERY = re.compile(r"(?i)[?&][\w-]*(key|token|secret)=")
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
    if "${" in (endpoint.base_url or ""):
        yield f"base_url holds a variable, {_NOT_FILLED_IN}"
    elif endpoint.base_url and not _is_http(endpoint.base_url):
        yield "base_url must be an http:// or https:// address"
    elif endpoint.base_url and "@" in urlsplit(endpoint.base_url).netloc:
        yield "base_url holds a login, which would be stored with the run: name the key's variable in api_key_env"
    elif endpoint.base_url and _KEY_IN_QUERY.search(endpoint.base_url):
        yield "base_url holds a key, which would be stored with the run: name the key's variable in api_key_env"


def setting_problems(
    endpoint: Endpoint, model: str, effort: str | None, params: Json, max_tokens: int | None = None
) -> Iterator[str]:
    if "${" in model:
        yield f'the model "{model}" holds a variable, {_NOT_FILLED_IN}'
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
        yield from _thinking_problems(model, facts, effort, _object(params, "thinking"), max_tokens)
        if (max_tokens or 0) > facts.longest_reply:
            yield f"{model} takes a max_tokens of at most {facts.longest_reply}"


def _thinking_problems(
    model: str, facts: Facts, effort: str | None, thinking: Json, max_tokens: int | None
) -> Iterator[str]:
    if thinking.get("type") == "disabled" and not facts.no_thinking_at:
        yield f"{model} cannot have its thinking disabled: remove that from params, and set a low effort"
    elif thinking.get("type") == "disabled" and effort and effort not in facts.no_thinking_at:
        yield f'{model} cannot have its thinking disabled at the effort "{effort}": lower the effort'
    if "budget_tokens" in thinking and not facts.thinking_budget:
        yield f"{model} rejects thinking.budget_tokens: set an effort instead"
    elif max_tokens and isinstance(budget := thinking.get("budget_tokens"), int) and budget >= max_tokens:
        yield "max_tokens must be above thinking.budget_tokens"


def _claude_param_problems(model: str, facts: Facts, params: Json) -> Iterator[str]:
    for name in params:
        if name in _SAMPLING:
            yield f'the Claude API rejects "{name}": remove it from params, and use repeats to measure the variation'
        elif name not in _CLAUDE_PARAMS + _OURS and (close := get_close_matches(name, _CLAUDE_PARAMS + _OURS, 1, 0.8)):
            yield f'the Claude API has no parameter "{name}": did you mean "{close[0]}"?'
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
