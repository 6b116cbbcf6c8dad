"""The files that nodes get, and the project's folders that their Python must import from."""

import os
from dataclasses import replace
from pathlib import Path

from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.project import Snapshot, find_python, import_path_of, real
from evalrunner.project.user_code import with_tools
from evalrunner.records import Json
from evalrunner.running.files import project_of, workspaces_of
from evalrunner.running.folder import REPORTS
from evalrunner.running.trial import Options

MOST_BYTES_SENT = 512 * 2**20


def list_project(evaluation: Eval, run_folder: Path, options: Options) -> Snapshot:
    """An `env_file` is not sent: its values go with the app."""
    project = project_of(evaluation)
    if isolated := options.isolated:
        root = real(isolated.copy.folder)
        snapshot = isolated.source_only(project.snapshot_of_copy(root, linked=_of_the_machine(evaluation, root)))
    else:
        root = real(project.root)
        snapshot = project.snapshot(root, linked=_of_the_machine(evaluation, root))
    _refuse_too_much(snapshot)
    runs = {str(real(run)) for run in (REPORTS, run_folder, options.reuse, options.regrade) if run}
    return replace(snapshot, linked=[path for path in snapshot.linked if path not in runs])


def _programs(evaluation: Eval) -> list[Json]:
    """The settings of each app, tool and grader."""
    return [*with_tools(*(variant.app for variant in evaluation.variants)), *evaluation.grader_specs]


def _of_the_machine(evaluation: Eval, root: Path) -> set[Path]:
    """Interpreters and toolchains, which the eval may name from outside the project."""
    names = {
        evaluation.settings.python,
        *(spec.get(key) for spec in _programs(evaluation) for key in ("python", "cwd")),
    }
    names |= {name for workspace in workspaces_of(evaluation) for name in workspace.get("read_only", ())}
    paths = {Path(os.path.normpath(real(evaluation.folder) / name)) for name in names if name}
    # Python finds its virtual environment by the folders around it, so a link to the program alone would not do.
    whole = {path.parents[1] if (path.parent.parent / "pyvenv.cfg").exists() else path for path in paths}
    return {path for path in whole if not path.is_relative_to(root)}


def _refuse_too_much(snapshot: Snapshot) -> None:
    stamps = snapshot.stamps
    if (size := sum(stamp.size for stamp in stamps.values())) > MOST_BYTES_SENT:
        largest = max(stamps, key=lambda path: stamps[path].size)
        cause = f"the project is {size >> 20} MB, and at most {MOST_BYTES_SENT >> 20} MB is sent to a cluster"
        fix = f"have git ignore large files, such as {largest}; if they are needed, put them at that path on each node"
        raise InputError(Problem(str(snapshot.root), cause, fix))


def imported_from(root: Path, evaluation: Eval) -> list[str]:
    """The project's folders on Python's import path. A node's editable install leads to its own, older checkout."""
    code = [spec for spec in _programs(evaluation) if spec.keys() & {"function", "run"}]
    named = dict.fromkeys(spec.get("python") or evaluation.settings.python for spec in code)
    pythons = [find_python(evaluation.folder, name) for name in named]
    folders = [folder for python in pythons for folder in import_path_of(python, os.environ).folders]
    inside = (folder for folder in folders if folder.is_relative_to(root) and folder.is_dir())
    return list(dict.fromkeys(str(folder) for folder in inside if not _is_installed(folder.relative_to(root))))


def _is_installed(folder: Path) -> bool:
    return any(part in ("site-packages", "dist-packages") or part.startswith("python3.") for part in folder.parts)
