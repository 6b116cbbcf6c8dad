"""Columns that a JSON path takes out of another column, such as `$.inputs.question`."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from evalrunner.cases.json_text import json_cell
from evalrunner.cases.rows import Row, column_key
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
