"""A spending limit. A trial starts only if all of it fits, and each call reserves the most that it could cost."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from time import monotonic
from typing import NamedTuple

from evalrunner.errors import CUT_SHORT, BudgetReached, Problem
from evalrunner.llm.waits import waiting_for
from evalrunner.records import Trial

_FEW_TRIALS = 8  # after this many trials, the next is allowed twice the highest cost so far
_FEW_CALLS = 8  # a budget that has no room for this many at once is tight
_FEW_RELAYED_CALLS = 3  # an app's own requests are edited only as a last resort
_LONGEST_RELAYED_WAIT_S = 30.0  # and before its client gives up
_MARGIN_OF_A_GUESS = 10  # a guess that is too low would let a budget start more trials than it can finish
_ROUNDING_USD = 1e-9
_SMALLEST_PRICE = 1e-6  # what a trial of unknown price is taken to need, so that a spent budget admits none
_RAISE_IT = "raise budget_usd and resume"
_ROOM, _WHY_NO_ROOM = "for room in the budget", "the rest is reserved for trials that are running"
_SLOWED = Problem(
    "warning",
    "the app's calls wait for the budget, since each reserves the price of its full max_tokens",
    "to run more at once, raise budget_usd or lower max_tokens in the app",
)


class Price(NamedTuple):
    """What a trial is expected to cost."""

    mean: float
    highest: float  # with a margin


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
            return Price(self.total / self.count, self.highest * (1 + _FEW_TRIALS / self.count))
        return None if self.guess is None else Price(0.0, self.guess * _MARGIN_OF_A_GUESS)

    @property
    def generous(self) -> float:
        """For a sum over many trials."""
        return 2 * self.total / self.count if self.count else inf if self.guess is None else self.guess


@dataclass(slots=True)
class TrialPrices:
    """What one variant's trials cost, learned from those that have ended."""

    answering: _Costs = field(default_factory=_Costs)
    grading: _Costs = field(default_factory=_Costs)

    def learn(self, trial: Trial, replayed_usd: float = 0.0) -> None:
        """An error, a crash or a stop ends a trial early, and so says nothing of a whole trial's cost."""
        if trial.status == "errored" or trial.crashed or (trial.error or "").startswith(CUT_SHORT):
            return
        if not trial.reused and trial.cost_usd is not None:
            self.answering.add(max(0.0, trial.cost_usd - replayed_usd) + (trial.user_cost_usd or 0.0))
        if trial.status == "graded" or trial.judge_cost_usd:
            self.grading.add(trial.judge_cost_usd or 0.0)

    def left(self, paid: float, *, to_answer: bool) -> Price | None:
        """For a trial that has already `paid` for calls that it will replay."""
        answering, grading = self.answering.price if to_answer else Price(0.0, 0.0), self.grading.price
        if answering is None or grading is None:
            return None
        return Price(*(max(0.0, one + other - paid) for one, other in zip(answering, grading, strict=True)))


class _Waiter(NamedTuple):
    most: float
    enough: Callable[[], float]
    least: float
    turn: asyncio.Future[float]
    is_relayed: bool
    since: float


