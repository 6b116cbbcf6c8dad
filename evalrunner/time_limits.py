"""Time limits that can be paused and restarted.

Each trial has several, and nearly all end in time. So they share one timer, which costs much less than a timer each.
"""

import asyncio
import math
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from time import monotonic
from typing import Self

_SHORTEST_WAIT_S = 0.01


class Stopwatch:
    """The time in which at least one of several things was under way. Surround each with `with`."""

    __slots__ = ("_since", "_total_s", "count")

    def __init__(self) -> None:
        self._total_s = self._since = 0.0
        self.count = 0  # under way now

    @property
    def seconds(self) -> float:
        return self._total_s + (monotonic() - self._since if self.count else 0.0)

    def add(self, seconds: float) -> None:
        self._total_s += seconds

    def __enter__(self) -> None:
        if not self.count:
            self._since = monotonic()
        self.count += 1

    def __exit__(self, *_: object) -> None:
        self.count -= 1
        if not self.count:
            self._total_s += monotonic() - self._since


class Interruptible:
    """A `with` block that another task can interrupt. Like `asyncio.timeout`, it then raises TimeoutError."""

    __slots__ = ("_cancellations", "_task", "is_interrupted")

    def __init__(self) -> None:
        self.is_interrupted = False

    def interrupt(self) -> None:
        """Call it at most once, while the block is waiting."""
        self.is_interrupted = True
        self._task.cancel()

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task
        self._task, self._cancellations = task, task.cancelling()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_only_ours = self.is_interrupted and self._task.uncancel() <= self._cancellations
        if is_only_ours and isinstance(error, asyncio.CancelledError):
            raise TimeoutError from error


class _Timer:
    """Interrupts the deadlines of one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.deadlines: set[Deadline] = set()
        self._loop = loop
        self._handle: asyncio.TimerHandle | None = None
        self._checks_at = math.inf

    def check_by(self, time: float) -> None:
        if time < self._checks_at:
            if self._handle:
                self._handle.cancel()
            # The extra turn of the loop lets a reply that has already arrived be read first.
            wait_s = max(time - monotonic(), _SHORTEST_WAIT_S)
            self._handle, self._checks_at = self._loop.call_later(wait_s, self._loop.call_soon, self._check), time

    def _check(self) -> None:
        now, self._checks_at = monotonic(), math.inf
        for deadline in [deadline for deadline in self.deadlines if deadline.ends_at <= now]:
            self.deadlines.remove(deadline)
            deadline.interrupt()
        self.check_by(min((deadline.ends_at for deadline in self.deadlines), default=math.inf))


_timer_of = lru_cache(maxsize=4)(_Timer)


class Deadline(Interruptible):
    """Use it with `with`. The time in `pauses` does not count."""

    __slots__ = ("_seconds", "_started_at", "_timer", "pauses")

    def __init__(self, seconds: float, pauses: Stopwatch | None = None) -> None:
        super().__init__()
        self._seconds, self.pauses = seconds, pauses or Stopwatch()
        self.restart()

    def restart(self) -> None:
        self._started_at = monotonic() - self.pauses.seconds

    @property
    def ends_at(self) -> float:
        """If there are no more pauses."""
        return self._started_at + self.pauses.seconds + self._seconds

    def __enter__(self) -> Self:
        super().__enter__()
        self._timer = _timer_of(self._task.get_loop())
        self._timer.deadlines.add(self)
        self._timer.check_by(self.ends_at)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._timer.deadlines.discard(self)
        super().__exit__(kind, error, traceback)


def waiting(deadline: Deadline | None) -> AbstractContextManager[None]:
    """Surrounds a wait for the budget or a rate limit, which the deadline does not count."""
    return deadline.pauses if deadline else nullcontext()
