"""Users' JSON Schemas: nothing is fetched, and every pattern runs under the regex time limit."""

import json
from functools import lru_cache
from typing import Any

from evalrunner.config import timed_validator
from evalrunner.errors import GraderError
from evalrunner.graders.base import shorten, show
from evalrunner.graders.patterns import search
from evalrunner.records import Json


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
