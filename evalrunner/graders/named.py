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
            if isinstance(reply, Transcript) and reply.whole_output is not None:
                reply = self._with_output_for(case, reply, [form.answer])
            return self._with_name(self._instant_for(form).grade(case, reply))
        except WrongAnswer as wrong:
            return self._with_name(verdict(False, str(wrong)))
        except GraderError as error:
            return self.errored(error)

    async def grade(self, job: Job) -> Grade:
        if self.is_instant:
            return self.grade_now(job.case, job.transcript, OutputForm.of(job.app))
        try:
            # Code may read any part of what a service or a command gave. A function's author can return that part.
            reads_all = self.type in ("python", "command") and job.app["type"] != "python"
            paths = [job.app.get("answer"), "$" if reads_all else None]
            transcript = self._with_output_for(job.case, job.transcript, paths)
            return self._with_name(await self.slow.grade(replace(job, transcript=transcript)))
        except WrongAnswer as wrong:
            return self._with_name(verdict(False, str(wrong)))
        except GraderError as error:
            return self.errored(error)

    def _with_output_for(self, case: Case, transcript: Transcript, paths: list[str | None]) -> Transcript:
        """With an SDK's whole response as the output, if these JSON paths or the grader's own lead into it."""
        own = [self.spec.get("extract"), *(source.get("path") for source in self.spec.get("context", ()))]
        if not needs_whole(transcript, [*paths, *(path for path in own if path and path.startswith(("$.", "$[")))]):
            return transcript
        try:  # only here, so that a hidden header of the response never costs the use of its text
            return replace(transcript, output=SECRETS.restored(transcript.whole_output, case))
        except SecretLost as lost:
            raise GraderError(f"{lost}; start a new run") from None

    def _with_name(self, grade: Grade) -> Grade:
        return Grade(grade.score, grade.reason, grade.passed, self.name, self.weight, grade.cost_usd, grade.detail)

    def errored(self, error: GraderError) -> Grade:
        detail = None if error.raw is None else {"raw": error.raw}
        return Grade(
            None, grader=self.name, weight=self.weight, cost_usd=error.cost_usd, detail=detail, error=str(error)
        )
