"""Applies an eval's graders to a trial. Each has a name and a weight, and its failure becomes an error grade."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

from evalrunner.context import RunContext
from evalrunner.errors import FatalError, GraderError, InputError, Problem
from evalrunner.event_loop import all_to_their_end
from evalrunner.graders.base import InstantGrader, Job, SlowGrader, WrongAnswer, case_problems
from evalrunner.graders.extract import OutputForm, TextGrader, needs_whole
from evalrunner.graders.registry import grader_of
from evalrunner.llm import Caller, Payments
from evalrunner.records import Case, Grade, Json, Reply, Transcript
from evalrunner.store import SECRETS, SecretLost

_PLAIN = OutputForm()
NONE_APPLIES = "no grader that scores applies to this trial"


class NamedGrader:
    def __init__(self, spec: Json) -> None:
        self.spec = spec
        self.options = grader_of(spec)
        self.type, self.is_instant = self.options.type, self.options.is_instant
        self.name, self.weight = self.options.name or self.type, float(self.options.weight)
        self._instants: dict[OutputForm, InstantGrader] = {}

    @property
    def instant(self) -> InstantGrader:
        return self._instant_for(_PLAIN)

    def _instant_for(self, form: OutputForm) -> InstantGrader:
        if form not in self._instants:
            self.options.check_options()
            grader = replace(self.options, form=form) if isinstance(self.options, TextGrader) else self.options
            self._instants[form] = cast(InstantGrader, grader)
        return self._instants[form]

    @cached_property
    def slow(self) -> SlowGrader:
        self.options.check_options()
        return cast(SlowGrader, self.options)

    def grade_now(self, case: Case, reply: Reply, form: OutputForm = _PLAIN) -> Grade:
        try:
            if isinstance(reply, Transcript) and self.reads_whole(reply, form.answer):
                reply = _with_whole_output(case, reply)
            return self._with_name(self._instant_for(form).grade(case, reply))
        except WrongAnswer as wrong:
            return self.wrong(str(wrong))
        except GraderError as error:
            return self.errored(error)

    async def grade(self, job: Job) -> Grade:
        if self.is_instant:
            return self.grade_now(job.case, job.transcript, OutputForm.of(job.app))
        try:
            if self.reads_whole(job.transcript, job.app.get("answer"), job.app["type"]):
                job = replace(job, transcript=_with_whole_output(job.case, job.transcript))
            return self._with_name(await self.slow.grade(job))
        except WrongAnswer as wrong:
            return self.wrong(str(wrong))
        except GraderError as error:
            return self.errored(error)

    def reads_whole(self, transcript: Transcript, answer: str | None, app_type: str = "") -> bool:
        """Whether it gets an SDK's whole response in place of its text. `answer` is the app's."""
        if transcript.whole_output is None:
            return False
        own = [self.spec.get("extract"), *(source.get("path") for source in self.spec.get("context", ()))]
        paths = [answer, *(path for path in own if path and path.startswith(("$.", "$[")))]
        # Code may read any part of what a service or a command gave. A function's author can return that part.
        if self.options.runs_user_code and app_type != "python":
            paths.append("$")
        return needs_whole(transcript, paths)

    def _with_name(self, grade: Grade) -> Grade:
        passed = None if grade.score is None else grade.passed
        named = Grade(grade.score, grade.reason, passed, self.name, self.weight, 0.0, grade.detail, grade.error)
        named.metrics, named.measure_only = grade.metrics or None, self.options.measure_only
        return named

    def wrong(self, reason: str) -> Grade:
        """For an output with nothing to grade. Each part is at its worst, so that an empty answer cannot help."""
        parts = self.options.parts.items()
        worst = {name: float(part.lower_is_better) for name, part in parts if not part.of_labels}
        return self._with_name(Grade(0.0, reason, False, metrics=worst))

    def errored(self, error: GraderError) -> Grade:
        detail = None if error.raw is None else {"raw": error.raw}
        return self._with_name(Grade(None, detail=detail, error=str(error)))


def _with_whole_output(case: Case, transcript: Transcript) -> Transcript:
    """Its secrets are restored only here, so that a hidden header of a response never costs the use of its text."""
    try:
        return replace(transcript, output=SECRETS.restored(transcript.whole_output, case, transcript.checksums))
    except SecretLost as lost:
        raise GraderError(f"{lost}; start a new run") from None


@dataclass
class Grading:
    """The grading of one trial. Each grade is added as it comes, so that a stop loses none."""

    case: Case
    transcript: Transcript
    grades: dict[str, Grade] = field(default_factory=dict)  # by name; it may start with those of an earlier try
    twice: bool = False  # whether to ask for second opinions
    second: dict[str, Grade] = field(default_factory=dict)
    error: str | None = None  # why it could not end


def second_opinion(grader: str) -> str:
    """The name under which it is paid for."""
    return f"{grader} (second opinion)"


class Graders:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._shared = [NamedGrader(spec) for spec in context.settings.graders]
        self._forms = {variant.id: OutputForm.of(variant.app) for variant in context.variants}
        self._by_case: dict[str, list[NamedGrader]] = {}

    async def check(self, cases: Sequence[Case]) -> list[Problem]:
        """Whatever would stop a grader, found before anything is spent."""
        problems = []
        for grader in self._shared:
            problems += await self._problems(grader, cases, place="")
        for case in cases:
            for grader in self._graders_of(case)[len(self._shared) :]:
                problems += await self._problems(grader, [case], case.place)
        return list(dict.fromkeys(problems))

    def is_instant(self, case: Case) -> bool:
        return all(grader.is_instant for grader in self._graders_of(case))

    def run_user_code(self, case: Case) -> bool:
        return any(grader.options.runs_user_code for grader in self._graders_of(case))

    def owe_second_opinions(self, case: Case, given: Sequence[Grade]) -> bool:
        """Whether a grader that could change its verdict is missing from the second opinions that were `given`."""
        names = {grade.grader for grade in given}
        return any(grader.options.may_vary and grader.name not in names for grader in self._graders_of(case))

    def grade_now(self, case: Case, transcript: Transcript) -> list[Grade]:
        """For a case that `is_instant`."""
        form = self._forms[transcript.variant]
        return [grader.grade_now(case, transcript, form) for grader in self._graders_of(case)]

    async def grade(self, grading: Grading, account: Payments) -> None:
        """Fills in `grading`. Its graders run side by side, so that a trial's judges share a batch."""
        graders = self._graders_of(grading.case)
        first = [self._add(grader, grading, account) for grader in graders if grader.name not in grading.grades]
        varying = [grader for grader in graders if grader.options.may_vary]
        again = [grader for grader in varying if grading.twice and grader.name not in grading.second]
        await all_to_their_end([*first, *(self._add_second(grader, grading, account) for grader in again)])
        grading.grades = {grader.name: grading.grades[grader.name] for grader in graders}
        grading.second = {each.name: grading.second[each.name] for each in varying if each.name in grading.second}

    async def _add(self, grader: NamedGrader, grading: Grading, account: Payments) -> None:
        job = Job(self._context, grading.case, grading.transcript, grader.name, Caller(account, "judge", grader.name))
        grading.grades[grader.name] = await grader.grade(job)

    async def _add_second(self, grader: NamedGrader, grading: Grading, account: Payments) -> None:
        """Grades again with a grader whose verdict may vary. A failure here never stops the run."""
        caller = Caller(account, "judge", second_opinion(grader.name))
        with suppress(FatalError):
            job = Job(self._context, grading.case, grading.transcript, grader.name, caller, again=True)
            grading.second[grader.name] = await grader.grade(job)

    def _graders_of(self, case: Case) -> list[NamedGrader]:
        if not case.graders:
            return self._shared
        if case.id not in self._by_case:
            self._by_case[case.id] = self._shared + [NamedGrader(spec) for spec in case.graders]
        return self._by_case[case.id]

    async def _problems(self, grader: NamedGrader, cases: Sequence[Case], place: str) -> list[Problem]:
        problems: Sequence[Problem] = ()
        try:
            if grader.is_instant:
                problems = case_problems(grader.instant.check, cases)
            else:
                await grader.slow.check(self._context, cases)
        except GraderError as error:
            problems = [Problem(place, str(error))]
        except InputError as error:
            problems = error.problems
        return [replace(p, place=p.place or place, cause=f'grader "{grader.name}": {p.cause}') for p in problems]


def combine(grades: Sequence[Grade]) -> tuple[float | None, bool | None]:
    """A trial's score and whether it passed. It has neither if a grader could not judge, or if none counts."""
    points = weight = 0.0
    passed = None
    for grade in grades:
        if grade.error is not None:
            return None, None
        if grade.score is not None and not grade.measure_only:
            points += grade.score * grade.weight
            weight += grade.weight
            passed = passed is not False and bool(grade.passed)
    if passed is None:
        return None, None
    return (points / weight if weight else float(passed)), passed


def why_unscored(grades: Sequence[Grade]) -> str:
    """For grades to which `combine` gives no score."""
    return next((f"{grade.grader}: {grade.error}" for grade in grades if grade.error is not None), NONE_APPLIES)
