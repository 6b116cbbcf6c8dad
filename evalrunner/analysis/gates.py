"""An eval's gates, and the stored run that the no_regression gate compares with.

A gate passes only if it holds with every unscored trial against it. It fails only if it fails with every unscored
trial in its favour.
"""

from collections.abc import Callable, Iterator, Sequence
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from evalrunner.analysis.comparison import compare_variants
from evalrunner.analysis.results import (
    SLACK,
    CaseResult,
    CaseResults,
    VariantResults,
    answered,
    bounds,
    known_cost,
    known_variant,
    latencies,
    results_by_variant,
    split_folder_and_variant,
)
from evalrunner.analysis.versions import check_gradable_alike, has_same_graders, is_same_test
from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem, as_argument, did_you_mean
from evalrunner.records import Json
from evalrunner.stats import percentile
from evalrunner.store import Manifest, StoredRun, open_run, read_manifest
from evalrunner.wording import count

FEWEST_CASES = 10  # for a metric that does not apply to most of its grader's cases, as when the app refuses them


def check_baseline(evaluation: Eval) -> list[Problem]:
    """Why the gate could not be decided, before anything is spent."""
    settings, variants = evaluation.settings, [variant.id for variant in evaluation.variants]
    if not (named := settings.gates.no_regression):
        return []
    path, chosen = split_folder_and_variant(named, evaluation.folder)
    try:
        manifest = read_manifest(path)
        if not (is_same_test(manifest, evaluation.version, settings) or _shares_cases(manifest, evaluation)):
            regrade = f"evalrunner regrade {as_argument(path)} --out NEW"
            fix = f"run the baseline's app again, or if only graders changed: {regrade}"
            raise InputError(Problem(str(path), "it is a run of another version of the eval", fix))
        used = {_counterpart(manifest, path, variant, chosen) for variant in ([chosen] if chosen else variants)}
        check_gradable_alike(manifest, path, used, settings)
    except InputError as error:
        return [
            Problem(found.place, f"the no_regression baseline: {found.cause}", found.fix) for found in error.problems
        ]
    return []


def _shares_cases(baseline: Manifest, evaluation: Eval) -> bool:
    """Whether only the cases differ, and not all of them."""
    if not has_same_graders(baseline, evaluation.grader_hashes, evaluation.settings):
        return False
    old, new = (
        parts and parts.columns.keys() for parts in (baseline.settings.version_parts, evaluation.settings.version_parts)
    )
    if old != new:  # then a case's hash may change although the case has not
        return not baseline.case_hashes.keys().isdisjoint(evaluation.case_hashes)
    return not baseline.case_hashes.items().isdisjoint(evaluation.case_hashes.items())


def _baselines_of(run: StoredRun, named: str) -> dict[str, VariantResults]:
    """What each variant of `run` is compared with. Raises InputError where the baseline cannot be had."""
    path, chosen = split_folder_and_variant(named, (run.folder / run.manifest.eval_file).resolve().parent)
    baseline = open_run(path)
    by_variant = {results.variant: results for results in results_by_variant(baseline)}
    return {v.id: by_variant[_counterpart(baseline.manifest, path, v.id, chosen)] for v in run.manifest.variants}


def _counterpart(baseline: Manifest, path: Path, variant: str, chosen: str | None) -> str:
    ids = [variant.id for variant in baseline.variants]
    if chosen:
        return known_variant(chosen, ids, str(path))
    if len(ids) > 1 and variant not in ids:
        fix = f"name one of {', '.join(ids)} after the folder, as in {path.name}:{ids[0]}"
        raise InputError(Problem(str(path), f'it has several variants, and none is "{variant}"', fix))
    return variant if variant in ids else ids[0]


class GateResult(NamedTuple):
    holds_at_worst: bool
    holds_at_best: bool
    message: str

    @property
    def verdict(self) -> str:
        return "pass" if self.holds_at_worst else "undecided" if self.holds_at_best else "fail"


def _undecided(message: str) -> GateResult:
    return GateResult(False, True, message)


