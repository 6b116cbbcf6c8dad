"""What the app is shown, and cases that show it the same."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from evalrunner.analysis.diagnostics.finding import Finding
from evalrunner.analysis.wording import count, quoted
from evalrunner.cases import near_duplicate_groups
from evalrunner.records import Case, Json, as_text

Shown = Callable[[Case], str]

_TEMPLATE_TAG = re.compile(r"\{[{%]([^{}]*)[}%]\}")


def shown_text(settings: Json) -> Shown:
    """A function that gives all the text of a case that the app can see."""
    templates = as_text([settings.get(key) for key in ("app", "variants", "user")])
    names = set(re.findall(r"\w+", " ".join(_TEMPLATE_TAG.findall(templates))))
    sees_all = "vars" in names or settings.get("app", {}).get("type") == "python"

    def text(case: Case) -> str:
        if not (case.vars or case.turns):
            return as_text(case.input).casefold()
        shown = [value for name, value in case.vars.items() if sees_all or name in names]
        return "\n".join(map(as_text, [case.input, *shown, *case.turns])).casefold()

    return text


def repeated_cases(cases: Sequence[Case], shown: Shown, *, near: bool) -> Iterator[Finding]:
    groups = _same_task(cases, shown)
    conflicts = [group for group in groups if len({as_text(case.expected).strip() for case in group}) > 1]
    if conflicts:
        answers = " and ".join(list(dict.fromkeys(quoted(as_text(case.expected), 40) for case in conflicts[0]))[:2])
        message = f"{_sizes(conflicts)} have the same input but expect different answers, such as {answers}."
        advice = "No app can pass them all. Decide which answer is right, or add what tells the cases apart."
        yield Finding("conflicting_cases", "error", message, advice, _ids(conflicts))
    conflicting = set(_ids(conflicts))
    copies, kind = [group for group in groups if group[0].id not in conflicting], "the same"
    if near and not copies:
        copies, kind = _near_copies(cases, list(map(shown, cases))), "nearly the same"
    if copies:
        message = f"{_sizes(copies)} have {kind} input and answer, such as {' and '.join(_ids(copies)[:2])}."
        advice = "Copies weigh double and make the interval too narrow. Keep one of each, and use `repeats` instead."
        yield Finding("duplicate_cases", "warning" if kind == "the same" else "note", message, advice, _ids(copies))


def _same_task(cases: Sequence[Case], shown: Shown) -> list[list[Case]]:
    """Cases that differ at most in their expected answer, spacing and capitals."""
    first: dict[int, Case] = {}
    groups: dict[int, list[Case]] = {}
    for case in cases:
        if text := shown(case):
            key = hash((*text.split(), _setting(case)))  # the text itself would be a second copy of every input
            if (earlier := first.setdefault(key, case)) is not case:
                groups.setdefault(key, [earlier]).append(case)
    return list(groups.values())


def _setting(case: Case) -> str:
    parts = (case.attachments, case.state, case.workspace, case.graders, case.rubric)
    return as_text(parts) if any(parts) else ""


def _near_copies(cases: Sequence[Case], texts: Sequence[str]) -> list[list[Case]]:
    """Real traffic has a few look-alikes, so they are reported only from a tenth of the cases on."""
    groups = defaultdict(list)
    for number, group in enumerate(near_duplicate_groups(texts)):
        for index in group:
            case, figures = cases[index], tuple(re.findall(r"\d+", texts[index]))
            if texts[index]:
                groups[number, figures, as_text(case.expected), _setting(case)].append(case)
    copies = [group for group in groups.values() if len(group) > 1]
    return copies if sum(len(group) - 1 for group in copies) >= len(cases) / 10 else []


def _ids(groups: Sequence[Sequence[Case]]) -> list[str]:
    return [case.id for group in groups for case in group]


def _sizes(groups: Sequence[Sequence[Case]]) -> str:
    return f"{count(sum(map(len, groups)), 'case')} in {count(len(groups), 'group')}"
