"""A limit on spending that holds while calls are in flight."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalrunner.errors import BudgetReached

_ROUNDING_USD = 1e-9


class Budget:
    """Each call holds the most that it could cost until it ends. Those that do not fit wait, in order."""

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
        """Waits for room for `usd`. What is `owed` was ordered earlier, so it is held whether it fits or not."""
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
        # Only once nothing is in flight is it sure that there will be no room, and stopping loses nothing paid for.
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
