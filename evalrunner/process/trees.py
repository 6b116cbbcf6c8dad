"""Reading and writing in a folder that an agent has had its hands on, without being led out of it."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from evalrunner.process.reaper import remove_tree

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
        path = Path(os.path.realpath(root / name))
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


def lay(source: Path, root: Path, name: str, private: frozenset[Path] = frozenset()) -> None:
    """Copy a file, or a folder's content, to `name` under `root`, less any history and the `private` paths in it."""
    source = source.resolve()
    if not source.is_dir():
        _copy_file(source, make_room(root, name))
        return
    target, left_out = make_folder(root, name), set(map(str, private))
    for inner, entry in walk(source, lambda entry: entry.name in _HISTORY_AND_CACHES or entry.path in left_out):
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
