"""Reasons to doubt a run: a variant's trials, the scores across variants, and whether stronger models score higher."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations

from evalrunner.analysis.case_diagnostics import THOROUGH_UP_TO, Finding, Severity, case_findings, worst_first
from evalrunner.analysis.comparison import paired_amounts, paired_difference, shared_cases
from evalrunner.analysis.results import (
    LARGEST_BLIND_SPOT,
    SLACK,
    VariantResults,
    mean_output_tokens,
    points,
    quoted,
    share,
    span,
)
from evalrunner.apps import options_of
from evalrunner.errors import CUT_SHORT
from evalrunner.graders.extract import NO_ANSWER, PATH_NOT_FOUND
from evalrunner.llm.models import EFFORTS, facts_of, is_alias, same_model, strength
from evalrunner.records import Grade, Json, Trial, Variant
from evalrunner.stats import noise_of, too_many_never_pass
from evalrunner.store import SECRETS
from evalrunner.wording import count, in_one_line, listed, variant_label

_MOST_DRIFT = 0.065  # of the score, between two runs of one app
_MOST_DISAGREEMENT = 0.35  # between two repeats of one case; coin flips have 0.5
_CAUSES_NAMED = 3
_DETAILS = re.compile(r"""'[^']*'|"[^"]*"|\d+""")  # the parts in which two errors with one cause differ
_REMEDIES = {
    "errored": "Fix the app's errors, or raise limits.timeout_s or limits.retries, then resume the run.",
    "truncated": "Raise max_tokens: thinking counts against it.",
    "grader_errored": "Fix the grader's errors, then resume or regrade; the answers are kept.",
}
_IF_STOPPED = "The run stopped while these trials were under way. Resume it to finish them."
_IF_RECORDED = "A recorded answer stays as it is. Correct those rows, or leave them out with a `rows` filter."


def unscored_trials(results: VariantResults) -> Iterator[Finding]:
    if not (lost := [trial for trial in results.trials if trial.score is None]):
        return
    statuses = Counter(trial.status for trial in lost)
    kinds = ", ".join(f"{number:,} {status}" for status, number in statuses.most_common())
    message = (
        f"{len(lost):,} of {count(results.planned, 'trial')} ended without a score ({kinds}), "
        f"so the score could be anywhere from {span(*results.bounds)}."
    )
    if errors := Counter(filter(None, map(_error_of, lost))):
        error, times = errors.most_common(1)[0]
        message += f" The most common error ({count(times, 'time')}): {quoted(in_one_line(SECRETS.hide(error)), 200)}"
    is_recorded = options_of(results.run.variants_by_id[results.variant].app).is_recording
    remedies = _REMEDIES | dict.fromkeys(("errored", "truncated") if is_recorded else (), _IF_RECORDED)
    failed = {trial.status for trial in lost if not (trial.error or "").startswith(CUT_SHORT)}
    advice = " ".join(dict.fromkeys(remedies[status] for status in statuses if status in failed)) or _IF_STOPPED
    severity: Severity = "error" if len(lost) >= 0.1 * results.planned else "warning"
    yield Finding("plumbing", severity, message, advice, [trial.case_id for trial in lost], results.variant)


def _error_of(trial: Trial) -> str | None:
    return trial.error or next((grade.error for grade in trial.grades if grade.error), None)


def crashes(results: VariantResults) -> Iterator[Finding]:
    if not (crashed := [trial for trial in results.trials if trial.crashed]):
        return
    causes: dict[str, list[str]] = {}
    for trial in crashed:
        error = in_one_line(SECRETS.hide(trial.error or ""))
        causes.setdefault(_DETAILS.sub("", error), []).append(error)
    commonest = sorted(causes.values(), key=len, reverse=True)[:_CAUSES_NAMED]
    named = "; ".join(f"{quoted(errors[0], 160)} ({count(len(errors), 'trial')})" for errors in commonest)
    rest = len(crashed) - sum(map(len, commonest))
    message = (
        f"The app crashed on {len(crashed):,} of {count(results.planned, 'trial')}, and each counts as a wrong answer. "
        f"An example of each kind of error: {named}{f'; others ({rest:,})' if rest else ''}."
    )
    advice = (
        "Each trial shows its traceback and its log. If something outside the app is at fault, raise "
        "evalrunner.Unavailable or exit with 75, which leaves the trial unscored."
    )
    yield Finding("crashes", "warning", message, advice, [trial.case_id for trial in crashed], results.variant)


