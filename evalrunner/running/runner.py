"""Runs an eval's unfinished trials into its folder."""

from asyncio import CancelledError
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from evalrunner.config import Eval
from evalrunner.errors import BudgetReached, FatalError, cut_short
from evalrunner.event_loop import let_others_catch_up
from evalrunner.graders import Graders
from evalrunner.graders.grading import Grading
from evalrunner.llm import Account, Meter
from evalrunner.llm.meter import APP
from evalrunner.records import Case, Key, Transcript, Trial, key_of
from evalrunner.running import schedule
from evalrunner.running.estimate import first_guesses
from evalrunner.running.folder import stored_cases
from evalrunner.running.identity import Identities
from evalrunner.running.regrading import Regradable
from evalrunner.running.reuse import Reusable, as_given, copy_attachments, stored_transcript
from evalrunner.running.schedule import Concurrency, Scheduler
from evalrunner.running.stops import (
    ALIKE_WHEN_FREE,
    BROKEN,
    MOST_AHEAD,
    BlindSpots,
    CrashStreaks,
    DeadServer,
    SameRejection,
    key_to_go_ahead,
    never_answered,
)
from evalrunner.running.trial import Executor, errored, graded, instant_result, result_of
from evalrunner.store import (
    Journal,
    Manifest,
    SecretLost,
    StoredRun,
    read_trials,
    write_json,
)
from evalrunner.store.calls import app_costs, missing_calls, read_calls
from evalrunner.store.runs import MANIFEST, Against, StopKind
from evalrunner.wording import count

FINISHED = ("graded", "truncated")


def _any_graded(trials: Iterable[Trial]) -> bool:
    return any(trial.status == "graded" and not trial.crashed for trial in trials)


