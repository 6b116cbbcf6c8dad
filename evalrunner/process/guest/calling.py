"""Calls the functions of the user's module, and turns what they return into JSON data."""

from __future__ import annotations

import base64
import dataclasses
import enum
import inspect
import json
import math
import numbers
import os
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, partial, reduce
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .attribution import Job, pauses, working_on
from .protocol import Refusal

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

MAX_DEPTH = 100
_JSON_SCALARS = frozenset({str, int, bool, type(None)})
# By name, so that no library is imported to ask: pydantic 2, numpy and torch, pandas, dates and times.
_CONVERTERS = ("model_dump", "tolist", "to_dict", "isoformat")
# Where the messages of Bedrock, Gemini and pydantic-ai hold bytes. Elsewhere, bytes are likely an answer not decoded.
_BINARY_KEYS = ("['bytes']", "['redactedContent']", "['thought_signature']", "['data']")


def plain(value: Any, place: str, depth: int = 0) -> Any:
    """`place` names the value in an error."""
    if type(value) in _JSON_SCALARS:
        return value
    if depth > MAX_DEPTH:
        raise Refusal(f"{place.partition('[')[0]} holds itself, or is nested more than {MAX_DEPTH} deep")
    if type(value) is float:
        if not math.isfinite(value):
            raise Refusal(f"{place} is {value}, which JSON cannot hold")
        return value
    if isinstance(value, Mapping):
        return {_key(key, place): plain(item, f"{place}[{key!r}]", depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple, deque, range, ValuesView)):
        return [plain(item, f"{place}[{index}]", depth + 1) for index, item in enumerate(value)]
    if isinstance(value, Set):
        items = plain(list(value), place, depth)
        try:
            return sorted(items)
        except TypeError:
            return sorted(items, key=json.dumps)
    return plain(_simpler(value, place), place, depth + 1)


def _key(key: Any, place: str) -> str:
    key = plain(key, f"a key of {place}")
    return key if isinstance(key, str) else json.dumps(key)


def _simpler(value: Any, place: str) -> Any:
    kind = type(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes) and place.endswith(_BINARY_KEYS):
        return base64.b64encode(value).decode()
    if isinstance(value, bytes) and place.endswith("['messages']"):  # pydantic-ai's all_messages_json()
        return value.decode(errors="replace")
    if isinstance(value, timedelta):
        return value.total_seconds()
    if hasattr(kind, "all_messages") and hasattr(value, "output"):  # pydantic-ai keeps them in private fields
        return {"kind": "agent-run", "output": value.output, "messages": value.all_messages()}
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    for method in _CONVERTERS:
        if hasattr(kind, method):
            return getattr(value, method)()
    if hasattr(kind, "__fields__") and hasattr(kind, "dict"):  # pydantic 1
        return value.dict()
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) or kind.__name__ == "Decimal":
        return float(value)
    if isinstance(value, os.PathLike) or kind.__name__ in ("UUID", "AnyUrl", "HttpUrl"):
        return str(value)
    raise Refusal(
        f"{place} is of type {kind.__name__}, which is not JSON data; "
        "use text, numbers, lists, dicts, dataclasses or pydantic models"
    )


_Parameter = inspect.Parameter


class LoadedFunction:
    def __init__(self, target: Any) -> None:
        self.target = target
        self.is_async = any(map(inspect.iscoroutinefunction, (target, type(target).__call__)))
        parameters = _parameters(target, follow_wrapped=True)
        by_position = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
        by_name = (_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY)
        self.positions = [parameter.name for parameter in parameters if parameter.kind in by_position]
        self.names = [parameter.name for parameter in parameters if parameter.kind in by_name]
        self.takes_any = any(parameter.kind is _Parameter.VAR_KEYWORD for parameter in parameters)
        # A decorator may supply some itself, so only the outermost function says what a caller must give.
        outermost = [p for p in _parameters(target, follow_wrapped=False) if p.kind in by_position + by_name]
        self.required = [parameter.name for parameter in outermost if parameter.default is _Parameter.empty]


