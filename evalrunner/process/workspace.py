"""One trial's own folder: what it is made from, whether this machine can make it, and running commands in it."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from evalrunner.errors import InputError, Problem
from evalrunner.event_loop import run_to_end
from evalrunner.process import srt
from evalrunner.process.bubblewrap import WORKSPACE
from evalrunner.process.commands import Finished, ProcessError, describe_exit, uninterrupted
from evalrunner.process.sandbox import (
    BUILT_IN,
    Sandbox,
    absolute,
    installed_for,
    is_found_inside,
    run_in,
    scratch_folder,
    uses_srt,
    with_history,
)
from evalrunner.process.trees import (
    Fingerprint,
    OutOfReach,
    capture,
    copy_into,
    is_inside,
    locate,
    read_file,
    restore,
    snapshot,
)
from evalrunner.process.view import View, installed, shown_paths
from evalrunner.project.listing import real
from evalrunner.records import Json
from evalrunner.templates import TemplateError
from evalrunner.time_limits import Stopwatch

_PROBE_TIMEOUT_S = 120  # a wrapper may have an image to fetch
_OTHER_SANDBOXES = "set `sandbox` to a wrapper's argv, or to `none` to run the agent with your own access"
_INSTALL = (
    "install bubblewrap (`sudo apt install bubblewrap`, `sudo dnf install bubblewrap`) and allow it user namespaces, "
    "as docs/reference/sandbox.md describes; or "
)


@dataclass(frozen=True)
class WorkspaceSpec:
    source: Path | None
    files: tuple[tuple[str, Path], ...]  # where in the workspace, and from where
    hidden: tuple[tuple[str, Path], ...]
    read_only: tuple[Path, ...]
    private: frozenset[Path]  # real paths
    sandbox: Sandbox
    network: bool
    project: Path

    @classmethod
    def of(cls, of_eval: Json | None, of_case: Json | None, folder: Path, private: Iterable[Path]) -> Self | None:
        """The case's keys replace the eval's, but for `files`, `hidden` and `read_only`, which add to them."""
        if of_eval is None and of_case is None:
            return None
        layers = (of_eval or {}, of_case or {})
        merged = layers[0] | layers[1]
        files, hidden = (
            tuple((name, folder / source) for layer in layers for name, source in layer.get(key, {}).items())
            for key in ("files", "hidden")
        )
        read_only = (folder / os.path.expanduser(path) for layer in layers for path in layer.get("read_only", ()))
        sandbox = merged.get("sandbox", "bubblewrap")
        return cls(
            source=folder / merged["from"] if merged.get("from") else None,
            files=files,
            hidden=hidden,
            read_only=absolute(read_only),
            private=with_history([folder, *private, *(source for _, source in hidden)]),
            sandbox=sandbox if isinstance(sandbox, str) else tuple(sandbox),
            network=merged.get("network", False),
            project=folder,
        )


def check_sandbox(spec: WorkspaceSpec) -> None:
    """Refuse a workspace that cannot be made, or whose sandbox does not work here."""
    installed.cache_clear()  # in a notebook, a program may have been installed since the last run
    if problems := [*_path_problems(spec)] or [*_sandbox_problems(spec.sandbox)]:
        raise InputError(*problems)


def missing_in_sandbox(
    program: str, env: Mapping[str, str], of_eval: Json | None, of_cases: Iterable[Json | None], folder: Path
) -> list[str]:
    """Why a built-in sandbox would not find the program, if so. A relative path may be a file that the agent writes."""
    if is_found_inside(program, env):
        return []
    for of_case in {str([(w or {}).get(key) for key in ("sandbox", "read_only")]): w for w in of_cases}.values():
        spec = WorkspaceSpec.of(of_eval, of_case, folder, ())
        if spec and spec.sandbox in BUILT_IN and not installed_for(program, env, spec.read_only, folder):
            return [f'the sandbox has no program "{program}": install it']
    return []


def _path_problems(spec: WorkspaceSpec) -> Iterator[Problem]:
    if spec.source and not spec.source.is_dir():
        yield Problem("workspace.from", f"there is no folder {spec.source}")
    for name, source in spec.files + spec.hidden:
        if not is_inside(name):
            yield Problem("workspace", f'"{name}" is not a path inside the workspace', "use a relative path with no ..")
        if not source.exists():
            yield Problem("workspace", f"there is no file or folder {source}")
    for path in spec.read_only:
        if not path.exists():
            yield Problem("workspace.read_only", f"there is no file or folder {path}")
        elif _is_never_shown(real(path), spec):
            yield Problem(
                "workspace.read_only",
                f"{path} cannot be shown in the sandbox",
                "name only what the agent needs, and no report or hidden file",
            )


def _is_never_shown(path: Path, spec: WorkspaceSpec) -> bool:
    """The whole disk, or a part of the reports or the hidden files. A part of the eval's folder may show."""
    within = next((parent for parent in path.parents if parent in spec.private), None)
    if within is None:
        return path == path.parent
    is_hidden = any(within == real(source) for _, source in spec.hidden)
    return is_hidden or within.name == "reports" or (within / "run.json").exists()


