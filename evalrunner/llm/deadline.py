"""A trial's time limit, which does not count the time that its calls wait for their turn."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import monotonic
from types import TracebackType
from typing import Self


class Deadline:
    """Use it with `async with`. Like `asyncio.timeout`, it raises TimeoutError."""

    __slots__ = ("_ends_at", "_paused_at", "_scope", "_timer")

    def __init__(self, seconds: float) -> None:
        self._ends_at = monotonic() + seconds
        self._paused_at: float | None = None
        self._scope = asyncio.timeout(None)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._paused_at = monotonic()
        try:
            yield
        finally:
            self._ends_at, self._paused_at = monotonic() + self._left_s, None

    @property
    def has_passed(self) -> bool:
        return self._scope.expired()

    @property
    def _left_s(self) -> float:
        return self._ends_at - (self._paused_at or monotonic())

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
    return deadline.paused() if deadline else nullcontext()
