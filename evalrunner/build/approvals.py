"""Who approved which version of each case: a file beside the eval, with a line a case."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evalrunner.config import Eval
from evalrunner.records import Json
from evalrunner.store import read_json, write_json


@dataclass(frozen=True)
class Approvals:
    format: Literal[1] = 1
    graders: dict[str, str] = field(default_factory=dict)  # hashes, by name and by case id
    approved: dict[str, str] = field(default_factory=dict)
    approved_by_model: dict[str, str] = field(default_factory=dict)

    def status(self, case_id: str, case_hash: str) -> str:
        if self.approved.get(case_id) == case_hash:
            return "approved"
        if self.approved_by_model.get(case_id) == case_hash:
            return "approved_by_model"
        return "edited" if case_id in self.approved or case_id in self.approved_by_model else "new"


def approvals_file(evaluation: Eval) -> Path:
    return evaluation.path.with_suffix(".review.json")


def read_approvals(evaluation: Eval) -> Approvals:
    path = approvals_file(evaluation)
    return read_json(path, Approvals) if path.exists() else Approvals()


def approve(evaluation: Eval, by_person: Iterable[str], by_model: Iterable[str] = ()) -> None:
    """Approves these cases as they are now, and forgets those that the eval no longer runs."""
    old, hashes = read_approvals(evaluation), evaluation.case_hashes

    def merged(earlier: dict[str, str], ids: Iterable[str]) -> dict[str, str]:
        both = earlier | {name: hashes[name] for name in ids}
        return {name: both[name] for name in sorted(both) if name in hashes}

    person, model = merged(old.approved, by_person), merged(old.approved_by_model, by_model)
    model = {name: value for name, value in model.items() if person.get(name) != hashes[name]}
    write_json(approvals_file(evaluation), Approvals(1, evaluation.grader_hashes, person, model))


def review_status(evaluation: Eval) -> Json:
    """A case is unreviewed until a person has approved it as it is now."""
    approvals = read_approvals(evaluation)
    found = Counter(approvals.status(case.id, evaluation.case_hashes[case.id]) for case in evaluation.cases)
    return {
        "approved": found["approved"],
        "unreviewed": found.total() - found["approved"],
        "edited": found["edited"],
        "approved_by_model": found["approved_by_model"],
        "graders_changed": approvals != Approvals() and approvals.graders != evaluation.grader_hashes,
    }
