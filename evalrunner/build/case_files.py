"""The case files that we write: JSONL, which keeps every value exactly and shows a case a line in a diff."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from evalrunner.records import Json
from evalrunner.store import encode


def case_lines(rows: Iterable[Json]) -> str:
    """Fields that say nothing are left out, but an empty answer or state says something."""
    filled = (
        {
            key: value
            for key, value in row.items()
            if value or (key in ("input", "expected", "state") and value is not None)
        }
        for row in rows
    )
    return "".join(json.dumps(json.loads(encode(row)), ensure_ascii=False) + "\n" for row in filled)


def data_in(cell: Any) -> Any:
    """The list or object that a text spells in JSON. Anything else is returned as it is."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell
