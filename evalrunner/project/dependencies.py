"""The project's modules and data files that a piece of code uses, going by its source. None of it is run."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from evalrunner.project.imports import import_roots, module_files
from evalrunner.project.listing import is_in_output, is_log

SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".jq", ".awk")
_DATA = (".txt", ".md", ".json", ".jsonl", ".yaml", ".yml", ".toml", ".ini", ".csv", ".tsv", ".xml", ".xsd", ".j2")
_LARGEST_SOURCE = 2_000_000
_PATH_OR_PATTERN = re.compile(r"[\w./*-][\w ./*-]{0,200}")
_WORD_OF_SCRIPT = re.compile(r"(>+ *[\"']?)?([\w./-]{1,200})")
_WRITING = {"write_text", "write_bytes", "touch", "unlink", "to_csv", "to_json"}
_WRITING_MODE = re.compile(r"[wax][bt+]*")


def source_of(path: Path) -> str:
    """Empty for what cannot be source code, such as a compiled program."""
    try:
        status = path.stat()
        return _read(path, status.st_mtime_ns, status.st_ctime_ns) if status.st_size <= _LARGEST_SOURCE else ""
    except (OSError, UnicodeDecodeError):
        return ""


@lru_cache(maxsize=4096)
def _read(path: Path, *_times: int) -> str:
    return path.read_bytes().decode("utf-8-sig")


class _Import(NamedTuple):
    level: int  # the number of dots before it
    path: str  # `a.b.c` for `from a.b import c`
    bound: str  # the name that it is known by


@dataclass
class _Code:
    """What some Python code mentions."""

    names: set[str] = field(default_factory=set)
    attributes: set[tuple[str, str]] = field(default_factory=set)  # ("a", "b") and ("a", "c") for `a.b.c`
    paths: set[str] = field(default_factory=set)  # strings that could be paths
    values: set[str] = field(default_factory=set)  # the same with patterns, and without keys and compared strings
    imports: list[_Import] = field(default_factory=list)
    written: list[ast.AST] = field(default_factory=list)  # the expressions that name a file to write

    @classmethod
    def of(cls, trees: Iterable[ast.AST]) -> "_Code":
        code, keys = cls(), set[ast.AST | None]()
        for node in (node for tree in trees for node in ast.walk(tree)):
            match node:
                case ast.Name(id=name):
                    code.names.add(name)
                case ast.Attribute(value=owner, attr=name):
                    while isinstance(owner, ast.Attribute):
                        owner = owner.value
                    code.attributes.add((getattr(owner, "id", ""), name))
                case ast.Constant(value=str(text)) if _PATH_OR_PATTERN.fullmatch(text):
                    if "*" not in text:
                        code.paths.add(text)
                    if node not in keys:
                        code.values.add(text)
                case ast.Call():
                    code.written += written_by(node)
                    keys.update(node.args[:1] if getattr(node.func, "attr", "") in ("get", "pop") else ())
                case ast.Subscript():
                    keys.add(node.slice)
                case ast.Dict():
                    keys.update(node.keys)
                case ast.Compare():
                    keys.update([node.left, *node.comparators])
                case ast.Import(names=aliases):
                    code.imports += [_Import(0, a.name, a.asname or a.name.partition(".")[0]) for a in aliases]
                case ast.ImportFrom(module=module, names=aliases, level=level):
                    prefix = f"{module}." if module else ""
                    code.imports += [_Import(level, prefix + a.name, a.asname or a.name) for a in aliases]
        return code


def written_by(call: ast.Call) -> list[ast.AST]:
    """The parts of a call that name a file which it writes."""
    called = getattr(call.func, "attr", getattr(call.func, "id", ""))
    opens_to_write = called == "open" and any(
        map(_WRITING_MODE.fullmatch, _Code.of([*call.args, *call.keywords]).paths)
    )
    if called.endswith("FileHandler") or called == "basicConfig":  # of `logging`
        return [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg == "filename")]
    if called not in _WRITING and not opens_to_write:
        return []
    return [call.func] if called.startswith("write_") else [call.func, *call.args[:1]]


def _names_set_by(statement: ast.AST) -> set[str]:
    """The module's names that a statement defines, or may change, as `RULES.append(...)` does."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {statement.name} | _Code.of(statement.decorator_list).names
        case ast.Import() | ast.ImportFrom():
            return {imported.bound for imported in _Code.of([statement]).imports}
        case ast.Assign(targets=targets):
            return _Code.of(targets).names
        case ast.AnnAssign(target=target) | ast.AugAssign(target=target) | ast.Expr(value=ast.Call(func=target)):
            return _Code.of([target]).names
    inner = (node for node in ast.iter_child_nodes(statement) if not isinstance(node, ast.expr))
    return {name for node in inner for name in _names_set_by(node)}


