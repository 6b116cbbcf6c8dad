"""Runs a coroutine from ordinary code, also where an event loop is already running, as in a notebook."""

import asyncio
import contextvars
import sys
from collections.abc import Awaitable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Blocks until `work` ends. Ctrl-C cancels it, waits for it to clean up, and then raises KeyboardInterrupt."""
    return _in_a_thread(work) if _is_loop_running() else asyncio.run(work)


async def all_to_their_end(works: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but the first error is raised only when all have ended: the others may be paid for."""
    results: list[T] = []
    for result in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def let_others_catch_up() -> None:
    """Lets every other task that is ready take one step.

    A processor is much faster when it runs one step for many trials in a row, since that step's code stays in its
    caches. So a busy run is about a tenth faster when each trial pauses between its longest steps.
    """
    await asyncio.sleep(0)


def wait_for_children_without_threads() -> None:
    """Python 3.11 starts a thread for each child process, which makes a quick command a fifth slower.

    This does what later versions do on Linux. It holds for the whole process, so only the command line calls it.
    """
    if sys.platform != "linux" or sys.version_info >= (3, 12):
        return

    class Watcher(asyncio.ThreadedChildWatcher):
        def add_child_handler(self, pid: int, callback: Any, *args: Any) -> None:  # type: ignore[override]
            loop, watcher = asyncio.get_running_loop(), asyncio.PidfdChildWatcher()
            watcher.attach_loop(loop)  # it serves only one, and another thread may have its own
            try:
                watcher.add_child_handler(pid, callback, *args)
            except (AttributeError, OSError):  # an old system, or no file is left
                super().add_child_handler(pid, callback, *args)

    asyncio.set_child_watcher(Watcher())


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _in_a_thread(work: Coroutine[Any, Any, T]) -> T:
    """A thread can run only one loop, and the caller's is busy with the caller."""
    started: Future[asyncio.Task[Any] | None] = Future()

    async def main() -> T:
        started.set_result(asyncio.current_task())
        return await work

    with ThreadPoolExecutor(1) as thread:  # leaving this block waits for the thread
        ended = thread.submit(contextvars.copy_context().run, asyncio.run, main())
        try:
            return ended.result()
        except KeyboardInterrupt:
            task = started.result()
            assert task
            with suppress(RuntimeError):  # the work has just ended, and its loop is closed
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
