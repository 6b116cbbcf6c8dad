"""A suite's folder: suite-run.json, the suite's report, and a folder with an ordinary run for each eval."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evalrunner.records import Json
from evalrunner.store.files import read_json

SUITE = "suite-run.json"
SUITE_FILES = (SUITE, "index.html", "summary.json", "summary.md", "junit.xml")


@dataclass(frozen=True, kw_only=True)
class SuiteManifest:
    format: Literal[1] = 1
    paths: list[str]  # those that were given, from the suite's folder
    options: Json = field(default_factory=dict)  # those that chose cases and variants, and the budget
    reused_from: str | None = None
    runs: list[str]  # the names of their folders
    left_out: dict[str, str] = field(default_factory=dict)  # by the eval's name: why
    removed: list[str] = field(default_factory=list)  # those of `left_out` that only the ref of --against has


def is_suite(folder: Path) -> bool:
    return (folder / SUITE).is_file()


def read_suite(folder: Path) -> SuiteManifest:
    return read_json(folder / SUITE, SuiteManifest)
