"""A copy of the project in which one version of an app runs after another, and none sees what another wrote.

    isolated = IsolatedCopy(folder, Borrowing(root=root, paths=ignored))
    isolated.fill(snapshot)
    ...  # run the app in `isolated.copy`, with `isolated.environment` added to its variables
    isolated.reset()

It takes only ordinary files and links, so it needs no sandbox and no special file system.
"""

import os
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evalrunner.project.borrowing import LARGE_BYTES, Borrowing, Step, is_download
from evalrunner.project.copying import ProjectCopy, Snapshot, Stamp, clear, is_folder, make_link
from evalrunner.project.listing import CACHES, is_log, real

HOME_VARIABLES = ("HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "TMPDIR", "TEMP", "TMP")
_FOLDER = Stamp(stat.S_IFDIR, 0, 0, 0)


def _copy_file(source: Path, place: Path) -> None:
    """APFS, Btrfs and XFS can clone a file, which takes no time and no room."""
    if source.stat().st_size >= LARGE_BYTES:
        with suppress(OSError, AttributeError):
            if sys.platform == "darwin":
                import ctypes

                if ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(place), 0) == 0:
                    return
            elif sys.platform == "linux":
                import fcntl

                with source.open("rb") as original, place.open("wb") as clone:
                    fcntl.ioctl(clone, 0x40049409, original.fileno())  # FICLONE
                shutil.copystat(source, place)
                return
    shutil.copy2(source, place)


def _stamp(status: os.stat_result) -> Stamp:
    """Without the inode, which Windows leaves out when it lists a folder."""
    return Stamp(status.st_mode, status.st_size, status.st_mtime_ns, 0)


def _stamps_under(top: str) -> Iterator[tuple[str, Stamp]]:
    """A folder comes before its content. Python's compiled files are left out, since they follow their source."""
    folders = [top]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.name in CACHES:
                    continue
                if is_folder(status := entry.stat(follow_symlinks=False)):
                    folders.append(entry.path)
                    yield entry.path, _FOLDER
                else:
                    yield entry.path, _stamp(status)


