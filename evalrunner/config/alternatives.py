"""Several right answers in one expected value."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from evalrunner.config.columns import parse_cell
from evalrunner.config.typography import plain
from evalrunner.errors import InputError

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
