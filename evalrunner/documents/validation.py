"""Checks data against one of our JSON Schemas, and explains each problem with its cause and its fix.

The same walk reads scalars as they were typed, and fills in defaults.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from evalrunner.cases.rows import as_typed, quoted
from evalrunner.cases.yaml_text import plain_scalar
from evalrunner.errors import Problem, did_you_mean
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


_TYPE_NAMES = {
    "string": "text",
    "object": "a mapping",
    "array": "a list",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}
_BOUNDS = {
    "minimum": "must be at least {bound}, not {value}",
    "maximum": "must be at most {bound}, not {value}",
    "exclusiveMinimum": "must be above {bound}, not {value}",
    "exclusiveMaximum": "must be below {bound}, not {value}",
    "minLength": "is empty",
    "pattern": "is not in the right form",  # the value may be a key, pasted in place of a variable's name
    "minItems": "needs at least {bound} in its list",
    "maxItems": "may have at most {bound} in its list",
    "uniqueItems": "has the same item twice",
    "minProperties": "needs at least {bound} of its keys",
    "maxProperties": "may have at most {bound} of its keys",
}


def name_of(keys: Keys) -> str:
    """graders[0].value"""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".") or "the file"


def slip_for(key: str, known: Collection[str]) -> str | None:
    """The known key that this one is very close to."""
    return _closest(key[:100].lower(), tuple(known))


def bad_value(keyword: str, value: Any, schema: Json, keys: Keys) -> tuple[str, str]:
    name = name_of(keys)
    if keyword in ("enum", "const"):
        choices = list(map(str, schema.get("enum") or [schema["const"]]))
        return f"{name} cannot be {quoted(value)}", did_you_mean(str(value)[:100], choices)
    if keyword == "uniqueItems":
        return f"{name} {_BOUNDS[keyword]}", "keep one of them"
    if keyword != "type":
        return f"{name} {_BOUNDS[keyword].format(bound=schema[keyword], value=quoted(value))}", _advice(schema)
    types = [kind for kind in dict.fromkeys(types_of(schema)) if kind != "null"]
    if "string" in types:  # any scalar will do
        types = [kind for kind in types if kind in ("string", "object", "array")]
    wanted = " or ".join(_TYPE_NAMES[kind] for kind in types)
    if value is None:
        return f"{name} is empty, but must be {wanted}", _advice(schema)
    if types == ["array"] and "examples" not in schema:
        return f"{name} must be a list, not {quoted(value)}", 'start each item with "- ", or put them in [brackets]'
    return f"{name} must be {wanted}, not {quoted(value)}", _advice(schema)


def is_sentence_with_colon(value: Any) -> bool:
    """YAML reads `Ends with: thanks` as a mapping. None of our keys has a space."""
    return isinstance(value, dict) and len(value) == 1 and " " in next(iter(value))


def unquoted_colon(keys: Keys) -> tuple[str, str]:
    return f'{name_of(keys)} has ": " in it, so YAML reads it as a mapping', "put the whole text in quotes"


def missing_key(key: str, schema: Json, keys: Keys) -> tuple[str, str]:
    advice = did_you_mean("", schema["enum"]) if "enum" in schema else _advice(schema)
    return f"{name_of(keys)} has no {quoted(key)}", f"add it; {advice}"


def unknown_key(key: str, mapping: Json, schema: Json, keys: Keys, root: Json) -> tuple[str, str]:
    known = schema.get("properties", {})
    kind = f" (type: {mapping['type']})" if "type" in known and "type" in mapping else ""
    cause = f"unknown key {quoted(key)} {f'in {name_of(keys)}{kind}' if keys else 'at the top level'}"
    if meant := slip_for(key, known):
        return cause, f'did you mean "{meant}"?'
    if home := home_of(key, keys, root):
        return cause, f"it belongs {home}"
    if "params" in known:
        return cause, "remove it; or, if it is a parameter of the API, put it under `params`"
    return cause, did_you_mean(key[:100], known)


def home_of(key: str, keys: Keys, root: Json) -> str:
    """Where else the schema has this key, nearest first: "in limits", "in graders[] (type: number)"."""
    homes: dict[Keys, dict[str, None]] = {}
    for path, schema in _mappings(root, (), root):
        if key in schema["properties"]:
            homes.setdefault(path, {})[schema["properties"].get("type", {}).get("const", "")] = None
    here = tuple(0 if isinstance(step, int) else step for step in keys)
    nearest = [here] if here in homes else [path for path in homes if len(path) <= max(2, min(map(len, homes)))]
    places = []
    for path in sorted(nearest, key=len)[:3]:
        kinds = f" (type: {', '.join(filter(None, homes[path]))})" if any(homes[path]) and len(homes[path]) < 8 else ""
        places.append(f"in {name_of(path).replace('[0]', '[]')}{kinds}" if path else "at the top level")
    return " or ".join(places)


def _mappings(schema: Any, path: Keys, root: Json) -> Iterator[tuple[Keys, Json]]:
    if not isinstance(schema, dict):
        return
    if "properties" in schema:
        yield path, schema
    forms = [*schema.get("allOf", ()), *schema.get("anyOf", ()), *schema.get("oneOf", ())]
    for form in (*forms, schema.get("then"), schema.get("else"), "$ref" in schema and referred(schema, root)):
        yield from _mappings(form, path, root)
    inner = [
        *schema.get("properties", {}).items(),
        (0, schema.get("items")),
        ("NAME", schema.get("additionalProperties")),
    ]
    for step, child in inner:
        yield from _mappings(child, (*path, step), root)


def _advice(schema: Json) -> str:
    if examples := schema.get("examples"):
        return f"write it like {json.dumps(examples[0])}"
    description = schema.get("description", "").removeprefix("Required. ").split(". ")[0].rstrip(".")
    return f"it means: {description[0].lower()}{description[1:]}" if description else "correct it, or remove it"


@lru_cache(maxsize=1024)
def _closest(key: str, known: tuple[str, ...]) -> str | None:
    return next(iter(get_close_matches(key, known, n=1, cutoff=0.8)), None)


# jsonschema does only the first, so this walk would still be needed beside it. The tests hold it to the same verdicts
# as jsonschema, and our schemas to the keywords that it knows.

_INVALID: Any = object()
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


class Validator:
    """What is invalid is left out (or None, in a list), so that the rest can still be checked for sense."""

    def __init__(self, root: Json, place: Callable[..., str]) -> None:
        self.root = root
        self.place = place
        self.problems: list[Problem] = []
        self.faulty: set[Keys] = set()  # the keys of every value that has a problem in it

    def conform(self, value: Any, spelled: Any, schema: Json, keys: Keys = ()) -> Any:
        result = self._value(value, spelled, schema, keys)
        return None if result is _INVALID else result

    def _value(self, value: Any, spelled: Any, schema: Json, keys: Keys) -> Any:
        schema = flatten(schema, value, self.root)
        if "anyOf" in schema or "oneOf" in schema:
            return self._best_choice(value, spelled, schema, keys)
        value = _as_meant(value, spelled, schema)
        if fault := fault_in(value, schema):
            return self._report(keys, *bad_value(fault, value, schema, keys))
        if isinstance(value, dict) and schema.keys() & {"properties", "additionalProperties", "required"}:
            return self._mapping(value, spelled if isinstance(spelled, dict) else value, schema, keys)
        if isinstance(value, list) and "items" in schema:
            pairs = enumerate(zip(value, spelled if isinstance(spelled, list) else value, strict=True))
            return [self.conform(item, text, schema["items"], (*keys, n)) for n, (item, text) in pairs]
        return value

    def _mapping(self, value: Json, spelled: Json, schema: Json, keys: Keys) -> Any:
        known, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        result = {}
        for key, item in value.items():
            if key in known or others is not False:
                rules = known.get(key, {} if others is True else others)
                result[key] = self._value(item, spelled.get(key), rules, (*keys, key))
                continue
            self._report((*keys, key), *unknown_key(key, value, schema, keys, self.root))
            if (meant := slip_for(key, known)) and meant not in value:  # go on as if it were spelled right
                self.faulty.add((*keys, meant))
                result[meant] = self._aside()._value(item, spelled.get(key), known[meant], ())
        required = schema.get("required", ())
        for key in required:
            if key not in result:
                self._report((*keys, key), *missing_key(key, flatten(known.get(key, {}), None, self.root), keys))
        result = {key: item for key, item in result.items() if item is not _INVALID}
        for key, rules in known.items():
            if key not in result and "default" in rules:
                result[key] = self._value(deepcopy(rules["default"]), None, rules, (*keys, key))
        return result if not keys or all(key in result for key in required) else _INVALID

    def _best_choice(self, value: Any, spelled: Any, schema: Json, keys: Keys) -> Any:
        """The first form that fits. If none does, the problems are those of the form that comes closest."""
        shared = {key: rule for key, rule in schema.items() if key not in ("anyOf", "oneOf")}
        forms = [
            flatten({"allOf": [form, shared]}, value, self.root) for form in schema.get("anyOf") or schema["oneOf"]
        ]
        failures = []
        for form in sorted(forms, key=lambda form: not has_type(value, form)):
            trial = self._aside()
            if has_type(_as_meant(value, spelled, form), form):
                result = trial._value(value, spelled, form, keys)
                if not trial.problems:
                    return result
                in_common = value.keys() & form.get("properties", {}).keys() if isinstance(value, dict) else ()
                failures.append((-len(in_common), len(trial.problems), trial))
        if not failures:
            types = [name for form in forms for name in types_of(form)]
            return self._report(keys, *bad_value("type", value, shared | {"type": types}, keys))
        if any("string" in types_of(form) for form in forms) and is_sentence_with_colon(value):
            return self._report(keys, *unquoted_colon(keys))
        closest = min(failures, key=lambda failure: failure[:2])[2]
        self.problems += closest.problems
        self.faulty |= closest.faulty
        return _INVALID

    def _aside(self) -> "Validator":
        return Validator(self.root, self.place)

    def _report(self, keys: Keys, cause: str, fix: str) -> Any:
        self.problems.append(Problem(self.place(*keys), cause, fix))
        self.faulty.update(keys[:length] for length in range(len(keys) + 1))
        return _INVALID


def _as_meant(value: Any, spelled: Any, schema: Json) -> Any:
    """YAML guesses a scalar's type from its looks; the schema knows better."""
    types, fits = types_of(schema), has_type(value, schema)
    if schema.get("x-as-typed") or ("string" in types and not fits):
        return as_typed(value, spelled)
    if isinstance(value, str) and not fits:  # "3" in quotes, or yes for true
        meant = _SWITCHES.get(value.lower(), plain_scalar(value))
        return meant if meant is not None and has_type(meant, schema) else value
    if "integer" in types and "number" not in types and isinstance(value, float) and value.is_integer():
        return int(value)
    if types == ["object"] and value is None:
        return {}
    return value
