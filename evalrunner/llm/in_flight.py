"""Keeps an estimate of the calls in flight on disk, since a kill leaves no time to book them.

A quick call only enters and leaves a dict. A timer finds the slow ones, which are those that cost the most.
"""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from time import monotonic

from evalrunner.errors import CUT_SHORT, FatalError
from evalrunner.store import encode, write_file
from evalrunner.store.calls import CALLS, IN_FLIGHT, Call, Unanswered

KILLED = f"{CUT_SHORT}the run was killed"
_SLOW_S = 0.3
_LOOK_EVERY_S = 0.2


class InFlight:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._calls: dict[Hashable, tuple[float, Callable[[], Call]]] = {}  # when each was sent, and its estimate
        self._written: dict[tuple[Hashable, float], Call] = {}
        self._timer: asyncio.TimerHandle | None = None

    def begin(self, call: Hashable, estimate: Callable[[], Call]) -> None:
        self._calls[call] = monotonic(), estimate
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_EVERY_S, self._look)

    def end(self, call: Hashable) -> None:
        self._calls.pop(call, None)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        with suppress(OSError):
            (self._folder / IN_FLIGHT).unlink()

    def _look(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_LOOK_EVERY_S, self._look) if self._calls else None
        sent_by = monotonic() - _SLOW_S
        slow = {
            (call, sent_at): self._written.get((call, sent_at)) or estimate()
            for call, (sent_at, estimate) in self._calls.items()
            if sent_at < sent_by
        }
        if slow.keys() != self._written.keys():
            self._written = slow
            with suppress(FatalError, OSError):  # a full disk stops the run at its next line
                unanswered = Unanswered((self._folder / CALLS).stat().st_size, list(slow.values()))
                write_file(self._folder / IN_FLIGHT, encode(unanswered))
