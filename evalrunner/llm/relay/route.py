"""One turn of an app at the relay: where its calls may go, their time, and what they mean for the trial."""

import asyncio
import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic, time
from typing import NamedTuple

from evalrunner.cases.blocks import read_content
from evalrunner.errors import AppError, FatalError
from evalrunner.llm.calls import TracedCall
from evalrunner.llm.failures import NotFound
from evalrunner.llm.meter import Account, Caller
from evalrunner.llm.relay.swap import Swap
from evalrunner.records import Json, Step, Usage, usage_of
from evalrunner.time_limits import Stopwatch

GRACE_S = 5.0  # for calls that the app did not wait for, and that are paid for all the same


class Reading(NamedTuple):
    elapsed_s: float
    correction_s: float  # what to add to a time that was measured over the whole turn
    end_s: float  # of the last call


class Clock:
    """A turn's time as it would be outside an eval: no call waits at the relay, and none is replayed at once.

    The app's own time since a call last ended is added to the latest end so far, so parallel calls count once.
    """

    def __init__(self, start_s: float) -> None:
        self._start_s = self.latest_end_s = start_s
        self._opened_at = self._ended_at = monotonic()
        self._replayed = 0.0, 0.0, 0.0  # the original start and end of the last such call, and its start here
        self._earlier: list[tuple[float, float]] = []  # each past `latest_end_s`, with its `_ended_at`

    def now(self) -> float:
        return self.latest_end_s + monotonic() - self._ended_at

    def ended(self, step: Step) -> None:
        self._earlier.append((self.latest_end_s, self._ended_at))
        self.latest_end_s, self._ended_at = max(self.latest_end_s, step.start_s + step.duration_s), monotonic()

    def replayed(self, step: Step, sent_at: float) -> None:
        """Calls that overlapped still do, although one may now end before the app has sent the other."""
        began_at, ended_at, start_s = self._replayed
        if began_at < sent_at + step.duration_s and sent_at < ended_at:
            step.start_s = min(step.start_s, max(self._start_s, start_s + sent_at - began_at))
        self._replayed = sent_at, sent_at + step.duration_s, step.start_s

    @property
    def elapsed_s(self) -> float:
        return monotonic() - self._opened_at

    def reading(self, returned_at: float | None) -> Reading:
        """As it was when the app answered, by `time()`. Calls that ended later, in the background, take no time."""
        at = monotonic() - (time() - returned_at if returned_at else 0.0)
        states = [*self._earlier, (self.latest_end_s, self._ended_at)]
        end_s, ended_at = next((state for state in reversed(states) if state[1] <= at), states[0])
        return Reading(at - self._opened_at, end_s - self._start_s - (ended_at - self._opened_at), end_s)


def _said(messages: Sequence[Json]) -> list[list[Json]]:
    """A form for comparing messages. A text may be a string or a block, and cache marks move from call to call."""
    return [[block | {"cache_control": None} for block in read_content(turn["content"])] for turn in messages]


@dataclass(slots=True)
class SeenCall:
    """One request of the app's. Each retry by its SDK is another."""

    traced: TracedCall
    request_hash: str
    is_swapped: bool
    provider: tuple[str, str]  # its host and its protocol's maker
    is_cut_off: bool = False
    failure: Exception | None = None  # set only if the app is not to blame
    is_outage: bool = False
    began_at: float = field(default_factory=monotonic)
    ended_at: float = 0.0

    def is_replaced_by(self, other: "SeenCall") -> bool:
        """Whether the app asked again, of any model, or had the model go on, and got a whole reply.

        Other instructions mean another stage, unless they go to another provider, for which they may be worded anew.
        """
        asked, again = self.traced, other.traced
        if other.began_at < self.ended_at or again.step.error or other.is_cut_off:
            return False
        if again.system != asked.system and other.provider == self.provider:
            return False
        said, said_again = _said(asked.messages), _said(again.messages)
        if self.is_cut_off:
            return said_again[: len(said)] == said or (again.previous_id or "") == asked.id
        return other.request_hash == self.request_hash or said_again == said != []


