"""Reads what `claude -p --output-format stream-json --verbose` prints."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict

from evalrunner.apps.replies import parse_reply
from evalrunner.cases.blocks import unread
from evalrunner.errors import FatalError
from evalrunner.llm.failures import failure_of
from evalrunner.records import Json, Reply, Usage

# Without it, the calls of a subagent that another one started are not printed.
CLAUDE_CODE_ENV = {"CLAUDE_CODE_FORWARD_SUBAGENT_TEXT": "1"}


def _events(stdout: str) -> Iterator[Json]:
    for line in stdout.split("\n"):
        with suppress(ValueError, RecursionError):  # hooks and wrappers print lines of their own
            parsed = json.loads(line)
            yield from (
                event for event in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(event, dict)
            )


def _results(stdout: str) -> list[Json]:
    """There are several if a subagent in the background woke the main agent again."""
    return [event for event in _events(stdout) if event.get("type") == "result"]


def _usage(results: list[Json]) -> Json | None:
    """`modelUsage` covers the whole session, with its subagents. `usage` covers one turn of the main agent."""
    by_model = results[-1].get("modelUsage")
    parts = by_model.values() if by_model and isinstance(by_model, dict) else [each.get("usage") for each in results]
    counts = [usage for part in parts if (usage := parse_reply({"output": "", "usage": part}).usage)]
    return asdict(sum(counts, Usage())) if counts else None


def subagent_log(stdout: str) -> str:
    """All that subagents wrote. The conversation has only their tool calls."""
    lines = []
    for event in _events(stdout):
        match event:
            case {"type": "assistant", "parent_tool_use_id": str(parent), "message": {"content": blocks}}:
                lines.append(f"[subagent of {parent}] {json.dumps(blocks, ensure_ascii=False)}\n")
    return "".join(lines)


def denied_calls(stdout: str) -> list[tuple[str, str | None]]:
    """Each tool that Claude Code did not let its model use, and the file that the call named."""
    denied: list[tuple[str, str | None]] = []
    for denial in (denial for result in _results(stdout) for denial in result.get("permission_denials") or ()):
        match denial:
            case {"tool_name": str(tool), "tool_input": {"file_path": str(path)}}:
                denied.append((tool, path))
            case {"tool_name": str(tool)}:
                denied.append((tool, None))
    return list(dict.fromkeys(denied))


def _is_about_tools(block: object) -> bool:
    """A block of an unknown kind may be a call, so graders must see it."""
    return not (isinstance(block, dict) and block.get("type") in ("text", "thinking", "redacted_thinking"))


def _subagent_types(blocks: list[Json]) -> Iterator[tuple[str, str]]:
    """The id of each call that starts a subagent, and that subagent's type."""
    for block in blocks:
        match block:
            case {"id": str(call), "input": {"subagent_type": str(name)}}:
                yield call, name


def _unseen_subagents(stdout: str) -> list[Json]:
    """A message that keeps `tool_calls` from passing, if a subagent started another of which nothing was printed."""
    started, settled = set[str](), set[str]()
    for event in _events(stdout):
        match event:
            case {"parent_tool_use_id": str(parent), "message": {"content": list(blocks)}}:
                settled.add(parent)
                for block in blocks:
                    match block:
                        case {"name": "Agent" | "Task", "id": str(call)}:
                            started.add(call)
                        case {"tool_use_id": str(call), "is_error": True}:
                            settled.add(call)
    note = unread("a subagent's own subagent was not printed; run Claude Code with --forward-subagent-text")
    return [{"role": "user", "content": [note]}] if started - settled else []


def _conversation(stdout: str) -> list[Json]:
    """As with the relay, a subagent adds its tool calls and their results, and does not speak for the app."""
    messages: list[Json] = []
    types: dict[str, str] = {}
    for event in _events(stdout):
        match event:
            case {"type": "assistant" | "user" as role, "message": {"content": list(blocks)}}:
                speaker = {"role": role}
                types.update(_subagent_types(blocks))
                if parent := event.get("parent_tool_use_id"):
                    blocks = list(filter(_is_about_tools, blocks))
                    speaker |= {"agent": types.get(str(parent), "general-purpose")} if role == "assistant" else {}
                if messages and (messages[-1]["role"], messages[-1].get("agent")) == (role, speaker.get("agent")):
                    messages[-1]["content"] += blocks  # each block of a turn is an event of its own
                elif blocks and (messages or role == "assistant"):
                    messages.append(speaker | {"content": blocks})
    return messages


def parse_claude_code(stdout: str) -> Reply | None:
    """None if the stream never reached its result."""
    if not (results := _results(stdout)):
        return None
    models = (event.get("model") for event in _events(stdout) if event.get("subtype") == "init")
    result = results[-1]
    out_of_turns = result.get("subtype") == "error_max_turns"
    failed = not out_of_turns and (result.get("is_error") or result.get("subtype") != "success")
    cause = result.get("result") or result.get("errors") or result.get("subtype")
    if failed and type(stop := failure_of(cause, "Claude Code", result.get("api_error_status") or 400)) is FatalError:
        raise stop  # such as spent credit, which every trial would meet
    return parse_reply(
        {
            "output": result.get("structured_output", result.get("result")),
            "messages": _conversation(stdout) + _unseen_subagents(stdout),
            "usage": _usage(results),
            "cost_usd": result.get("total_cost_usd"),
            "model": next(models, None),
            "stop_reason": "max_turns" if out_of_turns else result.get("stop_reason"),
            "error": f"Claude Code failed: {cause}" if failed else None,
        }
    )
