"""Rates, and what a component is made of. Scores are exact fractions, so float noise cannot cross a threshold."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby
from math import floor
from typing import TypeVar

from evalrunner.harness.events import BadLine, Event
from evalrunner.harness.slices import Subject
from evalrunner.records import Json
from evalrunner.stats import Interval, proportion_interval

MIN_COVERAGE = Fraction(9, 10)
OK_FROM, WARNING_FROM = 80, 60
INSUFFICIENT = "INSUFFICIENT_EVIDENCE"

Counted = Event | Subject | BadLine  # what a rate counts
T = TypeVar("T", bound=Counted)


@dataclass(frozen=True)
class Rate:
    """It keeps what it counted, so that a page can show it."""

    meaning: str
    hits: Sequence[Counted]
    misses: Sequence[Counted]
    when_empty: Fraction | None = None

    @property
    def total(self) -> int:
        return len(self.hits) + len(self.misses)

    @property
    def value(self) -> Fraction | None:
        return Fraction(100 * len(self.hits), self.total) if self.total else self.when_empty

    def to_json(self) -> Json:
        interval = in_points(proportion_interval(len(self.hits), self.total)) if self.total else None
        counts = {"numerator": len(self.hits), "denominator": self.total}
        return counts | {"value": rounded(self.value), "interval": interval}


@dataclass(frozen=True)
class Component:
    score: Fraction | None
    rates: dict[str, Rate]
    findings: list[str]
    coverage: Fraction | None = Fraction(1)  # None when there was nothing to cover
    delta: Json | None = None  # learning's one figure that is not a rate

    @property
    def status(self) -> str:
        return status_of(self.score) if (self.coverage or 0) >= MIN_COVERAGE else INSUFFICIENT


def status_of(score: Fraction | None) -> str:
    if score is None:
        return INSUFFICIENT
    return "OK" if score >= OK_FROM else "DRIFT_WARNING" if score >= WARNING_FROM else "ROT"


def partition(items: Iterable[T], holds: Callable[[T], object]) -> tuple[list[T], list[T]]:
    hits: list[T] = []
    misses: list[T] = []
    for item in items:
        (hits if holds(item) else misses).append(item)
    return hits, misses


def share(rate: Rate) -> Fraction | None:
    """A rate from 0 to 1, as coverage is given."""
    return Fraction(len(rate.hits), rate.total) if rate.total else None


def blend(rates: dict[str, Rate], **percents: int) -> Fraction:
    """The named rates, each at its percentage of the score. A rate over nothing earns nothing."""
    return Fraction(sum((rates[name].value or 0) * percent for name, percent in percents.items()), 100)


def rounded(value: Fraction | None) -> float | None:
    """To one decimal, halves up, as on paper."""
    return None if value is None else floor(value * 10 + Fraction(1, 2)) / 10


def in_points(interval: Interval) -> list[float]:
    return [round(100 * interval.low, 1), round(100 * interval.high, 1)]


def finding(what: str, found: Sequence[Counted], advice: str, listed: int = 5) -> list[str]:
    """Says how many of `what` there are, where the first are, and what to do; or nothing, if there are none."""
    if not found:
        return []
    firsts = (item[0] if isinstance(item, list) else item for item in found[:listed])
    by_origin = groupby(firsts, key=lambda item: item.origin.name)
    places = "; ".join(f"{name}:{', '.join(str(item.line) for item in items)}" for name, items in by_origin)
    more = f" and {len(found) - listed:,} more" if len(found) > listed else ""
    return [f"{what}: {len(found):,} (at {places}{more}). {advice}"]
