"""The sandbox on Linux."""

import shutil
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from evalrunner.process import reaper
from evalrunner.process.commands import Finished, ProcessError
from evalrunner.process.view import TMP, View, by_depth, layout, minimal_env
from evalrunner.project.listing import real

# A trial's own folders have fixed names inside, so that transcripts and what the agent builds do not depend on chance.
WORKSPACE = Path("/sandbox/workspace")
HOME = Path("/sandbox/home")

# Without --cap-drop, root keeps its capabilities, and could unmount what hides a path.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session", "--unsetenv", reaper.MARK)

_Mounts = dict[Path, tuple[str, ...]]  # each mount point, and the arguments of bwrap that come before it
_EMPTY = ("--tmpfs",)


def _host_mounts(view: View) -> _Mounts:
    places, links = layout(view)
    mounts: _Mounts = {link: ("--symlink", str(real(link))) for link in links}
    for path, access in places.items():
        if access != "hidden":
            mounts[path] = ("--bind" if access == "write" else "--ro-bind", str(path))
        elif path.exists():
            mounts[path] = _EMPTY if path.is_dir() else ("--ro-bind", "/dev/null")
    return mounts


def _arguments(view: View) -> list[str]:
    if view.folder.parent == view.scratch:
        folder, mounts = WORKSPACE, _host_mounts(view)
    else:
        folder, mounts = view.folder, _host_mounts(replace(view, writable=(*view.writable, view.folder)))
    # A mount point inside a lasting /tmp could be swapped for a link between commands, so then /tmp does not last.
    mounts[TMP] = _EMPTY if any(TMP in path.parents for path in mounts) else ("--bind", str(view.tmp))
    mounts |= {Path("/proc"): ("--proc",), Path("/dev"): ("--dev",), HOME: ("--bind", str(view.home))}
    if folder == WORKSPACE:
        mounts[WORKSPACE] = ("--bind", str(view.folder))
    result = [*_ISOLATION, *(["--share-net"] if view.network else [])]
    for path in by_depth(mounts):
        result += [*mounts[path], str(path)]
    return [*result, "--remount-ro", "/", "--chdir", str(folder)]


async def run(
    view: View, argv: Sequence[str], env: Mapping[str, str], start: Callable[..., Awaitable[Finished]]
) -> Finished:
    program = shutil.which("bwrap")  # on our PATH, which `env` cannot change
    if program is None:
        raise ProcessError("bubblewrap is not installed")
    with tempfile.TemporaryFile(dir=view.scratch) as status:
        wrapped = [program, *_arguments(view), "--json-status-fd", str(status.fileno()), "--", *argv]
        whole = minimal_env(env["PATH"], HOME, TMP) | dict(env)
        finished = await start(wrapped, cwd=view.scratch, env=whole, pass_fds=[status.fileno()])
        status.seek(0)
        # bubblewrap's own failures also exit with 1, but it reports an exit code only for a command that started.
        if finished.timed_out or b'"exit-code"' in status.read():
            return finished
    cause = finished.stderr.strip()
    hint = "; the sandbox has only the workspace, the system and the `read_only` paths" if "execvp" in cause else ""
    raise ProcessError(f"cannot start {argv[0]} in the sandbox: {cause}{hint}")
