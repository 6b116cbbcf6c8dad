"""A trial, its messages and its model calls as HTML: the one renderer of transcripts, for every page.

Messages may come from a user's app or logs, so no shape is assumed.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from markupsafe import Markup

from evalrunner.records import TRUNCATED, Case, Grade, Json, Step, Transcript, Trial, Usage
from evalrunner.report.text import clip, dollars, html, isolated, percent, seconds, sentence
from evalrunner.store import encode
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


LONG = 400  # characters, from which a tool's result is folded and a system prompt is stored once

_SCREENFUL = 3000  # characters
_MANY_STEPS = 20
_STORED = re.compile(r"attachments/\w[\w.-]*")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ROLES = {"user": "User", "assistant": "Assistant", "system": "System"}


@dataclass(frozen=True, slots=True)
class RenderContext:
    root: str = ""  # from the page to the run's folder: empty, or ending in a slash
    shared: dict[str, int] | None = None  # if given, collects long prompts and answers, for grid.js to fill in


def value_box(value: Any, style: str = "") -> str:
    if not isinstance(value, str) and value is not None:
        value, style = _pretty(value), "code"
    if not value:
        return "<div class='text empty'>empty</div>"
    return f"<div class='text {style}'>{html(value)}</div>" if style else f"<div class='text'>{html(value)}</div>"


def fold(summary: str, body: str, *, is_open: bool = False, style: str = "fold") -> str:
    """`summary` and `body` are HTML already."""
    return f"<details class='{style}'{' open' if is_open else ''}><summary>{summary}</summary>{body}</details>"


def titled(title: str, body: str) -> str:
    """Both are HTML already. A body that would fill the screen can be folded away."""
    if len(body) > _SCREENFUL:
        return fold(title, body, is_open=True, style="fold titled")
    return f"<div class='titled'><h4>{title}</h4>{body}</div>"


def conversation(messages: Sequence[Json], context: RenderContext) -> str:
    results = _results_by_call(messages)
    return f"<div class='chat'>{''.join([_turn(message, results, context) for message in messages])}</div>"


def attached_file(address: str, media_type: str) -> str:
    image = f"<img src='{html(address)}' alt='Attached image' loading='lazy'>"
    shown = image if media_type in _IMAGE_TYPES else "Open the attached PDF"
    return f"<a class='attachment' href='{html(address)}' target='_blank'>{shown}</a>"


def stored_files(messages: Sequence[Json]) -> list[tuple[str, str]]:
    """The path in the run's folder, and the media type, of each attachment."""
    found = []
    for message in messages:
        content = message.get("content")
        for block in content if isinstance(content, list) else ():
            match block:
                case {"source": {"type": "stored", "path": str(path), "media_type": kind}} if _STORED.fullmatch(path):
                    found.append((path, str(kind)))
    return found


def _pretty(value: Any) -> str:
    line = msgspec.json.format(encode(value), indent=0)
    return (line if len(line) <= 72 else msgspec.json.format(line, indent=2)).decode()


def _results_by_call(messages: Sequence[Json]) -> dict[int, Json | None]:
    """By the identity of the block, since logs reuse ids: a call maps to its result, and that result to None."""
    waiting: dict[str, Json] = {}
    results: dict[int, Json | None] = {}
    for message in messages:
        content = message.get("content")
        for block in content if isinstance(content, list) else ():
            match block:
                case {"type": "tool_use", "id": str(call_id)}:
                    waiting[call_id] = block
                case {"type": "tool_result", "tool_use_id": str(call_id)} if call_id in waiting:
                    results |= {id(waiting.pop(call_id)): block, id(block): None}
    return results


def _turn(message: Json, results: dict[int, Json | None], context: RenderContext) -> str:
    role, content = str(message.get("role")), message.get("content")
    if role == "system":
        return fold("System prompt", _system_prompt(content, context), style="fold system")
    body = _content(content, results, context)
    if not body:  # it held only tool results, which are shown with their calls
        return ""
    if "agent" in message:
        return f"<div class='turn aside'><h4>Sub-agent <small>{html(str(message['agent']))}</small></h4>{body}</div>"
    return f"<div class='turn{' user' if role == 'user' else ''}'><h4>{_ROLES.get(role) or html(role)}</h4>{body}</div>"


