"""Which trials a candidate runs first, and what a part of them says about the whole.

Cases are put in strata by how much the incumbent left to gain on them. The strata that tell most are run first, and
each is weighted back to its share of train. The weights also undo regression to the mean: a noisy app passes some of
its failures by luck, and fails as many of its passes.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, sqrt
from random import Random
from statistics import fmean

from evalrunner.climb.goal import Goal, Results
from evalrunner.climb.records import Rules, Slot

STAGES = tuple(eighths / 8 for eighths in range(1, 9))  # shares of the trials
FEWEST_TRIALS = 24
BOUNDS = (0.25, 0.75, 2, 4)  # of a stratum's room. It is over 1 only for a rare class in a metric of labels
CHURN = 0.06  # the variance that a patch is assumed to add to any case, by breaking it or by noise


@dataclass(frozen=True)
class Estimate:
    mean: float
    variance: float


@dataclass(frozen=True)
class Strata:
    """The cases of train or of test, by the results that a candidate is compared with."""

    results: Results
    room: Mapping[str, float]  # what each case would add to the mean gain, if it were fixed
    members: list[list[str]]  # of each stratum
    group_of: Mapping[str, int]  # for cases that the split keeps together

    @classmethod
    def of(cls, goal: Goal, results: Results) -> "Strata":
        room, members = goal.room(results), dict[int, list[str]]()
        for case_id in results:
            members.setdefault(bisect(BOUNDS, room[case_id]) if case_id in room else -1, []).append(case_id)
        group_of = {case_id: n for n, group in enumerate(goal.groups) for case_id in group}
        return cls(results, room, [members[key] for key in sorted(members)], group_of)

    @property
    def headroom(self) -> float:
        return fmean(self.room.values()) if self.room else 0.0

    def _step(self, stratum: list[str]) -> float:
        """About how much one fixed case gains in this stratum."""
        rooms = [self.room.get(case_id, 0.0) for case_id in stratum]
        return sum([room**2 for room in rooms]) / sum(rooms) if any(rooms) else 0.0

    def spread(self, stratum: list[str], gain: float) -> float:
        """The standard deviation to expect of a case's gain in this stratum, if a patch fixes cases at random."""
        chance = gain / self.headroom if gain else 0.0
        return sqrt(CHURN + chance * fmean([self.room.get(case_id, 0.0) ** 2 for case_id in stratum]))

    def estimate(self, values: Mapping[str, float], unseen_gain: float = 0.0) -> Estimate:
        """The mean over all of train, from the cases that have a value.

        The variance treats train as a sample too, and so includes the incumbent's luck. It allows for fixes worth
        `unseen_gain` that the sample may have missed, in the stratum where they would be hardest to see.
        """
        seen = [(stratum, [values[case_id] for case_id in stratum if case_id in values]) for stratum in self.members]
        samples = [(stratum, sample, fmean(sample)) for stratum, sample in seen if sample]
        if not (total := sum(len(stratum) for stratum, _, _ in samples)):
            return Estimate(0.0, 0.0)
        overall, variance = sum(len(stratum) * mean for stratum, _, mean in samples) / total, 0.0
        for stratum, sample, mean in samples:
            share, n = len(stratum) / total, len(sample)
            spread = sum([(value - mean) ** 2 for value in sample]) / (n - 1) if n > 1 else mean**2
            variance += share**2 * spread / n
            variance += share * (mean - overall) ** 2 / total
        unseen = max(len(stratum) / total * self._step(stratum) / len(sample) for stratum, sample, _ in samples)
        # The cases of a group may all move together, and are then worth no more than one.
        sizes = Counter(self.group_of.get(case_id, case_id) for case_id in values).values()
        return Estimate(overall, (variance + unseen_gain * unseen) * sum([size**2 for size in sizes]) / len(values))


def worthwhile(rules: Rules, strata: Strata) -> float:
    """The gain that the race must not miss. Near a full score, that is half of what is left."""
    return min(rules.margin, strata.headroom / 2)


def stage_sizes(trials: int) -> list[int]:
    return sorted({min(trials, max(FEWEST_TRIALS, ceil(share * trials))) for share in STAGES})


def race_stages(strata: Strata, rules: Rules, round_number: int) -> list[list[Slot]]:
    """Growing sets of train trials. Every case has a first trial before any has a second.

    Each stratum is drawn from in proportion to its size and its expected spread (Neyman allocation). When minimizing,
    every case tells as much about the cost, so the size alone counts.
    """
    random, turns = Random(f"{rules.seed}/{round_number}"), dict[str, float]()
    gain = worthwhile(rules, strata) if rules.objective == "score" else 0.0
    for stratum in strata.members:
        pace = len(stratum) * strata.spread(stratum, gain)
        turns |= {case_id: n / pace for n, case_id in enumerate(random.sample(sorted(stratum), len(stratum)))}
    cases = sorted(turns, key=turns.__getitem__)
    slots = [(case_id, repeat) for repeat in range(rules.repeats) for case_id in cases]
    return [slots[:size] for size in stage_sizes(len(slots))]


def confirming_stages(strata: Strata, rules: Rules, round_number: int) -> list[list[Slot]]:
    """Growing sets of test trials. The first has every case on which a candidate could gain, and some of the rest."""
    cases = Random(f"{rules.seed}/{round_number}").sample(sorted(strata.results), len(strata.results))
    failing = [case_id for case_id in cases if strata.room.get(case_id, 1.0) > 0]
    passing = [case_id for case_id in cases if strata.room.get(case_id, 1.0) <= 0]
    fewest = ceil(FEWEST_TRIALS / rules.repeats) - len(failing)
    shares = STAGES if rules.objective == "score" else (1,)
    sizes = sorted({min(len(passing), max(fewest, ceil(share * len(passing)))) for share in shares})
    return [[(case, repeat) for repeat in range(rules.repeats) for case in failing + passing[:size]] for size in sizes]
