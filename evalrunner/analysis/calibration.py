"""How far a grader agrees with labels on the same answers, and the pass rate corrected by those labels.

The labels say what share of the grader's passes, and of its fails, really pass. The run says how many there are of
each. docs/reference/statistics.md has the method, and benchmarks/corrected.py tests it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import fsum
from typing import Literal, NamedTuple

from evalrunner.analysis.labels import AnswerLabel, match_labels
from evalrunner.analysis.results import SLACK, share, span
from evalrunner.analysis.summary import case_means
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.graders import GraderOptions
from evalrunner.graders.metrics import Catalog
from evalrunner.graders.registry import GRADERS
from evalrunner.records import Grade, Json, Key, Trial, as_text
from evalrunner.stats import Interval, kappa, score_interval
from evalrunner.store import FORMAT, StoredRun
from evalrunner.wording import count, listed

FEWEST_OF_EACH = 10  # cases with a pass label, and cases with a fail label
_TAIL = 0.025
_STEPS = 2000  # an interval's ends are found to one part in this many


@dataclass(frozen=True)
class Sample:
    verdicts: Mapping[Key, bool]  # the grader's, on every answer that could have been labelled
    labels: Mapping[Key, bool]  # on some of those
    crashed: Collection[Key] = ()  # these fail, whoever judges
    skipped: int = 0  # answers that were drawn and got no label
    is_by_case: bool = False  # whole cases were drawn, and not single answers

    def cases_labelled(self, variants: Collection[str], passed: bool) -> int:
        return len({key[1] for key, label in self.labels.items() if key[0] in variants and label == passed})

    def is_whole(self, variants: Collection[str]) -> bool:
        return all(key in self.labels for key in self.verdicts if key[0] in variants)

    def shares(self, variants: Collection[str]) -> dict[Key, float]:
        """Each trial's part in the pass rate: variants count equally, as do a variant's cases and a case's trials."""
        keys = [key for key in (*self.verdicts, *self.crashed) if key[0] in variants]
        trials = Counter(key[:2] for key in keys)
        cases = Counter(variant for variant, _ in trials)
        return {key: 1 / (len(cases) * cases[key[0]] * trials[key[:2]]) for key in keys}

    def graded_rate(self, variants: Collection[str]) -> float:
        return fsum(share for key, share in self.shares(variants).items() if self.verdicts.get(key))


def _sums(amounts: Mapping[Key, float], by: Literal[0, 1]) -> dict[str, float]:
    """By variant (0) or by case (1)."""
    sums: dict[str, float] = defaultdict(float)
    for key, amount in amounts.items():
        sums[key[by]] += amount
    return sums


def _chances(sample: Sample) -> dict[str, float]:
    """For each labelled case, the chance that any one of its answers had of getting a label.

    A draw of answers reaches a case with many answers sooner than one with few.
    """
    answers, labels = Counter(key[1] for key in sample.verdicts), Counter(key[1] for key in sample.labels)
    sizes = Counter(answers.values())
    missed = 0.0  # the chance that the draw has not come to a given answer
    if not sample.is_by_case and len(labels) < len(answers):
        from scipy.optimize import brentq  # slow to import

        missed = brentq(lambda q: sum(n * (1 - q**size) for size, n in sizes.items()) - len(labels), 0, 1)
    return {case: (1 - missed ** answers[case]) * n / answers[case] for case, n in labels.items()}


def _weights(sample: Sample, shares: Mapping[Key, float]) -> dict[Key, float]:
    """The part of the pass rate that each label stands for. A variant with more labels does not count for more."""
    chances = _chances(sample)
    weights = {key: shares[key] / chances[key[1]] for key in sample.labels if key in shares}
    answered, labelled = _sums({key: shares[key] for key in sample.verdicts if key in shares}, 0), _sums(weights, 0)
    return {key: weight * answered[key[0]] / labelled[key[0]] for key, weight in weights.items()}


