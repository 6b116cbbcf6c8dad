"""Runs from start to end, alone or together with one pace and one budget, and the `Listener` that follows them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from evalrunner.config import Eval
from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.event_loop import run_to_end
from evalrunner.llm import Budget, Gateway, Pace, holds_batches
from evalrunner.records import Trial
from evalrunner.running.opening import open_runner
from evalrunner.running.preflight import refuse_bad_baseline
from evalrunner.running.reuse import Reusable
from evalrunner.running.runner import Runner
from evalrunner.running.trial import Options
from evalrunner.store import SECRETS, StoredRun
from evalrunner.store.calls import charged_in
from evalrunner.wording import count

if TYPE_CHECKING:
    from evalrunner.running.against import RefSide

MOST_AT_ONCE = 8  # evals. Each has its own processes and open files


class Listener:
    """Follows a run or a climb. This one only keeps the messages. The command line's prints them, and can ask."""

    at_terminal = False

    def __init__(self) -> None:
        self.messages: list[str] = []

    def say(self, message: str) -> None:
        self.messages.append(SECRETS.hide(message))

    def warn_about(self, evaluation: Eval) -> None:
        for warning in evaluation.warnings:
            self.say(f"warning: {warning}")

    def confirm(self, question: str) -> bool:
        raise FatalError(f'there is nobody to answer "{question}"')

    @asynccontextmanager
    async def watching(self, trials: int, budget: Budget) -> AsyncIterator[Callable[[Trial], None] | None]:
        """Is entered while that many trials run. It may give a function to call with each result."""
        yield None


@dataclass(frozen=True)
class Job:
    """An eval to run into a folder. Whatever handles its text must do so in `context`, which has its secrets."""

    evaluation: Eval
    folder: Path
    options: Options
    context: Context = field(default_factory=copy_context)
    label: str = ""  # in a suite, its file as the user knows it


class Ended(NamedTuple):
    run: StoredRun
    stopped_by: FatalError | KeyboardInterrupt | None


def problems_of(error: InputError, label: str) -> list[Problem]:
    """With secrets hidden. In a suite, each says which eval it is about."""

    def placed(place: str) -> str:
        if not label or place.startswith(label):
            return place
        return label if place in ("", Path(label).name) else f"{label}: {place}"

    hide = SECRETS.hide
    return [replace(p, place=hide(placed(p.place)), cause=hide(p.cause), fix=hide(p.fix)) for p in error.problems]


class _Stage:
    """A point that every job must have reached, or failed before, until any goes on."""

    def __init__(self, jobs: int) -> None:
        self._missing = set(range(jobs))
        self.is_full, self.may_go_on = asyncio.Event(), asyncio.Event()

    def tick_off(self, n: int) -> None:
        self._missing.discard(n)
        if not self._missing:
            self.is_full.set()

    async def reach(self, n: int) -> None:
        self.tick_off(n)
        await self.may_go_on.wait()


