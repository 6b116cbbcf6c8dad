"""What trials cost in money, tokens and time. What is unknown is None, never 0."""

from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter
from statistics import fmean

from evalrunner.records import Json, Trial, Usage, total
from evalrunner.stats import percentile

NEGLIGIBLE_S = 0.005  # a smaller change in latency can come from the machine's load, whatever multiple it is


def answered(trials: Sequence[Trial]) -> list[Trial]:
    """An error or a crash is usually quick and free, so it must not count towards an average."""
    return [trial for trial in trials if trial.status != "errored" and not trial.crashed]


def cost_per_answer(trials: Sequence[Trial]) -> float | None:
    """What one answer costs, with what is known to have been spent on errors and crashes spread over the answers."""
    answers = answered(trials)
    if not answers or any(trial.cost_usd is None for trial in answers):
        return None
    return known_cost(trials) / len(answers)


def known_cost(trials: Sequence[Trial]) -> float:
    return sum(trial.cost_usd or 0.0 for trial in trials)


def latencies(trials: Sequence[Trial]) -> list[float]:
    return [trial.latency_s for trial in answered(trials) if trial.latency_s is not None]


def mean_latency(trials: Sequence[Trial]) -> float | None:
    return fmean(seconds) if (seconds := latencies(trials)) else None


def mean_output_tokens(trials: Sequence[Trial]) -> float | None:
    tokens = [trial.usage.output_tokens for trial in answered(trials) if trial.usage]
    return fmean(tokens) if tokens else None


def spending(trials: Sequence[Trial]) -> Json:
    """A variant's fields of summary.json."""
    seconds, usage = sorted(latencies(trials)), _usage(trials)
    return {
        **{name: _total(trials, name) for name in ("cost_usd", "judge_cost_usd", "user_cost_usd")},
        "cost_usd_per_case": cost_per_answer(trials),
        "latency_s": {f"p{percent}": percentile(seconds, percent) if seconds else None for percent in (50, 95)},
        "usage": usage,
        "output_tokens_per_case": mean_output_tokens(trials),
        "cache": {"hit_rate": _hit_rate(usage), "saving_usd": _total(answered(trials), "cache_saving_usd")},
    }


def _total(trials: Sequence[Trial], name: str) -> float | None:
    return total(map(attrgetter(name), trials)) if trials else None


def _usage(trials: Sequence[Trial]) -> dict[str, int | None]:
    usages = [trial.usage for trial in trials if trial.usage]
    known = usages and all(trial.usage for trial in answered(trials))
    return {field.name: sum(map(attrgetter(field.name), usages)) if known else None for field in fields(Usage)}


def _hit_rate(usage: dict[str, int | None]) -> float | None:
    """The share of prompt tokens that were read from the cache."""
    read = usage["cache_read_input_tokens"] or 0
    prompt = read + (usage["input_tokens"] or 0) + (usage["cache_creation_input_tokens"] or 0)
    return read / prompt if prompt else None
