"""What is known about each Claude model. Any other name is let through, and the server decides."""

import re
from dataclasses import dataclass
from functools import cache

EFFORTS = ("low", "medium", "high", "xhigh", "max")
_NO_XHIGH = ("low", "medium", "high", "max")


@dataclass(frozen=True)
class Facts:
    efforts: tuple[str, ...] = EFFORTS
    cache_minimum: int = 512  # tokens. Where it is unpublished we assume the lowest: marking too little is harmless
    forced_tools: bool = True  # whether tool_choice may be "any" or "tool"
    thinking_budget: bool = False  # whether thinking takes budget_tokens


# Weakest first.
MODELS = {
    "claude-haiku-4-5": Facts((), 4096, thinking_budget=True),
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
    return plain_name(asked) == plain_name(served) and len(dates) < 2
