"""One attempt at a call to one model."""

import re
from asyncio import CancelledError
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic

from evalrunner.errors import FatalError, Problem
from evalrunner.event_loop import let_others_catch_up
from evalrunner.llm.batches import Batches
from evalrunner.llm.bill import Bill, Sizes
from evalrunner.llm.caching import Lead, Prefix, PromptCache
from evalrunner.llm.calls import CallFailed, Endpoint, Request, guess_usage
from evalrunner.llm.chat import Chat
from evalrunner.llm.claude import Messages
from evalrunner.llm.connection import Connection
from evalrunner.llm.embeddings import Embeddings
from evalrunner.llm.failures import (
    LONGEST_RETRY_AFTER_S,
    Dropped,
    FatalStop,
    Filtered,
    RateLimited,
    Rejected,
    TimedOut,
    Transient,
    Unreachable,
    backoff,
    failure_of,
)
from evalrunner.llm.memory import BytesInFlight, attached_bytes
from evalrunner.llm.models import LIMIT_NAMES, api_for, sends_default_limit
from evalrunner.llm.pacing import Pacer, Ticket
from evalrunner.llm.responses import Responses
from evalrunner.llm.structured import SchemaSupport
from evalrunner.llm.waits import waiting_for
from evalrunner.records import Json
from evalrunner.settings import Limits
from evalrunner.time_limits import Deadline, waiting

Protocol = Messages | Chat | Responses | Embeddings

RATE_LIMIT_PERIOD_S = 60.0  # a limit that has let nothing through for longer than this is not just pacing us
TRIES_TO_REACH = 3  # a server that has never answered
FREE_RECONNECTS = 2
SLOW_REPLY_S = 30.0
_LOWEST_DEFAULT_LIMIT = 500  # tokens
_LIMIT_TOO_HIGH = re.compile(r"max_(completion_|output_)?tokens|maximum (context length|tokens you requested)")


@dataclass(slots=True)
class CallState:
    """The state of one call across its attempts."""

    request: Request
    bill: Bill
    deadline: Deadline | None
    started_at: float = field(default_factory=monotonic)
    attempts: int = 0
    refusals: int = 0
    drops: int = 0
    body: Json | None = None
    schema_state: str = ""  # what was known of the server when the body was built
    prefixes: Sequence[Prefix] = ()


