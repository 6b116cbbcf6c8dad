"""The JSON paths and JSON Schemas that users write.

Validation fetches nothing, and runs every pattern under the caller's time limit.
"""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any, Protocol

from evalrunner.records import Json

_STEP = r"[\w-]+|\[-?[0-9]{1,9}\]"
_PLAIN = re.compile(r"(?:\$|[\w-]+)?(?:\.[\w-]+|\[-?[0-9]{1,9}\])*")


def json_path(value: Any, path: str) -> list[Any]:
    """All that `path` selects: RFC 9535 (`$.a[0].b`), or dotted (`a.0.b`, `a[0].b`). ValueError if it is neither."""
    if (steps := _plain_steps(path)) is not None:
        return _follow(value, steps)
    import jsonpath_rfc9535

    try:
        return _compiled(path if path.startswith("$") else f"$.{path}").find(value).values()  # type: ignore[no-any-return]
    except (jsonpath_rfc9535.JSONPathError, RecursionError) as error:
        raise ValueError(f"the JSON path {path} is not valid: {error}") from error


Location = tuple[str | int, ...]


def json_locations(value: Any, path: str) -> list[tuple[Location, Any]]:
    """All that a valid `path` selects, each with the keys and indexes that lead to it."""
    if (steps := _plain_steps(path)) is None:
        return [(node.location, node.value) for node in _compiled(path if path[0] == "$" else f"$.{path}").find(value)]
    if not _follow(value, steps):
        return []
    location: list[str | int] = []
    for step in steps:
        location.append(int(step) % len(value) if isinstance(value, list) else step)
        value = value[location[-1]]
    return [(tuple(location), value)]


class _Cursor(Protocol):
    def report(self, cause: str, fix: str) -> None: ...


def check_json_path(path: str, cursor: _Cursor, example: str) -> None:
    try:
        json_path({}, path)
    except ValueError as error:
        cursor.report(str(error), f"write it like {example}")


@lru_cache(maxsize=256)
def _plain_steps(path: str) -> list[str] | None:
    return [step.strip("[]") for step in re.findall(_STEP, path)] if _PLAIN.fullmatch(path) else None


def _follow(value: Any, steps: list[str]) -> list[Any]:
    for step in steps:
        try:
            value = value[int(step)] if isinstance(value, list) else value[step]
        except (LookupError, TypeError, ValueError):
            return []
    return [value]


@lru_cache(maxsize=256)
def _compiled(path: str) -> Any:
    import jsonpath_rfc9535

    return jsonpath_rfc9535.compile(path)


Search = Callable[[str, str], object]  # of a pattern in a text; truthy if it is found


def timed_validator(schema: Json, search: Search) -> Any:
    """ValueError if the schema is not valid, or could reach a pattern other than through `search`."""
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    schema = deepcopy(schema)
    dialect = validators.validator_for(schema, Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"is not valid at {error.json_path}: {error.message[:200]}") from error
    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    parts = list(_subschemas(root, Registry().resolver_with_root(root)))
    if all(any(keyword in part for part in parts) for keyword in ("patternProperties", "unevaluatedProperties")):
        raise ValueError(
            "has both patternProperties and unevaluatedProperties, which cannot be given a time limit; "
            "use additionalProperties"
        )
    for part in parts:
        part.pop("$schema", None)  # where it meets one, the library goes back to its own, untimed validator
    keywords = {name: partial(check, search) for name, check in _KEYWORDS.items()}
    return validators.extend(dialect, keywords)(schema, registry=Registry())  # type: ignore[no-untyped-call]


def _subschemas(resource: Any, resolver: Any) -> Iterator[Json]:
    """The schema and all those inside it. ValueError at a `$ref` that leads to none of them."""
    from referencing.exceptions import Unresolvable

    if isinstance(resource.contents, dict):
        if reference := resource.contents.get("$ref"):
            try:
                resolver.lookup(reference)
            except Unresolvable:
                raise ValueError(f'has the $ref "{reference}", which is not in it; nothing is fetched') from None
        yield resource.contents
    for part in resource.subresources():
        yield from _subschemas(part, resolver.in_subresource(part))


def _pattern(search: Search, validator: Any, pattern: str, value: Any, schema: Json) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(value, str) and not search(pattern, value):
        yield ValidationError(f'{value!r} does not match "{pattern}"')


def _by_pattern(search: Search, validator: Any, patterns: Json, value: Any, schema: Json) -> Iterator[Exception]:
    for key, item in value.items() if isinstance(value, dict) else ():
        for pattern, rules in patterns.items():
            if search(pattern, key):
                yield from validator.descend(item, rules, path=key, schema_path=pattern)


def _additional(search: Search, validator: Any, rules: Any, value: Any, schema: Json) -> Iterator[Exception]:
    """The library's own check, over the keys that no pattern matches."""
    from jsonschema import Draft202012Validator

    if isinstance(value, dict):
        patterns = schema.get("patternProperties", ())
        others = {key: item for key, item in value.items() if not any(search(pattern, key) for pattern in patterns)}
        check = Draft202012Validator.VALIDATORS["additionalProperties"]
        yield from check(validator, rules, others, {"properties": schema.get("properties", {})})


_KEYWORDS: dict[str, Callable[..., Iterator[Exception]]] = {
    "pattern": _pattern,
    "patternProperties": _by_pattern,
    "additionalProperties": _additional,
}
