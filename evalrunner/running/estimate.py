"""What a run is likely to cost and how long it will take, as ranges."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple

from evalrunner.apps import ModelCalls, options_of
from evalrunner.config import Eval
from evalrunner.graders import grader_of
from evalrunner.llm import Endpoint, estimate_tokens, price
from evalrunner.records import Case, Json, Trial, Usage, Variant, as_text, total
from evalrunner.running.schedule import count_trials, graded_twice
from evalrunner.settings import Prices
from evalrunner.store import StoredRun


class Range(NamedTuple):
    low: float
    high: float

    def times(self, low: float, high: float) -> "Range":
        return Range(self.low * low, self.high * high)


# With no earlier run to go by: from a one-word answer to one with reasoning.
_OUTPUT_TOKENS = (20, 1500)
_SECONDS_A_CALL = Range(1.0, 25.0)
_CALLS_IN_A_LOOP = Range(2, 8)
_INSTRUCTION_TOKENS = 500  # ours, to a judge or a simulated user
_TOKEN_COUNT_ERROR = 1.3
_AT_ONCE = (64, 8)  # at best and at worst: rate limits decide, and they are not known until the first call
_AROUND_THE_LAST_RUN = Range(0.8, 1.3)
_CASES_TO_SAMPLE = 500


@dataclass(frozen=True)
class Estimate:
    trials: int
    known_cost_usd: Range
    unpriced: list[str]  # the models and apps whose cost is unknown, and so is not in `known_cost_usd`
    seconds: Range | None
    measured: bool  # whether an earlier run informed all of it
    second_calls: int  # to judges, for `grade_twice`; the cost includes them

    @property
    def cost_usd(self) -> Range | None:
        return None if self.unpriced else self.known_cost_usd


class _OneTrial(NamedTuple):
    costs: list[tuple[str, Range | None]]  # each part, with the name of what is paid
    seconds: Range | None
    measured: bool


class _Calls(NamedTuple):
    """A trial's calls to one model."""

    to: ModelCalls
    how_many: Range
    own_tokens: int
    shared_tokens: int = 0  # the same in every trial, and so cacheable
    is_grading: bool = False


def estimate(evaluation: Eval, last: StoredRun | None = None) -> Estimate:
    trials = count_trials(evaluation)
    each = [_one_trial(evaluation, variant, last) for variant in evaluation.variants]
    costs, seconds = [part for one in each for part in one.costs], _sum(one.seconds for one in each)
    known = _sum(cost for _, cost in costs if cost) or Range(0.0, 0.0)
    per_variant = trials / len(each)
    fewest, most = (math.ceil(trials / at_once) / len(each) for at_once in _at_once(evaluation))
    return Estimate(
        trials,
        known.times(per_variant, per_variant),
        list(dict.fromkeys(name for name, cost in costs if cost is None)),
        seconds and seconds.times(fewest, most),
        measured=all(one.measured for one in each),
        second_calls=_second_calls(evaluation),
    )


def first_guesses(evaluation: Eval, variant: Variant) -> tuple[float | None, float | None]:
    """High guesses at the cost of answering and of grading one trial. They are None for the user's own code."""
    usd = {"answering": 0.0, "grading": 0.0}
    for calls in _calls(evaluation, variant):
        if cost := _cost(calls, evaluation.settings.prices):
            usd["grading" if calls.is_grading else "answering"] += cost.high
    by_code = evaluation.graders_run_code
    return usd["answering"] if _is_predictable(variant) else None, None if by_code else usd["grading"]


def _second_calls(evaluation: Eval) -> int:
    if not any(grader.calls for grader in evaluation.graders):
        return 0
    own = {case.id: case.graders for case in evaluation.cases}
    specs = (
        spec for _, case_id, _ in graded_twice(evaluation) for spec in (*evaluation.settings.graders, *own[case_id])
    )
    return sum(calls.count for spec in specs for calls in grader_of(spec).calls)


def _at_once(evaluation: Eval) -> tuple[int, int]:
    if limit := evaluation.settings.limits.concurrency:
        return limit, limit
    return _AT_ONCE if options_of(evaluation.variants[0].app).is_model else (8, 8)


