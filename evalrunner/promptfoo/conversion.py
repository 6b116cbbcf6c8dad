"""What every step of one import shares: the config's values with their lines, the findings, and the files to write.

An API key that is written in a config is replaced by the name of an environment variable.
"""

import glob
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path
from typing import Any, NoReturn

from evalrunner.cases import Row
from evalrunner.cases.rows import MAX_TEXT_BYTES, quoted, read_text
from evalrunner.documents import read_yaml
from evalrunner.documents.validation import TODO
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json

DATA_FILES = (".yaml", ".yml", ".json")
JAVASCRIPT_FILES = (".js", ".cjs", ".mjs")
CODE_FILES = (*JAVASCRIPT_FILES, ".ts", ".cts", ".mts", ".py", ".rb")
_MAX_DEPTH = 200  # of keys and references together; only a loop of references gets this deep
_KINDS = {dict: "a mapping", list: "a list", str: "text", int: "a number", float: "a number"}


class Unconvertible(InputError):
    """Valid for promptfoo, but with no equivalent here."""


@dataclass(frozen=True)
class Entry:
    """A value in the config. A missing key gives an entry too, whose value is None."""

    value: Any
    locate: Callable[..., str]
    keys: tuple[str | int, ...] = ()
    root: Any = None  # the document, which `$ref` points into
    depth: int = 0
    in_tests_file: bool = False  # where promptfoo reads a `file://` value without trimming it
    unreadable: Unconvertible | None = None  # why the file that it names gave no value. Raised where that is needed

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
        if self.unreadable:
            raise self.unreadable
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
            fix = f"add it, and import again (paths start from the folder {quoted(folder.resolve().name)})"
            self.give_up(f"there is no file {quoted(pattern)}", fix)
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
                try:
                    found += [inner for path in item.files(folder) for inner in item.opened(path).loaded(folder)]
                except Unconvertible as error:
                    found.append(replace(item, unreadable=error))
            else:
                found += item.loaded(folder) if isinstance(item.value, list) else [item]
        return found

    def opened(self, path: Path) -> "Entry":
        self._check_depth()
        return Entry.of_file(path, self.depth + 10)

    def opened_from(self, folder: Path) -> "Entry":
        """The data in the first file that the value names."""
        return self.opened(self.files(folder)[0])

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
            self.refuse("these references form a cycle", "remove one of them")


def text_of(path: Path) -> str:
    return read_text(path, MAX_TEXT_BYTES)


NODE_SHIM, PYTHON_SHIM, PROVIDER_SHIM = "promptfoo_assert.mjs", "promptfoo_assert.py", "promptfoo_provider.py"


@dataclass
class Findings:
    """What the import has to tell the user."""

    errors: list[Problem] = field(default_factory=list)
    unconverted: list[Problem] = field(default_factory=list)
    notes: list[Problem] = field(default_factory=list)  # nothing was lost, but there is something to know or do
    given_up: int = 0  # how many whole parts `collecting` has left out

    def leave_out(self, entry: Entry, cause: str, fix: str = "") -> None:
        self.unconverted.append(Problem(entry.place, cause, fix))

    def note(self, entry: Entry | None, cause: str, fix: str = "") -> None:
        self.notes.append(Problem(entry.place if entry else "", cause, fix))

    def leave_out_others(self, fields: dict[str, Entry], known: Collection[str], owner: str) -> None:
        for key, entry in fields.items():
            if key not in known:
                self.leave_out(entry, f"{owner} `{key}` has no equivalent in evalrunner")

    def pass_over(self, fields: dict[str, Entry], harmless: Collection[str]) -> None:
        for key in fields.keys() & harmless:
            self.note(fields[key], f"`{key}` is not copied, and changes no verdict")

    def mark(self, problem: Problem) -> Json:
        """Lists the problem, and returns a stand-in for the value. An eval that has one does not load."""
        self.unconverted.append(problem)
        return {TODO: f"{os.path.basename(problem.place)}: " + "; ".join(filter(None, [problem.cause, problem.fix]))}

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Goes on after a part that cannot be converted, so that every such part is listed."""
        try:
            yield
        except Unconvertible as error:
            self.unconverted += error.problems
            self.given_up += 1
        except InputError as error:
            self.errors += error.problems


@dataclass
class Conversion:
    folder: Path  # the config's
    out: Path
    findings: Findings = field(default_factory=Findings)
    files: dict[str, str] = field(default_factory=dict)  # to be written, by their paths in `out`
    keys: dict[str, str] = field(default_factory=dict)  # each secret that the config holds, and its variable's name
    python: str = field(default_factory=lambda: "python3" if os.name != "nt" and shutil.which("python3") else "python")

    def from_out(self, path: Path) -> str:
        """The user's code stays where it is, beside whatever it imports."""
        try:
            return Path(os.path.relpath(path.resolve(), self.out.resolve())).as_posix()
        except ValueError:  # on another drive
            return path.resolve().as_posix()

    def shim(self, name: str) -> str:
        """Adds the shim to the files to be written, and returns its path."""
        if name not in self.files:
            self.files[name] = text_of(Path(__file__).parent / "shims" / name)
        return name


