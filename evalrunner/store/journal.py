"""Append-only JSONL that survives a kill at any moment."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from evalrunner.errors import InputError, Problem
from evalrunner.store.files import encode, writing

T = TypeVar("T")


class Journal:
    """Appends a line a record, unbuffered. Opening it cuts off a torn last line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with writing(path):
            self._file = path.open("a+b", buffering=0)
            self._size = self._whole_lines()
            self._file.truncate(self._size)

    def _whole_lines(self) -> int:
        if not self.path.stat().st_size:
            return 0
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.rfind(b"\n") + 1

    def append(self, record: Any) -> None:
        line = encode(record) + b"\n"
        with writing(self.path):
            try:
                written = 0
                while written < len(line):
                    written += self._file.write(line[written:])
            except OSError:
                self._file.truncate(self._size)  # or the next line would be glued to this one's stump
                raise
        self._size += len(line)

    def close(self) -> None:
        self._file.close()


def read_lines(path: Path, kind: type[T]) -> Iterator[tuple[int, T]]:
    """Each record with its offset in the file. A missing file is empty, and a torn last line is passed over."""
    if not path.exists():
        return
    decoder, offset = msgspec.json.Decoder(kind), 0
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            try:
                if not line.isspace():
                    yield offset, decoder.decode(line)
            except (ValueError, RecursionError) as error:
                fix = "restore the file, or delete that line and resume to run its trial again"
                raise InputError(Problem(f"{path}:{number}", f"this line is damaged: {error}", fix)) from error
            offset += len(line)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds `folder` for one writer. The system frees the lock when its process dies."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / ".lock", timeout=0)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            fix = "wait for it to end, or choose another --out"
            raise InputError(Problem(str(folder), "another evalrunner is writing to this folder", fix)) from None
    try:
        yield
    finally:
        lock.release()