def _system_prompt(content: Any, context: RenderContext) -> str:
    if context.shared is not None and isinstance(content, str) and len(content) > LONG:
        number = context.shared.setdefault(content, len(context.shared))
        return f"<div class='text' data-shared='{number}' data-prompt></div>"
    return _content(content, {}, context)


def _content(content: Any, results: dict[int, Json | None], context: RenderContext) -> str:
    if isinstance(content, list) and content:
        return "".join([_block(block, results, context) for block in content])
    return _text_box(content or None, context)


def _text_box(text: Any, context: RenderContext) -> str:
    """The last message is usually the answer again. A long one is not stored twice."""
    if context.shared and isinstance(text, str) and text in context.shared:
        return f"<div class='text' data-shared='{context.shared[text]}'></div>"
    return value_box(text)


def _block(block: Any, results: dict[int, Json | None], context: RenderContext) -> str:
    match block.get("type") if isinstance(block, dict) else None:
        case "text":
            return _text_box(block.get("text"), context)
        case "thinking" | "redacted_thinking":
            return fold("Thinking", value_box(block.get("thinking") or "The API did not return its text."))
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            result = results.get(id(block))
            call = f"<h4>Calls <code>{html(str(block.get('name')))}</code></h4>{value_box(block.get('input'), 'code')}"
            return f"<div class='call'>{call}{_result(result, context) if result else ''}</div>"
        case "tool_result":
            return "" if id(block) in results else _result(block, context)
        case "image" | "document":
            return _attachment(block.get("source"), context)
        case str(kind):
            return fold(html(kind), value_box(block))
    return value_box(block)


def _result(block: Json, context: RenderContext) -> str:
    content, context = block.get("content"), RenderContext(context.root)  # its full length decides how it folds
    body = value_box(content, "code") if isinstance(content, str) else _content(content, {}, context)
    title = "<b class='mark bad'>✗</b> Error" if block.get("is_error") else "Result"
    if len(body) <= LONG:
        return fold(title, body, is_open=True)
    return fold(f"{title} <small>{html(clip(content, 90))}</small>" if isinstance(content, str) else title, body)


def _attachment(source: Any, context: RenderContext) -> str:
    match source:
        case {"type": "stored", "path": str(path), "media_type": media_type} if _STORED.fullmatch(path):
            return attached_file(context.root + path, str(media_type))
        case {"type": "base64", "media_type": media_type, "data": str(data)} if media_type in _IMAGE_TYPES:
            return f"<p class='attachment'><img src='data:{media_type};base64,{html(data)}' alt='Attached image'></p>"
        case {"type": "base64", "media_type": "application/pdf", "data": str(data)}:
            address = f"data:application/pdf;base64,{html(data)}"  # a browser will save this, but not open it
            return f"<a class='attachment' href='{address}' download='attachment.pdf'>Save the attached PDF</a>"
        case {"type": "text", "data": text}:
            return fold("Attached text", value_box(text))
        case {"url": url}:
            return value_box(f"Attachment, not loaded: {url}")
    return value_box("An attachment that cannot be shown")


# It runs once a trial, so it is plain Python, which is several times faster than a template. Text from outside enters
# only through `html`. Attributes take single quotes, which JSON does not have to escape.
# The search in grid.js reads only a `.text` box, and a `p`, `span`, `code` or `blockquote` that has no attribute. So
# put the text of cases and answers in those, with no markup but `bdi`, and the page's own words anywhere else.

# Each outcome's sign and words. The sign is there so that colour is never the only signal.
# Signs are references, which keeps most of a report ASCII: half the memory, and quicker to encode.
OUTCOMES = {
    "pass": ("&#10003;", "Passed"),
    "fail": ("&#10007;", "Failed"),
    "crashed": ("!!", "Crashed"),
    "truncated": ("!", "Truncated"),
    "errored": ("!", "Errored"),
    "grader_errored": ("!", "Grader errored"),
    "unfinished": ("?", "Not run"),
}
_TONES = {"pass": "good", "fail": "bad", "crashed": "bad"}
_USUAL_STOPS = ("end_turn", "stop")
_MARKS = {name: f"<b class='mark {_TONES.get(name, 'warn')}'>{sign}</b>" for name, (sign, _) in OUTCOMES.items()}


