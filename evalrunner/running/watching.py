"""`run --watch`: a new run after each save, which takes all that it can from the session's earlier runs."""

import asyncio
import os
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from evalrunner.errors import FatalError, InputError
from evalrunner.llm import Budget, Gateway
from evalrunner.process import Spares
from evalrunner.project.project import FILE
from evalrunner.running.following import Followed
from evalrunner.running.preflight import refuse_bad_baseline
from evalrunner.running.runner import Runner, open_runner
from evalrunner.running.session import Listener
from evalrunner.running.suite import Plan
from evalrunner.store import StoredRun
from evalrunner.store.calls import read_calls
from evalrunner.store.retention import REVIEW_FILES
from evalrunner.store.runs import RESULTS, TRANSCRIPTS
from evalrunner.wording import count, listed

MOST_KEPT = 20  # runs, to replay from when an edit is undone
_PRINTING_S = 0.1  # for what we print to reach a file, as through `tee`


class _Outdated(FatalError):
    """A save has made the run's result stale."""


@dataclass(frozen=True)
class Round:
    """A run that is up to date with the files."""

    run: StoredRun
    previous: StoredRun | None  # the last that was shown and not stopped
    stopped_by: FatalError | None
    paid: int  # calls, with those of the outdated runs since the last result
    replayed: int
    spent_usd: float  # since the session began


class Watch:
    def __init__(
        self, eval_file: Path, plan: Callable[[], Plan], show: Callable[[Round], None], listener: Listener
    ) -> None:
        """`plan` reads the eval afresh."""
        self._plan, self._show, self._listener = plan, show, listener
        self._followed, self._spares = Followed(eval_file, listener.say), Spares()
        self._kept: dict[Path, bool] = {}  # the session's runs, oldest first, and whether each paid for a call
        self._shown: StoredRun | None = None
        self._under_way: Runner | None = None
        self._warned: set[str] = set()
        self._spent_usd, self._paid = 0.0, 0

    async def for_ever(self) -> None:
        try:
            while True:
                saved = await self._round() or await self._rest()
                self._listener.say(f"\nchanged: {listed(sorted(map(os.path.relpath, saved)))}")
        finally:
            await self._spares.close()

    def finish(self) -> Path | None:
        """Deletes the session's runs, except the last that was shown and the later ones. Returns the newest."""
        if self._under_way:
            self._forget_mixed_answers(self._under_way, self._followed.changes())
        folders = list(self._kept)
        for folder in folders[: folders.index(self._shown.folder)] if self._shown else ():
            self._delete(folder)
        return next(reversed(self._kept), None)

    async def _rest(self) -> set[Path]:
        self._listener.say(f"watching {count(len(self._followed), 'file')}; Ctrl-C stops")
        await self._spares.refill()
        await asyncio.sleep(_PRINTING_S)
        return self._followed.saved_since_run() or await self._followed.next_save()

    async def _round(self) -> set[Path]:
        """Runs once, and shows the result. If files were saved meanwhile, it returns them instead."""
        self._followed.begin()
        try:
            plan = self._plan()
        except InputError as error:
            self._followed.follow(error)
            return self._unless_mended(error)
        self._followed.follow(plan.jobs[0].evaluation)
        try:
            runner, stopped_by = await self._run(plan)
        except (InputError, FatalError) as error:
            return self._unless_mended(error)
        calls = [call for call in read_calls(runner.folder) if call.request and not call.restart]
        paid = sum(not call.replayed for call in calls)
        self._paid += paid
        self._kept[runner.folder] = bool(paid) or any(not trial.reused for trial in runner.trials.values())
        saved = self._followed.saved_during_run(has_paid=bool(paid))
        self._forget_mixed_answers(runner, saved)
        self._under_way = None
        self._make_room()
        if not (saved or isinstance(stopped_by, _Outdated)):
            run = runner.stored()
            self._show(Round(run, self._shown, stopped_by, self._paid, len(calls) - paid, self._spent_usd))
            self._shown, self._paid = self._shown if stopped_by else run, 0
        return saved

    def _unless_mended(self, error: InputError | FatalError) -> set[Path]:
        if not (saved := self._followed.saved_during_run(has_paid=False)):
            self._listener.say(str(error) if isinstance(error, InputError) else f"stopped: {error}")
        return saved

    async def _run(self, plan: Plan) -> tuple[Runner, FatalError | None]:
        job, say = plan.jobs[0], self._listener.say
        evaluation, settings = job.evaluation, job.evaluation.settings
        for warning in (str(each) for each in evaluation.warnings if str(each) not in self._warned):
            self._warned.add(warning)
            say(f"warning: {warning}")
        refuse_bad_baseline(evaluation)
        earlier = [*filter(Path.is_dir, reversed(self._kept)), *job.options.reused]
        options = replace(job.options, reuse=None, earlier=earlier, spares=self._spares)
        budget = plan.budget or Budget(settings.limits.budget_usd)
        budget.say = say
        budget.charge(self._spent_usd)  # the budget is for the whole session
        llm = Gateway(settings.limits, settings.prices, budget=budget)
        try:
            async with llm, open_runner(evaluation, job.folder, llm, options) as runner:
                self._kept[job.folder], self._under_way = True, runner
                async with self._listener.watching(len(runner.pending()), budget) as on_trial:
                    interrupting = asyncio.create_task(self._wind_down_on_a_save(runner))
                    try:
                        await runner.run(on_trial=on_trial)
                    except FatalError as error:
                        return runner, error
                    finally:
                        interrupting.cancel()
                return runner, None
        finally:
            self._spent_usd = budget.spent

    async def _wind_down_on_a_save(self, runner: Runner) -> None:
        await self._followed.wait_for(self._followed.edited_sources)
        runner.wind_down(_Outdated("a file was saved"))

    def _forget_mixed_answers(self, runner: Runner, saved: Collection[Path]) -> None:
        """If the app changed while it ran, an answer may be of either version. Its calls can still be replayed."""
        names = {os.path.relpath(file, runner.evaluation.folder).replace(os.sep, "/") for file in saved}
        if any(name.removeprefix(FILE) in names for name in runner.manifest.app_hashes):
            for name in (RESULTS, TRANSCRIPTS):
                (runner.folder / name).write_bytes(b"")

    def _make_room(self) -> None:
        """A run that only replayed others goes first."""
        if len(self._kept) > MOST_KEPT:
            older = [folder for folder in list(self._kept)[:-1] if not (self._shown and folder == self._shown.folder)]
            self._delete(min(older, key=self._kept.__getitem__))

    def _delete(self, folder: Path) -> None:
        del self._kept[folder]
        if not any((folder / name).exists() for name in REVIEW_FILES):
            shutil.rmtree(folder, ignore_errors=True)
