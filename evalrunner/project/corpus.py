"""Finds the cases whose input stands in a file, such as a retrieval corpus or a table of examples.

Texts are compared by their letters and digits alone, so case, spacing, quoting and the file's format do not matter.
"""

import gzip
import re
import string
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from json.encoder import encode_basestring, encode_basestring_ascii
from pathlib import Path
from typing import Any

from ahocorasick_rs import BytesAhoCorasick, Implementation

from evalrunner.records import Case

LONG, _ANCHOR = 23, 16  # in bytes: the shortest long input, and the part of one that is searched for
FEWEST_WORDS = 4  # of a long input. Fewer may be a title, an address or a file's name
FEWEST_ROWS, SMALLEST_SHARE = 3, 0.1  # of the short inputs, each beside its answer, that make a table of answers
_COMMON = 3  # a part that more inputs than this share is their template
_CHUNK_BYTES = 2**23

_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_NOT_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_BETWEEN_FIELDS = b'\n\t",:;|='
_TO_FIELDS = _LOWER.translate(bytes.maketrans(_BETWEEN_FIELDS, b"\t" * len(_BETWEEN_FIELDS)))
_NOT_IN_FIELDS = _NOT_LETTERS.translate(None, _BETWEEN_FIELDS)
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{1,3}|\S+")  # some scripts have no spaces


def _letters(text: bytes) -> bytes:
    return text.translate(_LOWER, _NOT_LETTERS)


def _fields(line: bytes) -> set[bytes]:
    return set(line.translate(_TO_FIELDS, _NOT_IN_FIELDS).split(b"\t"))


def _spellings(text: str) -> set[bytes]:
    """As it is, and as JSON writes it."""
    if (escaped := encode_basestring_ascii(text)[1:-1]) == text:
        return {text.encode()}
    forms = {text, escaped, encode_basestring(text)[1:-1]}
    return {form.encode(errors="replace") for form in forms}


def _texts(value: Any) -> Iterator[str]:
    """Of a conversation, only what the user says."""
    match value:
        case str():
            yield value
        case dict() if value.get("role", "user") == "user":
            yield from _texts([item for key, item in value.items() if key not in ("role", "type")])
        case list() | tuple():
            yield from (text for item in value for text in _texts(item))


def _chunks(path: Path) -> Iterator[bytes]:
    opened = gzip.open if path.suffix == ".gz" else open
    with suppress(OSError, EOFError, zlib.error), opened(path, "rb") as file:  # the app could not read it either
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk + file.readline(_CHUNK_BYTES)


class _LongTexts:
    """Finds any of many texts in one pass. It keeps a short anchor and a hash of each, and no copy."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._by_anchor: dict[bytes, list[tuple[int, int, int, str]]] = {}
        self.longest = 0
        for text in texts:
            for letters in set(map(_letters, _spellings(text))):
                self._add(text, letters)
        self._anchors = list(self._by_anchor)
        # The default kind of automaton may be a table, which takes far longer to build.
        self._search = BytesAhoCorasick(self._anchors, implementation=Implementation.NoncontiguousNFA)

    def _add(self, text: str, letters: bytes) -> None:
        """Under its end, middle or start: whichever the fewest others share."""
        self.longest, last = max(self.longest, len(letters)), len(letters) - _ANCHOR
        start = last
        if letters[last:] in self._by_anchor:
            start = min((last, last // 2, 0), key=lambda at: len(self._by_anchor.get(letters[at : at + _ANCHOR], ())))
        self._by_anchor.setdefault(letters[start : start + _ANCHOR], []).append(
            (start, len(letters), hash(letters), text)
        )

    def found_in(self, letters: bytes) -> Iterator[str]:
        for number, position, _ in self._search.find_matches_as_indexes(letters, overlapping=True):
            for offset, length, hashed, text in self._by_anchor[self._anchors[number]]:
                if (start := position - offset) >= 0 and hash(letters[start : start + length]) == hashed:
                    yield text


def _is_sentence(text: str) -> bool:
    return len(text.split(maxsplit=FEWEST_WORDS)) >= FEWEST_WORDS or len(_WORD.findall(text)) >= FEWEST_WORDS


def _has_letters(text: str, least: int) -> bool:
    """The start of a long text usually settles it."""
    parts = (text[: 2 * least], text) if len(text) > 2 * least else (text,)
    return any(len(_letters(part.encode(errors="replace"))) >= least for part in parts)


class _CaseFinder:
    """A long input counts wherever it stands. A short one counts only as a field of a table that gives its answer."""

    def __init__(self, cases: Sequence[Case], most_letters: int) -> None:
        """An input with more than `most_letters` fits in no file, and preparing to search for it would be slow."""
        texts = {case.id: frozenset(filter(str.strip, _texts(case.input or case.vars))) for case in cases}
        shared_by = Counter(text for own in set(texts.values()) for text in own)
        self._long: dict[str, set[str]] = {}
        self._short: dict[bytes, list[tuple[str, set[bytes]]]] = defaultdict(list)  # by the input's longest field
        self._short_cases = 0
        for case in cases:
            own = {text for text in texts[case.id] if shared_by[text] <= _COMMON}
            sentences = set(filter(_is_sentence, own))
            if any(len(text) > most_letters and _has_letters(text, most_letters + 1) for text in sentences):
                continue
            if sentences and all(_has_letters(text, LONG) for text in sentences):
                self._long[case.id] = sentences
            elif own and isinstance(case.expected, str | int | float):
                self._add_short(case, "\t".join(own))
        self._texts = _LongTexts({text for own in self._long.values() for text in own})

    def _add_short(self, case: Case, text: str) -> None:
        self._short_cases += 1
        for spelling in _spellings(text):
            fields = _fields(spelling) - {b""}
            if fields and not (key := max(fields, key=len)).isdigit():
                answer = _fields(str(case.expected).encode(errors="replace")) - {b""}
                if not answer <= fields:  # or a list of the labels would count
                    self._short[key].append((case.id, fields | answer))

    def cases_in(self, file: Path) -> list[str]:
        texts: set[str] = set()
        rows: set[str] = set()
        before = b""
        for chunk in _chunks(file):
            if self._long:
                letters = before + _letters(chunk)
                texts.update(self._texts.found_in(letters))
                before = letters[-self._texts.longest :]
            if self._short and not self._short.keys().isdisjoint(_fields(chunk)):
                rows.update(self._rows_in(chunk))
        is_table = len(rows) >= max(FEWEST_ROWS, SMALLEST_SHARE * self._short_cases)
        whole = [case_id for case_id, own in self._long.items() if own <= texts] if texts else []
        return whole + sorted(rows if is_table or whole else ())

    def _rows_in(self, chunk: bytes) -> Iterator[str]:
        """A record may take a few lines, as in YAML or indented JSON."""
        lines = chunk.split(b"\n")
        for number, line in enumerate(lines):
            if keys := self._short.keys() & _fields(line):
                near = _fields(b"\t".join(lines[max(0, number - 2) : number + 3]))
                yield from (case_id for key in keys for case_id, fields in self._short[key] if fields <= near)


def _most_bytes(file: Path) -> int:
    with suppress(OSError):
        return sys.maxsize if file.suffix == ".gz" else file.stat().st_size
    return 0


def find_cases(cases: Sequence[Case], files: Sequence[Path]) -> dict[Path, list[str]]:
    """The ids in each file that has any."""
    if not files:
        return {}
    finder = _CaseFinder(cases, max(LONG, *map(_most_bytes, files)))
    return {file: ids for file in files if (ids := finder.cases_in(file))}
