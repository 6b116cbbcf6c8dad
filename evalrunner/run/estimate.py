"""What a run is likely to cost and how long it will take, as ranges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from evalrunner.config import Eval
from evalrunner.llm import estimate_tokens, price
from evalrunner.records import Json, Trial, Usage, Variant, as_text, total
from evalrunner.run.plan import count_trials
from evalrunner.store import StoredRun

Range = tuple[float, float]

# With no earlier run to go by: from a one-word answer to a thought-out one.
_OUTPUT_TOKENS = (20, 1500)
_SECONDS_A_CALL = (1.0, 25.0)
_CALLS_IN_A_LOOP = (2, 8)
_JUDGE_INSTRUCTION_TOKENS = 500
_AT_ONCE = (64, 8)  # rate limits decide, and they are not known until the first call
_FROM_A_RUN = (0.8, 1.3)


@dataclass(frozen=True)
class Estimate:
    trials: int
    cost_usd: Range | None
    seconds: Range | None
    measured: bool  # whether an earlier run informed all of it


def estimate(evaluation: Eval, last: StoredRun | None = None) -> Estimate:
    trials = count_trials(evaluation)
    each = trials / len(evaluation.variants)
    costs, seconds, measured = [], [], True
    for variant in evaluation.variants:
        earlier = [t for t in last.trials.values() if t.variant == variant.id and t.status == "graded"] if last else []
        cost, latency = _from_trials(earlier, variant) if earlier else _from_config(evaluation, variant)
        costs.append(cost)
        seconds.append(latency)
        measured = measured and bool(earlier)
    limit = evaluation.settings["limits"].get("concurrency")
    at_once = (limit, limit) if limit else _AT_ONCE if _calls_a_model(evaluation.variants[0]) else (8, 8)
    waves = [math.ceil(trials / width) / len(seconds) for width in at_once]
    return Estimate(trials, _added(costs, [each, each]), _added(seconds, waves), measured)


def _added(ranges: Sequence[Range | None], factors: Sequence[float]) -> Range | None:
    low, high = (total(found and found[end] * factors[end] for found in ranges) for end in (0, 1))
    return None if low is None or high is None else (low, high)


def _from_trials(trials: Sequence[Trial], variant: Variant) -> tuple[Range | None, Range | None]:
    if variant.app["type"] == "recorded":  # reading a recording is free, whatever it once cost
        trials = [replace(trial, cost_usd=0.0, latency_s=0.0) for trial in trials]
    cost = total(amount for trial in trials for amount in (trial.cost_usd, trial.judge_cost_usd, trial.user_cost_usd))
    latency = total(trial.latency_s for trial in trials)
    low, high = (factor / len(trials) for factor in _FROM_A_RUN)
    return (
        None if cost is None else (cost * low, cost * high),
        None if latency is None else (latency * low, latency * high),
    )


def _calls_a_model(variant: Variant) -> bool:
    return variant.app["type"] in ("claude", "openai")


def _from_config(evaluation: Eval, variant: Variant) -> tuple[Range | None, Range | None]:
    """For one trial. Only the user knows what their own program costs."""
    if not _calls_a_model(variant) and variant.app["type"] != "recorded":
        return None, None
    app, settings, cases = variant.app, evaluation.settings, evaluation.cases[:: len(evaluation.cases) // 500 + 1]
    asked = round(fmean(estimate_tokens(as_text(case.input)) for case in cases))
    calls: list[tuple[Json, int, int, Range]] = []  # settings, shared and own input tokens, and how many a trial
    if _calls_a_model(variant):
        turns = 1 + fmean(len(case.turns) for case in cases)
        low, high = _CALLS_IN_A_LOOP if app["tools"] or "user" in settings else (1, 1)
        shared = estimate_tokens(as_text([app.get("system"), app["prompt"], app["tools"]]))
        calls.append((app | {"model": variant.model}, shared, asked, (turns * low, turns * high)))
        if "user" in settings:
            calls.append((settings["user"], 0, _JUDGE_INSTRUCTION_TOKENS, _CALLS_IN_A_LOOP))
    graders = [(spec, 1.0) for spec in settings["graders"]]
    graders += [(spec, 1 / len(cases)) for case in cases for spec in case.graders]
    for spec, share in graders:
        if spec["type"] in ("judge", "pairwise"):
            count = share * (2 if spec.get("order") == "both" else 1)
            own = _JUDGE_INSTRUCTION_TOKENS + estimate_tokens(as_text(spec.get("rubric"))) + asked
            calls.append((spec, 0, own, (count, count)))
    low_s, high_s = (sum(count[end] for *_, count in calls) * _SECONDS_A_CALL[end] for end in (0, 1))
    return _added([_cost(*call, settings["prices"]) for call in calls], [1, 1]), (low_s, high_s)


def _cost(spec: Json, shared: int, own: int, count: Range, prices: Json) -> Range | None:
    """At best the shared prefix is read from the cache; at worst it is paid in full."""
    least, most = (min(tokens, spec.get("max_tokens", tokens)) for tokens in _OUTPUT_TOKENS)
    low = price(spec["model"], Usage(own, least, cache_read_input_tokens=shared), prices)
    high = price(spec["model"], Usage(round(1.3 * (own + shared)), most), prices)
    return None if low is None or high is None else (low * count[0], high * count[1])
