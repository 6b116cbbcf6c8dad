"""Our end of one worker process, which has imported one module. `guest/` is the other end."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from evalrunner.process.child import LOG_BYTES, Capture, Child, ProcessError, describe_exit, shortened
from evalrunner.process.guest.protocol import GREETING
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
    roots: Sequence[Path]  # of the project, to import from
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
        self._in_step = True  # every request so far was answered

    @property
    def usable(self) -> bool:
        return self._in_step and not self._child.exited.done()

    async def start(self, launch: Launch) -> None:
        await self._child.start([str(launch.python), str(_SCRIPT)], launch.cwd, launch.env)
        request = {"module": launch.module, "folder": str(launch.folder), "roots": list(map(str, launch.roots))}
        await self.ask(request, IMPORT_TIMEOUT_S)

    async def ask(self, request: Json, timeout_s: float) -> Json:
        line = _encode(request).encode() + b"\n"
        loop = asyncio.get_running_loop()
        self._answer = loop.create_future()
        if self._greeted:
            self._printed = Capture(LOG_BYTES)
        self._in_step = False
        timer = loop.call_later(timeout_s, self._settle, None)
        try:
            self._child.stdin.write(line)
            answer = None if self._child.exited.done() else await self._answer
        finally:
            timer.cancel()
        if answer is None:
            raise ProcessError(await self._explain_silence(timeout_s), printed=self._printed.excerpt())
        self._in_step = True
        if variables := answer.get("environ"):  # the user's code may load its keys by itself
            SECRETS.add_by_name(variables)
        answer["printed"] = printed = self._printed.excerpt()
        if error := answer.get("error"):
            crashed = not answer.get("outside")
            raise ProcessError(error, answer.get("summary"), answer.get("state"), crashed=crashed, printed=printed)
        return answer

    async def stop(self) -> None:
        try:
            if self._greeted and self.usable:
                self._child.stdin.close()
                await asyncio.wait([self._child.exited], timeout=_EXIT_S)
        finally:
            await self._child.stop()

    async def _explain_silence(self, timeout_s: float) -> str:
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
