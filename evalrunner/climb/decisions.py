"""The climb's pure rules: whether to drop, keep or revert a candidate, and whether to merge the best one.

A missing trial never helps a change. The verdict uses fresh trials that played no part in choosing the winner.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil, floor, log10, sqrt
from statistics import NormalDist, fmean, pvariance
from typing import Literal

from evalrunner.analysis.metrics import in_groups
from evalrunner.analysis.results import (
    NEGLIGIBLE_S,
    SLACK,
    PairedAmounts,
    cost_per_answer,
    mean_latency,
)
from evalrunner.climb.goal import Goal, Results, is_error, uneven_in
from evalrunner.climb.race import Strata, worthwhile
from evalrunner.climb.records import History, Rules, Split
from evalrunner.records import Trial
from evalrunner.report.text import points
from evalrunner.stats import Interval, by_group, noise_of
from evalrunner.wording import count, listed

_MEASURES = {"cost": cost_per_answer, "latency": mean_latency}


def paired_amounts(new: Results, old: Results, kind: str) -> PairedAmounts:
    pairs = ((old[case_id], trials) for case_id, trials in new.items())
    return PairedAmounts.of(pairs, _MEASURES[kind])


def ratio(new: Results, old: Results, kind: str, groups: Sequence[Sequence[str]] = ()) -> Interval | None:
    """The cost or latency of `new` as a multiple of `old`'s. Its interval counts each of the `groups` once."""
    measure = _MEASURES[kind]
    before, after = ({case_id: measure(side[case_id]) for case_id in new} for side in (old, new))
    known = [case_id for case_id in new if before[case_id] is not None and after[case_id] is not None]
    sides = ({case_id: side[case_id] or 0.0 for case_id in known} for side in (before, after))
    return PairedAmounts(*(by_group(in_groups(side, groups)) for side in sides)).ratio()


def billed(trials: Iterable[Trial]) -> float:
    """All that is known to have been paid for them."""
    return sum([(t.cost_usd or 0.0) + (t.judge_cost_usd or 0.0) + (t.user_cost_usd or 0.0) for t in trials])


def flat(results: Results) -> list[Trial]:
    return [trial for trials in results.values() for trial in trials]


def only(results: Results, case_ids: Iterable[str]) -> Results:
    return {case_id: results[case_id] for case_id in case_ids}


DOUBT = 1.75  # standard errors in the candidate's favour, at each stage; benchmarks/race.py measures the result
AHEAD = 1 / 3  # of a worthwhile gain. Several such gains add up to one that the verdict can see
FEW_LOSSES, FEW_TRIALS = 4, 32  # with fewer of both, nothing is dropped for its score
FLOOR_MARGIN = 0.05  # so that a candidate which only just meets a floor is seldom dropped
SAVING = 0.95  # a smaller saving could be the drift of a server's speed, or the luck of a cache
SAME_COST = 1.1  # a patch that adds a rule adds a few tokens


@dataclass(frozen=True)
class Ruling:
    keep: bool
    reason: str
    holds_score: bool = False  # when minimizing: nothing showed it to be beyond the tolerance


@dataclass(frozen=True)
class ToBeat:
    """The results that a candidate is compared with, on train and test."""

    incumbent: Results
    baseline: Results


def drop_early(rules: Rules, so_far: Results, to_beat: ToBeat, strata: Strata) -> Ruling | None:
    """Part of the way through train: a ruling once the candidate is very unlikely to be worth keeping."""
    after, goal = f"dropped after {count(len(flat(so_far)), 'train trial')}", rules.goal
    gain, wanted = strata.estimate(goal.gains_so_far(so_far, strata.results)).mean, worthwhile(rules, strata)
    no_gain = gain <= AHEAD * wanted and _falls_short(goal, so_far, strata, wanted)
    if no_gain and rules.objective == "score":
        return Ruling(False, f"{after} at {points(gain)} points: no worthwhile gain")
    if metric := _floor_out_of_reach(goal, so_far, strata.results):
        return Ruling(False, f"{after}: {metric} is well under its guardrail")
    if rules.objective == "score":
        return None
    baseline = Strata.of(goal, only(to_beat.baseline, strata.results))
    if _falls_short(goal, so_far, baseline, -rules.margin):
        lost = points(baseline.estimate(goal.gains_so_far(so_far, baseline.results)).mean)
        return Ruling(False, f"{after} at {lost} points from the baseline: beyond the tolerance")
    multiple = ratio(so_far, to_beat.incumbent, rules.objective, goal.groups)
    if multiple and multiple.low > (SAVING if no_gain else SAME_COST):
        return Ruling(False, f"{after}: {_multiple(rules, multiple)}, at {points(gain)} points", holds_score=True)
    return None


