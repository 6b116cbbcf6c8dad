"""The one owner of money. Each charge is booked to a trial and a role, and written to calls.jsonl as it happens.

A `Meter` serves one folder, and gives each trial an `Account`. Rows take their costs from that account. It also keeps
the trial's replies, so that a trial which is resumed replays its finished calls and pays only for the rest.
"""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from evalrunner.errors import FatalError, Problem
from evalrunner.llm.budget import Budget, TrialPrices
from evalrunner.llm.in_flight import KILLED, InFlight
from evalrunner.records import Key, Usage
from evalrunner.store import Journal, encode, write_file
from evalrunner.store.calls import CALLS, Call, Payer, Role, killed_calls
from evalrunner.time_limits import Deadline, waiting

if TYPE_CHECKING:
    from evalrunner.llm.relay.replay import EarlierCalls

APP: Payer = "app", ""
_FAILED_UNPRICED = Problem("warning", "the app failed before it reported a cost, so budget_usd cannot count that call")


@dataclass(slots=True)
class Report:
    """What one call to the user's own code says that it cost."""

    cost_usd: float | None = None
    model: str | None = None
    usage: Usage | None = None
    latency_s: float | None = None
    has_failed: bool = False
    is_metered: bool = False  # the relay has booked all of it
    saw_no_call: bool = False  # the relay was watching, and there was no sign of a model call
    was_stopped: bool = False  # with the run
    is_outage: bool = False  # it failed, and not because of the replies that it got


class Payments(Protocol):
    """The part of an account that the user's code pays through. On a Ray node, it leads to the driver's."""

    async def reserve(self, payer: Payer) -> None: ...

    def settle(self, payer: Payer, report: Report | None) -> None: ...

    def rewind(self) -> None: ...


@dataclass(slots=True)
class Caller:
    """Who makes a call, and so who pays for it."""

    account: Payments
    role: Role
    name: str = ""
    deadline: Deadline | None = None  # is paused while the call waits for its turn

    @asynccontextmanager
    async def paying(self) -> AsyncIterator[Report]:
        """Surrounds a call to the user's own code, whose cost is known only when the block fills in the report."""
        payer, report = (self.role, self.name), Report()
        with waiting(self.deadline):
            await self.account.reserve(payer)
        counts = True  # code that crashed or ran out of time has probably spent money
        try:
            yield report
        except BaseException as error:
            report.has_failed = True
            report.was_stopped = not (isinstance(error, Exception) or (self.deadline and self.deadline.is_interrupted))
            counts = not isinstance(error, FatalError)
            raise
        finally:
            self.account.settle(payer, report if counts else None)


class Replies:
    """A trial's finished calls. A later try replays them, and pays only for the rest."""

    __slots__ = ("_kept", "_unused", "lost", "restarted")

    def __init__(self) -> None:
        self._kept: list[Call] = []
        self._unused: list[Call] = []  # those that this try may still replay
        self.lost: set[Payer] = set()  # who lost a call to an outage in this try
        self.restarted: set[Payer] = set()

    def add(self, call: Call) -> None:
        if call.restart:
            self.restarted.add(call.payer)
            self._kept = [kept for kept in self._kept if kept.payer != call.payer]
        elif call.reply is not None:
            self._kept.append(call)

    def rewind(self) -> None:
        """Begins another try."""
        self._unused, self.lost = list(self._kept), set()

    def take(self, payer: Payer, request: str) -> Call | None:
        """An earlier try's call with this very request. Each is replayed once."""
        for n, call in enumerate(self._unused):
            if call.request == request and call.payer == payer:
                return self._unused.pop(n)
        return None

    def has_any(self, payer: Payer) -> bool:
        return any(call.payer == payer for call in self._kept)

    def worth(self, *roles: Role) -> float:
        """What this try may save by replaying the calls of these roles."""
        return sum(call.cost_usd or 0.0 for call in self._unused if call.role in roles)


