"""What calamine does not tell about a workbook: how far each sheet reaches, and how its numbers are formatted."""

import posixpath
from dataclasses import dataclass, field
from functools import cache
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile

# ECMA-376 part 1, 18.8.30: formats that a workbook names only by number.
_BUILT_IN = {"1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00", "9": "0%", "10": "0.00%", "20": "h:mm"}


@dataclass
class Survey:
    """Rows and columns count from 1."""

    rows: int = 0
    columns: int = 0
    formats: dict[tuple[int, int], str] = field(default_factory=dict)
    errors: set[tuple[int, int]] = field(default_factory=set)  # #N/A and its like, which calamine reads as empty
    uncalculated_rows: list[int] = field(default_factory=list)


def survey_sheets(archive: ZipFile) -> dict[str, Survey]:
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
