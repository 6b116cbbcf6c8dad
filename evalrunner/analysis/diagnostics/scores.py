"""What a run's scores give away, across its variants."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from evalrunner.analysis.diagnostics.finding import Finding
from evalrunner.analysis.noise import LARGEST_BLIND_SPOT
from evalrunner.analysis.sides import SLACK, Side
from evalrunner.analysis.wording import share, span
from evalrunner.english import count
from evalrunner.records import Grade
from evalrunner.stats import too_many_never_pass

_PLENTY_OF_TRIES = 8  # a case that fails this many is worth reading, whatever the others do


def saturated(sides: Sequence[Side]) -> Iterator[Finding]:
    top = max(sides, key=lambda side: side.bounds[0])
    if top.bounds[0] >= 0.95 - SLACK:
        message = f"The score is {share(top.estimate['score'])} ({span(*top.estimate['ci'])}): little is left to gain."
        advice = "Climb on cost or latency and hold the score, or add cases that people find hard."
        yield Finding("saturated", "note", message, advice, variant=top.variant)


def too_noisy(sides: Sequence[Side]) -> Iterator[Finding]:
    if not (scored := [side for side in sides if side.scored]):
        return
    side = max(scored, key=lambda side: (len(side.scored), side.noise["detectable_change"]))
    if side.noise["detectable_change"] > LARGEST_BLIND_SPOT:
        yield Finding("too_noisy", "warning", side.noise["message"], side.noise["advice"], variant=side.variant)


def always_fails(sides: Sequence[Side]) -> Iterator[Finding]:
    tallies: dict[str, tuple[int, int]] = {}  # each case's graded and passed trials
    for result in (result for side in sides for result in side.scored):
        graded, passed = tallies.get(result.case.id, (0, 0))
        tallies[result.case.id] = graded + len(result.scores), passed + result.passed
    if len(tallies) >= 5 and not any(passed for _, passed in tallies.values()):
        advice = "Read a few transcripts: this is more often a wrong grader, column or prompt than a hopeless app."
        message = f"No trial of any of the {len(tallies):,} cases passed."
        yield Finding("always_fails", "error", message, advice, list(tallies))
        return
    failing = {case: graded for case, (graded, passed) in tallies.items() if graded > 1 and not passed}
    if failing and (_are_few(failing, len(tallies)) or _stand_apart(Counter(tallies.values()))):
        fewest, most = min(failing.values()), max(failing.values())
        tries = str(most) if fewest == most else f"{fewest} to {most}"
        message = f"{len(failing):,} of {count(len(tallies), 'case')} failed every trial ({tries} each)."
        advice = (
            "Read them: the expected answer may be wrong, or the case may ask for what its input does not say. "
            "Fix or retire those, and keep the ones that are only hard."
        )
        yield Finding("always_fails", "note", message, advice, list(failing))


def _are_few(failing: dict[str, int], cases: int) -> bool:
    """Whether they stand out in an otherwise good eval: 3 cases, or a tenth of them. `failing` has each one's tries.

    Beyond 3 tries the share shrinks, as does that of the hard cases that never pass in any eval.
    """
    most = max(3, 0.3 * cases / max(3, *failing.values()))
    return len(failing) <= most + SLACK and 2 * len(failing) < cases


def _stand_apart(tallies: Counter[tuple[int, int]]) -> bool:
    """Whether more cases never pass than luck and hard cases explain. `tallies` counts (graded, passed)."""
    tries, cases = Counter(graded for graded, _ in tallies.elements() if graded > 1).most_common(1)[0]
    passing = [tallies[tries, passed] for passed in range(tries + 1)]
    if tries >= _PLENTY_OF_TRIES or not passing[1]:
        return True
    if tries == 2:
        return False
    failure_rate = 1 - sum(passed * number for passed, number in enumerate(passing)) / (tries * cases)
    few_come_close = passing[1] <= 4 and cases * failure_rate**tries < 0.2
    return few_come_close or too_many_never_pass(passing)


def grader_flips(sides: Sequence[Side]) -> Iterator[Finding]:
    checks: dict[str, list[tuple[str, bool]]] = defaultdict(list)
    for trial in (trial for side in sides for trial in side.trials if trial.second_grades):
        first = {grade.grader: grade for grade in trial.grades if grade.score is not None}
        for second in trial.second_grades:
            if second.score is not None and second.grader in first:
                checks[second.grader].append((trial.case_id, _flipped(first[second.grader], second)))
    for grader, pairs in checks.items():
        flipped = [case for case, flip in pairs if flip]
        if 10 * len(flipped) >= len(pairs):
            message = f'"{grader}" changed its verdict on {len(flipped)} of {count(len(pairs), "answer")} graded twice.'
            advice = "Make each claim checkable from the answer alone, or use a stronger judge; then calibrate it."
            yield Finding("grader_flips", "warning", message, advice, flipped)


def _flipped(first: Grade, second: Grade) -> bool:
    return first.passed != second.passed or abs((first.score or 0) - (second.score or 0)) >= 0.5
