"""The exact, contains and regex graders."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evalrunner.cases.cells import alternatives, as_list
from evalrunner.cases.spellings import caseless, composed, plain
from evalrunner.documents import ConfigCursor
from evalrunner.errors import GraderError
from evalrunner.graders.base import ONE_OF_SEVERAL, mentions, mismatch, parse_json, show, structure_in, verdict
from evalrunner.graders.extract import TextGrader, compile_pattern, search, widened
from evalrunner.graders.quantities.phrases import has_whole
from evalrunner.records import Case, Grade, Json, Reply, as_text
from evalrunner.store.secrets import map_text
from evalrunner.templates import strings_in
from evalrunner.wording import listed


@dataclass(frozen=True, kw_only=True)
class _Text(TextGrader):
    negate: bool = False
    case_sensitive: bool = True

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        super().read_files(spec, cursor)
        is_file = isinstance(spec.get("value"), dict)
        cursor.read_text(spec, "value")
        if is_file and isinstance(spec["value"], str):  # editors end a file with a line break
            spec["value"] = spec["value"].removesuffix("\n")

    def answer(self, output: Any) -> Any:
        if self.negate:
            self.require_an_answer(output, self.form)
        return super().answer(output)

    def folded(self, wanted: str, text: str) -> list[tuple[str, str]]:
        """The two in each form in which they are compared. A value such as ’ is about typography, so it is kept."""
        if not self.verbatim and (wanted.isascii() or any(map(str.isalnum, wanted))):
            wanted, text = plain(wanted), plain(text)
        if self.case_sensitive:
            return [(wanted, text)]
        ways = (False, True) if "ı" in wanted or "ı" in text else (False,)
        return [(caseless(wanted, turkish=way), caseless(text, turkish=way)) for way in ways]


@dataclass(frozen=True, kw_only=True)
class Exact(_Text):
    """Passes when the answer is the value, outer whitespace aside."""

    match: str | None = None

    blanks = (None,)  # an empty answer can be the right one

    def check(self, case: Case) -> list[Any]:
        return self.acceptable(case, self.match)

    def grade(self, case: Case, reply: Reply) -> Grade:
        acceptable, answer = self.check(case), self.answer(reply.output)
        is_a_part = self.form.answer and not self.extract
        for wanted in acceptable:
            # An expected object is the whole output, unless the answer is an object of its own.
            if self._same(wanted, answer) or (is_a_part and self._is_the_whole(wanted, reply.output)):
                return verdict(not self.negate, f"{'must not be' if self.negate else 'is'} {show(wanted)}")
        self._refuse_a_list_of_answers(acceptable[0], answer)
        expected = " or ".join(map(show, acceptable[:5]))
        if self.negate:
            return verdict(True, f"is not {expected}")
        text = as_text(answer)
        reason = f"got {show(text)}, expected {expected}"
        if any(
            mentions(text, each) and has_whole(caseless(text), caseless(each.strip()))
            for each in map(as_text, acceptable)
        ):
            return verdict(False, f"{reason}: it is there, but not exactly", {"near_miss": True})
        return verdict(False, reason)

    def _same(self, wanted: Any, answer: Any) -> bool:
        texts = as_text(wanted).strip(), as_text(answer).strip()
        if isinstance(answer, bool):  # a spreadsheet writes TRUE, and Python True
            return texts[0].lower() == texts[1]
        if isinstance(wanted, dict | list) or isinstance(answer, dict | list | int | float):
            with suppress(ValueError):  # the order of keys, the spacing and a trailing zero are not part of the data
                one, other = (map_text(self._within_data, parse_json(text), keys=True) for text in texts)
                return not mismatch(one, other) and not mismatch(other, one)
        return any(one.strip() == other.strip() for one, other in self.folded(*texts))

    def _within_data(self, text: str) -> str:
        return self.folded("", text)[0][1]

    def _is_the_whole(self, wanted: Any, output: Any) -> bool:
        return isinstance(data := structure_in(wanted), dict) and self._same(data, self.whole(output))

    def _refuse_a_list_of_answers(self, wanted: Any, answer: Any) -> None:
        """Any other answer is wrong whichever way the list was meant."""
        if self.match is None and any(self._same(item, answer) for item in as_list(wanted) or ()):
            raise GraderError(
                f"the answer is one item of the expected list {show(wanted)}: {ONE_OF_SEVERAL}; "
                "if the answer must be the whole list, set `match: all`"
            )


@dataclass(frozen=True, kw_only=True)
class _Searching(_Text):
    match: str = "all"

    def check(self, case: Case) -> list[str]:
        value = self.needed(case)
        if isinstance(value, str) and self.value is None:
            value = self.in_cell(value)
        wanted = [as_text(item) for item in (value if isinstance(value, list) else [value])]
        if not wanted or not all(map(str.strip, wanted)):
            raise GraderError("the value is empty or blank, so it cannot tell one answer from another")
        return wanted

    def in_cell(self, cell: str) -> Any:
        """A table's cell can hold a list only as text. `[1, 2]` and `[a-z]` are phrases or patterns."""
        return (as_list(cell) or cell) if cell.lstrip("[ ").startswith(("'", '"')) else cell

    def searched(self, output: Any) -> str:
        """What is banned is banned in all of an object, whose JSON text would hide a quote or a line break."""
        if not self.negate or self.verbatim:
            return self.text(output)
        answer = self.answer(output)
        return "\n".join([as_text(answer), *strings_in(structure_in(answer))])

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

    def in_cell(self, cell: str) -> Any:
        return alternatives(cell) if self.match == "any" else super().in_cell(cell)

    def grade(self, case: Case, reply: Reply) -> Grade:
        phrases, text = self.check(case), self.searched(reply.output)
        found, partial = list[str](), list[str]()
        for phrase in phrases:
            if there := [(within, part) for part, within in self.folded(phrase, text) if part and part in within]:
                is_whole = self.negate or self.verbatim or any(has_whole(*pair) for pair in there)
                (found if is_whole else partial).append(phrase)
        return self.decide(
            phrases, found, f" ({_listed(partial)} is only part of another number or of a range)" if partial else ""
        )


@dataclass(frozen=True, kw_only=True)
class Regex(_Searching):
    """Passes when the patterns match somewhere in the answer."""

    def in_cell(self, cell: str) -> Any:
        return super().in_cell(cell) if self.match == "any" else cell  # ['"] is a class of characters

    def check(self, case: Case) -> list[str]:
        patterns = super().check(case)
        for pattern in patterns:
            compile_pattern(pattern, self.case_sensitive)
        return patterns

    def grade(self, case: Case, reply: Reply) -> Grade:
        patterns, text = self.check(case), self.searched(reply.output)
        return self.decide(patterns, [pattern for pattern in patterns if self._matches(pattern, text)])

    def _matches(self, pattern: str, text: str) -> bool:
        if not (self.verbatim or (text.isascii() and pattern.isascii())):
            pattern, text = widened(composed(pattern)), composed(text)
        return search(pattern, text, self.case_sensitive) is not None


def _listed(items: list[str]) -> str:
    return listed(list(map(show, items)), 5)
