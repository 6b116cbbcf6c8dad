"""Targets smaller than a file: a text under a key of YAML, JSON or TOML, or under a name in Python.

Each format lists its values, with their positions and some ways to write a new text there. A way is used only if the
whole file then reads back with that text, and with every other value as it was.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from evalrunner.climb.parts.in_json_or_toml import json_spots, toml_spots
from evalrunner.climb.parts.in_python import python_spots
from evalrunner.climb.parts.in_yaml import yaml_spots
from evalrunner.climb.parts.spots import Spot, Unreadable, dotted
from evalrunner.errors import InputError, Problem, did_you_mean

_Format = Callable[[str], list[Spot]]
_FORMATS: dict[str, _Format] = {
    ".yaml": yaml_spots,
    ".yml": yaml_spots,
    ".json": json_spots,
    ".toml": toml_spots,
    ".py": python_spots,
}
_STEP = re.compile(r""""([^"]*)"|'([^']*)'|([^.\[\]]+)""")
_BOM = "\ufeff"


@dataclass(frozen=True)
class Part:
    file: str
    name: str  # its key or symbol


def option_for(file: str) -> str | None:
    """The option of a target that names a part of such a file."""
    found = _FORMATS.get(PurePosixPath(file).suffix.lower())
    return found and ("symbol" if found is python_spots else "key")


def _spots(file: str, source: str) -> list[Spot]:
    try:
        return _FORMATS[PurePosixPath(file).suffix.lower()](source)
    except Unreadable as error:
        raise InputError(Problem(f"{file}:{error.line}" if error.line else file, str(error), error.fix)) from error
    except RecursionError as error:
        raise InputError(Problem(file, "its values are nested too deeply", "flatten them")) from error


def _matching(spots: list[Spot], name: str) -> list[Spot]:
    """A key with a dot needs no quotes, and a YAML document needs no index, where that leaves no doubt."""
    steps = tuple("".join(groups) for groups in _STEP.findall(name))
    is_several_documents = spots and spots[0].steps == ("0",)
    return (
        [spot for spot in spots if spot.steps == steps]
        or [spot for spot in spots if ".".join(spot.steps) == ".".join(steps)]
        or [spot for spot in spots if is_several_documents and ".".join(spot.steps[1:]) == ".".join(steps)]
    )


def _found(part: Part, source: str, spots: list[Spot]) -> Spot:
    def place(spot: Spot) -> str:
        return part.file if spot.start is None else f"{part.file}:{source.count(chr(10), 0, spot.start) + 1}"

    found, texts = _matching(spots, part.name), [spot for spot in spots if spot.text is not None]
    if not found:
        names = [dotted(spot.steps) for spot in texts]
        ending = [name for name in names if name.endswith(f".{part.name}")]
        fix = did_you_mean(part.name, ending or names) if names else "the file has no text that could be a target"
        raise InputError(Problem(part.file, f'there is no "{part.name}"', fix))
    spot, *others = found
    if others:
        names = list(dict.fromkeys(dotted(each.steps) for each in found))
        fix = f"name one of: {', '.join(names)}" if len(names) > 1 else "set it only once"
        raise InputError(Problem(place(others[0]), f'"{part.name}" is also set at {place(spot)}', fix))
    if spot.text is None:
        inside = [dotted(each.steps) for each in texts if each.steps[: len(spot.steps)] == spot.steps]
        fix = f'name a text inside it, such as "{inside[0]}"' if inside else "only a text can be a target"
        raise InputError(Problem(place(spot), f'"{part.name}" {spot.cause}', spot.fix or fix))
    return spot


def find_part(part: Part, source: str) -> Spot:
    """Raises InputError unless it is there once, and is text."""
    source = source.removeprefix(_BOM)
    return _found(part, source, _spots(part.file, source))


def read_part(part: Part, source: str) -> str:
    return find_part(part, source).text or ""


def _with_text(part: Part, source: str, text: str) -> str:
    spots = _spots(part.file, source)
    target = _found(part, source, spots)
    if target.text == text:
        return source
    expected = [(spot.steps, text if spot.end == target.end else spot.text) for spot in spots]
    for spelling in target.spellings(text):
        new = source[: target.start] + spelling + source[target.end :]
        with suppress(InputError):
            if [(spot.steps, spot.text) for spot in _spots(part.file, new)] == expected:
                return new
    raise InputError(Problem(part.file, f'this text cannot be written as "{part.name}"'))


def with_parts(source: str, texts: Mapping[Part, str]) -> str:
    """`source` with these texts in it. Every other byte stays, and so does a part that has its text already."""
    mark, source = _BOM * source.startswith(_BOM), source.removeprefix(_BOM)
    for part, text in texts.items():
        source = _with_text(part, source, text)
    return mark + source
