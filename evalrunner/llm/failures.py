"""What happens when a call fails, which depends on who the failure affects.

Every call: a `FatalError` stops the run. This case: `Rejected` is an error, and `Filtered` a refusal. This moment:
a `Transient` is tried again. `failure_of` decides for our own calls, for batches and for the relay.

After a fatal error, waiting calls fail at once. Calls in flight are paid for, so they may finish.
"""

import asyncio
import json
import math
import random
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from evalrunner.errors import BudgetReached, FatalError, Problem
from evalrunner.llm.calls import CallFailed
from evalrunner.llm.waits import waiting_for
from evalrunner.records import Json
from evalrunner.store import SECRETS
from evalrunner.time_limits import Interruptible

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
        self._first_failed_at = 0.0
        self.attempts = 1

    async def wait_after(self, failure: Transient) -> None:
        """Raises CallFailed if no retry is left."""
        if not failure.free:
            self._left -= 1
        if self._left < 0 or (failure.retry_after or 0) > LONGEST_RETRY_AFTER_S:
            tried = f" (after {self.attempts} attempts)" if self.attempts > 1 else ""
            raise CallFailed(f"{failure}{tried}") from failure
        self._first_failed_at = self._first_failed_at or time.monotonic()
        with waiting_for("to try again", str(failure)[:300], since=self._first_failed_at):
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


_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h)")


def duration_s(text: str) -> float:
    """As OpenAI and Groq write one: 7m12.5s."""
    return sum(float(number) * _UNITS_S[unit] for number, unit in _DURATION.findall(text))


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
    r"|[Cc]redit balance is too low"
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|pass a valid API key|API key expired|Incorrect API key")  # with 400
_NO_ACCESS = re.compile(
    r"organization_on_hold|cmek_key_disabled|inference_geo_required"
    r"|organization must be verified|must have data retention enabled|data retention mode .{1,40} is not available"
)
_FILTER_CODE = re.compile(r"content_filter|content_policy_violation|ResponsibleAIPolicyViolation")
_FILTER_TEXT = re.compile(
    r"Your input was flagged|prompt was flagged|blocked by content filtering policy|PROHIBITED_CONTENT"
    r"|Request blocked: prompt injection"
)
_PER_DAY = re.compile(r"per[ -]day|PerDay")
_TRY_AGAIN = re.compile(r"[Tt]ry again in ([\d.hms]+)")
_RETRY_IN = re.compile(r"[Rr]etry in ([\d.hms]+)")  # Gemini's. It names seconds even when the day's quota is spent
_SHORT_WAIT_S = 60.0  # a daily limit that refills this soon still lets a run go on
_CODE_NAMES = ("code", "error_code", "error_type", "reason", "quotaId")
_NO_MODEL = re.compile(r"model_not_found|model identifier is invalid|is not a valid model ID|on-demand throughput")
_BAD_REQUEST_CODE = re.compile(r"invalid|image|policy|mismatch|context_length")
_NEVER_FITS = "Request too large for"  # OpenAI's 429 for one request above the limit for a whole minute


class RateLimited(Transient):
    pass


class Unreachable(Transient):
    """No connection could be made."""


class Dropped(Transient):
    """The connection closed before any reply, as one that was kept alive too long does."""


class Rejected(CallFailed):
    """The server will not take this request as it is."""


class Filtered(Rejected):
    """A content filter stopped the request or its reply."""

    def as_refusal(self, usage: Json | None = None) -> Json:
        """The reply that stands for it. `usage` is that of a reply which had begun."""
        counts = usage or {"input_tokens": 0, "output_tokens": 0}
        return {"content": [], "stop_reason": "refusal", "usage": counts}


class NotFound(FatalError):
    pass


def failure_of(body: Any, who: str, status: int | None = None, headers: Mapping[str, str] | None = None) -> Exception:
    """The exception for an error that the server `who` reported."""
    headers = headers or {}
    kind, code, text = _read(body)
    status = status or _STATUS_OF_TYPE.get(kind) or _status_in(code)
    said = SECRETS.hide(f"{who} answered {f'{status} {kind}'.strip()}: {text}")[:1000]
    clues = f"{kind} {code} {text}"

    if status in (400, 403) and (_FILTER_CODE.search(code) or _FILTER_TEXT.search(text)):
        return Filtered(said)
    if fix := _fix_for_account(status, clues):
        return FatalError(str(Problem("", said, fix)))
    if status in (404, 405) or 300 <= status < 400 or (status == 400 and _NO_MODEL.search(clues)):
        return NotFound(str(Problem("", said, "check the model's name and the base URL")))
    if status == 429 and _NEVER_FITS not in text:
        return _rate_limit(said, clues, retry_after(headers))
    may_pass = status in (408, 409) or status >= 500
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), may_pass):
        return Transient(said, retry_after(headers))
    return Rejected(said)


