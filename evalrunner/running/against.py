"""For `run --against`: runs the app of a git ref before today's, and keeps that run for the next time.

A kept run's folder is named by all that its results depend on. So it is either resumed as it is, or a new one is made,
which takes from the others every answer and every model call that still applies.
"""

import os
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from evalrunner import __version__
from evalrunner.analysis.against import counterparts
from evalrunner.apps import options_of
from evalrunner.config import Eval, stored_settings
from evalrunner.documents import IN_MEMORY
from evalrunner.errors import BudgetReached, FatalError, InputError, Problem
from evalrunner.llm import Gateway, Pace, holds_batches
from evalrunner.project import real
from evalrunner.project.refs import Ref, find_ref
from evalrunner.records import Trial
from evalrunner.running.files import is_unwatched_code
from evalrunner.running.folder import REPORTS
from evalrunner.running.identity import Identities
from evalrunner.running.ref_copy import RefCopy
from evalrunner.running.reuse import Reusable
from evalrunner.running.runner import Runner, open_runner
from evalrunner.running.trial import Options
from evalrunner.store import digest, open_run, safe_name
from evalrunner.store.calls import charged_in
from evalrunner.store.files import relative
from evalrunner.store.runs import MANIFEST, Against
from evalrunner.wording import count, listed

KEPT = REPORTS / ".refs"
MOST_EARLIER = 8  # kept runs that a new one draws on
_SERVERS = ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL")


def ref_for(evaluation: Eval, name: str) -> Ref:
    if evaluation.path.name == IN_MEMORY.name:
        raise InputError(Problem("--against", "git has no version of an eval that is a dict", "write it to a file"))
    return find_ref(evaluation.folder, name)


def _is_service(evaluation: Eval) -> bool:
    apps = (options_of(variant.app) for variant in evaluation.variants)
    return any(app.why_not_reusable and not app.is_recording for app in apps)


def _pinned(evaluation: Eval, copy: RefCopy) -> Eval:
    """A commit's code cannot change, so its whole answers may be reused even if it has no `watch`."""
    in_copy = evaluation.of_app
    if not any(is_unwatched_code(variant.app) for variant in evaluation.variants):
        return evaluation
    identities = Identities(evaluation, KEPT)
    code_hash = digest([list(map(identities.of_variant, evaluation.variants)), copy.surroundings(in_copy)])
    variants = [replace(v, app=v.app | {"watch": []}) if is_unwatched_code(v.app) else v for v in evaluation.variants]
    return replace(evaluation, variants=variants, app_side=replace(in_copy, variants=variants, code_hash=code_hash))


def _kept_folder(evaluation: Eval, began: str) -> Path:
    """SERVERS-APP-REST. A service can change unseen, so its run serves only the run that `began` then."""
    identities, settings = Identities(evaluation, KEPT), stored_settings(evaluation).as_json()
    servers = digest([os.environ.get(name) for name in _SERVERS])
    app = digest([[variant.id, identities.of_variant(variant)] for variant in evaluation.variants])
    grading = [settings.get(name) for name in ("graders", "grading_rules", "repeats", "seed", "app", "variants")]
    cases = sorted(case.id for case in evaluation.cases)
    rest = [__version__, evaluation.version, cases, identities.hashes(), grading, _is_service(evaluation) and began]
    return KEPT / safe_name(evaluation.name) / f"{servers[:6]}-{app}-{digest(rest)}"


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


class RefSide:
    """Whatever keeps the ref's app from running is recorded in today's run, which then goes on without a comparison."""

    def __init__(self, ref: Ref, today: Runner, options: Options, say: Callable[[str], None]) -> None:
        self._ref, self._today, self._options, self._say = ref, today, options, say
        self._record = Against(ref=ref.name, commit=ref.commit, notes=[ref.note] if ref.note else [])
        self._copy: RefCopy | None = None
        self._stack = AsyncExitStack()
        self.runner: Runner | None = None

    @asynccontextmanager
    async def opened(self, pace: Pace) -> AsyncIterator["RefSide"]:
        async with self._stack:
            try:
                await self._open(pace)
            except InputError as error:
                self._give_up("\n".join(map(str, error.problems)))
            self._today.record_against(self._record)
            yield self

    async def _open(self, pace: Pace) -> None:
        today, budget = self._today, self._today.meter.budget
        temporary = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="evalrunner-ref-"))
        self._copy = copy = RefCopy(today.evaluation, self._ref, real(temporary))
        self._record = replace(self._record, is_required=not copy.is_new)
        evaluation = _pinned(self._paired(copy.load(), list(copy.notes())), copy)
        folder = _kept_folder(evaluation, today.manifest.created_at)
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
        self.runner = await self._stack.enter_async_context(open_runner(evaluation, folder, llm, options))
        self.runner.shares_budget = budget.limit is not None
        # What an earlier try of today's run spent on the ref is still spent.
        run, before, charged = relative(folder, today.folder), today.manifest.against, charged_in(folder)
        charged_before = before.charged_before if before and before.run == run else charged
        budget.charge(max(0.0, charged - charged_before))
        self._record = replace(self._record, run=run, charged_before=charged_before)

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
            raise InputError(Problem("", "its app calls the same service in the same way, and git has no service", fix))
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
        self._record = replace(self._record, problem=plain.replace(f"{self._ref.root}{os.sep}", ""))

    async def run(self, on_trial: Callable[[Trial], None] | None) -> None:
        """Afterwards, today's run replays whatever it asks in the same way."""
        if not (runner := self.runner):
            return
        at = f"{self._ref.name} ({self._ref.commit[:8]})"
        try:
            if pending := len(runner.pending()):
                self._say(f"running {count(pending, 'trial')} of {at} in {runner.folder}")
                await runner.run(on_trial=on_trial)
                if isinstance(runner.earlier, Reusable):
                    self._say(f"{at}: {runner.earlier.account()}")
            else:
                self._say(f"{at} has run before, in {runner.folder}")
        except FatalError as error:
            if isinstance(error, BudgetReached):
                self._today.record_stop(error)
                raise
            self._give_up(str(error))
            self._today.record_against(self._record)
        except BaseException as error:
            self._today.record_stop(error)
            raise
        await self._stack.aclose()
        self._today.draw_on([runner.folder, *self._options.reused])