def _kind_of(stop: BaseException) -> StopKind:
    return "budget" if isinstance(stop, BudgetReached) else "error" if isinstance(stop, Exception) else "interrupt"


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
    meter: Meter
    retry_crashed: bool = False
    is_batched: bool = False
    shares_budget: bool = False  # with other runs, whose trials come before its second opinions

    def __post_init__(self) -> None:
        self.trials = read_trials(self.folder)
        self._cases = {case.id: case for case in self.evaluation.cases}
        self._stored_cases = list(stored_cases(self.evaluation))
        self._sample = schedule.graded_twice(self.evaluation)
        for call in missing_calls(self.folder, self.trials):
            Account(self.meter, call.key).book(call)
        if isinstance(self.earlier, Reusable):
            self.meter.earlier = self.earlier.calls
        self.meter.load(read_calls(self.folder), self._is_settled)
        self._blind_spots = BlindSpots(self.evaluation.variants, self.meter, self.trials.values())
        if self._has_budget:
            self._learn_prices()

    @property
    def _has_budget(self) -> bool:
        return self.meter.budget.limit is not None

    def _learn_prices(self) -> None:
        for variant in self.evaluation.variants:
            prices = self.meter.prices[variant.id]
            prices.answering.guess, prices.grading.guess = first_guesses(self.evaluation, variant)
            declared = variant.app.get("cost_usd")
            if isinstance(declared, int | float) and not self.meter.highest[variant.id, APP]:
                self.meter.highest[variant.id, APP] = declared  # so that even the first call reserves it
        for trial in self.trials.values():
            self._learn_price(trial)

    def _learn_price(self, trial: Trial) -> None:
        self.meter.prices[trial.variant].learn(trial, self.meter.replayed_usd.get(key_of(trial), 0.0))

    def stored(self) -> StoredRun:
        return StoredRun(self.folder, self.manifest, self._stored_cases, self.trials)

    def pending(self, keys: Iterable[Key] | None = None) -> list[Key]:
        wanted = schedule.planned(self.evaluation) if keys is None else dict.fromkeys(keys)
        return [key for key in wanted if not self._is_finished(self.trials.get(key))]

    def _is_finished(self, trial: Trial | None) -> bool:
        return trial is not None and trial.status in FINISHED and not (trial.crashed and self.retry_crashed)

    def _is_settled(self, key: Key) -> bool:
        """Whether it will never make another call, not even for a second opinion."""
        return self._is_finished(self.trials.get(key)) and key not in self._sample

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
        if ahead := self._key_to_go_ahead(pending):
            pending = [ahead, *(key for key in pending if key != ahead)]
        watched = pending if stop_if_broken else ()
        self._rejections = SameRejection(watched, self.trials, MOST_AHEAD if ahead else ALIKE_WHEN_FREE)
        self._dead_server = DeadServer(watched, self.trials)
        try:
            await self._run_all(pending, self._has_tried_every_role if ahead else None)
            if stop_if_broken and (crashes := never_answered(schedule.planned(self.evaluation), self.trials)):
                self._stop_as_broken(crashes, "on every trial")
            if keys is None:
                self._blind_spots.check_swaps()
            if self._has_budget and not self.shares_budget:
                await self.buy_second_opinions()
        except BaseException as error:
            self.record_stop(error)
            raise
        finally:
            if pending:
                self._record_tables_written()
            self.record_late_calls()

    def record_late_calls(self) -> None:
        """Adds to each trial's rows the calls that its app made after those were written."""
        run = self.stored()
        with suppress(FatalError):  # a full disk. The calls have their own lines
            for key, usd in app_costs(self.folder, self.trials.keys() & self.meter.called_late).items():
                shown = self.trials[key].cost_usd
                if shown is not None and (usd is None or round(usd - shown, 9) > 0):
                    if transcript := stored_transcript(run, key):
                        self.transcripts.append(replace(transcript, cost_usd=usd))
                    self.trials[key] = replace(self.trials[key], cost_usd=usd)
                    self.results.append(self.trials[key])

    def _record_tables_written(self) -> None:
        if self.identities and (marks := self.identities.tables_written(self.manifest.app_hashes)):
            self.manifest = replace(self.manifest, app_hashes=self.manifest.app_hashes | marks)
            with suppress(FatalError):  # a resume can still tell them by their times
                write_json(self.folder / MANIFEST, self.manifest)

    def record_stop(self, error: BaseException) -> None:
        self.manifest = replace(self.manifest, stopped=str(error) or "interrupted", stop_kind=_kind_of(error))
        with suppress(FatalError):  # a full disk may be why
            write_json(self.folder / MANIFEST, self.manifest)
            self._record_killed_trials()

    def _record_killed_trials(self) -> None:
        """A trial that was killed has paid calls but no row. If this try did not reach it, a row shows that cost."""
        run, error = self.stored(), cut_short(KeyboardInterrupt())
        for key in self.pending():
            account, row = self.meter.account(key), self.trials.get(key)
            shown = (row.cost_usd, row.user_cost_usd, row.judge_cost_usd) if row else ()
            paid = (account.cost("app"), account.cost("user"), account.cost("judge"))
            self.meter.keep(account)
            if round(sum(filter(None, paid)) - sum(filter(None, shown)), 9) <= 0:
                continue
            stored = stored_transcript(run, key)
            if stored and (stored.error is None or stored.crashed):  # it was being graded
                row = graded(stored, row.grades if row else (), cost=account.cost("judge"), error=error)
            else:
                unfinished = Transcript(variant=key[0], case_id=key[1], repeat=key[2], request="")
                row = errored(self._store(unfinished, account, stored, error))
            self.results.append(row)
            self.trials[key] = row

    def record_against(self, against: Against) -> None:
        self.manifest = replace(self.manifest, against=against)
        write_json(self.folder / MANIFEST, self.manifest)

    def draw_on(self, sources: Sequence[Path], *, same_as: Identities | None = None, code_change: str = "") -> None:
        """Like `Options.earlier`, for runs that have ended since this one was opened.

        `same_as` is this very app, as the first source knows it.
        """
        identities = same_as or self.identities
        assert identities
        options = {"retry_crashed": self.retry_crashed, "with_own": True}
        self.earlier = Reusable(sources, self.evaluation, identities, code_change, **options)
        copy_attachments(sources[0], self.folder)
        self.meter.earlier = calls = self.earlier.calls
        assert calls
        for call in read_calls(self.folder):
            calls.already_took(call)

    def wind_down(self, why: FatalError) -> None:
        """Starts no more trials, and lets those that are running finish."""
        self._scheduler.wind_down(why)

    def _key_to_go_ahead(self, pending: Sequence[Key]) -> Key | None:
        """The trial to run alone first. None if no paid answer could be wasted, or these settings worked before."""
        earlier = self.earlier.run if self.earlier else None
        if not self._stop_if_broken or self.is_batched or self.identities is None or self._has_tried_every_role():
            return None
        has_same_graders = earlier and earlier.manifest.grader_hashes == self.manifest.grader_hashes
        if earlier and has_same_graders and _any_graded(earlier.trials.values()):
            return None
        return key_to_go_ahead(self.evaluation, pending, self._cases)

    def _has_tried_every_role(self) -> bool:
        return _any_graded(self.trials.values())

    async def _run_all(self, keys: Sequence[Key], may_all_start: Callable[[], bool] | None = None) -> None:
        self._scheduler, self._unfinished = Scheduler(keys, self.concurrency, in_order=self._has_budget), len(keys)
        await self._scheduler.run(self._run_trial, may_all_start)

    def owed_second_opinions(self) -> list[Key]:
        """The trials whose second opinions had to wait for the budget."""
        if not self._has_budget:
            return []
        ended = (self.trials[key] for key in sorted(self._sample & self.trials.keys()))
        scored = (trial for trial in ended if trial.status == "graded" and not trial.crashed)
        return [key_of(t) for t in scored if self.graders.owe_second_opinions(self._cases[t.case_id], t.second_grades)]

    async def buy_second_opinions(self) -> None:
        """Gets the second opinions that had to wait, as far as the budget allows."""
        self._before, self._on_trial = self.stored(), None
        with suppress(BudgetReached):
            await self._run_all(self.owed_second_opinions())

    def _mark_retries(self, pending: list[Key]) -> None:
        """Records the retries before any starts. They can raise the score, so a kill must not lose the record."""
        known = (self.earlier.run.trials if self.earlier else {}) | self.trials
        retried = sum(key in known and known[key].crashed for key in pending)
        self.manifest = replace(self.manifest, retried_crashed=self.manifest.retried_crashed + retried)
        write_json(self.folder / MANIFEST, self.manifest)

    async def _run_trial(self, key: Key) -> None:
        """Takes the answer from this run, or from an earlier one, or else from the app. Then grades it."""
        case = schedule.for_repeat(self._cases[key[1]], key[2])
        stored, result = stored_transcript(self._before, key), self.trials.get(key)
        if transcript := self._usable(stored, case):
            await self._grade_stored(case, transcript, result)
        elif self._is_finished(result):  # it came for a second opinion, but its answer is of no use
            return
        elif self.identities is None:
            if transcript := self._regradable(key, case):
                await self._grade_stored(case, transcript)
        elif transcript := self._reused(key, case, request := self.identities.request(key, case)):
            await self._grade_stored(case, transcript)
        else:
            await self._answer_and_grade(key, case, request, stored)
        if (trial := self.trials.get(key)) and trial is not result:
            self._rejections.check(trial)
            self._dead_server.check(trial)

    async def _grade_stored(self, case: Case, transcript: Transcript, earlier: Trial | None = None) -> None:
        if self._finish_at_once(case, transcript):
            return
        with self._account(key_of(transcript)) as account:
            if self._has_budget:
                await account.admit(to_answer=False)
            await self._grade(self._grading(case, transcript, earlier), account)

    async def _answer_and_grade(self, key: Key, case: Case, request: str, failed: Transcript | None) -> None:
        with self._account(key) as account:
            if self._has_budget:
                await account.admit(to_answer=True)
                if self._scheduler.stopped:
                    return
            try:
                answer = await self.executor.answer(key, case, request, account)
            except (FatalError, CancelledError) as stop:
                if account.has_new_cost:  # a row shows that cost in the report of the stopped run
                    unfinished = Transcript(variant=key[0], case_id=key[1], repeat=key[2], request=request)
                    self._finish(errored(self._store(unfinished, account, failed, cut_short(stop))))
                raise
            transcript = self._store(answer, account, failed)
            try:
                if self.graders.is_instant(case):
                    await let_others_catch_up()
            finally:  # a stored answer gets its result even if the run is stopped now
                is_finished = self._finish_at_once(case, transcript)
            if not is_finished:
                await self._grade(self._grading(case, transcript, None), account)
            self._blind_spots.note(self.trials[key], is_last=not self._unfinished)

    async def _grade(self, grading: Grading, account: Account) -> None:
        key = key_of(grading.transcript)
        try:
            async with self._scheduler.grading(key):
                await self.executor.grade(grading, account)
        except (FatalError, CancelledError) as stop:
            is_second_opinion = self._is_finished(self.trials.get(key))
            if not is_second_opinion and (
                isinstance(stop, FatalError) or account.has_new_cost or account.cost("judge")
            ):
                grading.error, grading.second = cut_short(stop), {} if grading.twice else grading.second
                self._finish(result_of(grading, account))
            raise
        for name in (name for name, grade in grading.grades.items() if grade.error is not None):
            account.restart(("judge", name))
        self._finish(result_of(grading, account))

    @contextmanager
    def _account(self, key: Key) -> Iterator[Account]:
        """For one try at the trial."""
        account = self.meter.account(key)
        try:
            yield account
        finally:
            account.close()
            if not self._is_settled(key):
                self.meter.keep(account)

    def _store(self, answer: Transcript, account: Account, failed: Transcript | None, stop: str = "") -> Transcript:
        """Readers use only the last line of a trial, so it has the cost and the attempts of `failed` tries too."""
        if stop:
            answer.error = stop
        elif answer.error is not None:
            account.restart(("app", ""), ("user", ""))
        answer.cost_usd, answer.user_cost_usd = account.cost("app", otherwise=None), account.cost("user")
        answer.attempts += failed.attempts if failed else 0
        self.transcripts.append(answer)
        return answer

    def _finish_at_once(self, case: Case, transcript: Transcript) -> bool:
        """Records the result if no slow grader is needed. Returns whether it did."""
        if trial := instant_result(self.graders, case, transcript):
            self._finish(trial)
            if trial.crashed and not trial.reused and self._stop_if_broken:
                self._count_crash(key_of(trial))
        return trial is not None

    def _grading(self, case: Case, transcript: Transcript, earlier: Trial | None) -> Grading:
        """`earlier` is the result of another try at grading this transcript. Its good grades are kept."""
        grades = {grade.grader: grade for grade in earlier.grades if grade.error is None} if earlier else {}
        second = {grade.grader: grade for grade in earlier.second_grades} if earlier else {}
        twice = key_of(transcript) in self._sample and self.graders.owe_second_opinions(case, list(second.values()))
        twice = twice and (self._is_finished(earlier) or self._has_money_to_spare())
        return Grading(case, transcript, grades, twice, second)

    def _has_money_to_spare(self) -> bool:
        """A second opinion must not take the place of a trial. If it might, it waits for the end of the run."""
        each = (prices.answering.generous + 2 * prices.grading.generous for prices in self.meter.prices.values())
        return not self._has_budget or (
            not self.shares_budget and self.meter.budget.has_room(self._unfinished * max(each))
        )

    def _usable(self, stored: Transcript | None, case: Case) -> Transcript | None:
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

    def _reused(self, key: Key, case: Case, request: str) -> Transcript | None:
        if transcript := self._usable(self.earlier.find(key, request), case) if self.earlier else None:
            self.transcripts.append(transcript)
            for call in self.earlier.calls_of(key) if isinstance(self.earlier, Reusable) else ():  # for a later reuse
                Account(self.meter, key).book_replayed(call, is_swapped=call.swapped)
        return transcript

    def _regradable(self, key: Key, case: Case) -> Transcript | None:
        if not (self.earlier and (stored := self.earlier.find(key, ""))):
            return None
        self.transcripts.append(stored)
        try:
            return as_given(stored, case, self.evaluation)
        except SecretLost as lost:
            self._finish(graded(stored, [], error=f"{lost}; set its variable, or start a new run"))
            return None

    def _finish(self, trial: Trial) -> None:
        self.results.append(trial)
        self.trials[key_of(trial)] = trial
        if self._has_budget:
            self._learn_price(trial)
            self._unfinished -= 1
        if self._on_trial:
            self._on_trial(trial)
