"""The checks before a climb spends anything, and the forecast of what its budget allows."""

from collections.abc import Iterator
from pathlib import Path

from evalrunner.apps import options_of
from evalrunner.climb.decisions import verdict_set_of
from evalrunner.climb.ledger import ledger_paths
from evalrunner.climb.loop import RESERVE_MARGIN
from evalrunner.climb.plan import Plan
from evalrunner.climb.proposers import Proposer
from evalrunner.climb.proposers.about_app import LEFT_OUT, about_app
from evalrunner.climb.race import stage_sizes
from evalrunner.climb.records import Split
from evalrunner.climb.scratch import Scratch, absolute_paths
from evalrunner.climb.settings import alternatives
from evalrunner.climb.targets import why_not_text
from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.llm import estimate_tokens, price
from evalrunner.project import real
from evalrunner.records import Usage
from evalrunner.report.text import dollars
from evalrunner.running import REPORTS, Options, check_runnable, estimate, last_run
from evalrunner.running.files import private_paths
from evalrunner.wording import count, listed

_PROPOSAL_OUTPUT_TOKENS = (1000, 8000)


def hidden_paths(plan: Plan, *more: Path) -> frozenset[Path]:
    """The originals of what a run keeps private, with the ledger and the reports. No sandbox shows them."""
    evaluation = plan.evaluation
    records = (*ledger_paths(evaluation), evaluation.folder / REPORTS, plan.root / REPORTS)
    return frozenset(map(real, private_paths(evaluation, *records, *more)))


async def preflight(scratch: Scratch, split: Split, proposer: Proposer | None, options: Options | None = None) -> Eval:
    """Every setting must load and be runnable. The copy is left as the baseline, whose eval is returned."""
    plan = scratch.plan
    problems = [*absolute_paths(plan), *_too_few_trials(plan, split)]
    problems += [Problem(plan.document.place("proposer"), cause) for cause in (proposer.check() if proposer else ())]
    for candidate in filter(None, (*alternatives(plan.rules), plan.rules.carried, plan.rules.start)):
        try:
            evaluation = scratch.load(candidate)
            if candidate is not plan.rules.start:  # which is checked as it starts
                await check_runnable(evaluation, options)
            problems += _unpriced(plan, evaluation)
        except InputError as error:
            problems += scratch.copy.error_in_users_terms(error).problems
    if problems:
        raise InputError(*dict.fromkeys(problems))
    return evaluation


def _unpriced(plan: Plan, evaluation: Eval) -> Iterator[Problem]:
    variant, needs_cost = evaluation.variants[0], plan.rules.objective == "cost" or "cost" in plan.rules.guardrails
    is_chat = options_of(variant.app).is_model
    if needs_cost and is_chat and price(variant.model or "", Usage(), evaluation.settings.prices) is None:
        cause = f"the climb compares costs, and {variant.model} has no known price"
        yield Problem(plan.document.place("objective"), cause, "add it to the eval's `prices`")


def _trials(plan: Plan, split: Split) -> tuple[int, int, int]:
    """Of a whole round (and of the baseline), of the shortest round, and of the verdict."""
    whole = (len(split.train) + len(split.test)) * plan.rules.repeats
    shortest = stage_sizes(len(split.train) * plan.rules.repeats)[0]
    return whole, shortest, 2 * verdict_set_of(plan.rules, split).trials


def _too_few_trials(plan: Plan, split: Split) -> Iterator[Problem]:
    whole, _, verdict = _trials(plan, split)
    if plan.rules.max_trials and plan.rules.max_trials < 2 * whole + verdict:
        cause = f"the baseline ({whole:,} trials), one round ({whole:,}) and the verdict ({verdict:,}) do not fit in it"
        yield Problem(
            plan.document.place("max_trials"), cause, f"raise `max_trials` to {2 * whole + verdict:,} or more"
        )


def about_split(split: Split) -> str:
    sealed = f", {len(split.final):,} sealed for the verdict" if split.final else ""
    exposed = (
        f" ({split.exposed:,} go to train since a proposer has seen them, or would see them)" if split.exposed else ""
    )
    return f"{count(len(split.train), 'train case')}, {len(split.test):,} test{sealed}{exposed}"


