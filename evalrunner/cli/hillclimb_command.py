import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evalrunner.cli.options import FILE, out_option
from evalrunner.cli.output import json_option, say
from evalrunner.errors import FatalError, as_argument
from evalrunner.records import Trial

if TYPE_CHECKING:
    from evalrunner.llm import Budget


@click.command("hillclimb")
@click.argument("file", type=FILE)
@out_option
@click.option("--approve/--no-approve", default=None, help="Show each patch and ask; or never ask, even about code.")
@click.option(
    "--apply", "apply_anyway", is_flag=True, help="Write the best candidate to your files whatever the verdict."
)
@click.option("--allow-changes", is_flag=True, help="Resume although the app has changed. The report says so.")
@click.option("--ray", metavar="ADDRESS", help="Spread the trials over this Ray cluster.")
@json_option
def command(
    file: Path,
    out: Path | None,
    approve: bool | None,
    apply_anyway: bool,
    allow_changes: bool,
    ray: str | None,
    as_json: bool,
) -> None:
    """Improve an app a patch at a time, and say whether the result is worth merging.

    Your files change once, at the end, and only if the verdict is to merge. The same --out again resumes the climb.
    """
    from evalrunner.cli.running import publish_climb, warn
    from evalrunner.climb import Prompter, load_plan, run_climb
    from evalrunner.running import new_folder

    plan = load_plan(file)
    warn(plan.evaluation)
    folder = out or new_folder(f"{plan.evaluation.name}-climb")
    policy = None if approve is None else "always" if approve else "never"
    at_terminal = sys.stdin.isatty() and sys.stderr.isatty()
    prompter = Prompter(say=say, confirm=_confirm, watching=_watching, at_terminal=at_terminal, approve=policy)
    try:
        summary = run_climb(plan, folder, prompter, apply_anyway=apply_anyway, allow_changes=allow_changes, ray=ray)
    except (KeyboardInterrupt, click.Abort, FatalError):
        if folder.exists():
            say(f"What finished is kept. To go on, run the same command with --out {as_argument(folder)}")
        raise
    publish_climb(folder, summary, as_json=as_json)


def _confirm(question: str) -> bool:
    # asyncio's own handler would only cancel a task, and leave the prompt waiting.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return click.confirm(question, err=True)
    finally:
        signal.signal(signal.SIGINT, handler)


@asynccontextmanager
async def _watching(trials: int, budget: "Budget") -> AsyncIterator[Callable[[Trial], None]]:
    from evalrunner.cli.running import Progress, showing

    async with showing(progress := Progress(trials, budget)):
        yield progress.add
