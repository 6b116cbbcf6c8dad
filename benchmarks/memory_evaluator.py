"""An evaluator in memory, so that simulations can run the climb's own loop, split and verdict thousands of times."""

import asyncio
from functools import cache

from evalrunner.climb.loop import climb
from evalrunner.climb.records import History, Proposal, Triage
from evalrunner.climb.split import Past, split_cases
from evalrunner.records import Case, Trial


class MemoryEvaluator:
    """A world fills in `run` and `patch`. Each trial is drawn once, and counted."""

    def __init__(self):
        self.trials = {}
        self.history = History()

    def run(self, candidate, case_ids):
        """A score for one new trial on each case."""
        raise NotImplementedError

    def patch(self, incumbent, train):
        """The next candidate's files."""
        raise NotImplementedError

    def cost(self, candidate):
        return None

    def trial(self, candidate, case_id, repeat, score):
        return _trial(case_id, repeat, score, self.cost(candidate))

    def climb(self, rules, split):
        return asyncio.run(climb(rules, split, self, self.history))

    async def measure(self, candidate, slots, *, fresh=False):
        keys = [(candidate.round, fresh, *slot) for slot in slots]
        new = [key for key in keys if key not in self.trials]
        for key, score in zip(new, self.run(candidate, [key[2] for key in new]), strict=True):
            self.trials[key] = self.trial(candidate, key[2], key[3], score)
        return [self.trials[key] for key in keys]

    async def propose(self, history, incumbent, train):
        return Proposal(len(history.rounds) + 1, self.patch(incumbent, train))

    async def triage(self, history, incumbent, train):
        return Triage(len(history.rounds), [])

    async def objection(self, candidate, incumbent, rationale):
        return None

    def replayed_usd(self, candidate):
        return 0.0

    def keep_back(self, usd):
        pass

    def record(self, event):
        pass


@cache
def _trial(case_id, repeat, score, cost):
    """Building a trial takes longer than simulating it, and the same few come up again and again."""
    return Trial("default", case_id, repeat, "graded", float(score), cost_usd=cost)


@cache
def numbered_split(cases, **sizes):
    """The product's split of cases called 0, 1, 2... Simulated cases are drawn at random, so one split serves all."""
    return split_cases([Case(str(n), f"case{n}") for n in range(cases)], sizes, Past())


def report_misses(misses):
    """Ends a benchmark: with a failure, if it missed a bar."""
    for miss in misses:
        print(f"MISSED: {miss}")
    raise SystemExit(bool(misses))
