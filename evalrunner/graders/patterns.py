"""Users' regular expressions, under a time limit."""

from functools import lru_cache
from typing import TYPE_CHECKING

from evalrunner.errors import GraderError
from evalrunner.graders.base import show

if TYPE_CHECKING:
    from regex import Match, Pattern

TIME_LIMIT_S = 1.0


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
        raise GraderError(f"the regex {show(pattern)} ran past its limit of {TIME_LIMIT_S:g} s") from error
