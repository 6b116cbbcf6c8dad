"""Reads and writes a folder that an agent has worked in, without following its links out of the folder.

The agent's changes are kept as JSON, from which the same workspace can be made again.
"""

import base64
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from evalrunner.process.reaper import remove_tree
from evalrunner.project.listing import CACHES, is_of_a_file_manager, real
from evalrunner.records import Json

MAX_READ_BYTES = 50_000_000
_HISTORY_AND_CACHES = frozenset({".git", ".hg", ".svn", "__pycache__"})


class OutOfReach(Exception):
    """A path leads out of the workspace, or is not an ordinary file of a sensible size."""


def is_inside(name: str) -> bool:
    path = PurePath(name)
    return not path.anchor and ".." not in path.parts and "\0" not in name


def locate(root: Path, name: str) -> Path:
    """Where `name` really is, following links only as long as they end up under `root`."""
    try:
        path = real(root / name)
    except (ValueError, RecursionError):
        raise OutOfReach(f"{name!r} is not a valid path") from None
    # realpath gives up at a loop of links, and leaves the rest of the path as it is.
    if not path.is_relative_to(root) or any(map(os.path.islink, (path, *path.parents))):
        raise OutOfReach(f"{name} is outside the workspace")
    return path


def read_file(path: Path) -> bytes:
    """Read a path that `locate` gave. Opening a FIFO would wait for ever."""
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode):
        raise OutOfReach(f"{path.name} is not an ordinary file")
    if status.st_size > MAX_READ_BYTES:
        raise OutOfReach(f"{path.name} is larger than {MAX_READ_BYTES:,} bytes")
    return path.read_bytes()


