"""Confidence intervals. Each takes one number a case, and at least one case."""

from collections.abc import Sequence
from math import exp, fsum, hypot, inf, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def score_interval(case_means: Sequence[float], confidence: float = 0.95) -> Interval:
    """For scores from 0 to 1: Wilson's interval on as many coin flips as would vary this much.

    A pseudo-case at each end of the scale keeps a few cases that happen to agree from looking certain, and
    Student's t allows for the variance being an estimate.
    """
    mean, variance = padded_moments(case_means, 0, 1, weight=1)
    n = len(case_means)
    return _wilson(fmean(case_means), n * mean * (1 - mean) / variance, rough_t_quantile((1 + confidence) / 2, n))


def proportion_interval(k: int, n: int, confidence: float = 0.95) -> Interval:
    """Wilson's interval for `k` of `n` independent events."""
    return _wilson(k / n, n, NormalDist().inv_cdf((1 + confidence) / 2))


def proportion_difference(k1: int, n1: int, k2: int, n2: int, confidence: float = 0.95) -> Interval:
    """The second proportion minus the first, from independent samples (Newcombe's hybrid score interval)."""
    a, b = proportion_interval(k1, n1, confidence), proportion_interval(k2, n2, confidence)
    difference = b.mean - a.mean
    below, above = hypot(b.mean - b.low, a.high - a.mean), hypot(b.high - b.mean, a.mean - a.low)
    return Interval(difference, difference - below, difference + above)


def paired_interval(differences: Sequence[float], confidence: float = 0.95) -> Interval:
    """For differences from -1 to 1: Student's t, with half a pseudo-case at each end."""
    n, mean = len(differences), fmean(differences)
    centre, variance = padded_moments(differences, -1, 1, weight=0.5)
    margin = _t_quantile((1 + confidence) / 2, n) * sqrt(variance / n)
    return Interval(mean, max(-1.0, min(mean, centre - margin)), min(1.0, max(mean, centre + margin)))


def paired_bound(differences: Sequence[float], alpha: float) -> float:
    """The one-sided lower bound, which the true difference is under with probability `alpha`."""
    return paired_interval(differences, 1 - 2 * alpha).low


def ratio_interval(a: Sequence[float], b: Sequence[float], confidence: float = 0.95) -> Interval:
    """The mean of `b` over the mean of `a`, paired, for amounts such as cost: the delta method on a log scale."""
    n, mean_a, mean_b = len(a), fmean(a), fmean(b)
    if not mean_a or not mean_b:
        ratio = 1.0 if mean_a == mean_b else inf if mean_b else 0.0
        return Interval(ratio, ratio, ratio)
    ratio = mean_b / mean_a
    if n < 2:
        return Interval(ratio, 0.0, inf)
    variance = fsum((y / mean_b - x / mean_a) ** 2 for x, y in zip(a, b, strict=True)) / (n - 1)
    factor = exp(min(_t_quantile((1 + confidence) / 2, n - 1) * sqrt(variance / n), 700))  # more would overflow
    return Interval(ratio, ratio / factor, ratio * factor)


def padded_moments(values: Sequence[float], low: float, high: float, weight: float) -> tuple[float, float]:
    """The mean and variance of `values` with a pseudo-case of `weight` at `low` and another at `high`."""
    n = len(values) + 2 * weight
    mean = (fsum(values) + weight * (low + high)) / n
    squares = fsum([(value - mean) ** 2 for value in values]) + weight * ((low - mean) ** 2 + (high - mean) ** 2)
    return mean, squares / n


def rough_t_quantile(probability: float, freedom: int) -> float:
    """The first term of its expansion around the normal. It spares a plain run the import of scipy."""
    z = NormalDist().inv_cdf(probability)
    return z + (z**3 + z) / (4 * freedom)


def _wilson(p: float, n: float, z: float) -> Interval:
    centre = (p + z * z / (2 * n)) / (1 + z * z / n)
    margin = z * sqrt(max(0.0, p * (1 - p)) / n + z * z / (4 * n * n)) / (1 + z * z / n)
    return Interval(p, max(0.0, min(p, centre - margin)), min(1.0, max(p, centre + margin)))


def _t_quantile(probability: float, freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))
