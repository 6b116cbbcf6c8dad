"""Which trials a run has, their order, and how many are in flight. Each variant has its own queue."""

import asyncio
import random
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from evalrunner.apps.base import App
from evalrunner.config import Eval
from evalrunner.errors import BudgetReached, FatalError, InputError
from evalrunner.llm import Gateway
from evalrunner.records import Case, Json, Key
from evalrunner.store import repeats_of


def planned(evaluation: Eval) -> Iterator[Key]:
    """Cases in a seeded shuffle, a whole repeat at a time, so that a run cut short is a fair sample."""
    cases = sorted(evaluation.cases, key=lambda case: case.id)
    random.Random(evaluation.settings["seed"]).shuffle(cases)
    repeats = evaluation.settings["repeats"]
    for repeat in range(max((repeats_of(case, repeats) for case in cases), default=0)):
        for case in cases:
            if repeat < repeats_of(case, repeats):
                yield from ((variant.id, case.id, repeat) for variant in evaluation.variants)


def count_trials(evaluation: Eval) -> int:
    repeats = evaluation.settings["repeats"]
    return len(evaluation.variants) * sum(repeats_of(case, repeats) for case in evaluation.cases)


def graded_twice(evaluation: Eval) -> frozenset[Key]:
    return frozenset(islice(planned(evaluation), evaluation.settings["grade_twice"]))


def for_repeat(case: Case, repeat: int) -> Case:
    """A recorded case has columns of its own for each repeat."""
    return replace(case, vars=case.recordings[repeat]) if case.recordings else case


def all_graders(evaluation: Eval) -> list[Json]:
    """The eval's, and every case's own."""
    return [*evaluation.settings["graders"], *(spec for case in evaluation.cases for spec in case.graders)]


def runs_a_program(spec: Json) -> bool:
    """`spec` is an app's or a grader's."""
    return spec["type"] in ("python", "command")


def calls_a_judge(grader: Json) -> bool:
    return grader["type"] in ("judge", "pairwise")


@dataclass(frozen=True)
class Concurrency:
    answering: int
    grading: int
    backlog: int  # answers that may wait for their grades before answering pauses


def choose_concurrency(evaluation: Eval, apps: Iterable[App], llm: Gateway) -> Concurrency:
    if llm.batching:  # a batch is made of all the calls that are waiting
        everything = count_trials(evaluation)
        return Concurrency(everything, everything, backlog=0)
    limit = evaluation.settings["limits"].get("concurrency")
    return Concurrency(
        answering=limit or min((app.concurrency for app in apps), default=1),
        grading=limit or _gradings_at_once(evaluation),
        # Under a budget, answers must not run ahead and leave nothing for their grades.
        backlog=1024 if llm.budget.limit is None else 0,
    )


def _gradings_at_once(evaluation: Eval) -> int:
    """Judges only wait, and pace themselves. Programs need a CPU."""
    graders = all_graders(evaluation)
    if not any(map(runs_a_program, graders)):
        return 256
    return 32 if any(map(calls_a_judge, graders)) else 8


GRACE_S = 5  # for calls in flight, which are paid for, after an error that stops the run

Grading = Callable[[], Coroutine[Any, Any, None]]


class Scheduler:
    """`answer` returns the grading that is left to do, if any."""

    def __init__(
        self, answer: Callable[[Key], Awaitable[Grading | None]], keys: Iterable[Key], concurrency: Concurrency
    ) -> None:
        self._answer, self._concurrency = answer, concurrency
        self._grading = asyncio.Semaphore(concurrency.grading)
        self._backlog = asyncio.Semaphore(concurrency.grading + concurrency.backlog)
        self._queues: dict[str, deque[Key]] = {}
        for key in keys:
            self._queues.setdefault(key[0], deque()).append(key)
        self._in_flight = dict.fromkeys(self._queues, 0)
        self._stopped: Exception | None = None

    async def run(self) -> None:
        try:
            async with asyncio.timeout(None) as self._grace, asyncio.TaskGroup() as self._tasks:
                for _ in range(min(self._concurrency.answering, sum(map(len, self._queues.values())))):
                    self._tasks.create_task(self._work())
        except TimeoutError:
            pass
        if self._stopped:
            raise self._stopped

    async def _work(self) -> None:
        while self._queues and not self._stopped:
            # The variant with the fewest trials in flight goes next, so a slow model cannot take every slot.
            variant = min(self._queues, key=lambda name: (self._in_flight[name], -len(self._queues[name])))
            key = self._queues[variant].popleft()
            if not self._queues[variant]:
                del self._queues[variant]
            self._in_flight[variant] += 1
            try:
                if grading := await self._answer(key):
                    await self._backlog.acquire()
                    self._tasks.create_task(self._grade(grading))
            except (FatalError, InputError) as error:
                self._stop(error)
            finally:
                self._in_flight[variant] -= 1
            if not len(self._queues.get(variant, ())) % 64:
                await asyncio.sleep(0)  # trials that never wait must still let progress and Ctrl-C through

    async def _grade(self, grading: Grading) -> None:
        try:
            async with self._grading:
                await grading()
        except (FatalError, InputError) as error:
            self._stop(error)
        finally:
            self._backlog.release()

    def _stop(self, error: Exception) -> None:
        if self._stopped is None or isinstance(self._stopped, BudgetReached):
            self._stopped = error
            if not isinstance(error, BudgetReached):
                self._grace.reschedule(asyncio.get_running_loop().time() + GRACE_S)
