"""Reasons to doubt an eval that need no run: weak expected answers, repeated cases, and answers in the input."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from typing import Any, Literal, get_args

from evalrunner.analysis.results import (
    LARGEST_BLIND_SPOT,
    USEFUL_CHANGE,
    quoted,
    share,
)
from evalrunner.apps import options_of
from evalrunner.cases import is_conversation, message_text, near_duplicate_groups, to_anthropic
from evalrunner.graders import NamedGrader, combine, grader_of
from evalrunner.graders.extract import OutputForm, TextGrader
from evalrunner.records import Case, Grade, Json, Reply, as_text
from evalrunner.settings import Settings
from evalrunner.stats import Noise, cases_needed
from evalrunner.wording import count, listed

Severity = Literal["error", "warning", "note"]  # worst first


@dataclass(frozen=True)
class Finding:
    """A reason to doubt a score. It never changes one."""

    code: str
    severity: Severity
    message: str  # with the evidence
    advice: str
    cases: Sequence[str] = ()
    variant: str | None = None


def worst_first(findings: Iterable[Finding]) -> list[Json]:
    ordered = sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))
    return [vars(finding) | {"cases": list(dict.fromkeys(finding.cases))} for finding in ordered]


_PASSED_BY_EXPECTED = ("exact", "number", "label")  # `expected` passes these, or the eval would have been refused
_SAMPLE = 500  # cases on which a constant answer is tried


def uses_expected(spec: Json) -> bool:
    grader = grader_of(spec)
    return isinstance(grader, TextGrader) and grader.value is None and not grader.column


def at_most(cases: Sequence[Case], most: int) -> Sequence[Case]:
    return cases if len(cases) <= most else random.Random(0).sample(cases, most)


def imbalanced(cases: Sequence[Case]) -> Iterator[Finding]:
    answers = _answers(cases)
    if (keyed := answers.total()) < 10:
        return
    answer, most = answers.most_common(1)[0]
    if 2 * most >= keyed and most * max(1, len(answers) - 1) >= 4 * (keyed - most):
        message = f"{most:,} of {count(keyed, 'case')} ({share(most / keyed)}) expect {quoted(answer)}."
        advice = "The score mostly measures that one answer. Add cases of the others, or read the score by label."
        ids = [case.id for case in cases if as_text(case.expected) == answer]
        yield Finding("imbalanced", "warning", message, advice, ids)


def _answers(cases: Sequence[Case]) -> Counter[str]:
    return Counter(as_text(case.expected) for case in cases if case.expected is not None)


def trivial_baseline(cases: Sequence[Case], settings: Settings, best: float | None) -> Iterator[Finding]:
    """`best` is the best variant's score, once there is one."""
    sample = at_most(cases, _SAMPLE)
    majority = [answer for answer, times in _answers(cases).most_common(1) if times > 1 and answer]
    for answer in ["", *majority]:
        shared = _for_constant(settings.graders, answer)
        outcomes = {case.id: _outcome(shared, case, answer) for case in sample}
        if not (passed := [case for case, (_, passes) in outcomes.items() if passes]):
            continue
        score = fmean(score or 0.0 for score, _ in outcomes.values())
        is_easy = len(passed) / len(sample) >= (0.8 if answer else 0.5)
        if is_easy or (best is not None and score >= best):
            subject = f"Always answering {quoted(answer)}" if answer else "An empty answer"
            against = "" if best is None else f", and the app {share(best)}"
            message = f"{subject} scores {'' if sample is cases else 'about '}{share(score)}{against}."
            advice = "A fixed answer should score badly. Add cases that need other answers, or a stricter grader."
            if not is_easy:
                advice = "The app does no better than that. Read its failures: the app or a grader is at fault."
            yield Finding("trivial_baseline", "warning", message, advice, passed)
            return


def _for_constant(specs: Sequence[Json], answer: str) -> list[NamedGrader]:
    """Graders for a constant answer, which would come in whatever form `extract` looks for, unless it is empty."""
    return [NamedGrader(spec | {"extract": None} if answer and "extract" in spec else spec) for spec in specs]


