"""Bounds the memory of calls in flight. Attachments stay on disk until their call has room here."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from evalrunner.records import Json
from evalrunner.store import StoredData

MOST_BYTES = 128 * 2**20  # of attachments, as base64. A call holds two or three copies while it is sent


def attached_bytes(messages: Sequence[Json]) -> int:
    blocks = (block for message in messages if isinstance(message["content"], list) for block in message["content"])
    sources = (source for block in blocks if isinstance(source := block.get("source"), dict))
    return sum(len(data) for source in sources if isinstance(data := source.get("data"), StoredData | str))


class BytesInFlight:
    """Calls go in order. One that is larger than the whole limit goes alone."""

    def __init__(self) -> None:
        self._held = 0
        self._entering = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        async with self._entering:
            while self._held and self._held + size > MOST_BYTES:
                self._freed.clear()
                await self._freed.wait()
            self._held += size
        try:
            yield
        finally:
            self._held -= size
            self._freed.set()
