"""Which of the paths that Python code names are its output, going by its source. None of it is run."""

import ast
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from evalrunner.project.dependencies import source_of, writes_files, written_by

_BUILDS_A_PATH = {"Path", "join", "joinpath", "resolve", "expanduser", "with_suffix", "str", "getenv", "get"}
_MAKES_A_FOLDER = {"mkdir", "makedirs"}
_TEXT = '"'  # starts a string, in a set that also has names
_ON_IMPORT, _AS_SCRIPT = "<import>", "<script>"


@dataclass
class _Function:
    """The names and strings in a function, or at the top level of a module."""

    mentioned: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)  # those in the path of a file that it writes
    read: set[str] = field(default_factory=set)  # those that it uses in any other way


class _Module:
    def __init__(self, source: str) -> None:
        self.functions: dict[str, _Function] = defaultdict(_Function)
        self.variables: dict[str, set[str]] = defaultdict(set)  # what the path in each one is made of
        self._class, self._scope, self._locals = "", _ON_IMPORT, set[str]()
        try:
            self._visit(ast.parse(source), self.functions[_ON_IMPORT].read)
        except (SyntaxError, ValueError, RecursionError):  # loading the code reports it
            self.functions.clear()

    def _names(self, node: ast.Name | ast.Attribute) -> list[str]:
        """What it may refer to. Two functions may each have their own `path`, and so may two classes."""
        if isinstance(node, ast.Name):
            return [f"{self._scope}.{node.id}" if node.id in self._locals else node.id]
        is_own = getattr(node.value, "id", "") == "self"
        return [f"{self._class}.{node.attr}", node.attr] if is_own else [node.attr]

    def _assign(self, target: ast.Name | ast.Attribute, value: ast.expr) -> None:
        name, *from_outside = self._names(target)
        self._visit(value, self.variables[name])
        if from_outside:  # other code may read it as `store.path`
            self._visit(value, self.functions[self._scope].read)

    def _enter(self, scope: str, nodes: Iterable[ast.AST], own_names: set[str]) -> None:
        outer = self._scope, self._locals
        self._scope, self._locals = scope, own_names
        self._visit_all(nodes, self.functions[scope].read)
        self._scope, self._locals = outer

    def _visit(self, node: ast.AST, into: set[str]) -> None:
        """Adds the names and strings in `node` to `into`, unless the node itself shows another use."""
        function, inner = self.functions[self._scope], ast.iter_child_nodes(node)
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() if not self._locals:
                stored = (part for part in ast.walk(node) if isinstance(getattr(part, "ctx", None), ast.Store))
                own_names = {node.name, *(part.id for part in stored if isinstance(part, ast.Name))}
                is_implicit = node.name.startswith("__")  # no code names __init__
                self._enter(_ON_IMPORT if is_implicit else node.name, inner, own_names)
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                self._enter(_AS_SCRIPT, inner, self._locals)
            case ast.ClassDef():
                outer, self._class = self._class, node.name
                self._visit_all(inner, into)
                self._class = outer
            case (
                ast.Assign(targets=[ast.Name() | ast.Attribute() as target], value=value)
                | ast.AnnAssign(target=ast.Name() | ast.Attribute() as target, value=ast.expr() as value)
            ):
                self._assign(target, value)
            case ast.For(target=ast.Name() as target, iter=ast.Tuple() | ast.List() as paths):
                self._assign(target, paths)
                self._visit_all([*node.body, *node.orelse], into)
            case ast.Call():
                self._visit_call(node, into)
            case ast.Attribute(value=ast.Name(id="os")):
                pass  # os.path is none of the app's variables
            case ast.Name() | ast.Attribute():
                into.update(self._names(node))
                function.mentioned.update(self._names(node))
                self._visit_all(inner, into)
            case ast.alias(name=name, asname=str(other)):
                self.variables[other].add(name)
            case ast.Constant(value=str(text)):
                into.add(_TEXT + text)
            case _:
                self._visit_all(inner, into)

    def _visit_all(self, nodes: Iterable[ast.AST], into: set[str]) -> None:
        for node in nodes:
            self._visit(node, into)

    def _visit_call(self, call: ast.Call, into: set[str]) -> None:
        function, written = self.functions[self._scope], written_by(call)
        called = getattr(call.func, "attr", getattr(call.func, "id", ""))
        if called not in _BUILDS_A_PATH:
            into = set() if called in _MAKES_A_FOLDER else function.read
        for part in (call.func, *call.args, *(keyword.value for keyword in call.keywords)):
            self._visit(part, function.written if part in written else into)


_module_of = lru_cache(maxsize=4096)(_Module)


def _reached(starts: Iterable[str], leads_to: Mapping[str, set[str]]) -> set[str]:
    found, waiting = set(), set(starts)
    while waiting:
        found |= waiting
        waiting = {other for name in waiting for other in leads_to.get(name, ())} - found
    return found


@dataclass(frozen=True)
class Writes:
    """The ends of paths, as the code spells them."""

    never_read: frozenset[str] = frozenset()  # plain output
    while_answering: frozenset[str] = frozenset()  # also state that it reads back, but no index that a script builds

    def is_never_read(self, path: Path) -> bool:
        return path.as_posix().endswith(tuple(self.never_read))

    def is_output(self, path: Path) -> bool:
        """A folder that the app writes to may hold its data too."""
        return self.is_never_read(path) or (path.as_posix().endswith(tuple(self.while_answering)) and path.is_file())


def writes_of(code: Iterable[Path], functions: Collection[str], scripts: Collection[Path]) -> Writes:
    """The app starts in these `functions` and `scripts`. Functions with the same name count as one."""
    sources = {file: source_of(file) for file in code if file.suffix == ".py"}
    if not any(map(writes_files, sources.values())):
        return Writes()
    variables: dict[str, set[str]] = defaultdict(set)
    mentions: dict[str, set[str]] = defaultdict(set)  # by function or variable
    written: dict[str, set[str]] = defaultdict(set)  # by function
    read = set(functions)
    for file, source in sources.items():
        module = _module_of(source)
        for name, parts in module.variables.items():
            variables[name] |= parts
            mentions[name] |= parts
        for name, function in module.functions.items():
            scope = _ON_IMPORT if name == _AS_SCRIPT and file in scripts else name
            mentions[scope] |= function.mentioned
            written[scope] |= function.written
            read |= function.read

    def paths_in(*names: Iterable[str]) -> frozenset[str]:
        texts = (name for name in _reached(set().union(*names), variables) if name.startswith(_TEXT))
        return frozenset("/" + posixpath.normpath(text.removeprefix(_TEXT)).lstrip("/") for text in texts)

    answering = _reached([_ON_IMPORT, *functions], mentions)
    return Writes(paths_in(*written.values()) - paths_in(read), paths_in(*(written[name] for name in answering)))
