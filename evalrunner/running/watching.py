"""`run --watch`: the files that an eval depends on, and a new run after each save to one of them.

A change is found by comparing a file's status with an earlier look. The system's events only say when to look, so
none can be lost between two waits, and an editor's temporary files mean nothing.
"""

import asyncio
import glob
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from evalrunner.cases.rows import Place
from evalrunner.config import Eval
from evalrunner.errors import FatalError, InputError
from evalrunner.llm import Budget, Gateway
from evalrunner.process import Spares
from evalrunner.project import files_in
from evalrunner.project.dependencies import SCRIPTS, paths_written_by, source_of
from evalrunner.project.environment import own_env_files
from evalrunner.project.listing import DATABASES, is_in_output, is_leftover, project_files
from evalrunner.project.project import FILE, is_stray
from evalrunner.running.files import Files, case_patterns, project_of
from evalrunner.running.folder import REPORTS
from evalrunner.running.opening import open_runner
from evalrunner.running.preflight import refuse_bad_baseline
from evalrunner.running.runner import Runner
from evalrunner.running.session import Listener
from evalrunner.running.suite import Plan
from evalrunner.store import StoredRun
from evalrunner.store.calls import read_calls
from evalrunner.store.retention import REVIEW_FILES
from evalrunner.store.runs import RESULTS, TRANSCRIPTS
from evalrunner.wording import count, listed

_QUIET_MS, _LONGEST_BURST_MS = 30, 500  # a save is over when no event has come for the first of these
_SAVES_IN_A_ROW = 10  # each during the run that the one before it began
_Status = tuple[int, ...] | None  # None if the file is missing
_UNSEEN: _Status = ()


def _status(file: Path) -> _Status:
    try:
        found = file.stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size, found.st_ino


def _plain(files: Iterable[Path]) -> set[Path]:
    return {Path(os.path.abspath(file)) for file in files}


@dataclass(frozen=True)
class _Listing:
    sources: set[Path]  # only a person writes these
    data: set[Path]  # the eval or its code names these, and the code may also write them
    around: set[Path]  # these count only because the app has no `watch`
    written: set[str]  # the file names that the code is seen to write to

    @property
    def files(self) -> set[Path]:
        return self.sources | self.data | self.around


_NOTHING = _Listing(set(), set(), set(), set())


def _listing_of(evaluation: Eval, patterns: Iterable[str]) -> _Listing:
    project, folder, apps = project_of(evaluation), evaluation.folder, [each.app for each in evaluation.variants]
    matched = (Path(name) for pattern in patterns for name in glob.glob(pattern, recursive=True))
    cases = [file for file in matched if not (is_leftover(file.name) or is_in_output(file))]
    files = Files(evaluation, REPORTS)
    used = project.grader_helpers.union(*map(files.named_by_code, apps))
    code = {file for file in used | project.grader_files if file.suffix in SCRIPTS}
    sources = {*evaluation.config_files, *project.case_files, *cases, *project.grader_files, *project.app_files, *code}
    sources.update(project.env_files, *(own_env_files(app, folder) for app in apps))
    data = {*used, *(file for path in project.inputs for file in files_in(path))}
    data.update(file for app in apps for pattern in app.get("watch") or () for file in project.matching(pattern))
    written = {os.path.basename(path) for file in code for path in paths_written_by(source_of(file))}
    around = (file for app in apps for file in files.files_around(app))
    return _Listing(_plain(sources), _plain(data), _plain(around), written)