def _interval(rate: float, variance: float, cases: int, answered: float) -> tuple[float, float]:
    """Jeffreys' interval on as many coin flips as would vary this much, widened for the rule of FEWEST_OF_EACH.

    Where that rule is seldom met, the samples that meet it are the unusual ones. So a rate is ruled out only if
    the estimate would be rare even among those. `answered` is the share of the trials that did not crash.
    """
    import numpy as np
    from scipy.special import bdtr, betainc

    flips, rates = rate * (1 - rate) / variance, np.linspace(0, 1, _STEPS + 1)
    below = betainc(flips * rate + 0.5, flips * (1 - rate) + 0.5, rates)
    above = betainc(flips * (1 - rate) + 0.5, flips * rate + 0.5, 1 - rates)
    passing = np.minimum(rates / answered, 1)
    enough = np.minimum(*(bdtr(cases - FEWEST_OF_EACH, cases, other) for other in (passing, 1 - passing)))
    ruled_out = rates[np.minimum(below, above) <= _TAIL * np.minimum(1, 2 * enough)]
    low, high = ruled_out[ruled_out < rate].max(initial=0), ruled_out[ruled_out > rate].min(initial=1)
    return float(low), float(high)


def corrected_rate(sample: Sample, variants: Collection[str]) -> Interval | None:
    """For these variants together, from their own labels. None with too few labels of either kind."""
    if min(sample.cases_labelled(variants, passed) for passed in (True, False)) < FEWEST_OF_EACH:
        return None
    shares = sample.shares(variants)
    labelled = _weights(sample, shares)
    rates: dict[bool | None, float] = {None: 0.0}  # of real passes, by verdict; a crash has no verdict
    sizes, padding, unseen = {}, 0.0, {True: 0.0, False: 0.0}
    errors: dict[str, float] = defaultdict(float)  # each case's part in the estimate's error
    for verdict in (True, False):
        size = sizes[verdict] = fsum(share for key, share in shares.items() if sample.verdicts.get(key) == verdict)
        weights = {key: weight for key, weight in labelled.items() if sample.verdicts[key] == verdict}
        if not weights:
            rates[verdict], unseen[verdict] = float(verdict), size
            continue
        whole = fsum(weights.values())
        rates[verdict] = fsum(weight for key, weight in weights.items() if sample.labels[key]) / whole
        for key, weight in weights.items():
            errors[key[1]] += size * weight / whole * (sample.labels[key] - rates[verdict])
        # A pseudo-disagreement on the heaviest case keeps labels that happen to agree from looking certain.
        unlabelled = size - fsum(shares[key] for key in weights)
        heaviest = max(_sums(weights, 1).values())
        padding += size * unlabelled * (heaviest / (whole + heaviest)) ** 2
    rate = fsum(size * rates[verdict] for verdict, size in sizes.items())
    for key, part in shares.items():
        errors[key[1]] += part * (rates[sample.verdicts.get(key)] - rate)
    variance, answered = fsum(error**2 for error in errors.values()) + padding, min(1.0, fsum(sizes.values()))
    low, high = _interval(rate, max(variance, 1e-12), len({key[1] for key in labelled}), answered)
    # These could pass or fail: answers whose verdict has no label at all, and answers like the skipped ones.
    skipped = answered * sample.skipped / (sample.skipped + len(labelled))
    return Interval(rate, max(0.0, low - unseen[True] - skipped), min(answered, high + unseen[False] + skipped))


LEAST_AGREEMENT = 0.9
_LEAST_KAPPA = 0.6
_FEWEST_OF_EACH = 5  # cases labelled pass, and cases labelled fail
_NOTES = {
    "model_labelled": "model-labelled: agreeing with another model is not agreeing with a person",
    "revised": "counted as first given. A change after the grader's verdict was shown does not count",
    "undone": "undone after a disagreement was shown. That can prevent a verdict of trust",
    "unscored": "on answers with no grade. That can prevent a verdict of trust",
    "crashed": "on trials in which the app crashed, so there is no answer to label",
    "strays": "for trials that this run does not have",
    "uncovered": "on cases that this grader does not cover",
    "unsigned": "of unknown origin, and may be model-labelled. A `labelled_by` column says person or model",
}


