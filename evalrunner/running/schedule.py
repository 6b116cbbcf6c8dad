"""Which trials a run has, their order, and how many run at once. Each variant has its own queue.

`Ramp` always lets a few trials of the user's code run. More start only while the others wait for a model's reply.
A trial that computes, starts up or waits for a rate limit takes one of the few places, so nothing is overloaded.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING

from evalrunner.apps import options_of
from evalrunner.apps.base import App
from evalrunner.config import Eval
from evalrunner.errors import BudgetReached, FatalError, InputError
from evalrunner.llm import Gateway
from evalrunner.llm.pacing import AdaptiveConcurrency
from evalrunner.llm.waits import waiting_for
from evalrunner.process.resources import has_spare_memory, most_at_once
from evalrunner.records import Case, Key
from evalrunner.running.files import workspaces_of
from evalrunner.running.stops import MOST_AHEAD
from evalrunner.store import repeats_of

if TYPE_CHECKING:
    from evalrunner.llm.relay.route import Route


_MOST_AT_ONCE = 512
_GROWTH = 64
_CAUTIOUS_GROWTH = 2
_PER_EXTRA_PLACE = 8  # trials at the model, for each further trial that may be doing something else
_LEAST_SHARE = 0.5  # of trials' time that must go on model calls
_FADING = 0.9  # of what earlier trials count for, at each new one


class _Window(AdaptiveConcurrency):
    """The server may be queueing calls if their times differ, so a large step needs calls of similar length."""

    def lower_timeout(self, timeout_s: float) -> None:
        """The app's own client may give up long before its trial would."""
        self._timeout_s = min(self._timeout_s, timeout_s)

    def _safe_growth(self) -> float:
        cautious, slowest_s = min(_CAUTIOUS_GROWTH, super()._safe_growth()), max(self._waits)
        if slowest_s > 3 * min(self._waits):
            return cautious
        return max(cautious, min(_GROWTH, self._timeout_s / 4 / slowest_s))  # if they queue after all, none times out


