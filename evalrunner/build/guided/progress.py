"""build.yaml, from which a build that was stopped goes on. It holds nothing that was not redacted."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from evalrunner.build.formats import yaml_text
from evalrunner.config import read_yaml
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.store import digest, write_file

PROGRESS, CASES = "build.yaml", "cases.jsonl"


@dataclass
class Progress:
    done: list[str] = field(default_factory=list)  # stages
    about: str = ""
    app: Json = field(default_factory=dict)
    models: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # all that the files had, whether or not they were sampled
    delete_by: str | None = None
    approved: str | None = None  # a hash of the cases that a person approved
    handful: str | None = None  # the folders of these two runs, from the eval's folder
    baseline: str | None = None
    options: Json = field(default_factory=dict)  # those that need not be given again
    used: dict[str, str] = field(default_factory=dict)  # a checksum of each option that a finished stage read
    patterns: list[str] = field(default_factory=list)  # a checksum of each --redact, which may itself be a name


def read_progress(folder: Path) -> Progress:
    if not (path := folder / PROGRESS).exists():
        if taken := [folder / name for name in ("eval.yaml", CASES) if os.path.lexists(folder / name)]:
            raise InputError(Problem(str(taken[0]), "this is already there", "name a new folder"))
        return Progress()
    try:
        progress = msgspec.convert(read_yaml(path).data, Progress)
    except msgspec.ValidationError as error:
        raise unusable(folder, str(error)) from error
    if "type" not in progress.app:
        raise unusable(folder, "it names no app")
    return progress


def write_progress(folder: Path, progress: Progress) -> None:
    data = {key: value for key, value in msgspec.to_builtins(progress, enc_hook=str).items() if value}
    heading = "# How far `evalrunner build` has come. The eval does not need this file.\n"
    write_file(folder / PROGRESS, heading + yaml_text(data))


def unusable(folder: Path, cause: str) -> InputError:
    return InputError(Problem(str(folder / PROGRESS), f"build cannot go on from this: {cause}", "name a new folder"))


def checksum(value: object) -> str:
    """Long enough to notice a change, and too short to recover a name from."""
    return digest(list(map(str, value)) if isinstance(value, tuple | list) else str(value))[:4]
