"""Rows from an Excel workbook, with each value as the sheet shows it.

calamine reads the values. The sheets' sizes and the cells' formats come from the workbook's XML.
"""

import io
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from evalrunner.cases.rows import (
    MAX_WORKBOOK_BYTES,
    MAX_WORKBOOK_CELLS,
    MB,
    Row,
    column_key,
    quoted,
)
from evalrunner.cases.tables import HEAD, Line, find_header, fit, has_text, table_rows
from evalrunner.errors import InputError, Problem, did_you_mean

_LITERAL = r'(?:"[^"]*"|\\.|\[\$[^\]]*\]|[$€£¥ %])*'
_NUMBER_FORMAT = re.compile(rf"({_LITERAL})([#,]*[0,]{{0,30}}0)(?:\.(0{{1,30}}))?({_LITERAL})")
_PADDING = re.compile(r"[_*].|\[[A-Za-z]+\]")  # spacing and colours
_DECORATION = re.compile(r'["\\]|\[\$|(?:-\w+)?\]')
_WIDE = Context(prec=400, rounding=ROUND_HALF_UP)


class _Format(NamedTuple):
    before: str
    digits: int
    grouped: bool
    decimals: int
    after: str
    scale: int


def shown(value: object, number_format: str) -> str:
    """Dates are ISO 8601, since how a sheet shows them depends on who opens it."""
    match value:
        case str():
            return value.replace("\r\n", "\n")
        case bool():
            return "TRUE" if value else "FALSE"
        case int() | float():
            return _number(Decimal(f"{value:.15g}"), _parse(number_format))  # Excel keeps 15 digits
        case datetime() | time():
            has_seconds = value.second or "s" in number_format.lower()
            return value.isoformat(timespec="seconds" if has_seconds else "minutes").replace("T", " ")
    return str(value)


def _number(number: Decimal, form: _Format | None) -> str:
    if form is None or not number.is_finite():
        return f"{number:f}" if -20 < number.adjusted() < 21 else str(number)
    rounded = abs(number * form.scale).quantize(Decimal(10) ** -form.decimals, context=_WIDE)
    whole, point, decimals = f"{rounded:{',' if form.grouped else ''}f}".partition(".")
    sign = "-" if number < 0 and rounded else ""
    return f"{sign}{form.before}{whole.zfill(form.digits)}{point}{decimals}{form.after}".strip()


@lru_cache(maxsize=256)
def _parse(code: str) -> _Format | None:
    """Fixed decimals, leading zeros, thousands, percent and currency. Any other format gives the plain number."""
    if not (parts := _NUMBER_FORMAT.fullmatch(_PADDING.sub("", code[:255].split(";")[0]))):
        return None
    before, whole, decimals, after = parts.groups("")
    scale = 100 if "%" in re.sub(r'"[^"]*"|\\.', "", before + after) else 1
    before, after = _DECORATION.sub("", before), _DECORATION.sub("", after)
    return _Format(before, whole.count("0"), "," in whole, len(decimals), after, scale)


# ECMA-376 part 1, 18.8.30: formats that a workbook names only by number.
_BUILT_IN = {"1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00", "9": "0%", "10": "0.00%", "20": "h:mm"}


@dataclass
class Survey:
    """What a sheet's XML says that calamine does not. Rows and columns count from 1."""

    rows: int = 0
    columns: int = 0
    formats: dict[tuple[int, int], str] = field(default_factory=dict)
    errors: set[tuple[int, int]] = field(default_factory=set)  # #N/A and its like, which calamine reads as empty
    uncalculated_rows: list[int] = field(default_factory=list)


