"""The baseline's run, and what it shows: whether the climb can work, how noisy the eval is, and what may waste tokens.

Each remark of the audit is a guess until a candidate confirms it, and finding nothing is a valid result.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from evalrunner.analysis.case_diagnostics import worst_first
from evalrunner.analysis.results import answered, cost_per_answer, noise_advice
from evalrunner.analysis.run_diagnostics import in_app_files
from evalrunner.analysis.summary import summarise
from evalrunner.apps import options_of
from evalrunner.climb.belief import often_skips_its_model
from evalrunner.climb.decisions import flat, only, verdict_set_of
from evalrunner.climb.evaluator import CACHE_ADVICE, ProjectEvaluator, stop_at_outage
from evalrunner.climb.goal import Goal, Results, by_case
from evalrunner.climb.loop import measure, slots_of
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Remark, Rules, Split, Stop
from evalrunner.climb.scratch import none_was_read
from evalrunner.climb.targets import is_code
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.llm import cache_minimum, estimate_tokens
from evalrunner.records import Json, Trial, Usage, as_text
from evalrunner.report.run import write_run_report
from evalrunner.report.text import percent
from evalrunner.running import last_run
from evalrunner.store import open_run
from evalrunner.templates import template_names
from evalrunner.wording import count, listed

MOST_LINES = 5  # named for one pattern
GOOD_HIT_RATE = 0.5


_DATED = (
    (
        r"\b(CRITICAL|IMPORTANT|MUST|NEVER|ALWAYS|WARNING|DO NOT)\b|!!",
        "capital letters and warning words",
        "current models follow plain wording, and apply such rules too widely",
        "medium",
    ),
    (
        r"(?i)\b(don'?t|do not|never) be lazy|take a deep breath|be (very|extremely) (thorough|careful)|i will tip",
        "an order to try harder",
        "older models needed it; it now only makes answers longer",
        "high",
    ),
    (
        r"(?i)step[- ]by[- ]step|scratchpad|</?thinking>|(show|write out) your (reasoning|work|thinking)",
        "an order to reason aloud",
        "the model thinks by itself and effort sets how much; written reasoning is paid for again as output",
        "high",
    ),
    (
        r"(?i)\bvalid json\b|\b(only|nothing but) json\b|\bjson only\b",
        "a request for valid JSON",
        "a schema in `output_config.format` guarantees it, with no prose",
        "medium",
    ),
    (
        r"(?i)\b(double[- ]check|re-?verify|check your (answer|work) (again|twice))",
        "an order to check again",
        "current models check their work without being asked, so it adds tokens and turns",
        "medium",
    ),
    (
        r"(?i)\b(at most|no more than|under|exactly|maximum of) \d+ (words|bullets?|sentences)",
        "a fixed limit on length",
        "the model spends effort on counting; say who reads the answer, unless the limit is a real one",
        "low",
    ),
    (
        r"(?i)\bclaude[- ](instant|[123])\b|\bgpt-?(3|4)|\b(previous|earlier|old) (prompt|version of this prompt)",
        "outdated text",
        "it mentions an old model or an old prompt",
        "medium",
    ),
    (
        r"(?i)\byou will be (graded|scored|evaluated)|\bthe grader\b",
        "a mention of the grader",
        "it aims the model at the test, and not at the task",
        "high",
    ),
)


def audit_prompts(texts: Mapping[str, str]) -> Iterator[Remark]:
    for name, text in texts.items():
        for expression, pattern, why, confidence in _DATED:
            if lines := [str(n) for n, line in enumerate(text.split("\n"), 1) if re.search(expression, line)]:
                yield Remark(f"{name}:{','.join(lines[:MOST_LINES])}", pattern, why, confidence)


def audit_cache(app: Json, model: str | None, trials: Sequence[Trial]) -> Iterator[Remark]:
    """From the baseline's train trials."""
    usages = [trial.usage for trial in trials if trial.usage]
    usage = sum(usages, Usage())
    prompt = usage.prompt_tokens
    shared = estimate_tokens(as_text([app.get("system"), app.get("prompt"), app.get("tools")]))
    is_long = (shared if "prompt" in app else prompt / max(len(usages), 1)) >= cache_minimum(model or "")
    if not prompt or not is_long or usage.cache_read_input_tokens >= GOOD_HIT_RATE * prompt:
        return
    found = f"{usage.cache_read_input_tokens / prompt:.0%} of prompt tokens came from the cache"
    if app.get("cache") is False:
        yield Remark("app.cache", found, "caching is off; add the target {param: cache, values: [true]}", "high")
    elif names := sorted(template_names(app.get("system") or "")):
        why = f"the system prompt changes with {{{{ {names[0]} }}}}; move that to `prompt`, after all that is shared"
        yield Remark("app.system", found, why, "high")
    else:
        why = "only an identical prefix is cached: put all that is shared first, and mark where it ends"
        yield Remark("app", found, why, "low")


