"""Expected answers that the app can read in its input."""

import re
from collections.abc import Iterator, Sequence

from evalrunner.analysis.diagnostics.answers import uses_expected
from evalrunner.analysis.diagnostics.finding import Finding
from evalrunner.analysis.diagnostics.inputs import Shown
from evalrunner.analysis.wording import quoted
from evalrunner.english import count
from evalrunner.records import Case, Json, as_text

_CUE = re.compile(r"(?:answer|label|expected|solution|category|intent)\W{0,2}(?:is|:|=)\W{0,4}(?=\w)")
_OPTION_BEFORE = re.compile(r"(?:\bor|[/|]|(?:^|[\s(])[a-h1-9][).]|\n[-*])[\s\"']*$")
_OPTION_LIST = re.compile(r"\b(?:options|choices|one of|choose from)\b[^.?!]*$")
_OPTION_AFTER = re.compile(r"[\"']?(?:,[^.?!\n]{0,80}\bor\b|\s+or\b|\s*[/|])")
_MOST_LABELS = 100


def answer_in_input(cases: Sequence[Case], shown: Shown, settings: Json) -> Iterator[Finding]:
    """A label or a number turns up in honest inputs, so it counts only when announced, or present nearly always."""
    keyed = [(case, answer) for case in cases if (answer := _folded(case.expected))]
    labels = _labels([answer for _, answer in keyed], settings)
    clear, doubtful = [], []
    for case, answer in keyed:
        text = shown.text(case)
        if answer not in text:  # nearly always, and quick to tell
            continue
        places = _places(answer, text)
        if not places or _is_forbidden(case, settings) or any(_is_option(text, *place) for place in places):
            continue
        telling = answer not in labels and len(answer) >= 4 and any(map(str.isalpha, answer))
        if telling or _is_announced(text, places):
            clear.append(case)
        elif len(labels) > _MOST_LABELS or not any(_places(other, text) for other in labels - {answer, ""}):
            doubtful.append(case)
    nearly_always = len(keyed) >= 5 and len(clear) + len(doubtful) >= 0.9 * len(keyed)
    if leaks := clear + doubtful if nearly_always else clear:
        example = f"{quoted(as_text(leaks[0].expected))} in {leaks[0].id}"
        message = f"{len(leaks):,} of {count(len(cases), 'case')} show the app the expected answer, such as {example}."
        advice = "An app could pass by copying. Take the answer out of the input, unless finding it there is the task."
        yield Finding("answer_in_input", "warning", message, advice, [case.id for case in leaks])


def _folded(value: object) -> str:
    return as_text(value).strip().casefold()


def _labels(expected: Sequence[str], settings: Json) -> set[str]:
    """The label graders' labels, and the expected answers if a few recur."""
    answers = set(expected)
    declared = {_folded(label) for spec in settings.get("graders", ()) for label in spec.get("labels", ())}
    return declared | answers if len(answers) <= min(_MOST_LABELS, len(expected) / 2) else declared


def _places(phrase: str, text: str) -> list[tuple[int, int]]:
    """The first few places where `phrase` stands whole. Compiling a regex for each case would be far slower."""
    places: list[tuple[int, int]] = []
    start = text.find(phrase)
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
