"""One sitting of `build`, and build.yaml, which lets the next one go on. It holds nothing that was not redacted."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import yaml

from evalrunner.build.case_files import case_lines
from evalrunner.build.dialogue import Dialogue, option
from evalrunner.build.helper import Helper
from evalrunner.build.redaction import Redactor
from evalrunner.cases import read_rows
from evalrunner.cases.limits import MAX_YAML_BYTES
from evalrunner.cases.text import read_text
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.store import digest, write_file

PROGRESS, CASES = "build.yaml", "cases.jsonl"

_OF_FILES = ("input", "expected", "output", "tags", "drop", "replay", "sample", "seed", "retention", "redact", "region")
# Each stage in order: the step that --redo calls it, and the options that it reads.
_STAGES = {
    "app": ("app", ("about", "app", "call", "model", "system", "tools", "body", "answer_path", "key_env")),
    "files": ("cases", ("production", "tickets", "written", *_OF_FILES)),
    "typed": ("cases", ("case", "no_action")),
    "synthetic": ("cases", ("synthesise", "docs")),
    "approval": ("cases", ()),
    "grader": ("grader", ("grader", "claim", "helper", "helper_url", "repeats", "budget")),
    "handful": ("grader", ()),
    "baseline": ("baseline", ()),
}
_JUDGES = ("claude-opus-5-6", "claude-fable-5-2", "claude-sonnet-5-6")


@dataclass
class Progress:
    done: list[str] = field(default_factory=list)
    about: str = ""
    app: Json = field(default_factory=dict)
    models: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # all that the files had, whether or not they were sampled
    delete_by: str | None = None
    approved: str | None = None  # a hash of the cases that a person approved
    handful: str | None = None  # runs, from the eval's folder
    baseline: str | None = None
    pending: Json = field(default_factory=dict)  # options that the grader's step has yet to read
    used: dict[str, str] = field(default_factory=dict)  # a short hash of each option that a finished stage read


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
        impartial = next((model for model in _JUDGES if model not in self.progress.models), _JUDGES[0])
        return Helper(self.talk.given("helper") or impartial, self.talk.given("helper_url"))

    def is_done(self, stage: str) -> bool:
        return stage in self.progress.done

    def finish(self, stage: str) -> None:
        stages = list(_STAGES)
        self.progress.done = stages[: stages.index(stage) + 1]
        self.progress.used |= {
            flag: _mark(self.talk.given(flag)) for flag in _STAGES[stage][1] if self.talk.given(flag) is not None
        }
        self.save()

    def save(self) -> None:
        waiting = () if self.is_done("grader") else _STAGES["grader"][1]
        given = {flag: self.talk.given(flag) for flag in waiting if self.talk.given(flag) is not None}
        self.progress.pending = given | self.redactor.redact({key: given[key] for key in given.keys() & {"claim"}})
        data = {key: value for key, value in msgspec.to_builtins(self.progress).items() if value}
        heading = "# How far `evalrunner build` has come. The eval does not need this file.\n"
        write_file(self.folder / PROGRESS, heading + yaml.safe_dump(data, sort_keys=False, allow_unicode=True))

    def cases(self) -> list[Json]:
        """As they are on disk, with whatever the user has changed since."""
        path = self.folder / CASES
        rows = read_rows(path) if path.exists() else []
        for place, case, _ in rows:
            if not (isinstance(case.get("tags", []), list) and isinstance(case.get("vars", {}), dict)):
                raise InputError(Problem(place, "`tags` must be a list, and `vars` an object", "correct this case"))
        return [row.values for row in rows]

    def keep(self, cases: Sequence[Json]) -> None:
        write_file(self.folder / CASES, case_lines(cases))

    def relative(self, path: Path | str) -> str:
        return Path(os.path.relpath(path, self.folder)).as_posix()

    def run_at(self, relative: str | None) -> Path | None:
        folder = Path(os.path.relpath(self.folder / (relative or "")))
        return folder if relative and (folder / "run.json").is_file() else None


def open_session(folder: Path, talk: Dialogue, redo: str | None) -> Session:
    progress = _read_progress(folder)
    if redo:
        first = next(n for n, (step, _) in enumerate(_STAGES.values()) if step == redo)
        progress.done, progress.baseline = progress.done[:first], None
    talk.flags.update({flag: value for flag, value in progress.pending.items() if talk.given(flag) is None})
    _refuse_late_options(talk, progress)
    return Session(folder, talk, progress, Redactor(talk.given("redact") or (), talk.given("region") or ()))


def _read_progress(folder: Path) -> Progress:
    if not (path := folder / PROGRESS).exists():
        if taken := [folder / name for name in ("eval.yaml", CASES) if os.path.lexists(folder / name)]:
            raise InputError(Problem(str(taken[0]), "this is already there", "name a new folder"))
        return Progress()
    try:
        progress = msgspec.convert(yaml.safe_load(read_text(path, MAX_YAML_BYTES)), Progress)
        if progress.done != list(_STAGES)[: len(progress.done)] or "type" not in progress.app:
            raise ValueError("it does not say which steps are done")
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise InputError(Problem(str(path), f"build cannot go on from this: {error}", "name a new folder")) from error
    return progress


def _refuse_late_options(talk: Dialogue, progress: Progress) -> None:
    """The same command may be run again, but an option that would be ignored is an error."""
    problems = [
        Problem(option(flag), "the step that reads this is done", f"add --redo {step}, with all of that step's options")
        for step, flags in map(_STAGES.__getitem__, progress.done)
        for flag in flags
        if talk.given(flag) is not None and progress.used.get(flag) != _mark(talk.given(flag))
    ]
    if problems:
        raise InputError(*problems)


def _mark(value: object) -> str:
    """Long enough to notice a change, and too short to confirm a guess at a name in --redact."""
    return digest(str(list(value) if isinstance(value, tuple) else value))[:4]
