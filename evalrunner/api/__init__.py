"""The Python API, which the commands also go through. docs/reference/python.md is its manual.

Each function matches the command of the same name, writes the same files, and prints nothing. Bad input raises
InputError. The command line passes a `listener` that prints messages and progress. What only some calls need is
imported inside them, to keep the others quick to start.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypedDict, Unpack

from evalrunner.analysis.comparison import compare_variants
from evalrunner.analysis.results import open_variant
from evalrunner.analysis.versions import graded_alike
from evalrunner.api.results import (
    Interrupted,
    Report,
    Result,
    RunReport,
    SuiteReport,
    WatchReport,
    as_json,
    climb_report,
    ended_report,
    hiding_secrets,
    rows,
    run_report,
    suite_report,
    unless_interrupted,
    update_index,
)
from evalrunner.config import Eval
from evalrunner.config.production import quoting_no_case
from evalrunner.documents import read_yaml
from evalrunner.errors import Exit, FatalError, InputError, Problem, as_argument, exit_for
from evalrunner.event_loop import run_to_end
from evalrunner.records import Json
from evalrunner.report.pull_request import without_cause
from evalrunner.running import Job, Listener, Options, load_for_regrading, new_folder, run_evals
from evalrunner.running.session import problems_of
from evalrunner.running.suite import Plan, load_one, load_suite, plan_runs, run_of
from evalrunner.store import StoredRun, open_run
from evalrunner.store.runs import MANIFEST, is_suite, read_suite
from evalrunner.wording import count

__all__ = ["Interrupted", "Report", "Result", "RunReport", "SuiteReport", "WatchReport", "rows"]  # of `results`

StrPath = str | PathLike[str]
EvalSource = StrPath | Mapping[str, Any]  # eval.yaml, or its content
Evals = EvalSource | Sequence[StrPath]  # a folder or a sequence is a suite


class Selection(TypedDict, total=False):
    """The options that choose cases and variants."""

    tags: Sequence[str]
    ids: Sequence[str]
    sample: int | None
    seed: int | None
    subset: str | None
    models: Sequence[str]
    efforts: Sequence[str]
    repeats: int | None


@hiding_secrets
def run(
    eval: Evals,
    *,
    out: StrPath | None = None,
    resume: bool = False,
    allow_changes: bool = False,
    retry_crashed: bool = False,
    reuse: StrPath | None = None,
    against: str | None = None,
    budget_usd: float | None = None,
    batch: bool = False,
    ray: str | None = None,
    listener: Listener | None = None,
    **selection: Unpack[Selection],
) -> RunReport | SuiteReport:
    """Run an eval, grade it and write its report. The same `out` again runs only what is unfinished or errored.

    A folder, or a sequence of paths, runs as a suite. `against` is a git ref, whose app is run too and compared.
    """
    options = Options(
        reuse=_path(reuse),
        against=against,
        allow_changes=allow_changes,
        retry_crashed=retry_crashed,
        batch=batch,
        ray=ray,
    )
    plan = plan_runs(_given(eval), selection, options, out=_path(out), resume=resume, budget_usd=budget_usd)
    listener = listener or Listener()
    runs = _run_jobs(plan, listener)
    if not (plan.folder and plan.suite):
        return unless_interrupted(runs[0])
    return unless_interrupted(replace(suite_report(plan.folder, plan.suite, runs), messages=listener.messages))


@hiding_secrets
def watch(
    eval: StrPath,
    on_result: Callable[[WatchReport], None],
    *,
    reuse: StrPath | None = None,
    budget_usd: float | None = None,
    listener: Listener | None = None,
    **selection: Unpack[Selection],
) -> None:
    """Run an eval again after each save, until Ctrl-C. Bad input is told to the listener, and waits for a save."""
    from evalrunner.analysis.comparison import changes_between
    from evalrunner.running.watching import Round, Watch

    def show(ended: Round) -> None:
        if ended.stopped_by:
            told.say(_why_stopped(ended.stopped_by))
        since = changes_between(ended.previous, ended.run) if ended.previous and not ended.stopped_by else {}
        money = {"paid": ended.paid, "replayed": ended.replayed, "spent_usd": ended.spent_usd}
        report: Json = vars(run_report(ended.run)) | money | {"is_stopped": ended.stopped_by is not None}
        on_result(WatchReport(**report, since_last=since))

    told, options = listener or Listener(), Options(reuse=_path(reuse))
    session = Watch(Path(eval), partial(plan_runs, Path(eval), selection, options, budget_usd=budget_usd), show, told)
    try:
        run_to_end(session.for_ever())
    except KeyboardInterrupt:
        if last := session.finish():
            update_index(last)
            told.say(f"\nstopped watching. To go on without paying again, add --reuse {as_argument(last)}")


@hiding_secrets
def regrade(
    source: StrPath,
    *,
    eval: EvalSource | None = None,
    out: StrPath | None = None,
    batch: bool = False,
    listener: Listener | None = None,
) -> RunReport:
    """Grade a run's stored answers with today's graders, into a new run. No app is called."""
    listener = listener or Listener()
    evaluation, left_out = load_for_regrading(Path(source), eval if isinstance(eval, Mapping) else _path(eval))
    if left_out:
        why = "they are gone, or what the app gets for them has changed"
        listener.say(f"{left_out:,} of the stored cases are left out: {why}")
    folder = _path(out) or new_folder(evaluation.name)
    plan = Plan([Job(evaluation, folder, Options(regrade=Path(source), batch=batch))])
    return unless_interrupted(_run_jobs(plan, listener)[0])


@hiding_secrets
def check(
    eval: Evals,
    *,
    since: StrPath | None = None,
    audit: str | None = None,
    audit_url: str | None = None,
    listener: Listener | None = None,
    **selection: Unpack[Selection],
) -> Result:
    """Validate an eval or a hillclimb.yaml, and say what a run would take. Only `audit` calls a model."""
    from evalrunner.authoring.checking import check_eval

    listener, given = listener or Listener(), _given(eval)
    if audit_url and not audit:
        raise InputError(Problem("", "--audit-url goes with --audit"))
    if isinstance(given, Sequence):
        return _check_suite(given, selection, _path(since), audit, audit_url, listener)
    if isinstance(given, Path) and _is_climb(given):
        from evalrunner.climb.session import check_climb

        if since or audit or any(selection.values()):
            cause = "--since, --audit and the options that choose cases or variants take an eval.yaml"
            raise InputError(Problem(fspath(given), cause))
        return Result(summary=as_json({"climb": check_climb(given)}), exit_code=Exit.DONE)
    evaluation = load_one(given, selection)
    return _checked(evaluation, check_eval(evaluation, listener), _path(since), audit, audit_url, listener)


def _check_suite(
    paths: Sequence[Path],
    selection: Selection,
    since: Path | None,
    audit: str | None,
    url: str | None,
    listener: Listener,
) -> Result:
    from evalrunner.authoring.checking import check_eval

    loaded, found = load_suite(paths, selection), []
    for label, evaluation, context in loaded.members:
        try:
            found.append(context.run(check_eval, evaluation, listener))
        except InputError as error:
            loaded.problems += context.run(problems_of, error, label)
    if loaded.problems:
        raise InputError(*loaded.problems)
    _say_left_out(loaded.left_out, listener)
    results = [
        context.run(_checked, evaluation, each, since and run_of(evaluation.name, since), audit, url, listener)
        for (_, evaluation, context), each in zip(loaded.members, found, strict=True)
    ]
    summary = {"evals": [result.summary for result in results], "left_out": loaded.left_out}
    return Result(summary=summary, exit_code=max(result.exit_code for result in results), messages=listener.messages)


def _checked(
    evaluation: Eval, found: Json, since: Path | None, audit: str | None, audit_url: str | None, listener: Listener
) -> Result:
    from evalrunner.authoring.checking import audit_by_model, changes_since

    if since:
        found["since"] = changes_since(evaluation, since)
    if audit:
        found["audit"] = audit_by_model(evaluation, audit, audit_url, listener)
    exit_code = Exit.INCOMPLETE if audit and found["audit"]["unread"] else Exit.DONE
    return Result(summary=as_json(found), exit_code=exit_code, messages=listener.messages)


@hiding_secrets
def compare(a: StrPath, b: StrPath, *, out: StrPath | None = None) -> Report:
    """Say whether `b` is better or worse than `a`, paired by case. Each is a run's folder, or "FOLDER:VARIANT"."""
    from evalrunner.report.comparison import comparison_folder, comparison_steps, write_comparison

    if out and any(Path(out, name).exists() for name in (MANIFEST, "summary.json")):
        cause = "a comparison here would replace this folder's own report"
        raise InputError(Problem(fspath(out), cause, "name a new one"))
    first = open_variant(fspath(a))
    first, second = graded_alike(first, open_variant(fspath(b), beside=first.run))
    comparison = compare_variants(first, second)
    folder, steps = _path(out) or comparison_folder(first, second), comparison_steps(first, second, comparison)
    write_comparison(first, second, comparison, folder, steps)
    return Report(summary=as_json(comparison), exit_code=exit_for(comparison["outcome"]), folder=folder, steps=steps)


