"""A copy of the project, for a climb's candidates or on a Ray node, and the updates that keep it current."""

import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from evalrunner.errors import InputError
from evalrunner.project.listing import CACHES, real

_JUNCTION = 0xA0000003  # IO_REPARSE_TAG_MOUNT_POINT


class Stamp(NamedTuple):
    mode: int
    size: int
    written_ns: int
    inode: int


@dataclass(frozen=True)
class Update:
    """What brings a copy from one snapshot to the next."""

    files: dict[str, tuple[bytes, int] | None]  # content and mode, or None to copy it from this machine's disk
    removed: list[str]
    folders: list[str]
    links: dict[str, tuple[str, bool]]  # where each leads, and whether that is inside the copy
    linked: list[str]


@dataclass(frozen=True)
class Snapshot:
    """What a copy consists of. Paths are absolute, and lead through no link."""

    root: Path
    stamps: dict[str, Stamp]  # the files, links and folders to copy
    linked: list[str]  # not copied, like .venv: the copy links to whatever its own machine has there

    @classmethod
    def of(cls, root: Path, paths: Iterable[Path], linked: Iterable[Path]) -> "Snapshot":
        stamps = {}
        for path in map(str, paths):
            with suppress(OSError):  # named, but not there
                status = os.lstat(path)
                stamps[path] = Stamp(status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino)
        return cls(root, stamps, sorted(map(str, linked)))

    def without(self, paths: Iterable[str]) -> "Snapshot":
        left_out = set(paths)
        return replace(self, stamps={path: stamp for path, stamp in self.stamps.items() if path not in left_out})

    def update(self, since: "Snapshot | None" = None, *, with_content: bool = False) -> Update:
        """`with_content` is for a copy on another machine."""
        before = since.stamps if since else {}
        removed = [path for path in before.keys() - self.stamps.keys() if not stat.S_ISDIR(before[path].mode)]
        update = Update({}, removed, [], {}, self.linked)
        for path, stamp in self.stamps.items():
            with suppress(FileNotFoundError, PermissionError):  # the app could not have read it either
                if stat.S_ISLNK(stamp.mode):
                    update.links[path] = self._link_at(Path(path))
                elif stat.S_ISDIR(stamp.mode):
                    update.folders.append(path)
                elif stat.S_ISREG(stamp.mode) and stamp != before.get(path):
                    update.files[path] = (Path(path).read_bytes(), stat.S_IMODE(stamp.mode)) if with_content else None
        return update

    def _link_at(self, link: Path) -> tuple[str, bool]:
        """A link to anything that is copied leads to the copy of it. If it was relative, it stays relative."""
        written = link.readlink()
        for end in (_next_step(link), real(link)):
            if end.is_relative_to(self.root) or str(end) in self.stamps:
                return (str(end) if written.is_absolute() else os.path.relpath(end, link.parent)), True
        return str(_next_step(link)), False


def _next_step(link: Path) -> Path:
    end = link.parent / link.readlink()
    return Path(os.path.normpath(real(end.parent) / end.name))


def with_links_to(path: Path) -> Iterator[Path]:
    """Each link that is followed on the way to `path`, and then all that is there."""
    if not os.path.exists(path):
        return
    link = next((step for step in (*reversed(path.parents), path) if step.is_symlink()), None)
    if link is None:
        yield from everything_in(Path(os.path.normpath(path)))
    else:
        yield real(link.parent) / link.name
        yield from with_links_to(link.parent / link.readlink() / path.relative_to(link))


def everything_in(top: Path) -> Iterator[Path]:
    """With links and empty folders, and without caches and git's history."""
    yield top
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in CACHES and name != ".git"]
        yield from (Path(folder, name) for name in (*folders, *files))


def is_folder(status: os.stat_result) -> bool:
    """From `lstat`. A junction, which is Windows' link to a folder, is not one."""
    is_junction = getattr(status, "st_reparse_tag", 0) == _JUNCTION
    return stat.S_ISDIR(status.st_mode) and not is_junction


def make_link(place: Path, end: Path) -> None:
    """Windows allows symbolic links only in Developer Mode. Anyone may make a junction or a hard link."""
    target = Path(os.path.normpath(place.parent / end))
    try:
        place.symlink_to(end, target.is_dir())
    except OSError:
        if sys.platform == "win32" and target.is_dir():
            import _winapi

            _winapi.CreateJunction(str(target), str(place))
        elif target.is_dir():
            raise
        elif target.exists():
            try:
                place.hardlink_to(target)
            except OSError:  # it is on another drive
                shutil.copy2(target, place)


def clear(place: Path) -> None:
    """Removes whatever is there, and follows no link."""
    if not os.path.lexists(place):
        return
    if is_folder(place.lstat()):
        shutil.rmtree(place)
        return
    try:
        place.unlink()
    except PermissionError:  # Windows does not remove a read-only file
        place.chmod(stat.S_IWRITE)
        place.unlink()
    if place.suffix == ".py":
        for cached in place.parent.glob(f"__pycache__/{place.stem}.*.pyc"):  # Python can miss a quick edit
            cached.unlink()


@dataclass
class ProjectCopy:
    folder: Path  # stands for the top of the original's disk, so relative paths lead to the same places
    _links: list[Path] = field(default_factory=list)

    def place_of(self, original: Path | str) -> Path:
        return self.folder.joinpath(*Path(original).parts[1:])

    def has(self, original: Path) -> bool:
        """Whether it was copied, and not only linked."""
        place = self.place_of(original)
        return place.exists() and real(place) == place

    def in_users_terms(self, text: str) -> str:
        """With the original's paths in place of the copy's."""
        return text.replace(str(self.folder), "")

    def error_in_users_terms(self, error: InputError) -> InputError:
        plain = self.in_users_terms
        return InputError(
            *(replace(p, place=plain(p.place), cause=plain(p.cause), fix=plain(p.fix)) for p in error.problems)
        )

    def apply(self, update: Update) -> None:
        """Links are removed first and made last, so that nothing is written through one into the machine's files."""
        while self._links:
            self._links.pop().unlink(missing_ok=True)
        for path in [*update.removed, *update.links]:
            self.remove(path)
        for path in update.folders:
            self.place_of(path).mkdir(parents=True, exist_ok=True)
        for path, sent in update.files.items():
            if sent:
                self.write(path, *sent)
            else:
                with suppress(FileNotFoundError, PermissionError):  # the app could not have read it either
                    shutil.copy2(path, self._cleared(path))
        for path, (end, is_inside) in update.links.items():
            self._link(self.place_of(path), self.place_of(end) if is_inside and os.path.isabs(end) else Path(end))
        for path in update.linked:
            self._link_to_own(Path(path))

    def write(self, original: Path | str, content: bytes, mode: int | None = None) -> None:
        place = self._cleared(original)
        place.write_bytes(content)
        if mode is not None:
            place.chmod(mode)

    def remove(self, original: Path | str) -> None:
        clear(self.place_of(original))

    def _cleared(self, original: Path | str) -> Path:
        self.remove(original)
        place = self.place_of(original)
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def _link_to_own(self, path: Path) -> None:
        place = self.place_of(path)
        if not os.path.exists(path) or place.is_symlink() or path.name in CACHES:
            return
        if place.is_dir():  # an ignored folder, of which something had to be copied
            for inner in path.iterdir():
                self._link_to_own(inner)
        elif not place.exists():
            self._link(place, path)

    def _link(self, place: Path, end: Path) -> None:
        if real(place.parent) == place.parent:
            place.parent.mkdir(parents=True, exist_ok=True)
            make_link(place, end)
            self._links.append(place)
