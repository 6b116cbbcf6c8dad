"""Which files belong to the user's project, and which are caches, leftovers or evalrunner's own output."""

import os
import posixpath
import re
import stat
import subprocess
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from evalrunner.store.files import relative

CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})

DATABASES = (".db", ".sqlite", ".sqlite3", ".duckdb", "-wal", "-shm")  # even reading one may write to it

# A git hook has these set. They would lead each command to the user's own index or repository.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# A folder that holds both files of a pair is our own output: a run, a suite, a climb or a comparison.
_OUTPUT_MARKS = {
    "suite-run.json": "summary.md",
    "run.json": "cases.jsonl",
    "split.json": "rounds.jsonl",
    "comparison.json": "index.html",
}
_OF_A_FILE_MANAGER = re.compile(r"\.DS_Store|\._.+|__MACOSX|\.localized|Icon\r|Thumbs\.db|desktop\.ini")
_OF_AN_EDITOR = re.compile(r"\..+\.sw[a-p]|.+~|\.#.+|#.+#|\.~lock\..+#|~\$.+")
_LOG = re.compile(r"(?:^|/)(?:nohup\.out|[^/]+\.log(?:\.[\d_-]+)?(?:\.gz)?|(?:[^/]+[._-])?log\.(?:txt|jsonl))$")


def real(path: Path | str) -> Path:
    """With no links in it. On macOS also spelt as on the disk, where CASES.csv and cases.csv are one file."""
    resolved = Path(os.path.realpath(path))
    return _as_on_disk(resolved) if sys.platform == "darwin" else resolved


def _as_on_disk(path: Path) -> Path:
    if path == path.parent:
        return path
    parent = _as_on_disk(path.parent)
    if os.path.lexists(parent / path.name):
        with suppress(OSError):
            names = _names_in(parent, parent.stat().st_mtime_ns)
            spellings = names.get(folded(path.name), [path.name])
            return parent / (path.name if path.name in spellings else spellings[0])
    return parent / path.name


@lru_cache(maxsize=1024)
def _names_in(folder: Path, _changed_at: int) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in os.listdir(folder):
        names.setdefault(folded(name), []).append(name)
    return names


def folded(name: str) -> str:
    """Names that are the same after this are one file on a Mac's disk."""
    return unicodedata.normalize("NFD", name).casefold()


def is_of_a_file_manager(name: str) -> bool:
    """Whether Finder or Explorer makes it, when a folder is only looked at, copied or unzipped."""
    return _OF_A_FILE_MANAGER.fullmatch(name) is not None


def is_leftover(name: str) -> bool:
    """Whether a file or folder of this name is left by a tool, such as a cache or an editor's swap file."""
    return name in CACHES or name == ".git" or is_of_a_file_manager(name) or _OF_AN_EDITOR.fullmatch(name) is not None


def is_log(path: str) -> bool:
    return _LOG.search(path) is not None


def is_in_output(path: Path) -> bool:
    """Whether it lies in the folder of a run, a climb or a comparison."""
    return any(
        (folder / mark).exists() and (folder / other).exists()
        for folder in path.parents
        for mark, other in _OUTPUT_MARKS.items()
    )


def files_in(path: Path, *, follow_links: bool = False) -> Iterator[Path]:
    """The file itself, or those in the folder, less leftovers. It makes no difference whether git ignores them."""
    if path.is_file():
        yield path
    seen = set()
    for parent, folders, names in os.walk(path, followlinks=follow_links):
        if follow_links and real(parent) in seen:  # links can form a loop
            folders.clear()
            continue
        seen.add(real(parent))
        folders[:] = sorted(name for name in folders if not is_leftover(name))
        yield from filter(Path.is_file, (Path(parent, name) for name in names if not is_leftover(name)))


def _repository_around(folder: Path) -> Path | None:
    root = _git(folder, "rev-parse", "--show-toplevel")
    return Path(root.removesuffix("\n")) if root else None