class Ramp:
    def __init__(self, least: int, most: int, llm: Gateway, timeout_s: float) -> None:
        self._least, self._llm = least, llm
        # It steps back if calls take longer, as they do at a server that queues them.
        self._window = _Window(min(most, _MOST_AT_ONCE), timeout_s, first=least)
        self._at_model_s: dict[Route, float] = {}
        self._model_s = self._all_s = 0.0  # of recent turns
        self.allowed = least

    def review(self, in_flight: int) -> None:
        before = self._at_model_s
        self._at_model_s = {route: _model_s(route) for route in self._llm.relay.routes.values()}
        for route in before.keys() - self._at_model_s.keys():
            self._learn(route)
        at_model = sum(seconds > before.get(route, 0) + 0.001 for route, seconds in self._at_model_s.items())
        allowed = min(self._window.size, self._least + at_model + at_model // _PER_EXTRA_PLACE)
        if self._model_s <= _LEAST_SHARE * self._all_s:
            allowed = self._least
        elif allowed > in_flight and not has_spare_memory():
            allowed = in_flight - 1
        self.allowed = max(self._least, allowed)

    def _learn(self, ended: "Route") -> None:
        model_s, now = _model_s(ended), monotonic()
        self._model_s = _FADING * self._model_s + model_s
        self._all_s = _FADING * self._all_s + ended.clock.elapsed_s - ended.waiting.seconds
        if model_s > 0:
            self._window.lower_timeout(ended.timeout_s)
            self._window.observe(now - model_s, now, has_queue=True)


def _model_s(route: "Route") -> float:
    return route.busy.seconds - route.waiting.seconds


def planned(evaluation: Eval) -> Iterator[Key]:
    """Cases in a seeded shuffle, a whole repeat at a time, so that a run cut short is a fair sample."""
    cases, repeats, repeat = evaluation.shuffled_cases, evaluation.settings.repeats, 0
    while cases:
        yield from ((variant.id, case.id, repeat) for case in cases for variant in evaluation.variants)
        repeat += 1
        cases = [case for case in cases if repeat < repeats_of(case, repeats)]


def count_trials(evaluation: Eval) -> int:
    repeats = evaluation.settings.repeats
    return len(evaluation.variants) * sum(repeats_of(case, repeats) for case in evaluation.cases)


def graded_twice(evaluation: Eval) -> frozenset[Key]:
    return frozenset(islice(planned(evaluation), evaluation.settings.grade_twice))


def for_repeat(case: Case, repeat: int) -> Case:
    """A recorded case has columns of its own for each repeat."""
    return replace(case, vars=case.recordings[repeat]) if case.recordings else case


@dataclass(frozen=True)
class Concurrency:
    answering: int
    grading: int
    ramp: Ramp | None = None  # it may allow more than `answering`


_FILES_OF_A_CALL = 2  # its connection, and one that is kept open to another server
_FILES_OF_A_PROGRAM = 8  # its pipes, and both ends of a call through the relay


def choose_concurrency(evaluation: Eval, apps: Iterable[App], llm: Gateway) -> Concurrency:
    app_options, graders = [options_of(variant.app) for variant in evaluation.variants], evaluation.graders
    runs_programs = any(options.runs_user_code for options in app_options) or bool(workspaces_of(evaluation))
    most_answering = most_at_once(_FILES_OF_A_PROGRAM if runs_programs else _FILES_OF_A_CALL)
    grading_files = _FILES_OF_A_CALL * sum(calls.count for grader in graders for calls in grader.calls)
    grading_files += _FILES_OF_A_PROGRAM * any(grader.runs_user_code for grader in graders)
    most_grading = most_at_once(max(1, grading_files))
    if llm.batching:  # a batch is made of all the calls that are waiting
        everything = count_trials(evaluation)
        return Concurrency(everything, everything)
    limit = evaluation.settings.limits.concurrency
    answering = min(limit or min((app.concurrency for app in apps), default=1), most_answering)
    may_rise = not limit and any(options.is_local_program for options in app_options)
    ramp = Ramp(answering, most_answering, llm, evaluation.settings.limits.timeout_s) if may_rise else None
    return Concurrency(answering, min(limit or _gradings_at_once(evaluation), most_grading), ramp)


def _gradings_at_once(evaluation: Eval) -> int:
    """Judges only wait, and pace themselves. Programs need a CPU."""
    if not evaluation.graders_run_code:
        return 256
    return 32 if any(grader.calls for grader in evaluation.graders) else 8


GRACE_S = 5  # for calls in flight, which are paid for, after an error that stops the run
HEAD_START_S = 20.0  # of the first trial. A slow agent must not hold up the rest for long
REVIEW_S = 0.01
BACKLOG = 1024  # answers that may wait for their grades before answering pauses


class Scheduler:
    """Each worker answers one trial after another. If it stops to wait for a slow grader, a new worker starts."""

    def __init__(self, keys: Iterable[Key], concurrency: Concurrency, *, in_order: bool) -> None:
        """`in_order` keeps a fast variant from running ahead, which would be unfair if the run may be cut short."""
        self._concurrency = concurrency
        self._grading = asyncio.Semaphore(concurrency.grading)
        self._backlog = asyncio.Semaphore(concurrency.grading + BACKLOG)
        self._queues: dict[str, deque[Key]] = {}
        for key in keys:
            self._queues.setdefault("" if in_order else key[0], deque()).append(key)
        self._answering: dict[Key, str] = {}  # the queue that each came from
        self._in_flight = dict.fromkeys(self._queues, 0)
        self._workers = 0
        self._is_holding_back = False
        self._reviewing: asyncio.Task[None] | None = None
        self.stopped: Exception | None = None

    async def run(
        self, run_trial: Callable[[Key], Awaitable[None]], may_all_start: Callable[[], bool] | None = None
    ) -> None:
        """Trials run one at a time until `may_all_start`, or until their head start is over."""
        self._run_trial = run_trial
        try:
            async with asyncio.timeout(None) as self._grace, asyncio.TaskGroup() as self._tasks:
                if may_all_start:
                    await self._go_ahead(may_all_start)
                for _ in range(min(self._concurrency.answering - self._workers, sum(map(len, self._queues.values())))):
                    self._add_worker()
                if self._concurrency.ramp:
                    self._reviewing = self._tasks.create_task(self._follow(self._concurrency.ramp))
        except TimeoutError:
            pass
        if self.stopped:
            raise self.stopped

    @asynccontextmanager
    async def grading(self, key: Key) -> AsyncIterator[None]:
        """A trial gives up its place among those that answer, and waits for one among those that are graded."""
        async with self._backlog:
            self._in_flight[self._answering.pop(key)] -= 1
            self._workers -= 1
            if self._queues and not self._is_holding_back:
                self._add_worker()
            async with self._grading:
                yield

    async def _go_ahead(self, may_all_start: Callable[[], bool]) -> None:
        self._is_holding_back = True
        with suppress(TimeoutError), waiting_for("for the first trial", "it checks every model before the rest start"):
            async with asyncio.timeout(HEAD_START_S):
                for _ in range(MOST_AHEAD):
                    if self._queues and not (self.stopped or may_all_start()):
                        await asyncio.wait([self._add_worker()])
        self._is_holding_back = False

    async def _follow(self, ramp: Ramp) -> None:
        while self._queues and not self.stopped:
            ramp.review(self._workers)
            for _ in range(ramp.allowed - self._workers):
                self._add_worker()
            await asyncio.sleep(REVIEW_S)

    def _add_worker(self) -> asyncio.Task[None]:
        self._workers += 1
        return self._tasks.create_task(self._work())

    @property
    def _allowed(self) -> int:
        return max(self._concurrency.answering, self._concurrency.ramp.allowed if self._concurrency.ramp else 0)

    async def _work(self) -> None:
        while self._queues and not self.stopped and self._workers <= self._allowed:
            # The variant with the fewest trials in flight goes next, so a slow model cannot take every slot.
            queue = min(self._queues, key=lambda name: (self._in_flight[name], -len(self._queues[name])))
            key = self._queues[queue].popleft()
            if not self._queues[queue]:
                del self._queues[queue]
            self._in_flight[queue] += 1
            self._answering[key] = queue
            try:
                await self._run_trial(key)
            except (FatalError, InputError) as error:
                self._stop(error)
            if self._answering.pop(key, None) is None:  # a new worker has taken over
                return
            self._in_flight[queue] -= 1
            if self._is_holding_back:
                break
            # Replies that have arrived are stored first. Trials that never wait also let progress and Ctrl-C through.
            await asyncio.sleep(0)
        self._workers -= 1
        if self._reviewing and not self._queues:
            self._reviewing.cancel()

    def wind_down(self, why: FatalError) -> None:
        """Starts no more trials. Those under way run to their end, and then `run` raises `why`."""
        self.stopped = self.stopped or why

    def _stop(self, error: Exception) -> None:
        if self.stopped is None or isinstance(self.stopped, BudgetReached):
            self.stopped = error
            if not isinstance(error, BudgetReached):
                self._grace.reschedule(asyncio.get_running_loop().time() + GRACE_S)
