"""Calls the user's Python functions in their own interpreter, where a crash or a hang costs one call.

Each module has a pool of workers. It starts with one, and grows only while calls wait. `guest/` runs in each worker.
"""

import asyncio
import json
import os
import sys
import time
from collections import deque
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from evalrunner.errors import InputError, Problem
from evalrunner.process.commands import (
    LOG_BYTES,
    Capture,
    Child,
    ProcessError,
    describe_exit,
    shortened,
    user_environment,
)
from evalrunner.process.guest.protocol import GREETING
from evalrunner.project import find_python
from evalrunner.records import Json
from evalrunner.store import SECRETS

IMPORT_TIMEOUT_S = 300
_EXIT_S = 1  # for the user's exit handlers
_PRINTED_IN_ERROR = 3000
_SCRIPT = Path(__file__).parent / "guest" / "start.py"
_encode = json.JSONEncoder(default=msgspec.to_builtins).encode


@dataclass(frozen=True)
class Launch:
    """All that it takes to start a worker."""

    python: Path
    module: str  # a file or a dotted name
    folder: Path
    roots: Sequence[Path]  # the project's folders to import from
    cwd: Path
    env: Mapping[str, str]


class Worker:
    def __init__(self) -> None:
        self._child = Child(self._receive, lambda data: self._printed.add(data))
        self._child.exited.add_done_callback(lambda _: self._settle(None))
        self._printed = Capture(LOG_BYTES)
        self._received = bytearray()
        self._greeted = False
        self._answer: asyncio.Future[Json | None] | None = None
        self._all_answered = True

    @property
    def usable(self) -> bool:
        return self._all_answered and not self._child.exited.done()

    async def start(self, launch: Launch) -> None:
        await self._child.start([str(launch.python), str(_SCRIPT)], launch.cwd, launch.env)
        request = {"module": launch.module, "folder": str(launch.folder), "roots": list(map(str, launch.roots))}
        trusted = [os.environ[name] for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if name in os.environ]
        await self.ask(request | {"trusted": trusted}, IMPORT_TIMEOUT_S)

    async def ask(self, request: Json, timeout_s: float) -> Json:
        line = _encode(request).encode() + b"\n"
        loop = asyncio.get_running_loop()
        self._answer = loop.create_future()
        if self._greeted:
            self._printed = Capture(LOG_BYTES)
        self._all_answered = False
        timer = loop.call_later(timeout_s, self._settle, None)
        try:
            self._child.stdin.write(line)
            answer = None if self._child.exited.done() else await self._answer
        finally:
            timer.cancel()
        if answer is None:
            raise ProcessError(await self._why_no_answer(timeout_s), printed=self._printed.excerpt())
        self._all_answered = True
        if variables := answer.get("environ"):  # the user's code may load its keys by itself
            SECRETS.add_by_name(variables)
        answer["printed"] = printed = self._printed.excerpt()
        if error := answer.get("error"):
            crashed = not answer.get("outside")
            failure = ProcessError(error, answer.get("summary"), answer.get("state"), crashed=crashed, printed=printed)
            failure.unseen = answer.get("unseen", 0)
            raise failure
        return answer

    async def stop(self) -> None:
        try:
            if self._greeted and self.usable:
                self._child.stdin.close()
                await asyncio.wait([self._child.exited], timeout=_EXIT_S)
        finally:
            await self._child.stop()

    async def _why_no_answer(self, timeout_s: float) -> str:
        if self._child.exited.done():
            await self._child.drain()
            cause = f"the Python process {describe_exit(self._child.exited.result())}"
        else:
            cause = f"timed out after {timeout_s:g} s"
        printed = shortened(self._printed.excerpt(), _PRINTED_IN_ERROR).strip()
        return f"{cause}; it printed:\n{printed}" if printed else cause

    def _receive(self, data: bytes) -> None:
        self._received += data
        if b"\n" not in data:
            return
        *lines, self._received = self._received.split(b"\n")
        for line in lines:
            if self._greeted:
                self._settle(json.loads(line))
            else:  # a launcher script or sitecustomize may have printed first
                self._greeted = line.endswith(GREETING)

    def _settle(self, answer: Json | None) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(answer)


_REVIEW_S = 0.05  # about what it costs to start a worker
_STARTING_AT_ONCE = max(8, 2 * (os.cpu_count() or 1))  # more would only slow each other's imports


