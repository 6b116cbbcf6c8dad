"""The commands that make an eval and keep it current: init, build, import, review and cases."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalrunner.cli.options import FILE, FOLDER, keep_option, redact_option, region_option
from evalrunner.cli.output import say
from evalrunner.errors import Exit
from evalrunner.report.next_steps import Step, command_line, steps_text
from evalrunner.wording import count

if TYPE_CHECKING:
    from evalrunner.authoring.approvals import Reviewer
    from evalrunner.authoring.decisions import ReviewOutcome
    from evalrunner.authoring.guided.session import Session


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--skill",
    is_flag=True,
    help="Instead, write a skill that teaches a coding agent to build evals. DIR is then your project, by default "
    "the current folder.",
)
def init(folder: Path | None, skill: bool) -> None:
    """Create a small example eval in DIR.

    It runs as it is, with no API key. Edit it to make it your own. No existing file is overwritten.
    """
    from evalrunner.authoring.files import write_scaffold
    from evalrunner.authoring.skill import write_skill

    if skill:
        written = write_skill(folder or Path())
        say("\n".join(f"wrote {path}" for path in written) or "The skill is up to date.")
        say('\nNext: start your coding agent in this project, and ask it to "build an eval for this app".')
        return
    if folder is None:
        raise click.UsageError("name a folder for the eval, or give --skill")
    for path in write_scaffold(folder):
        say(f"wrote {path}")
    say(f"\nNext: {command_line('run', folder / 'eval.yaml')}")


replay_option = click.option(
    "--replay",
    type=click.Choice(["next-reply", "opening"]),
    help="What the app gets from a logged conversation: the history so far (next-reply), or only the first message"
    " (opening).",
)
_PAIR = "INPUT EXPECTED"
# The headings of `build --help`, by the first option under each.
_HEADINGS = {
    "about": "The app",
    "production": "Where the cases come from",
    "rows": "How to read the files",
    "retention": "Personal data",
    "synthesise": "Cases that a model writes",
    "grader": "The grader",
    "helper": "The helper model",
    "repeats": "The baseline",
    "yes": "Stopping and continuing",
}


class _WithHeadings(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: list[tuple[str, list[tuple[str, str]]]] = []
        for param in self.get_params(ctx):
            if param.name in _HEADINGS:
                sections.append((_HEADINGS[param.name], []))
            if sections and (record := param.get_help_record(ctx)):
                sections[-1][1].append(record)
        for heading, records in sections:
            with formatter.section(heading):
                formatter.write_dl(records)


@click.command(cls=_WithHeadings)
@click.argument("folder", metavar="[DIR]", default="eval", type=click.Path(file_okay=False, path_type=Path))
@click.option("--about", metavar="TEXT", help="What the app does, in a sentence.")
@click.option(
    "--app", type=click.Choice(["claude", "openai", "python", "command", "http", "recorded"]), help="The type of app."
)
@click.option(
    "--call",
    metavar="WHAT",
    help="How to call the app: FILE.py:FUNCTION, a command line or a URL. For an openai app, the base URL.",
)
@click.option("--model", multiple=True, help="A model to test (claude and openai apps).")
@click.option(
    "--system", type=FILE, help="The system prompt (claude and openai apps).  [default: written from --about]"
)
@click.option(
    "--tools", type=FILE, help="Tool definitions, in Anthropic's or OpenAI's format (claude and openai apps)."
)
@click.option("--body", metavar="JSON", help='The request body (http apps).  [default: {"input": "{{ input }}"}]')
@click.option("--answer-path", metavar="PATH", help="The JSON path of the answer, if the app returns an object.")
@click.option(
    "--key-env",
    metavar="NAME",
    help="The environment variable with the API key or bearer token (openai and http apps).",
)
@click.option("--production", type=FILE, multiple=True, help="A file of production transcripts, logs or traces.")
@click.option("--tickets", type=FILE, multiple=True, help="A file of tickets or bug reports.")
@click.option("--written", type=FILE, multiple=True, help="A file of cases that you wrote.")
@click.option("--case", nargs=2, multiple=True, metavar=_PAIR, help='One case that you wrote. EXPECTED may be "".')
@click.option(
    "--no-action", nargs=2, multiple=True, metavar=_PAIR, help="One case in which the app should decline or do nothing."
)
@click.option("--rows", metavar="PATH", help="The JSON path to the list of rows in a JSON or YAML file.")
@click.option(
    "--header", multiple=True, metavar="COLUMN", help="The name of each column in turn, for a table with no header row."
)
@click.option("--encoding", metavar="NAME", help="The encoding of files that are not UTF-8, such as windows-1252.")
@click.option("--input", multiple=True, metavar="COLUMN", help="The column of inputs or transcripts, or a JSON path.")
@click.option("--expected", multiple=True, metavar="COLUMN", help='The column of right answers, or "-" for none.')
@click.option("--output", multiple=True, metavar="COLUMN", help="The column of the app's answers (recorded apps).")
@click.option(
    "--tags", multiple=True, metavar="COLUMN", help="The column of tags. A sample keeps the same mix of tags."
)
@keep_option
@click.option(
    "--drop", multiple=True, metavar="COLUMN", help='Leave out this column even if it is used. "-" means none.'
)
@replay_option
@click.option(
    "--sample", type=click.IntRange(min=1), metavar="N", help="How many cases to take from each file.  [default: 100]"
)
@click.option("--seed", type=int, help="The random seed for --sample.  [default: 0]")
@click.option("--retention", metavar="DAYS|unlimited", help="How long production data and tickets may be kept.")
@redact_option
@region_option
@click.option(
    "--synthesise", type=click.IntRange(0, 200), metavar="N", help="Have a model write N cases, most of them hard."
)
@click.option(
    "--docs",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="Code or documents from which to write cases. The judge reads them too.",
)
@click.option(
    "--grader",
    type=click.Choice(["label", "number", "exact", "contains", "json", "tool_calls", "judge"]),
    help="Use this grader instead of the proposed one.",
)
@click.option(
    "--claim",
    multiple=True,
    metavar="TEXT",
    help="A statement that the judge checks in each answer.  [default: drafted by a model]",
)
@click.option("--helper", metavar="MODEL", help="The model that writes cases, drafts claims and judges answers.")
@click.option("--helper-url", metavar="URL", help="The base URL of an OpenAI-compatible server for it.")
@click.option("--helper-key-env", metavar="NAME", help="The environment variable with that server's key.")
@click.option(
    "--helper-api",
    type=click.Choice(["responses", "chat"]),
    help="The OpenAI API to use.  [default: responses at OpenAI, chat elsewhere]",
)
@click.option("--helper-max-tokens", type=click.IntRange(min=1), metavar="N", help="The most tokens in one reply.")
@click.option("--repeats", type=click.IntRange(min=1), metavar="N", help="Run each case N times.  [default: 1]")
@click.option(
    "--budget",
    type=click.FloatRange(min=0, min_open=True),
    metavar="USD",
    help="The most that a run may cost, in US dollars.",
)
@click.option(
    "--price",
    type=(str, click.FloatRange(min=0), click.FloatRange(min=0)),
    multiple=True,
    metavar="MODEL INPUT OUTPUT",
    help="US dollars per million input and output tokens, for a model with no known price.",
)
@click.option("--yes", "-y", is_flag=True, help="Ask nothing and do not pause. The cases stay unreviewed.")
@click.option("--until", type=click.Choice(["cases", "grader"]), help="Stop after this step.")
@click.option("--add", is_flag=True, help="Add cases to an earlier build, and keep its cases and graders.")
@click.option(
    "--redo",
    type=click.Choice(["app", "cases", "grader", "baseline"]),
    help="Start again from this step. Cases are replaced only if you give their source again.",
)
def build(folder: Path, yes: bool, until: str | None, redo: str | None, **flags: Any) -> int:
    """Build an eval from your logs, tickets or documents.

    It collects cases, proposes a grader and runs a baseline. DIR defaults to `eval`. Run it again on the same DIR to
    continue.

    In a terminal, it asks for anything that the options do not say. In a script, it stops and names the missing option.
    Options that name files, columns, cases or models may be repeated.
    """
    from evalrunner.authoring.guided import open_session, prepare
    from evalrunner.authoring.guided.session import Dialogue, Paused

    if redo and flags["add"]:
        raise click.UsageError("--add cannot be used with --redo")
    session = open_session(folder, Dialogue(flags, say, can_ask=on_terminal() and not yes, agrees=yes), redo)
    try:
        return _baseline(session) if prepare(session, until) else Exit.DONE
    except Paused as pause:
        say(f"\n{pause}\nTo continue: {command_line('build', folder)}{'' if session.talk.can_ask else ' --yes'}")
        return Exit.INCOMPLETE
    except (KeyboardInterrupt, click.Abort):
        say(f"\nThe finished steps are kept. To continue: {command_line('build', folder)}")
        raise


def on_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _baseline(session: "Session") -> int:
    from evalrunner import api
    from evalrunner.authoring.guided import BASELINE, baseline_folder, finish
    from evalrunner.cli.terminal import Terminal, run_and_print
    from evalrunner.report.terminal import print_plan

    if BASELINE in session.progress.done:
        say(f"This eval is built. Run it with: {command_line('run', session.eval_file)}")
        return Exit.DONE
    session.talk.heading(6, "The baseline")
    print_plan(plan := api.check(session.eval_file, listener=Terminal()).summary)
    session.talk.go_on_or_pause("Run it?", "The eval is ready, and its baseline has not run.")
    folder = baseline_folder(session, plan["name"], plan["eval_version"])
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


@click.command("import")
@click.argument("config", type=FILE)
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for eval.yaml and its files. Nothing in it is overwritten.",
)
def import_(config: Path, out: Path) -> Exit | None:
    """Convert a promptfoo config to an eval.

    Anything that cannot be converted is listed with its line, and the exit code is then 3.
    """
    from evalrunner.promptfoo import import_config

    imported = import_config(config, out)
    for heading, problems in (("Notes:", imported.notes), ("Not converted:", imported.unconverted)):
        if problems:
            say("\n".join([heading, *map(str, problems), ""]))
    left_out = f", and left out {count(len(imported.unconverted), 'thing')}" if imported.unconverted else ""
    say(
        f"Wrote {imported.path} with {count(imported.cases, 'case')}{left_out}."
        f" Next: {command_line('check', imported.path)}"
    )
    return Exit.INCOMPLETE if imported.unconverted else None


@click.command()
@click.argument("target", metavar="EVAL|RUN", type=click.Path(exists=True, path_type=Path))
@click.option("--import", "export", type=FILE, help="Import the decisions or labels that you exported from the page.")
@click.option("--approve", is_flag=True, help="Approve the eval's cases as they are now, without the page.")
@click.option(
    "--case", "ids", multiple=True, metavar="ID", help="With --approve, approve only this case. May be repeated."
)
@click.option("--by", "name", metavar="NAME", help="The person who made these decisions or labels.")
@click.option("--by-model", is_flag=True, help="Record that a model made them, not a person.")
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    default=40,
    show_default=True,
    metavar="N",
    help="How many of a run's answers to label.",
)
@click.option(
    "--grader", metavar="NAME", help="The grader to check on a run's page.  [default: the same as for calibrate]"
)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Where to write the page.")
def review(
    target: Path,
    export: Path | None,
    approve: bool,
    ids: tuple[str, ...],
    name: str | None,
    by_model: bool,
    sample: int,
    grader: str | None,
    out: Path | None,
) -> Exit | None:
    """Approve an eval's cases, or label a run's answers.

    It writes a page to open in your browser. When you are done, export your work from the page, and give that file to
    --import.

    In a script, decisions that do not come from the page are recorded as a model's, unless --by names a person.
    """
    from evalrunner.authoring.answer_review import write_labelling
    from evalrunner.authoring.approvals import Reviewer
    from evalrunner.authoring.case_review import write_review
    from evalrunner.authoring.decisions import approve_cases, import_decisions

    reviewer = Reviewer((name or "").strip(), by_model, on_terminal())
    misuses = {
        "--grader needs a run's folder, and cannot be used with --import": grader and (export or not target.is_dir()),
        "--approve needs an eval's file, and cannot be used with --import": approve and (export or target.is_dir()),
        "--case needs --approve": ids and not approve,
        "--by and --by-model need --import or --approve": (name or by_model) and not (export or approve),
        "--by takes a person's name, and cannot be used with --by-model": name is not None
        and (by_model or not reviewer.name),
    }
    if misuse := next((message for message, applies in misuses.items() if applies), None):
        raise click.UsageError(misuse)
    if approve:
        return _say_outcome(target, approve_cases(target, ids, reviewer))
    if export and target.is_dir():
        return _import_labels(target, export, reviewer)
    if export:
        return _say_outcome(target, import_decisions(target, export, reviewer))
    page = write_labelling(target, sample, grader, out) if target.is_dir() else write_review(target, out)
    say(f"Open {page}\nWhen you export your work, the page gives the command that imports it.")
    return None


def _import_labels(folder: Path, export: Path, reviewer: "Reviewer") -> Exit:
    from evalrunner.analysis.labels import LABELS
    from evalrunner.authoring.answer_review import import_labels

    done = import_labels(folder, export, reviewer, lambda problem: say(f"warning: {problem}"))
    others = {"undone": done.removed, "imported before": done.unchanged, "for cases not in this run": done.strays}
    notes = "".join(f", {number:,} {what}" for what, number in others.items() if number)
    say(f"{count(done.added, 'label')} added to {folder / LABELS}{notes}")
    if done.by_model:
        say(f"{done.by_model:,} recorded as model-labelled. If a person gave them, import them with --by NAME.")
    _say_next("Check the grader against them", "calibrate", folder, *(["--grader", done.grader] if done.grader else []))
    return Exit.DONE


def _say_outcome(eval_file: Path, outcome: "ReviewOutcome") -> Exit:
    say(f"{outcome.approved:,} approved, {outcome.edited:,} corrected or retagged, {outcome.retired:,} retired")
    if outcome.by_model:
        how = "If a person made them, use --approve --by NAME."
        say(f"{outcome.by_model:,} recorded as a model's, so the cases stay unreviewed. {how}")
    if outcome.cleared:
        say(f"{count(outcome.cleared, 'decision')} taken back")
    if outcome.repeated:
        say(f"{count(outcome.repeated, 'decision')} imported before, and not applied again")
    for problem in outcome.unapplied:
        say(f"not applied: {problem}")
    say(f"{count(outcome.unreviewed, 'case')} still unreviewed")
    if outcome.unreviewed or outcome.unapplied:
        _say_next("Write the page again, and review the rest", "review", eval_file)
    else:
        _say_next("Run the eval", "run", eval_file)
    return Exit.INCOMPLETE if outcome.unapplied else Exit.DONE


def _say_next(purpose: str, *words: str | Path) -> None:
    say(steps_text([Step(purpose, ["evalrunner", *words])]))


@click.group()
def cases() -> None:
    """Add a run's failures as cases, or retire cases."""


