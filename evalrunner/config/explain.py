"""What a schema refuses, as a cause and a fix in plain words."""

import json
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from evalrunner.cases.problems import quoted
from evalrunner.config.keywords import Keys, referred, types_of
from evalrunner.errors import did_you_mean
from evalrunner.records import Json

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
