"""`init --skill`: copying the skill for coding agents into a project."""

import os
from pathlib import Path

from evalrunner.cases.rows import MAX_TEXT_BYTES, read_text
from evalrunner.errors import InputError, Problem
from evalrunner.store import digest, write_file

_SOURCE = Path(__file__).with_name("scaffold") / "evalrunner"
# Claude Code reads the first. Codex, Cursor and others share the second.
_FOLDERS = (".claude/skills", ".agents/skills")
_STAMP = "\n<!-- `evalrunner init --skill` updates this file, unless it has been edited. Checksum: "


def _stamped(text: str) -> str:
    return f"{text}{_STAMP}{digest(text)} -->\n"


def _read(path: Path) -> str:
    return read_text(path, MAX_TEXT_BYTES).replace("\r\n", "\n")  # git may have changed the line ends


def _is_unedited(path: Path) -> bool:
    text = _read(path)
    return text == _stamped(text.rpartition(_STAMP)[0])


def write_skill(project: Path) -> list[Path]:
    """The files that it wrote. Those of another version are replaced. If the user has edited one, none is."""
    texts = {
        project / folder / source.relative_to(_SOURCE.parent): _stamped(_read(source))
        for folder in _FOLDERS
        for source in sorted(_SOURCE.rglob("*.md"))
    }
    if edited := [path for path in texts if os.path.lexists(path) and not _is_unedited(path)]:
        cause, fix = (
            "you have edited this file, so it is not replaced",
            "move it away, run this again, and copy your changes back",
        )
        raise InputError(*(Problem(str(path), cause, fix) for path in edited))
    stale = [path for path, text in texts.items() if not path.exists() or _read(path) != text]
    for path in stale:
        write_file(path, texts[path])
    return stale
