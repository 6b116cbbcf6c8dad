"""Every model call starts here. One Gateway serves the app, the judges and the simulated user, with one budget."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from evalrunner.errors import cut_short
from evalrunner.llm.batches import Batches
from evalrunner.llm.bill import Bill, Sizes, no_price, refusal_category
from evalrunner.llm.budget import Budget
from evalrunner.llm.calls import CallFailed, Completion, Endpoint, Request, Unusable
from evalrunner.llm.connection import Connection, to_json
from evalrunner.llm.credentials import check_credentials
from evalrunner.llm.failures import FatalStop, Retries, Transient
from evalrunner.llm.memory import BytesInFlight
from evalrunner.llm.meter import Account, Caller, Meter, Report
from evalrunner.llm.model_client import CallState, ModelClient
from evalrunner.llm.models import (
    USUAL_MAX_TOKENS,
    api_problems,
    default_max_tokens,
    endpoint_problems,
    setting_problems,
)
from evalrunner.llm.pacing import Pacer
from evalrunner.llm.pricing import Tariff, tariff_at, tariff_of
from evalrunner.llm.waits import WAITS, Waits
from evalrunner.records import Json, Usage
from evalrunner.settings import Limits, Prices
from evalrunner.store import SECRETS, SecretLost, digest
from evalrunner.store.calls import Call, Payer

if TYPE_CHECKING:
    from evalrunner.llm.relay.metering import Metering
    from evalrunner.llm.relay.protocols import Asked
    from evalrunner.llm.relay.server import Relay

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


@dataclass(frozen=True)
class Pace:
    """What the gateways of a suite share. Each keeps its own prices, limits, credentials and fatal errors."""

    pacers: dict[tuple[str, str], Pacer] = field(default_factory=dict)  # by host and model
    memory: BytesInFlight = field(default_factory=BytesInFlight)


class Gateway:
    """Use it with `async with`. An SDK is imported only when the first call needs it."""

    def __init__(
        self,
        limits: Limits,
        prices: Prices,
        *,
        batch_folder: Path | None = None,
        budget: Budget | None = None,
        pace: Pace | None = None,
    ) -> None:
        self.budget, pace = budget or Budget(limits.budget_usd), pace or Pace()
        self._limits = limits
        self._tariff = cache(partial(tariff_of, prices))
        self.batching = batch_folder is not None
        self._batch_folder = batch_folder
        self._fatal_stop = FatalStop()
        self._memory = pace.memory
        self._connections: dict[Endpoint, Connection] = {}
        self._batches: dict[Endpoint, Batches] = {}
        self._clients: dict[tuple[Endpoint, str], ModelClient] = {}
        self._pacers = pace.pacers
        self.relayed_sizes: dict[tuple[str, str], Sizes] = defaultdict(Sizes)  # by host and model
        self.metered_cases: set[tuple[str, str]] = set()  # variant and case id, where the relay saw a turn's whole cost
        self._tariff_at = cache(partial(tariff_at, prices))

    async def __aenter__(self) -> Self:
        WAITS.set(Waits(lambda message: self.budget.say(message)))
        return self

    async def __aexit__(self, *_: object) -> None:
        if "relay" in vars(self):
            await self.relay.close()
        for batches in self._batches.values():
            await batches.close()
        for connection in self._connections.values():
            await connection.close()

    def check(
        self,
        endpoint: Endpoint,
        model: str,
        effort: str | None,
        params: Json | None = None,
        max_tokens: int | None = None,
    ) -> list[str]:
        """Why calls with these settings would fail, as far as that is known without making one."""
        causes = [*endpoint_problems(endpoint), *setting_problems(endpoint, model, effort, params or {}, max_tokens)]
        causes += api_problems(endpoint, model, effort, params or {})
        if self.budget.limit is not None and not self._tariff(endpoint, model, tier := _tier(params or {})):
            causes.append(no_price(model) + (tier and f', as it is for the service_tier "{tier}"'))
        if self.batching and not _has_batches(endpoint):
            causes.append(f"{endpoint.platform or 'an OpenAI-compatible server'} has no Message Batches: drop --batch")
        return causes

    def check_credentials(self, endpoint: Endpoint) -> None:
        check_credentials(endpoint)

    async def complete(self, request: Request, accept: Accept | None = None, by: Caller | None = None) -> Completion:
        """The model's answer, booked to the caller's account. If `accept` raises Unusable, the model is asked again.

        Raises CallFailed if this call is lost, and FatalError if the run should stop.
        """
        by = by or Caller(Meter(self.budget).account(), "app")
        assert isinstance(by.account, Account)
        payer, request_hash = (by.role, by.name), _hash_of(request)
        if has_default_limit := not request.max_tokens:
            request = replace(request, max_tokens=default_max_tokens(request.model, request.effort, request.params))
        if completion := _from_earlier(by.account, payer, request_hash, partial(_replayed, request, accept)):
            return completion
        tariff = self._tariff(request.endpoint, request.model, _tier(request.params))
        batch = self.batching and bool(request.batch_id) and _has_batches(request.endpoint)
        # The client times each attempt itself, so that waiting for a turn does not count.
        retries, unusable = Retries(self._limits.retries), list[Completion]()
        with self._fatal_stop.guard():
            client = self._client_for(request.endpoint, request.model)
            bill = Bill(request, request_hash, tariff, batch, self.budget, by.account, payer, client.sizes)
            bill.has_default_limit = has_default_limit
            call = CallState(request, bill, by.deadline)
            try:
                while True:
                    call.attempts = retries.attempts
                    try:
                        if batch and (batches := self._batches_at(request.endpoint)):
                            async with client.attempt_in(batches, call) as message:
                                return _accepted(message, call, accept, unusable)
                        return _accepted(await client.attempt(call), call, accept, unusable)
                    except Transient as failure:
                        if isinstance(failure.__cause__, Unusable):
                            client.schemas.learn_from_reply(request, unusable[-1])
                        if bill.has_unbooked_attempt:
                            bill.book(error=str(failure))
                        await retries.wait_after(failure)
            except CallFailed as failure:
                bill.book(error=str(failure))
                if isinstance(failure.__cause__, Transient):
                    by.account.replies.lost.add(payer)
                failure.attempts, failure.raw = call.attempts, unusable[-1].text if unusable else None
                raise
            except BaseException as stop:
                if bill.has_unbooked_attempt:
                    bill.book(error=cut_short(stop))
                raise

    @cached_property
    def relay(self) -> "Relay":
        """For the calls that the user's own code makes."""
        from evalrunner.llm.relay.server import Relay

        return Relay(self)

    async def end_late_calls(self, meter: Meter) -> None:
        if "relay" in vars(self):
            await self.relay.end_late_calls(meter)

    def metering(self, by: Caller, asked: "Asked") -> "Metering":
        from evalrunner.llm.relay.metering import MeteredCall

        assert isinstance(by.account, Account)
        return MeteredCall(self, by.account, (by.role, by.name), asked)

    def price_if_cached(self, by: Caller, report: Report) -> None:
        """If the relay sees the calls for a case, a turn with none was answered from the app's own cache."""
        if not (isinstance(by.account, Account) and (key := by.account.key)):  # on a Ray node, the driver decides
            return
        if report.is_metered:
            self.metered_cases.add(key[:2])
        elif report.saw_no_call and key[:2] in self.metered_cases and report.cost_usd is None and not report.usage:
            report.cost_usd = 0.0

    def tariff_at(self, url: str, request: Request, model: str) -> Tariff | None:
        address = urlsplit(url)._replace(query="").geturl()
        return self._tariff_at(address, model, _tier(request.params)) if model else None

    def pacer(self, host: str, model: str) -> Pacer:
        if (host, model) not in self._pacers:
            self._pacers[host, model] = Pacer(self._limits.concurrency, self._limits.timeout_s, model)
        self._pacers[host, model].keep_to(self._limits.concurrency)
        return self._pacers[host, model]

    def _client_for(self, endpoint: Endpoint, model: str) -> ModelClient:
        if found := self._clients.get((endpoint, model)):
            return found
        if endpoint not in self._connections:
            self._connections[endpoint] = Connection(endpoint)
        connection = self._connections[endpoint]
        client = ModelClient(
            endpoint,
            model,
            connection,
            self.pacer(connection.host, model),
            self._fatal_stop,
            self._memory,
            self._limits,
        )
        return self._clients.setdefault((endpoint, model), client)

    def _batches_at(self, endpoint: Endpoint) -> Batches | None:
        if self._batch_folder and endpoint not in self._batches:
            journal = self._batch_folder / f"batches-{digest(endpoint)[:8]}.jsonl"
            self._batches[endpoint] = Batches(self._connections[endpoint], journal, self._limits.retries)
        return self._batches.get(endpoint)


