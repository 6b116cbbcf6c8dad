"""Gathers calls into Message Batches, at half the price.

A submission is journalled before it is sent, so that a killed run pays for nothing twice. Reading a batch is retried
freely. Creating one is never retried blindly, since the API has no idempotency key.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from evalrunner.errors import FatalError, Problem
from evalrunner.llm.bill import Bill
from evalrunner.llm.calls import CallFailed
from evalrunner.llm.connection import Connection, to_json
from evalrunner.llm.failures import (
    Filtered,
    NotFound,
    RateLimited,
    Rejected,
    Transient,
    Unreachable,
    failure_of,
    with_retries,
    within,
)
from evalrunner.llm.models import USUAL_MAX_TOKENS
from evalrunner.llm.waits import waiting_for
from evalrunner.records import Json
from evalrunner.store import Journal, digest, read_lines
from evalrunner.store.files import writing

T = TypeVar("T")
Results = dict[str, Json]  # by custom_id

ROUTE = "/v1/messages/batches"
FIRST_POLL_S = 0.2
SLOWEST_POLL_S = 60.0
TRANSFER_TIMEOUT_S = 900.0
RETRIES = 10


class BatchApi:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def create(self, requests: list[Json]) -> str:
        content = to_json({"requests": requests})
        batch = await within(TRANSFER_TIMEOUT_S, self._connection.call(ROUTE, content))
        if "id" not in batch:
            raise Transient("the reply names no batch")
        return str(batch["id"])

    async def results(self, batch_id: str) -> Results:
        """Each request's result, once the batch has ended."""
        with waiting_for("for a batch", "most end within an hour. You can stop now, and resume later"):
            for wait_s in polls():
                batch = await self._get(f"{ROUTE}/{quote(batch_id, safe='')}")
                if batch["processing_status"] == "ended":
                    break
                await asyncio.sleep(wait_s)
        if batch.get("archived_at"):  # its results are no longer kept
            return {}
        lines = await _retried(lambda: self._connection.json_lines(f"{ROUTE}/{quote(batch_id, safe='')}/results"))
        return {line["custom_id"]: line["result"] for line in lines}

    async def created_since(self, moment: float) -> list[Json]:
        """The workspace's batches from `moment` on, newest first."""
        batches: list[Json] = []
        while True:
            after = f"&after_id={quote(batches[-1]['id'], safe='')}" if batches else ""
            page = await self._get(f"{ROUTE}?limit=100{after}")
            recent = [batch for batch in page["data"] if _created_at(batch) >= moment]
            batches += recent
            if not recent or len(recent) < len(page["data"]) or not page.get("has_more"):
                return batches

    async def _get(self, path: str) -> Json:
        return await _retried(lambda: self._connection.call(path))


def polls() -> Iterator[float]:
    wait_s = FIRST_POLL_S
    while True:
        yield wait_s
        wait_s = min(wait_s * 1.5, SLOWEST_POLL_S)


def _created_at(batch: Json) -> float:
    return datetime.fromisoformat(batch["created_at"]).timestamp()


async def _retried(ask: Callable[[], Awaitable[T]]) -> T:
    try:
        answer, _ = await with_retries(ask, retries=RETRIES, timeout_s=TRANSFER_TIMEOUT_S)
    except CallFailed as failure:
        fix = "resume, which picks up the same batches"
        raise FatalError(str(Problem("", f"cannot check on a batch: {failure}", fix))) from failure
    return answer


@dataclass(eq=False)
class Submission:
    number: int
    at: float
    ids: Sequence[str]
    limits: dict[str, int]
    batch_id: str | None = None  # None: the API may or may not have made a batch of it


@dataclass(frozen=True)
class JournalLine:
    """A line of the journal: an intent (`at` and `ids`), its batch, or requests that may be submitted anew."""

    number: int
    at: float | None = None
    ids: Sequence[str] = ()
    batch_id: str | None = None
    void: Sequence[str] = ()
    limits: dict[str, int] = field(default_factory=dict)  # of the `ids` whose max_tokens a budget lowered


