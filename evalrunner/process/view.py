"""What a sandboxed command may see of this machine, and which files an installed program needs there."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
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


_MARKS = ("pyvenv.cfg", "conda-meta", "lib/python3*", "lib/node_modules", "lib/ruby")
# Never the whole folder: it may be ~/.local, or a project that is its own virtual environment.
_PARTS = (
    "pyvenv.cfg",
    "bin",
    "lib",
    "lib64",
    "libexec",
    "include",
    "ssl/cacert.pem",
    "ssl/cert.pem",
    "ssl/openssl.cnf",
)
# A project's own bin and lib may also hold its graders and their data.
_PARTS_IN_A_PROJECT = ("pyvenv.cfg", "bin/python*", "lib*/python3*", "lib/node_modules", "lib/ruby", "lib/lib*.so*")
_ASKING_S = 30
_MOST_INTERPRETERS = 4  # a script's interpreter may be a script


@dataclass(frozen=True)
class Installed:
    program: Path
    paths: tuple[Path, ...]  # to show, beyond the system's
    search_path: tuple[str, ...]  # to put first on PATH, so that it finds the same interpreter inside


def _behind_shim(shim: Path, project: Path | None) -> Path | None:
    """The shims of pyenv, asdf, mise and the like choose a version by files that the sandbox hides, so ask now."""
    if shim.parent.name != "shims":
        return shim
    root = shim.parent.parent
    name = root.name.lstrip(".")
    manager = shutil.which(name, path=root / "bin") or shutil.which(name)
    if manager is None:
        return shim
    env = {**os.environ, f"{name.upper()}_ROOT": str(root)}
    env.pop("PYENV_DIR", None)  # a shim that started us left its own folder there
    with suppress(OSError, subprocess.SubprocessError):
        asking = [manager, "which", shim.name]
        printed = subprocess.check_output(
            asking, cwd=project, env=env, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=_ASKING_S
        )
        return Path(os.fsdecode(printed).strip())
    return None  # the chosen version does not have it


def find_program(name: str, folders: Sequence[str], project: Path | None) -> Path | None:
    found = filter(None, (shutil.which(name, path=folder) for folder in folders if os.path.isabs(folder)))
    return next(filter(None, (_behind_shim(Path(file), project) for file in dict.fromkeys(found))), None)


def _start_of(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return os.fsdecode(opened.read(4096))
    return ""


def interpreter_of(script: Path) -> str | None:
    """A path, or the name that `env` is to look for."""
    match = re.match(r"#!\s*(?:\S*/env\s+(?:-\S+\s+|\w+=\S*\s+)*)?([^\s\0]+)", _start_of(script))
    return match[1] if match else None


def _files_around(file: Path, project: Path | None) -> Iterator[Path]:
    """The installation that a file is a part of."""
    for folder in reversed(file.parents):
        if folder.name in ("Cellar", "Caskroom"):
            yield from matching(folder.parent, HOMEBREW_PARTS)
        elif folder.name == "node_modules":
            yield folder
            break
    prefix = file.parent.parent
    if file.parent.name == "bin" and matching(prefix, _MARKS):
        is_project = (prefix / ".git").exists() or (project and real(project).is_relative_to(real(prefix)))
        yield from matching(prefix, _PARTS_IN_A_PROJECT if is_project else _PARTS)


def _base_pythons(file: Path) -> Iterator[Path]:
    """If the file is in a virtual environment: its Python, and the Python that it was made from."""
    for home in re.findall(r"(?m)^home = (/.+?)\r?$", _start_of(file.parent.parent / "pyvenv.cfg")):
        yield from matching(file.parent, ["python"]) + matching(Path(home), ["python3"])


def _names_of(programs: Sequence[Path]) -> list[Path]:
    return [file for program in programs for file in (program, *links_on_the_way(program), real(program))]


@lru_cache
def installed(name: str, folders: tuple[str, ...], project: Path | None) -> Installed | None:
    """`name` is an absolute path, or is looked for in `folders`."""
    programs: list[Path] = []
    searched: list[Path] = []
    wanted: str | None = name
    while wanted and len(programs) <= _MOST_INTERPRETERS and (os.path.isabs(wanted) or not os.path.dirname(wanted)):
        if (program := find_program(wanted, folders, project)) is None:
            break
        programs.append(program)
        searched += [] if os.path.isabs(wanted) else [program.parent]
        wanted = interpreter_of(program)
    if not programs:
        return None
    system = shown_paths(())

    def beyond_system(paths: Sequence[Path]) -> list[Path]:
        return [path for path in dict.fromkeys(paths) if not any(map(path.is_relative_to, system))]

    needed = [*programs, *(python for file in _names_of(programs) for python in _base_pythons(file))]
    around = (path for file in _names_of(needed) for path in _files_around(file, project))
    paths = [*needed, *map(real, needed), *around]
    # A script finds its modules from its real place. Another program may go by the name that it was called by.
    first = real(programs[0]) if len(programs) > 1 and beyond_system(programs[:1]) else programs[0]
    return Installed(first, tuple(beyond_system(paths)), tuple(map(str, beyond_system(searched))))
