"""Whether a tool's function, and a model's call to it, fit the tool's input_schema."""

from collections.abc import Iterator
from typing import Any

from evalrunner.config import timed_validator
from evalrunner.process import Signature
from evalrunner.records import Json

_PATTERN_TIME_LIMIT_S = 1.0


class InputSchema:
    def __init__(self, schema: Json) -> None:
        """Raises ValueError if the schema is not valid."""
        self.properties = schema.get("properties", {})
        self._validator = timed_validator(schema, _search)

    def violation(self, arguments: Json) -> str | None:
        """What to tell a model whose arguments do not fit."""
        import regex
        from jsonschema.exceptions import best_match

        try:
            error = best_match(self._validator.iter_errors(arguments))
        except (regex.error, TimeoutError, RecursionError, OverflowError):  # not known to be the model's mistake
            return None
        if error is None:
            return None
        return f"The arguments do not fit the tool's schema at {error.json_path}: {error.message[-500:]}"

    def misfits(self, signature: Signature) -> Iterator[str]:
        """Why a function with this signature could not take every call that the schema allows."""
        for name in () if signature.takes_any else self.properties:
            if name not in signature.names:
                yield f"has no parameter for `{name}` of its input_schema"
        for name in signature.required if self.properties else ():  # a schema without properties allows any
            if name not in (*self.properties, "state"):
                yield f"needs `{name}`, which is not in its input_schema"


def _search(pattern: str, text: str) -> Any:
    import regex

    return regex.search(pattern, text, timeout=_PATTERN_TIME_LIMIT_S)
