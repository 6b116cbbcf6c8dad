"""Checks data against one of our JSON Schemas, and explains each problem with its cause and its fix.

jsonschema-rs decides what is valid. Before that, a walk reads scalars as they were typed and fills in defaults.
"""

import json
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from jsonschema_rs import Draft202012Validator, ValidationError

from evalrunner.cases.rows import as_typed, quoted
from evalrunner.cases.yaml_text import plain_scalar
from evalrunner.errors import Problem, did_you_mean
from evalrunner.records import Json

Keys = tuple[str | int, ...]

TODO = "TODO"  # `{TODO: why}` stands in for a value that the user has yet to write. No setting accepts it
STILL_TO_WRITE = "is still to be written"

_TYPES: dict[type, set[str]] = {
    dict: {"object"},
    list: {"array"},
    str: {"string"},
    int: {"integer", "number"},
    float: {"number"},
    bool: {"boolean"},
    type(None): {"null"},
}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_COMBINING = frozenset({"$ref", "allOf", "if", "then", "else"})
_COMPILED: dict[int, tuple[Json, Draft202012Validator]] = {}  # by id; the schema is kept so that its id stays its own


def _errors(value: Any, schema: Json, root: Json) -> list[ValidationError]:
    """`schema` is `root` or a part of it."""
    if id(schema) not in _COMPILED:
        definitions = {"$defs": root["$defs"]} if schema is not root and "$ref" in str(schema) else {}
        _COMPILED[id(schema)] = schema, Draft202012Validator(schema | definitions)
    try:
        return list(_COMPILED[id(schema)][1].iter_errors(value))
    except UnicodeEncodeError:  # half of a surrogate pair, which the library cannot read
        return _errors(json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace")), schema, root)


def _flatten(schema: Json, value: Any, root: Json) -> Json:
    """One schema out of `$ref`, `allOf` and the side of each `if` that applies to this value."""
    if _COMBINING.isdisjoint(schema):
        return schema
    parts = [_referred(schema, root)] if "$ref" in schema else []
    parts += schema.get("allOf", [])
    if "if" in schema:
        applies = isinstance(value, dict) and not _errors(value, schema["if"], root)
        parts.append(schema.get("then" if applies else "else", {}))
    merged: Json = {}
    for part in parts:
        merged |= _flatten(part, value, root)
    own = {keyword: rule for keyword, rule in schema.items() if keyword not in _COMBINING}
    # The keys of one type of grader, say, include those that all types share.
    return merged | own | {keyword: merged[keyword] for keyword in ("properties", "required") if keyword in merged}


def _referred(schema: Json, root: Json) -> Json:
    definition: Json = root["$defs"][schema["$ref"].removeprefix("#/$defs/")]
    return definition


def _forms(schema: Json, root: Json) -> Iterator[Json]:
    """The choices of an `anyOf`, and of any `anyOf` that is one of them."""
    for form in schema["anyOf"]:
        form = _referred(form, root) if "$ref" in form else form
        yield from _forms(form, root) if "anyOf" in form else [form]


def _types_of(schema: Json) -> list[str]:
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else types


def _has_type(value: Any, schema: Json) -> bool:
    return "type" not in schema or not _TYPES[type(value)].isdisjoint(_types_of(schema))


def _as_meant(value: Any, spelled: Any, schema: Json) -> Any:
    """YAML guesses a scalar's type from how it looks. The schema says which type was meant."""
    types, fits = _types_of(schema), _has_type(value, schema)
    if schema.get("x-as-typed") or ("string" in types and not fits):
        return as_typed(value, spelled)
    if isinstance(value, str) and not fits:  # "3" in quotes, or yes for true
        meant = _SWITCHES.get(value.lower(), plain_scalar(value))
        return meant if meant is not None and _has_type(meant, schema) else value
    if "integer" in types and "number" not in types and isinstance(value, float) and value.is_integer():
        return int(value)
    return {} if types == ["object"] and value is None else value


def _form_meant(value: Any, spelled: Any, forms: list[Json]) -> Json | None:
    """The form of the value's type. Among forms of mappings, the one that knows most of its keys."""
    if not isinstance(value, dict):
        exact = (form for form in forms if "type" in form and _has_type(value, form))
        read = (form for form in forms if _has_type(_as_meant(value, spelled, form), form))
        return next(exact, None) or next(read, None)
    if _is_sentence_with_colon(value) and any("string" in _types_of(form) for form in forms):
        return None

    def keys_known(form: Json) -> tuple[int, int]:
        known = form.get("properties", {})
        return len(value.keys() & known), sum(slip_for(key, known) is not None for key in value.keys() - known)

    return max((form for form in forms if _has_type(value, form)), key=keys_known, default=None)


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
}


