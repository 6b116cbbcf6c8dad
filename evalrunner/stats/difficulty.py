"""Whether cases that never pass are more than the hard end of an ordinary spread of difficulty."""

from collections.abc import Sequence
from itertools import product
from math import comb, exp, fsum, log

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
