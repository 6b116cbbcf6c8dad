"""Dividing the cases into train, test and a sealed final set.

The ledger beside an eval records which cases each climb showed to a proposer, and which judged its candidates.
Those cannot be held out again.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from evalrunner.cases import is_conversation, message_text, near_duplicate_groups, stratum, to_anthropic
from evalrunner.climb.decisions import looks_of, verdict_set_of
from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.guards import CaseTexts
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import History, Split
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Case, Json, as_text
from evalrunner.store import FORMAT, StoredRun, digest, read_json, write_json
from evalrunner.wording import count

SIDES = ("train", "test", "final")
SEALED_FROM = 200  # cases
FEWEST = 2  # on a side: an interval needs that many
_TRIAGE = "triage"  # the ledger's entry for `triage --show-held-out`

Group = list[Case]  # near-duplicates, which stay together


@dataclass(frozen=True)
class Past:
    """What earlier climbs did with these cases."""

    exposed: frozenset[str] = frozenset()  # a proposer has seen them, or would
    judged: frozenset[str] = frozenset()  # they were held out, but are no longer sealed


def split_cases(cases: Sequence[Case], spec: Json, past: Past, place: str = "") -> Split:
    """`spec` is hillclimb.yaml's `split`, and `place` is where it stands."""
    groups = _groups(cases)
    exposed = [group for group in groups if any(case.id in past.exposed for case in group)]
    side_of = _by_column(groups, spec, past, place) if "column" in spec else _at_random(groups, spec, past, place)
    train, test, final = ([case.id for case in cases if side_of.get(case.id) == side] for side in SIDES)
    seen = sum(map(len, exposed))
    if len(train) < FEWEST or len(test) < FEWEST:
        cause = f"{len(cases)} cases leave {len(train)} for train and {len(test)} for test, and each needs {FEWEST}"
        if seen:
            cause += f"; {seen} cannot be held out, since a proposer has seen them or a target or reference quotes them"
        elif len(groups) < len(cases):
            cause += f"; near-duplicates stay together, and these make {len(groups)} distinct groups"
        raise InputError(Problem(place, cause, "add new cases to the eval, or change `split`"))
    return Split(train, test, final, exposed=seen)


def case_hash(case: Case) -> str:
    """What makes it the same case under another id."""
    return digest([_text(case), _files(case)] if any(_files(case)) else _text(case))


def is_template(sharing: int, total: int) -> bool:
    """A text that most cases share is their template, and does not make them copies of each other."""
    return sharing > max(3, total / 2)


def sizes(total: int, spec: Json, place: str = "") -> tuple[int, int, int]:
    """Of train, test and final. Train or test, if it is not given, takes the rest."""
    given = {side: spec[side] for side in SIDES if side in spec}
    if words := [side for side, value in given.items() if isinstance(value, str)]:
        raise InputError(Problem(place, f"`{words[0]}` is a name, with no `column`", "give a share or a count"))
    given = given or ({"test": 0.3, "final": 0.25} if total >= SEALED_FROM else {})
    exact = {side: value * total if value < 1 else value for side, value in given.items()}
    if sum(exact.values()) > total + 1e-6:
        cause = f"the split asks for {sum(exact.values()):.0f} cases, and the eval has {total}"
        raise InputError(Problem(place, cause, "lower the shares or counts"))
    final = round(exact.get("final", 0))
    test = round(exact.get("test", total - final - exact.get("train", 0.6 * (total - final))))
    return min(round(exact.get("train", total)), total - test - final), test, final


def _text(case: Case) -> str:
    """Without a conversation's system message, which logged conversations have in common."""
    if is_conversation(case.input):
        said = "\n".join(message_text(message) for message in to_anthropic(case.input) if message["role"] != "system")
        return said.strip() or as_text(case.input)
    return as_text(case.input) or as_text(case.vars)


def _files(case: Case) -> tuple[Sequence[str], Json | None]:
    return case.attachments, case.workspace


def _groups(cases: Sequence[Case]) -> list[Group]:
    groups = []
    for group in _alike(cases, _text):
        groups += _alike(group, _own_part(group)) if is_template(len(group), len(cases)) else [group]
    return groups


def _alike(cases: Sequence[Case], text_of: Callable[[Case], str]) -> list[Group]:
    """The same words about another picture or repository make another case."""
    near = near_duplicate_groups([text_of(case) for case in cases])
    first_of = {index: indexes[0] for indexes in near for index in indexes}
    groups = defaultdict(list)
    for index, case in enumerate(cases):
        groups[first_of.get(index, index), as_text(_files(case)) if any(_files(case)) else ""].append(case)
    return [sorted(group, key=lambda case: case.id) for group in groups.values()]


