"""What the commands that run trials share: progress on stderr, the report, and the exit code."""

import asyncio
import math
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from evalrunner.analysis import check_baseline, summarise
from evalrunner.cli.exits import Exit, exit_for
from evalrunner.cli.output import print_json, say
from evalrunner.config import Eval
from evalrunner.errors import FatalError, InputError
from evalrunner.llm import Budget, Gateway, holds_batches
from evalrunner.records import Json, Trial
from evalrunner.report import print_summary, write_index, write_run_report
from evalrunner.report.next_steps import Step, resume_command, run_steps, steps_text
from evalrunner.report.pages import check_page
from evalrunner.report.text import clip, dollars, printable, seconds
from evalrunner.running import REPORTS, Options, Runner, open_runner, spent_in
from evalrunner.store import SECRETS, StoredRun
from evalrunner.wording import count, in_one_line

LIVE_EVERY_S, PLAIN_EVERY_S = 0.2, 10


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
        self.last_error = trial.error or self.last_error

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
        """Said early, so that a run that is going wrong can be stopped."""
        return self.last_error and "last error: " + clip(in_one_line(SECRETS.hide(self.last_error)), 200)


@asynccontextmanager
async def showing(progress: Progress) -> AsyncIterator[None]:
    task = asyncio.create_task(_live(progress) if sys.stderr.isatty() else _plain(progress))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _plain(progress: Progress) -> None:
    while True:
        await asyncio.sleep(PLAIN_EVERY_S)
        say("; ".join(filter(None, [str(progress), progress.trouble])))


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


@dataclass
class _Attempt:
    """Holds the runner, so that what it finished is still reported after Ctrl-C or a fatal error."""

    runner: Runner | None = None

    async def run(self, evaluation: Eval, folder: Path, options: Options, batch: bool) -> None:
        settings = evaluation.settings
        batch = batch or holds_batches(folder)  # what was submitted is paid for, so it must be picked up
        llm = Gateway(settings["limits"], settings["prices"], batch_folder=folder if batch else None)
        async with llm, open_runner(evaluation, folder, llm, options) as self.runner:
            llm.budget.charge(spent_in(folder))  # the budget is for the whole run, however often it is resumed
            pending = len(self.runner.pending())
            doing = "regrading" if options.regrade else "resuming" if self.runner.trials else "running"
            say(f"{doing} {count(pending, 'trial')} in {folder}")
            async with showing(progress := Progress(pending, llm.budget)):
                await self.runner.run(on_trial=progress.add)


def execute(evaluation: Eval, folder: Path, options: Options, *, batch: bool = False, as_json: bool = False) -> Exit:
    """Run what is unfinished in `folder`, and report it."""
    warn(evaluation)
    refuse_bad_baseline(evaluation)
    check_page(folder / "index.html", "run.html")
    attempt, code = _Attempt(), None
    try:
        asyncio.run(attempt.run(evaluation, folder, options, batch))
    except (KeyboardInterrupt, FatalError) as error:
        if attempt.runner is None:
            raise
        say(f"stopped: {error}" if isinstance(error, FatalError) else "interrupted")
        code = Exit.INCOMPLETE if isinstance(error, FatalError) else Exit.INTERRUPTED
    assert attempt.runner
    stored, attempt.runner = attempt.runner.stored(), None  # the report needs the memory
    # With nothing scored, a table of blanks would only bury the message.
    quiet = code is not None and not any(trial.status == "graded" for trial in stored.trials.values())
    step = Step("What finished is kept. To go on", resume_command(stored)) if code else None
    summary = publish(stored, as_json=as_json, quiet=quiet, step=step)
    return code or exit_for(summary["outcome"])


def publish(run: StoredRun, *, as_json: bool, quiet: bool = False, step: Step | None = None) -> Json:
    """Write the derived files, and print the result. It ends with `step`, or else with the run's most urgent one."""
    summary = summarise(run)
    write_run_report(run, summary)
    update_index(run.folder)
    if as_json:
        print_json(summary)
    elif not quiet:
        print_summary(summary)
    if not quiet:
        say(f"\nreport: {run.folder / 'index.html'}")
    say(steps_text([step or run_steps(run, summary)[0]]))
    return summary


def publish_climb(folder: Path, summary: Json, *, as_json: bool) -> None:
    """Print the result of a climb whose page is written."""
    from evalrunner.climb.wording import next_steps
    from evalrunner.report.climb import print_climb

    update_index(folder)
    (print_json if as_json else print_climb)(summary)
    if as_json and summary["conflicts"]:
        say(f"not written, since you have changed it meanwhile: {', '.join(summary['conflicts'])}")
    say(f"\nreport: {folder / 'index.html'}")
    say(steps_text(next_steps(summary, folder)))


def update_index(folder: Path) -> None:
    if folder.resolve().is_relative_to(REPORTS.resolve()):
        write_index(REPORTS)


def warn(evaluation: Eval) -> None:
    for warning in evaluation.warnings:
        say(f"warning: {warning}")


def refuse_bad_baseline(evaluation: Eval) -> None:
    variants = [variant.id for variant in evaluation.variants]
    if problems := check_baseline(evaluation.settings, evaluation.folder, evaluation.version, variants):
        raise InputError(*problems)
