"""What goes into a call to a model, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from evalrunner.records import Json, Usage


@dataclass(frozen=True, slots=True)
class Endpoint:
    provider: str = "claude"  # the protocol: claude or openai
    base_url: str | None = None
    api_key_env: str | None = None
    platform: str | None = None

    @classmethod
    def of(cls, spec: Json) -> "Endpoint":
        """The endpoint of an app, judge, simulated user or proposer."""
        provider = spec.get("provider") or ("openai" if spec.get("type") == "openai" else "claude")
        return cls(provider, spec.get("base_url"), spec.get("api_key_env"), spec.get("platform"))


@dataclass(slots=True)
class Request:
    """Messages and tools are in Anthropic's format, whatever the endpoint speaks."""

    endpoint: Endpoint
    model: str
    messages: Sequence[Json]
    system: str | None = None
    effort: str | None = None
    max_tokens: int = 16000
    tools: Sequence[Json] = ()
    schema: Json | None = None
    params: Json = field(default_factory=dict)
    cache: Literal["none", "prefix", "growing"] = "prefix"  # growing: the next call will repeat all of this one
    batch_id: str | None = None  # a name that stays the same on resuming; without one the call is never batched


@dataclass(slots=True)
class Completion:
    content: list[Json]  # whole, ready to be sent back
    text: str  # the text blocks alone, never thinking
    stop_reason: str
    model: str  # as served
    usage: Usage | None  # of this answer
    cost_usd: float | None  # of every billed attempt
    cache_saving_usd: float | None  # net of what writing to the cache cost
    latency_s: float | None  # of the last attempt; a batched call has none
    attempts: int = 1
    refusal_category: str | None = None


class CallFailed(Exception):
    """One call got no usable answer. Others may still succeed."""

    def __init__(self, message: str, cost_usd: float | None = 0.0, attempts: int = 1, raw: str | None = None) -> None:
        super().__init__(message)
        self.cost_usd = cost_usd
        self.attempts = attempts
        self.raw = raw  # the last unusable reply


class Unusable(Exception):
    """The model answered, but not in a way that the caller can use. Asking again may help."""


def cost_of_stopped_call(error: BaseException) -> float:
    """What a call had been billed when a FatalError or a cancellation ended it."""
    return getattr(error, "cost_usd", 0.0)