def name_of(keys: Keys) -> str:
    """graders[0].value"""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".") or "the file"


def slip_for(key: str, known: Collection[str]) -> str | None:
    """The known key that this one is very close to."""
    return _closest(key[:100].lower(), tuple(known))


def _bad_value(keyword: str, value: Any, schema: Json, keys: Keys) -> tuple[str, str]:
    name = name_of(keys)
    if keyword == "type" and "string" in _types_of(schema) and _is_sentence_with_colon(value):
        return f'{name} has ": " in it, so YAML reads it as a mapping', "put the whole text in quotes"
    if keyword in ("enum", "const"):
        choices = list(map(str, schema.get("enum") or [schema["const"]]))
        return f"{name} cannot be {quoted(value)}", did_you_mean(str(value)[:100], choices)
    if keyword == "uniqueItems":
        return f"{name} {_BOUNDS[keyword]}", "keep one of them"
    if keyword != "type":
        cause = _BOUNDS.get(keyword, "is not valid").format(bound=schema.get(keyword), value=quoted(value))
        return f"{name} {cause}", _advice(schema)
    types = [kind for kind in dict.fromkeys(_types_of(schema)) if kind != "null"]
    if "string" in types:  # any scalar will do
        types = [kind for kind in types if kind in ("string", "object", "array")]
    wanted = " or ".join(_TYPE_NAMES[kind] for kind in types)
    if value is None:
        return f"{name} is empty, but must be {wanted}", _advice(schema)
    if types == ["array"] and "examples" not in schema:
        return f"{name} must be a list, not {quoted(value)}", 'start each item with "- ", or put them in [brackets]'
    return f"{name} must be {wanted}, not {quoted(value)}", _advice(schema)


def _is_sentence_with_colon(value: Any) -> bool:
    """YAML reads `Ends with: thanks` as a mapping. None of our keys has a space."""
    return isinstance(value, dict) and len(value) == 1 and " " in next(iter(value))


def _missing_key(key: str, schema: Json, keys: Keys) -> tuple[str, str]:
    advice = did_you_mean("", schema["enum"]) if "enum" in schema else _advice(schema)
    return f"{name_of(keys)} has no {quoted(key)}", f"add it; {advice}"


def _unknown_key(key: str, mapping: Json, schema: Json, keys: Keys, root: Json) -> tuple[str, str]:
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
    forms = [*schema.get("allOf", ()), *schema.get("anyOf", ())]
    for form in (*forms, schema.get("then"), schema.get("else"), "$ref" in schema and _referred(schema, root)):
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


class _Read(NamedTuple):
    value: Any
    rules: Json  # its schema, flattened
    form: Json | None  # the choice of an `anyOf` that it was read as


_INVALID: Any = object()


