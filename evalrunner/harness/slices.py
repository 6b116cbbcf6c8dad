"""The ways of cutting a log: into subjects, into groups for --by, and from a time on."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from operator import attrgetter

from evalrunner.errors import InputError, Problem
from evalrunner.harness.events import Event, Log, seconds_since_1970

UNNAMED = "(none)"
GUARDS = ("guard.blocked", "guard.allowed")
_COUNTED_SINGLY = (*GUARDS, "learning.outcome")

Subject = list[Event]  # one agent's events for one subject_id, in order


@dataclass(frozen=True)
class Slice:
    """The events to score, arranged once for all of the components. Parents are looked up in the whole log."""

    log: Log
    events: list[Event]
    subjects: list[Subject]
    shared: list[list[Subject]]  # for each subject_id that several agents worked on, their subjects
    agents: set[str]


def slice_of(log: Log, events: list[Event]) -> Slice:
    agents = {event.agent for event in events} - {""}
    histories = _by_subject(events)
    if len(agents) < 2:
        return Slice(log, events, histories, [], agents)
    split = [list(_split(history, "agent").values()) for history in histories]
    subjects = [subject for parts in split for subject in parts]
    return Slice(log, events, subjects, [parts for parts in split if len(parts) > 1], agents)


def _by_subject(events: Iterable[Event]) -> list[list[Event]]:
    histories = defaultdict(list)
    for event in events:
        histories[event.subject_id].append(event)
    return list(histories.values())


def _split(history: list[Event], field: str) -> dict[str, list[Event]]:
    """One subject's events for each value of `field`. An event with none goes where its parent went, else to all."""
    values = list(map(attrgetter(field), history))
    names = dict.fromkeys(filter(None, values))
    if len(names) < 2:
        return {next(iter(names), UNNAMED): history}
    parts: dict[str, list[Event]] = {name: [] for name in names}
    owners: dict[str | None, str] = {}
    for event, value in zip(history, values, strict=True):
        owner = owners[event.event_id] = value or owners.get(event.parent_id, "")
        for name in (owner,) if owner else names:
            parts[name].append(event)
    return parts


def groups(events: list[Event], by: str) -> dict[str, list[Event]]:
    """Weeks and runs come oldest first, and agents and models by name."""
    found: dict[str, list[Event]] = defaultdict(list)
    for history in _by_subject(events):
        for name, part in (_split_by_week(history) if by == "week" else _split(history, by)).items():
            found[name] += part
    if by == "run_id":
        return {name: found[name] for name in dict.fromkeys(event.run_id for event in events)}
    return dict(sorted(found.items()))


def _split_by_week(history: list[Event]) -> dict[str, list[Event]]:
    """A run's work on a subject stays in the week it began, or midnight would part a failure from its recovery."""
    began: dict[str, float] = {}
    parts = defaultdict(list)
    for event in history:
        alone = event.event_type in _COUNTED_SINGLY
        instant = event.instant if alone else began.setdefault(event.run_id, event.instant)
        parts[_week(instant // 86400)].append(event)
    return parts


@lru_cache(maxsize=1024)
def _week(days_since_1970: float) -> str:
    ordinal = date(1970, 1, 1).toordinal() + int(days_since_1970)
    year, week, _ = date.fromordinal(min(max(ordinal, 1), date.max.toordinal())).isocalendar()
    return f"{year:04}-W{week:02}"


def events_since(log: Log, since: datetime) -> list[Event]:
    start = seconds_since_1970(since)
    if events := [event for event in log.events if event.instant >= start]:
        return events
    cause = f"no event is from {since.isoformat()} or later, so there is nothing to score"
    raise InputError(Problem("--since", cause, f"the last event is from {log.events[-1].ts}"))
