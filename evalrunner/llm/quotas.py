"""A copy of the server's rate limits, learnt from its headers and kept in step with them."""

from collections.abc import Mapping
from dataclasses import dataclass

from evalrunner.records import Usage

# The shares that we use of a limit's rate and of its burst. Calls can arrive closer together than they left.
SHARE = 0.99
BURST = 0.7


@dataclass(frozen=True)
class Kind:
    """One limit: its headers, and how much of it a request, an input token and an output token use."""

    limit: str
    remaining: str
    request: int = 0
    input: int = 0
    output: int = 0

    def cost(self, usage: Usage) -> float:
        # Tokens that are read from the cache do not count.
        prompt = usage.input_tokens + usage.cache_creation_input_tokens
        return self.request + self.input * prompt + self.output * usage.output_tokens


def _anthropic(name: str, **uses: int) -> Kind:
    return Kind(f"anthropic-ratelimit-{name}-limit", f"anthropic-ratelimit-{name}-remaining", **uses)


KINDS = (
    _anthropic("requests", request=1),
    _anthropic("input-tokens", input=1),
    _anthropic("output-tokens", output=1),
    Kind("x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", request=1),
    Kind("x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", input=1, output=1),
)
# This one mirrors whichever token limit is nearest, so it tells something new only when it comes alone.
ALL_TOKENS = _anthropic("tokens", input=1, output=1)


class Quota:
    """A token bucket. Each call takes what calls have cost of late, and the headers put the difference right."""

    def __init__(self, kind: Kind, guess: Usage, now: float) -> None:
        self._kind = kind
        self._usual = kind.cost(guess)
        self._rate = 0.0
        self._capacity = 0.0  # a limit for a minute may be enforced by the second, so this is the most seen
        self._level = 0.0
        self._at = now

    def wait_s(self, now: float) -> float:
        self._refill(now)
        return (min(self._usual, self._capacity) - self._level) / self._rate

    def take(self) -> None:
        self._level -= self._usual

    def note(self, usage: Usage) -> None:
        self._usual += (self._kind.cost(usage) - self._usual) * 0.2

    def is_dry(self, remaining: float) -> bool:
        return remaining < 2 * self._usual

    def correct(self, limit: float, remaining: float, *, ahead: int, since: int, sent_at: float, now: float) -> None:
        """A call sent at `sent_at` found `remaining`, which bounds what is left now from both sides.

        The `since` calls sent after it have drawn on that, and so may the `ahead` that were still on their way.
        """
        self._rate = limit / 60 * SHARE
        self._capacity = max(self._capacity, BURST * remaining + self._usual, self._rate / 10)
        self._refill(now)
        least = remaining - (since + ahead) * self._usual
        most = remaining - since * self._usual + self._rate * (now - sent_at)
        self._level = min(max(self._level, least), most)

    def _refill(self, now: float) -> None:
        self._level = min(self._capacity, self._level + self._rate * (now - self._at))
        self._at = now


def read_limits(headers: Mapping[str, str]) -> dict[Kind, tuple[float, float]]:
    """The limit for a minute and what remains of it, for each kind that the headers give."""
    found = {kind: pair for kind in KINDS if kind.limit in headers and (pair := _read(kind, headers))}
    if not any(kind.input for kind in found) and (pair := _read(ALL_TOKENS, headers)):
        found[ALL_TOKENS] = pair
    return found


def _read(kind: Kind, headers: Mapping[str, str]) -> tuple[float, float] | None:
    limit, remaining = headers.get(kind.limit, ""), headers.get(kind.remaining, "")
    if limit.isdecimal() and remaining.isdecimal() and float(limit) > 0:
        return float(limit), float(remaining)
    return None
