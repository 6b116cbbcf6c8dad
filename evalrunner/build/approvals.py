"""Who approved which version of each case: a file beside the eval, with a line a case."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from evalrunner.config import Eval
from evalrunner.config.approvals import Approvals, approvals_file, read_approvals
from evalrunner.records import Json
from evalrunner.store import write_json


def approve(evaluation: Eval, by_person: Iterable[str], by_model: Iterable[str] = ()) -> None:
    """Approves these cases as they are now, and forgets those that the eval no longer runs."""
    old, hashes = read_approvals(evaluation), evaluation.case_hashes

    def merged(earlier: dict[str, str], ids: Iterable[str]) -> dict[str, str]:
        both = earlier | {name: hashes[name] for name in ids}
        return {name: both[name] for name in sorted(both) if name in hashes}

    person, model = merged(old.approved, by_person), merged(old.approved_by_model, by_model)
    model = {name: value for name, value in model.items() if person.get(name) != hashes[name]}
    new = replace(old, graders=evaluation.grader_hashes, approved=person, approved_by_model=model)
    write_json(approvals_file(evaluation), new)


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