class Budget:
    """Trials and calls that do not fit wait for others to end, in order. With no `limit`, it only counts."""

    def __init__(self, limit: float | None = None, name: str = "budget_usd") -> None:
        self.limit = limit
        self._name = name  # of the setting or option that gave the limit
        self.spent = 0.0
        self.promised = 0.0  # what the admitted trials are still expected to spend
        self.say: Callable[[str], None] = lambda message: None
        self._warned: set[Problem] = set()
        self._trials = 0
        self._admitting = asyncio.Lock()
        self._trial_ended = asyncio.Event()
        self._calls = 0
        self._reserved = 0.0
        self._waiting: deque[_Waiter] = deque()
        self._is_tight = {False: False, True: False}  # for our own calls, and for relayed ones

    def share(self, limit: float | None) -> "Budget":
        """For one of several runs, with its own limit. That may be None only if this one has none."""
        return self if limit is None else _Share(limit, self._name if limit == self.limit else "budget_usd", self)

    def charge(self, usd: float, promised: float = 0.0) -> None:
        """`promised` is the part of it that was promised to an admitted trial."""
        self.spent += usd
        self.promised -= promised

    def warn(self, warning: Problem) -> None:
        """Says it once, and only under a limit."""
        if self.limit is not None and warning not in self._warned:
            self._warned.add(warning)
            self.say(str(warning))

    async def admit(self, price_now: Callable[[], Price | None]) -> float:
        """Waits until a whole trial fits, and returns what is promised to it. A trial of unknown price runs alone.

        Trials run together only if each could be the most expensive so far. The last ones need only the mean.
        """
        async with self._admitting:
            while self._trials and not ((price := price_now()) and self.has_room(self.promised + price.highest)):
                self._trial_ended.clear()
                with waiting_for(_ROOM, _WHY_NO_ROOM):
                    await self._trial_ended.wait()
            price = price_now()
            needed = price.mean if price else _SMALLEST_PRICE
            if needed and not self.has_room(needed):
                raise self.reached(f"another trial would cost about ${needed:.4f}", _RAISE_IT)
            promise = price.highest if price else 0.0
            self._trials += 1
            self.promised += promise
            return promise

    def dismiss(self, unspent: float) -> None:
        """An admitted trial has ended."""
        self._trials -= 1
        self.promised = self.promised - unspent if self._trials else 0.0
        self._trial_ended.set()

    async def reserve(
        self,
        most: float,
        least: float | None = None,
        enough: Callable[[], float] | None = None,
        *,
        owed: bool = False,
        is_relayed: bool = False,
    ) -> float:
        """Waits until the call fits, and returns the amount that is reserved until `release`.

        That is `most` until the budget is tight. From then on it is `enough`, so that more calls run at once.
        If that can never fit, the call gets all that is left, provided that this is `least` or more. An `owed`
        amount was ordered earlier, so it is reserved at once.
        """
        fits = not (self._is_tight[is_relayed] or self._waiting) and self.has_room(self._reserved + most)
        if owed or not most or fits:
            return self._take(most)
        turn: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        least = most if least is None else least
        self._waiting.append(_Waiter(most, enough or (lambda: most), least, turn, is_relayed, monotonic()))
        self._serve_waiters()
        try:
            with waiting_for(_ROOM, _WHY_NO_ROOM):
                return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and not turn.exception():  # it was cancelled just as its turn came
                self.release(turn.result())
            raise

    def release(self, usd: float) -> None:
        self._calls -= 1
        self._reserved = self._reserved - usd if self._calls else 0.0
        self._serve_waiters()

    def reached(self, why: str, fix: str) -> BudgetReached:
        state = f"the budget of ${self.limit:g} is reached: ${self.spent:.4f} is spent"
        state, fix = (f"{state}, and {why}", fix) if self.has_room(_SMALLEST_PRICE) else (state, _RAISE_IT)
        return BudgetReached(f"{state}\n  fix: {fix.replace('budget_usd', self._name)}")

    @property
    def left(self) -> float:
        return inf if self.limit is None else max(0.0, self.limit - self.spent)

    def has_room(self, usd: float) -> bool:
        return self.limit is None or self.spent + usd <= self.limit + _ROUNDING_USD

    def _take(self, usd: float) -> float:
        self._calls += 1
        self._reserved += usd
        return usd

    def _is_tight_for(self, waiter: _Waiter) -> bool:
        """Whether few calls fit at once. A budget that has become tight stays tight."""
        if self._calls < _FEW_CALLS and not self.has_room(self._reserved + waiter.most):
            may_wait = self._calls >= _FEW_RELAYED_CALLS and monotonic() - waiter.since < _LONGEST_RELAYED_WAIT_S
            if not (waiter.is_relayed and may_wait):
                self._is_tight[waiter.is_relayed] = True
            elif not self._is_tight[True]:
                self.warn(_SLOWED)
        return self._is_tight[waiter.is_relayed]

    def _serve_waiters(self) -> None:
        while self._waiting:
            most, enough, least, turn, *_ = waiter = self._waiting[0]
            if turn.cancelled():
                pass
            elif self.has_room(self._reserved + (usd := enough() if self._is_tight_for(waiter) else most)):
                turn.set_result(self._take(usd))
            elif self._calls:  # a call in flight may cost less than it reserved
                return
            elif self.limit is not None and self.has_room(least):
                turn.set_result(self._take(self.limit - self.spent))
            else:
                fix = "raise budget_usd, or lower max_tokens, which sets the most that a call can cost; then resume"
                why = f"the next call could cost up to ${most:.4f}"
                turn.set_exception(self.reached(why, fix if least == most else _RAISE_IT))
            self._waiting.popleft()


class _Share(Budget):
    """A trial or a call must fit this budget first, and then the whole one. It holds the same amount in both."""

    def __init__(self, limit: float, name: str, whole: Budget) -> None:
        super().__init__(limit, name)
        self._whole, self.say = whole, whole.say
        self._turn = asyncio.Lock()  # only one of its trials waits for the whole at a time, so that runs take turns

    @property
    def left(self) -> float:
        return min(super().left, self._whole.left)

    def charge(self, usd: float, promised: float = 0.0) -> None:
        super().charge(usd, promised)
        self._whole.charge(usd, promised if self._whole.limit is not None else 0.0)

    async def admit(self, price_now: Callable[[], Price | None]) -> float:
        own = await super().admit(price_now)
        if self._whole.limit is None:
            return own
        try:
            async with self._turn:
                promise = await self._whole.admit(price_now)
        except BaseException:
            super().dismiss(own)
            raise
        self.promised += promise - own
        return promise

    def dismiss(self, unspent: float) -> None:
        super().dismiss(unspent)
        if self._whole.limit is not None:
            self._whole.dismiss(unspent)

    async def reserve(
        self,
        most: float,
        least: float | None = None,
        enough: Callable[[], float] | None = None,
        *,
        owed: bool = False,
        is_relayed: bool = False,
    ) -> float:
        own = await super().reserve(most, least, enough, owed=owed, is_relayed=is_relayed)
        least = own if least is None else min(least, own)
        try:
            usd = await self._whole.reserve(
                own, least, lambda: min(own, enough() if enough else own), owed=owed, is_relayed=is_relayed
            )
        except BaseException:
            super().release(own)
            raise
        self._reserved += usd - own
        return usd

    def release(self, usd: float) -> None:
        super().release(usd)
        self._whole.release(usd)
