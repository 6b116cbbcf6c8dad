from pathlib import Path

import click

from evalrunner.cli.output import say
from evalrunner.report.next_steps import command_line


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Write a small eval that runs as it is, with no key, to make your own. Nothing is overwritten."""
    from evalrunner.authoring.scaffolding import write_scaffold

    for path in write_scaffold(folder):
        say(f"wrote {path}")
    say(f"\nNext: {command_line('run', folder / 'eval.yaml')}")
