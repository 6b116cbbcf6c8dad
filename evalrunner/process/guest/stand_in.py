"""Makes `import evalrunner` work in an interpreter that lacks evalrunner, or has another version.

Every public name can be imported. Only a call to the API, such as `run`, needs evalrunner's libraries.
"""

from __future__ import annotations
import __future__

import dataclasses
import importlib
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from .protocol import Refusal

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_FROM_RECORDS = ("Grade", "Reply", "Unavailable", "Usage")
_FROM_ERRORS = ("FatalError", "InputError")
_FROM_API = ("check", "compare", "hillclimb", "regrade", "rows", "run", "show", "triage")
_dataclass = dataclasses.dataclass


class StandIn:
    """Creating one puts the package in place."""

    is_importing = True  # the user's module

    def __init__(self) -> None:
        self._package = sys.modules["evalrunner"] = ModuleType("evalrunner")
        records = _load_records()
        vars(self._package).update(
            {name: getattr(records, name) for name in _FROM_RECORDS},
            **{name: partial(self._call_api, name) for name in _FROM_API},
            records=records,
            __all__=[*_FROM_RECORDS, *_FROM_ERRORS, *_FROM_API, "log_event"],
            __path__=[_PACKAGE],
            __getattr__=lambda name: vars(self._package).setdefault(name, _load_on_demand(name)),
        )

    def _call_api(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if self.is_importing:  # that run would import the module again, and so on without end
            raise Refusal(
                f'it calls evalrunner.{name} when it is imported; put that call under `if __name__ == "__main__":`'
            )
        return getattr(importlib.import_module("evalrunner.api"), name)(*args, **kwargs)


def _load_on_demand(name: str) -> Any:
    if name == "log_event":
        return _load("harness", "log").log_event
    if name in _FROM_ERRORS:
        return getattr(sys.modules.get("evalrunner.errors") or _load("errors"), name)
    if name == "__version__":
        with open(os.path.join(_PACKAGE, "__init__.py"), encoding="utf-8") as file:
            return re.findall(r'__version__ = "(.+)"', file.read())[0]
    raise AttributeError(f"module 'evalrunner' has no attribute {name!r}")


def _load_records() -> ModuleType:
    if sys.version_info < (3, 10):  # noqa: UP036
        dataclasses.dataclass = _dataclass_for_3_9
    try:
        return _load("records")
    finally:
        dataclasses.dataclass = _dataclass


def _dataclass_for_3_9(*, slots: bool = False, kw_only: bool = False, **options: bool) -> Callable[[Any], Any]:
    def decorate(cls: Any) -> Any:
        cls.__slots__ = tuple(cls.__annotations__)
        return cls if kw_only else _dataclass(**options)(cls)  # no keyword-only record is for users

    return decorate


def _load(*parts: str) -> ModuleType:
    """Run one of our files without its package's __init__, and with annotations unevaluated, as 3.9 needs."""
    name, path = ".".join(["evalrunner", *parts]), os.path.join(_PACKAGE, *parts) + ".py"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec", flags=__future__.annotations.compiler_flag), vars(module))
    return module