class ModelClient:
    def __init__(
        self,
        endpoint: Endpoint,
        model: str,
        connection: Connection,
        pacer: Pacer,
        fatal_stop: FatalStop,
        memory: BytesInFlight,
        limits: Limits,
    ) -> None:
        self._connection = connection
        self._fatal_stop = fatal_stop
        self._memory = memory
        self._timeout_s = limits.timeout_s  # of silence
        self._longest_s = max(limits.deadline_s, limits.timeout_s)
        self._retries = limits.retries
        self._protocols: dict[str, Protocol] = {
            "messages": Messages(),
            "chat": Chat(connection.host),
            "responses": Responses(connection.host),
            "embeddings": Embeddings(),
        }
        self.schemas = SchemaSupport()
        self._cache = PromptCache(model) if endpoint.provider == "claude" else None
        self._pacer = pacer
        self.sizes = Sizes()
        self._dropped: set[str] = set()  # requests, while the server has never answered

    def _protocol_for(self, request: Request) -> Protocol:
        return self._protocols[api_for(request)]

    def body(self, call: CallState) -> Json:
        if call.body is None or call.schema_state != self.schemas.state:
            request, call.schema_state = self.schemas.fitted(call.request), self.schemas.state
            call.body = self._protocol_for(request).body(request)
            if self._cache:
                call.prefixes = self._cache.mark(call.body, request, batch=call.bill.batch)
        return call.body

    async def attempt(self, call: CallState) -> Json:
        """A call with attachments first waits for room in memory, and keeps no copy of them between attempts."""
        if not (size := attached_bytes(call.request.messages)):
            return await self._attempt(call)
        async with AsyncExitStack() as stack:
            with waiting(call.deadline):
                await stack.enter_async_context(self._memory.holding(size))
            try:
                return await self._attempt(call)
            except Transient as failure:
                failure.__cause__ = failure.__context__ = None  # like its frames, these hold the request
                raise failure.with_traceback(None) from None
            finally:
                if not self._cache:  # Claude's body still refers to the files, and must keep its cache markers
                    call.body = None

    @asynccontextmanager
    async def attempt_in(self, batches: Batches, call: CallState) -> AsyncIterator[Json]:
        try:
            async with batches.reply(partial(self._within_budget, self.body(call)), call.bill) as message:
                yield message
        except Rejected as failure:
            self._retry_if_fixed(failure, call)
            raise

    async def _attempt(self, call: CallState) -> Json:
        """Waits for the cache, the budget and the pacer, and then streams one reply."""
        self.body(call)  # which finds its prefixes
        await let_others_catch_up()
        lead, bill = Lead(), call.bill
        try:
            with waiting(call.deadline):
                await lead.take_or_follow(call.prefixes)
                await bill.reserve()
                ticket = await self._pacer.enter()
            try:
                body = self._within_budget(self.body(call), bill)  # with what was learnt during the wait
                with self._fatal_stop.in_flight():
                    bill.send()
                    return await self._stream(call, body, ticket, lead)
            except (LookupError, TypeError, AttributeError) as error:  # events are read without validation
                raise Transient(f"{self._connection.host} broke the protocol: {error!r}") from error
            except (Transient, Rejected) as failure:
                self._learn(failure, call, ticket)
                raise
            finally:
                self._pacer.leave(ticket, bill.usage)
        finally:
            bill.release()
            lead.end(cached=False)

    def _within_budget(self, body: Json, bill: Bill) -> Json:
        """With the `max_tokens` that the bill has reserved for. It keeps the cache markers of `body`."""
        if bill.has_default_limit and not sends_default_limit(bill.request.endpoint, bill.budget.limit):
            return {key: value for key, value in body.items() if key not in LIMIT_NAMES}
        if not bill.is_lowered:
            return body
        shorter = self._protocol_for(bill.request).body(bill.request_as_sent)
        return body | {key: shorter[key] for key in LIMIT_NAMES if key in shorter}

    async def _stream(self, call: CallState, body: Json, ticket: Ticket, lead: Lead) -> Json:
        protocol = self._protocol_for(call.request)
        reader = protocol.reader(call.bill.request_as_sent)
        body = body if call.request.embeds else body | {"stream": True}

        def on_events(events: list[Json]) -> None:
            silence.restart()
            for event in events:
                if event.get("error"):
                    raise failure_of(event, self._connection.host)
                if not ticket.begun and event.get("type") != "ping":
                    self._pacer.begun(ticket)
                    lead.end(cached=True)
                reader.add(event)
            if monotonic() - started_at > self._longest_s and not reader.is_complete:
                raise CallFailed(f"the reply was still going on after {self._longest_s:g} s (limits.deadline_s)")

        on_headers = partial(self._pacer.note_headers, ticket, guess=lambda: guess_usage(call.request))
        started_at, silence = monotonic(), Deadline(self._timeout_s)
        try:
            try:
                with silence, waiting_for(f"for a reply from {call.request.model}", long_s=SLOW_REPLY_S):
                    await self._connection.stream(protocol.path, body, on_headers, on_events)
            except TimeoutError:
                if not reader.is_complete:
                    raise TimedOut(f"timed out after {self._timeout_s:g} s of silence") from None
            except Transient:
                if not reader.is_complete:  # a whole reply is paid for, whatever then becomes of its connection
                    raise
            message = reader.message()
        except Filtered as filtered:
            message = filtered.as_refusal(reader.usage_so_far())
        except BaseException as error:
            if usage := reader.usage_so_far():
                call.bill.add_usage(usage)
            elif isinstance(error, CancelledError | TimedOut):
                call.bill.add_usage(call.bill.guess())
            raise
        call.bill.latency_s = message.get("seconds") or monotonic() - started_at
        call.bill.add_reply(message)
        return message

    def _learn(self, failure: Exception, call: CallState, ticket: Ticket) -> None:
        """After a failed attempt: slows down, gives the call a free retry, or stops the run."""
        match failure:
            case RateLimited():
                self._slow_down(failure, call, ticket)
            case TimedOut():
                self._pacer.timed_out(ticket)
            case Dropped() if self._connection.answered_at and call.drops < FREE_RECONNECTS:
                call.drops += 1
                failure.free, failure.retry_after = True, 0
            case Unreachable() | Dropped() if self._is_down(failure, call):
                fix = "check that the server is running and that the base URL is right, then resume"
                raise FatalError(str(Problem("", str(failure), fix))) from failure
            case Rejected():
                self._retry_if_fixed(failure, call)

    def _retry_if_fixed(self, failure: Rejected, call: CallState) -> None:
        """Raises Transient if the call can be sent in a form that the server may take."""
        if call.body and self._adapt(call.request, call.body, str(failure)):
            rejected, call.body = call.body, None
            is_fixed = self.body(call) != rejected
        else:
            is_fixed = self._lower_default_limit(call, str(failure))
        if is_fixed:
            raise Transient(str(failure), 0, free=True) from failure

    def _lower_default_limit(self, call: CallState, complaint: str) -> bool:
        """Where a limit must be sent and ours is too high for the server, half of it may fit."""
        bill, halved = call.bill, call.bill.max_tokens // 2
        is_sent = sends_default_limit(call.request.endpoint, bill.budget.limit)
        if bill.has_default_limit and is_sent and halved >= _LOWEST_DEFAULT_LIMIT and _LIMIT_TOO_HIGH.search(complaint):
            call.request = bill.request = replace(call.request, max_tokens=halved)
            call.body = None
            return True
        return False

    def _adapt(self, request: Request, body: Json, complaint: str) -> bool:
        return self._protocol_for(request).adapt(body, complaint) or self.schemas.learn_from_error(request, complaint)

    def _slow_down(self, failure: RateLimited, call: CallState, ticket: Ticket) -> None:
        call.refusals += 1
        wait_s = backoff(1) if failure.retry_after is None else failure.retry_after
        refused_for_s = self._pacer.refused(ticket, wait_s)
        if refused_for_s + wait_s > LONGEST_RETRY_AFTER_S:
            cause = f"{failure}; no call would be accepted for {(refused_for_s + wait_s) / 60:.0f} minutes in all"
            raise FatalError(str(Problem("", cause, "resume when the rate limit has been reset"))) from failure
        # A reply that had begun was billed.
        failure.free = not ticket.begun and refused_for_s < min(RATE_LIMIT_PERIOD_S, self._timeout_s)
        # A call that is refused again and again backs off by itself, however short a wait the server asks for.
        failure.retry_after = max(wait_s, backoff(call.refusals) / 16)

    def _is_down(self, failure: Transient, call: CallState) -> bool:
        if isinstance(failure, Dropped):  # one request may be what crashes the server
            if self._connection.answered_at:
                return False
            self._dropped.add(call.bill.request_hash)
            if len(self._dropped) < TRIES_TO_REACH:
                return False
        if (answered_at := self._connection.answered_at) is None:
            return call.attempts >= min(TRIES_TO_REACH, self._retries + 1)
        return call.attempts > self._retries and answered_at < call.started_at
