"""One walk over data and its schema, which checks it, reads scalars as typed and fills in defaults.

jsonschema does only the first, so this walk would still be needed beside it.
The tests hold it to the same verdicts as jsonschema, and our schemas to the keywords that it knows.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from evalrunner.cases.rows import as_typed
from evalrunner.cases.yaml_text import plain_scalar
from evalrunner.config import explain
from evalrunner.config.keywords import Keys, fault_in, flatten, has_type, types_of
from evalrunner.errors import Problem
from evalrunner.records import Json

_INVALID: Any = object()
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


class Conformer:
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
            return self._report(keys, *explain.bad_value(fault, value, schema, keys))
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
            self._report((*keys, key), *explain.unknown_key(key, value, schema, keys, self.root))
            if (meant := explain.slip_for(key, known)) and meant not in value:  # go on as if it were spelled right
                self.faulty.add((*keys, meant))
                result[meant] = self._aside()._value(item, spelled.get(key), known[meant], ())
        required = schema.get("required", ())
        for key in required:
            if key not in result:
                self._report(
                    (*keys, key), *explain.missing_key(key, flatten(known.get(key, {}), None, self.root), keys)
                )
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
            return self._report(keys, *explain.bad_value("type", value, shared | {"type": types}, keys))
        if any("string" in types_of(form) for form in forms) and explain.is_sentence_with_colon(value):
            return self._report(keys, *explain.unquoted_colon(keys))
        closest = min(failures, key=lambda failure: failure[:2])[2]
        self.problems += closest.problems
        self.faulty |= closest.faulty
        return _INVALID

    def _aside(self) -> "Conformer":
        return Conformer(self.root, self.place)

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