@cases.command()
@click.argument("folder", metavar="RUN", type=FOLDER)
@click.option("--to", "eval_file", type=FILE, required=True, metavar="EVAL", help="The eval to add the cases to.")
@click.option("--case", "ids", multiple=True, metavar="ID", help="Add only this case. May be repeated.")
@click.option("--variant", metavar="ID", help="Add only the failures of this variant.")
@click.option("--expected", metavar="TEXT", help="The right answer. Use it with a single --case.")
@replay_option
@click.option(
    "--retention",
    type=click.IntRange(1, 36_500),
    metavar="DAYS",
    help="How long the cases may be kept. Git is then told to ignore them.",
)
@keep_option
@redact_option
@region_option
def promote(
    folder: Path,
    eval_file: Path,
    ids: tuple[str, ...],
    variant: str | None,
    expected: str | None,
    replay: str | None,
    retention: int | None,
    keep: tuple[str, ...],
    redact: tuple[str, ...],
    region: tuple[str, ...],
) -> None:
    """Add a run's failures to an eval as new cases.

    The run is often one that graded production logs. Personal data is replaced with markers.
    """
    from evalrunner.authoring.promoting import failures_of, promote_cases, redactor_for
    from evalrunner.store import open_run

    if expected is not None and len(ids) != 1:
        raise click.UsageError("--expected needs exactly one --case")
    run, redactor = open_run(folder), redactor_for(eval_file, redact, region)
    failures = failures_of(run, ids, variant)
    done = promote_cases(run, failures, eval_file, expected, keep, redactor, replay=replay, retention=retention)
    say(f"{count(len(failures), 'case')} failed; {len(failures) - done.added:,} already in the eval")
    if not done.added:
        return
    say(f"{done.added:,} added to {done.file}, tagged regression\n{redactor.report()}")
    if done.cut_short:
        how = "if the app takes messages and tool calls: --replay next-reply"
        say(f"{count(done.cut_short, 'conversation')} cut before the turn that failed ({how})")
    if done.left_out:
        say(f"Columns left out, since nothing uses them (to keep one: --keep COLUMN): {', '.join(done.left_out)}")
    if done.is_retained:
        say(f"{done.file} holds data that must be deleted later, so git is told to ignore it.")
    say(f"Next: {command_line('review', eval_file)}")


@cases.command()
@click.argument("eval_file", metavar="EVAL", type=FILE)
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--reason", required=True, help="Why the cases no longer belong.")
def retire(eval_file: Path, ids: tuple[str, ...], reason: str) -> Exit:
    """Stop running some cases.

    They stay in their files, with the reason.
    """
    from evalrunner.authoring.case_edits import retire_cases

    evaluation, refused = retire_cases(eval_file, ids, reason)
    retired = count(len(set(ids)) - len(refused), "case")
    say(f"{retired} retired; {len(evaluation.cases):,} left (version {evaluation.version})")
    for problem in dict.fromkeys(refused.values()):
        say(f"not applied: {problem}")
    return Exit.INCOMPLETE if refused else Exit.DONE
