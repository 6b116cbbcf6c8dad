"""Reading any supported case file into rows."""

from collections.abc import Collection, Iterator
from pathlib import Path

from evalrunner.cases.json_text import json_rows
from evalrunner.cases.rows import MAX_FILE_BYTES, MAX_YAML_BYTES, Row, condense, quoted, read_text
from evalrunner.cases.tables import delimited_rows
from evalrunner.cases.yaml_text import parse_yaml
from evalrunner.errors import InputError, Problem

TABLES = (".csv", ".tsv", ".xlsx")  # every cell of these is text


def read_rows(path: Path, *, sheet: str | None = None, wanted: Collection[str] = ()) -> list[Row]:
    """Every row, or an InputError with every problem. `wanted` column names help to find the header."""
    found = list(scan_rows(path, sheet=sheet, wanted=wanted))
    if problems := [item for item in found if isinstance(item, Problem)]:
        raise InputError(*condense(problems))
    return [item for item in found if isinstance(item, Row)]


def scan_rows(path: Path, *, sheet: str | None = None, wanted: Collection[str] = ()) -> Iterator[Row | Problem]:
    """Rows one at a time, with a problem in place of each that cannot be read."""
    try:
        yield from _rows(path, sheet, wanted)
    except InputError as error:
        yield from error.problems


def _rows(path: Path, sheet: str | None, wanted: Collection[str]) -> Iterator[Row | Problem]:
    match suffix := path.suffix.lower():
        case ".csv" | ".tsv":
            return delimited_rows(read_text(path, MAX_FILE_BYTES), str(path), "," if suffix == ".csv" else "\t", wanted)
        case ".json" | ".jsonl" | ".ndjson":
            return json_rows(read_text(path, MAX_FILE_BYTES), str(path))
        case ".yaml" | ".yml":
            return _yaml_rows(read_text(path, MAX_YAML_BYTES), str(path))
        case ".xlsx":
            from evalrunner.cases.workbooks import workbook_rows

            return workbook_rows(path, sheet, wanted)
    fix = "save it as csv, tsv, xlsx, json, jsonl or yaml"
    raise InputError(Problem(str(path), f"cases cannot be read from a {quoted(suffix)} file", fix))


def _yaml_rows(text: str, file: str) -> Iterator[Row | Problem]:
    """A list of cases, bare or under `cases`, or a single case."""
    root, problems = parse_yaml(text, file)
    yield from problems
    if isinstance(root.content, dict) and set(root.content) == {"cases"}:
        root = root.content["cases"]
    for node in root.content if isinstance(root.content, list) else [root]:
        place = f"{file}:{node.line}"
        if isinstance(node.content, dict):
            yield Row(place, node.data(), node.data(spelled=True))
        elif node.content is not None:
            yield Problem(place, f"a case must be a mapping, not {quoted(node.content)}", "write it as - input: ...")