class IsolatedCopy:
    def __init__(self, folder: Path, borrowing: Borrowing, copy: ProjectCopy | None = None) -> None:
        """All that it makes is in `folder`. `copy` is for source files that are there already, as on a Ray node."""
        self.folder, self.borrowing, self.copy = folder, borrowing, copy or ProjectCopy(folder / "copy")
        self.environment: dict[str, str] = {}  # gives the app a home, caches and a temporary folder of its own
        self.left_out: list[Path] = []  # the caches that start empty
        self._borrowed: dict[str, Step] = {}  # by place, like the next two
        self._sources: dict[str, Step] = {}
        self._stamps: dict[str, Stamp] = {}
        self._began_ns = time.time_ns()

    def fill(self, snapshot: Snapshot, without: Iterable[Path] = ()) -> None:
        """Copies the snapshot from this machine's disk, and borrows what it only links to."""
        update = snapshot.update()
        # The app could write through a link that leads out of the project, so what is there is borrowed too.
        leading_out = [path for path, (_, is_inside) in update.links.items() if not is_inside and os.path.exists(path)]
        links = {path: link for path, link in update.links.items() if path not in leading_out}
        paths = [*self.borrowing.paths, *map(Path, [*update.linked, *leading_out])]
        self.borrowing = replace(self.borrowing, paths=paths)
        caches = self.borrowing.caches_among(update.files)
        self.left_out += [*dict.fromkeys(caches.values()), *self.borrowing.empty]
        files = {path: sent for path, sent in update.files.items() if path not in caches}
        folders = [*update.folders, *{os.path.dirname(path) for path in caches}]
        self.copy.apply(replace(update, files=files, folders=folders, links=links, linked=[]))
        for original in (*without, *self.borrowing.empty):
            if real(place := self.copy.place_of(original)).is_relative_to(self.copy.folder) or place.is_symlink():
                clear(place)
            if original.is_dir():
                place.mkdir(parents=True, exist_ok=True)
        self.borrow()
        self.settle()

    def borrow(self) -> None:
        """Takes from this machine what git ignores, and what the app needs of the home folder."""
        for path in self.borrowing.paths:
            if real(above := self.copy.place_of(path).parent) == above:
                self._take(self.borrowing.steps(path, self.copy.place_of(path)))
        self._make_home()
        self._began_ns = time.time_ns()

    def _make_home(self) -> None:
        borrowing, temporary = self.borrowing, self.folder / "tmp"
        self._take(borrowing.cache_steps(real(tempfile.gettempdir()), temporary, is_temporary=True))
        places = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), temporary)
        for name in HOME_VARIABLES[:4] if sys.platform != "win32" else ():  # Windows finds its folders by other means
            if os.path.isabs(original := os.environ.get(name, "")):
                places[name] = self.folder / name.lower()
                steps = borrowing.cache_steps if name == "XDG_CACHE_HOME" else borrowing.home_steps
                self._take(steps(real(original), places[name]))
        self.environment = {name: str(place) for name, place in places.items() if name not in borrowing.own_variables}

    def _take(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if step.action == "leave":
                self.left_out.append(step.source)
            elif not os.path.lexists(step.place):
                self._borrowed[str(step.place)] = step
                self._make(step)

    def _make(self, step: Step) -> None:
        step.place.parent.mkdir(parents=True, exist_ok=True)
        if step.action == "folder":
            step.place.mkdir()
        elif step.action == "copy":
            with suppress(FileNotFoundError, PermissionError):  # the app could not have read it either
                _copy_file(step.source, step.place)
        else:
            make_link(step.place, self.copy.place_of(step.source) if step.action == "inner" else step.source)

    def settle(self) -> None:
        """Makes what is there now the state that `reset` goes back to."""
        self._stamps = self._look()
        links = (place for place, stamp in self._stamps.items() if stat.S_ISLNK(stamp.mode))
        self._sources = {place: Step("link", Path(os.readlink(place)), Path(place)) for place in links}

    def _look(self) -> dict[str, Stamp]:
        tops = {str(self.copy.folder), *self.environment.values()}
        return {place: stamp for top in sorted(tops) for place, stamp in _stamps_under(top)}

    def borrowed(self) -> dict[Path, Step]:
        """By place: what the copy of the project has from this machine, and not from its source."""
        return {step.place: step for step in self._borrowed.values() if step.place.is_relative_to(self.copy.folder)}

    def original_of(self, place: str) -> Path:
        """For a file that was copied."""
        if step := self._borrowed.get(place):
            return step.source
        return Path(self.borrowing.root.anchor, os.path.relpath(place, self.copy.folder))

    def reset(self, *, has_source: bool = True) -> list[str]:
        """Undoes every write since `settle`. Returns the source files that it could only remove, for lack of source."""
        for top in self.environment.values():  # an app may remove its temporary folder
            os.makedirs(top, exist_ok=True)
        now, lost = self._look(), []
        new = [Path(place) for place, stamp in now.items() if stamp != self._stamps.get(place)]
        downloads = {path for path in new if is_download(path, in_project=path.is_relative_to(self.copy.folder))}
        spared = {folder for path in downloads for folder in (path, *path.parents)}
        for path in new:
            if path not in spared and downloads.isdisjoint(path.parents):
                clear(path)
        for place, stamp in self._stamps.items():
            if stamp == now.get(place):
                continue
            if stamp == _FOLDER:
                os.makedirs(place, exist_ok=True)
                continue
            step = self._borrowed.get(place) or self._sources.get(place)
            if step is None and not has_source:
                lost.append(place)
                continue
            clear(Path(place))
            self._make(step or Step("copy", self.original_of(place), Path(place)))
            with suppress(FileNotFoundError):  # the user has removed the original meanwhile
                self._stamps[place] = _stamp(os.lstat(place))
        return lost

    def source_only(self, snapshot: Snapshot) -> Snapshot:
        """A snapshot of the copy, for another machine, which borrows from its own disk."""
        return snapshot.without(self._borrowed)

    def written_through(self) -> Path | None:
        """One of the user's own files or folders that was too large to copy, and has changed since."""
        for source in (step.source for step in self._borrowed.values() if step.action == "watch"):
            with suppress(OSError):
                times = (stamp.written_ns for _, stamp in _stamps_under(str(source)))
                if max(source.stat().st_mtime_ns, *times, 0) > self._began_ns:
                    return source
        return None

    def written_to(self) -> list[Path]:
        """The user's files and folders, other than logs, that the app has written to since `reset`, as to a cache."""

        def kind(place: str) -> tuple[str, int, str]:
            return os.path.dirname(place), len(place), os.path.splitext(place)[1]

        files = {place: stamp for place, stamp in self._look().items() if stamp != _FOLDER and not is_log(place)}
        kinds = {kind(place) for place, stamp in self._stamps.items() if stat.S_ISREG(stamp.mode)}
        # Not by size: a database takes new rows without growing.
        changed = {place for place, old in self._stamps.items() if old.size and old != files.get(place, old)}
        changed |= {os.path.dirname(place) for place in files.keys() - self._stamps.keys() if kind(place) in kinds}
        found = sorted(map(self.original_of, changed))
        return [path for path in found if not any(map(path.is_relative_to, self.borrowing.keep))]
