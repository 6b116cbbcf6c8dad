"""The only code that calls a model: retries, pacing, caching, batches, usage and cost."""

from evalrunner.llm.budget import Budget
from evalrunner.llm.calls import CallFailed, Completion, Endpoint, Request, Unusable, cost_of_stopped_call
from evalrunner.llm.chat_reader import OPENAI_STOP_REASONS, usage_from_openai
from evalrunner.llm.deadline import with_deadline
from evalrunner.llm.gateway import Gateway, holds_batches
from evalrunner.llm.models import EFFORTS, cache_minimum, efforts_of, same_model, strength
from evalrunner.llm.pricing import price, tariff_of
from evalrunner.llm.proxies import proxy_for
from evalrunner.llm.retry import Transient, retry_after, with_retries
from evalrunner.llm.tokens import estimate_tokens

__all__ = [
    "EFFORTS",
    "OPENAI_STOP_REASONS",
    "Budget",
    "CallFailed",
    "Completion",
    "Endpoint",
    "Gateway",
    "Request",
    "Transient",
    "Unusable",
    "cache_minimum",
    "cost_of_stopped_call",
    "efforts_of",
    "estimate_tokens",
    "holds_batches",
    "price",
    "proxy_for",
    "retry_after",
    "same_model",
    "strength",
    "tariff_of",
    "usage_from_openai",
    "with_deadline",
    "with_retries",
]
