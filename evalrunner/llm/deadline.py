"""A trial's time limit, which does not count the time that its calls wait for their turn."""

import asyncio
from contextlib import AbstractContextManager, nullcontext
from time import monotonic
from types import TracebackType
from typing import Self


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
        self._total_s, self._since, self.count = self.seconds, monotonic(), self.count + 1

    def __exit__(self, *_: object) -> None:
        self._total_s, self._since, self.count = self.seconds, monotonic(), self.count - 1


class Deadline:
    """Use it with `async with`. Like `asyncio.timeout`, it raises TimeoutError."""

    __slots__ = ("_ends_at", "_scope", "_seconds", "_timer", "pauses")

    def __init__(self, seconds: float) -> None:
        self._seconds, self._ends_at = seconds, monotonic() + seconds
        self.pauses = Stopwatch()
        self._scope = asyncio.timeout(None)

    def restart(self) -> None:
        """Makes it a limit on silence. This is much cheaper than moving a timer."""
        self._ends_at = monotonic() + self._seconds

    @property
    def has_passed(self) -> bool:
        return self._scope.expired()

    @property
    def _left_s(self) -> float:
        return self._ends_at + self.pauses.seconds - monotonic()

    async def __aenter__(self) -> Self:
        await self._scope.__aenter__()
        self._look_later()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timer.cancel()
        await self._scope.__aexit__(kind, error, traceback)

    def _look_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(max(self._left_s, 0.01), self._look)

    def _look(self) -> None:
        if self._left_s > 0:
            self._look_later()
        else:
            self._scope.reschedule(0)


def waiting(deadline: Deadline | None) -> AbstractContextManager[None]:
    """Surrounds a wait for a turn, which the deadline does not count."""
    return deadline.pauses if deadline else nullcontext()
