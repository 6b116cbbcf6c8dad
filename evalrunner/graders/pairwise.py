"""The pairwise grader: a model compares the answer with a frozen baseline's, without knowing which is which."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from evalrunner.apps import ModelCalls
from evalrunner.cases.rows import quoted
from evalrunner.context import RunContext
from evalrunner.documents import ConfigCursor
from evalrunner.errors import GraderError, did_you_mean
from evalrunner.event_loop import all_to_their_end
from evalrunner.graders.base import Job, WrongAnswer, shorten, verdict
from evalrunner.graders.extract import OutputForm, needs_whole
from evalrunner.graders.judging import (
    FENCE_RULES,
    Asking,
    context_parts,
    fenced,
    fields_of,
    numbered,
    task_parts,
    user_message,
)
from evalrunner.graders.options import Draft, Lack, lack_of_column
from evalrunner.llm import Unusable
from evalrunner.llm.structured import object_schema
from evalrunner.records import Case, Grade, Json, Transcript, as_text
from evalrunner.settings import Settings
from evalrunner.store import digest, open_run
from evalrunner.store.runs import TRANSCRIPTS


class ColumnBaseline:
    def __init__(self, column: str) -> None:
        self._column, self.form = column, OutputForm()

    def output(self, case: Case, repeat: int, paths: Sequence[str | None] = ()) -> str:
        if not (text := as_text(case.vars.get(self._column))).strip():  # anything would beat a blank cell
            raise GraderError(f'case "{case.id}" has no baseline answer in the column "{self._column}"')
        return text


class RunBaseline:
    def __init__(self, folder: Path, variant: str | None) -> None:
        run = open_run(folder)
        variants = [each.id for each in run.manifest.variants]
        if variant is None and len(variants) > 1:
            raise GraderError(f"the baseline run has several variants: set `variant` to one of {', '.join(variants)}")
        if (variant := variant or variants[0]) not in variants:
            raise GraderError(f'the baseline run has no variant "{variant}"; {did_you_mean(variant, variants)}')
        self.form = OutputForm.of(run.manifest.variants[variants.index(variant)].app)
        whole = [key for key, trial in run.trials.items() if trial.status in ("graded", "grader_errored")]
        self._asked = {case.id: (case.input, list(case.turns)) for case in run.cases}
        self._answers: dict[str, list[Transcript]] = defaultdict(list)
        for transcript in run.transcripts(sorted(key for key in whole if key[0] == variant)):
            self._answers[transcript.case_id].append(replace(transcript, messages=()))

    def output(self, case: Case, repeat: int, paths: Sequence[str | None] = ()) -> str:
        """Repeats take the baseline's own repeats in turn. `paths` are the JSON paths that will be followed."""
        if not (answers := self._answers.get(case.id)):
            raise GraderError(f'the baseline run has no answer to case "{case.id}"')
        if self._asked[case.id] != (case.input, list(case.turns)):
            raise GraderError(f'the baseline run answered another input for case "{case.id}"')
        answer = answers[repeat % len(answers)]
        return as_text(answer.whole_output if needs_whole(answer, paths) else answer.output)


INSTRUCTIONS = f"""\
You are comparing two answers to the same request. The developers of an AI application use your verdicts to decide \
which version of it serves its users better. You are not told where either answer came from.

{FENCE_RULES}

The better answer is the one that does what was asked, correctly, and better meets any criteria listed below. The \
order of the two is arbitrary and tells you nothing. Length, confidence and polish count only where the request or a \
criterion asks for them.

Reply with one JSON object and nothing else. "evidence" comes first: a sentence or two on the differences that \
matter, quoting the answers where that helps. Then "choice" is "first" or "second" for the better answer, "tie" if \
both are acceptable and neither is clearly better, or "both_bad" if neither is acceptable."""

_CHOICES = ["first", "second", "tie", "both_bad"]
_SCHEMA = object_schema({"evidence": {"type": "string"}, "choice": {"type": "string", "enum": _CHOICES}})
_SCORES = {"win": 1.0, "tie": 0.5, "both_bad": 0.5, "loss": 0.0}
_PASSING = {"win", "tie"}
_WORDS = {"win": "beats the baseline", "tie": "a tie", "both_bad": "both are bad", "loss": "loses to the baseline"}


