"""Replaces personal data with numbered markers. A value gets the same marker wherever it appears.

The names, addresses and dates of birth that a file's columns give are also found in its free text.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import phonenumbers

from evalrunner.authoring.detectors import Day, Found, dates_in, find_all, folded, identity, personal_values
from evalrunner.authoring.known_people import KnownPeople
from evalrunner.cases import json_in
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json, as_text
from evalrunner.store import SECRETS, digest
from evalrunner.wording import count

_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af"  # scripts in which each character is taken as a word
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W\d_{_UNSPACED}][\u0300-\u036f]*)+|\d+")
_BETWEEN_WORDS = re.compile(r"[\s,.'\u2019#/_+-]{0,3}")
_LOWER_CASE_WORD = re.compile(r"(?<!\S)[a-z]{3,}(?=[,.!?]?(?!\S))")
_LONGEST_PHRASE = 40  # words
_STREETS = {"street": "st", "road": "rd", "avenue": "ave", "lane": "ln", "drive": "dr", "court": "ct", "place": "pl"}
_STREETS |= {"boulevard": "blvd", "square": "sq", "terrace": "ter", "highway": "hwy", "way": "way", "close": "close"}
_STREETS |= {"crescent": "cres", "gardens": "gdns", "parkway": "pkwy", "circle": "cir", "trail": "trl", "plaza": "plz"}
_SHORT_FORMS = _STREETS | {"apartment": "apt", "suite": "ste", "north": "n", "south": "s", "east": "e", "west": "w"}
_POSTCODE = re.compile(r"\b(?:\d{5}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d)\b")
_NO_NAME = "mr mrs ms miss dr prof sir jr sr ii iii de del der den di da du la le el al van von bin the and of"
_ALSO_WORDS = """
amber an angel april art august autumn baker ball banks bar bell berry best bill black blue board bond book box brand
bridge brown bush call can card care carter case cash chance chase check chip church close cook cross dale dawn day
dean do drew early earl east faith fast field fine ford fox frank free friend gene glass go gold good grace grant gray
green grey guy hall hand hardy he head hill holder holly hope house hunt hunter in iris ivy jack jean joy june key king
lane law light lily little long love low ma major man march mark marsh mason max may me miles min money moon more
new no noble north on page park pat pay penny post power price ray read reed rice rich river rob rock rose ruby
sale sandy sharp ship short sky small smart snow so son south spring star still stock stone story street strong sue
summer sun swift to wall ward watch water way weeks well wells west white will winter wise wood woods work young
"""
_NOT_NAMES, _COMMON = frozenset(_NO_NAME.split()), frozenset(_ALSO_WORDS.split())
_INTRODUCED = re.compile(
    r"(?i)(?:\b(?:this is|name is|name's|i am|i'm|mr|mrs|ms|dr|dear|hi|hello|regards)[.,]?|thanks,)\s+\Z"
)
_GOES_ON_AS_A_WORD = re.compile(r"(?i) (?:i|you|we|it|he|she|they|the|a|my|me|this|that|there|be|not|\d+\w*)\b")


class _Word(NamedTuple):
    start: int
    end: int
    plain: str  # in lower case, without accents
    key: str  # the same, with "Street" as "st"


class People:
    """What is known of the people in some records.

    A whole name, street or date is found anywhere. What is less distinct, such as a name in lower case, a postcode or
    a birthday with no year, is found only in the record that it came from.
    """

    def __init__(self, records: Sequence[Json] = (), earlier: KnownPeople | None = None) -> None:
        self._earlier = earlier
        self._phrases: dict[tuple[str, ...], tuple[str, str]] = {}  # each with its kind, and the value it is from
        self._starts: dict[str, int] = {}  # the longest phrase that starts with each word
        self._details: dict[tuple[str, ...], tuple[str, str]] = {}  # such as towns and postcodes
        self._parts: dict[str, str] = {}  # of names
        self._days: dict[Day, str] = {}
        self._in_lower_case: Counter[str] = Counter()  # how many records use it as a word
        for record in records:
            self.learn(record)

    def learn(self, record: Json) -> None:
        values = list(personal_values(record))
        for kind, value in values:
            {"NAME": self._learn_name, "ADDRESS": self._learn_address, "BIRTH_DATE": self._learn_date}[kind](value)
        # One column may have the first name, and the next the last.
        for first, last in pairwise(value for kind, value in values if kind == "NAME"):
            if " " not in first + last:
                self._learn_name(f"{first} {last}")
        words = {word for text in record.values() if isinstance(text, str) for word in _LOWER_CASE_WORD.findall(text)}
        self._in_lower_case.update(words.difference(*(_keys(value) for _, value in values)))

    def _learn_name(self, name: str) -> None:
        keys = _keys(name)
        parts = [word for word in map(folded, _WORD.findall(name)) if word[1:].isalpha() and word not in _NOT_NAMES]
        whole = " ".join(sorted(parts) or keys)
        if len(keys) > 1:
            for phrase in (keys, (*keys[1:], keys[0]), (keys[-1], *keys[:-1])):
                self._add_phrase(phrase, "NAME", whole)
        if len(parts) > 1:
            for pair in ((parts[0], parts[-1]), (parts[-1], parts[0]), *pairwise(parts)):
                self._add_phrase(tuple(map(_key, pair)), "NAME", whole)
            parts.append(parts[0] + parts[-1])  # as in a handle or a file's name
        for part in parts:
            self._parts.setdefault(part, whole)

    def _learn_address(self, address: str) -> None:
        whole = " ".join(_keys(address))
        for piece in [address, *re.split(r"[,;\n]", address), *_POSTCODE.findall(address)]:
            keys = _keys(piece)
            last = next((n for n, key in enumerate(keys) if n and key in _STREETS.values()), len(keys))
            street = keys[: last + 1]
            unnumbered = tuple(key for key in street if not key.isdigit())
            if len(keys) > 1 and (last < len(keys) or piece == address or unnumbered != street):
                for phrase in (keys, street):
                    self._add_phrase(phrase, "ADDRESS", whole)
                if last < len(keys) and len(unnumbered) > 1:
                    self._add_phrase(unnumbered, "ADDRESS", whole)
            elif len("".join(keys)) > 3:
                self._details.setdefault(keys, ("ADDRESS", whole))

    def _learn_date(self, text: str) -> None:
        days = [day for date in dates_in(text) for day in date.readings]
        for day in days:
            self._days.setdefault(day, text)
        if not days and len(text) > 3 and (keys := _keys(text)):
            self._details.setdefault(keys, ("BIRTH_DATE", text))

    def _add_phrase(self, keys: tuple[str, ...], kind: str, value: str) -> None:
        if len(keys) <= _LONGEST_PHRASE:
            self._phrases.setdefault(keys, (kind, value))
            self._starts[keys[0]] = max(len(keys), self._starts.get(keys[0], 0))

    def save(self, folder: Path) -> None:
        """Stores what is found in any record, for later commands. A note has the kind, and a hash of whose it is."""
        earlier = self._earlier or KnownPeople()
        words = {part for part in self._parts if part in _COMMON or self._in_lower_case[part] > 1}
        learnt: dict[Any, tuple[str, str]] = {part: ("NAME", self._parts[part]) for part in self._parts.keys() - words}
        learnt |= {day: ("BIRTH_DATE", text) for day, text in self._days.items() if day[0] is not None}
        learnt |= self._phrases
        notes = [(key, f"{kind} {earlier.hash_of(whose)}") for key, (kind, whose) in learnt.items()]
        earlier.save(folder, [*notes, *(((start,), "") for start in self._starts)])

    def _recall(self, text: str, earlier: KnownPeople) -> None:
        """Learns again whatever an earlier command stored, and this text mentions."""
        words = _words(text)
        for n, word in enumerate(words):
            if note := earlier.note_on(word.plain):
                self._parts.setdefault(word.plain, note.partition(" ")[2])
            if earlier.note_on((word.key,)) is not None:  # a phrase starts with it
                keys = _phrase(text, words[n : n + _LONGEST_PHRASE])
                for phrase in (keys[:length] for length in range(2, len(keys) + 1)):
                    if note := earlier.note_on(phrase):
                        self._add_phrase(phrase, *note.partition(" ")[::2])
        for day in (day for date in dates_in(text) for day in date.readings):
            if note := earlier.note_on(day):
                self._days.setdefault(day, note.partition(" ")[2])

    def find(self, text: str, own: "People", *, only_whole: bool = False) -> Iterator[Found]:
        """`own` are the people of the record that holds the text. Finds may overlap."""
        if self._earlier and self._earlier.hashes:
            self._recall(text, self._earlier)
        if not any(known._phrases or known._parts or known._days or known._details for known in (self, own)):
            return
        words = _words(text)
        for known in (own, self):
            yield from known._find_phrases(text, words)
        if self._days or own._days:
            yield from self._find_days(text, own)
        if only_whole:
            return
        for word in words:
            if (name := own._parts.get(word.plain) or self._parts.get(word.plain)) and self._is_name(text, word, own):
                yield Found(word.start, word.end, "NAME", name)
        for keys, known_as in own._details.items():
            for n in (n for n, word in enumerate(words) if word.key == keys[0]):
                if _phrase(text, words[n : n + len(keys)]) == keys:
                    yield Found(words[n].start, words[n + len(keys) - 1].end, *known_as)

    def _find_phrases(self, text: str, words: list[_Word]) -> Iterator[Found]:
        for n, word in enumerate(words):
            if longest := self._starts.get(word.key):
                keys = _phrase(text, words[n : n + longest])
                for length in range(len(keys), 1, -1):
                    if known := self._phrases.get(keys[:length]):
                        yield Found(word.start, words[n + length - 1].end, *known)
                        break

    def _find_days(self, text: str, own: "People") -> Iterator[Found]:
        birthdays: dict[Day, str] = {(None, *day[1:]): value for day, value in own._days.items()}
        for date in dates_in(text):
            values = [own._days.get(day) or birthdays.get(day) for day in date.readings]
            values += [self._days.get(day) for day in date.readings if day[0] is not None]
            if value := next(filter(None, values), None):
                yield Found(date.start, date.end, "BIRTH_DATE", value)

    def _is_name(self, text: str, word: _Word, own: "People") -> bool:
        """Bill and May are also words. Any other name counts as a word if the records often have it in lower case."""
        is_capital, is_own = not text[word.start].islower(), word.plain in own._parts
        if word.plain not in _COMMON and self._in_lower_case[word.plain] < (5 if is_own else 2):
            return is_own or (is_capital and len(word.plain) > 2)
        if not is_own:
            return False
        is_introduced = _INTRODUCED.search(text, max(0, word.start - 20), word.start)
        if is_capital:
            return bool(is_introduced) or not _GOES_ON_AS_A_WORD.match(text, word.end)
        return bool(is_introduced) or text.strip() == text[word.start : word.end]


def _words(text: str) -> list[_Word]:
    return [_Word(*found.span(), folded(found[0]), _key(found[0])) for found in _WORD.finditer(text)]


def _phrase(text: str, words: list[_Word]) -> tuple[str, ...]:
    """The words' keys, as far as only spaces or light punctuation lie between them."""
    gaps = (n for n in range(1, len(words)) if not _BETWEEN_WORDS.fullmatch(text, words[n - 1].end, words[n].start))
    return tuple(word.key for word in words[: next(gaps, len(words))])


