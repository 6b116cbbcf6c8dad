"""One trial: from a case to a transcript, then from the transcript to a result. An `Executor` does both halves."""

import asyncio
import copy
import sys
import tempfile
from asyncio import CancelledError
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from evalrunner.apps import APPS, AppContext, Exchange, SimulatedUser, Task, converse
from evalrunner.cases import check_attachment, to_anthropic
from evalrunner.config import Eval
from evalrunner.errors import AppCrashed, AppError, FatalError, cut_short
from evalrunner.graders import GraderContext, Graders, combine
from evalrunner.llm import Gateway, with_deadline
from evalrunner.process import ProcessError, Workers, WorkspaceSpec, import_roots, open_workspace, shortened
from evalrunner.records import TRUNCATED, Case, Grade, Json, Key, Status, Transcript, Trial, Variant, total
from evalrunner.running.folder import REPORTS
from evalrunner.store import digest, keep_attachment
from evalrunner.templates import TemplateError

LARGEST_TRACE = 16 * 2**20
BATCH_DEADLINE_S = 7 * 24 * 3600  # a batch may take a day, and an expired call is sent again


class Answerer:
    def __init__(self, variants: Sequence[Variant], context: AppContext, private: frozenset[Path]) -> None:
        self.context, self.private, settings = context, private, context.settings
        self.apps = {variant.id: APPS[variant.app["type"]](variant, context) for variant in variants}
        self.user = SimulatedUser(settings["user"], context.llm) if "user" in settings else None
        self.deadline_s = BATCH_DEADLINE_S if context.llm.batching else settings["limits"]["deadline_s"]
        self._blocks: dict[str, Json] = {}

    def workspace_spec(self, case: Case) -> WorkspaceSpec | None:
        return WorkspaceSpec.of(
            self.context.settings.get("workspace"), case.workspace, self.context.folder, self.private
        )

    async def answer(self, key: Key, case: Case, request: str, save: Callable[[Transcript], None]) -> Transcript:
        task, exchange = self._task(key, case, request), self._exchange(case)
        kept: Json = {}
        try:
            if case.workspace or "workspace" in self.context.settings or self.context.settings["harness"]:
                await self._converse_with_files(key, case, task, exchange, kept)
            else:
                await self._converse(key, task, exchange)
        except (AppError, ProcessError) as error:
            kept |= {"error": str(error), "crashed": isinstance(error, AppCrashed)}
        except (FatalError, CancelledError) as stop:
            if exchange.user_cost_usd or any(step.cost_usd for step in exchange.steps):
                save(_transcript(key, request, exchange, {"error": cut_short(stop)}))
            raise
        return _transcript(key, request, exchange, kept)

    async def _converse(self, key: Key, task: Task, exchange: Exchange) -> None:
        try:
            await with_deadline(self.deadline_s, converse(self.apps[key[0]], task, exchange, self.user))
        except TimeoutError as error:
            raise AppError(f"the trial was still running after {self.deadline_s:g} s (limits.deadline_s)") from error
        except TemplateError as error:
            raise AppError(f"a template failed: {error}") from error

    async def _converse_with_files(self, key: Key, case: Case, task: Task, exchange: Exchange, kept: Json) -> None:
        async with AsyncExitStack() as stack:
            if spec := self.workspace_spec(case):
                task.workspace = await stack.enter_async_context(open_workspace(spec))
            if self.context.settings["harness"]:
                task.trace = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "events.jsonl"
            try:
                await self._converse(key, task, exchange)
            finally:
                if task.trace:  # the log of a harness that crashed is evidence too
                    kept["events"] = _read_trace(task.trace)
            if task.workspace:
                kept["changes"] = await task.workspace.changes()

    def _task(self, key: Key, case: Case, request: str) -> Task:
        task = Task(
            digest([key, request]) if self.context.llm.batching else "", case.input, case.vars, key[2], case.turns
        )
        if case.attachments:
            task.files = [self.context.folder / path for path in case.attachments]
            task.attachments = self.keep_attachments(case)
        return task

    def keep_attachments(self, case: Case) -> list[Json]:
        """Copy them into the run's folder, and return the content blocks that stand for them."""
        return [self._block(self.context.folder / path) for path in case.attachments]

    def _block(self, path: Path) -> Json:
        if str(path) not in self._blocks:
            self._blocks[str(path)] = keep_attachment(path, check_attachment(path), self.context.run_folder)
        return self._blocks[str(path)]

    def _exchange(self, case: Case) -> Exchange:
        state = self.context.settings.get("state") if case.state is None else case.state
        return Exchange(state=copy.deepcopy(state))


