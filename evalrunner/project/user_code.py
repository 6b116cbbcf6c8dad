"""The files of a user's function or command, and the columns that it reads, going by its source. None of it is run."""

import ast
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from evalrunner.project.dependencies import Dependencies, source_of, strings_in
from evalrunner.project.imports import import_roots, module_files, project_marks
from evalrunner.records import Json

# vars["limit"], vars.get("limit"), case["vars"]["limit"], and for JavaScript or jq, vars.limit
_NAMED_COLUMN = re.compile(r"""\bvars(?:["']\])?(?:(?:\[|\.get\()\s*["']([^"'\n]+)["']\s*[],)]|\.(\w+)\b(?!\())""")
_SIGNATURE_OR_COMMENT = re.compile(r"\bdef \w+\([^)]*\)|^[ \t]*#.*", re.MULTILINE)
_ANY_COLUMN = re.compile(r"\bvars\b|[(,]\s*\*\*\w")  # a loop, a computed name, or a call that passes them on
_QUOTED_NAME = re.compile(r"""["'{] *(\w[\w -]*?) *(?=["'}])""")
_SOURCES = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".yaml", ".yml", ".toml", ".ini", ".json")
_PATH_IN_SCRIPT = re.compile(
    r"(?<![\w./*>-])(?<!> )(?<!>\")([\w*-]{0,100}[./][\w./*-]{0,100})"
)  # with a dot or a slash
_LOG_SETTING = re.compile(r"""(?i)(?<![a-z])log(?:s|_?file|_?path|_?dir)?["']? *[:=] *["']?[\w./*-]+""")
_MAIN_BLOCK = re.compile(r"(?m)^if __name__ == .__main__.:.*(\n([ \t].*)?$)*")
_LISTS_FOLDERS = re.compile(r"glob\(|listdir|iterdir|scandir|walk\(|readdir|Directory")
_MOST_PARTS = 3
_VARIABLE = re.compile(r"""(?:["'$]|\$\{)([A-Z][A-Z0-9_]+)\b""")
_FIELD = re.compile(r"(?m)^ +([A-Za-z]\w+): ")
_PREFIX_OF_FIELDS = re.compile(r"""env_prefix\W+(\w+)""")
_WORD_OF_COMMAND = re.compile(r"[\w./-]+")


@dataclass(frozen=True)
class ColumnsRead:
    named: frozenset[str] = frozenset()
    maybe_others: bool = False

    def __or__(self, other: "ColumnsRead") -> "ColumnsRead":
        return ColumnsRead(self.named | other.named, self.maybe_others or other.maybe_others)

    def among(self, columns: Collection[str]) -> list[str]:
        return [name for name in columns if self.maybe_others or name in self.named]


def function_files(spec: Json, folder: Path) -> list[str]:
    """The file of a `function`, if it is in the eval's folder or in the nearest project around it."""
    source, folder = spec["function"].rpartition(":")[0], Path(os.path.abspath(folder))
    if source.endswith(".py"):
        return own_files([source], folder)
    # Stored hashes depend on exactly these places. `Dependencies` covers a module in any other import root.
    tops = [os.path.relpath(mark.parent, folder) for mark in project_marks(folder) if mark.name != "setup.cfg"][:1]
    roots = ["", *(posixpath.join(top.replace(os.sep, "/"), inner) for top in tops for inner in ("", "src"))]
    modules = [posixpath.normpath(posixpath.join(root, path)) for root in roots for path in module_files(source)]
    return own_files(modules, folder)


def code_files(spec: Json, folder: Path) -> list[Path]:
    """The project's files in which a function or a command starts. A module is looked for where a worker looks."""
    module, home = spec.get("function", "").rpartition(":")[0], folder / spec.get("cwd", "")
    if not module:
        files = [home / name for name in command_files(spec.get("run", ()), home)]
    elif module.endswith(".py"):
        files = [folder / module]
    else:
        files = [root / name for root in (folder, home, *import_roots(folder)) for name in module_files(module)]
    return [Path(os.path.normpath(file)) for file in files if os.path.isfile(file)]


def with_tools(*apps: Json) -> list[Json]:
    """The settings of these apps and of their tools. Each may name a function or a command."""
    return [spec for app in apps for spec in (app, *app.get("tools", ()))]


def code_used_by(specs: Iterable[Json], folder: Path, never: Collection[Path]) -> set[Path]:
    """The files in which these functions or commands start, and all that those use."""
    code = Dependencies(folder, app_code=(), never=never)
    for file in (file for spec in specs for file in code_files(spec, folder)):
        code.add(file)
    return set(code.used)


def command_files(run: Sequence[str], folder: Path) -> list[str]:
    """The files that a command names when it runs in `folder`, also inside `sh -c "..."` or after `python -m`."""
    words = _WORD_OF_COMMAND.findall(" ".join(run))
    modules = [path for flag, name in pairwise(words) if flag == "-m" for path in module_files(name)]
    return own_files([*run, *words, *modules], folder)


def files_from(cwd: str, folder: Path, find: Callable[[Path], list[str]]) -> list[str]:
    """What `find` finds from the working folder `cwd`, as paths from the eval's `folder`."""
    return [posixpath.normpath(posixpath.join(cwd, name)) for name in find(folder / cwd)] if cwd else find(folder)