def _sandbox_problems(sandbox: Sandbox) -> Iterator[Problem]:
    if sandbox == "none":
        return
    if sandbox in BUILT_IN and sys.platform not in ("linux", "darwin"):
        yield Problem("workspace.sandbox", "the built-in sandboxes run only on Linux and macOS", _OTHER_SANDBOXES)
    elif failure := _probe(sandbox, os.environ.get("PATH")):
        install = (
            f"install Node.js and run `npm install --global {srt.PACKAGE}`; or " if uses_srt(sandbox) else _INSTALL
        )
        fix = install + _OTHER_SANDBOXES if sandbox in BUILT_IN else "it must run the command that is appended to it"
        yield Problem("workspace.sandbox", f"the sandbox does not work: {failure}", fix)


@lru_cache
def _probe(sandbox: Sandbox, _search_path: str | None) -> str | None:
    """Why the sandbox cannot run a command. Tried once, however many cases have a workspace."""
    return run_to_end(_try_echo(sandbox))


async def _try_echo(sandbox: Sandbox) -> str | None:
    async with scratch_folder() as scratch:
        view = View(scratch / "workspace", scratch)
        view.folder.mkdir()
        try:
            finished = await run_in(sandbox, view, ["echo", "ready"], {}, b"", _PROBE_TIMEOUT_S)
        except (ProcessError, TemplateError) as error:
            return str(error)
    if finished.code == 0 and "ready" in finished.stdout:
        return None
    ending = "timed out" if finished.timed_out else describe_exit(finished.code)
    return f"asked to run `echo ready`, it {ending} and printed {(finished.stderr or finished.stdout)[-500:]!r}"


class Workspace:
    def __init__(self, spec: WorkspaceSpec, path: Path, before: dict[str, Fingerprint]) -> None:
        self.path = path
        self.sandbox = spec.sandbox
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
        pauses: Stopwatch | None = None,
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
            project=spec.project,
        )
        async with self.lock:
            if os.path.dirname(argv[0]) and is_inside(argv[0]) and not os.path.lexists(self.path / argv[0]):
                # The agent did not write it, or deleted it. That is an outcome, and not a fault of ours.
                return Finished(127, "", f"there is no {argv[0]} in the workspace", 0.0)
            return await run_in(spec.sandbox, view, argv, env, stdin, timeout_s, pauses)

    async def changes(self) -> Json:
        """All that differs from a fresh copy. Raises ProcessError if that is too much to keep."""
        async with self.lock:
            try:
                return await uninterrupted(asyncio.to_thread(capture, self.path, self._before))
            except (OSError, OutOfReach) as error:
                raise ProcessError(f"cannot keep the changes to the workspace: {error}") from error

    def locate(self, name: str) -> Path:
        """The real place of a path as the agent would write it. Raises OutOfReach if it is not in the workspace."""
        if Path(name).is_relative_to(WORKSPACE):
            name = str(Path(name).relative_to(WORKSPACE))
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
        copy_into(spec.source, root, ".", spec.private)
    for name, source in spec.files:
        copy_into(source, root, name, spec.private)
    before = snapshot(root)
    restore(root, changes)
    if grading:
        for name, source in spec.hidden:
            copy_into(source, root, name)
        _cut_links_to_answers(root, changes, spec)
    return before


def _cut_links_to_answers(root: Path, changes: Json, spec: WorkspaceSpec) -> None:
    """A Python grader runs outside the sandbox, where a link to the answer key would read as the agent's answer."""
    for link in [root / name for name, change in changes.items() if change and "link" in change]:
        is_in_place = link.is_symlink() and real(link.parent) == link.parent
        if is_in_place and not _could_see(real(link), root, spec):
            link.unlink()


def _could_see(target: Path, root: Path, spec: WorkspaceSpec) -> bool:
    """Whether the agent could have read what its link leads to."""

    def is_under(places: Iterable[Path]) -> bool:
        return any(map(target.is_relative_to, places))

    if is_under(tops := (root, WORKSPACE)):
        return not is_under(top / name for top in tops for name, _ in spec.hidden)
    nearest = max((place for place in (*spec.private, *spec.read_only) if is_under([place])), key=str, default=None)
    if nearest in spec.private:
        return False
    # A link through /proc/self leads elsewhere for each process, so what it leads to for us must be there.
    return spec.sandbox not in BUILT_IN or (is_under(shown_paths(spec.read_only)) and os.path.exists(target))