def _read_trace(path: Path) -> list[str]:
    if path.is_symlink() or not path.is_file():  # a sandboxed app could point a link at our files
        return []
    if path.stat().st_size > LARGEST_TRACE:
        raise AppError(f"the harness log is larger than {LARGEST_TRACE >> 20} MB")
    # An undecodable byte becomes \xNN, which is not JSON, so its line counts as invalid.
    return [line.decode("utf-8-sig", errors="backslashreplace") for line in path.read_bytes().splitlines()]


def _transcript(key: Key, request: str, exchange: Exchange, kept: Json) -> Transcript:
    steps = exchange.steps
    savings = [step.cache_saving_usd for step in steps if step.cache_saving_usd is not None]
    return Transcript(
        variant=key[0],
        case_id=key[1],
        repeat=key[2],
        request=request,
        output=exchange.output,
        whole_output=exchange.whole_output,
        messages=to_anthropic(exchange.messages),
        messages_reported=exchange.messages_reported,
        usage=exchange.usage,
        cost_usd=total(step.cost_usd for step in steps) if steps else None,
        model=next((step.model for step in reversed(steps) if step.model), None),
        stop_reason=exchange.stop_reason,
        refusal_category=steps[-1].refusal_category if steps else None,
        latency_s=total(step.latency_s for step in steps) if steps else None,
        attempts=1 + sum(step.attempts - 1 for step in steps),
        cache_saving_usd=sum(savings) if savings else None,
        user_cost_usd=exchange.user_cost_usd,
        state=exchange.state,
        log=shortened(exchange.log) if exchange.log else None,
        **kept,
    )


@dataclass(frozen=True)
class GradingJob:
    case: Case
    transcript: Transcript
    earlier: Trial | None  # the result of an earlier try at grading this transcript
    twice: bool  # whether it is in the sample that gets a second opinion

    @property
    def kept(self) -> list[Grade]:
        """The grades from the earlier try that are still good."""
        return [grade for grade in self.earlier.grades if grade.error is None] if self.earlier else []


def instant_result(graders: Graders, case: Case, transcript: Transcript) -> Trial | None:
    """The result, if it takes no waiting."""
    if transcript.crashed:
        return _trial(transcript, "graded", score=0.0, passed=False, crashed=True, error=transcript.error)
    if transcript.error is not None:
        return errored(transcript)
    if transcript.stop_reason in TRUNCATED:
        return _trial(transcript, "truncated", error=f"the answer was cut off ({transcript.stop_reason})")
    if graders.is_instant(case):
        return _graded(transcript, graders.grade_now(case, transcript))
    return None


def errored(transcript: Transcript) -> Trial:
    return _trial(transcript, "errored", error=transcript.error)


def ungraded(job: GradingJob, error: str) -> Trial:
    """The result of a trial whose grading failed."""
    return _result(job, job.kept, [], [], error)


async def grade(graders: Graders, job: GradingJob, save: Callable[[Trial], None]) -> Trial:
    bought: list[Grade] = []
    second: list[Grade] = []
    try:
        first = graders.grade(job.case, job.transcript, job.kept, bought)
        if job.twice and not (job.earlier and job.earlier.second_grades):
            grades = await _beside(first, graders.grade_again(job.case, job.transcript, second))
        else:
            grades = await first
    except (FatalError, asyncio.CancelledError) as stop:
        if isinstance(stop, FatalError) or any(grade.cost_usd for grade in bought + second):
            save(_result(job, job.kept + bought, bought, second, cut_short(stop)))
        raise
    return _result(job, grades, bought, second)


async def _beside(first: Awaitable[list[Grade]], second: Awaitable[list[Grade]]) -> list[Grade]:
    """Runs both to the end, since both are paid for. Only `first` can stop the run."""
    grades, again = await asyncio.gather(first, second, return_exceptions=True)
    if isinstance(grades, BaseException):
        raise grades
    if isinstance(again, BaseException) and not isinstance(again, FatalError):
        raise again
    return grades


def _result(
    job: GradingJob, grades: list[Grade], bought: list[Grade], second: list[Grade], error: str | None = None
) -> Trial:
    """`bought` and `second` are new in this try. What an earlier try cost still counts."""
    earlier = job.earlier
    cost = total([earlier.judge_cost_usd if earlier else 0.0, *(grade.cost_usd for grade in bought + second)])
    if error:  # a second opinion that was cut short must be asked for again
        second = [grade for grade in second if grade.error is None]
    return _graded(job.transcript, grades, second or (earlier.second_grades if earlier else ()), cost, error)


