"""What writes patches and sorts failures: a model, or any command.

Both get the same briefing, and nothing else. It is built only from train trials and each round's `feedback`.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from evalrunner.analysis.results import SLACK
from evalrunner.climb.goal import Results, by_case
from evalrunner.climb.guards import Flaw
from evalrunner.climb.patches import file_diff
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Candidate, History, Remark
from evalrunner.failures.sorting import CaseCause, case_row
from evalrunner.llm import Caller
from evalrunner.records import Json, Trial, as_text, key_of
from evalrunner.store import StoredRun, open_run, read_trials

ProposerTask = Literal["propose", "triage"]
# Why these versions of the targets would be rejected, from a proposer that was shown the train cases with these ids.
FindFlaw = Callable[[dict[str, str], list[str]], Flaw | None]
MOST_BROKEN = 3
MOST_STEPS = 20  # in the trace
LONGEST_LABEL = 80  # characters


@dataclass(frozen=True, kw_only=True)
class Briefing:
    round: int
    rounds: int | None = None  # the most that the climb may have
    task: ProposerTask
    is_check: bool = False  # the triage before round one, whose findings hide nothing
    app: Json = field(default_factory=dict)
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
    shown: list[str] | None = None  # the ids of the train cases in its request. None: it could read all
    error: str | None = None
    broken: bool = False  # the proposer could not do its work at all, which is more than an unusable reply


def empty_briefing(plan: Plan) -> Briefing:
    """A triage of no cases, which shows whether the proposer works before anything else is paid for."""
    return Briefing(round=0, task="triage", audit=[], history=[], train=[], **_of_plan(plan, plan.rules.start))


def _of_plan(plan: Plan, incumbent: Candidate) -> Json:
    return {
        "rounds": plan.rules.rounds,
        "objective": plan.document.data["objective"],
        "guardrails": plan.document.data["guardrails"],
        "setting": {"model": incumbent.model, "effort": incumbent.effort, **incumbent.params},
        "targets": list(plan.targets.laid_over(incumbent.files)),
        "globs": [Path(os.path.relpath(pattern, plan.targets.base)).as_posix() for pattern in plan.targets.patterns],
        "most_characters": plan.targets.size_limit(plan.document.data["guardrails"].get("size")),
        "references": list(plan.references),
    }


def brief(
    task: ProposerTask,
    plan: Plan,
    history: History,
    incumbent: Candidate,
    train: Results,
    run_of: Callable[[Candidate], Path],
    audit: list[Remark],
    app: Json,
) -> Briefing:
    """A case is shown by its worst trial. Failures that a triage set aside are shown only to the next triage."""
    run, goal = open_run(run_of(incumbent)), plan.rules.goal
    scores = goal.case_scores(train)
    hidden = history.set_aside.intersection(goal.failures(train)) if task == "propose" else set()
    shown = {case_id: trials for case_id, trials in train.items() if case_id not in hidden}
    worst = {case_id: min(trials, key=goal.trial_score) for case_id, trials in shown.items()}
    transcripts = {transcript.case_id: transcript for transcript in run.transcripts(map(key_of, worst.values()))}
    rows: list[Json] = [
        case_row(case, shown[case.id], worst[case.id], transcripts.get(case.id)) | {"score": scores.get(case.id, 1.0)}
        for case in plan.cases(list(shown))
    ]
    _add_labels(rows, worst)
    findings = {finding.case_id: finding for triage in history.triages for finding in triage.findings}
    for row in rows:
        if (found := findings.get(row["case_id"])) and row["score"] < 1 - SLACK:
            row["triage"] = {"cause": found.cause, "group": found.group, "note": found.note}
    tried = list(_tried(plan, history, lambda candidate: _results(run_of(candidate), train)))
    # A candidate that a guard caught opening the answer key may have put it in its output.
    if tried and (last := history.rounds[-1]).decision == "reverted" and last.train is not None and not last.rejection:
        tried[-1]["broke"] = _broken(plan, open_run(run_of(last.candidate)), worst)
    return Briefing(
        round=len(history.rounds) + 1,
        task=task,
        is_check=task == "triage" and history.is_untried,
        app=app | {"trace": _trace(open_run(run_of(plan.rules.start)), train)},
        audit=audit,
        history=[*(plan.rules.earlier.rounds if plan.rules.earlier else ()), *tried],
        train=rows,
        **_of_plan(plan, incumbent),
    )


def _add_labels(rows: list[Json], trials: Mapping[str, Trial]) -> None:
    """Answers are labels if a grader says so, or if they are short and few values are expected."""
    pairs = [(as_text(row["expected"]), as_text(row["output"])) for row in rows]
    are_short = all(expected and max(len(expected), len(output)) <= LONGEST_LABEL for expected, output in pairs)
    are_few = 2 * len({expected for expected, _ in pairs}) <= len(rows)
    stated = {
        case_id: (grade.detail["expected"], grade.detail["predicted"])
        for case_id, trial in trials.items()
        for grade in reversed(trial.grades)
        if grade.detail and {"expected", "predicted"} <= grade.detail.keys()
    }
    for row, pair in zip(rows, pairs, strict=True):
        # A trial that was not graded has no label from its grader, and must not make the others lose theirs.
        if row["case_id"] in stated or (are_short and are_few) or (stated and pair[0] and not row["grades"]):
            expected, output = stated.get(row["case_id"], pair)
            row["labels"] = {"expected": expected, "predicted": as_text(output)[:LONGEST_LABEL]}


def _trace(baseline: StoredRun, train: Results) -> list[Json]:
    """The model calls of the train trial that made the most. They are the baseline's, so every round has the same."""
    trials = [trial for _, trial in sorted(baseline.trials.items()) if trial.case_id in train]
    busiest = max(trials, key=lambda trial: sum(share.calls for share in trial.shares))
    return [
        {
            "model": step.model,
            "instructions_start": step.agent,
            "tools_called": step.tools,
            "thread": step.thread,
            "prompt_tokens": step.usage and step.usage.prompt_tokens,
            "output_tokens": step.usage and step.usage.output_tokens,
        }
        for transcript in baseline.transcripts([key_of(busiest)])
        for step in transcript.steps[:MOST_STEPS]
    ]


