"""The files that an eval's apps and cases consist of, their hashes, and the cases that an app could read in them."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import filterfalse, islice
from pathlib import Path

from evalrunner.apps import options_of
from evalrunner.config import Eval
from evalrunner.config.finding import evals_among
from evalrunner.config.versioning import helpers_of
from evalrunner.documents import read_yaml
from evalrunner.errors import InputError, Problem
from evalrunner.project import Project, files_in, import_roots, real
from evalrunner.project.borrowing import WEIGHTS, is_tool
from evalrunner.project.corpus import find_cases
from evalrunner.project.dependencies import SCRIPTS
from evalrunner.project.environment import read_environment
from evalrunner.project.listing import DATABASES, is_in_output, is_leftover, is_log
from evalrunner.project.project import Hashes, is_stray
from evalrunner.project.surroundings import CHROMA, changes_when_read
from evalrunner.project.user_code import code_files, code_used_by, is_named_on_import, paths_named_by, with_tools
from evalrunner.project.writes import Writes, writes_of
from evalrunner.records import Case, Json, as_text
from evalrunner.running.folder import REPORTS
from evalrunner.store.files import relative

_MOST_FILES = 100_000  # of one folder
_IN_SETTING = re.compile(r"[\w./*~-]+")
_LOGS_OR_KEYS = re.compile(
    r"(?i)(^|/)logs?/|(secrets?|credentials?|passwords?|\btoken|api.?keys?|service.?account)([./]|$)|client_secret"
    r"|\.(env|envrc|netrc|pgpass|pem|key|ledger)\b"
)
_CACHE_OR_LOG = re.compile(r"(?i)cache|-wal$|-shm$")  # among databases
_INSTALLED = ("node_modules", ".egg-info", ".dist-info")
_NOT_TEXT = (*WEIGHTS, ".faiss", ".npy", ".npz", ".png", ".jpg", ".jpeg", ".webp", ".gif", ".mp3", ".mp4", ".wav")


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


def case_patterns(config_files: Iterable[Path]) -> Iterator[str]:
    """A new file that fits one of them has cases."""
    for file in config_files:
        with suppress(InputError):  # it is broken, or is being saved
            entries = data.get("cases") if isinstance(data := read_yaml(file).data, dict) else None
            for entry in entries if isinstance(entries, list) else [entries]:
                if isinstance(entry, dict) and isinstance(entry.get("file"), str):
                    yield os.path.join(glob.escape(str(file.parent)), entry["file"])


def _modules_of(app: Json) -> list[str]:
    return [spec["function"].rpartition(":")[0] for spec in with_tools(app) if "function" in spec]


def code_of(evaluation: Eval, *apps: Json) -> set[Path]:
    """The apps' scripts and modules, with all that those import, and the data files that they name."""
    return code_used_by(with_tools(*apps), evaluation.folder, never={*evaluation.config_files, *evaluation.case_files})


def is_unwatched_code(app: Json) -> bool:
    """Whether it runs the user's code, and does not say which files that code consists of."""
    return options_of(app).runs_user_code and app.get("watch") is None


def _data_in(folder: Path) -> Iterator[Path]:
    """Without installed packages, and without the hidden files in which tools keep their state."""

    def is_data(path: Path) -> bool:
        return not (path.name.startswith(".") or path.name.endswith(_INSTALLED) or is_leftover(path.name))

    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in sorted(folders) if is_data(inner := Path(parent, name)) and not is_tool(inner)]
        yield from (file for name in names if is_data(file := Path(parent, name)) and file.is_file())


