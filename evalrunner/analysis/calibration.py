"""How far a grader agrees with labels on the same answers."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from evalrunner.analysis.breakdowns import case_means
from evalrunner.analysis.labels import Label
from evalrunner.analysis.sides import SLACK, known_variant
from evalrunner.analysis.wording import share, span
from evalrunner.english import count
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.graders.registry import JUDGES
from evalrunner.records import Grade, Json, Key, Trial, as_text
from evalrunner.stats import Interval, kappa, score_interval
from evalrunner.store import FORMAT, StoredRun, repeats_of

LEAST_AGREEMENT = 0.9
_LEAST_KAPPA = 0.6
_FEWEST_OF_EACH = 5  # cases labelled pass, and cases labelled fail


class _Check(NamedTuple):
    key: Key
    label: Label
    grade: Grade

    @property
    def agrees(self) -> bool:
        return self.grade.passed == self.label.passed


def calibrate(
    run: StoredRun, labels: Sequence[Label], *, grader: str | None = None, variant: str | None = None
) -> Json:
    """`grader` defaults to the run's only judge or only grader, and otherwise to all its graders together."""
    labelled, unmatched = _match(run, labels, variant)
    grader = _choose_grader(run, grader)
    graded = [(key, label, _grade(run.trials.get(key), grader)) for key, label in labelled.items()]
    applicable = [_Check(key, label, grade) for key, label, grade in graded if grade]
    checks = [check for check in applicable if check.grade.score is not None]
    if not checks:
        cause = f"none of the {count(len(labelled), 'labelled answer')} has a grade"
        raise InputError(Problem(str(run.folder), cause, "resume the run, or label answers that were graded"))
    agreement, worst = _agreement(checks), _agreement(applicable)
    beyond_chance = kappa([check.label.passed for check in checks], [check.grade.passed for check in checks])
    cells = Counter((check.label.passed, check.grade.passed) for check in checks)
    by_model = sum(check.label.by_model for check in checks)
    verdict, reason = _verdict(checks, agreement, worst, beyond_chance)
    return {
        "format": FORMAT,
        "name": run.manifest.name,
        "run_dir": str(run.folder),
        "grader": grader,
        "variants": list(dict.fromkeys(check.key[0] for check in checks)),
        "verdict": verdict,
        "reason": reason,
        "labels": len(checks),
        "cases": len({check.key[1] for check in checks}),
        "agreement": agreement.mean,
        "ci": [agreement.low, agreement.high],
        "kappa": beyond_chance,
        "true_passes": cells[True, True],
        "true_fails": cells[False, False],
        "false_passes": cells[False, True],
        "false_fails": cells[True, False],
        "unscored": len(applicable) - len(checks),
        "unmatched": unmatched + len(graded) - len(applicable),
        "model_labelled": by_model,
        "notes": _notes(by_model, len(applicable) - len(checks), unmatched, len(graded) - len(applicable)),
        "disagreements": _disagreements(run, [check for check in checks if not check.agrees]),
    }


def _match(run: StoredRun, labels: Sequence[Label], variant: str | None) -> tuple[dict[Key, Label], int]:
    """The label of each trial, and how many labels are for trials that the run does not have."""
    ids = [variant.id for variant in run.manifest.variants]
    default = known_variant(variant, ids, "--variant") if variant else ids[0] if len(ids) == 1 else None
    repeats = {case.id: repeats_of(case, run.manifest.repeats) for case in run.cases}
    labelled: dict[Key, Label] = {}
    unmatched = 0
    for label in labels:
        if (own := label.variant or default) is None:
            cause = f"the run has {len(ids)} variants, and this label does not say whose answer it is on"
            raise InputError(Problem(label.place, cause, f"add --variant with one of: {', '.join(ids)}"))
        if variant and own != variant and own in ids:
            continue
        numbers = [n for n in range(repeats.get(label.case_id, 0)) if own in ids and label.repeat in (None, n)]
        unmatched += not numbers
        for key in ((own, label.case_id, n) for n in numbers):
            labelled[key] = _prevailing(labelled.get(key), label)
    if not labelled:
        cause = f'no label is for a trial of this run; the first is for the case "{labels[0].case_id}"'
        raise InputError(Problem(labels[0].place, cause, "use the case ids and variants in the run's results.jsonl"))
    return labelled, unmatched


