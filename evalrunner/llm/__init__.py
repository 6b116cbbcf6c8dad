"""The only code that calls a model: retries, pacing, caching, batches, usage and cost."""

from evalrunner.llm.budget import Budget
from evalrunner.llm.calls import (
    CallFailed,
    Completion,
    Endpoint,
    Request,
    Unusable,
    estimate_tokens,
)
from evalrunner.llm.chat import OPENAI_STOP_REASONS, usage_from_openai
from evalrunner.llm.credentials import proxy_for
from evalrunner.llm.failures import Transient, retry_after, with_retries
from evalrunner.llm.gateway import Gateway, Pace, holds_batches
from evalrunner.llm.meter import Account, Caller, Meter, Payments, open_meter
from evalrunner.llm.models import EFFORTS, cache_minimum, efforts_of, same_model, strength
from evalrunner.llm.pricing import price, tariff_of

__all__ = [
    "EFFORTS",
    "OPENAI_STOP_REASONS",
    "Account",
    "Budget",
    "CallFailed",
    "Caller",
    "Completion",
    "Endpoint",
    "Gateway",
    "Meter",
    "Pace",
    "Payments",
    "Request",
    "Transient",
    "Unusable",
    "cache_minimum",
    "efforts_of",
    "estimate_tokens",
    "holds_batches",
    "open_meter",
    "price",
    "proxy_for",
    "retry_after",
    "same_model",
    "strength",
    "tariff_of",
    "usage_from_openai",
    "with_retries",
]
