"""All the graders of an eval, applied to its trials."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from evalrunner.errors import FatalError, GraderError, InputError, Problem
from evalrunner.graders.base import Job, Tools
from evalrunner.graders.registry import JUDGES, MAY_VARY, TEXT_GRADERS
from evalrunner.graders.seat import Seat
from evalrunner.records import Case, Grade, Json, Reply, Transcript


class GradingStopped(Exception):
    """An error that stops the run, with the grades that were already paid for."""

    def __init__(self, error: FatalError, grades: list[Grade]) -> None:
        super().__init__(error, grades)
        self.error, self.grades = error, grades


class Panel:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._shared = [Seat(spec) for spec in tools.settings.get("graders", ())]
        self._by_case: dict[str, list[Seat]] = {}

    async def check(self, cases: Sequence[Case]) -> list[Problem]:
        """Whatever would stop a grader, found before anything is spent."""
        problems = []
        for seat in self._shared:
            problems += await self._problems(seat, cases, place="")
        for case in cases:
            for seat in self._seats(case)[len(self._shared) :]:
                problems += await self._problems(seat, [case], case.place)
        return list(dict.fromkeys(problems))

    def is_instant(self, case: Case) -> bool:
        return all(seat.is_instant for seat in self._seats(case))

    def judges(self, case: Case) -> list[Json]:
        return [seat.spec for seat in self._seats(case) if seat.type in JUDGES]

    def grade_now(self, case: Case, transcript: Transcript) -> list[Grade]:
        """For a case that `is_instant`."""
        return [seat.grade_now(case, transcript) for seat in self._seats(case)]

    async def grade(self, case: Case, transcript: Transcript, earlier: Sequence[Grade] = ()) -> list[Grade]:
        """The eval's graders, then the case's. A FatalError rises as GradingStopped."""
        kept = {grade.grader: grade for grade in earlier if grade.error is None}
        return await self._grade(self._seats(case), case, transcript, kept, again=False)

    async def grade_again(self, case: Case, transcript: Transcript) -> list[Grade]:
        """A second opinion from those graders that could change their minds."""
        seats = [seat for seat in self._seats(case) if seat.type in MAY_VARY]
        return await self._grade(seats, case, transcript, {}, again=True)

    async def _grade(
        self, seats: list[Seat], case: Case, transcript: Transcript, kept: dict[str, Grade], *, again: bool
    ) -> list[Grade]:
        async def grade(seat: Seat) -> Grade:
            return kept.get(seat.name) or await seat.grade(Job(self._tools, case, transcript, seat.name, again))

        # Side by side, so that a trial's judges share a batch; and each to its end, as it may be paid for already.
        results = await asyncio.gather(*map(grade, seats), return_exceptions=True)
        grades = [result for result in results if isinstance(result, Grade)]
        for result in results:
            if isinstance(result, FatalError):
                raise GradingStopped(result, grades) from result
            if isinstance(result, BaseException):
                raise result
        return grades

    def _seats(self, case: Case) -> list[Seat]:
        if not case.graders:
            return self._shared
        if case.id not in self._by_case:
            self._by_case[case.id] = self._shared + [Seat(spec) for spec in case.graders]
        return self._by_case[case.id]

    async def _problems(self, seat: Seat, cases: Sequence[Case], place: str) -> list[Problem]:
        try:
            if seat.is_instant:
                return _case_problems(seat, cases)
            await seat.slow.check(self._tools, cases)
        except GraderError as error:
            return [Problem(place, f'grader "{seat.name}": {error}')]
        except InputError as error:
            return [Problem(p.place or place, f'grader "{seat.name}": {p.cause}', p.fix) for p in error.problems]
        return []


def _case_problems(seat: Seat, cases: Sequence[Case]) -> list[Problem]:
    """One problem for each cause, placed at the first case that has it."""
    grader = seat.instant
    by_cause = defaultdict(list)
    for case in cases:
        try:
            grader.check(case)
        except GraderError as error:
            by_cause[str(error)].append(case)
    return [
        Problem(first.place, f'grader "{seat.name}": {cause}' + (f" (and in {len(rest)} more cases)" if rest else ""))
        for cause, (first, *rest) in by_cause.items()
    ]


def grade_text(specs: Iterable[Json], case: Case, output: Any) -> list[Grade]:
    """What the text graders among `specs` would make of `output`."""
    reply = Reply(output)
    return [Seat(spec).grade_now(case, reply) for spec in specs if spec["type"] in TEXT_GRADERS]


def combine(grades: Sequence[Grade]) -> tuple[float | None, bool | None]:
    """A trial's score and whether it passed. If any grader could not judge, it has neither."""
    points = weight = 0.0
    passed = True
    for grade in grades:
        if grade.score is None:
            return None, None
        points += grade.score * grade.weight
        weight += grade.weight
        passed = passed and bool(grade.passed)
    if not grades:
        return None, None
    return (points / weight if weight else float(passed)), passed
