"""Pure statistics: point estimates, confidence intervals, power, and the spread of cases' difficulty.

The case is the unit, because repeats of one case are not independent. An interval takes one number for each case, and
needs at least one case.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from heapq import heappop, heappush
from itertools import product
from math import comb, exp, fsum, hypot, inf, log, sqrt
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple


def pass_at_k(trials: int, passed: int, k: int) -> float:
    """The chance that at least one of `k` tries of a case passes, without bias. `k` is at most `trials`."""
    return 1 - pass_all_k(trials, trials - passed, k)


def pass_all_k(trials: int, passed: int, k: int) -> float:
    """The chance that all of `k` tries of a case pass (pass^k), without bias. `k` is at most `trials`."""
    return comb(passed, k) / comb(trials, k)


def kappa(first: Sequence[Hashable], second: Sequence[Hashable]) -> float | None:
    """Cohen's agreement beyond chance between two raters. It is undefined when both only ever say the same thing."""
    n, counts = len(first), Counter(second)
    agreed = n * sum(a == b for a, b in zip(first, second, strict=True))
    by_chance = sum(count * counts[value] for value, count in Counter(first).items())
    return None if by_chance == n * n else (agreed - by_chance) / (n * n - by_chance)


def percentile(values: Iterable[float], percent: float) -> float:
    """The percentile (0 to 100) of at least one value, interpolated. Infinite values are allowed."""
    ordered = sorted(values)
    index, part = divmod((len(ordered) - 1) * percent, 100)
    below = ordered[int(index)]
    if not part or below == (above := ordered[int(index) + 1]):
        return below
    return below + (above - below) * part / 100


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


def clustered_proportion(clusters: Sequence[tuple[int, int]], confidence: float = 0.95) -> Interval:
    """For events that move together. Each cluster has its hits and its size. With sizes of 1, it is Wilson's interval.

    As in `score_interval`, a pseudo-cluster at each end of the scale keeps a few that agree from looking certain.
    """
    total, squares = sum(size for _, size in clusters), sum(size * size for _, size in clusters)
    rate, n = sum(hits for hits, _ in clusters) / total, total * total / squares  # Kish's effective number
    spread, mean = fsum((hits - rate * size) ** 2 for hits, size in clusters) / squares, (n * rate + 1) / (n + 2)
    variance = (n * (spread + (rate - mean) ** 2) + mean**2 + (1 - mean) ** 2) / (n + 2)
    return _wilson(rate, min(total, n * mean * (1 - mean) / variance), NormalDist().inv_cdf((1 + confidence) / 2))


def proportion_difference(a: Interval, b: Interval) -> Interval:
    """The second proportion minus the first, from independent samples (Newcombe's hybrid score interval)."""
    difference = b.mean - a.mean
    below, above = hypot(b.mean - b.low, a.high - a.mean), hypot(b.high - b.mean, a.mean - a.low)
    return Interval(difference, difference - below, difference + above)


def paired_interval(differences: Sequence[float], confidence: float = 0.95, reach: float = 1) -> Interval:
    """For differences from -`reach` to `reach`: Student's t, with half a pseudo-case at each end."""
    n, mean = len(differences), fmean(differences)
    centre, variance = padded_moments(differences, -reach, reach, weight=0.5)
    margin = _t_quantile((1 + confidence) / 2, n) * sqrt(variance / n)
    return Interval(mean, max(-float(reach), min(mean, centre - margin)), min(float(reach), max(mean, centre + margin)))


def by_group(groups: Sequence[Sequence[float]]) -> list[float]:
    """One independent value for each group of related cases, to give to an interval. Their mean is that of all cases.

    They are the jackknife's pseudo-values, which for groups of one size are the groups' means.
    """
    cases, total, n = sum(map(len, groups)), fsum(map(fsum, groups)), len(groups)
    if n in (1, cases) or not groups:
        return list(map(fmean, groups))
    without = [(total - fsum(group)) / (cases - len(group)) for group in groups]
    centre = fmean(without)
    return [total / cases + (n - 1) * (centre - mean) for mean in without]


def grouped_interval(groups: Sequence[Sequence[float]], confidence: float = 0.95, reach: float = 1) -> Interval:
    """`paired_interval` for cases that move together. A pseudo-case is as large as the group of a typical case."""
    sizes = list(map(len, groups))
    weight = fsum(size * size for size in sizes) * len(sizes) / sum(sizes) ** 2
    _, low, high = paired_interval(by_group(groups), confidence, reach * weight)
    return Interval(fsum(map(fsum, groups)) / sum(sizes), max(low, -float(reach)), min(high, float(reach)))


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
    """The first term of its expansion around the normal. With it, a plain run need not import scipy."""
    z = NormalDist().inv_cdf(probability)
    return z + (z**3 + z) / (4 * freedom)


def _wilson(p: float, n: float, z: float) -> Interval:
    centre = (p + z * z / (2 * n)) / (1 + z * z / n)
    margin = z * sqrt(max(0.0, p * (1 - p)) / n + z * z / (4 * n * n)) / (1 + z * z / n)
    return Interval(p, max(0.0, min(p, centre - margin)), min(1.0, max(p, centre + margin)))


def _t_quantile(probability: float, freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))


LabelMeasure = Literal["macro_f1", "balanced_accuracy"]
LabelPair = tuple[str, str | None]  # expected and predicted; None is an answer that is no label
FEWEST_IN_A_CLASS = 10  # cases
_LABEL_PADDING = 2.5  # pseudo-cases of the rarest class, whose few cases may happen to agree


