"""What a relayed call shares with our own: replay, the budget, the rate limit and the journal."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec.structs import replace

from evalrunner.llm.bill import Bill
from evalrunner.llm.calls import guess_usage
from evalrunner.llm.connection import to_json
from evalrunner.llm.failures import Transient, backoff
from evalrunner.llm.meter import APP, Account
from evalrunner.llm.pacing import Ticket
from evalrunner.llm.relay.protocols import Asked
from evalrunner.records import Json, Usage
from evalrunner.store import SECRETS, SecretLost
from evalrunner.store.calls import Call, Payer

if TYPE_CHECKING:
    from evalrunner.llm.gateway import Gateway

LONGEST_WAIT_S = 60.0  # clients give up on a call that is held for much longer
_REFUSED_FOR_S = 3.0  # a limit that lets nothing through for longer is not just pacing us


@dataclass(slots=True)
class Attempt:
    """What came of sending a request once."""

    sent_at: float = 0.0  # by the app
    duration_s: float = 0.0
    message: Json | None = None  # a complete reply, in Anthropic's format
    recording: Json | None = None  # the same as it was sent, if it may be replayed
    usage_so_far: Json | None = None  # of a reply that broke off
    error: str | None = None
    was_abandoned: bool = False  # before any reply. The server goes on, and bills it


class Allowance(NamedTuple):
    max_tokens: int  # that the budget has room for
    may_rise: bool  # a reply that reaches it is asked for again


class Booked(NamedTuple):
    cost_usd: float | None
    usage: Usage | None
    was_cut_off: bool = False  # by the budget's limit. The next attempt gets a higher one


class Metering(Protocol):
    """For one call. On a Ray node, it leads to the driver's."""

    async def replay(self, keys: Mapping[str, str]) -> Call | None: ...

    async def enter(self, may_lower: bool) -> Allowance: ...

    async def heard(self, headers: Mapping[str, str], is_accepted: bool) -> None: ...

    async def rate_limited(self, retry_after: float | None) -> bool: ...

    async def leave(self, attempt: Attempt) -> Booked: ...


class MeteredCall:
    """If `replay` gives nothing, each attempt begins with `enter` and ends with `leave`."""

    def __init__(self, llm: "Gateway", account: Account, payer: Payer, asked: Asked) -> None:
        self._account, self._asked, self._started_at = account, asked, monotonic()
        request = asked.request
        self._tariff_of = partial(llm.tariff_at, asked.url, request)
        self._pacer, sizes = llm.pacer(asked.host, request.model), llm.relayed_sizes[asked.host, request.model]
        self._bill = Bill(request, asked.hash, None, False, llm.budget, account, payer, sizes)
        self._bill.unseen_prompt, self._bill.is_relayed = asked.unseen_prompt, True
        self._ticket: Ticket | None = None

    async def replay(self, keys: Mapping[str, str]) -> Call | None:
        """This very call from an earlier try, or from the run that is reused. `keys` are those in its headers."""
        SECRETS.add_by_name(keys)
        account, asked = self._account, self._asked
        if (line := account.replies.take(self._bill.payer, asked.hash)) and (found := self._restored(line)):
            return found
        if self._bill.payer != APP or not (earlier := account.meter.earlier):
            return None
        assert account.key
        is_retry = APP in account.replies.restarted
        if found := earlier.take(account.key, APP, asked.hash, self._restored, is_retry=is_retry):
            account.book_replayed(found, is_swapped=asked.is_swapped)
        return found

    def _restored(self, line: Call) -> Call | None:
        with suppress(SecretLost):
            return replace(line, reply=SECRETS.restored(line.reply, self._asked.request, line.checksums))
        return None

    async def enter(self, may_lower: bool) -> Allowance:
        """Waits for the budget and the rate limit."""
        bill = self._bill
        bill.tariff, bill.max_tokens = self._tariff_of(bill.request.model), bill.request.max_tokens
        self._account.release()  # the call is counted by itself, and must not wait for its own app to end
        bill.needs_whole_limit |= not may_lower
        if bill.tariff:
            await bill.reserve()
        if not may_lower:  # if that is more than the budget has left, the call is alone
            bill.max_tokens = bill.request.max_tokens
        self._ticket = await self._pacer.enter(is_relayed=True)
        bill.send()
        return Allowance(bill.max_tokens, bill.is_lowered and not bill.has_all_that_is_left)

    async def heard(self, headers: Mapping[str, str], is_accepted: bool) -> None:
        assert self._ticket
        self._pacer.note_headers(self._ticket, headers, lambda: guess_usage(self._asked.request))
        if is_accepted:
            self._pacer.begun(self._ticket)

    async def rate_limited(self, retry_after: float | None) -> bool:
        """Whether to send it again without telling the app. That is fair if our many trials caused the 429."""
        assert self._ticket
        wait_s = backoff(1) if retry_after is None else retry_after
        if wait_s > LONGEST_WAIT_S:  # holding other calls for that long would only hide the error
            return False
        refused_for_s = self._pacer.refused(self._ticket, max(wait_s, 0.05))
        is_in_time = monotonic() + wait_s - self._started_at < LONGEST_WAIT_S
        return self._pacer.was_shared and is_in_time and refused_for_s < _REFUSED_FOR_S + wait_s

    async def leave(self, attempt: Attempt) -> Booked:
        """Books the attempt. Raises BudgetReached if its reply needed more than the budget has left."""
        bill, ticket, self._ticket = self._bill, self._ticket, None
        try:
            if ticket:
                self._charge(attempt)
        finally:
            bill.release()
            if ticket:
                self._pacer.leave(ticket, bill.usage)
        if not ticket:
            return Booked(0.0, None)
        message, line = attempt.message or {}, bill.end_attempt(attempt.error)
        line.relayed, line.swapped = True, self._asked.is_swapped
        line.sent_at, line.latency_s = round(attempt.sent_at, 4), attempt.duration_s
        if message and not message.get("usage"):
            line.cost_usd = None
        stop = bill.cut_off() if bill.is_lowered and message.get("stop_reason") == "max_tokens" else None
        if stop:
            line.error = f"the budget limited the reply to {bill.max_tokens} tokens, and it needed more"
        elif attempt.recording:
            line.reply, line.checksums = attempt.recording, SECRETS.checksums_in(to_json(attempt.recording)) or None
        self._account.book(line)
        if stop and not isinstance(stop, Transient):
            raise stop
        return Booked(line.cost_usd, line.usage, bool(stop))

    def _charge(self, attempt: Attempt) -> None:
        bill, message = self._bill, attempt.message
        if message and message.get("usage"):
            bill.tariff = bill.tariff or self._tariff_of(message.get("model") or "")  # it was asked for by an alias
            bill.add_reply(message)
        elif attempt.usage_so_far:
            bill.add_usage(attempt.usage_so_far)
        elif attempt.was_abandoned:
            bill.add_usage(bill.guess())
