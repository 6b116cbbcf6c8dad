"""Where an app's money and time go: by model, by stage or agent, and outside model calls."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from evalrunner.records import Json, Share, Step, Trial, total

MOST_ROWS = 20  # a prompt that starts with the case's own text would otherwise give a row for each case


def _waits(steps: Sequence[Step]) -> list[float]:
    """Each step's seconds, where steps that overlap share the time equally."""
    edges = sorted(
        (moment, n) for n, step in enumerate(steps) for moment in (step.start_s, step.start_s + step.duration_s)
    )
    waits, running = [0.0] * len(steps), set[int]()
    for (start, n), (end, _) in pairwise(edges):
        running ^= {n}
        for each in running:
            waits[each] += (end - start) / len(running)
    return waits


def _added(shares: Sequence[Share], model: str, agent: str) -> Share:
    calls, seconds = sum(share.calls for share in shares), sum(share.seconds for share in shares)
    return Share(model, agent, calls, total(share.cost_usd for share in shares), round(seconds, 6))


def shares_of(steps: Sequence[Step], latency_s: float | None = None) -> Sequence[Share]:
    """What a result keeps of its steps, so that a summary never reads transcripts."""
    if not steps or (len(steps) == 1 and not steps[0].agent and steps[0].duration_s == (latency_s or 0.0)):
        return ()  # a model app's single call, which the result describes already
    groups = defaultdict(list)
    for step, seconds in zip(steps, _waits(steps), strict=True):
        key, cost = (step.model or "", step.agent), step.cost_usd or 0.0 if step.error else step.cost_usd
        groups[key].append(Share(*key, 1, cost, seconds))
    return [_added(shares, *key) for key, shares in groups.items()]


def _rows(shares: Iterable[Share], name_of: Callable[[Share], str]) -> list[Json]:
    """The most expensive first. The last may have no name, and then stands for all the rest."""
    groups = defaultdict(list)
    for share in shares:
        groups[name_of(share)].append(share)
    sums = {name: _added(group, "", "") for name, group in groups.items()}
    names = sorted(sums, key=lambda name: (-(sums[name].cost_usd or 0), -sums[name].seconds, name))
    rows: list[tuple[str | None, Share]] = [(name, sums[name]) for name in names[:MOST_ROWS]]
    if rest := names[MOST_ROWS:]:
        rows.append((None, _added([sums[name] for name in rest], "", "")))
    return [{"name": name, "calls": s.calls, "cost_usd": s.cost_usd, "seconds": s.seconds} for name, s in rows]


def where_it_goes(trials: Sequence[Trial], *, is_model: bool) -> Json | None:
    """A variant's `spending` in summary.json. The row of a model app's single call is its own share."""
    if not any(trial.shares for trial in trials):
        return None
    shares, counted, outside = list[Share](), 0, 0.0
    for trial in trials:
        own = trial.shares
        if not own and is_model and trial.model:
            own = [Share(trial.model, "", 1, trial.cost_usd, trial.latency_s or 0.0)]
        if own:
            shares += own
            counted += 1
            outside += max(0.0, (trial.latency_s or 0.0) - sum(share.seconds for share in own))
    return {
        "trials": counted,
        "by_model": _rows(shares, lambda share: share.model),
        "by_agent": _rows(shares, lambda share: share.agent),
        "outside_s": round(outside, 6),
    }
