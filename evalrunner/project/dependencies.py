"""The project's modules and data files that a piece of code uses, going by its source. None of it is run."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from evalrunner.project.imports import import_roots, module_files
from evalrunner.project.listing import is_in_output, is_log

_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".jq", ".awk")
_DATA = (".txt", ".md", ".json", ".jsonl", ".yaml", ".yml", ".toml", ".ini", ".csv", ".tsv", ".xml", ".xsd", ".j2")
_LARGEST_SOURCE = 2_000_000
_PATH = re.compile(r"[\w./-][\w ./-]{0,200}")
_WORD_OF_SCRIPT = re.compile(r"(>+ *[\"']?)?([\w./-]{1,200})")
_WRITING = {"write_text", "write_bytes", "touch", "unlink", "to_csv", "to_json", "FileHandler"}
_WRITING_MODE = re.compile(r"[wax][bt+]*")


def source_of(path: Path) -> str:
    """Empty for what cannot be source code, such as a compiled program."""
    try:
        status = path.stat()
        return _read(path, status.st_mtime_ns, status.st_ctime_ns) if status.st_size <= _LARGEST_SOURCE else ""
    except (OSError, UnicodeDecodeError):
        return ""


@lru_cache(maxsize=256)
def _read(path: Path, *_times: int) -> str:
    return path.read_bytes().decode("utf-8-sig")


@lru_cache(maxsize=256)
def _statements(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):  # loading the code reports it
        return []


def _nodes(statements: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for statement in statements for node in ast.walk(statement))


def _names_in(statements: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in _nodes(statements):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                names.add(name)
    return names


def _names_set_by(statement: ast.stmt) -> set[str]:
    """The module's names that a statement defines, or may change, as `RULES.append(...)` does."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {statement.name} | _names_in(statement.decorator_list)
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {(alias.asname or alias.name).partition(".")[0] for alias in aliases}
        case ast.Assign(targets=targets):
            return _names_in(targets)
        case ast.AnnAssign(target=target) | ast.AugAssign(target=target) | ast.Expr(value=ast.Call(func=target)):
            return _names_in([target])
    inner = (node for node in ast.walk(statement) if isinstance(node, ast.stmt) and node is not statement)
    return {name for node in inner for name in _names_set_by(node)}


def _needed_for(names: Collection[str], statements: list[ast.stmt]) -> list[ast.stmt]:
    """The statements of a module that decide what these of its names are."""
    sets = {statement: _names_set_by(statement) for statement in statements}
    wanted, needed = {*names, "*"}, set[ast.stmt]()
    while more := {statement for statement in sets.keys() - needed if not wanted.isdisjoint(sets[statement])}:
        needed |= more
        wanted |= _names_in(statement for statement in more if not isinstance(statement, ast.Import | ast.ImportFrom))
    return [statement for statement in statements if statement in needed]


def _texts_in(statements: Iterable[ast.AST]) -> set[str]:
    constants = (node.value for node in _nodes(statements) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str) and _PATH.fullmatch(value)}


def _texts_written_to(statements: list[ast.stmt]) -> set[str]:
    """The paths in calls that write a file, also where a variable holds them."""
    targets: list[ast.AST] = []
    for call in (node for node in _nodes(statements) if isinstance(node, ast.Call)):
        called = getattr(call.func, "attr", getattr(call.func, "id", ""))
        has_mode = any(map(_WRITING_MODE.fullmatch, _texts_in([*call.args, *call.keywords])))
        if called in _WRITING or (called == "open" and has_mode):
            targets += [call.func] if called.startswith("write_") else [call.func, *call.args[:1]]
    names = _names_in(targets)
    assignments = (node for node in _nodes(statements) if isinstance(node, ast.Assign | ast.AnnAssign))
    return _texts_in([*targets, *(node for node in assignments if names & _names_set_by(node))])


def names_file(source: Path, name: str) -> bool:
    """Whether the code has a path that ends in this file name. In Python, comments do not count."""
    text = source_of(source)
    if name not in text:
        return False
    return source.suffix != ".py" or any(os.path.basename(path) == name for path in _texts_in(_statements(text)))


