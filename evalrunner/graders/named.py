"""A grader as an eval configures it: with a name and a weight, and with its failures turned into grades."""

from dataclasses import replace
from functools import cached_property

from evalrunner.errors import GraderError
from evalrunner.graders.base import InstantGrader, Job, SlowGrader, WrongAnswer, verdict
from evalrunner.graders.extract import OutputForm
from evalrunner.graders.registry import INSTANT_GRADERS, SLOW_GRADERS, TEXT_GRADERS, build
from evalrunner.graders.whole_output import needs_whole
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
