"""The ledger beside an eval: which cases each climb showed to a proposer, and which judged its candidates."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalrunner.climb.split import Past, case_hash, is_template
from evalrunner.records import Case
from evalrunner.store import FORMAT, read_json, write_json

InputHashes = dict[str, str]  # a hash of the input, by case id: a case is still known if either of the two changes


@dataclass(frozen=True)
class Entry:
    exposed: InputHashes = field(default_factory=dict)
    judged: InputHashes = field(default_factory=dict)
    looks: int = 0


@dataclass(frozen=True)
class Ledger:
    format: int = FORMAT
    climbs: dict[str, Entry] = field(default_factory=dict)

    def without(self, climb_id: str) -> "Ledger":
        return Ledger(climbs={key: entry for key, entry in self.climbs.items() if key != climb_id})

    def past(self, cases: Sequence[Case]) -> Past:
        entries = self.climbs.values()
        return Past(_among(cases, [e.exposed for e in entries]), _among(cases, [e.judged for e in entries]))

    def looks_at(self, cases: Sequence[Case]) -> int:
        return sum(entry.looks for entry in self.climbs.values() if _among(cases, [entry.judged]))


def ledger_path(eval_file: Path) -> Path:
    return eval_file.with_name(f"{eval_file.stem}.ledger.json")


def read_ledger(eval_file: Path) -> Ledger:
    path = ledger_path(eval_file)
    return read_json(path, Ledger) if path.exists() else Ledger()


def write_entry(eval_file: Path, climb_id: str, entry: Entry) -> None:
    """A climb has one entry, which only grows: resuming counts nothing twice, and forgets nothing."""
    climbs = read_ledger(eval_file).climbs
    old = climbs.get(climb_id, Entry())
    new = Entry(old.exposed | entry.exposed, old.judged | entry.judged, max(old.looks, entry.looks))
    if new != old:
        write_json(ledger_path(eval_file), Ledger(climbs=climbs | {climb_id: new}))


def input_hashes(cases: Iterable[Case]) -> InputHashes:
    return {case.id: case_hash(case) for case in cases}


def _among(cases: Sequence[Case], recorded: list[InputHashes]) -> frozenset[str]:
    if not any(recorded):
        return frozenset()
    now = input_hashes(cases)
    templates = {value for value, times in Counter(now.values()).items() if is_template(times, len(cases))}
    ids = {case_id for some in recorded for case_id in some}
    hashes = {value for some in recorded for value in some.values()} - templates
    return frozenset(case_id for case_id, value in now.items() if case_id in ids or value in hashes)
