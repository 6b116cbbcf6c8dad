"""The workers of one module, and the spare workers that `--watch` starts ahead of the next run.

A spare has imported only installed SDKs. It reads the user's code when a run takes it, and it serves that run alone.

A call takes a whole worker, or shares one with other calls.
"""

import asyncio
import os
import sys
import time
from collections import defaultdict, deque
from collections.abc import Coroutine, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evalrunner.process.commands import ProcessError
from evalrunner.process.resources import has_spare_files, has_spare_memory
from evalrunner.process.worker import Launch, Worker
from evalrunner.records import Json
from evalrunner.time_limits import Stopwatch

_Kind = tuple[object, ...]
_WITH_AN_SDK = min(2, os.cpu_count() or 1)  # one works while the other waits for the relay


def _kind_of(launch: Launch) -> _Kind:
    """A switch of git branches may delete a folder and make it again. A spare would still be in the deleted one."""
    folder = launch.cwd.stat().st_ino if launch.cwd.is_dir() else None
    return launch.python, launch.module, launch.cwd, folder, *launch.env.items()


async def _preloaded(launch: Launch, sdks: list[str]) -> Worker:
    worker = Worker()
    try:
        await worker.preload(launch, sdks)
    except BaseException:
        await worker.stop()
        raise
    return worker


async def _discard(spare: asyncio.Task[Worker]) -> None:
    spare.cancel()
    (ended,) = await asyncio.gather(spare, return_exceptions=True)
    if isinstance(ended, Worker):
        await ended.stop()


class Spares:
    """Until `refill` is called it has none, and starts each worker from nothing."""

    def __init__(self) -> None:
        self._wanted: dict[_Kind, Launch] = {}  # what was started since the last refill
        self._sdks: dict[_Kind, list[str]] = {}  # those of the last import that worked
        self._ready: dict[_Kind, list[asyncio.Task[Worker]]] = defaultdict(list)
        self._cannot_preload: set[_Kind] = set()

    def count_with_sdks(self, launch: Launch) -> int:
        kind = _kind_of(launch)
        return len(self._ready[kind]) if self._sdks.get(kind) else 0

    async def start_worker(self, launch: Launch) -> Worker:
        """With the user's module imported. Raises ProcessError if that fails."""
        kind, spare = _kind_of(launch), None
        self._wanted[kind] = launch
        if self._ready[kind] and kind not in self._cannot_preload:
            with suppress(ProcessError):
                spare = await self._ready[kind].pop(0)
        worker = spare if spare and spare.usable else Worker()
        try:
            if spare and worker is not spare:
                await spare.stop()
            answer = await worker.start(launch)
        except BaseException:
            await worker.stop()
            raise
        self._sdks[kind] = answer["sdks"]
        if not answer["is_misled"]:
            return worker
        self._cannot_preload.add(kind)
        await worker.stop()
        return await self.start_worker(launch)

    async def refill(self) -> None:
        """Starts some for each module that the last run loaded. A run that loaded none leaves them as they are."""
        if not self._wanted:
            return
        wanted, self._wanted = self._wanted, {}
        kinds = wanted.keys() - self._cannot_preload
        for kind in self._ready.keys() - kinds:
            await asyncio.gather(*map(_discard, self._ready.pop(kind)))
        for kind in kinds:
            sdks, ready = self._sdks.get(kind, []), self._ready[kind]
            while len(ready) < (_WITH_AN_SDK if sdks else 1):
                ready.append(asyncio.create_task(_preloaded(wanted[kind], sdks)))

    async def close(self) -> None:
        await asyncio.gather(*(_discard(spare) for ready in self._ready.values() for spare in ready))


_REVIEW_S = 0.05  # about what it costs to start a worker
_REPLAY_REVIEW_S, _LONGEST_REPLAY_S = 0.3, 0.05  # longer than an SDK's first call, and than its later ones
_STARTING_AT_ONCE = max(8, 2 * (os.cpu_count() or 1))  # more would only slow each other's imports


@dataclass
class SharedWorker:
    """A worker, and the number of calls that share it."""

    worker: asyncio.Task[Worker]
    calls: int = 0

    @property
    def is_open(self) -> bool:
        task = self.worker
        return not task.done() or (not task.cancelled() and not task.exception() and task.result().usable)


