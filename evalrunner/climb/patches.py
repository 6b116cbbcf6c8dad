"""Showing a change as a patch, and writing it to the user's files."""

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Candidate
from evalrunner.project import git_root
from evalrunner.store import write_file
from evalrunner.store.files import writing

Changes = dict[str, tuple[str | None, str | None]]  # the text before and after, by path; None: no such file


def between(old: Mapping[str, str], new: Mapping[str, str]) -> Changes:
    return {name: (old.get(name), new.get(name)) for name in sorted({*old, *new}) if old.get(name) != new.get(name)}


def file_diff(plan: Plan, old: Candidate, new: Candidate) -> str:
    return as_patch(between(plan.targets.laid_over(old.files), plan.targets.laid_over(new.files)))


def changes_of(plan: Plan, best: Candidate) -> Changes:
    """All that merging `best` would change, by path from the root."""
    targets, start = plan.targets, plan.rules.start
    changes = {targets.base / name: (targets.files.get(name), text) for name, text in best.files.items()}
    if (best.model, best.effort, best.params) != (start.model, start.effort, start.params):
        changes[plan.evaluation.path] = plan.eval_file.text, plan.eval_file.text_for(best)
    return {path.relative_to(plan.root).as_posix(): texts for path, texts in changes.items() if texts[0] != texts[1]}


def as_patch(changes: Changes) -> str:
    """What `git apply` and `patch -p1` take."""
    return "".join(line for name, (old, new) in changes.items() for line in _diff(name, old, new))


def best_patch(plan: Plan, best: Candidate) -> str:
    """Where `root` is a subfolder of a repository, paths start from the top, and git's own header tells git so.

    `git apply` then takes the patch both there and in `root`.
    """
    changes, top = changes_of(plan, best), git_root(plan.root)
    if top is None or top.samefile(plan.root):
        return as_patch(changes)
    parts = []
    for name, (old, new) in changes.items():
        path = (plan.root / name).relative_to(top.resolve()).as_posix()
        mode = "new file mode 100644\n" if old is None else "deleted file mode 100644\n" if new is None else ""
        parts += [f"diff --git a/{path} b/{path}\n", mode, *_diff(path, old, new)]
    return "".join(parts)


def _diff(name: str, old: str | None, new: str | None) -> Iterator[str]:
    end = "\t" if " " in name else ""  # or `patch` would cut the name at the space
    before, after = ("/dev/null" if text is None else f"{side}/{name}{end}" for side, text in (("a", old), ("b", new)))
    for line in difflib.unified_diff(_lines(old), _lines(new), before, after):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _lines(text: str | None) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text or "")  # splitlines also breaks at characters that git does not


def apply(changes: Changes, root: Path) -> list[str]:
    """Write all of them, or else none and return the files that the user has changed since the climb began.

    A file that already has its new text counts as written, so a kill halfway through is finished by the next call.
    """
    now, known = _contents(changes, root)
    if conflicts := [name for name in changes if now[name] not in known[name]]:
        return conflicts
    for name, (_, new) in known.items():
        if now[name] != new:
            _replace((root / name).resolve(), new)
    return []


def state_of(changes: Changes, root: Path) -> Literal["absent", "written", "edited"]:
    """Whether the user's files all have their old text, all their new text, or anything else."""
    now, known = _contents(changes, root)
    if all(now[name] == old for name, (old, _) in known.items()):
        return "absent"
    return "written" if all(now[name] == new for name, (_, new) in known.items()) else "edited"


def _contents(changes: Changes, root: Path) -> tuple[dict[str, bytes | None], dict[str, list[bytes | None]]]:
    """What each file holds, and what it holds before and after the change."""
    now = {name: (root / name).read_bytes() if (root / name).is_file() else None for name in changes}
    return now, {name: [None if text is None else text.encode() for text in texts] for name, texts in changes.items()}


def _replace(path: Path, content: bytes | None) -> None:
    with writing(path):
        if content is None:
            path.unlink()
        else:
            write_file(path, content, mode=path.stat().st_mode if path.exists() else None)


def plain_text(text: str) -> str:
    """A proposer works on plain lines; a byte-order mark and Windows line ends are put back afterwards."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def styled_like(original: str, text: str) -> str:
    if plain_text(text) == plain_text(original):
        return original
    lines = plain_text(text).replace("\n", "\r\n") if "\r\n" in original else text.removeprefix("\ufeff")
    return "\ufeff" * original.startswith("\ufeff") + lines
