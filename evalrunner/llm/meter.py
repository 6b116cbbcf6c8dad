"""The one owner of money. Each charge is booked to a trial and a role, and written to calls.jsonl as it happens.

A `Meter` serves one folder, and gives each trial an `Account`. Rows take their costs from that account. It also keeps
the trial's replies, so that a trial which is resumed replays its finished calls and pays only for the rest.
"""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from evalrunner.errors import CUT_SHORT, AppCrashed, FatalError, Problem
from evalrunner.llm.budget import Budget, Price
from evalrunner.llm.deadline import Deadline
from evalrunner.records import Key, Trial, Usage
from evalrunner.store import Journal, encode, write_file
from evalrunner.store.calls import CALLS, Call, Role

Payer = tuple[Role, str]  # a role, and the name of a grader or of the proposer's task

_DOUBT = 8  # after this many trials, the next is allowed twice the highest cost so far
_UNPRICED = Problem(
    "warning",
    "the app reported no cost, so budget_usd cannot limit it",
    "have it report `cost_usd`, or `usage` and a `model` that has a price",
)
_FAILED_UNPRICED = Problem("warning", "the app failed before it reported a cost, so budget_usd cannot count that call")


@dataclass(slots=True)
class Report:
    """What one call to the user's own code says that it cost."""

    cost_usd: float | None = None
    model: str | None = None
    usage: Usage | None = None
    latency_s: float | None = None
    has_failed: bool = False


class Payments(Protocol):
    """The part of an account that the user's code pays through. On a Ray node, it leads to the driver's."""

    async def reserve(self, payer: Payer) -> None: ...

    def settle(self, payer: Payer, report: Report | None) -> None: ...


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
        await self.account.reserve(payer)
        has_run = False
        try:
            yield report
            has_run = True
        except Exception as error:
            has_run = not isinstance(error, AppCrashed | FatalError)  # one that timed out has probably spent money
            report.has_failed = True
            raise
        finally:
            self.account.settle(payer, report if has_run else None)


class Account:
    """One trial's spending, over all the tries that it takes."""

    __slots__ = ("_calls", "_meter", "_paid", "_promised", "_replies", "_reserved", "has_new_cost", "key", "lost_calls")

    def __init__(self, meter: "Meter", key: Key | None) -> None:
        self._meter, self.key = meter, key
        self._paid: dict[Payer, float | None] = {}
        self._calls: list[Call] = []  # those with a reply
        self._replies: list[Call] = []  # those that this try may still replay
        self._reserved: dict[Payer, float] = {}
        self._promised: float | None = None
        self.has_new_cost = False
        self.lost_calls: set[Payer] = set()  # who lost a call to an outage in this try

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
        prices = self._meter.prices[self.key[0]]
        paid = sum(usd or 0.0 for (role, _), usd in self._paid.items() if to_answer or role == "judge")
        self._promised = await self._meter.budget.admit(lambda: prices.left(paid, to_answer=to_answer))

    def close(self) -> None:
        self.release()
        if self._promised is not None:
            self._meter.budget.dismiss(self._promised)
        self._promised, self.has_new_cost, self.lost_calls = None, False, set()

    def charge(self, usd: float) -> None:
        """Takes it from the budget. That must happen before the call's reservation is released."""
        budget = self._meter.budget
        budget.spent += usd
        if self._promised:
            used = min(self._promised, usd)
            self._promised -= used
            budget.promised -= used

    def line(self, payer: Payer, cost_usd: float | None) -> Call:
        """A line of this account, for `book`."""
        variant, case_id, repeat = self.key or (None, None, None)
        return Call(variant, case_id, repeat, payer[0], cost_usd, payer[1], ended_at=round(time.time(), 3))

    def book(self, call: Call) -> None:
        self.remember(call)
        self.has_new_cost |= call.cost_usd != 0
        if self._meter.journal:
            self._meter.journal.append(call)

    def remember(self, call: Call) -> None:
        payer = call.role, call.name
        if call.restart:
            self._calls = [kept for kept in self._calls if (kept.role, kept.name) != payer]
            return
        if call.reported and call.error and call.cost_usd is None:  # that must not hide what other calls cost
            return
        if call.reply is not None:
            self._calls.append(call)
        paid = self._paid.get(payer, 0.0)
        self._paid[payer] = None if paid is None or call.cost_usd is None else paid + call.cost_usd

    def rewind(self) -> None:
        """Begins another try, which may replay the calls of earlier ones."""
        self._replies = list(self._calls)

    def replay(self, payer: Payer, request: str) -> Call | None:
        """An earlier try's call with this very request. Each is replayed once."""
        for n, call in enumerate(self._replies):
            if call.request == request and (call.role, call.name) == payer:
                return self._replies.pop(n)
        return None

    def restart(self, *payers: Payer) -> None:
        """These have ended in an error, so their next try asks afresh: a replay would only repeat the error.

        After an outage the replies are kept, since they were not its cause.
        """
        if not self.lost_calls.isdisjoint(payers):
            return
        for payer in {(call.role, call.name) for call in self._calls}.intersection(payers):
            line = self.line(payer, 0.0)
            line.restart = True
            self.book(line)

    async def reserve(self, payer: Payer) -> None:
        """The user's code cannot be stopped midway, so each call reserves as much as its most expensive so far."""
        if self._meter.budget.limit is not None:
            self._reserved[payer] = await self._meter.budget.reserve(self._meter.highest[self._variant, payer])

    def settle(self, payer: Payer, report: Report | None) -> None:
        """`report` is None if the call is taken to have spent nothing."""
        try:
            if report:
                self._book_reported(payer, report)
        finally:
            if payer in self._reserved:
                self._meter.budget.release(self._reserved.pop(payer))

    def release(self) -> None:
        """Frees what calls that will never settle have reserved."""
        while self._reserved:
            self._meter.budget.release(self._reserved.popitem()[1])

    def _book_reported(self, payer: Payer, report: Report) -> None:
        meter, line = self._meter, self.line(payer, report.cost_usd)
        line.model, line.usage, line.latency_s, line.reported = report.model, report.usage, report.latency_s, True
        if report.cost_usd is None:
            line.assumed_usd = meter.highest[self._variant, payer]
            if payer[0] == "app" and not line.assumed_usd:
                meter.budget.warn(_FAILED_UNPRICED if report.has_failed else _UNPRICED)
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


