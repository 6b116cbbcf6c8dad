"""The `Project` of an eval, and the hashes of the files that its apps and cases consist of."""

import glob
import os
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from pathlib import Path

from evalrunner.apps import options_of
from evalrunner.config import Eval
from evalrunner.config.versioning import helpers_of
from evalrunner.errors import InputError, Problem
from evalrunner.project import Project, files_in, import_roots
from evalrunner.project.dependencies import Dependencies
from evalrunner.project.project import Hashes, has_only_grown
from evalrunner.project.user_code import code_files
from evalrunner.records import Case, Json
from evalrunner.running.folder import REPORTS
from evalrunner.store import Manifest, read_trials
from evalrunner.store.runs import MANIFEST, RESULTS, TRANSCRIPTS

_RECORDS = ("", ".txt", ".out", ".jsonl", ".ndjson", ".csv", ".tsv")
DATABASES = (".db", ".sqlite", ".sqlite3", "-wal", "-shm")
_SLACK_S = 0.2  # between a trial's end and its line
_EXIT_S = 2  # for the app's process to end, after the run's last line


def project_of(evaluation: Eval) -> Project:
    inputs = {name for case in evaluation.cases for name in case.attachments}
    for workspace in workspaces_of(evaluation):
        inputs |= {
            workspace.get("from", ""),
            *workspace.get("files", {}).values(),
            *workspace.get("hidden", {}).values(),
        }
    inputs |= {spec.get("baseline", {}).get("run") for spec in evaluation.grader_specs}

    def absolute(names: Iterable[str | None]) -> frozenset[Path]:
        return frozenset(evaluation.folder / name for name in names if name)

    return Project(
        eval_file=evaluation.path,
        base_files=evaluation.base_files,
        case_files=evaluation.case_files,
        grader_files=evaluation.grader_files,
        grader_helpers=absolute(helpers_of(evaluation.settings)),
        app_files=evaluation.app_files,
        env_files=absolute(variant.app.get("env_file") for variant in evaluation.variants),
        inputs=absolute(inputs),
    )


def workspaces_of(evaluation: Eval) -> list[Json]:
    return list(filter(None, [evaluation.settings.shared_workspace, *(case.workspace for case in evaluation.cases)]))


def roots_of(evaluation: Eval) -> Sequence[Path]:
    return import_roots(evaluation.folder) if evaluation.import_roots is None else evaluation.import_roots


def private_paths(evaluation: Eval, *runs: Path | None) -> frozenset[Path]:
    """What no sandbox shows and no workspace copies: the answer key, secrets and other trials."""
    return project_of(evaluation).private | {run.absolute() for run in (REPORTS, *runs) if run}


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


def _functions_of(app: Json) -> list[Json]:
    """The app if it is a function, and each of its tools that is one."""
    return [spec for spec in [app, *app.get("tools", ())] if "function" in spec]


def _modules_of(app: Json) -> list[str]:
    return [spec["function"].rpartition(":")[0] for spec in _functions_of(app)]


def is_unwatched_code(app: Json) -> bool:
    """Whether it runs the user's code, and does not say which files that code consists of."""
    return options_of(app).runs_user_code and app.get("watch") is None


