"""Append-only JSONL that survives a kill at any moment."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from evalrunner.errors import InputError, Problem
from evalrunner.store.checks import check_row
from evalrunner.store.files import encode, reading, writing

T = TypeVar("T")
REPORTS = Path("reports")
_BUFFER = 2**18  # bytes. With the usual size, a long line takes hundreds of reads


class Journal:
    """Appends a line a record, unbuffered. Opening it cuts off a torn last line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with writing(path):
            self._file = path.open("a+b", buffering=0)
            self._repair_last_line()
            self._size = self._file.seek(0, os.SEEK_END)

    def _repair_last_line(self) -> None:
        start = end = self._file.seek(0, os.SEEK_END)
        tail = b""
        while start and b"\n" not in tail:
            start = self._file.seek(max(0, start - max(len(tail), 4096)))
            tail = self._file.readall()
        if not (last := tail.rpartition(b"\n")[2]):
            return  # even a truncation that cuts nothing changes the file's time, which resuming relies on
        if _is_torn(last):
            self._file.truncate(end - len(last))
        else:
            self._file.write(b"\n")

    def append(self, record: Any) -> None:
        line = encode(record) + b"\n"
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            with writing(self.path):
                self._file.truncate(self._size)  # or the next line would be joined to the part that was written
                raise
        self._size += len(line)

    def close(self) -> None:
        self._file.close()


def read_lines(path: Path, kind: type[T]) -> Iterator[tuple[int, T]]:
    """Each record with its offset in the file. A missing file is empty, and a torn last line is passed over."""
    decoder = msgspec.json.Decoder(kind)
    with reading(path), suppress(FileNotFoundError), path.open("rb", buffering=_BUFFER) as file:
        offset = file.seek(len(BOM_UTF8) if file.read(len(BOM_UTF8)) == BOM_UTF8 else 0)
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n") and _is_torn(line):
                return
            try:
                if not line.isspace():
                    yield offset, check_row(decoder.decode(line))
            except (ValueError, RecursionError) as error:
                fix = "restore the file, or delete that line; resuming runs each trial that has no result"
                raise InputError(Problem(f"{path}:{number}", f"this line is damaged: {error}", fix)) from error
            offset += len(line)


def _is_torn(line: bytes) -> bool:
    """No part of a record is JSON by itself, so a last line that is JSON has only lost its line end, to an editor."""
    try:
        msgspec.json.decode(line.removeprefix(BOM_UTF8))
    except (ValueError, RecursionError):
        return True
    return False


def _make_folder(folder: Path) -> None:
    """Runs hold cases and answers, so a new `reports/` keeps itself out of git. An existing one is the user's."""
    is_first = not REPORTS.exists() and REPORTS.absolute() in folder.absolute().parents
    folder.mkdir(parents=True, exist_ok=True)
    if is_first:
        (REPORTS / ".gitignore").write_text(
            "# Written by evalrunner: runs hold cases and answers.\n*\n", encoding="utf-8"
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds `folder` for one writer. The system frees the lock when its process dies."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / ".lock", timeout=0)
    with writing(folder):
        _make_folder(folder)
        try:
            lock.acquire()
        except Timeout:
            fix = "wait for it to end, or choose another --out"
            raise InputError(Problem(str(folder), "another evalrunner is writing to this folder", fix)) from None
    try:
        yield
    finally:
        lock.release()
