"""How small a change a paired comparison can detect, and what it takes to detect a smaller one."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import fsum, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

from evalrunner.stats.intervals import padded_moments, rough_t_quantile

POWER = 0.8
MOST_CASES, MOST_REPEATS = 10**9, 100
_Z_POWER = NormalDist().inv_cdf(POWER)


class Noise(NamedTuple):
    """The variance of a trial's score, in its two parts."""

    between: float  # among the cases' true scores
    within: float  # among the repeats of one case


def noise_of(scores_by_case: Sequence[Sequence[float]]) -> Noise:
    """From each case's scores. Without repeats the two parts cannot be told apart, and are taken to be equal."""
    means = [fmean(scores) for scores in scores_by_case]
    _, variance = padded_moments(means, 0, 1, weight=1)
    freedom = sum(map(len, scores_by_case)) - len(means)
    if not freedom:
        return Noise(variance / 2, variance / 2)
    pairs = zip(scores_by_case, means, strict=True)
    within = fsum((score - mean) ** 2 for scores, mean in pairs for score in scores) / freedom
    return Noise(max(0.0, variance - within * fmean(1 / len(scores) for scores in scores_by_case)), within)


def detectable_change(noise: Noise, cases: int, repeats: int) -> float:
    """The smallest true change that `paired_interval` shows with probability POWER; 1 if it shows none."""
    steps = 1000
    return (_least(lambda step: _detects(noise, cases, repeats, step / steps), steps) or steps) / steps


def cases_needed(noise: Noise, repeats: int, change: float) -> int:
    return _least(lambda cases: _detects(noise, cases, repeats, change), MOST_CASES) or MOST_CASES


def repeats_needed(noise: Noise, cases: int, change: float) -> int | None:
    """None when repeats cannot get there: they do nothing about the differences between cases."""
    return _least(lambda repeats: _detects(noise, cases, repeats, change), MOST_REPEATS)


def _detects(noise: Noise, cases: int, repeats: int, change: float) -> bool:
    # A real change helps some cases and hurts others. The steadier the cases, the more of that comes as whole flips,
    # and flips alone vary by change * (1 - change) even when nothing else does.
    steadiness = noise.between / (noise.between + noise.within) if noise.between else 0.0
    variance = max(steadiness * noise.between, change * (1 - change)) + 2 * noise.within / repeats
    t, squares = rough_t_quantile(0.975, cases), cases * variance
    return cases * change >= t * sqrt(squares + 1 + change**2) + _Z_POWER * sqrt(squares)  # 1: the pseudo-cases


def _least(enough: Callable[[int], bool], most: int) -> int | None:
    found = 1 + bisect_left(range(1, most + 1), True, key=enough)
    return found if found <= most else None
