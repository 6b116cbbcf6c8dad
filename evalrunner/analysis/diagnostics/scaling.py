"""A sound eval rewards a stronger model and more effort."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from evalrunner.analysis.comparison import paired_difference, paired_ratio, shared_cases
from evalrunner.analysis.diagnostics.finding import Finding
from evalrunner.analysis.sides import Side
from evalrunner.analysis.spending import mean_output_tokens
from evalrunner.analysis.wording import points
from evalrunner.llm.models import EFFORTS, strength
from evalrunner.records import Variant

_ALPHA = 0.02  # stricter than a comparison that was asked for: it is one of many checks on every run


def not_monotonic(sides: Sequence[Side]) -> Iterator[Finding]:
    steps = [(x, y) for (a, x), (b, y) in permutations(_named(sides), 2) if _more_effort(a, b) or _stronger(a, b)]
    for weaker, stronger in steps:
        pairs = shared_cases(weaker, stronger)
        difference = paired_difference(pairs, 1 - _ALPHA / len(steps))
        if difference and difference.high < 0:
            message = (
                f"{stronger.variant} should do at least as well as {weaker.variant}, but is at {points(*difference)}."
            )
            advice = "Read its answers to these cases: the grader may punish a better answer, or the task be unclear."
            cases = [x.case.id for x, y in pairs if x.scores and y.scores and y.score < x.score]
            yield Finding("not_monotonic", "warning", message, advice, cases, stronger.variant)


def effort_ignored(sides: Sequence[Side]) -> Iterator[Finding]:
    """Compares each model's lowest effort with its highest, where the gap should be plainest."""
    ladders: dict[tuple[str | None, str | None], list[tuple[int, Side]]] = {}
    for variant, side in _named(sides):
        if variant.effort in EFFORTS:
            ladders.setdefault((variant.name, variant.model), []).append((EFFORTS.index(variant.effort), side))
    for ladder in (ladder for ladder in ladders.values() if len(ladder) > 1):
        (_, low), *_, (_, high) = sorted(ladder, key=lambda rung: rung[0])
        ratio = paired_ratio(shared_cases(low, high), mean_output_tokens, 0.95)
        if ratio and ratio.low <= 1 and ratio.high < 1.2:
            message = (
                f"{high.variant} wrote {ratio.mean:.2f} times the tokens of {low.variant} "
                f"({ratio.low:.2f} to {ratio.high:.2f}), so the effort changed nothing."
            )
            advice = "Check that the app passes the effort on. If it does, the task needs no thought: use the lowest."
            yield Finding("effort_ignored", "warning", message, advice, variant=high.variant)


def _named(sides: Sequence[Side]) -> list[tuple[Variant, Side]]:
    return list(zip(sides[0].run.manifest.variants, sides, strict=True))


def _more_effort(a: Variant, b: Variant) -> bool:
    if (a.name, a.model) != (b.name, b.model) or a.effort not in EFFORTS or b.effort not in EFFORTS:
        return False
    return EFFORTS.index(b.effort) > EFFORTS.index(a.effort)


def _stronger(a: Variant, b: Variant) -> bool:
    if (a.name, a.effort) != (b.name, b.effort) or not a.model or not b.model:
        return False
    first, second = strength(a.model), strength(b.model)
    return first is not None and second is not None and second > first