def _needs_only_text(grader: NamedGrader) -> bool:
    return grader.is_instant and isinstance(grader.options, TextGrader)


def _outcome(shared: Sequence[NamedGrader], case: Case, answer: str) -> tuple[float | None, bool | None]:
    """The score of `answer` and whether it passes. Both are unknown if some grader needs more than the text."""
    graders = [*shared, *_for_constant(case.graders, answer)]
    if not all(map(_needs_only_text, graders)):
        return None, None
    reply = Reply(answer)
    return combine([grader.grade_now(case, reply) for grader in graders])


def reference_fails(cases: Sequence[Case], settings: Settings) -> Iterator[Finding]:
    shared = list(map(NamedGrader, settings.graders))
    usual = _graders_of_reference(shared)
    failures = []
    for case in cases:
        graders = _graders_of_reference([*shared, *map(NamedGrader, case.graders)]) if case.graders else usual
        if graders and case.expected is not None and (failure := _failure(graders, case)):
            failures.append((case.id, failure))
    if failures:
        first, grade = failures[0]
        message = (
            f"In {count(len(failures), 'case')} the expected answer fails its own graders. "
            f'For {first}, "{grade.grader}" says: {grade.reason or grade.error}'
        )
        advice = "An app that gives the expected answer would be marked wrong. Fix the answer or the grader."
        yield Finding("reference_fails", "error", message, advice, [case for case, _ in failures])


def _graders_of_reference(graders: Sequence[NamedGrader]) -> list[NamedGrader]:
    """The graders that `expected` ought to pass if it were the answer.

    There are none when some grader takes it as a pattern, a forbidden text or a mere part of the answer. Graders
    that could only compare it with itself are left out too.
    """
    texts = [grader for grader in graders if isinstance(grader.options, TextGrader)]
    comparing = [grader.spec for grader in texts if uses_expected(grader.spec)]
    if any(spec["type"] in ("regex", "contains") or _takes_it_apart(spec) for spec in comparing):
        return []
    texts = [grader for grader in texts if grader.is_instant and grader.options.passes_expected]
    return [grader for grader in texts if not (grader.type in _PASSED_BY_EXPECTED and uses_expected(grader.spec))]


def _takes_it_apart(spec: Json) -> bool:
    is_part = spec.get("negate") or spec.get("extract") or spec.get("match") == "any"
    return bool(is_part) or not grader_of(spec).passes_expected


def _failure(graders: Sequence[NamedGrader], case: Case) -> Grade | None:
    reply = Reply(case.expected)
    grades = (grader.grade_now(case, reply, OutputForm(answer="$")) for grader in graders)
    return next((grade for grade in grades if grade.error or grade.passed is False), None)


_TEMPLATE_TAG = re.compile(r"\{[{%]([^{}]*)[}%]\}")


class AppView:
    """The text of a case that the app can see, in lower case."""

    def __init__(self, settings: Settings) -> None:
        templates = as_text([settings.app, settings.variants, settings.user and settings.user.goal])
        in_templates = re.findall(r"\w+", " ".join(_TEMPLATE_TAG.findall(templates)))
        self._names = {*in_templates, *settings.python_app_columns}
        self._sees_all = "vars" in in_templates
        self._answer_columns = set(settings.answer_columns) - self._names
        apps = [options_of(settings.app_of(name)) for name in settings.variants or [None]]
        self.is_known = not any(app.is_recording for app in apps)  # nothing says what a recorded app was given
        self._outputs = {name for app in apps for name in (*app.output_columns, *app.ignored_columns)}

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


