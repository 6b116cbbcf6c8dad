"""The cheapest grader that fits the cases: a program where one will do, else a judge."""

import re
from collections.abc import Sequence
from typing import Any

from evalrunner.build.formats import parsed_if_json
from evalrunner.build.guided.drafts import labels_among
from evalrunner.records import Json

GRADERS = ("label", "number", "exact", "contains", "json", "tool_calls", "judge")

_NUMBER = re.compile(r"(?s)(.*####)?\s*[-+]?[$€£]?\d[\d,]*(\.\d+)?%?\s*")  # a worked solution may end in "#### 18"
_LONGEST_PHRASE = 5  # words


def propose(cases: Sequence[Json], labels: Sequence[str], app: Json) -> tuple[str, str]:
    """The grader's type, and why."""
    answers = [parsed_if_json(case.get("expected")) for case in cases]
    if lacking := answers.count(None):
        return "judge", f"{lacking:,} of the {len(cases):,} cases have no right answer to compare with"
    if all(map(_is_calls, answers)) and any(answers):
        if _reports_calls(app):
            return "tool_calls", "the right answers are lists of tool calls"
        return "judge", "the right answers are tool calls, which this app does not report"
    if all(isinstance(answer, dict | list) for answer in answers):
        return "json", "the right answers are structured"
    if all(_NUMBER.fullmatch(str(answer)) for answer in answers):
        return "number", "the right answers are numbers"
    if labels or labels_among(answers):
        return "label", "the right answers come from a fixed set"
    if all(len(str(answer).split()) <= _LONGEST_PHRASE for answer in answers):
        return "contains", "the right answers are short phrases"
    return "judge", "the right answers are prose, which can be worded in many ways"


def _is_calls(answer: Any) -> bool:
    keys = {"arguments", "kwargs", "args", "input"}
    return isinstance(answer, list) and all(isinstance(c, dict) and "name" in c and keys & c.keys() for c in answer)


def _reports_calls(app: Json) -> bool:
    return app["type"] == "python" or bool(app.get("messages") or app.get("tools"))
