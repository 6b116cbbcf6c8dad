"""What the commands that run trials print: progress and questions on stderr, and then the result."""

import asyncio
import math
import signal
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import click

from evalrunner.api import Interrupted, Report, RunReport, SuiteReport, show
from evalrunner.cli.output import print_json, say
from evalrunner.event_loop import wait_for_children_without_threads
from evalrunner.llm import Budget
from evalrunner.records import Trial
from evalrunner.report.next_steps import steps_text
from evalrunner.report.pull_request import to_post
from evalrunner.report.terminal import print_summary
from evalrunner.report.text import clip, dollars, printable, seconds
from evalrunner.running import Listener
from evalrunner.store import SECRETS
from evalrunner.store.retention import is_in_ci
from evalrunner.wording import in_one_line

LIVE_EVERY_S, PLAIN_EVERY_S = 0.2, 10
_ABOUT_A_WHOLE_EVAL = ("too_noisy", "saturated")  # diagnostics


@dataclass
class Progress:
    total: int
    budget: Budget
    started: float = field(default_factory=time.monotonic)
    counts: Counter[str] = field(default_factory=Counter)
    last_error: str = ""

    def add(self, trial: Trial) -> None:
        scored = "crashed" if trial.crashed else "passed" if trial.passed else "failed"
        self.counts["unscored" if trial.score is None else scored] += 1
        self.last_error = SECRETS.hide(trial.error) if trial.error else self.last_error  # by its own eval's secrets

    def __str__(self) -> str:
        done = self.counts.total()
        parts = [f"{done:,}/{self.total:,} trials"]
        outcomes = ("passed", "failed", "crashed", "unscored")
        parts += [f"{self.counts[name]:,} {name}" for name in outcomes if self.counts[name]]
        if self.budget.spent:
            parts.append(f"{dollars(self.budget.spent)} spent")
        if 0 < done < self.total:
            left = (time.monotonic() - self.started) * (self.total / done - 1)
            parts.append(f"{seconds(math.ceil(left)).replace('.0 s', ' s')} left")
        return ", ".join(parts)

    @property
    def trouble(self) -> str:
        """The last error. It is shown during the run, so that the user can stop a run that is going wrong."""
        return self.last_error and "last error: " + clip(in_one_line(self.last_error), 200)


async def _plain(progress: Progress) -> None:
    while True:
        await asyncio.sleep(PLAIN_EVERY_S)
        say("; ".join(filter(None, [str(progress), "" if is_in_ci() else progress.trouble])))


async def _live(progress: Progress) -> None:
    await asyncio.sleep(LIVE_EVERY_S)  # a quick run needs none
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while True:
            bar = ProgressBar(total=progress.total, completed=progress.counts.total(), width=40)
            lines = Text(printable(SECRETS.hide(f"\n{progress}\n{progress.trouble}".rstrip())))
            live.update(Group(bar, lines), refresh=True)
            await asyncio.sleep(LIVE_EVERY_S)


class Terminal(Listener):
    def __init__(self) -> None:
        super().__init__()
        self.at_terminal = sys.stdin.isatty() and sys.stderr.isatty()

    def say(self, message: str) -> None:
        say(message)

    def confirm(self, question: str) -> bool:
        # asyncio's own handler would only cancel a task, and leave the prompt waiting.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            return click.confirm(question, err=True)
        finally:
            signal.signal(signal.SIGINT, handler)

    @asynccontextmanager
    async def watching(self, trials: int, budget: Budget) -> AsyncIterator[Callable[[Trial], None]]:
        progress = Progress(trials, budget)
        task = asyncio.create_task(_live(progress) if sys.stderr.isatty() else _plain(progress))
        try:
            yield progress.add
        finally:
            task.cancel()
            await asyncio.wait([task])


def run_and_print(
    call: Callable[..., RunReport | SuiteReport], *args: Any, as_json: bool = False, **options: Any
) -> int:
    """`call` is the API's `run` or `regrade`. Returns the exit code."""
    wait_for_children_without_threads()
    try:
        report = call(*args, **options, listener=Terminal())
    except Interrupted as interrupted:
        report = interrupted.report
    if options.get("ids") and isinstance(report, RunReport) and not (as_json or report.is_stopped):
        report = with_cases_printed(report, options["ids"])
    print_run(report, as_json=as_json)
    return report.exit_code


def with_cases_printed(report: RunReport, ids: Sequence[str]) -> RunReport:
    """Prints the trials of a run of named cases, and returns what is left to say of it."""
    from evalrunner.report.trials import print_trials

    shown = show(report.folder, ids=ids)
    print_trials(shown.summary)
    steps = [*shown.steps, *(step for step in report.steps if step.command[1:2] != ["show"])]
    return replace(without_advice_on_measuring(report), steps=steps)


def without_advice_on_measuring(report: RunReport) -> RunReport:
    diagnostics = [found for found in report.summary["diagnostics"] if found["code"] not in _ABOUT_A_WHOLE_EVAL]
    return replace(report, summary=report.summary | {"diagnostics": diagnostics})


def _print_suite(report: SuiteReport, *, as_json: bool) -> None:
    from evalrunner.report.suite import print_suite

    (print_json if as_json else print_suite)(report.summary)
    say(f"\nreport: {report.folder / 'index.html'}")
    say(steps_text(report.steps[:1]))


def print_run(report: RunReport | SuiteReport, *, as_json: bool) -> None:
    from evalrunner.report.comparison import print_against

    if isinstance(report, SuiteReport):
        _print_suite(report, as_json=as_json)
        return
    # With nothing scored, a table of blanks would only bury the message.
    quiet = report.is_stopped and not any(variant["trials"]["graded"] for variant in report.summary["variants"])
    if as_json:
        print_json(report.summary)
    elif not quiet:
        print_summary(summary := to_post(report.summary) if is_in_ci() else report.summary)
        print_against(summary)
    if not quiet:
        say(f"\nreport: {report.folder / 'index.html'}")
    say(steps_text(report.steps[:1]))


def print_finished_climb(report: Report, *, as_json: bool) -> None:
    from evalrunner.report.climb import print_climb

    (print_json if as_json else print_climb)(report.summary)
    if as_json and (conflicts := report.summary["conflicts"]):
        say(f"not written, since you have changed it meanwhile: {', '.join(conflicts)}")
    say(f"\nreport: {report.folder / 'index.html'}")
    say(steps_text(report.steps))
