"""Showing a change as a patch, and writing it to the user's files."""

import difflib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from evalrunner.climb.parts import Part, read_part, with_parts
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Candidate
from evalrunner.errors import InputError
from evalrunner.project import git_root, real
from evalrunner.store import write_file
from evalrunner.store.files import writing


class Change(NamedTuple):
    old: str | None  # None: no such file
    new: str | None
    parts: tuple[Part, ...] = ()  # those that differ, if the rest of the file is no target


Changes = dict[str, Change]  # by path
State = Literal["absent", "written", "edited"]


def between(old: Mapping[str, str], new: Mapping[str, str]) -> Changes:
    names = (name for name in sorted({*old, *new}) if old.get(name) != new.get(name))
    return {name: Change(old.get(name), new.get(name)) for name in names}


def file_diff(plan: Plan, old: Candidate, new: Candidate) -> str:
    """A part is shown on its own, with nothing of the file around it."""
    return as_patch(between(plan.targets.laid_over(old.files), plan.targets.laid_over(new.files)))


def changes_of(plan: Plan, best: Candidate) -> Changes:
    """All that merging `best` would change, by path from the root."""
    targets, start = plan.targets, plan.rules.start
    edited = [part for name, part in targets.parts.items() if name in best.files]
    changes = {
        targets.base / name: change._replace(parts=tuple(part for part in edited if part.file == name))
        for name, change in between(targets.on_disk({}), targets.on_disk(best.files)).items()
    }
    if (best.model, best.effort, best.params) != (start.model, start.effort, start.params):
        changes.pop(real(plan.evaluation.path), None)  # its prompts are written together with its settings
        changes[plan.evaluation.path] = Change(plan.eval_file.text, plan.with_parts_of(best).text_for(best))
    by_name = {path.relative_to(plan.root).as_posix(): change for path, change in changes.items()}
    return rebased({name: change for name, change in by_name.items() if change.old != change.new}, plan.root)


def rebased(changes: Changes, root: Path) -> Changes:
    """Changes to parts, made again on top of whatever else the user has edited in their files."""
    found = dict(changes)
    for name, change in changes.items():
        if (now := _with_same_parts(_content(root / name), change.old, change.parts)) is not None:
            with suppress(InputError):
                texts = {part: read_part(part, change.new or "") for part in change.parts}
                found[name] = change._replace(old=now, new=with_parts(now, texts))
    return found


def _with_same_parts(content: bytes | None, source: str | None, parts: tuple[Part, ...]) -> str | None:
    """The text of `content`, if these parts are in it as they are in `source`."""
    if parts and content and source:
        with suppress(InputError, UnicodeDecodeError):
            if all(read_part(part, content.decode()) == read_part(part, source) for part in parts):
                return content.decode()
    return None


def as_patch(changes: Changes) -> str:
    """What `git apply` and `patch -p1` take."""
    return "".join(line for name, (old, new, _) in changes.items() for line in _diff(name, old, new))


def patch_from_top(changes: Changes, root: Path) -> str:
    """Where `root` is a subfolder of a repository, paths start from the top, and git's own header tells git so.

    `git apply` then takes the patch both there and in `root`.
    """
    top = git_root(root)
    if top is None or top.samefile(root):
        return as_patch(changes)
    lines = []
    for name, (old, new, _) in changes.items():
        path = (root / name).relative_to(top.resolve()).as_posix()
        mode = "new file mode 100644\n" if old is None else "deleted file mode 100644\n" if new is None else ""
        lines += [f"diff --git a/{path} b/{path}\n", mode, *_diff(path, old, new)]
    return "".join(lines)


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
    changes = rebased(changes, root)
    states = {name: _state(change, root / name) for name, change in changes.items()}
    if conflicts := [name for name, state in states.items() if state == "edited"]:
        return conflicts
    for name, change in changes.items():
        if states[name] == "absent":
            _replace((root / name).resolve(), _encoded(change.new))
    return []


def state_of(changes: Changes, root: Path) -> State:
    """Whether the user's files all have their old text, all their new text, or anything else."""
    states = {_state(change, root / name) for name, change in rebased(changes, root).items()}
    return "edited" if len(states) > 1 else next(iter(states), "absent")


def _state(change: Change, path: Path) -> State:
    now = _content(path)
    if now == _encoded(change.old):
        return "absent"
    return "written" if now == _encoded(change.new) or _with_same_parts(now, change.new, change.parts) else "edited"


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _encoded(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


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
