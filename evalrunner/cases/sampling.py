"""Samples that look like the whole."""

import hashlib
import random
from collections.abc import Sequence

from evalrunner.records import Case

LONGEST_LABEL = 60


def stratum(case: Case) -> str:
    """The first tag, else the expected value if it is short enough to be a label."""
    if case.tags:
        return case.tags[0]
    return case.expected if isinstance(case.expected, str) and len(case.expected) <= LONGEST_LABEL else ""


def stratified_sample(cases: Sequence[Case], n: int, seed: int) -> list[Case]:
    """`n` cases in their own order. Every case is equally likely, and each stratum is within one of its share.

    The choice depends on the seed and the ids, not on the order of the rows.
    """
    if n >= len(cases):
        return list(cases)

    def lot(name: str) -> bytes:
        return hashlib.sha256(f"{seed}:{name}".encode()).digest()

    lined_up = sorted(cases, key=lambda case: (lot(stratum(case)), lot(case.id)))
    offset = int(random.Random(seed).random() * len(cases))
    chosen = {lined_up[(offset + step * len(cases)) // n].id for step in range(n)}
    return [case for case in cases if case.id in chosen]
