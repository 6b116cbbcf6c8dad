"""Making sure that the app runs on the copy's targets, and not on the user's own."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from evalrunner.climb.off_limits import real
from evalrunner.climb.plan import Plan
from evalrunner.climb.scratch import Scratch, is_unread, mark_unread
from evalrunner.climb.targets import text_of
from evalrunner.config import read_environment
from evalrunner.errors import InputError, Problem
from evalrunner.process import ProcessError, find_python, run_command
from evalrunner.records import as_text
from evalrunner.store import write_file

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
