"""What a grader is, and the reading and comparing of JSON data that graders share.

A grader is a `GraderOptions` whose fields are its YAML options. It also fits `InstantGrader` or `SlowGrader`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Protocol

from evalrunner.cases import json_in
from evalrunner.cases.cells import alternatives, how_to_supply
from evalrunner.cases.json_text import loads
from evalrunner.context import RunContext
from evalrunner.documents import ConfigCursor
from evalrunner.errors import GraderError, Problem
from evalrunner.graders.options import GraderOptions, Lack, lack_of_column
from evalrunner.llm import Caller
from evalrunner.records import Case, Grade, Json, Reply, Transcript, as_text
from evalrunner.settings import Settings
from evalrunner.store import SECRETS

ONE_OF_SEVERAL = "if any one of the list is right, set `match: any`"


@dataclass(frozen=True)
class Job:
    """One grading of one trial by one grader."""

    context: RunContext
    case: Case
    transcript: Transcript
    grader: str
    caller: Caller  # who pays for its calls
    again: bool = False  # whether this is a second opinion

    @property
    def app(self) -> Json:
        """That of the trial's variant."""
        return next(variant.app for variant in self.context.variants if variant.id == self.transcript.variant)


class InstantGrader(Protocol):
    """Pure and in-process. Both methods raise GraderError."""

    def check(self, case: Case) -> object:
        """Raises if no answer to this case could be graded."""

    def grade(self, case: Case, reply: Reply) -> Grade: ...


class SlowGrader(Protocol):
    """Needs a model, a process or a workspace."""

    async def check(self, context: RunContext, cases: Sequence[Case]) -> None:
        """Raises GraderError or InputError for whatever can be known before anything is spent."""

    async def grade(self, job: Job) -> Grade: ...


@dataclass(frozen=True, kw_only=True)
class Comparing(GraderOptions):
    """The options of a grader that compares with a value: its own, a column's, or the case's `expected`."""

    value: Any = None
    column: str | None = None

    blanks: ClassVar[Sequence[str | None]] = (None, "")  # the values that count as missing

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        if "value" in spec and "column" in spec:
            cursor.at("column").report(f"{cursor.name} has both `value` and `column`", "keep one of them")

    @property
    def answer_columns(self) -> Sequence[str]:
        return [self.column] if self.column else []

    @property
    def needs_expected(self) -> bool:
        """Whether a case must have an `expected`, if the grader names no column."""
        return self.value is None

    def lack(self, case: Case, settings: Settings) -> Lack | None:
        if self.column:
            return lack_of_column(self.column, case, self.blanks)
        if case.expected in self.blanks and self.needs_expected:
            return Lack("expected value", how_to_supply("expected", case) + ", or give the grader a `value`")
        return None

    def given(self, case: Case) -> Any:
        if self.value is not None:
            return self.value
        if self.column is None:
            return case.expected
        if (cell := case.vars.get(self.column)) is None:
            raise GraderError(f'the case has nothing in the column "{self.column}"')
        return cell

    def needed(self, case: Case) -> Any:
        if (value := self.given(case)) is None:
            raise GraderError("nothing to compare with: the case has no `expected` and the grader no `value`")
        return value

    def acceptable(self, case: Case, match: str | None) -> list[Any]:
        """The right answers: one, unless `match` is "any"."""
        if match != "any":
            return [self.needed(case)]
        if not (values := alternatives(self.needed(case))):
            raise GraderError("the list of right answers is empty")
        return values


def case_problems(check: Callable[[Case], object], cases: Sequence[Case]) -> list[Problem]:
    """One problem for each GraderError that `check` raises, placed at the first case that has it."""
    by_cause = defaultdict(list)
    for case in cases:
        try:
            check(case)
        except GraderError as error:
            by_cause[str(error)].append(case)
    return [
        Problem(first.place, cause + (f" (and in {len(rest)} more cases)" if rest else ""), is_about_case=True)
        for cause, (first, *rest) in by_cause.items()
    ]


class WrongAnswer(Exception):
    """The output holds nothing to compare. It scores 0, whatever `negate` says."""


def verdict(passed: bool, reason: str, detail: Json | None = None) -> Grade:
    return Grade(1.0 if passed else 0.0, reason, passed, detail=detail)


def mentions(text: str, words: str) -> bool:
    """Whether `words` stand in `text` as whole words, in any case."""
    text, words = text.casefold(), words.strip().casefold()
    return bool(words) and words in text and bool(re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text))


def reaches(score: float, threshold: float) -> bool:
    return score >= threshold - 1e-9  # weights such as 0.1 do not add up exactly


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return SECRETS.hide(text)[:limit] + "…"  # half a secret would get past the store


def show(value: Any, limit: int = 80) -> str:
    """A value as it appears in a reason: short, on one line, and with text told apart from numbers."""
    if isinstance(value, str):
        return '"' + shorten(value, limit).replace("\n", "\\n") + '"'
    return shorten(as_text(value), limit) or "null"


_FENCE = re.compile(r"^[ \t]*```", re.MULTILINE)
_FENCE_AT_EITHER_END = re.compile(r"^[ \t]*```|```[ \t\r]*$", re.MULTILINE)
_LANGUAGE = re.compile(r'(?i)[^\n{\["]*\n|json\b')


def parse_json(text: str) -> Any:
    """Strict JSON; anything else is a ValueError."""
    try:
        return loads(text, parse_constant=_refuse)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


def unfenced(text: str) -> str:
    """The content of the text's fenced block if it has exactly one, else the text."""
    for fence in (_FENCE, _FENCE_AT_EITHER_END) if "```" in text else ():
        if len(parts := fence.split(text)) == 3:
            language = _LANGUAGE.match(parts[1])
            return parts[1][language.end() if language else 0 :]
    return text


def structure_in(output: Any) -> Json | list[Any] | None:
    """The object or list that an output is, or that its text spells out."""
    data = json_in(unfenced(output)) if isinstance(output, str) else output
    return data if isinstance(data, dict | list) else None


def answer_data(output: Any, *, fenced: bool = True) -> Any:
    """The data in an output: itself, its text as JSON, or its one fenced block."""
    if output is not None and not isinstance(output, str):
        return output
    text = unfenced(as_text(output)) if fenced else as_text(output)
    try:
        return parse_json(text)
    except ValueError as error:
        raise WrongAnswer(f"{show(text)} is not JSON: {error}") from None


def cell_data(value: Any) -> Any:
    """A table's cell can hold an object or a list only as JSON text."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    try:
        return parse_json(value)
    except ValueError as error:
        raise GraderError(f"{show(value)} is not valid JSON: {error}") from None


def mismatch(wanted: Any, found: Any, path: str = "$") -> str | None:
    """Where `found` first departs from `wanted`, if it does. Objects may have more keys; lists may not be longer."""
    if isinstance(wanted, dict) and isinstance(found, dict) and wanted:  # {} would otherwise match every object
        for key, value in wanted.items():
            if key not in found:
                return f"{path}.{key} is missing"
            if difference := mismatch(value, found[key], f"{path}.{key}"):
                return difference
        return None
    if isinstance(wanted, list) and isinstance(found, list):
        if len(wanted) != len(found):
            return f"{path} has length {len(found)}, expected {len(wanted)}"
        differences = (mismatch(value, found[n], f"{path}[{n}]") for n, value in enumerate(wanted))
        return next(filter(None, differences), None)
    if wanted == found and isinstance(wanted, bool) == isinstance(found, bool):
        return None
    return f"{path} is {show(found)}, expected {show(wanted)}"
