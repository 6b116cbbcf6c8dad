"""Personal data out, numbered markers in. A value gets the same marker wherever it is; the values stay in memory."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import phonenumbers

from evalrunner.build.detectors import Found, find_all, identity
from evalrunner.build.formats import parsed_if_json
from evalrunner.build.people import People
from evalrunner.english import count
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json, as_text
from evalrunner.store import SECRETS

LIMITS = (
    "It cannot catch names or postal addresses that no column gives, your own ids or numbers in words, "
    "or read images or PDFs."
)

_NOUNS = {"EMAIL": "e-mail", "PHONE": "phone number", "CARD": "card number", "CVV": "CVV", "EXPIRY": "expiry date"}
_NOUNS |= {"ACCOUNT": "account number", "NAME": "name", "ADDRESS": "postal address", "BIRTH_DATE": "birth date"}
_NOUNS |= {"IP": "IP address", "LINK": "login link", "KEY": "key", "REDACTED": "other value"}
_FIELDS = {
    "PHONE": re.compile(r"(phone|mobile|fax|whatsapp|^tel|^cell)(number|num|no)?$"),
    "CARD": re.compile(r"(card|^cc)(number|num|no)$"),
    "CVV": re.compile(r"(cvv|cvc|securitycode)$"),
    "EXPIRY": re.compile(r"(card|^cc)exp(iry|iration)?(date)?$"),
    "ACCOUNT": re.compile(r"((account|acct|routing|passport)(number|num|no)|^account|^acct|iban|sortcode|^ssn)$"),
    "KEY": re.compile(r"(password|passwd|^pwd|secret|(api|secret|access|private)key|(access|auth|refresh|api)token)$"),
}
_MARKER = re.compile(rf"\[({'|'.join(_NOUNS)})_(\d{{1,9}})\]")
# Changing these would break a case or a conversation, and a wide --redact could match them.
_STRUCTURE = re.compile(
    r"id|input|expected|tags|source|reason|vars|output|messages|production|ticket|written|synthetic"
    r"|role|content|type|text|name|system|user|assistant|tool_use|tool_result|tool_use_id|(call|toolu)_[A-Za-z0-9]{20,}"
    r"|(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/]{2000,}=*"
)
_SHORTEST_SOUGHT = 6  # a value is also sought in the rest of its record, unless it is too short to mean anything


@dataclass(frozen=True)
class _Record:
    """What is known of the one record that is being redacted."""

    people: People
    is_label: bool = False
    seen: dict[str, str] = field(default_factory=dict)  # the values found so far, with their kinds


class Redactor:
    def __init__(self, patterns: Sequence[str] = (), regions: Sequence[str] = ()) -> None:
        self.patterns = {pattern: _compiled(pattern) for pattern in patterns}
        self._regions = [_known_region(region.upper()) for region in regions or ("US", "GB")]
        self.people = People()
        self._markers: dict[str, str] = {}  # by identity
        self._counts: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()  # the highest number of each kind that an earlier command used

    def add_pattern(self, pattern: str) -> str:
        self.patterns[pattern] = _compiled(pattern)
        return pattern

    def skip_markers_in(self, redacted: Any) -> None:
        """Their values are forgotten, and giving a number out again would make two people look like one."""
        for kind, number in _MARKER.findall(as_text(redacted)):
            self._taken[kind] = max(self._taken[kind], int(number))

    def redact(self, value: Any, row: Json | None = None) -> Any:
        """JSON data with every find replaced: in keys, in numbers, and in JSON that a string holds.

        `row` has the columns that it was made from, those that are left out too. They say who it is about.
        """
        record = _Record(People([{"value": value}, row or {}]))
        first = self._data(value, None, record)
        # Again, for mentions before a value was recognised.
        return self._data(value, None, record) if record.seen else first

    def redact_label(self, label: str) -> str:
        """The same for every case: the label Green stays, even in a ticket from Ms Green."""
        return self._text(label, _Record(People(), is_label=True))

    def report(self) -> str:
        replaced = ", ".join(count(n, _NOUNS[kind]).replace("sss", "sses") for kind, n in self._counts.items())
        return f"{f'Replaced {replaced}' if replaced else 'Found no personal data to replace'}. {LIMITS}"

    def _data(self, value: Any, kind: str | None, record: _Record) -> Any:
        """`kind` is what the field's name says that it holds."""
        match value:
            case dict():
                items = value.items()
                return {self._text(key, record): self._data(item, _kind_of(key), record) for key, item in items}
            case list() | tuple():
                return [self._data(item, kind, record) for item in value]
            case None | bool():
                return value
            case str() if (nested := parsed_if_json(value)) is not value:  # JSON's escapes would hide a value
                with suppress(RecursionError):  # what is nested too deeply is read as plain text
                    redacted = self._data(nested, kind, record)
                    return value if redacted == nested else json.dumps(redacted, ensure_ascii=False)
        text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
        if kind and _fits(kind, text):
            return self._marker(kind, text, record)
        if isinstance(value, float) and not value.is_integer():
            return value
        redacted = self._text(text, record)
        return value if redacted == text else redacted

    def _text(self, text: str, record: _Record) -> str:
        if _STRUCTURE.fullmatch(text):
            return text
        text, pieces, done = SECRETS.hide_known(text), [], 0
        # Of finds that start together the longest wins, and then the surest.
        for start, end, kind, value in sorted(self._finds(text, record), key=lambda found: (found.start, -found.end)):
            if start >= done:
                pieces += [text[done:start], self._marker(kind, text[start:end], record, value)]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _finds(self, text: str, record: _Record) -> Iterator[Found]:
        yield from (Found(*found.span(), "") for found in _MARKER.finditer(text))
        yield from self.people.find(text, record.people, only_whole=record.is_label)
        yield from find_all(text, self._regions)
        for pattern in self.patterns.values():
            yield from (Found(*found.span(), "REDACTED") for found in pattern.finditer(text) if found[0])
        for known, kind in record.seen.items():
            if known in text:
                yield from (Found(*found.span(), kind) for found in re.finditer(re.escape(known), text))

    def _marker(self, kind: str, text: str, record: _Record, value: str = "") -> str:
        if _MARKER.fullmatch(text):
            return text
        if len(text) >= _SHORTEST_SOUGHT and kind != "REDACTED" and not value:
            record.seen.setdefault(text, kind)
        if (key := identity(kind, value or text, self._regions)) not in self._markers:
            self._counts[kind] += 1
            self._markers[key] = f"[{kind}_{self._taken[kind] + self._counts[kind]}]"
        return self._markers[key]


def without_marker_numbers(text: str) -> str:
    """For comparing texts that were redacted at different times."""
    return _MARKER.sub(r"[\1]", text)


def _kind_of(header: str) -> str | None:
    name = re.sub(r"[\W\d_]", "", header).lower()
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
