"""Candidates' trials: each candidate has an ordinary run, and a trial that is on disk is never bought again."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

from evalrunner.analysis import differ_only_in_columns_read
from evalrunner.analysis.older_rules import regraded_trials
from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.owner import Owner
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Candidate, Slot, Split
from evalrunner.climb.scratch import Scratch
from evalrunner.climb.verdict import verdict_set_of
from evalrunner.config import Eval, template_names
from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.llm import Gateway
from evalrunner.records import Json, Trial
from evalrunner.run import Options, Runner, open_runner
from evalrunner.store import read_lines, read_manifest
from evalrunner.store.runs import RESULTS


class EvalChanged(FatalError):
    """A candidate would not be tested as the baseline was. For a patch, this is the reason to reject it."""


@dataclass
class Runs:
    """One candidate is open at a time, since they share the copy. Its workers last through the stages of its race."""

    scratch: Scratch
    folder: ClimbFolder
    split: Split
    llm: Gateway
    options: Options
    owner: Owner
    _runner: Runner | None = None
    _resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    _tried: set[Slot] = field(default_factory=set)  # by the open runner: asking again must not retry an error

    async def open(self, candidate: Candidate, *, fresh: bool = False) -> Runner:
        """Raises InputError if the candidate does not load."""
        path = self.folder.run_of(candidate, fresh=fresh)
        if self._runner is None or self._runner.folder != path:
            await self.aclose()
            try:
                opening = open_runner(self._evaluation(candidate, fresh), path, self.llm, self.options)
                self._runner = await self._resources.enter_async_context(opening)
            except InputError as error:
                raise self.scratch.in_users_terms(error) from error
        return self._runner

    async def aclose(self) -> None:
        self._runner, self._tried = None, set()
        await self._resources.aclose()

    async def measure(self, candidate: Candidate, slots: Sequence[Slot], *, fresh: bool = False) -> list[Trial]:
        runner = await self.open(candidate, fresh=fresh)
        variant = runner.evaluation.variants[0].id
        if pending := runner.pending((variant, *slot) for slot in slots if slot not in self._tried):
            async with self.owner.watching(len(pending), self.llm.budget) as on_trial:
                # A patch that breaks the app scores 0 and is dropped. That is no reason to stop the climb.
                await runner.run(pending, on_trial, stop_if_broken=fresh or not candidate.round)
        self._tried.update(slots)
        return [runner.trials[variant, *slot] for slot in slots]

    def stored(self, candidate: Candidate, slots: Sequence[Slot]) -> list[Trial]:
        """The trials that a decision was made on, errors and all."""
        folder = self.folder.run_of(candidate)
        trials = {(trial.case_id, trial.repeat): trial for _, trial in read_lines(folder / RESULTS, Trial)}
        if not all(slot in trials for slot in slots):
            raise InputError(Problem(str(folder), "trials that the climb relies on are gone", "start a new climb"))
        # New candidates are graded by today's rules, so those that they must beat are too.
        trials |= {(t.case_id, t.repeat): t for t in regraded_trials(folder, read_manifest(folder).variants)}
        return [trials[slot] for slot in slots]

    def _evaluation(self, candidate: Candidate, fresh: bool) -> Eval:
        plan, evaluation = self.scratch.plan, self.scratch.load(candidate)
        _require_same_test(plan, evaluation)
        verdict_set = verdict_set_of(plan.rules, self.split)
        ids = set(verdict_set.cases if fresh else self.split.train + self.split.test)
        settings = evaluation.settings | ({"repeats": verdict_set.repeats} if fresh else {})
        if fresh or candidate.round:  # the baseline has shown whether the graders agree with themselves
            settings["grade_twice"] = 0
        return replace(evaluation, settings=settings, cases=[case for case in evaluation.cases if case.id in ids])


def _require_same_test(plan: Plan, evaluation: Eval) -> None:
    before, after = plan.evaluation.settings, evaluation.settings
    if columns := _columns_shown(evaluation.variants[0].app) - _columns_shown(plan.variant.app):
        raise EvalChanged(f"it adds {{{{ {min(columns)} }}}}, and a column that the app was not shown may hold answers")
    if evaluation.variants[0].app.get("answer") != plan.variant.app.get("answer"):
        raise EvalChanged("it changes `app.answer`, which is part of the grading")
    if any(after.get(key) != before.get(key) for key in ("user", "state")):
        raise EvalChanged("it changes the simulated user or the starting state, which are part of the eval")
    if evaluation.version != plan.evaluation.version and not differ_only_in_columns_read(before, after):
        raise EvalChanged("the eval's cases or graders are no longer those that the climb began with")


def _columns_shown(app: Json) -> set[str]:
    return {name for key in ("system", "prompt") for name in template_names(app.get(key) or "")} - {"input"}