def outcome_of(trial: Trial | None) -> str:
    if trial is None:
        return "unfinished"
    if trial.status != "graded":
        return trial.status
    return "pass" if trial.passed else "crashed" if trial.crashed else "fail"


def tone_of(outcome: str) -> str:
    return _TONES.get(outcome, "warn")


def show_trial(
    case: Case, trial: Trial | None, transcript: Transcript | None, label: str = "", root: str = ""
) -> Markup:
    """For templates. `root` leads from the page to the run's folder, where its attachments are."""
    return Markup(trial_html(expected_html(case), trial, transcript, RenderContext(root), html(label), "open"))


def show_answer(case: Case, transcript: Transcript, root: str = "") -> Markup:
    """What the app did, with nothing that tells the verdict or the model."""
    context = RenderContext(root)
    return Markup(_answer(transcript.output, expected_html(case), context) + _what_happened(transcript, context))


def show_value(value: object) -> Markup:
    """Text or data, in a box."""
    return Markup(value_box(value))


def expected_html(case: Case) -> str:
    return "" if case.expected is None else titled("Expected", value_box(case.expected))


def trial_html(
    expected: str,
    trial: Trial | None,
    transcript: Transcript | None,
    context: RenderContext,
    label: str,
    attributes: str,
) -> str:
    """`expected`, `label` and `attributes` are HTML already."""
    outcome = outcome_of(trial)
    head = f"{_MARKS[outcome]} {OUTCOMES[outcome][1]}{_partial(trial.score if trial else None)} <small>{label}</small>"
    error = trial.error if trial else transcript and transcript.error
    body = f"<div class='text code problem {tone_of(outcome)}'>{sentence(error)}</div>" if error else ""
    if transcript and (transcript.output is not None or not error):
        body += _answer(transcript.output, expected, context)
    else:
        body += expected
    if trial and trial.grades:
        body += f"<ul class='grades'>{''.join(map(_grade, trial.grades))}</ul>"
        if trial.second_grades:
            body += _second_opinion(trial)
    if transcript:
        body += _facts(transcript) + _steps(transcript, context) + _what_happened(transcript, context)
        if transcript.log:
            body += fold("What the app printed", value_box(transcript.log, "code"), is_open=bool(error))
    return f"<details class='trial' {attributes}><summary>{head}</summary>{body}</details>"


def _answer(output: Any, expected: str, context: RenderContext) -> str:
    if context.shared is not None and isinstance(output, str) and len(output) > _SCREENFUL:
        context.shared.setdefault(output, len(context.shared))
        answer = fold("Answer", _text_box(output, context), is_open=True, style="fold titled")
    else:
        answer = titled("Answer", value_box(output))
    return f"<div class='pair'>{answer}{expected}</div>"


def _partial(score: float | None) -> str:
    return f", {percent(score)}" if score and score < 1 else ""


def _grade(grade: Grade) -> str:
    mark = _MARKS["errored" if grade.error is not None else "pass" if grade.passed else "fail"]
    weight = "" if grade.weight == 1 else f" <small>weight {grade.weight:g}</small>"
    if grade.error is None and not grade.counts:
        role = "does not apply" if grade.score is None else f"only measured: {percent(grade.score)}"
        mark, weight = "<b class='mark'>&ndash;</b>", f" <small>{role}</small>"
    detail = _detail(grade.detail) if grade.detail else ""
    if grade.metrics:
        parts = ", ".join(f"{isolated(part)} {value:.4g}" for part, value in grade.metrics.items())
        detail = f"<br><small>{parts}</small>{detail}"
    name = f"<b>{isolated(grade.grader)}{_partial(grade.score) * grade.counts}</b>{weight}"
    return f"<li>{mark}<div>{name} <span>{sentence(grade.error or grade.reason)}</span>{detail}</div></li>"


