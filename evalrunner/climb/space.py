"""The baseline, and the settings that hillclimb.yaml offers in its place."""

from collections.abc import Sequence
from typing import Any

from evalrunner.climb.eval_file import param_keys
from evalrunner.climb.records import Candidate, Space
from evalrunner.config import Document, Eval
from evalrunner.errors import InputError, Problem
from evalrunner.llm import EFFORTS, efforts_of, price
from evalrunner.records import Json, Usage, Variant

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
        cause = f"a climb needs one baseline, and `start` does not single one out of: {ids}"
        raise InputError(
            Problem(document.place("start"), cause, "name its `model`, `effort` or `variant` under `start`")
        )
    _, model, effort = choices.pop()
    params = {name: _current(variants[0].app, name) for name in _params(document.data["targets"])}
    return variants[0], Candidate(model=model, effort=effort, params=params)


def read_space(targets: Sequence[Json], start: Candidate, prices: Json) -> Space:
    models, efforts = ([item for target in targets for item in target.get(key, ())] for key in ("models", "efforts"))
    grid: dict[str | None, list[str | None]] = {}
    for model in _dearest_first(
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


def _current(app: Json, name: str) -> Any:
    *section, key = param_keys(name)
    return (app.get(section[0], {}) if section else app).get(key)


def _dearest_first(models: list[str | None], prices: Json) -> list[str | None]:
    costs = {model: cost for model in models if model and (cost := price(model, _TYPICAL_CALL, prices)) is not None}
    return sorted(models, key=lambda model: -costs[model or ""]) if len(costs) == len(models) else models


def _rank(effort: str | None) -> int:
    """A model's own default counts as the highest, since nothing says where it stands."""
    return _LOWEST_FIRST.index(effort) if effort in _LOWEST_FIRST else len(_LOWEST_FIRST)
