"""Runs a program from an argv, never through a shell, with limits on its time and output.

Each child starts in a process group of its own, and is ended together with everything that it started.
"""

import asyncio
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from signal import Signals
from typing import Any, TypeVar, cast

from evalrunner.process import reaper
from evalrunner.time_limits import Deadline, Stopwatch

T = TypeVar("T")
Receiver = Callable[[bytes], None]

_DRAIN_S = 0.25  # how long after its exit a process's pipes may stay open
_DEATH_S = 5
_CUT_WORDS = re.compile(r"\S{0,200}(\n\[\.\.\. \d+ bytes left out \.\.\.\]\n)\S{0,200}")
LOG_BYTES = 20_000  # of what one call or command prints


class ProcessError(Exception):
    """A function or command gave no result."""

    def __init__(
        self, message: str, summary: str | None = None, state: Any = None, *, crashed: bool = False, printed: str = ""
    ) -> None:
        super().__init__(message)
        self.crashed = crashed  # the function's own logic failed, and nothing outside it
        self.printed = printed
        self.raised = summary is not None  # the user's function raised; the process itself is fine
        self.summary = summary or message
        self.state = state  # the state as it was when the function raised


async def uninterrupted(work: Awaitable[T]) -> T:
    """Delays a cancellation until `work` is done, so that the clean-up finds everything that `work` made."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


async def ends_in_time(work: asyncio.Future[Any], timeout_s: float, pauses: Stopwatch | None = None) -> bool:
    """It never cancels `work`. `pauses` is the time that model calls wait for the budget or a rate limit."""
    with suppress(TimeoutError), Deadline(timeout_s, pauses):
        await asyncio.shield(work)
    return work.done()


class Child(asyncio.SubprocessProtocol):
    def __init__(self, on_stdout: Receiver, on_stderr: Receiver) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int | None] = loop.create_future()
        self._drained: asyncio.Future[None] = loop.create_future()
        self._receivers = {1: on_stdout, 2: on_stderr}
        self._transport: asyncio.SubprocessTransport | None = None

    async def start(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], pass_fds: Sequence[int] = ()) -> None:
        """Whether or not this succeeds, `stop` must follow."""
        loop = asyncio.get_running_loop()
        env = {**env, reaper.MARK: reaper.OUR_MARK}
        launch = loop.subprocess_exec(lambda: self, *argv, cwd=cwd, env=env, pass_fds=pass_fds, **reaper.DETACHED)
        try:
            await uninterrupted(launch)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            if not os.path.isdir(cwd):
                cause = f"there is no folder {cwd}"
            raise ProcessError(f"cannot start {argv[0]}: {cause}") from error

    @property
    def stdin(self) -> asyncio.WriteTransport:
        assert self._transport
        return cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    @property
    def is_listening(self) -> bool:
        return self._transport is not None and not self.stdin.is_closing()

    async def drain(self) -> None:
        """Waits briefly for the last output after the exit. A process that it started may keep the pipes open."""
        if not self._drained.done():
            await ends_in_time(self._drained, _DRAIN_S)

    async def stop(self) -> None:
        transport, self._transport = self._transport, None
        if transport is None:
            return
        pid = transport.get_pid()
        try:
            if self.exited.done():
                reaper.kill_group(pid)
            else:
                reaper.kill_tree(pid)
                await ends_in_time(self.exited, _DEATH_S)
                await self.drain()
        finally:
            reaper.forget(pid)
            transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = self._process = cast(asyncio.SubprocessTransport, transport)
        reaper.watch(self._process.get_pid())

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._receivers[fd](data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if self._receivers.pop(fd, None) and not self._receivers:
            self._drained.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(self._process.get_returncode())


class Capture:
    """Keeps the start and the end of a stream of any length."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._kept = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        if len(self._kept) > 3 * self._half:  # a cut copies the whole end, so cuts are kept rare
            self._cut()

    @property
    def capped(self) -> bool:
        return self._dropped > 0 or len(self._kept) > 2 * self._half

    def content(self) -> bytes:
        self._cut()
        gap = b"\n[... %d bytes left out ...]\n" % self._dropped if self._dropped else b""
        return bytes(self._kept[: self._half] + gap + self._kept[self._half :])

    def text(self) -> str:
        """For reading: a byte that is not UTF-8 shows as its escape, such as \\xff."""
        return self.content().decode("utf-8-sig", errors="backslashreplace")

    def excerpt(self) -> str:
        """The text without the words that the cut went through: half a secret would not be recognised, and hidden."""
        return _CUT_WORDS.sub(r"\1", self.text()) if self.capped else self.text()

    def _cut(self) -> None:
        excess = max(0, len(self._kept) - 2 * self._half)
        del self._kept[self._half : self._half + excess]
        self._dropped += excess


def shortened(text: str, limit: int = LOG_BYTES) -> str:
    """The start and the end of the text, within `limit` bytes."""
    kept = Capture(limit)
    kept.add(text.encode(errors="backslashreplace"))
    return kept.excerpt()


def describe_exit(code: int | None) -> str:
    names = {-number: number.name for number in Signals}
    return f"was killed by {names[code]}" if code in names else f"exited with code {code}"


MAX_STDOUT_BYTES = 16_000_000
MAX_STDERR_BYTES = 1_000_000


@dataclass(frozen=True, slots=True)
class Finished:
    code: int | None  # None after a timeout
    stdout: str
    stderr: str
    seconds: float
    timed_out: bool = False
    capped: bool = False  # the middle of stdout is missing
    stdout_bytes: bytes = b""  # for a caller that must refuse what is not UTF-8; `stdout` shows it as escapes


def user_environment(own: Mapping[str, str], extra: Mapping[str, str]) -> dict[str, str]:
    """For a process outside the sandbox: our variables, the config's `own`, and `extra`. The PYTHONPATHs are joined."""
    env = {**os.environ, **own}
    paths = [found for source in (extra, env) if (found := source.get("PYTHONPATH"))]
    return {**env, **extra} | ({"PYTHONPATH": os.pathsep.join(paths)} if paths else {})


async def run_command(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: bytes = b"",
    timeout_s: float,
    pauses: Stopwatch | None = None,
    pass_fds: Sequence[int] = (),
) -> Finished:
    """Run `argv` with `env` and the reaper's mark. What it started ends with it. Raises ProcessError if it cannot."""
    if sys.platform == "win32" and os.path.dirname(argv[0]):  # Windows would look from our folder, not from `cwd`
        argv = [str(cwd / argv[0]), *argv[1:]]
    stdout, stderr = Capture(MAX_STDOUT_BYTES), Capture(MAX_STDERR_BYTES)
    child = Child(stdout.add, stderr.add)
    try:
        await child.start(argv, cwd, env, pass_fds)
        started = time.perf_counter()
        if child.is_listening:
            child.stdin.write(stdin)
            child.stdin.close()
        exited = await ends_in_time(child.exited, timeout_s, pauses)
        seconds = time.perf_counter() - started
        if exited:
            await child.drain()
    finally:
        await child.stop()
    code = child.exited.result() if exited else None
    return Finished(code, stdout.text(), stderr.text(), seconds, not exited, stdout.capped, stdout.content())
