"""The Python that runs the user's project, and where that Python imports the project from."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evalrunner.errors import InputError, Problem
from evalrunner.project.listing import real

_IN_VENV = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
_PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")


def find_python(folder: Path, named: str | None = None) -> Path:
    """The interpreter `named` (a path, a virtual environment or a command), else the nearest .venv's, else ours."""
    folder = Path(os.path.abspath(folder))  # links are never resolved: a virtual environment's python is one
    if named is None:
        candidates = (parent / ".venv" / _IN_VENV for parent in (folder, *folder.parents))
        return next(filter(os.path.isfile, candidates), Path(sys.executable))
    path = folder / os.path.expanduser(named)
    on_path = None if os.path.dirname(named) else shutil.which(named)
    for candidate in (path, path / _IN_VENV, on_path):
        if candidate and os.path.isfile(candidate):
            return Path(os.path.abspath(candidate))
    fix = "set `python` to an interpreter's path, a virtual environment, or a command on PATH"
    raise InputError(Problem(str(folder), f'there is no Python interpreter "{named}"', fix))


def project_marks(folder: Path) -> list[Path]:
    """The files in and above `folder` that mark the top of a project. The nearest come first."""
    return [top / mark for top in (folder, *folder.parents) for mark in _PROJECT_MARKS if os.path.exists(top / mark)]


def import_roots(folder: Path) -> list[Path]:
    """The top folder of the project around an eval's folder, and its `src`. The nearest come first."""
    folder = Path(os.path.abspath(folder))
    above = [folder, *folder.parents]
    projects = list(dict.fromkeys(mark.parent for mark in project_marks(folder)))
    repository = next((top for top in projects if os.path.exists(top / ".git")), None)
    # A repository can hold several projects, one inside another. Outside one, what lies further up is unrelated.
    projects = projects[: projects.index(repository) + 1] if repository else projects[:1]
    projects = projects or [inner.parent for inner in above if inner.name in ("evals", "eval")][:1]
    return [root for top in projects for root in (top, top / "src") if os.path.isdir(root)]


def module_files(module: str) -> list[str]:
    """The paths, from an import root, at which a dotted name can be."""
    path = module.replace(".", "/")
    return [f"{path}.py", f"{path}/__init__.py"]


# The user's own interpreter runs this. Looking for a top-level name imports nothing.
_PROBE = """
import importlib.util, json, sys
names, found = set(json.load(sys.stdin)), {}
for key, module in list(sys.modules.items()):
    if key.startswith("__editable__"):
        names.update(name for name in getattr(module, "MAPPING", ()) if "." not in name)
for name in names - set(sys.modules):
    spec = importlib.util.find_spec(name)
    if spec:
        found[name] = list(spec.submodule_search_locations or filter(None, [spec.origin]))
print("\\n" + json.dumps([list(filter(None, sys.path)), found]))
"""


@dataclass(frozen=True)
class ImportPath:
    """Where one interpreter finds modules. The paths lead through no link."""

    entries: list[Path] = field(default_factory=list)  # its sys.path
    found: dict[str, Path] = field(default_factory=dict)  # editable packages, and the names that were asked for

    @property
    def folders(self) -> list[Path]:
        """With the folders that an editable install adds through an import hook."""
        return [*self.entries, *(place.parent for name, place in self.found.items() if place.stem == name)]


def import_path_of(python: Path, env: Mapping[str, str], names: Iterable[str] = ()) -> ImportPath:
    """Asks the interpreter. The result is empty if it does not answer, since starting the app will then say why."""
    asked = json.dumps([name for name in names if name.isidentifier()]).encode()
    argv = [str(python), "-B", "-c", _PROBE]
    try:
        with tempfile.TemporaryDirectory() as empty:  # Python also imports from its working folder
            done = subprocess.run(argv, cwd=empty, env=env, input=asked, capture_output=True, timeout=60)
        entries, found = json.loads(done.stdout.rstrip().rpartition(b"\n")[2])
    except (OSError, subprocess.TimeoutExpired, ValueError):
        return ImportPath()
    return ImportPath(list(map(real, entries)), {name: real(places[0]) for name, places in found.items() if places})
