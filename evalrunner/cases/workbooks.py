"""Rows from an Excel workbook."""

from collections.abc import Collection, Iterator
from pathlib import Path

from evalrunner.cases.rows import Row
from evalrunner.cases.tables import table_rows
from evalrunner.errors import Problem


def workbook_rows(path: Path, sheet: str | None, wanted: Collection[str]) -> Iterator[Row | Problem]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_path(path)
    cells = book.get_sheet_by_name(sheet or book.sheet_names[0]).to_python(skip_empty_area=False)
    return table_rows(((n, list(map(str, row))) for n, row in enumerate(cells, 1)), str(path), wanted)
