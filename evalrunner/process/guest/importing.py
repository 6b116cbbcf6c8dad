"""Importing the user's module as their own program would."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from .protocol import Refusal

_LIBRARY = os.path.dirname(os.__file__) + os.sep
_RARELY = 200_001  # new objects between collections
_SDKS = {"anthropic": "anthropic.resources", "openai": "openai.resources"}  # with the part that a first call imports
_TRANSPORTS = {"httpx": "httpcore", "httpx2": "httpcore2"}  # an SDK imports one as its client is made


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """An SDK's import makes a million objects that live for ever, and spends a fifth of its time looking at them."""
    usual = gc.get_threshold()
    gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _RARELY:  # or else the app has chosen its own
            gc.set_threshold(*usual)


@_collecting_rarely()
def import_target(target: str, folder: str, roots: list[str]) -> ModuleType:
    """`target` is a file, from `folder`, or a dotted name. `roots` are the folders that hold the project's packages."""
    _ignore_stale_bytecode()
    sys.argv = [target]
    _add_project(roots)
    sys.path[:0] = dict.fromkeys([folder, os.getcwd(), *(root for root in roots if _holds(root, target))])
    if not target.endswith(".py"):
        return importlib.import_module(target)
    path = os.path.normpath(os.path.join(folder, target))
    if not os.path.isfile(path):
        raise Refusal(f"there is no file {path}")
    with open(path, "rb") as file:
        source = file.read()
    root, parts = _place_in_package(path, source)
    sys.path.insert(0, root)
    if len(parts) > 1:
        sys.path.append(os.path.dirname(path))  # its siblings, last, so that they hide no library
    sys.meta_path.insert(0, _ShadowedPackageFinder(source, ".".join(parts), {root, folder}))
    if _is_importable(root, parts):
        return importlib.import_module(".".join(parts))
    return _import_under_alias(root, parts, path)


def _add_project(roots: list[str]) -> None:
    """Behind the standard library, which a `secrets.py` must not hide, and ahead of the installed packages.

    An installed copy of the project may be another checkout's, or stale.
    """
    installed = (n for n, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages")))
    at = next(installed, len(sys.path))
    sys.path[at:at] = roots


def _holds(root: str, module: str) -> bool:
    stem = os.path.join(root, *module.split("."))
    return os.path.isfile(stem + ".py") or os.path.isfile(os.path.join(stem, "__init__.py"))


class _ShadowedPackageFinder:
    """Finds the package that an adapter imports, even if a file beside the eval has the same name.

    In `evals/app.py`, neither `import app` nor `from app.core import answer` can mean that file itself.
    """

    def __init__(self, source: bytes, own_name: str, folders: set[str]) -> None:
        imported = re.findall(r"(?m)^[ \t]*(?:from|import) +(\w+)(\.?)", source.decode(errors="replace"))
        names = {name for name, dot in imported if dot or name == own_name}
        self._hiding = {name: {at for at in folders if os.path.isfile(f"{at}/{name}.py")} for name in names}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (hiding := self._hiding.get(name)):
            return None
        return PathFinder.find_spec(name, [entry for entry in sys.path if entry not in hiding])


def _place_in_package(path: str, source: bytes) -> tuple[str, list[str]]:
    """The folder to import from, and the parts of the module's name there."""
    root, name = os.path.split(path)
    parts = [name.removesuffix(".py")]
    # Relative imports show a package even where there is no __init__.py.
    depth = max(map(len, re.findall(rb"(?m)^[ \t]*from +(\.+)[\w.]* +import\b", source)), default=0)
    while os.path.basename(root) and (len(parts) <= depth or os.path.isfile(os.path.join(root, "__init__.py"))):
        root, package = os.path.split(root)
        parts.insert(0, package)
    return root, parts[:-1] if parts[-1] == "__init__" else parts


def _is_importable(root: str, parts: list[str]) -> bool:
    """Not if the name has a dot in it, or belongs to another module, as `token` or `json` do."""
    if any("." in part for part in parts) or parts[0] in sys.modules:
        return False
    spec = importlib.util.find_spec(parts[0])
    if spec is None:
        return False
    expected = os.path.join(root, parts[0])
    return spec.origin == expected + ".py" or (len(parts) > 1 and expected in (spec.submodule_search_locations or ()))


def _import_under_alias(root: str, parts: list[str], path: str) -> ModuleType:
    alias = sys.modules["_evalrunner_target"] = ModuleType("_evalrunner_target")
    alias.__path__ = [os.path.join(root, parts[0]) if len(parts) > 1 else root]
    name = ".".join([alias.__name__, *parts[1:-1], parts[-1].replace(".", "_")])
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _ignore_stale_bytecode() -> None:
    """Compile the user's own files afresh, and leave no __pycache__ beside them. Libraries keep their caches.

    Python checks a cache by the source's size and its time in whole seconds, so it misses a quick edit.
    """
    cached_code = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        path = self.path
        if path.startswith(_LIBRARY) or "site-packages" in path or "dist-packages" in path or _has_newer_cache(path):
            return cached_code(self, fullname)
        return compile(self.get_data(path), path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def _has_newer_cache(path: str) -> bool:
    try:
        source = os.stat(path)
        return os.stat(importlib.util.cache_from_source(path)).st_mtime > max(source.st_mtime, source.st_ctime)
    except OSError:
        return False


def loaded_sdks() -> list[str]:
    """Those that the user's code has imported from an installed package."""
    files = {name: getattr(sys.modules.get(name), "__file__", None) or "" for name in _SDKS}
    return [name for name, file in files.items() if "site-packages" in file or "dist-packages" in file]


class Preloaded:
    """Imports SDKs ahead of the user's module, and notes the variables that they read meanwhile."""

    def __init__(self, sdks: list[str]) -> None:
        self._read: dict[str, str | None] = {}
        kind, before, modules = type(os.environ), dict(os.environ), set(sys.modules)
        usual = kind.__getitem__

        def noting(environment: Any, name: str) -> Any:
            if isinstance(name, str):
                self._read[name] = before.get(name)
            return usual(environment, name)

        kind.__getitem__ = noting  # type: ignore[method-assign]
        try:
            with _collecting_rarely():
                for name in sdks:
                    importlib.import_module(name)
                    importlib.import_module(_SDKS[name])
                for client, transport in _TRANSPORTS.items():
                    if client in sys.modules:
                        importlib.import_module(transport)
            self._imported = sys.modules.keys() - modules
            gc.freeze()
        finally:
            kind.__getitem__ = usual  # type: ignore[method-assign]

    def hides_own_module(self, target: str, folder: str, roots: list[str]) -> bool:
        """Whether the user has a module, such as `secrets.py`, with the name of one that is now imported."""
        home = os.path.dirname(os.path.join(folder, target))
        for place in filter(os.path.isdir, {home, _place_in_package(f"{home}/app.py", b"")[0], folder, ".", *roots}):
            names = {name.removesuffix(".py") for name in os.listdir(place)} & self._imported
            if any(_holds(place, name) for name in names):
                return True
        return False

    def is_misled(self) -> bool:
        """Whether the user's module has since set one of the variables, perhaps meaning to do so before the import."""
        return any(os.environ.get(name) != value for name, value in self._read.items())
