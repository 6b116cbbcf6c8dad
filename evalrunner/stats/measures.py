"""Point estimates."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from math import comb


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
