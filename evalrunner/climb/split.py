"""Dividing the cases into train, test and a sealed final set, and recording in the ledger what became of them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from evalrunner.cases import stratum
from evalrunner.climb.decisions import ENOUGH_SEALED, looks_of, verdict_set_of
from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.guards import CaseTexts
from evalrunner.climb.ledger import TRIAGE, Group, Ledger, LedgerEntry, LedgerPlace, groups_of
from evalrunner.climb.ledger import Past as Past
from evalrunner.climb.plan import Plan
from evalrunner.climb.proposers.about_app import app_text
from evalrunner.climb.records import Earlier, History, Split
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Case, Json, as_text
from evalrunner.store import StoredRun, digest
from evalrunner.wording import count

SIDES = ("train", "test", "final")
SEALED_FROM = 200  # cases
FEWEST = 2  # groups on a side: an interval needs that many


def split_cases(cases: Sequence[Case], spec: Json, past: Past, place: str = "") -> Split:
    """`spec` is hillclimb.yaml's `split`, and `place` is its position there."""
    groups = groups_of(cases, _group_column(cases, spec, place))
    side_of = _by_column(groups, spec, past, place) if "column" in spec else _at_random(groups, spec, past, place)
    return _checked(cases, groups, side_of, past, place)


def continued_split(cases: Sequence[Case], spec: Json, past: Past, earlier: Earlier, place: str = "") -> Split:
    """For `--from`: a case keeps its side, and a new one is sealed, unless its group is on a more open side."""
    groups = groups_of(cases, _group_column(cases, spec, place))
    left_out, known = set(earlier.left_out), {*earlier.train, *earlier.held_out, *past.judged}
    promoted = {case.id for case in cases if case.id not in known and _is_promoted(case)}
    past = Past(past.exposed.union(earlier.seen, promoted), past.judged.union(earlier.held_out))
    marked = _by_column(groups, spec, past, place) if "column" in spec else {}
    train = past.exposed.union(earlier.train, (case_id for case_id, side in marked.items() if side == "train"))
    side_of: dict[str, str] = {}
    for ids in ({case.id for case in group} for group in groups):
        if not ids <= left_out - known:
            side_of |= dict.fromkeys(ids, "train" if ids & train else "test" if ids & past.judged else "final")
    split = _checked(cases, groups, side_of, past, place)
    is_pooled = 0 < len(split.final) < min(len(split.test), ENOUGH_SEALED) and not earlier.has_sealed
    return replace(split, is_pooled=is_pooled, earlier_looks=earlier.looks if is_pooled or not split.final else 0)


def _is_promoted(case: Case) -> bool:
    """It was chosen because the app failed it, so any other version of the app would seem to gain on it."""
    return ".promoted.jsonl" in case.place or ("regression" in case.tags and str(case.reason).startswith("Failed in "))


def _group_column(cases: Sequence[Case], spec: Json, place: str) -> str | None:
    column: str | None = spec.get("group")
    if column and not any(as_text(case.vars.get(column)) for case in cases):
        fix = did_you_mean(column, sorted({name for case in cases for name in case.vars} - {column}))
        raise InputError(Problem(place, f'no case has a value in "{column}", the column that `group` names', fix))
    return column


def _checked(cases: Sequence[Case], groups: list[Group], side_of: dict[str, str], past: Past, place: str) -> Split:
    def groups_on(side: str) -> int:
        return sum(side_of.get(group[0].id) == side for group in groups)

    if groups_on("final") < FEWEST:
        side_of = {case_id: "test" if side == "final" else side for case_id, side in side_of.items()}
    train, test, final = ([case.id for case in cases if side_of.get(case.id) == side] for side in SIDES)
    seen = sum(len(group) for group in groups if any(case.id in past.exposed for case in group))
    if len(train) < FEWEST or groups_on("test") < FEWEST:
        cause = f"{len(cases)} cases leave {len(train)} for train and {len(test)} for test, and each needs {FEWEST}"
        if seen:
            cause += f"; {seen} cannot be held out, since a proposer has seen them or a target or reference quotes them"
        if len(groups) < len(cases):
            cause += f"; near-duplicates and groups stay together and count as one, and these make {len(groups)}"
        raise InputError(Problem(place, cause, "add new cases to the eval, or change `split`"))
    tied = [[case.id for case in group] for group in groups if len(group) > 1 and group[0].id in side_of]
    return Split(train, test, final, exposed=seen, groups=sorted(tied))


def sizes(total: int, spec: Json, place: str = "") -> tuple[int, int, int]:
    """Of train, test and final. Train or test, if it is not given, takes the rest."""
    given = {side: spec[side] for side in SIDES if side in spec}
    if words := [side for side, value in given.items() if isinstance(value, str)]:
        raise InputError(Problem(place, f"`{words[0]}` is a name, with no `column`", "give a share or a count"))
    if not given and total >= SEALED_FROM:  # a proposer gains more from further cases than the held-out sides do
        given = {"test": max(60, total / 4), "final": max(50, total / 5)}
    exact = {side: value * total if value < 1 else value for side, value in given.items()}
    if sum(exact.values()) > total + 1e-6:
        cause = f"the split asks for {sum(exact.values()):.0f} cases, and the eval has {total}"
        raise InputError(Problem(place, cause, "lower the shares or counts"))
    final = round(exact.get("final", 0))
    test = round(exact.get("test", total - final - exact.get("train", 0.6 * (total - final))))
    return min(round(exact.get("train", total)), total - test - final), test, final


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
    return side_of