def answer_not_found(results: VariantResults) -> Iterator[Finding]:
    """A few outputs that lack the part are the app's fault. If most do, the path is more likely wrong."""
    missed = {
        (trial.case_id, trial.repeat): grade.reason
        for trial in results.trials
        for grade in trial.grades
        if grade.reason.startswith(NO_ANSWER)
    }
    if len(missed) > len(results.trials) / 2:
        message = (
            f"{len(missed):,} of {count(len(results.trials), 'output')} had no answer where `app.answer` says, "
            f"and each counts as wrong. For example: {quoted(next(iter(missed.values())), 200)}"
        )
        advice = "If the path is wrong, correct it and resume the run; the answers are kept."
        yield Finding("answer_not_found", "error", message, advice, [case for case, _ in missed], results.variant)


def path_not_found(results: VariantResults) -> Iterator[Finding]:
    """A grader's mistyped path would look like an app that fails every case."""
    reasons = defaultdict(list)
    for grade in (grade for trial in results.trials for grade in trial.grades if grade.score is not None):
        reasons[grade.grader].append(grade.reason)
    for grader, given in reasons.items():
        if len(given) > 1 and all(map(PATH_NOT_FOUND.search, given)):
            message = f'The path of the grader "{grader}" found nothing in any output: {quoted(given[0], 200)}'
            advice = "If the path is wrong, correct `extract` and run evalrunner regrade; the answers are kept."
            yield Finding("answer_not_found", "error", message, advice, variant=results.variant)


def model_mismatch(results: VariantResults) -> Iterator[Finding]:
    variant = results.run.variants_by_id[results.variant]
    asked, served = variant.model, {trial.model for trial in results.trials if trial.model}
    url, has_deployments = variant.app.get("base_url") or "", variant.app.get("platform") == "foundry"
    if asked and len(served) == 1 and (is_alias(asked, min(served), url) or (has_deployments and not facts_of(asked))):
        return  # an alias that led to several models is still reported
    if asked and (others := {model for model in served if not same_model(asked, model)}):
        cases = [trial.case_id for trial in results.trials if trial.model in others]
        message = f"{count(len(cases), 'trial')} asked for {asked} and got {', '.join(sorted(others))}."
        advice = "The score is not that model's. Look for a gateway, a fallback or a model name fixed in the app."
        yield Finding("model_mismatch", "error", message, advice, cases, results.variant)


UNSEEN_COST_ADVICE = (
    "If the app's subprocesses call no model, set `app.cost_usd: 0`. If they do, return a `Reply` with the whole "
    "`cost_usd`. Move a model call from the import into the function, where it is counted. Trials that have "
    "already run keep their cost as it is."
)


def unseen_cost(results: VariantResults) -> Iterator[Finding]:
    if trials := [trial for trial in results.trials if trial.may_cost_more]:
        if unknown := sum(trial.cost_usd is None for trial in trials):
            message = (
                f"The cost of {count(unknown, 'trial')} is unknown. The app called a model over a WebSocket or gRPC, "
                "or it started a process that has a key. The relay sees no such call."
            )
        else:
            message = (
                f"The cost is a lower bound. In {count(len(trials), 'trial')}, the app called a model on import or "
                "started other processes, or a Ray node was lost before your code reported its cost."
            )
        yield Finding("unseen_cost", "note", message, UNSEEN_COST_ADVICE, [t.case_id for t in trials], results.variant)


def flaky_cases(results: VariantResults) -> Iterator[Finding]:
    """Some cases flip in any eval of a model. It matters when most do, or when they move the score."""
    repeated = [result for result in results.scored if len(result.scores) > 1]
    if not (flaky := [result.case.id for result in repeated if 0 < result.passed < len(result.scores)]):
        return
    within = noise_of([result.scores for result in repeated]).within
    drift = 1.96 * (2 * within * sum(1 / len(result.scores) for result in results.scored)) ** 0.5 / len(results.scored)
    if drift < _MOST_DRIFT and 2 * within < _MOST_DISAGREEMENT:
        return
    message = (
        f"{len(flaky):,} of {count(len(repeated), 'repeated case')} both passed and failed. "
        f"Running again with nothing changed could move the score by {min(100, 100 * drift):.0f} points."
    )
    advice = (
        "Read a pass and a fail of one case side by side. If both are good answers, the case is ambiguous or the "
        "grader too strict; if not, the app is inconsistent, so look at pass^k."
    )
    yield Finding("flaky_cases", "warning", message, advice, flaky, results.variant)