class Dependencies:
    """Follows imports and file names, from an eval's `folder`.

    `app_code` is the app's own source. The app must be free to change without changing its graders. So of those files,
    and of a package's `__init__.py`, only the statements that are used count. A file that the app names does not count.
    """

    def __init__(self, folder: Path, app_code: Collection[Path], never: Collection[Path]) -> None:
        self._folder, self._app_code, self._never = folder, app_code, never
        self._roots = import_roots(folder)
        self._wanted: dict[Path, set[str]] = defaultdict(set)
        self._waiting: list[tuple[Path, Collection[str], Path]] = []
        self.used: dict[Path, str | None] = {}  # the part that counts, or None for the whole file

    def add(self, file: Path, names: Collection[str] = ()) -> None:
        """Adds a script and all that it uses. `names` are those used of the script itself."""
        self._waiting.append((file, names, file.parent))
        while self._waiting:
            self._visit(*self._waiting.pop())

    def _visit(self, file: Path, names: Collection[str], home: Path) -> None:
        """`home` is the folder of the script that imported it, where Python looks first."""
        file = Path(os.path.normpath(file))
        is_partly_used = file.suffix == ".py" and (file in self._app_code or file.name == "__init__.py")
        if file in self.used and (not is_partly_used or self._wanted[file].issuperset(names)):
            return
        self._wanted[file].update(names)
        self.used[file] = None
        if file.suffix == ".py":
            self._add_module(file, home, is_partly_used=is_partly_used)
        elif file.suffix in _SCRIPTS or not file.suffix:
            words = _WORD_OF_SCRIPT.findall(re.sub(r"(?m)^\s*(?:#|//).*", "", source_of(file)))
            paths = {word for _, word in words} - {word for redirect, word in words if redirect}
            modules = {path + suffix for path in paths if path.startswith(".") for suffix in (".js", ".ts")}
            self._add_named(file, paths | modules | {path.lstrip("/") for path in paths})

    def _add_module(self, file: Path, home: Path, *, is_partly_used: bool) -> None:
        source = source_of(file)
        statements = whole = _statements(source)
        if is_partly_used:
            statements = _needed_for(self._wanted[file], whole)
            self.used[file] = "".join(_text_of(statement, source) for statement in statements)
        code = [statement for statement in statements if not isinstance(statement, ast.Import | ast.ImportFrom)]
        names = _names_in(code) | self._wanted[file] if is_partly_used else _names_in(statements)
        texts = _texts_in(statements)
        added = [path for text in texts for path in (file.parent / text, self._folder / text)]
        added = sorted(filter(os.path.isdir, added)) if re.search(r"\bsys\.path\b", source) else []
        homes = [home, file.parent, self._folder, *self._roots, *added, *_above_package(file)]
        for module, aliases in _imported(statements, names, file, homes):
            self._waiting.append((module, names | aliases, home))
        self._add_named(file, texts - _texts_written_to(whole))

    def _add_named(self, source: Path, texts: set[str]) -> None:
        """A path may be in two parts, as in `HERE / "data" / "words.txt"`."""
        names = [text for text in texts if text.endswith((*_SCRIPTS, *_DATA)) and not os.path.isabs(text)]
        folders = [source.parent, self._folder] if names else []
        inner = [home / text for home in folders for text in texts if not os.path.isabs(text)]
        folders += filter(os.path.isdir, inner)
        for file in sorted({Path(os.path.normpath(folder / name)) for folder in folders for name in names}):
            if file not in self._never and os.path.isfile(file) and not self._is_the_apps(file, source):
                self._waiting.append((file, (), file.parent))

    def _is_the_apps(self, file: Path, named_by: Path) -> bool:
        """Whether it belongs to the app, or is something that running the app writes."""
        if is_log(file.name) or is_in_output(file):
            return True
        others = (code for code in self._app_code if code != named_by)
        return file in self._app_code or any(names_file(code, file.name) for code in others)


def _text_of(statement: ast.stmt, source: str) -> str:
    """An import is left out, since its line may also have names that are not used. What it imports is followed."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return ""
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return "\n".join(re.split(r"\r\n?|\n", source)[first - 1 : statement.end_lineno]) + "\n"


def _above_package(file: Path) -> list[Path]:
    return [folder.parent for folder in file.parents if os.path.isfile(folder / "__init__.py")][-1:]


def _imported(
    statements: list[ast.stmt], used: set[str], file: Path, homes: Sequence[Path]
) -> Iterator[tuple[Path, set[str]]]:
    """Each file of the project from which the statements import a name in `used`, with those names."""
    for node in _nodes(statements):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level = getattr(node, "level", 0)
        starts = file.parents[level - 1 : level] if level else homes
        for alias in node.names:
            if alias.name != "*" and used.isdisjoint([alias.name, (alias.asname or alias.name).partition(".")[0]]):
                continue
            parts = ".".join(filter(None, [getattr(node, "module", None), alias.name])).split(".")
            modules = [".".join(parts[: n + 1]) for n in range(len(parts))]
            paths = [path for module in modules for path in module_files(module)] + ["__init__.py"] * bool(level)
            for start in starts:
                if found := [start / path for path in paths if os.path.isfile(start / path) and start / path != file]:
                    yield from ((path, {alias.name}) for path in found)
                    break
