"""Whether an exception is the app's own fault, or shows that something outside the app failed.

The app's libraries are not ours to import, so their exceptions are known by name and by HTTP status.
"""

from __future__ import annotations

import errno
import re
import sys
from collections.abc import Iterator

from .protocol import EXIT_UNAVAILABLE

_OUTSIDE_STATUSES = {401, 402, 403, 407, 408, 429, *range(500, 600)}
_OUTSIDE_ERRNOS = {
    getattr(errno, name, -1)
    for name in ("ENOSPC", "EDQUOT", "EROFS", "EIO", "EMFILE", "ENFILE", "ENETDOWN", "ENETUNREACH", "EHOSTUNREACH")
}
_OUTSIDE_CLASS = re.compile(
    r"(Connect(ion|or)?(Closed|Failure|Lost|Refused|Reset)?|Disconnected|Network|Proxy|SSL|RemoteProtocol"
    r"|ChunkedEncoding|IncompleteRead|ClientPayload|Time[oO]ut(Expired)?|TimedOut|DeadlineExceeded"
    r"|Authentication|Unauthenticated|Credentials?|RateLimit(ed|Exceeded)?|Throttling|TooManyRequests"
    r"|ResourceExhausted|Overloaded|ServiceUnavailable)(Error|Exception)?$|^(gaierror|herror|timeout)$"
)
# These libraries use one class for faults of both kinds, so only the message tells them apart.
_OUTSIDE_MESSAGE = re.compile(
    r"(?i)credit balance|insufficient_quota|overloaded|rate.limit|api_error|server_error|api.key|credentials"
    r"|disk is full|disk I/O|database is locked"
    r"|connection (to server|refused|failed|is closed)|could not connect|can't connect"
    r"|StatusCode\.(UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|UNAUTHENTICATED)"
)
_VAGUE_LIBRARIES = {"anthropic", "openai", "litellm", "google", "grpc", "sqlite3", "psycopg", "psycopg2", "pymysql"}
# A credential that is not set: `os.environ` raises KeyError, and Anthropic's SDK TypeError.
_NO_CREDENTIAL = re.compile(r"'[A-Z\d_]+_(KEY|TOKEN|SECRET|PASSWORD)'$|\W?Could not resolve authentication method")
# With these an app states the status of its own reply, which is no news of another service.
_WEB_FRAMEWORKS = {"starlette", "fastapi", "werkzeug", "rest_framework"}


def is_from_outside(error: BaseException) -> bool:
    return any(map(_shows_outside_failure, causes(error)))


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, then all that it was raised from, was raised while handling, or groups."""
    waiting, seen = [error], set()
    while waiting:
        if id(current := waiting.pop(0)) not in seen:
            seen.add(id(current))
            yield current
            grouped = _attribute(current, "exceptions")
            linked = [current.__cause__, current.__context__, *(grouped if isinstance(grouped, (list, tuple)) else ())]
            waiting += [other for other in linked if isinstance(other, BaseException)]


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _shows_outside_failure(error: BaseException) -> bool:
    if isinstance(error, SystemExit):
        return error.code == EXIT_UNAVAILABLE
    if isinstance(error, sys.modules["evalrunner.records"].Unavailable):
        return True
    if isinstance(error, OSError) and error.errno in _OUTSIDE_ERRNOS:
        return True
    if isinstance(error, (KeyError, TypeError)) and _NO_CREDENTIAL.match(message_of(error)):
        return True
    classes = type(error).__mro__
    libraries = {str(kind.__module__).partition(".")[0] for kind in classes}
    if libraries & _WEB_FRAMEWORKS:
        return False
    if any(_OUTSIDE_CLASS.search(kind.__name__) for kind in classes) or _status(error) in _OUTSIDE_STATUSES:
        return True
    return bool(libraries & _VAGUE_LIBRARIES and _OUTSIDE_MESSAGE.search(message_of(error)))


def _status(error: BaseException) -> int | None:
    response = _attribute(error, "response")
    if isinstance(response, dict):  # botocore
        return dict(response.get("ResponseMetadata") or {}).get("HTTPStatusCode")
    found = (_attribute(holder, name) for holder in (error, response) for name in ("status_code", "status", "code"))
    return next((status for status in found if isinstance(status, int)), None)


def _attribute(holder: object, name: str) -> object:
    try:
        return getattr(holder, name, None)
    except Exception:  # a property of the user's can raise anything
        return None
