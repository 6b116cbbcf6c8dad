"""What one variant's trials give away."""

import re
from collections import Counter
from collections.abc import Iterator

from evalrunner.analysis.diagnostics.finding import Finding, Severity
from evalrunner.analysis.sides import Side
from evalrunner.analysis.wording import quoted, share, span
from evalrunner.english import count, in_one_line
from evalrunner.graders.extract import NO_ANSWER
from evalrunner.llm.models import same_model
from evalrunner.records import Trial
from evalrunner.stats import noise_of
from evalrunner.store import SECRETS

_MOST_DRIFT = 0.065  # of the score, between two runs of one app
_MOST_DISAGREEMENT = 0.35  # between two repeats of one case; coin flips have 0.5
_CAUSES_NAMED = 3
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\d+""")  # in which two errors of one cause differ
_REMEDIES = {
    "errored": "Fix the app's errors, or raise limits.timeout_s or limits.retries, then resume the run.",
    "truncated": "Raise max_tokens: thinking counts against it.",
    "grader_errored": "Fix the grader's errors, then resume or regrade; the answers are kept.",
}


def plumbing(side: Side) -> Iterator[Finding]:
    if not (lost := [trial for trial in side.trials if trial.score is None]):
        return
    statuses = Counter(trial.status for trial in lost)
    kinds = ", ".join(f"{number:,} {status}" for status, number in statuses.most_common())
    message = (
        f"{len(lost):,} of {count(side.planned, 'trial')} ended without a score ({kinds}), "
        f"so the score could be anywhere from {span(*side.bounds)}."
    )
    if errors := Counter(filter(None, map(_error_of, lost))):
        error, times = errors.most_common(1)[0]
        message += f" The most common error ({count(times, 'time')}): {quoted(in_one_line(SECRETS.hide(error)), 200)}"
    advice = " ".join(_REMEDIES[status] for status in statuses)
    severity: Severity = "error" if len(lost) >= 0.1 * side.planned else "warning"
    yield Finding("plumbing", severity, message, advice, [trial.case_id for trial in lost], side.variant)


def _error_of(trial: Trial) -> str | None:
    return trial.error or next((grade.error for grade in trial.grades if grade.error), None)


def crashes(side: Side) -> Iterator[Finding]:
    if not (crashed := [trial for trial in side.trials if trial.crashed]):
        return
    causes: dict[str, list[str]] = {}
    for trial in crashed:
        error = in_one_line(SECRETS.hide(trial.error or ""))
        causes.setdefault(_PARTICULARS.sub("", error), []).append(error)
    commonest = sorted(causes.values(), key=len, reverse=True)[:_CAUSES_NAMED]
    named = "; ".join(f"{quoted(errors[0], 160)} ({count(len(errors), 'trial')})" for errors in commonest)
    rest = len(crashed) - sum(map(len, commonest))
    message = (
        f"The app crashed on {len(crashed):,} of {count(side.planned, 'trial')}, and each counts as a wrong answer. "
        f"An example of each kind of error: {named}{f'; others ({rest:,})' if rest else ''}."
    )
    advice = (
        "Each trial shows its traceback and its log. If something outside the app is at fault, raise "
        "evalrunner.Unavailable or exit with 75, which leaves the trial unscored."
    )
    yield Finding("crashes", "warning", message, advice, [trial.case_id for trial in crashed], side.variant)


def answer_not_found(side: Side) -> Iterator[Finding]:
    """A few outputs that lack the part are the app's fault. If most do, the path is more likely wrong."""
    missed = {
        (trial.case_id, trial.repeat): grade.reason
        for trial in side.trials
        for grade in trial.grades
        if grade.reason.startswith(NO_ANSWER)
    }
    if len(missed) > len(side.trials) / 2:
        message = (
            f"{len(missed):,} of {count(len(side.trials), 'output')} had no answer where `app.answer` says, "
            f"and each counts as wrong. For example: {quoted(next(iter(missed.values())), 200)}"
        )
        advice = "If the path is wrong, correct it and resume the run; the answers are kept."
        yield Finding("answer_not_found", "error", message, advice, [case for case, _ in missed], side.variant)


def model_mismatch(side: Side) -> Iterator[Finding]:
    asked = next(variant.model for variant in side.run.manifest.variants if variant.id == side.variant)
    served = {trial.model for trial in side.trials}
    if asked and (others := {model for model in served if model and not same_model(asked, model)}):
        cases = [trial.case_id for trial in side.trials if trial.model in others]
        message = f"{count(len(cases), 'trial')} asked for {asked} and got {', '.join(sorted(others))}."
        advice = "The score is not that model's. Look for a gateway, a fallback or a model name fixed in the app."
        yield Finding("model_mismatch", "error", message, advice, cases, side.variant)


def flaky_cases(side: Side) -> Iterator[Finding]:
    """Some cases flip in any eval of a model. It matters when most do, or when they move the score."""
    repeated = [result for result in side.scored if len(result.scores) > 1]
    if not (flaky := [result.case.id for result in repeated if 0 < result.passed < len(result.scores)]):
        return
    within = noise_of([result.scores for result in repeated]).within
    drift = 1.96 * (2 * within * sum(1 / len(result.scores) for result in side.scored)) ** 0.5 / len(side.scored)
    if drift < _MOST_DRIFT and 2 * within < _MOST_DISAGREEMENT:
        return
    message = (
        f"{len(flaky):,} of {count(len(repeated), 'repeated case')} both passed and failed. "
        f"Running again with nothing changed could move the score by {min(100, 100 * drift):.0f} points."
    )
    advice = (
        "Read a pass and a fail of one case side by side. If both are good answers, the case is ambiguous or the "
        "grader too strict; if not, the app is unsteady, and pass^k is the figure to watch."
    )
    yield Finding("flaky_cases", "warning", message, advice, flaky, side.variant)


def strict_grader(side: Side) -> Iterator[Finding]:
    failed = [trial for trial in side.trials if trial.score is not None and not trial.passed]
    near = [(trial, g) for trial in failed for g in trial.grades if g.detail and g.detail.get("near_miss")]
    misses = len({(trial.case_id, trial.repeat) for trial, _ in near})
    if misses < max(2, min(0.2 * len(failed), 0.1 * len(side.trials))):  # a weak app's real failures must not hide them
        return
    graders = ", ".join(sorted({f'"{grade.grader}"' for _, grade in near}))
    message = (
        f"{misses:,} of {count(len(failed), 'failed answer')} ({share(misses / len(failed))}) hold the expected "
        f"one but fail {graders}. For example: {quoted(near[0][1].reason, 200)}"
    )
    advice = "If these answers are right, give the grader an `extract` or use `contains`, then run evalrunner regrade."
    yield Finding("strict_grader", "warning", message, advice, [trial.case_id for trial, _ in near], side.variant)