def walk(root: Path, skip: Callable[[os.DirEntry[str]], bool]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Every entry with its path from `root`, a folder before its content. Links are not followed."""
    folders = [("", str(root))]
    while folders:
        prefix, folder = folders.pop()
        for entry in list(os.scandir(folder)):
            if not skip(entry):
                yield prefix + entry.name, entry
                if entry.is_dir(follow_symlinks=False):
                    folders.append((f"{prefix}{entry.name}/", entry.path))


def make_folder(root: Path, name: str | PurePath) -> Path:
    """Make `name` a real folder under `root`, in place of any link or file on the way."""
    if not is_inside(str(name)):
        raise OutOfReach(f"{name} is outside the workspace")
    path = root
    for part in PurePath(name).parts:
        path /= part
        if path.is_symlink() or not path.is_dir():
            remove_tree(str(path))
            path.mkdir()
    return path


def make_room(root: Path, name: str) -> Path:
    """Clear the way for a new file or link called `name`."""
    relative = PurePath(name)
    if not is_inside(name) or not relative.name:
        raise OutOfReach(f"{name} is not a file's path inside the workspace")
    path = make_folder(root, relative.parent) / relative.name
    remove_tree(str(path))
    return path


def copy_into(source: Path, root: Path, name: str, private: frozenset[Path] = frozenset()) -> None:
    """Copy a file, or a folder's content, to `name` under `root`, less any history and the `private` paths in it."""
    source = real(source)
    if not source.is_dir():
        _copy_file(source, make_room(root, name))
        return
    target, left_out = make_folder(root, name), set(map(str, private))

    def is_left_out(entry: os.DirEntry[str]) -> bool:
        return entry.name in _HISTORY_AND_CACHES or is_of_a_file_manager(entry.name) or entry.path in left_out

    for inner, entry in walk(source, is_left_out):
        if entry.is_symlink():
            make_room(target, inner).symlink_to(os.readlink(entry))
        elif entry.is_dir():
            make_folder(target, inner)
        elif entry.is_file():
            _copy_file(Path(entry), make_room(target, inner))


def _copy_file(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    set_executable(target, is_executable(source.stat()))


def is_executable(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IXUSR)


def set_executable(path: Path, executable: bool) -> None:
    path.chmod(0o755 if executable else 0o644)


# Each path maps to {"text" | "base64" | "link": ..., "executable": bool}, or to None if it was deleted. A path that
# ends in a slash is a folder: one that was deleted, or a new one that is empty.

MAX_CHANGED_BYTES = 50_000_000
MAX_CHANGED_FILES = 20_000


class Fingerprint(NamedTuple):
    size: int = 0
    executable: bool = False
    link: str | None = None
    digest: bytes = b""


def snapshot(root: Path) -> dict[str, Fingerprint]:
    return {name: _fingerprint(entry) for name, entry in _entries(root)}


def capture(root: Path, before: dict[str, Fingerprint]) -> Json:
    present = dict(_entries(root))
    changed = {name: entry for name, entry in present.items() if _differs(name, entry, before.get(name))}
    size = sum(entry.stat().st_size for entry in changed.values() if entry.is_file(follow_symlinks=False))
    if size > MAX_CHANGED_BYTES or len(changed) > MAX_CHANGED_FILES:  # a part of them would be graded as the whole
        raise OutOfReach(
            f"they come to {size:,} bytes in {len(changed):,} files, "
            f"and the limit is {MAX_CHANGED_BYTES:,} bytes in {MAX_CHANGED_FILES:,} files"
        )
    changes = dict.fromkeys(before.keys() - present.keys()) | {name: _content(entry) for name, entry in changed.items()}
    return dict(sorted(changes.items()))


def restore(root: Path, changes: Json) -> None:
    """`changes` comes from a file, so it is trusted no more than the agent was."""
    deleted = sorted((name for name, change in changes.items() if change is None), reverse=True)
    for name in deleted:  # a folder's content first, since making room for it would bring the folder back
        make_room(root, name)
    for name, change in changes.items():
        match change:
            case None:
                pass
            case _ if name.endswith("/"):
                make_folder(root, name)
            case {"link": str(target)}:
                make_room(root, name).symlink_to(target)
            case {"text": str(text)}:
                _write(make_room(root, name), text.encode(), change)
            case {"base64": str(encoded)}:
                _write(make_room(root, name), base64.b64decode(encoded), change)
            case _:
                raise ValueError(f"the change to {name} has no content")


def _write(path: Path, content: bytes, change: Json) -> None:
    path.write_bytes(content)
    set_executable(path, bool(change.get("executable")))


def _entries(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Files, links and folders; not FIFOs or sockets. What the agent locked is unlocked."""
    root.chmod(stat.S_IRWXU)
    for name, entry in walk(root, lambda entry: entry.name in CACHES):
        mode = entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            os.chmod(entry, mode | stat.S_IRWXU)
            yield name + "/", entry
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            if not mode & stat.S_IRUSR:
                os.chmod(entry, mode | stat.S_IRUSR)
            yield name, entry


def _differs(name: str, entry: os.DirEntry[str], old: Fingerprint | None) -> bool:
    if name.endswith("/"):
        return old is None and CACHES.issuperset(os.listdir(entry))
    if old is None or (not entry.is_symlink() and entry.stat().st_size != old.size):
        return True  # known without reading it, however large it is
    return _fingerprint(entry) != old


def _fingerprint(entry: os.DirEntry[str]) -> Fingerprint:
    if entry.is_symlink():
        return Fingerprint(link=os.readlink(entry))
    if entry.is_dir():
        return Fingerprint()
    with open(entry, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    return Fingerprint(entry.stat().st_size, is_executable(entry.stat()), digest=digest)


def _content(entry: os.DirEntry[str]) -> Json:
    if entry.is_symlink():
        return {"link": os.readlink(entry), "executable": False}
    if entry.is_dir():
        return {"text": "", "executable": False}
    content, executable = Path(entry).read_bytes(), is_executable(entry.stat())
    try:
        return {"text": content.decode(), "executable": executable}  # a byte order mark is content here
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(content).decode(), "executable": executable}