def _status_in(codes: str) -> int:
    if found := re.match(r"[45]\d\d\b", codes):
        return int(found[0])
    if _FILTER_CODE.search(codes) or _BAD_REQUEST_CODE.search(codes):
        return 400
    return 429 if "rate_limit" in codes or "insufficient_quota" in codes else 500


def _fix_for_account(status: int, clues: str) -> str | None:
    """If the error is about the account, and so every call would get it."""
    if status == 402 or (status in (400, 429) and _NO_CREDIT.search(clues)) or clues.startswith("insufficient_quota"):
        return "add credit or raise the account's spend limit, then resume"
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(clues)):
        return "check the API key (api_key_env names its variable) and that it may use this model, then resume"
    if status == 400 and _NO_ACCESS.search(clues):
        return "change the account's settings, then resume"
    return None


def _rate_limit(said: str, clues: str, wait_s: float | None) -> Exception:
    if wait_s is None and (stated := _TRY_AGAIN.search(clues)):
        wait_s = duration_s(stated[1]) or None
    if _PER_DAY.search(clues) and (wait_s is None or wait_s > _SHORT_WAIT_S):
        return FatalError(str(Problem("", said, "the quota per day is spent: raise it, or resume when it is reset")))
    if wait_s is None and (stated := _RETRY_IN.search(clues)):
        wait_s = duration_s(stated[1]) or None
    return RateLimited(said, wait_s)


def _read(body: Any) -> tuple[str, str, str]:
    """An error's type, codes and message, from the shapes that servers give it."""
    if isinstance(body, str) and body.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    if isinstance(body, list) and body:  # Gemini's
        body = body[0]
    while isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return "", "", " ".join(str(body or "no reason was given").split())
    text = str(body.get("message") or body)
    if isinstance(metadata := body.get("metadata"), dict) and metadata.get("raw"):  # where OpenRouter puts the cause
        text = " ".join(f"{text}: {metadata['raw']}".split())
    return str(body.get("type") or ""), " ".join(_codes_in(body)), text


def _codes_in(value: Any, depth: int = 5) -> Iterator[str]:
    """Each server nests its most exact code in a place of its own."""
    if isinstance(value, dict):
        yield from (str(value[name]) for name in _CODE_NAMES if value.get(name))
        value = list(value.values())
    for inner in value if isinstance(value, list) and depth else ():
        yield from _codes_in(inner, depth - 1)


_REJECTION = re.compile(r"answered (400|415|422)\b.*")
_ABOUT_THE_CASE = re.compile(
    r"(?i)(?<!_tokens is )too (long|large|many)|context.(length|window|size)|messages|\binput\b(?! request)"
    r"|image|documents?\b|\bpdf|\bfile"
)
_ABOUT_A_SETTING = re.compile(
    r"(?i)unsupported (parameter|value)|(unknown|unrecognized) (parameter|request argument)"
    r"|extra inputs are not permitted|(does not|n't) support|not supported (with|for|on|by|in) "
)


def shared_rejection(error: str) -> str | None:
    """The rejection in a trial's error, without its ids and numbers, unless it is about what that trial sent."""
    found = _REJECTION.search(error)
    if not found or _ABOUT_THE_CASE.search(found[0]):
        return None
    return re.sub(r"\S*\d\S*", "", found[0])


def is_about_a_setting(rejection: str) -> bool:
    return bool(_ABOUT_A_SETTING.search(rejection))


def is_about_the_connection(error: str) -> bool:
    """Of a trial's error. The class names are aiohttp's, from an http app."""
    return bool(re.search(r"the connection to \S+ broke|[Cc]annot connect to |ServerDisconnected|ClientOSError", error))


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
        self._waiting: dict[object, Interruptible] = {}  # by task

    @contextmanager
    def guard(self) -> Iterator[None]:
        self._check()
        task = asyncio.current_task()
        try:
            with Interruptible() as self._waiting[task]:
                yield
        except TimeoutError:
            self._check()
            raise
        except FatalError as error:
            del self._waiting[task]
            if not self._error and not isinstance(error, BudgetReached):  # a budget may be raised again
                self._error = error
                for call in self._waiting.values():
                    call.interrupt()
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
