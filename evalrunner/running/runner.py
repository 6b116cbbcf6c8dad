"""Runs an eval's unfinished trials into its folder. `open_runner` checks everything first, and locks the folder.

A crash is a wrong answer, unless the app does nothing but crash. Then the app is broken, and the run stops.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from evalrunner.analysis.results import answered
from evalrunner.config import Eval
from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.graders import Graders
from evalrunner.llm import Gateway
from evalrunner.records import Case, Key, Transcript, Trial, key_of, total
from evalrunner.running import schedule
from evalrunner.running.folder import begin, describe, refuse_foreign, stored_cases
from evalrunner.running.identity import Identities, check_watch
from evalrunner.running.preflight import endpoints, preflight
from evalrunner.running.reuse import Regradable, Reusable, as_given, copy_attachments, stored_transcript
from evalrunner.running.schedule import Concurrency, Grading, Scheduler, all_graders, choose_concurrency
from evalrunner.running.trial import Executor, GradingJob, Options, errored, instant_result, open_executor, ungraded
from evalrunner.store import (
    SECRETS,
    Journal,
    Manifest,
    SecretLost,
    StoredRun,
    locked,
    read_manifest,
    read_trials,
    write_json,
)
from evalrunner.store.files import relative
from evalrunner.store.retention import RUN_FILES, keep_out_of_git
from evalrunner.store.runs import MANIFEST, RESULTS, TRANSCRIPTS
from evalrunner.wording import count

CRASHES_IN_A_ROW = 10
BROKEN = "app_broken"  # the stop reason of a crash that was made an error, because the app was broken


class CrashStreaks:
    """Finds too many crashes in a row, among one variant's trials in the order that they start.

    The order in which they end would mislead, since a crash ends sooner than an answer.
    """

    def __init__(self, order: Iterable[Key], earlier: Mapping[Key, Trial]) -> None:
        self._order: dict[str, list[Key]] = defaultdict(list)
        for key in order:
            self._order[key[0]].append(key)
        self._position = {key: n for keys in self._order.values() for n, key in enumerate(keys)}
        self._crashed = {key for key, trial in earlier.items() if trial.crashed}
        # Ten neighbours may each have an input that crashes the app. If they counted twice, the run could never end.
        self._counted_before = {key for key, trial in earlier.items() if trial.stop_reason == BROKEN}

    def add(self, key: Key) -> list[Key]:
        """The streak that this crash is part of, if it shows that the app is broken."""
        self._crashed.add(key)
        order, at = self._order[key[0]], self._position[key]
        before, after = (
            list(takewhile(self._crashed.__contains__, (order[n] for n in side)))
            for side in (range(at - 1, -1, -1), range(at, len(order)))
        )
        streak = [*reversed(before), *after]
        return streak if len(set(streak) - self._counted_before) >= CRASHES_IN_A_ROW else []


def never_answered(planned: Iterable[Key], trials: Mapping[Key, Trial]) -> list[Key]:
    """The crashes of each variant whose trials have all ended without an answer."""
    if not (crashes := [key for key, trial in trials.items() if trial.crashed and not trial.reused]):
        return []
    hopeful = {key[0] for key in planned if key not in trials or answered([trials[key]])}
    return [key for key in crashes if key[0] not in hopeful]


FINISHED = ("graded", "truncated")


@dataclass
class Runner:
    """`open_runner` makes one."""

    evaluation: Eval
    folder: Path
    manifest: Manifest
    graders: Graders
    executor: Executor
    concurrency: Concurrency
    identities: Identities | None  # None when regrading, which calls no app
    earlier: Reusable | Regradable | None
    transcripts: Journal
    results: Journal
    retry_crashed: bool = False

    def __post_init__(self) -> None:
        self.trials = read_trials(self.folder)
        self._cases = {case.id: case for case in self.evaluation.cases}
        self._stored_cases = list(stored_cases(self.evaluation))
        self._twice = schedule.graded_twice(self.evaluation)

    def stored(self) -> StoredRun:
        return StoredRun(self.folder, self.manifest, self._stored_cases, self.trials)

    def pending(self, keys: Iterable[Key] | None = None) -> list[Key]:
        wanted = schedule.planned(self.evaluation) if keys is None else dict.fromkeys(keys)
        return [key for key in wanted if not self._is_finished(self.trials.get(key))]

    def _is_finished(self, trial: Trial | None) -> bool:
        return trial is not None and trial.status in FINISHED and not (trial.crashed and self.retry_crashed)

    async def run(
        self,
        keys: Sequence[Key] | None = None,
        on_trial: Callable[[Trial], None] | None = None,
        *,
        stop_if_broken: bool = True,
    ) -> None:
        """Run those of `keys` (default: all) that are unfinished or errored."""
        self._keys, self._on_trial, self._stop_if_broken = keys, on_trial, stop_if_broken
        self._before = replace(self.stored(), trials=dict(self.trials))
        self._streaks: CrashStreaks | None = None  # made at the first crash, which most runs never have
        pending = self.pending(keys)
        if self.retry_crashed:
            self._mark_retries(pending)
        try:
            await Scheduler(self._start, pending, self.concurrency).run()
            if stop_if_broken and (crashes := never_answered(schedule.planned(self.evaluation), self.trials)):
                self._stop_as_broken(crashes, "on every trial")
        except BaseException as error:
            self.manifest = replace(self.manifest, stopped=str(error) or "interrupted")
            with suppress(FatalError):  # a full disk may be why
                write_json(self.folder / MANIFEST, self.manifest)
            raise

    def _mark_retries(self, pending: list[Key]) -> None:
        """Records the retries before any starts. They can raise the score, so a kill must not lose the record."""
        known = (self.earlier.run.trials if self.earlier else {}) | self.trials
        retried = sum(key in known and known[key].crashed for key in pending)
        self.manifest = replace(self.manifest, retried_crashed=self.manifest.retried_crashed + retried)
        write_json(self.folder / MANIFEST, self.manifest)

    async def _start(self, key: Key) -> Grading | None:
        case = schedule.for_repeat(self._cases[key[1]], key[2])
        stored = stored_transcript(self._before, key)
        transcript = self._standing(stored, case)
        if transcript is None:
            transcript = await self._answer(key, case, stored) if self.identities else self._regradable(key, case)
        if transcript is None:
            return None
        if trial := instant_result(self.graders, case, transcript):
            self._finish(trial)
            if trial.crashed and not trial.reused and self._stop_if_broken:
                self._count_crash(key)
            return None
        return partial(self._grade, case, transcript)

    def _standing(self, stored: Transcript | None, case: Case) -> Transcript | None:
        """A stored answer, if it is usable. A crash is usable: with enough retries, any app would pass."""
        if stored is None or (self.retry_crashed if stored.crashed else stored.error is not None):
            return None
        with suppress(SecretLost):
            return as_given(stored, case, self.evaluation)
        return None

    def _count_crash(self, key: Key) -> None:
        if self._streaks is None:
            order = schedule.planned(self.evaluation) if self._keys is None else self._keys
            finished = {k: t for k, t in self._before.trials.items() if not (t.crashed and self.retry_crashed)}
            self._streaks = CrashStreaks(order, finished)
        if streak := self._streaks.add(key):
            self._stop_as_broken(streak, f"{count(len(streak), 'time')} in a row")

    def _stop_as_broken(self, crashes: list[Key], how_often: str) -> None:
        """These crashes say nothing of the app's quality, so they become errors, which resuming runs again."""
        run, error = self.stored(), self.trials[crashes[0]].error
        for transcript in list(run.transcripts(key for key in crashes if self.trials[key].crashed)):
            self.transcripts.append(unscored := replace(transcript, crashed=False, stop_reason=BROKEN))
            self.results.append(trial := errored(unscored))
            self.trials[key_of(trial)] = trial
        which = f' of the variant "{crashes[0][0]}"' if len(self.evaluation.variants) > 1 else ""
        raise FatalError(f"the app{which} seems to be broken, since it crashed {how_often}:\n{error}")

    async def _answer(self, key: Key, case: Case, failed: Transcript | None) -> Transcript:
        assert self.identities
        request = self.identities.request(key, case)
        transcript = self._standing(self.earlier.find(key, request), case) if self.earlier else None
        if transcript is None:
            answer = await self.executor.answer(key, case, request, partial(self._save_unfinished, failed))
            transcript = _after(failed, answer)
        self.transcripts.append(transcript)
        return transcript

    def _regradable(self, key: Key, case: Case) -> Transcript | None:
        if not (self.earlier and (stored := self.earlier.find(key, ""))):
            return None
        self.transcripts.append(stored)
        try:
            return as_given(stored, case, self.evaluation)
        except SecretLost as lost:
            job = GradingJob(case, stored, earlier=None, twice=False)
            self._finish(ungraded(job, f"{lost}; set its variable, or start a new run"))
            return None

    def _save_unfinished(self, failed: Transcript | None, unfinished: Transcript) -> None:
        self.transcripts.append(transcript := _after(failed, unfinished))
        self._finish(errored(transcript))

    async def _grade(self, case: Case, transcript: Transcript) -> None:
        key = key_of(transcript)
        job = GradingJob(case, transcript, self.trials.get(key), twice=key in self._twice)
        self._finish(await self.executor.grade(job, self._finish))

    def _finish(self, trial: Trial) -> None:
        self.results.append(trial)
        self.trials[key_of(trial)] = trial
        if self._on_trial:
            self._on_trial(trial)


