"""The page on which a person reviews an eval's cases, and what its export does to the case files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from evalrunner.build.approvals import approve, review_status
from evalrunner.build.case_edits import Edits, edit_cases, is_reason
from evalrunner.build.exports import read_export
from evalrunner.config import Eval, load_document, load_eval
from evalrunner.config.approvals import Approvals, read_approvals
from evalrunner.errors import Problem, did_you_mean
from evalrunner.records import Case, Json, as_text
from evalrunner.report.review import write_case_review
from evalrunner.run import REPORTS
from evalrunner.store import safe_name


@dataclass(frozen=True)
class Decision:
    """A line of the export."""

    case_id: str
    hash: str
    decision: Literal["approve", "reject"]
    reason: str = ""
    tags: list[str] | None = None  # these three only where they were changed
    input: str | list[Any] | Json | None = None
    expected: str | list[Any] | Json | None = None
    reviewed_by: Literal["person", "model"] = "person"


@dataclass
class Outcome:
    approved: int = 0
    edited: int = 0
    retired: int = 0
    unreviewed: int = 0
    unapplied: list[Problem] = field(default_factory=list)


def write_review(eval_file: Path, out: Path | None) -> Path:
    evaluation = load_eval(eval_file)
    approvals, hashes = read_approvals(evaluation), evaluation.case_hashes
    statuses = {name: approvals.status(name, case_hash) for name, case_hash in hashes.items()}
    page = out or REPORTS / safe_name(evaluation.name) / "review.html"
    write_case_review(page, evaluation, statuses, str(eval_file))
    return page


def import_decisions(eval_file: Path, export: Path, by_model: bool) -> Outcome:
    evaluation, outcome = load_eval(eval_file), Outcome()
    current = _current(read_export(export, Decision, "an eval's review page"), evaluation, outcome.unapplied)
    cases = {case.id: case for case in evaluation.cases}
    edits = {name: _edits(decision, cases[name], by_model) for name, decision in current.items()}
    mistyped = _unknown_labels(eval_file, edits)
    evaluation, refused = edit_cases(eval_file, evaluation, {name: edits[name] for name in edits.keys() - mistyped})
    refused |= mistyped
    outcome.unapplied += dict.fromkeys(refused.values())
    made = [decision for name, decision in current.items() if name not in refused]
    approved = [decision.case_id for decision in made if decision.decision == "approve"]
    by_models = {name for name in approved if by_model or current[name].reviewed_by == "model"}
    if made:
        approve(evaluation, set(approved) - by_models, by_models)
    outcome.approved, outcome.retired = len(approved), len(made) - len(approved)
    outcome.edited = sum(bool(edits[name]) for name in approved)
    outcome.unreviewed = review_status(evaluation)["unreviewed"]
    return outcome


def _current(decisions: list[tuple[str, Decision]], evaluation: Eval, problems: list[Problem]) -> dict[str, Decision]:
    """Those that are about a case as it is now. Importing a file twice is harmless."""
    cases, retired = {case.id: case for case in evaluation.cases}, {case.id for case in evaluation.retired}
    approvals, current = read_approvals(evaluation), {}
    for place, decision in decisions:
        name = decision.case_id
        if name in cases and _applies(decision, cases[name], evaluation, approvals):
            current[name] = decision
        elif name in cases:
            problems.append(Problem(place, f'the case "{name}" has changed since the page was made', "review it again"))
        elif name not in retired:
            problems.append(Problem(place, f'{evaluation.name} has no case "{name}"', "check that this is its export"))
        elif decision.decision == "approve":
            problems.append(Problem(place, f'the case "{name}" is retired', "remove its `retired` to bring it back"))
    return current


def _applies(decision: Decision, case: Case, evaluation: Eval, approvals: Approvals) -> bool:
    """The case is as the page showed it, or as an earlier import of this correction left it."""
    case_hash = evaluation.case_hashes[case.id]
    is_correction = (decision.input, decision.expected) != (None, None)
    was_imported = approvals.status(case.id, case_hash).startswith("approved") and not _edits(decision, case, False)
    return decision.hash == case_hash or (is_correction and was_imported)


def _unknown_labels(eval_file: Path, edits: Edits) -> dict[str, Problem]:
    """Where a grader lists its labels, any other would stop every run."""
    problems = {}
    for spec in load_document(eval_file, "eval").data.get("graders", ()):
        labels = [as_text(label) for label in spec.get("labels", ()) if spec.keys().isdisjoint({"value", "column"})]
        for name, edit in edits.items():
            text = as_text(edit.get("expected")).strip()
            if labels and text and text.casefold() not in map(str.casefold, labels):
                cause = f'the correction of {name}, "{text}", is not one of the labels'
                problems[name] = Problem(str(eval_file), cause, did_you_mean(text, labels))
    return problems


def _edits(decision: Decision, case: Case, by_model: bool) -> Json:
    if decision.decision == "reject":
        reason = decision.reason.strip() if is_reason(decision.reason) else "Rejected in review"
        return {"retired": reason + " (by a model)" * (by_model or decision.reviewed_by == "model")}
    wanted = {name: getattr(decision, name) for name in ("input", "expected", "tags")}
    now = {"input": case.input, "expected": case.expected, "tags": list(case.tags)}
    return {name: value for name, value in wanted.items() if value is not None and value != now[name]}