def _ledger(plan: Plan) -> Ledger:
    return LedgerPlace.of(plan.evaluation).read(plan.evaluation.cases)


def new_split(plan: Plan, reachable: Iterable[str] = ()) -> Split:
    """A case that a target, a reference or the app's prompts or code quote reaches the proposer, so it is exposed.

    So do the cases in `reachable`, which the app can read.
    """
    cases, ledger, exposed = plan.evaluation.cases, _ledger(plan), set(reachable)
    if plan.targets.files:
        shown = "\n".join([*plan.targets.files.values(), app_text(plan), plan.reference_text()])
        exposed.update(CaseTexts(cases).inputs_in(shown))
    if carried := plan.rules.carried:
        exposed.update(CaseTexts(cases).inputs_in("\n".join(filter(None, carried.files.values()))))
    past = ledger.past()
    past = replace(past, exposed=past.exposed | exposed)
    spec, place, earlier = plan.document.data["split"], plan.document.place("split"), plan.rules.earlier
    split = continued_split(cases, spec, past, earlier, place) if earlier else split_cases(cases, spec, past, place)
    return _with_earlier_looks(plan, split, ledger)


def resumed_split(plan: Plan, folder: ClimbFolder) -> Split:
    """Other climbs may have used its held-out cases while it was stopped."""
    split, others = folder.split(), _ledger(plan).without(folder.manifest().id)
    if folder.history().stop:  # the winner is chosen, so nothing that they learnt can reach it
        return split
    past = others.past()
    if used := past.exposed.intersection(split.test + split.final) | past.judged.intersection(split.final):
        by_triage = any(name.startswith(TRIAGE) and use.exposed & used for name, use in others.uses.items())
        who = "a triage or another climb" if by_triage else "another climb"
        cause = f"cannot resume, since {who} has meanwhile used {count(len(used), 'case')} that it holds out"
        raise InputError(Problem(str(folder.path), cause, "start a new climb with another --out"))
    return _with_earlier_looks(plan, split, others)


def record_use(plan: Plan, folder: ClimbFolder, history: History, *, shows_train: bool = False) -> None:
    """Writes this climb's ledger entry before the cases are used, so a kill cannot leave a use unrecorded."""
    split = folder.split()
    verdict_set = verdict_set_of(plan.rules, split)
    looks = looks_of(history, verdict_set)
    judged = (verdict_set.cases if verdict_set.name == "all" else split.test) if looks else []
    chain = None
    if history.stop and history.kept:
        judged, looks, chain = judged + split.final, looks + 1, _chain(plan, folder)
    exposed = split.train if shows_train else []
    entry = LedgerEntry.of(plan.cases(exposed), plan.cases(judged), looks)
    LedgerPlace.of(plan.evaluation).write(folder.manifest().id, replace(entry, verdict_in=chain))


def earlier_verdicts(plan: Plan, folder: ClimbFolder) -> int:
    """Of the other climbs in its chain. The ledger also knows those that went on from the same climb as this one."""
    chain, others = _chain(plan, folder), _ledger(plan).without(folder.manifest().id)
    recorded = {name for name, use in others.uses.items() if use.verdict_in == chain}
    return len(recorded.union(plan.rules.earlier.verdicts if plan.rules.earlier else ()))


def _chain(plan: Plan, folder: ClimbFolder) -> str:
    return plan.rules.earlier.chain if plan.rules.earlier else folder.manifest().id


def held_out_in(run: StoredRun) -> set[str]:
    """The run's cases that a climb holds out, or that the next one could: once an eval is climbed, all but train."""
    ledger = LedgerPlace.of_run(run).read(run.cases)
    past = ledger.past()
    held = set(past.judged)
    if run.is_in_a_climb:
        held = run.cases_by_id.keys() - ClimbFolder(run.folder.resolve().parent.parent).split().train
    elif _is_climbed(ledger):
        held = set(run.cases_by_id)
    return held - past.exposed


def awaits_a_climb(run: StoredRun) -> bool:
    """Whether there is a climb's file beside the eval, and no record yet of which cases it holds out."""
    is_split = run.is_in_a_climb or _is_climbed(LedgerPlace.of_run(run).read(run.cases))
    return not is_split and any(run.eval_file.parent.glob("hillclimb*.y*ml"))


def _is_climbed(ledger: Ledger) -> bool:
    return any(use.is_own for use in ledger.uses.values())


def _with_earlier_looks(plan: Plan, split: Split, ledger: Ledger) -> Split:
    looks = ledger.looks_at(verdict_set_of(plan.rules, split).cases)
    return replace(split, earlier_looks=max(split.earlier_looks, looks))
