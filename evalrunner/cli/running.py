"""What the commands that run trials share: progress, the report, and the exit code."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from evalrunner.analysis import check_baseline, summarise
from evalrunner.cli.exits import Exit, exit_for
from evalrunner.cli.output import print_json, say
from evalrunner.cli.progress import Progress, showing
from evalrunner.config import Eval
from evalrunner.english import count
from evalrunner.errors import FatalError, InputError
from evalrunner.llm import Gateway, holds_batches
from evalrunner.records import Json
from evalrunner.report import print_summary, write_index, write_run_report
from evalrunner.report.commands import Step, steps_text
from evalrunner.report.next_steps import resume_command, run_steps
from evalrunner.report.pages import check_page
from evalrunner.run import REPORTS, Options, Runner, open_runner, spent_in
from evalrunner.store import StoredRun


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
    from evalrunner.climb.next_steps import next_steps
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
