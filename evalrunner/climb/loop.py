"""The climb's loop: what is left of the budget, what to try next, and the rounds.

It makes its calls through an `Evaluator`, and leaves every decision to a pure function.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from math import inf
from statistics import fmean
from typing import Protocol

from evalrunner.analysis.results import SLACK, Measure, cost_per_answer, mean_latency
from evalrunner.climb.belief import doubt_of_verdict, why_not_believed
from evalrunner.climb.decisions import (
    SEALED_ALPHA,
    Ruling,
    ToBeat,
    Verdict,
    VerdictSet,
    alpha_for,
    billed,
    breaks_a_gate,
    decide,
    drop_early,
    figures,
    flat,
    gains_by_group,
    judge_test,
    judge_train,
    looks_of,
    only,
    over_guardrail,
    stop_test,
    stricter,
    trial_notes,
    verdict_set_of,
)
from evalrunner.climb.goal import Results, by_case
from evalrunner.climb.race import Strata, confirming_stages, race_stages
from evalrunner.climb.records import (
    Candidate,
    History,
    Proposal,
    Rejection,
    Round,
    RoundKind,
    Rules,
    Slot,
    Split,
    Stop,
    Triage,
)
from evalrunner.climb.settings import describe_change, next_setting
from evalrunner.errors import BudgetReached
from evalrunner.records import Json, Trial
from evalrunner.report.text import points
from evalrunner.stats import score_interval

RESERVE_MARGIN = 1.25  # the verdict's trials may cost more than those that priced them
OUT_OF_BUDGET = "the budget ran out before it could be judged"
CARRIED = "The best candidate of the earlier climb."
ONLY_A_VERDICT = "only a verdict was asked for"
NO_MONEY = "budget_usd leaves no room for another round and the verdict"


@dataclass(frozen=True)
class RemainingBudget:
    """Worked out from finished rounds alone, so that a resumed climb stops where an undisturbed one would."""

    usd: float
    trials: float
    verdict_trials: int  # for the baseline, and again for the candidate
    baseline_price: float  # of one trial, with its graders
    price: float  # the same, for the candidate that the verdict would be about
    proposal_usd: float

    @classmethod
    def left(cls, rules: Rules, history: History, to_beat: ToBeat, verdict_set: VerdictSet) -> "RemainingBudget":
        baseline, rounds = flat(to_beat.baseline), history.rounds
        usd = billed(baseline) + sum(entry.trials_usd + entry.proposer_usd for entry in rounds)
        usd += sum(triage.cost_usd or 0.0 for triage in history.triages)
        ran_out = any(entry.reason == OUT_OF_BUDGET for entry in rounds[-1:])
        return cls(
            usd=inf if rules.budget_usd is None else -inf if ran_out else rules.budget_usd - usd,
            trials=(rules.max_trials or inf) - len(baseline) - sum(entry.trials for entry in rounds),
            verdict_trials=verdict_set.trials,
            baseline_price=price_of(to_beat.baseline),
            price=price_of(to_beat.incumbent),
            proposal_usd=max((entry.proposer_usd for entry in rounds), default=0.0),
        )

    def reserve(self) -> float:
        return RESERVE_MARGIN * self.verdict_trials * (self.baseline_price + self.price)

    def less(self, usd: float) -> "RemainingBudget":
        return replace(self, usd=self.usd - usd)

    def covers(self, trials: int) -> bool:
        """Whether there is enough for that many trials, and then for the verdict."""
        return trials + 2 * self.verdict_trials <= self.trials and trials * self.price + self.reserve() <= self.usd

    def why_not(self, trials: int) -> str | None:
        """Why a whole round of that many trials cannot start."""
        if trials + 2 * self.verdict_trials > self.trials:
            return "max_trials leaves no room for another round and the verdict"
        return None if self.less(self.proposal_usd).covers(trials) else NO_MONEY


def price_of(results: Results) -> float:
    trials = flat(results)
    return billed(trials) / len(trials)


STALL = 3  # patches in a row that were not kept
LAST_ROUNDS = 3  # reserved for cheaper settings, even if patches are still being kept


def triage_is_due(rules: Rules, history: History, incumbent: Candidate, train: Results) -> bool:
    """Due after a stall, or when fixing every failure would stay within the noise. At most once for each incumbent."""
    done = history.after_stalls and history.after_stalls[-1].after_round >= incumbent.round
    if not rules.has_proposer or done or history.is_untried or not rules.goal.failures(train):
        return False
    if sum(entry.kind == "patch" for entry in history.rounds[incumbent.round :]) >= STALL:
        return True
    is_sorted = history.after_stalls or any(triage.after_round >= incumbent.round for triage in history.triages)
    if is_sorted or len(history.rounds) >= rules.rounds or next_setting(rules, history, incumbent):
        return False
    interval = score_interval(list(rules.goal.case_scores(train).values()))
    return 1 - interval.mean < (interval.high - interval.low) / 2


def why_no_patch(rules: Rules, history: History, train: Results, test: Results) -> str | None:
    """None while it is worth asking the proposer."""
    if not rules.has_proposer:
        return "every setting worth trying was tried"
    latest = [entry for entry in reversed(history.rounds) if entry.kind == "patch"]
    if len(list(takewhile(lambda entry: entry.rejection in ("repeat", "no_proposal"), latest))) >= 2:
        return "the proposer had nothing new twice in a row"
    if rules.objective != "score":
        return None
    if not rules.goal.failures(train):
        return "no train case fails any more"
    if history.set_aside.issuperset(rules.goal.failures(train)):
        return "the triage found no real failure left on train"
    return "test is at 100%, so no patch could raise it" if rules.goal.value(test) > 1 - SLACK else None


def setting_is_due(rules: Rules, history: History) -> bool:
    """Settings go first, but wait while patches are being kept, so that they are tried on the best of them."""
    last = history.rounds[-1] if history.rounds else None
    just_kept_a_patch = last is not None and last.kind == "patch" and last.decision == "kept"
    return not just_kept_a_patch or rules.rounds - len(history.rounds) <= LAST_ROUNDS


class Evaluator(Protocol):
    """Makes and measures candidates. A repeated request gets the same answer, at no cost."""

    async def measure(self, candidate: Candidate, slots: Sequence[Slot], *, fresh: bool = False) -> list[Trial]:
        """`fresh` trials are a second, separate set: the verdict's."""

    async def propose(self, history: History, incumbent: Candidate, train: Results) -> Proposal: ...

    async def triage(self, history: History, incumbent: Candidate, train: Results) -> Triage: ...

    async def objection(self, candidate: Candidate, incumbent: Candidate, rationale: str) -> str | None:
        """Why it must not run. The proposer will read this, so it must reveal no held-out case."""

    def replayed_usd(self, candidate: Candidate) -> float:
        """The part of its trials' cost that was not paid, since those calls were the same as the incumbent's."""

    def keep_back(self, usd: float) -> None:
        """From now on, raise BudgetReached rather than spend the last `usd` of the budget."""

    def record(self, event: Round | Triage | Stop) -> None: ...


