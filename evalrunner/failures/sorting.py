"""How failures are shown to a model, what it is asked about them, and how its answers are read.

Failures go to it in batches. Each comes with the groups that the earlier ones named, so no merge is needed.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from evalrunner.cases import message_text, tool_calls
from evalrunner.llm import Completion, Unusable
from evalrunner.llm.structured import decode_reply, schema_of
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


Cause = Literal["real_failure", "ambiguous_case", "grader_fault", "harness_fault", "variance"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
MOST_GROUPS = 8

HOW_TO_SORT = f"""\
Your job is to sort every failing case that you are shown.

First name the `groups`: failures that went wrong for the same reason, so that one change could fix them together. \
Name the reason, not the topic or the symptom: "Quotes the old refund window", not "Refund questions" or "Wrong \
answer". A name has at most eight words. Its description says in one or two sentences what goes wrong and what to \
change. It mentions no case id or count, and claims nothing about code that you have not seen. Three to six groups are \
usually right.

There may be {MOST_GROUPS} groups in all. Do not make a group for one odd case, and do not force a case into a group: \
leave its `group` empty.

Then give each case a `note` of one short sentence with the evidence, which the owner can check against the \
transcript; its `group`; and its `cause`, which says whose fault it is:

- real_failure: the case is fair, the grade is right, and the app got it wrong. A crash in the app's own logic is one.
- ambiguous_case: a careful expert could not tell the expected answer from the input, or the expected answer is wrong.
- grader_fault: the output is right, or acceptable, and a grader failed it.
- harness_fault: something other than the app's judgement broke, such as an outage, a timeout, a cut-off reply or a \
faulty tool.
- variance: the case was repeated, its `scores` show that it also passes, and nothing systematic explains the miss.

Nothing is gained by excusing the app. A case that is merely hard is a real failure, and so is one that you are unsure \
about. Keep faults of the cases or the graders in groups of their own, since they need another kind of fix.
"""
_KNOWN = "These groups come from earlier failures. Use their names exactly wherever they fit, and list only new groups."


@dataclass(frozen=True)
class CaseCause:
    case_id: str
    cause: Cause
    note: str = ""
    group: str = ""  # empty if it fits none


@dataclass(frozen=True)
class _Group:
    name: str
    description: str


@dataclass(frozen=True)
class _SortedCase:  # the evidence comes before the verdicts
    case_id: str
    note: str
    group: str
    cause: Cause


@dataclass(frozen=True)
class _Reply:
    groups: list[_Group]
    cases: list[_SortedCase]


SORTED = schema_of(_Reply)


class Batch(NamedTuple):
    groups: dict[str, str]  # descriptions, by name
    findings: list[CaseCause]


def _objects(items: Any, shape: str) -> list[Json]:
    if not isinstance(items, list) or not all(isinstance(item, Mapping) for item in items):
        raise ValueError(f"it is not a list of {shape}")
    return items


def _name(value: Any) -> str:
    return " ".join(as_text(value).split())


def read_findings(items: Any, rows: Sequence[Json]) -> list[CaseCause]:
    """Raises ValueError for what is not a triage. A cause may be written loosely: "real", "Grader fault"."""
    known = {row["case_id"] for row in rows}
    findings = {}
    for item in _objects(items, "{case_id, cause, note}"):
        written = as_text(item.get("cause")).lower()
        cause = next((cause for cause in CAUSES if written.startswith(cause.partition("_")[0])), None)
        if cause is None:
            raise ValueError(f'"{written}" is not one of {", ".join(CAUSES)}')
        if (case_id := as_text(item.get("case_id"))) in known:
            findings[case_id] = CaseCause(case_id, cause, as_text(item.get("note")), _name(item.get("group")))
    return list(findings.values())


def read_sorted(rows: Sequence[Json], completion: Completion) -> Batch:
    """More loosely than SORTED asks, since some servers ignore a schema. Raises Unusable."""
    reply = decode_reply(completion, dict)
    try:
        groups = _objects(reply.get("groups", []), "{name, description}")
        findings = read_findings(reply.get("cases"), rows)
    except ValueError as error:
        raise Unusable(str(error)) from error
    return Batch({_name(group.get("name")): as_text(group.get("description")) for group in groups}, findings)


@dataclass
class Sorting:
    """What the batches so far have found."""

    groups: dict[str, str] = field(default_factory=dict)
    findings: list[CaseCause] = field(default_factory=list)

    def message(self, material: str) -> str:
        """For the next batch. `material` has its <failing_cases>."""
        known = (json_line({"name": name, "description": text}) for name, text in self.groups.items())
        return "\n\n".join([material, tagged("known_groups", "\n".join(known)), _KNOWN]) if self.groups else material

    def add(self, batch: Batch) -> None:
        """A new group is kept if it has a case and there is room, the largest first."""
        names = {name.casefold(): name for name in self.groups}
        described = {name.casefold(): text for name, text in batch.groups.items()}
        used = [finding.group for finding in batch.findings if finding.group]
        for name in sorted(used, key=used.count, reverse=True):
            if name.casefold() not in names and len(names) < MOST_GROUPS:
                names[name.casefold()], self.groups[name] = name, described.get(name.casefold(), "")
        self.findings += [replace(each, group=names.get(each.group.casefold(), "")) for each in batch.findings]
