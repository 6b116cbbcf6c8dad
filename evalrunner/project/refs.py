"""Finds the commit that a git ref means, and writes its files to a folder. The user's repository is only read."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.project.listing import git_root, run_git

_OFF = ("core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "index.sparse", "submodule.recurse")
_FETCH = "fetch it; in a shallow clone: git fetch --depth=1 origin BRANCH:refs/remotes/origin/BRANCH"


@dataclass(frozen=True)
class Ref:
    name: str  # as the user gave it
    commit: str
    root: Path  # of the repository
    note: str = ""  # why it is this commit, where that may surprise


def _ask(folder: Path, *arguments: str) -> str:
    """Empty if git fails."""
    done = run_git(folder, *arguments)
    return os.fsdecode(done.stdout).strip() if done.returncode == 0 else ""


def _commit_of(root: Path, name: str) -> str:
    if not name or name.startswith(("-", "^")) or "\0" in name:  # git would read an option, or an exclusion
        return ""
    return _ask(root, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")


def find_ref(folder: Path, name: str) -> Ref:
    """A branch means the commit where the user's work left it, so that other people's later changes do not count."""
    if (root := git_root(folder)) is None:
        cause = "the eval is not in a git repository, or git ignores its folder"
        raise InputError(Problem("--against", cause, "run the app before and after the change, and use `compare`"))
    remotes = sorted(_ask(root, "remote").splitlines(), key=lambda remote: remote != "origin")
    for known in (name, *(f"refs/remotes/{remote}/{name}" for remote in remotes if name)):
        if tip := _commit_of(root, known):
            break
    else:
        names = _ask(root, "for-each-ref", "--format=%(refname:short)").splitlines()
        fix = f"{did_you_mean(name, names)}\n  If it is only on the server, {_FETCH}" if names else _FETCH
        raise InputError(Problem("--against", f'git has no branch, tag or commit "{name}" here', fix))
    full = _ask(root, "rev-parse", "--symbolic-full-name", known)
    if not full.startswith(("refs/heads/", "refs/remotes/")):
        return Ref(name, tip, root)
    short = full.split("/", 2)[2]
    if not (fork := _fork_point(root, tip, _commit_of(root, f"{short}@{{upstream}}"))):
        return Ref(
            name, tip, root, f"This clone has no history that is shared with {name}, so its last commit is used."
        )
    # With no work of one's own since then, the app would only be compared with itself.
    if fork == tip or (fork == _commit_of(root, "HEAD") and not _ask(root, "status", "--porcelain", "-uno")):
        return Ref(name, tip, root)
    return Ref(name, fork, root, f"This is where your work left {name}. For its last commit, give {short}~0.")


def _fork_point(root: Path, tip: str, upstream: str) -> str:
    """A local branch may lag behind the `upstream` from which the work really started."""
    if merging := _commit_of(root, "MERGE_HEAD"):
        return _ask(root, "merge-base", tip, "HEAD", merging)
    return _ask(root, "merge-base", "HEAD", *filter(None, [tip, upstream]))


def names_at(ref: Ref, file: Path) -> Iterator[Path]:
    """Where a file was at the ref, if git can tell that it has been renamed since."""
    fields = _ask(ref.root, "diff-index", "-z", "-M", "--diff-filter=R", "--name-status", ref.commit).split("\0")
    for old, new in zip(fields[1::3], fields[2::3], strict=False):
        if ref.root / new == file:
            yield ref.root / old


def check_out(root: Path, commit: str, place: Path) -> None:
    """With its submodules. Filters such as LFS apply as in any checkout. `place` becomes an empty repository."""
    place.mkdir(parents=True, exist_ok=True)
    options = [f"core.hooksPath={os.devnull}", *(f"{name}=false" for name in _OFF)]
    settings = [word for option in options for word in ("-c", option)]
    git_dir = _ask(root, "rev-parse", "--absolute-git-dir")
    with tempfile.TemporaryDirectory() as folder:
        variables = {"GIT_DIR": git_dir, "GIT_WORK_TREE": str(place), "GIT_INDEX_FILE": os.path.join(folder, "index")}
        done = run_git(place, *settings, "read-tree", "--reset", "-u", commit, **variables)
        entries = run_git(place, *settings, "ls-files", "-z", "--stage", **variables).stdout
    if done.returncode:
        cause = f"git cannot check out {commit[:8]}: {os.fsdecode(done.stderr).strip()}"
        raise InputError(Problem(str(root), cause, "fetch that commit, in a submodule too"))
    run_git(place, "init", "--quiet", "--template=")  # the app, and we, find the top of a project by it
    for entry in entries.split(b"\0"):
        about, _, name = os.fsdecode(entry).partition("\t")
        if about.startswith("160000 ") and (root / name / ".git").exists():
            check_out(root / name, about.split()[1], place / name)
        elif about.startswith("120000 "):
            _lead_into_copy(place / name, root, place)


def _lead_into_copy(link: Path, root: Path, place: Path) -> None:
    """A link with an absolute path would lead back to the working tree."""
    if link.is_symlink() and (end := link.readlink()).is_relative_to(root):
        link.unlink()
        link.symlink_to(place / end.relative_to(root))
