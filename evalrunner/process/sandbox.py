"""Runs a command in a built-in sandbox, under the user's own wrapper, or with no sandbox."""

import asyncio
import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from evalrunner.errors import FatalError
from evalrunner.process import bubblewrap, reaper, srt
from evalrunner.process.commands import Finished, run_command, uninterrupted
from evalrunner.process.view import Installed, View, installed, interpreter_of, minimal_env, search_path
from evalrunner.project.listing import real
from evalrunner.templates import render, template_names
from evalrunner.time_limits import Stopwatch

Sandbox = str | Sequence[str]  # "bubblewrap", "srt", "none", or a wrapper's argv

BUILT_IN = ("bubblewrap", "srt")
_WINDOWS_NEEDS = ("SYSTEMROOT", "COMSPEC", "PATHEXT")
_NO_MODULE = re.compile("No module named|No package metadata|Cannot find (module|package)")  # Python's and Node's words


def uses_srt(sandbox: Sandbox) -> bool:
    """macOS has no bubblewrap, so srt stands in for it, and one eval works on both systems."""
    return sandbox == "srt" or (sandbox == "bubblewrap" and sys.platform == "darwin")


def installed_for(
    program: str, env: Mapping[str, str], read_only: Sequence[Path], project: Path | None
) -> Installed | None:
    """The folders that the config chose come first, then those of our own PATH."""
    chosen = [folder for folder in os.get_exec_path() if any(map(Path(folder).is_relative_to, read_only))]
    folders = env["PATH"].split(":") if "PATH" in env else [*chosen, *os.get_exec_path(), *search_path(())]
    return installed(program, tuple(folders), project)


def is_found_inside(program: str, env: Mapping[str, str]) -> bool:
    """Whether it may be one of the trial's own files, which only the sandbox can tell."""
    places = [program] if os.path.dirname(program) else env.get("PATH", "/").split(":")
    return any(not os.path.isabs(place) or place.startswith("/sandbox/") for place in places)


def hint_for(printed: str, sandbox: Sandbox) -> str:
    """What to add to the error of a command that may have failed because the sandbox hid one of its packages."""
    if sandbox not in BUILT_IN or not _NO_MODULE.search(printed):
        return ""
    return (
        "\nIf that package is installed, the sandbox hides it. Add its folder to `read_only`: the source of an "
        "editable install or of `npm link`, or the folder of `pip install --user`, with PYTHONUSERBASE in `env`."
    )


def _with_program(view: View, argv: Sequence[str], env: Mapping[str, str]) -> tuple[View, list[str], dict[str, str]]:
    """The view, argv and variables with which the program starts in a built-in sandbox."""
    program, found = argv[0], None
    if not is_found_inside(program, env):
        found = installed_for(program, env, view.read_only, view.project)
        program = str(found.program) if found and (found.paths or os.path.isabs(program)) else program
    # An agent may have written this script, so it can name a program on PATH, and cannot name a file to be shown.
    elif (name := interpreter_of(view.folder / program)) and not os.path.dirname(name):
        found = installed_for(name, env, view.read_only, view.project)
    folders = env["PATH"].split(":") if "PATH" in env else search_path(view.read_only)
    if found:
        view = replace(view, read_only=view.read_only + found.paths)
        folders = [*(folder for folder in found.search_path if folder not in folders), *folders]
    return view, [program, *argv[1:]], {**env, "PATH": ":".join(folders)}


async def run_sandboxed(
    argv: Sequence[str],
    *,
    folder: Path,
    sandbox: Sandbox = "bubblewrap",
    network: bool = False,
    env: Mapping[str, str] = {},
    read_only: Iterable[Path] = (),
    writable: Iterable[Path] = (),
    private: Iterable[Path] = (),
    project: Path | None = None,
    stdin: bytes = b"",
    timeout_s: float,
) -> Finished:
    """Run one command in `folder`. Every path keeps its name inside the sandbox."""
    async with scratch_folder() as scratch:
        shown = absolute(read_only)
        if sandbox not in BUILT_IN and (found := installed_for(argv[0], env, shown, project)):
            shown += found.paths
        view = View(folder.absolute(), scratch, network, shown, absolute(writable), with_history(private), project)
        return await run_in(sandbox, view, argv, env, stdin, timeout_s)


async def run_in(
    sandbox: Sandbox,
    view: View,
    argv: Sequence[str],
    env: Mapping[str, str],
    stdin: bytes,
    timeout_s: float,
    pauses: Stopwatch | None = None,
) -> Finished:
    """The variables reach the command as an environment, never as arguments, which any user can list."""
    start = partial(run_command, stdin=stdin, timeout_s=timeout_s, pauses=pauses)
    if sandbox in BUILT_IN:
        run = srt.run if uses_srt(sandbox) else bubblewrap.run
        return await run(*_with_program(view, argv, env), start)
    wrapper = [] if sandbox == "none" else _fill_in(sandbox, view, env)
    inherited = {name: os.environ[name] for name in _WINDOWS_NEEDS if name in os.environ}
    whole = minimal_env(os.pathsep.join(os.get_exec_path()), view.home, view.tmp) | inherited | dict(env)
    return await start([*wrapper, *argv], cwd=view.folder, env=whole)


@asynccontextmanager
async def scratch_folder() -> AsyncIterator[Path]:
    """A temporary folder for a View, which goes away even if we are killed."""
    try:
        scratch = str(real(tempfile.mkdtemp(prefix="evalrunner-")))
        reaper.watch(scratch)
        for name in ("home", "tmp"):
            Path(scratch, name).mkdir()
    except OSError as error:
        raise FatalError(f"cannot make a temporary folder: {error}") from error
    try:
        yield Path(scratch)
    finally:
        await uninterrupted(asyncio.to_thread(reaper.remove_tree, scratch))
        reaper.forget(scratch)


def absolute(paths: Iterable[Path]) -> tuple[Path, ...]:
    return tuple(Path(os.path.abspath(path)) for path in paths)


def with_history(private: Iterable[Path]) -> frozenset[Path]:
    """The real paths of `private`, and of the repositories above them, whose history holds the same files."""
    paths = {real(path) for path in private}
    above = {parent for path in paths for parent in path.parents}
    return frozenset(paths | {folder / ".git" for folder in above if os.path.isdir(folder / ".git")})


def _fill_in(wrapper: Sequence[str], view: View, env: Mapping[str, str]) -> list[str]:
    """An item that names one of the lists is repeated for each of its members."""
    values = {"workspace": str(view.folder), "home": str(view.home), "tmp": str(view.tmp), "network": view.network}
    lists = {"read_only": view.read_only, "writable": view.writable, "env": tuple(env)}
    argv: list[str] = []
    for item in wrapper:
        if name := min(template_names(item) & lists.keys(), default=None):
            argv += [render(item, values | {name: str(member)}) for member in lists[name]]
        else:
            argv.append(render(item, values))
    return argv
