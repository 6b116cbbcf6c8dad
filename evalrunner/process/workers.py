"""Calling the user's Python functions, in their own interpreter, where a crash or a hang costs one call."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from evalrunner.errors import InputError, Problem
from evalrunner.process.child import ProcessError
from evalrunner.process.commands import user_environment
from evalrunner.process.interpreters import find_python
from evalrunner.process.pool import Pool
from evalrunner.process.worker import IMPORT_TIMEOUT_S, Launch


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


@dataclass(frozen=True, slots=True)
class Returned:
    value: Any  # JSON data
    kind: Literal["value", "Reply", "Grade"]
    state: Any  # the offered `state`, after the call
    seconds: float  # the function's own time
    printed: str


@dataclass(frozen=True)
class _Loaded:
    pool: Pool
    name: str
    signature: Signature


class Workers:
    """Functions of one module share processes, if their interpreter, folders and environment are the same."""

    def __init__(self, extra_env: Mapping[str, str] = {}, roots: Sequence[Path] = ()) -> None:
        self._extra_env, self._roots = extra_env, roots
        self._pools: dict[tuple[object, ...], Pool] = {}
        self._loaded: dict[Function, _Loaded] = {}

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
        timeout_s: float,
    ) -> Returned:
        """`offered` goes only to parameters that name it and are still free. `env` and `cwd` hold for this call."""
        loaded = await self._load(function)
        request = {
            "call": loaded.name,
            "args": list(args),
            "kwargs": dict(kwargs),
            "offered": {name: value for name, value in offered.items() if name in loaded.signature.names},
            "env": dict(env),
            "cwd": cwd and os.path.abspath(cwd),
        }
        answer = await loaded.pool.ask(request, timeout_s)
        state = answer.get("state", offered.get("state"))
        return Returned(answer["value"], answer["kind"], state, answer["seconds"], answer["printed"])

    async def _load(self, function: Function) -> _Loaded:
        if loaded := self._loaded.get(function):
            return loaded
        module, _, name = function.spec.rpartition(":")
        if not module or not name:
            raise ProcessError("a function is named as FILE.py:NAME or PACKAGE.MODULE:NAME")
        key = (module, function.folder, function.python, function.cwd, function.env)
        if key not in self._pools:
            self._pools[key] = Pool(self._launch(function, module))
        answer = await self._pools[key].ask({"describe": name}, IMPORT_TIMEOUT_S)
        signature = Signature(frozenset(answer["names"]), answer["takes_any"], tuple(answer["required"]))
        loaded = _Loaded(self._pools[key], name, signature)
        return self._loaded.setdefault(function, loaded)

    def _launch(self, function: Function, module: str) -> Launch:
        folder = function.folder.absolute()
        env = user_environment(dict(function.env), self._extra_env)
        python = find_python(folder, function.python)
        return Launch(python, module, folder, self._roots, folder / (function.cwd or ""), env)
