"""A test's variables as promptfoo reads them: lists multiplied out, files read, references filled in."""

import mimetypes
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from evalrunner.build.promptfoo.entries import CODE_FILES, Entry, Unconvertible, text_of
from evalrunner.build.promptfoo.nunjucks import fill, js_json, names
from evalrunner.build.promptfoo.project import Project
from evalrunner.build.promptfoo.secrets import KEY_VARIABLE, variable_for
from evalrunner.build.promptfoo.suite import Test
from evalrunner.records import Json

MAX_COMBINATIONS = 100_000
_PASSES = 5  # how far promptfoo follows variables that name each other


def combinations(test: Test, project: Project) -> list[Json]:
    expands = "disableVarExpansion" not in test.options or not test.options["disableVarExpansion"].value
    choices = {}
    for name, entry in test.variables.items():
        if not KEY_VARIABLE.search(name) or not isinstance(entry.value, str):
            choices[name] = _choices(entry, expands, project.folder)
        elif entry.value and "{{" not in entry.value:
            variable_for(entry.value, name, entry, project)
    if (number := prod(map(len, choices.values()))) > MAX_COMBINATIONS:
        test.entry.give_up(f"this test's lists make {number:,} combinations, over the limit of {MAX_COMBINATIONS:,}")
    return [_resolved(dict(zip(choices, values, strict=True)), test) for values in product(*choices.values())]


def _choices(entry: Entry, expands: bool, folder: Path) -> list[Any]:
    if entry.is_file:
        return [_content(entry, path) for path in entry.files(folder)]
    if expands and isinstance(entry.value, list) and entry.value and isinstance(entry.value[0], str):
        return [value for item in entry.items() for value in _choices(item, False, folder)]
    if isinstance(entry.value, str) and entry.value.startswith("package:"):
        entry.give_up("a variable that comes from a package is not computed, so its test is left out")
    return [entry.value.removesuffix("\n") if isinstance(entry.value, str) else _whole(entry.data())]


def _content(entry: Entry, path: Path) -> str:
    media = mimetypes.guess_type(path)[0] or ""
    if path.suffix in CODE_FILES and path.suffix != ".rb":
        entry.give_up("a variable that a script computes is not computed, so its test is left out")
    if media.startswith(("image/", "audio/", "video/", "application/pdf")):
        entry.give_up(f"{path.name} is not text, so its test is left out", "add a case with it in `attachments`")
    return js_json(entry.opened(path).value) if path.suffix in (".yaml", ".yml") else text_of(path).strip()


def _whole(value: Any) -> Any:
    """JavaScript has one kind of number, and prints 2.0 as 2."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _resolved(values: Json, test: Test) -> Json:
    for _ in range(_PASSES):
        filled = {name: _filled(test.variables[name].holding(value), values) for name, value in values.items()}
        if filled == values:
            break
        values = filled
    return values


def _filled(entry: Entry, values: Json) -> Any:
    """Text that names no variable, or one that is not there, stays as it is."""
    if not isinstance(entry.value, str) or "{{" not in entry.value:
        return entry.value
    try:
        read = names(entry)
    except Unconvertible:
        return entry.value
    return fill(entry, values) if read <= {*values, "env"} else entry.value
