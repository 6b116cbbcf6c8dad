"""The values in a case's columns: JSON paths into them, lists and data written in a cell, and the answer key."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from evalrunner.cases.files import is_table
from evalrunner.cases.json_text import json_cell
from evalrunner.cases.rows import Place, Row, column_key, quoted
from evalrunner.cases.spellings import plain
from evalrunner.cases.yaml_text import parse_yaml
from evalrunner.errors import InputError, Problem
from evalrunner.records import Case, Json
from evalrunner.user_json import json_path

_FIRST_STEP = re.compile(r"""\$(?:\.([^.\[*]+)|\[(?:'([^']*)'|"([^"]*)")\])(.*)""", re.DOTALL)
_MAY_MATCH_MANY = re.compile(r"\.[.*]|\[\*\]|\[[-\d]*:")
_STEP = re.compile(r"\.\.|[^$.\[\]'\"]+")


def is_path(name: str) -> bool:
    return name.startswith(("$.", "$["))


class Nested(NamedTuple):
    path: str
    column: str  # the one that holds it
    inside: str  # the path from that column's value
    is_list: bool  # even if it matches once


@lru_cache(maxsize=256)
def nested(path: str) -> Nested | None:
    """None unless it is a path that starts with the name of a column."""
    if not (found := _FIRST_STEP.fullmatch(path)):
        return None
    return Nested(path, found[1] or found[2] or found[3], f"${found[4]}", bool(_MAY_MATCH_MANY.search(found[4])))


def holder(path: Nested, columns: Iterable[str]) -> str | None:
    """The column as the file spells it."""
    alike = [column for column in columns if column_key(column) == column_key(path.column)]
    return path.column if path.column in alike else next(iter(alike), None)


def holds(outer: str, inner: str) -> bool:
    """Whether the column or path `outer` gives, among other things, what the path `inner` does."""
    whole, part = (
        [column_key(path.column), *_STEP.findall(path.inside)] if (path := nested(name)) else [column_key(name)]
        for name in (outer, inner)
    )
    if ".." in whole:  # it takes a key at any depth
        at = whole.index("..")
        return whole[:at] == part[:at] and whole[-1] in ("*", *part[at:])
    is_start = len(whole) <= len(part) and all(step in ("*", other) for step, other in zip(whole, part, strict=False))
    return is_start and whole != part


def _picked(path: Nested, data: Any) -> list[Any]:
    """The column's value, or nothing. An empty cell has nothing inside it, which is not a mistake in the path."""
    if data is None or data == "":
        return [None]
    found = json_path(data, path.inside)
    return [found] if len(found) > 1 or (path.is_list and isinstance(data, dict | list)) else found


def with_nested(row: Row, paths: Iterable[Nested]) -> Row:
    """The row with a column for each path that leads somewhere. A path also goes into a cell of JSON text."""
    values, spelled = dict(row.values), dict(row.spelled or ())
    cells: dict[str, tuple[Any, Any]] = {}
    for path in paths:
        column = path.column if path.column in row.values else holder(path, row.values)
        if column is None or path.path in row.values:
            continue
        data, as_typed = row.values[column], (row.spelled or row.values)[column]
        if isinstance(data, str) and path.inside != "$":
            data, as_typed = cells[column] = cells.get(column) or json_cell(data) or (data, data)
        for value in _picked(path, data):
            values[path.path] = value
            if as_typed is not data:
                spelled[path.path] = next(iter(_picked(path, as_typed)), value)
    return Row(row.place, values, values | spelled if spelled else None)


def lists_of_objects(value: Any, path: str = "$") -> Iterator[tuple[str, list[Any]]]:
    """Where a document may keep its rows."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        yield path, value
    for key, item in value.items() if isinstance(value, dict) else ():
        yield from lists_of_objects(item, f"{path}.{key}" if key.isidentifier() else f"{path}[{key!r}]")


ANSWER_KEY = ("expected", "reason", "graders", "rubric")
IF_NO_HEADER = "; if the table has no header row, list its column names in `header`"
_TAG_SEPARATOR = re.compile(r"[,;|\n]")


def without_answers(columns: Json, answer_columns: Collection[str]) -> Json:
    """A column that a grader compares with is part of the answer key."""
    return {name: value for name, value in columns.items() if name not in answer_columns} if answer_columns else columns


def template_values(input: Any, columns: Json, answer_columns: Collection[str]) -> Json:
    """A template gets an answer column only by naming it outright, never through `vars`."""
    return columns | {"input": input, "vars": without_answers(columns, answer_columns)}


def split_tags(cell: str) -> list[str]:
    return [tag.strip() for tag in _TAG_SEPARATOR.split(cell) if tag.strip()]


def parse_cell(field: str, cell: str, place: str) -> tuple[Any, Any]:
    """The data in a cell, and that data with each scalar as typed. It is JSON, YAML, or a list with an item a line."""
    cell = cell.strip()
    if field in ("tags", "turns", "rubric", "attachments") and not (cell.startswith("[") and cell.endswith("]")):
        items = split_tags(cell) if field == "tags" else [line.strip() for line in cell.split("\n") if line.strip()]
        return items, items
    if parsed := json_cell(cell):
        return parsed
    try:
        node, repeated = parse_yaml(cell, "")
        if repeated:
            raise InputError(*repeated)
    except InputError as error:
        example = json.dumps(["first", "second"] if field in ("tags", "turns", "rubric", "attachments") else {"a": 1})
        cause = f"cannot read the {field} cell: {error.problems[0].cause}"
        raise InputError(Problem(place, cause, f"write it as JSON, like {example}")) from error
    return node.data(), node.data(spelled=True)


_QUOTED = re.compile(r""""[^"\\]*"|'[^'\\]*'""")


def as_list(value: Any) -> list[Any] | None:
    """A list, or the list that a table's cell spells out, as in ["grey", "gray"] or ['grey', 'gray']."""
    if isinstance(value, str) and (text := value.strip())[:1] + text[-1:] == "[]":
        return _parsed(text)
    return value if isinstance(value, list) else None


def alternatives(value: Any) -> list[Any]:
    """For `match: any`, with which a cell may also say grey|gray."""
    if (listed := as_list(value)) is not None:
        return listed
    parts = [part.strip() for part in value.split("|")] if isinstance(value, str) and "|" in value else []
    return parts if parts and all(parts) else [value]


@lru_cache(maxsize=1024)
def _parsed(text: str) -> list[Any] | None:
    if text[1] in "“‘":  # a spreadsheet's quotes
        text = plain(text)
    if _QUOTED.sub("", text[1:-1]).isspace():  # pandas writes an array with no commas
        text = f"[{', '.join(_QUOTED.findall(text))}]"
    with suppress(InputError):
        if isinstance(spelled := parse_cell("expected", text, "")[1], list):
            return spelled
    return None


def about(case: Case, cause: str, fix: str) -> Problem:
    return Problem(case.place, f"case {quoted(case.id)} {cause}", fix, is_about_case=True)


def how_to_supply(field: str, case: Case) -> str:
    """The fix for a case that lacks a field."""
    others = f" (it has {', '.join(list(case.vars)[:8])})" if case.vars else ""
    others += IF_NO_HEADER * is_table(Path(Place.parse(case.place).file))
    return f"add `{field}`, or name the file's column for it with `columns: {{{field}: NAME}}`{others}"
