"""The config and its files as values that know their line."""

import glob
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from evalrunner.cases import Row
from evalrunner.cases.limits import MAX_TEXT_BYTES
from evalrunner.cases.problems import quoted
from evalrunner.cases.text import read_text
from evalrunner.config import read_yaml
from evalrunner.errors import InputError, Problem

DATA_FILES = (".yaml", ".yml", ".json")
JAVASCRIPT_FILES = (".js", ".cjs", ".mjs")
CODE_FILES = (*JAVASCRIPT_FILES, ".ts", ".cts", ".mts", ".py", ".rb")
_MAX_DEPTH = 200  # keys and references together, which only a loop reaches
_KINDS = {dict: "a mapping", list: "a list", str: "text", int: "a number", float: "a number"}


class Unconvertible(InputError):
    """Valid for promptfoo, but with no counterpart here."""


@dataclass(frozen=True)
class Entry:
    """A value in the config. A missing key gives an entry too, whose value is None."""

    value: Any
    locate: Callable[..., str]
    keys: tuple[str | int, ...] = ()
    root: Any = None  # the document, which `$ref` points into
    depth: int = 0
    in_tests_file: bool = False  # where promptfoo reads a `file://` value without trimming it

    @staticmethod
    def of_file(path: Path, depth: int = 0) -> "Entry":
        document = read_yaml(path)
        return Entry(document.data, document.place, root=document.data, depth=depth)

    @staticmethod
    def of_row(row: Row) -> "Entry":
        return Entry(row.values, lambda *_: row.place)

    @property
    def place(self) -> str:
        return self.locate(*self.keys)

    @property
    def is_set(self) -> bool:
        return self.value is not None

    @property
    def is_file(self) -> bool:
        return isinstance(self.value, str) and self.value.startswith("file://")

    def __getitem__(self, key: str) -> "Entry":
        return self._child(key, self.expect(dict, {}).get(key))

    def holding(self, value: Any) -> "Entry":
        """Another value at the same place."""
        return Entry(value, self.locate, self.keys, self.root, self.depth, self.in_tests_file)

    def items(self) -> list["Entry"]:
        """A list's items. Any other value is the only item."""
        if isinstance(self.value, list):
            return [self._child(n, item) for n, item in enumerate(self.value)]
        return [self] if self.is_set else []

    def fields(self) -> dict[str, "Entry"]:
        return {key: entry for key in self.expect(dict, {}) if (entry := self[key]).is_set}

    def data(self) -> Any:
        """The value with every `$ref` followed."""
        if isinstance(self.value, dict):
            return {key: self[key].data() for key in self.value}
        return [item.data() for item in self.items()] if isinstance(self.value, list) else self.value

    def expect(self, kind: type, default: Any = None) -> Any:
        """The value, which may be missing only if there is a default."""
        if self.value is None and default is not None:
            return default
        if type(self.value) is not kind and (kind, type(self.value)) != (float, int):
            name = next((f"`{key}`" for key in reversed(self.keys) if isinstance(key, str)), "the file")
            name = f"an item of {name}" if self.keys and isinstance(self.keys[-1], int) else name
            self.refuse(f"{name} must be {_KINDS[kind]}" if self.is_set else f"{name} is missing or empty")
        return self.value

    def refuse(self, cause: str, fix: str = "") -> NoReturn:
        """The config is malformed, so nothing is written."""
        raise InputError(Problem(self.place, cause, fix))

    def give_up(self, cause: str, fix: str = "") -> NoReturn:
        """This part is left out and listed, and the import goes on."""
        raise Unconvertible(Problem(self.place, cause, fix))

    def files(self, folder: Path) -> list[Path]:
        """The files that the value names, with or without file://, as a path or a glob."""
        pattern = self.expect(str).removeprefix("file://")
        if os.path.isfile(folder / pattern):
            return [folder / pattern]
        names = [] if "\0" in pattern else sorted(glob.glob(pattern, root_dir=folder, recursive=True))
        if not (paths := [folder / name for name in names if (folder / name).is_file()]):
            self.refuse(f"there is no file {quoted(pattern)}", f"paths start from {folder.absolute()}")
        return paths

    def script(self, folder: Path) -> tuple[Path, str]:
        """The file and the function, if any, of `file://checks.py:is_polite`."""
        name, _, function = self.expect(str).removeprefix("file://").rpartition(":")
        if not (name.endswith(CODE_FILES) and function):
            return self.files(folder)[0], ""
        return self.holding(name).files(folder)[0], function

    def loaded(self, folder: Path) -> list["Entry"]:
        """The items, with each that names a YAML or JSON file replaced by what is in it."""
        found = []
        for item in self.items():
            if item.is_file and item.value.endswith(DATA_FILES):
                found += [inner for path in item.files(folder) for inner in item.opened(path).loaded(folder)]
            else:
                found += item.loaded(folder) if isinstance(item.value, list) else [item]
        return found

    def opened(self, path: Path) -> "Entry":
        self._check_depth()
        return Entry.of_file(path, self.depth + 10)

    def _child(self, key: str | int, value: Any) -> "Entry":
        self._check_depth()
        child = Entry(value, self.locate, (*self.keys, key), self.root, self.depth + 1, self.in_tests_file)
        is_reference = isinstance(value, dict) and str(value.get("$ref")).startswith("#/")
        return child._followed() if is_reference else child

    def _followed(self) -> "Entry":
        target = replace(self, value=self.root, keys=(), depth=self.depth + 10)
        for key in self.value["$ref"][2:].split("/"):
            if isinstance(target.value, list) and key in map(str, range(len(target.value))):
                target = target._child(int(key), target.value[int(key)])
            elif isinstance(target.value, dict) and key in target.value:
                target = target[key]
            else:
                return self  # a JSON Schema's own reference
        beside = {key: value for key, value in self.value.items() if key != "$ref"}
        return target.holding(target.value | beside) if beside and isinstance(target.value, dict) else target

    def _check_depth(self) -> None:
        if self.depth > _MAX_DEPTH:
            self.refuse("these references lead round in a circle", "remove one of them")


def text_of(path: Path) -> str:
    return read_text(path, MAX_TEXT_BYTES)