class LabelMetric(NamedTuple):
    value: float
    by_case: list[float]  # the value, plus each case's influence on it (the delta method)
    reach: float  # the influence of a case of the rarest class that turns from wrong to right
    has_enough: bool  # cases in each class, for an interval


def label_metric(measure: LabelMeasure, cases: Sequence[tuple[LabelPair, ...]]) -> LabelMetric:
    """The mean over the classes of F1, or of recall. The trials of a case share a weight of 1.

    As in scikit-learn, F1 also counts a class that is predicted but never expected, as 0.
    """
    kinds, n, of_predicted = Counter(cases), len(cases), 0.5 if measure == "macro_f1" else 0.0
    hits, support, size = (defaultdict[str | None, float](float) for _ in range(3))
    for pairs, number in kinds.items():
        for expected, predicted in pairs:
            weight = number / len(pairs)
            hits[expected] += weight * (expected == predicted)
            support[expected] += weight
            size[expected] += weight * (1 - of_predicted)
            if of_predicted and predicted is not None:
                size[predicted] += weight * of_predicted
    rates = {label: hits[label] / size[label] for label in size}
    value = fmean(rates.values())
    # What a prediction takes from its class. A class that nothing expects is in the mean only because of these.
    cost = {label: (of_predicted * rates[label] if label in support else value / 2) / size[label] for label in size}

    def influence(expected: str, predicted: str | None) -> float:
        gained = ((expected == predicted) - (1 - of_predicted) * rates[expected]) / size[expected]
        return (gained - cost.get(predicted, 0.0)) * n / len(rates)

    influences = {pairs: fmean([influence(*pair) for pair in pairs]) for pairs in kinds}
    centre = value - fsum(influences[pairs] * number for pairs, number in kinds.items()) / n
    reach = n / len(rates) / min(size[label] for label in support)
    has_enough = min(support.get(label, 0.0) for label in rates) >= FEWEST_IN_A_CLASS - 1e-6
    return LabelMetric(value, [centre + influences[pairs] for pairs in cases], reach, has_enough)


def label_interval(metric: LabelMetric, confidence: float = 0.95) -> Interval:
    value, n = metric.value, len(metric.by_case)
    squares = fsum([(part - value) ** 2 for part in metric.by_case]) + _LABEL_PADDING * metric.reach**2
    margin = rough_t_quantile((1 + confidence) / 2, n) * sqrt(squares) / n
    return Interval(value, max(0.0, value - margin), min(1.0, value + margin))


def worst_predictions(expected: Sequence[str], seen: Iterable[LabelPair], labels: Sequence[str]) -> list[str | None]:
    """For trials that expect these: the wrong labels that lower macro-F1 most, beside the `seen` trials."""
    hits, size = Counter[str](), Counter(expected)
    for (right, predicted), number in Counter(seen).items():
        hits[right] += number * (right == predicted)
        size[right] += number
        if predicted is not None:
            size[predicted] += number

    def entry(label: str) -> tuple[float, str]:
        return -hits[label] / size[label] / (size[label] + 1) if size[label] else -inf, label

    # Each mistake does less harm than the last one with that label, so taking the worst each time is exact.
    found: list[str | None] = []
    own, heap = Counter(expected), sorted(map(entry, {*size, *labels}))
    room = {label: len(expected) - own[label] for _, label in heap}  # a trial's own label would be right
    while heap and len(found) < len(expected):
        if room[label := heappop(heap)[1]]:
            found.append(label)
            room[label], size[label] = room[label] - 1, size[label] + 1
            heappush(heap, entry(label))
    found += [None] * (len(expected) - len(found))
    for label in own:
        others = (n for n, right in enumerate(expected) if label not in (right, found[n]))
        for n in [n for n, right in enumerate(expected) if right == label == found[n]]:
            other = next(others)
            found[n], found[other] = found[other], label
    return found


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


_NODES = [step / 2 for step in range(-7, 8)]
_WEIGHTS = [exp(-z * z / 2) for z in _NODES]
_CENTRES = [step / 4 for step in range(-16, 29)]
_SPREADS = (0, 0.5, 0.8, 1.1, 1.5, 2, 2.5, 3)
_CLEAR = 1.92  # a log-likelihood ratio that chance reaches 2.5% of the time


def too_many_never_pass(passing: Sequence[int]) -> bool:
    """`passing[k]` cases passed k of their tries.

    Cases' log-odds of passing are taken to be normal. This is the likelihood-ratio test of that alone, against that
    with an extra share of impossible cases.
    """
    cases, never = sum(passing), passing[0]
    plain, with_impossible = [], []
    for centre, spread in product(_CENTRES, _SPREADS):
        chances = _chances(len(passing) - 1, centre, spread)
        fit = fsum(number * log(chance) for number, chance in zip(passing, chances, strict=True))
        plain.append(fit)
        if chances[0] < (share := never / cases) < 1:
            fit += never * log(share / chances[0]) + (cases - never) * log((1 - share) / (1 - chances[0]))
        with_impossible.append(fit)
    return max(with_impossible) - max(plain) > _CLEAR + cases / 2000  # the last term allows for the coarse grid


def _chances(tries: int, centre: float, spread: float) -> list[float]:
    """Of passing 0, 1, ... `tries` times."""
    rates, whole = [1 / (1 + exp(-centre - spread * z)) for z in _NODES], sum(_WEIGHTS)
    return [
        comb(tries, k) * sum(w * p**k * (1 - p) ** (tries - k) for w, p in zip(_WEIGHTS, rates, strict=True)) / whole
        for k in range(tries + 1)
    ]
