"""Rows from an Excel workbook."""

import io
import zipfile
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from evalrunner.cases.cell_text import shown
from evalrunner.cases.limits import MAX_FILE_BYTES, MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS, MB
from evalrunner.cases.problems import quoted
from evalrunner.cases.rows import Row, column_key
from evalrunner.cases.sheet_xml import Survey, survey_sheets
from evalrunner.cases.tables import HEAD, Line, find_header, fit, has_text, table_rows
from evalrunner.cases.text import read_bytes
from evalrunner.errors import InputError, Problem, did_you_mean


def workbook_rows(path: Path, sheet: str | None, wanted: Collection[str]) -> Iterator[Row | Problem]:
    content = read_bytes(path, MAX_FILE_BYTES)
    try:
        surveys = _survey(content, path)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: _lines(book, name, surveys[name], path) for name in _candidates(book, sheet, path)}
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a damaged file can raise anything, even a panic from Rust
        fix = "open it in a spreadsheet, and save it as .xlsx with no password"
        raise InputError(Problem(str(path), "this is not a readable xlsx workbook", fix)) from error
    if name := _choose(sheets, wanted, path):
        for row in surveys[name].uncalculated_rows:
            fix = "open the workbook in a spreadsheet and save it"
            yield Problem(f"{path}:{row}", "a formula in this row has no saved result", fix)
        yield from _error_cells(sheets[name], surveys[name], wanted, path)
        yield from table_rows(sheets[name], str(path), wanted)


def _survey(content: bytes, path: Path) -> dict[str, Survey]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            cause = f"the workbook unpacks to more than {MAX_WORKBOOK_BYTES // MB} MB"
            raise InputError(Problem(str(path), cause, "save the sheet as CSV"))
        return survey_sheets(archive)


def _candidates(book: CalamineWorkbook, sheet: str | None, path: Path) -> list[str]:
    if sheet is None:
        visible = (about for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible)
        return [about.name for about in visible if about.typ == SheetTypeEnum.WorkSheet]
    if sheet not in book.sheet_names:
        raise InputError(Problem(str(path), f"it has no sheet {quoted(sheet)}", did_you_mean(sheet, book.sheet_names)))
    return [sheet]


def _lines(book: CalamineWorkbook, name: str, survey: Survey, path: Path) -> list[Line]:
    if survey.rows * survey.columns > MAX_WORKBOOK_CELLS:  # calamine would allocate every one of them
        cause = f"sheet {quoted(name)} spans more than {MAX_WORKBOOK_CELLS:,} cells"
        raise InputError(Problem(str(path), cause, "clear any stray cell far from the table"))
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    rows = [
        [shown(value, survey.formats.get((row, column), "")) for column, value in enumerate(values, 1)]
        for row, values in enumerate(sheet.to_python(skip_empty_area=False), 1)
    ]
    _fill_merged(rows, sheet.merged_cell_ranges)
    return list(enumerate(rows, 1))


def _fill_merged(rows: list[list[str]], ranges: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """A cell merged down several rows shows its value beside each of them."""
    for (top, column), (bottom, _) in ranges:
        for cells in rows[top + 1 : bottom + 1]:
            if column < len(cells) and any(cells):
                cells[column] = rows[top][column]


def _error_cells(lines: list[Line], survey: Survey, wanted: Collection[str], path: Path) -> Iterator[Problem]:
    """Only those in a wanted column matter."""
    head, keys = _head(lines), set(map(column_key, wanted))
    header = dict(enumerate(head[find_header(head, wanted)][1], 1))
    for row, column in sorted(survey.errors):
        if column_key(header.get(column, "")) in keys:
            cause = f"the {quoted(header[column])} cell shows a spreadsheet error, such as #N/A"
            yield Problem(f"{path}:{row}", cause, "correct its formula, or clear it")


def _head(lines: list[Line]) -> list[Line]:
    return list(islice(filter(has_text, lines), HEAD))


def _choose(sheets: dict[str, list[Line]], wanted: Collection[str], path: Path) -> str | None:
    """The sheet with the most wanted columns. Two that have them all alike are not guessed between."""
    heads = {name: _head(lines) for name, lines in sheets.items()}
    hits = {name: fit(head, wanted)[0] for name, head in heads.items() if head}
    best = [name for name in hits if hits[name] == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        cause = f"sheets {quoted(best[0])} and {quoted(best[1])} both look like the cases"
        raise InputError(Problem(str(path), cause, "choose with `sheet`; list the file once for each sheet to read"))
    return best[0] if best else None