@dataclass(frozen=True, kw_only=True)
class Pairwise(Asking):
    """Passes when the answer beats the baseline's or ties with it."""

    baseline: Json  # {"column": ...} or {"run": ..., "variant": ...}; it may be text until `complete` has run
    order: str = "random"

    @classmethod
    def complete(cls, spec: Json, draft: Draft, cursor: ConfigCursor) -> None:
        spec["baseline"] = _read_baseline(spec["baseline"], draft.cases, cursor.at("baseline"))

    def lack(self, case: Case, settings: Settings) -> Lack | None:
        column = self.baseline.get("column")
        return super().lack(case, settings) or (lack_of_column(column, case, [None]) if column else None)

    @property
    def answer_columns(self) -> Sequence[str]:
        column = self.baseline.get("column") if isinstance(self.baseline, dict) else self.baseline
        return [column] if column else []

    def files(self, folder: Path, settings: Settings) -> list[str]:
        """Other answers in the same folder would be another baseline."""
        return [f"{self.baseline['run']}/{TRANSCRIPTS}"] if "run" in self.baseline else []

    @property
    def calls(self) -> Sequence[ModelCalls]:
        return [replace(calls, count=2 if self.order == "both" else 1) for calls in super().calls]

    async def check(self, context: RunContext, cases: Sequence[Case]) -> None:
        await super().check(context, cases)
        baseline, gaps = self._open(context.folder), []
        for case in cases:
            try:
                baseline.output(case, 0)
            except GraderError as gap:
                gaps.append(gap)
        if gaps:
            raise GraderError(f"{gaps[0]}" + (f" (and {len(gaps) - 1} more cases lack one)" if gaps[1:] else ""))

    async def grade(self, job: Job) -> Grade:
        baseline = self._baseline_answer(job)
        try:
            candidate = self.answer(job)
        except WrongAnswer as wrong:
            return verdict(False, f"{_WORDS['loss']}: {wrong}", {"outcome": "loss", "votes": [], "baseline": baseline})
        asked = (self._vote(job, candidate, baseline, candidate_first) for candidate_first in self._orders(job))
        votes = await all_to_their_end(asked)
        outcomes = [_outcome(vote) for vote in votes]
        outcome, reason = outcomes[0], f"{_WORDS[outcomes[0]]}: {_evidence(votes[0])}"
        if len(set(outcomes)) > 1:
            outcome = "tie" if _PASSING.intersection(outcomes) else "both_bad"
            reason = f"the orders disagree: shown first, {_WORDS[outcomes[0]]}; shown second, {_WORDS[outcomes[1]]}"
        detail = {"outcome": outcome, "votes": votes, "baseline": baseline}
        score = fmean(_SCORES[each] for each in outcomes)
        return Grade(score, reason, outcome in _PASSING, detail=detail)

    def _baseline_answer(self, job: Job) -> str:
        """Read as the candidate is. If the older app's output has another form, it is read as its own run read it."""
        source = self._open(job.context.folder)
        paths = [job.app.get("answer"), source.form.answer, self.extract if self.extracts_data else None]
        output = source.output(job.case, job.transcript.repeat, paths)
        for form in [form for form in (OutputForm.of(job.app), source.form) if form.answer] or [source.form]:
            with suppress(WrongAnswer):
                return as_text(self.read(output, form))
        return as_text(self.whole(output))

    @cached_property
    def _open(self) -> Callable[[Path], ColumnBaseline | RunBaseline]:
        """Reads a stored run once, not once a trial."""
        if "column" in self.baseline:
            return lambda folder: ColumnBaseline(self.baseline["column"])
        return cache(lambda folder: RunBaseline(folder / self.baseline["run"], self.baseline.get("variant")))

    def _orders(self, job: Job) -> list[bool]:
        """Whether the candidate comes first. Every variant gets the same draw, so that none is luckier."""
        if self.order == "both":
            return [True, False]
        draw = digest([job.context.settings.seed, job.grader, job.case.id, job.transcript.repeat])
        return [int(draw, 16) % 2 == 0]

    async def _vote(self, job: Job, candidate: str, baseline: str, candidate_first: bool) -> Json:
        first, second = (candidate, baseline) if candidate_first else (baseline, candidate)
        task = context_parts(job, self.context) + task_parts(job)
        material = fenced([*task, ("first_answer", first), ("second_answer", second)])
        system = INSTRUCTIONS + (f"\n\nThe criteria:\n{_criteria(self.rubric)}" if self.rubric else "")
        own = f"Criteria for this case:\n{_criteria(job.case.rubric)}\n\n" if job.case.rubric else ""
        message = user_message(job, f"{material}\n\n{own}Give your evidence and your choice.")
        vote, _ = await self.ask(job, system, message, _SCHEMA, _read, f"{candidate_first=}")
        return {"candidate_first": candidate_first} | vote


def _read_baseline(written: str | Json, cases: Sequence[Case], cursor: ConfigCursor) -> Json:
    """Text names a column, a run's folder, or a folder and a variant as RUN:VARIANT."""
    if isinstance(written, dict):
        return written | ({"run": cursor.rebased(written["run"])} if "run" in written else {})
    if any(written in case.vars for case in cases):
        return {"column": written}
    run, _, variant = written.partition(":")
    if os.path.isdir(cursor.folder / cursor.rebased(written)) or not cases:
        return {"run": cursor.rebased(written)}
    if not os.path.isdir(cursor.folder / cursor.rebased(run)):
        fix = "name a stored run's folder, from the eval's, or a column of the cases"
        cursor.report(f"the baseline {quoted(written)} is neither a column nor a folder", fix)
    return {"run": cursor.rebased(run), "variant": variant}


def _criteria(rubric: Sequence[Json]) -> str:
    def worded(claim: Json) -> Json:
        weight = f" (weight {claim['weight']:g})" if claim["weight"] != 1 else ""
        required = " (an answer that fails this is not acceptable)" if claim["required"] else ""
        return {"claim": claim["claim"] + weight + required}

    return numbered([worded(claim) for claim in rubric])


def _read(data: Any) -> Json:
    evidence, choice = fields_of(data, {"evidence": str, "choice": str}, "its reply")
    if choice.lower() not in _CHOICES:  # some models change the case of an enum's value
        raise Unusable(f"its choice is not one of {', '.join(_CHOICES)}")
    return {"choice": choice.lower(), "evidence": evidence}


def _outcome(vote: Json) -> str:
    if vote["choice"] in ("first", "second"):
        return "win" if (vote["choice"] == "first") == vote["candidate_first"] else "loss"
    return str(vote["choice"])


def _evidence(vote: Json) -> str:
    position = "first" if vote["candidate_first"] else "second"
    return f"{shorten(vote['evidence'], 300)} (this answer was the {position})"
