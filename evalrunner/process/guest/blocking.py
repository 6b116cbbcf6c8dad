"""Finds out when the user's code blocks a shared event loop, by timing each of the loop's steps.

A step may be slow through no fault of its own: it imports a module, collects garbage, starts a thread, or waits for the
interpreter's lock or for a busy machine. None of these counts.
"""

from __future__ import annotations

import asyncio
import gc
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .attribution import CURRENT, Job
from .protocol import BEAT_S

_LONG_WAIT_S = 0.01  # a step that sleeps for this long blocks the loop
_LONG_WORK_S = 0.1  # and so does one that computes for this long
_TOLERATED = 0.2  # the share of a call's time, or of the loop's, that blocking may take
_STALL_S = 1
_EXCUSED_STALL_S = 30
_SLOWEST_MACHINE = 30  # on a busy machine, work takes at most this many times its processor time

thread_time = getattr(time, "thread_time", time.process_time)  # not every Python on macOS has it


class Step(NamedTuple):
    """One step of the event loop, with the clocks and counts at its start."""

    job: Job | None
    at: float
    own_cpu_s: float
    all_cpu_s: float
    sleeps: float
    modules: int
    threads: int


def is_too_long(held_up_s: float, whole_s: float) -> bool:
    return held_up_s > max(_LONG_WORK_S, _TOLERATED * whole_s)


def _sleeps() -> float:
    """It does not grow while a busy machine merely keeps this thread waiting. Only Linux counts that."""
    if sys.platform != "linux":
        return time.perf_counter()
    import resource

    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


class Blocking:
    def __init__(self, loop: asyncio.AbstractEventLoop, after_step: Callable[[], None]) -> None:
        self.seconds = 0.0
        self._count, self._since, self._collecting_s = 0, time.perf_counter(), 0.0
        self._step: Step | None = None
        self._clock = time.pthread_getcpuclockid(threading.get_ident()) if sys.platform == "linux" else None
        run = asyncio.Handle._run

        def run_timed(handle: Any) -> None:
            if handle._loop is not loop or self._step:
                return run(handle)
            clocks = time.perf_counter(), thread_time(), time.process_time(), _sleeps()
            step = Step(handle._context.get(CURRENT), *clocks, len(sys.modules), threading.active_count())
            self._step, self._collecting_s = step, 0.0
            try:
                return run(handle)
            finally:
                self._step, seconds = None, time.perf_counter() - step.at
                if seconds > _LONG_WAIT_S and self._has_blocked(step, seconds):
                    self.seconds += seconds
                    self._count += 1
                    if step.job:
                        step.job.blocked_s += seconds
                if step.job:
                    after_step()

        asyncio.Handle._run = run_timed  # type: ignore[method-assign, assignment]
        gc.callbacks.append(self._time_collection)

    @property
    def is_frequent(self) -> bool:
        return self._count >= 3 and self.seconds > _TOLERATED * max(_STALL_S, time.perf_counter() - self._since)

    def holder(self) -> Job | None:
        """The job that has the loop, if it has had it for long, whatever the cause."""
        step = self._step
        return step.job if step and time.perf_counter() - step.at > BEAT_S else None

    def stalled(self) -> Step | None:
        """The step that has held the loop for too long, as another thread sees it."""
        if not (step := self._step):
            return None
        seconds = time.perf_counter() - step.at
        is_excused = step.modules != len(sys.modules)
        if self._clock is not None:
            cpu_s = time.clock_gettime(self._clock) - step.own_cpu_s
            is_only_slow = seconds / _SLOWEST_MACHINE < cpu_s < _STALL_S
            is_excused |= is_only_slow or _waited_for_threads(step, cpu_s, seconds)
        return step if seconds > (_EXCUSED_STALL_S if is_excused else _STALL_S) else None

    def _has_blocked(self, step: Step, seconds: float) -> bool:
        cpu_s = thread_time() - step.own_cpu_s
        if step.modules != len(sys.modules):
            return False
        if cpu_s - self._collecting_s > _LONG_WORK_S:
            return True
        idle_s = seconds - cpu_s
        if self._collecting_s > _LONG_WAIT_S or (threading.active_count() > step.threads and idle_s < _LONG_WORK_S):
            return False
        return idle_s > _LONG_WAIT_S and _sleeps() > step.sleeps and not _waited_for_threads(step, cpu_s, idle_s)

    def _time_collection(self, phase: str, _: object) -> None:
        self._collecting_s += time.perf_counter() * (1 if phase == "stop" else -1)


def _waited_for_threads(step: Step, own_cpu_s: float, delay_s: float) -> bool:
    """Whether other threads have computed enough to explain the delay."""
    return (time.process_time() - step.all_cpu_s - own_cpu_s) * _SLOWEST_MACHINE > delay_s
