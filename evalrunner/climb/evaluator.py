"""The `Evaluator` for a user's project: candidates' runs, the proposer, the guards, approval and the ledger.

Each candidate has an ordinary run, so a trial that is on disk is never paid for again.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from evalrunner.analysis.versions import are_comparable, regraded_trials
from evalrunner.climb.belief import gains_on_silent_cases
from evalrunner.climb.decisions import verdict_set_of
from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.goal import Results, by_case, is_error
from evalrunner.climb.guards import CaseTexts, Flaw, Guards
from evalrunner.climb.patches import between, file_diff, plain_text, styled_like
from evalrunner.climb.plan import Plan
from evalrunner.climb.proposers import Answer, Proposer, ProposerTask, brief, empty_briefing
from evalrunner.climb.proposers.about_app import about_app
from evalrunner.climb.records import (
    Candidate,
    History,
    Proposal,
    Remark,
    Round,
    Slot,
    Split,
    Stop,
    Triage,
)
from evalrunner.climb.scratch import Scratch, tables_written
from evalrunner.climb.split import earlier_verdicts, record_use
from evalrunner.config import Eval
from evalrunner.errors import BudgetReached, FatalError, InputError, Problem
from evalrunner.llm import Account, Caller, Gateway
from evalrunner.records import Json, Trial
from evalrunner.report.text import clip
from evalrunner.running import Listener, Options, Runner, open_runner
from evalrunner.store import read_manifest, read_trials
from evalrunner.store.calls import read_calls
from evalrunner.templates import template_names
from evalrunner.wording import count, listed


class EvalChanged(FatalError):
    """A candidate would not be tested as the baseline was. For a patch, this is the reason to reject it."""


@dataclass
class Runs:
    """One candidate is open at a time, since they share the copy. Its workers serve all of its trials."""

    scratch: Scratch
    folder: ClimbFolder
    split: Split
    llm: Gateway
    options: Options
    listener: Listener
    _runner: Runner | None = None
    _resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    _tried: set[Slot] = field(default_factory=set)  # by the open runner: asking again must not retry an error

    async def open(self, candidate: Candidate, *, fresh: bool = False) -> Runner:
        """Raises InputError if the candidate does not load."""
        path = self.folder.run_of(candidate, fresh=fresh)
        if self._runner is None or self._runner.folder != path:
            await self.aclose()
            try:
                options = replace(self.options, replay=None if fresh else self._run_to_beat(candidate))
                opening = open_runner(self._evaluation(candidate, fresh), path, self.llm, options)
                self._runner = await self._resources.enter_async_context(opening)
            except InputError as error:
                raise self.scratch.copy.error_in_users_terms(error) from error
        return self._runner

    async def aclose(self) -> None:
        runner, self._runner, self._tried = self._runner, None, set()
        await self._resources.aclose()
        if runner and runner.folder == self.folder.run_of(Candidate()):
            self.folder.mark_own_tables(tables_written(runner.evaluation, self.folder.manifest().app_hashes))

    async def measure(self, candidate: Candidate, slots: Sequence[Slot], *, fresh: bool = False) -> list[Trial]:
        runner = await self.open(candidate, fresh=fresh)
        variant = runner.evaluation.variants[0].id
        if pending := runner.pending((variant, *slot) for slot in slots if slot not in self._tried):
            async with self.listener.watching(len(pending), self.llm.budget) as on_trial:
                # A patch that breaks the app scores 0 and is dropped. That is no reason to stop the climb.
                await runner.run(pending, on_trial, stop_if_broken=fresh or not candidate.round)
        self._tried.update(slots)
        return [runner.trials[variant, *slot] for slot in slots]

    def stored(self, candidate: Candidate, slots: Sequence[Slot]) -> list[Trial]:
        """The trials that a decision was made on, errors and all."""
        folder = self.folder.run_of(candidate)
        trials = {(trial.case_id, trial.repeat): trial for trial in read_trials(folder).values()}
        if not all(slot in trials for slot in slots):
            raise InputError(Problem(str(folder), "trials that the climb relies on are gone", "start a new climb"))
        # New candidates are graded by today's rules, so those that they must beat are too.
        trials |= {(t.case_id, t.repeat): t for t in regraded_trials(folder, read_manifest(folder).variants)}
        return [trials[slot] for slot in slots]

    def _run_to_beat(self, candidate: Candidate) -> Path | None:
        """The incumbent's run, whose unchanged calls a candidate replays. It is the same after resuming."""
        if not candidate.round:
            return None
        kept = [entry.candidate for entry in self.folder.events(Round) if entry.decision == "kept"]
        kept = [each for each in kept if each.round < candidate.round]
        return self.folder.run_of(kept[-1] if kept else Candidate())

    def _evaluation(self, candidate: Candidate, fresh: bool) -> Eval:
        plan, evaluation = self.scratch.plan, self.scratch.load(candidate)
        _require_same_test(plan, evaluation)
        verdict_set = verdict_set_of(plan.rules, self.split)
        ids = set(verdict_set.cases if fresh else self.split.train + self.split.test)
        if fresh:
            evaluation = evaluation.derive(repeats=verdict_set.repeats)
        if fresh or candidate.round:  # the baseline has shown whether the graders agree with themselves
            evaluation = evaluation.derive(grade_twice=0)
        return replace(evaluation, cases=[case for case in evaluation.cases if case.id in ids])


