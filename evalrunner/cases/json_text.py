"""JSON in text: the data that a text holds, and the rows of a JSON or JSONL file, with numbers as they were typed."""

import gc
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from evalrunner.cases.rows import BLOCK, MAX_DEPTH, Row, quoted
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.user_json import Location, json_locations

MAX_OUTPUT_DEPTH = 100  # of what an app gives

_START = re.compile(r'\s*(?:\{\s*"cases"\s*:\s*)?\[')
_NEXT_VALUE = re.compile(r"[^\s,\ufeff]")  # joined files leave byte order marks between lines
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_ONLY_THE_LIST = "keep only the list, or give the JSON path to it in `rows`"
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
_SPELLER = json.JSONDecoder(parse_float=str)
_DECODER = json.JSONDecoder()
_GAP = re.compile(r"[\s,:]*")


def loads(text: str | bytes | bytearray, **options: Any) -> Any:
    """Like `json.loads`, but faster. `options` may concern only what msgspec refuses: NaN and half an emoji."""
    try:
        # Given text that is not ASCII, msgspec would leave a second copy inside it.
        return msgspec.json.decode(text.encode() if isinstance(text, str) else text)
    except ValueError:
        return json.loads(text, **options)


def json_in(value: Any) -> Any:
    """The object or list that a text holds as JSON. Any other value is returned as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            data = loads(value)  # it accepts NaN, which Python programs print
            return value if is_too_deep(data, value, MAX_OUTPUT_DEPTH) else data
    return value


def json_rows(blocks: Iterable[str], file: str) -> Iterator[Row | Problem]:
    """A list of objects, bare or under "cases", or one object after another. Each block has whole lines."""
    rest = iter(blocks)
    opening = _START.match(text := next(rest, ""))
    reader, position, line, counted = _Reader(), opening.end() if opening else 0, 1, 0
    while True:
        found = _NEXT_VALUE.search(text, position)
        if not found and (more := next(rest, "")):
            text, position, counted = text[counted:] + more, len(text) - counted, 0
            continue
        if not found:
            break
        start = found.start()
        line, counted = line + text.count("\n", counted, start), start
        if opening and found[0] == "]":
            if (text[start + 1 :] + "".join(rest)).strip() != ("}" if "{" in opening[0] else ""):
                yield Problem(f"{file}:{line}", "something follows the list of cases", _ONLY_THE_LIST)
            return
        row, position = (reader.row if opening else reader.line)(text, start, file, line)
        may_be_cut = isinstance(row, Problem) and (position < 0 or line == 1)
        # The text is doubled each time, so that a very long row is not parsed once for every block.
        if may_be_cut and (more := "".join(islice(rest, 1 + (len(text) - start) // BLOCK))):
            line_start = text.rfind("\n", 0, start) + 1
            text, position, counted = text[line_start:] + more, start - line_start, 0
            continue
        yield row
        if position < 0:
            return
    if opening:
        yield Problem(f"{file}:{line}", "the list of cases is never closed", "check that the file is whole")


def json_cell(cell: str) -> tuple[Any, Any] | None:
    """The data in a cell of JSON text, and that data with its numbers as they were typed."""
    source = f'{{"cell": {cell}}}'.replace("\n", " ")
    row, _ = _Reader().row(source, 0, "", 0)
    return (row.values["cell"], (row.spelled or row.values)["cell"]) if isinstance(row, Row) else None


def row_locations(document: Any, path: str, place: str) -> list[Location]:
    """Where the rows are: the items of each list that `path` selects, and each object that it selects."""
    if not (found := json_locations(document, path)):
        keys = f"; it has {', '.join(map(quoted, list(document)[:8]))}" if isinstance(document, dict) else ""
        raise InputError(Problem(place, f"there is nothing at {path}", f"correct `rows`{keys}"))
    locations: list[Location] = []
    for at, value in found:
        locations += [(*at, n) for n in range(len(value))] if isinstance(value, list) else [at]
    return locations


def members(text: str, start: int) -> Iterator[tuple[str | int, int, int]]:
    """Of the valid object or list at `start`: each key or index, and where its value starts and ends."""
    position, key = start + 1, -1
    while text[position := _after_gap(text, position)] not in "]}":
        if text[start] == "{":
            key, position = _DECODER.raw_decode(text, position)
            position = _after_gap(text, position)
        else:
            key += 1
        end = _DECODER.raw_decode(text, position)[1]
        yield key, position, end
        position = end


def _after_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def starts_of(text: str, start: int, locations: Iterable[Location]) -> Iterator[int]:
    """Where each of these parts of the value at `start` begins."""
    known: dict[int, dict[str | int, int]] = {}
    for location in locations:
        position = _after_gap(text, start)
        for step in location:
            if position not in known:
                known[position] = {key: begins for key, begins, _ in members(text, position)}
            position = known[position][step]
        yield position


def row_starts(text: str, file: str, path: str | None) -> Iterator[int]:
    """Where each row begins. A file may hold several documents, such as the pages of an API's reply."""
    opening = None if path else _START.match(text)
    position, line, counted = opening.end() if opening else 0, 1, 0
    while (found := _NEXT_VALUE.search(text, position)) and not (opening and found[0] == "]"):
        start = found.start()
        line, counted = line + text.count("\n", counted, start), start
        try:
            document, position = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(_unreadable(error, text, start, file, line)) from error
        yield from starts_of(text, start, row_locations(document, path, f"{file}:{line}")) if path else [start]


