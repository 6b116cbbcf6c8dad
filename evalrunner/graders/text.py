"""The exact, contains and regex graders."""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evalrunner.errors import GraderError
from evalrunner.graders.base import mentions, show, verdict
from evalrunner.graders.data import mismatch, parse_json
from evalrunner.graders.extract import Extracting
from evalrunner.graders.numbers import is_part_of_other_numbers
from evalrunner.graders.patterns import compile_pattern, search
from evalrunner.records import Case, Grade, Reply, as_text


@dataclass(frozen=True, kw_only=True)
class _Text(Extracting):
    negate: bool = False
    case_sensitive: bool = True

    def fold(self, text: str) -> str:
        """Line ends, and whether an accent is a character of its own, depend on the machine and cannot be seen."""
        text = unicodedata.normalize("NFC", text.replace("\r\n", "\n"))
        return text if self.case_sensitive else text.casefold()


@dataclass(frozen=True, kw_only=True)
class Exact(_Text):
    """Passes when the answer is the value, outer whitespace aside."""

    def check(self, case: Case) -> Any:
        return self.needed(case)

    def grade(self, case: Case, reply: Reply) -> Grade:
        wanted, answer = self.check(case), self.answer(reply)
        if self._same(wanted, answer):
            return verdict(not self.negate, f"{'must not be' if self.negate else 'is'} {show(wanted)}")
        if self.negate:
            return verdict(True, f"is not {show(wanted)}")
        text, wanted_text = as_text(answer), as_text(wanted)
        reason = f"got {show(text)}, expected {show(wanted)}"
        if mentions(text, wanted_text) and not is_part_of_other_numbers(wanted_text, text):
            return verdict(False, f"{reason}: it is there, but not exactly", {"near_miss": True})
        return verdict(False, reason)

    def _same(self, wanted: Any, answer: Any) -> bool:
        texts = self.fold(as_text(wanted).strip()), self.fold(as_text(answer).strip())
        if isinstance(answer, bool):  # a spreadsheet writes TRUE, and Python True
            return texts[0].lower() == texts[1]
        if isinstance(wanted, dict | list) or isinstance(answer, dict | list | int | float):
            with suppress(ValueError):  # the order of keys, the spacing and a trailing zero are not part of the data
                one, other = map(parse_json, texts)
                return not mismatch(one, other) and not mismatch(other, one)
        return texts[0] == texts[1]


@dataclass(frozen=True, kw_only=True)
class _Searching(_Text):
    match: str = "all"

    def check(self, case: Case) -> list[str]:
        value = self.needed(case)
        wanted = [as_text(item) for item in (value if isinstance(value, list) else [value])]
        if not wanted or not all(map(str.strip, wanted)):
            raise GraderError("the value is empty or blank, so it cannot tell one answer from another")
        return wanted

    def decide(self, wanted: list[str], found: list[str], note: str = "") -> Grade:
        if self.negate:  # a list of banned phrases bans each one, whatever `match` says
            return verdict(not found, f"must not have {_listed(found)}" if found else f"free of {_listed(wanted)}")
        missing = [item for item in wanted if item not in found]
        if not missing or (found and self.match == "any"):
            return verdict(True, f"has {_listed(found)}")
        return verdict(False, f"missing {_listed(missing)}{note}")


@dataclass(frozen=True, kw_only=True)
class Contains(_Searching):
    """Passes when the answer includes the phrases."""

    def grade(self, case: Case, reply: Reply) -> Grade:
        phrases, text = self.check(case), self.fold(as_text(self.answer(reply)))
        found = [phrase for phrase in phrases if self.fold(phrase) in text]
        partial = [] if self.negate else [phrase for phrase in found if is_part_of_other_numbers(phrase, text)]
        note = f" ({_listed(partial)} is only part of another number)" if partial else ""
        return self.decide(phrases, [phrase for phrase in found if phrase not in partial], note)


@dataclass(frozen=True, kw_only=True)
class Regex(_Searching):
    """Passes when the patterns match somewhere in the answer."""

    def check(self, case: Case) -> list[str]:
        patterns = super().check(case)
        for pattern in patterns:
            compile_pattern(pattern, self.case_sensitive)
        return patterns

    def grade(self, case: Case, reply: Reply) -> Grade:
        patterns, text = self.check(case), as_text(self.answer(reply))
        return self.decide(patterns, [pattern for pattern in patterns if search(pattern, text, self.case_sensitive)])


def _listed(items: list[str]) -> str:
    return ", ".join(map(show, items[:5])) + (f" and {len(items) - 5} more" if len(items) > 5 else "")
