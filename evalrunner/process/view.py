"""What a sandboxed command may see of this machine. Each built-in sandbox applies the same `layout`."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from evalrunner.project.listing import real

TMP = Path("/tmp")
HOMEBREW = Path("/opt/homebrew")
# Not Homebrew's var or the rest of its etc, which hold the data and the passwords of its servers.
HOMEBREW_PARTS = (
    *("bin", "sbin", "lib", "libexec", "include", "share", "opt", "Cellar", "Caskroom", "Frameworks"),
    *("etc/openssl*", "etc/ca-certificates"),
)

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
_MOST_LINKS = 40  # as the kernel follows

Access = Literal["hidden", "read", "write"]
Layout = Mapping[Path, Access]  # by real path; the nearest entry above a path decides


@dataclass(frozen=True)
class View:
    folder: Path  # the working folder, writable
    scratch: Path  # holds `home` and `tmp`, which last from one command to the next
    network: bool = False
    read_only: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    private: frozenset[Path] = frozenset()  # real paths; hidden even inside a path that shows
    project: Path | None = None  # where a version manager, such as pyenv, is asked which version to use

    @property
    def home(self) -> Path:
        return self.scratch / "home"

    @property
    def tmp(self) -> Path:
        return self.scratch / "tmp"


def matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern) if path.exists()]


@cache
def system_paths(network: bool = False) -> tuple[Path, ...]:
    patterns = [*_SYSTEM, *(f"etc/{name}" for name in (_ETC + _ETC_FOR_NETWORK if network else _ETC))]
    return (*matching(Path("/"), patterns), *matching(HOMEBREW, HOMEBREW_PARTS))


def search_path(read_only: Iterable[Path]) -> list[str]:
    """The system's programs, after those folders of our own PATH that the config chose to show."""
    listed = [entry for entry in os.get_exec_path() if any(map(Path(entry).is_relative_to, read_only))]
    return [*listed, *map(str, matching(HOMEBREW, ["bin"])), *_SYSTEM_PATH]


def shown_paths(read_only: Iterable[Path]) -> list[Path]:
    """The system's and the config's paths, by their own names and by their real ones."""
    return [place for path in (*system_paths(), *read_only) for place in (path, real(path))]


def shows(path: Path, places: Layout) -> bool:
    return next((places[place] for place in (path, *path.parents) if place in places), "hidden") != "hidden"


def by_depth(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (len(path.parts), path))


def links_on_the_way(path: Path) -> Iterator[Path]:
    """Each link that is followed to open `path`, at its real place."""
    for _ in range(_MOST_LINKS):
        link = next(filter(os.path.islink, reversed([path, *path.parents])), None)
        if link is None:
            return
        yield real(link.parent) / link.name
        path = link.parent / os.readlink(link) / path.relative_to(link)


@cache
def _system_layout(network: bool) -> tuple[Layout, frozenset[Path]]:
    paths = system_paths(network)
    return dict.fromkeys(map(real, paths), "read"), frozenset(link for path in paths for link in links_on_the_way(path))


def layout(view: View, also_shown: Iterable[Path] = ()) -> tuple[dict[Path, Access], list[Path]]:
    """What shows and what is hidden inside it; and the links, in places that do not show, that lead to it.

    Paths show at their real places, so that one entry hides a private path under all of its names.
    """
    system, system_links = _system_layout(view.network)
    places: dict[Path, Access] = {**system, **dict.fromkeys(map(real, [*also_shown, *view.read_only]), "read")}
    places |= dict.fromkeys(map(real, view.writable), "write")
    # The temporary folder is where the other trials are.
    always_private = map(real, (os.path.expanduser("~"), tempfile.gettempdir(), str(TMP)))
    for path in by_depth({*view.private, *always_private}):
        if shows(path, places):
            places[path] = "hidden"
    links = system_links.union(*map(links_on_the_way, (*view.read_only, *view.writable)))
    return places, [link for link in by_depth(links) if not shows(link, places)]


def minimal_env(path: str, home: Path, tmp: Path) -> dict[str, str]:
    return {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8", "TMPDIR": str(tmp)}
