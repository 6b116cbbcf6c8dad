"""Workers that start ahead of the next run, for `--watch`. Importing an SDK takes longer than a replayed run.

A spare has imported only installed SDKs. It reads the user's code when a run takes it, and it serves that run alone.
"""

import asyncio
from contextlib import suppress

from evalrunner.process.commands import ProcessError
from evalrunner.process.worker import Launch, Worker

_Kind = tuple[object, ...]


def _kind_of(launch: Launch) -> _Kind:
    return launch.python, launch.module, launch.cwd, *launch.env.items()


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
        self._ready: dict[_Kind, asyncio.Task[Worker]] = {}
        self._unfit: set[_Kind] = set()

    def has_sdks_ready(self, launch: Launch) -> bool:
        kind = _kind_of(launch)
        return kind in self._ready and bool(self._sdks.get(kind))

    async def start_worker(self, launch: Launch) -> Worker:
        """With the user's module imported. Raises ProcessError if that fails."""
        kind, spare = _kind_of(launch), None
        self._wanted[kind] = launch
        if waiting := self._ready.pop(kind, None):
            with suppress(ProcessError):
                spare = await waiting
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
        self._unfit.add(kind)
        await worker.stop()
        return await self.start_worker(launch)

    async def refill(self) -> None:
        """Starts one for each module that the last run loaded. A run that loaded none leaves them as they are."""
        if not self._wanted:
            return
        wanted, self._wanted = self._wanted, {}
        for kind in self._ready.keys() - wanted.keys():
            await _discard(self._ready.pop(kind))
        for kind in wanted.keys() - self._ready.keys() - self._unfit:
            self._ready[kind] = asyncio.create_task(_preloaded(wanted[kind], self._sdks.get(kind, [])))

    async def close(self) -> None:
        await asyncio.gather(*map(_discard, self._ready.values()))
