"""A named value in a file, and what the formats share in writing a text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

Steps = tuple[str, ...]  # the keys, list indexes or Python names that lead to a value

# These would be refused by a parser, read as a line end, or make a diff look like something else.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]")


@dataclass(frozen=True)
class Spot:
    steps: Steps
    start: int | None  # None: the parser does not say
    end: int = 0
    text: str | None = None  # None: it cannot be a target, and `cause` says why
    # For a new text: what could stand from `start` to `end`, the most readable first. Some may not read back right.
    spellings: Callable[[str], Iterable[str]] = lambda text: ()
    cause: str = "is not text"
    fix: str = ""


class Unreadable(Exception):
    def __init__(self, cause: str, line: int | None = None, fix: str = "correct the file") -> None:
        super().__init__(cause)
        self.line, self.fix = line, fix


def dotted(steps: Steps) -> str:
    """As hillclimb.yaml would name it."""
    return ".".join(step if re.fullmatch(r"""[^.\[\]"']+""", step) else f'"{step}"' for step in steps)


def line_end_of(source: str) -> str:
    return "\r\n" if "\r\n" in source else "\n"


def on_one_line(text: str, quote: str = '"') -> str:
    """A quoted string that YAML, TOML and Python all read as `text`."""
    return quote + _escaped(text).replace(quote, f"\\{quote}").replace("\n", "\\n").replace("\t", "\\t") + quote


def inside_triple_quotes(text: str, quote: str = '"') -> str:
    """For TOML and Python. Only a quote that could end the string is escaped."""
    return re.sub(rf"{quote}(?={quote}{quote}|\Z)", rf"\\{quote}", _escaped(text))


def _escaped(text: str) -> str:
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\\", "\\\\").replace("\r", "\\r"))
