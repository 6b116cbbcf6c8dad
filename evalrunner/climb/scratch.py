"""The copy of the user's project in which candidates run, and the checks that the app really uses that copy.

The copy is made once. Only the targets change between rounds.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path, PurePosixPath

from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Candidate
from evalrunner.climb.targets import real, text_of
from evalrunner.config import Eval, load_eval, read_environment
from evalrunner.errors import InputError, Problem
from evalrunner.process import ProcessError, find_python, ignored_paths, import_roots, project_files, run_command
from evalrunner.records import Json, as_text
from evalrunner.store import write_file
from evalrunner.store.files import writing

_LONG_AGO_NS = 10**9


@dataclass
class Scratch:
    plan: Plan
    folder: Path  # stands for the top of the disk, so relative paths lead to the same places as in the original
    _laid: set[str] = field(default_factory=set)

    def place_of(self, path: Path) -> Path:
        return self.folder.joinpath(*path.parts[1:])

    def fill(self, never_linked: frozenset[Path]) -> None:
        """Copy what git does not ignore and whatever else the eval names, and link the rest."""
        plan, evaluation = self.plan, self.plan.evaluation
        graders = [*evaluation.settings["graders"], *(spec for case in evaluation.cases for spec in case.graders)]
        whole = plan.runs_code or any(spec["type"] in ("python", "command") for spec in graders)
        runs = [real(evaluation.folder / run) for spec in graders if (run := spec.get("baseline", {}).get("run"))]
        named = {evaluation.path, *evaluation.case_files, *evaluation.grader_files, *evaluation.app_files}
        named |= {plan.targets.base / name for name in plan.targets.files}
        named |= {path for run in runs for path in run.glob("*.json*")}
        sources, ignored = _sources_and_ignored(plan.root) if whole else ([], [])
        paths = {step for path in named for step in _way_to(path)}.union(sources)
        links = set(filter(os.path.islink, paths))
        with writing(self.folder):
            self._copy(paths - links)
            for path in links:
                self._copy_link(path)
            self._link(ignored, never_linked)

    def _copy(self, paths: set[Path]) -> None:
        for folder in {path.parent for path in paths}:
            self.place_of(folder).mkdir(parents=True, exist_ok=True)
        for path in paths:
            with suppress(FileNotFoundError, PermissionError):  # the app could not have read it either
                shutil.copy2(path, self.place_of(path))

    def _copy_link(self, path: Path) -> None:
        """A link into the project leads into the copy."""
        end, place = real(path), self.place_of(path)
        place.parent.mkdir(parents=True, exist_ok=True)
        if end.is_relative_to(self.plan.root) or self.place_of(end).exists():
            place.symlink_to(self.place_of(end), end.is_dir())
        elif end.is_file():
            shutil.copy2(end, place)
        else:
            place.symlink_to(end, end.is_dir())

    def _link(self, paths: Iterable[Path], never_linked: frozenset[Path]) -> None:
        for path in paths:
            place = self.place_of(path)
            if place.is_dir() and not place.is_symlink():  # an ignored folder with something that had to be copied
                self._link((inner for inner in path.iterdir() if inner.name != "__pycache__"), never_linked)
            elif not os.path.lexists(place) and path not in never_linked:
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(path, path.is_dir())

    def load(self, candidate: Candidate) -> Eval:
        """Make the copy into `candidate`, and read its eval, with that one variant."""
        plan, setting = self.plan, (self.plan.variant.name, candidate.model, candidate.effort)
        listed = any((v.name, v.model, v.effort) == setting for v in plan.evaluation.variants)
        as_it_is = listed and candidate.params == plan.rules.start.params
        self._write(plan.evaluation.path, plan.eval_file.text if as_it_is else plan.eval_file.text_for(candidate))
        files = plan.targets.laid_over(candidate.files)
        for name in (self._laid | plan.targets.files.keys()) - files.keys():
            self._remove(plan.targets.base / name)
        self._laid = set(files)
        for name, text in files.items():
            self._write(plan.targets.base / name, text)
        try:
            evaluation = load_eval(self.place_of(plan.evaluation.path))
        finally:
            for path in self._answer_files().values():
                mark_unread(path)
        variant = next(v for v in evaluation.variants if (v.name, v.model, v.effort) == setting)
        # The climb checks the whole project once; hashing it again for each candidate would be most of a round.
        variant = replace(variant, app=variant.app | {"watch": []} if plan.runs_code else variant.app)
        limits = evaluation.settings["limits"] | {"budget_usd": plan.rules.budget_usd}
        settings: Json = evaluation.settings | {"gates": {}, "limits": limits}
        roots = import_roots(plan.evaluation.folder)  # the copy has no .git to find them by
        roots = [self.place_of(root) if root.is_relative_to(plan.root) else root for root in roots]
        return replace(evaluation, variants=[variant], settings=settings, import_roots=roots)

    def opened_answer_files(self) -> set[str]:
        """The files with cases in them that access times show to have been opened since `load`."""
        return {name for name, path in self._answer_files().items() if not is_unread(path)}

    def _answer_files(self) -> dict[str, Path]:
        evaluation = self.plan.evaluation
        paths = (evaluation.path, *evaluation.case_files)
        return {os.path.relpath(path, evaluation.folder): self.place_of(real(path)) for path in paths}

    def _write(self, original: Path, text: str) -> None:
        with writing(path := self._own_place(original)):
            for cached in (path.parent / "__pycache__").glob(f"{path.stem}.*.pyc"):  # it can miss a quick edit
                cached.unlink()
            write_file(path, text)
            if original.is_file():
                shutil.copymode(original, path)
            mark_unread(path)

    def _remove(self, original: Path) -> None:
        """With the folders that a candidate made for it."""
        with writing(path := self._own_place(original)):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # one is not empty
            for folder in takewhile(lambda folder: not folder.is_dir(), original.parents):
                self.place_of(folder).rmdir()

    def _own_place(self, original: Path) -> Path:
        path = self.place_of(original)
        if not real(path.parent).is_relative_to(self.folder):
            raise InputError(Problem(str(original), f"{original.name} is in a folder that the copy only links to"))
        return path

    def in_users_terms(self, error: InputError) -> InputError:
        """With the original's paths in place of the copy's."""
        parts = ((problem.place, problem.cause, problem.fix) for problem in error.problems)
        return InputError(*(Problem(*(text.replace(str(self.folder), "") for text in texts)) for texts in parts))


def mark_unread(path: Path) -> None:
    """Sets its access time far back. Most file systems move it forward again when the file is read."""
    os.utime(path, ns=(_LONG_AGO_NS, path.stat().st_mtime_ns))


def is_unread(path: Path) -> bool:
    return path.exists() and path.stat().st_atime_ns == _LONG_AGO_NS


def _sources_and_ignored(root: Path) -> tuple[list[Path], list[Path]]:
    """A virtual environment counts as ignored even if git does not ignore it, as do those above the root."""
    files = project_files(root)
    environments = {path.parent for path in files if path.name == "pyvenv.cfg"}
    sources = [path for path in files if environments.isdisjoint(path.parents)] if environments else files
    above = [folder / ".venv" for folder in root.parents if os.path.isdir(folder / ".venv")]
    return sources, [*ignored_paths(root), *environments, *above]


def _way_to(path: Path) -> Iterator[Path]:
    """Each link that is followed on the way to a file, and then the file."""
    link = next((step for step in (*reversed(path.parents), path) if step.is_symlink()), None)
    if link is None:
        yield path
    else:
        yield link
        yield from _way_to(real(link) / path.relative_to(link))


# Run by the app's own interpreter. Looking for a top-level name imports nothing.
_PROBE = """
import importlib.util, json, sys
names, found = set(json.load(sys.stdin)), {}
for key, module in list(sys.modules.items()):
    if key.startswith("__editable__"):
        names.update(name for name in getattr(module, "MAPPING", ()) if "." not in name)
