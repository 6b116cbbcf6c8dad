"""A worker's life: import one module, then answer requests until evalrunner hangs up."""

from __future__ import annotations

import faulthandler
import io
import json
import os
import sys
import traceback
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO

from .calling import Functions
from .failures import causes, is_from_outside, message_of
from .importing import import_target
from .protocol import GREETING, MAX_ANSWER_BYTES, Refusal
from .stand_in import provide_evalrunner

_MAX_MESSAGE = 4000
_MAX_FRAMES = 10
_MAX_CAUSES = 3


def serve() -> None:
    requests, answers = _take_over_pipes()
    answers.write(GREETING + b"\n")
    provide_evalrunner()
    functions, environment = None, dict(os.environ)
    for line in requests:
        request = json.loads(line)
        answer: dict[str, Any] = {}
        try:
            if functions is None:
                functions = Functions(import_target(request["module"], request["folder"], request["roots"]))
            elif "describe" in request:
                answer = functions.describe(request["describe"])
            else:
                functions.call(request, answer)
        except Refusal as refusal:
            answer = {"error": str(refusal)}
        except BaseException as error:  # sys.exit too
            answer.update(_describe(error))
        if "error" in answer or "call" not in request or len(os.environ) != len(environment):
            before, environment = environment, dict(os.environ)
            answer["environ"] = dict(environment.items() - before.items())
        for stream in (sys.stdout, sys.stderr):  # first, so that an unfinished line stays with this call
            with suppress(Exception):  # the user's code may have closed or replaced it
                stream.flush()
        answers.write(_encode(answer) + b"\n")
        answers.flush()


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


def _encode(answer: dict[str, Any]) -> bytes:
    try:
        encoded = json.dumps(answer, ensure_ascii=False).encode(errors="surrogatepass")
    except (ValueError, RecursionError) as error:
        return _encode({"error": f"the result is not JSON data: {error}"})
    if len(encoded) > MAX_ANSWER_BYTES:
        return _encode({"error": f"the result is {len(encoded):,} bytes as JSON; the limit is {MAX_ANSWER_BYTES:,}"})
    return encoded


def _describe(error: BaseException) -> dict[str, Any]:
    summary = _summary(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_plumbing(frame.filename)]
    lines = [summary, "\n", *traceback.format_list(frames[-_MAX_FRAMES:])]
    lines += [f"  caused by {_summary(cause)}\n" for cause in islice(causes(error), 1, 1 + _MAX_CAUSES)]
    if isinstance(error, ModuleNotFoundError):
        lines.append(f"  (the interpreter is {sys.executable}; the `python` key names another)")
    return {"error": "".join(lines).rstrip(), "summary": summary, "outside": is_from_outside(error)}


def _summary(error: BaseException) -> str:
    message = message_of(error)[:_MAX_MESSAGE]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _is_plumbing(filename: str) -> bool:
    library = os.path.dirname(os.__file__)
    folders = (os.path.dirname(__file__), os.path.join(library, "asyncio"), os.path.join(library, "importlib"))
    return filename.startswith("<frozen importlib") or os.path.dirname(filename) in folders
