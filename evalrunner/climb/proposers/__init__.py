"""What writes patches and sorts failures: a model, or any command.

Both get the same briefing, and nothing else. It is built only from train trials and each round's `feedback`.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from evalrunner.analysis.results import SLACK
from evalrunner.climb.patches import file_diff
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Candidate, History, Remark, Results
from evalrunner.failures.excerpts import case_row
from evalrunner.failures.sorting import CaseCause
from evalrunner.llm import Caller
from evalrunner.llm import Gateway as Gateway
from evalrunner.records import Case as Case
from evalrunner.records import Json, Trial, key_of
from evalrunner.records import Transcript as Transcript
from evalrunner.records import as_text as as_text
from evalrunner.store import StoredRun, open_run

ProposerTask = Literal["propose", "triage"]
MOST_BROKEN = 3


@dataclass(frozen=True, kw_only=True)
class Briefing:
    round: int
    task: ProposerTask
    objective: Json
    guardrails: Json
    setting: Json  # the model, effort and parameters that the app runs with
    targets: list[str]
    globs: Sequence[str] = ()  # a patch may add files that match these
    most_characters: int | None = None  # in all targets together, under the size guardrail
    references: list[str]
    audit: Sequence[Remark]
    history: list[Json]
    train: list[Json]


@dataclass(frozen=True)
class Answer:
    files: dict[str, str] = field(default_factory=dict)  # every target, patched, and whatever else was written
    text: str = ""  # the reason for the patch
    findings: list[CaseCause] = field(default_factory=list)
    error: str | None = None


def brief(
    task: ProposerTask,
    plan: Plan,
    history: History,
    incumbent: Candidate,
    train: Results,
    run_of: Callable[[Candidate], Path],
    audit: list[Remark],
) -> Briefing:
    """A case is shown by its worst trial. Failures that a triage set aside are shown only to the next triage."""
    run, goal = open_run(run_of(incumbent)), plan.rules.goal
    scores = goal.case_scores(train)
    hidden = history.set_aside.intersection(goal.failures(train)) if task == "propose" else set()
    shown = {case_id: trials for case_id, trials in train.items() if case_id not in hidden}
    worst = {case_id: min(trials, key=goal.trial_score) for case_id, trials in shown.items()}
    transcripts = {transcript.case_id: transcript for transcript in run.transcripts(map(key_of, worst.values()))}
    tried = list(_tried(plan, history))
    # A candidate that a guard caught opening the answer key may have put it in its output.
    if tried and (last := history.rounds[-1]).decision == "reverted" and last.train is not None and not last.rejection:
        tried[-1]["broke"] = _broken(plan, open_run(run_of(last.candidate)), worst)
    return Briefing(
        round=len(history.rounds) + 1,
        task=task,
        objective=plan.document.data["objective"],
        guardrails=plan.document.data["guardrails"],
        setting={"model": incumbent.model, "effort": incumbent.effort, **incumbent.params},
        targets=list(plan.targets.laid_over(incumbent.files)),
        globs=[Path(os.path.relpath(pattern, plan.targets.base)).as_posix() for pattern in plan.targets.patterns],
        most_characters=plan.targets.size_limit(plan.document.data["guardrails"].get("size")),
        references=list(plan.references),
        audit=audit,
        history=tried,
        train=[
            case_row(case, shown[case.id], worst[case.id], transcripts.get(case.id))
            | {"score": scores.get(case.id, 1.0)}
            for case in plan.cases(list(shown))
        ],
    )


def _tried(plan: Plan, history: History) -> Iterator[Json]:
    for entry, parent in history.with_parents(plan.rules.start):
        yield {
            "round": entry.round,
            "decision": entry.decision,
            "reason": entry.feedback,
            "rationale": entry.rationale,
            "train_gain": entry.train_gain,
            "diff": file_diff(plan, parent, entry.candidate),
        }


def _broken(plan: Plan, run: StoredRun, before: Mapping[str, Trial]) -> list[Json]:
    """A few train cases that a reverted candidate made worse. Its score alone does not say what went wrong."""
    score = plan.rules.goal.trial_score
    worse = {
        trial.case_id: trial
        for _, trial in sorted(run.trials.items())
        if trial.case_id in before and score(trial) < score(before[trial.case_id])
    }
    cases = plan.cases(list(worse)[:MOST_BROKEN])
    outputs = {each.case_id: each.output for each in run.transcripts(key_of(worse[case.id]) for case in cases)}
    return [
        {"input": case.input, "expected": case.expected, "output": outputs.get(case.id), "error": worse[case.id].error}
        for case in cases
    ]


def failing(briefing: Briefing) -> list[Json]:
    return [row for row in briefing.train if row["score"] < 1 - SLACK]


class Proposer(Protocol):
    def check(self) -> list[str]:
        """Why it could not work, as far as that is known without calling it."""

    async def answer(self, briefing: Briefing, files: dict[str, str], caller: Caller) -> Answer:
        """Do the briefing's task, on these versions of the targets."""
