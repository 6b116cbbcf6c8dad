"""Waits for the tasks and threads that a function leaves running, so that their model calls count for its trial."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from .attribution import Job

_POLL_S = 0.02
_FIRST_CALL_S = 2.0  # for the work to make a model call
_NEXT_CALL_S = 15.0  # for it to end, or to make another
_LONGEST_S = 60.0

# By kind: work that was waited for in vain, such as a heartbeat. While it runs, no more of its kind is waited for.
_endless: dict[object, Any] = {}


def _is_running(work: Any) -> bool:
    """Of a task, a future or a thread."""
    return bool(work.is_alive() if hasattr(work, "is_alive") else not work.done())


def _left_running(job: Job) -> list[Any]:
    endless = {kind for kind, work in _endless.items() if _is_running(work)}
    running = (work for work in list(job.started) if work is not job.task and _is_running(work))
    return [work for work in running if job.started[work] not in endless]


def pauses(job: Job, timeout_s: float, answer: dict[str, Any]) -> Iterator[float]:
    """Call it when the function has ended, and sleep for each time that it gives."""
    if not (job.last_call_at and _left_running(job)):
        return
    answer["returned_at"], returned_at = time.time(), time.monotonic()
    latest = returned_at + min(_LONGEST_S, (job.began_at + timeout_s - returned_at) / 2)
    busy_at = returned_at  # when work that calls a model was last seen running
    while (left := _left_running(job)) and not job.must_run_alone:
        callers = [work for work in left if job.called_at.get(work, 0.0) > returned_at]
        if callers:
            busy_at = time.monotonic()
        until = job.last_call_at + _NEXT_CALL_S if callers else busy_at + _FIRST_CALL_S
        if time.monotonic() < min(until, latest):
            yield _POLL_S
            continue
        _endless.update((job.started[work], work) for work in left if work not in callers)
        if callers and job.last_call_had_company:  # work that never ends may have made these calls for other trials
            job.unseen += 1
        return
