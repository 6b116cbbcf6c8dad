"""What `calibrate` and `triage` found about a run. Each is kept in its folder, with a hash of its results."""

from typing import NamedTuple

from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.store.files import digest, encode_exactly, has_keys, read_json, write_json
from evalrunner.store.runs import StoredRun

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