@dataclass(frozen=True)
class Outcome:
    best: Candidate
    verdict: Verdict
    verdict_set: VerdictSet
    before: Results  # the verdict's trials; with nothing kept, the baseline's on test
    after: Results
    failing_gates: Sequence[Json] = ()  # of the eval, with the best candidate on every case that ran


async def climb(rules: Rules, split: Split, evaluator: Evaluator, history: History) -> Outcome:
    """Go on from `history`, adding to it, to the verdict."""
    baseline = await measure(evaluator, rules.start, slots_of(split.train + split.test, rules.repeats))
    loop = _Loop(rules.on(split), split, evaluator, history, rules.start, ToBeat(baseline, baseline))
    if history.kept:
        await loop.promote(history.kept[-1].candidate)
    while history.stop is None:
        try:
            reason = await loop.step()
        except BudgetReached:
            reason = NO_MONEY
        if reason:
            history.stop = Stop(reason)
            evaluator.record(history.stop)
    return await loop.conclude()


def slots_of(cases: Sequence[str], repeats: int) -> list[Slot]:
    return [(case_id, repeat) for repeat in range(repeats) for case_id in cases]


async def measure(evaluator: Evaluator, candidate: Candidate, slots: Sequence[Slot], *, fresh: bool = False) -> Results:
    return by_case(await evaluator.measure(candidate, slots, fresh=fresh))


