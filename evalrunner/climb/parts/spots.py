"""What the formats share: a named value in a file, ways to write a text, and the placeholders that a text must keep."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from string import Formatter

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


FIELD = re.compile(r"(?<![{$])\{(?:[^\W\d]\w*|\d*)(?:\.\w+|\[\w+\])*(?:![rsa])?(?::[^{}\s]*)?\}(?!\})")
_PERCENT = re.compile(r"%%|%(?:\(\w+\))?[-+#0]*\d*(?:\.\d+)?[sdrf]")
_OTHERS = (
    re.compile(r"\{\{-?\s*[^\W\d][^{}]*\}\}|\{%.*?%\}", re.DOTALL),  # Jinja and Mustache
    re.compile(r"\$\{[^{}]+\}|(?<!\$)\$[^\W\d]\w*"),  # string.Template, the shell and OmegaConf
)
_DOCTEST = re.compile(r"(?m)^\s*(?:>>>|\.\.\.) .*")


def format_fields(text: str) -> list[str] | None:
    """As str.format reads them, or None if it cannot."""
    try:
        parsed = list(Formatter().parse(text))
    except ValueError:
        return None
    return [
        "{" + name + (f"!{conversion}" if conversion else "") + (f":{spec}" if spec else "") + "}"
        for _, name, spec, conversion in parsed
        if name is not None
    ]


def _difference(old: list[str], new: list[str]) -> str | None:
    def key(placeholder: str) -> str:
        return "".join(placeholder.split())

    if dropped := [found for found in old if key(found) not in map(key, new)]:
        return f"drops the placeholder {dropped[0]}"
    if added := [found for found in new if key(found) not in map(key, old)]:
        return f"adds {added[0]}, which the app would take for a placeholder"
    before, after = ([found for found in side if re.match(r"\{[}:!]|%[^(%]", found)] for side in (old, new))
    return None if before == after else f"changes the number or order of the placeholders {' '.join(before)}"


def placeholder_fault(old: str, new: str) -> str | None:
    """Only the kinds of placeholder that `old` has count. In any other text, braces and signs are just text."""
    fields = format_fields(old)
    if fields and FIELD.search(old) and all(map(FIELD.fullmatch, fields)):
        now = format_fields(new)
        fault = "has a brace with no partner" if now is None else _difference(fields, now)
        return fault and f"{fault}; it is a format string, so keep its placeholders and write other braces twice"
    kinds: list[Callable[[str], list[str]]] = [FIELD.findall, *(pattern.findall for pattern in _OTHERS)]
    kinds += [_percent_signs] if "%" not in _PERCENT.sub("", old) else []
    faults = (_difference(find(old), find(new)) for find in kinds if set(find(old)) - {"{}"})
    return next(filter(None, faults), None)


def _percent_signs(text: str) -> list[str]:
    """A lone one counts, since `%` would fail on it."""
    return [found for found in re.findall(rf"{_PERCENT.pattern}|%", text) if found != "%%"]


def adds_doctest(old: str, new: str) -> bool:
    return ">>>" in new and not set(_DOCTEST.findall(new)) <= set(_DOCTEST.findall(old))
