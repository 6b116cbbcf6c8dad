"""One trial's own folder: made fresh, worked in through the sandbox, and removed."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from evalrunner.process import bubblewrap
from evalrunner.process.changes import Fingerprint, capture, restore, snapshot
from evalrunner.process.child import ProcessError, uninterrupted
from evalrunner.process.commands import Finished
from evalrunner.process.sandbox import absolute, run_in, scratch_folder
from evalrunner.process.spec import WorkspaceSpec
from evalrunner.process.trees import OutOfReach, is_inside, lay, locate, read_file
from evalrunner.process.view import View
from evalrunner.records import Json


class Workspace:
    def __init__(self, spec: WorkspaceSpec, path: Path, before: dict[str, Fingerprint]) -> None:
        self.path = path
        self.lock = asyncio.Lock()  # held to use the files, so that no command swaps a checked path for a link
        self._spec = spec
        self._before = before

    async def run(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        env: Mapping[str, str] = {},
        network: bool | None = None,
        writable: Iterable[Path] = (),
        read_only: Iterable[Path] = (),
        timeout_s: float,
    ) -> Finished:
        """Run a command here, in the sandbox, with `env` and a minimal PATH, HOME, LANG and TMPDIR."""
        spec = self._spec
        view = View(
            folder=self.path,
            scratch=self.path.parent,
            network=spec.network if network is None else network,
            read_only=spec.read_only + absolute(read_only),
            writable=absolute(writable),
            private=spec.private,
        )
        async with self.lock:
            if os.path.dirname(argv[0]) and is_inside(argv[0]) and not os.path.lexists(self.path / argv[0]):
                # The agent did not write it, or deleted it. That is an outcome, and not a fault of ours.
                return Finished(127, "", f"there is no {argv[0]} in the workspace", 0.0)
            return await run_in(spec.sandbox, view, argv, env, stdin, timeout_s)

    async def changes(self) -> Json:
        """All that differs from a fresh copy. Raises ProcessError if that is too much to keep."""
        async with self.lock:
            try:
                return await uninterrupted(asyncio.to_thread(capture, self.path, self._before))
            except (OSError, OutOfReach) as error:
                raise ProcessError(f"cannot keep the changes to the workspace: {error}") from error

    def locate(self, name: str) -> Path:
        """The real place of a path as the agent would write it. Raises OutOfReach if it is not in the workspace."""
        if Path(name).is_relative_to(bubblewrap.WORKSPACE):
            name = str(Path(name).relative_to(bubblewrap.WORKSPACE))
        return locate(self.path, name)

    def read(self, path: str | Path) -> bytes | None:
        """A file's content, or None if there is no such ordinary file inside the workspace."""
        try:
            return read_file(self.locate(str(path)))
        except (OSError, OutOfReach):
            return None


@asynccontextmanager
async def open_workspace(
    spec: WorkspaceSpec, changes: Json | None = None, grading: bool = False
) -> AsyncIterator[Workspace]:
    """A fresh copy, then an agent's stored `changes`, and last, for `grading`, the hidden files."""
    async with scratch_folder() as scratch:
        root = scratch / "workspace"
        try:
            before = await uninterrupted(asyncio.to_thread(_fill, root, spec, changes or {}, grading))
        except (OSError, ValueError, OutOfReach) as error:
            raise ProcessError(f"cannot make the workspace: {error}") from error
        yield Workspace(spec, root, before)


def _fill(root: Path, spec: WorkspaceSpec, changes: Json, grading: bool) -> dict[str, Fingerprint]:
    root.mkdir()
    if spec.source:
        lay(spec.source, root, ".", spec.private)
    for name, source in spec.files:
        lay(source, root, name, spec.private)
    before = snapshot(root)
    restore(root, changes)
    if grading:
        for name, source in spec.hidden:
            lay(source, root, name)
        _cut_links_to_answers(root, changes, spec)
    return before


def _cut_links_to_answers(root: Path, changes: Json, spec: WorkspaceSpec) -> None:
    """A Python grader runs outside the sandbox, where a link to the answer key would read as the agent's answer."""
    for link in [root / name for name, change in changes.items() if change and "link" in change]:
        is_in_place = link.is_symlink() and Path(os.path.realpath(link.parent)) == link.parent
        if is_in_place and not _could_see(Path(os.path.realpath(link)), root, spec):
            link.unlink()


def _could_see(target: Path, root: Path, spec: WorkspaceSpec) -> bool:
    """Whether the agent could have read what its link leads to."""

    def is_under(places: Iterable[Path]) -> bool:
        return any(map(target.is_relative_to, places))

    if is_under(tops := (root, bubblewrap.WORKSPACE)):
        return not is_under(top / name for top in tops for name, _ in spec.hidden)
    nearest = max((place for place in (*spec.private, *spec.read_only) if is_under([place])), key=str, default=None)
    if nearest in spec.private:
        return False
    # A link through /proc/self leads elsewhere for each process, so what it leads to for us must be there.
    return spec.sandbox != "bubblewrap" or (is_under(bubblewrap.shown_paths(spec.read_only)) and os.path.exists(target))