class _Statement(NamedTuple):
    text: str  # empty for an import, whose line may also have names that are not used
    sets: set[str]
    code: _Code


class _Module(NamedTuple):
    statements: list[_Statement]
    written: set[str]  # the paths that it writes to


@lru_cache(maxsize=4096)
def _parse(source: str) -> _Module:
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):  # loading the code reports it
        return _Module([], set())
    lines, statements = re.split(r"\r\n?|\n", source), []
    for node in body:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        text = "\n".join([*lines[first - 1 : node.end_lineno], ""])
        is_import = isinstance(node, ast.Import | ast.ImportFrom)
        statements.append(_Statement("" if is_import else text, _names_set_by(node), _Code.of([node])))
    written = _Code.of(target for statement in statements for target in statement.code.written)
    if written.names:  # a variable may hold the path
        for inner in (inner for top in body for inner in ast.walk(top)):
            if isinstance(inner, ast.Assign | ast.AnnAssign) and written.names & _names_set_by(inner):
                written.paths |= _Code.of([inner]).paths
            elif isinstance(inner, ast.For) and written.names & _Code.of([inner.target]).names:
                written.paths |= _Code.of([inner.iter]).paths
    return _Module(statements, written.paths)


def _needed_for(names: set[str], statements: list[_Statement]) -> list[_Statement]:
    """The statements of a module that decide what these of its names are."""
    wanted = {*names, "*"}
    while True:
        needed = [statement for statement in statements if not wanted.isdisjoint(statement.sets)]
        if not (more := {name for statement in needed for name in statement.code.names} - wanted):
            return needed
        wanted |= more


def paths_written_by(python: str) -> set[str]:
    return _parse(python).written


def writes_files(python: str) -> bool:
    return any(statement.code.written for statement in _parse(python).statements)


def strings_in(python: str) -> set[str]:
    """Those that could be paths. A key, as in `reply["data"]`, is none, even if a folder has that name."""
    return {value for statement in _parse(python).statements for value in statement.code.values}


def names_file(source: Path, name: str) -> bool:
    """Whether the code has a path that ends in this file name. In Python, comments do not count."""
    if name not in (text := source_of(source)):
        return False
    paths = (path for statement in _parse(text).statements for path in statement.code.paths)
    return source.suffix != ".py" or any(os.path.basename(path) == name for path in paths)


