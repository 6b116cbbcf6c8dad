"""What a run's own app wrote, going by the time of writing. It must not stop the run from resuming."""

import os
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from evalrunner.project.dependencies import SCRIPTS, Dependencies
from evalrunner.project.listing import DATABASES
from evalrunner.project.project import FILE, Hashes, has_only_grown
from evalrunner.project.surroundings import APPS_OWN, changed_in_databases, database_of, own_marks, with_log
from evalrunner.project.user_code import code_files, with_tools
from evalrunner.store import Manifest, read_trials
from evalrunner.store.calls import CALLS, IN_FLIGHT
from evalrunner.store.runs import CASES, MANIFEST, RESULTS, TRANSCRIPTS

_RECORDS = ("", ".txt", ".out", ".jsonl", ".ndjson", ".csv", ".tsv")
_SLACK_S = 0.2  # between a trial's end and its line
_STEP_S = 10  # for what an agent does between two model calls
_EXIT_S = 2  # for the app's process to end, after the run's last line


class _Times(NamedTuple):
    began: float
    last_trial: float  # when it may have begun
    ended: float

    def cover(self, file: Path) -> bool:
        return file.exists() and self.began <= file.stat().st_mtime <= self.ended


def _times_of(run_folder: Path, run: Manifest, after_a_call_s: float = _SLACK_S) -> _Times:
    one_trial = max((trial.latency_s or 0.0 for trial in read_trials(run_folder).values()), default=0.0) + _SLACK_S
    last_answer, summary, manifest, results, cases, *calls = (
        path.stat().st_mtime if (path := run_folder / name).exists() else 0
        for name in (TRANSCRIPTS, "summary.json", MANIFEST, RESULTS, CASES, CALLS, IN_FLIGHT)
    )
    # The cases are stored at the start. A later file marks a copy, whose times say nothing about the run.
    began = max(datetime.fromisoformat(run.created_at).timestamp(), cases)
    # A kill leaves no summary, and `report` writes it again later.
    killed = max(last_answer + one_trial, max(calls) + after_a_call_s)
    ended = min(summary, max(manifest, results) + _EXIT_S) if summary >= manifest else killed
    return _Times(began, last_answer - one_trial, ended)


def own_tables(now: Hashes, folder: Path, run_folder: Path, run: Manifest) -> Hashes:
    """The marks for the tables that the app writes. A run that was killed has not stored them."""
    own = list(own_marks(run.app_hashes))
    if changed := changed_in_databases(run.app_hashes, now):
        times = _times_of(run_folder, run, _STEP_S)
        own += [name for name in changed if times.cover(with_log(folder / database_of(name))[-1])]
    return dict.fromkeys(own, APPS_OWN)


def own_files(changed: Collection[str], folder: Path, run_folder: Path, run: Manifest) -> set[str]:
    """Those of the changed files that the app seems to have written.

    A new file must have been written while the run was going. An older one must be a record that has only grown, or a
    database, and must have been written along with the run's last answers. An edit by a person is seldom like that.
    A file that the app's Python code imports, or names without writing to it, is never one of them.

    Data that counts only because the code uses it is the app's whenever it was written while the run was going.
    """
    if not (changed and (run_folder / TRANSCRIPTS).exists()):
        return set()
    times, read = _times_of(run_folder, run), Dependencies(folder, app_code=(), never=())
    for spec in with_tools(*(variant.app for variant in run.variants)):
        for file in code_files(spec, folder):
            if file.suffix == ".py":
                read.add(file)
    paths = {name: Path(os.path.normpath(folder / name.removeprefix(FILE))) for name in changed}
    output_folders = {path.parent for path in paths.values() if times.cover(path)}

    def is_the_apps(name: str, path: Path) -> bool:
        is_new = name not in run.app_hashes
        if name.startswith(FILE):  # another run may have added to a folder of outputs since
            return path.suffix not in SCRIPTS and (times.cover(path) or (is_new and path.parent in output_folders))
        if path in read.used or not times.cover(path):
            return False
        if is_new:
            return True
        is_record = path.suffix in _RECORDS and has_only_grown(path, run.app_hashes[name])
        return path.stat().st_mtime >= times.last_trial and (is_record or name.endswith(DATABASES))

    return {name for name, path in paths.items() if is_the_apps(name, path)}