def _require_same_test(plan: Plan, evaluation: Eval) -> None:
    before, after = plan.evaluation.settings, evaluation.settings
    if columns := _columns_shown(evaluation.variants[0].app) - _columns_shown(plan.variant.app):
        raise EvalChanged(f"it adds {{{{ {min(columns)} }}}}, and a column that the app was not shown may hold answers")
    if evaluation.variants[0].app.get("answer") != plan.variant.app.get("answer"):
        raise EvalChanged("it changes `app.answer`, which is part of the grading")
    if (after.user, after.state) != (before.user, before.state):
        raise EvalChanged("it changes the simulated user or the starting state, which are part of the eval")
    if not are_comparable(before, after):
        raise EvalChanged("the eval's cases or graders are no longer those that the climb began with")


def _columns_shown(app: Json) -> set[str]:
    return {name for key in ("system", "prompt") for name in template_names(app.get(key) or "")} - {"input"}


LONGEST_RATIONALE = 4000
CACHE_ADVICE = "if the app has a cache, turn it off or list it under `isolation.empty`"
MOST_TRIES = 3  # of the proposer, in one round
MOST_SUSPECTS = 5  # that the terminal names


@dataclass
class ProjectEvaluator:
    plan: Plan
    folder: ClimbFolder
    split: Split
    history: History
    runs: Runs
    proposer: Proposer | None
    account: Account  # the proposer's
    listener: Listener
    audit: list[Remark] = field(default_factory=list)
    baseline: Results = field(default_factory=dict)  # once it has run
    _reserve: float = 0.0

    def __post_init__(self) -> None:
        plan = self.plan
        self._app = about_app(plan, self.split.train) if self.proposer else {}
        self._guards = Guards(
            plan.targets,
            CaseTexts(plan.cases(self.split.train), plan.evaluation.settings.graders, plan.reference_text()),
            plan.document.data["guardrails"].get("size"),
            frozenset(path.name for path in plan.evaluation.case_files),
        )

    async def measure(self, candidate: Candidate, slots: Sequence[Slot], *, fresh: bool = False) -> list[Trial]:
        history = self.history
        # Once a decision rests on a candidate's trials, even those that errored are not run again.
        is_settled = bool(history.rounds or history.triages or history.stop) and candidate.round <= len(history.rounds)
        if is_settled and not fresh:
            return self.runs.stored(candidate, slots)
        self._limit_spending(0.0 if fresh else self._reserve)
        trials = await self.runs.measure(candidate, slots, fresh=fresh)
        if fresh:
            stop_at_outage(trials, "verdict")
        return trials

    def replayed_usd(self, candidate: Candidate) -> float:
        return sum(call.replayed_usd or 0.0 for call in read_calls(self.folder.run_of(candidate)))

    def keep_back(self, usd: float) -> None:
        self._reserve = usd
        self._limit_spending(usd)

    def _limit_spending(self, kept_back: float) -> None:
        if (budget := self.plan.rules.budget_usd) is not None:
            self.runs.llm.budget.limit = budget - kept_back

    async def propose(self, history: History, incumbent: Candidate, train: Results) -> Proposal:
        number = len(history.rounds) + 1
        if proposal := self.folder.proposal(number):
            return proposal
        answer, cost_usd = await self._ask("propose", incumbent, train)
        now = self.plan.targets.laid_over(incumbent.files)
        patched = {name: styled_like(now.get(name, ""), text) for name, text in answer.files.items()}
        files = incumbent.files if answer.error else self.plan.targets.changes(patched)
        proposal = Proposal(number, files, clip(answer.text, LONGEST_RATIONALE), cost_usd, answer.error, answer.shown)
        self.folder.record(proposal)
        return proposal

    async def triage(self, history: History, incumbent: Candidate, train: Results) -> Triage:
        answer, cost_usd = await self._ask("triage", incumbent, train)
        return Triage(len(history.rounds), answer.findings, cost_usd, answer.error)

    async def _ask(self, task: ProposerTask, incumbent: Candidate, train: Results) -> tuple[Answer, float | None]:
        """The answer, and what it cost."""
        assert self.proposer
        record_use(self.plan, self.folder, self.history, shows_train=True)
        briefing = brief(task, self.plan, self.history, incumbent, train, self.folder.run_of, self.audit, self._app)
        files, caller = self._texts_of(incumbent), self._caller(task)

        def flaw(patched: dict[str, str], shown: list[str]) -> Flaw | None:
            return self._guards_after(incumbent, shown).flaw(patched)

        # A failure never takes a round, so that a climb has all of its rounds once the proposer is fixed.
        for _ in range(MOST_TRIES):
            try:
                answer = await self.proposer.answer(briefing, files, caller, flaw)
                has_stopped = answer.broken and (await self._try_proposer(caller)).broken
            except BudgetReached:
                if not (cost_usd := self.account.cost("proposer", caller.name)):
                    raise
                return Answer(error="its reply was unusable, and the budget allows no other"), cost_usd
            if not answer.error or (task == "triage" and not has_stopped):
                return answer, self.account.cost("proposer", caller.name)
            self.account.restart(("proposer", caller.name))
            if has_stopped:
                break
            self.listener.say(f"round {briefing.round}: no usable proposal: {answer.error}")
        cause = f"the proposer is not working: {answer.error}"
        fix = "fix it or choose another, and resume with the same --out"
        if done := len(self.history.rounds):
            fix += f". For a verdict on the rounds so far, resume with --rounds {done}"
        raise FatalError(str(Problem("", cause, fix)))

    async def check_proposer(self) -> None:
        """Before the baseline is paid for. What it costs counts as part of the triage before the first round."""
        if self.proposer is None:
            return
        if (answer := await self._try_proposer(self._caller("triage"))).broken:
            cause = f"the proposer does not work: on a triage with no cases, {answer.error}"
            raise InputError(Problem(self.plan.document.place("proposer"), cause, "fix it, and run this again"))

    async def _try_proposer(self, caller: Caller) -> Answer:
        assert self.proposer
        files = self._texts_of(self.plan.rules.start)
        answer = await self.proposer.answer(empty_briefing(self.plan), files, caller)
        self.account.restart(("proposer", caller.name))  # a replayed reply would not show that it still works
        return answer

    def _texts_of(self, candidate: Candidate) -> dict[str, str]:
        return {name: plain_text(text) for name, text in self.plan.targets.laid_over(candidate.files).items()}

    def _caller(self, task: ProposerTask) -> Caller:
        return Caller(self.account, "proposer", f"{task} after round {len(self.history.rounds)}")

    def _guards_after(self, incumbent: Candidate, shown_now: Sequence[str] = ()) -> Guards:
        """The proposer can have pasted only the cases that it was shown for one of this climb's patches."""
        lists = [proposal.shown for proposal in self.folder.events(Proposal)]
        shown = None if None in lists else {*shown_now, *(case_id for ids in lists for case_id in ids or ())}
        return replace(self._guards, shown=shown, accepted=incumbent.files)

    async def objection(self, candidate: Candidate, incumbent: Candidate, rationale: str) -> str | None:
        if candidate.files != incumbent.files:
            objection = self._guards_after(incumbent).objection(candidate.files)
            if objection := objection or self._why_not_approved(candidate, incumbent, rationale):
                return objection
        try:
            await self.runs.open(candidate)
        except EvalChanged as error:
            return str(error)
        except InputError as error:
            return f"the app does not load with it: {_without_cases(error)}"
        return None

    def _why_not_approved(self, candidate: Candidate, incumbent: Candidate, rationale: str) -> str | None:
        if self.folder.run_of(candidate).exists():  # it was approved before the climb was interrupted
            return None
        targets, approve = self.plan.targets, self.plan.approve
        changes = between(targets.laid_over(incumbent.files), targets.laid_over(candidate.files))
        code = [name for name, change in changes.items() if targets.needs_approval(name, change.new)]
        if approve == "never" or (approve == "code" and not code):
            return None
        if approve == "code" and not self.listener.at_terminal:
            return f"it makes {code[0]} code, and there is no terminal to approve that"
        self.listener.say(f"\nround {candidate.round}: {rationale}\n\n{file_diff(self.plan, incumbent, candidate)}")
        return None if self.listener.confirm("Run this patch?") else "the owner declined it"

    def _refuse_old_answers(self, candidate: Candidate) -> None:
        """It is the baseline that is in doubt, so another round would not help."""
        if self.folder.manifest().is_older:  # no relay saw its baseline's calls
            return
        results = by_case(read_trials(self.folder.run_of(candidate)).values())
        if gains_on_silent_cases(results, self.baseline):
            scratch = self.runs.scratch
            cause = (
                f"round {candidate.round} did better on cases where only the baseline made no model call, "
                "so the baseline's answers may be old ones"
            )
            if written := [scratch.name_of(path) for path in scratch.isolated.written_to()]:
                cause += f"; the app writes to {listed(written)}"
            raise InputError(Problem(self.plan.path.name, cause, f"{CACHE_ADVICE}, and start a new climb"))

    def record(self, event: Round | Triage | Stop) -> None:
        record_use(self.plan, self.folder, self.history)
        if isinstance(event, Round) and event.decision == "kept":
            self._refuse_old_answers(event.candidate)
        if isinstance(event, Stop):  # after this one is in the ledger, so that climbs side by side count each other
            self.history.earlier_verdicts = earlier_verdicts(self.plan, self.folder)
        self.folder.record(event)
        self.listener.say(about_event(event))


