"""Changing one of the user's files in a way that can be taken back."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from evalrunner.store import write_file
from evalrunner.store.files import writing


@contextmanager
def changing(path: Path, change: Callable[[str], str]) -> Iterator[None]:
    """Changes or creates a text file, and puts it back if the block fails."""
    path = path.resolve()  # a link stays a link
    with writing(path):
        before = path.read_bytes() if path.exists() else None
    mark = codecs.BOM_UTF8 if before and before.startswith(codecs.BOM_UTF8) else b""
    _replace(path, mark + change((before or b"").decode("utf-8-sig")).encode(errors="replace"))
    try:
        yield
    except BaseException:
        if before is None:
            path.unlink()
        else:
            _replace(path, before)
        raise


def _replace(path: Path, content: bytes) -> None:
    mode = path.stat().st_mode if path.exists() else None
    write_file(path, content)
    if mode is not None:
        path.chmod(mode)  # cases may be private