def _after(failed: Transcript | None, transcript: Transcript) -> Transcript:
    """Adds the cost of an earlier, failed try, because readers use only the last line of a trial."""
    if failed is None:
        return transcript
    if transcript.error is not None and transcript.cost_usd is None:  # it failed again, before reporting any cost
        cost_usd = failed.cost_usd
    else:
        cost_usd = total([transcript.cost_usd, failed.cost_usd or 0.0])
    user_cost_usd = total([transcript.user_cost_usd, failed.user_cost_usd])
    attempts = transcript.attempts + failed.attempts
    return replace(transcript, attempts=attempts, cost_usd=cost_usd, user_cost_usd=user_cost_usd)


@asynccontextmanager
async def open_runner(
    evaluation: Eval, folder: Path, llm: Gateway, options: Options | None = None
) -> AsyncIterator[Runner]:
    """Raises InputError, with nothing spent, if the run cannot start."""
    options = options or Options()
    refuse_foreign(folder)
    identities, earlier = _sources_of_answers(evaluation, folder, options)
    manifest = _manifest(evaluation, folder, identities, options)
    SECRETS.add_from_settings([evaluation.settings, all_graders(evaluation)])
    async with AsyncExitStack() as stack:
        local = await stack.enter_async_context(open_executor(evaluation, folder, llm, options))
        await preflight(evaluation, local)
        for endpoint in endpoints(evaluation, local):
            llm.check_credentials(endpoint)
        SECRETS.spare(lambda: repr([folder.absolute(), manifest, evaluation.cases]))
        executor: Executor = local
        concurrency = choose_concurrency(evaluation, local.answerer.apps.values(), llm)
        if options.ray:
            from evalrunner.cluster import open_cluster

            cluster = open_cluster(evaluation, folder, local, concurrency, options)
            executor, concurrency = await stack.enter_async_context(cluster)
        stack.enter_context(locked(folder))
        keep_out_of_git(folder, RUN_FILES, [*evaluation.case_files, *([earlier.run.folder] if earlier else [])])
        manifest = begin(folder, manifest, evaluation, allow_changes=options.allow_changes)
        if earlier:
            copy_attachments(earlier.run.folder, folder)
        transcripts, results = (stack.enter_context(closing(Journal(folder / name))) for name in (TRANSCRIPTS, RESULTS))
        parts = (local.graders, executor, concurrency, identities, earlier, transcripts, results)
        yield Runner(evaluation, folder, manifest, *parts, retry_crashed=options.retry_crashed)


