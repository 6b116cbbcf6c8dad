"""Rows from lines of cells: finding the header, and reading delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

from evalrunner.cases.rows import MAX_FILE_BYTES, Row, column_key, quoted
from evalrunner.errors import Problem

Line = tuple[int, list[str]]  # its number, and its cells

HEAD = 30  # lines among which the header is looked for
_LINE = re.compile(r".*\n|.+")
_SEPARATOR_LINE = re.compile(r'"?sep=([,;\t|])"?\n')  # Excel's way to name the delimiter


def delimited_rows(text: str, file: str, usual: str, wanted: Collection[str]) -> Iterator[Row | Problem]:
    """CSV or TSV. The delimiter is the one under which the top of the file looks most like a table."""
    csv.field_size_limit(MAX_FILE_BYTES)
    declared = _SEPARATOR_LINE.match(text)
    if declared:
        text = text[declared.end() - 1 :]
    heads = {mark: _head(text, mark) for mark in (declared[1] if declared else usual + ",;\t|")}
    delimiter = max(heads, key=lambda mark: fit(heads[mark], wanted))
    names = heads[delimiter][find_header(heads[delimiter], wanted)][1] if heads[delimiter] else []
    padded = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    problems: list[Problem] = []
    lines = _lines(text, delimiter, padded, file, problems)
    if delimiter == "\t" and _quotes_are_text(text):
        lines = ((number, line.split("\t")) for number, line in enumerate(text.split("\n"), 1))
    yield from table_rows(lines, file, wanted)
    yield from problems


def table_rows(lines: Iterable[Line], file: str, wanted: Collection[str]) -> Iterator[Row | Problem]:
    filled = (line for line in lines if has_text(line))
    if not (head := list(islice(filled, HEAD))):
        return
    at = find_header(head, wanted)
    number, header = head[at]
    names = [cell.strip() or f"column_{n}" for n, cell in enumerate(header[: _width(header)], 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        yield Problem(f"{file}:{number}", f"two columns are called {quoted(repeated[0])}", "rename one of them")
        return
    unnamed = [name for name, cell in zip(names, header, strict=False) if not cell.strip()]
    for number, cells in chain(head[at + 1 :], filled):
        if len(cells) != len(names) and (len(cells) < len(names) or _width(cells) > len(names)):
            yield _ragged(f"{file}:{number}", len(cells), len(names))
        elif cells != header or len(names) == 1:  # files that were joined repeat the header
            values = dict(zip(names, cells, strict=False))
            for name in unnamed:  # an empty column with no name is only a margin
                if not values[name]:
                    del values[name]
            yield Row(f"{file}:{number}", values)


def find_header(head: Sequence[Line], wanted: Collection[str]) -> int:
    """The first line with the most wanted names; failing that, the first that is more than a title."""
    hits = [_hits(cells, wanted) for _, cells in head]
    if max(hits):
        return hits.index(max(hits))
    widths = [_width(cells) for _, cells in head]
    is_table = 2 * widths.count(1) <= len(widths)
    return next(n for n, width in enumerate(widths) if width > 1) if is_table else 0


def fit(head: Sequence[Line], wanted: Collection[str]) -> tuple[int, int]:
    """How well these lines read as a table: the wanted names in the header, then the lines as wide as it."""
    if not head:
        return 0, -1
    header = head[find_header(head, wanted)][1]
    return _hits(header, wanted), sum(len(cells) == len(header) > 1 for _, cells in head)


def has_text(line: Line) -> bool:
    return any(map(str.strip, line[1]))


def _hits(cells: list[str], wanted: Collection[str]) -> int:
    return len({column_key(cell) for cell in cells if len(cell) < 200} & set(map(column_key, wanted)))


def _width(cells: list[str]) -> int:
    return max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _head(text: str, delimiter: str) -> list[Line]:
    return list(islice(filter(has_text, islice(_lines(text, delimiter, False, "", []), 10 * HEAD)), HEAD))


def _lines(text: str, delimiter: str, padded: bool, file: str, problems: list[Problem]) -> Iterator[Line]:
    source = (line[0] for line in _LINE.finditer(text))
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=padded, strict=True)
    while True:
        number = reader.line_num + 1
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error:
            fix = 'put the whole cell in quotes, and double each quote inside it: "say ""hi"""'
            problems.append(Problem(f"{file}:{number}", "a quote opens a cell here but does not close it", fix))
            yield number, []


def _quotes_are_text(tsv: str) -> bool:
    """Spreadsheets quote the cells of a TSV file, and double the quotes inside; most programs do neither."""
    if '"' not in tsv or '""' in tsv:
        return False
    problems: list[Problem] = []
    return any(problems for _ in _lines(tsv, "\t", False, "", problems))


def _ragged(place: str, cells: int, columns: int) -> Problem:
    cause = f"this row has {cells} {'cell' if cells == 1 else 'cells'}, but the header has {columns}"
    fix = "put quotes around a cell that has the delimiter in it" if cells > columns else "add the missing cells"
    return Problem(place, cause, fix)
