"""A trial's model calls on a timeline, as HTML. See transcript.py for the rules on escaping."""

from collections.abc import Callable, Iterator, Sequence

from evalrunner.records import TRUNCATED, Json, Step, Usage
from evalrunner.report.text import dollars, html, isolated, seconds
from evalrunner.wording import count

_COLOURS = 5  # beside the main conversation's


def tokens(usage: Usage) -> str:
    sent, cached = usage.prompt_tokens, usage.cache_read_input_tokens
    return f"{sent:,} tokens in{f' ({cached:,} cached)' if cached else ''} and {usage.output_tokens:,} out"


def _badges(step: Step) -> Iterator[str]:
    if step.replayed:
        yield "<b class='badge'>replayed</b>"
    if step.edits:
        yield "<b class='badge'>swapped</b>"
    if step.error:
        yield "<b class='badge bad'>failed</b>"
    elif step.stop_reason in TRUNCATED:
        yield "<b class='badge warn'>truncated</b>"


def _row(step: Step, span: float, label: str, chat: Callable[[Sequence[Json]], str]) -> str:
    name = " ".join(filter(None, (label, *_badges(step))))
    facts = [html(step.model or "unknown model")]
    facts += [tokens(step.usage)] if step.usage else []
    facts += [dollars(step.cost_usd)] if step.cost_usd or step.usage else []
    facts += [f"calls {isolated(', '.join(step.tools))}"] if step.tools else []
    place = f"margin-left:{step.start_s / span:.1%};width:{step.duration_s / span:.1%}"
    bar = f"<i title='Started at {html(seconds(step.start_s))}'><i style='{place}'></i></i>"
    head = f"<div>{name}</div>{bar}<time>{html(seconds(step.duration_s))}</time><small>{', '.join(facts)}</small>"
    notes = "\n".join(filter(None, (step.error, *step.edits)))
    more = (f"<div class='text code'>{html(notes)}</div>" if notes else "") + chat(step.messages)
    style = f"series-{step.thread and 1 + (step.thread - 1) % _COLOURS}{' aside' if step.thread else ''}"
    if more:
        return f"<details class='{style}'><summary class='step'>{head}</summary>{more}</details>"
    return f"<div class='step {style}'>{head}</div>"


def timeline(steps: Sequence[Step], latency_s: float | None, chat: Callable[[Sequence[Json]], str]) -> tuple[str, str]:
    """A title and a body. `chat` renders what a step said outside the main conversation."""
    span = max(latency_s or 0.0, *(step.start_s + step.duration_s for step in steps)) or 1.0
    acting = {step.thread for step in steps if step.tools}
    rows, agents = [], dict[int, str]()
    for step in steps:
        role = f"{'Sub-agent' if step.thread in acting else 'Side call'} {step.thread}" if step.thread else "Main"
        agent = f" {isolated(step.agent)}" if step.agent != agents.get(step.thread, "") else ""  # where it changes
        agents[step.thread] = step.agent
        rows.append(_row(step, span, f"<b>{role}</b>{agent}", chat))
    title = f"Steps ({count(len(steps), 'model call')} in {html(seconds(span))})"
    return title, f"<div class='timeline'>{''.join(rows)}</div>"
