"""Reads a log's lines as valid, distinct and ordered events, and slices them by subject, by group or by time."""

import gc
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property, lru_cache
from operator import attrgetter
from pathlib import Path
from sys import intern
from typing import Annotated, Any

import msgspec

from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.schema_files import schema

_Text = Annotated[str, msgspec.Meta(min_length=1)]
_TIME = re.compile(schema("event")["properties"]["ts"]["pattern"])
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Origin:
    """Where lines came from: a file, or a trial. Prefixes keep one trial's names apart from another's."""

    name: str
    id_prefix: str = ""
    subject_prefix: str = ""
    agent: str = ""  # replaces the events' own
    case_id: str | None = None  # in an eval. One case's events are not independent, in any repeat or variant


class Event(msgspec.Struct, gc=False):
    """The event schema, in a form that checks a line as it parses it. A test keeps the two in agreement."""

    event_id: _Text
    run_id: _Text
    workflow_id: _Text
    stage: _Text
    event_type: _Text
    subject_id: _Text
    outcome: _Text
    source: _Text
    ts: str
    parent_id: str | None
    evidence_ref: Json
    schema_version: Annotated[float, msgspec.Meta(ge=1, le=1)] = 1  # in JSON, 1.0 is 1
    agent: str = ""
    provider: str = ""
    model: str = ""
    # Set by the reader. They are typed Any since a log may have fields of its own with these names.
    instant: Any = None  # seconds since 1970
    origin: Any = None
    line: Any = None


@dataclass(frozen=True, slots=True)
class BadLine:
    origin: Origin
    line: int
    cause: str
    text: str


@dataclass(frozen=True)
class Log:
    events: list[Event]  # valid and distinct, by instant and then by line
    by_id: dict[str, Event]
    repeated: list[Event]
    bad: list[BadLine]

    @cached_property
    def valid(self) -> list[Event]:
        return self.events + self.repeated


def place(line: Event | BadLine) -> str:
    return f"{line.origin.name}:{line.line}"


@contextmanager
def collector_paused() -> Iterator[None]:
    """Events form no cycles, and searching a million of them for some takes longer than scoring them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def seconds_since_1970(time: datetime) -> float:
    """A time with no offset is UTC, whatever this machine's zone."""
    return time.timestamp() if time.tzinfo else (time - _EPOCH).total_seconds()


def read_log(sources: Iterable[tuple[Origin, Iterable[str]]]) -> Log:
    log = Log([], {}, [], [])
    for origin, lines in sources:
        events = _parse(origin, lines, log.bad)
        if origin.id_prefix:
            _rename(events, origin)
        keep_first = log.by_id.setdefault
        log.repeated.extend([event for event in events if keep_first(event.event_id, event) is not event])
    log.events.extend(sorted(log.by_id.values(), key=attrgetter("instant")))
    return log


def _parse(origin: Origin, lines: Iterable[str], bad: list[BadLine]) -> list[Event]:
    decode, is_time, read_time = msgspec.json.Decoder(Event).decode, _TIME.match, datetime.fromisoformat
    events = []
    for number, line in enumerate(lines, 1):
        try:
            event = decode(line)
            if not is_time(event.ts):
                raise ValueError("`ts` is not an ISO 8601 date and time, such as 2026-03-02T09:30:00Z")
        except (ValueError, RecursionError) as error:
            if text := line.strip():
                bad.append(BadLine(origin, number, _cause(error, text), text.encode(errors="replace").decode()))
            continue
        event.instant = seconds_since_1970(read_time(event.ts.upper()))
        event.event_type = intern(event.event_type)  # every component reads it, and one copy stays in the cache
        event.origin = origin
        event.line = number
        events.append(event)
    return events


def _cause(error: Exception, text: str) -> str:
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 text"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if text.startswith("{") and not text.endswith("}"):
        return f"it does not end with the brace that closes the event ({error})"
    return str(error)


def _rename(events: list[Event], origin: Origin) -> None:
    for event in events:
        event.event_id = origin.id_prefix + event.event_id
        event.parent_id = None if event.parent_id is None else origin.id_prefix + event.parent_id
        event.subject_id = origin.subject_prefix + event.subject_id
        event.agent = origin.agent


def read_files(paths: Sequence[Path]) -> Log:
    """The files as one log, which has at least one event."""
    distinct = {path.resolve(): path for path in paths}.values()  # overlapping globs must not read as repeated lines
    log = read_log((Origin(str(path)), _lines(path)) for path in distinct)
    if log.events:
        return log
    if log.bad:
        cause = f"the log has no valid event, so there is nothing to score. This line is invalid: {log.bad[0].cause}"
        fix = "write one JSON object a line, in UTF-8, as event.schema.json describes; evalrunner.log_event does that"
        raise InputError(Problem(place(log.bad[0]), cause, fix))
    fix = "have the harness call evalrunner.log_event, and run it"
    raise InputError(Problem(", ".join(map(str, distinct)), "the log is empty, so there is nothing to score", fix))


def _lines(path: Path) -> Iterator[str]:
    try:
        # Bytes that are not UTF-8 become surrogates, which the parser refuses: they spoil only their own line.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from file
    except OSError as error:
        fix = "name the harness's event log: evalrunner harness EVENTS.jsonl"
        raise InputError(Problem(str(path), f"cannot read the event log: {error.strerror}", fix)) from error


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
    """A run's work on a subject stays in the week it began, so that a failure and its recovery are scored together."""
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
