"""Users' regular expressions, under a time limit."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from evalrunner.config.typography import ALIKE
from evalrunner.errors import GraderError
from evalrunner.graders.base import show

if TYPE_CHECKING:
    from regex import Match, Pattern

TIME_LIMIT_S = 1.0
_MOST_CORRECTIONS = 20
_STARTS_WITH_A_CUE = re.compile(r"(?:\(\?[a-z]+\))?(?:\\b)?(?:[^\W\d]|#|\[[A-Za-z]{2}\])(?![?*+{])")
_VERBOSE = re.compile(r"\(\?[a-zA-Z01]*x")
_PIECE = re.compile(r"(?s)\\[NpP]\{[^}]*\}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\(\?[\w-]+[:)]|\{[\d ,]+\}|.")
_CLASSES = {character: f"[{group}]" for group in ALIKE for character in group}


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str, case_sensitive: bool = True) -> "Pattern[str]":
    import regex

    try:
        return regex.compile(pattern, 0 if case_sensitive else regex.IGNORECASE)
    except (regex.error, ValueError, KeyError, RecursionError, OverflowError) as error:
        raise GraderError(f"{show(pattern)} is not a valid regex: {error}") from error


def search(pattern: str, text: str, case_sensitive: bool = True) -> "Match[str] | None":
    try:
        return compile_pattern(pattern, case_sensitive).search(text, timeout=TIME_LIMIT_S)
    except (TimeoutError, MemoryError) as error:
        raise _too_slow(pattern) from error


def last_match(pattern: str, text: str) -> "Match[str] | None":
    """The last that is not empty. With a cue, as in "Answer: (.*)", it may lie inside the one before it."""
    compiled, last = compile_pattern(pattern), None
    try:
        for match in compiled.finditer(text, timeout=TIME_LIMIT_S):
            last = match if last is None or match.end() > match.start() else last
        for _ in range(_MOST_CORRECTIONS if compiled.groups and _STARTS_WITH_A_CUE.match(pattern) else 0):
            if not last or last.start(1) <= last.start():
                break
            if not (inner := compiled.search(text, last.start(1), last.end(), timeout=TIME_LIMIT_S)):
                break
            last = inner
    except (TimeoutError, MemoryError) as error:
        raise _too_slow(pattern) from error
    return last


@lru_cache(maxsize=4096)
def widened(pattern: str) -> str:
    """With each bare quote, space or hyphen standing for its typographic forms too. Classes and escapes stay."""
    if _VERBOSE.search(pattern) or not (pattern.isascii() or any(map(str.isalnum, pattern))):
        return pattern
    return _PIECE.sub(lambda piece: _CLASSES.get(piece[0], piece[0]), pattern)


def _too_slow(pattern: str) -> GraderError:
    for plain, wide in _CLASSES.items():
        pattern = pattern.replace(wide, plain)
    return GraderError(f"the regex {show(pattern)} ran past its limit of {TIME_LIMIT_S:g} s")
