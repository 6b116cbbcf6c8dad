"""What an agent did to its workspace, as JSON from which the same workspace can be made again.

Each path maps to {"text" | "base64" | "link": ..., "executable": bool}, or to None if it was deleted.
A path that ends in a slash is a folder: one that was deleted, or a new one that is empty.
"""

import base64
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from evalrunner.process.trees import OutOfReach, is_executable, make_folder, make_room, set_executable, walk
from evalrunner.records import Json

MAX_CHANGED_BYTES = 50_000_000
MAX_CHANGED_FILES = 20_000
_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})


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
    for name, entry in walk(root, lambda entry: entry.name in _CACHES):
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
        return old is None and _CACHES.issuperset(os.listdir(entry))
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