def json_rows_at(text: str, file: str, path: str) -> Iterator[Row | Problem]:
    reader, line, counted = _Reader(), 1, 0
    for start in sorted(row_starts(text, file, path)):
        line, counted = line + text.count("\n", counted, start), start
        yield reader.row(text, start, file, line)[0]


def _unreadable(error: Exception, text: str, start: int, file: str, line: int) -> Problem:
    if isinstance(error, json.JSONDecodeError):
        line += text.count("\n", start, error.pos)
        cause = f"this is not valid JSON: {error.msg.removesuffix(' at').removesuffix(' starting').lower()}"
        return Problem(f"{file}:{line}:{error.colno}", cause, "check the quotes, commas and brackets")
    if isinstance(error, RecursionError):
        return Problem(f"{file}:{line}", _TOO_DEEP, "flatten them")
    return Problem(f"{file}:{line}", str(error), "correct this case")


class _Reader:
    def __init__(self) -> None:
        self.decoder = json.JSONDecoder(
            object_pairs_hook=_without_repeats, parse_float=self.number, parse_constant=lambda _: None
        )  # NaN is how pandas writes an empty cell
        self.respelled = False  # Python would write a number of this row differently, such as 1.10

    def number(self, text: str) -> float | str:
        value = float(text)
        self.respelled |= repr(value) != text
        return value if math.isfinite(value) else text

    def line(self, text: str, start: int, file: str, line: int) -> tuple[Row | Problem, int]:
        """One line on its own, so that a broken one does not hide the rest; or an indented object."""
        end = text.find("\n", start)
        source = text[start : end if end >= 0 else None]
        if source.strip() == "{":
            return self.row(text, start, file, line)
        row, length = self.row(source, 0, file, line)
        if length < 0 and line == 1 and (whole := self.row(text, start, file, line))[1] > 0:
            return whole  # one document, with its first key beside its brace
        return row, start + (len(source) if length < 0 else length)

    def row(self, text: str, start: int, file: str, line: int) -> tuple[Row | Problem, int]:
        """The row at `start` and where it ends, which is -1 if that cannot be told."""
        place, self.respelled = f"{file}:{line}", False
        try:
            value, end = self.decoder.raw_decode(text, start)
            self.check(value, text[start:end])
        except UnicodeEncodeError:
            return Problem(place, "a \\u escape here is half of a character", "complete or remove it"), end
        except (ValueError, RecursionError) as error:
            return _unreadable(error, text, start, file, line), -1
        if not isinstance(value, dict):
            return Problem(place, f"a case must be an object, not {quoted(value)}", 'write {"input": ...}'), end
        return Row(place, value, _SPELLER.raw_decode(text, start)[0] if self.respelled else None), end

    def check(self, value: Any, source: str) -> None:
        if is_too_deep(value, source, MAX_DEPTH):
            raise ValueError(_TOO_DEEP)
        if _SURROGATE_ESCAPE.search(source):
            json.dumps(value, ensure_ascii=False).encode()


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    values = dict(pairs)
    if len(values) < len(pairs):
        repeated = next(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        raise ValueError(f"the key {quoted(repeated)} is repeated")
    return values


def is_too_deep(value: Any, source: str, most: int) -> bool:
    """Whether `value`, which was parsed from `source`, is nested more than `most` deep."""
    if source.count("[") + source.count("{") <= most:
        return False
    level = [value]
    for _ in range(most):
        level = gc.get_referents(*level)  # the items of every list and object, many times faster than a loop
    return any(isinstance(item, dict | list) for item in level)
