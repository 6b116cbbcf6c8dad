"""The values in a case's columns: lists and data written in a cell, and the answer key that the app must not get."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from evalrunner.cases.files import is_table
from evalrunner.cases.json_text import json_cell
from evalrunner.cases.rows import Place, quoted
from evalrunner.cases.spellings import plain
from evalrunner.cases.yaml_text import parse_yaml
from evalrunner.errors import InputError, Problem
from evalrunner.records import Case, Json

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