def _prevailing(earlier: Label | None, label: Label) -> Label:
    """A person's label overrules a model's. Otherwise two labels on one answer must agree."""
    if earlier and earlier.by_model != label.by_model:
        return label if earlier.by_model else earlier
    if earlier and earlier.passed != label.passed:
        cause = f'this label of "{label.case_id}" contradicts the one at {earlier.place}'
        raise InputError(Problem(label.place, cause, "keep one, or say in a `repeat` column which answer each is on"))
    return label


def _choose_grader(run: StoredRun, named: str | None) -> str | None:
    specs = [*run.manifest.config.get("graders", ()), *(spec for case in run.cases for spec in case.graders)]
    types = {spec["name"]: spec["type"] for spec in specs}
    if named is not None and named not in types:
        raise InputError(Problem("--grader", f'the run has no grader "{named}"', did_you_mean(named, types)))
    candidates = [name for name, kind in types.items() if kind in JUDGES] or list(types)
    return named or (candidates[0] if len(candidates) == 1 else None)


def _grade(trial: Trial | None, grader: str | None) -> Grade | None:
    """None where the grader does not apply to the case; a grade with no score where it could not judge."""
    if trial is None or not trial.grades:
        return Grade(None)
    if grader is None:
        deciding = [grade for grade in trial.grades if grade.passed == trial.passed]
        return Grade(trial.score, "; ".join(f"{grade.grader}: {grade.reason}" for grade in deciding), trial.passed)
    return next((grade for grade in trial.grades if grade.grader == grader), None)


def _agreement(checks: Sequence[_Check]) -> Interval:
    """A grade with no score counts as a disagreement."""
    return score_interval(case_means((check.key[1], float(check.agrees)) for check in checks))


def _verdict(
    checks: Sequence[_Check], agreement: Interval, worst: Interval, beyond_chance: float | None
) -> tuple[str, str]:
    found = f"it agrees with {share(agreement.mean)} of the labels ({span(agreement.low, agreement.high)})"
    bar = share(LEAST_AGREEMENT)
    if agreement.mean < LEAST_AGREEMENT - SLACK:
        doubt = "; too few labels to be sure" if agreement.high >= LEAST_AGREEMENT else ""
        return "do_not_trust", f"do not trust this judge: {found}, which is under {bar}{doubt}"
    for word, passed in (("pass", True), ("fail", False)):
        if (cases := len({check.key[1] for check in checks if check.label.passed == passed})) < _FEWEST_OF_EACH:
            need = f"only {count(cases, 'case')} labelled {word}, and it takes {_FEWEST_OF_EACH}"
            return "too_few_labels", f"too few labels: {found}, but with {need} to see how it does on those"
    if beyond_chance is not None and beyond_chance < _LEAST_KAPPA:
        return "do_not_trust", f"do not trust this judge: {found}, but mostly by chance (kappa {beyond_chance:.2f})"
    if agreement.low < LEAST_AGREEMENT:
        return "too_few_labels", f"too few labels: {found}, so it could still be under {bar}"
    if worst.low < LEAST_AGREEMENT:
        return "too_few_labels", f"too few labels have a grade: {found}, or {share(worst.mean)} if the rest disagree"
    return "trust", f"this judge can be trusted on answers like these: {found}"


def _notes(by_model: int, unscored: int, unmatched: int, inapplicable: int) -> list[str]:
    notes = (
        (by_model, "model-labelled: agreeing with another model is not agreeing with a person"),
        (unscored, "on answers with no grade, which count against trust but not in the agreement"),
        (unmatched, "for trials that this run does not have"),
        (inapplicable, "on cases that this grader does not cover"),
    )
    return [f"{count(number, 'label')} {'is' if number == 1 else 'are'} {what}." for number, what in notes if number]


def _disagreements(run: StoredRun, checks: Sequence[_Check]) -> list[Json]:
    transcripts = run.transcripts(check.key for check in checks)
    outputs = {(found.variant, found.case_id, found.repeat): as_text(found.output) for found in transcripts}
    return [
        {
            **dict(zip(("variant", "case_id", "repeat"), key, strict=True)),
            "kind": "false_fail" if label.passed else "false_pass",
            "output": outputs.get(key),
            "reason": grade.reason,
            "note": label.note,
            "labelled_by": "model" if label.by_model else "person",
        }
        for key, label, grade in checks
    ]
