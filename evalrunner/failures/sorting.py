"""What a model is asked about failures, and how its answers are read and put together.

Failures go to it in batches. Each comes with the groups that the earlier ones named, so no merge is needed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from evalrunner.failures.excerpts import json_line, tagged
from evalrunner.llm import Completion, Unusable
from evalrunner.llm.structured import decode_reply, schema_of
from evalrunner.records import Json, as_text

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
