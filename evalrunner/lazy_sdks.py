"""Loads only the parts of the providers' SDKs that a run uses.

Importing an SDK defines thousands of types, which takes longer than all the rest of a small run. They are loaded by
`__init__.py` files that only gather names. So each such name is imported when it is first asked for.
"""

import ast
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_LOG_VARIABLES = {"anthropic": "ANTHROPIC_LOG", "openai": "OPENAI_LOG"}  # an SDK's `__init__.py` acts on its variable
_GATHERING = ("", "types", "resources")  # the SDK's own package, and those in these folders


class _LazyPackage(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        statements = ast.parse(self.get_data(self.path)).body
        imports = (statement for statement in statements if isinstance(statement, ast.ImportFrom) and statement.module)
        origins = {alias.asname or alias.name: (found, alias.name) for found in imports for alias in found.names}

        def load(name: str) -> Any:
            with suppress(ImportError):  # a module that cannot be loaded before the others
                if name in origins:
                    found, original = origins[name]
                    source = __import__(found.module or "", vars(module), fromlist=[original], level=found.level)
                    return vars(module).setdefault(name, getattr(source, original))
                if find_spec(f"{module.__name__}.{name}"):
                    return import_module(f"{module.__name__}.{name}")
            vars(module).pop("__getattr__", None)
            SourceFileLoader.exec_module(self, module)
            return getattr(module, name)

        vars(module)["__getattr__"] = load


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _target: ModuleType | None = None) -> ModuleSpec | None:
        sdk, folder, *_ = f"{name}.".split(".")
        if sdk not in _LOG_VARIABLES or folder not in _GATHERING or os.environ.get(_LOG_VARIABLES[sdk]):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.submodule_search_locations and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _LazyPackage(name, spec.loader.path)
        return spec


def load_sdks_lazily() -> None:
    """It holds for the whole process, so only the command line calls it. The user's code runs in other processes."""
    sys.meta_path.insert(0, _Finder)
