"""Tells the user what a long wait is for. Any code that waits may use `waiting_for`, without knowing who listens."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import NamedTuple

LONG_S = 5.0
REPEAT_S = 60.0
LOOK_EVERY_S = 0.5


class _Wait(NamedTuple):
    what: str
    why: str
    since: float
    long_s: float


class Waits:
    """Calls that wait for the same thing share one message."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._waits: dict[object, _Wait] = {}
        self._said_at: dict[str, float] = {}
        self._is_looking = False

    def begin(self, wait: _Wait) -> object:
        self._waits[token := object()] = wait
        self._look_later()
        return token

    def end(self, token: object) -> None:
        del self._waits[token]

    def _look_later(self) -> None:
        if self._waits and not self._is_looking:
            self._is_looking = True
            asyncio.get_running_loop().call_later(LOOK_EVERY_S, self._look)

    def _look(self) -> None:
        now, self._is_looking = monotonic(), False
        for what, why, since, long_s in self._waits.values():
            if now - since >= long_s and now - self._said_at.get(what, now - REPEAT_S) >= REPEAT_S:
                self._said_at[what] = now
                self._say(f"waiting {what} ({now - since:.0f} s so far){why and ': '}{why}")
        self._look_later()


WAITS: ContextVar[Waits | None] = ContextVar("waits", default=None)  # a Gateway sets it


@contextmanager
def waiting_for(what: str, why: str = "", *, since: float | None = None, long_s: float = 0.0) -> Iterator[None]:
    """`what` follows the word "waiting". `since` is for a wait that began before this block."""
    if (waits := WAITS.get()) is None:
        yield
        return
    token = waits.begin(_Wait(what, why, since or monotonic(), long_s or LONG_S))
    try:
        yield
    finally:
        waits.end(token)
