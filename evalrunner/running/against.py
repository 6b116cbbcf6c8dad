"""For `run --against`: runs the app of a git ref before today's, and keeps that run for the next time.

A kept run's folder is named by all that its results depend on. So it is either resumed as it is, or a new one is made,
which takes from the others every answer and every model call that still applies.
"""

import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from math import inf
from pathlib import Path

from evalrunner import __version__
from evalrunner.analysis.comparison import counterparts
from evalrunner.apps import options_of
from evalrunner.config import Eval, stored_settings
from evalrunner.documents import IN_MEMORY
from evalrunner.errors import BudgetReached, FatalError, InputError, Problem
from evalrunner.llm import Gateway, Pace, holds_batches
from evalrunner.llm.relay.addresses import VENDORS
from evalrunner.project import real
from evalrunner.project.refs import Ref, find_ref
from evalrunner.records import Trial
from evalrunner.running.folder import REPORTS
from evalrunner.running.identity import Identities
from evalrunner.running.opening import open_runner
from evalrunner.running.ref_copy import RefCopy
from evalrunner.running.ref_data import DataNotReady, RefData
from evalrunner.running.reuse import Reusable
from evalrunner.running.runner import Runner
from evalrunner.running.trial import Options
from evalrunner.store import digest, locked, open_run, safe_name
from evalrunner.store.calls import charged_in, read_calls
from evalrunner.store.files import relative
from evalrunner.store.retention import RUN_FILES, keep_out_of_git
from evalrunner.store.runs import MANIFEST, Against
from evalrunner.wording import count, listed

KEPT = REPORTS / ".refs"
MOST_EARLIER = 8  # kept runs from which a new one may take answers and calls
KEPT_DAYS = 7  # after its last use, for a run that is not one of those
_COPY = "evalrunner-ref-"


def ref_for(evaluation: Eval, name: str) -> Ref:
    if evaluation.path.name == IN_MEMORY.name:
        raise InputError(
            Problem(
                "--against", "the eval was given as a dict, so git has no earlier version of it", "write it to a file"
            )
        )
    return find_ref(evaluation.folder, name)


def _is_service(evaluation: Eval) -> bool:
    apps = (options_of(variant.app) for variant in evaluation.variants)
    return any(app.why_not_reusable and not app.is_recording for app in apps)


def _kept_run(evaluation: Eval, copy: RefCopy, commit: str, began: str) -> tuple[Eval, Path]:
    """The eval to run, and its folder, which is named SERVERS-APP-REST.

    The commit says what the code is, so its hash replaces any `watch`, and whole answers may be reused. A service can
    change unseen, so its run serves only the run that `began` then.
    """
    settings, identities = stored_settings(evaluation).as_json(), Identities(evaluation, KEPT)
    code = [commit, copy.lent_files(evaluation.of_app), identities.packages] if evaluation.app_runs_code else []
    app = digest([code, [[variant.id, identities.of_variant(variant)] for variant in evaluation.variants]])
    servers = digest([os.environ.get(name) for name in VENDORS])
    grading = [settings.get(name) for name in ("graders", "grading_rules", "repeats", "seed", "app", "variants")]
    cases = sorted(case.id for case in evaluation.cases)
    rest = [__version__, evaluation.version, cases, identities.hashes(), grading, _is_service(evaluation) and began]
    folder = KEPT / safe_name(evaluation.name) / f"{servers[:6]}-{app}-{digest(rest)}"
    return replace(evaluation, app_side=replace(evaluation.of_app, code_hash=app if code else None)), folder


def _earlier_than(folder: Path) -> list[Path]:
    """The same servers' runs that can be read. Those of the same app come first, and then the newest."""
    servers, app, _ = folder.name.split("-")
    files = [file for file in folder.parent.glob(f"{servers}-*/{MANIFEST}") if file.parent != folder]
    found: list[Path] = []
    for file in sorted(files, key=lambda file: (app in file.parent.name, file.stat().st_mtime), reverse=True):
        if len(found) < MOST_EARLIER:
            with suppress(InputError):
                found.append(open_run(file.parent).folder)
    return found


def _prune(runs: Path) -> None:
    """Each use of a kept run writes its manifest again."""
    with suppress(OSError):
        used = sorted(((file.stat().st_mtime, file.parent) for file in runs.glob(f"*/{MANIFEST}")), reverse=True)
        for when, folder in used[MOST_EARLIER:]:
            if when < time.time() - KEPT_DAYS * 24 * 3600:
                shutil.rmtree(folder)


