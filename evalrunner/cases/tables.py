"""Rows from lines of cells: finding the header, and reading delimited text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice, pairwise

from evalrunner.cases.rows import MAX_FILE_BYTES, LeftOut, Row, column_key, quoted
from evalrunner.errors import Problem

Line = tuple[int, list[str]]  # its number, and its cells

HEAD = 30  # lines among which the header is looked for
_SEPARATOR_LINE = re.compile(r'"?sep=([,;\t|])"?\n')  # Excel's way to name the delimiter
_TOTALS = frozenset(
    {"total", "totals", "grand total", "subtotal", "sum", "average", "summe", "gesamt", "totale", "合計"}
)
_MAY_BE_TOTALS = frozenset(word[:3] for word in _TOTALS)
_FIGURE = re.compile(r"[-$€£¥ ]*\d[\d.,' \xa0]*[%$€£¥]?")


def delimited_rows(
    text: Iterable[str], file: str, usual: str, wanted: Collection[str], header: Sequence[str] = ()
) -> Iterator[Row | Problem]:
    """CSV or TSV. `text` is in blocks of whole lines, and is read more than once."""
    csv.field_size_limit(MAX_FILE_BYTES)
    delimiter = delimiter_of(text, usual, wanted, header)
    head = _head(text, delimiter)
    names = head[find_header(head, wanted)][1] if head else []
    after_delimiters = [cells[-1] for _, cells in head if _width(cells) > 1] if header else names[1:]
    padded = bool(after_delimiters) and all(cell.startswith(" ") for cell in after_delimiters)
    problems: list[Problem] = []
    lines = _lines(_text_lines(text), delimiter, padded, file, problems)
    if delimiter == "\t" and _quotes_are_text(text):
        lines = ((number, line.removesuffix("\n").split("\t")) for number, line in enumerate(_text_lines(text), 1))
    yield from table_rows(lines, file, wanted, header)
    yield from problems


def delimiter_of(text: Iterable[str], usual: str, wanted: Collection[str], header: Sequence[str]) -> str:
    """The one under which the top of the file looks most like a table."""
    if declared := _SEPARATOR_LINE.match(next(iter(text), "")):
        return declared[1]
    if header:
        return max(usual + ",;\t|", key=lambda mark: sum(len(cells) == len(header) for _, cells in _head(text, mark)))
    return max(usual + ",;\t|", key=lambda mark: fit(_head(text, mark), wanted))


def table_rows(
    lines: Iterable[Line], file: str, wanted: Collection[str], given: Sequence[str] = ()
) -> Iterator[Row | Problem]:
    """`given` is the header of a table that has none."""
    filled = filter(has_text, lines)
    if not (head := list(islice(filled, HEAD))):
        return
    if given:
        at = 0 if list(map(column_key, head[0][1])) == list(map(column_key, given)) else -1
        number, header = head[0][0], list(given)
    else:
        number, header = head[at := find_header(head, wanted)]
    names = [cell.strip() or f"column_{n}" for n, cell in enumerate(header[: _width(header)], 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        yield Problem(f"{file}:{number}", f"two columns are called {quoted(repeated[0])}", "rename one of them")
        return
    unnamed = [name for name, cell in zip(names, header, strict=False) if not cell.strip()]
    body, width = head[at + 1 :], len(names)
    while what := _heading(body, width, may_be_title=bool(given)):
        yield LeftOut(f"{file}:{body.pop(0)[0]}", f"this {what} is not a case, and is left out")
    above: list[str] = []  # every cell so far; one flat list costs far less than a list a row
    for (number, cells), (_, below) in pairwise(chain(body, filled, [(0, [])])):
        may_be_totals = (cells[0] or "".join(cells)).lstrip()[:3].lower() in _MAY_BE_TOTALS
        if may_be_totals and _is_totals(names, cells, above, below):
            fix = "if it is one, give it an id in an `id` column"
            yield LeftOut(f"{file}:{number}", "this row of totals is not a case, and is left out", fix)
        elif len(cells) != width and (len(cells) < width or _width(cells) > width):
            yield _ragged(f"{file}:{number}", len(cells), width)
        elif cells != header or width == 1:  # files that were joined repeat the header
            values = dict(zip(names, cells, strict=False))
            for name in unnamed:  # an empty column with no name is only a margin
                if not values[name]:
                    del values[name]
            above += cells[:width]
            yield Row(f"{file}:{number}", values)


def _heading(lines: list[Line], width: int, *, may_be_title: bool) -> str | None:
    """What the first line is, if it describes the table: a title, or units above the columns of figures."""
    if len(lines) < 3 or width < 2:
        return None
    top, *below = (cells for _, cells in lines)
    if may_be_title and width > 2 and _width(top) == 1 and min(map(_width, below[len(below) // 2 :])) > 2:
        return "title"
    columns = [(unit.strip(), cells) for unit, *cells in zip(top, *below, strict=False)]
    are_units = all(
        not _FIGURE.fullmatch(unit) and all(map(_FIGURE.fullmatch, cells)) for unit, cells in columns if unit
    )
    has_text_column = any(not unit and all(cells) for unit, cells in columns)
    return "row of units" if are_units and has_text_column and len(columns) >= _width(top) else None


def _word(cell: str) -> str:
    return cell.strip().strip(" :").lower()


def _is_totals(names: list[str], cells: list[str], above: list[str], below: list[str]) -> bool:
    """A word such as Total, and figures that sum up the rows above. In doubt, the row stays a case."""
    width, filled = len(names), {n: cell.strip() for n, cell in enumerate(cells) if cell.strip()}
    label, *figures = filled
    if (word := _word(filled[label])) not in _TOTALS or len(above) < 2 * width or max(filled) >= width:
        return False
    if not all(_FIGURE.fullmatch(filled[n]) for n in figures):
        return False
    adding_up = (_sums_up(filled[n], above[n::width], is_mean=word == "average") for n in figures)
    if any(n not in filled and all(above[n::width]) for n in range(width)):  # it lacks what every case has
        is_in_the_id = column_key(names[label]).rpartition("_")[2] == "id"
        return word in ("subtotal", "grand total") or is_in_the_id or any(adding_up)
    is_last = _width(below) < 2 or not _TOTALS.isdisjoint(map(_word, below))
    # Small whole numbers, such as ratings, often equal their column's mean by chance.
    may_be_chance = word == "average" and all(filled[n].isdecimal() for n in figures)
    if not figures or not is_last or may_be_chance:
        return False
    return _TOTALS.isdisjoint(map(_word, above[label::width])) and all(adding_up)


def _sums_up(figure: str, column: list[str], *, is_mean: bool) -> bool:
    """Whether it is the column's mean, or else its sum or count, with a point or a comma for decimals."""
    filled = [cell for cell in column if cell.strip()]
    for point in ".,":
        with suppress(ArithmeticError):
            stated, *numbers = (
                Decimal(re.sub(rf"[^\d{point}-]", "", cell).replace(",", ".")) for cell in (figure, *filled)
            )
            if stated == (sum(numbers, Decimal()) / (len(numbers) if is_mean else 1)).quantize(stated):
                return True
    return not is_mean and figure == str(len(filled))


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
    return bool("".join(line[1]).strip())


