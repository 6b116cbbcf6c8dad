"""Runs an eval's unfinished trials into its folder."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from evalrunner.config import Eval
from evalrunner.english import count
from evalrunner.errors import FatalError
from evalrunner.graders import Panel
from evalrunner.records import Case, Key, Transcript, Trial, key_of, total
from evalrunner.run import plan
from evalrunner.run.concurrency import Concurrency
from evalrunner.run.crashes import BROKEN, CrashStreaks, never_answered
from evalrunner.run.executor import Executor
from evalrunner.run.folder import stored_cases
from evalrunner.run.grading import GradingJob, errored, instant_result, ungraded
from evalrunner.run.identity import Identities
from evalrunner.run.regrade import Regradable
from evalrunner.run.reuse import Reusable, as_given, stored_transcript
from evalrunner.run.schedule import Grading, Scheduler
from evalrunner.store import Journal, Manifest, SecretLost, StoredRun, read_lines, write_json
from evalrunner.store.runs import MANIFEST, RESULTS

FINISHED = ("graded", "truncated")


@dataclass
class Runner:
    """`open_runner` makes one."""

    evaluation: Eval
    folder: Path
    manifest: Manifest
    panel: Panel
    executor: Executor
    concurrency: Concurrency
    identities: Identities | None  # None when regrading, which calls no app
    earlier: Reusable | Regradable | None
    transcripts: Journal
    results: Journal
    retry_crashed: bool = False

    def __post_init__(self) -> None:
        self.trials = {key_of(trial): trial for _, trial in read_lines(self.folder / RESULTS, Trial)}
        self._cases = {case.id: case for case in self.evaluation.cases}
        self._stored_cases = list(stored_cases(self.evaluation))
        self._twice = plan.graded_twice(self.evaluation)

    def stored(self) -> StoredRun:
        return StoredRun(self.folder, self.manifest, self._stored_cases, self.trials)

    def pending(self, keys: Iterable[Key] | None = None) -> list[Key]:
        wanted = plan.planned(self.evaluation) if keys is None else dict.fromkeys(keys)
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
            if stop_if_broken and (crashes := never_answered(plan.planned(self.evaluation), self.trials)):
                self._stop_as_broken(crashes, "on every trial")
        except BaseException as error:
            self.manifest = replace(self.manifest, stopped=str(error) or "interrupted")
            with suppress(FatalError):  # a full disk may be why
                write_json(self.folder / MANIFEST, self.manifest)
            raise

    def _mark_retries(self, pending: list[Key]) -> None:
        """Before any runs, so that a kill cannot leave a flattered run unmarked."""
        known = (self.earlier.run.trials if self.earlier else {}) | self.trials
        retried = sum(key in known and known[key].crashed for key in pending)
        self.manifest = replace(self.manifest, retried_crashed=self.manifest.retried_crashed + retried)
        write_json(self.folder / MANIFEST, self.manifest)

    async def _start(self, key: Key) -> Grading | None:
        case = plan.for_repeat(self._cases[key[1]], key[2])
        stored = stored_transcript(self._before, key)
        transcript = self._standing(stored, case)
        if transcript is None:
            transcript = await self._answer(key, case, stored) if self.identities else self._regradable(key, case)
        if transcript is None:
            return None
        if trial := instant_result(self.panel, case, transcript):
            self._finish(trial)
            if trial.crashed and not trial.reused and self._stop_if_broken:
                self._count_crash(key)
            return None
        return partial(self._grade, case, transcript)

    def _standing(self, stored: Transcript | None, case: Case) -> Transcript | None:
        """A stored answer, if it can serve. A crash does, or trying again would pass any app in the end."""
        if stored is None or (self.retry_crashed if stored.crashed else stored.error is not None):
            return None
        with suppress(SecretLost):
            return as_given(stored, case, self.evaluation)
        return None

    def _count_crash(self, key: Key) -> None:
        if self._streaks is None:
            order = plan.planned(self.evaluation) if self._keys is None else self._keys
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
    """The last line for a trial wins, so it takes over what the failed try before it was billed."""
    if failed is None:
        return transcript
    if transcript.error is not None and transcript.cost_usd is None:  # it failed again, before reporting any cost
        cost_usd = failed.cost_usd
    else:
        cost_usd = total([transcript.cost_usd, failed.cost_usd or 0.0])
    user_cost_usd = total([transcript.user_cost_usd, failed.user_cost_usd])
    attempts = transcript.attempts + failed.attempts
    return replace(transcript, attempts=attempts, cost_usd=cost_usd, user_cost_usd=user_cost_usd)