def _falls_short(goal: Goal, so_far: Results, strata: Strata, needed: float) -> bool:
    """Whether the gain on `strata` is clearly under `needed`. One case that got worse is no evidence."""
    gains = goal.gains_so_far(so_far, strata.results)
    before, now = goal.case_scores(only(strata.results, so_far)), goal.case_scores(so_far)
    worse = [case_id for case_id in gains if now.get(case_id, 0.0) < before.get(case_id, 0.0) - SLACK]
    if len(worse) < FEW_LOSSES and len(flat(so_far)) < FEW_TRIALS:
        return False
    if len(worse) == 1:
        gains[worse[0]] = 0.0
    missing = needed - strata.estimate(gains).mean
    found = strata.estimate(gains, unseen_gain=max(0.0, min(missing, abs(needed))))
    return found.mean + DOUBT * sqrt(found.variance) <= needed


def _floor_out_of_reach(goal: Goal, so_far: Results, incumbent: Results) -> str | None:
    """The name of such a metric. Ceilings and amounts wait for all of train."""
    for metric, limit in goal.floors.items():
        held = Goal(metric.with_limit(limit), catalog=goal.catalog)
        assert held.metric
        if metric.lower_is_better or not held.measurements(incumbent | so_far).is_share(held.metric):
            continue
        needed = limit - held.gain(incumbent, incumbent).before - FLOOR_MARGIN
        if _falls_short(held, so_far, Strata.of(held, incumbent), needed):
            return metric.name
    return None


def figures(goal: Goal, so_far: Results, strata: Strata) -> tuple[float, float]:
    """The score and the gain on train or test. Until every case has run, they are estimates for all of it."""
    if len(so_far) == len(strata.results):
        return goal.value(so_far), fmean(goal.gains(so_far, strata.results))
    gain = strata.estimate(goal.gains_so_far(so_far, strata.results)).mean
    if goal.metric and goal.metric.of_labels:
        return min(1.0, max(0.0, goal.value(strata.results) + gain)), gain
    return strata.estimate(goal.case_scores(so_far)).mean, gain


def judge_train(rules: Rules, train: Results, to_beat: ToBeat) -> Ruling | None:
    """After all of train: a ruling if the candidate is not good enough to run on the test cases."""
    gain = fmean(rules.goal.gains(train, to_beat.incumbent))
    if rules.objective == "score":
        if gain <= SLACK:
            return Ruling(False, f"train did not rise ({points(gain)} points)")
        return over_guardrail(rules, train, to_beat)
    if ruling := _beyond_tolerance(rules, "train", train, to_beat) or over_guardrail(rules, train, to_beat):
        return ruling
    multiple = ratio(train, to_beat.incumbent, rules.objective)
    if multiple and (multiple.mean <= SAVING or (multiple.mean <= SAME_COST and gain > SLACK)):
        return None
    return Ruling(False, f"{_multiple(rules, multiple)}, at {points(gain)} points on train", holds_score=True)


def stop_test(rules: Rules, train: Results, so_far: Results, to_beat: ToBeat, strata: Strata) -> Ruling | None:
    """A ruling once test cannot rise. The incumbent has a full score on the cases that are left."""
    if (at_most := fmean(rules.goal.gains(strata.results | so_far, strata.results))) > SLACK:
        return None
    on_train, (_, on_test) = fmean(rules.goal.gains(train, to_beat.incumbent)), figures(rules.goal, so_far, strata)
    part = f"estimated from {len(so_far):,} of {count(len(strata.results), 'case')}, as the rest could not raise it"
    moved = f"train {points(on_train)} and test {points(on_test)} points ({part})"
    return Ruling(False, f"{moved}: {_not_confirmed(at_most)}")


