"""After a fatal error, calls that are waiting fail at once. Those in flight are paid for, so they may finish."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from evalrunner.errors import BudgetReached, FatalError

T = TypeVar("T")


class Halt:
    def __init__(self) -> None:
        self._error: FatalError | None = None
        self._waiting: dict[object, asyncio.Timeout] = {}  # by task. A timeout is asyncio's way to interrupt a scope

    async def guard(self, call: Callable[[], Awaitable[T]]) -> T:
        self._check()
        task = asyncio.current_task()
        try:
            async with asyncio.timeout(None) as self._waiting[task]:
                return await call()
        except TimeoutError:
            self._check()
            raise
        except FatalError as error:
            del self._waiting[task]
            if not self._error and not isinstance(error, BudgetReached):  # a budget may be raised again
                self._error = error
                for scope in self._waiting.values():
                    scope.reschedule(0)
            raise
        finally:
            self._waiting.pop(task, None)

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        self._check()
        task = asyncio.current_task()
        scope = self._waiting.pop(task)
        try:
            yield
        except Exception:
            self._check()  # rather than wait to try again
            raise
        finally:
            self._waiting[task] = scope

    def _check(self) -> None:
        if self._error:
            raise self._error.with_traceback(None) from None
