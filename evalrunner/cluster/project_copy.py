"""The files that nodes get, a node's copy of them, and the updates that keep it current."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.process import git_root, ignored_paths, project_files
from evalrunner.records import Json
from evalrunner.running.folder import REPORTS
from evalrunner.running.schedule import all_graders
from evalrunner.running.trial import Options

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


@dataclass(frozen=True)
class Update:
    """What brings a node's copy from one listing to the next."""

    files: dict[str, tuple[bytes, int]]  # content and mode
    removed: list[str]
    folders: list[str]
    links: dict[str, str]
    not_sent: list[str]


def make_update(listing: Listing, sent: Listing | None) -> Update:
    before = sent.stamps if sent else {}
    removed = [path for path in before.keys() - listing.stamps.keys() if not stat.S_ISDIR(before[path].mode)]
    update = Update({}, removed, [], {}, listing.not_sent)
    for path, stamp in listing.stamps.items():
        with suppress(FileNotFoundError, PermissionError):  # the app could not have read it either
            if stat.S_ISLNK(stamp.mode):
                update.links[path] = os.readlink(path)
            elif stat.S_ISDIR(stamp.mode):
                update.folders.append(path)
            elif stat.S_ISREG(stamp.mode) and stamp != before.get(path):
                update.files[path] = Path(path).read_bytes(), stat.S_IMODE(stamp.mode)
    return update


@dataclass
class ProjectCopy:
    folder: Path  # stands for the top of the driver's disk, so relative paths lead to the same places
    _links: list[Path] = field(default_factory=list)

    def place_of(self, path: Path | str) -> Path:
        return self.folder.joinpath(*Path(path).parts[1:])

    def in_users_terms(self, text: str) -> str:
        return text.replace(str(self.folder), "")

    def apply(self, update: Update) -> None:
        """Links go first and come back last, so that nothing is written through one into the node's own files."""
        while self._links:
            self._links.pop().unlink(missing_ok=True)
        for path in [*update.removed, *update.files, *update.links]:
            _remove(self.place_of(path))
        for path in update.folders:
            self.place_of(path).mkdir(parents=True, exist_ok=True)
        for path, (content, mode) in update.files.items():
            _write(self.place_of(path), content, mode)
        for path, target in update.links.items():
            is_copied = os.path.isabs(target) and (target in update.links or self.place_of(target).exists())
            self._link(self.place_of(path), self.place_of(target) if is_copied else Path(target))
        for path in update.not_sent:
            self._link_to_own(Path(path))

    def _link_to_own(self, path: Path) -> None:
        place = self.place_of(path)
        if not os.path.exists(path) or place.is_symlink():
            return
        if place.is_dir():  # an ignored folder, of which something had to be sent
            for inner in path.iterdir():
                if inner.name != "__pycache__":
                    self._link_to_own(inner)
        elif not place.exists():
            self._link(place, path)

    def _link(self, place: Path, target: Path) -> None:
        if place.parent.resolve() == place.parent:
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(target)
            self._links.append(place)


def _write(place: Path, content: bytes, mode: int) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    place.write_bytes(content)
    place.chmod(mode)


def _remove(place: Path) -> None:
    if place.is_dir() and not place.is_symlink():
        shutil.rmtree(place)
    elif os.path.lexists(place):
        place.unlink()
        if place.suffix == ".py":  # Python's own test for a stale cache can miss a quick edit
            shutil.rmtree(place.parent / "__pycache__", ignore_errors=True)