def _not_confirmed(on_test: float) -> str:
    return "test fell, which suggests overfitting" if on_test < -SLACK else "test did not confirm the gain"


def judge_test(rules: Rules, train: Results, test: Results, to_beat: ToBeat) -> Ruling:
    """For a candidate that passed on the train cases."""
    on_train, on_test = (
        fmean(rules.goal.gains(train, to_beat.incumbent)),
        fmean(rules.goal.gains(test, to_beat.incumbent)),
    )
    moved = f"train {points(on_train)} and test {points(on_test)} points"
    both_rose = on_train > SLACK and on_test > SLACK
    if ruling := over_guardrail(rules, train | test, to_beat) or breaks_a_gate(rules, train | test, to_beat):
        return ruling
    if rules.objective == "score":
        return Ruling(both_rose, moved if both_rose else f"{moved}: {_not_confirmed(on_test)}")
    if ruling := _beyond_tolerance(rules, "test", test, to_beat):
        return ruling
    multiple = ratio(train | test, to_beat.incumbent, rules.objective)
    costs_the_same = multiple is not None and multiple.mean <= SAME_COST
    keep = is_saving(rules, train | test, to_beat.incumbent) or (both_rose and costs_the_same)
    found = f"{_multiple(rules, multiple)}, with {moved}"
    return Ruling(keep, found if keep else f"{found}: neither a measurable saving nor a rise on both", holds_score=True)


def trial_notes(results: Results, incumbent: Results) -> str:
    """To follow a ruling's reason, where its figures rest on errors or crashes. It may tell of held-out cases."""
    new, old = flat(results), flat(only(incumbent, results))
    errors = sum(map(is_error, new + old))
    notes = [f"cautious: {count(errors, 'error')} counted against it"] if errors else []
    if uneven := uneven_in(results, incumbent):
        notes.append(f"no gain is counted where {listed(uneven)} stopped applying")
    for who, trials in (("it", new), ("the best so far", old)):
        if crashes := sum(trial.crashed for trial in trials):
            notes.append(f"{who} crashed in {count(crashes, 'trial')}")
    return f" ({'; '.join(notes)})" if notes else ""


def is_saving(rules: Rules, new: Results, old: Results) -> bool:
    multiple = ratio(new, old, kind := rules.objective, rules.goal.groups)
    return multiple is not None and multiple.high < 1 and multiple.mean <= SAVING and not _is_negligible(new, old, kind)


def _is_negligible(new: Results, old: Results, kind: str) -> bool:
    return kind == "latency" and paired_amounts(new, old, kind).are_within(NEGLIGIBLE_S)


def _beyond_tolerance(rules: Rules, side: str, results: Results, to_beat: ToBeat) -> Ruling | None:
    """Measured from the first baseline, so that small losses cannot add up."""
    gain = fmean(rules.goal.gains(results, to_beat.baseline))
    if gain >= -rules.margin - SLACK:
        return None
    return Ruling(False, f"{side} is {points(gain)} points from the baseline: beyond the tolerance")


def over_guardrail(rules: Rules, results: Results, to_beat: ToBeat) -> Ruling | None:
    if unmet := rules.goal.unmet(results, to_beat.baseline):
        return Ruling(False, "; ".join(unmet))
    for kind, limit in rules.guardrails.items():
        multiple = ratio(results, to_beat.baseline, kind)
        if multiple is None:
            reason = f"its {kind} is unknown, so the {kind} guardrail cannot be shown to hold"
            return Ruling(False, reason, holds_score=True)
        if multiple.mean > limit + SLACK and not (
            multiple.mean > 1 and _is_negligible(results, to_beat.baseline, kind)
        ):
            reason = f"{multiple.mean:.2f}x the baseline's {kind}: over the guardrail of {limit:g}x"
            return Ruling(False, reason, holds_score=True)
    return None


