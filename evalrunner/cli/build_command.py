import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalrunner.cli.options import FILE
from evalrunner.cli.output import say
from evalrunner.errors import Exit

if TYPE_CHECKING:
    from evalrunner.authoring.guided.session import Session

redact_option = click.option(
    "--redact", multiple=True, metavar="REGEX", help="More text to replace, such as names or customer ids."
)
region_option = click.option(
    "--region", multiple=True, metavar="CODE", help="Countries of phone numbers with no + prefix.  [default: US, GB]"
)
keep_option = click.option(
    "--keep", multiple=True, metavar="COLUMN", help="A column to keep, redacted, though nothing uses it."
)
_PAIR = "INPUT EXPECTED"


@click.command("build")
@click.argument("folder", metavar="[DIR]", default="eval", type=click.Path(file_okay=False, path_type=Path))
@click.option("--about", metavar="TEXT", help="What the app does.")
@click.option(
    "--app", type=click.Choice(["claude", "openai", "python", "command", "http", "recorded"]), help="How to call it."
)
@click.option("--call", metavar="WHAT", help="The app's FILE.py:FUNCTION, command line or URL (openai: its base URL).")
@click.option("--model", multiple=True, help="claude, openai: a model under test.")
@click.option("--system", type=FILE, help="claude, openai: the system prompt.  [default: written from --about]")
@click.option("--tools", type=FILE, help="claude, openai: its tools' definitions, in either API's format.")
@click.option("--body", metavar="JSON", help='http: the request.  [default: {"input": "{{ input }}"}]')
@click.option("--answer-path", metavar="PATH", help="The JSON path of the answer, if the app returns an object.")
@click.option("--key-env", metavar="NAME", help="openai, http: the environment variable that holds its bearer token.")
@click.option("--production", type=FILE, multiple=True, help="Production transcripts or logs.")
@click.option("--tickets", type=FILE, multiple=True, help="Tickets and bug reports.")
@click.option("--written", type=FILE, multiple=True, help="Cases that you wrote.")
@click.option("--case", nargs=2, multiple=True, metavar=_PAIR, help='One case that you wrote. EXPECTED may be "".')
@click.option("--no-action", nargs=2, multiple=True, metavar=_PAIR, help="One on which the app should not act.")
@click.option("--input", multiple=True, metavar="COLUMN", help="The column of inputs or transcripts.")
@click.option("--expected", multiple=True, metavar="COLUMN", help='The column of right answers, or "-" for none.')
@click.option("--output", multiple=True, metavar="COLUMN", help="recorded: the column of the app's answers.")
@click.option("--tags", multiple=True, metavar="COLUMN", help="The column to tag and to stratify by.")
@keep_option
@click.option(
    "--drop", multiple=True, metavar="COLUMN", help='A column to leave out even if it is used, or "-" for none.'
)
@click.option(
    "--replay", type=click.Choice(["next-reply", "opening"]), help="Of a transcript: a history, or its first message."
)
@click.option("--sample", type=click.IntRange(min=1), metavar="N", help="Cases to take from a file.  [default: 100]")
@click.option("--seed", type=int, help="Of the sample.  [default: 0]")
@click.option("--retention", metavar="DAYS|unlimited", help="How long production data and tickets may be kept.")
@redact_option
@region_option
@click.option("--synthesise", type=click.IntRange(0, 200), metavar="N", help="Have a model write N more cases.")
@click.option(
    "--docs",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="Code or docs to synthesise from, and for a judge to read.",
)
@click.option(
    "--grader",
    type=click.Choice(["label", "number", "exact", "contains", "json", "tool_calls", "judge"]),
    help="In place of the proposed one.",
)
@click.option("--claim", multiple=True, metavar="TEXT", help="What the judge checks.  [default: drafted by a model]")
@click.option("--helper", metavar="MODEL", help="The model that synthesises, drafts and judges.")
@click.option("--helper-url", metavar="URL", help="An OpenAI-compatible server that has the --helper.")
@click.option("--repeats", type=click.IntRange(min=1), metavar="N", help="Trials of each case.  [default: 1]")
@click.option("--budget", type=click.FloatRange(min=0, min_open=True), metavar="USD", help="The most a run may cost.")
@click.option("--yes", "-y", is_flag=True, help="Ask nothing, and go on at each pause. The cases stay unreviewed.")
@click.option("--until", type=click.Choice(["cases", "grader"]), help="Stop after this step.")
@click.option(
    "--redo", type=click.Choice(["app", "cases", "grader", "baseline"]), help="Start again from here, replacing files."
)
def command(folder: Path, yes: bool, until: str | None, redo: str | None, **flags: Any) -> int:
    """Build an eval from real material, and run its baseline. DIR defaults to eval.

    On a terminal it asks for whatever the options leave open. Elsewhere it never asks: it stops and names the option.
    Run it again on the same DIR to go on. Options that name files, columns, cases or models may be repeated.
    """
    from evalrunner.authoring.guided.guide import open_session, prepare
    from evalrunner.authoring.guided.session import Dialogue, Paused
    from evalrunner.report.next_steps import command_line

    session = open_session(folder, Dialogue(flags, say, can_ask=on_terminal() and not yes, agrees=yes), redo)
    try:
        return _baseline(session) if prepare(session, until) else Exit.DONE
    except Paused as pause:
        say(f"\n{pause}\nTo go on: {command_line('build', folder)}{'' if session.talk.can_ask else ' --yes'}")
        return Exit.INCOMPLETE
    except (KeyboardInterrupt, click.Abort):
        say(f"\nThe finished steps are kept. To go on: {command_line('build', folder)}")
        raise


def on_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _baseline(session: "Session") -> int:
    from evalrunner import api
    from evalrunner.authoring.guided.guide import BASELINE, baseline_folder, finish
    from evalrunner.cli.checking import print_plan
    from evalrunner.cli.running import Terminal, run_and_print
    from evalrunner.config import load_eval
    from evalrunner.report.next_steps import command_line

    if BASELINE in session.progress.done:
        say(f"This eval is built. Run it with: {command_line('run', session.eval_file)}")
        return Exit.DONE
    session.talk.heading(6, "The baseline")
    print_plan(api.check(session.eval_file, listener=Terminal()).summary)
    session.talk.go_on_or_pause("Run it?", "The eval is ready, and its baseline has not run.")
    folder = baseline_folder(session, load_eval(session.eval_file))
    code = run_and_print(api.run, session.eval_file, out=folder, reuse=session.run_at(session.progress.handful))
    if code not in (Exit.DONE, Exit.FAILED):
        say(f"\nTo finish the baseline: {command_line('build', session.folder)}")
        return code
    finish(session, BASELINE)
    say(
        f"\nReview the cases: {command_line('review', session.eval_file)}"
        f"\nCheck the grader: {command_line('review', folder)}"
    )
    return code
