"""Changing some cells of a case file. Every other row keeps its bytes."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from evalrunner.cases import Row
from evalrunner.config.editing import Splice, spliced, with_case_fields
from evalrunner.records import Json, as_text

Changes = Mapping[int, Json]  # for the row at each index, the new value of some columns

_DECODER = json.JSONDecoder()
_LIST_START = re.compile(r'\s*(?:\{\s*"cases"\s*:\s*)?\[|')
_GAP = re.compile(r"[\s,:]*")


class NotRewritable(Exception):
    """The file cannot be changed without a risk of losing something. The message says why."""


def rewritten(suffix: str, text: str, rows: Sequence[Row], changes: Changes) -> str:
    if suffix in (".csv", ".tsv"):
        return _table(text, "\t" if suffix == ".tsv" else ",", rows, changes)
    return with_case_fields(text, changes) if suffix in (".yaml", ".yml") else _json(text, changes)


def _json(text: str, changes: Changes) -> str:
    splices: list[Splice] = []
    position = _end_of(_LIST_START, text, 0)
    for n in range(max(changes) + 1):
        start = text.index("{", position)
        _, position = _DECODER.raw_decode(text, start)
        if n in changes:
            splices += _json_splices(text, start, changes[n])
    return spliced(text, splices)


def _json_splices(text: str, start: int, fields: Json) -> Iterator[Splice]:
    missing, end = dict(fields), start + 1
    while text[position := _end_of(_GAP, text, end)] != "}":
        key, position = _DECODER.raw_decode(text, position)
        position = _end_of(_GAP, text, position)
        _, end = _DECODER.raw_decode(text, position)
        if key in missing:
            yield position, end, json.dumps(missing.pop(key), ensure_ascii=False)
    if missing:
        yield end, end, ", " + json.dumps(missing, ensure_ascii=False)[1:-1]


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _table(text: str, usual: str, rows: Sequence[Row], changes: Changes) -> str:
    lines, names = list(io.StringIO(text, newline="")), list(rows[0].values)
    added = list(dict.fromkeys(name for fields in changes.values() for name in fields if name not in names))
    delimiter, header_line = _header(lines, usual, names)
    new_cells = {int(rows[n].place.rpartition(":")[2]): fields for n, fields in changes.items()}
    pieces, header = lines[: header_line - 1], None
    for number, cells, source in _records(lines, delimiter, header_line):
        header = header or cells
        body = source.rstrip("\r\n")
        if number in new_cells:
            values = dict(zip(names, cells, strict=False)) | new_cells[number]
            body = _line([values.get(name) for name in names + added], delimiter)
        elif added and any(map(str.strip, cells)):
            spare = len(cells) - len(names)  # empty cells beyond the last column
            body = body.removesuffix(delimiter * spare) + delimiter
            body += _line(added, delimiter) if cells == header else delimiter * (len(added) - 1)
        pieces.append(body + source[len(source.rstrip("\r\n")) :])
    return "".join(pieces)


def _header(lines: list[str], usual: str, names: list[str]) -> tuple[str, int]:
    """The delimiter, and the header's line."""
    for delimiter in usual + ",;\t|":
        for number, cells, _ in islice(_records(lines, delimiter, 1), 300):
            found = [cell.strip() or f"column_{n}" for n, cell in enumerate(cells, 1)]
            if found[: len(names)] == names:
                return delimiter, number
    raise NotRewritable("its header is laid out in a way that cannot be written back")


def _records(lines: list[str], delimiter: str, first: int) -> Iterator[tuple[int, list[str], str]]:
    """From line `first` on: each record's line, its cells and its own text."""
    reader, done = csv.reader(lines[first - 1 :], delimiter=delimiter), first - 1
    for cells in reader:
        start, done = done, first - 1 + reader.line_num
        yield start + 1, cells, "".join(lines[start:done])


def _line(values: Sequence[Any], delimiter: str) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerow(map(as_text, values))
    return buffer.getvalue().removesuffix("\r\n")


def as_cell(field: str, value: Any) -> str:
    """Tags, turns and claims are written as a person would write them. Other data is JSON."""
    joint, unsafe = (", ", r"[,;|\n\[]") if field == "tags" else ("\n", r"\n|^[\s\[]|\s$")
    is_list = field in ("tags", "turns", "rubric")
    if is_list and all(isinstance(item, str) and not re.search(unsafe, item) for item in value):
        return joint.join(value)
    return as_text(value)