class Files:
    """Each file is read, and each app's code analysed, only once."""

    def __init__(self, evaluation: Eval, run_folder: Path) -> None:
        self._evaluation, self._project, self._folder = evaluation, project_of(evaluation), evaluation.folder
        self._of_eval = evaluation.case_files | set(evaluation.config_files)
        self._run_folder = f"{run_folder.resolve()}{os.sep}"
        self._is_copy = evaluation.import_roots is not None
        self._paths_named_by = cache(paths_named_by)
        self._writes_of = cache(writes_of)
        self._code: dict[str, set[Path]] = {}
        self._read: dict[str, set[Path]] = {}
        self._named: dict[str, Hashes] = {}
        self._workspaces: dict[str, Hashes] = {}

    def of_app(self, app: Json) -> Hashes:
        """The files that `watch` matches. A function's own file counts too, even if git ignores it."""
        if not options_of(app).runs_user_code:
            return {}
        modules = _modules_of(app)
        watched = filterfalse(changes_when_read, self._watched_by(app))
        script = self._script_of(app) if app.get("watch") is None else []
        # A climb checks the user's project once, and not each copy of it.
        functions = [] if self._is_copy else [spec for spec in with_tools(app) if "function" in spec]
        own = [file for spec in functions for file in code_files(spec, self._folder)]
        return self._hashes([*watched, *own]) | self._of_paths([*modules, *script])

    def _watched_by(self, app: Json) -> set[Path]:
        matched = (file for pattern in app.get("watch") or () for file in self._project.matching(pattern))
        return {Path(os.path.normpath(file)) for file in matched}

    def around_app(self, app: Json) -> Hashes:
        return self._hashes(filterfalse(changes_when_read, self.files_around(app)))

    def files_around(self, app: Json) -> set[Path]:
        """For code with no `watch`: every file of the eval's project and of the code's, except other evals."""
        if not is_unwatched_code(app):
            return set()
        project = self._project
        files = set(project.sources(project.root))
        code = [(self._folder / name).parent for name in [*_modules_of(app), *self._script_of(app)]]
        for folder in dict.fromkeys([*code, self._folder / app.get("cwd", "")]):
            files.update(project.sources_around(folder.resolve(), is_code=folder in code))
        return files - self._other_evals

    @cached_property
    def _other_evals(self) -> set[Path]:
        """With their cases and reviews. They still count where the app's code names them."""
        evals = evals_among(self._project.sources(self._project.root))
        cases = (Path(name) for pattern in case_patterns(evals) for name in glob.iglob(pattern, recursive=True))
        reviews = (file.with_suffix(".review.json") for file in evals)
        return {Path(os.path.normpath(file)) for file in (*evals, *cases, *reviews)}

    def code_of(self, app: Json) -> set[Path]:
        """Worked out once for all the variants that start in the same files."""
        starts = str([code_files(spec, self._folder) for spec in with_tools(app)])
        if starts not in self._code:
            self._code[starts] = code_of(self._evaluation, app)
        return self._code[starts]

    def used_by_code(self, app: Json) -> Hashes:
        """The files that count because the code uses them, although `watch` may leave them out or git ignore them.

        A whole folder counts only for code with no `watch`. It may be for output, and would then prevent every reuse.
        """
        files = self.named_by_code(app) | (self.read_by(app) if is_unwatched_code(app) else set())
        return self._project.quick_hashes(self._without_state(files))

    def named_by_code(self, app: Json) -> set[Path]:
        """The app's code, and the single files that it names and is not seen to write while it answers."""
        code = self.code_of(app)
        named = (path for path in self._paths_in(code, app) if path.suffix and os.path.isfile(path))
        read = filterfalse(self._writes(app).is_output, named)
        return self._without_state(code | {Path(os.path.normpath(path)) for path in read})

    def read_by(self, app: Json) -> set[Path]:
        """All that it may read, going by its code and its settings, except what it writes while it answers."""
        if (key := as_text(app)) not in self._read:
            self._read[key] = self._reached_by(app, self._writes(app).is_output)
        return self._read[key]

    def databases_of(self, app: Json) -> set[Path]:
        """Those known by their tables: Chroma's, and any that it may read although no list of its files has it."""
        listed = self._watched_by(app) | self.files_around(app)
        databases = {file for file in listed | self.read_by(app) if file.name.endswith(DATABASES) and file.is_file()}
        others = (file for file in databases - listed if not _CACHE_OR_LOG.search(self._from_root(file)))
        return self._without_output(others) | {file for file in databases if file.name == CHROMA}

    def look_again(self) -> None:
        """For the paths that the code names, and that the app has made since."""
        self._paths_named_by.cache_clear()
        self._read.clear()

    def cases_in(self, apps: Iterable[Json]) -> dict[str, list[str]]:
        """The ids of the cases that these apps could look up, by the file's path from the eval's folder."""
        read = {file for app in apps if options_of(app).runs_user_code for file in self.read_by(app)}
        files = [file for file in sorted(read) if not (file.name.endswith(_NOT_TEXT) or is_log(file.name))]
        found = find_cases(self._evaluation.cases, files)
        return {
            relative(file, self._folder): ids
            for file, ids in found.items()
            if not (is_in_output(file) or file.name.endswith((".ledger.json", ".review.json")))
        }

    def data_of(self, app: Json) -> set[Path]:
        """The same, with what it writes and reads back, such as an index that it builds when that is missing."""
        return self._without_output(self._reached_by(app, self._writes(app).is_never_read))

    def _writes(self, app: Json) -> Writes:
        specs = with_tools(app)
        functions = (spec["function"].rpartition(":")[2] for spec in specs if "function" in spec)
        scripts = (file for spec in specs if "run" in spec for file in code_files(spec, self._folder))
        names = frozenset(part for function in functions for part in function.split("."))
        return self._writes_of(frozenset(self.code_of(app)), names, frozenset(scripts))

    def _reached_by(self, app: Json, is_output: Callable[[Path], bool]) -> set[Path]:
        """The files that it names, and those in a folder or under a pattern that it names."""
        folder, specs, root, code = self._folder, with_tools(app), self._project.root, self.code_of(app)
        settings = as_text(
            [[*read_environment(spec, folder).values(), spec.get("args"), spec.get("run")] for spec in specs]
        )
        paths = {
            start / name for start in (folder / app.get("cwd", ""), root) for name in _IN_SETTING.findall(settings)
        }
        paths = {path for path in paths if path.is_relative_to(root)}  # any other is probably a tool's
        paths |= self._paths_in(code, app)
        paths |= {Path(found) for path in paths if "*" in path.name for found in self._matching(path)}
        found = (file for path in filterfalse(is_output, paths) for file in self._files_at(path))
        files = {Path(os.path.normpath(file)) for file in filterfalse(is_output, found)}
        files |= self._watched_by(app) - self._of_eval
        if "run" not in app:  # a grader or a demo in the app's file may read the cases, though the app does not
            names = {f: spec.get("function", "").rpartition(":")[2] for spec in specs for f in code_files(spec, folder)}
            for file in (file for file in self._of_eval if file.name not in settings):
                if not any(is_named_on_import(file.name, source, names.get(source)) for source in code):
                    files.discard(file)
        return files | code

    def _paths_in(self, code: Iterable[Path], app: Json) -> set[Path]:
        """A path may start from the working folder, or from the code's own folder or any above it in the project."""
        root, paths = self._project.root, set()
        for source in code:
            above = [folder for folder in source.parents if folder.is_relative_to(root)]
            starts = {source.parent, *above, self._folder / app.get("cwd", ""), root}
            paths |= self._paths_named_by(source, frozenset(starts))
        return paths

    def _holds_the_eval(self, folder: Path) -> bool:
        return real(self._folder).is_relative_to(real(folder))

    def _matching(self, pattern: Path) -> list[str]:
        """A bare pattern, such as *.json, is meant for another folder than the eval's."""
        is_bare = self._holds_the_eval(pattern.parent) and pattern.name.startswith("*")
        return [] if is_bare or "*" in str(pattern.parent) else glob.glob(str(pattern))

    def _files_at(self, path: Path) -> Iterator[Path]:
        """A folder that holds the eval, such as ".", is only where paths start."""
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path) and not self._holds_the_eval(path) and not is_tool(path):
            yield from (file for file in islice(_data_in(path), _MOST_FILES) if real(file) not in self._of_eval)

    def _without_output(self, files: Iterable[Path]) -> set[Path]:
        """Without the eval's own files, our reports, and the files whose names show that they are logs or keys."""
        reports, is_a_report = REPORTS.absolute(), cache(lambda folder: is_in_output(folder / "any"))

        def counts(file: Path) -> bool:
            name = self._from_root(file)
            is_private = file.suffix not in SCRIPTS and _LOGS_OR_KEYS.search(name)
            is_ours = file.is_relative_to(reports) or is_a_report(file.parent) or str(file).startswith(self._run_folder)
            return not (is_private or is_ours or is_stray(name))

        return set(filter(counts, set(files) - self._project.not_the_app - self._project.env_files))

    def _without_state(self, files: Iterable[Path]) -> set[Path]:
        """Also without caches and databases, which change whenever the app is used."""

        def is_state(file: Path) -> bool:
            name = self._from_root(file)
            is_named_so = name.endswith(DATABASES) or "cache" in name.lower()
            return file.suffix not in SCRIPTS and (is_named_so or changes_when_read(file))

        return set(filterfalse(is_state, self._without_output(files)))

    def _from_root(self, file: Path) -> str:
        return Path(os.path.relpath(file, self._project.root)).as_posix()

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
