"""The files that nodes get: the project as it is now, and whatever else the eval names."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.process import git_root, ignored_paths, project_files
from evalrunner.records import Json
from evalrunner.run.executor import Options
from evalrunner.run.folder import REPORTS
from evalrunner.run.plan import all_graders

MOST_BYTES_SENT = 512 * 2**20
_NEVER_SENT = (".git", "__pycache__")


class Stamp(NamedTuple):
    mode: int
    size: int
    written_ns: int
    inode: int


@dataclass(frozen=True)
class Listing:
    """Paths are absolute, and lead through no link."""

    root: Path
    stamps: dict[str, Stamp]  # files, links and folders
    not_sent: list[str]  # a node that has one at the same place uses its own


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def list_project(evaluation: Eval, run_folder: Path, options: Options) -> Listing:
    root = real(options.copy or git_root(evaluation.folder) or evaluation.folder)
    sources = _walk(root) if options.copy else project_files(root)
    earlier = [run for run in (run_folder, options.reuse, options.regrade) if run]
    named = _named(evaluation)
    paths = {*map(str, sources), *(str(step) for path in named for step in _way_into(path))}
    stamps = {}
    for path in paths:
        with suppress(OSError):  # named, but not there
            status = os.lstat(path)
            stamps[path] = Stamp(status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino)
    _refuse_too_much(stamps, root)
    not_sent = {*([] if options.copy else ignored_paths(root)), *_of_the_machine(evaluation, root)}
    return Listing(root, stamps, sorted(map(str, not_sent - {real(run) for run in (REPORTS, *earlier)})))


def _workspaces(evaluation: Eval) -> list[Json]:
    return list(filter(None, [evaluation.settings.get("workspace"), *(case.workspace for case in evaluation.cases)]))


def _named(evaluation: Eval) -> set[Path]:
    """These go even if git ignores them. The values of an env_file go with the app instead."""
    names = {name for case in evaluation.cases for name in case.attachments}
    for workspace in _workspaces(evaluation):
        names |= {
            workspace.get("from", ""),
            *workspace.get("files", {}).values(),
            *workspace.get("hidden", {}).values(),
        }
    names |= {spec.get("baseline", {}).get("run", "") for spec in all_graders(evaluation)}
    paths = {evaluation.folder / name for name in names if name}
    env_files = {real(evaluation.folder / v.app["env_file"]) for v in evaluation.variants if "env_file" in v.app}
    app_files = {path for path in evaluation.app_files if real(path) not in env_files}
    return paths | app_files | evaluation.grader_files | {evaluation.path}


def _of_the_machine(evaluation: Eval, root: Path) -> set[Path]:
    """Interpreters and toolchains, which the eval may name from outside the project."""
    apps = [variant.app for variant in evaluation.variants]
    specs = [evaluation.settings, *apps, *(tool for app in apps for tool in app.get("tools", ()))]
    names = {spec.get(key) for spec in [*specs, *all_graders(evaluation)] for key in ("python", "cwd")}
    names |= {name for workspace in _workspaces(evaluation) for name in workspace.get("read_only", ())}
    paths = {Path(os.path.normpath(real(evaluation.folder) / name)) for name in names if name}
    # Python finds its virtual environment by the folders around it, so a link to the program alone would not do.
    whole = {path.parents[1] if (path.parent.parent / "pyvenv.cfg").exists() else path for path in paths}
    return {path for path in whole if not path.is_relative_to(root)} | {folder / ".venv" for folder in root.parents}


def _way_into(path: Path) -> Iterator[Path]:
    """Each link that is followed on the way to `path`, and then all that is there."""
    if not os.path.exists(path):
        return
    link = next((step for step in (*reversed(path.parents), path) if step.is_symlink()), None)
    if link is None:
        yield from _walk(Path(os.path.normpath(path)))
    else:
        yield real(link.parent) / link.name
        yield from _way_into(link.parent / link.readlink() / path.relative_to(link))


def _walk(top: Path) -> Iterable[Path]:
    yield top
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in _NEVER_SENT]
        yield from (Path(folder, name) for name in (*folders, *files))


def _refuse_too_much(stamps: dict[str, Stamp], root: Path) -> None:
    if (size := sum(stamp.size for stamp in stamps.values())) > MOST_BYTES_SENT:
        largest = max(stamps, key=lambda path: stamps[path].size)
        cause = f"the project is {size >> 20} MB, and at most {MOST_BYTES_SENT >> 20} MB is sent to a cluster"
        fix = f"have git ignore large files, such as {largest}; if they are needed, put them at that path on each node"
        raise InputError(Problem(str(root), cause, fix))
