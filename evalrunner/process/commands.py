"""Running a program: an argv and never a shell, with bounded time and output."""

import asyncio
import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalrunner.process.child import Capture, Child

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
    """For a process outside the sandbox: ours, the config's `own` variables, and `extra`, whose PYTHONPATH leads."""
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
    pass_fds: Sequence[int] = (),
) -> Finished:
    """Run `argv` with exactly `env`. Whatever it started ends with it. Raises ProcessError if it cannot start."""
    if sys.platform == "win32" and os.path.dirname(argv[0]):  # Windows would look from our folder, not from `cwd`
        argv = [str(cwd / argv[0]), *argv[1:]]
    stdout, stderr = Capture(MAX_STDOUT_BYTES), Capture(MAX_STDERR_BYTES)
    child = Child(stdout.add, stderr.add)
    try:
        await child.start(argv, cwd, env, pass_fds)
        started = time.perf_counter()
        if not child.stdin.is_closing():
            child.stdin.write(stdin)
            child.stdin.close()
        exited, _ = await asyncio.wait([child.exited], timeout=timeout_s)
        seconds = time.perf_counter() - started
        if exited:
            await child.drain()
    finally:
        await child.stop()
    code = child.exited.result() if exited else None
    return Finished(code, stdout.text(), stderr.text(), seconds, not exited, stdout.capped, stdout.content())
