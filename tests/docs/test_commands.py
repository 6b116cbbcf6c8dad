"""Every `evalrunner ...` that the docs show is one that the command line takes. None is run here."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

import click
import pytest
import yaml

from evalrunner.cli import cli
from tests.docs.pages import ROOT, blocks, every_page, spans

COMMAND = re.compile(r"^ *(?:\w+=\S+ )*(?:uv run (?:--\w+ \w+ )*)?evalrunner +(\S.*)", re.MULTILINE)
SHELL_OPERATORS = {"|", "||", "&&", ";", ">", ">>", "<", "2>", "2>&1"}


@pytest.fixture(autouse=True)
def paths_need_not_exist(monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda self, value, param, context: Path(value))


def commands_in(script):
    return COMMAND.findall(script.replace("\\\n", " "))


def parse(line):
    words = takewhile(lambda word: word not in SHELL_OPERATORS, shlex.split(line, comments=True))
    arguments = ["1" if word == "N" else word for word in words]
    command = cli
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        _, command, arguments = command.resolve_command(click.Context(command), arguments)
    command.make_context(command.name, arguments)


def fault_in(line, *, whole=True):
    """In running text a command may be named without its arguments."""
    try:
        parse(line)
    except click.exceptions.Exit:  # --help or --version
        return None
    except click.UsageError as error:
        lacks_arguments = isinstance(error, click.MissingParameter | click.exceptions.NoArgsIsHelpError)
        return None if lacks_arguments and not whole else f"evalrunner {line}: {error.format_message()}"
    return None


@every_page
def test_every_command_parses(page):
    scripts = [block.content for block in blocks(page, "sh", "bash")]
    scripts += [
        line[2:] for block in blocks(page, "console") for line in block.content.splitlines() if line[:2] == "$ "
    ]
    faults = [fault_in(line) for script in scripts for line in commands_in(script)]
    faults += [fault_in(line, whole=False) for span in spans(page, "code_inline") for line in commands_in(span.content)]
    assert list(filter(None, faults)) == []


def test_the_workflows_commands_parse():
    jobs = yaml.safe_load((ROOT / "docs/github-workflow.yml").read_bytes())["jobs"]
    lines = [line for job in jobs.values() for step in job["steps"] for line in commands_in(step.get("run", ""))]
    assert lines
    assert list(filter(None, map(fault_in, lines))) == []


@pytest.mark.parametrize(
    "line", ["rnu e.yaml", "run", "report a b", "run a --smaple 5", "run a --sample x", "cases drop"]
)
def test_a_wrong_command_would_be_caught(line):
    [found] = commands_in(f"uv run --extra openai evalrunner {line}  # a comment")
    assert fault_in(found)
