"""Keeping production data that must be deleted later out of git, along with every file that is made from it.

A .gitignore is also the record: a file is retained if one of our rules names it. So the mark moves with a folder, and
passes from the cases to a run, and from the run to its pages. A run over unredacted traces is kept out of git in the
same way, under a heading of its own, since the redacted cases that are made from it may be committed.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from string import digits

from evalrunner.cases.rows import Place
from evalrunner.errors import InputError
from evalrunner.store.calls import CALLS, IN_FLIGHT
from evalrunner.store.files import write_file
from evalrunner.store.journal import read_lines
from evalrunner.store.runs import CASES, MANIFEST, RESULTS, TRANSCRIPTS, TRIAGE_CALLS, CaseOrigin, read_manifest

REPORT_STAMP = "report-data/.evalrunner-stamp"  # see report/stamp.py

# Each file is named, since `*` would also hide whatever the user keeps in the same folder.
_PAGE = ("index.html", "summary.md", "report-data/cases-*.js", f"attachments/{'?' * 16}.*", ".*.evalrunner-partial")
# What a person adds to a run, by reviewing it or by sorting its failures.
REVIEW_FILES = ("review.html", "labels.jsonl", "calibration.html", "calibration.json", "triage.json", TRIAGE_CALLS)
RUN_FILES = (
    *(MANIFEST, CASES, TRANSCRIPTS, RESULTS, CALLS, IN_FLIGHT, "batches-*.jsonl", ".lock", *_PAGE),
    *("summary.json", "junit.xml", "results.csv", "harness.html", REPORT_STAMP),
    *REVIEW_FILES,
)
COMPARISON_FILES = ("comparison.json", *_PAGE)
CLIMB_FILES = (
    *("climb.json", "split.json", "rounds.jsonl", "proposals.jsonl", "triage.jsonl", "stop.jsonl", "batches-*.jsonl"),
    *(CALLS, "summary.json", "best.patch", "files/*.json", ".lock", *_PAGE),
    *("runs/baseline/", "runs/round-*/", "runs/verdict-*/", "files/reference-*"),
)
BUILD_FILES = (CASES, "*.promoted.jsonl", "build.yaml")
DELETE_BY = "hold production data, to be deleted by"  # in the heading of a built eval.yaml

_IGNORE = ".gitignore"
_HEADING = "# evalrunner: these hold production data that must be deleted later, or are made from it."
_TRACES_HEADING = "# evalrunner: these hold production traces that are not redacted."


def is_from_production(source: str | None, is_recorded: bool) -> bool:
    """Recorded answers are most often logs, so they count unless their case names another source."""
    return source in ("production", "ticket") if source else is_recorded


def is_in_ci() -> bool:
    """Then the terminal's output is a log that is posted too."""
    return os.environ.get("CI", "").lower() not in ("", "0", "false")


def keep_out_of_git(
    folder: Path, patterns: Sequence[str], sources: Iterable[Path], *, has_traces: bool = False
) -> None:
    """Call it before writing `patterns` in `folder`. It does nothing unless `sources` are retained or hold traces."""
    sources = list(sources)
    retains = any(map(is_retained, sources))
    if retains or has_traces or any(_TRACES_HEADING in _lines(source / _IGNORE) for source in sources):
        # In a folder that is not new, the .gitignore is the user's.
        is_new = all(path.name in (".lock", ".DS_Store") for path in folder.glob("*"))
        mark_retained(folder, [*patterns, _IGNORE] if is_new else patterns, _HEADING if retains else _TRACES_HEADING)


def keep_file_out_of_git(path: Path, sources: Iterable[Path], *, has_traces: bool = False) -> None:
    keep_out_of_git(path.parent, [as_pattern(path.name)], sources, has_traces=has_traces)


def as_pattern(name: str) -> str:
    """One that git and fnmatch both read as just this name."""
    return re.sub(r"[\\\r\n]", "?", re.sub(r"[*?[]| $", r"[\g<0>]", name))


def mark_retained(folder: Path, patterns: Sequence[str], heading: str = _HEADING) -> None:
    """Adds them to the folder's .gitignore, and keeps what it has."""
    lines = _lines(folder / _IGNORE)
    if missing := [f"/{pattern}" for pattern in patterns if pattern not in _marked(lines, heading)]:
        if heading not in lines:
            lines += [*([""] if lines else []), heading]
        at = lines.index(heading) + 1
        write_file(folder / _IGNORE, os.fsencode("\n".join([*lines[:at], *missing, *lines[at:], ""])))


def is_retained(source: Path) -> bool:
    """`source` is a file, or a run's folder."""
    if source.is_dir():
        return _is_marked(source / CASES) or any(map(_is_marked, _case_files(source)))
    return _is_marked(source)


def _is_marked(file: Path) -> bool:
    file = Path(os.path.realpath(file))
    patterns = _marked(lines := _lines(file.with_name(_IGNORE)))
    # The first release of `build` wrote these rules with no heading, and `*` in reports/NAME.
    if "*.promoted.jsonl" in lines or any(DELETE_BY in line for line in _lines(file.with_name("eval.yaml"), 1000)):
        patterns += BUILD_FILES
    above = file.parent.parent
    is_in_reports = above.parent.name == "reports" and _lines(above / _IGNORE) == ["*"]
    return is_in_reports or any(fnmatchcase(file.name, pattern) for pattern in patterns)


def _case_files(run: Path) -> Iterator[Path]:
    """Where a run's cases came from."""
    try:
        home = (run.resolve() / read_manifest(run).eval_file).parent
        # One place stands for all those that differ only in their last number, since parsing each one is slow.
        places = {case.place.rstrip(digits): case.place for _, case in read_lines(run / CASES, CaseOrigin)}
    except InputError:  # whoever reads the run says what is wrong with it
        return
    yield from (home / name for name in {Place.parse(place).file for place in places.values()})


def _marked(lines: list[str], heading: str = _HEADING) -> list[str]:
    below = lines[lines.index(heading) + 1 :] if heading in lines else []
    return [line[1:] for line in takewhile(lambda line: line.startswith("/"), below)]


def _lines(path: Path, most_bytes: int = -1) -> list[str]:
    try:
        with path.open("rb") as file:
            return [os.fsdecode(line) for line in file.read(most_bytes).splitlines()]
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return []
