"""Our end of one Python worker process. `guest/` runs at the other end."""

import asyncio
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import msgspec

from evalrunner.process.commands import LOG_BYTES, Capture, Child, ProcessError, describe_exit, ends_in_time, shortened
from evalrunner.process.guest.protocol import BEAT_S, GREETING
from evalrunner.records import Json
from evalrunner.store import SECRETS
from evalrunner.time_limits import Stopwatch

IMPORT_TIMEOUT_S = 300
_EXIT_S = 1  # for the user's exit handlers
_PRINTED_IN_ERROR = 3000
_BEATS_TO_SUSPECT = 3
_BEATS_TO_GIVE_UP = 60
_OF_UNKNOWN_ORIGIN = b"[from one of the trials that shared this process] "
_AGAIN = {"again": True, "abandoned": True}
START_SCRIPT = Path(__file__).parent / "guest" / "start.py"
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


@dataclass(slots=True)
class Asked:
    printed: Capture
    answer: asyncio.Future[Json | None] = field(default_factory=asyncio.Future)  # None if the process ended


def checked(answer: Json) -> Json:
    """Raises the error that a worker answered with."""
    if error := answer.get("error"):
        summary, state, printed = answer.get("summary"), answer.get("state"), answer["printed"]
        raise ProcessError(error, summary, state, crashed=not answer.get("outside"), printed=printed)
    return answer


class Worker:
    def __init__(self) -> None:
        self._child = Child(self._receive, self._note_printed)
        self._child.exited.add_done_callback(lambda _: self._give_up())
        self._printed_at_start = Capture(LOG_BYTES)
        self._received = bytearray()
        self._greeted = False
        self._numbers = count()
        self._asked: dict[int, Asked] = {}
        self._is_unsafe = False  # a call that nobody waits for may still be running
        self._is_leaking = False  # it would soon run out of files
        self._is_shared = False
        self._missed_beats = 0
        self._held_by: int | None = None
        self._listening: asyncio.TimerHandle | None = None

    @property
    def usable(self) -> bool:
        return not (self._is_unsafe or self._is_leaking or self._child.exited.done())

    async def start(self, launch: Launch) -> Json:
        """Imports the user's module, and returns what the worker says of that."""
        request = {"module": launch.module, "folder": str(launch.folder), "roots": list(map(str, launch.roots))}
        if self._greeted:
            return checked(await self.ask(request, IMPORT_TIMEOUT_S))
        return await self._begin(launch, request)

    async def preload(self, launch: Launch, sdks: Sequence[str]) -> None:
        """Imports these libraries and nothing of the user's, so that a later `start` is quick."""
        await self._begin(launch, {"preload": sdks})

    async def _begin(self, launch: Launch, request: Json) -> Json:
        await self._child.start([str(launch.python), str(START_SCRIPT)], launch.cwd, launch.env)
        trusted = [os.environ[name] for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if name in os.environ]
        return checked(await self.ask(request | {"trusted": trusted}, IMPORT_TIMEOUT_S))

    async def ask(self, request: Json, timeout_s: float, pauses: Stopwatch | None = None) -> Json:
        """Raises ProcessError if no answer comes. Only requests that are "shared" may be asked together."""
        number = next(self._numbers)
        self._send(request | {"id": number})
        asked = self._asked[number] = Asked(Capture(LOG_BYTES) if number else self._printed_at_start)
        self._is_shared = "shared" in request
        if self._is_shared and not self._listening:
            self._missed_beats = 0
            self._listen()
        try:
            is_late = not self._child.exited.done() and not await ends_in_time(asked.answer, timeout_s, pauses)
            if is_late and self._missed_beats >= _BEATS_TO_SUSPECT and len(self._asked) > 1:
                self._give_up()
            elif is_late and self._held_by not in (None, number):
                self._abandon(number)
                asked.answer.set_result(_AGAIN)
        finally:
            del self._asked[number]
            if not asked.answer.done():
                self._abandon(number)
        if (answer := asked.answer.result() if asked.answer.done() else None) is None:
            raise ProcessError(await self._why_no_answer(asked, timeout_s), printed=asked.printed.excerpt())
        if variables := answer.get("environ"):  # the user's code may load its keys by itself
            SECRETS.add_by_name(variables)
        return answer | {"printed": asked.printed.excerpt()}

    async def stop(self) -> None:
        try:
            if self._greeted and not (self._is_unsafe or self._asked or self._child.exited.done()):
                self._child.stdin.close()
                await asyncio.wait([self._child.exited], timeout=_EXIT_S)
        finally:
            await self._child.stop()

    async def _why_no_answer(self, asked: Asked, timeout_s: float) -> str:
        if self._child.exited.done():
            self._asked[-1] = asked  # to collect what it printed last
            await self._child.drain()
            cause = f"the Python process {describe_exit(self._child.exited.result())}"
        else:
            cause = f"timed out after {timeout_s:g} s"
        printed = shortened(asked.printed.excerpt(), _PRINTED_IN_ERROR).strip()
        return f"{cause}; it printed:\n{printed}" if printed else cause

    def _send(self, message: Json) -> None:
        line = _encode(message).encode() + b"\n"
        if self._child.is_listening:
            self._child.stdin.write(line)

    def _abandon(self, number: int) -> None:
        self._is_unsafe = True
        if self._is_shared:  # only a shared call can be cancelled
            self._send({"cancel": number})

    def _listen(self) -> None:
        """Counts missed heartbeats. A shared worker misses one only if some call holds the interpreter's lock."""
        self._missed_beats += 1
        if self._missed_beats > _BEATS_TO_GIVE_UP and len(self._asked) > 1:
            self._give_up()
        self._listening = asyncio.get_running_loop().call_later(BEAT_S, self._listen) if self._asked else None

    def _give_up(self) -> None:
        """The process has ended or frozen. A call is known to be the cause only if no other may have been running."""
        is_in_doubt = len(self._asked) > 1 or (self._is_unsafe and self._child.exited.done())
        self._is_unsafe = True
        waiting = [asked for asked in self._asked.values() if not asked.answer.done()]
        for asked in waiting:
            asked.answer.set_result(_AGAIN if is_in_doubt else None)

    def _note_printed(self, data: bytes) -> None:
        if not (self._greeted or self._asked):
            self._printed_at_start.add(data)
        for asked in self._asked.values():
            asked.printed.add(_OF_UNKNOWN_ORIGIN + data if len(self._asked) > 1 else data)

    def _receive(self, data: bytes) -> None:
        self._received += data
        self._missed_beats = 0
        if b"\n" not in data:
            return
        *lines, self._received = self._received.split(b"\n")
        for line in lines:
            if self._greeted:
                self._take(json.loads(line))
            else:  # a launcher script or sitecustomize may have printed first
                self._greeted = line.endswith(GREETING)

    def _take(self, message: Json) -> None:
        self._held_by = message.get("held_by", self._held_by)
        if not (asked := self._asked.get(message["id"])):
            return
        if "printed" in message:
            asked.printed.add(message["printed"].encode(errors="backslashreplace"))
        elif not asked.answer.done():
            self._is_unsafe |= "abandoned" in message
            self._is_leaking |= "is_leaking" in message
            asked.answer.set_result(message)
