"""Writing eval.review.json: the eval's id, its approved cases, and the decisions that were imported."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace

from evalrunner.config import Eval
from evalrunner.config.evaluation import Approvals, approvals_file, has_conflict, read_approvals
from evalrunner.errors import FatalError
from evalrunner.project import git_origin
from evalrunner.records import Json
from evalrunner.store import digest, write_json


@dataclass(frozen=True)
class Reviewer:
    """Who made the decisions that a command records. An imported line may say that itself."""

    name: str = ""  # --by
    is_model: bool = False  # --by-model, which overrules the lines
    is_at_terminal: bool = False

    def counts_as_model(self, marked: str) -> bool:
        """A caller with no terminal may be a coding agent, so it must name the person."""
        return self.is_model or (marked == "model" if marked else not (self.name or self.is_at_terminal))


def eval_id(evaluation: Eval) -> str:
    """The id on file, or else one that all clones of the repository agree on. Empty if there is neither."""
    if stored := read_approvals(evaluation).eval_id:
        return stored
    return digest(origin) if (origin := git_origin(evaluation.path)) else ""


def assign_eval_id(evaluation: Eval) -> str:
    """Stores an id, so that it moves with the eval, and resolves any merge conflict. A read-only file is left."""
    approvals, known = read_approvals(evaluation), eval_id(evaluation)
    if approvals.eval_id and not has_conflict(evaluation):
        return known
    try:
        _write(evaluation, replace(approvals, eval_id=known or secrets.token_hex(8)))
    except FatalError:
        return known
    return eval_id(evaluation)


def note_importing(evaluation: Eval, results: Mapping[str, str]) -> None:
    """Call it before changing a case file. If the import is stopped, the next one then knows what was corrected."""
    old = read_approvals(evaluation)
    _write(evaluation, replace(old, importing=old.importing | dict(results)))


def approve(
    evaluation: Eval,
    by_person: Collection[str],
    by_model: Iterable[str] = (),
    decisions: Mapping[str, str] = {},
    cleared: Collection[str] = (),
    reviewer: str = "",
) -> None:
    """Approves these cases as they are now, and forgets the `cleared` ones and those that the eval no longer runs.

    The same write marks the ids in `decisions` as imported, each with what it led to.
    """
    old, hashes = read_approvals(evaluation), evaluation.case_hashes

    def merged(earlier: dict[str, str], ids: Iterable[str]) -> dict[str, str]:
        both = earlier | {name: hashes[name] for name in ids}
        return {name: both[name] for name in sorted(both) if name in hashes and name not in cleared}

    person, model = merged(old.approved, by_person), merged(old.approved_by_model, by_model)
    reviewers = old.reviewers | dict.fromkeys(by_person, reviewer)
    new = replace(
        old,
        graders=evaluation.grader_hashes,
        approved=person,
        approved_by_model={name: value for name, value in model.items() if person.get(name) != hashes[name]},
        reviewers={name: reviewers[name] for name in person if reviewers.get(name)},
        imported={
            name: old.imported.get(name) or decisions.get(name, "") for name in sorted({*old.imported, *decisions})
        },
        importing={name: result for name, result in old.importing.items() if name not in decisions},
    )
    _write(evaluation, new)


def _write(evaluation: Eval, approvals: Approvals) -> None:
    write_json(approvals_file(evaluation), {key: value for key, value in asdict(approvals).items() if value})


def review_status(evaluation: Eval) -> Json:
    """A case is unreviewed until a person has approved it as it is now."""
    approvals = read_approvals(evaluation)
    found = Counter(approvals.status(case.id, evaluation.case_hashes[case.id]) for case in evaluation.cases)
    return {
        "approved": found["approved"],
        "unreviewed": found.total() - found["approved"],
        "edited": found["edited"],
        "approved_by_model": found["approved_by_model"],
        "graders_changed": bool(approvals.graders or approvals.approved)
        and approvals.graders != evaluation.grader_hashes,
    }