@contextmanager
def _folder_for_a_copy() -> Iterator[Path]:
    """A copy is locked while it is in use, so a copy with no lock was left by a run that was killed."""
    for copy in Path(tempfile.gettempdir()).glob(f"{_COPY}*/copy"):
        with suppress(InputError, FatalError, OSError), locked(copy.parent):
            shutil.rmtree(copy.parent, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_COPY) as name, locked(folder := real(name)):
        yield folder


class RefSide:
    """Whatever keeps the ref's app from running is recorded in today's run, which then goes on without a comparison."""

    def __init__(self, ref: Ref, today: Runner, options: Options, say: Callable[[str], None], evals: int) -> None:
        """`evals` is how many evals share today's budget."""
        self._ref, self._today, self._options, self._say, self._evals = ref, today, options, say, evals
        self._budget = today.meter.budget.share(None if today.meter.budget.limit is None else inf)
        self._record = Against(ref=ref.name, commit=ref.commit, notes=[ref.note] if ref.note else [])
        self._copy: RefCopy | None = None
        self._stack = AsyncExitStack()
        self.runner: Runner | None = None

    @property
    def has_run(self) -> bool:
        return self.runner is not None and not self._record.problem

    @asynccontextmanager
    async def opened(self, pace: Pace) -> AsyncIterator["RefSide"]:
        async with self._stack:
            try:
                await self._open(pace)
            except DataNotReady:
                raise
            except InputError as error:
                self._give_up("\n".join(map(str, error.problems)))
            self._today.record_against(self._record)
            yield self

    async def _open(self, pace: Pace) -> None:
        today, budget = self._today, self._budget
        assert today.identities
        data = RefData(today.evaluation, today.identities.files, self._ref.root)
        self._copy = copy = RefCopy(today.evaluation, self._ref, data, self._stack.enter_context(_folder_for_a_copy()))
        self._record = replace(self._record, is_required=not copy.is_new)
        notes = data.check_todays({self._ref.root / name for name in copy.changed})
        paired = self._paired(copy.load(), [*copy.notes(), *notes])
        evaluation, folder = _kept_run(paired, copy, self._ref.commit, today.manifest.created_at)
        for earlier in folder.parent.glob(f"*/{MANIFEST}") if evaluation.has_traces else ():
            keep_out_of_git(earlier.parent, RUN_FILES, [], has_traces=True)  # it may be older than the cases' `source`
        options = Options(
            earlier=_earlier_than(folder),
            retry_crashed=self._options.retry_crashed,
            extra_env=copy.isolated.environment | copy.environment(evaluation.of_app),
            private=frozenset({today.folder.absolute()}),
        )
        # A gateway of its own, so that a model which has been retired since the ref does not stop today's run.
        settings, batch_folder = evaluation.settings, folder if today.is_batched or holds_batches(folder) else None
        llm = Gateway(settings.limits, settings.prices, batch_folder=batch_folder, budget=budget, pace=pace)
        await self._stack.enter_async_context(llm)
        if evaluation.app_runs_code and data.settings.run:
            built = folder.parent / "built" / digest(evaluation.of_app.code_hash)
            await data.build(evaluation.of_app, options.extra_env, copy.rebuilt, built, llm, today.meter)
        self.runner = await self._stack.enter_async_context(open_runner(evaluation, folder, llm, options))
        self.runner.shares_budget = budget.limit is not None
        # What an earlier try of today's run spent on the ref is still spent.
        run, before, charged = relative(folder, today.folder), today.manifest.against, charged_in(folder)
        charged_before = before.charged_before if before and before.run == run else charged
        budget.charge(max(0.0, charged - charged_before))
        self._record = replace(self._record, run=run, charged_before=charged_before)
        if not (self.runner.pending() or self.runner.owed_second_opinions()):
            await self._stack.aclose()  # so that a suite does not hold a copy for each of its evals

    def _paired(self, evaluation: Eval, notes: list[str]) -> Eval:
        """With only the variants that one of today's is compared with."""
        name, todays = self._ref.name, self._today.evaluation.variants
        if not (pairs := counterparts(evaluation.variants, todays)):
            old = listed([variant.id for variant in evaluation.variants])
            raise InputError(Problem("", f"none of its variants ({old}) is one of today's"))
        variants = [variant for variant in evaluation.variants if variant.id in pairs.values()]
        if _is_service(evaluation) and variants == todays:
            self._record = replace(self._record, is_required=False)
            fix = "to compare two deployments, make each a variant with its own `url`"
            raise InputError(
                Problem(
                    "", "its app calls the same service in the same way as today's, so there is nothing to compare", fix
                )
            )
        if _is_service(evaluation):
            notes.append(f"The request is that of {name}, but the service that answers it is today's.")
        if alone := [variant.id for variant in todays if variant.id not in pairs]:
            notes.append(f"{name} has no variant to compare with: {listed(alone)}.")
        self._record = replace(self._record, variants=pairs, notes=[*self._record.notes, *notes])
        return replace(evaluation, variants=variants, app_side=replace(evaluation.of_app, variants=variants))

    def _give_up(self, why: str) -> None:
        plain = self._copy.isolated.copy.in_users_terms(why) if self._copy else why
        if self._copy and self._copy.is_new:
            plain = f"this eval is new, and its app did not run there: {plain}"
        if self._copy and self._copy.builds:
            plain += f"\ngit ignores {listed(self._copy.builds)}, which is built from today's code, so the ref has none"
            plain += "\n  fix: have the app's command build it, or run the source"
        self._record = replace(self._record, problem=plain.replace(f"{self._ref.root}{os.sep}", ""))

    async def run(self, on_trial: Callable[[Trial], None] | None) -> None:
        """Afterwards, today's run replays whatever it asks in the same way."""
        if not (runner := self.runner):
            return
        at = f"{self._ref.name} ({self._ref.commit[:8]})"
        if pending := len(runner.pending()):
            self._say(f"running {count(pending, 'trial')} of {at} in {runner.folder}")
            while not await self._take_turn(runner, on_trial):
                await self._let_today_catch_up(runner, on_trial)
            if isinstance(runner.earlier, Reusable):
                self._say(f"{at}: {runner.earlier.account()}")
        else:
            self._say(f"{at} has run before, in {runner.folder}")
            if runner.owed_second_opinions():  # they may be waiting in a batch that is paid for
                await self._take_turn(runner, on_trial)
        await self._stack.aclose()
        self._lend_to_today(runner)
        _prune(runner.folder.parent)
        is_command = any("run" in variant.app for variant in runner.evaluation.variants)
        if is_command and not (self._record.problem or any(call.relayed for call in read_calls(runner.folder))):
            self._say(
                f"{runner.evaluation.name}: the relay saw no model call of the command, so none can be replayed. "
                "If it makes any, both sides pay for them; set `relay: true`."
            )

    async def _take_turn(self, runner: Runner, on_trial: Callable[[Trial], None] | None) -> bool:
        """Whether the ref's run has ended. It spends half of what is left, so that a stop leaves pairs to compare."""
        budget, pending = self._budget, len(runner.pending())
        try:
            if budget.limit is not None and not self._options.retry_crashed:  # each turn would retry them again
                budget.limit = budget.spent + self._today.meter.budget.left / 2 / self._evals
                runner.shares_budget = False  # its half may buy second opinions, which today's side then replays
                with suppress(BudgetReached):
                    await runner.run(on_trial=on_trial)
                    return True
                if len(runner.pending()) < pending:
                    return False
                budget.limit, runner.shares_budget = inf, True  # not one trial fits into its half
            await runner.run(on_trial=on_trial)
        except BaseException as error:
            if isinstance(error, BudgetReached):  # today's side may have trials that cost nothing
                await self._let_today_catch_up(runner, on_trial)
            if isinstance(error, BudgetReached) or not isinstance(error, FatalError):
                self._today.record_stop(error)
                raise
            self._give_up(str(error))
            self._today.record_against(self._record)
        return True

    async def _let_today_catch_up(self, runner: Runner, on_trial: Callable[[Trial], None] | None) -> None:
        waiting = {key[1:] for key in runner.pending()}
        self._lend_to_today(runner)
        await self._today.run([key for key in self._today.pending() if key[1:] not in waiting], on_trial)

    def _lend_to_today(self, runner: Runner) -> None:
        """Git knows every file that differs from the ref's, even one whose path the code computes."""
        assert self._copy
        sources, changed = [runner.folder, *self._options.reused], self._copy.changed
        if changed:
            self._today.draw_on(sources, code_change=f"files differ from {self._ref.name}: {listed(changed)}")
        else:
            self._today.draw_on(sources, same_as=runner.identities if self._copy.has_todays_app else None)
