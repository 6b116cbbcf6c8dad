"""The references as they were before the baseline ran. A file that the app writes to could carry held-out cases."""

from dataclasses import replace
from pathlib import Path

from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.guards import CaseTexts
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Split
from evalrunner.errors import InputError, Problem
from evalrunner.store import write_file
from evalrunner.store.files import reading
from evalrunner.wording import count

_NAMES = "references"  # their list, which is written last


def _place(folder: ClimbFolder, number: int) -> Path:
    return folder.path / "files" / f"reference-{number}"


def _are_frozen(folder: ClimbFolder) -> bool:
    return (folder.path / "files" / f"{_NAMES}.json").exists()


def with_frozen_references(plan: Plan, folder: ClimbFolder) -> Plan:
    """The plan is returned as it is if the climb has frozen none yet."""
    if not _are_frozen(folder):
        return plan
    references = {name: _place(folder, number) for number, name in enumerate(folder.exact(_NAMES, list[str]))}
    if gone := [path for path in references.values() if not path.is_file()]:
        raise InputError(Problem(str(gone[0]), "the climb's copy of a reference is gone", "start a new climb"))
    return replace(plan, references=references)


def freeze_references(plan: Plan, folder: ClimbFolder, split: Split) -> Plan:
    """A climb that has begun keeps those that it has. One of 0.1.0 has none, and its app may have written to them."""
    if not plan.references or (folder.is_begun and _are_frozen(folder)):
        return plan
    if folder.is_begun and not folder.history().stop:
        quoted = CaseTexts(plan.evaluation.cases).inputs_in(plan.reference_text())
        if held_out := set(quoted).difference(split.train):
            cause = f"cannot resume, since the references now quote {count(len(held_out), 'held-out case')}"
            raise InputError(Problem(str(folder.path), cause, "start a new climb with another --out"))
    for number, path in enumerate(plan.references.values()):
        with reading(path):
            write_file(_place(folder, number), path.read_bytes())
    folder.save_exact(_NAMES, list(plan.references))
    return with_frozen_references(plan, folder)