for name in names - set(sys.modules):
    spec = importlib.util.find_spec(name)
    if spec:
        found[name] = list(spec.submodule_search_locations or filter(None, [spec.origin]))
print("\\n" + json.dumps([list(filter(None, sys.path)), found]))
"""


async def import_environment(scratch: Scratch) -> dict[str, str]:
    """A PYTHONPATH that puts the copy ahead of every place in the project that the app would import from."""
    plan = scratch.plan
    if not (plan.runs_code and plan.targets.files):
        return {}
    env = os.environ | read_environment(plan.variant.app, plan.evaluation.folder)
    packages = dict(_packages_with_targets(plan))
    folders: list[Path] = []
    for python in _interpreters(plan):
        search_path, found = await _probe(python, scratch, env, packages)
        folders += search_path
        folders += [place.parent for name, places in found.items() for place in places if place.stem == name]
        folders += [packages[name].parent for name in packages if name in found]  # installed, but not as editable
    copies = dict.fromkeys(str(scratch.place_of(folder)) for folder in folders if _is_copied(scratch, folder))
    extra = {"PYTHONPATH": os.pathsep.join(filter(None, [*copies, env.get("PYTHONPATH")]))} if copies else {}
    for python in _interpreters(plan):
        _, found = await _probe(python, scratch, env | extra, packages)
        for name, (place, *_) in found.items():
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
    return is_package and any((plan.targets.base / target).is_relative_to(place) for target in plan.targets.files)


async def _probe(
    python: Path, scratch: Scratch, env: dict[str, str], packages: dict[str, Path]
) -> tuple[list[Path], dict[str, list[Path]]]:
    """Its import path, and where it finds each name. If it will not say, starting the app will say why."""
    plan = scratch.plan
    parts = {PurePosixPath(part).stem for name in plan.targets.files for part in (plan.targets.base / name).parts}
    names = json.dumps([name for name in {*parts, *packages} if name.isidentifier()]).encode()
    try:
        argv = [str(python), "-B", "-c", _PROBE]
        finished = await run_command(argv, cwd=scratch.folder.parent, env=env, stdin=names, timeout_s=60)
        search_path, found = json.loads(finished.stdout.rstrip().rpartition("\n")[2])
    except (ProcessError, ValueError):
        return [], {}
    located = {name: [real(Path(place)) for place in places] for name, places in found.items() if places}
    return [real(Path(entry)) for entry in search_path], located


def _interpreters(plan: Plan) -> list[Path]:
    app, folder, default = plan.variant.app, plan.evaluation.folder, plan.evaluation.settings.get("python")
    found = [find_python(folder, spec.get("python", default)) for spec in (app, *app.get("tools", ()))]
    program = app.get("run", [""])[0]
    if os.path.basename(program).startswith("python"):
        path = shutil.which(folder / app.get("cwd", ".") / program if os.path.dirname(program) else program)
        found = [Path(os.path.abspath(path))] if path else found
    return list(dict.fromkeys(found))


def _packages_with_targets(plan: Plan) -> Iterator[tuple[str, Path]]:
    """The outermost package around each target."""
    for name in plan.targets.files:
        inside = (folder for folder in (plan.targets.base / name).parents if folder.is_relative_to(plan.root))
        yield from [(folder.name, folder) for folder in inside if (folder / "__init__.py").exists()][-1:]


def _is_copied(scratch: Scratch, folder: Path) -> bool:
    """Not what is only linked, such as the packages in .venv."""
    place = scratch.place_of(folder)
    return folder.is_relative_to(scratch.plan.root) and place.is_dir() and real(place) == place


def absolute_paths(plan: Plan) -> Iterator[Problem]:
    """An app that names a target by its full path reads the original, wherever it runs."""
    code = [text_of(path) or "" for path in plan.evaluation.app_files if path.suffix == ".py"]
    scripts = [plan.evaluation.folder / item for item in plan.variant.app.get("run", ())]
    code += [text_of(path) or "" for path in scripts if os.path.isfile(path)]
    texts = [plan.eval_file.text, as_text(read_environment(plan.variant.app, plan.evaluation.folder)), *code]
    for name in plan.targets.files:
        if any(str(plan.targets.base / name) in text for text in texts):
            cause = f"the app names {name} by its absolute path, so it would never see a candidate's version"
            yield Problem(plan.document.place("targets"), cause, "use a path that is relative to the eval or the code")


def none_was_read(scratch: Scratch) -> bool:
    """Whether access times show that nothing has opened a target since the copy was last made into a candidate."""
    paths = [scratch.plan.targets.base / name for name in scratch.plan.targets.files]
    witness = scratch.folder.parent / "witness"
    write_file(witness, "read me")
    mark_unread(witness)
    witness.read_bytes()
    records_reads = not is_unread(witness)
    return bool(paths) and records_reads and all(is_unread(scratch.place_of(path)) for path in paths)
