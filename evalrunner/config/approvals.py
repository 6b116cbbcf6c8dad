"""Reading eval.review.json, which says who approved which version of each case. `build.approvals` writes it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from evalrunner.config.evaluation import Eval
from evalrunner.errors import InputError
from evalrunner.store import read_json
from evalrunner.store.files import reading

# As git marks one: our lines, in some styles the common ancestor's, and their lines.
_CONFLICT = re.compile(rb"^<{7}[^\n]*\n(.*?)(?:^\|{7}.*?)?^={7}\r?\n(.*?)^>{7}[^\n]*", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Approvals:
    """The fields are described in review.schema.json."""

    format: Literal[1] = 1
    eval_id: str = ""
    graders: dict[str, str] = field(default_factory=dict)
    approved: dict[str, str] = field(default_factory=dict)
    approved_by_model: dict[str, str] = field(default_factory=dict)
    imported: dict[str, str] = field(default_factory=dict)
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
    """Two reviewers' files conflict in git wherever their lines are neighbours. Both sides of a conflict count."""
    path = approvals_file(evaluation)
    if has_conflict(evaluation):
        sides = (_CONFLICT.sub(side, path.read_bytes()) for side in (rb"\1", rb"\2"))
        with suppress(ValueError):  # it is damaged as well, which read_json reports
            return _joined(evaluation, *(msgspec.json.decode(side, type=Approvals) for side in sides))
    return read_json(path, Approvals) if path.exists() else Approvals()


def has_conflict(evaluation: Eval) -> bool:
    with reading(path := approvals_file(evaluation)):
        return path.exists() and _CONFLICT.search(path.read_bytes()) is not None


def _joined(evaluation: Eval, ours: Approvals, theirs: Approvals) -> Approvals:
    def both(one: dict[str, str], other: dict[str, str], current: dict[str, str]) -> dict[str, str]:
        """Where they differ, the hash that is still current wins."""
        fitting = {name: value for name, value in other.items() if current.get(name) == value}
        return dict(sorted((other | one | fitting).items()))

    return Approvals(
        eval_id=ours.eval_id or theirs.eval_id,
        graders=ours.graders or theirs.graders,
        approved=both(ours.approved, theirs.approved, evaluation.case_hashes),
        approved_by_model=both(ours.approved_by_model, theirs.approved_by_model, evaluation.case_hashes),
        imported=both(ours.imported, theirs.imported, {}),
        importing=both(ours.importing, theirs.importing, {}),
    )


def count_reviewed(evaluation: Eval) -> int | None:
    """How many of the selected cases a person approved as they are now. None if the file is damaged."""
    try:
        approved = read_approvals(evaluation).approved
    except InputError:  # that must not stop a run; `check` reports it
        return None
    return sum(approved.get(case.id) == evaluation.case_hashes[case.id] for case in evaluation.cases)
