"""When each call to one model may go. Every caller of that model shares one Pacer."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import monotonic

from evalrunner.llm.quotas import Kind, Quota, read_limits
from evalrunner.llm.spacing import Spacing
from evalrunner.llm.window import Window
from evalrunner.records import Usage

MOST_AT_ONCE = 256


@dataclass(slots=True)
class Ticket:
    """Leave for one attempt."""

    sent_at: float
    number: int
    ahead: int  # calls that were sent earlier and had not begun
    begun: bool = False
    found_dry: bool = False  # its headers showed a quota to be used up


class Pacer:
    """Lets calls go in order, within the window, the ceiling, every quota and any spacing."""

    def __init__(self, concurrency: int | None, timeout_s: float) -> None:
        self._most = concurrency or MOST_AT_ONCE
        self._ceiling = float(self._most)  # of calls in flight; it falls when replies time out
        self._lowered_at = -math.inf
        self._window = None if concurrency else Window(self._most, timeout_s)
        self._quotas: dict[Kind, Quota] = {}
        self._spacing: Spacing | None = None
        self._paused_until = -math.inf
        self._refused_since: float | None = None
        self._sent = self._in_flight = self._not_begun = 0
        self._queue: deque[asyncio.Future[Ticket]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    async def enter(self) -> Ticket:
        now = monotonic()
        if not self._queue and self._has_room() and self._wait_s(now) <= 0:
            return self._issue(now)
        turn: asyncio.Future[Ticket] = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        self._admit()
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # cancelled just as its turn came
                self.leave(turn.result(), None)
            raise

    def heard(self, ticket: Ticket, headers: Mapping[str, str], guess: Callable[[], Usage]) -> None:
        """Learns from a response's headers. `guess` stands for a call's tokens until some call has ended."""
        now = monotonic()
        for kind, (limit, remaining) in read_limits(headers).items():
            if kind not in self._quotas:
                self._quotas[kind] = Quota(kind, guess(), now)
                if self._window:  # a server that states its limits can be taken at its word
                    self._window.open_fully()
            quota = self._quotas[kind]
            since = self._sent - ticket.number
            quota.correct(limit, remaining, ahead=ticket.ahead, since=since, sent_at=ticket.sent_at, now=now)
            ticket.found_dry |= quota.is_dry(remaining)

    def begun(self, ticket: Ticket) -> None:
        """The server has started to answer."""
        ticket.begun = True
        self._not_begun -= 1
        self._refused_since = None
        if self._window:
            self._window.observe(ticket.sent_at, monotonic(), crowded=bool(self._queue))
        self._admit()

    def refused(self, ticket: Ticket, wait_s: float) -> float:
        """Slows everyone after a 429. Returns the seconds for which the server has refused every call."""
        now = monotonic()
        # A quota that has run dry holds the rest back by just enough, and retry-after is rounded up to seconds.
        if not ticket.found_dry or wait_s > 2:
            self._paused_until = max(self._paused_until, now + wait_s)
        if not ticket.found_dry:
            self._spacing = self._spacing or Spacing()
            self._spacing.refused(ticket.sent_at, now, wait_s, self._in_flight)
        self._refused_since = self._refused_since or now
        return now - self._refused_since

    def timed_out(self, ticket: Ticket) -> None:
        if self._window:  # a concurrency that the user chose stands
            now = monotonic()
            if ticket.begun:
                self._lower_ceiling(ticket, now)
            else:
                self._window.timed_out(ticket.sent_at, now)

    def leave(self, ticket: Ticket, usage: Usage | None) -> None:
        self._in_flight -= 1
        self._not_begun -= not ticket.begun
        if ticket.begun:
            self._ceiling = min(self._most, self._ceiling + 1 / self._ceiling + 0.05)
        if usage:
            for quota in self._quotas.values():
                quota.note(usage)
        self._admit()

    def _lower_ceiling(self, ticket: Ticket, now: float) -> None:
        if ticket.sent_at > self._lowered_at:  # calls that flew together report the same trouble
            self._ceiling, self._lowered_at = min(self._ceiling, self._in_flight) * 0.7, now
        self._ceiling = max(1.0, min(self._ceiling, self._in_flight))

    def _has_room(self) -> bool:
        has_window = not self._window or self._not_begun < self._window.size
        return has_window and self._in_flight + 1 <= self._ceiling

    def _wait_s(self, now: float) -> float:
        # One call may always fly, so that 429s which come by chance cannot bring a run to a crawl.
        spaced_until = self._spacing.next_at if self._spacing and self._in_flight else now
        return max(
            [self._paused_until - now, spaced_until - now, *(quota.wait_s(now) for quota in self._quotas.values())]
        )

    def _issue(self, now: float) -> Ticket:
        self._sent += 1
        self._in_flight += 1
        self._not_begun += 1
        for quota in self._quotas.values():
            quota.take()
        if self._spacing:
            self._spacing.take(now)
        return Ticket(now, self._sent, ahead=self._not_begun - 1)

    def _admit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._queue and self._has_room():
            now = monotonic()
            if self._queue[0].cancelled():
                self._queue.popleft()
            elif (wait_s := self._wait_s(now)) > 0:
                self._timer = asyncio.get_running_loop().call_later(max(wait_s, 0.001), self._admit)
                return
            else:
                self._queue.popleft().set_result(self._issue(now))