@dataclass(slots=True)
class _Costs:
    """Of one half of a variant's trials: answering, or grading."""

    guess: float | None = None  # a high one, for use until a trial has ended
    count: int = 0
    total: float = 0.0
    highest: float = 0.0

    def add(self, usd: float) -> None:
        self.count, self.total, self.highest = self.count + 1, self.total + usd, max(self.highest, usd)

    @property
    def price(self) -> Price | None:
        if self.count:  # the first trials to end are the short ones, so a few say little of the highest cost
            return Price(self.total / self.count, self.highest * (1 + _DOUBT / self.count))
        return None if self.guess is None else Price(0.0, self.guess)


@dataclass(slots=True)
class TrialPrices:
    """What one variant's trials cost, learned from those that have ended."""

    answering: _Costs = field(default_factory=_Costs)
    grading: _Costs = field(default_factory=_Costs)

    def learn(self, trial: Trial) -> None:
        """An error, a crash or a stop ends a trial early, and so says nothing of a whole trial's cost."""
        if trial.status == "errored" or trial.crashed or (trial.error or "").startswith(CUT_SHORT):
            return
        if not trial.reused:
            self.answering.add((trial.cost_usd or 0.0) + (trial.user_cost_usd or 0.0))
        if trial.status == "graded" or trial.judge_cost_usd:
            self.grading.add(trial.judge_cost_usd or 0.0)

    def left(self, paid: float, *, to_answer: bool) -> Price | None:
        """For a trial that has already `paid` for calls that it will replay."""
        answering, grading = self.answering.price if to_answer else Price(0.0, 0.0), self.grading.price
        if answering is None or grading is None:
            return None
        return Price(*(max(0.0, one + other - paid) for one, other in zip(answering, grading, strict=True)))


class Meter:
    """Several may share a budget, as a climb's runs do. With no journal, nothing is stored."""

    def __init__(self, budget: Budget, journal: Journal | None = None) -> None:
        self.budget, self.journal = budget, journal
        self.prices: Mapping[str, TrialPrices] = defaultdict(TrialPrices)  # by variant
        self.highest: dict[tuple[str | None, Payer], float] = defaultdict(float)  # reported cost, by variant and payer
        self._kept: dict[Key | None, Account] = {}

    def account(self, key: Key | None = None) -> Account:
        """With what earlier tries have booked. Close it when the trial ends."""
        if account := self._kept.pop(key, None):
            account.rewind()
        return account or Account(self, key)

    def keep(self, account: Account) -> None:
        """For a trial that has ended, but may be taken up again."""
        self._kept[account.key] = account

    def load(self, calls: Iterable[Call], is_finished: Callable[[Key], bool] = lambda key: False) -> None:
        """Takes up earlier calls. It does not charge them to the budget, since a climb opens a run many times."""
        for call in calls:
            self.learn_from(call)
            if not (call.key and is_finished(call.key)):
                self._kept.setdefault(call.key, Account(self, call.key)).remember(call)

    def learn_from(self, call: Call) -> None:
        if call.reported and call.cost_usd:
            payer = call.variant, (call.role, call.name)
            self.highest[payer] = max(self.highest[payer], call.cost_usd)


@contextmanager
def open_meter(folder: Path, budget: Budget, older: Iterable[Call]) -> Iterator[Meter]:
    """If the folder has no calls.jsonl yet, it starts with `older`: the costs that were stored without one."""
    if not (folder / CALLS).exists():
        write_file(folder / CALLS, [encode(call) + b"\n" for call in older])
    with closing(Journal(folder / CALLS)) as journal:
        yield Meter(budget, journal)
