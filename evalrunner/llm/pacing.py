"""When each call to one model may be sent. Every caller of that model shares one `Pacer`.

`TokenBucket` follows the limits that the server's headers state. Without them, `AdaptiveRate` learns a rate from 429s,
and `AdaptiveConcurrency` learns how many calls the server can work on at once.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from time import monotonic
from typing import NamedTuple

from evalrunner.llm.failures import duration_s
from evalrunner.llm.waits import waiting_for
from evalrunner.records import Usage

# The shares that we use of a limit's rate and of its burst. Calls can arrive closer together than they left.
SHARE = 0.99
BURST = 0.7
_HALF_A_DAY_S = 12 * 3600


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


class TokenBucket:
    """Each call takes as many tokens as recent calls have used. The response's headers correct the estimate."""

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

    def is_used_up(self, remaining: float) -> bool:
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
        used, full_in_s = float(limit) - float(remaining), duration_s(headers.get(_reset_header(kind), ""))
        # Groq states its requests for a day under the same name. How slowly the limit refills gives that away.
        if used <= 0 or full_in_s * float(limit) / used < _HALF_A_DAY_S:
            return float(limit), float(remaining)
    return None


def _reset_header(kind: Kind) -> str:
    return kind.remaining.replace("x-ratelimit-remaining", "x-ratelimit-reset")


MARGIN = 1.1  # over the gap at which the server accepted calls
CREEP = 0.0001  # each call shrinks the gap by this share times the calls since the last 429, so ever faster
FASTEST_SHRINK = 0.95
SMALLEST_STEP = 0.004  # of the wait that the server asks for


class AdaptiveRate:
    """A limit is used up at each 429, so the calls accepted between one and the next show its rate."""

    def __init__(self) -> None:
        self.next_at = -math.inf
        self._gap_s = 0.0
        self._refused_at = -math.inf
        self._accepted = 0

    def take(self, now: float) -> None:
        self.next_at = max(self.next_at, now - self._gap_s / 2) + self._gap_s  # a late timer loses no time
        self._accepted += 1
        self._gap_s *= max(FASTEST_SHRINK, 1 - CREEP * self._accepted)

    def refused(self, sent_at: float, now: float, wait_s: float, in_flight: int) -> None:
        if sent_at <= self._refused_at:  # calls sent together report the same problem
            return
        measured_s = (now - self._refused_at) / max(1, self._accepted - 1)
        # Idle time is in that too, so the gap grows in steps, and never past the wait that the server asks for.
        step_s = self._gap_s * 1.5 if self._gap_s else wait_s / in_flight
        self._gap_s = min(MARGIN * measured_s, MARGIN * wait_s, max(step_s, wait_s * SMALLEST_STEP))
        self._refused_at, self._accepted = now, 0


FIRST_SIZE = 4
GROWTH = 4
SMALL_GROWTH = 1.25
_QUEUEING = 0.3  # waits that grow faster than this power of the size mean a queue
_OWN_DELAY_S = 0.002  # for each call in the window: a burst of calls also queues in our own event loop