def _one_trial(evaluation: Eval, variant: Variant, last: StoredRun | None) -> _OneTrial:
    if last and (graded := [t for t in last.trials.values() if t.variant == variant.id and t.status == "graded"]):
        return _from_trials(graded, variant)
    calls = list(_calls(evaluation, variant))
    costs = [(call.to.model, _cost(call, evaluation.settings.prices)) for call in calls]
    if not _is_predictable(variant):
        return _OneTrial([(_name_of_app(variant), None), *costs], None, measured=False)
    return _OneTrial(costs, _sum(call.how_many.times(*_SECONDS_A_CALL) for call in calls), measured=False)


def _from_trials(trials: Sequence[Trial], variant: Variant) -> _OneTrial:
    if options_of(variant.app).is_recording:  # reading a recording is free, whatever it once cost
        trials = [replace(trial, cost_usd=0.0, latency_s=0.0) for trial in trials]

    def around_the_mean(amount: float | None) -> Range | None:
        return None if amount is None else _AROUND_THE_LAST_RUN.times(amount / len(trials), amount / len(trials))

    fields = {_name_of_app(variant): "cost_usd", "the graders": "judge_cost_usd", "the simulated user": "user_cost_usd"}
    costs = [(name, around_the_mean(total(map(attrgetter(field), trials)))) for name, field in fields.items()]
    return _OneTrial(costs, around_the_mean(total(trial.latency_s for trial in trials)), measured=True)


def _calls(evaluation: Eval, variant: Variant) -> Iterator[_Calls]:
    app, settings = options_of(variant.app), evaluation.settings
    cases = evaluation.cases[:: len(evaluation.cases) // _CASES_TO_SAMPLE + 1]
    input_tokens = round(fmean(estimate_tokens(as_text(case.input)) for case in cases))
    if calls := app.calls(variant):
        turns = 1 + fmean(len(case.turns) for case in cases)
        per_turn = _CALLS_IN_A_LOOP if app.has_tools or settings.user else Range(1, 1)
        yield _Calls(calls, per_turn.times(turns, turns), input_tokens, estimate_tokens(calls.text))
        if user := settings.user:
            yield _Calls(ModelCalls(user.model, Endpoint.of(user.as_json())), _CALLS_IN_A_LOOP, _INSTRUCTION_TOKENS)
    gradings = 1 + min(1, settings.grade_twice / count_trials(evaluation))
    yield from _judge_calls(settings.graders, cases, input_tokens, gradings)


def _judge_calls(shared: Sequence[Json], cases: Sequence[Case], input_tokens: int, gradings: float) -> Iterator[_Calls]:
    shares_of_trials = [(spec, 1.0) for spec in shared]
    shares_of_trials += [(spec, 1 / len(cases)) for case in cases for spec in case.graders]
    for spec, share in shares_of_trials:
        for calls in grader_of(spec).calls:
            count, tokens = gradings * share * calls.count, _INSTRUCTION_TOKENS + estimate_tokens(calls.text)
            yield _Calls(calls, Range(count, count), tokens + input_tokens, is_grading=True)


def _cost(calls: _Calls, prices: Prices) -> Range | None:
    """At best the shared prefix is read from the cache; at worst it is paid in full."""
    least, most = (min(tokens, calls.to.max_tokens or tokens) for tokens in _OUTPUT_TOKENS)
    best = Usage(calls.own_tokens, least, cache_read_input_tokens=calls.shared_tokens)
    worst = Usage(round(_TOKEN_COUNT_ERROR * (calls.own_tokens + calls.shared_tokens)), most)
    low, high = (price(calls.to.model, usage, prices) for usage in (best, worst))
    return None if low is None or high is None else calls.how_many.times(low, high)


def _sum(ranges: Iterable[Range | None]) -> Range | None:
    """Unknown if any part is."""
    low = high = 0.0
    for found in ranges:
        if found is None:
            return None
        low, high = low + found.low, high + found.high
    return Range(low, high)


def _name_of_app(variant: Variant) -> str:
    app = options_of(variant.app)
    return str(variant.model) if app.is_model else f"the {app.type} app"


def _is_predictable(variant: Variant) -> bool:
    """Only the user knows what their own program costs, and how long it takes."""
    app = options_of(variant.app)
    return app.is_model or app.is_recording
