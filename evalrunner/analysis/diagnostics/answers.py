"""What the expected answers and the text graders give away, with no app involved."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from evalrunner.analysis.diagnostics.finding import Finding
from evalrunner.analysis.wording import count, quoted, share
from evalrunner.graders import TEXT_GRADERS, combine, grade_text
from evalrunner.records import Case, Grade, Json, as_text

_SAMPLE = 500  # cases on which a constant answer is tried
_MANY_LABELS = 200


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
        outcomes = {case.id: _constant_outcome(case, settings, answer) for case in sample}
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


def _constant_outcome(case: Case, settings: Json, answer: str) -> tuple[float | None, bool | None]:
    """The score of `answer` and whether it passes. Both are unknown if some grader cannot be asked here."""
    specs = list(map(_quick, (*settings.get("graders", ()), *case.graders)))
    # The constant answer would come in whatever form `extract` looks for.
    grades = grade_text([_without(spec, "extract") for spec in specs] if answer else specs, case, answer)
    return combine(grades) if len(grades) == len(specs) else (None, None)


def reference_fails(cases: Sequence[Case], settings: Json) -> Iterator[Finding]:
    shared = _graders_of_reference(settings.get("graders", ()))
    by_answer_alone = not any(spec.get("column") for spec in shared)
    known: dict[str, Grade | None] = {}
    failures = []
    for case in cases:
        if case.expected is None or not (shared or case.graders):
            continue
        if case.graders:
            failure = _failure(_graders_of_reference([*settings.get("graders", ()), *case.graders]), case)
        elif by_answer_alone and (text := as_text(case.expected)) in known:
            failure = known[text]
        else:
            failure = known[as_text(case.expected)] = _failure(shared, case)
        if failure:
            failures.append((case.id, failure))
    if failures:
        first, grade = failures[0]
        message = (
            f"In {count(len(failures), 'case')} the expected answer fails its own graders. "
            f'For {first}, "{grade.grader}" says: {grade.reason or grade.error}'
        )
        advice = "An app that gives the expected answer would be marked wrong. Fix the answer or the grader."
        yield Finding("reference_fails", "error", message, advice, [case for case, _ in failures])


def _graders_of_reference(specs: Sequence[Json]) -> list[Json]:
    """The graders that `expected` ought to pass if it were the answer.

    There are none when some grader takes it as a pattern, a forbidden text or a mere part of the answer. Graders
    that could only compare it with itself are left out too.
    """
    texts = [_quick(spec) for spec in specs if spec["type"] in TEXT_GRADERS]
    comparing = [spec for spec in texts if uses_expected(spec)]
    if any(s["type"] in ("regex", "contains") or s.get("negate") or s.get("extract") for s in comparing):
        return []
    return [spec for spec in texts if not (spec["type"] in ("exact", "number") and uses_expected(spec))]


def _failure(specs: Sequence[Json], case: Case) -> Grade | None:
    return next((grade for grade in grade_text(specs, case, case.expected) if not grade.passed), None)


def _quick(spec: Json) -> Json:
    """A label grader indexes its labels at each call, which with a label for every case would be quadratic."""
    return _without(spec, "labels") | {"type": "exact"} if len(spec.get("labels", ())) > _MANY_LABELS else spec


def _without(spec: Json, key: str) -> Json:
    return {name: value for name, value in spec.items() if name != key}