def _graded(
    transcript: Transcript,
    grades: Sequence[Grade],
    second: Sequence[Grade] = (),
    cost: float | None = 0.0,
    error: str | None = None,
) -> Trial:
    error = error or next((f"{grade.grader}: {grade.error}" for grade in grades if grade.error is not None), None)
    score, passed = (None, None) if error else combine(grades)
    status: Status = "grader_errored" if error else "graded"
    measures = {"score": score, "passed": passed, "judge_cost_usd": cost}
    return _trial(transcript, status, grades=tuple(grades), second_grades=tuple(second), error=error, **measures)


def _trial(transcript: Transcript, status: Status, **verdict: Any) -> Trial:
    return Trial(
        transcript.variant,
        transcript.case_id,
        transcript.repeat,
        status,
        model=transcript.model and sys.intern(transcript.model),  # every trial of a run is held in memory
        stop_reason=transcript.stop_reason and sys.intern(transcript.stop_reason),
        usage=transcript.usage,
        latency_s=transcript.latency_s,
        attempts=transcript.attempts,
        cost_usd=transcript.cost_usd,
        user_cost_usd=transcript.user_cost_usd,
        cache_saving_usd=transcript.cache_saving_usd,
        reused=transcript.reused,
        **verdict,
    )


@dataclass(frozen=True)
class Options:
    reuse: Path | None = None
    regrade: Path | None = None  # take every answer from this run, and call no app
    allow_changes: bool = False
    retry_crashed: bool = False
    batch: bool = False  # send single-turn calls through Message Batches
    extra_env: Mapping[str, str] = field(default_factory=dict)  # for the user's processes
    private: frozenset[Path] = frozenset()  # more paths that a sandbox must hide
    ray: str | None = None  # a cluster's address
    copy: Path | None = None  # the eval is inside this copy of its project, which is what a cluster gets


class Executor(Protocol):
    """Does the two slow halves of a trial, on this machine or on a cluster.

    If a FatalError or Ctrl-C stops either half after something was billed, it first gives `save` the unfinished row.
    """

    async def answer(self, key: Key, case: Case, request: str, save: Callable[[Transcript], None]) -> Transcript: ...

    async def grade(self, job: GradingJob, save: Callable[[Trial], None]) -> Trial: ...


@dataclass(frozen=True)
class LocalExecutor:
    answerer: Answerer
    graders: Graders

    async def answer(self, key: Key, case: Case, request: str, save: Callable[[Transcript], None]) -> Transcript:
        return await self.answerer.answer(key, case, request, save)

    async def grade(self, job: GradingJob, save: Callable[[Trial], None]) -> Trial:
        return await grade(self.graders, job, save)


@asynccontextmanager
async def open_executor(evaluation: Eval, folder: Path, llm: Gateway, options: Options) -> AsyncIterator[LocalExecutor]:
    folder, settings, extra_env = folder.absolute(), evaluation.settings, dict(options.extra_env)
    private = private_paths(evaluation, folder, options)
    async with Workers(extra_env, roots_of(evaluation)) as workers, AsyncExitStack() as resources:
        context = AppContext(evaluation.folder, folder, settings, llm, workers, extra_env, resources)
        answerer = Answerer([] if options.regrade else evaluation.variants, context, private)
        tools = GraderContext(
            evaluation.folder, settings, llm, workers, private, extra_env, folder, evaluation.variants
        )
        yield LocalExecutor(answerer, Graders(tools))


def roots_of(evaluation: Eval) -> Sequence[Path]:
    return import_roots(evaluation.folder) if evaluation.import_roots is None else evaluation.import_roots


def private_paths(evaluation: Eval, folder: Path, options: Options) -> frozenset[Path]:
    """What no sandbox shows and no workspace copies: the answer key, secrets and other trials."""
    runs = [path.absolute() for path in (folder, REPORTS, options.reuse, options.regrade) if path]
    env_files = [evaluation.folder / v.app["env_file"] for v in evaluation.variants if "env_file" in v.app]
    answer_key = {evaluation.folder, evaluation.path, *evaluation.case_files, *evaluation.grader_files}
    return options.private | answer_key | {*runs, *env_files}
