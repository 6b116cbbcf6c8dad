"""The models, efforts and parameters that a climb may try, and which to try next without running the whole grid.

A candidate's settings are written into eval.yaml, so the text that runs is the text that is merged. They are
never written into a file that it extends, which other evals may share.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from evalrunner.apps import options_of
from evalrunner.climb.records import Candidate, History, Rules, Space
from evalrunner.config import Eval
from evalrunner.documents import Document, parse_text
from evalrunner.documents.editing import REMOVE, with_value
from evalrunner.documents.layers import laid_over, merges_with, read_layers
from evalrunner.errors import InputError, Problem
from evalrunner.llm import EFFORTS, efforts_of, price
from evalrunner.llm.models import with_usual_limit
from evalrunner.records import Json, Usage, Variant
from evalrunner.settings import Prices

APP_KEYS = ("max_tokens", "max_turns", "cache")

Keys = tuple[str, ...]


def param_keys(name: str) -> Keys:
    """Where a `param` target is in the app's settings."""
    if name in APP_KEYS:
        return (name,)
    return tuple(name.split(".", 1)) if name.startswith(("params.", "args.", "env.")) else ("params", name)


@dataclass(frozen=True)
class EvalFile:
    name: str
    text: str
    variant: str | None  # the name under `variants` that is being climbed
    start: Candidate
    base: Document | None = None  # all that it extends

    @classmethod
    def of(cls, evaluation: Eval, variant: str | None, start: Candidate) -> "EvalFile":
        base = read_layers(evaluation.base_files[0])[0] if evaluation.base_files else None
        return cls(evaluation.path.name, evaluation.path.read_bytes().decode(), variant, start, base)

    def is_apps_text(self, keys: Keys) -> bool:
        """Whether the variant that is climbed has a prompt, an argument or a tool's description under these keys."""
        if keys[:2] == ("variants", self.variant):
            keys = keys[2:]
        elif keys[0] == "app":
            keys = keys[1:]
            own = (self._data(self.text)["variants"][self.variant] or {}) if self.variant else {}
            if keys[1] in own.get("args", {}) if keys[0] == "args" else keys[0] in own:
                return False
        else:
            return False
        match keys:
            case ("system" | "prompt",) | ("args", *_):
                return True
            case ("tools", _, "description") | ("tools", _, "input_schema", *_, "description"):
                return True
        return False

    def text_for(self, candidate: Candidate) -> str:
        text, expected = self.text, self._data(self.text)
        for keys, value in list(self._edits(expected, candidate)):
            try:
                inherited = _get(self._data(with_value(text, keys, REMOVE)), keys) if self.base else REMOVE
                _set(expected, keys, REMOVE if value is None and inherited is not REMOVE else value)
                text = with_value(text, keys, _in_place_of(inherited, value))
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
        own = parse_text(text.removeprefix("\ufeff"), Path(self.name))[0]
        data: Json = (laid_over(self.base, own) if self.base else own).data
        return data


def _get(data: Any, keys: Keys) -> Any:
    """REMOVE if there is nothing at `keys`."""
    return reduce(lambda found, key: found.get(key, REMOVE) if isinstance(found, dict) else REMOVE, keys, data)


def _in_place_of(inherited: Any, value: Any) -> Any:
    """What to write so that the result is `value`, with nothing left of what the base has there."""
    if value is REMOVE and inherited is not REMOVE:
        return None
    if not merges_with(inherited, value):
        return value
    return {key: _in_place_of(inherited.get(key, REMOVE), value.get(key, REMOVE)) for key in value | inherited}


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


_TYPICAL_CALL = Usage(input_tokens=2000, output_tokens=500)
_LOWEST_FIRST = ("none", "minimal", *EFFORTS)


def read_start(document: Document, evaluation: Eval) -> tuple[Variant, Candidate]:
    """`start` may name a model or an effort that the eval does not list."""
    start, variants = document.data["start"], evaluation.variants
    if "variant" in start:
        variants = [variant for variant in variants if variant.name == start["variant"]]
    for key in start.keys() - {"variant"}:
        variants = [variant for variant in variants if getattr(variant, key) == start[key]] or variants
    choices = {(v.name, start.get("model", v.model), start.get("effort", v.effort)) for v in variants}
    if len(choices) != 1:
        ids = ", ".join(variant.id for variant in variants or evaluation.variants)
        cause = f"a climb needs one baseline, and `start` does not say which of these it is: {ids}"
        raise InputError(
            Problem(document.place("start"), cause, "name its `model`, `effort` or `variant` under `start`")
        )
    _, model, effort = choices.pop()
    params = {name: current_value(variants[0].app, name) for name in _params(document.data["targets"])}
    return variants[0], Candidate(model=model, effort=effort, params=params)