def non_empty(**fields: Any) -> dict[str, Any]:
    """The fields that have a value. The others are left out of the eval, which has defaults for them."""
    return {key: value for key, value in fields.items() if value}


def slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text.lower())[:60].strip("-.")


def unused(name: str, taken: Collection[str], separator: str = "-") -> str:
    names = chain([name], (f"{name}{separator}{n}" for n in count(2)))
    return next(name for name in names if name not in taken)


FROM_ENVIRONMENT = re.compile(r"""\{\{\s*env(?:\.(\w+)|\[['"](\w+)['"]\])\s*\}\}""")
KEY_VARIABLE = re.compile(r"(?i)api_?key|(?:api|auth|access|bearer)_?token|client_?secret")
_SECRET_NAME = re.compile(r"(?i)auth(?!or(?!i[sz]))|key(?!word)|token(?!s|iz)|secret|passw|cookie|credential|^sig")
_SECRET_VALUE = re.compile(r"\b(?:sk|pk|gsk|xai|hf|ghp)[-_][\w-]{16,}|\bAIza[\w-]{30,}|\beyJ[\w-]{10,}\.[\w.-]{20,}")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) +")
_IN_TEXT = re.compile(r"""(?:^|(?<=[?&"\s]))([\w-]+)(=|"\s*:\s*")([^&"\s{}$]+)""")  # name=value, "name": "value"
_PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*:)([^/@\s{}$]+)(?=@)")


def variable_for(secret: str, name: str, entry: Entry, conversion: Conversion) -> str:
    if secret not in conversion.keys:
        name = re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
        conversion.keys[secret] = unused(name if name[:1].isalpha() else f"KEY_{name}", conversion.keys.values(), "_")
    conversion.findings.note(entry, "a key that is written here was not copied", f"set {conversion.keys[secret]} to it")
    return conversion.keys[secret]


def give_up_on_keys(entry: Entry, variables: Iterable[str]) -> None:
    """A variable that holds a key is not copied, so a prompt or a check that reads it would get nothing."""
    for name in filter(KEY_VARIABLE.search, sorted(variables)):
        entry.give_up(f"this reads `{name}`, and keys are never copied", "rename it, if it is not a key")


def without_secrets(entry: Entry, conversion: Conversion, name: str = "") -> Any:
    """The entry's data, with `${NAME}` in place of each secret and each `{{ env.NAME }}`."""
    if isinstance(entry.value, dict):
        return {key: without_secrets(entry[key], conversion, key) for key in entry.value}
    if isinstance(entry.value, list):
        return [without_secrets(item, conversion, name) for item in entry.items()]
    if not isinstance(entry.value, str):
        return entry.value

    def hidden(secret: str, name: str) -> str:
        return "${" + variable_for(secret, f"APP_{name or 'KEY'}", entry, conversion) + "}"

    text = FROM_ENVIRONMENT.sub(lambda found: "${" + (found[1] or found[2]) + "}", entry.value)
    scheme = found[0] if (found := _SCHEME.match(text)) else ""
    if _SECRET_NAME.search(name) and text and not re.search(r"\$\{|\{\{", text):
        return scheme + hidden(text.removeprefix(scheme), name)
    text = _PASSWORD_IN_URL.sub(lambda found: found[1] + hidden(found[2], "password"), text)
    text = _IN_TEXT.sub(
        lambda pair: pair[1] + pair[2] + hidden(pair[3], pair[1]) if _SECRET_NAME.search(pair[1]) else pair[0], text
    )
    return _SECRET_VALUE.sub(lambda found: hidden(found[0], name), text)
