"""Regular expressions that match what JavaScript would."""

import re

from evalrunner.errors import GraderError
from evalrunner.graders.patterns import compile_pattern

_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
# The syntax that both dialects have. Counting dots is not part of it: in JavaScript an emoji is two characters.
_TOKEN = re.compile(
    r"""(?x) \[\^? (?:\\[dwsnrt] | \\[^\w\s] | [^\\\[\]])+ \]
    | \\[dDwWsSbBnrt] | \\[^\w\s] | \(\?(?:[:=!]|<[=!]) | \((?![?*])
    | (?:[*+?]|\{\d+(?:,\d*)?\}) \?? (?![*+?{]) | \.(?!\{) | [^\\\[\](){}*+?.] | \)"""
)
_IN_CLASS = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
_WORD = "[A-Za-z0-9_]"
_SPELLINGS = {
    "$": r"\Z",
    ".": r"[^\r\n]",
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": _WORD,
    r"\W": "[^A-Za-z0-9_]",
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
}


def literal(text: str) -> str:
    """Like re.escape, but it leaves a sentence readable."""
    pattern = re.sub(r"[\\.^$*+?()\[\]{}|\n\r\t]", lambda found: _ESCAPES.get(found[0], "\\" + found[0]), text)
    return pattern if pattern.strip() else f"(?:{pattern})"  # the grader refuses a blank one


def from_javascript(pattern: str) -> str | None:
    """The same expression in Python's dialect, or None if only Node can be trusted with it."""
    tokens = _TOKEN.findall(pattern)
    if "".join(tokens) != pattern or not pattern.strip() or max(pattern) > "\uffff":
        return None
    if re.search(r"\\[dws]-[^\]]|[^\[]-\\[dws][^\[]*\]", pattern):  # perhaps a range that ends in a class
        return None
    converted = "".join(map(_respelled, tokens))
    try:
        compile_pattern(converted)
    except GraderError:
        return None
    return converted


def _respelled(token: str) -> str:
    if token.startswith("["):
        return re.sub(r"\\.", lambda escape: _IN_CLASS.get(escape[0], escape[0]), token)
    return _SPELLINGS.get(token, token)
