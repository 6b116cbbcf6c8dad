"""Several right answers in one expected value."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from evalrunner.config.columns import parse_cell
from evalrunner.errors import InputError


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
    with suppress(InputError):
        if isinstance(spelled := parse_cell("expected", text, "")[1], list):
            return spelled
    return None
