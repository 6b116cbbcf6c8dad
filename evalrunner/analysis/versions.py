"""Scores of different eval versions are never compared. This says what differs, and what to do."""

from collections.abc import Mapping

from evalrunner.english import count
from evalrunner.errors import InputError, Problem, as_argument
from evalrunner.records import Json
from evalrunner.store import Manifest, StoredRun


def case_changes(old: Manifest, case_hashes: Mapping[str, str]) -> Json:
    """The ids of the cases that were added, changed and removed since `old`."""
    return _changes(old.case_hashes, case_hashes)


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, list[str]]:
    return {
        "added": [name for name in new if name not in old],
        "changed": [name for name in new if name in old and old[name] != new[name]],
        "removed": [name for name in old if name not in new],
    }


def differ_only_in_columns_read(settings: Json, other: Json) -> bool:
    """Whether two evals have the same cases and graders, though one reads a column that the other does not.

    A prompt that starts to use a column changes the version, yet it is just the kind of change that gets compared.
    """
    ours, theirs = settings.get("version_parts"), other.get("version_parts")
    if not (ours and theirs) or ours["core"] != theirs["core"]:
        return False
    return all(theirs["columns"].get(name, cells) == cells for name, cells in ours["columns"].items())


def version_notes(a: Manifest, b: Manifest) -> list[str]:
    """For two runs that can be compared."""
    notes = [manifest.config["graded_again"] for manifest in (a, b) if "graded_again" in manifest.config]
    if a.eval_version == b.eval_version:
        return notes
    first, second = (manifest.config["version_parts"]["columns"].keys() for manifest in (a, b))
    columns = ", ".join(sorted(first ^ second))
    return [*notes, f"The cases and graders are the same, but only one run reads: {columns}."]


def require_same_version(a: StoredRun, b: StoredRun) -> None:
    is_same = a.manifest.eval_version == b.manifest.eval_version
    if is_same or differ_only_in_columns_read(a.manifest.config, b.manifest.config):
        return
    cases = _listed("case", _changes(a.manifest.case_hashes, b.manifest.case_hashes))
    graders = _listed("grader", _changes(a.manifest.grader_hashes, b.manifest.grader_hashes))
    versions = f"{a.manifest.eval_version[:8]} and {b.manifest.eval_version[:8]}"
    cause = f"these runs are of different eval versions ({versions}), so their scores cannot be compared"
    older = min(a, b, key=lambda run: run.manifest.created_at).folder
    folder = as_argument(older)
    fix = f"grade the older answers with today's graders, and compare the new run: evalrunner regrade {folder}"
    if cases:
        fix = f"run both apps on today's cases; for the older one, --reuse {folder} keeps the answers that still apply"
    raise InputError(Problem(f"{a.folder} and {b.folder}", "\n  ".join([cause, *cases, *graders]), fix))


def _listed(noun: str, changes: Mapping[str, list[str]]) -> list[str]:
    return [
        f"{count(len(names), noun)} {change}: {', '.join(names[:5])}{', ...' if len(names) > 5 else ''}"
        for change, names in changes.items()
        if names
    ]
