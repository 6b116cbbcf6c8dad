"""Running the baseline, and finding out from it whether a climb can work."""

from dataclasses import dataclass

from evalrunner.analysis import noise_advice, summarise
from evalrunner.analysis.spending import answered
from evalrunner.climb.audit import Remark, audit_cache, audit_prompts
from evalrunner.climb.lab import ProjectLab, stop_at_outage
from evalrunner.climb.loop import measure, slots_of
from evalrunner.climb.measures import amount, case_score, flat, only
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Results, Stop
from evalrunner.climb.targets import is_code
from evalrunner.climb.verdict import verdict_set_of
from evalrunner.climb.visibility import none_was_read
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json, Trial
from evalrunner.report import write_run_report
from evalrunner.store import open_run

_UNSEEN = "the baseline never opened the copy of any target, so no patch could reach the app"


@dataclass(frozen=True)
class Baseline:
    results: Results
    diagnostics: list[Json]
    audit: list[Remark]


async def run_baseline(lab: ProjectLab) -> Baseline:
    plan, rules, folder = lab.plan, lab.plan.rules, lab.folder.run_of(lab.plan.rules.start)
    slots = slots_of(lab.split.train + lab.split.test, rules.repeats)
    runs_here = not folder.exists() and not lab.runs.options.ray
    if plan.variant.app["type"] not in ("claude", "openai"):  # only a reply says whether its cost is known
        _refuse_unknown_cost(plan, await lab.measure(rules.start, slots[:1]))
    results = await measure(lab, rules.start, slots)
    run = open_run(folder)
    write_run_report(run, summary := summarise(run))
    trials = flat(results)
    stop_at_outage(trials, "baseline")
    _refuse_unknown_cost(plan, trials)
    if runs_here and none_was_read(lab.runs.scratch):
        lab.history.stop = Stop(_UNSEEN)
        lab.folder.record(lab.history.stop)  # a resumed climb has no baseline left to watch
    if lab.history.stop == Stop(_UNSEEN):
        fix = "have the app read its targets by paths relative to its code or the eval, and start a new climb"
        raise InputError(Problem(plan.document.place("targets"), _UNSEEN, fix))
    # The run's own word on noise is about all of its cases; the verdict has fewer.
    diagnostics = [found for found in summary["diagnostics"] if found["code"] != "too_noisy"]
    return Baseline(results, [*_noise(lab, results), *diagnostics], _audit(plan, flat(only(results, lab.split.train))))


def _refuse_unknown_cost(plan: Plan, trials: list[Trial]) -> None:
    if amount(trials, "cost") is not None or not answered(trials):
        return
    rules, data = plan.rules, plan.document.data
    needs = {
        "objective": rules.objective == "cost",
        "guardrails": "cost" in rules.guardrails,
        "budget_usd": "budget_usd" in data and "max_trials" not in data,
    }
    for key in (key for key, needed in needs.items() if needed):
        other = "set `max_trials`" if key == "budget_usd" else f"take cost out of `{key}`"
        fix = f"have the app report `cost_usd` or `usage` in a Reply, or {other}"
        raise InputError(Problem(plan.document.place(key), f"`{key}` needs the app's cost, which is unknown", fix))


def _noise(lab: ProjectLab, results: Results) -> list[Json]:
    """Sealed cases have not run, so as many of the baseline's cases stand in for the verdict's."""
    rules = lab.plan.rules
    ranked, size = sorted(results.values(), key=case_score), len(verdict_set_of(rules, lab.split).cases)
    sample = [ranked[(2 * n + 1) * len(ranked) // (2 * size)] for n in range(size)]
    advice = noise_advice([[trial.score or 0.0 for trial in trials] for trials in sample], max(rules.margin, 0.01))
    if advice["enough"]:
        return []
    key = "min_gain" if rules.objective == "score" else "tolerance"
    message = f"The noise exceeds {key} ({100 * rules.margin:g} points): the verdict's {advice['message']}"
    total = len(lab.plan.evaluation.cases)
    share = f" That counts only the verdict's cases, which are {size:,} of the eval's {total:,}."
    return [
        {
            "code": "too_noisy",
            "severity": "warning",
            "message": message,
            "advice": advice["advice"] + share,
            "cases": [],
        }
    ]


def _audit(plan: Plan, train: list[Trial]) -> list[Remark]:
    if plan.rules.objective == "score":
        return []
    app = plan.variant.app
    texts = {name: text for name, text in plan.targets.files.items() if not is_code(name, text)}
    known = [text.strip() for text in texts.values()]
    texts |= {f"app.{key}": app[key] for key in ("system", "prompt") if app.get(key) and app[key].strip() not in known}
    return [*audit_cache(app, plan.rules.start.model, train), *audit_prompts(texts)]
