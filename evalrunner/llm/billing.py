"""What one call has cost, over all of its attempts."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

from evalrunner.errors import FatalError
from evalrunner.llm.budget import Budget
from evalrunner.llm.calls import Request
from evalrunner.llm.pricing import Tariff
from evalrunner.llm.tokens import most_prompt_tokens
from evalrunner.records import Json, Usage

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
        """Keeps room in the budget for the dearest that an attempt could be."""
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