def check_limits(results: CaseResults, gates: Json) -> list[tuple[str, GateResult]]:
    """Each gate with its name, except no_regression, which needs another run."""
    return [(name, found) for name, check in _CHECKS.items() if name in gates for found in check(results, gates[name])]


def check_gates(by_variant: Sequence[VariantResults]) -> list[Json]:
    """Every gate, for every variant of one run."""
    gates = by_variant[0].run.manifest.settings.gates.as_json()
    outcomes = [(name, results, outcome) for results in by_variant for name, outcome in check_limits(results, gates)]
    if "no_regression" in gates:
        found = _no_regression(by_variant, gates["no_regression"])
        outcomes += [("no_regression", results, outcome) for results, outcome in zip(by_variant, found, strict=True)]
    return [
        {"gate": name, "variant": results.variant, "verdict": outcome.verdict, "message": outcome.message}
        for name, results, outcome in outcomes
    ]


def _min_score(results: CaseResults, least: float) -> Iterator[GateResult]:
    yield _at_least("the score", results.cases, least)


def _min_score_by_tag(results: CaseResults, minimums: dict[str, float]) -> Iterator[GateResult]:
    for tag, least in minimums.items():
        cases = _tagged(results, tag)
        yield _at_least(f'the score of "{tag}"', cases, least) if cases else _no_such_tag(tag)


def _at_least(subject: str, cases: Sequence[CaseResult], least: float) -> GateResult:
    worst, best = bounds(cases)
    unscored = sum(result.unscored for result in cases)
    low, high, minimum = (f"{100 * value:.4g}%" for value in (worst, best, least))  # 84.96% must not read as 85%
    found = f"{low} to {high}, depending on {count(unscored, 'unscored trial')}" if unscored else low
    message = f"{subject} is {found}; the minimum is {minimum}"
    return GateResult(worst >= least - SLACK, best >= least - SLACK, message)


def _metric_limits(results: CaseResults, limits: dict[str, float]) -> Iterator[GateResult]:
    """Minimums, or for metrics where less is better, maximums."""
    found = results.measurements
    for name, limit in limits.items():
        metric = (named := found.catalog.find(name)) and named.with_limit(limit)
        if metric is None or found.value(metric) is None:
            reported = [known for known, other in found.metrics.items() if found.value(other) is not None]
            misspelt = f'no scored trial has the metric "{name}"; {did_you_mean(name, reported)}'
            yield _undecided(f"{name} applies to no scored trial" if name in found.catalog.declared else misspelt)
            continue
        worst, best, is_share = found.value(metric, "worst"), found.value(metric, "best"), found.is_share(metric)
        assert worst is not None and best is not None
        shown = [f"{100 * x:.4g}%" if is_share else f"{x:.6g}" for x in (*sorted([worst, best]), limit)]
        value, cases = shown[0], found.estimate(metric)["cases"]
        if unknown := found.unknown(metric):
            span = f"{shown[0]} to {shown[1]}" if is_share else "unknown"
            value = f"{span}, depending on {count(unknown, 'unscored trial' if is_share else 'unmeasured trial')}"
        elif cases < len(results.cases):
            value += f" on {cases:,} of {count(len(results.cases), 'case')}"
        sign, word = (-1, "maximum") if metric.lower_is_better else (1, "minimum")
        message = f"{name} is {value}; the {word} is {shown[2]}"
        holds, may_hold = (sign * (x - limit) >= -SLACK for x in (worst, best))
        graded = sum(found.catalog.has(result.case.id, metric.grader) for result in results.cases)
        if holds and cases < min(FEWEST_CASES, graded / 2):
            needs = f"it must apply to {FEWEST_CASES} cases, or to half of those that have its grader"
            yield _undecided(f"{message}, but {needs} (give the grader only to the cases that it is for)")
        else:
            yield GateResult(holds, may_hold, message)


