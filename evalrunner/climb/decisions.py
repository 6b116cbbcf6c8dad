"""Whether to drop, keep or revert a candidate. Trials go in, and a ruling comes out."""

from dataclasses import dataclass
from math import ceil
from random import Random
from statistics import fmean

from evalrunner.analysis.spending import NEGLIGIBLE_S
from evalrunner.climb.measures import TIE, flat, gains, is_error, only, optimistic, paired_amounts, ratio
from evalrunner.climb.records import Results, Rules, Slot
from evalrunner.english import count
from evalrunner.report.text import points
from evalrunner.stats import Interval

STAGES = (1 / 8, 1 / 4, 1 / 2, 1)  # shares of the train trials
FEWEST_TRIALS = 24
WORTHWHILE = 0.6  # of min_gain: several such gains add up to one that the verdict can see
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


def race_stages(train: list[str], rules: Rules, round_number: int) -> list[list[Slot]]:
    """Growing sets of train trials. Every case has a first trial before any has a second."""
    cases = Random(f"{rules.seed}/{round_number}").sample(train, len(train))
    slots = [(case_id, repeat) for repeat in range(rules.repeats) for case_id in cases]
    sizes = {min(len(slots), max(FEWEST_TRIALS, ceil(share * len(slots)))) for share in STAGES}
    return [slots[:size] for size in sorted(sizes)]


def drop_early(rules: Rules, so_far: Results, to_beat: ToBeat) -> Ruling | None:
    """Part of the way through train: a ruling once the candidate is very unlikely to be worth keeping."""
    after = f"dropped after {count(len(flat(so_far)), 'train trial')}"
    gained = gains(so_far, to_beat.incumbent)
    no_gain = optimistic(gained) < WORTHWHILE * rules.margin
    if rules.objective == "score":
        return Ruling(False, f"{after} at {points(fmean(gained))} points: no worthwhile gain") if no_gain else None
    if optimistic(from_baseline := gains(so_far, to_beat.baseline)) < -rules.margin:
        lost = points(fmean(from_baseline))
        return Ruling(False, f"{after} at {lost} points from the baseline: beyond the tolerance")
    multiple = ratio(so_far, to_beat.incumbent, rules.objective)
    if multiple and multiple.low > (SAVING if no_gain else SAME_COST):
        reason = f"{after}: {_multiple(rules, multiple)}, at {points(fmean(gained))} points"
        return Ruling(False, reason, holds_score=True)
    return None


def judge_train(rules: Rules, train: Results, to_beat: ToBeat) -> Ruling | None:
    """After all of train: a ruling if the candidate has not earned a look at test."""
    gain = fmean(gains(train, to_beat.incumbent))
    if rules.objective == "score":
        if gain <= TIE:
            return Ruling(False, f"train did not rise ({points(gain)} points)")
        return _over_guardrail(rules, train, to_beat)
    if ruling := _beyond_tolerance(rules, "train", train, to_beat) or _over_guardrail(rules, train, to_beat):
        return ruling
    multiple = ratio(train, to_beat.incumbent, rules.objective)
    if multiple and (multiple.mean <= SAVING or (multiple.mean <= SAME_COST and gain > TIE)):
        return None
    return Ruling(False, f"{_multiple(rules, multiple)}, at {points(gain)} points on train", holds_score=True)


def judge_test(rules: Rules, train: Results, test: Results, to_beat: ToBeat) -> Ruling:
    """For a candidate that came through train."""
    on_train, on_test = fmean(gains(train, to_beat.incumbent)), fmean(gains(test, to_beat.incumbent))
    moved = f"train {points(on_train)} and test {points(on_test)} points"
    both_rose = on_train > TIE and on_test > TIE
    if ruling := _over_guardrail(rules, train | test, to_beat):
        return ruling
    if rules.objective == "score":
        found = "test fell, which suggests overfitting" if on_test < -TIE else "test did not confirm the gain"
        return Ruling(both_rose, moved if both_rose else f"{moved}: {found}")
    if ruling := _beyond_tolerance(rules, "test", test, to_beat):
        return ruling
    multiple = ratio(train | test, to_beat.incumbent, rules.objective)
    costs_the_same = multiple is not None and multiple.mean <= SAME_COST
    keep = is_saving(train | test, to_beat.incumbent, rules.objective) or (both_rose and costs_the_same)
    found = f"{_multiple(rules, multiple)}, with {moved}"
    return Ruling(keep, found if keep else f"{found}: neither a measurable saving nor a rise on both", holds_score=True)


def trial_notes(results: Results, incumbent: Results) -> str:
    """To follow a ruling's reason, where its figures rest on errors or crashes. It may tell of held-out cases."""
    new, old = flat(results), flat(only(incumbent, results))
    errors = sum(map(is_error, new + old))
    notes = [f"cautious: {count(errors, 'error')} counted against it"] if errors else []
    for who, trials in (("it", new), ("the best so far", old)):
        if crashes := sum(trial.crashed for trial in trials):
            notes.append(f"{who} crashed in {count(crashes, 'trial')}")
    return f" ({'; '.join(notes)})" if notes else ""


def is_saving(new: Results, old: Results, kind: str) -> bool:
    multiple = ratio(new, old, kind)
    return multiple is not None and multiple.high < 1 and multiple.mean <= SAVING and not _is_negligible(new, old, kind)


def _is_negligible(new: Results, old: Results, kind: str) -> bool:
    """Only where their ratio is known."""
    before, after = paired_amounts(new, old, kind)
    return kind == "latency" and abs(fmean(after) - fmean(before)) < NEGLIGIBLE_S


def _beyond_tolerance(rules: Rules, side: str, results: Results, to_beat: ToBeat) -> Ruling | None:
    """Measured from the first baseline, so that small losses cannot add up."""
    gain = fmean(gains(results, to_beat.baseline))
    if gain >= -rules.margin - TIE:
        return None
    return Ruling(False, f"{side} is {points(gain)} points from the baseline: beyond the tolerance")


def _over_guardrail(rules: Rules, results: Results, to_beat: ToBeat) -> Ruling | None:
    for kind, limit in rules.guardrails.items():
        multiple = ratio(results, to_beat.baseline, kind)
        if multiple is None:
            reason = f"its {kind} is unknown, so the {kind} guardrail cannot be shown to hold"
            return Ruling(False, reason, holds_score=True)
        if multiple.mean > limit + TIE and not (multiple.mean > 1 and _is_negligible(results, to_beat.baseline, kind)):
            reason = f"{multiple.mean:.2f}x the baseline's {kind}: over the guardrail of {limit:g}x"
            return Ruling(False, reason, holds_score=True)
    return None


def _multiple(rules: Rules, multiple: Interval | None) -> str:
    return f"{multiple.mean:.2f}x the {rules.objective}" if multiple else f"an unknown {rules.objective}"
