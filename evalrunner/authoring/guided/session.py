"""What the stages of one `evalrunner build` share: its questions, and its state in build.yaml.

An answer comes from an option, else from the terminal, else from a default. A stopped build continues from build.yaml,
which holds only redacted data.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import msgspec

from evalrunner.authoring.files import case_lines, yaml_text
from evalrunner.authoring.helper import Helper
from evalrunner.authoring.logged_data import named_in, spelled_like, used_columns
from evalrunner.authoring.redaction import Redactor
from evalrunner.cases import read_rows
from evalrunner.cases.rows import MAX_TEXT_BYTES, read_text
from evalrunner.documents import read_yaml
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Json
from evalrunner.report.text import printable
from evalrunner.settings import Prices
from evalrunner.store import digest, write_file
from evalrunner.wording import count

STEPS = 6


class Paused(Exception):
    """The user has not agreed to go on. The message says what is done so far."""


@dataclass(frozen=True)
class Dialogue:
    flags: Json
    say: Callable[[str], None]
    can_ask: bool
    agrees: bool  # --yes

    def given(self, flag: str) -> Any:
        """The option's value, or None."""
        return None if self.flags.get(flag) == () else self.flags.get(flag)

    def answer(self, flag: str, question: str, default: str | None = None, parse: Callable[[str], Any] = str) -> Any:
        """`parse` raises InputError for an answer that will not do. With no `default`, an answer is required."""
        if (given := self.given(flag)) is not None:
            return parse(str(given))
        if self.can_ask:
            return self.ask(question, default, parse)
        if default is None:
            cause = "this option is required when build cannot ask questions"
            raise InputError(
                Problem(option(flag), cause, f"add {option(flag)} with your answer to: {question.strip()}")
            )
        return parse(default)

    def answers(self, flag: str, question: str, parse: Callable[[str], Any] = str) -> list[Any]:
        """For an option that may be repeated."""
        if (given := self.given(flag)) is not None or not self.can_ask:
            return [parse(str(value)) for value in given or ()]
        return self.ask_many(question, parse)

    def ask_many(self, question: str, parse: Callable[[str], Any] = str) -> list[Any]:
        """An empty line ends the list."""
        found = []
        while (value := self.ask(question, "", lambda text: parse(text) if text else None)) is not None:
            found.append(value)
            question = "Another, or Enter"
        return found

    def ask(self, question: str, default: str | None = None, parse: Callable[[str], Any] = str) -> Any:
        while True:
            shown = f"{question} [{default}]" if default else question
            suffix = " " if shown.endswith("?") else ": "
            text = click.prompt(printable(shown), default, show_default=False, prompt_suffix=suffix, err=True)
            try:
                return parse(text.strip())
            except InputError as error:
                self.say(str(error))

    def confirm(self, question: str, default: bool | None = True) -> bool:
        return click.confirm(question, default, err=True) if self.can_ask else self.agrees

    def go_on_or_pause(self, question: str, otherwise: str) -> None:
        if not self.confirm(question):
            raise Paused(otherwise)

    def heading(self, step: int, title: str) -> None:
        self.say(f"\n== Step {step} of {STEPS}: {title} ==")


def option(flag: str) -> str:
    return f"--{flag.replace('_', '-')}"


def refusal(cause: str, fix: str = "") -> InputError:
    return InputError(Problem("", cause, fix))


def one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise refusal(f'"{text}" is not a choice here', did_you_mean(text, choices))
        return text

    return parse


def number_in(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 10 and low <= int(text) <= high):
            raise refusal(f'"{text}" is not a number from {low} to {high:,}')
        return int(text)

    return parse


def existing(text: str) -> Path:
    """A path as it was typed, or as a terminal pastes a dragged file."""
    for name in (text, os.path.expanduser(text.strip("'\""))):
        if os.path.exists(name):
            return Path(name)
    raise refusal(f"{text} does not exist")


PROGRESS, CASES, PROMPT, CONTEXT = "build.yaml", "cases.jsonl", "prompt.md", "judge-context.md"


@dataclass
class BuildState:
    done: list[str] = field(default_factory=list)  # stages
    about: str = ""
    app: Json = field(default_factory=dict)
    models: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # all that the files had, whether or not they were sampled
    delete_by: str | None = None
    taken: dict[str, list[str]] = field(default_factory=dict)  # the ids from each file, and from synthesis
    keeps_eval: bool = False  # cases are being added to an eval.yaml that is written already
    wrote: str | None = None  # a hash of eval.yaml, to tell whether it has been edited
    approved: str | None = None  # a hash of the cases that a person approved
    handful: str | None = None  # the folders of these two runs, from the eval's folder
    baseline: str | None = None
    options: Json = field(default_factory=dict)  # those that need not be given again
    used: dict[str, str] = field(default_factory=dict)  # a checksum of each option that a finished stage read
    patterns: list[str] = field(default_factory=list)  # a checksum of each --redact, which may itself be a name


def read_progress(folder: Path) -> BuildState:
    if not (path := folder / PROGRESS).exists():
        if taken := [folder / name for name in ("eval.yaml", CASES) if os.path.lexists(folder / name)]:
            raise InputError(Problem(str(taken[0]), "this file already exists", "name a new folder"))
        return BuildState()
    try:
        progress = msgspec.convert(read_yaml(path).data, BuildState)
    except msgspec.ValidationError as error:
        raise unusable(folder, str(error)) from error
    if "type" not in progress.app:
        raise unusable(folder, "it names no app")
    return progress


def build_behind(eval_file: Path) -> BuildState:
    """The state of the build that wrote this eval. It is empty if none did: a project may have its own build.yaml."""
    path = eval_file.with_name(PROGRESS)
    is_built = eval_file.name == "eval.yaml" and path.is_file() and b"`evalrunner build`" in path.read_bytes()[:100]
    return read_progress(path.parent) if is_built else BuildState()


def write_progress(folder: Path, progress: BuildState) -> None:
    data = {key: value for key, value in msgspec.to_builtins(progress, enc_hook=str).items() if value}
    heading = "# How far `evalrunner build` has come. The eval does not need this file.\n"
    write_file(folder / PROGRESS, heading + yaml_text(data))


def unusable(folder: Path, cause: str) -> InputError:
    return InputError(
        Problem(str(folder / PROGRESS), f"build cannot continue from this file: {cause}", "name a new folder")
    )


def checksum(value: object) -> str:
    """Long enough to notice a change, and too short to recover a name from."""
    return digest(list(map(str, value)) if isinstance(value, tuple | list) else str(value))[:4]


_HELPERS = ("claude-opus-5-6", "claude-fable-5-2", "claude-sonnet-5-6")


@dataclass(frozen=True)
class Session:
    folder: Path
    talk: Dialogue
    progress: BuildState
    redactor: Redactor

    @property
    def eval_file(self) -> Path:
        return self.folder / "eval.yaml"

    @property
    def helper(self) -> Helper:
        """By default, a strong model that is not under test."""
        impartial = next((model for model in _HELPERS if model not in self.progress.models), _HELPERS[0])
        url, api, max_tokens, key_env = (
            self.talk.given(f"helper_{name}") for name in ("url", "api", "max_tokens", "key_env")
        )
        return Helper(
            self.talk.given("helper") or impartial, url, api, max_tokens, key_env, msgspec.convert(self.prices, Prices)
        )

    @property
    def prices(self) -> Json:
        given = self.talk.given("price") or ()
        return {model: {"input": read, "output": written} for model, read, written in given}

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
        """A --redact pattern is never stored, so a build that continues must be given each of them again."""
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
