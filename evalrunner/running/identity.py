"""Hashes of an app's settings and files. They say whether a run may be resumed and its answers reused."""

import glob
import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from evalrunner.config import Eval, read_environment, without_answers
from evalrunner.errors import InputError, Problem
from evalrunner.process import git_root, import_roots, project_files
from evalrunner.project import module_files
from evalrunner.project.environment import variable_names
from evalrunner.records import Case, Json, Key, Variant, as_text
from evalrunner.running.folder import REPORTS
from evalrunner.store import digest
from evalrunner.store.key_forms import SHORTEST
from evalrunner.store.secrets import SECRET_NAME
from evalrunner.templates import template_names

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
        self._is_copy = evaluation.import_roots is not None
        self._known: dict[tuple[object, ...], dict[str, str]] = {}

    def of_app(self, app: Json) -> dict[str, str]:
        """The files that `watch` matches, or else those of the eval's project and of the app's own code."""
        functions = [spec["function"].rpartition(":")[0] for spec in [app, *app.get("tools", ())] if "function" in spec]
        if not (functions or app["type"] == "command"):
            return {}
        # A function's own file counts whatever `watch` says, and even if git ignores it.
        own = self.named(functions) | self._of_modules(functions, app)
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

    def _of_modules(self, sources: list[str], app: Json) -> dict[str, str]:
        """For `function: package.module:name`: that module, in each of the project's folders that a worker searches."""
        names = [name for source in sources if not source.endswith(".py") for name in module_files(source)]
        if not names or self._is_copy:  # a climb checks the user's project once, and not each copy of it
            return {}
        roots = [self.folder, self.folder / app.get("cwd", ""), *import_roots(self.folder)]
        return self._hashes({root / name for root in roots for name in names})

    def _script_of(self, app: Json) -> list[str]:
        """The first file that a command names by a relative path: its program, or its interpreter's script."""
        names = (os.path.join(app.get("cwd", ""), item) for item in app.get("run", ()) if not os.path.isabs(item))
        return [name for name in names if os.path.isfile(self.folder / name) and not _is_interpreter(name)][:1]

    def _project(self, root: Path) -> dict[str, str]:
        if (key := ("project", root)) not in self._known:
            self._known[key] = self._hashes(set(project_files(root)) - self._not_the_app)
        return self._known[key]

    def _elsewhere(self, folder: Path, *, is_code: bool) -> dict[str, str]:
        """Hashes for a folder outside the eval's own. Without git, only code is hashed: the folder could be huge."""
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


_SHARED_SETTINGS = ("python", "state", "user", "workspace", "harness")
_SERVER_VARIABLES = {"claude": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}


class Identities:
    def __init__(self, evaluation: Eval, run_folder: Path) -> None:
        self._evaluation, self._files = evaluation, Files(evaluation, run_folder)
        self._parts = {variant.id: self._parts_of(variant.app) for variant in evaluation.variants}
        self._whole = {variant.id: self._whole_of(variant) for variant in evaluation.variants}
        self._columns = {variant.id: columns_read(variant.app, evaluation.settings) for variant in evaluation.variants}

    def request(self, key: Key, case: Case) -> str:
        """A hash of the app and of everything that it gets for this trial."""
        variant, _, repeat = key
        given = [case.input, self._columns[variant].of(case.vars), case.turns, case.state, case.workspace]
        return digest([self._whole[variant], repeat, given, self._files.of_case(case)])

    def hashes(self) -> dict[str, str]:
        """For run.json, under names that tell a person what changed."""
        hashes = {}
        for variant in self._evaluation.variants:
            for name, value in self._parts[variant.id].items():
                hashes[_stored_name(name, variant)] = value
        cases = sorted(self._evaluation.cases, key=lambda case: case.id)
        for columns in dict.fromkeys(found for found in self._columns.values() if found.named != ()):
            rows = [columns.of(row) for case in cases for row in case.recordings or [case.vars]]
            hashes[f"the cases' {', '.join(columns.named or ['other columns'])}"] = digest(rows)
        for case in cases:
            hashes |= self._files.of_case(case)
        return hashes

    def _parts_of(self, app: Json) -> dict[str, str]:
        settings = self._evaluation.settings
        app = app | {"env": _less_secrets(read_environment(app, self._evaluation.folder))}
        # `answer` only says how an output is read, so changing it must not run the app again.
        parts = {f"app.{key}": value for key, value in app.items() if key != "answer"}
        parts |= {key: settings.get(key) for key in _SHARED_SETTINGS}
        parts |= {f"${name}": value for name, value in _less_secrets(_variables_read(app)).items()}
        files = self._files.of_workspace(settings.get("workspace")) | self._files.of_app(app)
        return {_beside_file(name) if name in files else name: digest(v) for name, v in parts.items() if v} | files

    def _whole_of(self, variant: Variant) -> str:
        server = os.environ.get(_SERVER_VARIABLES.get(variant.app["type"], ""))
        return digest([self._parts[variant.id], variant.model, variant.effort, server])


def _stored_name(part: str, variant: Variant) -> str:
    return f"{part} of {variant.name}" if variant.name and part.startswith("app.") else part


def _beside_file(setting: str) -> str:
    """The name for a setting's hash when a file has its usual one, as `app.env` may."""
    return f"{setting} (the setting)"


def changed_variables(variant: Variant, folder: Path, app_hashes: dict[str, str]) -> list[str]:
    """The app's variables that are not named like secrets, if any of them differs from those of a stored run."""
    variables = _less_secrets(read_environment(variant.app, folder))
    stored = (app_hashes.get(_stored_name(name, variant)) for name in ("app.env", _beside_file("app.env")))
    return [] if digest(variables) in stored else list(variables)


def _variables_read(app: Json) -> dict[str, str]:
    """The environment variables that decide which server answers, or what it is asked."""
    names = variable_names(as_text([app["url"], app.get("body")])) if app["type"] == "http" else []
    if app["type"] == "openai" and not app.get("base_url"):  # each server has its own idea of a model's name
        names = ["OPENAI_BASE_URL"]
    return {name: os.environ.get(name, "") for name in names}


def _less_secrets(variables: dict[str, str]) -> dict[str, str]:
    """A rotated key is the same app, and the hash of a password could be guessed. TOKEN_LIMIT=500 is no secret."""
    return {
        name: value
        for name, value in variables.items()
        if not SECRET_NAME.search(name) or (value.isdigit() and len(value) < SHORTEST)
    }


@dataclass(frozen=True)
class Columns:
    """The columns of a case that an app may read."""

    named: tuple[str, ...] | None  # None if the app may read any column
    withheld: tuple[str, ...] = ()  # never given to the app, since they are part of the answer key

    def of(self, row: Json) -> Json:
        if self.named is None:
            return without_answers(row, self.withheld)
        return {name: row.get(name) for name in self.named}


def columns_read(app: Json, settings: Json) -> Columns:
    if app["type"] == "recorded":
        return Columns(tuple(filter(None, [app["column"], app.get("messages")])))
    templates = [app.get("system"), app.get("prompt"), settings.get("user", {}).get("goal")]
    names = {name for template in templates if template for name in template_names(template)} - {"input"}
    if app["type"] not in ("python", "http") and "vars" not in names:
        return Columns(tuple(sorted(names)))
    request = as_text([app["url"], app["headers"], app.get("body")]) if app["type"] == "http" else ""
    return Columns(
        None, tuple(name for name in settings["answer_columns"] if name not in names and name not in request)
    )
