"""The user's project: its files as git sees them, the Python that runs it, and where that Python imports it from."""

import os
import posixpath
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalrunner.errors import InputError, Problem

# A folder that holds both files of a pair is our own output: a run, a climb or a comparison.
_OUTPUT_MARKS = {"run.json": "cases.jsonl", "split.json": "rounds.jsonl", "comparison.json": "index.html"}
_NEVER_SOURCE = frozenset({"node_modules", "__pycache__"})


def git_root(folder: Path) -> Path | None:
    """The repository that `folder` belongs to. A folder that git ignores belongs to none."""
    root = _git(folder, "rev-parse", "--show-toplevel")
    if not root:
        return None
    path = Path(root.removesuffix("\n"))
    return path if path.samefile(folder) or _git(folder, "check-ignore", "--quiet", ".") is None else None


def git_commit(folder: Path) -> str | None:
    commit = _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    return commit.strip() if commit else None


def git_origin(file: Path) -> str | None:
    """The commit that added `file`, and its path there. It is the same in every clone. None if git does not have it."""
    options = ("-1", "--diff-filter=A", "--format=%H", "--name-only", "--no-relative")
    added = _git(file.parent, "log", *options, "--", f":(literal){file.name}")
    return " ".join(added.split()) if added else None


def project_files(root: Path) -> list[Path]:
    """The files and links under `root` that git does not ignore, less our own output. Absolute, in a stable order."""
    root = root.absolute()
    return [root / name for name in sorted(_without_output(set(_source_names(root))))]


def ignored_paths(root: Path) -> list[Path]:
    """The topmost files and folders under `root` that are not source, such as .venv and .env. Absolute."""
    root = root.absolute()
    if git_root(root):
        names = {name.rstrip("/") for name in _listed(root, "--others", "--ignored", "--directory")}
    else:
        names = {name for name, is_source in _walk(str(root)) if not is_source}
    topmost = (name for name in names if names.isdisjoint(_parents(name)))
    return [root / name for name in sorted(topmost) if posixpath.basename(name) not in (".git", "__pycache__")]


def _source_names(root: Path) -> Iterator[str]:
    if not git_root(root):
        yield from (name for name, is_source in _walk(str(root)) if is_source)
        return
    for name in _listed(root, "--cached", "--others"):
        try:
            mode = os.lstat(f"{root}/{name}").st_mode
        except OSError:  # deleted, and not yet committed
            continue
        if not stat.S_ISDIR(mode):
            yield name
        elif (root / name / ".git").exists():  # a submodule, or a repository inside this one
            yield from (posixpath.join(name, inner) for inner in _source_names(root / name))


def _walk(folder: str, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Each file with True, and each folder that is skipped with False."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        if entry.is_dir() and _is_skipped(entry):
            yield prefix + entry.name, False
        elif entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_symlink() or entry.is_file():
            yield prefix + entry.name, True


def _is_skipped(folder: os.DirEntry[str]) -> bool:
    is_environment = any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
    return folder.name.startswith(".") or folder.name in _NEVER_SOURCE or is_environment


def _without_output(names: set[str]) -> Iterable[str]:
    marks = (name.rpartition("/") for name in names if name.endswith(tuple(_OUTPUT_MARKS)))
    outputs = {
        folder
        for folder, _, mark in marks
        if folder and mark in _OUTPUT_MARKS and f"{folder}/{_OUTPUT_MARKS[mark]}" in names
    }
    listings = {f"{parent}/index.html" for folder in outputs for parent in _parents(folder) if _lists_runs(parent)}
    return (
        name
        for name in names - listings
        if not name.endswith((".ledger.json", ".evalrunner-partial", ".pyc"))
        and not (outputs and outputs.intersection(_parents(name)))
    )


def _lists_runs(folder: str) -> bool:
    return "reports" in folder.split("/")[-2:]


def _parents(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _listed(root: Path, *options: str) -> list[str]:
    return (_git(root, "ls-files", "-z", "--exclude-standard", *options) or "").split("\0")[:-1]


def _git(folder: Path, *arguments: str) -> str | None:
    """What git prints, or None if it fails or is not installed."""
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None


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
