"""The climb. It makes the calls, through a `Lab`; every decision is a pure function's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Protocol

from evalrunner.climb import schedule
from evalrunner.climb.allowance import NO_MONEY, OUT_OF_BUDGET, Allowance, price_of
from evalrunner.climb.decisions import Ruling, ToBeat, drop_early, judge_test, judge_train, race_stages, trial_notes
from evalrunner.climb.measures import amount, billed, flat, gains, only, score
from evalrunner.climb.records import (
    Candidate,
    History,
    Proposal,
    Rejection,
    Results,
    Round,
    Rules,
    Slot,
    Split,
    Stop,
    Triage,
)
from evalrunner.climb.setting_search import describe_change, next_setting
from evalrunner.climb.verdict import SEALED_ALPHA, Verdict, VerdictSet, alpha_for, decide, looks_of, verdict_set_of
from evalrunner.errors import BudgetReached
from evalrunner.records import Trial


class Lab(Protocol):
    """Where candidates are made and measured. Asked the same thing again, it gives the same answer for nothing."""

    async def measure(self, candidate: Candidate, slots: Sequence[Slot], *, fresh: bool = False) -> list[Trial]:
        """`fresh` trials are a second, separate set: the verdict's."""

    async def propose(self, history: History, incumbent: Candidate, train: Results) -> Proposal: ...

    async def triage(self, history: History, incumbent: Candidate, train: Results) -> Triage: ...

    async def objection(self, candidate: Candidate, incumbent: Candidate, rationale: str) -> str | None:
        """Why it must not run, in words that are fit for the proposer."""

    def disqualification(self) -> str | None:
        """Why the candidate that has just run must not be kept, whatever it scored."""

    def keep_back(self, usd: float) -> None:
        """From now on, raise BudgetReached sooner than spend the last `usd` of the budget."""

    def record(self, event: Round | Triage | Stop) -> None: ...


@dataclass(frozen=True)
class Outcome:
    best: Candidate
    verdict: Verdict
    verdict_set: VerdictSet
    before: Results  # the verdict's trials; with nothing kept, the baseline's on test
    after: Results


async def climb(rules: Rules, split: Split, lab: Lab, history: History) -> Outcome:
    """Go on from `history`, adding to it, to the verdict."""
    baseline = await measure(lab, rules.start, slots_of(split.train + split.test, rules.repeats))
    loop = _Loop(rules, split, lab, history, rules.start, ToBeat(baseline, baseline))
    if history.kept:
        await loop.promote(history.kept[-1].candidate)
    while history.stop is None:
        try:
            reason = await loop.step()
        except BudgetReached:
            reason = NO_MONEY
        if reason:
            history.stop = Stop(reason)
            lab.record(history.stop)
    return await loop.conclude()


def slots_of(cases: Sequence[str], repeats: int) -> list[Slot]:
    return [(case_id, repeat) for repeat in range(repeats) for case_id in cases]


async def measure(lab: Lab, candidate: Candidate, slots: Sequence[Slot], *, fresh: bool = False) -> Results:
    results: Results = {}
    for trial in await lab.measure(candidate, slots, fresh=fresh):
        results.setdefault(trial.case_id, []).append(trial)
    return results


