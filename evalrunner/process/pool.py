"""The workers of one module. There is one to begin with, and more only while calls are waiting on slow calls."""

import asyncio
import os
import sys
import time
from collections import deque
from collections.abc import Coroutine
from typing import Any

from evalrunner.process.child import ProcessError
from evalrunner.process.worker import Launch, Worker
from evalrunner.records import Json

_REVIEW_S = 0.05  # about what it costs to start a worker
_STARTING_AT_ONCE = max(8, 2 * (os.cpu_count() or 1))  # more would only slow each other's imports


class Pool:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._ready: set[Worker] = set()
        self._idle: list[Worker] = []
        self._waiting: deque[asyncio.Future[Worker]] = deque()
        self._starting: set[asyncio.Task[None]] = set()
        self._stopping: set[asyncio.Task[None]] = set()
        self._target = 1
        self._ceiling = sys.maxsize
        self._timer: asyncio.TimerHandle | None = None
        self._answers = 0  # since the last review
        self._busy_s = 0.0

    async def ask(self, request: Json, timeout_s: float) -> Json:
        worker = await self._acquire()
        started = time.perf_counter()
        try:
            answer = await worker.ask(request, timeout_s)
            self._busy_s += answer.get("seconds", 0)
            return answer
        except ProcessError:
            self._busy_s += time.perf_counter() - started  # an error does not say how long the function took
            raise
        finally:
            self._answers += 1
            self._release(worker)

    async def close(self) -> None:
        self._target = 0
        if self._timer:
            self._timer.cancel()
        for turn in self._waiting:
            turn.cancel()
        for task in self._starting:
            task.cancel()
        await asyncio.gather(*self._starting, return_exceptions=True)
        await asyncio.gather(*self._stopping, *(worker.stop() for worker in self._ready))

    async def _acquire(self) -> Worker:
        while self._idle:
            if (worker := self._idle.pop()).usable:
                return worker
            self._release(worker)
        turn: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._grow()
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.done() and not turn.exception():
                self._release(turn.result())
            raise

    def _release(self, worker: Worker) -> None:
        if not worker.usable:
            self._ready.discard(worker)
            _spawn(worker.stop(), self._stopping)
            self._grow()
        elif turn := self._next_turn():
            turn.set_result(worker)
        else:
            self._idle.append(worker)

    def _next_turn(self) -> asyncio.Future[Worker] | None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).cancelled():
                return turn
        return None

    def _grow(self) -> None:
        room = min(self._target, self._ceiling) - len(self._ready)
        wanted = min(room, len(self._waiting), _STARTING_AT_ONCE)
        for _ in range(wanted - len(self._starting)):
            _spawn(self._start_worker(), self._starting).add_done_callback(lambda _: self._grow())
        if self._target and self._ready and self._waiting and not self._timer:
            self._answers, self._busy_s = 0, 0.0
            self._timer = asyncio.get_running_loop().call_later(_REVIEW_S, self._review_soon)

    def _review_soon(self) -> None:
        # If it was our own loop that stalled, answers have just come in, and must be counted first.
        self._timer = asyncio.get_running_loop().call_later(0.005, self._review)

    def _review(self) -> None:
        """Raise the target if the wait is the function's doing, and not the cost of calling it."""
        self._timer = None
        if self._ready and not self._answers:
            self._target = max(self._target, len(self._ready) + len(self._waiting))
        elif self._busy_s > _REVIEW_S * len(self._ready) / 2:
            self._target = max(self._target, 4 * len(self._ready))
        else:  # whatever was slow, such as a first call, is over
            self._target = max(1, len(self._ready))
        self._grow()

    async def _start_worker(self) -> None:
        worker = Worker()
        try:
            await worker.start(self._launch)
        except ProcessError as error:
            self._refuse(error)
        else:
            self._ready.add(worker)
            self._release(worker)
        finally:
            if worker not in self._ready:
                await worker.stop()

    def _refuse(self, error: ProcessError) -> None:
        if self._ready:  # a module that takes a port or a lock loads only once: make do with what there is
            self._ceiling = len(self._ready)
            return
        self._target = min(self._target, 1)
        if len(self._starting) == 1 and (turn := self._next_turn()):
            turn.set_exception(ProcessError(f"cannot import {self._launch.module}: {error}"))


def _spawn(work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task
