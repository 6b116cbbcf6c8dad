"""What an app needs in order to run in an `IsolatedCopy`, for a climb's candidates and for `run --against`."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from evalrunner.config import Eval
from evalrunner.project import ProjectCopy, find_python, import_path_of, real
from evalrunner.project.borrowing import Borrowing
from evalrunner.project.dependencies import source_of
from evalrunner.project.environment import read_environment
from evalrunner.project.user_code import with_tools
from evalrunner.records import Json
from evalrunner.running.files import code_of, workspaces_of

_PART_OF_PATH = re.compile(r"""["'/]([\w.-]{1,60})(?=["'/])""")


def borrowing_for(evaluation: Eval, apps: Sequence[Json], root: Path) -> Borrowing:
    variables = {name: value for app in apps for name, value in read_environment(app, evaluation.folder).items()}
    texts = [*map(source_of, code_of(evaluation, *apps)), *(f"/{value}/" for value in variables.values())]
    toolchains = (name for workspace in workspaces_of(evaluation) for name in workspace.get("read_only", ()))
    return Borrowing(
        root=root,
        shared=frozenset(real(evaluation.folder / name) for name in toolchains),
        keep=frozenset(map(real, evaluation.app_files)),
        names=frozenset(name for text in texts for name in _PART_OF_PATH.findall(text)),
        own_variables=frozenset(variables),
    )


def interpreters(evaluation: Eval, app: Json) -> list[Path]:
    folder, default = evaluation.folder, evaluation.settings.python
    found = [find_python(folder, spec.get("python", default)) for spec in with_tools(app)]
    program = app.get("run", [""])[0]
    if os.path.basename(program).startswith("python"):
        path = shutil.which(folder / app.get("cwd", ".") / program if os.path.dirname(program) else program)
        found = [Path(os.path.abspath(path))] if path else found
    return list(dict.fromkeys(found))


class Import(NamedTuple):
    python: Path
    name: str
    place: Path


def redirect_imports(
    copy: ProjectCopy,
    root: Path,
    pythons: Sequence[Path],
    env: Mapping[str, str],
    packages: Mapping[str, Path],
    names: Collection[str] = (),
) -> tuple[dict[str, str], list[Import]]:
    """A PYTHONPATH that puts the copy ahead of every place under `root` that these interpreters would import from.

    `packages` are the project's own, at their original places. It also gives where they and `names` are then found.
    """
    names, folders = {*names, *packages}, []
    for python in pythons:
        imports = import_path_of(python, env, names)
        folders += imports.folders
        folders += [packages[name].parent for name in packages if name in imports.found]  # installed, not as editable
    inside = (folder for folder in folders if folder.is_relative_to(root) and copy.has(folder))
    copies = dict.fromkeys(str(copy.place_of(folder)) for folder in inside)
    extra = {"PYTHONPATH": os.pathsep.join(filter(None, [*copies, env.get("PYTHONPATH")]))} if copies else {}
    found = {python: import_path_of(python, {**env, **extra}, names).found for python in pythons}
    return extra, [Import(python, name, place) for python in pythons for name, place in found[python].items()]
