"""Prompt caching: mark what requests share, and send one of them ahead so that the rest find it cached."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from evalrunner.llm.calls import FEWEST_BYTES_A_TOKEN, Request
from evalrunner.llm.connection import to_json
from evalrunner.llm.models import cache_minimum
from evalrunner.records import Json

LIFETIME_S = 300.0
LONGEST_HEAD_START_S = 20.0  # a leader that hangs must not hold up the rest
MOST_UNSHARED = 4  # prefixes that are marked before a second request has shown them to be shared
_FOR_AN_HOUR = {"type": "ephemeral", "ttl": "1h"}


@dataclass(eq=False, slots=True)
class Prefix:
    used_at: float
    shared: bool = False
    cached: bool = False
    leader: asyncio.Event | None = None  # set when the request that went ahead has begun or failed


@dataclass(slots=True)
class Lead:
    """The prefixes that one request writes to the cache while other requests wait."""

    prefixes: list[Prefix] = field(default_factory=list)

    async def take_or_follow(self, prefixes: Sequence[Prefix]) -> None:
        for prefix in prefixes:
            while prefix.leader and not prefix.cached:
                with suppress(TimeoutError):
                    await asyncio.wait_for(prefix.leader.wait(), LONGEST_HEAD_START_S)
                    continue
                prefix.cached = True
            if not prefix.cached:
                prefix.leader = asyncio.Event()
                self.prefixes.append(prefix)

    def end(self, *, cached: bool) -> None:
        while self.prefixes:
            prefix = self.prefixes.pop()
            if prefix.leader:
                prefix.leader.set()
            prefix.leader, prefix.cached = None, cached or prefix.cached


class PromptCache:
    """The prefixes recently sent to one model. A cache write costs extra, so only prefixes that repeat are marked."""

    def __init__(self, model: str) -> None:
        self._fewest_bytes = cache_minimum(model) * FEWEST_BYTES_A_TOKEN
        self._prefixes: OrderedDict[int, Prefix] = OrderedDict()  # least recently used first
        self._unshared = 0

    def mark(self, body: Json, request: Request, *, batch: bool) -> list[Prefix]:
        """Puts markers in `body`, leaving the request's own data as it is. Returns the marked prefixes."""
        if request.cache == "opening":
            first, *later = body["messages"]
            content = [*_with_marker(first["content"][:1], _FOR_AN_HOUR), *first["content"][1:]]
            body["messages"] = [first | {"content": content}, *later]
            return []  # such requests are sent one at a time, so none waits for another
        growing = request.cache == "growing"
        parts = {
            "tools": to_json(request.tools) if request.tools else b"",
            "system": to_json(request.system) if request.system else b"",
            "messages": to_json(request.messages if growing else request.messages[:-1]),
        }
        if request.cache == "none" or sum(map(len, parts.values())) < self._fewest_bytes:
            return []
        if b'"cache_control":' in parts["tools"] + to_json([request.params, request.messages]):
            return []  # the user has placed their own

        marker = _FOR_AN_HOUR if batch else {"type": "ephemeral"}
        marked = []
        for part, key in self._cacheable(parts, body):
            if part == "messages" and growing:
                _mark_message(body, -1, marker)
            elif prefix := self._worth_writing(key):
                marked.append(prefix)
                if part == "messages":
                    _mark_message(body, -2, marker)
                else:
                    body[part] = _with_marker(body[part], marker)
        return marked

    def _cacheable(self, parts: dict[str, bytes], body: Json) -> Iterator[tuple[str, int]]:
        """Each part that ends a prefix long enough to cache, with a key for that prefix."""
        key, size = hash(to_json([body.get(name) for name in ("output_config", "thinking", "tool_choice")])), 0
        for part, content in parts.items():
            key, size = hash((key, content)), size + len(content)
            if content not in (b"", b"[]") and size >= self._fewest_bytes:
                yield part, key

    def _worth_writing(self, key: int) -> Prefix | None:
        now = monotonic()
        while self._prefixes and now - next(iter(self._prefixes.values())).used_at > LIFETIME_S:
            self._unshared -= not self._prefixes.popitem(last=False)[1].shared
        if prefix := self._prefixes.get(key):
            self._unshared -= not prefix.shared
            prefix.shared, prefix.used_at = True, now
            self._prefixes.move_to_end(key)
            return prefix
        prefix = self._prefixes[key] = Prefix(now)
        self._unshared += 1
        return prefix if self._unshared <= MOST_UNSHARED else None


def _mark_message(body: Json, index: int, marker: Json) -> None:
    messages = body["messages"] = list(body["messages"])
    messages[index] = messages[index] | {"content": _with_marker(messages[index]["content"], marker)}


def _with_marker(content: str | Sequence[Json], marker: Json) -> str | Sequence[Json]:
    blocks: Sequence[Json] = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not content or blocks[-1].get("type") in ("thinking", "redacted_thinking"):  # these cannot carry one
        return content
    return [*blocks[:-1], blocks[-1] | {"cache_control": marker}]
