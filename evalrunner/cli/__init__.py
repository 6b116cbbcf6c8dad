"""The command line, and the one place that turns errors into exit codes.

A command imports what it needs inside its function, so that --help and the other commands start quickly.
"""

import gc
import signal
import sys
import threading
from difflib import get_close_matches
from importlib import import_module
from itertools import takewhile
from types import FrameType
from typing import Any, Self

import click

from evalrunner import __version__
from evalrunner.cli.output import WANTS_JSON, print_refusal, protect_streams, say
from evalrunner.errors import Exit, FatalError, InputError, Problem
from evalrunner.lazy_sdks import load_sdks_lazily
from evalrunner.store.secrets import secrets_scope

# Each command's module, in the order of --help.
COMMANDS = {
    "init": "authoring",
    "build": "authoring",
    "import": "authoring",
    "check": "running",
    "run": "running",
    "show": "analysing",
    "report": "running",
    "regrade": "running",
    "compare": "analysing",
    "triage": "analysing",
    "review": "authoring",
    "calibrate": "analysing",
    "cases": "authoring",
    "hillclimb": "running",
    "harness": "analysing",
}


class _Sigterm:
    """While it is entered, SIGTERM acts as Ctrl-C does. CI timeouts and `docker stop` send it."""

    received = False

    def __enter__(self) -> Self:
        self._is_main = threading.current_thread() is threading.main_thread()
        self._before = signal.signal(signal.SIGTERM, self._handle) if self._is_main else None
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_main:
            signal.signal(signal.SIGTERM, self._before)

    def _handle(self, _number: int, frame: FrameType | None) -> None:
        import asyncio

        self.received = True
        if callable(on_ctrl_c := signal.getsignal(signal.SIGINT)):
            on_ctrl_c(signal.SIGINT, frame)
            return
        # A shell's background job ignores SIGINT. Interrupt between the loop's tasks, so that each can save its row.
        try:
            asyncio.get_running_loop().call_soon_threadsafe(signal.default_int_handler, signal.SIGINT, None)
        except RuntimeError:
            raise KeyboardInterrupt from None


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        defined = vars(import_module(f"evalrunner.cli.{COMMANDS[cmd_name]}")).values()
        return next(each for each in defined if isinstance(each, click.Command) and each.name == cmd_name)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not ctx.resilient_parsing and (close := get_close_matches(args[0], COMMANDS)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Read from the words themselves, since a command whose usage is wrong never gets its options.
        ctx.meta[WANTS_JSON] = "--json" in takewhile("--".__ne__, args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            print_refusal(ctx, "usage", Exit.BAD_INPUT, _usage_problem(error))
            raise

    def invoke(self, ctx: click.Context) -> Any:
        sigterm = _Sigterm()
        try:
            with sigterm, secrets_scope(whole_process=True):
                code = super().invoke(ctx)
        except InputError as error:
            say(str(error))
            print_refusal(ctx, "input", code := Exit.BAD_INPUT, *error.problems)
        except (FatalError, OSError) as error:
            say(f"stopped: {error}")
            print_refusal(ctx, "stopped", code := Exit.INCOMPLETE, Problem("", str(error)))
        except (KeyboardInterrupt, click.Abort):
            say("interrupted")
            code = Exit.TERMINATED if sigterm.received else Exit.INTERRUPTED
            print_refusal(ctx, "interrupted", code, Problem("", "interrupted"))
        except click.exceptions.Exit:  # as after --help
            raise
        except click.ClickException as error:
            print_refusal(ctx, "usage", error.exit_code, _usage_problem(error))
            raise
        except Exception as error:
            print_refusal(ctx, "unexpected", Exit.INCOMPLETE, _unexpected_problem(error))
            raise
        if code == Exit.INTERRUPTED and sigterm.received:
            code = Exit.TERMINATED
        ctx.exit(int(code or Exit.DONE))


_EPILOG = """`evalrunner COMMAND --help` explains a command.

Exit codes: 0 done, 1 a gate failed or a result got worse, 2 bad input (nothing was spent), 3 incomplete,
130 interrupted."""


@click.group(
    cls=_Commands, epilog=_EPILOG, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__)
def cli() -> None:
    """Find out whether an LLM app is good, and make it better or cheaper without fooling yourself.

    To start, run `evalrunner init my-eval`.
    """


def main() -> None:
    protect_streams()
    load_sdks_lazily()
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
    finally:
        gc.freeze()  # or Python would search every object for garbage as it exits


def _unexpected(error: BaseException) -> str:
    import traceback

    if sys.flags.dev_mode:
        return "".join(traceback.format_exception(error))
    return str(_unexpected_problem(error))


def _unexpected_problem(error: BaseException) -> Problem:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    cause = f"stopped by an unexpected {type(error).__name__}: {error}"
    return Problem("", cause, "please report this bug; set PYTHONDEVMODE=1 to see the traceback")


def _usage_problem(error: click.ClickException) -> Problem:
    command = error.ctx.command_path if isinstance(error, click.UsageError) and error.ctx else ""
    return Problem(command, error.format_message(), command and f"see `{command} --help`")
