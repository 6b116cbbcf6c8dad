"""What the API returns, made from stored files and with no secret in it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import ParamSpec, TypeVar

from evalrunner.errors import Exit, FatalError, InputError, exit_for
from evalrunner.records import Json
from evalrunner.report.next_steps import Step, resume_step
from evalrunner.running import REPORTS, Job, Listener
from evalrunner.running.session import Ended, problems_of
from evalrunner.store import SECRETS, StoredRun, encode, open_run
from evalrunner.store.runs import SuiteManifest, is_suite, read_suite
from evalrunner.store.secrets import secrets_scope

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", "RunReport", "SuiteReport")
_BY_SEVERITY: Sequence[int] = (Exit.DONE, Exit.INCOMPLETE, Exit.FAILED, Exit.INTERRUPTED)


def hiding_secrets(function: Callable[P, T]) -> Callable[P, T]:
    """No call sees another's secrets, and no error of ours carries one out to the caller's logs."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with secrets_scope():
            try:
                return function(*args, **kwargs)
            except InputError as error:
                raise InputError(*problems_of(error, "")) from None
            except FatalError as error:
                raise FatalError(SECRETS.hide(str(error))) from None

    return call


@hiding_secrets
def rows(folder: str | PathLike[str]) -> list[Json]:
    """A flat dict for each planned trial of a stored run or suite, with the columns of results.csv. Nothing is run."""
    from evalrunner.report.exports import results_rows

    if not is_suite(path := Path(folder)):
        return results_rows(open_run(path))
    runs = (open_run(path / name) for name in read_suite(path).runs)
    return [{"eval": run.manifest.name} | row for run in runs for row in results_rows(run)]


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
        return rows(self.folder)


@dataclass(frozen=True, kw_only=True)
class SuiteReport(Report):
    runs: Sequence[RunReport] = field(repr=False)

    def rows(self) -> list[Json]:
        """Those of every run, each with its eval's name under `eval`."""
        return rows(self.folder)


@dataclass(frozen=True, kw_only=True)
class WatchReport(RunReport):
    since_last: Mapping[str, Json]  # by variant: its scores, and the cases that changed
    paid: int  # model calls, like the next
    replayed: int
    spent_usd: float  # since watching began


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. What finished has been reported."""

    def __init__(self, report: RunReport | SuiteReport) -> None:
        super().__init__()
        self.report = report


def as_json(data: Json) -> Json:
    """As it is stored and printed: plain JSON values, with secrets hidden."""
    plain: Json = json.loads(encode(data))
    return plain


def update_index(folder: Path) -> None:
    from evalrunner.report.index import write_index

    if folder.resolve().is_relative_to(REPORTS.resolve()):
        write_index(REPORTS)


def run_report(stored: StoredRun, *, updates_index: bool = True) -> RunReport:
    from evalrunner.report.run import report_run

    summary, steps = report_run(stored)
    if updates_index:
        update_index(stored.folder)
    exit_code = exit_for(summary["outcome"])
    return RunReport(summary=as_json(summary), exit_code=exit_code, folder=stored.folder, steps=steps)


def ended_report(job: Job, ended: Ended, listener: Listener) -> RunReport:
    report = replace(run_report(ended.run, updates_index=not job.label), messages=listener.messages)
    if ended.stopped_by is None:
        return report
    return replace(
        report,
        exit_code=Exit.INCOMPLETE if isinstance(ended.stopped_by, FatalError) else Exit.INTERRUPTED,
        steps=[resume_step(ended.run)],
        is_stopped=True,
    )


def unless_interrupted(report: R) -> R:
    if report.exit_code == Exit.INTERRUPTED:
        raise Interrupted(report)
    return report


def suite_report(folder: Path, suite: SuiteManifest, runs: list[RunReport]) -> SuiteReport:
    from evalrunner.report.suite import suite_summary, write_suite_report

    summary = suite_summary(suite, [run.summary for run in runs])
    steps = write_suite_report(folder, suite, summary)
    update_index(folder)
    exit_code = max((run.exit_code for run in runs), key=_BY_SEVERITY.index)
    return SuiteReport(summary=summary, exit_code=exit_code, folder=folder, steps=steps, runs=runs)


def climb_report(folder: Path, summary: Json) -> Report:
    """For a climb whose page is written."""
    from evalrunner.report.climb import climb_steps

    update_index(folder)
    return Report(summary=as_json(summary), exit_code=Exit.DONE, folder=folder, steps=climb_steps(summary, folder))