class Files:
    def __init__(self, evaluation: Eval, run_folder: Path) -> None:
        self._project, self._folder = project_of(evaluation), evaluation.folder
        self._run_folder = f"{run_folder.resolve()}{os.sep}"
        self._is_copy = evaluation.import_roots is not None
        self._named: dict[str, Hashes] = {}
        self._workspaces: dict[str, Hashes] = {}

    def of_app(self, app: Json) -> Hashes:
        """The files that `watch` matches. A function's own file counts too, even if git ignores it."""
        if not options_of(app).runs_user_code:
            return {}
        modules = _modules_of(app)
        watched = (file for pattern in app.get("watch") or () for file in self._project.matching(pattern))
        script = self._script_of(app) if app.get("watch") is None else []
        # A climb checks the user's project once, and not each copy of it.
        own = [] if self._is_copy else [file for spec in _functions_of(app) for file in code_files(spec, self._folder)]
        return self._hashes([*watched, *own]) | self._of_paths([*modules, *script])

    def around_app(self, app: Json) -> Hashes:
        return self._hashes(self.files_around(app))

    def files_around(self, app: Json) -> set[Path]:
        """For code with no `watch`: every file of the eval's project, and of the project that the code is in."""
        if not is_unwatched_code(app):
            return set()
        project = self._project
        files = set(project.sources(project.root))
        code = [(self._folder / name).parent for name in [*_modules_of(app), *self._script_of(app)]]
        for folder in dict.fromkeys([*code, self._folder / app.get("cwd", "")]):
            files.update(project.sources_around(folder.resolve(), is_code=folder in code))
        return files

    def of_workspace(self, workspace: Json | None) -> Hashes:
        if not workspace:
            return {}
        source = workspace.get("from", "")
        if source not in self._workspaces:
            copied = set(files_in(self._folder / source) if source else ())
            copied -= self._project.not_the_app | self._project.grader_files
            reports = REPORTS.absolute()
            self._workspaces[source] = self._hashes(file for file in copied if not file.is_relative_to(reports))
        return self._workspaces[source] | self._of_paths(workspace.get("files", {}).values())

    def of_case(self, case: Case) -> Hashes:
        if not (case.workspace or case.attachments):
            return {}
        return self.of_workspace(case.workspace) | self._of_paths(case.attachments)

    def _of_paths(self, paths: Iterable[str]) -> Hashes:
        hashes: Hashes = {}
        for path in paths:
            if path not in self._named:
                self._named[path] = self._hashes(files_in(self._folder / path))
            hashes |= self._named[path]
        return hashes

    def _script_of(self, app: Json) -> list[str]:
        """The first file that a command names by a relative path, other than an interpreter like .venv/bin/python."""
        names = (os.path.join(app.get("cwd", ""), item) for item in app.get("run", ()) if not os.path.isabs(item))
        files = (name for name in names if os.path.isfile(self._folder / name))
        return [name for name in files if not Path(name).name.startswith("python")][:1]

    def _hashes(self, files: Iterable[Path]) -> Hashes:
        outside = (file for file in files if file.suffix != ".pyc" and not str(file).startswith(self._run_folder))
        return self._project.hashes(outside)


def written_by_app(changed: Collection[str], folder: Path, run_folder: Path, run: Manifest) -> set[str]:
    """Those of the changed files that a run's own app seems to have written. They must not stop it from resuming.

    A new file must have been written while the run was going. An older one must be a record that has only grown, or a
    database, and must have been written along with the run's last answers. An edit by a person is seldom like that.
    A file that the app's Python code imports, or names without writing to it, is never one of them.
    """
    if not (changed and (run_folder / TRANSCRIPTS).exists()):
        return set()
    one_trial = max((trial.latency_s or 0.0 for trial in read_trials(run_folder).values()), default=0.0) + _SLACK_S
    last_answer, summary, manifest, results, locked = (
        path.stat().st_mtime if (path := run_folder / name).exists() else 0
        for name in (TRANSCRIPTS, "summary.json", MANIFEST, RESULTS, ".lock")
    )
    # The lock is made once, at the start. A later one marks a copy, whose times say nothing about the run.
    began = max(datetime.fromisoformat(run.created_at).timestamp(), locked)
    # A kill leaves no summary, and `report` writes it again later.
    end = min(summary, max(manifest, results) + _EXIT_S) if summary >= manifest else last_answer + one_trial
    read = Dependencies(folder, app_code=(), never=())
    for spec in (spec for variant in run.variants for spec in (variant.app, *variant.app.get("tools", ()))):
        for file in code_files(spec, folder):
            if file.suffix == ".py":
                read.add(file)

    def is_the_apps(name: str) -> bool:
        written = os.path.getmtime(folder / name)
        if name not in run.app_hashes:
            return began <= written <= end
        is_record = Path(name).suffix in _RECORDS and has_only_grown(folder / name, run.app_hashes[name])
        return max(began, last_answer - one_trial) <= written <= end and (is_record or name.endswith(DATABASES))

    return {name for name in changed if is_the_apps(name) and Path(os.path.normpath(folder / name)) not in read.used}
