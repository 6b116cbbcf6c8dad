"""Asks math-verify. This runs in a worker, which can be killed if SymPy does not end.

The library's own time limits are off: they need a Unix main thread. This folder has no __init__.py, so that the worker
does not import evalrunner.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify  # type: ignore[import-untyped]
from sympy import Number  # type: ignore[import-untyped]

# The grader takes units off. The library would take the h off 3h, and all that follows 3 in "3 \text{ or } 2^{5}".
_NORMALIZATION = replace(LatexExtractionConfig().normalization_config, units=False)
_LATEX = [LatexExtractionConfig(boxed_match_priority=0, normalization_config=_NORMALIZATION)]
_PLACES = 6


@lru_cache(maxsize=1024)
def _parsed(latex: str) -> list[Any]:
    """The expression, if it can be read, and then its text. An earlier one never stands in for the last."""
    return list(parse(latex, _LATEX, extraction_mode="first_match", parsing_timeout=None))


def _places(value: Any) -> int:
    """The library rounds to decimal places, which would make all small numbers equal."""
    if not isinstance(value, Number) or abs(value) >= 0.1:
        return _PLACES
    return _PLACES + (len(str(int(1 / abs(value)))) - 1 if value else 30)


def unreadable(values: list[str]) -> list[str]:
    return [value for value in values if all(isinstance(each, str) for each in _parsed(value))]


def compare(values: list[str], answer: str) -> tuple[bool, str | None]:
    """Whether the answer equals one of the values, and the text that was read of it."""
    if not (found := _parsed(answer)):
        return False, None
    is_right = any(
        verify(each, found, float_rounding=_places(each[0]), allow_set_relation_comp=True, timeout_seconds=None)
        for each in map(_parsed, values)
        if each
    )
    return is_right, found[-1] if isinstance(found[-1], str) else answer
