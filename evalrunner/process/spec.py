"""What a trial's workspace is made from, and whether this machine can make it."""

import asyncio
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from evalrunner.config import TemplateError
from evalrunner.errors import InputError, Problem
from evalrunner.process import bubblewrap
from evalrunner.process.child import ProcessError, describe_exit
from evalrunner.process.sandbox import Sandbox, absolute, run_in, scratch_folder, with_history
from evalrunner.process.trees import is_inside
from evalrunner.process.view import View
from evalrunner.records import Json

_PROBE_TIMEOUT_S = 120  # a wrapper may have an image to fetch
_OR_GO_WITHOUT = "set `sandbox` to a wrapper's argv, or to `none` to run the agent with your own access"
_INSTALL = (
    "install bubblewrap (`sudo apt install bubblewrap`, `sudo dnf install bubblewrap`) and allow it user namespaces, "
    "as docs/sandbox.md describes; or "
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
        )


def check_sandbox(spec: WorkspaceSpec) -> None:
    """Refuse a workspace that cannot be made, or whose sandbox does not work here."""
    if problems := [*_path_problems(spec)] or [*_sandbox_problems(spec.sandbox)]:
        raise InputError(*problems)


def missing_in_sandbox(
    program: str, env: Mapping[str, str], of_eval: Json | None, of_cases: Iterable[Json | None], folder: Path
) -> list[str]:
    """Why bubblewrap would not find the program, if so. A relative path may be a file that the agent writes."""
    if os.path.dirname(program) and not os.path.isabs(program):
        return []
    for of_case in {str([(w or {}).get(key) for key in ("sandbox", "read_only")]): w for w in of_cases}.values():
        spec = WorkspaceSpec.of(of_eval, of_case, folder, ())
        if spec and spec.sandbox == "bubblewrap" and not bubblewrap.finds(program, spec.read_only, env.get("PATH")):
            found = shutil.which(program)
            places = found and dict.fromkeys(map(os.path.dirname, (found, os.path.realpath(found))))
            fix = f"add {' and '.join(places)} to workspace.read_only" if places else "install it"
            return [f'the sandbox has no program "{program}": {fix}']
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
        elif _is_never_shown(path.resolve(), spec):
            yield Problem("workspace.read_only", f"{path} is never shown", "name only what the agent needs")


def _is_never_shown(path: Path, spec: WorkspaceSpec) -> bool:
    """The whole disk, or a part of the reports or the hidden files. A part of the eval's folder may show."""
    within = next((parent for parent in path.parents if parent in spec.private), None)
    if within is None:
        return path == path.parent
    is_hidden = any(within == source.resolve() for _, source in spec.hidden)
    return is_hidden or within.name == "reports" or (within / "run.json").exists()


def _sandbox_problems(sandbox: Sandbox) -> Iterator[Problem]:
    if sandbox == "none":
        return
    if sandbox == "bubblewrap" and sys.platform != "linux":
        yield Problem("workspace.sandbox", "bubblewrap runs only on Linux", _OR_GO_WITHOUT)
    elif failure := _probe(sandbox, os.environ.get("PATH")):
        fix = _INSTALL + _OR_GO_WITHOUT if sandbox == "bubblewrap" else "it must run the command that is appended to it"
        yield Problem("workspace.sandbox", f"the sandbox does not work: {failure}", fix)


@lru_cache
def _probe(sandbox: Sandbox, _search_path: str | None) -> str | None:
    """Why the sandbox cannot run a command. Tried once, however many cases have a workspace."""
    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        return thread.submit(asyncio.run, _try_echo(sandbox)).result()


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
