"""Which model, effort or parameter to try next, without running the whole grid."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from evalrunner.climb.records import Candidate, History, Rules, Space

Cell = tuple[str | None, str | None]  # model and effort


def next_setting(rules: Rules, history: History, incumbent: Candidate) -> Candidate | None:
    """When minimizing, each kept patch starts the search again: a better prompt may carry a weaker model."""
    patches = [entry.candidate for entry in history.kept if entry.kind == "patch"]
    origin = patches[-1] if patches and rules.objective != "score" else rules.start
    since = [entry for entry in history.rounds[origin.round :] if entry.kind == "setting"]
    tried = [origin, *(entry.candidate for entry in since)]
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