def _keys(text: str) -> tuple[str, ...]:
    return tuple(map(_key, _WORD.findall(text)))


def _key(word: str) -> str:
    key = folded(word)
    return _SHORT_FORMS.get(key, key)


LIMITS = (
    "Redaction cannot catch names or postal addresses that no column gives, your own ids, or numbers in words. "
    "It does not read images or PDFs."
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
_SHORTEST_TO_SEARCH = 6  # a value at least this long is also replaced in the rest of its record


@dataclass(frozen=True)
class _Record:
    """What is known of the one record that is being redacted."""

    people: People
    is_label: bool = False
    seen: dict[str, str] = field(default_factory=dict)  # the values found so far, with their kinds


class Redactor:
    def __init__(
        self, patterns: Sequence[str] = (), regions: Sequence[str] = (), earlier: KnownPeople | None = None
    ) -> None:
        self.patterns = {pattern: _compiled(pattern) for pattern in patterns}
        self._regions = [_known_region(region.upper()) for region in regions or ("US", "GB")]
        self.people = People(earlier=earlier)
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

    def redact_known(self, text: str) -> str:
        """Only the patterns, and whole names, streets and birth dates. A phone number that the user added may stay."""
        record = _Record(People(), is_label=True)
        return self._replaced(text, self._known(text, record), record)

    def report(self) -> str:
        replaced = ", ".join(count(n, _NOUNS[kind]) for kind, n in self._counts.items())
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
            case str() if (nested := json_in(value)) is not value:  # JSON's escapes would hide a value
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
        text = SECRETS.hide_known(text)
        return self._replaced(text, self._finds(text, record), record)

    def _replaced(self, text: str, finds: Iterable[Found], record: _Record) -> str:
        pieces, marked, done = [], 0, 0
        # Of finds that start together the longest wins, and then the surest.
        for start, end, kind, value in sorted(finds, key=lambda found: (found.start, -found.end)):
            # In "Ana Quill, ana@example.com", the name "Quill, ana" overlaps two finds that must stay apart.
            is_apart = marked < start < done < end and not any(map(str.isalnum, text[marked:start]))
            if start >= done or is_apart:
                pieces += [
                    text[marked if is_apart else done : start],
                    self._marker(kind, text[start:end], record, value),
                ]
                marked = end
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _known(self, text: str, record: _Record, detected: Iterable[Found] = ()) -> Iterator[Found]:
        yield from (Found(*found.span(), "") for found in _MARKER.finditer(text))
        yield from self.people.find(text, record.people, only_whole=record.is_label)
        yield from detected
        for pattern in self.patterns.values():
            yield from (Found(*found.span(), "REDACTED") for found in pattern.finditer(text) if found[0])

    def _finds(self, text: str, record: _Record) -> Iterator[Found]:
        yield from self._known(text, record, find_all(text, self._regions))
        for known, kind in record.seen.items():
            if known in text:
                yield from (Found(*found.span(), kind) for found in re.finditer(re.escape(known), text))

    def _marker(self, kind: str, text: str, record: _Record, value: str = "") -> str:
        if _MARKER.fullmatch(text):
            return text
        if len(text) >= _SHORTEST_TO_SEARCH and kind != "REDACTED" and not value:
            record.seen.setdefault(text, kind)
        if (key := identity(kind, value or text, self._regions)) not in self._markers:
            self._counts[kind] += 1
            self._markers[key] = f"[{kind}_{self._taken[kind] + self._counts[kind]}]"
        return self._markers[key]


def with_safe_id(redacted: Json, original: Json) -> Json:
    """A default id is a hash of the case, so beside the rest of its text it would confirm a guess at a marker."""
    if as_text(redacted) == as_text(original) or not re.fullmatch(r"[0-9a-f]{12}(-\d+)?", str(redacted.get("id"))):
        return redacted
    return redacted | {"id": digest(as_text(redacted | {"id": None}))[:12]}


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
