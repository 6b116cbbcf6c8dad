"""Importing a reviewer's decisions. Each is applied once, and only to the eval and the version of the case it is about.

Nothing is written until every change has been checked. Then come a note of what the changes lead to, each case file,
and last the approvals. So an import that is stopped anywhere is finished by running it again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from evalrunner.authoring.approvals import Reviewer, approve, eval_id, note_importing, review_status
from evalrunner.authoring.case_edits import PendingEdits, plan_edits
from evalrunner.authoring.case_review import (
    COLUMN,
    Correction,
    Corrector,
    NotApplicable,
    field_value,
    with_line_ends_of,
)
from evalrunner.authoring.files import keep_export_out_of_git
from evalrunner.cases import read_rows
from evalrunner.cases.files import is_table
from evalrunner.config import Eval, load_eval, select
from evalrunner.config.cases import is_reason
from evalrunner.config.evaluation import Approvals, approvals_file, read_approvals
from evalrunner.errors import InputError, Problem
from evalrunner.records import Case, Json, as_text
from evalrunner.store import SECRETS, digest


@dataclass(frozen=True)
class Decision:
    """A line of the export. Only the first three fields are needed."""

    case_id: str
    hash: str
    decision: Literal["approve", "reject", "clear"]  # `clear` takes back the decisions in `replaces`
    reason: str = ""
    reviewed_by: Literal["person", "model", ""] = ""
    # These only where they were changed:
    tags: list[str] | None = None
    tags_before: list[str] | None = None
    input: str | list[Any] | Json | None = None
    expected: str | list[Any] | Json | None = None
    corrections: dict[str, Correction] = field(default_factory=dict)  # by field
    new_label: bool = False  # the reviewer confirmed an expected label that no case has
    # Whose it is:
    eval: str = ""
    eval_id: str = ""
    decision_id: str = ""
    replaces: "list[Decision]" = field(default_factory=list)  # the page's earlier exports for this case, oldest first

    @property
    def values(self) -> Json:
        """The fields that it gives whole."""
        return {name: value for name in ("input", "expected") if (value := getattr(self, name)) is not None}


@dataclass
class ReviewOutcome:
    approved: int = 0
    edited: int = 0
    retired: int = 0
    cleared: int = 0
    repeated: int = 0  # imported before
    by_model: int = 0  # of the decisions that were applied
    unreviewed: int = 0
    unapplied: list[Problem] = field(default_factory=list)


def import_decisions(eval_file: Path, export: Path, reviewer: Reviewer) -> ReviewOutcome:
    evaluation, outcome = load_eval(eval_file), ReviewOutcome()
    lines = _read(export, reviewer)
    _refuse_another_evals(lines, evaluation)
    keep_export_out_of_git(export, evaluation.case_files)
    editor = _Editor(eval_file, evaluation)
    decisions, edits = [], {}
    for place, decision in {decision.case_id: (place, decision) for place, decision in lines}.values():
        try:
            if editor.was_imported(decision):
                outcome.repeated += 1
            else:
                edits[decision.case_id] = editor.edit(decision)
                decisions.append(decision)
        except NotApplicable as error:
            outcome.unapplied.append(Problem(place, f'the case "{decision.case_id}" {error.cause}', error.fix))
    plan = plan_edits(eval_file, evaluation, edits)
    outcome.unapplied += dict.fromkeys(plan.refused.values())
    made = [decision for decision in decisions if decision.case_id not in plan.refused]
    kept = [decision for decision in made if decision.decision != "reject"]
    changed = [decision for decision in kept if edits[decision.case_id] or editor.was_begun(decision)]
    cleared = [decision.case_id for decision in kept if decision.decision == "clear" and editor.follows(decision)]
    if made:
        _commit(plan, made, changed, cleared, reviewer.name)
    outcome.approved = sum(decision.decision == "approve" for decision in kept)
    outcome.edited = sum(decision.decision == "approve" for decision in changed)
    outcome.retired, outcome.cleared = len(made) - len(kept), len(cleared)
    outcome.by_model = sum(decision.reviewed_by == "model" for decision in made)
    outcome.unreviewed = review_status(plan.evaluation)["unreviewed"]
    return outcome


def approve_cases(eval_file: Path, ids: Sequence[str], reviewer: Reviewer) -> ReviewOutcome:
    """Approves these cases, or all, as they are now."""
    evaluation = load_eval(eval_file)
    chosen, by_model = [case.id for case in select(evaluation, ids=ids).cases], reviewer.counts_as_model("")
    approve(evaluation, [] if by_model else chosen, chosen if by_model else [], reviewer=reviewer.name)
    unreviewed = review_status(evaluation)["unreviewed"]
    return ReviewOutcome(approved=len(chosen), by_model=len(chosen) * by_model, unreviewed=unreviewed)


def _commit(
    plan: PendingEdits, made: Sequence[Decision], changed: Sequence[Decision], cleared: Sequence[str], reviewer: str
) -> None:
    evaluation = plan.evaluation
    cases = {case.id: case for case in evaluation.cases}
    results = {
        one.decision_id: _result(one, cases[one.case_id], evaluation) if one.case_id in cases else "" for one in made
    }
    if changed:
        note_importing(evaluation, {one.decision_id: results[one.decision_id] for one in changed})
    plan.write()
    approved: dict[str, list[str]] = {"person": [], "model": []}
    for decision in (decision for decision in made if decision.decision == "approve"):
        approved[decision.reviewed_by].append(decision.case_id)
    replaced = {earlier.decision_id: "" for decision in made for earlier in decision.replaces}
    imported = {name: result for name, result in (replaced | results).items() if name}
    approve(evaluation, approved["person"], approved["model"], imported, cleared, reviewer)


def _result(decision: Decision, case: Case, evaluation: Eval) -> str:
    """A case's hash leaves out some columns, such as a recorded conversation, so the corrected ones are added."""
    return digest([evaluation.case_hashes[case.id], [field_value(case, name) for name in decision.corrections]])