class Validator:
    """What is invalid is left out (or None, in a list), so that the rest can still be checked for sense."""

    def __init__(self, root: Json, place: Callable[..., str]) -> None:
        self.root = root
        self.place = place
        self.problems: list[Problem] = []
        self.faulty: set[Keys] = set()  # the keys of every value that has a problem in it
        self._invalid: set[Keys] = set()  # the keys of the problems themselves
        self._respelled: set[Keys] = set()  # the keys that misspelled ones stand for
        self._read: dict[Keys, _Read] = {}

    def conform(self, value: Any, spelled: Any, schema: Json, keys: Keys = ()) -> Any:
        value = self._walk(value, spelled, schema, keys)
        for at, cause, fix in map(self._as_marked, self._explained(value, schema, keys)):
            path = {at[:length] for length in range(len(at) + 1)}
            if at not in self._invalid and path.isdisjoint(self._respelled):
                self.problems.append(Problem(self.place(*at), cause, fix))
            self._invalid.add(at)
            self.faulty |= path
        self.faulty |= self._respelled
        value = self._valid_part(value, keys)
        return None if value is _INVALID else value

    def _walk(self, value: Any, spelled: Any, schema: Json, keys: Keys) -> Any:
        """The value with its scalars read as typed, and its defaults."""
        rules, form = _flatten(schema, value, self.root), None
        if "anyOf" in rules:
            forms = list(_forms(rules, self.root))
            form = _form_meant(value, spelled, forms)
            rules = (form or {"type": [name for other in forms for name in _types_of(other)]}) | rules
        value = _as_meant(value, spelled, rules)
        if isinstance(value, dict) and ("properties" in rules or "additionalProperties" in rules):
            value = self._walk_mapping(value, spelled if isinstance(spelled, dict) else value, rules, keys)
        elif isinstance(value, list) and "items" in rules:
            pairs = enumerate(zip(value, spelled if isinstance(spelled, list) else value, strict=True))
            value = [self._walk(item, text, rules["items"], (*keys, n)) for n, (item, text) in pairs]
        self._read[keys] = _Read(value, rules, form)
        return value

    def _walk_mapping(self, value: Json, spelled: Json, rules: Json, keys: Keys) -> Json:
        known, others = rules.get("properties", {}), rules.get("additionalProperties")
        result = {}
        for key, item in value.items():
            schema = known.get(key, others)
            result[key] = self._walk(item, spelled.get(key), schema, (*keys, key)) if schema else item
            if schema is False and (meant := slip_for(key, known)) and meant not in value:
                self._respelled.add((*keys, meant))  # go on as if it were spelled right
                result[meant] = self._walk(item, spelled.get(key), known[meant], (*keys, meant))
        return self._with_defaults(result, rules, keys)

    def _with_defaults(self, mapping: Json, rules: Json, keys: Keys) -> Json:
        for key, schema in rules.get("properties", {}).items():
            if "default" in schema and key not in mapping:
                mapping[key] = self._walk(deepcopy(schema["default"]), None, schema, (*keys, key))
        return mapping

    def _explained(self, value: Any, schema: Json, keys: Keys) -> Iterator[tuple[Keys, str, str]]:
        """The keys, cause and fix of each error that the library finds."""
        for error in _errors(value, schema, self.root):
            at, keyword = (*keys, *error.instance_path), error.kind.name
            found, rules, form = self._read[at]
            if keyword == "anyOf" and form:
                yield from self._explained(found, form, at)
                self._invalid.add(at)
            elif keyword == "required":
                key = error.kind.as_dict()["property"]
                yield (*at, key), *_missing_key(key, _flatten(rules["properties"][key], None, self.root), at)
            elif keyword == "additionalProperties":
                for key in (key for key in found if key not in rules["properties"]):
                    yield (*at, key), *_unknown_key(key, found, rules, at, self.root)
            else:
                has_wrong_type = keyword == "anyOf" or not _has_type(found, rules)
                yield at, *_bad_value("type" if has_wrong_type else keyword, found, rules, at)

    def _as_marked(self, error: tuple[Keys, str, str]) -> tuple[Keys, str, str]:
        """An error at or in a `{TODO: why}` is reported as that, and not as a value of the wrong form."""
        keys = error[0]
        holder = self._read[keys[:-1]].value if keys and keys[:-1] in self._read else None
        for at, value in ((keys, holder.get(keys[-1])), (keys[:-1], holder)) if isinstance(holder, dict) else ():
            if isinstance(value, dict) and TODO in value:
                fix = f"write it in place of the {TODO}, or remove the variant or grader that has it"
                return at, f"{name_of(at)} {STILL_TO_WRITE}: {value[TODO]}", fix
        return error

    def _valid_part(self, value: Any, keys: Keys) -> Any:
        if keys in self._invalid:
            return _INVALID
        if keys not in self.faulty or keys not in self._read or not isinstance(value, dict | list):
            return value
        if isinstance(value, list):
            items = (self._valid_part(item, (*keys, n)) for n, item in enumerate(value))
            return [None if item is _INVALID else item for item in items]
        rules = self._read[keys].rules
        parts = {key: self._valid_part(item, (*keys, key)) for key, item in value.items()}
        kept = self._with_defaults({key: item for key, item in parts.items() if item is not _INVALID}, rules, keys)
        return kept if not keys or all(key in kept for key in rules.get("required", ())) else _INVALID
