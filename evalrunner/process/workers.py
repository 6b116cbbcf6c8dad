"""Calls the user's Python functions in their own interpreter, where a crash or a hang costs one call.

If one call breaks a shared worker, the other calls run again, with fewer calls in each worker.
"""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from evalrunner.errors import InputError, Problem
from evalrunner.process.commands import ProcessError, user_environment
from evalrunner.process.pool import Pool, Spares
from evalrunner.process.worker import IMPORT_TIMEOUT_S, Launch, Worker, checked
from evalrunner.project import find_python
from evalrunner.records import Json
from evalrunner.time_limits import Stopwatch

_GROUPS = 8  # workers for the calls of one that was lost
_LOSSES_TOLERATED = 2


class Relayed(Protocol):
    """A trial's route on the relay."""

    bypassed: int
    has_children: bool
    has_child_with_key: bool
    has_stray_call: bool
    has_model_stream: bool
    takes_late_calls: bool
    returned_at: float | None
    waiting: Stopwatch

    @property
    def address(self) -> str: ...

    async def restart(self) -> None: ...


@dataclass(frozen=True)
class Function:
    spec: str  # "app.py:route" or "pkg.mod:route"
    folder: Path  # what `spec` and `python` are relative to
    python: str | None = None
    cwd: Path | None = None  # default: `folder`
    env: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Signature:
    names: frozenset[str]
    takes_any: bool  # it has **kwargs
    required: tuple[str, ...]  # those with no default, in order
    first: str | None = None  # the one that takes a first argument by position


@dataclass(slots=True)
class Returned:
    value: Any  # JSON data
    kind: Literal["value", "Reply", "Grade"]
    state: Any  # the offered `state`, after the call
    seconds: float  # the function's own time
    printed: str


@dataclass
class Loaded:
    pool: Pool
    signature: Signature
    is_async: bool
    can_share: bool
    lost: set[Worker] = field(default_factory=set)  # shared workers that it killed or stalled
    reruns: "count[int]" = field(default_factory=count)

    async def call(self, request: Json, timeout_s: float, route: Relayed | None, *, shares: bool) -> Json:
        """Tries it beside all other calls, then beside a few, then alone."""
        pauses = route.waiting if route else None
        group: int | None = None
        while True:
            request["relay"], request["takes_late_calls"] = route and route.address, route and route.takes_late_calls
            if shares and self.can_share:
                answer = await self.pool.ask_together((group, *request["env"].items()), request, timeout_s, pauses)
            else:
                answer = await self.pool.ask(request, timeout_s, pauses)
            if route:
                route.bypassed += answer.get("unseen", 0)
                route.has_children = "has_children" in answer
                route.has_child_with_key = answer.get("has_child_with_key", False)
                route.has_stray_call |= "has_stray_call" in answer
                route.has_model_stream = "has_model_stream" in answer
                route.returned_at = answer.get("returned_at")
            if answer.get("abandoned") and group is None:
                self.lost.add(answer["worker"])
            if answer.get("cannot_share") or len(self.lost) >= _LOSSES_TOLERATED:
                self.can_share = False
            if not answer.get("again"):
                return checked(answer)
            shares, group = group is None, next(self.reruns) % _GROUPS
            if route:
                await route.restart()


class Workers:
    """Functions of one module share processes, if their interpreter, folders and environment are the same."""

    def __init__(
        self, extra_env: Mapping[str, str] = {}, roots: Sequence[Path] = (), spares: Spares | None = None
    ) -> None:
        self._extra_env, self._roots, self._spares = extra_env, roots, spares or Spares()
        self._pools: dict[tuple[object, ...], Pool] = {}
        self._loaded: dict[Function, Loaded] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))

    async def parameters(self, function: Function) -> Signature:
        """Import the function, and say what it takes."""
        try:
            return (await self._load(function)).signature
        except ProcessError as error:
            raise InputError(Problem(function.spec, str(error))) from error

    async def call(
        self,
        function: Function,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] = {},
        offered: Mapping[str, Any] = {},
        env: Mapping[str, str] = {},
        cwd: Path | None = None,
        route: Relayed | None = None,
        isolate: bool | None = True,
        timeout_s: float,
    ) -> Returned:
        """`offered` goes only to parameters that name it and are still free. `env` and `cwd` hold for this call.

        It shares a worker with calls of the same `env` if `isolate` is false, or is None and the function is async.
        """
        loaded = await self._load(function)
        request = {
            "call": function.spec.rpartition(":")[2],
            "args": list(args),
            "kwargs": dict(kwargs),
            "offered": {name: value for name, value in offered.items() if name in loaded.signature.names},
            "env": dict(env),
            "cwd": cwd and os.path.abspath(cwd),
            "timeout_s": timeout_s,
            "is_wary": isolate is None,  # nobody has said that its calls can share their data
        }
        shares = not cwd and (loaded.is_async if isolate is None else not isolate)
        answer = await loaded.call(request, timeout_s, route, shares=shares)
        state = answer.get("state", offered.get("state"))
        return Returned(answer["value"], answer["kind"], state, answer["seconds"], answer["printed"])

    async def _load(self, function: Function) -> Loaded:
        if loaded := self._loaded.get(function):
            return loaded
        module, _, name = function.spec.rpartition(":")
        if not module or not name:
            raise ProcessError("a function is named as FILE.py:NAME or PACKAGE.MODULE:NAME")
        key = (module, function.folder, function.python, function.cwd, function.env)
        if key not in self._pools:
            self._pools[key] = Pool(self._launch(function, module), self._spares)
        answer = checked(await self._pools[key].ask({"describe": name}, IMPORT_TIMEOUT_S))
        signature = Signature(
            frozenset(answer["names"]), answer["takes_any"], tuple(answer["required"]), answer["first"]
        )
        loaded = Loaded(self._pools[key], signature, answer["is_async"], answer["can_share"])
        return self._loaded.setdefault(function, loaded)

    def _launch(self, function: Function, module: str) -> Launch:
        folder = function.folder.absolute()
        env = user_environment(dict(function.env), self._extra_env)
        python = find_python(folder, function.python)
        return Launch(python, module, folder, self._roots, folder / (function.cwd or ""), env)
