"""Hashes of the files that an app is made of."""

import glob
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from evalrunner.config import Eval
from evalrunner.process import git_root, project_files
from evalrunner.records import Case, Json

_NEVER_WATCHED = {".git", "__pycache__"}


class Files:
    """Hashes the files of an eval, each of them once."""

    def __init__(self, evaluation: Eval, run_folder: Path) -> None:
        self.folder = evaluation.folder
        self._run_folder = f"{run_folder.resolve()}{os.sep}"
        # Editing cases or limits, or reviewing them, does not change the app.
        beside = (f"{evaluation.path.stem}.review.json", "build.yaml", "hillclimb.yaml")
        self._not_the_app = {evaluation.path, *evaluation.case_files, *(self.folder / name for name in beside)}
        self._known: dict[tuple[str, ...] | None, dict[str, str]] = {}

    def watched(self, globs: Iterable[str] | None) -> dict[str, str]:
        """The files that `globs` match, or else the whole project's."""
        key = None if globs is None else tuple(globs)
        if key not in self._known:
            if key is None:
                found = set(project_files(git_root(self.folder) or self.folder)) - self._not_the_app
            else:
                found = {file for pattern in key for file in self._matching(pattern)}
            self._known[key] = self._hashes(found)
        return self._known[key]

    def named(self, paths: Iterable[str]) -> dict[str, str]:
        return self.watched(map(glob.escape, paths))

    def of_workspace(self, workspace: Json | None) -> dict[str, str]:
        if not workspace:
            return {}
        return self.named([*workspace.get("files", {}).values(), *filter(None, [workspace.get("from")])])

    def of_case(self, case: Case) -> dict[str, str]:
        if not (case.workspace or case.attachments):
            return {}
        return self.of_workspace(case.workspace) | self.named(case.attachments)

    def _matching(self, pattern: str) -> Iterable[Path]:
        for name in glob.iglob(pattern, root_dir=self.folder, recursive=True):
            path = self.folder / name
            for file in path.rglob("*") if path.is_dir() else [path]:
                if not _NEVER_WATCHED.intersection(file.relative_to(path.parent).parts) and file.suffix != ".pyc":
                    yield file

    def _hashes(self, files: Iterable[Path]) -> dict[str, str]:
        hashes = {}
        for file in sorted(map(os.fspath, files)):
            if not file.startswith(self._run_folder) and os.path.isfile(file):
                hashes[os.path.relpath(file, self.folder).replace(os.sep, "/")] = _hash_file(file)
        return hashes


def _hash_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except PermissionError:
        return "unreadable"  # to the app too
