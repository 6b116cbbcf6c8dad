"""The command line: a module a command, loaded when it is asked for, and one place for exit codes."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from evalrunner import __version__
from evalrunner.cli.exits import Exit
from evalrunner.cli.output import protect_streams, say
from evalrunner.errors import FatalError, InputError
from evalrunner.store import SECRETS

COMMANDS = (
    *("init", "build", "import", "check", "run", "report", "regrade", "compare"),
    *("review", "calibrate", "cases", "hillclimb", "harness"),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"evalrunner.cli.{cmd_name}_command").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        SECRETS.clear()
        SECRETS.add_by_name(os.environ)
        try:
            code = super().invoke(ctx)
        except InputError as error:
            say(str(error))
            code = Exit.BAD_INPUT
        except (FatalError, OSError) as error:
            say(f"stopped: {error}")
            code = Exit.INCOMPLETE
        except (KeyboardInterrupt, click.Abort):
            say("interrupted")
            code = Exit.INTERRUPTED
        ctx.exit(int(code or Exit.DONE))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def cli() -> None:
    """Find out whether an LLM app is good, and make it better or cheaper without fooling yourself."""


def main() -> None:
    protect_streams()
    gc.set_threshold(50_000)  # a run's records hold no cycles, and sweeping them often takes a twentieth of its time
    try:
        sys.exit(cli(prog_name="evalrunner", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (KeyboardInterrupt, click.Abort):  # before the command began; click would exit as for a failed gate
        sys.exit(Exit.INTERRUPTED)
    except Exception as error:
        # Python's own ending would print secrets, and its exit code would pass for a failed gate.
        say(_unexpected(error))
        sys.exit(Exit.INCOMPLETE)


def _unexpected(error: BaseException) -> str:
    import traceback

    if sys.flags.dev_mode:
        return "".join(traceback.format_exception(error))
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return f"stopped by an unexpected {type(error).__name__}: {error}\n  fix: report it; PYTHONDEVMODE=1 shows where"
