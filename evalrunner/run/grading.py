"""The second half of a trial: from a transcript to a result."""

import asyncio
import sys
from collections.abc import Sequence
from typing import Any

from evalrunner.graders import GradingStopped, Panel, combine
from evalrunner.records import Case, Grade, Status, Transcript, Trial, total
from evalrunner.run.answering import CutShort

TRUNCATED = ("max_tokens", "model_context_window_exceeded")


def settle(panel: Panel, case: Case, transcript: Transcript) -> Trial | None:
    """The result, if it takes no waiting."""
    if transcript.error is not None:
        return errored(transcript)
    if transcript.stop_reason in TRUNCATED:
        return _trial(transcript, "truncated", error=f"the answer was cut off ({transcript.stop_reason})")
    if panel.is_instant(case):
        return _graded(transcript, panel.grade_now(case, transcript))
    return None


def errored(transcript: Transcript) -> Trial:
    return _trial(transcript, "errored", error=transcript.error)


def ungraded(transcript: Transcript, earlier: Trial | None, error: str) -> Trial:
    """For a try at grading that came to nothing. What an `earlier` one bought is kept."""
    if earlier is None:
        return _graded(transcript, (), error=error)
    return _graded(transcript, earlier.grades, earlier.second_grades, earlier.judge_cost_usd, error)


async def grade(panel: Panel, case: Case, transcript: Transcript, earlier: Trial | None, twice: bool) -> Trial:
    """What an `earlier` try at grading this transcript bought is kept, and what it cost still counts."""
    kept = [grade for grade in earlier.grades if grade.error is None] if earlier else []
    second = list(earlier.second_grades) if earlier else []
    again = asyncio.ensure_future(_second_opinion(panel, case, transcript)) if twice and not second else None

    def result(grades: Sequence[Grade], new_second: Sequence[Grade], error: str | None = None) -> Trial:
        bought = [grade for grade in grades if grade not in kept] + list(new_second)
        cost = total([earlier.judge_cost_usd if earlier else 0.0, *(grade.cost_usd for grade in bought)])
        return _graded(transcript, grades, [*second, *new_second], cost, error)

    try:
        grades = await panel.grade(case, transcript, kept)
        return result(grades, await again if again else [])
    except GradingStopped as stop:
        partial = result(stop.grades, await again if again else [], f"cut short: {stop.error}")
        raise CutShort(stop.error, partial) from stop
    finally:
        if again:
            again.cancel()


async def _second_opinion(panel: Panel, case: Case, transcript: Transcript) -> list[Grade]:
    try:
        return await panel.grade_again(case, transcript)
    except GradingStopped as stop:  # the trial's own grading decides whether the run stops
        return stop.grades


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
