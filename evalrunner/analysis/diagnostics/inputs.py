"""What the app is shown, and cases that show it the same."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from evalrunner.analysis.diagnostics.finding import Finding
from evalrunner.analysis.wording import quoted
from evalrunner.cases import is_conversation, message_text, near_duplicate_groups, to_anthropic
from evalrunner.english import count, listed
from evalrunner.records import Case, Json, as_text

_TEMPLATE_TAG = re.compile(r"\{[{%]([^{}]*)[}%]\}")


class Shown:
    """The text of a case that the app can see, in lower case."""

    def __init__(self, settings: Json) -> None:
        templates = as_text([settings.get(key) for key in ("app", "variants", "user")])
        in_templates = re.findall(r"\w+", " ".join(_TEMPLATE_TAG.findall(templates)))
        self._names = {*in_templates, *settings.get("python_app_columns", ())}
        self._sees_all = "vars" in in_templates
        self._answer_columns = set(settings.get("answer_columns", ())) - self._names
        base = settings.get("app", {})
        apps = [base | override for override in settings.get("variants", {}).values()] or [base]
        recorded = [app for app in apps if app.get("type") == "recorded"]
        self.is_known = not recorded  # there is no telling what a recorded system was given
        self._outputs = {name for app in recorded for name in _output_columns(app)}

    def text(self, case: Case) -> str:
        if not case.turns and not self._shows_vars(case):
            return as_text(case.input).casefold()
        return "\n".join(map(as_text, [case.input, *self._beside_input(case)])).casefold()

    def parts(self, case: Case) -> list[str]:
        """Each message, column and turn by itself, without system messages."""
        if isinstance(case.input, str) and not case.turns and not self._shows_vars(case):
            return [case.input.casefold()]
        said = [case.input]
        if is_conversation(case.input):
            said = [message_text(message) for message in to_anthropic(case.input) if message["role"] != "system"]
        return [as_text(part).casefold() for part in (*said, *self._beside_input(case))]

    def unseen(self, case: Case) -> Json:
        """The columns that the app could be given but is not known to see: never the answer key, or its outputs."""
        others = self._names | self._answer_columns | self._outputs
        return {} if self._sees_all else {name: cell for name, cell in case.vars.items() if name not in others}

    def _shows_vars(self, case: Case) -> bool:
        return self._sees_all or not self._names.isdisjoint(case.vars)

    def _beside_input(self, case: Case) -> list[Any]:
        names = [name for name in case.vars if self._sees_all or name in self._names]
        return [*(case.vars[name] for name in names if name not in self._answer_columns), *case.turns]


def _output_columns(app: Json) -> list[str | None]:
    return [app.get("column", "output"), app.get("messages"), *app.get("other_outputs", ())]


def repeated_cases(cases: Sequence[Case], shown: Shown, *, near: bool) -> Iterator[Finding]:
    groups = _same_task(cases, shown)
    disputed = list(filter(_disagree, groups))
    conflicts = [part for group in disputed for part in _by_other_columns(group, shown) if _disagree(part)]
    if conflicts:
        answers = " and ".join(list(dict.fromkeys(quoted(as_text(case.expected), 40) for case in conflicts[0]))[:2])
        message = f"{_sizes(conflicts)} have the same input but expect different answers, such as {answers}."
        advice = "No app can pass them all. Decide which answer is right, or add what tells the cases apart."
        yield Finding("conflicting_cases", "error", message, advice, _ids(conflicts))
    if shown.is_known:
        yield from _unused_columns([group for group in disputed if len(_by_other_columns(group, shown)) > 1], shown)
    else:
        groups = [part for group in groups for part in _by_other_columns(group, shown) if len(part) > 1]
    copies, kind = [group for group in groups if not _disagree(group)], "the same"
    if near and not copies:
        copies, kind = _near_copies(cases, shown), "nearly the same"
    if copies:
        message = f"{_sizes(copies)} have {kind} input and answer, such as {' and '.join(_ids(copies)[:2])}."
        advice = "Copies weigh double and make the interval too narrow. Keep one of each, and use `repeats` instead."
        yield Finding("duplicate_cases", "warning" if kind == "the same" else "note", message, advice, _ids(copies))


def _disagree(group: Sequence[Case]) -> bool:
    return len({as_text(case.expected).strip() for case in group}) > 1


def _by_other_columns(group: Sequence[Case], shown: Shown) -> list[list[Case]]:
    """The group, split by the columns that the app is not known to see."""
    parts = defaultdict(list)
    for case in group:
        parts[as_text(sorted(shown.unseen(case).items()))].append(case)
    return list(parts.values())


def _unused_columns(groups: Sequence[Sequence[Case]], shown: Shown) -> Iterator[Finding]:
    if not groups:
        return
    rows = list(map(shown.unseen, groups[0]))
    names = sorted({name for row in rows for name in row if any(other.get(name) != row[name] for other in rows)})
    message = (
        f"{_sizes(groups)} give the app the same input and expect different answers. "
        f"They differ in {listed(names)}, which the app does not get."
    )
    advice = "If that decides the answer, give it to the app. If it does not, decide which answer is right."
    yield Finding("unused_column", "warning", message, advice, _ids(groups))


def _same_task(cases: Sequence[Case], shown: Shown) -> list[list[Case]]:
    """Cases that differ at most in their expected answer, spacing and capitals."""
    first: dict[int, Case] = {}
    groups: dict[int, list[Case]] = {}
    for case in cases:
        if text := shown.text(case):
            key = hash((*text.split(), _context(case)))  # the text itself would be a second copy of every input
            if (earlier := first.setdefault(key, case)) is not case:
                groups.setdefault(key, [earlier]).append(case)
    return list(groups.values())


def _context(case: Case) -> str:
    """All else that makes a case what it is."""
    parts = (case.attachments, case.state, case.workspace, case.graders, case.rubric)
    return as_text(parts) if any(parts) else ""


def _near_copies(cases: Sequence[Case], shown: Shown) -> list[list[Case]]:
    """Real traffic has a few look-alikes, so they are reported only from a tenth of the cases on.

    A part that several cases have word for word, such as a document or the start of a conversation, would drown out
    the rest. So it must be the same in near copies, and only the other parts are measured for likeness.
    """
    parts = list(map(shown.parts, cases))
    uses = Counter(chain.from_iterable(map(set, parts)))
    texts = ["\n".join(part for part in own if uses[part] == 1) for own in parts]
    groups = defaultdict(list)
    for number, group in enumerate(near_duplicate_groups(texts)):
        for index in (index for index in group if texts[index]):
            case, figures = cases[index], tuple(re.findall(r"\d+", texts[index]))
            common = tuple(part for part in parts[index] if uses[part] > 1)
            unseen = "" if shown.is_known else as_text(shown.unseen(case))
            groups[number, figures, common, as_text(case.expected), _context(case), unseen].append(case)
    copies = [group for group in groups.values() if len(group) > 1]
    return copies if sum(len(group) - 1 for group in copies) >= len(cases) / 10 else []


def _ids(groups: Sequence[Sequence[Case]]) -> list[str]:
    return [case.id for group in groups for case in group]


def _sizes(groups: Sequence[Sequence[Case]]) -> str:
    return f"{count(sum(map(len, groups)), 'case')} in {count(len(groups), 'group')}"
