"""Reads the folder of a run, a suite or a finished climb, and keeps what `calibrate` and `triage` found there."""

import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from sys import intern
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec

from evalrunner.errors import InputError, Problem, as_argument
from evalrunner.records import Case, Grade, Json, Key, Transcript, Trial, Variant, key_of
from evalrunner.schema_files import schema
from evalrunner.settings import Settings
from evalrunner.store.checks import check_row, check_specs
from evalrunner.store.files import digest, encode_exactly, has_keys, read_json, reading, write_json
from evalrunner.store.journal import read_lines
from evalrunner.wording import listed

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


T = TypeVar("T")

FORMAT = 1
StopKind = Literal["budget", "interrupt", "error"]
MANIFEST, CASES, TRANSCRIPTS, RESULTS = "run.json", "cases.jsonl", "transcripts.jsonl", "results.jsonl"
_SHORT_LINE = 256  # bytes. Transcripts are read out of order, so reading further ahead is wasted
_SHARED_VALUES = 10_000  # the different ones that are kept at hand, for later rows to share
_REPEATED_IN_TRIALS = ("variant", "model", "stop_reason", "score", "judge_cost_usd", "user_cost_usd")


@dataclass(frozen=True, kw_only=True)
class Against:
    """The git ref that a run is compared with. The fields are described in run.schema.json."""

    ref: str
    commit: str
    run: str | None = None
    variants: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problem: str | None = None
    is_required: bool = True
    charged_before: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """run.json: what was run."""

    format: int = FORMAT
    name: str
    created_at: str  # ISO 8601, UTC
    eval_file: str  # from the run's folder
    eval_version: str
    config: Json  # `settings` as stored, without the values of `env`
    variants: Annotated[list[Variant], msgspec.Meta(min_length=1)]
    repeats: Annotated[int, msgspec.Meta(ge=1, le=100_000)]
    total_cases: int  # in the eval; cases.jsonl may hold a selection
    selection: Json = field(default_factory=dict)  # the options that chose them
    overrides: Json | None = None  # the settings that options replaced; None in runs that did not record them
    case_hashes: dict[str, str] = field(default_factory=dict)  # by id, for the whole eval
    grader_hashes: dict[str, str] = field(default_factory=dict)
    app_hashes: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    git_commit: str | None = None
    allowed_changes: list[str] = field(default_factory=list)  # what --allow-changes let through
    reused_from: str | None = None  # from the run's folder, like the next
    regraded_from: str | None = None
    reviewed: int | None = None  # how many of its cases a person had approved; None if that is unknown
    retried_crashed: int = 0  # crashed trials that --retry-crashed ran again, which may raise the score
    cases_in_app_files: dict[str, list[str]] = field(default_factory=dict)  # ids, by the file that has their input
    against: Against | None = None
    stopped: str | None = None  # why the last attempt ended early
    stop_kind: StopKind | None = None  # older runs have only `stopped`

    @cached_property
    def settings(self) -> Settings:
        return Settings.of(self.config)


def repeats_of(case: Case, repeats: int) -> int:
    """A recorded case has as many repeats as it has rows."""
    return len(case.recordings) or repeats


class _Head(msgspec.Struct):
    variant: str
    case_id: str
    repeat: int


class CaseOrigin(msgspec.Struct):
    """Only the id and the place of a stored case."""

    id: str
    place: str = ""


