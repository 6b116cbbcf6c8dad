"""`hillclimb --from`: what a climb takes over from an earlier one, fitted to today's files and cases."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from evalrunner.climb.belief import CURE
from evalrunner.climb.folder import ClimbFolder, describe
from evalrunner.climb.guards import CaseTexts, Guards
from evalrunner.climb.ledger import Known, LedgerEntry, case_hash, groups_of
from evalrunner.climb.patches import as_patch, between
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Candidate, Earlier, Files, History
from evalrunner.climb.settings import current_value
from evalrunner.errors import InputError, Problem
from evalrunner.project import app_changes, merged_text
from evalrunner.records import Case, Json
from evalrunner.store import digest, locked, open_run, read_climb_summary, read_manifest
from evalrunner.store.files import relative
from evalrunner.wording import count

_START_OVER = "or start a new climb without --from"


def going_on(plan: Plan, folder: ClimbFolder, source: Path | None, rounds: int | None) -> Plan:
    """The plan with what the options ask for. A climb that goes on from another remembers them."""
    if folder.is_begun:
        earlier = folder.earlier()
        rounds = earlier.rounds_asked if earlier and rounds is None else rounds
        if source and (not earlier or earlier.id != _climb_in(source).manifest().id):
            cause = f"this folder holds a climb that did not go on from {source}"
            raise InputError(Problem(str(folder.path), cause, "choose another --out"))
    else:
        earlier = replace(_read(plan, _climb_in(source), folder), rounds_asked=rounds) if source else None
        if source and rounds == 0:
            _refuse_the_same_verdict(plan, ClimbFolder(source))
    carried = earlier.best if earlier else None
    if rounds is not None and rounds < 0:
        raise InputError(Problem("--rounds", f"{rounds} is less than 0", "give 0 or more"))
    if rounds == 0 and (not carried or (earlier and earlier.missed_a_floor)):
        raise InputError(Problem("--rounds 0", *_why_no_verdict(earlier)))
    rules = replace(
        plan.rules,
        rounds=(plan.rules.rounds if rounds is None else rounds) + bool(carried),  # which takes round 1
        has_proposer=plan.rules.has_proposer and rounds != 0,
        earlier=earlier,
    )
    return replace(plan, rules=rules)


def _refuse_the_same_verdict(plan: Plan, source: ClimbFolder) -> None:
    """It would settle nothing, and would raise the bar for the verdict on the new cases."""
    summary = read_climb_summary(source.path) if source.is_finished else {}
    is_open = summary.get("verdict_reason") == "too_few_cases" and not summary["gain"].get("errors")
    if is_open and _is_unchanged(plan, source):
        more = f"about {count(wanted, 'new case')}" if (wanted := summary.get("cases_to_add")) else "new cases"
        cause = "these same cases were too few for the earlier verdict, and nothing has changed since"
        raise InputError(Problem("--rounds 0", cause, f"add {more} to {plan.evaluation.path.name} first"))


def _why_no_verdict(earlier: Earlier | None) -> tuple[str, str]:
    if not earlier:
        return "there is no candidate to give a verdict on", "name an earlier climb with --from"
    if earlier.missed_a_floor:
        return "that candidate missed a guardrail in its verdict, and nothing has changed since", "allow some rounds"
    if earlier.is_in_files:
        fix = "undo it first, with `git apply -R` on that climb's best.patch; or allow some rounds"
        return "the earlier climb's change is in your files already, so the baseline is that candidate", fix
    return "the earlier climb kept no candidate to give a verdict on", "allow some rounds"


def _climb_in(path: Path) -> ClimbFolder:
    if not (source := ClimbFolder(path)).is_begun:
        fix = "name the folder of an earlier climb, which holds climb.json and runs/"
        raise InputError(Problem(str(path), "--from needs a climb that has started, and this folder has none", fix))
    return source


def _read(plan: Plan, source: ClimbFolder, folder: ClimbFolder) -> Earlier:
    if source.is_finished:
        history, summary = source.history(), read_climb_summary(source.path)
    else:
        with locked(source.path):  # it must not be running
            history, summary = source.history(), {}
    manifest, split, before = source.manifest(), source.split(), source.earlier()
    baseline = source.exact("baseline", dict[str, str])
    old = history.kept[-1].candidate if history.kept else None
    best = old and replace(
        _with_settings(plan, source, old), files=_files(plan, source, baseline, old.files, summary), round=1
    )
    is_in_files = best == plan.rules.start
    chain, verdicts = (before.chain, before.verdicts) if before else (manifest.id, [])
    verdicts = verdicts + [manifest.id] * bool(history.stop and history.kept)
    if is_in_files and summary.get("verdict") == "merge":  # what follows is a new question, about a new baseline
        chain, verdicts = f"after-{manifest.id}", []
    was_read = bool(source.proposer_costs() or split.exposed)
    ran = open_run(source.run_of(Candidate()))
    train = [ran.cases_by_id[case_id] for case_id in split.train]
    held_out = [ran.cases_by_id[case_id] for case_id in split.test]
    if (verdict_run := source.run_of(Candidate(), fresh=True)) in source.runs():
        held_out += [case for case in open_run(verdict_run).cases if case.id not in ran.cases_by_id]
    known = Known(plan.evaluation.cases)
    entry = LedgerEntry.of(train, held_out)
    train_now, held_out_now = (known.find(entry, side, by_id=True) for side in (entry.exposed, entry.judged))
    gone = _gone(plan, [*(before.gone if before else ()), *(train if was_read else ())])
    return Earlier(
        id=manifest.id,
        path=relative(source.path, folder.path),
        chain=chain,
        verdicts=verdicts,
        best=None if is_in_files else best,
        missed_a_floor=_missed_a_floor(summary) and _is_unchanged(plan, source),
        is_in_files=is_in_files,
        rounds=[*(before.rounds if before else ()), *_rounds(history, baseline)],
        was_unsandboxed=(was_read and manifest.plan_hashes.get("`proposer.sandbox`") == digest("none"))
        or bool(before and before.was_unsandboxed),
        train=sorted(train_now),
        seen=sorted((train_now if was_read else set()) | _related_to(gone, plan)),
        gone=gone,
        held_out=sorted(held_out_now),
        left_out=sorted(ran.manifest.case_hashes.keys() - {*split.train, *split.test, *split.final}),
        has_sealed=bool(split.final) and verdict_run not in source.runs(),
        looks=split.earlier_looks + sum(entry.test is not None for entry in history.rounds),
    )


def _missed_a_floor(summary: Json) -> bool:
    """A verdict that a cache answered says nothing of the candidate, and no file need change to turn the cache off."""
    return summary.get("verdict_reason") == "guardrail" and CURE not in summary["headline"]


def _is_unchanged(plan: Plan, source: ClimbFolder) -> bool:
    then, now = source.manifest(), describe(plan, source.path)
    changed = app_changes(then.app_hashes, now.app_hashes, plan.evaluation.folder, is_older=False)
    return then.plan_hashes == now.plan_hashes and not changed


def _gone(plan: Plan, seen: list[Case]) -> list[Case]:
    """Those that were deleted or edited since. A new case may still be a near copy of one."""
    present = set(map(case_hash, plan.evaluation.cases))
    return [case for case in seen if case_hash(case) not in present]


def _related_to(gone: list[Case], plan: Plan) -> set[str]:
    cases, column = plan.evaluation.cases, plan.document.data["split"].get("group")
    old = {case.id for case in gone}
    groups = [{case.id for case in group} for group in groups_of([*cases, *gone], column)] if gone else []
    return {case_id for group in groups if group & old for case_id in group} & {case.id for case in cases}


def _files(plan: Plan, source: ClimbFolder, baseline: dict[str, str], changes: Files, summary: Json) -> Files:
    """The earlier changes, on top of whatever has been done to the targets since."""
    files: Files = {}
    for name, new in changes.items():
        was, now = baseline.get(name), plan.targets.files.get(name)
        if new is None and now is None:
            continue
        if not plan.targets.allows(name):
            cause = f"the earlier climb changed {name}, which is not a target now"
            raise InputError(Problem(plan.document.place("targets"), cause, f"make it a target again, {_START_OVER}"))
        if now not in (was, new):
            merged = merged_text(was, now, new) if was is not None and now is not None and new is not None else None
            if merged is None and not summary.get("applied"):
                cause = f"you have edited {name} since this climb, and its change does not fit on top of your edits"
                raise InputError(Problem(str(source.path), cause, f"undo those edits, {_START_OVER}"))
            new = now if merged is None else merged  # a change that was written and then edited is yours now
        if new != now:
            files[name] = new
    guards = Guards(plan.targets, CaseTexts([]), plan.document.data["guardrails"].get("size"))
    if objection := files and guards.objection(files):
        cause = f"its best candidate would be rejected today, since {objection}"
        raise InputError(Problem(str(source.path), cause, f"allow that in {plan.path.name}, {_START_OVER}"))
    return files


def _with_settings(plan: Plan, source: ClimbFolder, best: Candidate) -> Candidate:
    """Today's baseline, with each setting that the earlier climb changed."""
    was, start, space = read_manifest(source.run_of(Candidate())).variants[0], plan.rules.start, plan.rules.space
    model = start.model if best.model == was.model else best.model
    effort = start.effort if (best.model, best.effort) == (was.model, was.effort) else best.effort
    changed = {name: value for name, value in best.params.items() if value != current_value(was.app, name)}
    dropped = [
        f"`{name}`"
        for name, value in changed.items()
        if value not in space.params.get(name, ()) and value != current_value(plan.variant.app, name)
    ]
    if (model, effort) != (start.model, start.effort) and effort not in space.efforts.get(model, ()):
        dropped.append("the model or the effort")
    if dropped:
        cause = f"the earlier climb set {dropped[0]} to a value that the targets no longer offer"
        raise InputError(Problem(plan.document.place("targets"), cause, f"offer it again, {_START_OVER}"))
    params = {name: changed.get(name, value) for name, value in start.params.items()}
    return Candidate(model=model, effort=effort, params=params)


def _rounds(history: History, baseline: dict[str, str]) -> Iterator[Json]:
    """As a proposer may see them: with nothing about held-out cases."""

    def texts(candidate: Candidate) -> dict[str, str]:
        return {name: text for name, text in (baseline | candidate.files).items() if text is not None}

    for entry, parent in history.with_parents(Candidate()):
        if entry.kind != "earlier":
            yield {
                "round": entry.round,
                "earlier": True,
                "decision": entry.decision,
                "reason": entry.feedback,
                "rationale": entry.rationale,
                "train_gain": entry.train_gain,
                "diff": as_patch(between(texts(parent), texts(entry.candidate))),
            }
