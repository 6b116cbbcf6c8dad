"""The arguments that make bubblewrap show a View."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from evalrunner.process.view import View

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

_Mounts = dict[Path, tuple[str, ...]]  # where, and the arguments that come before it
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
    """Whether the program, and whatever it links to, would show. A `path` that leads into the sandbox may hold any."""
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
        yield Path(os.path.realpath(path))


@cache
def _system(network: bool) -> dict[Path, Path]:
    patterns = [*_SYSTEM, *(f"etc/{name}" for name in (_ETC + _ETC_FOR_NETWORK if network else _ETC))]
    return _real_paths(path for pattern in patterns for path in Path("/").glob(pattern) if path.exists())


def _real_paths(paths: Iterable[Path]) -> dict[Path, Path]:
    return {path: Path(os.path.realpath(path)) for path in paths}