def repeated_cases(cases: Sequence[Case], view: AppView, *, near: bool) -> Iterator[Finding]:
    groups = _same_task(cases, view)
    disputed = list(filter(_disagree, groups))
    conflicts = [part for group in disputed for part in _by_other_columns(group, view) if _disagree(part)]
    if conflicts:
        answers = " and ".join(list(dict.fromkeys(quoted(as_text(case.expected), 40) for case in conflicts[0]))[:2])
        message = f"{_sizes(conflicts)} have the same input but expect different answers, such as {answers}."
        advice = "No app can pass them all. Decide which answer is right, or add what tells the cases apart."
        yield Finding("conflicting_cases", "error", message, advice, _ids(conflicts))
    if view.is_known:
        yield from _unused_columns([group for group in disputed if len(_by_other_columns(group, view)) > 1], view)
    else:
        groups = [part for group in groups for part in _by_other_columns(group, view) if len(part) > 1]
    copies, kind = [group for group in groups if not _disagree(group)], "the same"
    if near and not copies:
        copies, kind = _near_copies(cases, view), "nearly the same"
    if copies:
        message = f"{_sizes(copies)} have {kind} input and answer, such as {' and '.join(_ids(copies)[:2])}."
        advice = "Duplicates count twice and make the interval too narrow. Keep one of each, and use `repeats` instead."
        yield Finding("duplicate_cases", "warning" if kind == "the same" else "note", message, advice, _ids(copies))


def _disagree(group: Sequence[Case]) -> bool:
    return len({as_text(case.expected).strip() for case in group}) > 1


def _by_other_columns(group: Sequence[Case], view: AppView) -> list[list[Case]]:
    """The group, split by the columns that the app is not known to see."""
    parts = defaultdict(list)
    for case in group:
        parts[as_text(sorted(view.unseen(case).items()))].append(case)
    return list(parts.values())


def _unused_columns(groups: Sequence[Sequence[Case]], view: AppView) -> Iterator[Finding]:
    if not groups:
        return
    rows = list(map(view.unseen, groups[0]))
    names = sorted({name for row in rows for name in row if any(other.get(name) != row[name] for other in rows)})
    message = (
        f"{_sizes(groups)} give the app the same input and expect different answers. "
        f"They differ in {listed(names)}, which the app does not get."
    )
    advice = "If that decides the answer, give it to the app. If it does not, decide which answer is right."
    yield Finding("unused_column", "warning", message, advice, _ids(groups))


def _same_task(cases: Sequence[Case], view: AppView) -> list[list[Case]]:
    """Cases that differ at most in their expected answer, spacing and capitals."""
    first: dict[int, Case] = {}
    groups: dict[int, list[Case]] = {}
    for case in cases:
        if text := view.text(case):
            key = hash((*text.split(), _context(case)))  # the text itself would be a second copy of every input
            if (earlier := first.setdefault(key, case)) is not case:
                groups.setdefault(key, [earlier]).append(case)
    return list(groups.values())


def _context(case: Case) -> str:
    """All else that makes a case what it is."""
    parts = (case.attachments, case.state, case.workspace, case.graders, case.rubric)
    return as_text(parts) if any(parts) else ""


def _near_copies(cases: Sequence[Case], view: AppView) -> list[list[Case]]:
    """Real traffic has a few look-alikes, so they are reported only from a tenth of the cases on.

    A part that several cases have word for word, such as a document or the start of a conversation, would outweigh
    the rest. So it must be the same in near copies, and only the other parts are measured for likeness.
    """
    uses = Counter(chain.from_iterable(set(map(hash, view.parts(case))) for case in cases))  # hashes save memory

    def own_and_common(case: Case) -> tuple[str, tuple[int, ...]]:
        parts = view.parts(case)
        own = "\n".join(part for part in parts if uses[hash(part)] == 1)
        return own, tuple(hashed for hashed in map(hash, parts) if uses[hashed] > 1)

    groups = defaultdict(list)
    for number, group in enumerate(near_duplicate_groups(own for own, _ in map(own_and_common, cases))):
        for case in (cases[index] for index in group):
            own, common = own_and_common(case)
            if not own:
                continue
            figures = tuple(re.findall(r"\d+", own))
            unseen = "" if view.is_known else as_text(view.unseen(case))
            groups[number, figures, common, as_text(case.expected), _context(case), unseen].append(case)
    copies = [group for group in groups.values() if len(group) > 1]
    return copies if sum(len(group) - 1 for group in copies) >= len(cases) / 10 else []


def _ids(groups: Sequence[Sequence[Case]]) -> list[str]:
    return [case.id for group in groups for case in group]