class BatchJournal:
    def __init__(self, path: Path) -> None:
        self.submission_of: dict[str, Submission] = {}  # by custom_id
        self._submissions: dict[int, Submission] = {}
        for _, entry in read_lines(path, JournalLine):
            self._apply(entry)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        self._journal = Journal(path)

    def close(self) -> None:
        self._journal.close()

    def batch_ids(self) -> set[str | None]:
        return {submission.batch_id for submission in self._submissions.values()}

    def intend(self, ids: Sequence[str], limits: dict[str, int]) -> Submission:
        number = max(self._submissions, default=0) + 1
        self._record(JournalLine(number, at=time.time(), ids=ids, limits=limits))
        return self._submissions[number]

    def confirm(self, submission: Submission, batch_id: str) -> None:
        self._record(JournalLine(submission.number, batch_id=batch_id))

    def void(self, submission: Submission, ids: Sequence[str]) -> None:
        """These requests gave no usable reply, so they may be submitted again."""
        self._record(JournalLine(submission.number, void=ids))

    def _record(self, entry: JournalLine) -> None:
        self._journal.append(entry)
        self._apply(entry)

    def _apply(self, entry: JournalLine) -> None:
        if entry.at is not None:
            self._submissions[entry.number] = Submission(entry.number, entry.at, entry.ids, entry.limits)
        if submission := self._submissions.get(entry.number):
            submission.batch_id = entry.batch_id or submission.batch_id
            self.submission_of |= dict.fromkeys(entry.ids, submission)
            for custom_id in entry.void:
                if self.submission_of.get(custom_id) is submission:
                    del self.submission_of[custom_id]


CLOCK_SKEW_S = 3600.0
LOOKS_S = (0.0, 1.0, 3.0)  # a new batch may take a moment to be listed


async def find_lost(submission: Submission, api: BatchApi, journal: BatchJournal) -> Results:
    """The submission's results, or none if it never arrived. Either finding goes into the journal."""
    others = journal.batch_ids()
    for wait_s in LOOKS_S:
        await asyncio.sleep(wait_s)
        if found := await _look(submission, api, others):
            journal.confirm(submission, found[0])
            return found[1]
    journal.void(submission, submission.ids)
    return {}


async def _look(submission: Submission, api: BatchApi, others: set[str | None]) -> tuple[str, Results] | None:
    """A listed batch shows only its size and age. Whether it is ours is known from its results, once it has ended."""
    waits = polls()
    while True:
        pending = False
        for batch in await api.created_since(submission.at - CLOCK_SKEW_S):
            if batch["id"] in others or sum(batch["request_counts"].values()) != len(submission.ids):
                continue
            if batch["processing_status"] != "ended":
                pending = True
            elif (results := await api.results(batch["id"])).keys() == set(submission.ids):
                return batch["id"], results
            else:
                others.add(batch["id"])
        if not pending:
            return None
        await asyncio.sleep(next(waits))


MOST_REQUESTS = 100_000
MOST_BYTES = 64_000_000  # the API takes 256 MB, but a batch is in memory while it is sent
QUIET_S = 0.25  # a batch is sent when no call has joined it for this long
# These, in this order, must stay as they are, or a batch that an earlier version submitted is paid for again.
_NAMED_BY = (
    *("endpoint", "model", "messages", "system", "effort", "max_tokens"),
    *("tools", "schema", "params", "cache", "batch_id"),
)
_NEVER_ARRIVED = {"type": "never arrived"}


