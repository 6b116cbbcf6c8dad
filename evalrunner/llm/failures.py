"""Which failures stop the run, which are tried again, and which cost one call."""

import re
from collections.abc import Mapping
from typing import Any

from evalrunner.errors import FatalError, Problem
from evalrunner.llm.calls import CallFailed
from evalrunner.llm.retry import Transient, retry_after
from evalrunner.store import SECRETS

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
