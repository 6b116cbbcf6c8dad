"""Which cases a climb may hold out.

The ledger beside an eval records which cases each climb showed to a proposer, and which judged its candidates.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from evalrunner.climb.decisions import looks_of, verdict_set_of
from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.guards import CaseTexts
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import History, Split
from evalrunner.climb.split import Past, case_hash, is_template, split_cases
from evalrunner.errors import InputError, Problem
from evalrunner.records import Case
from evalrunner.store import FORMAT, read_json, write_json
from evalrunner.wording import count

InputHashes = dict[str, str]  # a hash of the input, by case id: a case is still known if either of the two changes


@dataclass(frozen=True)
class LedgerEntry:
    exposed: InputHashes = field(default_factory=dict)
    judged: InputHashes = field(default_factory=dict)
    looks: int = 0


@dataclass(frozen=True)
class Ledger:
    format: int = FORMAT
    climbs: dict[str, LedgerEntry] = field(default_factory=dict)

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


def write_entry(eval_file: Path, climb_id: str, entry: LedgerEntry) -> None:
    """A climb has one entry, which only grows: resuming counts nothing twice, and forgets nothing."""
    climbs = read_ledger(eval_file).climbs
    old = climbs.get(climb_id, LedgerEntry())
    new = LedgerEntry(old.exposed | entry.exposed, old.judged | entry.judged, max(old.looks, entry.looks))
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


def new_split(plan: Plan) -> Split:
    """A case that a target, a reference or the app's prompts quote will reach the proposer, so it counts as exposed."""
    cases, ledger = plan.evaluation.cases, read_ledger(plan.evaluation.path)
    past = ledger.past(cases)
    if plan.proposer:
        prompts = (plan.variant.app.get(key) or "" for key in ("system", "prompt"))
        shown = "\n".join([*plan.targets.files.values(), *prompts, plan.reference_text()])
        past = replace(past, exposed=past.exposed.union(CaseTexts(cases).inputs_in(shown)))
    split = split_cases(cases, plan.document.data["split"], past, plan.document.place("split"))
    return _with_earlier_looks(plan, split, ledger)


def resumed_split(plan: Plan, folder: ClimbFolder) -> Split:
    """Other climbs may have used its held-out cases while it was stopped."""
    split, others = folder.split(), read_ledger(plan.evaluation.path).without(folder.manifest().id)
    if folder.history().stop:  # the winner is chosen, so nothing that they learnt can reach it
        return split
    past = others.past(plan.evaluation.cases)
    if used := past.exposed.intersection(split.test + split.final) | past.judged.intersection(split.final):
        cause = f"cannot resume, since another climb has meanwhile used {count(len(used), 'case')} that it holds out"
        raise InputError(Problem(str(folder.path), cause, "start a new climb with another --out"))
    return _with_earlier_looks(plan, split, others)


def record_use(plan: Plan, folder: ClimbFolder, history: History, *, shows_train: bool = False) -> None:
    """Writes this climb's ledger entry before the cases are used, so a kill cannot leave a use unrecorded."""
    split = folder.split()
    verdict_set = verdict_set_of(plan.rules, split)
    looks = looks_of(history, verdict_set)
    judged = (verdict_set.cases if verdict_set.name == "all" else split.test) if looks else []
    if history.stop and history.kept:
        judged, looks = judged + split.final, looks + 1
    exposed = split.train if shows_train else []
    entry = LedgerEntry(input_hashes(plan.cases(exposed)), input_hashes(plan.cases(judged)), looks)
    write_entry(plan.evaluation.path, folder.manifest().id, entry)


def _with_earlier_looks(plan: Plan, split: Split, ledger: Ledger) -> Split:
    looks = ledger.looks_at(plan.cases(verdict_set_of(plan.rules, split).cases))
    return replace(split, earlier_looks=max(split.earlier_looks, looks))
