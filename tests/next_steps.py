"""Finds the commands that an output suggests, and runs them as a user would."""

import html
import re
import shlex
import subprocess
from pathlib import Path

from click.testing import CliRunner

from evalrunner.cli import cli


def in_terminal(result):
    return re.findall(r"(?m)^  (\S.*)", result.stderr[result.stderr.rindex("Next: ") :])


def in_markdown(path):
    return re.findall(r"```sh\n(.*)\n```", Path(path).read_text(encoding="utf-8").split("**What to do next**")[1])


def on_page(path):
    """As they are before the page's script runs, which is for the page's own folder."""
    found = re.findall(r'<span data-words="[^"]*">(.*?)</span>', Path(path).read_text(encoding="utf-8"))
    return list(map(html.unescape, found))


def paste(command):
    """Returns the exit code."""
    program, *arguments = words = shlex.split(command)
    if program == "evalrunner":
        return CliRunner().invoke(cli, arguments, catch_exceptions=False).exit_code
    return subprocess.run(words).returncode