def forecast(plan: Plan, split: Split, baseline: Eval) -> list[str]:
    """What the budget allows, going by the eval's last run if it has one."""
    rules, (whole, shortest, verdict) = plan.rules, _trials(plan, split)
    unused = len(plan.evaluation.cases) - len(split.train) - len(split.test) - len(split.final)
    lines = [
        f"{plan.evaluation.name}: {about_split(split)}" + f"; the split leaves out {unused:,}" * bool(unused),
        f"trials: {whole:,} for the baseline, {shortest:,} to {whole:,} a round, and {verdict:,} for the verdict; "
        f"at most {whole * (rules.rounds + 1) + verdict:,} in {count(rules.rounds, 'round')}",
        *(f"not a target: {note}" for note in plan.targets.skipped),
        *_about_proposer(plan, split),
    ]
    if rules.max_trials:
        spare = rules.max_trials - whole - verdict
        lines.append(
            f"max_trials: {rules.max_trials:,} allows {_rounds(plan, spare // whole, (spare - whole) // shortest + 1)}"
        )
    expected = estimate(baseline, last_run(plan.evaluation))
    if expected.cost_usd is None:
        if options_of(baseline.variants[0].app).is_model:
            return [
                *lines,
                f"cost: unknown, since there is no price for {listed(expected.unpriced)}; add it to `prices`",
            ]
        counted = ", and budget_usd counts what it reports" * bool(rules.budget_usd)
        return [*lines, f"cost: only the app knows it{counted}; a run of the eval may show it"]
    (low, high), (ask_low, ask_high) = (usd / expected.trials for usd in expected.cost_usd), _proposal_cost(plan)
    lines.append(
        f"cost, roughly: {dollars(whole * low)} to {dollars(whole * high)} for the baseline, and "
        f"{dollars(shortest * low + ask_low)} to {dollars(whole * high + ask_high)} a round"
    )
    if rules.budget_usd and low:
        fewest, most = (
            int((rules.budget_usd - (whole + RESERVE_MARGIN * verdict) * trial - ask) / (trials * trial + ask))
            for trial, trials, ask in ((high, whole, ask_high), (low, shortest, ask_low))
        )
        lines.append(
            f"budget_usd: {dollars(rules.budget_usd)} allows {_rounds(plan, fewest, most)}, besides the verdict"
        )
    return lines


def _about_proposer(plan: Plan, split: Split) -> Iterator[str]:
    if not plan.proposer:
        return
    low, high = _proposal_cost(plan)
    each = f", each roughly {dollars(low)} to {dollars(high)}" if high else ""
    yield f"proposer: one triage before round 1, and one patch a round{each}"
    for name, code in about_app(plan, split.train)["code"].items():
        if code == LEFT_OUT:
            yield f"not shown to the proposer: {name} seems to quote a held-out case or its answer"
        else:
            yield f"shown to the proposer: {name}, the app's entry code"
    for name, path in plan.references.items() if "model" in plan.proposer else ():
        if why := why_not_text(path):
            yield f"not shown to the proposer: {name} is {why}"


def _rounds(plan: Plan, fewest: int, most: int) -> str:
    fewest, most = (max(0, min(plan.rules.rounds, rounds)) for rounds in (fewest, most))
    return ("" if fewest == most else f"{fewest} to ") + count(most, "round")


def _proposal_cost(plan: Plan) -> tuple[float, float]:
    spec, prices = plan.proposer, plan.evaluation.settings.prices
    if "model" not in spec:
        return 0.0, 0.0
    targets = estimate_tokens("".join(plan.targets.files.values()))
    least, most = (min(tokens, spec.get("max_tokens", tokens)) for tokens in _PROPOSAL_OUTPUT_TOKENS)
    low = price(spec["model"], Usage(targets + spec["context_tokens"] // 10, least), prices)
    return low or 0.0, price(spec["model"], Usage(targets + spec["context_tokens"], most), prices) or 0.0
