"""A worker's main loop: it imports one module, then answers requests until evalrunner disconnects.

Each exception is reported as the app's own fault, or as a failure of something outside the app.
"""

from __future__ import annotations

import atexit
import errno
import faulthandler
import gc
import io
import json
import os
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, BinaryIO

from . import rerouting
from .attribution import blind_spots
from .calling import Functions
from .importing import Preloaded, import_target, loaded_sdks
from .protocol import EXIT_UNAVAILABLE, GREETING, MAX_ANSWER_BYTES, Refusal
from .stand_in import StandIn

# The app's libraries are not ours to import, so their exceptions are known by name and by HTTP status.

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
# An app raises these to set the status of its own reply. They do not mean that another service failed.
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


_MAX_MESSAGE = 4000
_MAX_FRAMES = 10
_MAX_CAUSES = 3
_BUFFERED_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def _files_left() -> int:
    """How many more files and connections this process may open."""
    try:
        # Since Linux 6.2, this folder's size is the number of open files. That is much faster than listing it.
        counted = os.stat("/dev/fd").st_size if sys.platform == "linux" else 0
        return os.sysconf("SC_OPEN_MAX") - (counted or len(os.listdir("/dev/fd")))
    except (AttributeError, FileNotFoundError):  # the system does not say
        return sys.maxsize
    except OSError:
        return 0


class Channel:
    """The pipes to evalrunner. Any thread may send."""

    def __init__(self) -> None:
        self._requests, self._answers = _take_over_pipes()
        self._answers.write(GREETING + b"\n")
        self._lock = threading.RLock()
        self._environment = dict(os.environ)
        self._files_at_start = 0

    def read(self) -> dict[str, Any] | None:
        return json.loads(line) if (line := self._requests.readline()) else None

    def send(self, number: int | None, message: dict[str, Any]) -> None:
        line = _encode(number, message) + b"\n"
        with self._lock:
            self._answers.write(line)
            self._answers.flush()

    @contextmanager
    def reporting(self, request: dict[str, Any], answer: dict[str, Any]) -> Iterator[None]:
        """Adds to `answer` whatever goes wrong, the variables that the user's code sets, and what the relay missed."""
        try:
            yield
        except Refusal as refusal:
            answer["error"] = str(refusal)
        except BaseException as error:  # sys.exit too
            answer.update(_describe(error))
        if "module" in request:
            self._files_at_start = _files_left()
        elif _files_left() < self._files_at_start / 2:
            answer["is_leaking"] = True
        answer.update(blind_spots(is_relayed=bool(request.get("relay"))))
        if "error" in answer or "call" not in request or len(os.environ) != len(self._environment):
            before, self._environment = self._environment, dict(os.environ)
            answer["environ"] = dict(self._environment.items() - before.items())
        for stream in (sys.stdout, sys.stderr):  # before the answer, so that an unfinished line stays with this call
            with suppress(Exception):  # the user's code may have closed or replaced it
                stream.flush()


def _exit_quickly() -> None:
    """Collecting an SDK's objects at exit takes a third of a second. Files that it would close are flushed instead."""
    for found in gc.get_objects():
        if type(found) in _BUFFERED_FILES:
            with suppress(Exception):
                found.flush()
    gc.freeze()


def serve() -> None:
    atexit.register(_exit_quickly)  # first, so that it runs after the app's own handlers
    channel, stand_in = Channel(), StandIn()
    functions = shared = preloaded = None
    request = channel.read()
    while request:
        if functions and request.get("shared"):
            from .sharing import SharedCalls  # it imports asyncio, which is slow

            shared = shared or SharedCalls(functions, channel)
            request = shared.serve(request)
            continue
        answer: dict[str, Any] = {}
        with channel.reporting(request, answer):
            if "trusted" in request:
                rerouting.install(request["trusted"])
            if "preload" in request:
                preloaded = Preloaded(request["preload"])
            elif functions is None:
                target = request["module"], request["folder"], request["roots"]
                if preloaded and preloaded.hides_own_module(*target):
                    answer.update(sdks=[], is_misled=True)
                else:
                    functions = Functions(import_target(*target))
                    stand_in.is_importing = False
                    answer.update(sdks=loaded_sdks(), is_misled=bool(preloaded and preloaded.is_misled()))
            elif "describe" in request:
                answer.update(functions.describe(request["describe"]))
            else:
                functions.call(request, answer)
        channel.send(request["id"], answer)
        request = channel.read()


def _take_over_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Keep stdin and stdout to ourselves: the user's code reads nothing, and all that it prints goes to stderr."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    faulthandler.enable()  # so that a segfault says where
    return requests, answers


def _encode(number: int | None, answer: dict[str, Any]) -> bytes:
    try:
        encoded = json.dumps({"id": number, **answer}, ensure_ascii=False).encode(errors="surrogatepass")
    except (ValueError, RecursionError) as error:
        return _encode(number, {"error": f"the result is not JSON data: {error}"})
    if len(encoded) > MAX_ANSWER_BYTES:
        return _encode(
            number, {"error": f"the result is {len(encoded):,} bytes as JSON; the limit is {MAX_ANSWER_BYTES:,}"}
        )
    return encoded


def _describe(error: BaseException) -> dict[str, Any]:
    summary = _summary(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_not_the_users(frame.filename)]
    lines = [summary, "\n", *traceback.format_list(frames[-_MAX_FRAMES:])]
    lines += [f"  caused by {_summary(cause)}\n" for cause in islice(causes(error), 1, 1 + _MAX_CAUSES)]
    if isinstance(error, ModuleNotFoundError):
        lines.append(f"  (the interpreter is {sys.executable}; the `python` key names another)")
    return {"error": "".join(lines).rstrip(), "summary": summary, "outside": is_from_outside(error)}


def _summary(error: BaseException) -> str:
    message = message_of(error)[:_MAX_MESSAGE]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _is_not_the_users(filename: str) -> bool:
    library = os.path.dirname(os.__file__)
    folders = (os.path.dirname(__file__), os.path.join(library, "asyncio"), os.path.join(library, "importlib"))
    files = (os.path.join(library, "contextlib.py"), os.path.join(library, "concurrent", "futures", "thread.py"))
    return filename.startswith(("<frozen importlib", *files)) or os.path.dirname(filename) in folders
