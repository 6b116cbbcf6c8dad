"""Progress on stderr: a live line on a terminal, and a plain one now and then elsewhere."""

import asyncio
import math
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from evalrunner.cli.output import say
from evalrunner.english import in_one_line
from evalrunner.llm import Budget
from evalrunner.records import Trial
from evalrunner.report.text import clip, dollars, printable, seconds
from evalrunner.store import SECRETS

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
