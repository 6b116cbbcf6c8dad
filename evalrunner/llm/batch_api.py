"""The Message Batches routes. Asking is tried again freely; creating never is, since it could be bought twice."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from datetime import datetime
from typing import TypeVar
from urllib.parse import quote

from evalrunner.errors import FatalError, Problem
from evalrunner.llm.calls import CallFailed
from evalrunner.llm.connection import Connection
from evalrunner.llm.retry import Transient, with_retries, within
from evalrunner.records import Json

T = TypeVar("T")
Results = dict[str, Json]  # by custom_id

ROUTE = "/v1/messages/batches"
FIRST_POLL_S = 0.2
SLOWEST_POLL_S = 60.0
TRANSFER_TIMEOUT_S = 900.0  # a batch may be 256 MB
RETRIES = 10


class BatchApi:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def create(self, requests: list[bytes]) -> str:
        content = b'{"requests":[%b]}' % b",".join(requests)
        batch = await within(TRANSFER_TIMEOUT_S, self._connection.call(ROUTE, content))
        if "id" not in batch:
            raise Transient("the reply names no batch")
        return str(batch["id"])

    async def status(self, batch_id: str) -> Json:
        return await _patiently(lambda: self._connection.call(f"{ROUTE}/{quote(batch_id, safe='')}"))

    async def results(self, batch_id: str) -> Results:
        """Each request's result, once the batch has ended."""
        for wait_s in polls():
            batch = await self.status(batch_id)
            if batch["processing_status"] == "ended":
                break
            await asyncio.sleep(wait_s)
        if batch.get("archived_at"):  # its results are no longer kept
            return {}
        lines = await _patiently(lambda: self._connection.json_lines(f"{ROUTE}/{quote(batch_id, safe='')}/results"))
        return {line["custom_id"]: line["result"] for line in lines}

    async def created_since(self, moment: float) -> list[Json]:
        """The workspace's batches from `moment` on, newest first."""
        batches: list[Json] = []
        while True:
            after = f"&after_id={quote(batches[-1]['id'], safe='')}" if batches else ""
            page = await self._page(f"{ROUTE}?limit=100{after}")
            recent = [batch for batch in page["data"] if _created_at(batch) >= moment]
            batches += recent
            if not recent or len(recent) < len(page["data"]) or not page.get("has_more"):
                return batches

    async def _page(self, path: str) -> Json:
        return await _patiently(lambda: self._connection.call(path))


def polls() -> Iterator[float]:
    wait_s = FIRST_POLL_S
    while True:
        yield wait_s
        wait_s = min(wait_s * 1.5, SLOWEST_POLL_S)


def _created_at(batch: Json) -> float:
    return datetime.fromisoformat(batch["created_at"]).timestamp()


async def _patiently(ask: Callable[[], Awaitable[T]]) -> T:
    try:
        answer, _ = await with_retries(ask, retries=RETRIES, timeout_s=TRANSFER_TIMEOUT_S)
    except CallFailed as failure:
        fix = "resume, which picks up the same batches"
        raise FatalError(str(Problem("", f"cannot follow a batch: {failure}", fix))) from failure
    return answer
