"""One request of an app's, from its arrival to its line in the journal. Bytes pass through, and a copy is read."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from time import monotonic, time

import aiohttp

from evalrunner.errors import BudgetReached, FatalError
from evalrunner.llm.calls import CallFailed, TracedCall
from evalrunner.llm.connection import events_in, from_json, to_json
from evalrunner.llm.failures import NotFound, RateLimited, Rejected, Transient, connection_failure, failure_of
from evalrunner.llm.gateway import Gateway
from evalrunner.llm.relay import protocols
from evalrunner.llm.relay.metering import LONGEST_WAIT_S, Attempt
from evalrunner.llm.relay.protocols import Asked, Recording
from evalrunner.llm.relay.route import Route, SeenCall
from evalrunner.llm.relay.wire import ALONE_HEADER, BROKEN, Wire
from evalrunner.records import TRUNCATED, Json, Step
from evalrunner.store import SECRETS, digest
from evalrunner.store.calls import Call
from evalrunner.time_limits import waiting

_UNREADABLE = LookupError, TypeError, AttributeError, ValueError, RecursionError  # nothing here is validated
_REDIRECTS = 307, 308  # those that keep a request's body
_SSE = "text/event-stream"
_LABEL_TOKENS = 16  # a limit this low asks for a label, so reaching it is no truncation
_REPLAY_S = 0.02  # so that calls which are sent together are seen to be parallel
_LAST_EVENTS_S = 0.5  # an app may hang up at the last word, just before the usage


class _Copy:
    """Reads one reply as it passes."""

    def __init__(self, asked: Asked, hides_usage: bool, max_tokens: int) -> None:
        self.reader = asked.reader(max_tokens)
        self.failure: Exception | None = None
        self.recording: Json = {}
        self._host, self._hides_usage = asked.host, hides_usage
        self._events, self._rest, self._is_hiding = Recording(), b"", False

    def of_body(self, body: bytes) -> None:
        with self._reading():
            self.recording = {"body": from_json(body)}
            self._add(self.recording["body"])

    def of_stream(self, chunk: bytes) -> bytes:
        """What the app gets of it: everything but the usage, if only we asked for that. An empty chunk ends it."""
        *lines, self._rest = (self._rest + (chunk or b"\n")).split(b"\n")
        self.recording, shown = {"events": self._events.events}, []
        for line in lines:
            self._is_hiding &= line in (b"", b"\r")  # the blank line that ends an event goes with it
            with self._reading():
                for event in events_in([line]):
                    self._add(event)
                    self._is_hiding = self._hides_usage and protocols.is_only_usage(event)
                    self._events.add(event)
            if self._hides_usage and not self._is_hiding:
                shown.append(line + b"\n" if chunk else line)
        return b"".join(shown) if self._hides_usage else chunk

    def _add(self, event: Json) -> None:
        if event.get("error") or event.get("type") == "error":
            self.failure = failure_of(event, self._host)
        else:
            self.reader.add(event)

    def message(self) -> Json | None:
        """If the reply is whole, whatever then became of its connection."""
        with self._reading():
            return self.reader.message()
        return None

    def usage_so_far(self) -> Json | None:
        with suppress(*_UNREADABLE):
            return self.reader.usage_so_far()
        return None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Transient as failure:
            self.failure = self.failure or failure
        except _UNREADABLE as error:
            self.failure = self.failure or Transient(f"{self._host} broke the protocol: {error!r}")


class Forwarding:
    def __init__(self, llm: Gateway, route: Route, wire: Wire, content: bytes, waited_s: float) -> None:
        self._llm, self._route, self._wire, self._content = llm, route, wire, content
        self._step = Step(start_s=max(0.0, route.clock.now() - waited_s), cost_usd=0.0)
        self._sent_at = time()
        self._call: SeenCall | None = None
        self._is_sent = self._is_streaming = self._has_hung_up = False

    def hang_up(self) -> float | None:
        """The app has gone. Returns how long the call may go on. One that is billed anyway goes on to its end."""
        self._has_hung_up = True
        if not self._is_sent:
            return 0.0
        return _LAST_EVENTS_S if self._is_streaming else None

    async def run(self) -> None:
        route, wire = self._route, self._wire
        SECRETS.add_by_name(keys := wire.keys)
        try:
            if call := self._read_request():
                with route.busy:
                    await self._relay(call, keys)
            elif await wire.pass_through(self._content):
                route.bypassed += protocols.costs_money(wire.request.method, wire.url)
        except FatalError as stop:
            route.stop = route.stop or stop
            self._step.error = str(stop).partition("\n")[0]
            if not wire.response.prepared:
                await wire.refuse(402 if isinstance(stop, BudgetReached) else 400, self._step.error)

    def _read_request(self) -> SeenCall | None:
        """None for what is no model call, or is too malformed to be read."""
        wire, swap, edits, is_swapped = self._wire, self._route.swap, list[str](), False
        with suppress(Transient, *_UNREADABLE):
            if wire.request.method != "POST" or not (
                api := protocols.api_of(wire.url, body := from_json(self._content))
            ):
                return None
            if swap and (is_swapped := swap.applies_to(body)):
                body, edits = swap.apply(api, body)
            request = protocols.read_request(api, body)
            betas = [wire.request.headers.get(name) for name in ("anthropic-beta", "openai-beta")]
            # Some frameworks draw the cache key at random.
            request_hash = digest([wire.url, betas, body | {"prompt_cache_key": None}])
            previous_id = body.get("previous_response_id")
            unseen_prompt = self._route.tokens_up_to(previous_id) if previous_id else 0
            self._asked, self._body = Asked(api, wire.url, request, request_hash, is_swapped, unseen_prompt), body
            self._content = to_json(body) if edits else self._content
            self._step.model, self._step.edits = request.model, edits
            tools = [str(tool.get("name") or tool.get("type")) for tool in request.tools]
            traced = TracedCall(self._step, request.system or "", request.messages, tools, previous_id=previous_id)
            if api == "embeddings":
                self._step.agent, traced.messages = "embeddings", ()
            return SeenCall(traced, request_hash, is_swapped, (self._asked.host, request.endpoint.provider))
        return None

    async def _relay(self, call: SeenCall, keys: Mapping[str, str]) -> None:
        route, self._call = self._route, call
        route.seen.append(call)
        try:
            if route.stop:
                raise route.stop
            with self._waiting():
                self._meter = self._llm.metering(route.caller, self._asked)
                line = await self._meter.replay(keys)
            if line:
                await self._replay(line)
                return
            self._may_edit = True
            while not await self._attempt():
                pass
        except asyncio.CancelledError:
            if self._step.stop_reason is None and not self._step.error:
                self._step.error = "the app did not wait for the reply"
                if not self._is_sent and monotonic() - call.began_at > 1:
                    call.failure, call.is_outage = (
                        Transient("the app gave up on a call that was waiting for the budget or a rate limit"),
                        True,
                    )
            raise
        finally:
            self._end()

    def _end(self) -> None:
        """It comes before the app has the end of the reply, and so before its next call."""
        if self._call and not self._call.ended_at:
            self._call.ended_at = monotonic()
            if not self._has_hung_up:
                self._route.clock.ended(self._step)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        with waiting(self._route.caller.deadline), self._route.waiting:
            yield

    async def _replay(self, line: Call) -> None:
        assert line.reply
        step, api = self._step, self._asked.api
        copy = _Copy(self._asked, protocols.lacks_usage(api, self._body), self._asked.request.max_tokens)
        if "events" in line.reply:
            kind, body = _SSE, copy.of_stream(protocols.as_stream(api, line.reply["events"]))
        else:
            kind, body = "application/json", to_json(line.reply["body"])
            copy.of_body(body)
        step.usage, step.cost_usd, step.duration_s = line.usage, line.original_usd, line.latency_s or 0.0
        step.replayed = True
        self._note_reply(copy.message() or {})
        self._route.clock.replayed(step, line.sent_at)
        if ALONE_HEADER not in self._wire.request.headers:
            await asyncio.sleep(_REPLAY_S)
        self._end()
        await self._wire.answer(200, {"content-type": kind}, body)

    async def _attempt(self) -> bool:
        """Sends the request once. False if it is to be sent again, which the app does not see."""
        step, meter, attempt = self._step, self._meter, Attempt(self._sent_at)
        self._is_sent = self._is_streaming = False
        try:
            with self._waiting():
                self._wire.certificates()  # they are slow to load, the first time
                max_tokens, may_rise = await meter.enter(self._may_edit)
            content = self._edited(max_tokens if max_tokens < self._asked.request.max_tokens else None)
            status, headers, held, failure = await self._exchange(content, attempt, max_tokens, may_rise)
            is_for_resending = False
            if isinstance(failure, RateLimited) and status == 429:
                is_for_resending = await meter.rate_limited(failure.retry_after)
        finally:
            booked = await meter.leave(attempt)
            step.usage, step.duration_s = booked.usage, attempt.duration_s
            step.cost_usd = None if booked.cost_usd is None else (step.cost_usd or 0.0) + booked.cost_usd
        if isinstance(failure, Rejected) and status >= 400 and content is not self._content:
            self._may_edit, is_for_resending = False, True  # the server may not take what we added
        if booked.was_cut_off:
            attempt.message, failure = None, Transient("the budget limited the reply, and it needed more tokens")
        if (is_for_resending or booked.was_cut_off) and not (self._wire.response.prepared or self._has_hung_up):
            self._route.waiting.add(attempt.duration_s)
            return False
        if attempt.message:
            self._note_reply(attempt.message)
        elif failure:
            self._note_failure(failure, status)
        self._end()
        if status and not self._wire.response.prepared:
            await self._wire.begin(status, headers, None if self._is_streaming else len(held))
        await self._wire.write(held)
        if self._is_broken:
            self._wire.drop()
        return True

    def _edited(self, max_tokens: int | None) -> bytes:
        """The app's own bytes, unless the budget needs a lower limit or the meter needs the usage."""
        api, body = self._asked.api, self._body
        self._hides_usage = self._may_edit and protocols.lacks_usage(api, body)
        if self._hides_usage:
            body = body | {"stream_options": (body.get("stream_options") or {}) | {"include_usage": True}}
        self._step.edits = [edit for edit in self._step.edits if not edit.endswith("(budget)")]
        if max_tokens is not None:
            body = protocols.with_limit(api, body, max_tokens)
            self._step.edits = [*self._step.edits, f"max_tokens: at most {max_tokens} (budget)"]
        return self._content if body is self._body else to_json(body)

    async def _exchange(
        self, content: bytes, attempt: Attempt, max_tokens: int, may_rise: bool
    ) -> tuple[int, Mapping[str, str], bytes, Exception | None]:
        """The reply's status and headers, the bytes that the app has yet to get, and the failure, if any."""
        copy, started_at, host = _Copy(self._asked, self._hides_usage, max_tokens), monotonic(), self._asked.host
        status, held = 0, bytearray()
        headers: Mapping[str, str] = {}
        self._is_sent, self._is_broken = True, False
        try:
            async with self._wire.send(content) as reply:
                status, headers = reply.status, reply.headers
                await self._meter.heard(lowered := {name.lower(): value for name, value in headers.items()}, reply.ok)
                if status < 300 and reply.content_type == _SSE:
                    # A reply that reaches a lowered limit is asked for again, so the app must not have seen it.
                    await self._stream(reply, copy, held, started_at + LONGEST_WAIT_S if may_rise else 0.0)
                elif status < 300:
                    held += await reply.read()
                    copy.of_body(bytes(held))
                else:
                    held += await reply.read()
                    copy.failure = failure_of(_error_in(bytes(held)), host, status, lowered)
        except BROKEN as error:
            copy.failure, self._is_broken = connection_failure(error, host), True
            status = status if self._is_streaming else 0
        except asyncio.CancelledError:
            copy.failure, attempt.was_abandoned = CallFailed("the app did not wait for the reply"), status < 300
            raise
        finally:
            attempt.duration_s, attempt.message = monotonic() - started_at, copy.message()
            if not attempt.message:
                attempt.usage_so_far, attempt.error = copy.usage_so_far(), str(copy.failure).partition("\n")[0]
            elif not self._is_cut_off(attempt.message) and not copy.failure:
                attempt.recording = copy.recording
        return status, headers, bytes(held), None if attempt.message else copy.failure

    async def _stream(self, reply: aiohttp.ClientResponse, copy: _Copy, held: bytearray, held_until: float) -> None:
        self._is_streaming = True
        while True:
            if monotonic() >= held_until:
                if not self._wire.response.prepared:
                    await self._wire.begin(reply.status, reply.headers)
                await self._wire.write(bytes(held))
                held.clear()
            chunk = await reply.content.readany()
            held += copy.of_stream(chunk)
            if not chunk:
                return

    def _is_cut_off(self, message: Json) -> bool:
        return message.get("stop_reason") in TRUNCATED and self._asked.request.max_tokens > _LABEL_TOKENS

    def _note_reply(self, message: Json) -> None:
        assert self._call
        step, traced = self._step, self._call.traced
        step.model, step.stop_reason = message.get("model") or step.model, message.get("stop_reason")
        traced.id, traced.content = message.get("id"), [b for b in message.get("content", ()) if b.get("text") != ""]
        self._call.is_cut_off = self._is_cut_off(message)

    def _note_failure(self, failure: Exception, status: int) -> None:
        """A request that the server rejects is the app's own mistake, unless a swap or a replay may be the cause."""
        assert self._call
        self._step.error = str(failure).partition("\n")[0]
        refers_back = self._call.traced.previous_id or b'"item_reference"' in self._content
        may_be_ours = self._step.edits or (refers_back and any(step.replayed for step in self._route.steps))
        if status in _REDIRECTS and self._route.upstreams is not None:  # a command follows it around the relay
            self._route.bypassed += 1
        elif isinstance(failure, NotFound) and self._asked.is_swapped and not refers_back:
            self._route.stop = self._route.stop or failure
        elif may_be_ours or not isinstance(failure, Rejected):
            self._call.failure, self._call.is_outage = failure, not isinstance(failure, Rejected | NotFound)


def _error_in(body: bytes) -> object:
    try:
        return from_json(body)
    except Transient:
        return body.decode(errors="replace")
