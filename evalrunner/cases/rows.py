"""What every reader of case files shares: size limits, `Row`, reading bytes and text, and short lists of problems.

Each limit is well above real use; docs/reference/cases.md states them.
"""

import codecs
import io
import json
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from evalrunner.errors import InputError, Problem
from evalrunner.records import Json

MB = 1_000_000
MAX_FILE_BYTES = 500 * MB
MAX_YAML_BYTES = 50 * MB  # YAML takes some fifty times its size in memory
MAX_TEXT_BYTES = 20 * MB  # a prompt, a schema, an env file
MAX_DEPTH = 64
MAX_ALIAS_VALUES = 1_000_000  # that aliases add to one document
MAX_WORKBOOK_BYTES = 500 * MB  # unpacked
MAX_WORKBOOK_CELLS = 20_000_000  # from A1 to a sheet's farthest cell; also for a Parquet file

BLOCK = 2**18  # bytes that are read at a time
SHOWN = 3  # problems of each kind in each file

_LINE_AND_COLUMN = re.compile(r":(\d+)(?::(\d+))?\Z")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ANY_DETAIL = re.compile(rf"{_QUOTED}|\d+")
_CASE_DETAIL = re.compile(rf"(?:case|id) {_QUOTED}|cases\[\d+\]|:\d+")


def quoted(value: Any) -> str:
    """A value for a message: short, on one line, and with no control characters."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if isinstance(value, str) and len(value) > 80:
        value = value[:77] + "..."
    return json.dumps(value, ensure_ascii=False)


class Place(NamedTuple):
    """The parts of a `place`. Runs store it as text, "file:line:column". A part that is not known is 0."""

    file: str
    line: int = 0
    column: int = 0

    @staticmethod
    def parse(place: str) -> "Place":
        if place.startswith("<"):  # an eval that is given as a dict has keys in place of lines
            return Place(place.partition(":")[0])
        if not (found := _LINE_AND_COLUMN.search(place)):
            return Place(place)
        return Place(place[: found.start()], int(found[1]), int(found[2] or 0))


def condense(problems: Iterable[Problem], config_file: str = "") -> list[Problem]:
    """Problems in file order. One that is on many rows is shown a few times, and the rest are counted.

    In `config_file`, problems are alike only if they differ in nothing but the case that they are about.
    """
    kinds: dict[tuple[str, str], list[Problem]] = defaultdict(list)
    for problem in dict.fromkeys(problems):
        file = Place.parse(problem.place).file
        kinds[file, (_CASE_DETAIL if file == config_file else _ANY_DETAIL).sub("", problem.cause)].append(problem)
    shown = []
    for alike in kinds.values():
        if len(alike) > SHOWN + 2:
            last = alike[SHOWN - 1]
            cause = f"{last.cause} (and {len(alike) - SHOWN:,} more like it in this file)"
            alike[SHOWN - 1 :] = [replace(last, cause=cause)]
        shown += alike
    shown.sort(key=lambda problem: Place.parse(problem.place))
    return sorted(shown, key=lambda problem: Place.parse(problem.place).file != config_file)


class LeftOut(Problem):
    """A warning about something in a file that is not a case. The rest is read."""


class Row(NamedTuple):
    place: str  # file:line
    values: Json
    spelled: Json | None = None  # `values` with numbers as they were typed (1.10), where that could differ

    def as_typed(self, name: str) -> Any:
        """A scalar as the text that was typed; a list or mapping with the types of its values."""
        value = self.values.get(name)
        return as_typed(value, self.spelled.get(name) if self.spelled else value)


def as_typed(value: Any, spelling: Any) -> Any:
    if not isinstance(value, bool | int | float):
        return value
    return spelling if isinstance(spelling, str) else str(value).lower()


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """What two spellings of one header have in common: `Customer Name` and `customer_name`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


_DRAFTS: ContextVar[Mapping[Path, bytes] | None] = ContextVar("drafts", default=None)


@contextmanager
def reading_drafts(drafts: Mapping[Path, bytes]) -> Iterator[None]:
    """Reads these contents in place of their files, so that a change can be checked before it is written."""
    token = _DRAFTS.set({path.resolve(): content for path, content in drafts.items()})
    try:
        yield
    finally:
        _DRAFTS.reset(token)


@contextmanager
def opened(path: Path, limit: int) -> Iterator[BinaryIO]:
    if (drafts := _DRAFTS.get()) and path.resolve() in drafts:
        yield io.BytesIO(drafts[path.resolve()])
        return
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(Problem(str(path), "this is not a file", "name a file, not a folder or a device"))
        if status.st_size > limit:
            cause = f"the file has {status.st_size / MB:,.1f} MB, over the limit of {limit / MB:g} MB"
            raise InputError(Problem(str(path), cause, "split it, or make it smaller"))
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(Problem(str(path), f"cannot read it: {error.strerror}", "check the path")) from error


def read_bytes(path: Path, limit: int) -> bytes:
    with opened(path, limit) as file:
        return file.read()


def plain_blocks(path: Path, decoded: Iterable[str], fix: str) -> Iterator[str]:
    """Pieces of text as blocks of whole lines.

    Line ends are made plain, so that a checkout on Windows gives the same cases and hashes.
    """
    line_ends, line = io.IncrementalNewlineDecoder(None, translate=True), 1
    unfinished: list[str] = []  # the pieces of the last line
    try:
        for text in map(line_ends.decode, decoded):
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise InputError(Problem(f"{path}:{line}", "this is not UTF-8 text: it has a NUL byte", fix))
            if end := text.rfind("\n") + 1:
                block, unfinished = "".join([*unfinished, text[:end]]), []
                line += block.count("\n")
                yield block
            unfinished.append(text[end:])
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        expected = "text in the encoding named" if error.encoding == "charmap" else f"{error.encoding.upper()} text"
        raise InputError(Problem(f"{path}:{line}", f"this is not {expected}", fix)) from error
    block, unfinished = "".join([*unfinished, line_ends.decode("", final=True)]), []
    if block:
        yield block


def read_text(path: Path, limit: int) -> str:
    return "".join(plain_blocks(path, codecs.iterdecode([read_bytes(path, limit)], "utf-8-sig"), "save it as UTF-8"))
