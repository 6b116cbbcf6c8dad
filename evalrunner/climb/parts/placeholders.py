"""What the app fills in. A dropped placeholder loses an input. An added one may leak a value, or crash the app."""

import re
from collections.abc import Callable
from string import Formatter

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