def strict_grader(results: VariantResults) -> Iterator[Finding]:
    failed = [trial for trial in results.trials if trial.score is not None and not trial.passed]
    near = [(trial, g) for trial in failed for g in trial.grades if g.detail and g.detail.get("near_miss")]
    misses = len({(trial.case_id, trial.repeat) for trial, _ in near})
    if misses < max(
        2, min(0.2 * len(failed), 0.1 * len(results.trials))
    ):  # a weak app's real failures must not hide them
        return
    graders = ", ".join(sorted({f'"{grade.grader}"' for _, grade in near}))
    message = (
        f"{misses:,} of {count(len(failed), 'failed answer')} ({share(misses / len(failed))}) contain the expected "
        f"answer but fail {graders}. For example: {quoted(near[0][1].reason, 200)}"
    )
    advice = "If these answers are right, give the grader an `extract` or use `contains`, then run evalrunner regrade."
    yield Finding("strict_grader", "warning", message, advice, [trial.case_id for trial, _ in near], results.variant)


_PLENTY_OF_TRIES = 8  # a case that fails this many is worth reading, whatever the others do


def saturated(by_variant: Sequence[VariantResults]) -> Iterator[Finding]:
    top = max(by_variant, key=lambda results: results.bounds[0])
    if top.bounds[0] >= 0.95 - SLACK:
        message = f"The score is {share(top.estimate['score'])}, so these cases leave little room to show a gain."
        advice = "Use hillclimb to lower cost or latency at the same score, or add cases that people find hard."
        yield Finding("saturated", "note", message, advice, variant=top.variant)


def too_noisy(by_variant: Sequence[VariantResults]) -> Iterator[Finding]:
    if not (scored := [results for results in by_variant if results.scored]):
        return
    results = max(scored, key=lambda results: (len(results.scored), results.noise["detectable_change"]))
    if results.noise["detectable_change"] > LARGEST_BLIND_SPOT:
        yield Finding(
            "too_noisy", "warning", results.noise["message"], results.noise["advice"], variant=results.variant
        )


def always_fails(by_variant: Sequence[VariantResults]) -> Iterator[Finding]:
    tallies: dict[str, tuple[int, int]] = {}  # each case's graded and passed trials
    for result in (result for results in by_variant for result in results.scored):
        graded, passed = tallies.get(result.case.id, (0, 0))
        tallies[result.case.id] = graded + len(result.scores), passed + result.passed
    if len(tallies) >= 5 and not any(passed for _, passed in tallies.values()):
        advice = "Read a few transcripts: the cause is usually a wrong grader, column or prompt."
        message = f"No trial of any of the {len(tallies):,} cases passed."
        yield Finding("always_fails", "error", message, advice, list(tallies))
        return
    failing = {case: graded for case, (graded, passed) in tallies.items() if graded > 1 and not passed}
    if failing and (_are_few(failing, len(tallies)) or _are_beyond_chance(Counter(tallies.values()))):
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


def _are_beyond_chance(tallies: Counter[tuple[int, int]]) -> bool:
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


def cases_in_app_files(by_variant: Sequence[VariantResults]) -> Iterator[Finding]:
    run = by_variant[0].run
    files = {name: ids for name, ids in run.manifest.cases_in_app_files.items() if run.cases_by_id.keys() & ids}
    found = {case_id for ids in files.values() for case_id in ids}
    if cases := [case.id for case in run.cases if case.id in found]:
        yield in_app_files(list(files), cases)


def in_app_files(files: Sequence[str], cases: Sequence[str]) -> Finding:
    message = f"The input of {count(len(cases), 'case')} appears in {listed(files)}, which the app reads."
    advice = (
        "The app can look these up, so it may do worse on new inputs, and a climb cannot hold them out. "
        "Take them out of its files, or add new cases."
    )
    return Finding("cases_in_app_files", "warning", message, advice, cases)


