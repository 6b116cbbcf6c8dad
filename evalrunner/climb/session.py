"""A climb from start to finish: check, copy, run the baseline, loop, report and merge."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from evalrunner.climb.baseline import about_baseline, foreseen, refuse_shared_writes, run_baseline
from evalrunner.climb.earlier import going_on
from evalrunner.climb.evaluator import ProjectEvaluator, Runs
from evalrunner.climb.folder import ClimbFolder, describe, freeze_references, reference_hashes, with_frozen_references
from evalrunner.climb.loop import climb
from evalrunner.climb.patches import Changes, apply, changes_of, patch_from_top, rebased
from evalrunner.climb.plan import Plan, load_plan
from evalrunner.climb.preflight import forecast, hidden_paths, preflight
from evalrunner.climb.proposers import Proposer
from evalrunner.climb.proposers.command import CommandProposer
from evalrunner.climb.proposers.model import ModelProposer
from evalrunner.climb.records import Split
from evalrunner.climb.scratch import Scratch, cases_in_reach, import_environment
from evalrunner.climb.split import earlier_verdicts, new_split, resumed_split
from evalrunner.climb.summary import places, read_summary, summarise_climb, with_state_of_files
from evalrunner.climb.targets import is_code
from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.event_loop import run_to_end
from evalrunner.llm import Endpoint, Gateway, open_meter
from evalrunner.process.sandbox import scratch_folder
from evalrunner.project import real
from evalrunner.records import Json
from evalrunner.report.climb import write_climb_report
from evalrunner.report.pages import check_page
from evalrunner.running import Listener, Options, check_runnable
from evalrunner.store import locked, write_file, write_json
from evalrunner.store.calls import charged_in, read_calls
from evalrunner.store.retention import CLIMB_FILES, keep_out_of_git
from evalrunner.wording import count, listed


@dataclass(frozen=True)
class _Ready:
    scratch: Scratch
    baseline: Eval
    llm: Gateway
    options: Options


def check_climb(path: Path) -> list[str]:
    """Raises InputError with what would stop the climb, and else says what its budget allows. It calls no model."""
    plan = load_plan(path)
    split = _new_split(plan, in_reach := cases_in_reach(plan))

    async def check() -> list[str]:
        async with _prepared(plan, split, hidden_paths(plan)) as ready:
            try:
                missing = await check_runnable(ready.baseline, ready.options)
            except InputError as error:
                raise ready.scratch.copy.error_in_users_terms(error) from error
            try:
                _check_proposers_credentials(plan, ready.llm)
            except InputError as error:
                missing += error.problems
            stops = [f"warning: hillclimb would stop here: {problem}" for problem in dict.fromkeys(missing)]
            costs = forecast(plan, split, ready.baseline)
            return [*stops, *costs, *foreseen(plan, split), *ready.scratch.about_caches()]

    warnings = [f"warning: {warning}" for warning in plan.evaluation.warnings]
    warnings += [f"warning: {_about_reach(in_reach)}"] if in_reach else []
    if (code := _code_target(plan)) and plan.approve == "code":
        warnings.append(f"{code} is code, so hillclimb needs a terminal to approve its patches, or --no-approve")
    return warnings + run_to_end(check())


def run_climb(
    plan: Plan,
    out: Path,
    listener: Listener,
    *,
    apply_anyway: bool = False,
    allow_changes: bool = False,
    ray: str | None = None,
    source: Path | None = None,
    rounds: int | None = None,
) -> Json:
    """Start, resume or finish the climb in `out`. Returns its summary. `source` is the climb to go on from."""
    folder = ClimbFolder(out)
    folder.refuse_foreign(plan)
    check_page(out / "index.html", "climb.html")
    plan = going_on(plan, folder, source, rounds)
    plan = with_frozen_references(plan, folder) if folder.is_begun else plan
    if not folder.is_finished:
        run_to_end(_climb(plan, folder, listener, allow_changes, ray))
    else:
        folder.resume(describe(plan, out), plan.evaluation.folder, allow_changes=allow_changes)
        listener.say(f"the climb in {out} is finished already")
    with locked(out):
        keep_out_of_git(folder.path, CLIMB_FILES, plan.evaluation.case_files, has_traces=plan.evaluation.has_traces)
        return _finish(plan, folder, apply_anyway)


def _about_reach(in_reach: dict[str, list[str]]) -> str:
    cases = count(len(set().union(*in_reach.values())), "case")
    return f"the app reads {listed(list(in_reach))}, which has the input of {cases}, so those cannot be held out"


def _new_split(plan: Plan, in_reach: dict[str, list[str]]) -> Split:
    try:
        return new_split(plan, set().union(*in_reach.values()))
    except InputError as error:
        if not in_reach:
            raise
        new_split(plan)  # whose own error comes first
        cause = f"{_about_reach(in_reach)}, and too few others are left"
        fix = "take the cases out of the app's files, or add new cases; list a cache under `isolation.empty`"
        raise InputError(Problem(plan.document.place("split"), cause, fix)) from error


@asynccontextmanager
async def _prepared(plan: Plan, split: Split, private: frozenset[Path]) -> AsyncIterator[_Ready]:
    settings = plan.evaluation.settings
    llm = Gateway(settings.limits.derive(budget_usd=plan.rules.budget_usd), settings.prices)
    async with llm, scratch_folder() as temporary:
        scratch = Scratch(plan, temporary, private)
        scratch.fill()
        proposer = _proposer(plan, llm, private)
        options = Options(extra_env=import_environment(scratch), private=private, isolated=scratch.isolated)
        yield _Ready(scratch, await preflight(scratch, split, proposer, options), llm, options)


def _proposer(plan: Plan, llm: Gateway, private: frozenset[Path]) -> Proposer | None:
    if plan.proposer.get("type") == "command":
        return CommandProposer(plan, private)
    return ModelProposer(plan.proposer, plan.references, llm) if plan.proposer else None


async def _climb(plan: Plan, folder: ClimbFolder, listener: Listener, allow_changes: bool, ray: str | None) -> None:
    _refuse_unapproved_code(plan, listener)
    manifest = describe(plan, folder.path)
    if folder.is_begun:
        with locked(folder.path):
            folder.resume(manifest, plan.evaluation.folder, allow_changes=allow_changes)
        plan = replace(plan, targets=replace(plan.targets, files=folder.exact("baseline", dict[str, str])))
    in_reach = cases_in_reach(plan)
    split = resumed_split(plan, folder) if folder.is_begun else _new_split(plan, in_reach)
    async with _prepared(plan, split, private := hidden_paths(plan, real(folder.path))) as ready:
        _check_proposers_credentials(plan, ready.llm)
        with locked(folder.path):
            keep_out_of_git(folder.path, CLIMB_FILES, plan.evaluation.case_files, has_traces=plan.evaluation.has_traces)
            listener.say("\n".join([*forecast(plan, split, ready.baseline), *ready.scratch.about_caches()]))
            listener.say(f"{'resuming' if folder.is_begun else 'climbing'} in {folder.path}")
            plan = freeze_references(plan, folder, split)
            if folder.is_begun:
                folder.save_split(split)
            else:
                manifest = replace(manifest, app_hashes=manifest.app_hashes | reference_hashes(plan))
                folder.begin(manifest, split, plan.targets.files, plan.rules.earlier)
            options = replace(ready.options, ray=ray, allow_changes=bool(folder.manifest().allowed_changes))
            runs = Runs(ready.scratch, folder, split, ready.llm, options, listener)
            with open_meter(folder.path, budget := ready.llm.budget, folder.proposer_calls()) as meter:
                meter.load(read_calls(folder.path))
                budget.spent, budget.say = sum(map(charged_in, [folder.path, *folder.runs()])), listener.say
                parts = folder.history(), runs, _proposer(plan, ready.llm, private), meter.account(), listener
                async with aclosing(runs):
                    await _run_and_summarise(ProjectEvaluator(plan, folder, split, *parts), in_reach)


async def _run_and_summarise(evaluator: ProjectEvaluator, in_reach: dict[str, list[str]]) -> None:
    plan, folder = replace(evaluator.plan, rules=evaluator.plan.rules.on(evaluator.split)), evaluator.folder
    evaluator.history.earlier_verdicts = earlier_verdicts(plan, folder)
    if not folder.is_begun:
        await evaluator.check_proposer()
    baseline = await run_baseline(evaluator, in_reach)
    for line in about_baseline(baseline, evaluator.split, evaluator.plan.rules.goal):
        evaluator.listener.say(line)
    evaluator.audit, evaluator.baseline = baseline.audit, baseline.results
    outcome = await climb(plan.rules, evaluator.split, evaluator, evaluator.history)
    await evaluator.runs.aclose()
    refuse_shared_writes(evaluator)
    folder.save_exact("changes", changes := changes_of(plan, outcome.best))
    write_file(folder.path / "best.patch", patch := patch_from_top(changes, plan.root))
    summary = summarise_climb(plan, folder, evaluator.history, baseline, outcome)
    write_json(folder.path / "summary.json", summary | {"patch": patch})


def _finish(plan: Plan, folder: ClimbFolder, apply_anyway: bool) -> Json:
    """The only step that touches the user's files. A merge is written once: undoing it must not bring it back."""
    summary = read_summary(folder) | {"run_dir": str(folder.path)} | places(folder, plan.path, plan.root)
    changes = rebased(stored := folder.exact("changes", Changes), plan.root)
    if changes != stored:  # so that the patch can still be undone, after an edit beside a part
        summary["patch"] = patch_from_top(changes, plan.root)
        write_file(folder.path / "best.patch", summary["patch"])
        folder.save_exact("changes", changes)
    if changes and (apply_anyway or (summary["verdict"] == "merge" and not summary["applied"])):
        conflicts = apply(changes, plan.root)
        summary |= {"applied": not conflicts, "conflicts": conflicts}
    summary = with_state_of_files(folder, summary)
    write_json(folder.path / "summary.json", summary)
    write_climb_report(folder.path, summary)
    return summary


def _check_proposers_credentials(plan: Plan, llm: Gateway) -> None:
    if "model" in plan.proposer:
        llm.check_credentials(Endpoint.of(plan.proposer))


def _code_target(plan: Plan) -> str | None:
    return next((name for name, text in plan.targets.files.items() if is_code(name, text)), None)


def _refuse_unapproved_code(plan: Plan, listener: Listener) -> None:
    code = _code_target(plan)
    if code and not listener.at_terminal and plan.approve == "code":
        cause = f"{code} is code that would run with your access, and there is no terminal to approve its patches"
        fix = "run it on a terminal, or allow it with `approve: never` or --no-approve"
        raise InputError(Problem(plan.document.place("targets"), cause, fix))
