"""What every step of one import shares."""

import os
import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

from evalrunner.build.promptfoo.source import Findings, text_of

NODE_SHIM, PYTHON_SHIM, PROVIDER_SHIM = "promptfoo_assert.mjs", "promptfoo_assert.py", "promptfoo_provider.py"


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
        if name not in self.files:
            self.files[name] = text_of(Path(__file__).parent / "shims" / name)
        return name


def slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text.lower())[:60].strip("-.")


def unused(name: str, taken: Collection[str], separator: str = "-") -> str:
    names = chain([name], (f"{name}{separator}{n}" for n in count(2)))
    return next(name for name in names if name not in taken)