class Answer(msgspec.Struct):
    """Only the output of a transcript, which is much quicker to read than all of it."""

    output: Any = None


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    manifest: Manifest
    cases: list[Case]
    trials: dict[Key, Trial]  # a planned trial that has not finished is absent

    @cached_property
    def _lines(self) -> tuple[dict[Key, int | None], Sequence[int]]:
        """The number of each trial's last line in transcripts.jsonl, and the offset of each line."""
        numbers: dict[Key, int | None] = dict.fromkeys(self.trials)  # which shares their keys, to save memory
        offsets = array("Q")
        for offset, row in read_lines(self.folder / TRANSCRIPTS, _Head):
            numbers[row.variant, row.case_id, row.repeat] = len(offsets)
            offsets.append(offset)
        return numbers, offsets

    @cached_property
    def cases_by_id(self) -> dict[str, Case]:
        return {case.id: case for case in self.cases}

    @cached_property
    def variants_by_id(self) -> dict[str, Variant]:
        return {variant.id: variant for variant in self.manifest.variants}

    @property
    def eval_file(self) -> Path:
        """It may be missing, if the run was copied from another machine."""
        return self.folder / self.manifest.eval_file

    @property
    def is_in_a_climb(self) -> bool:
        return (self.folder.resolve().parent.parent / "climb.json").exists()

    def trials_of(self, variant: str, case: Case) -> list[Trial | None]:
        """One entry for each planned repeat."""
        if (repeats := repeats_of(case, self.manifest.repeats)) == 1:  # as is usual, and a report asks often
            return [self.trials.get((variant, case.id, 0))]
        return [self.trials.get((variant, case.id, n)) for n in range(repeats)]

    @contextmanager
    def transcript_reader(self, kind: type[T]) -> Iterator[Callable[[Key], T | None]]:
        """Gives a function that reads one trial's transcript as a `kind`, or returns None if it has none."""
        if not (self.folder / TRANSCRIPTS).exists():
            yield lambda key: None
            return

        def read(key: Key) -> T | None:
            if (n := numbers.get(key)) is None:
                return None
            file.seek(offsets[n])
            line = file.read(offsets[n + 1] - offsets[n]) if n + 1 < len(offsets) else file.readline()
            try:
                return check_row(decoder.decode(line))
            except (ValueError, RecursionError) as error:
                raise InputError(Problem(file.name, f"the transcript of {key} is damaged: {error}")) from error

        (numbers, offsets), decoder = self._lines, msgspec.json.Decoder(kind)
        with reading(self.folder / TRANSCRIPTS):
            file = (self.folder / TRANSCRIPTS).open("rb", buffering=_SHORT_LINE)
        with file:
            yield read

    def transcripts(self, keys: Iterable[Key] | None = None) -> Iterator[Transcript]:
        """The transcripts of `keys` (default: all) that exist, in that order, read one at a time."""
        if numbers := self._lines[0]:
            with self.transcript_reader(Transcript) as read:
                yield from filter(None, map(read, numbers if keys is None else keys))


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file() and is_suite(folder):
        fix = f"name one of the runs in it: {listed(read_suite(folder).runs)}"
        raise InputError(Problem(str(folder), "this is a suite, not one run", fix))
    if not path.is_file():
        inside = max((found.parent for found in folder.glob(f"*/{MANIFEST}")), key=os.path.getmtime, default=None)
        fix = "name a run's own folder" + (f", such as {as_argument(inside)}" if inside else "")
        raise InputError(Problem(str(folder), f"this is not a run: it has no {MANIFEST}", fix))
    if (found := read_json(path, dict).get("format")) != FORMAT:
        cause = f"it has format {found}, and this evalrunner reads format {FORMAT}"
        raise InputError(Problem(str(path), cause, "upgrade evalrunner"))
    manifest = read_json(path, Manifest)
    try:
        check_specs(manifest.settings)
    except ValueError as error:
        raise InputError(Problem(str(path), f"its config is damaged: {error}")) from error
    return manifest


@lru_cache(_SHARED_VALUES, typed=True)
def one_copy(value: Any) -> Any:
    """An equal value that is in memory already, or else this one. A large run repeats a few values many times."""
    return value


def _compact(row: Case | Trial, lists: Iterable[str], repeated: Iterable[str] = ()) -> None:
    """For a row that was just decoded. Its empty lists and repeated values would take a third of its memory."""
    for name in lists:
        if not getattr(row, name):
            object.__setattr__(row, name, ())
    for name in repeated:
        object.__setattr__(row, name, one_copy(getattr(row, name)))