class Pool:
    def __init__(self, launch: Launch, spares: Spares) -> None:
        self._launch, self._spares = launch, spares
        warm = spares.count_with_sdks(launch)
        self._may_replay = warm > 0  # then the warm workers beat many that must import an SDK
        self._review_s = _REPLAY_REVIEW_S if self._may_replay else _REVIEW_S
        self._ready: set[Worker] = set()
        self._idle: list[Worker] = []
        self._waiting: deque[asyncio.Future[Worker]] = deque()
        self._shared: dict[Hashable, SharedWorker] = {}
        self._starting: set[asyncio.Task[None]] = set()
        self._stopping: set[asyncio.Task[None]] = set()
        self._target = max(1, warm)  # how many workers are wanted
        self._ceiling = sys.maxsize  # how many can be started
        self._timer: asyncio.TimerHandle | None = None
        self._answers = 0  # since the last review
        self._busy_s = 0.0

    async def ask(self, request: Json, timeout_s: float, pauses: Stopwatch | None = None) -> Json:
        worker = await self._acquire()
        started, answer = time.perf_counter(), dict[str, Any]()
        try:
            answer = await worker.ask(request, timeout_s, pauses)
        finally:
            self._busy_s += answer.get("seconds", time.perf_counter() - started)  # an error does not say
            self._answers += 1
            self._release(worker)
        await asyncio.sleep(0)  # the next call is sent first, so the worker is busy while this answer is stored
        return answer

    async def ask_together(self, group: Hashable, request: Json, timeout_s: float, pauses: Stopwatch | None) -> Json:
        """Calls of one `group` share a worker."""
        if not ((shared := self._shared.get(group)) and shared.is_open):
            shared = self._shared[group] = SharedWorker(asyncio.create_task(self._acquire()))
        shared.calls += 1
        try:
            worker = shared.worker.result() if shared.worker.done() else await asyncio.shield(shared.worker)
            return await worker.ask(request | {"shared": True}, timeout_s, pauses) | {"worker": worker}
        finally:
            shared.calls -= 1
            if not shared.calls:
                if self._shared.get(group) is shared:
                    del self._shared[group]
                if not shared.worker.cancel() and not shared.worker.cancelled() and not shared.worker.exception():
                    self._release(shared.worker.result())

    async def close(self) -> None:
        self._target = 0
        if self._timer:
            self._timer.cancel()
        for waiter in self._waiting:
            waiter.cancel()
        for task in self._starting:
            task.cancel()
        await asyncio.gather(*self._starting, return_exceptions=True)
        await asyncio.gather(*self._stopping, *(worker.stop() for worker in self._ready))

    async def _acquire(self) -> Worker:
        while self._idle:
            if (worker := self._idle.pop()).usable:
                return worker
            self._release(worker)
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
        self._grow()
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and waiter.done() and not waiter.exception():
                self._release(waiter.result())
            raise

    def _release(self, worker: Worker) -> None:
        if not worker.usable:
            self._ready.discard(worker)
            _spawn(worker.stop(), self._stopping)
            self._grow()
        elif waiter := self._next_waiter():
            waiter.set_result(worker)
        else:
            self._idle.append(worker)

    def _next_waiter(self) -> asyncio.Future[Worker] | None:
        while self._waiting:
            if not (waiter := self._waiting.popleft()).cancelled():
                return waiter
        return None

    def _grow(self) -> None:
        room = min(self._target, self._ceiling) - len(self._ready)
        wanted = min(room, len(self._waiting), _STARTING_AT_ONCE)
        if wanted > len(self._starting) and self._ready and not (has_spare_memory() and has_spare_files()):
            wanted = 0
        for _ in range(wanted - len(self._starting)):
            _spawn(self._start_worker(), self._starting).add_done_callback(lambda _: self._grow())
        if self._target and self._ready and self._waiting and not self._timer:
            self._answers, self._busy_s = 0, 0.0
            self._timer = asyncio.get_running_loop().call_later(self._review_s, self._review_soon)

    def _review_soon(self) -> None:
        # If it was our own loop that stalled, answers have just come in, and must be counted first.
        self._timer = asyncio.get_running_loop().call_later(0.005, self._review)

    def _review(self) -> None:
        """Raises the target if calls wait because the function is slow, and not because of the cost of calling it."""
        self._timer = None
        is_replaying = self._may_replay and self._busy_s < _LONGEST_REPLAY_S * self._answers
        if self._ready and not self._answers:
            self._target = max(self._target, len(self._ready) + len(self._waiting))
        elif not is_replaying and self._busy_s > self._review_s * len(self._ready) / 2:
            self._target = max(self._target, 4 * len(self._ready))
        else:  # whatever was slow, such as a first call, is over
            self._target = max(1, len(self._ready))
        self._grow()

    async def _start_worker(self) -> None:
        try:
            worker = await self._spares.start_worker(self._launch)
        except ProcessError as error:
            self._start_failed(error)
        else:
            self._ready.add(worker)
            self._release(worker)

    def _start_failed(self, error: ProcessError) -> None:
        if self._ready:  # a module that takes a port or a lock loads only once, so start no more workers
            self._ceiling = len(self._ready)
            return
        self._target = min(self._target, 1)
        if len(self._starting) == 1 and (waiter := self._next_waiter()):
            waiter.set_exception(ProcessError(f"cannot import {self._launch.module}: {error}"))


def _spawn(work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task
