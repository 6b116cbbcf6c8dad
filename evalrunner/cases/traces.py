"""One row for each OpenTelemetry trace: what was asked, what was answered, and the conversation between."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from evalrunner.cases.blocks import first
from evalrunner.cases.json_text import json_in
from evalrunner.cases.messages import conversation_in, message_text, to_anthropic, tool_calls, user_turns
from evalrunner.cases.rows import LeftOut, Row
from evalrunner.cases.spans import Span, spans_in
from evalrunner.errors import Problem
from evalrunner.records import Json, as_text
from evalrunner.wording import count

TRACE_COLUMNS = ("id", "input", "output", "messages", "error", "model", "session", "attributes")
_FINISHED = ("", "stop", "end_turn", "stop_sequence", "completed")
_OTHER_SIGNALS = frozenset({"resourceLogs", "resourceMetrics"})  # a collector may write them to the same file
_RECORD_CONTENT = (
    "have the instrumentation put messages on spans, as with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="
    "span_only; docs/reference/traces.md has each library's setting"
)


def _ancestors(span: Span, spans: dict[str, Span]) -> list[str]:
    line = [span.id]
    while (span := spans.get(span.parent or "", span)).id not in line:
        line.append(span.id)
    return line[:0:-1]


def _around(calls: Sequence[Span], spans: dict[str, Span]) -> list[Span]:
    """The spans that hold every model call, outermost first. Only their input and output are the whole request's."""
    if not calls:
        return [span for span in spans.values() if not span.parent and not span.is_step][:1]
    lines = [_ancestors(call, spans) for call in calls]
    return [spans[name] for name in lines[0] if all(name in line for line in lines)]


def _question(messages: list[Json]) -> Any:
    """What the user said; or, if there was more than that one text, the conversation up to it."""
    if not (turns := user_turns(messages)):
        return None
    said = [message for message in messages[: turns[-1] + 1] if message["role"] != "system"]
    return said[0]["content"] if len(said) == 1 and isinstance(said[0]["content"], str) else said


def _messages_in(value: Any) -> list[Json] | None:
    return to_anthropic(messages) if (messages := conversation_in(value)) else None


def _stated_input(span: Span) -> Any:
    messages = span.asked or _messages_in(span.input)
    return (messages and _question(messages)) or json_in(span.input)


def _stated_output(span: Span) -> Any:
    messages = span.answered or _messages_in(span.output)
    return message_text(messages[-1]) if messages and messages[-1]["role"] == "assistant" else span.output


def _conversation(calls: Sequence[Span]) -> list[Json]:
    """That of the last call. One that goes on from a stored response has only the tools' results of its own."""
    messages: list[Json] = []
    for call in reversed(calls):
        messages = [*call.asked, *call.answered, *(one for one in messages if one["role"] != "system")]
        if user_turns(messages):
            break
    return messages


def _results_in(messages: Iterable[Json]) -> dict[str, Json]:
    blocks = (block for message in messages if isinstance(message["content"], list) for block in message["content"])
    return {as_text(block.get("tool_use_id")): block for block in blocks if block["type"] == "tool_result"}


def _other_tool_uses(messages: list[Json], calls: Sequence[Span], spans: Iterable[Span]) -> Iterator[Json]:
    """Turns for the tools that a sub-agent or the app's own code called, which a grader must see too."""
    turns = user_turns(messages)
    shown = {made["id"]: made for made in tool_calls(messages[turns[0] :] if turns else messages)}
    uses = {made["id"]: made for call in calls for made in tool_calls(call.answered)}
    results = _results_in(message for call in calls for message in call.asked) if uses.keys() - shown.keys() else {}
    ran = [use for span in spans if (use := span.tool_use)]
    without_span = Counter(uses[id]["name"] for id in uses.keys() - {made["id"] for made, _ in ran})
    for made, outcome in ran:
        if made["id"] not in uses and without_span[made["name"]]:  # a span need not say which call it carried out
            without_span[made["name"]] -= 1
        else:
            uses.setdefault(made["id"], made)
            results.setdefault(made["id"], outcome)
    for id in (id for id in uses if id not in shown):
        yield {"role": "assistant", "content": [uses[id]]}
        if id in results:
            yield {"role": "user", "content": [results[id]]}


