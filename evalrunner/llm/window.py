"""How many calls a server can take up at once, when it does not say."""

import math
from statistics import median

FIRST_SIZE = 4
GROWTH = 4
SMALL_GROWTH = 1.25
_QUEUEING = 0.3  # waits that grow faster than this power of the size mean a queue
_OWN_DELAY_S = 0.002  # for each call in the window: a burst of calls also queues in our own event loop


class Window:
    """The number of calls that may be waiting for their first event. A call that is being answered does not count.

    It grows in steps. A server that works in parallel begins its answers as soon as before; one that queues takes
    longer in proportion, and then the step is taken back and tried again only after a longer and longer rest.
    """

    def __init__(self, most: int, timeout_s: float) -> None:
        self.size = min(FIRST_SIZE, most)
        self._most = most
        self._timeout_s = timeout_s
        self._since = -math.inf
        self._waits: list[float] = []
        self._before: tuple[int, float] | None = None  # the size and usual wait before the step that is on trial
        self._setbacks = 0

    def open_fully(self) -> None:
        self.size, self._before = self._most, None

    def timed_out(self, sent_at: float, now: float) -> None:
        if sent_at >= self._since:
            self._before = None
            self._resize(max(1, self.size // 2), now)

    def observe(self, sent_at: float, now: float, crowded: bool) -> None:
        """Notes a call's first event. `crowded`: other calls are held back, so a larger window would be used."""
        if sent_at < self._since or not (crowded or self._before):
            return
        self._waits.append(now - sent_at)
        rest = 1 if self._before else 4**self._setbacks
        if len(self._waits) >= max(2, self.size // 2) * rest:
            self._resize(self._next_size(crowded), now)

    def _next_size(self, crowded: bool) -> int:
        wait_s, before, self._before = median(self._waits), self._before, None
        if before and wait_s - _OWN_DELAY_S * self.size > before[1] * (self.size / before[0]) ** _QUEUEING:
            self._setbacks += 1
            return before[0]
        size = min(self._most, int(self.size * self._safe_growth()))
        if not crowded or size <= self.size:
            return self.size
        self._before = self.size, wait_s
        return size

    def _safe_growth(self) -> float:
        """A step that times no call out even if it only lengthens a queue, of which we have seen the front half."""
        room = self._timeout_s / max(*self._waits, _OWN_DELAY_S)
        return 1 if room < 3 else min(GROWTH, max(SMALL_GROWTH, room / 6))

    def _resize(self, size: int, now: float) -> None:
        self.size, self._since, self._waits = size, now, []
