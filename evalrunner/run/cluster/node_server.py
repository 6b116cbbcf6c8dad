"""What runs on a node: a LocalExecutor over a copy of the project, which the driver calls through a Channel."""

import asyncio
import queue
import tempfile
import threading
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.process import reaper
from evalrunner.records import Case, Key, Transcript, Trial
from evalrunner.run.cluster.channel import Channel, Message
from evalrunner.run.cluster.listing import real
from evalrunner.run.cluster.model_calls import TRY_ID, RemoteGateway
from evalrunner.run.cluster.project_copy import ProjectCopy, Update
from evalrunner.run.cluster.run_spec import RunSpec
from evalrunner.run.executor import open_executor
from evalrunner.run.grading import GradingJob
from evalrunner.run.preflight import preflight
from evalrunner.store import SECRETS

Row = TypeVar("Row", Transcript, Trial)


class NodeServer:
    """Lasts as long as the driver, and serves one run at a time. Ray calls its methods, from threads of its own."""

    def __init__(self) -> None:
        self._folder = real(tempfile.mkdtemp(prefix="evalrunner-"))
        reaper.watch(str(self._folder))  # removed however this process ends
        self._copy = ProjectCopy(self._folder / "copy")
        asyncio.set_event_loop_policy(None)  # Ray may have put in uvloop's, and trials should run as they do locally
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def ping(self) -> None:
        """Comes first, since a node without evalrunner could not even read the arguments of `open`."""

    def open(self, spec: RunSpec, update: Update) -> None:
        self._outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._run = _NodeRun(self._copy, self._outbox)
        try:
            self._copy.apply(update)
        except OSError as error:
            raise InputError(Problem("", f"cannot write the project's files: {error}")) from error
        asyncio.run_coroutine_threadsafe(self._run.open(spec, self._folder / "run"), self._loop).result()

    def deliver(self, messages: list[Message]) -> None:
        self._loop.call_soon_threadsafe(self._run.channel.receive, messages)

    def collect(self) -> list[Message]:
        """Waits until there is something for the driver, or the run is closed."""
        outbox = self._outbox
        messages = [outbox.get()]
        while not outbox.empty():
            messages.append(outbox.get())
        return list(filter(None, messages))

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._run.close(), self._loop).result()
        self._outbox.put(None)


class _NodeRun:
    """One run. The driver calls `answer` and `grade` over the channel."""

    def __init__(self, copy: ProjectCopy, outbox: queue.SimpleQueue[Message | None]) -> None:
        self.channel = Channel(self, outbox.put)
        self._copy, self._resources = copy, AsyncExitStack()

    async def open(self, spec: RunSpec, run_folder: Path) -> None:
        evaluation, options = spec.set_up_in(self._copy)
        llm = RemoteGateway(self.channel, spec.budget_usd, spec.batching)
        SECRETS.clear()
        try:
            self._local = await self._resources.enter_async_context(open_executor(evaluation, run_folder, llm, options))
            await preflight(evaluation, self._local)
        except InputError as error:
            texts = ((problem.place, problem.cause, problem.fix) for problem in error.problems)
            raise InputError(*(Problem(*map(self._copy.in_users_terms, parts)) for parts in texts)) from error
        SECRETS.spare(lambda: repr([evaluation.settings, evaluation.cases]))

    async def close(self) -> None:
        await self.channel.close(FatalError("the run is over"))
        await self._resources.aclose()

    async def answer(self, try_id: int, key: Key, case: Case, request: str) -> tuple[Transcript, FatalError | None]:
        TRY_ID.set(try_id)
        transcript, stop = await _row_and_stop(partial(self._local.answer, key, case, request))
        error, log = (text and self._copy.in_users_terms(text) for text in (transcript.error, transcript.log))
        return replace(transcript, error=error, log=log), stop

    async def grade(self, try_id: int, job: GradingJob) -> tuple[Trial, FatalError | None]:
        TRY_ID.set(try_id)
        self._local.answerer.keep_attachments(job.case)  # for a judge: the answer may be another node's
        return await _row_and_stop(partial(self._local.grade, job))


async def _row_and_stop(work: Callable[[Callable[[Row], None]], Awaitable[Row]]) -> tuple[Row, FatalError | None]:
    """Only the driver can save an unfinished row, so it goes there with the error that stopped it."""
    unfinished: list[Row] = []
    try:
        return await work(unfinished.append), None
    except FatalError as stop:
        if not unfinished:
            raise
        return unfinished[0], stop