def holds_batches(folder: Path) -> bool:
    """Whether a run has submitted any."""
    return any(folder.glob("batches-*.jsonl"))


def _tier(params: Json) -> str:
    return str(params.get("service_tier") or "")


def _has_batches(endpoint: Endpoint) -> bool:
    return endpoint.provider == "claude" and not endpoint.platform


def _hash_of(request: Request) -> str:
    """It leaves out how the request is cached or batched, which may change on resuming."""
    asked = request.system, request.messages, request.tools, request.schema
    max_tokens = request.max_tokens or USUAL_MAX_TOKENS
    return digest(to_json([request.endpoint, request.model, request.effort, max_tokens, request.params, asked]))


def _from_earlier(
    account: Account, payer: Payer, request_hash: str, replayed: Callable[[Call], Completion | None]
) -> Completion | None:
    """The reply to this very request, from an earlier try of the trial or from an earlier run."""
    if (call := account.replies.take(payer, request_hash)) and (completion := replayed(call)):
        return completion
    if not (account.key and (earlier := account.meter.earlier) and payer[0] in earlier.own_roles):
        return None

    def booked(call: Call) -> Completion | None:
        if completion := replayed(call):
            account.book_replayed(call, is_swapped=False)
        return completion

    return earlier.take(account.key, payer, request_hash, booked, is_retry=payer in account.replies.restarted)