def _parameters(target: Any, follow_wrapped: bool) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(target, follow_wrapped=follow_wrapped).parameters.values())
    except (TypeError, ValueError):  # some built-ins do not say
        return []


class Functions:
    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self._found: dict[str, LoadedFunction] = {}

    def describe(self, name: str) -> dict[str, Any]:
        function = self._find(name)
        parameters = {"names": function.names, "takes_any": function.takes_any, "required": function.required}
        # Only on asyncio's own loop can we see a call block the others.
        can_share = not function.is_async or type(event_loop()).__module__.startswith("asyncio.")
        return parameters | {
            "first": next(iter(function.positions), None),
            "is_async": function.is_async,
            "can_share": can_share,
        }

    def call(self, request: dict[str, Any], answer: dict[str, Any]) -> None:
        job = Job(request)
        with env_and_cwd(request["env"], request["cwd"]), working_on(job):
            try:
                with self.prepared(request, answer) as (_, call):
                    value, answer["seconds"] = _timed(call)
                answer.update(result(value))
            finally:
                for seconds in pauses(job, request["timeout_s"], answer):
                    _sleep(seconds)
                answer["unseen"] = job.unseen

    @contextmanager
    def prepared(
        self, request: dict[str, Any], answer: dict[str, Any]
    ) -> Iterator[tuple[LoadedFunction, Callable[[], Any]]]:
        """The function, and the call to make. `answer` gets the state even if the function raises."""
        function, args, kwargs = self._find(request["call"]), request["args"], request["kwargs"]
        taken = {*function.positions[: len(args)], *kwargs}
        offered = {name: value for name, value in request["offered"].items() if name not in taken}
        try:
            yield function, partial(function.target, *args, **kwargs, **offered)
        finally:
            if "state" in offered:
                answer["state"] = plain(offered["state"], "state")

    def _find(self, name: str) -> LoadedFunction:
        if name not in self._found:
            try:
                target = reduce(getattr, name.split("."), self._module)
            except AttributeError:
                raise Refusal(f'there is no function "{name}"{self._others()}') from None
            if not callable(target):
                raise Refusal(f'"{name}" is a {type(target).__name__}, not a function{self._others()}')
            self._found[name] = LoadedFunction(target)
            if self._found[name].is_async:
                event_loop()  # now, or importing asyncio would make the first call look slow
        return self._found[name]

    def _others(self) -> str:
        functions = inspect.getmembers(self._module, inspect.isfunction)
        names = [name for name, function in functions if function.__module__ == self._module.__name__]
        return f"; the module defines {', '.join(names[:12])}" if names else ""


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    value = call()
    seconds = time.perf_counter() - started
    if inspect.isawaitable(value):
        loop = event_loop()
        started = time.perf_counter()
        value = loop.run_until_complete(value)
        seconds += time.perf_counter() - started
    return value, seconds


def _sleep(seconds: float) -> None:
    """Tasks go on only while their loop runs."""
    if event_loop.cache_info().currsize:
        event_loop().run_until_complete(sys.modules["asyncio"].sleep(seconds))
    else:
        time.sleep(seconds)


@cache
def event_loop() -> AbstractEventLoop:
    """One loop for all calls, since async clients stay tied to the first. The module may have made it on import."""
    import asyncio

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            loop = asyncio.get_event_loop()
        except RuntimeError:
            loop = None
    if loop is None or loop.is_closed():
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
    return loop


def result(value: Any) -> dict[str, Any]:
    records = sys.modules["evalrunner.records"]
    kind = "Reply" if isinstance(value, records.Reply) else "Grade" if isinstance(value, records.Grade) else "value"
    return {"value": plain(value, "the result"), "kind": kind}


@contextmanager
def env_and_cwd(env: Mapping[str, str], cwd: str | None) -> Iterator[None]:
    """The folder is put back even if it was the function that left it."""
    home, before = os.getcwd(), {name: os.environ.get(name) for name in env}
    try:
        os.environ.update(env)
        if cwd:
            os.chdir(cwd)
        yield
    finally:
        os.chdir(home)
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
