"""Hashes of the files that an app is made of."""

import glob
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.process import git_root, project_files
from evalrunner.records import Case, Json
from evalrunner.run.folder import REPORTS

_NEVER_WATCHED = {".git", "__pycache__"}


def check_watch(evaluation: Eval) -> None:
    """A misspelt pattern would watch nothing, and a changed app would pass for the same one."""
    patterns = {pattern: None for variant in evaluation.variants for pattern in variant.app.get("watch") or ()}
    problems = [
        Problem(evaluation.path.name, f'watch: "{pattern}" matches no file', "give paths from the eval's folder")
        for pattern in patterns
        if not any(glob.iglob(pattern, root_dir=evaluation.folder, recursive=True))
    ]
    if problems:
        raise InputError(*problems)


class Files:
    """Hashes the files of an eval, by their paths from its folder."""

    def __init__(self, evaluation: Eval, run_folder: Path) -> None:
        self.folder = evaluation.folder
        self._run_folder = f"{run_folder.resolve()}{os.sep}"
        # Editing cases or limits, or reviewing them, does not change the app.
        beside = (f"{evaluation.path.stem}.review.json", "build.yaml", "hillclimb.yaml")
        self._not_the_app = {evaluation.path, *evaluation.case_files, *(self.folder / name for name in beside)}
        self._not_in_workspaces = self._not_the_app | evaluation.grader_files
        self._reports = REPORTS.absolute()
        self._known: dict[tuple[object, ...], dict[str, str]] = {}

    def of_app(self, app: Json) -> dict[str, str]:
        """The files that `watch` matches, or else those of the eval's project and of the app's own code."""
        functions = [spec["function"].rpartition(":")[0] for spec in [app, *app.get("tools", ())] if "function" in spec]
        if not (functions or app["type"] == "command"):
            return {}
        # A function's own file counts whatever `watch` says, and even if git ignores it.
        own = self.named(functions)
        if app.get("watch") is not None:
            return self._matching(app["watch"]) | own
        script = self._script_of(app)
        folders = [(self.folder / name).parent for name in [*functions, *script]]
        hashes = self._project(git_root(self.folder) or self.folder) | own | self.named(script)
        for folder in dict.fromkeys([*folders, self.folder / app.get("cwd", "")]):
            hashes |= self._elsewhere(folder.resolve(), is_code=folder in folders)
        return hashes

    def named(self, paths: Iterable[str]) -> dict[str, str]:
        return self._matching(map(glob.escape, paths))

    def of_workspace(self, workspace: Json | None) -> dict[str, str]:
        if not workspace:
            return {}
        key = ("workspace", workspace.get("from"))
        if key not in self._known:
            copied = self._find(glob.escape(workspace["from"])) if workspace.get("from") else ()
            files = set(copied) - self._not_in_workspaces
            self._known[key] = self._hashes(file for file in files if not file.is_relative_to(self._reports))
        return self._known[key] | self.named(workspace.get("files", {}).values())

    def of_case(self, case: Case) -> dict[str, str]:
        if not (case.workspace or case.attachments):
            return {}
        return self.of_workspace(case.workspace) | self.named(case.attachments)

    def _script_of(self, app: Json) -> list[str]:
        """The first file that a command names by a relative path: its program, or its interpreter's script."""
        names = (os.path.join(app.get("cwd", ""), item) for item in app.get("run", ()) if not os.path.isabs(item))
        return [name for name in names if os.path.isfile(self.folder / name) and not _is_interpreter(name)][:1]

    def _project(self, root: Path) -> dict[str, str]:
        if (key := ("project", root)) not in self._known:
            self._known[key] = self._hashes(set(project_files(root)) - self._not_the_app)
        return self._known[key]

    def _elsewhere(self, folder: Path, *, is_code: bool) -> dict[str, str]:
        """For a folder that may be outside the eval's project. Outside git, it could hold a whole disk."""
        if folder.is_relative_to(self.folder.resolve()) or not folder.is_dir():
            return {}
        if root := git_root(folder):
            return self._project(root)
        if not is_code:
            return {}
        packages = (file for mark in folder.glob("*/__init__.py") for file in mark.parent.rglob("*.py"))
        return self._hashes({*folder.glob("[!.]*"), *packages} - self._not_the_app)

    def _matching(self, patterns: Iterable[str]) -> dict[str, str]:
        listed = tuple(patterns)
        if (key := ("patterns", listed)) not in self._known:
            self._known[key] = self._hashes({file for pattern in listed for file in self._find(pattern)})
        return self._known[key]

    def _find(self, pattern: str) -> Iterable[Path]:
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


def _is_interpreter(name: str) -> bool:
    return Path(name).name.startswith("python")  # such as .venv/bin/python, which comes before the script


def _hash_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except PermissionError:
        return "unreadable"  # to the app too
