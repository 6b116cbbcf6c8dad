"""What happens when a call fails: it is tried again, it is lost, or it stops the run.

After a fatal error, waiting calls fail at once. Calls in flight are paid for, so they may finish.
"""

import asyncio
import math
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

from evalrunner.errors import BudgetReached, FatalError, Problem
from evalrunner.llm.calls import CallFailed
from evalrunner.store import SECRETS

T = TypeVar("T")

FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 30.0
LONGEST_RETRY_AFTER_S = 600.0


class Transient(Exception):
    """A temporary failure. A `free` one uses up no retry, so the code that raises it must limit how often it does."""

    def __init__(self, message: str, retry_after: float | None = None, *, free: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.free = free


class TimedOut(Transient):
    pass


class Retries:
    """Counts the attempts at one call, and waits between them."""

    def __init__(self, allowed: int) -> None:
        self._left = allowed
        self.attempts = 1

    async def wait_after(self, failure: Transient) -> None:
        """Raises CallFailed if no retry is left."""
        if not failure.free:
            self._left -= 1
        if self._left < 0 or (failure.retry_after or 0) > LONGEST_RETRY_AFTER_S:
            tried = f" (after {self.attempts} attempts)" if self.attempts > 1 else ""
            raise CallFailed(f"{failure}{tried}") from failure
        await asyncio.sleep(backoff(self.attempts, failure.retry_after))
        self.attempts += 1


async def with_retries(attempt: Callable[[], Awaitable[T]], *, retries: int, timeout_s: float | None) -> tuple[T, int]:
    """The first result of `attempt`, and how many attempts it took. Raises CallFailed when the retries run out."""
    tries = Retries(retries)
    try:
        while True:
            try:
                return await within(timeout_s, attempt()), tries.attempts
            except Transient as failure:
                await tries.wait_after(failure)
    except CallFailed as failure:
        failure.attempts = tries.attempts
        raise


async def within(timeout_s: float | None, work: Awaitable[T]) -> T:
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


# An error inside a stream or a batch has no status of its own. The last five are Bedrock's.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
    "validationException": 400,
    "accessDeniedException": 403,
    "modelTimeoutException": 408,
    "throttlingException": 429,
    "serviceUnavailableException": 503,
}
_NO_CREDIT = re.compile(
    r"spend_limit_reached|insufficient_quota|billing_hard_limit|You have reached your specified"
    r"|credit balance is too low"
)
_NO_ACCESS = re.compile(
    r"organization_on_hold|cmek_key_disabled|inference_geo_required"
)  # 400s that every call would get
_NO_MODEL = re.compile(r"model_not_found|model identifier is invalid|is not a valid model ID")
_NEVER_FITS = "Request too large for"  # OpenAI's 429 for one request above the limit for a whole minute


class RateLimited(Transient):
    pass


class Unreachable(Transient):
    """No connection could be made."""


class Dropped(Transient):
    """The connection closed before any reply, as one that was kept alive too long does."""


class Rejected(CallFailed):
    """The server will not take this request as it is."""


class NotFound(FatalError):
    pass


def failure_of(body: Any, who: str, status: int | None = None, headers: Mapping[str, str] | None = None) -> Exception:
    """The exception for an error that the server `who` reported."""
    headers = headers or {}
    kind, code, text = _read(body)
    status = status or _STATUS_OF_TYPE.get(kind) or (int(code) if re.fullmatch(r"[45]\d\d", code) else 500)
    said = SECRETS.hide(f"{who} answered {f'{status} {kind}'.strip()}: {text}")[:1000]
    clues = f"{kind} {code} {text}"

    if status == 402 or (status in (400, 429) and _NO_CREDIT.search(clues)) or kind == "insufficient_quota":
        return FatalError(str(Problem("", said, "add credit or raise the account's spend limit, then resume")))
    if status in (401, 403):
        fix = "check the API key (api_key_env names its variable) and that it may use this model, then resume"
        return FatalError(str(Problem("", said, fix)))
    if status == 400 and _NO_ACCESS.search(code):
        return FatalError(str(Problem("", said, "see to the account's settings, then resume")))
    if status in (404, 405) or 300 <= status < 400 or (status == 400 and _NO_MODEL.search(clues)):
        return NotFound(str(Problem("", said, "check the model's name and the base URL")))
    if status == 429 and _NEVER_FITS not in text:
        return RateLimited(said, retry_after(headers))
    may_pass = status in (408, 409) or status >= 500
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), may_pass):
        return Transient(said, retry_after(headers))
    return Rejected(said)


def _read(body: Any) -> tuple[str, str, str]:
    """An error's type, code and message, from the shapes that servers give it."""
    while isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return "", "", " ".join(str(body or "no reason was given").split())
    details = body.get("details")
    code = (details.get("error_code") if isinstance(details, dict) else None) or body.get("code")
    return str(body.get("type") or ""), str(code or ""), str(body.get("message") or body)


def connection_failure(error: BaseException, who: str) -> Transient:
    """The exception for an SDK's connection error, told by what lies beneath it."""
    import aiohttp

    never_connected = aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL
    closed = aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError
    while error.__cause__ and not isinstance(error, aiohttp.ClientError):
        error = error.__cause__
    reason = SECRETS.hide(str(getattr(error, "os_error", error)) or type(error).__name__)
    if isinstance(error, never_connected):
        return Unreachable(f"cannot connect to {who}: {reason}")
    kind = Dropped if isinstance(error, closed) else Transient
    return kind(f"the connection to {who} broke: {reason}")


class FatalStop:
    """Passes the first fatal error to every call that is waiting."""

    def __init__(self) -> None:
        self._error: FatalError | None = None
        self._waiting: dict[object, asyncio.Timeout] = {}  # by task. A timeout is asyncio's way to interrupt a scope

    @asynccontextmanager
    async def guard(self) -> AsyncIterator[None]:
        self._check()
        task = asyncio.current_task()
        try:
            async with asyncio.timeout(None) as self._waiting[task]:
                yield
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
