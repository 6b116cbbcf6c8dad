"""Runs a command under bubblewrap, under the user's own wrapper, or with no sandbox. A `View` says what it may see."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from evalrunner.errors import FatalError
from evalrunner.process import reaper
from evalrunner.process.commands import Finished, ProcessError, run_command, uninterrupted
from evalrunner.project.listing import real
from evalrunner.templates import render, template_names


@dataclass(frozen=True)
class View:
    folder: Path  # the working folder, writable
    scratch: Path  # holds `home` and `tmp`, which last from one command to the next
    network: bool = False
    read_only: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    private: frozenset[Path] = frozenset()  # real paths; hidden even inside a path that shows

    @property
    def home(self) -> Path:
        return self.scratch / "home"

    @property
    def tmp(self) -> Path:
        return self.scratch / "tmp"


# A trial's own folders have fixed names inside, so that transcripts and what the agent builds do not depend on chance.
WORKSPACE = Path("/sandbox/workspace")
HOME = Path("/sandbox/home")
TMP = Path("/tmp")

_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
# Not all of /etc: it holds passwords, keys and registry tokens, which root can read.
_ETC = (
    *("alternatives", "ld.so.*", "ld-musl-*", "passwd", "group", "nsswitch.conf", "hosts", "os-release", "localtime"),
    *("locale.alias", "mime.types", "protocols", "services", "fonts", "terminfo", "java*", "perl", "python3*"),
    *("ssl/openssl.cnf", "crypto-policies"),
)
_ETC_FOR_NETWORK = (
    *("resolv.conf", "host.conf", "gai.conf", "ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ca-certificates"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem"),
)
# Without --cap-drop, root keeps its capabilities, and could unmount what hides a path.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")

_Mounts = dict[Path, tuple[str, ...]]  # each mount point, and the arguments of bwrap that come before it
_EMPTY = ("--tmpfs",)


def working_folder(view: View) -> Path:
    return WORKSPACE if view.folder.parent == view.scratch else view.folder


def search_path(read_only: Sequence[Path]) -> str:
    """The system's programs, after those folders of our own PATH that the config chose to show."""
    listed = [entry for entry in os.get_exec_path() if any(map(Path(entry).is_relative_to, read_only))]
    return ":".join([*listed, *_SYSTEM_PATH])


def shown_paths(read_only: Sequence[Path]) -> list[Path]:
    """The system's and the config's paths, by their own names and by their real ones."""
    return [place for pair in (_system(False) | _real_paths(read_only)).items() for place in pair]


def finds(program: str, read_only: Sequence[Path], path: str | None) -> bool:
    """Whether the sandbox shows the program and what it links to. True if `path` has a folder of the sandbox."""
    folders = (path or search_path(read_only)).split(":")
    if any(not os.path.isabs(folder) or folder.startswith("/sandbox/") for folder in folders):
        return True
    shown = shown_paths(read_only)
    found = filter(None, (shutil.which(program, path=folder) for folder in folders))
    return Path(program).is_relative_to(WORKSPACE) or any(
        all(any(map(place.is_relative_to, shown)) for place in (Path(file), Path(file).resolve())) for file in found
    )


def arguments(view: View) -> list[str]:
    mounts = _host_mounts(view)
    # A mount point inside a lasting /tmp could be swapped for a link between commands, so then /tmp does not last.
    mounts[TMP] = _EMPTY if any(TMP in path.parents for path in mounts) else ("--bind", str(view.tmp))
    mounts |= {Path("/proc"): ("--proc",), Path("/dev"): ("--dev",), HOME: ("--bind", str(view.home))}
    if working_folder(view) == WORKSPACE:
        mounts[WORKSPACE] = ("--bind", str(view.folder))
    result = [*_ISOLATION, *(["--share-net"] if view.network else [])]
    for path in sorted(mounts, key=lambda path: len(path.parts)):
        result += [*mounts[path], str(path)]
    return [*result, "--remount-ro", "/", "--chdir", str(working_folder(view))]


def _host_mounts(view: View) -> _Mounts:
    """Host paths show at their real places, so that one mount hides a private path under all of its names."""
    writable = [*view.writable, *([] if working_folder(view) == WORKSPACE else [view.folder])]
    named = _system(view.network) | _real_paths([*view.read_only, *writable])
    mounts: _Mounts = {real: ("--ro-bind", str(real)) for real in named.values()}
    mounts |= {named[path]: ("--bind", str(named[path])) for path in writable}
    for path in sorted({*view.private, *_always_private()}, key=lambda path: len(path.parts)):
        if _shows(path, mounts) and path.exists():
            mounts[path] = _EMPTY if path.is_dir() else ("--ro-bind", os.devnull)
    for path in sorted(named, key=lambda path: len(path.parts)):
        if path != named[path] and not _shows(path, mounts):
            mounts[path] = ("--symlink", str(named[path]))
    return mounts


def _shows(path: Path, mounts: _Mounts) -> bool:
    nearest = next((mounts[place] for place in (path, *path.parents) if place in mounts), _EMPTY)
    return nearest != _EMPTY


def _always_private() -> Iterator[Path]:
    """Home, and the temporary folder, where the other trials are."""
    for path in (os.path.expanduser("~"), tempfile.gettempdir(), TMP):
        yield real(path)


@cache
def _system(network: bool) -> dict[Path, Path]:
    patterns = [*_SYSTEM, *(f"etc/{name}" for name in (_ETC + _ETC_FOR_NETWORK if network else _ETC))]
    return _real_paths(path for pattern in patterns for path in Path("/").glob(pattern) if path.exists())


def _real_paths(paths: Iterable[Path]) -> dict[Path, Path]:
    return {path: real(path) for path in paths}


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
    sandbox: Sandbox,
    view: View,
    argv: Sequence[str],
    env: Mapping[str, str],
    stdin: bytes,
    timeout_s: float,
    waited: Callable[[], float] = float,
) -> Finished:
    """The variables reach the command as an environment, never as arguments, which any user can list."""
    if sandbox == "bubblewrap":
        return await _run_in_bubblewrap(view, argv, env, stdin, timeout_s, waited)
    wrapper = [] if sandbox == "none" else _fill_in(sandbox, view, env)
    inherited = {name: os.environ[name] for name in _WINDOWS_NEEDS if name in os.environ}
    whole = _minimal_env(os.pathsep.join(os.get_exec_path()), view.home, view.tmp) | inherited | dict(env)
    return await run_command(
        [*wrapper, *argv], cwd=view.folder, env=whole, stdin=stdin, timeout_s=timeout_s, waited=waited
    )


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
    paths = {real(path) for path in private}
    above = {parent for path in paths for parent in path.parents}
    return frozenset(paths | {folder / ".git" for folder in above if os.path.isdir(folder / ".git")})


async def _run_in_bubblewrap(
    view: View, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, timeout_s: float, waited: Callable[[], float]
) -> Finished:
    program = shutil.which("bwrap")  # on our PATH, which `env` cannot change
    if program is None:
        raise ProcessError("bubblewrap is not installed")
    whole = _minimal_env(search_path(view.read_only), HOME, TMP) | dict(env)
    with tempfile.TemporaryFile(dir=view.scratch) as status:
        wrapped = [program, *arguments(view), "--json-status-fd", str(status.fileno()), "--", *argv]
        finished = await run_command(
            wrapped,
            cwd=view.scratch,
            env=whole,
            stdin=stdin,
            timeout_s=timeout_s,
            waited=waited,
            pass_fds=[status.fileno()],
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
