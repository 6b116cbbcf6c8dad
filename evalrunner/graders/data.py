"""JSON data: reading it from an answer or a cell, and comparing it."""

import json
import re
from contextlib import suppress
from typing import Any, NoReturn

from evalrunner.errors import GraderError
from evalrunner.graders.base import WrongAnswer, show
from evalrunner.records import Json, as_text

_FENCE = re.compile(r"^[ \t]*```", re.MULTILINE)
_FENCE_AT_EITHER_END = re.compile(r"^[ \t]*```|```[ \t\r]*$", re.MULTILINE)
_LANGUAGE = re.compile(r'(?i)[^\n{\["]*\n|json\b')


def parse_json(text: str) -> Any:
    """Strict JSON; anything else is a ValueError."""
    try:
        return json.loads(text, parse_constant=_refuse)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


def unfenced(text: str) -> str:
    """The content of the text's fenced block if it has exactly one, else the text."""
    for fence in (_FENCE, _FENCE_AT_EITHER_END) if "```" in text else ():
        if len(parts := fence.split(text)) == 3:
            language = _LANGUAGE.match(parts[1])
            return parts[1][language.end() if language else 0 :]
    return text


def structure_in(output: Any) -> Json | list[Any] | None:
    """The object or list that an output is, or that its text spells out."""
    if isinstance(output, str) and (text := unfenced(output)).lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            output = json.loads(text)  # with any NaN, which Python programs print
    return output if isinstance(output, dict | list) else None


def answer_data(output: Any, *, fenced: bool = True) -> Any:
    """The data in an output: itself, its text as JSON, or its one fenced block."""
    if output is not None and not isinstance(output, str):
        return output
    text = unfenced(as_text(output)) if fenced else as_text(output)
    try:
        return parse_json(text)
    except ValueError as error:
        raise WrongAnswer(f"{show(text)} is not JSON: {error}") from None


def cell_data(value: Any) -> Any:
    """A table's cell can hold an object or a list only as JSON text."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    try:
        return parse_json(value)
    except ValueError as error:
        raise GraderError(f"{show(value)} is not valid JSON: {error}") from None


def mismatch(wanted: Any, found: Any, path: str = "$") -> str | None:
    """Where `found` first departs from `wanted`, if it does. Objects may have more keys; lists may not be longer."""
    if isinstance(wanted, dict) and isinstance(found, dict) and wanted:  # {} would otherwise match every object
        for key, value in wanted.items():
            if key not in found:
                return f"{path}.{key} is missing"
            if difference := mismatch(value, found[key], f"{path}.{key}"):
                return difference
        return None
    if isinstance(wanted, list) and isinstance(found, list):
        if len(wanted) != len(found):
            return f"{path} has length {len(found)}, expected {len(wanted)}"
        differences = (mismatch(value, found[n], f"{path}[{n}]") for n, value in enumerate(wanted))
        return next(filter(None, differences), None)
    if wanted == found and isinstance(wanted, bool) == isinstance(found, bool):
        return None
    return f"{path} is {show(found)}, expected {show(wanted)}"
