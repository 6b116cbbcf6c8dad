"""The gap to leave between calls to a server that answers 429 without stating its limit."""

import math

MARGIN = 1.1  # over the gap at which the server accepted calls
CREEP = 0.0001  # each call shrinks the gap by this share times the calls since the last 429, so ever faster
FASTEST_SHRINK = 0.95
SMALLEST_STEP = 0.004  # of the wait that the server asks for


class Spacing:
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
        if sent_at <= self._refused_at:  # calls that flew together report the same trouble
            return
        measured_s = (now - self._refused_at) / max(1, self._accepted - 1)
        # Idle time is in that too, so the gap grows in steps, and never past the wait that the server asks for.
        step_s = self._gap_s * 1.5 if self._gap_s else wait_s / in_flight
        self._gap_s = min(MARGIN * measured_s, MARGIN * wait_s, max(step_s, wait_s * SMALLEST_STEP))
        self._refused_at, self._accepted = now, 0
