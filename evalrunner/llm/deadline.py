"""A limit on a trial's time that leaves out its waiting behind other trials."""

import asyncio
from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class Clock:
    """Runs down to a deadline, but for the time between `stop` and `go`."""

    ends_at: float
    stopped_at: float | None = None

    def stop(self) -> None:
        self.stopped_at = monotonic()

    def go(self) -> None:
        self.ends_at, self.stopped_at = monotonic() + self.left_s, None

    @property
    def left_s(self) -> float:
        return self.ends_at - (self.stopped_at or monotonic())


_clock: ContextVar[Clock] = ContextVar("clock")


def current_clock() -> Clock:
    """The clock of the trial that is calling, or one that nobody watches."""
    return _clock.get(None) or Clock(0)


async def with_deadline(seconds: float, work: Awaitable[T]) -> T:
    """Raises TimeoutError when `work` has run for `seconds`."""
    clock, loop = Clock(monotonic() + seconds), asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if clock.left_s > 0:
            timer = loop.call_later(max(clock.left_s, 0.01), look)
        else:
            scope.reschedule(0)

    timer, token = loop.call_later(seconds, look), _clock.set(clock)
    try:
        async with asyncio.timeout(None) as scope:
            return await work
    finally:
        timer.cancel()
        _clock.reset(token)
