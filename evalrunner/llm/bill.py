"""One model call's money: what each attempt reserves, what it is billed, and the line that books it."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic

from evalrunner.errors import FatalError
from evalrunner.llm.budget import Budget
from evalrunner.llm.calls import Request, guess_usage, most_prompt_tokens, most_tokens
from evalrunner.llm.failures import Transient
from evalrunner.llm.in_flight import KILLED
from evalrunner.llm.meter import Account
from evalrunner.llm.pricing import Tariff
from evalrunner.records import Json, Usage, total
from evalrunner.store.calls import Call, Payer

_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
_REPLAYED = ("content", "stop_reason", "stop_details", "model", "opaque")  # the parts of a reply that are stored
_SHORTEST_REPLY = 16  # tokens
_SHORTEST_LIMIT = 1024  # tokens; a budget lowers max_tokens below this only for its last calls
_MOST_PREFIXES = 256
_SURELY_CACHED_S = 30


def no_price(model: str) -> str:
    return f"a budget needs the price of {model}: add it under prices"


@dataclass(slots=True)
class Sizes:
    """The sizes of one model's calls so far, in tokens. They let a call reserve less."""

    replies: int = 0
    reply_tokens: int = 0
    longest_reply: int = 0
    prompts: dict[int, int] = field(default_factory=dict)  # the shortest, by system prompt, tools and schema
    last_read: tuple[int, int, float] = (0, 0, 0.0)  # from Claude's cache: the prefix, its tokens and when

    def learn_reply(self, usage: Usage) -> None:
        self.replies += 1
        self.reply_tokens += usage.output_tokens
        self.longest_reply = max(self.longest_reply, usage.output_tokens)

    def learn_prompt(self, request: Request, usage: Usage) -> None:
        tokens = _prompt_tokens(usage)
        if tokens and ((prefix := _prefix_of(request)) in self.prompts or len(self.prompts) < _MOST_PREFIXES):
            self.prompts[prefix] = min(tokens, self.prompts.get(prefix, tokens))
        if request.endpoint.provider == "claude" and request.cache == "prefix" and len(request.messages) == 1:
            self.last_read = _prefix_of(request), usage.cache_read_input_tokens, monotonic()

    def in_cache(self, request: Request) -> int:
        """The tokens of its prefix, if Claude read that from the cache a moment ago. It lasts for five minutes."""
        prefix, tokens, read_at = self.last_read
        return tokens if monotonic() - read_at < _SURELY_CACHED_S and prefix == _prefix_of(request) else 0

    def most_prompt(self, request: Request) -> int:
        """What two prompts share cannot have more tokens than the whole of the earlier one had."""
        counted, earlier = most_prompt_tokens(request), self.prompts.get(_prefix_of(request))
        return counted if earlier is None else min(counted, earlier + math.ceil(most_tokens(request.messages)))

    def usual_reply(self, request: Request) -> int:
        thinking = request.params.get("thinking")  # the API wants a limit that is above the thinking budget
        for_thinking = thinking.get("budget_tokens", 0) if isinstance(thinking, dict) else 0
        return max(for_thinking + _SHORTEST_REPLY, self.reply_tokens // max(1, self.replies))

    def generous_reply(self, request: Request) -> int:
        """A limit that few replies will reach. The first to end are the short ones, so it starts high."""
        if not self.replies:
            return request.max_tokens
        longest = max(self.longest_reply, self.usual_reply(request))
        return min(request.max_tokens, max(_SHORTEST_LIMIT, round(longest * (3 + 16 / self.replies))))


def _prompt_tokens(usage: Usage) -> int:
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def _prefix_of(request: Request) -> int:
    return hash((request.system, request.effort, request.cache, repr([request.tools, request.schema, request.params])))


@dataclass(slots=True)
class Bill:
    request: Request
    request_hash: str
    tariff: Tariff | None
    batch: bool
    budget: Budget
    account: Account
    payer: Payer
    sizes: Sizes
    cost_usd: float | None = 0.0  # of the attempts that have been booked, like the next
    saving_usd: float | None = 0.0
    unseen_prompt: int = 0  # tokens of a history that the provider keeps
    is_relayed: bool = False
    has_default_limit: bool = False  # the user set no max_tokens
    needs_whole_limit: bool = False  # as when a lowered max_tokens has cut off a reply
    # Of the current attempt:
    max_tokens: int = 0  # lower than the request's if the budget has no room for that
    has_all_that_is_left: bool = False  # of the budget, so that no other attempt can follow
    usage: Usage | None = None
    latency_s: float | None = None
    _usd: float | None = 0.0
    _saved_usd: float | None = 0.0
    _reserved: float | None = None
    _assumed_usd: float = 0.0
    # Of earlier attempts:
    _billed_prompt: int = 0  # tokens; a server tool can add more than the request shows

    async def reserve(self, *, owed: bool = False) -> None:
        """Reserves the most that an attempt could cost, until `release`.

        Under a tight budget, a trial's call lowers its `max_tokens`: to a generous limit, or else to what is left.
        """
        request, tariff = self.request, self.tariff
        self.max_tokens, self.usage, self.has_all_that_is_left = request.max_tokens, None, False
        if self.budget.limit is None:
            return
        if not tariff:
            raise FatalError(no_price(request.model))
        prompt = max(self.sizes.most_prompt(request) + self.unseen_prompt, self._billed_prompt)
        cost = partial(tariff.most, prompt, params=request.params, batch=self.batch)
        most = cost(request.max_tokens)
        if owed or self.account.key is None:
            self._reserved = await self.budget.reserve(most, owed=owed)
            return

        def enough() -> float:
            self.max_tokens = request.max_tokens if self.needs_whole_limit else self.sizes.generous_reply(request)
            return cost(self.max_tokens)

        fewest = min(request.max_tokens, self.sizes.usual_reply(request))
        cached = 0 if self.batch else self.sizes.in_cache(request)
        least, for_prompt = cost(fewest, cached=cached), cost(0, cached=cached)
        self._reserved = await self.budget.reserve(most, least, enough, is_relayed=self.is_relayed)
        self.has_all_that_is_left = self._reserved < cost(self.max_tokens)
        if self.has_all_that_is_left and least > for_prompt:
            affordable = math.floor(fewest * (self._reserved - for_prompt) / (least - for_prompt))
            self.max_tokens = min(request.max_tokens, max(fewest, affordable))

    @property
    def is_lowered(self) -> bool:
        return self.max_tokens < self.request.max_tokens

    @property
    def request_as_sent(self) -> Request:
        return replace(self.request, max_tokens=self.max_tokens) if self.is_lowered else self.request

    def cut_off(self) -> Exception:
        """What to raise for a reply that reached a lowered `max_tokens`. Such a reply is never scored."""
        if self.has_all_that_is_left:
            return self.budget.reached(
                "a reply needed more tokens than the rest pays for", "raise budget_usd and resume"
            )
        self.needs_whole_limit = True
        return Transient(f"the budget limited the reply to {self.max_tokens} tokens, and it needed more", 0, free=True)

    def send(self) -> None:
        """From now until `release`, a kill leaves an estimate of the attempt."""
        if in_flight := self.account.meter.in_flight:
            in_flight.begin(id(self), self._line_if_killed)

    def release(self) -> None:
        if in_flight := self.account.meter.in_flight:
            in_flight.end(id(self))
        if self._reserved is not None:
            reserved, self._reserved = self._reserved, None
            self.budget.release(reserved)

    def add_reply(self, message: Json) -> None:
        if not message.get("usage"):
            self.usage = self._usd = self._saved_usd = None
            self._assumed_usd = self._reserved or 0.0  # the server does not say, so the budget assumes the worst
            self.account.charge(self._assumed_usd)
        elif self.tariff and self.request.endpoint.provider == "claude" and _is_free_refusal(message):
            self.usage = _counts(message["usage"])
        else:
            self.add_usage(message["usage"])
        if self.usage:
            self.sizes.learn_reply(self.usage)
            if self.is_relayed or self.budget.limit is not None:
                self.sizes.learn_prompt(self.request, self.usage)

    def add_usage(self, details: Json) -> None:
        self.usage = _counts(details)
        self._billed_prompt = _prompt_tokens(self.usage)
        if self.tariff:
            self._usd, self._saved_usd = self.tariff.bill(self.usage, details, batch=self.batch)
            self.account.charge(self._usd)
        else:
            self._usd = self._saved_usd = None

    def guess(self) -> Json:
        """The usage of an attempt that is left before its reply. The server may go on, and bill it."""
        guess = guess_usage(self.request)
        written = self.sizes.usual_reply(self.request) if self.sizes.replies else guess.output_tokens
        return {"input_tokens": guess.input_tokens, "output_tokens": min(written, self.max_tokens)}

    def _line_if_killed(self) -> Call:
        usage = _counts(details := self.guess())
        line = self.account.line(self.payer, self.tariff.bill(usage, details, batch=False)[0] if self.tariff else None)
        line.model, line.usage, line.request = self.request.model, usage, self.request_hash
        line.relayed, line.error = self.is_relayed, KILLED
        return line

    def book(self, reply: Json | None = None, error: str | None = None) -> None:
        """Writes the attempt to the account. Only a usable `reply` is given, since a later try may replay it."""
        line = self.end_attempt(error)
        if reply:
            line.latency_s = self.latency_s
            line.reply = {key: reply[key] for key in _REPLAYED if reply.get(key) is not None}
        self.account.book(line)

    def end_attempt(self, error: str | None) -> Call:
        """The line for the account."""
        line = self.account.line(self.payer, self._usd)
        line.model, line.usage, line.request, line.error = self.request.model, self.usage, self.request_hash, error
        line.cache_saving_usd, line.assumed_usd = self._saved_usd or None, self._assumed_usd
        self.cost_usd, self.saving_usd = total([self.cost_usd, self._usd]), total([self.saving_usd, self._saved_usd])
        self._usd = self._saved_usd = self._assumed_usd = 0.0
        self.usage = None
        return line

    @property
    def has_unbooked_attempt(self) -> bool:
        return self._usd != 0 or self.usage is not None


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
