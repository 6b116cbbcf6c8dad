"""Whether a tool's function, and a model's call to it, fit the tool's input_schema."""

from collections.abc import Iterator
from typing import Any

from evalrunner.process import Signature
from evalrunner.records import Json

_PATTERN_TIME_LIMIT_S = 1.0


class InputSchema:
    """Nothing is fetched for a `$ref`, and a `pattern` runs under a time limit."""

    def __init__(self, schema: Json) -> None:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        self.properties = schema.get("properties", {})
        dialect = validators.validator_for(schema, Draft202012Validator)
        timed = validators.extend(dialect, {"pattern": _timed_pattern})  # type: ignore[no-untyped-call]
        self._validator = timed(schema, registry=Registry())

    def fault(self) -> str | None:
        """Why the schema itself is not valid."""
        from jsonschema import SchemaError

        try:
            self._validator.check_schema(self._validator.schema)
        except SchemaError as error:
            return f"its input_schema is not valid at {error.json_path}: {error.message[:200]}"
        return None

    def violation(self, arguments: Json) -> str | None:
        """What to tell a model whose arguments do not fit."""
        import regex
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        try:
            error = best_match(self._validator.iter_errors(arguments))
        except (Unresolvable, regex.error, TimeoutError, RecursionError, OverflowError):  # not known to be the model's mistake
            return None
        return error and f"The arguments do not fit the tool's schema at {error.json_path}: {error.message[-500:]}"

    def misfits(self, signature: Signature) -> Iterator[str]:
        """Why a function with this signature could not take every call that the schema allows."""
        for name in () if signature.takes_any else self.properties:
            if name not in signature.names:
                yield f"has no parameter for `{name}` of its input_schema"
        for name in signature.required if self.properties else ():  # a schema without properties allows any
            if name not in (*self.properties, "state"):
                yield f"needs `{name}`, which is not in its input_schema"


def _timed_pattern(_validator: Any, pattern: str, value: Any, _schema: Json) -> Iterator[Exception]:
    import regex
    from jsonschema import ValidationError

    if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_TIME_LIMIT_S):
        yield ValidationError(f"{value!r} does not match {pattern!r}")
