"""Tells the user what a long wait is for. Any code that waits may use `waiting_for`, without knowing who listens."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from time import monotonic

LONG_S = 5.0
REPEAT_S = 60.0
LOOK_EVERY_S = 0.5


class Waits:
    """Calls that wait for the same thing share one message."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._waits: dict[waiting_for, float] = {}  # when each began
        self._said_at: dict[str, float] = {}
        self._is_looking = False

    def begin(self, wait: "waiting_for") -> None:
        self._waits[wait] = wait.since or monotonic()
        self._look_later()

    def end(self, wait: "waiting_for") -> None:
        del self._waits[wait]

    def _look_later(self) -> None:
        if self._waits and not self._is_looking:
            self._is_looking = True
            asyncio.get_running_loop().call_later(LOOK_EVERY_S, self._look)

    def _look(self) -> None:
        now, self._is_looking = monotonic(), False
        for wait, since in self._waits.items():
            what, why = wait.what, wait.why
            if now - since >= (wait.long_s or LONG_S) and now - self._said_at.get(what, now - REPEAT_S) >= REPEAT_S:
                self._said_at[what] = now
                self._say(f"waiting {what} ({now - since:.0f} s so far){why and ': '}{why}")
        self._look_later()


WAITS: ContextVar[Waits | None] = ContextVar("waits", default=None)  # a Gateway sets it


class waiting_for:
    """Use it with `with`. `what` follows the word "waiting". `since` is for a wait that began before this block."""

    def __init__(self, what: str, why: str = "", *, since: float | None = None, long_s: float = 0.0) -> None:
        self.what, self.why, self.since, self.long_s = what, why, since, long_s
        self._waits = WAITS.get()

    def __enter__(self) -> None:
        if self._waits:
            self._waits.begin(self)

    def __exit__(self, *_: object) -> None:
        if self._waits:
            self._waits.end(self)