@hiding_secrets
def show(
    folder: StrPath,
    *,
    ids: Sequence[str] = (),
    failing: bool = False,
    variant: str | None = None,
    limit: int = 10,
    skip: int = 0,
    full: bool = False,
    show_held_out: bool = False,
    listener: Listener | None = None,
) -> Report:
    """Some of a run's trials, with their reasons and steps. Long texts are shortened unless `full` is set."""
    from evalrunner.climb.split import held_out_in
    from evalrunner.report.trials import Choice, chosen_trials, ways_to_see_more

    if is_suite(path := Path(folder)):
        runs = ", ".join(as_argument(path / name) for name in read_suite(path).runs)
        raise InputError(Problem(fspath(folder), "this is a suite", f"name one of its runs: {runs}"))
    stored, listener = open_run(path), listener or Listener()
    choice = Choice([ids] if isinstance(ids, str) else ids, failing, variant, limit, skip, full)
    held_out = held_out_in(stored)
    found = chosen_trials(stored, choice, () if show_held_out else held_out)
    _record_as_seen(stored, held_out.intersection(row["case_id"] for row in found["trials"]), listener)
    steps = ways_to_see_more(stored, choice, found, show_held_out=show_held_out)
    return Report(
        summary=as_json(found), exit_code=Exit.DONE, messages=listener.messages, folder=stored.folder, steps=steps
    )


