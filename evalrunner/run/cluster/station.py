"""What runs on a node: a Bench over a copy of the project, at the end of a Line."""

import asyncio
import queue
import tempfile
import threading
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.process import reaper
from evalrunner.records import Case, Key, Transcript, Trial
from evalrunner.run.bench import open_bench
from evalrunner.run.cluster.line import Line, Message
from evalrunner.run.cluster.mirror import Mirror
from evalrunner.run.cluster.order import Order
from evalrunner.run.cluster.relay import TICKET, RelayedGateway
from evalrunner.run.cluster.shipment import Parcel, real
from evalrunner.run.preflight import preflight
from evalrunner.store import SECRETS


class Station:
    """Lasts as long as the driver, and serves one run at a time. Ray calls its methods, from threads of its own."""

    def __init__(self) -> None:
        self._folder = real(tempfile.mkdtemp(prefix="evalrunner-"))
        reaper.watch(str(self._folder))  # removed however this process ends
        self._mirror = Mirror(self._folder / "copy")
        asyncio.set_event_loop_policy(None)  # Ray may have put in uvloop's, and trials should run as they do locally
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def greet(self) -> None:
        """Comes first, since a node without evalrunner could not even read the arguments of `open`."""

    def open(self, order: Order, parcel: Parcel) -> None:
        self._outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._shift = _Shift(self._mirror, self._outbox)
        try:
            self._mirror.unpack(parcel)
        except OSError as error:
            raise InputError(Problem("", f"cannot write the project's files: {error}")) from error
        asyncio.run_coroutine_threadsafe(self._shift.open(order, self._folder / "run"), self._loop).result()

    def deliver(self, messages: list[Message]) -> None:
        self._loop.call_soon_threadsafe(self._shift.line.receive, messages)

    def collect(self) -> list[Message]:
        """Waits until there is something for the driver, or the run is closed."""
        outbox = self._outbox
        messages = [outbox.get()]
        while not outbox.empty():
            messages.append(outbox.get())
        return list(filter(None, messages))

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._shift.close(), self._loop).result()
        self._outbox.put(None)


class _Shift:
    """One run. The driver calls `answer` and `grade` over the line."""

    def __init__(self, mirror: Mirror, outbox: queue.SimpleQueue[Message | None]) -> None:
        self.line = Line(self, outbox.put)
        self._mirror, self._resources = mirror, AsyncExitStack()

    async def open(self, order: Order, run_folder: Path) -> None:
        evaluation, options = order.settle_in(self._mirror)
        llm = RelayedGateway(self.line, order.budget_usd, order.batching)
        SECRETS.clear()
        try:
            self._bench = await self._resources.enter_async_context(open_bench(evaluation, run_folder, llm, options))
            await preflight(evaluation, self._bench)
        except InputError as error:
            texts = ((problem.place, problem.cause, problem.fix) for problem in error.problems)
            raise InputError(*(Problem(*map(self._mirror.in_users_terms, parts)) for parts in texts)) from error
        SECRETS.spare(lambda: repr([evaluation.settings, evaluation.cases]))

    async def close(self) -> None:
        await self.line.cut(FatalError("the run is over"))
        await self._resources.aclose()

    async def answer(self, ticket: int, key: Key, case: Case, request: str) -> Transcript:
        TICKET.set(ticket)
        transcript = await self._bench.answer(key, case, request)
        return replace(transcript, error=transcript.error and self._mirror.in_users_terms(transcript.error))

    async def grade(self, ticket: int, case: Case, transcript: Transcript, earlier: Trial | None, twice: bool) -> Trial:
        TICKET.set(ticket)
        self._bench.answerer.keep_attachments(case)  # for a judge: the answer may be another node's
        return await self._bench.grade(case, transcript, earlier, twice)
