"""Workers that start ahead of the next run, for `--watch`. Importing an SDK takes longer than a replayed run.

A spare has imported only installed SDKs. It reads the user's code when a run takes it, and it serves that run alone.
"""

import asyncio
import os
from collections import defaultdict
from contextlib import suppress

from evalrunner.process.commands import ProcessError
from evalrunner.process.worker import Launch, Worker

_Kind = tuple[object, ...]
_WITH_AN_SDK = min(2, os.cpu_count() or 1)  # one works while the other waits for the relay


def _kind_of(launch: Launch) -> _Kind:
    """A switch of git branches may delete a folder and make it again. A spare would still be in the deleted one."""
    folder = launch.cwd.stat().st_ino if launch.cwd.is_dir() else None
    return launch.python, launch.module, launch.cwd, folder, *launch.env.items()


async def _preloaded(launch: Launch, sdks: list[str]) -> Worker:
    worker = Worker()
    try:
        await worker.preload(launch, sdks)
    except BaseException:
        await worker.stop()
        raise
    return worker


async def _discard(spare: asyncio.Task[Worker]) -> None:
    spare.cancel()
    (ended,) = await asyncio.gather(spare, return_exceptions=True)
    if isinstance(ended, Worker):
        await ended.stop()


class Spares:
    """Until `refill` is called it has none, and starts each worker from nothing."""

    def __init__(self) -> None:
        self._wanted: dict[_Kind, Launch] = {}  # what was started since the last refill
        self._sdks: dict[_Kind, list[str]] = {}  # those of the last import that worked
        self._ready: dict[_Kind, list[asyncio.Task[Worker]]] = defaultdict(list)
        self._cannot_preload: set[_Kind] = set()

    def count_with_sdks(self, launch: Launch) -> int:
        kind = _kind_of(launch)
        return len(self._ready[kind]) if self._sdks.get(kind) else 0

    async def start_worker(self, launch: Launch) -> Worker:
        """With the user's module imported. Raises ProcessError if that fails."""
        kind, spare = _kind_of(launch), None
        self._wanted[kind] = launch
        if self._ready[kind] and kind not in self._cannot_preload:
            with suppress(ProcessError):
                spare = await self._ready[kind].pop(0)
        worker = spare if spare and spare.usable else Worker()
        try:
            if spare and worker is not spare:
                await spare.stop()
            answer = await worker.start(launch)
        except BaseException:
            await worker.stop()
            raise
        self._sdks[kind] = answer["sdks"]
        if not answer["is_misled"]:
            return worker
        self._cannot_preload.add(kind)
        await worker.stop()
        return await self.start_worker(launch)

    async def refill(self) -> None:
        """Starts some for each module that the last run loaded. A run that loaded none leaves them as they are."""
        if not self._wanted:
            return
        wanted, self._wanted = self._wanted, {}
        kinds = wanted.keys() - self._cannot_preload
        for kind in self._ready.keys() - kinds:
            await asyncio.gather(*map(_discard, self._ready.pop(kind)))
        for kind in kinds:
            sdks, ready = self._sdks.get(kind, []), self._ready[kind]
            while len(ready) < (_WITH_AN_SDK if sdks else 1):
                ready.append(asyncio.create_task(_preloaded(wanted[kind], sdks)))

    async def close(self) -> None:
        await asyncio.gather(*(_discard(spare) for ready in self._ready.values() for spare in ready))
