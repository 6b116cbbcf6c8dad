"""The second half of a trial: from a transcript to a result."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from evalrunner.errors import FatalError, cut_short
from evalrunner.graders import Panel, combine
from evalrunner.records import TRUNCATED, Case, Grade, Status, Transcript, Trial, total

_WHOLE_SCORES: dict[float | None, float] = {0: 0.0, 1: 1.0}  # one object each, not one for every trial


@dataclass(frozen=True)
class GradingJob:
    case: Case
    transcript: Transcript
    earlier: Trial | None  # the result of an earlier try at grading this transcript
    twice: bool  # whether it is in the sample that gets a second opinion

    @property
    def kept(self) -> list[Grade]:
        """The grades that need not be bought again."""
        return [grade for grade in self.earlier.grades if grade.error is None] if self.earlier else []


def instant_result(panel: Panel, case: Case, transcript: Transcript) -> Trial | None:
    """The result, if it takes no waiting."""
    if transcript.crashed:
        return _trial(transcript, "graded", score=0.0, passed=False, crashed=True, error=transcript.error)
    if transcript.error is not None:
        return errored(transcript)
    if transcript.stop_reason in TRUNCATED:
        return _trial(transcript, "truncated", error=f"the answer was cut off ({transcript.stop_reason})")
    if panel.is_instant(case):
        return _graded(transcript, panel.grade_now(case, transcript))
    return None


def errored(transcript: Transcript) -> Trial:
    return _trial(transcript, "errored", error=transcript.error)


def ungraded(job: GradingJob, error: str) -> Trial:
    """For a try at grading that came to nothing."""
    return _result(job, job.kept, [], [], error)


async def grade(panel: Panel, job: GradingJob, save: Callable[[Trial], None]) -> Trial:
    bought: list[Grade] = []
    second: list[Grade] = []
    try:
        first = panel.grade(job.case, job.transcript, job.kept, bought)
        if job.twice and not (job.earlier and job.earlier.second_grades):
            grades = await _beside(first, panel.grade_again(job.case, job.transcript, second))
        else:
            grades = await first
    except (FatalError, asyncio.CancelledError) as stop:
        if isinstance(stop, FatalError) or any(grade.cost_usd for grade in bought + second):
            save(_result(job, job.kept + bought, bought, second, cut_short(stop)))
        raise
    return _result(job, grades, bought, second)


async def _beside(first: Awaitable[list[Grade]], second: Awaitable[list[Grade]]) -> list[Grade]:
    """Both run to their ends, since both are paid for. Only `first` can stop the run."""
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
    score = _WHOLE_SCORES.get(score, score)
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