def _detail(detail: Json) -> str:
    """A Python grader may put anything here, so the built-in graders' shapes are matched, never assumed."""
    match detail:
        case _ if detail.keys() <= {"expected", "predicted", "near_miss"}:  # the reason has said it
            return ""
        case {"claims": list(claims)} if all(isinstance(claim, dict) for claim in claims):
            return f"<ul class='grades'>{''.join(map(_claim, claims))}</ul>"
        case {"votes": list(votes), "baseline": baseline} if all(isinstance(vote, dict) for vote in votes):
            return "".join(map(_vote, votes)) + fold("Baseline's answer", value_box(baseline))
        case {"raw": raw} if len(detail) == 1:
            return fold("Grader's reply", value_box(raw)) if raw else ""
    return fold("Detail", value_box(detail))


def _claim(claim: Json) -> str:
    required = " <small>required</small>" if claim.get("required") else ""
    evidence = f"<blockquote>{sentence(str(claim['evidence']))}</blockquote>" if claim.get("evidence") else ""
    mark = _MARKS["pass" if claim.get("holds") else "fail"]
    return (
        f"<li>{mark}<div><span class='claim'>{sentence(str(claim.get('claim')))}</span>{required}{evidence}</div></li>"
    )


def _vote(vote: Json) -> str:
    order = "first" if vote.get("candidate_first") else "second"
    verdict = f"With this answer shown {order}, the judge chose: {vote.get('choice')}"
    return f"<p class='vote'>{html(verdict)}</p><blockquote>{sentence(str(vote.get('evidence', '')))}</blockquote>"


def _second_opinion(trial: Trial) -> str:
    first = {grade.grader: grade.score for grade in trial.grades}
    changed = [grade for grade in trial.second_grades if grade.score != first.get(grade.grader)]
    if not changed:
        return ""
    return fold("Graded again, with a different result", f"<ul class='grades'>{''.join(map(_grade, changed))}</ul>")


def _facts(transcript: Transcript) -> str:
    facts = [html(transcript.model)] if transcript.model else []
    if transcript.latency_s is not None:
        facts.append(html(seconds(transcript.latency_s)))
    if transcript.usage:
        facts.append(tokens(transcript.usage))
    if transcript.cost_usd:
        facts.append(dollars(transcript.cost_usd))
    if transcript.attempts > 1:
        facts.append(f"{transcript.attempts} attempts")
    if transcript.stop_reason:
        category = f" ({transcript.refusal_category})" if transcript.refusal_category else ""
        reason = html(transcript.stop_reason + category)
        facts.append(f"stop reason {reason if reason in _USUAL_STOPS else f'<span>{reason}</span>'}")
    if transcript.reused:
        facts.append("reused from an earlier run")
    return f"<p class='facts'>{', '.join(facts)}</p>" if facts else ""


def _steps(transcript: Transcript, context: RenderContext) -> str:
    steps = transcript.steps
    if not steps or (len(steps) == 1 and not (steps[0].replayed or steps[0].edits or steps[0].agent)):
        return ""  # the facts say it all
    title, body = timeline(steps, transcript.latency_s, lambda said: conversation(said, context) if said else "")
    return fold(title, body, is_open=len(steps) <= _MANY_STEPS)


def _what_happened(transcript: Transcript, context: RenderContext) -> str:
    parts = ""
    if messages := transcript.messages:
        chat = conversation(messages, context)
        adds_much = len(messages) > 3 or "class='attachment'" in chat  # one question and its answer are shown already
        parts += fold("Conversation", chat, is_open=adds_much)
    if transcript.state is not None:
        parts += fold("State at the end", value_box(transcript.state))
    if transcript.changes:
        files = "".join(
            fold(f"<code>{html(path)}</code>", _change(change), style="fold file")
            for path, change in transcript.changes.items()
        )
        parts += fold(f"Files changed ({len(transcript.changes)})", files)
    if transcript.events:
        parts += fold(f"Harness events ({len(transcript.events)})", value_box("\n".join(transcript.events), "code"))
    return parts


def _change(change: Json | None) -> str:
    match change:
        case {"text": text}:
            return value_box(text, "code")
        case {"link": target}:
            return value_box(f"A link to {target}")
    return value_box("Deleted" if change is None else "A binary file")
