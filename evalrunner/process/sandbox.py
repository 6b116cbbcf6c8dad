"""Running a command under bubblewrap, under the user's own wrapper, or under nothing."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from evalrunner.config import render, template_names
from evalrunner.errors import FatalError
from evalrunner.process import bubblewrap, reaper
from evalrunner.process.child import ProcessError, uninterrupted
from evalrunner.process.commands import Finished, run_command
from evalrunner.process.view import View

Sandbox = str | Sequence[str]  # "bubblewrap", "none", or a wrapper's argv

_WINDOWS_NEEDS = ("SYSTEMROOT", "COMSPEC", "PATHEXT")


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
    stdin: bytes = b"",
    timeout_s: float,
) -> Finished:
    """Run one command in `folder`. Every path keeps its name inside the sandbox."""
    async with scratch_folder() as scratch:
        view = View(folder.absolute(), scratch, network, absolute(read_only), absolute(writable), with_history(private))
        return await run_in(sandbox, view, argv, env, stdin, timeout_s)


async def run_in(
    sandbox: Sandbox, view: View, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, timeout_s: float
) -> Finished:
    """The variables reach the command as an environment, never as arguments, which any user can list."""
    if sandbox == "bubblewrap":
        return await _run_in_bubblewrap(view, argv, env, stdin, timeout_s)
    wrapper = [] if sandbox == "none" else _fill_in(sandbox, view, env)
    inherited = {name: os.environ[name] for name in _WINDOWS_NEEDS if name in os.environ}
    whole = _minimal_env(os.pathsep.join(os.get_exec_path()), view.home, view.tmp) | inherited | dict(env)
    return await run_command([*wrapper, *argv], cwd=view.folder, env=whole, stdin=stdin, timeout_s=timeout_s)


@asynccontextmanager
async def scratch_folder() -> AsyncIterator[Path]:
    """A temporary folder for a View, which goes away even if we are killed."""
    try:
        scratch = os.path.realpath(tempfile.mkdtemp(prefix="evalrunner-"))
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
    paths = {Path(os.path.realpath(path)) for path in private}
    above = {parent for path in paths for parent in path.parents}
    return frozenset(paths | {folder / ".git" for folder in above if os.path.isdir(folder / ".git")})


async def _run_in_bubblewrap(
    view: View, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, timeout_s: float
) -> Finished:
    program = shutil.which("bwrap")  # on our PATH, which `env` cannot change
    if program is None:
        raise ProcessError("bubblewrap is not installed")
    whole = _minimal_env(bubblewrap.search_path(view.read_only), bubblewrap.HOME, bubblewrap.TMP) | dict(env)
    with tempfile.TemporaryFile(dir=view.scratch) as status:
        wrapped = [program, *bubblewrap.arguments(view), "--json-status-fd", str(status.fileno()), "--", *argv]
        finished = await run_command(
            wrapped, cwd=view.scratch, env=whole, stdin=stdin, timeout_s=timeout_s, pass_fds=[status.fileno()]
        )
        status.seek(0)
        # bubblewrap's own failures also exit with 1, but it reports an exit code only for a command that started.
        if finished.timed_out or b'"exit-code"' in status.read():
            return finished
    cause = finished.stderr.strip()
    hint = "; only the workspace, the system and `read_only` paths show there" if "execvp" in cause else ""
    raise ProcessError(f"cannot start {argv[0]} in the sandbox: {cause}{hint}")


def _minimal_env(path: str, home: Path, tmp: Path) -> dict[str, str]:
    return {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8", "TMPDIR": str(tmp)}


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