def git_root(folder: Path) -> Path | None:
    """The repository that `folder` belongs to. A folder that git ignores belongs to none."""
    if not (root := _repository_around(folder)):
        return None
    return root if root.samefile(folder) or _git(folder, "check-ignore", "--quiet", ".") is None else None


def git_commit(folder: Path) -> str | None:
    commit = _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    return commit.strip() if commit else None


def git_origin(file: Path) -> str | None:
    """The commit that added `file`, and its path there. It is the same in every clone. None if git does not have it."""
    options = ("-1", "--diff-filter=A", "--format=%H", "--name-only", "--no-relative")
    added = _git(file.parent, "log", *options, "--", f":(literal){file.name}")
    return " ".join(added.split()) if added else None


def left_out_of_git(folder: Path, files: Iterable[Path]) -> bool:
    """Whether `folder` is in a repository that does not track all of `files`."""
    if not (root := _repository_around(folder)):
        return False
    tracked, root = set(_listed(root, "--recurse-submodules")), real(root)
    return not all(relative(real(file), root) in tracked for file in files)


def named_in_git(root: Path, pattern: str) -> list[Path]:
    """The repository's files that match, even those that git ignores. Installed packages are not searched."""
    skipped = (f"--exclude={name}/" for name in ("node_modules", "site-packages", ".venv"))
    listed = _git(root, "ls-files", "-z", "--cached", "--others", *skipped, "--", pattern) or ""
    return [root / name for name in listed.split("\0") if name]


def merged_text(base: str, ours: str, theirs: str) -> str | None:
    """Both sets of edits to `base`. None if they conflict, or if git is not installed."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in (("ours", ours), ("base", base), ("theirs", theirs)):
            (folder / file).write_bytes(text.encode())
        has_merged = _git(folder, "merge-file", "ours", "base", "theirs") is not None
        return (folder / "ours").read_bytes().decode() if has_merged else None


def project_files(root: Path) -> list[Path]:
    """The files and links under `root` that git does not ignore, less our own output. Absolute, in a stable order."""
    root = root.absolute()
    return [root / name for name in sorted(_without_output(set(_source_names(root))))]


def ignored_paths(root: Path) -> list[Path]:
    """The topmost files and folders under `root` that are not source, such as .venv and .env. Absolute."""
    root = root.absolute()
    if git_root(root):
        names = {name.rstrip("/") for name in _listed(root, "--others", "--ignored", "--directory")}
        names |= {
            path.relative_to(root).as_posix() for inner in _repositories_in(root) for path in ignored_paths(inner)
        }
    else:
        names = {name for name, is_source in _walk(str(root)) if not is_source}
    topmost = (name for name in names if names.isdisjoint(_parents(name)))
    return [root / name for name in sorted(topmost) if not is_leftover(posixpath.basename(name))]


def _repositories_in(root: Path) -> list[Path]:
    """Submodules, and other repositories inside this one. Each has its own list of what to ignore."""
    submodules = [line.partition("\t")[2] for line in _listed(root, "--stage") if line.startswith("160000 ")]
    others = [name for name in _listed(root, "--others") if name.endswith("/")]
    return [root / name for name in (*submodules, *others) if (root / name / ".git").exists()]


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
    return folder.name.startswith(".") or folder.name in ("node_modules", "__pycache__") or is_environment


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
        if not any(map(is_of_a_file_manager, name.split("/")))
        and not name.endswith((".ledger.json", ".evalrunner-partial", ".pyc"))
        and not (outputs and outputs.intersection(_parents(name)))
    )


def _lists_runs(folder: str) -> bool:
    return "reports" in folder.split("/")[-2:]


def _parents(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _listed(root: Path, *options: str) -> list[str]:
    return (_git(root, "ls-files", "-z", "--exclude-standard", *options) or "").split("\0")[:-1]


def run_git(folder: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}
    env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **variables}
    return subprocess.run(["git", *arguments], cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)


def _git(folder: Path, *arguments: str) -> str | None:
    """What git prints, or None if it fails or is not installed."""
    try:
        done = run_git(folder, *arguments)
    except OSError:
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None
