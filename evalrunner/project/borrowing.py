"""What an isolated copy takes from this machine besides the project's source, and whether as a copy or as a link.

Tools and model weights are large, and an app only reads them, so they are linked. Caches start empty, since they may
hold earlier answers. The rest is copied. Nothing here writes a file.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from evalrunner.project.listing import DATABASES, is_in_output, is_leftover, is_log, real

# Of each file or folder that git ignores, this much is copied. What is left is linked, and watched for writes.
MOST_FILES, MOST_BYTES = 5_000, 2**28
LARGE_BYTES = 16 * 2**20  # weights and indexes from this size on are linked

WEIGHTS = (".safetensors", ".gguf", ".ggml", ".onnx", ".pt", ".pth", ".ckpt", ".bin", ".h5", ".tflite", ".model")
INDEXES = (".faiss", ".index", ".hnsw", ".ann", ".usearch", ".lance", ".npy", ".npz", ".parquet", ".arrow")
_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".map", ".so", ".dylib", ".dll", ".pyd", ".class", ".jar", ".rb")
_CACHE = re.compile(r"(?i)cache")
_CACHE_FILE = re.compile(
    r"(?i)(.*cache|\.langchain)(\.(db|sqlite3?|duckdb|jsonl?|pkl|pickle|shelve|dat|dir|bak|csv|tsv|txt)(-wal|-shm)?)?"
)
_HASH = re.compile(r"[0-9a-f]{16}")
_TOOL_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_TOOL_FOLDERS = re.compile(r"site-packages|\.pixi|\.yarn|\.pnpm-store|huggingface|(models|datasets)--.+")
# In the user's cache folder, or in the temporary one. They hold downloads, and no answers.
_DOWNLOADS = re.compile(
    r"huggingface|torch|torchinductor_.+|fastembed(_cache)?|data-gym-cache|tiktoken|tfhub_modules|whisper|llama\.cpp"
    r"|uv|pip|pypoetry|pdm|rattler|node|node-gyp|pnpm|[Yy]arn|deno|bun|go-build|bazel|nix|mise|[Cc]oursier"
    r"|ms-playwright|puppeteer|selenium"
)
_CACHE_HOMES = (".cache", "Library/Caches")
_DATA_HOMES = (".config", ".local/share", ".local/state", "Library/Application Support")
_LOGINS = (".ssh", ".aws", ".azure", ".gnupg", ".netrc", ".claude", ".claude.json", ".codex", "gcloud", "gh")


class Step(NamedTuple):
    """`watch` is a link through which nothing may be written. `inner` is a link to the copy of `source`."""

    action: Literal["folder", "copy", "link", "watch", "inner", "leave"]
    source: Path
    place: Path


def is_download(path: Path, *, in_project: bool) -> bool:
    """Whether a tool has fetched it. A copy need not fetch it again."""
    return path.name.startswith("models--") or (not in_project and _DOWNLOADS.fullmatch(path.name) is not None)


def _entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if not is_leftover(name)]
    except OSError:
        return []


def is_tool(folder: Path) -> bool:
    if _TOOL_FOLDERS.fullmatch(folder.name):
        return folder.name != "huggingface" or os.path.isdir(folder / "hub")
    marks = _TOOL_MARKS[:2] if _CACHE.search(folder.name) else _TOOL_MARKS
    # Each package is linked by itself, since one of a workspace's own must lead to its copy.
    above = folder.parent.parent if folder.parent.name.startswith("@") else folder.parent
    is_package = above.name == "node_modules" and not folder.name.startswith((".cache", "@"))
    return is_package or any(os.path.exists(folder / mark) for mark in marks)


def _holds(folder: Path, suffixes: tuple[str, ...]) -> bool:
    """Going by its first few folders. A file that is named by a hash is more likely an entry of a cache."""
    names = (name for _, _, files in islice(os.walk(folder), 50) for name in files)
    return any(name.endswith(suffixes) and not _HASH.match(name) for name in names)


def _needed_in_cache(entries: list[Path]) -> set[Path]:
    """Code, models and indexes, with the files beside them, such as a tokenizer's."""
    kinds = (*WEIGHTS, *INDEXES, *_CODE)
    folders = {entry for entry in entries if os.path.isdir(entry)}
    files = [entry for entry in entries if entry not in folders and not _HASH.match(entry.name)]
    has_model = any(file.name.endswith(kinds) for file in files)
    beside = {file for file in files if has_model and (file.name.endswith(kinds) or not _CACHE.search(file.name))}
    return beside | {folder for folder in folders if is_tool(folder) or _holds(folder, kinds)}