def _sizes(groups: Sequence[Sequence[Case]]) -> str:
    return f"{count(sum(map(len, groups)), 'case')} in {count(len(groups), 'group')}"


_CUE = re.compile(r"(?:answer|label|expected|solution|category|intent)\W{0,2}(?:is|:|=)\W{0,4}(?=\w)")
_OPTION_BEFORE = re.compile(r"(?:\bor|[/|]|(?:^|[\s(])[a-h1-9][).]|\n[-*])[\s\"']*$")
_OPTION_LIST = re.compile(r"\b(?:options|choices|one of|choose from)\b[^.?!]*$")
_OPTION_AFTER = re.compile(r"[\"']?(?:,[^.?!\n]{0,80}\bor\b|\s+or\b|\s*[/|])")
_MOST_LABELS = 100


def answer_in_input(cases: Sequence[Case], view: AppView, settings: Settings) -> Iterator[Finding]:
    """A label or a number may be in an input by chance. It counts if marked as the answer, or nearly always there."""
    if _forbids_expected(settings.graders):
        return
    keyed = [(case, answer) for case in cases if (answer := _folded(case.expected))]
    labels = _labels([answer for _, answer in keyed], settings)
    clear, doubtful = [], []
    for case, answer in keyed:
        text = view.text(case)
        if answer not in text:  # nearly always, and quick to tell
            continue
        places = _places(answer, text)
        if not places or _forbids_expected(case.graders) or any(_is_option(text, *place) for place in places):
            continue
        is_distinctive = answer not in labels and len(answer) >= 4 and any(map(str.isalpha, answer))
        if is_distinctive or _is_marked_as_answer(text, places):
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


def _labels(expected: Sequence[str], settings: Settings) -> set[str]:
    """The label graders' labels, and the expected answers if a few recur."""
    answers = set(expected)
    declared = {_folded(label) for spec in settings.graders for label in spec.get("labels", ())}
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


def _is_marked_as_answer(text: str, places: Sequence[tuple[int, int]]) -> bool:
    """As in "answer: 7". Where there are several such, they are worked examples."""
    cues = [cue.end() for cue in _CUE.finditer(text)]
    return len(cues) == 1 and any(start == cues[0] for start, _ in places)


def _is_option(text: str, start: int, end: int) -> bool:
    before = text[max(0, start - 80) : start]
    return bool(_OPTION_BEFORE.search(before[-12:]) or _OPTION_LIST.search(before) or _OPTION_AFTER.match(text, end))


def _forbids_expected(graders: Sequence[Json]) -> bool:
    """With `negate`, the expected value is what the app must not repeat."""
    return any(spec.get("negate") and uses_expected(spec) for spec in graders)


THOROUGH_UP_TO = 2000  # cases; above that the slower searches would hold up every run, and are left to `check`


def audit_cases(cases: Sequence[Case], settings: Settings) -> list[Json]:
    """The diagnostics that need no run."""
    return worst_first([*case_findings(cases, settings, best=None, thorough=True), *_too_few(len(cases))])


def case_findings(
    cases: Sequence[Case], settings: Settings, *, best: float | None, thorough: bool
) -> Iterator[Finding]:
    view = AppView(settings)
    yield from reference_fails(cases if thorough else at_most(cases, THOROUGH_UP_TO), settings)
    yield from trivial_baseline(cases, settings, best)
    yield from imbalanced(cases)
    yield from repeated_cases(cases, view, near=thorough)
    yield from answer_in_input(cases, view, settings)


def _too_few(cases: int) -> Iterator[Finding]:
    """Too noisy even for an app that never varies, whatever it scores."""
    steady = Noise(between=0, within=0)
    if cases < cases_needed(steady, 1, LARGEST_BLIND_SPOT):
        message = f"{count(cases, 'case')} cannot reliably show a change of even {100 * LARGEST_BLIND_SPOT:g} points."
        advice = (
            f"Detecting {100 * USEFUL_CHANGE:g} points takes at least {cases_needed(steady, 1, USEFUL_CHANGE)} cases, "
            "and repeats cannot replace them. A run will say how many this eval needs."
        )
        yield Finding("too_noisy", "warning", message, advice)
