"""Which Python runs the user's code, and where it imports their project from."""

import os
import shutil
import sys
from pathlib import Path

from evalrunner.errors import InputError, Problem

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


def import_roots(folder: Path) -> list[Path]:
    """The top folder of the project around an eval's folder, and its `src`. The nearest come first."""
    folder = Path(os.path.abspath(folder))
    above = [folder, *folder.parents]
    projects = [top for top in above if any(os.path.exists(top / mark) for mark in _PROJECT_MARKS)]
    repository = next((top for top in projects if os.path.exists(top / ".git")), None)
    # A repository can hold several projects, one inside another. Outside one, what lies further up is unrelated.
    projects = projects[: projects.index(repository) + 1] if repository else projects[:1]
    projects = projects or [inner.parent for inner in above if inner.name in ("evals", "eval")][:1]
    return [root for top in projects for root in (top, top / "src") if os.path.isdir(root)]
