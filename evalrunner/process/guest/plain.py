"""Turning what a function returns into JSON data."""

from __future__ import annotations

import base64
import dataclasses
import enum
import json
import math
import numbers
import os
from collections import deque
from collections.abc import Mapping, Set, ValuesView
from datetime import timedelta
from typing import Any

from .protocol import Refusal

MAX_DEPTH = 100
_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
# By name, so that no library is imported to ask: pydantic 2, numpy and torch, pandas, dates and times.
_CONVERTERS = ("model_dump", "tolist", "to_dict", "isoformat")
# Where the messages of Bedrock, Gemini and pydantic-ai hold bytes. Elsewhere, bytes are likely an answer not decoded.
_BINARY_KEYS = ("['bytes']", "['redactedContent']", "['thought_signature']", "['data']")


def plain(value: Any, place: str, depth: int = 0) -> Any:
    """`place` names the value in an error."""
    if type(value) in _AS_THEY_ARE:
        return value
    if depth > MAX_DEPTH:
        raise Refusal(f"{place.partition('[')[0]} holds itself, or is nested more than {MAX_DEPTH} deep")
    if type(value) is float:
        if not math.isfinite(value):
            raise Refusal(f"{place} is {value}, which JSON cannot hold")
        return value
    if isinstance(value, Mapping):
        return {_key(key, place): plain(item, f"{place}[{key!r}]", depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple, deque, range, ValuesView)):
        return [plain(item, f"{place}[{index}]", depth + 1) for index, item in enumerate(value)]
    if isinstance(value, Set):
        items = plain(list(value), place, depth)
        try:
            return sorted(items)
        except TypeError:
            return sorted(items, key=json.dumps)
    return plain(_simpler(value, place), place, depth + 1)


def _key(key: Any, place: str) -> str:
    key = plain(key, f"a key of {place}")
    return key if isinstance(key, str) else json.dumps(key)


def _simpler(value: Any, place: str) -> Any:
    kind = type(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes) and place.endswith(_BINARY_KEYS):
        return base64.b64encode(value).decode()
    if isinstance(value, bytes) and place.endswith("['messages']"):  # pydantic-ai's all_messages_json()
        return value.decode(errors="replace")
    if isinstance(value, timedelta):
        return value.total_seconds()
    if hasattr(kind, "all_messages") and hasattr(value, "output"):  # pydantic-ai keeps them in private fields
        return {"kind": "agent-run", "output": value.output, "messages": value.all_messages()}
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    for method in _CONVERTERS:
        if hasattr(kind, method):
            return getattr(value, method)()
    if hasattr(kind, "__fields__") and hasattr(kind, "dict"):  # pydantic 1
        return value.dict()
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) or kind.__name__ == "Decimal":
        return float(value)
    if isinstance(value, os.PathLike) or kind.__name__ in ("UUID", "AnyUrl", "HttpUrl"):
        return str(value)
    raise Refusal(
        f"{place} is of type {kind.__name__}, which is not JSON data; "
        "use text, numbers, lists, dicts, dataclasses or pydantic models"
    )
