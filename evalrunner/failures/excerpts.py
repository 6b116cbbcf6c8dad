"""Cases as a model is shown them: a line of JSON each, cut to fit, with secrets hidden."""

import re
from collections.abc import Iterator, Mapping, Sequence

from evalrunner.cases import message_text, tool_calls
from evalrunner.records import Case, Json, Transcript, Trial, as_text
from evalrunner.store import SECRETS, encode

SHORTEST_CASE, LONGEST_CASE = 1500, 20_000  # characters
_RESTATING = {"got", "expected", "is"}


def case_row(case: Case, trials: Sequence[Trial], worst: Trial, transcript: Transcript | None) -> Json:
    return {
        "case_id": case.id,
        "input": case.input,
        "vars": case.vars,
        "expected": case.expected,
        "output": transcript and transcript.output,
        "messages": transcript.messages if transcript else [],
        "scores": [trial.score for trial in trials],
        "status": worst.status,
        "error": worst.error,
        "usage": worst.usage,
        "latency_s": worst.latency_s,
        "grades": [
            {
                "grader": grade.grader,
                "score": grade.score,
                "passed": grade.passed,
                "reason": grade.error or grade.reason,
            }
            | ({"metrics": grade.metrics} if grade.metrics else {})
            for grade in worst.grades
            if grade.score is not None or grade.error
        ],
    }


def shared_out(texts: Mapping[str, str], room: int) -> dict[str, str]:
    """Short texts stay whole, and the long ones share what is left."""
    fitted = {}
    for n, name in enumerate(sorted(texts, key=lambda name: len(texts[name]))):
        fitted[name] = without_middle(texts[name], max(0, room) // (len(texts) - n))
        room -= len(fitted[name])
    return {name: fitted[name] for name in texts}


def without_middle(text: str, length: int) -> str:
    """Cuts out the middle, since a transcript starts with the task, and ends with what went wrong."""
    text = SECRETS.hide(text)
    return text if len(text) <= length else f"{text[: length // 2]}[...]{text[len(text) - length // 2 :]}"


def json_line(value: object) -> str:
    return encode(value).decode().replace("</", "<\\/")


def tagged(name: str, text: str, path: str | None = None) -> str:
    return f"<{name}{f' path={encode(path).decode()}' if path else ''}>\n{text}\n</{name}>"


def _result_text(content: object) -> str:
    """Many frameworks wrap a tool's text in blocks."""
    if isinstance(content, list) and all(isinstance(block, dict) and block.get("type") == "text" for block in content):
        return "\n".join(as_text(block.get("text")) for block in content) or "[]"
    return as_text(content)


def message_lines(message: Json, longest_result: int | None = SHORTEST_CASE) -> Iterator[str]:
    if message["role"] == "system":  # it is shown once, and not with each case
        return
    if text := message_text(message):
        yield f"{message['role']}: {text}"
    yield from (f"call {call.get('name')}: {as_text(call.get('input'))}" for call in tool_calls([message]))
    for block in message["content"] if isinstance(message.get("content"), list) else ():
        if isinstance(block, dict) and block.get("type") == "tool_result":
            result = _result_text(block.get("content"))
            yield f"result: {without_middle(result, longest_result) if longest_result else result}"


def _grade(grade: Json) -> str:
    return f"{grade['grader']} {grade['score']}: {grade['reason']} {as_text(grade.get('metrics'))}".rstrip()


def _only_restates(grade: Json, texts: Mapping[str, str]) -> bool:
    """Whether the reason says no more than the output and the expected answer do, as `got "a", expected "b"`."""
    reason = grade["reason"] or ""
    for key in ("expected", "output"):
        reason = reason.replace(f'"{texts.get(key, "")}"', "")
    return not grade.get("metrics") and set(re.findall(r"\w+", reason)) <= _RESTATING


def case_texts(row: Json, room: int) -> Json:
    """A case's texts, in about `room` characters. Parts that add nothing are left out."""
    present = (key for key in ("input", "vars", "expected", "output", "error") if row[key] not in (None, {}))
    texts = {key: as_text(row[key]) for key in present}
    grades = [grade for grade in row["grades"] if grade["score"] != 1 or not grade["passed"] or grade.get("metrics")]
    if grades and not (len(row["grades"]) == 1 and _only_restates(grades[0], texts)):
        texts["grades"] = "; ".join(map(_grade, grades))
    if sum(message["role"] != "system" for message in row["messages"]) > 2:
        texts["transcript"] = "\n".join(line for message in row["messages"] for line in message_lines(message))
    status = {} if row["status"] == "graded" else {"status": row["status"]}
    return status | ({"scores": row["scores"]} if len(row["scores"]) > 1 else {}) | shared_out(texts, room)


def case_lines(rows: list[Json], room: int, figures: tuple[str, ...]) -> Iterator[str]:
    """A line of JSON each, so that a case's text cannot be mistaken for our instructions."""
    each = min(LONGEST_CASE, max(SHORTEST_CASE, room // max(len(rows), 1)))
    for row in rows:
        yield json_line({key: row[key] for key in ("case_id", *figures)} | case_texts(row, each))