@dataclass
class _Loop:
    rules: Rules
    split: Split
    evaluator: Evaluator
    history: History
    incumbent: Candidate
    to_beat: ToBeat

    def remaining(self) -> RemainingBudget:
        return RemainingBudget.left(self.rules, self.history, self.to_beat, verdict_set_of(self.rules, self.split))

    def _strata(self, cases: list[str]) -> Strata:
        return Strata.of(self.rules.goal, only(self.to_beat.incumbent, cases))

    async def promote(self, candidate: Candidate) -> None:
        slots = slots_of(self.split.train + self.split.test, self.rules.repeats)
        self.to_beat = ToBeat(await measure(self.evaluator, candidate, slots), self.to_beat.baseline)
        self.incumbent = candidate

    async def step(self) -> str | None:
        """One triage or one round, or else the reason to stop."""
        rules, history, remaining = self.rules, self.history, self.remaining()
        train, test = only(self.to_beat.incumbent, self.split.train), only(self.to_beat.incumbent, self.split.test)
        self.evaluator.keep_back(remaining.reserve())
        if rules.carried and not history.rounds:
            entry = _untried("earlier", rules.carried, CARRIED)
            await self._settle(await self._try(entry, remaining))
            return None
        if triage_is_due(rules, history, self.incumbent, train):
            await self._triage(train)
            return None
        if len(history.rounds) >= rules.rounds:
            return ONLY_A_VERDICT if history.is_untried else f"round {rules.rounds} was the last allowed"
        setting = next_setting(rules, history, self.incumbent)
        no_patch = why_no_patch(rules, history, train, test)
        if no_patch and not setting:
            return no_patch
        if shortfall := remaining.why_not(len(self.to_beat.incumbent) * rules.repeats):
            return shortfall
        if rules.has_proposer and history.is_untried and not history.triages and rules.goal.failures(train):
            await self._triage(train)
            return None
        if setting and (no_patch or setting_is_due(rules, history)):
            entry = await self._try_setting(setting, remaining)
        else:
            entry = await self._try_patch(await self.evaluator.propose(history, self.incumbent, train), remaining)
        await self._settle(entry)
        return None

    async def _settle(self, entry: Round) -> None:
        self.history.rounds.append(entry)
        self.evaluator.record(entry)
        if entry.decision == "kept":
            await self.promote(entry.candidate)

    async def _triage(self, train: Results) -> None:
        triage = await self.evaluator.triage(self.history, self.incumbent, train)
        self.history.triages.append(replace(triage, is_check=self.history.is_untried))
        self.evaluator.record(self.history.triages[-1])

    async def _try_setting(self, setting: Candidate, remaining: RemainingBudget) -> Round:
        candidate = replace(setting, round=len(self.history.rounds) + 1)
        return await self._try(_untried("setting", candidate, describe_change(self.incumbent, setting)), remaining)

    async def _try_patch(self, proposal: Proposal, remaining: RemainingBudget) -> Round:
        candidate = replace(self.incumbent, files=proposal.files, round=proposal.round)
        entry = replace(_untried("patch", candidate, proposal.rationale), proposer_usd=proposal.cost_usd or 0.0)
        if proposal.error:
            return _rejected(entry, "proposer_failed", f"no usable proposal: {proposal.error}")
        if candidate == self.incumbent:
            return _rejected(entry, "no_proposal", "no proposal: nothing was edited")
        for earlier in (self.rules.start, *(other.candidate for other in self.history.rounds)):
            if earlier == candidate:
                which = f"round {earlier.round}'s candidate" if earlier.round else "the baseline"
                return _rejected(entry, "repeat", f"it repeats {which}")
        return await self._try(entry, remaining.less(entry.proposer_usd))

    async def _try(self, entry: Round, remaining: RemainingBudget) -> Round:
        if objection := await self.evaluator.objection(entry.candidate, self.incumbent, entry.rationale):
            return _rejected(entry, "guard", objection)
        train: Results = {}
        test: Results = {}
        strata = self._strata(self.split.train)
        try:
            if entry.kind == "earlier":
                ruling = await self._carry(entry.candidate, train, test)
            else:
                ruling = await self._race(entry.candidate, strata, remaining, train, test)
        except BudgetReached:
            ruling = Ruling(False, OUT_OF_BUDGET)
        if doubt := why_not_believed(entry.candidate, train | test, self.rules.start, self.to_beat.baseline):
            ruling = ruling if ruling.reason == OUT_OF_BUDGET else Ruling(False, doubt)
        feedback = ruling.reason
        if ruling.reason != OUT_OF_BUDGET:
            ruling = replace(ruling, reason=ruling.reason + trial_notes(train | test, self.to_beat.incumbent))
        if test:
            feedback = "kept" if ruling.keep else "it passed on the train cases, but was not kept"
        trials = flat(train | test)
        on_train, train_gain = figures(self.rules.goal, train, strata) if train else (None, None)
        return replace(
            entry,
            decision="kept" if ruling.keep else "reverted",
            reason=ruling.reason,
            feedback=feedback,
            holds_score=ruling.holds_score,
            train=on_train,
            train_gain=train_gain,
            test=figures(self.rules.goal, test, self._strata(self.split.test))[0] if test else None,
            cost_usd_per_case=_amount(cost_per_answer, train | test, strata),
            latency_s=_amount(mean_latency, train | test, strata),
            trials=len(trials),
            trials_usd=max(0.0, billed(trials) - self.evaluator.replayed_usd(entry.candidate)),
        )

    async def _race(
        self, candidate: Candidate, strata: Strata, remaining: RemainingBudget, train: Results, test: Results
    ) -> Ruling:
        """It fills `train` and `test` as it goes, so that they are there when the budget cuts it short."""
        *early, whole = race_stages(strata, self.rules, candidate.round)
        for slots in early:
            train |= await measure(self.evaluator, candidate, slots)
            if ruling := drop_early(self.rules, train, self.to_beat, strata):
                return ruling
        train |= await measure(self.evaluator, candidate, whole)
        if ruling := judge_train(self.rules, train, self.to_beat):
            return ruling
        *early, slots = confirming_stages(strata := self._strata(self.split.test), self.rules, candidate.round)
        remaining = remaining.less(-self.evaluator.replayed_usd(candidate))
        # A more expensive candidate makes the verdict more expensive too.
        if not replace(remaining, price=price_of(train)).covers(len(whole) + len(slots)):
            return Ruling(False, OUT_OF_BUDGET)
        for part in early:
            test |= await measure(self.evaluator, candidate, part)
            if ruling := stop_test(self.rules, train, test, self.to_beat, strata):
                return ruling
        test |= await measure(self.evaluator, candidate, slots)
        return judge_test(self.rules, train, test, self.to_beat)

    async def _carry(self, candidate: Candidate, train: Results, test: Results) -> Ruling:
        """The earlier climb's best is not raced: it is where this one starts, unless it breaks today's guardrails."""
        train |= await measure(self.evaluator, candidate, slots_of(self.split.train, self.rules.repeats))
        test |= await measure(self.evaluator, candidate, slots_of(self.split.test, self.rules.repeats))
        gains = [points(fmean(self.rules.goal.gains(side, self.to_beat.baseline))) for side in (train, test)]
        kept = Ruling(True, f"train {gains[0]} and test {gains[1]} points", holds_score=True)
        judged = self.rules, train | test, self.to_beat
        return over_guardrail(*judged) or breaks_a_gate(*judged) or kept

    async def conclude(self) -> Outcome:
        verdict_set = verdict_set_of(self.rules, self.split)
        if not self.history.kept:
            on_test = only(self.to_beat.baseline, self.split.test)
            return Outcome(self.incumbent, Verdict("no_gain"), verdict_set, on_test, on_test)
        self.evaluator.keep_back(0)
        slots = slots_of(verdict_set.cases, verdict_set.repeats)
        # The candidate goes first, so that a cache on some server can only help the baseline.
        after = await measure(self.evaluator, self.incumbent, slots, fresh=True)
        before = await measure(self.evaluator, self.rules.start, slots, fresh=True)
        alpha = SEALED_ALPHA
        if verdict_set.name != "final":
            goal, chose = self.rules.goal, [case_id for case_id in after if case_id in self.to_beat.incumbent]
            choosing = gains_by_group(goal, self.to_beat.incumbent, self.to_beat.baseline, chose)
            looks = self.split.earlier_looks + looks_of(self.history, verdict_set)
            alpha = alpha_for(looks, choosing, gains_by_group(goal, after, before, chose))
        rules, alpha = stricter(self.rules, alpha, self.history.earlier_verdicts)
        verdict = decide(rules, after, before, alpha)
        # A floor has no level to make stricter, so the same candidate gets no second try at it.
        if rules.earlier and rules.earlier.missed_a_floor and self.incumbent == rules.carried and not verdict.unmet:
            verdict = replace(verdict, reason="guardrail", unmet=["it missed a guardrail in the earlier verdict"])
        train = only(self.to_beat.incumbent, self.split.train)
        if doubt := doubt_of_verdict(rules.start, self.incumbent, after, before, self.to_beat.baseline, train):
            verdict = replace(verdict, reason="guardrail", unmet=[*verdict.unmet, doubt])
        whole = self.to_beat.incumbent | after
        if broken := rules.gates.broken(whole, self.to_beat.baseline | before):
            verdict = replace(verdict, reason="guardrail", unmet=[*verdict.unmet, *broken])
        return Outcome(self.incumbent, verdict, verdict_set, before, after, rules.gates.failing(whole))


def _amount(measure: Measure, results: Results, strata: Strata) -> float | None:
    """A round's cost or latency. A part of train is weighted back, since failing cases may take more."""
    if (whole := measure(flat(results))) is None or len(results) >= len(strata.results):
        return whole
    amounts = {case_id: measure(trials) for case_id, trials in results.items()}
    known = {case_id: amount for case_id, amount in amounts.items() if amount is not None}
    return whole * strata.estimate(known).mean / fmean(known.values()) if any(known.values()) else whole


def _untried(kind: RoundKind, candidate: Candidate, rationale: str) -> Round:
    """A round counts as rejected until its candidate has run."""
    return Round(
        round=candidate.round, kind=kind, candidate=candidate, rationale=rationale, decision="rejected", reason=""
    )


def _rejected(entry: Round, rejection: Rejection, reason: str) -> Round:
    return replace(entry, rejection=rejection, reason=reason, feedback=reason)