_UNSEEN = "the baseline never opened the copy of any target, so no patch could reach the app"
_SHARED = "it is too large to copy, and it changed during the climb, so one candidate could see what another wrote"
_WARM = (
    "the app writes there, on top of data from before the climb, and does not always call a model. "
    "In a cache, old answers could pass for a cheaper candidate's"
)
# These end a climb for good. The reason of their `Stop` starts with the file that they are about, if there is one.
_FIXES = {
    _UNSEEN: "have the app read its targets by paths relative to its code or the eval",
    _SHARED: "list it under `isolation.empty` if it is a cache, or under `isolation.keep` to have it copied",
    _WARM: "list a cache under `isolation.empty`, and anything else under `isolation.keep`",
}


@dataclass(frozen=True)
class Baseline:
    results: Results
    diagnostics: list[Json]
    audit: list[Remark]


async def run_baseline(evaluator: ProjectEvaluator, in_reach: Mapping[str, Sequence[str]]) -> Baseline:
    plan, rules, folder = evaluator.plan, evaluator.plan.rules, evaluator.folder.run_of(evaluator.plan.rules.start)
    slots = slots_of(evaluator.split.train + evaluator.split.test, rules.repeats)
    _refuse_if_unsound(evaluator)
    runs_here = not folder.exists() and not evaluator.runs.options.ray
    if not options_of(plan.variant.app).is_model:  # only a reply says whether its cost is known
        _refuse_unknown_cost(plan, await evaluator.measure(rules.start, slots[:1]))
        refuse_shared_writes(evaluator)
    results = await measure(evaluator, rules.start, slots)
    run = open_run(folder)
    write_run_report(run, summary := summarise(run))
    trials = flat(results)
    stop_at_outage(trials, "baseline")
    _refuse_unknown_cost(plan, trials)
    _refuse_unknown_metrics(plan, results)
    if runs_here and none_was_read(evaluator.runs.scratch):
        _end(evaluator, _UNSEEN)
    refuse_shared_writes(evaluator)
    _refuse_warm_cache(evaluator, results)
    # The run's own warning of noise is about all of its cases; the verdict has fewer.
    diagnostics = [found for found in summary["diagnostics"] if found["code"] != "too_noisy"]
    return Baseline(
        results,
        [*_noise(plan, evaluator.split, results), *_unmet(rules, results), *_looked_up(in_reach), *diagnostics],
        _audit(plan, flat(only(results, evaluator.split.train))),
    )


def refuse_shared_writes(evaluator: ProjectEvaluator) -> None:
    scratch = evaluator.runs.scratch
    if path := scratch.isolated.written_through():
        _end(evaluator, f"{scratch.name_of(path)}: {_SHARED}")


def _refuse_warm_cache(evaluator: ProjectEvaluator, results: Results) -> None:
    """For a cache whose name does not show that it is one. The danger is that it hides a cheaper candidate's loss."""
    scratch = evaluator.runs.scratch
    is_in_doubt = evaluator.plan.rules.objective != "score" and often_skips_its_model(results)
    if is_in_doubt and (paths := scratch.isolated.written_to()):
        _end(evaluator, f"{listed(list(map(scratch.name_of, paths)))}: {_WARM}")


def _end(evaluator: ProjectEvaluator, reason: str) -> None:
    """The stop is recorded, since a resumed climb does not run the baseline again and would not notice."""
    evaluator.folder.record(Stop(reason))
    _refuse_if_unsound(evaluator)


def _refuse_if_unsound(evaluator: ProjectEvaluator) -> None:
    for stop in evaluator.folder.events(Stop):
        for cause in filter(stop.reason.endswith, _FIXES):
            place = evaluator.plan.document.place("targets") if cause == _UNSEEN else evaluator.plan.path.name
            raise InputError(Problem(place, stop.reason, f"{_FIXES[cause]}, and start a new climb"))


def _looked_up(in_reach: Mapping[str, Sequence[str]]) -> Iterator[Json]:
    if in_reach:
        cases = sorted({case_id for ids in in_reach.values() for case_id in ids})
        yield from worst_first([in_app_files(list(in_reach), cases)])


def _refuse_unknown_cost(plan: Plan, trials: list[Trial]) -> None:
    if cost_per_answer(trials) is not None or not answered(trials):
        return
    rules, data = plan.rules, plan.document.data
    needs = {
        "objective": rules.objective == "cost",
        "guardrails": "cost" in rules.guardrails,
        "budget_usd": "budget_usd" in data,
    }
    for key in (key for key, needed in needs.items() if needed):
        other = "set `app.cost_usd`, or use only `max_trials`" if key == "budget_usd" else f"take cost out of `{key}`"
        fix = f"have the app report `cost_usd` or `usage` in a Reply, or {other}; {CACHE_ADVICE}"
        raise InputError(Problem(plan.document.place(key), f"`{key}` needs the app's cost, which is unknown", fix))