def _results(run: Path, train: Results) -> Results:
    """A run also has held-out cases."""
    return by_case(trial for _, trial in sorted(read_trials(run).items()) if trial.case_id in train)


def _tried(plan: Plan, history: History, results_of: Callable[[Candidate], Results]) -> Iterator[Json]:
    for entry, parent in history.with_parents(plan.rules.start):
        tried: Json = {
            "round": entry.round,
            "decision": entry.decision,
            "reason": entry.feedback,
            "rationale": entry.rationale,
            "train_gain": entry.train_gain,
            "diff": file_diff(plan, parent, entry.candidate),
        }
        if entry.train is not None and not entry.rejection:
            before, after = (plan.rules.goal.case_scores(results_of(side)) for side in (parent, entry.candidate))
            gains = {case_id: score - before[case_id] for case_id, score in after.items() if case_id in before}
            tried["cases_run"] = len(after)
            tried["fixed"] = [case_id for case_id, gain in gains.items() if gain > SLACK]
            tried["broken"] = [case_id for case_id, gain in gains.items() if gain < -SLACK]
        yield tried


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
        {
            "case_id": case.id,
            "input": case.input,
            "expected": case.expected,
            "output": outputs.get(case.id),
            "error": worse[case.id].error,
        }
        for case in cases
    ]


def failing(briefing: Briefing) -> list[Json]:
    return [row for row in briefing.train if row["score"] < 1 - SLACK]


class Proposer(Protocol):
    def check(self) -> list[str]:
        """Why it could not work, as far as that is known without calling it."""

    async def answer(
        self, briefing: Briefing, files: dict[str, str], caller: Caller, flaw: FindFlaw | None = None
    ) -> Answer:
        """Do the briefing's task, on these versions of the targets. It may use `flaw` to check its own patch."""
