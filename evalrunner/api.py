"""The Python API, which the commands also go through. docs/python.md is its manual.

Each function matches the command of the same name, writes the same files, and prints nothing. Bad input raises
InputError. The command line passes a `listener` that prints messages and progress. What only some calls need is
imported inside them, to keep the others quick to start.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from os import PathLike, fspath
from pathlib import Path
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack

from evalrunner.analysis.comparison import compare_variants
from evalrunner.analysis.results import open_variant
from evalrunner.analysis.summary import summarise
from evalrunner.analysis.versions import graded_alike
from evalrunner.config import Eval, load_eval, select
from evalrunner.documents import read_yaml
from evalrunner.errors import Exit, FatalError, InputError, Problem, as_argument, exit_for
from evalrunner.records import Json
from evalrunner.report.next_steps import Step, resume_command
from evalrunner.running import REPORTS, Listener, Options, latest_run, load_for_regrading, new_folder, run_eval
from evalrunner.store import SECRETS, StoredRun, encode, open_run
from evalrunner.store.runs import MANIFEST
from evalrunner.store.secrets import secrets_scope
from evalrunner.wording import count

P = ParamSpec("P")
T = TypeVar("T")
StrPath = str | PathLike[str]
EvalSource = StrPath | Mapping[str, Any]  # eval.yaml, or its content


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


@dataclass(frozen=True, kw_only=True)
class Result:
    summary: Json = field(repr=False)  # what the command prints with --json
    exit_code: int
    messages: Sequence[str] = field(default=(), repr=False)  # warnings and notes, which the command prints on stderr


@dataclass(frozen=True, kw_only=True)
class Report(Result):
    """A result that has a page, `index.html` in `folder`."""

    folder: Path
    steps: Sequence[Step] = field(repr=False)  # what to do next, most urgent first


@dataclass(frozen=True, kw_only=True)
class RunReport(Report):
    is_stopped: bool = False  # by a fatal error or Ctrl-C

    def rows(self) -> list[Json]:
        """A flat dict for each planned trial, with the columns of results.csv."""
        from evalrunner.report.exports import results_rows

        return results_rows(open_run(self.folder))


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. What finished has been reported."""

    def __init__(self, report: RunReport) -> None:
        super().__init__()
        self.report = report


def _with_own_secrets(function: Callable[P, T]) -> Callable[P, T]:
    """No call sees another's secrets, and no error of ours carries one out to the caller's logs."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with secrets_scope():
            try:
                return function(*args, **kwargs)
            except InputError as error:
                hide = SECRETS.hide
                hidden = (Problem(hide(p.place), hide(p.cause), hide(p.fix)) for p in error.problems)
                raise InputError(*hidden) from None
            except FatalError as error:
                raise FatalError(SECRETS.hide(str(error))) from None

    return call


@_with_own_secrets
def run(
    eval: EvalSource,
    *,
    out: StrPath | None = None,
    resume: bool = False,
    allow_changes: bool = False,
    retry_crashed: bool = False,
    reuse: StrPath | None = None,
    batch: bool = False,
    ray: str | None = None,
    listener: Listener | None = None,
    **selection: Unpack[Selection],
) -> RunReport:
    """Run an eval, grade it and write its report. The same `out` again runs only what is unfinished or errored."""
    evaluation = _load(eval, selection)
    folder = _path(out) or (latest_run(evaluation.name) if resume else new_folder(evaluation.name))
    options = Options(
        reuse=_path(reuse), allow_changes=allow_changes, retry_crashed=retry_crashed, batch=batch, ray=ray
    )
    return _run(evaluation, folder, options, listener or Listener())


@_with_own_secrets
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
    evaluation, left_out = load_for_regrading(Path(source), None if eval is None else _source(eval))
    if left_out:
        why = "they are gone, or what the app gets for them has changed"
        listener.say(f"{left_out:,} of the stored cases are left out: {why}")
    folder = _path(out) or new_folder(evaluation.name)
    return _run(evaluation, folder, Options(regrade=Path(source), batch=batch), listener)


@_with_own_secrets
def check(
    eval: EvalSource,
    *,
    since: StrPath | None = None,
    audit: str | None = None,
    audit_url: str | None = None,
    listener: Listener | None = None,
    **selection: Unpack[Selection],
) -> Result:
    """Validate an eval or a hillclimb.yaml, and say what a run would take. Only `audit` calls a model."""
    from evalrunner.authoring.checking import audit_by_model, changes_since, check_eval

    listener = listener or Listener()
    if audit_url and not audit:
        raise InputError(Problem("", "--audit-url goes with --audit"))
    if not isinstance(eval, Mapping) and _is_climb(Path(eval)):
        from evalrunner.climb.session import check_climb

        if since or audit or any(selection.values()):
            cause = "--since, --audit and the options that choose cases or variants take an eval.yaml"
            raise InputError(Problem(fspath(eval), cause))
        return Result(summary=_as_json({"climb": check_climb(Path(eval))}), exit_code=Exit.DONE)
    evaluation = _load(eval, selection)
    found = check_eval(evaluation, listener)
    if since:
        found["since"] = changes_since(evaluation, Path(since))
    if audit:
        found["audit"] = audit_by_model(evaluation, audit, audit_url, listener)
    exit_code = Exit.INCOMPLETE if audit and found["audit"]["unread"] else Exit.DONE
    return Result(summary=_as_json(found), exit_code=exit_code, messages=listener.messages)


@_with_own_secrets
def compare(a: StrPath, b: StrPath, *, out: StrPath | None = None) -> Report:
    """Say whether `b` is better or worse than `a`, paired by case. Each is a run's folder, or "FOLDER:VARIANT"."""
    from evalrunner.report.comparison import comparison_folder, comparison_steps, write_comparison

    if out and any(Path(out, name).exists() for name in (MANIFEST, "summary.json")):
        cause = "a comparison here would replace this folder's own report"
        raise InputError(Problem(fspath(out), cause, "name a new one"))
    first, second = graded_alike(open_variant(fspath(a)), open_variant(fspath(b)))
    comparison = compare_variants(first, second)
    folder, steps = _path(out) or comparison_folder(first, second), comparison_steps(first, second, comparison)
    write_comparison(first, second, comparison, folder, steps)
    return Report(summary=_as_json(comparison), exit_code=exit_for(comparison["outcome"]), folder=folder, steps=steps)


