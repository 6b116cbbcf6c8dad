"""JSON and event streams, as bytes. The SDKs' typed events cost more CPU than all the rest of a call."""

import json
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from evalrunner.llm.retry import Transient
from evalrunner.records import Json
from evalrunner.store import SECRETS


def to_json(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # half an emoji, which msgspec refuses
        return json.dumps(value, separators=(",", ":"), default=msgspec.to_builtins).encode()


def from_json(data: bytes) -> Json:
    try:
        try:
            value = msgspec.json.decode(data)
        except msgspec.DecodeError:  # half an emoji again
            value = json.loads(data)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        said = SECRETS.hide(data.decode(errors="backslashreplace"))[:200].strip()
        raise Transient(f"the reply is not a JSON object: {said!r}")
    return value


async def whole_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    """The lines that each chunk completes."""
    rest: list[bytes] = []
    async for chunk in chunks:
        whole, newline, tail = chunk.rpartition(b"\n")
        if newline:
            yield b"".join([*rest, whole]).split(b"\n")
            rest.clear()
        rest.append(tail)
    if any(rest):
        yield [b"".join(rest)]


def events_in(lines: list[bytes]) -> list[Json]:
    """The server-sent events among `lines`. Both protocols put each on one line, with its type inside."""
    found = (line[5:].strip() for line in lines if line.startswith(b"data:"))
    return [from_json(data) for data in found if data and data != b"[DONE]"]
