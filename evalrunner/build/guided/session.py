"""What the stages of one `evalrunner build` share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalrunner.build.columns import named_in, spelled_like, used_columns
from evalrunner.build.formats import case_lines
from evalrunner.build.guided.dialogue import Dialogue, refusal
from evalrunner.build.guided.progress import CASES, Progress, checksum, write_progress
from evalrunner.build.helper import Helper
from evalrunner.build.redaction import Redactor
from evalrunner.cases import read_rows
from evalrunner.cases.limits import MAX_TEXT_BYTES
from evalrunner.cases.text import read_text
from evalrunner.english import count
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.store import write_file

_HELPERS = ("claude-opus-5-6", "claude-fable-5-2", "claude-sonnet-5-6")


@dataclass(frozen=True)
class Session:
    folder: Path
    talk: Dialogue
    progress: Progress
    redactor: Redactor

    @property
    def eval_file(self) -> Path:
        return self.folder / "eval.yaml"

    @property
    def helper(self) -> Helper:
        """By default, a strong model that is not under test."""
        impartial = next((model for model in _HELPERS if model not in self.progress.models), _HELPERS[0])
        return Helper(self.talk.given("helper") or impartial, self.talk.given("helper_url"))

    def redact(self, value: Any, row: Json | None = None) -> Any:
        self.require_earlier_patterns()
        return self.redactor.redact(value, row)

    def system_prompt(self) -> str:
        """The one that --system names, if any."""
        named = self.progress.app.get("system")
        return read_text(self.folder / named["file"], MAX_TEXT_BYTES) if named else ""

    def wanted_columns(self, columns: Sequence[str]) -> list[str]:
        """Those that the app reads, that a --claim speaks of, or that the user asked to keep."""
        options = self.progress.options
        wanted = used_columns(columns, [self.progress.app | {"system": self.system_prompt()}], self.folder)
        wanted += named_in(options.get("claim", ()), columns) + spelled_like(options.get("keep"), columns)
        return [name for name in columns if name in wanted]

    def require_earlier_patterns(self) -> None:
        """A --redact pattern is never stored, so a build that goes on must be given each of them again."""
        while missing := set(self.progress.patterns) - set(map(checksum, self.redactor.patterns)):
            cause = f"this build was told to hide {count(len(missing), 'more pattern')}, and patterns are not stored"
            if not self.talk.can_ask:
                raise InputError(Problem("--redact", cause, "give the same --redact again, or name a new folder"))
            self.talk.ask(f"{cause.capitalize()}. Type one again", parse=self._add_earlier_pattern)

    def _add_earlier_pattern(self, pattern: str) -> None:
        if checksum(pattern) not in self.progress.patterns:
            raise refusal("that is not one of them", "type it exactly as before, or build in a new folder")
        self.redactor.add_pattern(pattern)

    def save(self) -> None:
        self.progress.patterns = sorted({*self.progress.patterns, *map(checksum, self.redactor.patterns)})
        write_progress(self.folder, self.progress)

    def cases(self) -> list[Json]:
        """As they are on disk, with whatever the user has changed since."""
        path = self.folder / CASES
        rows = read_rows(path) if path.exists() else []
        for row in rows:
            if not (isinstance(row.values.get("tags", []), list) and isinstance(row.values.get("vars", {}), dict)):
                cause = "`tags` must be a list, and `vars` an object"
                raise InputError(Problem(row.place, cause, "correct this case"))
        as_typed = ("id", "input", "expected")  # or 1.10 would be written back as 1.1
        return [row.values | {key: row.as_typed(key) for key in as_typed if key in row.values} for row in rows]

    def save_cases(self, cases: Sequence[Json]) -> None:
        write_file(self.folder / CASES, case_lines(cases))

    def relative(self, path: Path | str) -> str:
        return Path(os.path.relpath(path, self.folder)).as_posix()

    def run_at(self, relative: str | None) -> Path | None:
        folder = Path(os.path.relpath(self.folder / (relative or "")))
        return folder if relative and (folder / "run.json").is_file() else None
