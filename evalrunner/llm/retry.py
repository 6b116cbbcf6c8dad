"""The one retry loop."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from evalrunner.llm.calls import CallFailed

T = TypeVar("T")

FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 30.0
LONGEST_RETRY_AFTER_S = 600.0


class Transient(Exception):
    """A failure that may pass. A `free` one uses up no retry, so whoever raises it must bound how often."""

    def __init__(self, message: str, retry_after: float | None = None, *, free: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.free = free


class TimedOut(Transient):
    pass


async def with_retries(attempt: Callable[[], Awaitable[T]], *, retries: int, timeout_s: float | None) -> tuple[T, int]:
    """The first result of `attempt`, and how many attempts it took. Raises CallFailed when the retries run out."""
    attempts = 0
    while True:
        attempts += 1
        try:
            return await (attempt() if timeout_s is None else within(timeout_s, attempt())), attempts
        except CallFailed as failure:
            failure.attempts = attempts
            raise
        except Transient as failure:
            retries -= not failure.free
            if retries < 0 or (failure.retry_after or 0) > LONGEST_RETRY_AFTER_S:
                tried = f" (after {attempts} attempts)" if attempts > 1 else ""
                raise CallFailed(f"{failure}{tried}", attempts=attempts) from failure
            wait_s = backoff(attempts, failure.retry_after)
        await asyncio.sleep(wait_s)


async def within(timeout_s: float, work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(timeout_s):
            return await work
    except TimeoutError:
        raise TimedOut(f"timed out after {timeout_s:g} s") from None


def backoff(attempts: int, asked_s: float | None = None) -> float:
    """What the server asked for, or else a doubling wait. Jitter keeps calls that failed together apart."""
    if asked_s is not None:
        return asked_s * random.uniform(1, 1.25)
    return min(FIRST_WAIT_S * 2.0 ** min(attempts - 1, 16), LONGEST_WAIT_S) * random.uniform(0.5, 1)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks us to wait, given as milliseconds, seconds or a date."""
    from email.utils import parsedate_to_datetime

    for name, unit_s in ("retry-after-ms", 0.001), ("retry-after", 1.0):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit_s):
                return max(seconds, 0.0)
    with suppress(KeyError, ValueError, OverflowError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0.0)
    return None
