"""What `run --watch` prints after each save."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from evalrunner import api
from evalrunner.cli.output import say
from evalrunner.cli.terminal import Terminal, with_cases_printed, without_advice_on_measuring
from evalrunner.errors import Exit
from evalrunner.records import Json
from evalrunner.report.comparison import print_changes
from evalrunner.report.next_steps import steps_text
from evalrunner.report.terminal import print_line, print_summary
from evalrunner.report.text import dollars, percent
from evalrunner.report.wording import changes
from evalrunner.wording import count, variant_label


def _print_result(result: api.WatchReport, ids: tuple[str, ...], said: list[Json]) -> None:
    """`said` holds the last result's diagnostics. Of those, only errors are repeated."""
    found = result.summary["diagnostics"]
    news = [each for each in found if each["severity"] == "error" or each not in said]
    report: api.RunReport = replace(result, summary=result.summary | {"diagnostics": news})
    said[:] = said if result.is_stopped else found
    if ids and not result.is_stopped:
        report = with_cases_printed(report, ids)
    elif result.since_last:
        report = without_advice_on_measuring(report)
    if not result.is_stopped:
        print_summary(report.summary)
    for variant, since in result.since_last.items():
        of_variant = f" in {variant_label(variant)}" if len(result.summary["variants"]) > 1 else ""
        is_same = since["before"] == since["after"] and not changes(since)
        scores = "no score has changed" if is_same else f"{percent(since['before'])} to {percent(since['after'])}"
        print_line(scores, f"\nSince the last run{of_variant}:")
        print_changes(since)
    if result.paid or result.replayed:
        spent = f"; {dollars(result.spent_usd)} spent since watching began" if result.spent_usd else ""
        say(f"\n{count(result.paid, 'model call')} made, {result.replayed:,} replayed{spent}")
    say(f"report: {result.folder / 'index.html'}")
    if not result.is_stopped:  # there is no need to run again by hand
        steps = [step for step in report.steps[:1] if step.command[1:2] == ["show"]]
        if steps:
            say(steps_text(steps))


def watch_and_print(paths: tuple[Path, ...], options: dict[str, Any]) -> int:
    if paths[1:] or paths[0].is_dir():
        raise click.UsageError("--watch takes one eval file")
    taken = {"reuse", "budget_usd", *api.Selection.__annotations__}
    if others := [name for name, value in options.items() if value and name not in taken]:
        flag = "--json" if others[0] == "as_json" else f"--{others[0].replace('_', '-')}"
        raise click.UsageError(f"--watch cannot be used with {flag}")
    chosen = {name: value for name, value in options.items() if name in taken}
    api.watch(paths[0], partial(_print_result, ids=options["ids"], said=[]), listener=Terminal(), **chosen)
    return Exit.INTERRUPTED
