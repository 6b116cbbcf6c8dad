"""A candidate's model, effort and parameters, written into eval.yaml. What runs is the very text that is merged."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from typing import Any

import yaml

from evalrunner.cases.yaml_text import parse_yaml
from evalrunner.climb.records import Candidate
from evalrunner.config.editing import REMOVE, with_value
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json

APP_KEYS = ("max_tokens", "max_turns", "cache")

Keys = tuple[str, ...]


def param_keys(name: str) -> Keys:
    """Where a `param` target stands in the app."""
    if name in APP_KEYS:
        return (name,)
    return tuple(name.split(".", 1)) if name.startswith(("params.", "env.")) else ("params", name)


@dataclass(frozen=True)
class EvalFile:
    name: str
    text: str
    variant: str | None  # the name under `variants` that is being climbed
    start: Candidate

    def text_for(self, candidate: Candidate) -> str:
        text, expected = self.text, self._data(self.text)
        for keys, value in list(self._edits(expected, candidate)):
            _set(expected, keys, value)
            try:
                text = with_value(text, keys, value)
                is_exact = self._data(text) == expected
            except (InputError, yaml.YAMLError):
                is_exact = False
            if not is_exact:
                cause = f"`{'.'.join(keys)}` cannot be rewritten without changing something else"
                raise InputError(Problem(self.name, cause, "write it out in place, with no anchor, alias or merge key"))
        return text

    def _edits(self, data: Json, candidate: Candidate) -> Iterator[tuple[Keys, Any]]:
        home = ("variants", self.variant) if self.variant else ("app",)
        app = data["app"] | ((data["variants"][self.variant] or {}) if self.variant else {})
        for key, value in (("model", candidate.model), ("effort", candidate.effort)):
            listed = [value] if value else []
            if key in app and app[key] != value:
                yield (*home, key), value or REMOVE
            elif key not in app and data.get(f"{key}s", []) != listed:
                yield (f"{key}s",), listed or REMOVE
        for name, value in candidate.params.items():
            if value != self.start.params[name]:
                yield (*home, *param_keys(name)), value

    def _data(self, text: str) -> Json:
        data: Json = parse_yaml(text.removeprefix("\ufeff"), self.name)[0].data()
        return data


def _set(data: Json, keys: Keys, value: Any) -> None:
    def child(mapping: Json, key: str) -> Json:
        found: Json = mapping.get(key) or {}
        mapping[key] = found
        return found

    parent = reduce(child, keys[:-1], data)
    if value is REMOVE:
        parent.pop(keys[-1], None)
    else:
        parent[keys[-1]] = deepcopy(value)
