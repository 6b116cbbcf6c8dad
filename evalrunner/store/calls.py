"""calls.jsonl: a line for each model call, and for each cost that the user's own code reports."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from evalrunner.records import Json, Key, Transcript, Trial, Usage, key_of, total
from evalrunner.settings import LARGEST_AMOUNT
from evalrunner.store.files import read_json
from evalrunner.store.journal import read_lines
from evalrunner.store.runs import RESULTS, TRANSCRIPTS

CALLS = "calls.jsonl"
IN_FLIGHT = "in-flight.json"

Role = Literal["app", "user", "judge", "proposer", "triage"]
Payer = tuple[Role, str]  # a role, and the name of a grader or of the proposer's task
_ROUNDING_USD = 1e-9
_Dollars = Annotated[float, msgspec.Meta(ge=0, le=LARGEST_AMOUNT)]


class Call(msgspec.Struct, omit_defaults=True):
    """The fields are described in call.schema.json."""

    variant: str | None
    case_id: str | None
    repeat: int | None
    role: Role
    cost_usd: _Dollars | None
    name: str = ""
    model: str | None = None
    usage: Usage | None = None
    cache_saving_usd: float | None = None
    assumed_usd: _Dollars = 0.0
    ended_at: float | None = None
    latency_s: float | None = None
    request: str = ""
    reply: Json | None = None
    error: str | None = None
    reported: bool = False
    restart: bool = False
    relayed: bool = False
    swapped: bool = False
    sent_at: float = 0.0
    replayed: bool = False
    replayed_usd: _Dollars | None = None
    checksums: dict[str, str] | None = None

    @property
    def key(self) -> Key | None:
        if self.variant is None or self.case_id is None or self.repeat is None:
            return None
        return self.variant, self.case_id, self.repeat

    @property
    def payer(self) -> Payer:
        return self.role, self.name

    @property
    def original_usd(self) -> float | None:
        """What it adds to its trial's cost. A call that is replayed from another run is free only this time."""
        return self.replayed_usd if self.replayed else self.cost_usd

    @property
    def charged_usd(self) -> float:
        """What it takes from the budget."""
        return self.assumed_usd if self.cost_usd is None else self.cost_usd


class Unanswered(msgspec.Struct):
    """in-flight.json, which only a kill leaves behind."""

    after: int  # the size of calls.jsonl when it was written
    calls: list[Call]  # estimates


def killed_calls(folder: Path) -> list[Call]:
    """An estimate for each call that was in flight at a kill, and that calls.jsonl does not have yet."""
    if not (folder / IN_FLIGHT).exists():
        return []
    unanswered, killed = read_json(folder / IN_FLIGHT, Unanswered), []
    later = (call for offset, call in read_lines(folder / CALLS, Call) if offset >= unanswered.after)
    ended = Counter((call.key, call.payer, call.request) for call in later)
    for call in unanswered.calls:
        ended[call.key, call.payer, call.request] -= 1
        if ended[call.key, call.payer, call.request] < 0:
            killed.append(call)
    return killed


def read_calls(folder: Path) -> Iterator[Call]:
    """A run that was stored without calls.jsonl gives a line for each cost in its rows."""
    if (folder / CALLS).exists():
        yield from (call for _, call in read_lines(folder / CALLS, Call))
        return
    costs: dict[tuple[Key, Role], float | None] = {}
    for _, answer in read_lines(folder / TRANSCRIPTS, Transcript):
        if not answer.reused:
            costs[key_of(answer), "app"] = answer.cost_usd
            costs[key_of(answer), "user"] = answer.user_cost_usd
    for _, trial in read_lines(folder / RESULTS, Trial):
        costs[key_of(trial), "judge"] = trial.judge_cost_usd
    yield from (Call(*key, role, usd, reported=True) for (key, role), usd in costs.items() if usd)


def missing_calls(folder: Path, trials: Mapping[Key, Trial]) -> Iterator[Call]:
    """A line for each cost that a result shows and calls.jsonl lacks, as after a full disk or an edit."""
    booked = defaultdict[tuple[Key | None, Role], float](float)
    for call in read_calls(folder):
        booked[call.key, call.role] += call.original_usd or 0.0
    for key, trial in trials.items():
        costs: dict[Role, float | None] = {} if trial.reused else {"app": trial.cost_usd, "user": trial.user_cost_usd}
        costs["judge"] = trial.judge_cost_usd
        for role, usd in costs.items():
            if usd and (missing := usd - booked[key, role]) > _ROUNDING_USD:
                yield Call(*key, role, missing, reported=True)


def app_costs(folder: Path, keys: Iterable[Key]) -> dict[Key, float | None]:
    """What the app's lines add up to, for these trials. None if one of its calls has no price."""
    costs: dict[Key, list[float | None]] = {key: [] for key in keys}
    for call in read_calls(folder) if costs else ():
        if call.role == "app" and call.key in costs and not (call.error and call.cost_usd is None):
            costs[call.key].append(call.original_usd)
    return {key: total(some) for key, some in costs.items() if some}


def spent_in(folder: Path) -> float:
    """The known cost of the calls that were made for this folder."""
    return sum(call.cost_usd or 0.0 for call in read_calls(folder))


def charged_in(folder: Path) -> float:
    """What a budget counts: also what was assumed of calls whose cost is unknown."""
    return sum(call.charged_usd for calls in (read_calls(folder), killed_calls(folder)) for call in calls)
