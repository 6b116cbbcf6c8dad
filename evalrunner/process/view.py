"""What a sandboxed process is to see, whichever sandbox shows it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class View:
    folder: Path  # the working folder, writable
    scratch: Path  # holds `home` and `tmp`, which last from one command to the next
    network: bool = False
    read_only: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    private: frozenset[Path] = frozenset()  # real paths; hidden even inside a path that shows

    @property
    def home(self) -> Path:
        return self.scratch / "home"

    @property
    def tmp(self) -> Path:
        return self.scratch / "tmp"
