"""Runs many calls at once in one worker: async functions on its event loop, and others on threads.

A call whose result or latency cannot be trusted because of its neighbours is handed back, to run again elsewhere.
"""

from __future__ import annotations

import asyncio
import inspect
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .attribution import CURRENT, RUNNING, Job, pauses, working_on
from .blocking import Blocking, is_too_long, thread_time
from .calling import Functions, env_and_cwd, event_loop, result
from .overwriting import SharedData
from .protocol import BEAT_S

if TYPE_CHECKING:
    from .serve import Channel

_THREADS = 1024  # so that no call waits for a thread because of its neighbours
_CHECKING_S = 0.1  # for checking shared data after each step; later, that is done only as calls start and end


class SharedCalls:
    def __init__(self, functions: Functions, channel: Channel) -> None:
        self._functions, self._channel = functions, channel
        self._loop = event_loop()
        if not getattr(self._loop, "_default_executor", None):
            self._loop.set_default_executor(ThreadPoolExecutor(_THREADS))
        self._blocking = Blocking(self._loop, self._after_step)
        self._data: SharedData | None = None
        self._checking_s = 0.0
        self._jobs: dict[int, Job] = {}  # those that are not yet answered
        self._cannot_share = False
        self._pid, self._home = os.getpid(), os.getcwd()
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            with suppress(AttributeError):  # the user's code may have replaced it with anything
                if "write" not in vars(stream) and stream.fileno() in (1, 2):  # type: ignore[union-attr]
                    stream.write = self._to_own_log(stream.write)  # type: ignore[union-attr, method-assign]

    def serve(self, first: dict[str, Any]) -> dict[str, Any] | None:
        """Until a request comes that is not for sharing, which is returned."""
        following, ended = self._loop.create_future(), threading.Event()
        with env_and_cwd(first["env"], None):
            threading.Thread(target=self._read, args=(first, following), daemon=True).start()
            threading.Thread(target=self._watch, args=(ended,), daemon=True).start()
            while not following.done():
                with suppress(SystemExit, KeyboardInterrupt):  # a task's, which also reaches whatever awaits that task
                    self._loop.run_until_complete(following)
        ended.set()
        return following.result()  # type: ignore[no-any-return]

    def _read(self, request: dict[str, Any] | None, following: asyncio.Future[Any]) -> None:
        while request and ("cancel" in request or request.get("shared")):
            if "cancel" in request:
                self._abandon(request["cancel"])
            else:
                job = self._jobs[request["id"]] = Job(request)
                self._loop.call_soon_threadsafe(self._start, request, job)
            request = self._channel.read()
        self._loop.call_soon_threadsafe(following.set_result, request)

    def _start(self, request: dict[str, Any], job: Job) -> None:
        os.environ.update(request["env"])  # it is the same for all that run together
        self._data = (self._data or SharedData()) if request["is_wary"] else None
        self._check_data()
        CURRENT.set(job)  # for the task to inherit
        job.task = self._loop.create_task(self._run(request, job))

    async def _run(self, request: dict[str, Any], job: Job) -> None:
        answer: dict[str, Any] = {"again": True}
        if not (self._cannot_share or self._blocking.is_frequent or job.must_run_alone):
            answer, started, blocked_s = {}, time.perf_counter(), self._blocking.seconds
            with working_on(job):
                with self._channel.reporting(request, answer):
                    try:
                        await self._call(request, answer)
                    finally:
                        self._check_data()
                held_up_s = self._blocking.seconds - blocked_s - job.blocked_s
                if is_too_long(held_up_s, time.perf_counter() - started):
                    answer["again"] = True
                for seconds in pauses(job, request["timeout_s"], answer):
                    await asyncio.sleep(seconds)
            answer["unseen"] = job.unseen
            self._check_folder()
        if job.must_run_alone:
            self._hand_back(job.id, cannot_share=True)
        elif self._jobs.pop(job.id, None):
            self._channel.send(job.id, answer | {"cannot_share": self._cannot_share or self._blocking.is_frequent})

    async def _call(self, request: dict[str, Any], answer: dict[str, Any]) -> None:
        with self._functions.prepared(request, answer) as (function, call):
            started = time.perf_counter()
            value = call() if function.is_async else await asyncio.to_thread(call)
            value = await value if inspect.isawaitable(value) else value
            answer["seconds"] = time.perf_counter() - started
        answer.update(result(value))

    def _check_folder(self) -> None:
        """A function that changes the working folder has changed it for its neighbours."""
        with suppress(OSError):
            if os.getcwd() == self._home:
                return
        os.chdir(self._home)
        self._stop_sharing()

    def _after_step(self) -> None:
        if self._data and self._checking_s < _CHECKING_S:
            started_s = thread_time()
            self._check_data()
            self._checking_s += thread_time() - started_s

    def _check_data(self) -> None:
        if self._data and not self._cannot_share and self._data.was_overwritten() and len(RUNNING) > 1:
            self._stop_sharing()

    def _stop_sharing(self) -> None:
        self._cannot_share = True
        if len(self._jobs) > 1:
            for job in list(self._jobs.values()):
                job.must_run_alone = True

    def _watch(self, ended: threading.Event) -> None:
        """Shows that the process is alive, and frees the calls that wait for a stalled loop."""
        while not ended.wait(BEAT_S):
            holder = self._blocking.holder()
            self._channel.send(None, {"held_by": holder and holder.id})
            stalled = self._blocking.stalled()
            for job in list(self._jobs.values()):
                if job.must_run_alone or (stalled and job is not stalled.job):
                    self._hand_back(job.id, cannot_share=job.must_run_alone)

    def _hand_back(self, number: int, cannot_share: bool) -> None:
        if job := self._abandon(number):
            answer = {"again": True, "abandoned": True, "cannot_share": cannot_share, "unseen": job.unseen}
            self._channel.send(number, answer)

    def _abandon(self, number: int) -> Job | None:
        if job := self._jobs.pop(number, None):
            job.must_run_alone = True
            self._loop.call_soon_threadsafe(lambda: job.task.cancel())
        return job

    def _to_own_log(self, write: Callable[[str], int]) -> Callable[[str], int]:
        def write_to_log(text: str) -> int:
            job = CURRENT.get()
            if not (job and job.id in self._jobs and isinstance(text, str) and os.getpid() == self._pid):
                return write(text)
            for at in range(0, len(text), 2**20):
                self._channel.send(job.id, {"printed": text[at : at + 2**20]})
            return len(text)

        return write_to_log
