"""What to do next, as commands that can be pasted."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from evalrunner.errors import as_argument
from evalrunner.records import Json

Command = list[str | Path]


class Step(NamedTuple):
    """Give every path in `command` as a Path, so that it can be written for the place where it is read."""

    purpose: str  # a sentence without its full stop
    command: Sequence[str | Path] = ()

    def in_terminal(self) -> str:
        words = self._started_by(_launcher(Path.cwd()))
        return " ".join(_quoted(_from_here(word) if isinstance(word, Path) else word) for word in words)

    def from_folder(self, folder: Path) -> str:
        """For a file in `folder`, which may be moved or shared, and so must not hold a path of this machine."""
        words = self._started_by(_shared_launcher(folder))
        return " ".join(_quoted(_from(folder, word) if isinstance(word, Path) else word) for word in words)

    def words(self, folder: Path) -> list[str | Json]:
        """For assets/commands.js, which makes the paths absolute."""
        linked = folder.resolve() != Path(os.path.abspath(folder))
        return [
            {"path": _from(folder, word), "linked": linked} if isinstance(word, Path) else _quoted(word)
            for word in self._started_by(_shared_launcher(None))
        ]

    def _started_by(self, launcher: Command) -> Command:
        program, *arguments = self.command
        return [*(launcher if program == "evalrunner" else [program]), *arguments]


def command_line(*arguments: str | Path) -> str:
    """An evalrunner command for the terminal."""
    return Step("", ["evalrunner", *arguments]).in_terminal()


def steps_text(steps: Iterable[Step]) -> str:
    """For the terminal. Each command has a line of its own, which must not be wrapped."""
    lines = (f"{step.purpose}:\n  {step.in_terminal()}" if step.command else f"{step.purpose}." for step in steps)
    return "\n".join(f"Next: {line}" if n == 0 else line for n, line in enumerate(lines))


def _project() -> Path:
    """The folder that holds the virtual environment."""
    return Path(sys.prefix).resolve().parent


def _shared_launcher(folder: Path | None) -> Command:
    """A file may be shared, so it does not say where an install outside the user's project is."""
    return _launcher(folder) if Path.cwd().is_relative_to(_project()) else ["evalrunner"]


def _launcher(folder: Path | None) -> Command:
    """What starts this evalrunner in `folder` (None: in any), from a shell whose PATH may lack it."""
    project = _project()
    if "UV_RUN_RECURSION_DEPTH" in os.environ and (project / "pyproject.toml").is_file():  # `uv run` sets it
        option: Command = [] if folder and folder.resolve() == project else ["--project", project]
        return ["uv", "run", *option, "evalrunner"]
    script = shutil.which("evalrunner", path=Path(sys.executable).parent)
    return [Path(script)] if script and not shutil.which("evalrunner") else ["evalrunner"]


def _quoted(word: str) -> str:
    """Plain words stay bare, since PowerShell does not run a program whose name is in quotes."""
    return word if word.replace("-", "").isalnum() else as_argument(word)


def _from_here(path: Path) -> str:
    return _from(Path.cwd(), path) if path.resolve().is_relative_to(Path.cwd()) else str(path.resolve())


def _from(folder: Path, path: Path) -> str:
    folder, path = folder.resolve(), path.resolve()
    short = (Path(os.path.relpath(path, folder)) if path.drive == folder.drive else path).as_posix()
    return f"./{short}" if short.startswith("-") else short  # or it would be read as an option