def _own_part(group: Group) -> Callable[[Case], str]:
    """Gives what sets a case apart from the group's template: its rarer words, and its other fields."""
    uses = Counter(word for case in group for word in set(_text(case).split()))

    def own_part(case: Case) -> str:
        rare = (word for word in _text(case).split() if not is_template(uses[word], len(group)))
        return " ".join([*rare, digest([case.vars, case.turns, case.state])])

    return own_part


def _at_random(groups: list[Group], spec: Json, past: Past, place: str) -> dict[str, str]:
    train, test, final = sizes(sum(map(len, groups)), spec, place)
    seed = spec.get("seed", 0)
    lined_up = sorted(groups, key=lambda group: (digest([seed, stratum(group[0])]), digest([seed, group[0].id])))
    side_of: dict[str, str] = {}

    def deal(side: str, wanted: int, barred: frozenset[str]) -> int:
        free = [group for group in lined_up if not any(case.id in barred or case.id in side_of for case in group)]
        chosen = _evenly(free, wanted)
        side_of.update(dict.fromkeys(chosen, side))
        return len(chosen)

    if deal("final", final, past.exposed | past.judged) < max(FEWEST, final / 2):  # too few to give a verdict
        side_of.clear()
    deal("test", test + final - len(side_of), past.exposed)
    rest = [group for group in lined_up if group[0].id not in side_of]
    held_out_too_few = test + final - len(side_of)
    return side_of | dict.fromkeys(_evenly(rest, train + held_out_too_few), "train")


def _evenly(lined_up: list[Group], wanted: int) -> list[str]:
    """About `wanted` cases, in whole groups, spread evenly along the line: so each stratum gives its share."""
    total, passed = sum(map(len, lined_up)), 0
    chosen: list[str] = []
    left: list[Group] = []
    for group in lined_up:
        passed += len(group)
        if len(chosen) + len(group) <= min(wanted, passed * wanted / total + len(group) / 2):
            chosen += [case.id for case in group]
        else:
            left.append(group)
    singles = [group[0].id for group in reversed(left) if len(group) == 1]  # make up for a group that did not fit
    return chosen + singles[: wanted - len(chosen)]


def _by_column(groups: list[Group], spec: Json, past: Past, place: str) -> dict[str, str]:
    column, names = spec["column"], {str(spec.get(side, side)): side for side in SIDES}
    side_of: dict[str, str] = {}
    for group in groups:
        values = [as_text(case.vars.get(column)) for case in group]
        for case, value in zip(group, values, strict=True):
            if value not in names:
                cause = f'case "{case.id}" has "{value}" in the split\'s column "{column}"'
                fix = f"{did_you_mean(value, names)} (`train`, `test` and `final` under `split` can name other values)"
                raise InputError(Problem(case.place or place, cause, fix))
        # A group goes to the most open side that any of its cases is on.
        side = min((names[value] for value in values), key=SIDES.index)
        if any(case.id in past.exposed for case in group):
            side = "train"
        elif side == "final" and any(case.id in past.judged for case in group):
            side = "test"
        side_of |= dict.fromkeys((case.id for case in group), side)
    if list(side_of.values()).count("final") < FEWEST:
        return {case_id: "test" if side == "final" else side for case_id, side in side_of.items()}
    return side_of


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
        who = "a triage or another climb" if _TRIAGE in others.climbs else "another climb"
        cause = f"cannot resume, since {who} has meanwhile used {count(len(used), 'case')} that it holds out"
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


def held_out_in(run: StoredRun) -> set[str]:
    """The run's cases that a climb holds out, or that the next one could: once an eval is climbed, all but train."""
    ledger, held = read_ledger(run.eval_file), set()
    if run.is_in_a_climb:
        held = run.cases_by_id.keys() - ClimbFolder(run.folder.resolve().parent.parent).split().train
    elif ledger.climbs:
        held = set(run.cases_by_id)
    return held - ledger.past(run.cases).exposed


def awaits_a_climb(run: StoredRun) -> bool:
    """Whether there is a climb's file beside the eval, and no record yet of which cases it holds out."""
    is_split = run.is_in_a_climb or ledger_path(run.eval_file).exists()
    return not is_split and any(run.eval_file.parent.glob("hillclimb*.y*ml"))


def record_triage(run: StoredRun, case_ids: Iterable[str]) -> None:
    """For held-out cases that a triage is about to show to a model. No climb can hold them out after that."""
    if not run.eval_file.is_file():
        cause = f"the eval is not at {run.manifest.eval_file}, so its ledger cannot record the use of held-out cases"
        raise InputError(Problem(str(run.folder), cause, "drop --show-held-out"))
    write_entry(run.eval_file, _TRIAGE, LedgerEntry(input_hashes(run.cases_by_id[case_id] for case_id in case_ids)))


def _with_earlier_looks(plan: Plan, split: Split, ledger: Ledger) -> Split:
    looks = ledger.looks_at(plan.cases(verdict_set_of(plan.rules, split).cases))
    return replace(split, earlier_looks=max(split.earlier_looks, looks))