def _hits(cells: list[str], wanted: Collection[str]) -> int:
    return len({column_key(cell) for cell in cells if len(cell) < 200} & set(map(column_key, wanted)))


def _width(cells: list[str]) -> int:
    return max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _head(text: Iterable[str], delimiter: str) -> list[Line]:
    return list(islice(filter(has_text, islice(_lines(_text_lines(text), delimiter, False, "", []), 10 * HEAD)), HEAD))


def _text_lines(text: Iterable[str]) -> Iterator[str]:
    """A first line that names the delimiter is left empty."""
    lines = chain.from_iterable(map(io.StringIO, text))
    first = next(lines, "")
    return chain(["\n" if _SEPARATOR_LINE.match(first) else first], lines)


def _lines(source: Iterable[str], delimiter: str, padded: bool, file: str, problems: list[Problem]) -> Iterator[Line]:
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


def _quotes_are_text(tsv: Iterable[str]) -> bool:
    """Spreadsheets quote the cells of a TSV file, and double the quotes inside; most programs do neither."""
    if not any('"' in block for block in tsv) or any('""' in block for block in tsv):
        return False
    problems: list[Problem] = []
    return any(problems for _ in _lines(_text_lines(tsv), "\t", False, "", problems))


def _ragged(place: str, cells: int, columns: int) -> Problem:
    cause = f"this row has {cells} {'cell' if cells == 1 else 'cells'}, but the header has {columns}"
    fix = "put quotes around a cell that has the delimiter in it" if cells > columns else "add the missing cells"
    return Problem(place, cause, fix)