@hiding_secrets
def triage(
    folder: StrPath,
    *,
    model: str | None = None,
    url: str | None = None,
    api: str | None = None,
    api_key_env: str | None = None,
    max_tokens: int | None = None,
    sample: int = 200,
    budget_usd: float | None = None,
    dry_run: bool = False,
    show_held_out: bool = False,
    listener: Listener | None = None,
) -> Report:
    """Have a model sort a run's failures into a few named causes. Calls that were paid for before are replayed."""
    from evalrunner.climb.split import awaits_a_climb, held_out_in
    from evalrunner.failures.triage import Triage, choose_sorter
    from evalrunner.report.pages import check_page
    from evalrunner.report.run import refresh_run_page
    from evalrunner.report.triage import plan_text, triage_steps

    stored, listener = open_run(Path(folder)), listener or Listener()
    held_out, sorter = held_out_in(stored), choose_sorter(stored, model, url, api, api_key_env, budget_usd, max_tokens)
    job = Triage(stored, sorter, sample, () if show_held_out else held_out)
    if dry_run:
        return Report(summary=as_json(job.plan()), exit_code=Exit.DONE, folder=stored.folder, steps=[])
    check_page(stored.folder / "index.html", "run.html", "move that file")
    with job.opened():
        _record_as_seen(stored, held_out.intersection(job.case_ids), listener)
        if job.case_ids and awaits_a_climb(stored):
            listener.say("note: a climb may later hold out some of these cases, so do not give it these causes")
        if job.case_ids:
            listener.say(plan_text(job.plan()))
        found = job.sort(listener.say)
        refresh_run_page(stored)
    return Report(
        summary=as_json(found),
        exit_code=Exit.INCOMPLETE if found["stopped"] else Exit.DONE,
        messages=listener.messages,
        folder=stored.folder,
        steps=triage_steps(stored, found),
    )


