"""Calls gathered into Message Batches, at half the price."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from evalrunner.errors import FatalError, Problem
from evalrunner.llm.batch_api import BatchApi, Results
from evalrunner.llm.batch_journal import BatchJournal, Submission
from evalrunner.llm.billing import Bill
from evalrunner.llm.calls import CallFailed, Request
from evalrunner.llm.connection import Connection
from evalrunner.llm.failures import NotFound, RateLimited, Rejected, Unreachable, failure_of
from evalrunner.llm.lost_batches import find_lost
from evalrunner.llm.retry import Transient, with_retries
from evalrunner.llm.wire import to_json
from evalrunner.records import Json
from evalrunner.store import digest

T = TypeVar("T")

MOST_REQUESTS = 100_000
MOST_BYTES = 250_000_000  # the API takes 256 MB
QUIET_S = 0.25  # a batch is sent when no call has joined it for this long
_NEVER_ARRIVED = {"type": "never arrived"}


class Batches:
    """One endpoint's batches. A request is named by its content, so a resumed run finds it in the journal."""

    def __init__(self, connection: Connection, journal: Path, retries: int) -> None:
        self._host = connection.host
        self._api = BatchApi(connection)
        self._journal = BatchJournal(journal)
        self._retries = retries
        self._asked: set[str] = set()
        self._gathered: dict[str, tuple[bytes, asyncio.Future[asyncio.Task[Results]]]] = {}
        self._results: dict[Submission, asyncio.Task[Results]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._journal.close()

    @asynccontextmanager
    async def reply(self, body: Json, bill: Bill) -> AsyncIterator[Json]:
        """The reply to one request. A failed one, or one that the block finds unusable, is never replayed."""
        custom_id, result = self._name(bill.request), None
        try:
            async with bill.hold(owed=custom_id in self._journal.submission_of):
                result = await self._result(custom_id, body)
                bill.add_reply(message := self._message(result))
            yield message
        except BaseException as failure:
            self._asked.discard(custom_id)
            if result and (submission := self._journal.submission_of.get(custom_id)):
                self._journal.void(submission, [custom_id])
            if isinstance(failure, Transient):
                failure.retry_after = 0  # the batch was wait enough, and this way the retries share the next one
            raise

    def _name(self, request: Request) -> str:
        # Not by its body: which requests carry cache markers depends on their order, which changes on resuming.
        name, copy = digest(to_json(request)), 0
        while f"{name}-{copy}" in self._asked:
            copy += 1
        self._asked.add(f"{name}-{copy}")
        return f"{name}-{copy}"

    async def _result(self, custom_id: str, body: Json) -> Json:
        if submission := self._journal.submission_of.get(custom_id):
            if submission not in self._results:
                self._results[submission] = self._start(self._pick_up(submission))
            return (await _outcome(self._results[submission])).pop(custom_id, _NEVER_ARRIVED)
        if not self._gathered:
            self._start(self._send_when_quiet())
        sent: asyncio.Future[asyncio.Task[Results]] = asyncio.get_running_loop().create_future()
        self._gathered[custom_id] = to_json({"custom_id": custom_id, "params": body}), sent
        return (await _outcome(await sent)).pop(custom_id, {"type": "missing"})

    def _message(self, result: Json) -> Json:
        if result is _NEVER_ARRIVED:
            raise Transient("an earlier run's batch is gone", free=True)
        if result["type"] == "errored":
            raise failure_of(result.get("error"), self._host)
        if result["type"] == "canceled":
            raise CallFailed("its batch was canceled")
        if result["type"] != "succeeded" or not result["message"].get("stop_reason"):
            raise Transient(f"its batch gave no reply: {result['type']}")
        message: Json = result["message"]
        return message

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        return task

    async def _send_when_quiet(self) -> None:
        count = 0
        while count < len(self._gathered):
            count = len(self._gathered)
            await asyncio.sleep(QUIET_S)
        gathered, self._gathered = self._gathered, {}
        wanted = {custom_id: line for custom_id, (line, sent) in gathered.items() if not sent.cancelled()}
        for requests in split(wanted):
            task = self._start(self._submit(requests))
            for custom_id in requests:
                gathered[custom_id][1].set_result(task)

    async def _submit(self, requests: dict[str, bytes]) -> Results:
        try:
            results, _ = await with_retries(lambda: self._try(requests), retries=self._retries, timeout_s=None)
        except CallFailed as failure:
            raise FatalError(str(Problem("", f"cannot submit a batch: {failure}", "resume later"))) from failure
        except NotFound as failure:
            cause = f"{self._host} has no Message Batches, or has lost a batch: {str(failure).splitlines()[0]}"
            raise FatalError(str(Problem("", cause, "check the base URL, or drop --batch"))) from failure
        return results

    async def _try(self, requests: dict[str, bytes]) -> Results:
        submission = self._journal.intend(list(requests))
        try:
            batch_id = await self._api.create(list(requests.values()))
        except (RateLimited, Unreachable, Rejected, FatalError):  # surely no batch was made
            self._journal.void(submission, submission.ids)
            raise
        except Transient:
            if results := await find_lost(submission, self._api, self._journal):
                return results
            raise
        self._journal.confirm(submission, batch_id)
        return await self._api.results(batch_id)

    async def _pick_up(self, submission: Submission) -> Results:
        if submission.batch_id is None:
            return await find_lost(submission, self._api, self._journal)
        with suppress(NotFound):  # it was deleted, so its requests are submitted anew
            return await self._api.results(submission.batch_id)
        return {}


def split(requests: dict[str, bytes]) -> Iterator[dict[str, bytes]]:
    """The requests, in as few batches as the API's limits allow."""
    batch: dict[str, bytes] = {}
    size = 0
    for custom_id, line in requests.items():
        if batch and (len(batch) == MOST_REQUESTS or size + len(line) > MOST_BYTES):
            yield batch
            batch, size = {}, 0
        batch[custom_id] = line
        size += len(line) + 1
    if batch:
        yield batch


async def _outcome(task: asyncio.Task[Results]) -> Results:
    """Many calls wait for one batch, and cancelling one must not stop it. With asyncio.shield that is quadratic."""
    if not task.done():
        done = asyncio.Event()
        task.add_done_callback(lambda _: done.set())
        await done.wait()
    return task.result()