class Followed:
    def __init__(self, eval_file: Path, say: Callable[[str], None]) -> None:
        self._eval_file, self._say, self._reports = Path(os.path.abspath(eval_file)), say, REPORTS.absolute()
        self._evaluation: Eval | None = None  # the last that loaded
        self._case_patterns: list[str] = []
        self._blamed: set[Path] | None = None  # the files of the problems, while it does not load
        self._listing = _NOTHING
        self._seen: dict[Path, _Status] = {}
        self._new_folders: set[Path] = set()
        self._began_ns = 0
        self._suspects = Counter[Path]()  # in how many runs in a row each has changed
        self._outputs: set[Path] = set()
        self._by_hand: set[Path] = set()  # these have changed while no run was going

    def __len__(self) -> int:
        return len(self._seen)

    def begin(self) -> None:
        """Call it before the eval is read."""
        self._began_ns, self._seen = time.time_ns(), {file: _status(file) for file in self._seen}

    def follow(self, loaded: Eval | InputError) -> None:
        if isinstance(loaded, Eval):
            self._evaluation, self._blamed = loaded, None
            self._case_patterns = list(case_patterns(loaded.config_files if loaded.case_files else ()))
        else:
            names = [Place.parse(problem.place).file for problem in loaded.problems]
            places = (home / name for name in names for home in (Path(), self._eval_file.parent))
            self._blamed = _plain(filter(os.path.isfile, places))
        self._listing = self._list()
        self._seen = {file: self._seen.get(file) or self._first_look(file) for file in self._listing.files}

    def _first_look(self, file: Path) -> _Status:
        """A file that was written after the eval began to be read may have been read too early."""
        status = _status(file)
        is_late = status and self._began_ns <= status[0] <= time.time_ns()
        return _UNSEEN if is_late else status

    def _list(self) -> _Listing:
        listing = _listing_of(self._evaluation, self._case_patterns) if self._evaluation else _NOTHING
        around = listing.around
        if self._blamed is not None:  # any file may be the one that fixes it
            around = around | {file for file in project_files(self._eval_file.parent) if not is_stray(file.name)}
        sources = {self._eval_file, *listing.sources, *(self._blamed or ())}
        data, around = ({f for f in files if not f.is_relative_to(self._reports)} for files in (listing.data, around))
        return _Listing(sources, data, around, listing.written)

    def edited_sources(self) -> set[Path]:
        files = self._listing.sources | {
            file for file in self._by_hand & self._seen.keys() if not self._is_output(file)
        }
        return {file for file in files if _status(file) != self._seen.get(file)}

    def changes(self) -> dict[Path, bool]:
        """Each file that has changed since the last look, and whether it was there then."""
        self._listing, before = self._list(), self._seen
        self._seen = {file: _status(file) for file in {*before, *self._listing.files}}
        return {file: before.get(file) is not None for file, now in self._seen.items() if now != before.get(file)}

    def saved_during_run(self, *, has_paid: bool) -> set[Path]:
        """The changes that are not the app's own output.

        A file in doubt counts as saved, which costs one more run. It is output if it changes in that run too, and that
        run found no call changed; or else if it changes in a third. One that a person is known to edit takes many more.
        """
        changes, listing = self.changes(), self._listing
        saved = changes.keys() & listing.sources
        if self._blamed is None and not self._runs_user_code:
            return set(changes)
        doubtful = {
            file: file if was_there else file.parent
            for file, was_there in changes.items()
            if file not in saved and (was_there or file in listing.data) and not self._is_output(file)
        }
        self._suspects = Counter({suspect: self._suspects[suspect] + 1 for suspect in doubtful.values()})
        for suspect, times in self._suspects.items():
            if times >= (_SAVES_IN_A_ROW if suspect in self._by_hand else 3 if has_paid else 2):
                self._outputs.add(suspect)
                self._say(f"note: {os.path.relpath(suspect)} changes during every run, so it is taken to be output")
        return saved | {file for file, suspect in doubtful.items() if suspect not in self._outputs}

    def saved_since_run(self) -> set[Path]:
        """For the moment in which the result is printed, perhaps into a file."""
        return {file for file in self.changes() if file in self._listing.sources or not self._is_output(file)}

    async def next_save(self) -> set[Path]:
        """For when no run is going, so that no change can be the app's."""
        saved = await self.wait_for(self.changes)
        self._by_hand |= saved
        self._outputs -= saved
        return saved

    @property
    def _runs_user_code(self) -> bool:
        assert self._evaluation
        return self._evaluation.app_runs_code or self._evaluation.graders_run_code

    def _is_output(self, file: Path) -> bool:
        is_in_doubt = file.suffix not in SCRIPTS and file not in self._by_hand
        is_known = file in self._outputs or (file.parent in self._outputs and is_in_doubt)
        return is_known or file.name in self._listing.written or file.name.endswith(DATABASES)

    async def wait_for(self, look: Callable[[], Collection[Path]]) -> set[Path]:
        """Until `look` finds a change. It is called at once, and then after each burst of events."""
        while True:
            stop = asyncio.Event()
            woken = asyncio.create_task(self._next_events(stop))
            try:
                await asyncio.sleep(0)  # it starts to listen, so a save from now on is heard
                if found := look():
                    return set(found)
                await asyncio.shield(woken)
                if found := look():
                    return set(found)
            finally:
                stop.set()  # a cancelled task waits for the listening thread, which takes up to 5 s without this
                woken.cancel()
                await asyncio.gather(woken, return_exceptions=True)

    async def _next_events(self, stop: asyncio.Event) -> None:
        """It listens to folders, since an editor replaces a file. Not to those below them, which may be huge."""
        from watchfiles import awatch

        files = [*self._seen, *(Path(os.path.realpath(file)) for file in self._seen if file.is_symlink())]
        homes = {file.parent for file in files} | self._new_folders
        above = {folder for home in homes for folder in home.parents if folder.is_relative_to(self._eval_file.parent)}
        folders = {next(filter(os.path.isdir, (folder, *folder.parents))) for folder in homes | above}
        with suppress(FileNotFoundError):  # a folder has just gone, which is a change too
            async for events in awatch(
                *folders,
                watch_filter=self._may_matter,
                recursive=False,
                stop_event=stop,
                ignore_permission_denied=True,
                step=_QUIET_MS,
                debounce=_LONGEST_BURST_MS,
            ):
                self._new_folders.update(Path(path) for _, path in events if os.path.isdir(path))
                return

    def _may_matter(self, _change: object, path: str) -> bool:
        file = Path(path)
        if file in self._seen:
            return True
        return not (is_leftover(file.name) or is_stray(file.name) or file == self._reports or is_in_output(file))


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
