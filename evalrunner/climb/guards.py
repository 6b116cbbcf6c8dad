"""Rejects a patch before any trial, for example because it copies cases. Label names and keywords are not copies."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from evalrunner.climb.records import Files
from evalrunner.climb.targets import Targets
from evalrunner.project.listing import folded
from evalrunner.records import Case, Json
from evalrunner.store import encode

RUN = 8  # words in a row that do not come together by chance
SHORTEST_WHOLE = 4  # words. Anything shorter could be a keyword
TABLE_ROWS = 3  # short inputs or answers, each harmless alone, that make a table to look answers up in
COMMON = 3  # what more cases than this share is a label, or their template
MOST_NAMED = 20  # pastes, in the reason for a rejection
LONGEST_QUOTE = 200  # characters

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}]")
_IDENTIFIER = re.compile(r"[A-Za-z_./-]+")  # such as card_payment_not_recognised
_STRUCTURE = frozenset({"role", "type"})  # keys of a chat message whose values are not the case's own

Words = tuple[str, ...]


def words(text: str) -> Words:
    return tuple(_WORD.findall(text.replace("\\n", " ").casefold()))


class Paste(NamedTuple):
    part: str  # input or answer
    case_id: str
    words: Words  # the longest stretch that was copied

    def as_in(self, text: str) -> str:
        """The words as they stand in `text`, where the proposer can find them."""
        found = re.search(r"(?:[\W_]|\\n)*+".join(map(re.escape, self.words)), text, re.IGNORECASE)
        return found[0] if found else " ".join(self.words)

    def described(self, text: str) -> str:
        quote = encode(self.as_in(text)).decode()  # which hides secrets, before it is cut
        quote = quote if len(quote) <= LONGEST_QUOTE else f'{quote[:LONGEST_QUOTE]}..."'
        return f'the {self.part} of train case "{self.case_id}" ({quote})'


class Flaw(NamedTuple):
    """An objection that an honest patch may meet, and that a few more edits would remove."""

    reason: str
    quotes: Sequence[str] = ()  # the texts at fault, if it is not the whole


class CaseTexts:
    """The pieces of a set of cases that would give them away."""

    def __init__(self, cases: Sequence[Case], graders: Sequence[Json] = (), references: str = "") -> None:
        """An answer may repeat what the references say, and so may a patch."""
        keys = {case.id: _answer_key(case, graders) for case in cases}
        specs = [*graders, *(spec for case in cases for spec in case.graders)]
        labels = [label for spec in specs for label in spec.get("labels", ())]
        labels += [key for own in keys.values() for key in own if isinstance(key, str) and _IDENTIFIER.fullmatch(key)]
        label_words = set(map(words, labels))
        self._references = _WordIndex(references)
        self._inputs = {case.id: _texts([case.input or case.vars, *case.turns]) for case in cases}
        self._expected = {case_id: _texts(own) for case_id, own in keys.items()}
        answers = Counter(answer for texts in self._expected.values() for answer in texts)
        self._answers = {
            case_id: {answer for answer in texts if answers[answer] == 1 and answer not in label_words}
            for case_id, texts in self._expected.items()
        }

    def inputs_in(self, text: str) -> list[str]:
        """The ids of the cases whose input it quotes."""
        return _quoted(self._inputs, _WordIndex(text).has)

    def pastes(self, new: str, old: str) -> list[Paste]:
        """What `new` has copied that `old` had not."""
        added, before = _WordIndex(new), _WordIndex(old)

        def is_new(piece: Words) -> bool:
            return added.has(piece) and not before.has(piece)

        def is_from_a_case(piece: Words) -> bool:
            return is_new(piece) and not self._references.has(piece)

        inputs = [*_quoted(self._inputs, is_new), *self._table(new, old)]
        answers = dict.fromkeys([*_quoted(self._answers, is_from_a_case), *self._short_answers(is_from_a_case)])
        return [
            *(Paste("input", case_id, _longest_copy(self._inputs[case_id], added)) for case_id in inputs),
            *(Paste("answer", case_id, _longest_copy(self._answers[case_id], added)) for case_id in answers),
        ]

    def _table(self, new: str, old: str) -> list[str]:
        """Short inputs, each with its own answer on the same line or the next."""
        known = set(old.splitlines())
        lines = [_WordIndex(line) for line in new.splitlines() if line.strip() and line not in known]
        rows = list(pairwise([*lines, _WordIndex("")]))
        found = [
            case_id
            for case_id, texts in self._inputs.items()
            if texts and self._expected[case_id] and max(map(len, texts)) < SHORTEST_WHOLE
            if any(
                all(map(line.has, texts)) and all(line.has(key) or after.has(key) for key in self._expected[case_id])
                for line, after in rows
            )
        ]
        return found if len(found) >= TABLE_ROWS else []

    def _short_answers(self, is_copied: Callable[[Words], bool]) -> list[str]:
        """Figures and codes: one long one, or several. A word alone is a keyword."""
        lengths = {
            case_id: len(joined)
            for case_id, answers in self._answers.items()
            for answer in answers
            if len(joined := "".join(answer)) > 2 and any(map(str.isdigit, joined))
            if len(answer) < SHORTEST_WHOLE and is_copied(answer)
        }
        return [case_id for case_id, length in lengths.items() if length >= RUN or len(lengths) >= TABLE_ROWS]


def _answer_key(case: Case, graders: Sequence[Json]) -> list[Any]:
    columns = [case.vars.get(spec["column"]) for spec in (*graders, *case.graders) if "column" in spec]
    return [case.expected, *columns, *(spec.get("value") for spec in case.graders)]


class _WordIndex:
    """A text that can be searched for runs of words."""

    def __init__(self, text: str) -> None:
        self._words = words(text)
        self._runs: dict[int, set[Words]] = {}

    def has(self, piece: Words) -> bool:
        if len(piece) not in self._runs:
            self._runs[len(piece)] = set(_runs(self._words, len(piece)))
        return piece in self._runs[len(piece)]


def _quoted(texts: dict[str, set[Words]], is_copied: Callable[[Words], bool]) -> list[str]:
    found = {
        case_id: {piece for text in own for piece in _distinctive_runs(text) if is_copied(piece)}
        for case_id, own in texts.items()
    }
    # Identical cases count once, or a case could hide among its own copies.
    distinct = {frozenset(texts[case_id]): pieces for case_id, pieces in found.items() if pieces}
    shared_by = Counter(piece for pieces in distinct.values() for piece in pieces)
    return [case_id for case_id, pieces in found.items() if any(shared_by[piece] <= COMMON for piece in pieces)]


def _longest_copy(texts: set[Words], copy: _WordIndex) -> Words:
    longest: Words = ()
    for text in sorted(texts):
        length, start = min(RUN, len(text)), 0
        for n, piece in enumerate(_runs(text, length)):
            if not copy.has(piece):
                start = n + 1
            elif n + length - start > len(longest):
                longest = text[start : n + length]
    return longest


def _distinctive_runs(text: Words) -> Iterable[Words]:
    return _runs(text, min(RUN, len(text))) if len(text) >= SHORTEST_WHOLE else ()


def _runs(text: Words, length: int) -> Iterator[Words]:
    return (text[start : start + length] for start in range(len(text) - length + 1))


def _texts(value: Any) -> set[Words]:
    """The words of each string and number in nested data."""
    match value:
        case dict():
            return _texts([item for key, item in value.items() if key not in _STRUCTURE])
        case list() | tuple():
            return {text for item in value for text in _texts(item)}
        case None | bool():
            return set()
    return {words(str(value))} - {()}


@dataclass(frozen=True)
class Guards:
    """Words that match a case by chance are no paste. `shown` and `accepted` say which matches those are."""

    targets: Targets
    train: CaseTexts
    size: float | None = None  # the guardrail
    case_file_names: frozenset[str] = frozenset()
    shown: Collection[str] | None = None  # the ids of the train cases that the proposer has seen. None: all
    accepted: Files = field(default_factory=dict)  # the changes of the best candidate so far

    def objection(self, changes: Files) -> str | None:
        """`changes` are all since the baseline, so a paste cannot come in a few words at a time."""
        if outside := [name for name in changes if not self.targets.allows(name)]:
            if outside[0] in self.targets.hosts:
                return f"it edits the file {outside[0]} itself, but only a part of that file is a target"
            return f"it touches {outside[0]}, which is outside the targets"
        files = self.targets.laid_over(changes)
        if nested := [name for name in changes if any(str(up) in files for up in PurePosixPath(name).parents)]:
            return f"it puts {nested[0]} inside a file"
        spellings = Counter(map(folded, files))
        if twins := [name for name in files if name not in self.targets.files and spellings[folded(name)] > 1]:
            return f"it adds {twins[0]}, which on a Mac is the same file as another target"
        if deleted := [name for name, text in changes.items() if text is None and name in self.targets.named]:
            return f"it deletes {deleted[0]}, which the app needs"
        if flaw := self.flaw(files):
            return flaw.reason
        old, new = "\n".join(self.targets.files.values()), "\n".join(files.values())
        if named := [name for name in sorted(self.case_file_names) if name in new and name not in old]:
            return f"it points the app at {named[0]}, which holds the answers"
        return None

    def flaw(self, files: dict[str, str]) -> Flaw | None:
        if fault := self.targets.fault_in_parts(self.targets.changes(files)):
            return Flaw(fault)
        size, limit = sum(map(len, files.values())), self.targets.size_limit(self.size)
        if limit is not None and size > limit:
            return Flaw(f"it is over the size guardrail: {size:,} characters, of {limit:,} allowed")
        new = "\n".join(files.values())
        if pastes := self._pastes(new):
            named = ", ".join(paste.described(new) for paste in pastes[:MOST_NAMED])
            more = f" and {len(pastes) - MOST_NAMED:,} more" if len(pastes) > MOST_NAMED else ""
            reason = f"it pastes {named}{more}; use other words, or state the general rule"
            return Flaw(reason, [paste.as_in(new) for paste in pastes])
        return None

    def _pastes(self, new: str) -> list[Paste]:
        old, best = ("\n".join(self.targets.laid_over(changes).values()) for changes in ({}, self.accepted))
        found = [paste for paste in self.train.pastes(new, old) if self.shown is None or paste.case_id in self.shown]
        earlier = self.train.pastes(best, old) if found else []
        return [paste for paste in found if paste not in earlier]
