"""The app as it is at a git ref: a copy of the project at that commit, and today's eval with that app in it."""

import filecmp
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evalrunner.analysis.versions import sets_same_task
from evalrunner.apps import options_of
from evalrunner.config import Eval, load_eval
from evalrunner.config.loading import load_app
from evalrunner.documents import read_yaml
from evalrunner.errors import InputError, Problem
from evalrunner.project import changed_hashes, import_roots, project_files, real
from evalrunner.project.dependencies import source_of
from evalrunner.project.environment import read_environment, read_own_env_files
from evalrunner.project.isolation import HOME_VARIABLES, IsolatedCopy
from evalrunner.project.listing import is_log
from evalrunner.project.refs import Ref, check_out, names_at
from evalrunner.project.surroundings import CHROMA, changes_when_read, database_hashes
from evalrunner.project.user_code import code_files, variables_named_in, with_tools
from evalrunner.records import Case, as_text
from evalrunner.running.files import code_of, project_of
from evalrunner.running.folder import REPORTS
from evalrunner.running.isolated import borrowing_for, interpreters, redirect_imports
from evalrunner.running.ref_data import RefData
from evalrunner.settings import Gates, Settings
from evalrunner.store import digest
from evalrunner.store.files import writing
from evalrunner.wording import count, listed

_LED_TO_THE_COPY = {"PYTHONPATH", "PWD", *HOME_VARIABLES}
_BUILD_FOLDERS = ("dist", "build", "out", "lib", "bin", "target", ".next", ".output")
_LOCK_FILE = re.compile(r"(^|/)(.+\.lock|.+-lock\.(json|yaml)|requirements[^/]*\.txt)$")
_COMPILED = re.compile(r"\.([cm]?[jt]sx?|vue|svelte|go|rs|java|kt|scala|cs|swift|c|cc|cpp|h)")


def _paths_in(text: str, root: Path) -> list[Path]:
    return [Path(path) for path in re.findall(rf"(?<![\w./-]){re.escape(str(root))}(?![\w.-])[\w./-]*", text)]


def _is_same(one: Path, other: Path) -> bool:
    if one.is_file() and other.is_file():
        return filecmp.cmp(one, other, shallow=False)
    return one.is_dir() == other.is_dir() and one.exists() == other.exists()


