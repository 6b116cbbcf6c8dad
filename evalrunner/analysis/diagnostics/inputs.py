"""What the cases' inputs give away: repeats of one another, and answers in plain sight."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from evalrunner.analysis.diagnostics.answers import uses_expected
from evalrunner.analysis.diagnostics.finding import Finding
from evalrunner.analysis.wording import count, quoted
from evalrunner.cases import near_duplicate_groups
from evalrunner.records import Case, Json, as_text

_TEMPLATE_TAG = re.compile(r"\{[{%]([^{}]*)[}%]\}")
_CUE = re.compile(r"(?:answer|label|expected|solution|category|intent)\W{0,2}(?:is|:|=)\W{0,4}(?=\w)")
_OPTION_BEFORE = re.compile(r"(?:\bor|[/|]|(?:^|[\s(])[a-h1-9][).]|\n[-*])[\s\"']*$")
_OPTION_LIST = re.compile(r"\b(?:options|choices|one of|choose from)\b[^.?!]*$")
_OPTION_AFTER = re.compile(r"[\"']?(?:,[^.?!\n]{0,80}\bor\b|\s+or\b|\s*[/|])")
_MOST_LABELS = 100


def shown_text(settings: Json) -> Callable[[Case], str]:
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


def repeated_cases(cases: Sequence[Case], texts: Sequence[str], *, near: bool) -> Iterator[Finding]:
    groups = _same_task(cases, texts)
    conflicts = [group for group in groups if len({as_text(case.expected).strip() for case in group}) > 1]
    if conflicts:
        answers = " and ".join(list(dict.fromkeys(quoted(as_text(case.expected), 40) for case in conflicts[0]))[:2])
        message = f"{_sizes(conflicts)} have the same input but expect different answers, such as {answers}."
        advice = "No app can pass them all. Decide which answer is right, or add what tells the cases apart."
        yield Finding("conflicting_cases", "error", message, advice, _ids(conflicts))
    conflicting = set(_ids(conflicts))
    copies, kind = [group for group in groups if group[0].id not in conflicting], "the same"
    if near and not copies:
        copies, kind = _near_copies(cases, texts), "nearly the same"
    if copies:
        message = f"{_sizes(copies)} have {kind} input and answer, such as {' and '.join(_ids(copies)[:2])}."
        advice = "Copies weigh double and make the interval too narrow. Keep one of each, and use `repeats` instead."
        yield Finding("duplicate_cases", "warning" if kind == "the same" else "note", message, advice, _ids(copies))


def _same_task(cases: Sequence[Case], texts: Sequence[str]) -> list[list[Case]]:
    """Cases that differ at most in their expected answer, spacing and capitals."""
    first: dict[str, Case] = {}
    groups: dict[str, list[Case]] = {}
    for case, text in zip(cases, texts, strict=True):
        if text:
            key = " ".join(text.split()) + _setting(case)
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


def answer_in_input(cases: Sequence[Case], texts: Sequence[str], settings: Json) -> Iterator[Finding]:
    """A label or a number turns up in honest inputs, so it counts only when announced, or present nearly always."""
    keyed = [
        (case, text, answer)
        for case, text in zip(cases, texts, strict=True)
        if (answer := as_text(case.expected).strip().casefold())
    ]
    answers = {answer for *_, answer in keyed}
    labels = answers if len(answers) <= min(_MOST_LABELS, len(keyed) / 2) else set()
    labels = labels.union(*(map(str.casefold, map(as_text, g.get("labels", ()))) for g in settings.get("graders", ())))
    plain, clear = [], []
    for case, text, answer in keyed:
        if answer not in text or not (places := _places(answer, text)) or _is_forbidden(case, settings):
            continue
        if any(_is_option(text, start, end) for start, end in places):
            continue
        telling = answer not in labels and len(answer) >= 4 and any(map(str.isalpha, answer))
        if telling or _is_announced(text, places):
            clear.append(case)
        elif len(labels) > _MOST_LABELS or not any(o != answer and o in text and _places(o, text) for o in labels):
            plain.append(case)
    leaks = clear + plain if len(keyed) >= 5 and len(clear + plain) >= 0.9 * len(keyed) else clear
    if leaks:
        example = f"{quoted(as_text(leaks[0].expected))} in {leaks[0].id}"
        message = f"{len(leaks):,} of {count(len(cases), 'case')} show the app the expected answer, such as {example}."
        advice = "An app could pass by copying. Take the answer out of the input, unless finding it there is the task."
        yield Finding("answer_in_input", "warning", message, advice, [case.id for case in leaks])


def _places(phrase: str, text: str) -> list[tuple[int, int]]:
    """The first few places where `phrase` stands whole. Compiling a regex for each case would be far slower."""
    places, start = [], text.find(phrase)
    while start >= 0 and len(places) < 10:
        end = start + len(phrase)
        if not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
            places.append((start, end))
        start = text.find(phrase, end)
    return places


def _is_announced(text: str, places: Sequence[tuple[int, int]]) -> bool:
    """As in "answer: 7". Where there are several such, they are worked examples."""
    cues = [cue.end() for cue in _CUE.finditer(text)]
    return len(cues) == 1 and any(start == cues[0] for start, _ in places)


def _is_option(text: str, start: int, end: int) -> bool:
    before = text[max(0, start - 80) : start]
    return bool(_OPTION_BEFORE.search(before[-12:]) or _OPTION_LIST.search(before) or _OPTION_AFTER.match(text, end))


def _is_forbidden(case: Case, settings: Json) -> bool:
    """With `negate`, the expected value is what the app must not repeat."""
    return any(spec.get("negate") and uses_expected(spec) for spec in (*settings.get("graders", ()), *case.graders))
