"""What goes into a model call and what comes out, estimates of its tokens, and the record of an app's own calls."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import UNSET, UnsetType

from evalrunner.records import Json, Step, Usage


@dataclass(frozen=True, slots=True)
class Endpoint:
    provider: str = "claude"  # the protocol: claude or openai
    base_url: str | None = None
    api_key_env: str | None = None
    platform: str | None = None
    # `responses` or `chat`: see apis.py. UNSET is not encoded, so the hashes that name stored calls and batches hold.
    api: str | UnsetType = UNSET

    @classmethod
    def of(cls, spec: Json) -> "Endpoint":
        """The endpoint of an app, judge, simulated user or proposer."""
        provider = spec.get("provider") or ("openai" if spec.get("type") == "openai" else "claude")
        place = spec.get("base_url"), spec.get("api_key_env"), spec.get("platform")
        return cls(provider, *place, spec.get("api") or UNSET)


@dataclass(slots=True)
class Request:
    """Messages and tools are in Anthropic's format, whatever the endpoint speaks."""

    endpoint: Endpoint
    model: str
    messages: Sequence[Json]
    system: str | None = None
    effort: str | None = None
    max_tokens: int = 0  # 0 leaves it to the gateway, which goes by the server and the effort
    tools: Sequence[Json] = ()
    schema: Json | None = None
    params: Json = field(default_factory=dict)
    # growing: the next call will repeat all of this one. opening: later calls will repeat its first block, but not soon
    cache: Literal["none", "prefix", "growing", "opening"] = "prefix"
    batch_id: str | None = None  # a name that stays the same on resuming; without one the call is never batched
    embeds: bool = False  # the messages are texts to compare: see embeddings.py


@dataclass(slots=True)
class Completion:
    content: list[Json]  # whole, ready to be sent back
    text: str  # the text blocks alone, never thinking
    stop_reason: str
    model: str  # as served
    usage: Usage | None  # of this answer
    latency_s: float | None  # of the last attempt; a batched call has none
    cost_usd: float | None = None  # of every billed attempt; a trial's costs are read from its account
    cache_saving_usd: float | None = None  # net of what writing to the cache cost
    attempts: int = 1
    refusal_category: str | None = None
    opaque: Json | None = None  # to be sent back with this turn: see opaque.py


class CallFailed(Exception):
    """One call got no usable answer. Others may still succeed."""

    def __init__(self, message: str, attempts: int = 1, raw: str | None = None) -> None:
        super().__init__(message)
        self.attempts = attempts
        self.raw = raw  # the last unusable reply


class Unusable(Exception):
    """The model answered, but not in a way that the caller can use. Asking again may help."""


BYTES_A_TOKEN = 3.5
FEWEST_BYTES_A_TOKEN = 2  # code, figures and non-Latin text
_USUAL_REPLY_TOKENS = 300
_IMAGE_TOKENS = 5000  # the API shrinks larger images
_PAGE_TOKENS = 8000  # a page of a PDF is read as text and as an image
_MOST_PAGES = 100  # assumed of a PDF that cannot be counted
_TOOL_PROMPT_TOKENS = 700  # what the API adds to explain tools or a schema


def estimate_tokens(text: str) -> int:
    return math.ceil(_size(text) / BYTES_A_TOKEN)


def guess_usage(request: Request) -> Usage:
    prompt = most_prompt_tokens(request) * FEWEST_BYTES_A_TOKEN / BYTES_A_TOKEN
    return Usage(math.ceil(prompt), min(request.max_tokens, _USUAL_REPLY_TOKENS))


def most_prompt_tokens(request: Request) -> int:
    """A generous count of a request's prompt."""
    added = _TOOL_PROMPT_TOKENS if request.tools or request.schema else 0
    return added + math.ceil(most_tokens([request.system, request.tools, request.schema, request.messages]))


def most_tokens(value: Any) -> float:
    match value:
        case str():
            return _size(value) / FEWEST_BYTES_A_TOKEN
        case {"type": "image", "source": _}:
            return _IMAGE_TOKENS
        case {"type": "document", "source": {"type": "base64" | "url" | "file"} as source}:
            return _PAGE_TOKENS * _pages(str(source.get("data", "")))
        case dict():
            return most_tokens([*value, *value.values()])
        case list() | tuple():
            return sum(map(most_tokens, value))
    return 1


def _pages(data: str) -> int:
    from pypdf import PdfReader

    try:
        return len(PdfReader(io.BytesIO(base64.b64decode(data))).pages)
    except Exception:  # pypdf raises many kinds on a damaged file, which is for the API to refuse
        return _MOST_PAGES


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


@dataclass(slots=True)
class TracedCall:
    step: Step  # its measurements
    system: str = ""
    messages: Sequence[Json] = ()  # of the request, in Anthropic's format
    tools: Sequence[str] = ()  # the names of those that the request offered
    content: Sequence[Json] = ()  # the reply's blocks; empty if the call failed
    id: str | None = None  # the reply's
    previous_id: str | None = None  # the reply that it continues, where the provider keeps the history


@dataclass(slots=True)
class TracedTurn:
    """One call to the app."""

    calls: Sequence[TracedCall]  # in the order in which they started
    conversation: Sequence[Json]  # as it was when the app was called
    output: Any = None  # None if the app failed
    is_complete: bool = True  # False if a model call went around the relay
    may_cost_more: bool = False  # the app has started other processes, and has not said what they cost
