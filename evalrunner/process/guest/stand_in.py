"""Makes `from evalrunner import Reply` work in an interpreter that lacks evalrunner, or has another version."""

from __future__ import annotations
import __future__

import dataclasses
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_FROM_RECORDS = ("Grade", "Reply", "Unavailable", "Usage")
_dataclass = dataclasses.dataclass


def provide_evalrunner() -> None:
    package = sys.modules["evalrunner"] = ModuleType("evalrunner")
    records = _load_records()
    vars(package).update(
        {name: getattr(records, name) for name in _FROM_RECORDS},
        records=records,
        __all__=[*_FROM_RECORDS, "log_event"],
        __path__=[_PACKAGE],
        __getattr__=_load_on_demand,
    )


def _load_on_demand(name: str) -> Any:
    if name != "log_event":
        raise AttributeError(f"module 'evalrunner' has no attribute {name!r}")
    return vars(sys.modules["evalrunner"]).setdefault(name, _load("harness", "log").log_event)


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