class Dependencies:
    """Follows imports and file names, from an eval's `folder`.

    `app_code` is the app's own source. The app must be free to change without changing its graders. So of those files,
    and of a package's `__init__.py`, only the statements that are used count. A file that the app names does not count.
    """

    def __init__(self, folder: Path, app_code: Collection[Path], never: Collection[Path]) -> None:
        self._folder, self._app_code, self._never = folder, app_code, never
        self._roots = import_roots(folder)
        self._wanted: dict[Path, set[str]] = defaultdict(set)  # the names that other code may use of each file
        self._waiting: dict[Path, None] = {}
        self._find = cache(_modules_at)
        self.used: dict[Path, str | None] = {}  # the part that counts, or None for the whole file

    def add(self, script: Path, names: Collection[str] = ()) -> None:
        """Adds a script and all that it uses. `names` are those used of the script itself."""
        self._want(Path(os.path.normpath(script)), set(names))
        while self._waiting:
            files, self._waiting = self._waiting, {}
            for file in files:
                self.used[file] = None
                if file.suffix == ".py":
                    self._add_module(file, script.parent)
                elif file.suffix in SCRIPTS or not file.suffix:
                    self._add_script(file)

    def _is_partly_used(self, file: Path) -> bool:
        return file.name == "__init__.py" or file in self._app_code

    def _want(self, file: Path, names: set[str]) -> None:
        if self._is_partly_used(file) and not self._wanted[file] >= names:
            self._wanted[file] |= names
            self._waiting[file] = None
        elif file not in self.used:
            self._waiting[file] = None

    def _add_module(self, file: Path, home: Path) -> None:
        """`home` is the script's folder, where Python looks first."""
        source = source_of(file)
        statements, written = _parse(source)
        if is_partly_used := self._is_partly_used(file):
            statements = _needed_for(self._wanted[file], statements)
            self.used[file] = "".join(statement.text for statement in statements)
        names = self._wanted[file].union(*(statement.code.names for statement in statements))
        paths = {path for statement in statements for path in statement.code.paths}
        added = self._folders_named(file, paths) if "sys.path" in source else []
        homes = tuple(dict.fromkeys([home, file.parent, self._folder, *self._roots, *added, *_above_package(file)]))
        attributes = defaultdict(set)
        for owner, name in (pair for statement in statements for pair in statement.code.attributes):
            attributes[owner].add(name)
        for imported in (imported for statement in statements for imported in statement.code.imports):
            if imported.bound == "*":
                wanted = names
            elif imported.bound in names or not is_partly_used:
                wanted = {imported.path.rpartition(".")[2], *attributes[imported.bound]}
            else:
                continue
            for module in self._modules_of(imported, file, homes):
                # If a package passes on one of its modules, the names that were wanted may be inside that module.
                is_whole = module.stem == imported.path.rpartition(".")[2]
                self._want(module, (wanted | self._wanted[file]) - {module.stem} if is_whole else wanted)
        self._add_named(file, paths - written)

    def _modules_of(self, imported: _Import, file: Path, homes: tuple[Path, ...]) -> Iterator[Path]:
        """The files of the project that an import runs. A file never means itself, but a package of the same name."""
        if not imported.level and imported.path.partition(".")[0] == "evalrunner":  # a worker brings its own
            return
        starts = file.parents[imported.level - 1 : imported.level] if imported.level else homes
        found = (set(self._find(start, imported.path, bool(imported.level))) - {file} for start in starts)
        yield from next(filter(None, found), ())

    def _add_script(self, file: Path) -> None:
        """In another language, any word may be a path, except in a comment or after `>`."""
        words = _WORD_OF_SCRIPT.findall(re.sub(r"(?m)^\s*(?:#|//).*", "", source_of(file)))
        paths = {word for _, word in words} - {word for redirect, word in words if redirect}
        modules = {path + suffix for path in paths if path.startswith(".") for suffix in (".js", ".ts")}
        self._add_named(file, modules | {path.lstrip("/") for path in paths})

    def _folders_named(self, source: Path, paths: set[str]) -> list[Path]:
        places = (home / path for home in (source.parent, self._folder) for path in paths if not os.path.isabs(path))
        return sorted(filter(os.path.isdir, places))

    def _add_named(self, source: Path, paths: set[str]) -> None:
        """A path may be in two parts, as in `HERE / "data" / "words.txt"`."""
        names = [path for path in paths if path.endswith((*SCRIPTS, *_DATA)) and not os.path.isabs(path)]
        folders = [source.parent, self._folder, *self._folders_named(source, paths)] if names else []
        for file in {Path(os.path.normpath(folder / name)) for folder in folders for name in names}:
            if file not in self._never and os.path.isfile(file) and not self._is_the_apps(file, source):
                self._want(file, set())

    def _is_the_apps(self, file: Path, named_by: Path) -> bool:
        """Whether it belongs to the app, or is something that running the app writes."""
        if is_log(file.name) or is_in_output(file) or file in self._app_code:
            return True
        return any(names_file(code, file.name) for code in self._app_code if code != named_by)


def _modules_at(start: Path, dotted: str, is_package: bool) -> list[Path]:
    """The files that exist for each leading part of a dotted name. `is_package` says that `start` is one too."""
    parts = dotted.split(".")
    names = [name for n in range(len(parts)) for name in module_files(".".join(parts[: n + 1]))]
    paths = (os.path.join(start, name) for name in (["__init__.py", *names] if is_package else names))
    return [Path(os.path.normpath(path)) for path in paths if os.path.isfile(path)]


def _above_package(file: Path) -> list[Path]:
    return [folder.parent for folder in file.parents if os.path.isfile(folder / "__init__.py")][-1:]
