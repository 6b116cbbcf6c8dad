"""evalrunner harness"""

from datetime import datetime
from fractions import Fraction
from pathlib import Path

import click

from evalrunner.cli.output import json_option, print_json, say
from evalrunner.errors import Exit
from evalrunner.harness import DEFAULT_LOG


def _time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'"{text}" is not an ISO 8601 date or time, such as 2026-03-02 or 2026-03-02T09:30Z') from None


def _score(text: str) -> Fraction:
    if not 0 <= float(text) <= 100:
        raise ValueError(f"{text} is not a score from 0 to 100")
    if 0 < float(text) < 1:  # an eval's min_score is a share; here that would be a gate that hardly ever fails
        raise ValueError(f"scores run from 0 to 100 here: for {text}, write {float(text) * 100:g}")
    return Fraction(str(float(text)))


@click.command()
@click.argument("events", nargs=-1, type=click.Path(path_type=Path))
@click.option("--by", type=click.Choice(["agent", "model", "run_id", "week"]), help="Also score each of these apart.")
@click.option("--since", type=_time, metavar="TIME", help="Leave out events before this ISO 8601 date or time.")
@click.option("--weights", type=click.Path(path_type=Path), metavar="FILE", help="Component weights, as JSON or YAML.")
@click.option("--min-score", type=_score, metavar="0-100", help="Exit 1 below this, or on insufficient evidence.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="reports/harness",
    show_default=True,
    help="The folder for the page.",
)
@json_option
def command(
    events: tuple[Path, ...],
    by: str | None,
    since: datetime | None,
    weights: Path | None,
    min_score: Fraction | None,
    out: Path,
    as_json: bool,
) -> Exit | None:
    """Score an agent harness's guardrails from its event log.

    EVENTS is one or more JSONL files, by default .dev-kit/trace/events.jsonl. No model is called.
    """
    from evalrunner.harness.events import collector_paused
    from evalrunner.harness.scorecard import score_files
    from evalrunner.report.next_steps import steps_text
    from evalrunner.report.scorecard import check_scorecard_folder, print_scorecard, scorecard_steps, write_scorecard

    check_scorecard_folder(out)
    with collector_paused():
        scored = score_files(events or [Path(DEFAULT_LOG)], by=by, since=since, weights_file=weights)
        shortfall = None if min_score is None else scored.whole.shortfall(min_score)
        if as_json:
            gate = None if min_score is None else {"min_score": float(min_score), "passed": shortfall is None}
            print_json(scored.to_json() | {"gate": gate})
        else:
            print_scorecard(scored)
        steps = scorecard_steps(scored, out)
        say(f"report: {write_scorecard(scored, out, steps)}")
    if min_score is not None:
        say(f"Gate failed: {shortfall}." if shortfall else "Gate passed.")
    say(steps_text(steps))
    return Exit.FAILED if shortfall else None