def _survey_sheets(archive: ZipFile, path: Path) -> dict[str, Survey]:
    if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
        cause = f"the workbook unpacks to more than {MAX_WORKBOOK_BYTES // MB} MB"
        raise InputError(Problem(str(path), cause, "save the sheet as CSV"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    members = {link.get("Id"): posixpath.join("/xl", link.attrib["Target"]).lstrip("/") for link in links}
    styles, surveys = _number_formats(archive), {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet"):
        link = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
        surveyor, parser = _Surveyor(styles), expat.ParserCreate()
        parser.StartElementHandler, parser.CharacterDataHandler = surveyor.start, surveyor.text
        with archive.open(members[link]) as member:
            parser.ParseFile(member)
        surveyor.end_cell()
        surveys[sheet.attrib["name"]] = surveyor.survey
    return surveys


def _number_formats(archive: ZipFile) -> dict[str, str]:
    """By style number, for the styles that have one."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    own = {item.get("numFmtId", ""): item.get("formatCode", "") for item in styles.iterfind("{*}numFmts/{*}numFmt")}
    codes = _BUILT_IN | own
    numbers = (style.get("numFmtId", "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(n): codes[number] for n, number in enumerate(numbers) if number in codes}


class _Surveyor:
    def __init__(self, styles: dict[str, str]) -> None:
        self.styles = styles
        self.survey = Survey()
        self.row = self.column = 0
        self.tag = self.kind = ""
        self.awaits_result = False

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self.tag = tag = name.rpartition(":")[2]
        if tag == "c":
            self.start_cell(attributes)
        elif tag in ("v", "is"):
            self.survey.rows = max(self.survey.rows, self.row)
            self.survey.columns = max(self.survey.columns, self.column)
        elif tag == "f":
            self.awaits_result = self.kind == "n"  # a formula of text may rightly have an empty result
        elif tag == "row":
            self.end_cell()
            self.row, self.column = int(attributes.get("r", self.row + 1)), 0
        elif tag == "extLst":  # validation rules have formulas too
            self.kind = ""

    def start_cell(self, attributes: dict[str, str]) -> None:
        self.end_cell()
        if reference := attributes.get("r"):
            letters = reference.rstrip("0123456789")
            self.row, self.column = int(reference[len(letters) :]), _column_number(letters)
        else:
            self.column += 1
        self.kind = attributes.get("t", "n")
        if self.kind == "n" and (code := self.styles.get(attributes.get("s", ""))):
            self.survey.formats[self.row, self.column] = code
        elif self.kind == "e":
            self.survey.errors.add((self.row, self.column))

    def text(self, _: str) -> None:
        if self.tag == "v":
            self.awaits_result = False

    def end_cell(self) -> None:
        if self.awaits_result:
            self.survey.uncalculated_rows.append(self.row)
        self.awaits_result = False


@cache
def _column_number(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters[:4].upper())))


def workbook_rows(
    content: bytes, path: Path, sheet: str | None, wanted: Collection[str], header: Sequence[str]
) -> Iterator[Row | Problem]:
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            surveys = _survey_sheets(archive, path)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: _lines(book, name, surveys[name], path) for name in _candidates(book, sheet, path)}
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a damaged file can raise anything, even a panic from Rust
        fix = "open it in a spreadsheet, and save it as .xlsx with no password"
        raise InputError(Problem(str(path), "this is not a readable xlsx workbook", fix)) from error
    if name := _choose(sheets, wanted, header, path):
        for row in surveys[name].uncalculated_rows:
            fix = "open the workbook in a spreadsheet and save it"
            yield Problem(f"{path}:{row}", "a formula in this row has no saved result", fix)
        yield from _error_cells(header or _header(sheets[name], wanted), surveys[name], wanted, path)
        yield from table_rows(sheets[name], str(path), wanted, header)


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


def _header(lines: list[Line], wanted: Collection[str]) -> list[str]:
    head = _head(lines)
    return head[find_header(head, wanted)][1]


def _error_cells(names: Sequence[str], survey: Survey, wanted: Collection[str], path: Path) -> Iterator[Problem]:
    """Only those in a wanted column matter."""
    header, keys = dict(enumerate(names, 1)), set(map(column_key, wanted))
    for row, column in sorted(survey.errors):
        if column_key(header.get(column, "")) in keys:
            cause = f"the {quoted(header[column])} cell shows a spreadsheet error, such as #N/A"
            yield Problem(f"{path}:{row}", cause, "correct its formula, or clear it")


def _head(lines: list[Line]) -> list[Line]:
    return list(islice(filter(has_text, lines), HEAD))


def _choose(sheets: dict[str, list[Line]], wanted: Collection[str], header: Sequence[str], path: Path) -> str | None:
    """The sheet with the most wanted columns. A tie is an error."""
    heads = {name: _head(lines) for name, lines in sheets.items()}
    hits = {name: 1 if header else fit(head, wanted)[0] for name, head in heads.items() if head}
    best = [name for name in hits if hits[name] == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        cause = f"sheets {quoted(best[0])} and {quoted(best[1])} both look like the cases"
        raise InputError(Problem(str(path), cause, "choose with `sheet`; list the file once for each sheet to read"))
    return best[0] if best else None
