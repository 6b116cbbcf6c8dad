"""From a file's columns to a case's fields."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from evalrunner.cases import Row
from evalrunner.cases.json_text import json_rows
from evalrunner.cases.rows import column_key
from evalrunner.cases.yaml_text import parse_yaml
from evalrunner.config.usage import ANSWER_KEY, Usage
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.shipped import schema

FIELDS: Json = schema("eval")["$defs"]["case"]["properties"]
_TAG_SEPARATOR = re.compile(r"[,;|\n]")


@dataclass(frozen=True)
class Layout:
    fields: dict[str, str]  # the column of each field that the rows have
    vars: dict[str, str]  # the column of each var
    answer_key: frozenset[str]  # columns, in their `column_key` form


def lay_out(columns: Sequence[str], mapping: Json, usage: Usage) -> Layout:
    """Names match whatever their case and spacing, but an exact match comes first."""
    loosely = {column_key(column): column for column in reversed(columns)}

    def find(name: str) -> str | None:
        return name if name in columns else loosely.get(column_key(name))

    mapped = {field: column for field, name in mapping.items() if name and (column := find(name))}
    unmapped = (field for field in FIELDS if field not in mapping and (field != "repeat" or usage.recorded_apps))
    by_name = {field: column for field in unmapped if (column := find(field)) and column not in mapped.values()}
    fields = by_name | mapped
    secret = {column for field, column in fields.items() if field in ANSWER_KEY}
    secret |= {column for column in columns if column_key(column) in ANSWER_KEY and column not in fields.values()}
    named = {name: column for name in sorted(usage.names - {"input", "vars"}) if (column := find(name))}
    used = {name: column for name, column in named.items() if column not in secret or name in usage.recorded}
    spoken_for = {*fields.values(), *secret, *used.values()}
    others = {column: column for column in columns if column not in spoken_for}
    return Layout(fields, others | used, frozenset(map(column_key, secret)))


def wanted_columns(mapping: Json, usage: Usage) -> Collection[str]:
    return {"id", "input", "expected", "tags", *filter(None, mapping.values()), *usage.names}


def split_tags(cell: str) -> list[str]:
    return [tag.strip() for tag in _TAG_SEPARATOR.split(cell) if tag.strip()]


def parse_cell(field: str, cell: str, place: str) -> tuple[Any, Any]:
    """A structured field from text, and the same as spelled. It is JSON or YAML, or for a list, an item a line."""
    cell = cell.strip()
    if field in ("tags", "turns", "rubric", "attachments") and not (cell.startswith("[") and cell.endswith("]")):
        items = split_tags(cell) if field == "tags" else [line.strip() for line in cell.split("\n") if line.strip()]
        return items, items
    row = next(json_rows(f'{{"cell": {cell}}}'.replace("\n", " "), ""))
    if isinstance(row, Row):
        return row.values["cell"], (row.spelled or row.values)["cell"]
    try:
        node, repeated = parse_yaml(cell, "")
        if repeated:
            raise InputError(*repeated)
    except InputError as error:
        example = json.dumps(["first", "second"] if field in ("tags", "turns", "rubric", "attachments") else {"a": 1})
        cause = f"cannot read the {field} cell: {error.problems[0].cause}"
        raise InputError(Problem(place, cause, f"write it as JSON, like {example}")) from error
    return node.data(), node.data(spelled=True)
