"""The json grader. It fetches no schema, and runs every pattern under the regex time limit."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from evalrunner.documents import ConfigCursor
from evalrunner.errors import GraderError
from evalrunner.graders.base import (
    WrongAnswer,
    answer_data,
    cell_data,
    mismatch,
    parse_json,
    shorten,
    show,
    structure_in,
    verdict,
)
from evalrunner.graders.extract import TextGrader, search
from evalrunner.records import Case, Grade, Json, Reply
from evalrunner.user_json import timed_validator


class Schema:
    def __init__(self, schema: Json) -> None:
        self._validator = _validator(json.dumps(schema))

    def violation(self, data: Any) -> str | None:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        try:
            error = best_match(self._validator.iter_errors(data))
        except (RecursionError, OverflowError, Unresolvable) as failure:
            raise GraderError(f"the schema cannot be applied to this answer: {failure}") from failure
        if error is None:
            return None
        # The library's message starts with the whole offending value, which can push the point out of sight.
        return (
            f"{error.json_path}: {shorten(error.message.replace(repr(error.instance), show(error.instance), 1), 200)}"
        )


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    try:
        return timed_validator(json.loads(text), search)
    except ValueError as error:
        raise GraderError(f"the schema {error}") from error


_NO_VALUE = object()


@dataclass(frozen=True, kw_only=True)
class JsonData(TextGrader):
    """Passes when the answer is JSON that fits the schema and includes the value."""

    schema: Json | None = None
    negate: bool = False

    expected_is_optional = True

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        super().read_files(spec, cursor)
        cursor.read_data(spec, "schema")

    @property
    def needs_expected(self) -> bool:
        return False

    def check_options(self) -> None:
        super().check_options()
        _ = self._schema  # a bad one is refused now, not at the first answer

    @cached_property
    def _schema(self) -> Schema | None:
        return None if self.schema is None else Schema(self.schema)

    def check(self, case: Case) -> Any:
        """The data to match, if there is any."""
        value = cell_data(self.given(case))
        if value is None:
            return _NO_VALUE
        if isinstance(value, dict | list) or self.extract or self.column or self.value is not None:
            return value
        # A plain `expected`, such as a label, is there for another grader, unless it can only be meant for this one.
        is_prose = isinstance(_readings(value)[-1], str)
        return _NO_VALUE if is_prose or self._schema else value

    def grade(self, case: Case, reply: Reply) -> Grade:
        wanted, answer = self.check(case), self.answer(reply.output)
        if self.form.answer and not self.extract and structure_in(answer) is None:
            answer = self._whole_if_meant(wanted, reply.output) or answer
        try:
            data = answer if self.extracts_data else answer_data(answer, fenced=not self.verbatim)
        except WrongAnswer as wrong:
            only_asks_for_json = wanted is _NO_VALUE and self.schema is None
            return verdict(self.negate and only_asks_for_json, str(wrong))
        if fault := self._fault(wanted, data):
            return verdict(self.negate, fault)
        met = "is JSON" + (" that fits the schema" if self._schema else "")
        met += "" if wanted is _NO_VALUE else " with the expected values"
        return verdict(not self.negate, f"{met}, which it must not be" if self.negate else met)

    def _whole_if_meant(self, wanted: Any, output: Any) -> Json | None:
        """Beside an answer that is plain text, a value or schema that names the output's own fields is about those."""
        whole, schema = structure_in(self.whole(output)), self.schema or {}
        named = [
            *(wanted if isinstance(wanted, dict) else ()),
            *schema.get("required", ()),
            *schema.get("properties", ()),
        ]
        return whole if isinstance(whole, dict) and not whole.keys().isdisjoint(named) else None

    def _fault(self, wanted: Any, data: Any) -> str | None:
        if self._schema and (violation := self._schema.violation(data)):
            return violation
        if wanted is _NO_VALUE:
            return None
        path = self.extract if self.extract and self.extracts_data else "$"
        readings = _readings(wanted) if self.value is None else [wanted]
        differences = [mismatch(reading, data, path) for reading in readings]
        return differences[-1] if all(differences) else None


def _readings(value: Any) -> list[Any]:
    """A case's plain value is kept as it was typed, so 42 there may be the text or the number."""
    if isinstance(value, str):
        with suppress(ValueError):
            return [value, parse_json(value)]
    return [value]
