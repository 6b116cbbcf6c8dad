"""What the expected answers and the text graders give away, with no app involved."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from evalrunner.analysis.diagnostics.finding import Finding
from evalrunner.analysis.wording import quoted, share
from evalrunner.english import count
from evalrunner.graders import TEXT_GRADERS, NamedGrader, combine
from evalrunner.graders.extract import OutputForm
from evalrunner.records import Case, Grade, Json, Reply, as_text

_SELF_EVIDENT = ("exact", "number", "label")  # `expected` passes these, or the eval would have been refused
_SAMPLE = 500  # cases on which a constant answer is tried


def uses_expected(spec: Json) -> bool:
    return spec["type"] in TEXT_GRADERS and spec.get("value") is None and not spec.get("column")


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


def trivial_baseline(cases: Sequence[Case], settings: Json, best: float | None) -> Iterator[Finding]:
    """`best` is the best variant's score, once there is one."""
    sample = at_most(cases, _SAMPLE)
    majority = [answer for answer, times in _answers(cases).most_common(1) if times > 1 and answer]
    for answer in ["", *majority]:
        shared = _for_constant(settings.get("graders", ()), answer)
        outcomes = {case.id: _outcome(shared, case, answer) for case in sample}
        if not (passed := [case for case, (_, passes) in outcomes.items() if passes]):
            continue
        score = fmean(score or 0.0 for score, _ in outcomes.values())
        if len(passed) / len(sample) >= (0.8 if answer else 0.5) or (best is not None and score >= best):
            subject = f"Always answering {quoted(answer)}" if answer else "An empty answer"
            against = "" if best is None else f", and the app {share(best)}"
            message = f"{subject} scores {'' if sample is cases else 'about '}{share(score)}{against}."
            advice = "Doing nothing must not pay. Add cases that need other answers, or a grader that asks for more."
            yield Finding("trivial_baseline", "warning", message, advice, passed)
            return


def _for_constant(specs: Sequence[Json], answer: str) -> list[NamedGrader]:
    """Graders for a constant answer, which would come in whatever form `extract` looks for, unless it is empty."""
    return [NamedGrader(spec | {"extract": None} if answer else spec) for spec in specs]


def _outcome(shared: Sequence[NamedGrader], case: Case, answer: str) -> tuple[float | None, bool | None]:
    """The score of `answer` and whether it passes. Both are unknown if some grader needs more than the text."""
    graders = [*shared, *_for_constant(case.graders, answer)]
    if any(grader.type not in TEXT_GRADERS for grader in graders):
        return None, None
    reply = Reply(answer)
    return combine([grader.grade_now(case, reply) for grader in graders])


def reference_fails(cases: Sequence[Case], settings: Json) -> Iterator[Finding]:
    shared = list(map(NamedGrader, settings.get("graders", ())))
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
    texts = [grader for grader in graders if grader.type in TEXT_GRADERS]
    comparing = [grader.spec for grader in texts if uses_expected(grader.spec)]
    if any(spec["type"] in ("regex", "contains") or _takes_it_apart(spec) for spec in comparing):
        return []
    return [grader for grader in texts if not (grader.type in _SELF_EVIDENT and uses_expected(grader.spec))]


def _takes_it_apart(spec: Json) -> bool:
    return bool(spec.get("negate") or spec.get("extract") or spec.get("match") == "any")


def _failure(graders: Sequence[NamedGrader], case: Case) -> Grade | None:
    reply = Reply(case.expected)
    grades = (grader.grade_now(case, reply, OutputForm(answer="$")) for grader in graders)
    return next((grade for grade in grades if not grade.passed), None)