class _GradedLabel(NamedTuple):
    key: Key
    label: AnswerLabel
    grade: Grade

    @property
    def agrees(self) -> bool:
        return self.grade.passed == self.label.passed


def measure_agreement(
    run: StoredRun, labels: Sequence[AnswerLabel], *, grader: str | None = None, variant: str | None = None
) -> Json:
    """`grader` defaults to the one that the labelling page was made for, and then as `choose_grader` says."""
    grader = choose_grader(run, grader or grader_of(run, labels))
    if not (own := labels_for(run, labels, grader)):
        names = ", ".join(dict.fromkeys(f'"{label.grader}"' for label in labels))
        fix = "name such a grader with --grader, or label the answers for another with `review --grader`"
        raise InputError(Problem(labels[0].place, f"these labels were given only for {names}", fix))
    matched, strays = match_labels(run, own, variant)
    labelled: dict[Key, AnswerLabel] = {}
    for key, label in matched:
        labelled[key] = _label_that_counts(labelled.get(key), label)
    crashed = {key for key in labelled if key in run.trials and run.trials[key].crashed}
    graded = [(key, labelled[key], grade_of(run.trials.get(key), grader)) for key in labelled if key not in crashed]
    applicable = [_GradedLabel(key, label, grade) for key, label, grade in graded if grade]
    counted = [check for check in applicable if not check.label.undone]
    undone = [check for check in applicable if check.label.undone and not check.agrees]
    checks = [check for check in counted if check.grade.score is not None]
    if not checks:
        cause = f"none of the {count(len(counted) + len(crashed), 'labelled answer')} has a grade"
        raise InputError(Problem(str(run.folder), cause, "resume the run, or label answers that were graded"))
    noted = {
        "model_labelled": sum(check.label.by_model for check in checks),
        "revised": sum(check.label.revised for check in checks),
        "undone": len(undone),
        "unscored": len(counted) - len(checks),
        "crashed": len(crashed),
        "strays": len(strays),
        "uncovered": len(graded) - len(applicable),
        "unsigned": sum(not check.label.labelled_by for check in checks),
    }
    agreement, worst = _agreement(checks), _agreement([*counted, *undone])
    beyond_chance = kappa([check.label.passed for check in checks], [check.grade.passed for check in checks])
    cells = Counter((check.label.passed, check.grade.passed) for check in checks)
    variants = list(dict.fromkeys(check.key[0] for check in checks))
    verdict, reason = _verdict(checks, agreement, worst, beyond_chance)
    return {
        "format": FORMAT,
        "name": run.manifest.name,
        "run_dir": str(run.folder),
        "grader": grader,
        "variants": variants,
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
        "unmatched": noted["strays"] + noted["uncovered"] + noted["crashed"],
        **{name: noted[name] for name in ("unscored", "model_labelled", "revised", "undone")},
        "notes": [_note(number, _NOTES[name]) for name, number in noted.items() if number],
        **_corrections(run, _sample(run, grader, labelled, own), variants, list(labelled.values())),
        "disagreements": _disagreements(run, [check for check in checks if not check.agrees]),
    }


def _label_that_counts(earlier: AnswerLabel | None, label: AnswerLabel) -> AnswerLabel:
    """A person's label wins over a model's. Next, a label for this grader wins over one for the whole answer.

    Two from the page are ordered by time, and any others must agree.
    """
    if earlier and earlier.by_model != label.by_model:
        return label if earlier.by_model else earlier
    if earlier and bool(earlier.grader) != bool(label.grader):
        return earlier if earlier.grader else label
    if earlier and earlier.labelled_at and label.labelled_at:
        return label.after(earlier)
    if earlier and earlier.passed != label.passed:
        cause = f'this label of "{label.case_id}" contradicts the one at {earlier.place}'
        raise InputError(Problem(label.place, cause, "keep one, or say in a `repeat` column which answer each is for"))
    return label