def _answer(call: Span) -> Any:
    """Its text. One that is cut off, refused or a tool call stays a message, so that `recorded` can tell."""
    replies = [message for message in call.answered if message["role"] == "assistant"]
    if call.finish_reason.lower() in _FINISHED and not tool_calls(replies):
        return message_text(replies[-1]) if replies else None
    reply = replies[-1] if replies else {"role": "assistant", "content": ""}
    return reply | {"stop_reason": call.finish_reason or "tool_use"}


def _row(spans: dict[str, Span], calls: list[Span]) -> Json | None:
    """None if the trace does not record what was asked."""
    around = _around(calls, spans)
    asked = [*map(_stated_input, around), *(_question(call.asked) for call in calls[:1])]
    if (question := next(filter(None, asked), None)) is None:
        return None
    output = next((said for span in around if (said := _stated_output(span)) is not None), None)
    # A guardrail or a title may be asked for after the answer.
    final = next((n for n in reversed(range(len(calls))) if output and _answer(calls[n]) == output), len(calls) - 1)
    messages = _conversation(calls[: final + 1] if any(call.asked for call in calls) else around[-1:])
    if not user_turns(messages):
        messages = _messages_in(question) or [{"role": "user", "content": as_text(question)}]
    if calls and (output is None or output == "".join(map(message_text, calls[final].answered))):
        output = _answer(calls[final])
    error = around[0].error if around else None
    if output is None and not error:
        error = next((span.error for span in [*calls[-1:], *around] if span.error), "the trace records no answer")
    answer_at = len(messages) - (messages[-1]["role"] == "assistant")
    messages[answer_at:answer_at] = _other_tool_uses(messages, calls, spans.values())
    outer = [*around, *calls[:1]]
    return {
        "id": outer[0].trace,
        "input": question,
        "output": None if error else output,
        "messages": messages,
        "error": error,
        "model": calls[final].model if calls else None,
        "session": next(
            filter(None, (first(s.attributes, "session.id", "gen_ai.conversation.id") for s in outer)), None
        ),
        "attributes": {key: value for span in reversed(outer) for key, value in span.own_attributes.items()},
    }


def trace_rows(batches: Iterable[Row | Problem]) -> Iterator[Row | Problem]:
    """A trace's place is the line of the first of its spans."""
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    for batch in batches:
        if isinstance(batch, Problem):
            yield batch
        elif "resourceSpans" in batch.values or _OTHER_SIGNALS.isdisjoint(batch.values):
            try:
                for span in spans_in(batch.values, batch.place):
                    traces[span.trace].setdefault(span.id, span)  # an exporter may send a batch twice
            except msgspec.ValidationError as error:
                fix = "export OTLP JSON, as the collector's file exporter does"
                yield Problem(batch.place, f"these are not OTLP spans: {error}", fix)
    without_content, has_rows = [], False
    for spans in traces.values():
        calls = sorted((span for span in spans.values() if span.is_model_call), key=lambda span: span.end)
        place = next(iter(spans.values())).place
        if values := _row(spans, calls):
            has_rows = True
            yield Row(place, values)
        elif calls:
            without_content.append(place)
    if without_content:
        cause = f"{count(len(without_content), 'trace')} called a model without recording what it was asked"
        yield (LeftOut if has_rows else Problem)(without_content[0], cause + ": left out" * has_rows, _RECORD_CONTENT)
    elif traces and not has_rows:
        cause = f"none of the {count(len(traces), 'trace')} has a model call"
        yield Problem(place, cause, "trace the app with GenAI or OpenInference spans; see docs/reference/traces.md")