def stop_at_outage(trials: list[Trial], whose: str) -> None:
    """If most trials failed to run, they say nothing about the app. Resuming runs them again."""
    if len(errors := list(filter(is_error, trials))) > len(trials) / 2:
        cause = errors[0].error or next((grade.error for grade in errors[0].grades if grade.error), "")
        raise FatalError(f"{len(errors):,} of the {whose}'s {len(trials):,} trials had errors, such as: {cause}")


def _without_cases(error: InputError) -> str:
    """A problem with a case names it and may quote it, and the case may be held out."""
    causes = [problem.cause for problem in error.problems if not problem.is_about_case]
    return clip("; ".join(causes), 2000) or "its template does not fit every case"


def _about_check(triage: Triage) -> str:
    suspects = [finding for finding in triage.findings if finding.cause != "real_failure"]
    looked_at = count(len(triage.findings), "train failure")
    if not suspects:
        return f"triage: of {looked_at}, none seems to be the fault of a case or a grader"
    causes = Counter(finding.cause.replace("_", " ") for finding in suspects)
    counts = ", ".join(f"{cause}: {times}" for cause, times in causes.most_common())
    notes = (clip(" ".join(f"{each.case_id}: {each.note or each.cause}".split()), 200) for each in suspects)
    advice = "The climb goes on with all of them. If a case or a grader is wrong, stop now (Ctrl-C) and fix it."
    lines = [f"triage: of {looked_at}, {len(suspects)} may not be the app's fault ({counts})"]
    return "\n  ".join([*lines, *list(notes)[:MOST_SUSPECTS], advice])


def about_event(event: Round | Triage | Stop) -> str:
    match event:
        case Round():
            rationale = clip(" ".join(event.rationale.split()), 200)
            return f"round {event.round}: {event.decision}: {event.reason}" + (rationale and f"\n  {rationale}")
        case Triage(error=str(error)):
            return f"triage: {error}"
        case Triage(findings=[]):
            return "triage: the proposer sorted no failure, so all count as real"
        case Triage(is_check=True):
            return _about_check(event)
        case Triage():
            suspect = sum(finding.cause != "real_failure" for finding in event.findings)
            return f"triage: {count(len(event.findings), 'train failure')} sorted, {suspect} set aside as not real"
    return f"no more rounds: {event.reason}"
