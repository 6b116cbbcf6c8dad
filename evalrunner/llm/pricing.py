"""What tokens cost. genai-prices is asked once for each model, since asking costs as much CPU as a third of a call."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from evalrunner.llm.calls import Endpoint
from evalrunner.llm.loading import importing
from evalrunner.records import Json, Usage
from evalrunner.settings import Price, Prices

_SELLERS = {"bedrock": "aws", "bedrock-mantle": "aws", "vertex": "google", "foundry": "azure"}
_STANDARD_TIERS = ("", "auto", "default", "standard", "standard_only", "on_demand")
_BATCH = 0.5
_FAST = 2.0
_US_ONLY = 1.1
_HOUR_WRITE = 2 / 1.25  # over a five-minute write


@dataclass(frozen=True, slots=True)
class Rates:
    """USD for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float


@dataclass(frozen=True, slots=True)
class Tariff:
    tiers: tuple[tuple[int, Rates], ...]  # the rates for prompts longer than so many tokens, longest first
    search_usd: float = 0.0

    def rates(self, prompt_tokens: int) -> Rates:
        for start, rates in self.tiers:
            if prompt_tokens > start:
                return rates
        return self.tiers[-1][1]

    def bill(self, usage: Usage, details: Json, *, batch: bool) -> tuple[float, float]:
        """The cost of a reply, and what the cache saved on it. `details` is the API's own usage object."""
        read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        rates = self.rates(usage.input_tokens + read + written)
        for_an_hour = (details.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        cached = read * rates.cache_read + (written - for_an_hour) * rates.cache_write
        cached += for_an_hour * rates.cache_write_1h
        tokens = usage.input_tokens * rates.input + cached + usage.output_tokens * rates.output
        searches = (details.get("server_tool_use") or {}).get("web_search_requests") or 0
        scale = _scale(details, batch)
        return tokens * scale + searches * self.search_usd, ((read + written) * rates.input - cached) * scale

    def most(self, prompt_tokens: int, max_tokens: int, params: Json, *, batch: bool, cached: int = 0) -> float:
        """The cost if the prompt, less `cached` tokens, is written to the cache, and the reply runs to its limit."""
        rates = self.rates(prompt_tokens)
        prompt_rate = max(rates.input, rates.cache_write_1h if batch else rates.cache_write)
        prompt = (prompt_tokens - cached) * prompt_rate + cached * rates.cache_read
        return (prompt + max_tokens * rates.output) * _scale(params, batch)


def _scale(options: Json, batch: bool) -> float:
    scale = (_BATCH if batch else 1.0) / 1e6
    if options.get("speed") == "fast":
        scale *= _FAST
    return scale * _US_ONLY if options.get("inference_geo") == "us" else scale


def price(model: str, usage: Usage, prices: Prices | None = None, *, batch: bool = False) -> float | None:
    """What `usage` costs at the user's `prices`, or else at the maker's. None if neither is known."""
    tariff = _own(prices[model]) if prices and model in prices else _listed(model)
    return tariff.bill(usage, {}, batch=batch)[0] if tariff else None


def tariff_of(prices: Prices, endpoint: Endpoint, model: str, service_tier: str = "") -> Tariff | None:
    if model in prices:
        return _own(prices[model])
    if endpoint.provider == "claude":
        return _listed(model, _SELLERS.get(endpoint.platform or "", "anthropic"))
    if endpoint.base_url:  # a name says nothing of the price on a server of one's own
        return _listed(model, None, endpoint.base_url, service_tier)
    return tariff_at(prices, os.environ.get("OPENAI_BASE_URL"), model, service_tier)


def tariff_at(prices: Prices, url: str | None, model: str, service_tier: str = "") -> Tariff | None:
    """A gateway that is not known is taken to charge the maker's price."""
    if model in prices:
        return _own(prices[model])
    at_url = _listed(model, None, url, service_tier) if url else None
    return at_url or _listed(model, "openai", None, service_tier) or _listed(model, "anthropic", None, service_tier)


def _own(given: Price) -> Tariff:
    read, write = (given.input if usd is None else usd for usd in (given.cache_read, given.cache_write))
    rates = Rates(given.input, given.output, read, write, write * _HOUR_WRITE)
    return Tariff(((0, rates),))


@cache
def _listed(model: str, seller: str | None = None, url: str | None = None, service_tier: str = "") -> Tariff | None:
    """None for a `service_tier` that has no price of its own, for which the library would give the standard one."""
    tariff = _looked_up(model, seller, url, service_tier)
    return None if service_tier not in _STANDARD_TIERS and tariff == _listed(model, seller, url) else tariff


def _looked_up(model: str, seller: str | None, url: str | None, service_tier: str) -> Tariff | None:
    with importing():
        import genai_prices

    with suppress(LookupError):
        where: Json = {"provider_id": seller, "provider_api_url": url}
        context = {"service_tier": service_tier} if service_tier else None
        found = genai_prices.calc_price(genai_prices.Usage(), model, price_context=context, **where)
        listed = {name: value for name, value in vars(found.model_price).items() if value is not None}
        if listed and "input_mtok" not in listed:  # sold by the second or the request
            return None
        starts = {0} | {tier.start for value in listed.values() for tier in getattr(value, "tiers", ())}
        tiers = tuple((start, _rates_above(start, listed)) for start in sorted(starts, reverse=True))
        return Tariff(tiers, float(listed.get("web_searches_kcount", 0)) / 1000)
    return None


def _rates_above(start: int, listed: Json) -> Rates:
    def rate(name: str, otherwise: float) -> float:
        value: Any = listed.get(f"{name}_mtok", otherwise)
        reached = [tier.price for tier in getattr(value, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(value, "base", value))

    plain = rate("input", 0)
    write = rate("cache_write", plain)
    return Rates(plain, rate("output", 0), rate("cache_read", plain), write, rate("cache_write_1h", write))
