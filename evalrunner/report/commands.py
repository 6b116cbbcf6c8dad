"""What to do next, as commands that can be pasted."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from evalrunner.errors import as_argument


class Step(NamedTuple):
    """Give every path in `command` as a Path, so that it can be written for the place where it is read."""

    purpose: str  # a sentence without its full stop
    command: Sequence[str | Path] = ()

    def on_page(self) -> str:
        """A page does not know its reader's folder, so its paths are absolute."""
        return _joined(os.path.realpath(word) if isinstance(word, Path) else word for word in self.command)

    def in_terminal(self) -> str:
        return _joined(_from_here(word) if isinstance(word, Path) else word for word in self.command)


def steps_text(steps: Iterable[Step]) -> str:
    """For the terminal. Each command has a line of its own, which must not be wrapped."""
    lines = (f"{step.purpose}:\n  {step.in_terminal()}" if step.command else f"{step.purpose}." for step in steps)
    return "\n".join(f"Next: {line}" if n == 0 else line for n, line in enumerate(lines))


def _joined(words: Iterable[str]) -> str:
    """Plain words stay bare, since PowerShell does not run a program whose name is in quotes."""
    return " ".join(word if word.replace("-", "").isalnum() else as_argument(word) for word in words)


def _from_here(path: Path) -> str:
    full, here = Path(os.path.realpath(path)), Path.cwd()
    if not full.is_relative_to(here):
        return str(full)
    short = str(full.relative_to(here))
    return os.path.join(os.curdir, short) if short.startswith("-") else short  # or it would be read as an option