def read_trials(folder: Path) -> dict[Key, Trial]:
    """The last result of each trial, in the order in which they first ended. Equal grades share their memory."""
    trials, grades_in = {}, lru_cache(_SHARED_VALUES)(msgspec.json.Decoder(Sequence[Grade]).decode)
    for _, trial in read_lines(folder / RESULTS, Trial):
        trial.case_id, trial.grades = intern(trial.case_id), grades_in(msgspec.json.encode(trial.grades))
        _compact(trial, ("second_grades", "shares"), _REPEATED_IN_TRIALS)
        trials[key_of(trial)] = trial
    return trials


def _read_cases(folder: Path, known: Mapping[str, Case]) -> Iterator[Case]:
    """Those that are `known` are not held twice. They are compared as JSON, since 1 equals True in Python."""
    for _, case in read_lines(folder / CASES, Case):
        if (same := known.get(case.id)) and msgspec.json.encode(same) == msgspec.json.encode(case):
            yield same
        else:
            intern(case.id)  # for its trials to share
            _compact(case, ("tags", "graders", "rubric", "turns", "attachments", "recordings"))
            yield case


def open_run(folder: Path, beside: StoredRun | None = None) -> StoredRun:
    """It shares the memory of the cases that it has in common with `beside`."""
    manifest = read_manifest(folder)
    if beside and beside.manifest.case_hashes == manifest.case_hashes:
        manifest = replace(manifest, case_hashes=beside.manifest.case_hashes)
    cases = list(_read_cases(folder, beside.cases_by_id if beside else {}))
    trials = read_trials(folder)
    if cause := _mismatch(manifest, cases, trials):
        raise InputError(Problem(str(folder), f"this run is damaged: {cause}", "restore the file, or resume the run"))
    return StoredRun(folder, manifest, cases, trials)


def _mismatch(manifest: Manifest, cases: list[Case], trials: Iterable[Key]) -> str | None:
    """If a case or a variant were missing, its failures would silently vanish from the score."""
    ids, variants = {case.id for case in cases}, {variant.id for variant in manifest.variants}
    if not cases or len(ids) < len(cases):
        return f"{CASES} has a case twice" if cases else f"{CASES} is missing or empty"
    for variant, case_id, _ in trials:
        if case_id not in ids:
            return f'{CASES} lacks the case "{case_id}", which has a result'
        if variant not in variants:
            return f'{MANIFEST} lacks the variant "{variant}", which has a result'
    return None


def read_climb_summary(folder: Path) -> Json:
    from jsonschema import Draft202012Validator

    path = folder / "summary.json"
    if not path.exists():
        raise InputError(Problem(str(folder), "this climb has not finished", "resume it with hillclimb --out"))
    summary = read_json(path, dict)
    for error in Draft202012Validator(schema("climb") | {"$ref": "#/$defs/summary"}).iter_errors(summary):
        raise InputError(Problem(str(path), f"it is damaged at {error.json_path}: {error.message[:200]}"))
    return summary


TRIAGE_CALLS = "triage.calls.jsonl"  # apart from the run's own, whose budget and cost they are no part of


def _results_hash(run: StoredRun) -> str:
    trials = ((key, run.trials[key]) for key in sorted(run.trials))
    return digest(encode_exactly([(key, t.status, t.score, [g.passed for g in t.grades]) for key, t in trials]))


class Findings(NamedTuple):
    name: str
    keys: set[str]  # these tell our file from a user's of the same name

    @property
    def file(self) -> str:
        return f"{self.name}.json"

    def check(self, run: StoredRun) -> None:
        if (path := run.folder / self.file).exists() and not has_keys(path, self.keys):
            raise InputError(Problem(str(path), f"a file is already here that is not a {self.name}", "move that file"))

    def write(self, run: StoredRun, found: Json) -> None:
        write_json(run.folder / self.file, found | {"results_hash": _results_hash(run)})

    def read(self, run: StoredRun) -> Json | None:
        """With `is_stale`: whether the run's results have changed since. One with no hash cannot tell, and is None."""
        if not has_keys(path := run.folder / self.file, self.keys | {"results_hash"}):
            return None
        found = read_json(path, dict)
        return found | {"is_stale": found["results_hash"] != _results_hash(run)}


CALIBRATION = Findings("calibration", {"format", "verdict", "disagreements"})
TRIAGE = Findings("triage", {"format", "failures", "causes"})
