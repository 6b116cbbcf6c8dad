"""A triage in words, for the terminal and for the run's page."""

from collections.abc import Iterator

import click

from evalrunner.records import Json
from evalrunner.report.next_steps import Step, repeat_command
from evalrunner.report.text import clip, dollars, percent, percent_range, printable
from evalrunner.stats import proportion_interval
from evalrunner.store import StoredRun
from evalrunner.wording import count

_KINDS = {
    "real_failure": "the app's fault",
    "ambiguous_case": "the case's fault",
    "grader_fault": "a grader's fault",
    "harness_fault": "an outside fault",
    "variance": "by chance",
}
_UNSCORED = {"errored": "errored", "truncated": "cut off", "grader_errored": "not graded"}
_PRINTED = 3  # cases of each cause


def cause_group(cause: Json) -> str:
    return f"cause: {cause['name']}"


def cause_groups(triage: Json | None) -> dict[str, list[str]]:
    """The cases behind each cause, for the page's grid."""
    causes = triage["causes"] if triage and not triage["is_stale"] else ()
    return {cause_group(cause): list(dict.fromkeys(case["case_id"] for case in cause["cases"])) for cause in causes}


def cause_share(triage: Json, cause: Json) -> str:
    """With its interval, if only a sample was sorted."""
    if triage["sorted"] == triage["failures"]:
        return percent(cause["share"])
    return f"{percent(cause['share'])} ({percent_range(proportion_interval(cause['count'], triage['sorted'])[1:])})"


def cause_kinds(cause: Json) -> str:
    return ", ".join(f"{_KINDS[kind]} ({number:,})" for kind, number in cause["kinds"].items()).capitalize()


def _sample(size: int, failures: int) -> str:
    return f"{f'a random {size:,} of ' if size < failures else ''}{count(failures, 'failure')}"


def _held_out(found: Json) -> list[str]:
    left_out = f"Left out: {count(found['held_out'], 'failure')} on cases that are held out for a climb's verdict."
    return (
        [f"{left_out} --show-held-out includes them, but then no climb can hold them out."] if found["held_out"] else []
    )


def plan_text(plan: Json) -> str:
    cost = "at an unknown price" if plan["estimate_usd"] is None else f"for about {dollars(plan['estimate_usd'])}"
    budget = f" (budget {dollars(plan['budget_usd'])})" if plan["budget_usd"] else ""
    paid = f". Already paid for: {count(plan['paid_calls'], 'call')}" if plan["paid_calls"] else ""
    what = f"{_sample(plan['sample'], plan['failures'])} in {count(plan['calls'], 'call')}"
    return f"{plan['model']} will read {what}, {cost}{budget}{paid}."


def triage_notes(triage: Json) -> Iterator[str]:
    """What was sorted, and what was not."""
    if triage["sorted"]:
        cost = "" if triage["cost_usd"] is None else f", for {dollars(triage['cost_usd'])}"
        yield f"{triage['model']} sorted {_sample(triage['sorted'], triage['failures'])}{cost}."
    elif not triage["failures"]:
        yield "There is no failure to sort."
    if triage["stopped"]:
        yield f"It stopped early: {triage['stopped'].splitlines()[0].rstrip('.')}."
    yield from _held_out(triage)
    if unscored := triage["unscored"]:
        kinds = ", ".join(f"{number:,} {_UNSCORED[status]}" for status, number in unscored.items())
        yield f"Trials with no score are not wrong answers, and were not sorted: {kinds}."


def triage_steps(run: StoredRun, triage: Json) -> list[Step]:
    if triage["stopped"]:
        return [Step("Fix the cause, and run the same command again. Finished calls are not paid for again")]
    if not triage["causes"] or run.is_in_a_climb or not run.eval_file.is_file():
        return []
    return [Step("Read the cases of the largest cause, fix it, and run again", repeat_command(run))]


def print_plan(plan: Json) -> None:
    click.echo(printable(" ".join([plan_text(plan), *_held_out(plan)])))


def print_triage(triage: Json) -> None:
    lines = list(triage_notes(triage))
    has_variants = len({variant for cause in triage["causes"] for variant in cause["by_variant"]}) > 1
    for cause in triage["causes"]:
        variants = ", ".join(f"{name} ({number:,})" for name, number in cause["by_variant"].items())
        details = [cause["description"], cause_kinds(cause) + (f". Variants: {variants}" if has_variants else "")]
        details += [f"- {case['case_id']}: {case['note']}" for case in cause["cases"][:_PRINTED]]
        lines += ["", f"{cause['count']:>5,}  {clip(cause['name'], 100)}  {cause_share(triage, cause)}"]
        lines += [f"       {clip(' '.join(detail.split()), 400)}" for detail in details if detail]
    click.echo("\n".join(map(printable, lines)))