def breaks_a_gate(rules: Rules, results: Results, to_beat: ToBeat) -> Ruling | None:
    """Only on train and test together, since a gate is about the whole eval."""
    broken = rules.gates.broken(results, to_beat.baseline)
    return Ruling(False, "; ".join(broken)) if broken else None


def _multiple(rules: Rules, multiple: Interval | None) -> str:
    return f"{multiple.mean:.2f}x the {rules.objective}" if multiple else f"an unknown {rules.objective}"


SEALED_ALPHA = 0.025
UNSEALED_ALPHA = 0.02  # at most: some luck of the choice is left even where the trials are too noisy to show it
LOOK_WEIGHT = 5  # a candidate judged on the cases counts as several, since kept patches build on each other's luck
PADDING = 2  # shrinks the correlation where few cases move; there the interval's pseudo-cases are protection enough
# With fewer trials a side, the verdict takes more repeats, up to twice the eval's.
TRIALS_TO_SHOW_A_GAIN, TRIALS_TO_SHOW_NO_LOSS = 100, 250


@dataclass(frozen=True)
class VerdictSet:
    """The cases on which the baseline and the best candidate run afresh, and how often."""

    name: Literal["final", "test", "all"]
    cases: list[str]
    repeats: int

    @property
    def trials(self) -> int:
        return len(self.cases) * self.repeats


@dataclass(frozen=True)
class Verdict:
    reason: Literal["improved", "no_gain", "too_few_cases", "guardrail"]
    gain: Interval | None = None  # at 95%; None when nothing was kept
    alpha: float | None = None  # one-sided
    bound: float | None = None  # the gain's lower bound at `alpha`
    multiple: Interval | None = None  # of the baseline's cost or latency, when minimizing
    unmet: Sequence[str] = ()  # why the guardrails on metrics, or the gates, do not hold

    @property
    def merge(self) -> bool:
        return self.reason == "improved"


def verdict_set_of(rules: Rules, split: Split) -> VerdictSet:
    if split.is_pooled:
        return _with_repeats("test", split.test + split.final, rules)
    if split.final:
        return _with_repeats("final", split.final, rules)
    # Train cases are no evidence once a proposer has read them, in this climb or in an earlier one.
    if rules.has_proposer or split.exposed:
        return _with_repeats("test", split.test, rules)
    return _with_repeats("all", split.train + split.test, rules)


def _with_repeats(name: Literal["final", "test", "all"], cases: list[str], rules: Rules) -> VerdictSet:
    enough = TRIALS_TO_SHOW_A_GAIN if rules.objective == "score" else TRIALS_TO_SHOW_NO_LOSS
    return VerdictSet(name, cases, min(2 * rules.repeats, max(rules.repeats, ceil(enough / len(cases)))))


def looks_of(history: History, verdict_set: VerdictSet) -> int:
    """How many of this climb's candidates were judged on the verdict's cases, if those are not sealed."""
    return sum((entry.train if verdict_set.name == "all" else entry.test) is not None for entry in history.rounds)


def alpha_for(looks: int, choosing: list[float], fresh: list[float]) -> float:
    """The one-sided level for cases that also chose the winner from `looks` candidates.

    Fresh trials lose the luck of single trials, but keep the luck of a patch that happens to suit these very cases.
    How much they keep shows in how alike each case's gain is in the two sets of trials: with a deterministic app,
    each candidate tested on these cases raises the bar for a merge; with a noisy app, it hardly does.
    benchmarks/climb.py measures the result.
    """
    xs, ys = _centred(choosing), _centred(fresh)
    spread = sqrt((sum(x * x for x in xs) + PADDING) * (sum(y * y for y in ys) + PADDING))
    alike = max(0.0, sum(x * y for x, y in zip(xs, ys, strict=True)) / spread)
    return min(UNSEALED_ALPHA, 0.05 / float((LOOK_WEIGHT * max(looks, 1)) ** alike))


def _centred(values: list[float]) -> list[float]:
    mean = fmean(values)
    return [value - mean for value in values]


