"""The values of a JSON or TOML file."""

import json
import re
import tomllib
from collections.abc import Iterator
from functools import partial
from typing import Any

from evalrunner.cases.json_text import members
from evalrunner.climb.parts.spots import (
    UNSAFE,
    Spot,
    Steps,
    Unreadable,
    inside_triple_quotes,
    line_end_of,
    on_one_line,
)
from evalrunner.documents.editing import spliced


def _json_spellings(old: str, text: str) -> Iterator[str]:
    if old.isascii() and "\\u" in old:
        yield json.dumps(text)
    yield UNSAFE.sub(lambda found: json.dumps(found[0])[1:-1], json.dumps(text, ensure_ascii=False))


def _json_values(source: str, steps: Steps, start: int, end: int) -> Iterator[Spot]:
    if source[start] == '"':
        yield Spot(steps, start, end, json.loads(source[start:end]), partial(_json_spellings, source[start:end]))
        return
    yield Spot(steps, start)
    for key, begins, ends in members(source, start) if source[start] in "[{" else ():
        yield from _json_values(source, (*steps, str(key)), begins, ends)


def json_spots(source: str) -> list[Spot]:
    try:
        json.loads(source)
    except json.JSONDecodeError as error:
        raise Unreadable(f"this is not valid JSON: {error.msg}", error.lineno) from error
    return list(_json_values(source, (), len(source) - len(source.lstrip()), len(source.rstrip())))


_TOML_TOKEN = re.compile(
    r'''(?P<string>"""(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*')(?P<is_key>[ \t]*(?=[=.]))?'''
    r"|#[^\n]*|[][{}=\n]",
    re.DOTALL,
)


def _toml_strings(source: str) -> Iterator[tuple[int, int]]:
    """Where the strings of a valid file are, other than its keys. No TOML parser gives positions."""
    depth, is_value = 0, False
    for token in _TOML_TOKEN.finditer(source):
        depth += (token[0] in "[{") - (token[0] in "]}")
        is_value = token[0] == "=" or (is_value and (token[0] != "\n" or depth > 0))
        if is_value and token["string"] and token["is_key"] is None:
            yield token.span()


def _toml_spellings(old: str, line_end: str, text: str) -> Iterator[str]:
    may_be_literal = old.startswith("'") and not UNSAFE.search(text)
    if "\n" in text or old[:3] in ('"""', "'''"):
        # A line end just after the opening quotes is no part of the text.
        opening = "\n" if "\n" in text or old[3:4] in "\r\n" else ""
        if may_be_literal and "'''" not in text:
            yield f"'''{opening}{text}'''".replace("\n", line_end)
        yield f'"""{opening}{inside_triple_quotes(text)}"""'.replace("\n", line_end)
    elif may_be_literal and "'" not in text:
        yield f"'{text}'"
    yield on_one_line(text)


def _values(data: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    yield steps, data
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield from _values(value, (*steps, str(key)))


def toml_spots(source: str) -> list[Spot]:
    """A second reading, with a number in place of each string, tells which string belongs to which key."""
    try:
        data = tomllib.loads(source)
    except tomllib.TOMLDecodeError as error:
        raise Unreadable(f"this is not valid TOML: {error}") from error
    spans, line_end = list(_toml_strings(source)), line_end_of(source)
    numbers = dict(_values(tomllib.loads(spliced(source, [(*span, str(n)) for n, span in enumerate(spans)]))))
    spots = []
    for steps, value in _values(data):
        if isinstance(value, str):
            start, end = spans[numbers[steps]]
            spots.append(Spot(steps, start, end, value, partial(_toml_spellings, source[start:end], line_end)))
        else:
            spots.append(Spot(steps, None))
    return spots