class Batches:
    """One endpoint's batches. A request is named by its content, so a resumed run finds it in the journal."""

    def __init__(self, connection: Connection, journal: Path, retries: int) -> None:
        self._host = connection.host
        self._api = BatchApi(connection)
        self._journal = BatchJournal(journal)
        self._retries = retries
        self._asked: set[str] = set()
        self._limits: dict[str, int] = {}  # the max_tokens that a budget lowered
        self._gathered: dict[str, tuple[Json, asyncio.Future[asyncio.Task[Results]]]] = {}
        self._results: dict[Submission, asyncio.Task[Results]] = {}
        self._sending = asyncio.Lock()  # one batch at a time is in memory
        self._tasks: set[asyncio.Task[Any]] = set()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._journal.close()

    @asynccontextmanager
    async def reply(self, body_for: Callable[[Bill], Json], bill: Bill) -> AsyncIterator[Json]:
        """The reply to one request. A failed one, or one that the block finds unusable, is never replayed."""
        custom_id, result = self._name(bill), None
        try:
            submitted = self._journal.submission_of.get(custom_id)
            await bill.reserve(owed=submitted is not None)
            if submitted:
                bill.max_tokens = submitted.limits.get(custom_id, bill.max_tokens)
            elif bill.is_lowered:
                self._limits[custom_id] = bill.max_tokens
            try:
                result = await self._result(custom_id, body_for(bill))
                bill.add_reply(message := self._message(result))
            finally:
                self._limits.pop(custom_id, None)
                bill.release()
            if submitted and bill.has_default_limit and bill.usage and bill.usage.output_tokens == USUAL_MAX_TOKENS:
                # A request with that limit has the same name. If it cut off the reply, ours may not.
                bill.max_tokens = min(bill.max_tokens, USUAL_MAX_TOKENS)
            yield message
        except BaseException as failure:
            self._asked.discard(custom_id)
            if result and (submission := self._journal.submission_of.get(custom_id)):
                self._journal.void(submission, [custom_id])
            if isinstance(failure, Transient):
                failure.retry_after = 0  # the call has waited long enough, and this way the retries share a batch
            raise

    def _name(self, bill: Bill) -> str:
        # Not by its body: which requests carry cache markers depends on their order, which changes on resuming.
        asked = {name: getattr(bill.request, name) for name in _NAMED_BY}
        if bill.has_default_limit:
            asked["max_tokens"] = USUAL_MAX_TOKENS
        name, copy = digest(to_json(asked)), 0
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
        self._gathered[custom_id] = {"custom_id": custom_id, "params": body}, sent
        return (await _outcome(await sent)).pop(custom_id, {"type": "missing"})

    def _message(self, result: Json) -> Json:
        if result is _NEVER_ARRIVED:
            raise Transient("an earlier run's batch is gone", free=True)
        if result["type"] == "errored":
            if isinstance(failure := failure_of(result.get("error"), self._host), Filtered):
                return failure.as_refusal()
            raise failure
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

    async def _submit(self, requests: dict[str, Json]) -> Results:
        try:
            results, _ = await with_retries(lambda: self._try(requests), retries=self._retries, timeout_s=None)
        except CallFailed as failure:
            raise FatalError(str(Problem("", f"cannot submit a batch: {failure}", "resume later"))) from failure
        except NotFound as failure:
            cause = f"{self._host} has no Message Batches, or has lost a batch: {str(failure).splitlines()[0]}"
            raise FatalError(str(Problem("", cause, "check the base URL, or drop --batch"))) from failure
        return results

    async def _try(self, requests: dict[str, Json]) -> Results:
        limits = {id_: n for id_, n in self._limits.items() if id_ in requests}
        try:
            async with self._sending:
                submission = self._journal.intend(list(requests), limits)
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


def split(requests: dict[str, Json]) -> Iterator[dict[str, Json]]:
    """The requests, in as few batches as the API's limits allow."""
    batch: dict[str, Json] = {}
    size = 0
    for custom_id, line in requests.items():
        length = len(to_json(line))
        if batch and (len(batch) == MOST_REQUESTS or size + length > MOST_BYTES):
            yield batch
            batch, size = {}, 0
        batch[custom_id] = line
        size += length + 1
    if batch:
        yield batch


async def _outcome(task: asyncio.Task[Results]) -> Results:
    """Many calls wait for one batch, and cancelling one must not stop it. With asyncio.shield that is quadratic."""
    if not task.done():
        done = asyncio.Event()
        task.add_done_callback(lambda _: done.set())
        await done.wait()
    return task.result()
