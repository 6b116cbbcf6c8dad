"""What every step of one import shares."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

from evalrunner.build.promptfoo.entries import Entry, Unconvertible, text_of
from evalrunner.errors import InputError, Problem

NODE_SHIM, PYTHON_SHIM, PROVIDER_SHIM = "promptfoo_assert.mjs", "promptfoo_assert.py", "promptfoo_provider.py"


@dataclass
class Findings:
    """What the import has to tell the user."""

    errors: list[Problem] = field(default_factory=list)
    unconverted: list[Problem] = field(default_factory=list)
    notes: list[Problem] = field(default_factory=list)  # nothing was lost, but there is something to know or do

    def leave_out(self, entry: Entry, cause: str, fix: str = "") -> None:
        self.unconverted.append(Problem(entry.place, cause, fix))

    def note(self, entry: Entry | None, cause: str, fix: str = "") -> None:
        self.notes.append(Problem(entry.place if entry else "", cause, fix))

    def leave_out_others(self, fields: dict[str, Entry], known: Collection[str], owner: str) -> None:
        for key, entry in fields.items():
            if key not in known:
                self.leave_out(entry, f"{owner} `{key}` has no counterpart")

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Goes on after a part that cannot be converted, so that every such part is listed."""
        try:
            yield
        except Unconvertible as error:
            self.unconverted += error.problems
        except InputError as error:
            self.errors += error.problems


@dataclass
class Project:
    folder: Path  # the config's
    out: Path
    findings: Findings = field(default_factory=Findings)
    files: dict[str, str] = field(default_factory=dict)  # to be written, by their paths in `out`
    keys: dict[str, str] = field(default_factory=dict)  # each secret that the config holds, and its variable's name
    python: str = field(default_factory=lambda: "python3" if os.name != "nt" and shutil.which("python3") else "python")

    def from_out(self, path: Path) -> str:
        """The user's code stays where it is, beside whatever it imports."""
        try:
            return Path(os.path.relpath(path.resolve(), self.out.resolve())).as_posix()
        except ValueError:  # on another drive
            return path.resolve().as_posix()

    def shim(self, name: str) -> str:
        """Adds the shim to the files to be written, and returns its path."""
        if name not in self.files:
            self.files[name] = text_of(Path(__file__).parent / "shims" / name)
        return name


def slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text.lower())[:60].strip("-.")


def unused(name: str, taken: Collection[str], separator: str = "-") -> str:
    names = chain([name], (f"{name}{separator}{n}" for n in count(2)))
    return next(name for name in names if name not in taken)
