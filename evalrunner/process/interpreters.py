"""Which Python runs the user's code."""

import os
import shutil
import sys
from pathlib import Path

from evalrunner.errors import InputError, Problem

_IN_VENV = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"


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