@dataclass(frozen=True, kw_only=True)
class Borrowing:
    """Its paths are absolute. Each machine that runs the app takes what it has at them."""

    root: Path
    paths: Sequence[Path] = ()  # what git ignores
    hidden: frozenset[Path] = frozenset()  # never taken
    shared: frozenset[Path] = frozenset()  # always linked
    keep: frozenset[Path] = frozenset()  # always copied whole
    empty: frozenset[Path] = frozenset()  # caches, whatever their names
    names: frozenset[str] = frozenset()  # the parts of the paths in the app's code
    own_variables: frozenset[str] = frozenset()  # those that the app's settings give

    def steps(self, top: Path, place: Path, *, in_cache: bool = False) -> Iterator[Step]:
        """For one ignored file or folder. What is nearest to the top is copied first."""
        files, size = 0, 0
        waiting, seen = deque([(top, place, in_cache)]), set()
        while waiting:
            path, place, in_cache = waiting.popleft()
            is_kept = any(map(path.is_relative_to, self.keep))
            if not os.path.exists(path) or (path in self.hidden and not place.is_dir()):
                continue
            if path.is_symlink() and (end := real(path)).is_relative_to(self.root):
                yield Step("inner", end, place)
            elif not path.is_dir():
                length = path.stat().st_size
                if not is_kept and (self._is_cache(path) or (is_log(path.name) and length >= LARGE_BYTES)):
                    yield Step("leave", path, place)
                elif not path.is_file():  # such as a socket
                    yield Step("link", path, place)
                elif is_kept or _is_worth_copying(path.name, length, MOST_BYTES - size):
                    size += length
                    yield Step("copy", path, place)
                else:
                    yield Step("watch", path, place)
            elif not place.is_dir() and (path in self.shared or real(path) in seen or self._is_linked_tool(path)):
                yield Step("link", path, place)
            elif not is_in_output(path / "any"):
                seen.add(real(path))
                entries = taken = _entries(path)
                if in_cache := not is_kept and (in_cache or self._is_cache(path)):
                    needed = set() if path in self.empty else _needed_in_cache(entries)
                    taken = [entry for entry in entries if entry in needed or self._leads_to_kept(entry)]
                    yield from [Step("leave", path, place)] * (len(taken) < len(entries))
                files += len(taken)
                if files > MOST_FILES and not (is_kept or place.is_dir() or self._must_be_own(path)):
                    files -= len(taken)
                    yield Step("watch", path, place)
                else:
                    yield Step("folder", path, place)
                    waiting += [(entry, place / entry.name, in_cache) for entry in taken]

    def _is_cache(self, path: Path) -> bool:
        is_named_so = _CACHE.search(path.name) and (path.is_dir() or _CACHE_FILE.fullmatch(path.name))
        return bool(is_named_so) or path in self.empty

    def caches_among(self, sources: Iterable[str]) -> dict[str, Path]:
        """The files that are plainly a cache or its entries, though git does not ignore them. Each has its cache."""
        found, start = {}, len(str(self.root))
        for path in (Path(source) for source in sources if _CACHE.search(source, start) or source.endswith(".db")):
            folders = [up for up in path.parents if self.root in up.parents and _CACHE.search(up.name)]
            is_entry = folders and (_HASH.match(path.name) or path.name.endswith(DATABASES))
            if (is_entry or _CACHE_FILE.fullmatch(path.name)) and not any(map(path.is_relative_to, self.keep)):
                found[str(path)] = folders[-1] if folders else path
        return found

    def leaves_out(self, file: Path) -> bool:
        """Whether a file that git ignores is part of a cache, and so will not be in the copy."""
        if any(map(file.is_relative_to, self.keep)):
            return False
        in_cache = False
        for folder, entry in pairwise([*(up for up in reversed(file.parents) if self.root in up.parents), file]):
            in_cache = in_cache or self._is_cache(folder)
            if in_cache and entry not in _needed_in_cache(_entries(folder)):
                return True
        return self._is_cache(file)

    def _leads_to_kept(self, path: Path) -> bool:
        return any(kept.is_relative_to(path) for kept in self.keep)

    def _must_be_own(self, folder: Path) -> bool:
        return any(path.is_relative_to(folder) for path in (*self.keep, *self.empty, *self.hidden))

    def _is_linked_tool(self, folder: Path) -> bool:
        return is_tool(folder) and not self._must_be_own(folder)

    def home_steps(self, home: Path, place: Path) -> Iterator[Step]:
        """A home folder of links, so that logins and tools work. What is new, and every cache, is the copy's own."""
        caches, data = ({home / name for name in names} for names in (_CACHE_HOMES, _DATA_HOMES))
        opened = {*caches, *data, self.root, *self.keep, *self.empty}

        def inside(folder: Path, place: Path) -> Iterator[Step]:
            yield Step("folder", folder, place)
            for entry in _entries(folder):
                is_named = entry.name in self.names and (folder in data or entry.name.startswith("."))
                if entry == self.root:
                    yield Step("inner", entry, place / entry.name)
                elif entry in caches:
                    yield from self.cache_steps(entry, place / entry.name)
                elif entry in self.keep or entry in self.empty:
                    yield from self.steps(entry, place / entry.name)
                elif any(path.is_relative_to(entry) for path in opened):
                    yield from inside(entry, place / entry.name)
                elif (is_named and entry.name not in _LOGINS) or self._is_cache(entry):
                    yield from self.steps(entry, place / entry.name)
                else:
                    yield Step("link", entry, place / entry.name)

        return inside(home, place)

    def cache_steps(self, folder: Path, place: Path, *, is_temporary: bool = False) -> Iterator[Step]:
        """For a folder of every program's caches, of which only downloads are needed."""
        yield Step("folder", folder, place)
        for entry in _entries(folder):
            if is_download(entry, in_project=False):
                yield Step("link", entry, place / entry.name)
            elif entry in self.keep:
                yield from self.steps(entry, place / entry.name)
            elif is_temporary or entry in self.empty:
                continue
            elif entry.name in self.names or self._leads_to_kept(entry):
                yield from self.steps(entry, place / entry.name, in_cache=True) if entry.is_dir() else ()
            elif _holds(entry, WEIGHTS):
                yield Step("link", entry, place / entry.name)


def _is_worth_copying(name: str, size: int, room: int) -> bool:
    if size < LARGE_BYTES and room > 0:
        return True
    return name.endswith(DATABASES) or (size <= room and not name.endswith((*WEIGHTS, *INDEXES)))