class Pool:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._ready: set[Worker] = set()
        self._idle: list[Worker] = []
        self._waiting: deque[asyncio.Future[Worker]] = deque()
        self._starting: set[asyncio.Task[None]] = set()
        self._stopping: set[asyncio.Task[None]] = set()
        self._target = 1  # how many workers are wanted
        self._ceiling = sys.maxsize  # how many can be started
        self._timer: asyncio.TimerHandle | None = None
        self._answers = 0  # since the last review
        self._busy_s = 0.0

    async def ask(self, request: Json, timeout_s: float) -> Json:
        worker = await self._acquire()
        started = time.perf_counter()
        try:
            answer = await worker.ask(request, timeout_s)
            self._busy_s += answer.get("seconds", 0)
            return answer
        except ProcessError:
            self._busy_s += time.perf_counter() - started  # an error does not say how long the function took
            raise
        finally:
            self._answers += 1
            self._release(worker)

    async def close(self) -> None:
        self._target = 0
        if self._timer:
            self._timer.cancel()
        for waiter in self._waiting:
            waiter.cancel()
        for task in self._starting:
            task.cancel()
        await asyncio.gather(*self._starting, return_exceptions=True)
        await asyncio.gather(*self._stopping, *(worker.stop() for worker in self._ready))

    async def _acquire(self) -> Worker:
        while self._idle:
            if (worker := self._idle.pop()).usable:
                return worker
            self._release(worker)
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
        self._grow()
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and waiter.done() and not waiter.exception():
                self._release(waiter.result())
            raise

    def _release(self, worker: Worker) -> None:
        if not worker.usable:
            self._ready.discard(worker)
            _spawn(worker.stop(), self._stopping)
            self._grow()
        elif waiter := self._next_waiter():
            waiter.set_result(worker)
        else:
            self._idle.append(worker)

    def _next_waiter(self) -> asyncio.Future[Worker] | None:
        while self._waiting:
            if not (waiter := self._waiting.popleft()).cancelled():
                return waiter
        return None

    def _grow(self) -> None:
        room = min(self._target, self._ceiling) - len(self._ready)
        wanted = min(room, len(self._waiting), _STARTING_AT_ONCE)
        for _ in range(wanted - len(self._starting)):
            _spawn(self._start_worker(), self._starting).add_done_callback(lambda _: self._grow())
        if self._target and self._ready and self._waiting and not self._timer:
            self._answers, self._busy_s = 0, 0.0
            self._timer = asyncio.get_running_loop().call_later(_REVIEW_S, self._review_soon)

    def _review_soon(self) -> None:
        # If it was our own loop that stalled, answers have just come in, and must be counted first.
        self._timer = asyncio.get_running_loop().call_later(0.005, self._review)

    def _review(self) -> None:
        """Raises the target if calls wait because the function is slow, and not because of the cost of calling it."""
        self._timer = None
        if self._ready and not self._answers:
            self._target = max(self._target, len(self._ready) + len(self._waiting))
        elif self._busy_s > _REVIEW_S * len(self._ready) / 2:
            self._target = max(self._target, 4 * len(self._ready))
        else:  # whatever was slow, such as a first call, is over
            self._target = max(1, len(self._ready))
        self._grow()

    async def _start_worker(self) -> None:
        worker = Worker()
        try:
            await worker.start(self._launch)
        except ProcessError as error:
            self._start_failed(error)
        else:
            self._ready.add(worker)
            self._release(worker)
        finally:
            if worker not in self._ready:
                await worker.stop()

    def _start_failed(self, error: ProcessError) -> None:
        if self._ready:  # a module that takes a port or a lock loads only once, so start no more workers
            self._ceiling = len(self._ready)
            return
        self._target = min(self._target, 1)
        if len(self._starting) == 1 and (waiter := self._next_waiter()):
            waiter.set_exception(ProcessError(f"cannot import {self._launch.module}: {error}"))


def _spawn(work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task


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
    unseen: int  # model calls that went around the relay


class Workers:
    """Functions of one module share processes, if their interpreter, folders and environment are the same."""

    def __init__(self, extra_env: Mapping[str, str] = {}, roots: Sequence[Path] = ()) -> None:
        self._extra_env, self._roots = extra_env, roots
        self._pools: dict[tuple[object, ...], Pool] = {}
        self._loaded: dict[Function, tuple[Pool, Signature]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))

    async def parameters(self, function: Function) -> Signature:
        """Import the function, and say what it takes."""
        try:
            _, signature = await self._load(function)
            return signature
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
        relay: str | None = None,
        timeout_s: float,
    ) -> Returned:
        """`offered` goes only to parameters that name it and are still free. `env` and `cwd` hold for this call."""
        pool, signature = await self._load(function)
        request = {
            "call": function.spec.rpartition(":")[2],
            "args": list(args),
            "kwargs": dict(kwargs),
            "offered": {name: value for name, value in offered.items() if name in signature.names},
            "env": dict(env),
            "cwd": cwd and os.path.abspath(cwd),
            "relay": relay,
        }
        answer = await pool.ask(request, timeout_s)
        state = answer.get("state", offered.get("state"))
        return Returned(answer["value"], answer["kind"], state, answer["seconds"], answer["printed"], answer["unseen"])

    async def _load(self, function: Function) -> tuple[Pool, Signature]:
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
        return self._loaded.setdefault(function, (self._pools[key], signature))

    def _launch(self, function: Function, module: str) -> Launch:
        folder = function.folder.absolute()
        env = user_environment(dict(function.env), self._extra_env)
        python = find_python(folder, function.python)
        return Launch(python, module, folder, self._roots, folder / (function.cwd or ""), env)
