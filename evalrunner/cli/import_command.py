from pathlib import Path

import click

from evalrunner.cli.options import FILE
from evalrunner.cli.output import say
from evalrunner.errors import Exit
from evalrunner.report.next_steps import command_line


@click.command("import")
@click.argument("config", type=FILE)
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for eval.yaml and its files. Nothing in it is overwritten.",
)
def command(config: Path, out: Path) -> Exit | None:
    """Convert a promptfoo config. Whatever cannot be converted is listed with its line, and the exit code is then 3."""
    from evalrunner.promptfoo import import_config
    from evalrunner.wording import count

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