def read_space(targets: Sequence[Json], start: Candidate, prices: Prices) -> Space:
    models, efforts = ([item for target in targets for item in target.get(key, ())] for key in ("models", "efforts"))
    grid: dict[str | None, list[str | None]] = {}
    for model in _most_expensive_first(
        list(dict.fromkeys(models if start.model in models else [start.model, *models])), prices
    ):
        taken = efforts_of(model) if model else None
        offered = [effort for effort in efforts or [start.effort] if taken is None or effort in taken]
        if model == start.model and start.effort not in offered:
            offered.append(start.effort)
        grid[model] = sorted(dict.fromkeys(offered), key=_rank) or [None]
    return Space(grid, _params(targets))


def _params(targets: Sequence[Json]) -> dict[str, list[Any]]:
    return {target["param"]: target["values"] for target in targets if "param" in target}


def current_value(app: Json, name: str) -> Any:
    *section, key = param_keys(name)
    return (app.get(section[0], {}) if section else with_usual_limit(app, options_of(app))).get(key)


def _most_expensive_first(models: list[str | None], prices: Prices) -> list[str | None]:
    costs = {model: cost for model in models if model and (cost := price(model, _TYPICAL_CALL, prices)) is not None}
    return sorted(models, key=lambda model: -costs[model or ""]) if len(costs) == len(models) else models


def _rank(effort: str | None) -> int:
    """A model's own default counts as the highest, since nothing says how high it is."""
    return _LOWEST_FIRST.index(effort) if effort in _LOWEST_FIRST else len(_LOWEST_FIRST)


Cell = tuple[str | None, str | None]  # model and effort


def next_setting(rules: Rules, history: History, incumbent: Candidate) -> Candidate | None:
    """When minimizing, each kept patch starts the search again: a better prompt may carry a weaker model."""
    patches = [entry.candidate for entry in history.kept if entry.kind != "setting"]
    origin = patches[-1] if patches and rules.objective != "score" else rules.start
    since = [entry for entry in history.rounds[origin.round :] if entry.kind == "setting"]
    tried = [origin, *filter(None, [rules.carried]), *(entry.candidate for entry in since)]
    if rules.objective == "score":
        cell = next(_untried_cells(rules.space, incumbent, tried), None)
    else:
        held = {_cell(entry.candidate): entry.holds_score for entry in reversed(since)} | {_cell(origin): True}
        cell = _step_down(rules.space, _cell(origin), held)
    if cell:
        return replace(incumbent, model=cell[0], effort=cell[1])
    return next(_untried_params(rules.space, incumbent, tried), None)


def alternatives(rules: Rules) -> Iterator[Candidate]:
    """The baseline with each model, effort and parameter value in turn."""
    for model, effort in _untried_cells(rules.space, rules.start, [rules.start]):
        yield replace(rules.start, model=model, effort=effort)
    yield from _untried_params(rules.space, rules.start, [rules.start])


def _step_down(space: Space, origin: Cell, held: dict[Cell, bool]) -> Cell | None:
    """The first unknown cell on a walk along the edge of the settings that hold the score.

    Each model is entered at the lowest effort that held for the one before. From there the effort falls while the
    score holds, or rises until it does.
    """
    models, effort = list(space.efforts), origin[1]
    for model in models[models.index(origin[0]) :] if models else ():
        efforts = space.efforts[model]
        entry = efforts.index(_nearest(effort, efforts))
        effort = efforts[entry]
        if (model, effort) not in held:
            return model, effort
        falling = held[model, effort]
        for other in reversed(efforts[:entry]) if falling else efforts[entry + 1 :]:
            if (model, other) not in held:
                return model, other
            if held[model, other] or not falling:
                effort = other
            if held[model, other] != falling:
                break
    return None


def _untried_cells(space: Space, incumbent: Candidate, tried: list[Candidate]) -> Iterator[Cell]:
    """One change at a time, the strongest first."""
    for model, efforts in space.efforts.items():
        if all(candidate.model != model for candidate in tried):
            yield model, _nearest(incumbent.effort, efforts)
    for effort in reversed(space.efforts.get(incumbent.model, ())):
        if (incumbent.model, effort) not in map(_cell, tried):
            yield incumbent.model, effort


def _untried_params(space: Space, incumbent: Candidate, tried: list[Candidate]) -> Iterator[Candidate]:
    for name, values in space.params.items():
        for value in values:
            if all(candidate.params.get(name) != value for candidate in tried):
                yield replace(incumbent, params=incumbent.params | {name: value})


def _nearest(effort: str | None, efforts: Sequence[str | None]) -> str | None:
    return effort if effort in efforts else efforts[-1]


def _cell(candidate: Candidate) -> Cell:
    return candidate.model, candidate.effort


def describe_change(old: Candidate, new: Candidate) -> str:
    """`model a -> b, effort high -> low`."""
    before, after = ({"model": side.model, "effort": side.effort, **side.params} for side in (old, new))
    changed = [name for name in after if after[name] != before.get(name)]
    return ", ".join(f"{name} {_shown(before.get(name))} -> {_shown(after[name])}" for name in changed)


def _shown(value: object) -> str:
    return "default" if value is None else str(value)