def decide(rules: Rules, best: Results, baseline: Results, alpha: float) -> Verdict:
    alpha = alpha if rules.objective == "score" else 1 - rules.confidence
    found, multiple, unmet = rules.goal.gain(best, baseline), None, rules.goal.unmet(best, baseline)
    gain, bound = found.interval(), found.lower_bound(alpha)
    if rules.objective == "score":
        reason = _reason(shown=bound > 0, likely=gain.mean >= rules.margin)
    else:
        multiple, saves = ratio(best, baseline, rules.objective, rules.goal.groups), is_saving(rules, best, baseline)
        reason = _reason(shown=saves and bound > -rules.margin, likely=saves and gain.mean > -rules.margin)
    return Verdict("guardrail" if unmet else reason, gain, alpha, bound, multiple, unmet)


def _reason(*, shown: bool, likely: bool) -> Literal["improved", "no_gain", "too_few_cases"]:
    return "improved" if shown else "too_few_cases" if likely else "no_gain"


LATER_SHARE = 0.2  # of the first verdict's chance of a false merge, for all later ones together: 2.5% and 0.5%
ENOUGH_SEALED = 50  # new cases. Fewer give a verdict alone only if they are as many as the test cases
_POWER = 0.8
_DOUBT = 0.2  # standard errors by which the gain is taken to be smaller than it looked
# Of the tolerance: what a cheaper candidate is taken to lose. The loss seen is no guide, since bad luck led here.
_LOSS = 0.25


def share_of_alpha(earlier_verdicts: int) -> float:
    """Every verdict is another chance of a lucky merge. The shares of all later ones add up to LATER_SHARE."""
    return LATER_SHARE / (earlier_verdicts * (earlier_verdicts + 1)) if earlier_verdicts else 1.0


def stricter(rules: Rules, alpha: float, earlier_verdicts: int) -> tuple[Rules, float]:
    """For `decide`, which goes by `confidence` when minimizing, and else by `alpha`."""
    share = share_of_alpha(earlier_verdicts)
    return replace(rules, confidence=1 - share * (1 - rules.confidence)) if share < 1 else rules, share * alpha


def gains_by_group(goal: Goal, new: Results, old: Results, cases: list[str]) -> list[float]:
    by_case = goal.gain({case_id: new[case_id] for case_id in cases}, old).by_case
    return by_group(in_groups({case_id: by_case.get(case_id, 0.0) for case_id in cases}, goal.groups))


def cases_to_add(rules: Rules, after: Results, before: Results, verdicts: int) -> int:
    """How many new, unrelated cases give the next verdict a good chance, after these trials gave `too_few_cases`.

    `verdicts` counts this one too. benchmarks/going_on.py measures that chance.
    """
    found = rules.goal.gain(after, before)
    if rules.objective == "score":
        mean, low, high = found.interval()
        alpha, distance = SEALED_ALPHA, max(mean - _DOUBT * (high - low) / 4, rules.margin, 0.01)
    else:
        alpha, distance = 1 - rules.confidence, max((1 - _LOSS) * rules.margin, 0.01)
    # A verdict on few cases has more repeats, which the next one may not get.
    repeats = fmean(map(len, after.values()))
    scores = ([list(map(rules.goal.trial_score, trials)) for trials in side.values()] for side in (after, before))
    added = sum(noise_of(side).within for side in scores) * max(0.0, 1 / rules.repeats - 1 / repeats)
    gains = list(found.by_case.values()) or [0.0]
    variance = pvariance(gains) + added + 0.25 * found.reach**2 / len(gains)
    z_alpha, z_power = (NormalDist().inv_cdf(p) for p in (1 - alpha * share_of_alpha(verdicts), _POWER))

    def is_enough(cases: int) -> bool:
        return cases * distance >= z_alpha * sqrt(cases * variance + found.reach**2) + z_power * sqrt(cases * variance)

    cases = max(ENOUGH_SEALED, ceil(variance * ((z_alpha + z_power) / distance) ** 2))
    while not is_enough(cases):
        cases += ceil(cases / 100)
    step = 10 ** max(1, floor(log10(cases)) - 1)
    return int(step * ceil(cases / step))
