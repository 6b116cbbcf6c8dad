"""The JSON Schema keywords that our schemas use."""

import re
from collections.abc import Callable
from typing import Any

from evalrunner.records import Json

Keys = tuple[str | int, ...]

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "null": (type(None),),
}
# For each keyword, the type that it speaks of, and whether a value of that type keeps to it.
BOUNDS: dict[str, tuple[str, Callable[[Any, Any], object]]] = {
    "minimum": ("number", lambda value, bound: value >= bound),
    "maximum": ("number", lambda value, bound: value <= bound),
    "exclusiveMinimum": ("number", lambda value, bound: value > bound),
    "exclusiveMaximum": ("number", lambda value, bound: value < bound),
    "minLength": ("string", lambda value, bound: len(value) >= bound),
    "pattern": ("string", lambda value, pattern: re.search(pattern, value)),
    "minItems": ("array", lambda value, bound: len(value) >= bound),
    "maxItems": ("array", lambda value, bound: len(value) <= bound),
    "uniqueItems": ("array", lambda value, unique: not unique or len(set(map(repr, value))) == len(value)),
    "minProperties": ("object", lambda value, bound: len(value) >= bound),
    "maxProperties": ("object", lambda value, bound: len(value) <= bound),
}
_COMBINING = frozenset({"$ref", "allOf", "if", "then", "else"})


def types_of(schema: Json) -> list[str]:
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else types


def has_type(value: Any, schema: Json) -> bool:
    return "type" not in schema or any(type(value) in _TYPES[name] for name in types_of(schema))


def fault_in(value: Any, schema: Json) -> str | None:
    """The first keyword that the value itself breaks, leaving aside what is inside it."""
    if not has_type(value, schema):
        return "type"
    for keyword, rule in schema.items():
        if (keyword == "enum" and value not in rule) or (keyword == "const" and value != rule):
            return keyword
        if keyword in BOUNDS:
            kind, holds = BOUNDS[keyword]
            if type(value) in _TYPES[kind] and not holds(value, rule):
                return keyword
    return None


def flatten(schema: Json, value: Any, root: Json) -> Json:
    """One schema out of `$ref`, `allOf` and the side of each `if` that applies to this value."""
    if _COMBINING.isdisjoint(schema):
        return schema
    parts = [referred(schema, root)] if "$ref" in schema else []
    parts += schema.get("allOf", [])
    if "if" in schema:
        parts.append(schema.get("then" if _meets(value, schema["if"]) else "else", {}))
    own = {keyword: rule for keyword, rule in schema.items() if keyword not in _COMBINING}
    merged: Json = {}
    for part in filter(None, [*(flatten(part, value, root) for part in parts), own]):
        merged = _merge(merged, part) if merged else part
    return merged


def referred(schema: Json, root: Json) -> Json:
    definition: Json = root["$defs"][schema["$ref"].removeprefix("#/$defs/")]
    return definition


def _merge(first: Json, second: Json) -> Json:
    merged = first | second
    if "properties" in first and "properties" in second:
        earlier = first["properties"]
        merged["properties"] = earlier | {
            key: earlier.get(key, {}) | rule for key, rule in second["properties"].items()
        }
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    return merged


def _meets(value: Any, condition: Json) -> bool:
    if not isinstance(value, dict):
        return False
    if any(key not in value for key in condition.get("required", ())):
        return False
    return not any(key in value and fault_in(value[key], rule) for key, rule in condition.get("properties", {}).items())
