"""A YAML file that knows where each value is, and a cursor that reports problems at a place in it."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Literal

from evalrunner.cases.rows import MAX_TEXT_BYTES, MAX_YAML_BYTES, condense, quoted, read_text
from evalrunner.cases.yaml_text import YamlNode, parse_yaml
from evalrunner.documents.validation import Keys, Validator, name_of, slip_for
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.schema_files import schema

IN_MEMORY = Path("<eval>")  # stands for the file of an eval that is given as a dict, in the working folder


@dataclass(frozen=True)
class Document:
    data: Any
    place: Callable[..., str]  # place("graders", 0, "value") is "eval.yaml:14:5", or the nearest place that exists
    spelled: Any = None  # `data` with each scalar as the text that was typed
    file_of: Callable[..., Path] = lambda *keys: IN_MEMORY  # the file that holds the value at some keys
    is_blank: Callable[..., bool] = lambda *keys: False  # whether a key has nothing after it, not even `null`
    bases: tuple[Path, ...] = ()  # the files that it extends, nearest first


def read_yaml(path: Path) -> Document:
    document, problems = parse_document(path)
    if problems:
        raise InputError(*problems)
    return document


def refuse_another_kind(document: Document, schema_name: str) -> None:
    """An eval given in place of a climb, or the reverse, gets one message and not one for each of its keys."""
    keys = set(document.data) if isinstance(document.data, dict) else set()
    is_climb, is_eval = keys >= {"eval", "targets"}, keys >= {"cases", "app"}
    if schema_name == "eval" and is_climb and not is_eval:
        fix = "run it with `evalrunner hillclimb`, or name the eval's own file"
        raise InputError(Problem(str(document.file_of()), "this is a climb's file, not an eval", fix))
    if schema_name == "hillclimb" and is_eval and not is_climb:
        fix = "name a hillclimb.yaml that has this file as its `eval`; `evalrunner init` writes an example"
        raise InputError(Problem(str(document.file_of()), "this is an eval, not a climb's file", fix))


def load_document(path: Path, schema_name: str) -> Document:
    """The file, checked against one of our schemas and with its defaults filled in."""
    document, problems = parse_document(path)
    refuse_another_kind(document, schema_name)
    root = schema(schema_name)
    validator = Validator(root, document.place)
    data = validator.conform(document.data, document.spelled, root)
    if problems := problems + validator.problems:
        raise InputError(*condense(problems, str(path)))
    return replace(document, data=data)


def parse_document(path: Path) -> tuple[Document, list[Problem]]:
    return parse_text(read_text(Path(path), MAX_YAML_BYTES), path)


def parse_text(text: str, path: Path) -> tuple[Document, list[Problem]]:
    root, problems = parse_yaml(text, str(path))

    def is_blank(*keys: str | int) -> bool:
        node: YamlNode = root.nearest(*keys)
        return node.content is None and not node.text

    def place(*keys: str | int) -> str:
        node: YamlNode = root.nearest(*keys)
        return f"{path}:{node.line}:{node.column}"

    return Document(root.data(), place, root.data(spelled=True), lambda *_: path, is_blank), problems


def document_of(given: Mapping[str, Any]) -> Document:
    """For an eval that is given as a dict. A place in it is a path of keys, such as `<eval>:graders[0].value`."""

    def place(*keys: str | int) -> str:
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        return f"{IN_MEMORY}:{path.removeprefix('.')}" if keys else str(IN_MEMORY)

    try:
        text = json.dumps(dict(given), default=_path_as_text, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        fix = 'use only JSON values and paths; name a function as "file.py:name"'
        raise InputError(Problem(place(), f"this is not JSON data: {error}", fix)) from error
    data = json.loads(text)
    return Document(data, place, _spelled(data))


def _path_as_text(value: object) -> str:
    if not isinstance(value, os.PathLike):
        raise TypeError(f"it holds a {type(value).__name__}")
    return os.fsdecode(value)


def _spelled(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _spelled(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_spelled, data))
    return data if data is None or isinstance(data, str) else json.dumps(data)


_EXISTS = {"file": os.path.isfile, "folder": os.path.isdir, "file or folder": os.path.exists}
_MOST_SUGGESTIONS = 20  # each compares a name with a whole folder


@dataclass(frozen=True, slots=True)
class ConfigCursor:
    locate: Callable[..., str]
    folder: Path  # the eval's, as the user named it
    # The folder of the config file that holds some keys, relative to the eval's folder.
    home_at: Callable[..., str] = lambda *keys: ""
    case_folder: str | None = None  # the same for the case file, if the cursor is in one
    keys: Keys = ()
    faulty: set[Keys] = field(default_factory=set)  # where the schema found problems
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    files: set[str] = field(default_factory=set)  # those that were named, from the eval's folder

    def at(self, *keys: str | int) -> "ConfigCursor":
        shared = self.faulty, self.problems, self.warnings, self.files  # not with `replace`, which is slow
        return ConfigCursor(self.locate, self.folder, self.home_at, self.case_folder, (*self.keys, *keys), *shared)

    def on_row(self, place: str) -> "ConfigCursor":
        """A row of a case file, in which nothing has a more exact place."""
        home = self.home
        return replace(self, locate=lambda *_: place, home_at=lambda *_: home, keys=(), faulty=set())

    def collecting(self, files: set[str]) -> "ConfigCursor":
        return replace(self, files=files)

    @property
    def place(self) -> str:
        return self.locate(*self.keys)

    @property
    def home(self) -> str:
        """The folder of the config file here. It is empty, unless that file is a base in another folder."""
        return self.home_at(*self.keys)

    @property
    def base(self) -> str:
        """Where the paths that are written here start, from the eval's folder."""
        return self.home if self.case_folder is None else self.case_folder

    @property
    def name(self) -> str:
        return name_of(self.keys)

    @property
    def is_sound(self) -> bool:
        """False if a problem was found here. More problems in the same place would only follow from that one."""
        return self.keys not in self.faulty

    def report(self, cause: str, fix: str) -> None:
        self.problems.append(Problem(self.place, cause, fix))

    def warn(self, cause: str, fix: str) -> None:
        self.warnings.append(Problem(self.place, cause, fix))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Keeps an InputError's problems, and goes on."""
        try:
            yield
        except InputError as error:
            self.problems.extend(replace(problem, place=problem.place or self.place) for problem in error.problems)

    def rebased(self, written: str) -> str:
        """The path from the eval's folder, with forward slashes."""
        return Path(os.path.normpath(Path(self.base, written.replace("\\", "/")))).as_posix()

    def rebase_interpreter(self, spec: Json) -> None:
        """A `python` with no folder in it is looked for on PATH."""
        at = self.at("python")
        if at.base and "/" in spec.get("python", "") and not spec["python"].startswith("~"):
            spec["python"] = at.rebased(spec["python"])

    def path(self, written: str, kind: Literal["file", "folder", "file or folder"] = "file") -> str | None:
        """The rebased path of something that must exist. If it does not, that is reported, and this is None."""
        path, exists = self.rebased(written), _EXISTS[kind]
        if exists(self.folder / path):
            self.files.add(path)
            return path
        close = None
        if len(self.problems) < _MOST_SUGGESTIONS:
            above = (name for name in (f"../{written}", f"../../{written}") if exists(self.folder / self.rebased(name)))
            close = next(above, None) or _similar_name(self.folder / path)
        fix = f'did you mean "{close}"?' if close else "paths start from the folder of the file that names them"
        self.report(f"there is no {kind} {quoted(written)}", fix)
        return None

    def inside_workspace(self, path: str) -> None:
        if PureWindowsPath(path).anchor or ".." in PurePosixPath(path.replace("\\", "/")).parts:
            self.report(f"{quoted(path)} leads out of the workspace", "write a relative path with no ..")

    def refuse_file_name(self, text: Any) -> None:
        """A prompt that is only a file's name was meant to be that file's text."""
        if not isinstance(text, str) or len(text.split()) != 1:
            return
        name = text.strip().removeprefix("file://")
        if text.startswith("file://") or ("." in name and os.path.isfile(self.folder / self.rebased(name))):
            self.report(
                f"{self.name} would send the name {quoted(name)}, not that file's text", f"write {{file: {name}}}"
            )

    def read_text(self, spec: Json, key: str) -> None:
        """Replace a `{file: ...}` at `key` with the file's text."""
        self._read(spec, key, lambda path: read_text(path, MAX_TEXT_BYTES))

    def read_data(self, spec: Json, key: str) -> None:
        """Replace a `{file: ...}` at `key` with the mapping in that JSON or YAML file."""
        self._read(spec, key, _read_mapping)

    def _read(self, spec: Json, key: str, read: Callable[[Path], Any]) -> None:
        match spec.get(key):
            case {"file": str(written), **others} if not others:
                cursor = self.at(key)
                if path := cursor.at("file").path(written):
                    with cursor.reporting():
                        spec[key] = read(self.folder / path)
                        return
                spec[key] = ""
                self.faulty.update(cursor.keys[:length] for length in range(len(cursor.keys) + 1))


def _read_mapping(path: Path) -> Json:
    data = read_yaml(path).data
    if not isinstance(data, dict):
        raise InputError(Problem(str(path), f"a schema must be a mapping, not {quoted(data)}", 'write {"type": ...}'))
    return data


def _similar_name(path: Path) -> str | None:
    try:
        return slip_for(path.name, os.listdir(path.parent))
    except (OSError, ValueError):
        return None
