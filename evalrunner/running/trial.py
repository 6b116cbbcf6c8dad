"""One trial: from a case to a transcript, then from its grades to a result. An `Executor` does the slow parts."""

import copy
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from evalrunner.analysis.spending import shares_of
from evalrunner.apps import Exchange, SimulatedUser, Task, converse, options_of, read_recording
from evalrunner.apps.tracing import rebuild
from evalrunner.cases import check_attachment, to_anthropic
from evalrunner.config import Eval
from evalrunner.context import RunContext
from evalrunner.errors import AppCrashed, AppError
from evalrunner.graders.grading import Graders, Grading, combine, second_opinion, why_unscored
from evalrunner.llm import Account, Caller, Gateway, Payments
from evalrunner.process import ProcessError, Spares, Workers, open_workspace, shortened
from evalrunner.records import TRUNCATED, Case, Grade, Json, Key, Status, Transcript, Trial, Variant, total
from evalrunner.running.files import private_paths, roots_of
from evalrunner.settings import Settings
from evalrunner.store import digest, keep_attachment
from evalrunner.store.files import with_own_text
from evalrunner.templates import TemplateError
from evalrunner.time_limits import Deadline

if TYPE_CHECKING:
    from evalrunner.project.isolation import IsolatedCopy

LARGEST_TRACE = 16 * 2**20
BATCH_DEADLINE_S = 7 * 24 * 3600  # a batch may take a day, and an expired call is sent again


class Executor(Protocol):
    """Does the two slow halves of a trial, on this machine or on a cluster. Their costs go to `account`."""

    async def answer(self, key: Key, case: Case, request: str, account: Account) -> Transcript: ...

    async def grade(self, grading: Grading, account: Account) -> None: ...


class LocalExecutor:
    def __init__(self, context: RunContext, variants: Sequence[Variant], of_app: RunContext | None = None) -> None:
        """`variants` are those that it answers for. `of_app` is for an app in another place than the graders."""
        self.context, settings = context, context.settings
        self.apps = {variant.id: options_of(variant.app).open(variant, of_app or context) for variant in variants}
        self._live = {variant.id for variant in variants if not options_of(variant.app).is_recording}
        self.user = SimulatedUser(settings.user, context.llm) if settings.user and self._live else None
        self.graders = Graders(context)
        self._deadline_s = BATCH_DEADLINE_S if context.llm.batching else settings.limits.deadline_s
        self._blocks: dict[str, Json] = {}

    async def answer(self, key: Key, case: Case, request: str, account: Payments) -> Transcript:
        deadline, kept = Deadline(self._deadline_s), dict[str, Any]()
        task = self._task(key, case, request, Caller(account, "app", deadline=deadline))
        exchange = Exchange(state=copy.deepcopy(self.context.settings.state if case.state is None else case.state))
        has_files = self.context.settings.harness or self.context.has_workspace(case)
        try:
            async with self._with_files(case, task, kept) if has_files else nullcontext():
                with deadline:
                    if key[0] in self._live:
                        await converse(self.apps[key[0]], task, exchange, self.user)
                    else:
                        await read_recording(self.apps[key[0]], task, exchange)
        except TimeoutError:
            kept["error"] = f"the trial was still running after {self._deadline_s:g} s (limits.deadline_s)"
        except TemplateError as error:
            kept["error"] = f"a template failed: {error}"
        except (AppError, ProcessError) as error:
            kept |= {"error": str(error), "crashed": isinstance(error, AppCrashed)}
        return _transcript(key, request, exchange, kept)

    async def grade(self, grading: Grading, account: Payments) -> None:
        await self.graders.grade(grading, account)

    @asynccontextmanager
    async def _with_files(self, case: Case, task: Task, kept: Json) -> AsyncIterator[None]:
        """Gives the task its workspace and its harness log, and afterwards puts what they hold in `kept`."""
        async with AsyncExitStack() as stack:
            if spec := self.context.workspace_of(case):
                task.workspace = await stack.enter_async_context(open_workspace(spec))
            if self.context.settings.harness:
                task.trace = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "events.jsonl"
            try:
                yield
            finally:
                if task.trace:  # the log of a harness that crashed is evidence too
                    kept["events"] = _read_trace(task.trace)
            if task.workspace:
                kept["changes"] = await task.workspace.changes()

    def _task(self, key: Key, case: Case, request: str, caller: Caller) -> Task:
        name = digest([key, request]) if self.context.llm.batching else ""
        task = Task(name, with_own_text(case.input), with_own_text(case.vars), key[2], caller, case.turns)
        task.answer_columns = self.context.settings.answer_columns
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
    calls, rebuilt = rebuild(exchange.traced) if exchange.traced else (exchange.own_calls, None)
    traced = None if exchange.messages_reported else rebuilt
    return Transcript(
        variant=key[0],
        case_id=key[1],
        repeat=key[2],
        request=request,
        output=exchange.output,
        whole_output=exchange.whole_output,
        messages=traced or to_anthropic(exchange.messages, with_agents=True),
        messages_reported=exchange.messages_reported or bool(rebuilt),
        steps=calls,
        may_cost_more=any(turn.may_cost_more for turn in exchange.traced),
        usage=exchange.usage,
        model=next((step.model for step in reversed(steps) if step.model), None),
        stop_reason=exchange.stop_reason,
        refusal_category=steps[-1].refusal_category if steps else None,
        latency_s=total(step.latency_s for step in steps) if steps else None,
        attempts=1 + sum(step.attempts - 1 for step in steps),
        cache_saving_usd=sum(savings) if savings else None,
        state=exchange.state,
        log=shortened(exchange.log) if exchange.log else None,
        **kept,
    )


