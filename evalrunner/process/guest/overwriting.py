"""Finds out when the user's code overwrites data that all calls in a worker share, by comparing it with a copy.

Adding is harmless, as in a cache, a log or a client that is made on first use. So is counting.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable
from functools import wraps
from operator import is_
from types import SimpleNamespace
from typing import Any

_DEPTH = 4
_MOST_ITEMS = 1000  # a larger collection is data that the app reads
_MOST_WATCHED = 20_000  # items in all
_SEEDERS = (("random", "seed"), ("numpy.random", "seed"), ("torch", "manual_seed"))
_COLLECTIONS = (dict, list, deque)
_NOT_THE_APP = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep)


class SharedData:
    """The environment, the standard streams, random seeds, and the globals and objects of the app's own modules."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[Any, Any, int]] = {}  # a collection, its copy, and its depth
        self._room = _MOST_WATCHED
        self._modules: set[str] = set()
        self._own_modules = {SimpleNamespace.__module__}
        self._streams, self._is_seeded = (sys.stdout, sys.stderr), False
        self._watch(os.environ._data, _DEPTH)  # type: ignore[attr-defined]
        self._watch_new_modules()

    def was_overwritten(self) -> bool:
        """Since it was last asked."""
        streams = sys.stdout, sys.stderr
        found = self._is_seeded or not all(map(is_, streams, self._streams))
        self._streams, self._is_seeded = streams, False
        for now, before, depth in [entry for entry in self._watched.values() if _differs(entry[0], entry[1])]:
            found |= _overwrites(_copy(now), before)
            self._room += len(self._watched.pop(id(now))[1]) + 1
            self._watch(now, depth)
        if len(sys.modules) != len(self._modules):
            self._watch_new_modules()
        return found

    def _watch_new_modules(self) -> None:
        modules = sys.modules.copy()
        new = {name: modules[name] for name in modules.keys() - self._modules}
        self._modules = set(modules)
        for name, seeder in _SEEDERS:
            if hasattr(new.get(name), seeder):
                setattr(new[name], seeder, self._noting(getattr(new[name], seeder)))
        own = {name: vars(module) for name, module in new.items() if _is_own(module)}
        self._own_modules.update(own)
        for names in own.values():
            self._watch(names, 0)

    def _noting(self, seed: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(seed)
        def note_and_seed(*args: Any, **kwargs: Any) -> Any:
            self._is_seeded = True
            return seed(*args, **kwargs)

        return note_and_seed

    def _watch(self, value: Any, depth: int) -> None:
        # Only types are asked, since a lazy proxy runs code at any attribute.
        if type(value).__module__ in self._own_modules and type(value).__dictoffset__ and not _is_collection(value):
            value = object.__getattribute__(value, "__dict__")
        if not _is_collection(value) or id(value) in self._watched or len(value) >= min(_MOST_ITEMS, self._room):
            return
        copy = _copy(value)
        self._watched[id(value)] = value, copy, depth
        self._room -= len(copy) + 1
        if depth < _DEPTH:
            for item in copy.values() if isinstance(copy, dict) else copy:
                if item is not __builtins__:
                    self._watch(item, depth + 1)


def _is_own(module: Any) -> bool:
    path = object.__getattribute__(module, "__dict__").get("__file__") if type(module) is type(sys) else None
    return isinstance(path, str) and not path.startswith(_NOT_THE_APP) and "-packages" + os.sep not in path


def _is_collection(value: Any) -> bool:
    return issubclass(type(value), _COLLECTIONS)


def _copy(collection: Any) -> Any:
    return dict(dict.items(collection)) if isinstance(collection, dict) else list(collection)


def _differs(now: Any, before: Any) -> bool:
    if isinstance(before, dict):
        now, before = dict.values(now), before.values()
    return len(now) != len(before) or not all(map(is_, now, before))


def _overwrites(now: Any, before: Any) -> bool:
    if isinstance(before, dict):
        return any(_is_lost(old, now.get(key, old)) for key, old in before.items())
    return len(now) < len(before) or any(map(_is_lost, before, now))


def _is_lost(old: Any, new: Any) -> bool:
    if old is new or old is None:
        return False
    if type(old) in (int, float, bool) and type(new) in (int, float, bool):
        return bool(new < old - 1)
    if type(old) in (str, bytes):
        return bool(old) and (type(new) is not type(old) or new != old)
    return not _is_collection(old) or len(old) > 0