class RefCopy:
    """Paths called `original` are in the working tree, or would be. Those called `place` are in the copy."""

    def __init__(self, today: Eval, ref: Ref, data: RefData, temporary: Path) -> None:
        self._today, self._ref, self._data, rebuilt = today, ref, data, data.rebuilt
        self._overrides = {name: value for name, value in today.overrides.items() if name in ("models", "efforts")}
        project, sources = project_of(today), project_files(ref.root)
        # What no commit has comes from this machine: .venv, .env, data that git ignores, and files outside the project.
        paths = [*map(Path, project.snapshot(ref.root).linked), *map(real, project.env_files)]
        paths += [path for path in sources if path.name.startswith(".env")]
        paths += [folder / ".env" for folder in ref.root.parents]
        paths += [path for path in map(real, today.app_files) if not path.is_relative_to(ref.root)]
        borrowing = borrowing_for(today, [variant.app for variant in today.variants], ref.root)
        self.isolated = IsolatedCopy(temporary, borrowing)
        self._copy = self.isolated.copy
        with writing(temporary):
            check_out(ref.root, ref.commit, self._copy.place_of(ref.root))
            self._committed = project_files(self._copy.place_of(ref.root))
            changed = self._changed_among(sources)
            # With today's build, the ref would run today's code.
            compiled = [file for file in changed if _COMPILED.fullmatch(file.suffix) and file not in today.grader_files]
            builds = [path for path in paths if path.name in _BUILD_FOLDERS]
            builds = [path for path in builds if any(file.is_relative_to(path.parent) for file in compiled)]
            paths = [path for path in paths if path not in builds and not any(map(path.is_relative_to, rebuilt))]
            self.isolated.borrowing = replace(borrowing, paths=paths, hidden=frozenset({real(REPORTS), *rebuilt}))
            self.isolated.borrow()
        self.changed, self.builds = ([str(path.relative_to(ref.root)) for path in each] for each in (changed, builds))
        self.rebuilt = list(map(self._copy.place_of, rebuilt))
        self.has_todays_app = False  # known once it is loaded
        self._file = self._find_eval()
        self.is_new = self._file is None  # the ref has no such eval
        self._as_it_was: Eval | None = None
        if self._file:
            with suppress(InputError):  # its own cases and graders need not work
                self._as_it_was = load_eval(self._file, **self._overrides)

    def _changed_among(self, sources: list[Path]) -> list[Path]:
        """The files that are new, gone or edited since the ref, other than files of cases."""
        files = {*sources, *(self.isolated.original_of(str(place)) for place in self._committed)}
        files -= set(map(real, self._today.case_files)) - set(map(real, self._today.config_files))
        return sorted(file for file in files if not _is_same(file, self._copy.place_of(file)))

    def _place_of(self, original: Path) -> Path:
        return self._copy.place_of(real(original.parent) / original.name)

    def _find_eval(self) -> Path | None:
        """At the same path; or moved since, as git or the eval's name shows."""
        original = real(self._today.folder) / self._today.path.name
        for place in map(self._copy.place_of, (original, *names_at(self._ref, original))):
            if place.is_file():
                return place
        for place in (place for place in self._committed if place.suffix in (".yaml", ".yml")):
            if not self.isolated.original_of(str(place)).exists():
                with suppress(InputError):
                    data = read_yaml(place).data
                    if isinstance(data, dict) and data.get("name") == self._today.name and "cases" in data:
                        return place
        return None

    def load(self) -> Eval:
        """Today's cases and graders, with the ref's app. Raises InputError if that app cannot be had."""
        today, file = self._today, self._file or self._with_todays_settings()
        old, variants, files = load_app(file, self._overrides)
        settings = _with_app_of(old, today.settings)
        self.has_todays_app = today.app_runs_code and not self.changed and variants == today.variants
        evaluation = replace(today, settings=settings, variants=variants, warnings=[])
        if any(options_of(variant.app).is_recording for variant in variants):
            evaluation = replace(evaluation, cases=list(self._with_old_outputs(evaluation)))
        was = self._as_it_was  # its answer key may be in other files than today's
        in_copy = replace(
            evaluation,
            path=file,
            settings=settings.derive(python=old.python),
            cases=[],
            app_files=files,
            case_files=frozenset(map(self._place_of, today.case_files)).union(was.case_files if was else ()),
            grader_files=frozenset(map(self._place_of, today.grader_files)).union(was.grader_files if was else ()),
        )
        problems = list(self._ways_to_the_working_tree(in_copy))
        if today.app_runs_code and not self.has_todays_app:
            problems += filter(None, [self._data.undeclared(self.isolated.borrowed().values())])
        if problems:
            raise InputError(*problems)
        return replace(evaluation, app_side=in_copy)

    def _with_todays_settings(self) -> Path:
        """A new eval may be of an app whose prompts and code the ref has already."""
        today = self._today
        if not (today.app_files or today.app_runs_code):
            raise InputError(Problem("", "all of the app is in the eval's own file"))
        for original in (path for path in today.config_files if not self._place_of(path).exists()):
            self._copy.write(real(original.parent) / original.name, original.read_bytes())
        return self._place_of(today.path)

    def _with_old_outputs(self, evaluation: Eval) -> Iterator[Case]:
        """A recorded app is the outputs in the ref's case files, so it has no answer to a case that is new."""
        old = {case.id: case for case in (self._as_it_was.cases if self._as_it_was else ())}
        shared = [
            (old[c.id], c) for c in evaluation.cases if c.id in old and digest(old[c.id].input) == digest(c.input)
        ]
        if not shared:
            raise InputError(Problem("", "it has no recorded output for any of today's cases"))
        columns = {"error"}.union(*(options_of(variant.app).output_columns for variant in evaluation.variants))
        for was, case in shared:
            rest = {name: value for name, value in case.vars.items() if name not in columns}
            rows = [rest | {name: row[name] for name in columns & row.keys()} for row in was.recordings or [was.vars]]
            yield replace(case, vars=rows[0], recordings=rows if was.recordings else ())

    def _ways_to_the_working_tree(self, in_copy: Eval) -> Iterator[Problem]:
        """Either would compare the working tree with itself, and find no change."""
        borrowed, root = self.isolated.borrowed(), self._ref.root
        for app in (variant.app for variant in in_copy.variants):
            scripts = [file for spec in with_tools(app) for file in code_files(spec, in_copy.folder)]
            for file in (file for file in scripts if file in borrowed and borrowed[file].source.is_relative_to(root)):
                fix = "have the app's command build it, or run the source"
                yield Problem(str(file), "git ignores this file of the app, so the ref has no version of its own", fix)
            paths = as_text({key: app.get(key) for key in ("function", "run", "cwd", "env", "tools")})
            texts = [paths, *map(source_of, code_of(in_copy, app))]
            named = [path for text in texts for path in _paths_in(text, root)]
            named += [file for file in in_copy.app_files if file.is_relative_to(root)]
            for path in (path for path in named if self._is_committed(path)):
                yield Problem(str(path), "the app names this by its absolute path", "use a relative one")
            variables = variables_named_in(texts) | read_environment(app, in_copy.folder)
            for found in (variables, *read_own_env_files(app, in_copy.folder)):
                for name in sorted(found.keys() - _LED_TO_THE_COPY):
                    paths_given = _paths_in(found[name], root)
                    if any((root / file).is_relative_to(path) for path in paths_given for file in self.changed):
                        yield Problem(name, "this variable has the absolute path of changed files", "make it relative")

    def _is_committed(self, original: Path) -> bool:
        place = self._copy.place_of(original)
        return any(file.is_relative_to(place) for file in self._committed)

    def environment(self, in_copy: Eval) -> dict[str, str]:
        """The variables that keep the ref's code from importing the working tree, as an editable install would."""
        if not in_copy.app_runs_code:
            return {}
        env = os.environ | read_environment(in_copy.variants[0].app, in_copy.folder)
        marks = (mark for top in import_roots(in_copy.folder)[::-1] for mark in top.glob("*/__init__.py"))
        packages = {mark.parent.name: self.isolated.original_of(str(mark.parent)) for mark in marks}
        extra, imports = redirect_imports(self._copy, self._ref.root, _pythons(in_copy), env, packages)
        names = {
            file.parent.name if file.name == "__init__.py" else file.stem
            for file in self._committed
            if file.suffix == ".py"
        }
        for python, name, place in imports:
            if name in names and place.is_relative_to(self._ref.root) and "site-packages" not in place.parts:
                fix = f"install it in a way that PYTHONPATH can override, from a folder called {name}"
                raise InputError(Problem(str(place), f"{python} would import {name} from the working tree", fix))
        if (here := real(Path.cwd())).is_relative_to(self._ref.root):
            extra["PWD"] = str(self._copy.place_of(here))
        return extra | {"UV_NO_SYNC": "1"}  # `uv run` would point the user's own .venv at the copy

    def lent_files(self, in_copy: Eval) -> str:
        """A hash of the files that git ignores, and of how the ref builds its own."""
        steps = {place: step for place, step in self.isolated.borrowed().items() if not changes_when_read(place)}
        files = [place for place, step in steps.items() if step.action == "copy" and place not in in_copy.case_files]
        files = [place for place in files if not (is_log(place.name) or place.name.startswith(".env"))]
        large = [step.source.stat() for step in steps.values() if step.action == "watch"]
        stamps = [(status.st_size, status.st_mtime_ns) for status in large]
        indexes = [place for place in self.isolated.borrowed() if place.name == CHROMA and place.is_file()]
        tables = [database_hashes(place, CHROMA) for place in indexes]
        return digest([project_of(in_copy).hashes(files), stamps, tables, self._data.settings.as_json()])

    def notes(self) -> Iterator[str]:
        """Both sides meet today's cases, graders and gates, so a change that weakens those would go unseen."""
        today, old, name = self._today, self._as_it_was, self._ref.name
        if today.app_runs_code and (locks := list(filter(_LOCK_FILE.search, self.changed))):
            yield f"{listed(locks)} changed since {name}. That is not measured: both sides use the installed packages."
        if self.is_new:
            yield f"{name} does not have this eval, so its files ran with today's settings of the app."
        elif old is None:
            yield f"The cases and graders at {name} cannot be read, so changes to them are not listed."
        if old is None:
            return
        if gone := [case.id for case in old.cases if case.id not in today.case_hashes]:
            yield f"Retired or removed since {name}, and so not compared: {count(len(gone), 'case')} ({listed(gone)})."
        now = {case.id: case for case in today.cases}
        if edited := [case.id for case in old.cases if case.id in now and not sets_same_task(case, now[case.id])]:
            yield f"Edited since {name}, and run as they are today: {count(len(edited), 'case')} ({listed(edited)})."
        if graders := changed_hashes(old.grader_hashes, today.grader_hashes):
            yield f"The graders have changed since {name} ({listed(graders)}). Today's graded both sides."
        if old.settings.gates != today.settings.gates:
            yield f"The gates have changed since {name}. Today's decide."


def _with_app_of(old: Settings, today: Settings) -> Settings:
    """The files that an agent starts with belong to the app, and the hidden ones to the graders."""
    workspace = old.workspace or today.workspace
    if old.workspace:
        workspace = (today.workspace or old.workspace).derive(source=old.workspace.source, files=old.workspace.files)
    elif workspace:
        workspace = workspace.derive(source=None, files={})
    of_app = {name: getattr(old, name) for name in ("app", "variants", "models", "efforts", "harness")}
    return today.derive(**of_app, workspace=workspace, prices=old.prices | today.prices, gates=Gates())


def _pythons(evaluation: Eval) -> list[Path]:
    return list({python: None for variant in evaluation.variants for python in interpreters(evaluation, variant.app)})
