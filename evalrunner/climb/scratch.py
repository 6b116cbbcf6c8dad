"""The copy of the user's project in which candidates run, and the checks that the app really uses that copy.

The copy is made once. Before each run, what the last one wrote is undone, and the candidate's targets are put in.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Candidate
from evalrunner.climb.targets import text_of
from evalrunner.config import Eval, load_eval
from evalrunner.errors import InputError, Problem
from evalrunner.project import import_roots, real
from evalrunner.project.borrowing import Borrowing
from evalrunner.project.dependencies import names_file
from evalrunner.project.environment import read_environment
from evalrunner.project.imports import project_marks
from evalrunner.project.isolation import IsolatedCopy
from evalrunner.project.surroundings import changed_in_databases, database_hashes, database_of
from evalrunner.project.user_code import code_files, code_used_by, with_tools
from evalrunner.records import as_text
from evalrunner.running.files import Files, project_of
from evalrunner.running.folder import REPORTS
from evalrunner.running.isolated import borrowing_for, interpreters, redirect_imports
from evalrunner.settings import Gates
from evalrunner.store import write_file
from evalrunner.store.files import relative, writing
from evalrunner.wording import listed

_LONG_AGO_NS = 10**9


class Scratch:
    def __init__(self, plan: Plan, temporary: Path, hidden: frozenset[Path]) -> None:
        self.plan, self.isolated = plan, IsolatedCopy(temporary, _borrowing(plan, hidden))
        self.copy, self.folder = self.isolated.copy, self.isolated.copy.folder
        self._project = project_of(plan.evaluation)
        self._withheld = _answer_files(plan)

    def fill(self) -> None:
        """Copy what git does not ignore and whatever else the eval names, and borrow the rest."""
        plan, project = self.plan, self._project
        more = [*project.case_files, *project.env_files, *plan.targets.paths]
        if plan.runs_code or plan.evaluation.graders_run_code:
            # The app must not write through a link to a file outside the project, so that file is copied too.
            more += [path for path in project.sources(plan.root) if path.is_symlink() and path.is_file()]
            snapshot = project.snapshot(plan.root, more)
        else:
            snapshot = project.named_only(plan.root, more)
        with writing(self.folder):
            self.isolated.fill(snapshot, without=self._withheld)

    def about_caches(self) -> Iterator[str]:
        if names := [self.name_of(path) for path in self.isolated.left_out if path.is_relative_to(self.plan.root)]:
            yield f"caches that start empty for each candidate: {listed(names)} (`isolation.keep` keeps one)"

    def name_of(self, original: Path) -> str:
        """As hillclimb.yaml would name it."""
        return relative(original, self.plan.path.parent) if original.is_relative_to(self.plan.root) else str(original)

    def load(self, candidate: Candidate) -> Eval:
        """Make the copy into `candidate`, and read its eval, with that one variant."""
        plan, setting = self.plan, (self.plan.variant.name, candidate.model, candidate.effort)
        files = plan.targets.on_disk(candidate.files)
        with writing(self.folder):
            self.isolated.reset()
        for name in plan.targets.on_disk({}).keys() - files.keys():
            self._remove(plan.targets.base / name)
        for name, text in files.items():
            self._write(plan.targets.base / name, text)
        is_listed = any((v.name, v.model, v.effort) == setting for v in plan.evaluation.variants)
        as_it_is = is_listed and candidate.params == plan.rules.start.params
        eval_file = plan.with_parts_of(candidate)
        with self._as_the_original():
            self._write(plan.evaluation.path, eval_file.text if as_it_is else eval_file.text_for(candidate))
            evaluation = load_eval(self.copy.place_of(plan.evaluation.path))
        variant = next(v for v in evaluation.variants if (v.name, v.model, v.effort) == setting)
        # The climb checks the whole project once; hashing it again for each candidate would be most of a round.
        variant = replace(variant, app=variant.app | {"watch": []} if plan.runs_code else variant.app)
        limits = evaluation.settings.limits.derive(budget_usd=plan.rules.budget_usd)
        settings = evaluation.settings.derive(gates=Gates(), limits=limits)
        roots = import_roots(plan.evaluation.folder)
        roots = [self.copy.place_of(root) if root.is_relative_to(plan.root) else root for root in roots]
        return replace(evaluation, variants=[variant], settings=settings, import_roots=roots)

    @contextmanager
    def _as_the_original(self) -> Iterator[None]:
        """Loading the eval needs its cases, and the marks by which the top of a project is found, such as .git."""
        with writing(self.folder), ExitStack() as undo:
            undo.callback(self._withhold)
            for original, content in self._withheld.items():
                self.copy.write(original, content)
            for mark in project_marks(self.plan.evaluation.folder):
                if not os.path.lexists(self.copy.place_of(mark)):
                    self.copy.write(mark, b"")
                    undo.callback(self.copy.remove, mark)
            yield

    def _withhold(self) -> None:
        for original in self._withheld:
            self.copy.remove(original)

    def _write(self, original: Path, text: str) -> None:
        mode = stat.S_IMODE(original.stat().st_mode) if original.is_file() else None
        with writing(place := self._own_place(original)):
            self.copy.write(original, text.encode(errors="replace"), mode)
            _mark_unread(place)

    def _remove(self, original: Path) -> None:
        with writing(self._own_place(original)):
            self.copy.remove(original)

    def _own_place(self, original: Path) -> Path:
        place = self.copy.place_of(original)
        if not real(place.parent).is_relative_to(self.folder):
            raise InputError(Problem(str(original), f"{original.name} is in a folder that the copy only links to"))
        return place


def _borrowing(plan: Plan, hidden: frozenset[Path]) -> Borrowing:
    evaluation, app = plan.evaluation, plan.variant.app

    def listed_under(key: str) -> frozenset[Path]:
        names = plan.document.data.get("isolation", {}).get(key, ())
        paths = (Path(os.path.normpath(plan.path.parent / os.path.expanduser(name))) for name in names)
        return frozenset(real(path.parent) / path.name for path in paths)

    for needed in (*evaluation.config_files, *plan.targets.paths):
        if any(map(needed.is_relative_to, listed_under("empty"))):
            cause = f"`empty` covers {needed.name}, which every candidate needs"
            raise InputError(Problem(plan.document.place("isolation", "empty"), cause, "name only the caches"))
    borrowing = borrowing_for(evaluation, [app], plan.root)
    keep = borrowing.keep | listed_under("keep") | {*plan.targets.paths}
    return replace(borrowing, hidden=hidden, keep=keep, empty=listed_under("empty"))


def tables_written(in_copy: Eval, stored: dict[str, str]) -> list[str]:
    """The names of the hashes of those tables that differ in the copy, after the app has run there."""
    now: dict[str, str] = {}
    for file in Files(in_copy, REPORTS).databases_of(in_copy.variants[0].app) if in_copy.app_runs_code else ():
        now |= database_hashes(file, relative(file, in_copy.folder))
    copied = set(map(database_of, now))
    return [name for name in changed_in_databases(stored, now) if database_of(name) in copied]


def cases_in_reach(plan: Plan) -> dict[str, list[str]]:
    """The cases that a candidate could look up, by the file that has them. A cache that starts empty has none."""
    evaluation = plan.evaluation
    if not (found := Files(evaluation, REPORTS).cases_in([plan.variant.app])):
        return {}
    borrowing, sources = _borrowing(plan, frozenset()), project_of(evaluation).sources(plan.root)

    def is_left_out(file: Path) -> bool:
        is_cache = bool(borrowing.caches_among([str(file)])) if file in sources else borrowing.leaves_out(file)
        return is_cache or any(map(file.is_relative_to, borrowing.empty))

    return {name: ids for name, ids in found.items() if not is_left_out(real(evaluation.folder / name))}


def _answer_files(plan: Plan) -> dict[Path, bytes]:
    """The eval's file and its case files, which a candidate must not read, with their content.

    A file is left in the copy if the app or a grader names it, in its settings or in its unpatched code.
    """
    evaluation = plan.evaluation
    specs = [*with_tools(plan.variant.app), *evaluation.grader_specs]
    scripts = [file for spec in specs for file in code_files(spec, evaluation.folder)]
    code = code_used_by(specs, evaluation.folder, never=evaluation.case_files)
    settings = as_text([{key: spec.get(key) for key in ("watch", "run", "env")} for spec in specs])

    def is_named(file: Path) -> bool:
        sources = (source for source in code if source.suffix == ".py" or source in scripts)
        return file.name in settings or any(names_file(source, file.name) for source in sources)

    files = {file for file in (*evaluation.config_files, *evaluation.case_files) if not is_named(file)}
    return {place: file.read_bytes() for file in files for place in (real(file), real(file.parent) / file.name)}


def import_environment(scratch: Scratch) -> dict[str, str]:
    """A PYTHONPATH that puts the copy ahead of every place in the project that the app would import from."""
    plan, copy = scratch.plan, scratch.copy
    if not plan.runs_code:
        return {}
    env = os.environ | read_environment(plan.variant.app, plan.evaluation.folder)
    packages = dict(_packages_with_targets(plan))
    parts = {PurePosixPath(part).stem for path in plan.targets.paths for part in path.parts}
    pythons = interpreters(plan.evaluation, plan.variant.app)
    extra, imports = redirect_imports(copy, plan.root, pythons, env, packages, parts)
    for python, name, place in imports:
        if _hides_targets(plan, place):
            cause = f"{python} would import {name} from {place}, and so never see a candidate's targets"
            fix = f"install it in a way that PYTHONPATH can override, from a folder called {name}"
            if not place.parent.is_relative_to(plan.root):
                fix = f"set `root` to {place.parent}, so that the whole package is copied"
            raise InputError(Problem(plan.document.place("targets"), cause, fix))
    return extra


def _hides_targets(plan: Plan, place: Path) -> bool:
    """Whether the app would get the user's own targets by importing what Python finds at `place`.

    Python calls any folder on its path a package, such as `evals/` in a project that is installed as editable. One
    that lies around the climb's root, and has no __init__.py, is only a folder.
    """
    is_package = place.parent.is_relative_to(plan.root) or (place / "__init__.py").exists()
    return is_package and any(path.is_relative_to(place) for path in plan.targets.paths)


def _packages_with_targets(plan: Plan) -> Iterator[tuple[str, Path]]:
    """The outermost package around each target."""
    for path in plan.targets.paths:
        inside = (folder for folder in path.parents if folder.is_relative_to(plan.root))
        yield from [(folder.name, folder) for folder in inside if (folder / "__init__.py").exists()][-1:]


def absolute_paths(plan: Plan) -> Iterator[Problem]:
    """An app that names a target by its full path reads the original, wherever it runs."""
    code = [text_of(path) or "" for path in plan.evaluation.app_files if path.suffix == ".py"]
    scripts = [plan.evaluation.folder / item for item in plan.variant.app.get("run", ())]
    code += [text_of(path) or "" for path in scripts if os.path.isfile(path)]
    texts = [plan.eval_file.text, as_text(read_environment(plan.variant.app, plan.evaluation.folder)), *code]
    for name in plan.targets.on_disk({}):
        if any(str(plan.targets.base / name) in text for text in texts):
            cause = f"the app names {name} by its absolute path, so it would never see a candidate's version"
            yield Problem(plan.document.place("targets"), cause, "use a path that is relative to the eval or the code")


def _mark_unread(path: Path) -> None:
    """Sets its access time far back. Most file systems move it forward again when the file is read."""
    os.utime(path, ns=(_LONG_AGO_NS, path.stat().st_mtime_ns))


def _is_unread(path: Path) -> bool:
    return path.exists() and path.stat().st_atime_ns == _LONG_AGO_NS


def none_was_read(scratch: Scratch) -> bool:
    """Whether access times show that nothing has opened a target since the copy was last made into a candidate."""
    paths = scratch.plan.targets.paths
    witness = scratch.folder.parent / "witness"
    write_file(witness, "read me")
    _mark_unread(witness)
    witness.read_bytes()
    records_reads = not _is_unread(witness)
    return bool(paths) and records_reads and all(_is_unread(scratch.copy.place_of(path)) for path in paths)