class _Session:
    def __init__(self, jobs: Sequence[Job], listener: Listener, budget: Budget) -> None:
        self._jobs, self._listener, self._budget, self._pace = jobs, listener, budget, Pace()
        self._checked, self._opened, self._answered = (_Stage(len(jobs)) for _ in range(3))
        self._room = asyncio.Semaphore(len(jobs) if any(job.options.batch for job in jobs) else MOST_AT_ONCE)
        self._on_trial: Callable[[Trial], None] | None = None
        self.runners: dict[int, Runner] = {}
        self._refs: dict[int, RefSide] = {}
        self.errors: dict[int, BaseException] = {}
        self.has_begun = False

    async def run(self, problems: Sequence[Problem], on_begin: Callable[[], None]) -> None:
        tasks = [asyncio.create_task(self._guarded(n), context=job.context.copy()) for n, job in enumerate(self._jobs)]
        try:
            await self._checked.is_full.wait()
            self._refuse(problems)
            self._checked.may_go_on.set()
            await self._opened.is_full.wait()
            self._refuse(problems)
            on_begin()
            self.has_begun = True
            runners = [*self.runners.values(), *(side.runner for side in self._refs.values() if side.runner)]
            pending = sum(len(runner.pending()) for runner in runners)
            async with self._listener.watching(pending, self._budget) as self._on_trial:
                self._opened.may_go_on.set()
                await self._answered.is_full.wait()
                self._answered.may_go_on.set()
                await asyncio.wait(tasks)
            # The report has only the cost of today's side.
            if self._budget.spent and any(side.has_run for side in self._refs.values()):
                self._listener.say(f"both sides have spent ${self._budget.spent:.4f}, at the prices that are known")
        finally:
            for task in (task for task in tasks if not task.cancelling()):
                task.cancel()
            await asyncio.wait(tasks)

    def _refuse(self, problems: Sequence[Problem]) -> None:
        for _, error in sorted(self.errors.items()):
            if not isinstance(error, InputError):
                raise error
            problems = [*problems, *error.problems]
        if problems:
            raise InputError(*dict.fromkeys(problems))

    async def _guarded(self, n: int) -> None:
        """One eval's trouble stops no other. Its error leaves here with its secrets hidden."""
        label = self._jobs[n].label
        try:
            await self._run_job(n)
        except asyncio.CancelledError:
            self.errors[n] = KeyboardInterrupt()
        except Exception as error:
            if isinstance(error, InputError) and not self.has_begun:
                error = InputError(*problems_of(error, label))
            elif label:
                kind = "" if isinstance(error, FatalError | InputError | OSError) else f"{type(error).__name__}: "
                error = FatalError(SECRETS.hide(f"{label}: {kind}{error}"))
            self.errors[n] = error
        finally:
            for stage in (self._checked, self._opened, self._answered):
                stage.tick_off(n)

    async def _run_job(self, n: int) -> None:
        job, say = self._jobs[n], self._listener.say
        evaluation, folder, options, limits = job.evaluation, job.folder, job.options, job.evaluation.settings.limits
        refuse_bad_baseline(evaluation)
        ref = None
        if options.against is not None:
            from evalrunner.running import against

            ref = against.ref_for(evaluation, options.against)
        batch = options.batch or holds_batches(folder)  # what was submitted is paid for, so it must be picked up
        is_all = len(self._jobs) == 1 and limits.budget_usd == self._budget.limit
        budget = self._budget if is_all else self._budget.share(limits.budget_usd)
        prices, batch_folder = evaluation.settings.prices, folder if batch else None
        llm = Gateway(limits, prices, batch_folder=batch_folder, budget=budget, pace=self._pace)
        async with (
            llm,
            open_runner(evaluation, folder, llm, options, lambda: self._checked.reach(n)) as runner,
            AsyncExitStack() as stack,
        ):
            self.runners[n] = runner
            runner.shares_budget = len(self._jobs) > 1 and self._budget.limit is not None
            budget.charge(charged_in(folder))  # the budget is for the whole run, however often it is resumed
            if ref:
                side = against.RefSide(ref, runner, options, say, evals=len(self._jobs) if runner.shares_budget else 1)
                runner.shares_budget |= budget.limit is not None
                self._refs[n] = await stack.enter_async_context(side.opened(self._pace))
            await self._opened.reach(n)
            async with self._room:
                if ref:
                    await self._refs[n].run(self._on_trial)
                doing = "regrading" if options.regrade else "resuming" if runner.trials else "running"
                say(f"{doing} {count(len(runner.pending()), 'trial')} in {folder}")
                await runner.run(on_trial=self._on_trial)
            if runner.shares_budget:
                await self._answered.reach(n)
                await runner.buy_second_opinions()
            if isinstance(runner.earlier, Reusable):
                say(f"{job.label}{job.label and ': '}{runner.earlier.account()}")


def run_evals(
    jobs: Sequence[Job],
    listener: Listener,
    budget: Budget | None = None,
    *,
    problems: Sequence[Problem] = (),
    on_begin: Callable[[], None] = lambda: None,
) -> list[Ended]:
    """Runs what is unfinished in each folder. Once they have begun, a stop is returned, so that it can be reported.

    No call is made if any job has a problem, or if there are `problems` already: one InputError lists them all.
    """
    if not jobs:
        raise InputError(*problems)
    budget = budget or Budget(jobs[0].evaluation.settings.limits.budget_usd if len(jobs) == 1 else None)
    budget.say = listener.say
    session = _Session(jobs, listener, budget)
    try:
        run_to_end(session.run(problems, on_begin))
    except KeyboardInterrupt as interrupt:
        if not session.has_begun:
            raise
        session.errors = session.errors or {0: interrupt}
    ended = []
    for n in range(len(jobs)):
        error = session.errors.get(n)
        if error is not None and not isinstance(error, FatalError | KeyboardInterrupt):
            raise error
        ended.append(Ended(session.runners[n].stored(), error))
    return ended


def run_eval(evaluation: Eval, folder: Path, options: Options, listener: Listener) -> Ended:
    return run_evals([Job(evaluation, folder, options)], listener)[0]