class AdaptiveConcurrency:
    """The number of calls that may be waiting for their first event. A call that is being answered does not count.

    It grows in steps. A server that works in parallel begins its answers as soon as before; one that queues takes
    longer in proportion, and then the step is taken back and tried again only after a longer and longer rest.
    """

    def __init__(self, most: int, timeout_s: float, first: int = FIRST_SIZE) -> None:
        self.size = min(first, most)
        self._most = most
        self._timeout_s = timeout_s
        self._since = -math.inf
        self._waits: list[float] = []
        self._before: tuple[int, float] | None = None  # the size and usual wait before the step that is being tested
        self._steps_back = 0

    def open_fully(self) -> None:
        self.size, self._before = self._most, None

    def timed_out(self, sent_at: float, now: float) -> None:
        if sent_at >= self._since:
            self._before = None
            self._resize(max(1, self.size // 2), now)

    def observe(self, sent_at: float, now: float, has_queue: bool) -> None:
        """Notes a call's first event. `has_queue`: other calls are held back, so a larger window would be used."""
        if sent_at < self._since or not (has_queue or self._before):
            return
        self._waits.append(now - sent_at)
        rest = 1 if self._before else 4**self._steps_back
        if len(self._waits) >= max(2, self.size // 2) * rest:
            self._resize(self._next_size(has_queue), now)

    def _next_size(self, has_queue: bool) -> int:
        wait_s, before, self._before = median(self._waits), self._before, None
        if before and wait_s - _OWN_DELAY_S * self.size > before[1] * (self.size / before[0]) ** _QUEUEING:
            self._steps_back += 1
            return before[0]
        size = min(self._most, int(self.size * self._safe_growth()))
        if not has_queue or size <= self.size:
            return self.size
        self._before = self.size, wait_s
        return size

    def _safe_growth(self) -> float:
        """A step so small that no call times out, even if the server only queues the extra calls."""
        room = self._timeout_s / max(*self._waits, _OWN_DELAY_S)
        return 1 if room < 3 else min(GROWTH, max(SMALL_GROWTH, room / 6))

    def _resize(self, size: int, now: float) -> None:
        self.size, self._since, self._waits = size, now, []


MOST_AT_ONCE = 256


@dataclass(slots=True)
class Ticket:
    """Permission to send one request."""

    sent_at: float
    number: int
    ahead: int  # calls that were sent earlier and had not begun
    is_relayed: bool = False
    begun: bool = False
    found_used_up: bool = False  # its headers showed a quota to be used up


class _Turn(NamedTuple):
    since: float
    ticket: asyncio.Future[Ticket]


class Pacer:
    """Lets calls go in order. It limits the calls that await a first event, the calls in flight, and their rate.

    For the app's own calls it limits only the rate, since the number of trials at once limits the rest.
    """

    def __init__(self, concurrency: int | None, timeout_s: float, name: str = "the model") -> None:
        self._name = name
        self._most = concurrency or MOST_AT_ONCE
        self._ceiling = float(self._most)  # of calls in flight; it falls when replies time out
        self._lowered_at = -math.inf
        self._window = None if concurrency else AdaptiveConcurrency(self._most, timeout_s)
        self._quotas: dict[Kind, TokenBucket] = {}
        self._spacing: AdaptiveRate | None = None
        self._paused_until = -math.inf
        self._refused_since: float | None = None
        self._sent = self._in_flight = self._not_begun = 0  # the last two count only our own calls
        self._relayed = self._relayed_not_begun = 0
        self._queue: deque[_Turn] = deque()
        self._relayed_queue: deque[_Turn] = deque()
        self.was_shared = False  # whether two calls have ever been in flight together
        self._timer: asyncio.TimerHandle | None = None

    def keep_to(self, concurrency: int | None) -> None:
        """Of the evals that share a pacer, the one with the lowest `concurrency` decides."""
        if concurrency and concurrency < self._most:
            self._most, self._ceiling, self._window = concurrency, float(concurrency), None

    async def enter(self, *, is_relayed: bool = False) -> Ticket:
        now = monotonic()
        if not (self._queue or self._relayed_queue) and (is_relayed or self._has_room()) and self._wait_s(now) <= 0:
            return self._issue(now, is_relayed)
        turn: asyncio.Future[Ticket] = asyncio.get_running_loop().create_future()
        (self._relayed_queue if is_relayed else self._queue).append(_Turn(now, turn))
        self._admit()
        try:
            if self._wait_s(now) <= 0:  # it waits only for other calls to end
                return await turn
            with waiting_for(f"for the rate limit of {self._name}"):
                return await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # cancelled just as its turn came
                self.leave(turn.result(), None)
            raise

    def note_headers(self, ticket: Ticket, headers: Mapping[str, str], guess: Callable[[], Usage]) -> None:
        """Learns from a response's headers. `guess` stands for a call's tokens until some call has ended."""
        now = monotonic()
        for kind, (limit, remaining) in read_limits(headers).items():
            if kind not in self._quotas:
                self._quotas[kind] = TokenBucket(kind, guess(), now)
                if self._window:  # the server states its limits, so they need not be probed
                    self._window.open_fully()
            quota = self._quotas[kind]
            since = self._sent - ticket.number
            quota.correct(limit, remaining, ahead=ticket.ahead, since=since, sent_at=ticket.sent_at, now=now)
            ticket.found_used_up |= quota.is_used_up(remaining)

    def begun(self, ticket: Ticket) -> None:
        """The server has started to answer."""
        ticket.begun = True
        self._count(ticket, not_begun=-1)
        self._refused_since = None
        if self._window and not ticket.is_relayed:
            self._window.observe(ticket.sent_at, monotonic(), has_queue=bool(self._queue))
        self._admit()

    def refused(self, ticket: Ticket, wait_s: float) -> float:
        """Slows everyone after a 429. Returns the seconds for which the server has refused every call."""
        now = monotonic()
        # An empty bucket already delays other calls exactly, whereas retry-after is rounded up to seconds.
        if not ticket.found_used_up or wait_s > 2:
            self._paused_until = max(self._paused_until, now + wait_s)
        if not ticket.found_used_up:
            self._spacing = self._spacing or AdaptiveRate()
            self._spacing.refused(ticket.sent_at, now, wait_s, self._in_flight + self._relayed)
        self._refused_since = self._refused_since or now
        return now - self._refused_since

    def timed_out(self, ticket: Ticket) -> None:
        if self._window:  # a concurrency that the user chose is never changed
            now = monotonic()
            if ticket.begun:
                self._lower_ceiling(ticket, now)
            else:
                self._window.timed_out(ticket.sent_at, now)

    def leave(self, ticket: Ticket, usage: Usage | None) -> None:
        self._count(ticket, in_flight=-1, not_begun=0 if ticket.begun else -1)
        if ticket.begun and not ticket.is_relayed:
            self._ceiling = min(self._most, self._ceiling + 1 / self._ceiling + 0.05)
        if usage:
            for quota in self._quotas.values():
                quota.note(usage)
        self._admit()

    def _lower_ceiling(self, ticket: Ticket, now: float) -> None:
        if ticket.sent_at > self._lowered_at:  # calls sent together report the same problem
            self._ceiling, self._lowered_at = min(self._ceiling, self._in_flight) * 0.7, now
        self._ceiling = max(1.0, min(self._ceiling, self._in_flight))

    def _has_room(self) -> bool:
        has_window = not self._window or self._not_begun < self._window.size
        return has_window and self._in_flight + 1 <= self._ceiling

    def _wait_s(self, now: float) -> float:
        # At least one request is always allowed in flight, so that random 429s cannot stall a run.
        spaced_until = self._spacing.next_at if self._spacing and self._in_flight + self._relayed else now
        return max(
            [self._paused_until - now, spaced_until - now, *(quota.wait_s(now) for quota in self._quotas.values())]
        )

    def _count(self, ticket: Ticket, in_flight: int = 0, not_begun: int = 0) -> None:
        if ticket.is_relayed:
            self._relayed, self._relayed_not_begun = self._relayed + in_flight, self._relayed_not_begun + not_begun
        else:
            self._in_flight, self._not_begun = self._in_flight + in_flight, self._not_begun + not_begun

    def _issue(self, now: float, is_relayed: bool) -> Ticket:
        self._sent += 1
        self.was_shared |= self._in_flight + self._relayed > 0
        ticket = Ticket(now, self._sent, self._not_begun + self._relayed_not_begun, is_relayed)
        self._count(ticket, in_flight=1, not_begun=1)
        for quota in self._quotas.values():
            quota.take()
        if self._spacing:
            self._spacing.take(now)
        return ticket

    def _admit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while ready := [queue for queue in (self._relayed_queue, self._has_room() and self._queue) if queue]:
            now, queue = monotonic(), min(ready, key=lambda queue: queue[0].since)
            if queue[0].ticket.cancelled():
                queue.popleft()
            elif (wait_s := self._wait_s(now)) > 0:
                self._timer = asyncio.get_running_loop().call_later(max(wait_s, 0.001), self._admit)
                return
            else:
                queue.popleft().ticket.set_result(self._issue(now, queue is self._relayed_queue))