@dataclass
class _Loop:
    rules: Rules
    split: Split
    lab: Lab
    history: History
    incumbent: Candidate
    to_beat: ToBeat

    def allowance(self) -> Allowance:
        return Allowance.left(self.rules, self.history, self.to_beat, verdict_set_of(self.rules, self.split))

    async def promote(self, candidate: Candidate) -> None:
        slots = slots_of(self.split.train + self.split.test, self.rules.repeats)
        self.to_beat = ToBeat(await measure(self.lab, candidate, slots), self.to_beat.baseline)
        self.incumbent = candidate

    async def step(self) -> str | None:
        """One triage or one round, or else the reason to stop."""
        rules, history, allowance = self.rules, self.history, self.allowance()
        train, test = only(self.to_beat.incumbent, self.split.train), only(self.to_beat.incumbent, self.split.test)
        self.lab.keep_back(allowance.reserve())
        if schedule.triage_is_due(rules, history, self.incumbent, train):
            history.triages.append(await self.lab.triage(history, self.incumbent, train))
            self.lab.record(history.triages[-1])
            return None
        if len(history.rounds) >= rules.rounds:
            return f"round {rules.rounds} was the last allowed"
        setting = next_setting(rules, history, self.incumbent)
        no_patch = schedule.why_no_patch(rules, history, train, test)
        if no_patch and not setting:
            return no_patch
        if shortfall := allowance.why_not(len(self.to_beat.incumbent) * rules.repeats):
            return shortfall
        if setting and (no_patch or schedule.setting_is_due(rules, history)):
            entry = await self._try_setting(setting, allowance)
        else:
            entry = await self._try_patch(await self.lab.propose(history, self.incumbent, train), allowance)
        history.rounds.append(entry)
        self.lab.record(entry)
        if entry.decision == "kept":
            await self.promote(entry.candidate)
        return None

    async def _try_setting(self, setting: Candidate, allowance: Allowance) -> Round:
        number = len(self.history.rounds) + 1
        candidate, change = replace(setting, round=number), describe_change(self.incumbent, setting)
        entry = Round(
            round=number, kind="setting", candidate=candidate, rationale=change, decision="rejected", reason=""
        )
        return await self._try(entry, allowance)

    async def _try_patch(self, proposal: Proposal, allowance: Allowance) -> Round:
        candidate = replace(self.incumbent, files=proposal.files, round=proposal.round)
        entry = Round(
            round=proposal.round,
            kind="patch",
            candidate=candidate,
            rationale=proposal.rationale,
            decision="rejected",
            reason="",
            proposer_usd=proposal.cost_usd or 0.0,
        )
        if proposal.error:
            return _rejected(entry, "proposer_failed", f"no usable proposal: {proposal.error}")
        if candidate == self.incumbent:
            return _rejected(entry, "no_proposal", "no proposal: nothing was edited")
        for earlier in (self.rules.start, *(other.candidate for other in self.history.rounds)):
            if earlier == candidate:
                which = f"round {earlier.round}'s candidate" if earlier.round else "the baseline"
                return _rejected(entry, "repeat", f"it repeats {which}")
        return await self._try(entry, allowance.less(entry.proposer_usd))

    async def _try(self, entry: Round, allowance: Allowance) -> Round:
        if objection := await self.lab.objection(entry.candidate, self.incumbent, entry.rationale):
            return _rejected(entry, "guard", objection)
        train: Results = {}
        test: Results = {}
        try:
            ruling = await self._race(entry.candidate, allowance, train, test)
        except BudgetReached:
            ruling = Ruling(False, OUT_OF_BUDGET)
        feedback = ruling.reason
        if ruling.reason != OUT_OF_BUDGET:
            ruling = replace(ruling, reason=ruling.reason + trial_notes(train | test, self.to_beat.incumbent))
        if test:
            feedback = "kept" if ruling.keep else "it came through train, but was not kept"
        if disqualification := self.lab.disqualification():
            ruling, feedback = Ruling(False, disqualification), disqualification
        trials = flat(train | test)
        return replace(
            entry,
            decision="kept" if ruling.keep else "reverted",
            reason=ruling.reason,
            feedback=feedback,
            rejection="guard" if disqualification else None,
            holds_score=ruling.holds_score,
            train=score(train) if train else None,
            train_gain=fmean(gains(train, self.to_beat.incumbent)) if train else None,
            test=score(test) if test else None,
            cost_usd_per_case=amount(trials, "cost"),
            latency_s=amount(trials, "latency"),
            trials=len(trials),
            trials_usd=billed(trials),
        )

    async def _race(self, candidate: Candidate, allowance: Allowance, train: Results, test: Results) -> Ruling:
        """It fills `train` and `test` as it goes, so that they are there when the budget cuts it short."""
        *early, whole = race_stages(self.split.train, self.rules, candidate.round)
        for slots in early:
            train |= await measure(self.lab, candidate, slots)
            if ruling := drop_early(self.rules, train, self.to_beat):
                return ruling
        train |= await measure(self.lab, candidate, whole)
        if ruling := judge_train(self.rules, train, self.to_beat):
            return ruling
        slots = slots_of(self.split.test, self.rules.repeats)
        # A dearer candidate makes the verdict dearer too.
        if not replace(allowance, price=price_of(train)).covers(len(whole) + len(slots)):
            return Ruling(False, OUT_OF_BUDGET)
        test |= await measure(self.lab, candidate, slots)
        return judge_test(self.rules, train, test, self.to_beat)

    async def conclude(self) -> Outcome:
        verdict_set = verdict_set_of(self.rules, self.split)
        if not self.history.kept:
            on_test = only(self.to_beat.baseline, self.split.test)
            return Outcome(self.incumbent, Verdict("no_gain"), verdict_set, on_test, on_test)
        self.lab.keep_back(0)
        slots = slots_of(verdict_set.cases, verdict_set.repeats)
        before = await measure(self.lab, self.rules.start, slots, fresh=True)
        after = await measure(self.lab, self.incumbent, slots, fresh=True)
        alpha = SEALED_ALPHA
        if verdict_set.name != "final":
            choosing = gains(only(self.to_beat.incumbent, after), self.to_beat.baseline)
            looks = self.split.earlier_looks + looks_of(self.history, verdict_set)
            alpha = alpha_for(looks, choosing, gains(after, before))
        return Outcome(self.incumbent, decide(self.rules, after, before, alpha), verdict_set, before, after)


def _rejected(entry: Round, rejection: Rejection, reason: str) -> Round:
    return replace(entry, rejection=rejection, reason=reason, feedback=reason)
