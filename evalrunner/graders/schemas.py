"""Users' JSON Schemas: nothing is fetched, and `pattern` runs under the regex time limit."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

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
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    schema = json.loads(text)
    dialect = validators.validator_for(schema, Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        raise GraderError(f"the schema is not valid at {error.json_path}: {shorten(error.message, 200)}") from error
    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    _check_references(root, Registry().resolver_with_root(root))
    timed = validators.extend(dialect, {"pattern": _timed_pattern})  # type: ignore[no-untyped-call]
    return timed(schema, registry=Registry())


def _check_references(resource: Any, resolver: Any) -> None:
    from referencing.exceptions import Unresolvable

    if isinstance(resource.contents, dict) and (reference := resource.contents.get("$ref")):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise GraderError(f"the schema's $ref {show(reference)} is not in the schema; nothing is fetched") from None
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))


def _timed_pattern(validator: Any, pattern: str, instance: Any, schema: Json) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(instance, str) and not search(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {show(pattern)}")
