"""A node's copy of the driver's files, and the updates that keep it current."""

import os
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evalrunner.run.cluster.listing import Listing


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