@hiding_secrets
def hillclimb(
    file: StrPath,
    *,
    out: StrPath | None = None,
    from_: StrPath | None = None,
    rounds: int | None = None,
    approve: bool | None = None,
    apply: bool = False,
    allow_changes: bool = False,
    ray: str | None = None,
    listener: Listener | None = None,
) -> Report:
    """Improve an app a patch at a time. Its files change at the end, if the verdict is to merge or `apply` is set.

    `from_` is an earlier climb's folder, whose best candidate and history this one starts from.
    """
    from evalrunner.climb.plan import load_plan
    from evalrunner.climb.session import run_climb

    plan = load_plan(Path(file))
    if approve is not None:
        plan = replace(plan, approve="always" if approve else "never")
    if plan.approve == "always" and listener is None:
        cause = "each patch needs approval, and only the command line can ask for it"
        raise InputError(Problem(fspath(file), cause, "run `evalrunner hillclimb`, or pass approve=False"))
    listener = listener or Listener()
    listener.warn_about(plan.evaluation)
    folder = _path(out) or new_folder(f"{plan.evaluation.name}-climb")
    try:
        summary = run_climb(
            plan,
            folder,
            listener,
            apply_anyway=apply,
            allow_changes=allow_changes,
            ray=ray,
            source=_path(from_),
            rounds=rounds,
        )
    except BaseException as error:
        if folder.exists() and not isinstance(error, InputError):
            listener.say(f"What finished is kept. To go on, run the same command with --out {as_argument(folder)}")
        raise
    return replace(climb_report(folder, summary), messages=listener.messages)


@hiding_secrets
def report(folder: Path) -> Report:
    """Write the pages of a run, a suite or a climb again, from its stored lines."""
    if is_suite(folder):
        suite = read_suite(folder)
        return suite_report(folder, suite, [run_report(open_run(folder / name)) for name in suite.runs])
    if not (folder / "climb.json").exists():
        return run_report(open_run(folder))
    from evalrunner.climb.summary import report_climb

    return climb_report(folder, report_climb(folder))


def _record_as_seen(stored: StoredRun, held_out: set[str], listener: Listener) -> None:
    from evalrunner.climb.ledger import record_triage

    if held_out:
        record_triage(stored, sorted(held_out))
        listener.say(f"warning: no climb can hold out the {count(len(held_out), 'case')} that this shows")


def _run_jobs(plan: Plan, listener: Listener) -> list[RunReport]:
    """Runs them together, and writes the report of each."""
    from evalrunner.report.pages import check_page

    if plan.folder and plan.suite:
        check_page(plan.folder / "index.html", "suite.html")
        _say_left_out(plan.suite.left_out, listener)
    for job in plan.jobs:
        job.context.run(listener.warn_about, job.evaluation)
        if job.evaluation.retired and not job.evaluation.selection.get("ids"):
            listener.say(f"{job.evaluation.name}: {count(len(job.evaluation.retired), 'retired case')} left out")
        check_page(job.folder / "index.html", "run.html")
    with quoting_no_case(job.evaluation for job in plan.jobs) as is_private:
        ended = run_evals(plan.jobs, listener, plan.budget, problems=plan.problems, on_begin=plan.begin)
    for message in dict.fromkeys(_why_stopped(each.stopped_by, is_private) for each in ended if each.stopped_by):
        listener.say(message)  # first: a full disk stops the report too
    return [job.context.run(ended_report, job, each, listener) for job, each in zip(plan.jobs, ended, strict=True)]


def _why_stopped(stop: BaseException, is_private: bool = False) -> str:
    why = without_cause(str(stop)) if is_private else stop
    return f"stopped: {why}" if isinstance(stop, FatalError) else "interrupted"


def _say_left_out(left_out: Mapping[str, str], listener: Listener) -> None:
    for name, why in left_out.items():
        listener.say(f"{name} is left out: {why}")


def _given(evals: Evals) -> Path | Mapping[str, Any] | list[Path]:
    """A list is a suite."""
    if isinstance(evals, Mapping):
        return evals
    if isinstance(evals, str | PathLike):
        return [Path(evals)] if Path(evals).is_dir() else Path(evals)
    return list(map(Path, evals))


def _is_climb(file: Path) -> bool:
    data = read_yaml(file).data
    return (
        isinstance(data, dict)
        and not data.keys().isdisjoint({"eval", "targets"})
        and data.keys().isdisjoint({"cases", "extends"})
    )


def _path(given: StrPath | None) -> Path | None:
    return None if given is None else Path(given)
