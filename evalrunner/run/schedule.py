"""Keeps trials in flight: answering in a lane for each variant, and grading behind it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any

from evalrunner.errors import BudgetReached, FatalError, InputError
from evalrunner.records import Key
from evalrunner.run.concurrency import Concurrency

GRACE_S = 5  # for calls in flight, which are paid for, after an error that stops the run

Grading = Callable[[], Coroutine[Any, Any, None]]


class Scheduler:
    """`answer` returns the grading that is left to do, if any."""

    def __init__(
        self, answer: Callable[[Key], Awaitable[Grading | None]], keys: Iterable[Key], concurrency: Concurrency
    ) -> None:
        self._answer, self._concurrency = answer, concurrency
        self._grading = asyncio.Semaphore(concurrency.grading)
        self._backlog = asyncio.Semaphore(concurrency.grading + concurrency.backlog)
        self._lanes: dict[str, deque[Key]] = {}
        for key in keys:
            self._lanes.setdefault(key[0], deque()).append(key)
        self._in_flight = dict.fromkeys(self._lanes, 0)
        self._stopped: Exception | None = None

    async def run(self) -> None:
        try:
            async with asyncio.timeout(None) as self._grace, asyncio.TaskGroup() as self._tasks:
                for _ in range(min(self._concurrency.answering, sum(map(len, self._lanes.values())))):
                    self._tasks.create_task(self._work())
        except TimeoutError:
            pass
        if self._stopped:
            raise self._stopped

    async def _work(self) -> None:
        while self._lanes and not self._stopped:
            # The lane with the fewest in flight goes next, so a slow model cannot take every slot.
            lane = min(self._lanes, key=lambda name: (self._in_flight[name], -len(self._lanes[name])))
            key = self._lanes[lane].popleft()
            if not self._lanes[lane]:
                del self._lanes[lane]
            self._in_flight[lane] += 1
            try:
                if grading := await self._answer(key):
                    await self._backlog.acquire()
                    self._tasks.create_task(self._grade(grading))
            except (FatalError, InputError) as error:
                self._stop(error)
            finally:
                self._in_flight[lane] -= 1
            if not len(self._lanes.get(lane, ())) % 64:
                await asyncio.sleep(0)  # trials that never wait must still let progress and Ctrl-C through

    async def _grade(self, grading: Grading) -> None:
        try:
            async with self._grading:
                await grading()
        except (FatalError, InputError) as error:
            self._stop(error)
        finally:
            self._backlog.release()

    def _stop(self, error: Exception) -> None:
        if self._stopped is None or isinstance(self._stopped, BudgetReached):
            self._stopped = error
            if not isinstance(error, BudgetReached):
                self._grace.reschedule(asyncio.get_running_loop().time() + GRACE_S)
