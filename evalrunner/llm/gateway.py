"""The way in: one Gateway serves the app, the judges and the simulated user, with one budget."""

import asyncio
import copy
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Self

from evalrunner.errors import FatalError
from evalrunner.llm.batches import Batches
from evalrunner.llm.budget import Bill, Budget, no_price, refusal_category
from evalrunner.llm.calls import CallFailed, Completion, Endpoint, Request, Unusable
from evalrunner.llm.connection import Connection
from evalrunner.llm.credentials import check_credentials
from evalrunner.llm.failures import FatalStop, Transient, with_retries
from evalrunner.llm.model_client import Call, ModelClient
from evalrunner.llm.models import endpoint_problems, setting_problems
from evalrunner.llm.pricing import tariff_of
from evalrunner.records import Json
from evalrunner.store import digest

Accept = Callable[[Completion], object]

RESENDS = 2  # of a request whose answer was unusable
_STOP_REASONS = (
    "end_turn",
    "stop_sequence",
    "tool_use",
    "pause_turn",
    "max_tokens",
    "model_context_window_exceeded",
    "refusal",
)


class Gateway:
    """Use it with `async with`. An SDK is imported only when the first call needs it."""

    def __init__(self, limits: Json, prices: Json, *, batch_folder: Path | None = None) -> None:
        self.budget = Budget(limits.get("budget_usd"))
        self._limits = {"timeout_s": 300, "retries": 6} | limits
        self._tariff = cache(partial(tariff_of, prices))
        self.batching = batch_folder is not None
        self._batch_folder = batch_folder
        self._fatal_stop = FatalStop()
        self._connections: dict[Endpoint, Connection] = {}
        self._batches: dict[Endpoint, Batches] = {}
        self._clients: dict[tuple[Endpoint, str], ModelClient] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for batches in self._batches.values():
            await batches.close()
        for connection in self._connections.values():
            await connection.close()

    def check(self, endpoint: Endpoint, model: str, effort: str | None, params: Json | None = None) -> list[str]:
        """Why calls with these settings would fail, as far as that is known without making one."""
        causes = [*endpoint_problems(endpoint), *setting_problems(endpoint, model, effort, params or {})]
        if self.budget.limit is not None and not self._tariff(endpoint, model):
            causes.append(no_price(model))
        if self.batching and not _has_batches(endpoint):
            causes.append(f"{endpoint.platform or 'an OpenAI-compatible server'} has no Message Batches: drop --batch")
        return causes

    def check_credentials(self, endpoint: Endpoint) -> None:
        check_credentials(endpoint)

    async def complete(self, request: Request, accept: Accept | None = None) -> Completion:
        """The model's answer. If `accept` raises Unusable, the model is asked again.

        Raises CallFailed if this call is lost, and FatalError if the run should stop.
        """
        tariff = self._tariff(request.endpoint, request.model, str(request.params.get("service_tier", "")))
        batch = self.batching and bool(request.batch_id) and _has_batches(request.endpoint)
        call = Call(request, Bill(request, tariff, self.budget, batch))
        try:
            return await self._fatal_stop.guard(lambda: self._complete(call, accept))
        except (FatalError, asyncio.CancelledError) as error:
            if not call.bill.cost_usd:
                raise
            own = copy.copy(error)  # one fatal error ends many calls
            vars(own)["cost_usd"] = call.bill.cost_usd
            raise own from None

    async def _complete(self, call: Call, accept: Accept | None) -> Completion:
        request = call.request
        client = self._client_for(request.endpoint, request.model)
        batches = self._batches_at(request.endpoint) if call.bill.batch else None
        unusable: list[str] = []

        async def attempt() -> Completion:
            call.attempts += 1
            if not batches:
                return _accepted(await client.attempt(call), call, accept, unusable)
            async with batches.reply(client.body(call), call.bill) as message:
                return _accepted(message, call, accept, unusable)

        try:
            # The client times each attempt itself, so that waiting for a turn does not count.
            completion, _ = await with_retries(attempt, retries=self._limits["retries"], timeout_s=None)
        except CallFailed as failure:
            failure.cost_usd, failure.raw = call.bill.cost_usd, unusable[-1] if unusable else None
            raise
        return completion

    def _client_for(self, endpoint: Endpoint, model: str) -> ModelClient:
        if found := self._clients.get((endpoint, model)):
            return found
        if endpoint not in self._connections:
            self._connections[endpoint] = Connection(endpoint)
        client = ModelClient(endpoint, model, self._connections[endpoint], self._fatal_stop, self._limits)
        return self._clients.setdefault((endpoint, model), client)

    def _batches_at(self, endpoint: Endpoint) -> Batches | None:
        if self._batch_folder and endpoint not in self._batches:
            journal = self._batch_folder / f"batches-{digest(endpoint)[:8]}.jsonl"
            self._batches[endpoint] = Batches(self._connections[endpoint], journal, self._limits["retries"])
        return self._batches.get(endpoint)


def holds_batches(folder: Path) -> bool:
    """Whether a run has submitted any."""
    return any(folder.glob("batches-*.jsonl"))


def _has_batches(endpoint: Endpoint) -> bool:
    return endpoint.provider == "claude" and not endpoint.platform


def _accepted(message: Json, call: Call, accept: Accept | None, unusable: list[str]) -> Completion:
    completion = _completion(message, call)
    try:
        if completion.stop_reason == "schema_enforcement_failed":
            raise Unusable("the model could not keep to the schema (schema_enforcement_failed)")
        if completion.stop_reason not in _STOP_REASONS:
            raise CallFailed(f'the reply stopped for an unknown reason: "{completion.stop_reason}"')
        if accept:
            accept(completion)
    except Unusable as flaw:
        unusable.append(completion.text)
        if len(unusable) > RESENDS:
            raise CallFailed(f"{flaw} (in {len(unusable)} replies)") from flaw
        raise Transient(str(flaw), 0, free=True) from flaw
    return completion


def _completion(message: Json, call: Call) -> Completion:
    # What Claude wrote before it refused is not an answer, and an empty text block cannot be sent back.
    withdrawn = message["stop_reason"] == "refusal" and call.request.endpoint.provider == "claude"
    content = [] if withdrawn else [block for block in message["content"] if block.get("text") != ""]
    return Completion(
        content=content,
        text="".join(block["text"] for block in content if block["type"] == "text"),
        stop_reason=message["stop_reason"],
        model=message.get("model") or call.request.model,
        usage=call.bill.usage,
        cost_usd=call.bill.cost_usd,
        cache_saving_usd=call.bill.saving_usd,
        latency_s=call.latency_s,
        attempts=call.attempts,
        refusal_category=refusal_category(message),
    )
