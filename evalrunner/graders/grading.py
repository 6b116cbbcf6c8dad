"""Applies an eval's graders to a trial. Each has a name and a weight, and its failure becomes an error grade."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from evalrunner.errors import FatalError, GraderError, InputError, Problem, cut_short
from evalrunner.graders.base import GraderContext, InstantGrader, Job, SlowGrader, WrongAnswer, verdict
from evalrunner.graders.extract import OutputForm
from evalrunner.graders.registry import INSTANT_GRADERS, JUDGES, MAY_VARY, SLOW_GRADERS, TEXT_GRADERS, build
from evalrunner.graders.whole_output import needs_whole
from evalrunner.llm import cost_of_stopped_call
from evalrunner.records import Case, Grade, Json, Reply, Transcript
from evalrunner.store import SECRETS, SecretLost

_PLAIN = OutputForm()


class NamedGrader:
    def __init__(self, spec: Json) -> None:
        self.spec = spec
        self.type: str = spec["type"]
        self.name: str = spec.get("name") or self.type
        self.weight = float(spec.get("weight", 1))
        self.is_instant = self.type in INSTANT_GRADERS
        self._instants: dict[OutputForm, InstantGrader] = {}

    @property
    def instant(self) -> InstantGrader:
        return self._instant_for(_PLAIN)

    def _instant_for(self, form: OutputForm) -> InstantGrader:
        if form not in self._instants:
            own = {"form": form} if self.type in TEXT_GRADERS else {}
            self._instants[form] = build(INSTANT_GRADERS, self.spec | own)
        return self._instants[form]

    @cached_property
    def slow(self) -> SlowGrader:
        return build(SLOW_GRADERS, self.spec)

    def grade_now(self, case: Case, reply: Reply, form: OutputForm = _PLAIN) -> Grade:
        try:
            if isinstance(reply, Transcript) and self.reads_whole(reply, form.answer):
                reply = _with_whole_output(case, reply)
            return self._with_name(self._instant_for(form).grade(case, reply))
        except WrongAnswer as wrong:
            return self._with_name(verdict(False, str(wrong)))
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
            return self._with_name(verdict(False, str(wrong)))
        except GraderError as error:
            return self.errored(error)

    def reads_whole(self, transcript: Transcript, answer: str | None, app_type: str = "") -> bool:
        """Whether it gets an SDK's whole response in place of its text. `answer` is the app's."""
        if transcript.whole_output is None:
            return False
        own = [self.spec.get("extract"), *(source.get("path") for source in self.spec.get("context", ()))]
        paths = [answer, *(path for path in own if path and path.startswith(("$.", "$[")))]
        # Code may read any part of what a service or a command gave. A function's author can return that part.
        if self.type in ("python", "command") and app_type != "python":
            paths.append("$")
        return needs_whole(transcript, paths)

    def _with_name(self, grade: Grade) -> Grade:
        return Grade(grade.score, grade.reason, grade.passed, self.name, self.weight, grade.cost_usd, grade.detail)

    def errored(self, error: GraderError) -> Grade:
        detail = None if error.raw is None else {"raw": error.raw}
        return Grade(
            None, grader=self.name, weight=self.weight, cost_usd=error.cost_usd, detail=detail, error=str(error)
        )


def _with_whole_output(case: Case, transcript: Transcript) -> Transcript:
    """Its secrets are restored only here, so that a hidden header of a response never costs the use of its text."""
    try:
        return replace(transcript, output=SECRETS.restored(transcript.whole_output, case))
    except SecretLost as lost:
        raise GraderError(f"{lost}; start a new run") from None


class Graders:
    def __init__(self, tools: GraderContext) -> None:
        self._tools = tools
        self._shared = [NamedGrader(spec) for spec in tools.settings.get("graders", ())]
        self._forms = {variant.id: OutputForm.of(variant.app) for variant in tools.variants}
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

    def judges(self, case: Case) -> list[Json]:
        return [grader.spec for grader in self._graders_of(case) if grader.type in JUDGES]

    def grade_now(self, case: Case, transcript: Transcript) -> list[Grade]:
        """For a case that `is_instant`."""
        form = self._forms[transcript.variant]
        return [grader.grade_now(case, transcript, form) for grader in self._graders_of(case)]

    async def grade(
        self, case: Case, transcript: Transcript, earlier: Sequence[Grade], bought: list[Grade]
    ) -> list[Grade]:
        """The eval's graders, then the case's. Each new grade joins `bought` at once, in case the run is stopped."""
        kept = {grade.grader: grade for grade in earlier if grade.error is None}
        return await self._grade(self._graders_of(case), case, transcript, kept, bought, again=False)

    async def grade_again(self, case: Case, transcript: Transcript, bought: list[Grade]) -> list[Grade]:
        """A second opinion from those graders that could change their minds."""
        graders = [grader for grader in self._graders_of(case) if grader.type in MAY_VARY]
        return await self._grade(graders, case, transcript, {}, bought, again=True)

    async def _grade(
        self,
        graders: list[NamedGrader],
        case: Case,
        transcript: Transcript,
        kept: dict[str, Grade],
        bought: list[Grade],
        *,
        again: bool,
    ) -> list[Grade]:
        async def grade(grader: NamedGrader) -> Grade:
            if grader.name in kept:
                return kept[grader.name]
            try:
                bought.append(new := await grader.grade(Job(self._tools, case, transcript, grader.name, again)))
            except (FatalError, asyncio.CancelledError) as stop:
                if cost_usd := cost_of_stopped_call(stop):
                    bought.append(grader.errored(GraderError(cut_short(stop), cost_usd=cost_usd)))
                raise
            return new

        # Side by side, so that a trial's judges share a batch; and each to its end, as it may be paid for already.
        results = await asyncio.gather(*map(grade, graders), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return [result for result in results if isinstance(result, Grade)]

    def _graders_of(self, case: Case) -> list[NamedGrader]:
        if not case.graders:
            return self._shared
        if case.id not in self._by_case:
            self._by_case[case.id] = self._shared + [NamedGrader(spec) for spec in case.graders]
        return self._by_case[case.id]

    async def _problems(self, grader: NamedGrader, cases: Sequence[Case], place: str) -> list[Problem]:
        try:
            if grader.is_instant:
                return _case_problems(grader, cases)
            await grader.slow.check(self._tools, cases)
        except GraderError as error:
            return [Problem(place, f'grader "{grader.name}": {error}')]
        except InputError as error:
            return [Problem(p.place or place, f'grader "{grader.name}": {p.cause}', p.fix) for p in error.problems]
        return []


def _case_problems(grader: NamedGrader, cases: Sequence[Case]) -> list[Problem]:
    """One problem for each cause, placed at the first case that has it."""
    instant = grader.instant
    by_cause = defaultdict(list)
    for case in cases:
        try:
            instant.check(case)
        except GraderError as error:
            by_cause[str(error)].append(case)
    return [
        Problem(first.place, f'grader "{grader.name}": {cause}' + (f" (and in {len(rest)} more cases)" if rest else ""))
        for cause, (first, *rest) in by_cause.items()
    ]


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