def grader_types(run: StoredRun) -> dict[str, str]:
    specs = [*run.manifest.settings.graders, *(spec for case in run.cases for spec in case.graders)]
    return {spec["name"]: spec["type"] for spec in specs}


def labels_for(run: StoredRun, labels: Sequence[AnswerLabel], grader: str | None) -> list[AnswerLabel]:
    """Without those given for another of the run's graders. A grader that the run lacks may have been renamed."""
    others = grader_types(run).keys() - {grader}
    return [label for label in labels if label.grader not in others]


def grader_of(run: StoredRun, labels: Sequence[AnswerLabel]) -> str | None:
    """The grader that was named for the labelling page, if all the labels are from such a page."""
    named = {label.grader for label in labels}
    return named.pop() if len(named) == 1 and named <= grader_types(run).keys() else None


def choose_grader(run: StoredRun, named: str | None) -> str | None:
    """The named one, the run's only judge, or its only grader. None stands for all its graders together."""
    types = grader_types(run)
    if named is not None and named not in types:
        raise InputError(Problem("--grader", f'the run has no grader "{named}"', did_you_mean(named, types)))
    candidates = [name for name, kind in types.items() if GRADERS.get(kind, GraderOptions).reads_rubric] or list(types)
    return named or (candidates[0] if len(candidates) == 1 else None)


def grade_of(trial: Trial | None, grader: str | None) -> Grade | None:
    """None where the grader does not apply to the case; a grade with no score where it could not judge."""
    if trial is None or not trial.grades:
        return Grade(None)
    if grader is None:
        deciding = [grade for grade in trial.grades if (grade.counts if trial.passed else grade.is_against)]
        return Grade(trial.score, "; ".join(f"{grade.grader}: {grade.reason}" for grade in deciding), trial.passed)
    own = (grade for grade in trial.grades if grade.grader == grader)
    return next((grade for grade in own if grade.score is not None or grade.error is not None), None)


def labellable(run: StoredRun, grader: str | None) -> list[Key]:
    """The answers on which the grader gave a verdict. A trial in which the app crashed has neither."""
    grades = {key: grade_of(trial, grader) for key, trial in run.trials.items() if trial.status == "graded"}
    return [key for key, grade in grades.items() if grade and grade.score is not None]


def _sample(
    run: StoredRun, grader: str | None, labelled: Mapping[Key, AnswerLabel], given: Sequence[AnswerLabel]
) -> Sample:
    """An undone label counts as first given: it was blind, and leaving it out would favour the grader."""
    grades = {key: grade_of(run.trials[key], grader) for key in labellable(run, grader)}
    catalog = Catalog(run.manifest.settings.graders, run.cases)
    crashed = [
        key for key, trial in run.trials.items() if trial.crashed and (grader is None or catalog.has(key[1], grader))
    ]
    positions = {label.position for label in given if label.position is not None}
    return Sample(
        verdicts={key: bool(grade and grade.passed) for key, grade in grades.items()},
        labels={key: label.passed for key, label in labelled.items() if key in grades},
        crashed=crashed,
        skipped=max(positions, default=-1) + 1 - len(positions) if grades.keys() - labelled.keys() else 0,
        is_by_case=all(label.repeat is None for label in given),
    )


def _corrected(sample: Sample, variants: Sequence[str]) -> Json | None:
    if (rate := corrected_rate(sample, variants)) is None:
        return None
    return {"score": rate.mean, "ci": [rate.low, rate.high], "uncorrected": sample.graded_rate(variants)}


def _too_few(sample: Sample, variants: Sequence[str]) -> str:
    passes, fails = (sample.cases_labelled(variants, passed) for passed in (True, False))
    advice = "Add cases, and label them" if sample.is_whole(variants) else "Label more answers"
    return (
        f"No corrected score: it needs {FEWEST_OF_EACH} cases labelled pass and {FEWEST_OF_EACH} labelled fail, "
        f"and there are {passes:,} and {fails:,}. {advice}."
    )