class Account:
    """One trial's spending, over all the tries that it takes.

    A try begins with `admit`, if there is a budget, and ends with `close`. Between them:
    - A model call first looks in `replies`. If it must be sent, its `Bill` calls `charge` and then `book`.
    - A call to the user's own code goes through `Caller.paying`, which calls `reserve` and then `settle`.
    """

    __slots__ = ("_paid", "_promised", "_reserved", "has_new_cost", "key", "meter", "replies")

    def __init__(self, meter: "Meter", key: Key | None) -> None:
        self.meter, self.key = meter, key
        self.replies = Replies()
        self.has_new_cost = False  # in this try
        self._paid: dict[Payer, float | None] = {}  # None if any part is unknown
        self._reserved: dict[Payer, float] = {}  # for the user's code that is running
        self._promised: float | None = None  # what the budget still holds for this try, once it is admitted

    def cost(self, role: Role, name: str | None = None, otherwise: float | None = 0.0) -> float | None:
        """The total of a role, or of one name in it. None if any part is unknown, and `otherwise` with no calls."""
        usd = None
        for (paid_role, paid_name), paid in self._paid.items():
            if paid_role == role and name in (None, paid_name):
                if paid is None:
                    return None
                usd = paid + (usd or 0.0)
        return otherwise if usd is None else usd

    async def admit(self, *, to_answer: bool) -> None:
        """Waits until the budget has room for what is left of this trial. Raises BudgetReached if it never will."""
        assert self.key
        prices = self.meter.prices[self.key[0]]
        paid = self.replies.worth("app", "user", "judge") if to_answer else self.replies.worth("judge")
        self._promised = await self.meter.budget.admit(lambda: prices.left(paid, to_answer=to_answer))

    def close(self) -> None:
        self.release()
        if self._promised is not None:
            self.meter.budget.dismiss(self._promised)
        self._promised, self.has_new_cost = None, False

    def charge(self, usd: float) -> None:
        """Takes it from the budget. That must happen before the call's reservation is released."""
        used = min(self._promised or 0.0, usd)
        if self._promised:
            self._promised -= used
        self.meter.budget.charge(usd, used)

    def line(self, payer: Payer, cost_usd: float | None) -> Call:
        """A line of this account, for `book`."""
        variant, case_id, repeat = self.key or (None, None, None)
        return Call(variant, case_id, repeat, payer[0], cost_usd, payer[1], ended_at=round(time.time(), 3))

    def book(self, call: Call) -> None:
        """Adds the line to the totals, and writes it to calls.jsonl."""
        self.remember(call)
        self.has_new_cost |= call.cost_usd != 0
        if self.meter.journal:
            self.meter.journal.append(call)
        if call.relayed and call.usage and call.cost_usd is None:
            self.meter.unpriced.add(call.model or "")

    def book_replayed(self, earlier: Call, *, is_swapped: bool) -> None:
        """A call of another run. Its reply is stored again, so that this run can be reused in its turn."""
        line = self.line(APP, 0.0)
        ours = {name: getattr(line, name) for name in ("variant", "case_id", "repeat", "cost_usd", "ended_at")}
        saved = {"replayed": True, "replayed_usd": earlier.original_usd, "cache_saving_usd": None}
        self.book(replace(earlier, swapped=is_swapped, **ours, **saved))

    def rewind(self) -> None:
        """The user's code starts again within a try, and may replay the calls that it has made."""
        self.replies.rewind()

    def remember(self, call: Call) -> None:
        """Adds the line to the totals only. A failure of unknown cost is left out, or it would hide the known costs.

        So is a relayed call of unknown cost: the app's report, which follows, may fill the gap.
        """
        self.replies.add(call)
        usd = call.original_usd
        if not (call.restart or (usd is None and (call.relayed or (call.reported and call.error)))):
            paid = self._paid.get(call.payer, 0.0)
            self._paid[call.payer] = None if paid is None or usd is None else paid + usd
        if call.relayed:
            self.meter.note_relayed(call)

    def restart(self, *payers: Payer) -> None:
        """These have ended in an error, so their next try makes new calls. A replay would repeat the error.

        After an outage the replies are kept, since they were not its cause.
        """
        if not self.replies.lost.isdisjoint(payers):
            return
        for payer in filter(self.replies.has_any, payers):
            line = self.line(payer, 0.0)
            line.restart = True
            self.book(line)

    async def reserve(self, payer: Payer) -> None:
        """The user's code cannot be stopped midway, so each call reserves as much as its most expensive so far."""
        if self.meter.budget.limit is not None and (usd := self.meter.highest[self._variant, payer]):
            self._reserved[payer] = await self.meter.budget.reserve(usd)
            if self.meter.in_flight:
                line = replace(self.line(payer, None), assumed_usd=usd, reported=True, error=KILLED)
                self.meter.in_flight.begin((self, payer), lambda: line)

    def settle(self, payer: Payer, report: Report | None) -> None:
        """`report` is None if the call is taken to have spent nothing."""
        if report and report.was_stopped and payer not in self._reserved:  # nothing is known of what it spends
            report = None
        try:
            if report and report.is_outage:
                self.replies.lost.add(payer)
            if report and not report.is_metered:
                self._book_reported(payer, report)
        finally:
            if payer in self._reserved:
                self._release(payer)

    def release(self) -> None:
        """Frees the money that was reserved for calls to the user's code."""
        while self._reserved:
            self._release(next(iter(self._reserved)))

    def _release(self, payer: Payer) -> None:
        self.meter.budget.release(self._reserved.pop(payer))
        if self.meter.in_flight:
            self.meter.in_flight.end((self, payer))

    def _book_reported(self, payer: Payer, report: Report) -> None:
        meter, line = self.meter, self.line(payer, report.cost_usd)
        line.model, line.usage, line.latency_s, line.reported = report.model, report.usage, report.latency_s, True
        if report.cost_usd is None:
            line.assumed_usd = meter.highest[self._variant, payer]
            if payer == APP and report.has_failed and not line.assumed_usd:
                meter.budget.warn(_FAILED_UNPRICED)
        if report.has_failed:
            line.error = "it failed"
        self.charge(line.charged_usd)
        meter.learn_from(line)
        if line.charged_usd or line.usage:
            self.book(line)
        else:
            self.remember(line)

    @property
    def _variant(self) -> str | None:
        return self.key[0] if self.key else None


