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
    with writing(path):
        before = path.read_bytes() if path.exists() else None
    replace_file(path, changed(before or b"", change))
    try:
        yield
    except BaseException:
        if before is None:
            path.resolve().unlink()
        else:
            replace_file(path, before)
        raise


def changed(content: bytes, change: Callable[[str], str]) -> bytes:
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    return mark + change(content.decode("utf-8-sig")).encode(errors="replace")


def replace_file(path: Path, content: bytes) -> None:
    """A link stays a link, and a private file stays private."""
    write_file(path.resolve(), content, mode=path.stat().st_mode if path.exists() else None)
