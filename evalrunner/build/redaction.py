"""Personal data out, numbered markers in. A value gets the same marker wherever it is; the values stay in memory."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import phonenumbers

from evalrunner.build.case_files import data_in
from evalrunner.build.detectors import Found, find_all, identity
from evalrunner.errors import InputError, Problem
from evalrunner.report.text import count
from evalrunner.store import SECRETS

LIMITS = (
    "It cannot catch names, postal addresses, dates of birth, your own ids, numbers in words, or anything in an image."
)

_NOUNS = {"EMAIL": "e-mail", "PHONE": "phone number", "CARD": "card number", "ACCOUNT": "account number"}
_NOUNS |= {"KEY": "key", "REDACTED": "other value"}
_FIELDS = {
    "PHONE": re.compile(r"(phone|mobile|fax)(number|num|no)?$"),
    "CARD": re.compile(r"(card(number|num|no)|^cvv|^cvc)$"),
    "ACCOUNT": re.compile(r"((account|acct|routing|passport)(number|num|no)|iban|sortcode|^ssn)$"),
    "KEY": re.compile(r"(password|passwd|secret|(api|secret|access|private)key|(access|auth|refresh|api)token)$"),
}
_MARKER = re.compile(rf"\[(?:{'|'.join(_NOUNS)})_\d+\]")
# Changing these would break a case or a conversation, and a wide --redact could match them.
_STRUCTURE = re.compile(
    r"id|input|expected|tags|source|reason|vars|output|messages|production|ticket|written|synthetic"
    r"|role|content|type|text|name|system|user|assistant|tool_use|tool_result|tool_use_id|(call|toolu)_[A-Za-z0-9]{20,}"
    r"|(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/]{2000,}=*"
)
_SHORTEST_ECHO = 6  # a field's value is also sought in other text, unless it is too short to mean anything


class Redactor:
    def __init__(self, patterns: Sequence[str] = (), regions: Sequence[str] = ()) -> None:
        self._patterns = list(map(_compiled, patterns))
        self._regions = [_known_region(region.upper()) for region in regions or ("US", "GB")]
        self._markers: dict[str, str] = {}  # by identity
        self._counts: Counter[str] = Counter()

    def also(self, pattern: str) -> str:
        self._patterns.append(_compiled(pattern))
        return pattern

    def redact(self, value: Any) -> Any:
        """JSON data with every find replaced: in keys, in numbers, and in JSON that a string holds."""
        echoes: dict[str, str] = {}
        first = self._data(value, None, echoes)
        return self._data(value, None, echoes) if echoes else first

    def report(self) -> str:
        replaced = ", ".join(count(amount, _NOUNS[kind]) for kind, amount in self._counts.items())
        return f"{f'Replaced {replaced}' if replaced else 'Found no personal data to replace'}. {LIMITS}"

    def _data(self, value: Any, kind: str | None, echoes: dict[str, str]) -> Any:
        """`kind` is what the field's name says that it holds. `echoes` collects values to seek in the whole record."""
        match value:
            case dict():
                items = value.items()
                return {self._text(key, echoes): self._data(item, _kind_of(key), echoes) for key, item in items}
            case list() | tuple():
                return [self._data(item, kind, echoes) for item in value]
            case None | bool():
                return value
            case str() if (
                nested := data_in(value)
            ) is not value:  # as in a tool call, where escapes would hide a value
                with suppress(RecursionError):  # what is nested too deeply is read as plain text
                    redacted = self._data(nested, kind, echoes)
                    return value if redacted == nested else json.dumps(redacted, ensure_ascii=False)
        text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
        if kind and _fits(kind, text):
            return self._marker(kind, text, echoes)
        if isinstance(value, float) and not value.is_integer():
            return value
        redacted = self._text(text, echoes)
        return value if redacted == text else redacted

    def _text(self, text: str, echoes: dict[str, str]) -> str:
        if _STRUCTURE.fullmatch(text):
            return text
        text, pieces, done = SECRETS.hide(text), [], 0
        # Of finds that start together the longest wins, and then the surest.
        for start, end, kind in sorted(self._finds(text, echoes), key=lambda found: (found.start, -found.end)):
            if start >= done:
                pieces += [text[done:start], self._marker(kind, text[start:end], echoes)]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _finds(self, text: str, echoes: dict[str, str]) -> Iterator[Found]:
        yield from (Found(*found.span(), "") for found in _MARKER.finditer(text))
        yield from find_all(text, self._regions)
        for pattern in self._patterns:
            yield from (Found(*found.span(), "REDACTED") for found in pattern.finditer(text) if found[0])
        for echo, kind in echoes.items():
            if echo in text:
                yield from (Found(*found.span(), kind) for found in re.finditer(re.escape(echo), text))

    def _marker(self, kind: str, text: str, echoes: dict[str, str]) -> str:
        if _MARKER.fullmatch(text):
            return text
        if len(text) >= _SHORTEST_ECHO and kind != "REDACTED":
            echoes.setdefault(text, kind)
        if (key := identity(kind, text, self._regions)) not in self._markers:
            self._counts[kind] += 1
            self._markers[key] = f"[{kind}_{self._counts[kind]}]"
        return self._markers[key]


def _kind_of(field: str) -> str | None:
    name = re.sub(r"[\W_]", "", field).lower()
    return next((kind for kind, pattern in _FIELDS.items() if pattern.search(name)), None)


def _fits(kind: str, text: str) -> bool:
    """A column called `phone` may as well hold "iPhone 15"."""
    return bool(text.strip()) and (kind == "KEY" or sum(map(str.isdigit, text)) >= 3)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(Problem("--redact", f"this is not a regular expression: {error}", "correct it")) from error


def _known_region(region: str) -> str:
    if region not in phonenumbers.SUPPORTED_REGIONS:
        raise InputError(Problem("--region", f'"{region}" is not a country code', "use two letters, such as DE"))
    return region
