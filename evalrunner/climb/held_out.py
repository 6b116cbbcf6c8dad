"""Which cases a climb may hold out, given what proposers have seen and what other climbs have used."""

from dataclasses import replace

from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.ledger import Entry, Ledger, input_hashes, read_ledger, write_entry
from evalrunner.climb.pastes import CaseTexts
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import History, Split
from evalrunner.climb.split import split_cases
from evalrunner.climb.verdict import looks_of, verdict_set_of
from evalrunner.english import count
from evalrunner.errors import InputError, Problem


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
    """Write this climb's entry in the ledger, before the use: a kill can then only leave it too careful."""
    split = folder.split()
    verdict_set = verdict_set_of(plan.rules, split)
    looks = looks_of(history, verdict_set)
    judged = (verdict_set.cases if verdict_set.name == "all" else split.test) if looks else []
    if history.stop and history.kept:
        judged, looks = judged + split.final, looks + 1
    exposed = split.train if shows_train else []
    entry = Entry(input_hashes(plan.cases(exposed)), input_hashes(plan.cases(judged)), looks)
    write_entry(plan.evaluation.path, folder.manifest().id, entry)


def _with_earlier_looks(plan: Plan, split: Split, ledger: Ledger) -> Split:
    looks = ledger.looks_at(plan.cases(verdict_set_of(plan.rules, split).cases))
    return replace(split, earlier_looks=max(split.earlier_looks, looks))
