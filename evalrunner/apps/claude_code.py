"""Reads what `claude -p --output-format stream-json --verbose` prints."""

import json
from collections.abc import Iterator
from contextlib import suppress

from evalrunner.apps.replies import parse_reply
from evalrunner.records import Json, Reply


def parse_claude_code(stdout: str) -> Reply | None:
    """None if the stream never reached its result."""
    messages: list[Json] = []
    model = result = None
    for event in _events(stdout):
        match event:
            case {"type": "system", "subtype": "init", "model": str(name)}:
                model = name
            case {"type": "assistant" | "user" as role, "message": {"content": list(blocks)}}:
                if messages and messages[-1]["role"] == role:  # each block of a turn is an event of its own
                    messages[-1]["content"] += blocks
                elif messages or role == "assistant":
                    messages.append({"role": role, "content": blocks})
            case {"type": "result"}:
                result = event
    if result is None:
        return None
    out_of_turns = result.get("subtype") == "error_max_turns"
    failed = not out_of_turns and (result.get("is_error") or result.get("subtype") != "success")
    cause = result.get("result") or result.get("errors") or result.get("subtype")
    return parse_reply(
        {
            "output": result.get("structured_output", result.get("result")),
            "messages": messages,
            "usage": result.get("usage"),
            "cost_usd": result.get("total_cost_usd"),
            "model": model,
            "stop_reason": "max_turns" if out_of_turns else result.get("stop_reason"),
            "error": f"Claude Code failed: {cause}" if failed else None,
        }
    )


def _events(stdout: str) -> Iterator[Json]:
    for line in stdout.split("\n"):
        with suppress(ValueError, RecursionError):  # hooks and wrappers print lines of their own
            parsed = json.loads(line)
            yield from parsed if isinstance(parsed, list) else [parsed]
