"""Changing some values in the text of a case file. Every other row keeps its bytes."""

import csv
import io
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from evalrunner.cases import Row
from evalrunner.cases.files import FileOptions, is_table, kind_of
from evalrunner.cases.json_text import members, row_locations, row_starts, starts_of
from evalrunner.cases.rows import Place
from evalrunner.cases.tables import delimiter_of
from evalrunner.cases.yaml_text import parse_yaml
from evalrunner.documents.editing import Splice, spliced, with_case_fields
from evalrunner.records import Json, as_text
from evalrunner.user_json import Location

Changes = Mapping[int, Json]  # for the row at each index, the new value of some columns


class NotRewritable(Exception):
    """The file cannot be changed without a risk of losing something. The message says why."""


class Parts(dict[Location, Any]):
    """New values for places inside a column, in place of a whole new value."""


def _json_text(old: str, new: Any) -> str:
    """The JSON that takes the place of `old`."""
    if not isinstance(new, Parts):
        return json.dumps(new, ensure_ascii=False)
    if old.startswith('"'):  # a text that holds JSON
        return json.dumps(_json_text(json.loads(old), new), ensure_ascii=False)
    starts, decode = starts_of(old, 0, new), json.JSONDecoder().raw_decode
    parts = zip(starts, new.values(), strict=True)
    return spliced(old, [(start, decode(old, start)[1], _json_text("", value)) for start, value in parts])


def _json_splices(text: str, start: int, fields: Json) -> Iterator[Splice]:
    missing, end = dict(fields), start + 1
    for key, begins, end in members(text, start):
        if key in missing:
            yield begins, end, _json_text(text[begins:end], missing.pop(str(key)))
    if missing:
        yield end, end, ", " + json.dumps(missing, ensure_ascii=False)[1:-1]


def _json(text: str, path: str | None, changes: Changes) -> str:
    starts = sorted(row_starts(text, "", path))
    return spliced(text, [splice for n, fields in changes.items() for splice in _json_splices(text, starts[n], fields)])


def _with_parts(old: Any, new: Any) -> Any:
    if not isinstance(new, Parts):
        return new
    if isinstance(old, str):
        return _json_text(old, new)
    whole = json.loads(json.dumps(old))
    for (*steps, last), value in new.items():
        holder = whole
        for step in steps:
            holder = holder[step]
        holder[last] = value
    return whole


def _whole_values(row: Row, fields: Json) -> Json:
    return {name: _with_parts(row.values.get(name), value) for name, value in fields.items()}


def _records(lines: list[str], delimiter: str, first: int) -> Iterator[tuple[int, list[str], str]]:
    """From line `first` on: each record's line, its cells and its own text."""
    reader, done = csv.reader(lines[first - 1 :], delimiter=delimiter), first - 1
    for cells in reader:
        start, done = done, first - 1 + reader.line_num
        yield start + 1, cells, "".join(lines[start:done])


def _header_line(lines: list[str], delimiter: str, names: list[str]) -> int:
    for number, cells, _ in islice(_records(lines, delimiter, 1), 300):
        if [cell.strip() or f"column_{n}" for n, cell in enumerate(cells, 1)][: len(names)] == names:
            return number
    raise NotRewritable("its header is laid out in a way that cannot be written back")


def _line(values: Sequence[Any], delimiter: str) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerow(map(as_text, values))
    return buffer.getvalue().removesuffix("\r\n")


def _table(text: str, delimiter: str, has_header: bool, rows: Sequence[Row], changes: Changes) -> str:
    lines, names = list(io.StringIO(text, newline="")), list(rows[0].values)
    added = list(dict.fromkeys(name for fields in changes.values() for name in fields if name not in names))
    if added and not has_header:
        raise NotRewritable(f'they need the column "{added[0]}": add it to `header`, and a cell for it to each row')
    header_line = _header_line(lines, delimiter, names) if has_header else 1
    new_cells = {Place.parse(rows[n].place).line: fields for n, fields in changes.items()}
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


def rewritten(
    file: Path, text: str, options: FileOptions, wanted: Collection[str], rows: Sequence[Row], changes: Changes
) -> str:
    """`rows` were read from the text with these `options` and `wanted` columns."""
    if kind_of(file) == ".json":
        return _json(text, options.path, changes)
    changes = {n: _whole_values(rows[n], fields) for n, fields in changes.items()}
    if is_table(file):
        plain = text.replace("\r\n", "\n").replace("\r", "\n")
        delimiter = delimiter_of([plain], "\t" if kind_of(file) == ".tsv" else ",", wanted, options.header)
        return _table(text, delimiter, not options.header, rows, changes)
    locations = row_locations(parse_yaml(text, "")[0].data(), options.path, "") if options.path else None
    return with_case_fields(text, changes, locations)