def _replayed(request: Request, accept: Accept | None, call: Call) -> Completion | None:
    """None if the stored reply is of no use, as when a secret in it was hidden and cannot be put back."""
    with suppress(SecretLost, Unusable, LookupError, TypeError):
        completion = _completion(SECRETS.restored(call.reply, request), request, call.usage, call.latency_s)
        completion.cost_usd = call.original_usd
        completion.cache_saving_usd = None if call.original_usd is None else call.cache_saving_usd or 0.0
        if accept:
            accept(completion)
        return completion
    return None


def _accepted(message: Json, call: CallState, accept: Accept | None, unusable: list[Completion]) -> Completion:
    """Books the reply, if the caller can use it."""
    bill = call.bill
    completion = _completion(message, call.request, bill.usage, bill.latency_s)
    if completion.stop_reason == "max_tokens" and bill.is_lowered:
        raise bill.cut_off()
    try:
        if completion.stop_reason == "schema_enforcement_failed":
            raise Unusable("the model could not keep to the schema (schema_enforcement_failed)")
        if completion.stop_reason not in _STOP_REASONS:
            raise CallFailed(f'the reply stopped for an unknown reason: "{completion.stop_reason}"')
        if accept:
            accept(completion)
    except Unusable as flaw:
        unusable.append(completion)
        if len(unusable) > RESENDS:
            raise CallFailed(f"{flaw} (in {len(unusable)} replies)") from flaw
        raise Transient(str(flaw), 0, free=True) from flaw
    bill.book(message)
    completion.cost_usd, completion.cache_saving_usd = bill.cost_usd, bill.saving_usd
    completion.attempts = call.attempts
    return completion


def _completion(message: Json, request: Request, usage: Usage | None, latency_s: float | None) -> Completion:
    # What Claude wrote before it refused is not an answer, and an empty text block cannot be sent back.
    withdrawn = message["stop_reason"] == "refusal" and request.endpoint.provider == "claude"
    content = [] if withdrawn else [block for block in message["content"] if block.get("text") != ""]
    return Completion(
        content=content,
        text="".join(block["text"] for block in content if block["type"] == "text"),
        stop_reason=message["stop_reason"],
        model=message.get("model") or request.model,
        usage=usage,
        latency_s=latency_s,
        refusal_category=refusal_category(message),
        opaque=None if withdrawn else message.get("opaque"),
    )
