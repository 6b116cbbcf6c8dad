"""Reading eval.review.json, which says who approved which version of each case. `build.approvals` writes it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evalrunner.config.evaluation import Eval
from evalrunner.errors import InputError
from evalrunner.store import read_json


@dataclass(frozen=True)
class Approvals:
    """The fields are described in review.schema.json."""

    format: Literal[1] = 1
    eval_id: str = ""
    graders: dict[str, str] = field(default_factory=dict)
    approved: dict[str, str] = field(default_factory=dict)
    approved_by_model: dict[str, str] = field(default_factory=dict)
    imported: list[str] = field(default_factory=list)
    importing: dict[str, str] = field(default_factory=dict)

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


def count_reviewed(evaluation: Eval) -> int | None:
    """How many of the selected cases a person approved as they are now. None if the file is damaged."""
    try:
        approved = read_approvals(evaluation).approved
    except InputError:  # a merge conflict in it must not stop a run; `check` reports it
        return None
    return sum(approved.get(case.id) == evaluation.case_hashes[case.id] for case in evaluation.cases)
