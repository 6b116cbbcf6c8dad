"""A spending limit that holds while calls are in flight, and what one call has cost over all its attempts."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

from evalrunner.errors import BudgetReached, FatalError
from evalrunner.llm.calls import Request, most_prompt_tokens
from evalrunner.llm.pricing import Tariff
from evalrunner.records import Json, Usage

T = TypeVar("T")

_ROUNDING_USD = 1e-9


class Budget:
    """Each call reserves the most that it could cost until it ends. Calls that do not fit wait, in order."""

    def __init__(self, limit: float | None = None) -> None:
        self.limit = limit
        self.spent = 0.0
        self._held = 0.0
        self._holders = 0
        self._waiting: deque[tuple[float, asyncio.Future[None]]] = deque()

    def charge(self, usd: float | None) -> None:
        self.spent += usd or 0.0

    @asynccontextmanager
    async def hold(self, usd: float, *, owed: bool = False) -> AsyncIterator[None]:
        """Waits until `usd` fits, and reserves it. An `owed` amount was ordered earlier, so it is reserved at once."""
        if owed or not usd or (not self._waiting and self._fits(usd)):
            self._take(usd)
        else:
            await self._wait(usd)
        try:
            yield
        finally:
            self._release(usd)

    async def _wait(self, usd: float) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((usd, turn))
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and not turn.exception():  # cancelled just as its turn came
                self._release(usd)
            raise

    def _fits(self, usd: float) -> bool:
        return self.limit is None or self.spent + self._held + usd <= self.limit + _ROUNDING_USD

    def _take(self, usd: float) -> None:
        self._holders += 1
        self._held += usd

    def _release(self, usd: float) -> None:
        self._holders -= 1
        self._held = self._held - usd if self._holders else 0.0
        self._admit()

    def _admit(self) -> None:
        while self._waiting:
            usd, turn = self._waiting[0]
            if not turn.cancelled():
                if not self._fits(usd):
                    break
                self._take(usd)
                turn.set_result(None)
            self._waiting.popleft()
        # Stop only when nothing is in flight. Then no more room can appear, and no paid call is lost.
        if self._waiting and not self._holders:
            message = self._explain(self._waiting[0][0])
            for _, turn in self._waiting:
                if not turn.cancelled():
                    turn.set_exception(BudgetReached(message))
            self._waiting.clear()

    def _explain(self, usd: float) -> str:
        state = f"the budget of ${self.limit:g} is reached: ${self.spent:.4f} is spent"
        if self.spent >= (self.limit or 0):
            return f"{state}\n  fix: raise budget_usd and resume"
        fix = "raise budget_usd, or lower max_tokens, which sets the most that a call can cost; then resume"
        return f"{state}, and the next call could cost up to ${usd:.4f}\n  fix: {fix}"


class ReportedCosts:
    """Keeps one program of the user's within the budget. Its cost is known only when it reports it, after each call.

    So under a limit its first call runs alone, and each later call reserves the highest cost so far.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._highest: float | None = None
        self._first = asyncio.Lock()

    async def pay(self, call: Callable[[], Awaitable[T]], cost_of: Callable[[T], float | None]) -> T:
        if self._budget.limit is not None and self._highest is None:
            async with self._first:
                if self._highest is None:
                    return await self._pay(call, cost_of)
        return await self._pay(call, cost_of)

    async def _pay(self, call: Callable[[], Awaitable[T]], cost_of: Callable[[T], float | None]) -> T:
        async with self._budget.hold(self._highest or 0.0):
            result = await call()
            self._budget.charge(cost := cost_of(result))
        self._highest = max(self._highest or 0.0, cost or 0.0)
        return result


_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")


def no_price(model: str) -> str:
    return f"a budget cannot be kept without the price of {model}: add it under prices"


@dataclass(slots=True)
class Bill:
    request: Request
    tariff: Tariff | None
    budget: Budget
    batch: bool
    cost_usd: float | None = 0.0
    saving_usd: float | None = 0.0
    usage: Usage | None = None  # of the last attempt that had any
    _most_usd: float = 0.0

    def hold(self, *, owed: bool = False) -> AbstractAsyncContextManager[None]:
        """Reserves the most that an attempt could cost."""
        if self.budget.limit is None:
            return nullcontext()
        request = self.request
        if not self.tariff:
            raise FatalError(no_price(request.model))
        prompt_tokens = most_prompt_tokens(request)
        self._most_usd = self.tariff.most(prompt_tokens, request.max_tokens, request.params, batch=self.batch)
        return self.budget.hold(self._most_usd, owed=owed)

    def add_reply(self, message: Json) -> None:
        if not message.get("usage"):
            self.usage = self.cost_usd = self.saving_usd = None
            self.budget.charge(self._most_usd)  # the server does not say, so the budget assumes the worst
        elif self.tariff and self.request.endpoint.provider == "claude" and _is_free_refusal(message):
            self.usage = _counts(message["usage"])
        else:
            self.add_usage(message["usage"])

    def add_usage(self, details: Json) -> None:
        self.usage = _counts(details)
        if not self.tariff:
            self.cost_usd = self.saving_usd = None
            return
        cost, saving = self.tariff.bill(self.usage, details, batch=self.batch)
        self.budget.charge(cost)
        if self.cost_usd is not None and self.saving_usd is not None:
            self.cost_usd += cost
            self.saving_usd += saving


def refusal_category(message: Json) -> str | None:
    category: str | None = (message.get("stop_details") or {}).get("category")
    return category


def _is_free_refusal(message: Json) -> bool:
    before_any_output = message["stop_reason"] == "refusal" and not message["content"]
    return before_any_output and refusal_category(message) not in _BILLED_REFUSALS


def _counts(details: Json) -> Usage:
    return Usage(
        details.get("input_tokens") or 0,
        details.get("output_tokens") or 0,
        details.get("cache_read_input_tokens") or 0,
        details.get("cache_creation_input_tokens") or 0,
    )