def _all_pass(results: CaseResults, tags: Sequence[str]) -> Iterator[GateResult]:
    for tag in tags:
        cases = _tagged(results, tag)
        failed = [result.case.id for result in cases if result.passed < len(result.scores)]
        if not cases:
            yield _no_such_tag(tag)
        elif failed:
            listed = ", ".join(failed[:5]) + (", ..." if len(failed) > 5 else "")
            yield GateResult(
                False, False, f'{len(failed):,} of {count(len(cases), "case")} of "{tag}" failed: {listed}'
            )
        elif unscored := sum(result.unscored for result in cases):
            yield _undecided(f'no case of "{tag}" failed, but there is no score for {count(unscored, "trial")}')
        else:
            yield GateResult(True, True, f'every case of "{tag}" passed ({len(cases):,})')


def _tagged(results: CaseResults, tag: str) -> list[CaseResult]:
    return [result for result in results.cases if tag in result.case.tags]


def _no_such_tag(tag: str) -> GateResult:
    return _undecided(f'no case in this run has the tag "{tag}"')


def _max_cost(results: CaseResults, most: float) -> Iterator[GateResult]:
    spent, answers, limit = known_cost(results.trials), answered(results.trials), f"the limit is ${most:g}"
    if spent > most + SLACK:
        yield GateResult(False, False, f"the app cost ${spent:.6g}; {limit}")
    elif not answers or any(trial.cost_usd is None for trial in answers):
        fix = "give each model that it or its tools call a price under `prices`, or have the app report it"
        yield _undecided(f"the app's cost is unknown ({fix}); {limit}")
    elif unknown := sum(trial.cost_usd is None for trial in results.trials):
        rest = f"an unknown amount in {count(unknown, 'trial')} that errored or crashed"
        yield _undecided(f"the app cost ${spent:.6g}, and {rest}; {limit}")
    elif any(trial.may_cost_more for trial in results.trials):
        yield _undecided(f"the app cost ${spent:.6g} or more (see the note unseen_cost); {limit}")
    elif missing := results.planned - len(answers):
        worst = spent + missing * max(trial.cost_usd or 0.0 for trial in results.trials)
        rest = f"${worst:.6g} with {_missing(results, missing, 'unanswered')} as expensive as the most expensive"
        yield GateResult(worst <= most + SLACK, True, f"the app cost ${spent:.6g}, or {rest}; {limit}")
    else:
        yield GateResult(True, True, f"the app cost ${spent:.6g}; {limit}")


def _max_latency(results: CaseResults, most: float) -> Iterator[GateResult]:
    seconds = latencies(results.trials)
    if not seconds:
        yield _undecided(f"the latency is unknown; the limit is {most:g} s")
        return
    missing = results.planned - len(seconds)
    worst, best = (percentile(seconds + [filler] * missing, 95) for filler in (inf, 0.0))
    without = f" without {_missing(results, missing, 'unmeasured')}" if missing else ""
    message = f"the p95 latency is {percentile(seconds, 95):.3g} s{without}; the limit is {most:g} s"
    yield GateResult(worst <= most + SLACK, best <= most + SLACK, message)


def _missing(results: CaseResults, trials: int, kind: str) -> str:
    """Resuming does not run a crashed trial again, so the reader must know which they are."""
    crashed = sum(trial.crashed for trial in results.trials)
    return count(trials, f"{kind} trial") + (f" ({crashed:,} crashed)" if crashed else "")


def _no_regression(by_variant: Sequence[VariantResults], named: str) -> list[GateResult]:
    try:
        baselines = _baselines_of(by_variant[0].run, named)
        comparisons = [
            compare_variants(baselines[results.variant], results, among=len(by_variant)) for results in by_variant
        ]
    except InputError as error:  # the baseline may have stayed behind when the run was copied to this machine
        return [_undecided(f"cannot compare with {named}: {error.problems[0].cause}")] * len(by_variant)
    return [
        GateResult(
            "worse" not in found["possible_verdicts"],
            found["verdict"] != "worse",
            " ".join([f"against {named}: {found['reason']}.", *found["notes"]]),
        )
        for found in comparisons
    ]


_CHECKS: dict[str, Callable[[CaseResults, Any], Iterator[GateResult]]] = {
    "min_score": _min_score,
    "min_score_by_tag": _min_score_by_tag,
    "min_metric": _metric_limits,
    "max_metric": _metric_limits,
    "all_pass": _all_pass,
    "max_cost_usd": _max_cost,
    "max_latency_s": _max_latency,
}
