"""One run from start to end, with a gateway and a budget of its own, and the `Listener` that follows its progress."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from evalrunner.config import Eval
from evalrunner.errors import FatalError
from evalrunner.event_loop import run_to_end
from evalrunner.llm import Budget, Gateway, holds_batches
from evalrunner.records import Trial
from evalrunner.running.preflight import refuse_bad_baseline
from evalrunner.running.reuse import Reusable
from evalrunner.running.runner import Runner, open_runner
from evalrunner.running.trial import Options
from evalrunner.store import SECRETS, StoredRun
from evalrunner.store.calls import charged_in
from evalrunner.wording import count


class Listener:
    """Follows a run or a climb. This one only keeps the messages. The command line's prints them, and can ask."""

    at_terminal = False

    def __init__(self) -> None:
        self.messages: list[str] = []

    def say(self, message: str) -> None:
        self.messages.append(SECRETS.hide(message))

    def warn_about(self, evaluation: Eval) -> None:
        for warning in evaluation.warnings:
            self.say(f"warning: {warning}")

    def confirm(self, question: str) -> bool:
        raise FatalError(f'there is nobody to answer "{question}"')

    @asynccontextmanager
    async def watching(self, trials: int, budget: Budget) -> AsyncIterator[Callable[[Trial], None] | None]:
        """Is entered while that many trials run. It may give a function to call with each result."""
        yield None


class Ended(NamedTuple):
    run: StoredRun
    stopped_by: FatalError | KeyboardInterrupt | None


def run_eval(evaluation: Eval, folder: Path, options: Options, listener: Listener) -> Ended:
    """Runs what is unfinished in `folder`. Once the run has begun, a stop is returned, so that it can be reported."""
    runner: Runner | None = None

    async def run() -> None:
        nonlocal runner
        settings = evaluation.settings
        batch = options.batch or holds_batches(folder)  # what was submitted is paid for, so it must be picked up
        llm = Gateway(settings.limits, settings.prices, batch_folder=folder if batch else None)
        async with llm, open_runner(evaluation, folder, llm, options) as runner:
            llm.budget.spent = charged_in(folder)  # the budget is for the whole run, however often it is resumed
            llm.budget.say = listener.say
            pending = len(runner.pending())
            doing = "regrading" if options.regrade else "resuming" if runner.trials else "running"
            listener.say(f"{doing} {count(pending, 'trial')} in {folder}")
            async with listener.watching(pending, llm.budget) as on_trial:
                await runner.run(on_trial=on_trial)
            if isinstance(runner.earlier, Reusable):
                listener.say(runner.earlier.account())

    refuse_bad_baseline(evaluation)
    stopped_by = None
    try:
        run_to_end(run())
    except (KeyboardInterrupt, FatalError) as error:
        if runner is None:
            raise
        stopped_by = error
    assert runner
    return Ended(runner.stored(), stopped_by)