class Route:
    def __init__(
        self, origin: str, routes: dict[str, "Route"], caller: Caller, swap: Swap | None, start_s: float
    ) -> None:
        """It is in `routes`, under its token, until it is closed. `start_s` is the trial's latency so far."""
        self._origin, self._routes, self.caller, self.swap, self._start_s = origin, routes, caller, swap, start_s
        # A command's. Each request of a Python worker names its own server and proxy.
        self.upstreams: Mapping[str, str] | None = None
        self.env: Mapping[str, str] | None = None
        self.has_children = False  # a Python app has started a process, whose calls are not relayed
        self.has_child_with_key = False
        self.has_stray_call = False  # around the relay, and of no trial in particular, as on import
        self.has_model_stream = False  # a WebSocket or a gRPC channel, on which each trial may make its calls
        self.takes_late_calls = isinstance(caller.account, Account)  # a Ray node's account ends with its try
        self.returned_at: float | None = None  # when a function ended, if its background work went on
        self.timeout_s = math.inf  # the shortest that its clients wait for a reply, where they say
        self.waiting = Stopwatch()  # while a call waits for the budget or a rate limit
        self.busy = Stopwatch()  # while a call is at the relay, waiting or sent
        self.stop: FatalError | None = None  # the app may swallow the refusal, so it is kept here
        self.tasks: set[asyncio.Task[None]] = set()
        self._open()

    def _open(self) -> None:
        self.token, self.clock = secrets.token_hex(16), Clock(self._start_s)
        self.address, self._routes[self.token] = f"{self._origin}/{self.token}", self
        self.seen: list[SeenCall] = []
        self.bypassed = 0  # model calls that went around the relay, or that it could not read

    async def restart(self) -> None:
        """For a function that runs again from its start. It gets a new address, and replays what it has paid for."""
        await self.close(GRACE_S)
        self.caller.account.rewind()
        self._open()

    async def close(self, grace_s: float) -> None:
        self._routes.pop(self.token, None)
        try:
            if self.tasks and grace_s:
                await asyncio.wait(self.tasks, timeout=grace_s)
        finally:
            for task in self.tasks:
                task.cancel()
            if self.tasks:
                await asyncio.wait(self.tasks)

    @property
    def steps(self) -> list[Step]:
        return [call.traced.step for call in self.seen]

    @property
    def is_metered(self) -> bool:
        """Whether the relay knows the turn's whole cost."""
        return bool(self.seen) and not self.bypassed and all(step.cost_usd is not None for step in self.steps)

    @property
    def known_usd(self) -> float:
        return sum(step.cost_usd or 0.0 for step in self.steps)

    @property
    def has_unpriced_call(self) -> bool:
        has_unseen_call = self.bypassed or self.has_stray_call or self.has_model_stream
        return bool(has_unseen_call) or any(step.cost_usd is None for step in self.steps)

    @property
    def has_blind_spot(self) -> bool:
        return self.has_children or self.has_stray_call or self.has_model_stream

    @property
    def usage(self) -> Usage | None:
        return usage_of(self.steps)

    @property
    def model(self) -> str | None:
        """As served: the one that was swapped in, or else the last to answer."""
        answered = [call for call in reversed(self.seen) if not call.traced.step.error]
        main = max(answered, key=lambda call: (call.is_swapped, bool(call.traced.messages)), default=None)
        return main.traced.step.model if main else None

    @property
    def cut_off(self) -> list[TracedCall]:
        """The calls whose reply was cut off, and that the app did nothing about."""
        return [call.traced for call in self.seen if call.is_cut_off and self._was_not_replaced(call)]

    @property
    def lost(self) -> list[SeenCall]:
        return [call for call in self.seen if call.failure and self._was_not_replaced(call)]

    def tokens_up_to(self, response_id: str) -> int:
        usages = (call.traced.step.usage for call in self.seen if call.traced.id == response_id)
        return next((usage.prompt_tokens + usage.output_tokens for usage in usages if usage), 0)

    def raise_failure(self) -> None:
        """If a call was lost, the app's answer says nothing about its quality, even if the app handled the error."""
        if self.stop:
            raise self.stop
        if lost := self.lost:
            for failure in (call.failure for call in lost):
                # The account's, as for our own calls. An unknown model may be one that only this case asks for.
                if isinstance(failure, FatalError) and not isinstance(failure, NotFound):
                    raise failure
            raise AppError(f"a model call was lost: {lost[-1].failure}")
        if self.swap and self.bypassed:
            raise AppError("a model call went around the relay, so `swap` could not change it")

    def _was_not_replaced(self, call: SeenCall) -> bool:
        return not any(map(call.is_replaced_by, self.seen))
