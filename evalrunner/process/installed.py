"""Finds a program as the user's terminal would, and the files that a sandbox must show for it to start."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from evalrunner.process.view import HOMEBREW_PARTS, links_on_the_way, matching, shown_paths
from evalrunner.project.listing import real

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