def _sources_of_answers(
    evaluation: Eval, folder: Path, options: Options
) -> tuple[Identities | None, Reusable | Regradable | None]:
    """The identities of the apps to call, if any, and the earlier run to take answers from, if any."""
    source = options.regrade or options.reuse
    if source and source.resolve() == folder.resolve():
        cause = f"a run cannot be {'regraded into' if options.regrade else 'reused by'} itself"
        raise InputError(Problem(str(folder), cause, "choose another --out"))
    if options.regrade:
        return None, Regradable(options.regrade, evaluation)
    check_watch(evaluation)
    identities = Identities(evaluation, folder)
    return identities, Reusable(options.reuse, evaluation, identities) if options.reuse else None


def _manifest(evaluation: Eval, folder: Path, identities: Identities | None, options: Options) -> Manifest:
    manifest = describe(evaluation, folder, identities.hashes() if identities else {})
    if options.regrade:
        app_hashes = read_manifest(options.regrade).app_hashes
        manifest = replace(manifest, app_hashes=app_hashes, regraded_from=relative(options.regrade, folder))
    if options.reuse:
        manifest = replace(manifest, reused_from=relative(options.reuse, folder))
    if source := options.regrade or options.reuse:  # retries raised the score of these answers too
        manifest = replace(manifest, retried_crashed=read_manifest(source).retried_crashed)
    if options.copy:  # the copy is temporary, so record the original's path
        original = Path(folder.absolute().anchor, evaluation.path.relative_to(options.copy))
        manifest = replace(manifest, eval_file=relative(original, folder))
    return manifest
