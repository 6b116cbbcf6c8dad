"""Messages go to stderr, and results to stdout.

A failure to print must not end a run. A console may lack a character, and a pipe may be closed by its reader.
"""

import io
import json
import os
import sys
from typing import Any, TextIO

import click

from evalrunner.errors import FatalError, Problem
from evalrunner.report.text import printable
from evalrunner.store import SECRETS, encode

WANTS_JSON = "evalrunner.wants_json"  # in click's `meta`, until the one JSON value is printed


def say(message: str) -> None:
    # Not `err=True`, with which click would write around the progress bar, into its last line.
    click.echo(printable(SECRETS.hide(message)), file=sys.stderr)


def print_json(value: Any) -> None:
    # ASCII escapes keep it valid JSON on any console.
    text = json.dumps(json.loads(encode(value)), indent=2)
    if context := click.get_current_context(silent=True):
        context.meta[WANTS_JSON] = False
    click.echo(text)


def print_refusal(context: click.Context, kind: str, exit_code: int, *problems: Problem) -> None:
    """With --json, a command that ends with no result prints why in its place."""
    if context.meta.get(WANTS_JSON):
        listed = [{"place": each.place, "cause": each.cause, "fix": each.fix} for each in problems]
        message = "\n".join(map(str, problems))
        print_json({"error": {"kind": kind, "exit_code": int(exit_code), "message": message, "problems": listed}})


class _Redirected(io.FileIO):
    """Drops all output after a failed write. The failure is an error only if stdout is a file."""

    has_failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.has_failed else super().write(data)
        except OSError as error:
            self.has_failed = True
            if self.fileno() == 1 and self.seekable():
                raise FatalError(f"cannot write to stdout: {error.strerror}") from error
            return len(data)


def protect_streams() -> None:
    sys.stdin = sys.stdin or io.StringIO()
    sys.stdout, sys.stderr = _protected(sys.stdout), _protected(sys.stderr)


def _protected(stream: TextIO | None) -> TextIO:
    if stream is None:  # it was closed before we started
        return open(os.devnull, "w", encoding="utf-8")
    if not stream.isatty():
        buffer = io.BufferedWriter(_Redirected(stream.fileno(), "w", closefd=False))
        stream = io.TextIOWrapper(buffer, stream.encoding, line_buffering=True)
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return stream