def own_files(names: Iterable[str], folder: Path) -> list[str]:
    """Those that are files of the project, not of this machine."""
    relative = (name for name in dict.fromkeys(names) if name and not os.path.isabs(name) and ".venv" not in name)
    return [name for name in relative if os.path.isfile(folder / name)]


def paths_named_by(source: Path, starts: Collection[Path]) -> set[Path]:
    """The files, folders and patterns that some code names, from any of `starts`.

    A path may be in parts, as in `HERE / "data" / "words.txt"`. Its folders then count only if the code lists one.
    """
    text = source_of(source) if source.suffix in _SOURCES else ""
    names = strings_in(text) if source.suffix == ".py" else set(_PATH_IN_SCRIPT.findall(_LOG_SETTING.sub("", text)))
    names = {name.lstrip("/") for name in names if re.search(r"\w", name)}
    paths = {start / name for start in starts for name in names if "*" in name or os.path.exists(start / name)}
    inner = paths
    for _ in range(_MOST_PARTS - 1):
        folders = filter(os.path.isdir, inner)
        inner = {folder / name for folder in folders for name in names if os.path.exists(folder / name)}
        paths = paths | inner
    on_the_way = set() if _LISTS_FOLDERS.search(text) else {up for path in paths for up in path.parents}
    return paths - on_the_way


def variables_named_in(sources: Iterable[str]) -> dict[str, str]:
    """The variables of our own environment that this code may read."""
    names = os.environ.keys() & {name for source in sources for name in _names_of_variables(source)}
    return {name: os.environ[name] for name in sorted(names)}


def _names_of_variables(code: str) -> set[str]:
    """A name in quotes or after `$`, or a field of pydantic's settings."""
    if "process.env" in code:  # JavaScript needs no quotes
        return set(re.findall(r"\b[A-Z][A-Z0-9_]+\b", code))
    fields = _FIELD.findall(code) if "BaseSettings" in code else []
    prefixes = ["", *_PREFIX_OF_FIELDS.findall(code)] if fields else []
    return {*_VARIABLE.findall(code), *((prefix + name).upper() for prefix in prefixes for name in fields)}


def is_named_on_import(name: str, source: Path, function: str | None) -> bool:
    """Whether a module names a file outside its `__main__` block. With `function`, in what that function reaches."""
    text = _MAIN_BLOCK.sub("", source_of(source))
    strings = strings_in(_reached_from(function, text) if function else text)
    return any(os.path.basename(path) == name for path in strings)


def read_by_function(spec: Json, folder: Path) -> ColumnsRead:
    source = function_source(spec, folder)
    if not re.search(rf"\bdef {re.escape(spec['function'].rpartition(':')[2])}\(", source):
        return ColumnsRead(maybe_others=True)  # it is defined out of sight
    return read_by_code(source)


def columns_in_function(spec: Json, folder: Path, columns: Collection[str]) -> list[str]:
    """Those of `columns` that its source names. Where it passes `vars` on, a name in quotes or braces counts too."""
    named = _named_in(spec["function"].rpartition(":")[2], function_source(spec, folder))
    return [name for name in columns if name in named]


@lru_cache(maxsize=32)
def _named_in(function: str, source: str) -> frozenset[str]:
    source = _reached_from(function, source)
    read = read_by_code(source)
    passes_on = read.maybe_others and re.search(r"\bvars\b", source)
    return read.named.union(_QUOTED_NAME.findall(source) if passes_on else ())


def _reached_from(name: str, source: str) -> str:
    """Without comments, and without the functions that this one never calls, such as a grader in the same file."""
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError):
        return source
    plain = (node for node in body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    unreached = {node.name: node for node in plain if node.name != name and not node.decorator_list}
    reached = [node for node in body if node not in unreached.values()]
    for node in reached:  # which grows
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        reached += [unreached.pop(called) for called in names & unreached.keys()]
    return "\n".join(map(ast.unparse, reached))


def function_source(spec: Json, folder: Path) -> str:
    return "\n".join(source_of(folder / path) for path in function_files(spec, folder))


def command_source(spec: Json, folder: Path) -> str:
    return "\n".join([*spec["run"], *(source_of(folder / path) for path in command_files(spec["run"], folder))])


def read_by_command(run: Sequence[str], files: Iterable[Path]) -> ColumnsRead:
    """`files` are those that the command may run."""
    sources = [" ".join(run), *map(source_of, files)]
    return read_by_code("\n".join(source for source in sources if "EVALRUNNER_CASE" in source))


def code_reads_vars(files: Iterable[str], folder: Path) -> bool:
    """Whether any of the Python files among these may take the `vars` argument."""
    return any(
        re.search(r"\bvars\b|\*\*\w+\s*[:)]", source_of(folder / file)) for file in files if file.endswith(".py")
    )


@lru_cache(maxsize=64)
def read_by_code(source: str) -> ColumnsRead:
    code = _SIGNATURE_OR_COMMENT.sub("", source)
    named = frozenset(key or attribute for key, attribute in _NAMED_COLUMN.findall(code))
    return ColumnsRead(named, bool(_ANY_COLUMN.search(_NAMED_COLUMN.sub("", code))))