class Meter:
    """Several may share a budget, as a climb's runs do. With no journal, nothing is stored."""

    def __init__(self, budget: Budget, journal: Journal | None = None, in_flight: InFlight | None = None) -> None:
        self.budget, self.journal, self.in_flight = budget, journal, in_flight
        self.prices: Mapping[str, TrialPrices] = defaultdict(TrialPrices)  # by variant
        self.highest: dict[tuple[str | None, Payer], float] = defaultdict(float)  # reported cost, by variant and payer
        self.earlier: EarlierCalls | None = None  # with --reuse
        self.replayed_usd: dict[Key | None, float] = {}  # the part of each trial's cost that another run paid
        self.unpriced: set[str] = set()  # models that the user's code has called
        self.models_called: dict[str | None, dict[str, bool]] = defaultdict(dict)  # by variant: whether swapped in
        self.called_late: set[Key | None] = set()  # trials whose app has called a model after its answer
        self._kept: dict[Key | None, Account] = {}

    def account(self, key: Key | None = None) -> Account:
        """With what earlier tries have booked. Close it when the trial ends."""
        if account := self._kept.pop(key, None):
            account.replies.rewind()
        return account or Account(self, key)

    def keep(self, account: Account) -> None:
        """For a trial that has ended, but may be run again."""
        self._kept[account.key] = account

    def load(self, calls: Iterable[Call], is_finished: Callable[[Key], bool] = lambda key: False) -> None:
        """Reads earlier calls. It does not charge them to the budget, since a climb opens a run many times."""
        for call in calls:
            self.learn_from(call)
            if self.earlier:
                self.earlier.already_took(call)
            if not (call.key and is_finished(call.key)):
                self._kept.setdefault(call.key, Account(self, call.key)).remember(call)
            elif call.relayed:
                self.note_relayed(call)

    def note_relayed(self, call: Call) -> None:
        if call.role != "app":
            return
        called, model = self.models_called[call.variant], call.model or ""
        called[model] = called.get(model) or call.swapped
        if call.replayed_usd:
            self.replayed_usd[call.key] = self.replayed_usd.get(call.key, 0.0) + call.replayed_usd

    def learn_from(self, call: Call) -> None:
        if call.reported and call.cost_usd:
            payer = call.variant, call.payer
            self.highest[payer] = max(self.highest[payer], call.cost_usd)


@contextmanager
def open_meter(folder: Path, budget: Budget, older: Iterable[Call]) -> Iterator[Meter]:
    """If the folder has no calls.jsonl yet, it starts with `older`: the costs that were stored without one."""
    if not (folder / CALLS).exists():
        write_file(folder / CALLS, [encode(call) + b"\n" for call in older])
    with closing(Journal(folder / CALLS)) as journal:
        for call in killed_calls(folder):
            journal.append(call)
        with closing(InFlight(folder)) as in_flight:
            yield Meter(budget, journal, in_flight)