def grader_flips(by_variant: Sequence[VariantResults]) -> Iterator[Finding]:
    checks: dict[str, list[tuple[str, bool]]] = defaultdict(list)
    for trial in (trial for results in by_variant for trial in results.trials if trial.second_grades):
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


_ALPHA = 0.02  # stricter than a comparison that was asked for: it is one of many checks on every run


def not_monotonic(by_variant: Sequence[VariantResults]) -> Iterator[Finding]:
    ordered = permutations(_with_variants(by_variant), 2)
    steps = [(x, y) for (a, x), (b, y) in ordered if _more_effort(a, b) or _stronger(a, b)]
    for weaker, stronger in steps:
        pairs = shared_cases(weaker, stronger)
        difference = paired_difference(pairs, 1 - _ALPHA / len(steps))
        if difference and difference.high < 0:
            strong, weak = variant_label(stronger.variant), variant_label(weaker.variant)
            message = f"{strong} should do at least as well as {weak}, but is at {points(*difference)}."
            advice = "Read its answers to these cases: the grader may punish a better answer, or the task be unclear."
            cases = [x.case.id for x, y in pairs if x.scores and y.scores and y.score < x.score]
            yield Finding("not_monotonic", "warning", message, advice, cases, stronger.variant)


def effort_ignored(by_variant: Sequence[VariantResults]) -> Iterator[Finding]:
    """Compares each model's lowest effort with its highest, where the difference should be largest."""
    by_model: dict[tuple[str | None, str | None], list[tuple[int, VariantResults]]] = {}
    for variant, results in _with_variants(by_variant):
        if variant.effort in EFFORTS:
            by_model.setdefault((variant.name, variant.model), []).append((EFFORTS.index(variant.effort), results))
    for efforts in (efforts for efforts in by_model.values() if len(efforts) > 1):
        (_, low), *_, (_, high) = sorted(efforts, key=lambda ranked: ranked[0])
        ratio = paired_amounts(shared_cases(low, high), mean_output_tokens).ratio()
        if ratio and ratio.low <= 1 and ratio.high < 1.2:
            message = (
                f"{variant_label(high.variant)} wrote {ratio.mean:.2f} times the tokens "
                f"of {variant_label(low.variant)} ({ratio.low:.2f} to {ratio.high:.2f}), so the effort changed nothing."
            )
            advice = "Check that the app passes the effort on. If it does, the task needs no reasoning: use the lowest."
            yield Finding("effort_ignored", "warning", message, advice, variant=high.variant)


def _with_variants(by_variant: Sequence[VariantResults]) -> list[tuple[Variant, VariantResults]]:
    return list(zip(by_variant[0].run.manifest.variants, by_variant, strict=True))


def _more_effort(a: Variant, b: Variant) -> bool:
    if (a.name, a.model) != (b.name, b.model) or a.effort not in EFFORTS or b.effort not in EFFORTS:
        return False
    return EFFORTS.index(b.effort) > EFFORTS.index(a.effort)


def _stronger(a: Variant, b: Variant) -> bool:
    if (a.name, a.effort) != (b.name, b.effort) or not a.model or not b.model:
        return False
    first, second = strength(a.model), strength(b.model)
    return first is not None and second is not None and second > first


_OF_A_VARIANT = (
    unscored_trials,
    crashes,
    answer_not_found,
    path_not_found,
    model_mismatch,
    unseen_cost,
    flaky_cases,
    strict_grader,
)
_OF_A_RUN = (
    *(always_fails, grader_flips, too_noisy, saturated),
    *(not_monotonic, effort_ignored, cases_in_app_files),
)


def diagnose(by_variant: Sequence[VariantResults]) -> list[Json]:
    run = by_variant[0].run
    complete = [
        results.estimate["score"]
        for results in by_variant
        if results.scored and len(results.scored) == len(results.cases)
    ]
    thorough = len(run.cases) <= THOROUGH_UP_TO
    return worst_first(
        [
            *(finding for check in _OF_A_VARIANT for results in by_variant for finding in check(results)),
            *case_findings(run.cases, run.manifest.settings, best=max(complete, default=None), thorough=thorough),
            *(finding for check in _OF_A_RUN for finding in check(by_variant)),
        ]
    )
