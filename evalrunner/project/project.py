"""One eval's view of the project around it."""

import glob
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from evalrunner.project.borrowing import LARGE_BYTES
from evalrunner.project.copying import Snapshot, everything_in, with_links_to
from evalrunner.project.listing import files_in, git_root, ignored_paths, is_leftover, is_log, project_files, real
from evalrunner.project.surroundings import changed_surroundings, is_surrounding

DOTENV = "the settings in .env"  # the name of their hash
FILE, VARIABLE = "the file ", "the variable "  # start the name of a hash that counts only because the code names it

Hashes = dict[str, str]  # by path from the eval's folder


@dataclass(frozen=True, kw_only=True)
class Project:
    """All paths are absolute."""

    eval_file: Path
    base_files: tuple[Path, ...] = ()
    case_files: frozenset[Path]
    grader_files: frozenset[Path]  # those that the graders name
    grader_helpers: frozenset[Path]  # the modules and data that their code uses
    app_files: frozenset[Path]
    env_files: frozenset[Path]
    inputs: frozenset[Path]  # attachments, workspaces and baseline runs, as files or whole folders
    _hashes: dict[str, tuple[str, str]] = field(default_factory=dict)
    _listings: dict[Path, list[Path]] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.eval_file.parent

    @cached_property
    def root(self) -> Path:
        """The top of the repository. Outside git, the eval's folder."""
        return git_root(self.folder) or self.folder

    @property
    def private(self) -> frozenset[Path]:
        """What no sandbox shows and no workspace copies: the answer key and secrets."""
        return frozenset(
            {self.folder, self.eval_file, *self.base_files, *self.case_files, *self.grader_files, *self.env_files}
        )

    @cached_property
    def not_the_app(self) -> frozenset[Path]:
        """Editing cases or limits, or reviewing them, does not change the app."""
        beside = (f"{self.eval_file.stem}.review.json", "build.yaml", "hillclimb.yaml")
        return frozenset({self.eval_file, *self.base_files, *self.case_files, *(self.folder / name for name in beside)})

    def sources(self, root: Path) -> list[Path]:
        """The files under `root` that may be part of an app."""
        if root not in self._listings:
            files = (file for file in project_files(root) if file not in self.not_the_app)
            self._listings[root] = [file for file in files if not is_stray(file.relative_to(root).as_posix())]
        return self._listings[root]

    def sources_around(self, folder: Path, *, is_code: bool) -> list[Path]:
        """The same for a folder outside the eval's own. Without git, only code counts: the folder could be huge."""
        if folder.is_relative_to(real(self.folder)) or not folder.is_dir():
            return []
        if root := git_root(folder):
            return self.sources(root)
        if not is_code:
            return []
        packages = (file for mark in folder.glob("*/__init__.py") for file in mark.parent.rglob("*.py"))
        files = {*folder.glob("[!.]*"), *packages} - self.not_the_app
        return [file for file in files if not is_stray(file.name)]

    def matching(self, pattern: str) -> Iterator[Path]:
        """The files that a `watch` pattern matches. A stray file counts only if the pattern asks for its kind."""
        asks_for_strays = is_stray(pattern)
        for name in glob.iglob(pattern, root_dir=self.folder, recursive=True):
            for file in files_in(self.folder / name, follow_links=True):
                if asks_for_strays or not is_stray(self._name_of(file)):
                    yield file

    def hashes(self, files: Iterable[Path]) -> Hashes:
        """Of those that exist. Each file is read once."""
        paths = sorted(map(os.fspath, files))
        for path in paths:
            if path not in self._hashes and os.path.isfile(path):
                self._hashes[path] = self._name_of(path), _hash_file(path)
        return dict(self._hashes[path] for path in paths if path in self._hashes)

    def quick_hashes(self, files: Collection[Path]) -> Hashes:
        """The same, but a large file is known by its size and its time. Reading an index would slow every start."""
        large = {file: status for file in files if (status := file.stat()).st_size >= LARGE_BYTES}
        stamps = {self._name_of(file): f"{status.st_size}-{status.st_mtime_ns}" for file, status in large.items()}
        return self.hashes(file for file in files if file not in large) | stamps

    def _name_of(self, file: Path | str) -> str:
        return os.path.relpath(file, self.folder).replace(os.sep, "/")

    def snapshot(self, root: Path, more: Iterable[Path] = (), *, linked: Iterable[Path] = ()) -> Snapshot:
        """What git does not ignore under `root`, and what `named_only` has. The rest is linked."""
        files = project_files(root)
        # A virtual environment works only where it was made, so it is linked even if git does not ignore it.
        environments = {path.parent for path in files if path.name == "pyvenv.cfg"}
        sources = [path for path in files if environments.isdisjoint(path.parents)] if environments else files
        above = [folder / ".venv" for folder in root.parents]
        return Snapshot.of(root, {*sources, *self._named(more)}, {*ignored_paths(root), *environments, *above, *linked})

    def named_only(self, root: Path, more: Iterable[Path] = ()) -> Snapshot:
        """The files that the eval names and those in `more`, even if git ignores them. No `env_file` is among them."""
        return Snapshot.of(root, self._named(more), ())

    def snapshot_of_copy(self, copy: Path, *, linked: Iterable[Path] = ()) -> Snapshot:
        """For an eval that is in a copy already."""
        return Snapshot.of(copy, {*everything_in(copy), *self._named(())}, linked)

    def _named(self, more: Iterable[Path]) -> set[Path]:
        env_files = set(map(real, self.env_files))
        named = {self.eval_file, *self.base_files, *self.grader_files, *self.grader_helpers, *self.inputs, *more}
        named |= {path for path in self.app_files if real(path) not in env_files}
        return {step for path in named for step in with_links_to(path)}


def is_stray(path: str) -> bool:
    """Whether it is a log or a tool's leftover, which is no part of an app."""
    return is_log(path) or path.endswith(".pyc") or any(map(is_leftover, path.split("/")))


def changed_hashes(old: Hashes, new: Hashes) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def app_changes(old: Hashes, new: Hashes, folder: Path, *, is_older: bool) -> list[str]:
    """The parts of an app that differ.

    `is_older` is for the hashes of 0.1.0. They cover stray files and other evals. They lack linked folders, some
    variables, the surroundings, and all that only the code names.
    """

    def is_comparable(name: str) -> bool:
        if name not in new:
            return not (is_stray(name) or os.path.isfile(folder / name))
        is_behind_link = any((folder / parent).is_symlink() for parent in Path(name).parents[:-1])
        return name in old or not (name.startswith(("app.env.", FILE, VARIABLE)) or name == DOTENV or is_behind_link)

    changed = (name for name in changed_hashes(old, new) if not is_surrounding(name))
    return list(filter(is_comparable, changed)) if is_older else [*changed, *changed_surroundings(old, new)]


def has_only_grown(path: Path, old_hash: str) -> bool:
    """Whether it starts with the lines that had this hash."""
    start = hashlib.sha256()
    with suppress(OSError), path.open("rb") as file:
        for line in file:
            if start.hexdigest()[:16] == old_hash:
                return True
            start.update(line)
    return False


def _hash_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except PermissionError:
        return "unreadable"  # to the app too