def instant_result(graders: Graders, case: Case, transcript: Transcript) -> Trial | None:
    """The result, if it takes no waiting."""
    if transcript.crashed:
        return _trial(transcript, "graded", score=0.0, passed=False, crashed=True, error=transcript.error)
    if transcript.error is not None:
        return errored(transcript)
    if transcript.stop_reason in TRUNCATED:
        return _trial(transcript, "truncated", error=f"the answer was cut off ({transcript.stop_reason})")
    if graders.is_instant(case):
        return graded(transcript, graders.grade_now(case, transcript))
    return None


def errored(transcript: Transcript) -> Trial:
    return _trial(transcript, "errored", error=transcript.error)


def result_of(grading: Grading, account: Account) -> Trial:
    """With the costs of every try."""

    def priced(grade: Grade, payer: str) -> Grade:
        return replace(grade, cost_usd=account.cost("judge", payer, otherwise=grade.cost_usd))

    grades = [priced(grade, name) for name, grade in grading.grades.items()]
    second = [priced(grade, second_opinion(name)) for name, grade in grading.second.items()]
    return graded(grading.transcript, grades, second, account.cost("judge"), grading.error)


def graded(
    transcript: Transcript,
    grades: Sequence[Grade],
    second: Sequence[Grade] = (),
    cost: float | None = 0.0,
    error: str | None = None,
) -> Trial:
    score, passed = (None, None) if error else combine(grades)
    if score is None:
        error = error or why_unscored(grades)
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
        shares=shares_of(transcript.steps, transcript.latency_s),
        may_cost_more=transcript.may_cost_more,
        **verdict,
    )


@dataclass(frozen=True)
class Options:
    reuse: Path | None = None
    earlier: Sequence[Path] = ()  # more runs to reuse, the best first. With any, judges' calls are replayed too
    replay: Path | None = None  # like `reuse`, but the app always runs, and only its unchanged calls are taken
    against: str | None = None  # a git ref, whose app runs too
    regrade: Path | None = None  # take every answer from this run, and call no app
    allow_changes: bool = False
    retry_crashed: bool = False
    batch: bool = False  # send single-turn calls through Message Batches
    extra_env: Mapping[str, str] = field(default_factory=dict)  # for the user's processes
    private: frozenset[Path] = frozenset()  # more paths that a sandbox must hide
    ray: str | None = None  # a cluster's address
    isolated: "IsolatedCopy | None" = None  # the eval is inside this copy of its project, which a cluster gets
    spares: Spares | None = None  # Python workers that were started ahead

    @property
    def reused(self) -> list[Path]:
        return [*([self.reuse] if self.reuse else []), *self.earlier]


def _with_workspace_of(app_side: Eval, settings: Settings) -> Settings:
    """The files that every trial starts with are part of the app, so they come from its folder."""
    if not (workspace := settings.workspace):
        return settings
    files = {name: str(app_side.folder / path) for name, path in workspace.files.items()}
    source = workspace.source and str(app_side.folder / workspace.source)
    return settings.derive(workspace=workspace.derive(source=source, files=files))


@asynccontextmanager
async def open_executor(
    evaluation: Eval, folder: Path, llm: Gateway, options: Options, only_graded: Sequence[Variant] = ()
) -> AsyncIterator[LocalExecutor]:
    """`only_graded` are further variants, whose answers come from another machine."""
    folder, extra_env = folder.absolute(), dict(options.extra_env)
    extra_env |= options.isolated.environment if options.isolated else {}
    own_env = {} if evaluation.app_side else extra_env
    async with Workers(own_env, roots_of(evaluation), options.spares) as workers, AsyncExitStack() as resources:
        context = RunContext(
            folder=evaluation.folder,
            run_folder=folder,
            settings=evaluation.settings,
            variants=[*evaluation.variants, *only_graded],
            llm=llm,
            workers=workers,
            extra_env=own_env,
            private=options.private | private_paths(evaluation, folder, *options.reused, options.regrade),
            resources=resources,
        )
        if not (side := evaluation.app_side):
            yield LocalExecutor(context, [] if options.regrade else evaluation.variants)
            return
        private = context.private | private_paths(side)
        context = replace(context, settings=_with_workspace_of(side, context.settings), private=private)
        its_workers = await resources.enter_async_context(Workers(extra_env, roots_of(side)))
        of_app = replace(context, folder=side.folder, settings=side.settings, workers=its_workers, extra_env=extra_env)
        yield LocalExecutor(context, evaluation.variants, of_app)