def _refuse_unknown_metrics(plan: Plan, results: Results) -> None:
    """Only a run shows which parts a code grader reports, and how large they are."""
    goal, place = plan.rules.goal, plan.document.place
    places = {metric: place("guardrails", "metrics", metric.name) for metric in goal.floors}
    places |= {goal.metric: place("objective", "maximize")} if goal.metric else {}
    found = goal.measurements(results if places else {})
    for metric in (metric for metric in places if found.value(metric) is None):
        fix = did_you_mean(
            metric.name, [name for name, other in found.metrics.items() if found.value(other) is not None]
        )
        raise InputError(Problem(places[metric], f'no trial of the baseline has the metric "{metric.name}"', fix))
    if goal.metric and not found.is_share(goal.metric):
        cause = f'"{goal.metric.name}" has values outside 0 to 1, so a gain in it could not be tested'
        raise InputError(Problem(places[goal.metric], cause, "have the grader scale it to between 0 and 1"))


def _warning(code: str, message: str, advice: str) -> Json:
    return {"code": code, "severity": "warning", "message": message, "advice": advice, "cases": []}


def _unmet(rules: Rules, results: Results) -> list[Json]:
    advice = "A candidate is kept only if it meets the guardrail."
    return [_warning("guardrail_unmet", f"In the baseline, {reason}.", advice) for reason in rules.goal.unmet(results)]


def foreseen(plan: Plan, split: Split) -> list[str]:
    """For `check`: the baseline's warnings of noise and floors, from the eval's last run if that had today's cases."""
    run, wanted = last_run(plan.evaluation), split.train + split.test
    trials = run.trials.values() if run and run.manifest.eval_version == plan.evaluation.version else ()
    results = by_case(trial for trial in trials if trial.variant == plan.variant.id)
    if not results.keys() >= set(wanted):
        return ["noise: run the whole eval first, and check will say whether the verdict can show the gain you ask for"]
    results = only(results, wanted)
    is_measured = plan.rules.goal.case_scores(results)
    return list(map(_line, [*_noise(plan, split, results), *_unmet(plan.rules, results)] if is_measured else ()))


def _line(found: Json) -> str:
    return f"{found['severity']} [{found['code']}]: {found['message']} {found['advice']}".rstrip()


def _noise(plan: Plan, split: Split, results: Results) -> list[Json]:
    """Sealed cases have not run, so the same number of the baseline's cases is used in their place."""
    rules = plan.rules
    if rules.carried and rules.rounds == 1:  # only a verdict, on a gain for which the earlier climb advised its cases
        return []
    means, size = rules.goal.case_scores(results), len(verdict_set_of(rules, split).cases)
    ranked, applying = sorted(means, key=means.__getitem__), max(1, size * len(means) // len(results))
    sample = [ranked[(2 * n + 1) * len(ranked) // (2 * applying)] for n in range(applying)]
    scores = [list(map(rules.goal.trial_score, results[case_id])) for case_id in sample]
    advice = noise_advice(scores, max(rules.margin, 0.01))
    if advice["enough"]:
        return []
    key = "min_gain" if rules.objective == "score" else "tolerance"
    message = f"The noise exceeds {key} ({100 * rules.margin:g} points): the verdict's {advice['message']}"
    total = len(plan.evaluation.cases)
    share = f" That counts only the verdict's cases, which are {size:,} of the eval's {total:,}."
    return [_warning("too_noisy", message, advice["advice"] + share)]


def _audit(plan: Plan, train: list[Trial]) -> list[Remark]:
    if plan.rules.objective == "score":
        return []
    app = plan.variant.app
    texts = {name: text for name, text in plan.targets.files.items() if not is_code(name, text)}
    known = [text.strip() for text in texts.values()]
    texts |= {f"app.{key}": app[key] for key in ("system", "prompt") if app.get(key) and app[key].strip() not in known}
    return [*audit_cache(app, plan.rules.start.model, train), *audit_prompts(texts)]


def about_baseline(baseline: Baseline, split: Split, goal: Goal) -> Iterator[str]:
    results = baseline.results
    train, test = (percent(goal.value(only(results, side))) for side in (split.train, split.test))
    unscored = sum(trial.score is None for trial in flat(results))
    crashed = sum(trial.crashed for trial in flat(results))
    cautious = f" (cautious: {count(unscored, 'unscored trial')} counted as 0)" if unscored else ""
    crashes = f"; {count(crashed, 'trial')} crashed" if crashed else ""
    yield f"baseline: {f'{goal.metric.name} on ' if goal.metric else ''}train {train}, test {test}{cautious}{crashes}"
    yield from map(_line, baseline.diagnostics)
    for remark in baseline.audit:
        yield f"audit: {remark.place}: {remark.pattern}; {remark.why}"
