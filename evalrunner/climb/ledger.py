"""The ledger beside an eval: which cases each climb showed to a proposer, and which judged its candidates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalrunner.climb.split import Past, case_text
from evalrunner.records import Case
from evalrunner.store import FORMAT, digest, read_json, write_json

Marks = dict[str, str]  # a hash of the input, by case id: a case is still known if either of the two changes


@dataclass(frozen=True)
class Entry:
    exposed: Marks = field(default_factory=dict)
    judged: Marks = field(default_factory=dict)
    looks: int = 0


@dataclass(frozen=True)
class Ledger:
    format: int = FORMAT
    climbs: dict[str, Entry] = field(default_factory=dict)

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


def marks(cases: Iterable[Case]) -> Marks:
    return {case.id: digest(case_text(case)) for case in cases}


def _among(cases: Sequence[Case], recorded: list[Marks]) -> frozenset[str]:
    ids, hashes = {key for some in recorded for key in some}, {value for some in recorded for value in some.values()}
    return (
        frozenset(key for key, value in marks(cases).items() if key in ids or value in hashes) if ids else frozenset()
    )