def _corrections(run: StoredRun, sample: Sample, variants: Sequence[str], labels: Sequence[AnswerLabel]) -> Json:
    """A grader's mistakes may differ between variants, so each has a score from its own labels alone."""
    corrected = _corrected(sample, variants)
    by_variant = {name: _corrected(sample, [name]) for name in run.variants_by_id if len(run.variants_by_id) > 1}
    lacking = [name for name, own in by_variant.items() if own is None]
    trials = [trial for name in variants for case in run.cases for trial in run.trials_of(name, case)]
    unscored = sum(trial is None or trial.score is None for trial in trials)
    notes = {
        "This assumes that the labels are a random sample of the answers. If you picked ones that looked wrong, "
        "the corrected score is biased.": not (sample.is_whole(variants) or all(label.run for label in labels)),
        f"The interval is wider for {count(sample.skipped, 'answer')} that the labeller skipped, which could pass "
        "or fail. Label them to narrow it.": sample.skipped,
        f"Like the score, it leaves out {count(unscored, 'unscored trial')}.": unscored,
        "It uses a model's labels, and so shares that model's mistakes.": any(label.by_model for label in labels),
        f"Too few labels for a corrected score of {listed(lacking)}: a variant needs {FEWEST_OF_EACH} cases labelled "
        f"pass and {FEWEST_OF_EACH} labelled fail. Label more answers.": lacking,
    }
    said = [note for note, holds in notes.items() if holds] if corrected else [_too_few(sample, variants)]
    return {"corrected": corrected, "corrected_by_variant": by_variant, "corrected_notes": said}


def _agreement(checks: Sequence[_GradedLabel]) -> Interval:
    """A grade with no score counts as a disagreement."""
    return score_interval(case_means((check.key[1], float(check.agrees)) for check in checks))


def _verdict(
    checks: Sequence[_GradedLabel], agreement: Interval, worst: Interval, beyond_chance: float | None
) -> tuple[str, str]:
    found = f"it agrees with {share(agreement.mean)} of the labels ({span(agreement.low, agreement.high)})"
    bar = share(LEAST_AGREEMENT)
    if agreement.mean < LEAST_AGREEMENT - SLACK:
        doubt = "; too few labels to be sure" if agreement.high >= LEAST_AGREEMENT else ""
        return "do_not_trust", f"do not trust this judge: {found}, which is under {bar}{doubt}"
    for word, passed in (("pass", True), ("fail", False)):
        if (cases := len({check.key[1] for check in checks if check.label.passed == passed})) < _FEWEST_OF_EACH:
            need = f"{_FEWEST_OF_EACH} cases must be labelled {word}, and there {'is' if cases == 1 else 'are'} {cases}"
            return "too_few_labels", f"too few labels: {found}, but {need}"
    if beyond_chance is not None and beyond_chance < _LEAST_KAPPA:
        return "do_not_trust", f"do not trust this judge: {found}, but mostly by chance (kappa {beyond_chance:.2f})"
    if agreement.low < LEAST_AGREEMENT:
        return "too_few_labels", f"too few labels: {found}, so it could still be under {bar}"
    if worst.low < LEAST_AGREEMENT:
        return "too_few_labels", f"too few labels can be counted: {found}, or {share(worst.mean)} if the rest disagree"
    return "trust", f"this judge can be trusted on answers like these: {found}"


def _note(number: int, what: str) -> str:
    return f"{count(number, 'label')} {'is' if number == 1 else 'are'} {what}."


def _disagreements(run: StoredRun, checks: Sequence[_GradedLabel]) -> list[Json]:
    transcripts = run.transcripts(check.key for check in checks)
    outputs = {(found.variant, found.case_id, found.repeat): as_text(found.output) for found in transcripts}
    return [
        {
            **dict(zip(("variant", "case_id", "repeat"), key, strict=True)),
            "kind": "false_fail" if label.passed else "false_pass",
            "output": outputs.get(key),
            "reason": grade.reason,
            "note": label.note,
            "labelled_by": label.labelled_by or "unknown",
            "revised": label.revised,
        }
        for key, label, grade in checks
    ]
