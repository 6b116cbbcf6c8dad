"""Keeping a list of problems readable."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from evalrunner.errors import Problem

SHOWN = 3  # of each kind in each file

_PLACE = re.compile(r"(.*?)(?::(\d+))?(?::(\d+))?", re.DOTALL)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ANY_DETAIL = re.compile(rf"{_QUOTED}|\d+")
_CASE_DETAIL = re.compile(rf"(?:case|id) {_QUOTED}|cases\[\d+\]|:\d+")


def quoted(value: Any) -> str:
    """A value for a message: short, on one line, and with no control characters."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if isinstance(value, str) and len(value) > 80:
        value = value[:77] + "..."
    return json.dumps(value, ensure_ascii=False)


def condense(problems: Iterable[Problem], config_file: str = "") -> list[Problem]:
    """Problems in file order, with one that recurs on many rows said a few times and then counted.

    In `config_file`, problems are alike only if they differ in nothing but the case that they are about.
    """
    kinds: dict[tuple[str, str], list[Problem]] = defaultdict(list)
    for problem in dict.fromkeys(problems):
        file = _position(problem)[0]
        kinds[file, (_CASE_DETAIL if file == config_file else _ANY_DETAIL).sub("", problem.cause)].append(problem)
    shown = []
    for alike in kinds.values():
        if len(alike) > SHOWN + 2:
            alike[SHOWN - 1 :] = [_with_count(alike[SHOWN - 1], len(alike) - SHOWN)]
        shown += alike
    return sorted(shown, key=lambda problem: (_position(problem)[0] != config_file, _position(problem)))


def _with_count(problem: Problem, more: int) -> Problem:
    return Problem(problem.place, f"{problem.cause} (and {more:,} more like it in this file)", problem.fix)


def _position(problem: Problem) -> tuple[str, int, int]:
    match = _PLACE.fullmatch(problem.place)
    assert match is not None
    return match[1], int(match[2] or 0), int(match[3] or 0)
