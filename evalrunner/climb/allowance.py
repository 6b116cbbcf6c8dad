"""What is left of the budget, and how much of that belongs to the verdict."""

from dataclasses import dataclass, replace
from math import inf

from evalrunner.climb.decisions import ToBeat
from evalrunner.climb.measures import billed, flat
from evalrunner.climb.records import History, Results, Rules
from evalrunner.climb.verdict import VerdictSet

RESERVE_MARGIN = 1.25  # the verdict's trials may cost more than those that priced them
OUT_OF_BUDGET = "the budget ran out before it could be judged"
NO_MONEY = "budget_usd leaves no room for another round and the verdict"


@dataclass(frozen=True)
class Allowance:
    """Worked out from finished rounds alone, so that a resumed climb stops where an undisturbed one would."""

    usd: float
    trials: float
    verdict_trials: int  # a side
    baseline_price: float  # of one trial, with its graders
    price: float  # the same, for the candidate that the verdict would be about
    proposal_usd: float

    @classmethod
    def left(cls, rules: Rules, history: History, to_beat: ToBeat, verdict_set: VerdictSet) -> "Allowance":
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

    def less(self, usd: float) -> "Allowance":
        return replace(self, usd=self.usd - usd)

    def covers(self, trials: int) -> bool:
        """Whether that many trials, and then the verdict, can be had."""
        return trials + 2 * self.verdict_trials <= self.trials and trials * self.price + self.reserve() <= self.usd

    def why_not(self, trials: int) -> str | None:
        """Why a whole round of that many trials cannot start."""
        if trials + 2 * self.verdict_trials > self.trials:
            return "max_trials leaves no room for another round and the verdict"
        return None if self.less(self.proposal_usd).covers(trials) else NO_MONEY


def price_of(results: Results) -> float:
    trials = flat(results)
    return billed(trials) / len(trials)
