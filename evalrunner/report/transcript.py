"""A trial as HTML: the one renderer of transcripts, for every page, with or without JavaScript.

It runs once a trial, so it is plain Python, which is several times faster than a template. Text from outside enters
only through `html`. Attributes take single quotes, which JSON does not have to escape.

The search in grid.js reads only a `.text` box, and a `p`, `span`, `code` or `blockquote` that has no attribute. So put
the text of cases and answers in those, with no markup but `bdi`, and the page's own words anywhere else.
"""

from markupsafe import Markup

from evalrunner.records import Case, Grade, Json, Transcript, Trial
from evalrunner.report.bidi import isolated, sentence
from evalrunner.report.conversation import Context, conversation, fold, titled, value_box
from evalrunner.report.text import dollars, html, percent, seconds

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
    return Markup(trial_html(expected_html(case), trial, transcript, Context(root), html(label), "open"))


def show_answer(case: Case, transcript: Transcript, root: str = "") -> Markup:
    """What the app did, with nothing that tells the verdict or the model."""
    return Markup(_answer(transcript, expected_html(case)) + _what_happened(transcript, Context(root)))


def show_value(value: object) -> Markup:
    """Text or data, in a box."""
    return Markup(value_box(value))


def expected_html(case: Case) -> str:
    return "" if case.expected is None else titled("Expected", value_box(case.expected))


def trial_html(
    expected: str, trial: Trial | None, transcript: Transcript | None, context: Context, label: str, attributes: str
) -> str:
    """`expected`, `label` and `attributes` are HTML already."""
    outcome = outcome_of(trial)
    head = f"{_MARKS[outcome]} {OUTCOMES[outcome][1]}{_partial(trial.score if trial else None)} <small>{label}</small>"
    error = trial.error if trial else transcript and transcript.error
    body = f"<div class='text code problem {tone_of(outcome)}'>{sentence(error)}</div>" if error else ""
    if transcript and (transcript.output is not None or not error):
        body += _answer(transcript, expected)
    else:
        body += expected
    if trial and trial.grades:
        body += f"<ul class='grades'>{''.join(map(_grade, trial.grades))}</ul>"
        if trial.second_grades:
            body += _second_opinion(trial)
    if transcript:
        body += _facts(transcript) + _what_happened(transcript, context)
        if transcript.log:
            body += fold("Log", value_box(transcript.log, "code"), is_open=bool(error))
    return f"<details class='trial' {attributes}><summary>{head}</summary>{body}</details>"


def _answer(transcript: Transcript, expected: str) -> str:
    return f"<div class='pair'>{titled('Answer', value_box(transcript.output))}{expected}</div>"


def _partial(score: float | None) -> str:
    return f", {percent(score)}" if score and score < 1 else ""


def _grade(grade: Grade) -> str:
    outcome = "errored" if grade.score is None else "pass" if grade.passed else "fail"
    weight = "" if grade.weight == 1 else f" <small>weight {grade.weight:g}</small>"
    detail = _detail(grade.detail) if grade.detail else ""
    name = f"<b>{isolated(grade.grader)}{_partial(grade.score)}</b>{weight}"
    return f"<li>{_MARKS[outcome]}<div>{name} <span>{sentence(grade.error or grade.reason)}</span>{detail}</div></li>"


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
    if usage := transcript.usage:
        cached = usage.cache_read_input_tokens
        sent = usage.input_tokens + usage.cache_creation_input_tokens + cached
        facts.append(f"{sent:,} tokens in{f' ({cached:,} cached)' if cached else ''} and {usage.output_tokens:,} out")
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


def _what_happened(transcript: Transcript, context: Context) -> str:
    parts = ""
    if messages := transcript.messages:
        chat = conversation(messages, context)
        adds_much = len(messages) > 3 or "class='attachment'" in chat  # one question and its answer are on show already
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
