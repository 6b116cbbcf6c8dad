"""Files as bytes or text, or a message that says why not."""

import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from evalrunner.cases.limits import MB
from evalrunner.errors import InputError, Problem

_SAVE_AS_UTF8 = 'save it as UTF-8 (in Excel, "CSV UTF-8")'
_DRAFTS: ContextVar[Mapping[Path, bytes] | None] = ContextVar("drafts", default=None)


@contextmanager
def reading_drafts(drafts: Mapping[Path, bytes]) -> Iterator[None]:
    """Reads these contents in place of their files, so that a change can be checked before it is written."""
    token = _DRAFTS.set({path.resolve(): content for path, content in drafts.items()})
    try:
        yield
    finally:
        _DRAFTS.reset(token)


def read_bytes(path: Path, limit: int) -> bytes:
    if (drafts := _DRAFTS.get()) and path.resolve() in drafts:
        return drafts[path.resolve()]
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(Problem(str(path), "this is not a file", "name a file, not a folder or a device"))
        if status.st_size > limit:
            cause = f"the file has {status.st_size / MB:,.1f} MB, over the limit of {limit / MB:g} MB"
            raise InputError(Problem(str(path), cause, "split it, or make it smaller"))
        return path.read_bytes()
    except OSError as error:
        raise InputError(Problem(str(path), f"cannot read it: {error.strerror}", "check the path")) from error


def read_text(path: Path, limit: int) -> str:
    """The text with plain line ends, so that a checkout on Windows gives the same cases and hashes."""
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(Problem(f"{path}:{line}", "this is not UTF-8 text", _SAVE_AS_UTF8)) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(Problem(f"{path}:{line}", "this is not UTF-8 text: it has a NUL byte", _SAVE_AS_UTF8))
    return text.replace("\r\n", "\n").replace("\r", "\n")