def _read(export: Path, reviewer: Reviewer) -> list[tuple[str, Decision]]:
    fix, lines = "import the file that an eval's review page exported", []
    has_cells = is_table(export)  # in which a blank cell is no correction
    for row in read_rows(export, wanted=("case_id", "hash", "decision")):
        try:
            given = {name: value for name, value in row.values.items() if value != "" or not has_cells}
            words = {name: as_text(given[name]).strip().lower() for name in given.keys() & {"decision", "reviewed_by"}}
            decision = msgspec.convert(given | words, Decision, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(Problem(row.place, f"this line cannot be imported: {error}", fix)) from error
        by_model = reviewer.counts_as_model(decision.reviewed_by)
        decision = replace(decision, reviewed_by="model" if by_model else "person")
        # A line with no id is known by its content. A plain approval needs none, as repeating it does no harm.
        is_plain = decision == Decision(decision.case_id, decision.hash, "approve", reviewed_by=decision.reviewed_by)
        if not (decision.decision_id or is_plain):
            decision = replace(decision, decision_id=digest([given, reviewer.is_model]))
        lines.append((row.place, decision))
    if not lines:
        raise InputError(Problem(str(export), "it is empty", fix))
    return lines


def _refuse_another_evals(lines: Sequence[tuple[str, Decision]], evaluation: Eval) -> None:
    own_id = eval_id(evaluation)
    for place, decision in lines:
        if decision.eval not in ("", evaluation.name):
            cause = f'this decision is for the eval "{decision.eval}", and this one is "{evaluation.name}"'
            raise InputError(Problem(place, cause, "import it into the eval whose page exported it"))
        if decision.eval_id not in ("", own_id):
            cause = f'this decision is for another eval that is also called "{evaluation.name}"'
            setting = f'"eval_id": "{decision.eval_id}" in {approvals_file(evaluation).name}'
            fix = f"import it there; or, if this is a copy of that eval, set {setting}"
            raise InputError(Problem(place, cause, fix))


class _Editor:
    """Turns decisions into edits of the cases as they are now."""

    def __init__(self, eval_file: Path, evaluation: Eval) -> None:
        self._evaluation, self._corrector = evaluation, Corrector(eval_file, evaluation)
        self._approvals: Approvals = read_approvals(evaluation)
        self._cases = {case.id: case for case in evaluation.cases}
        self._retired = {case.id for case in evaluation.retired}

    def was_imported(self, decision: Decision) -> bool:
        """Its id is on file, or the case has exactly its corrections and has been approved with them."""
        if decision.decision_id in self._approvals.imported:
            return True
        case = self._cases.get(decision.case_id)
        if not case or decision.corrections or not decision.values or self.follows(decision):
            return False
        case_hash = self._evaluation.case_hashes[case.id]
        is_approved = self._approvals.status(case.id, case_hash).startswith("approved")
        return is_approved and decision.hash != case_hash and not _whole_values(decision, case) | _tags(decision, case)

    def was_begun(self, decision: Decision) -> bool:
        """An import that was stopped has made its corrections already."""
        noted = self._approvals.importing.get(decision.decision_id)
        return self._is_as_left_by(decision, noted)

    def follows(self, decision: Decision) -> Decision | None:
        """The last decision on this case that was already imported from the same page, if any."""
        return next((one for one in reversed(decision.replaces) if self._approvals.imported.get(one.decision_id)), None)

    def _is_as_left_by(self, decision: Decision, result: str | None) -> bool:
        case = self._cases.get(decision.case_id)
        return case is not None and result is not None and result == _result(decision, case, self._evaluation)

    def edit(self, decision: Decision) -> Json:
        name, earlier = decision.case_id, self.follows(decision)
        if name in self._retired and decision.decision == "reject":
            return {}
        if name in self._retired:
            raise NotApplicable("is retired", "remove its `retired` to bring it back")
        if decision.decision == "clear" and not earlier:
            return {}
        if not (case := self._cases.get(name)):
            raise NotApplicable(f"is not in {self._evaluation.name}", "check that this is its export")
        is_current = decision.hash == self._evaluation.case_hashes[name]
        if earlier:
            is_current = self._is_as_left_by(earlier, self._approvals.imported[earlier.decision_id])
            decision = _rebased(decision, earlier, case)
        if self.was_begun(decision):
            return _tags(decision, case)
        if not is_current:
            raise NotApplicable("has changed since the page was made", "review it again")
        if decision.decision == "reject":
            reason = decision.reason.strip() if is_reason(decision.reason) else "Rejected in review"
            return {"retired": reason + " (by a model)" * (decision.reviewed_by == "model")}
        typed = _whole_values(decision, case) | _tags(decision, case) | self._corrections(decision, case)
        edit: Json = SECRETS.reveal_in(typed, case)  # the page showed a marker in place of anything like a key
        if edit:
            self._corrector.check(case, edit, new_label=decision.new_label)
        return edit

    def _corrections(self, decision: Decision, case: Case) -> Json:
        edit: Json = {}
        for name, correction in decision.corrections.items():
            if (value := self._corrector.value(case, name, correction)) != field_value(case, name):
                holder = edit.setdefault("vars", {}) if name.startswith(COLUMN) else edit
                holder[name.removeprefix(COLUMN)] = value
        return edit


def _rebased(decision: Decision, earlier: Decision, case: Case) -> Decision:
    """The page made both from the case as it first was. This is the decision for the case as `earlier` left it."""
    corrections = {
        name: correction.after(earlier.corrections.get(name), field_value(case, name))
        for name, correction in decision.corrections.items()
    }
    if earlier.tags is not None:
        tags = earlier.tags_before if decision.tags is None else decision.tags
        decision = replace(decision, tags=tags, tags_before=earlier.tags)
    return replace(decision, corrections=corrections)


def _whole_values(decision: Decision, case: Case) -> Json:
    values = {name: with_line_ends_of(getattr(case, name), value) for name, value in decision.values.items()}
    return {name: value for name, value in values.items() if value != getattr(case, name)}


def _tags(decision: Decision, case: Case) -> Json:
    """Only what the reviewer added and removed is changed, so tags that were edited by hand meanwhile stay."""
    if decision.tags is None:
        return {}
    before = case.tags if decision.tags_before is None else decision.tags_before
    chosen = [tag for tag in decision.tags if tag in case.tags or tag not in before]
    tags = list(dict.fromkeys([*chosen, *(tag for tag in case.tags if tag not in before)]))
    return {} if tags == list(case.tags) else {"tags": tags}