@_with_own_secrets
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
    from evalrunner.climb.ledger import record_triage
    from evalrunner.climb.split import awaits_a_climb, held_out_in
    from evalrunner.failures.triage import Triage, choose_sorter
    from evalrunner.report.pages import check_page
    from evalrunner.report.run import refresh_run_page
    from evalrunner.report.triage import plan_text, triage_steps

    stored, listener = open_run(Path(folder)), listener or Listener()
    held_out, sorter = held_out_in(stored), choose_sorter(stored, model, url, api, api_key_env, budget_usd, max_tokens)
    job = Triage(stored, sorter, sample, () if show_held_out else held_out)
    if dry_run:
        return Report(summary=_as_json(job.plan()), exit_code=Exit.DONE, folder=stored.folder, steps=[])
    check_page(stored.folder / "index.html", "run.html", "move that file")
    with job.opened():
        if used_up := held_out.intersection(job.case_ids):
            record_triage(stored, sorted(used_up))
            listener.say(f"warning: no climb can hold out the {count(len(used_up), 'case')} that this shows")
        if job.case_ids and awaits_a_climb(stored):
            listener.say("note: a climb may later hold out some of these cases, so do not give it these causes")
        if job.case_ids:
            listener.say(plan_text(job.plan()))
        found = job.sort(listener.say)
        refresh_run_page(stored)
    return Report(
        summary=_as_json(found),
        exit_code=Exit.INCOMPLETE if found["stopped"] else Exit.DONE,
        messages=listener.messages,
        folder=stored.folder,
        steps=triage_steps(stored, found),
    )


@_with_own_secrets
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
    return replace(_climb_report(folder, summary), messages=listener.messages)


@_with_own_secrets
def report(folder: Path) -> Report:
    """Write the pages of a run or a climb again, from its stored lines."""
    if not (folder / "climb.json").exists():
        return _run_report(open_run(folder))
    from evalrunner.climb.summary import report_climb

    return _climb_report(folder, report_climb(folder))


def _run(evaluation: Eval, folder: Path, options: Options, listener: Listener) -> RunReport:
    from evalrunner.report.pages import check_page

    listener.warn_about(evaluation)
    check_page(folder / "index.html", "run.html")
    stored, stopped_by = run_eval(evaluation, folder, options, listener)
    if stopped_by is None:
        return replace(_run_report(stored), messages=listener.messages)
    is_fatal = isinstance(stopped_by, FatalError)
    listener.say(f"stopped: {stopped_by}" if is_fatal else "interrupted")  # first: a full disk stops the report too
    stopped = replace(
        _run_report(stored),
        exit_code=Exit.INCOMPLETE if is_fatal else Exit.INTERRUPTED,
        messages=listener.messages,
        steps=[Step("What finished is kept. To go on", resume_command(stored))],
        is_stopped=True,
    )
    if not is_fatal:
        raise Interrupted(stopped)
    return stopped


def _run_report(stored: StoredRun) -> RunReport:
    from evalrunner.report.run import write_run_report

    summary = summarise(stored)
    steps = write_run_report(stored, summary)
    _update_index(stored.folder)
    exit_code = exit_for(summary["outcome"])
    return RunReport(summary=_as_json(summary), exit_code=exit_code, folder=stored.folder, steps=steps)


def _climb_report(folder: Path, summary: Json) -> Report:
    """For a climb whose page is written."""
    from evalrunner.report.climb import climb_steps

    _update_index(folder)
    return Report(summary=_as_json(summary), exit_code=Exit.DONE, folder=folder, steps=climb_steps(summary, folder))


def _update_index(folder: Path) -> None:
    from evalrunner.report.index import write_index

    if folder.resolve().is_relative_to(REPORTS.resolve()):
        write_index(REPORTS)


def _load(eval: EvalSource, selection: Selection) -> Eval:
    choice: Json = dict(selection)
    for name in ("tags", "ids", "models", "efforts"):
        names = choice.get(name) or []
        choice[name] = [names] if isinstance(names, str) else list(names)
    overrides = {
        name: value for name in ("models", "efforts", "repeats") if (value := choice.pop(name, None)) not in (None, [])
    }
    return replace(select(load_eval(_source(eval), **overrides), **choice), overrides=overrides)


def _is_climb(file: Path) -> bool:
    data = read_yaml(file).data
    return isinstance(data, dict) and not data.keys().isdisjoint({"eval", "targets"}) and "cases" not in data


def _source(eval: EvalSource) -> Path | Mapping[str, Any]:
    return eval if isinstance(eval, Mapping) else Path(eval)


def _path(given: StrPath | None) -> Path | None:
    return None if given is None else Path(given)


def _as_json(data: Json) -> Json:
    """As it is stored and printed: plain JSON values, with secrets hidden."""
    plain: Json = json.loads(encode(data))
    return plain
