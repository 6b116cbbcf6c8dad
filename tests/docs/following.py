"""Follows a page as a reader would, in a shell, and holds the output to what the page shows.

A `console` block is run, and `...` in it matches anything. A `yaml` or `python` block that starts with a file's name in
a comment is written to that file. A `diff` block replaces lines of the file in its `---` line.
"""

import doctest
import os
import re
import subprocess
import sysconfig
from pathlib import Path

from tests.docs.pages import blocks

VARYING = re.compile(r"\d{8}-\d{6}-\d{3}|<?[\d.]+ m?s\b|─+")  # a run's name, a time, and the width of a table with one
FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)")


def follow(page):
    assert blocks(page, "console")
    for block in blocks(page, "console", "yaml", "python", "diff"):
        first, *rest = block.content.splitlines()
        if block.info == "console":
            run_session(block.content)
        elif block.info == "diff":
            edit(Path(first.removeprefix("--- ")), rest)
        elif named := FILE_NAME.fullmatch(first):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(block.content, encoding="utf-8")


def commit_everything():
    """Makes the working folder a repository with one commit, as a clone is."""
    commit = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "Add the files"]
    for arguments in (["init", "-qb", "main"], ["add", "."], commit):
        subprocess.run(["git", *arguments], check=True)


def edit(path, lines):
    old, new = ("".join(f"{line[1:]}\n" for line in lines if line[0] == sign) for sign in "-+")
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), encoding="utf-8")


def terminal():
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    # Unbuffered, stdout and stderr come in the order that a terminal shows.
    return os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", "COLUMNS": "200"}


def run_session(session):
    """A command must succeed, unless the page goes on to show its exit code."""
    for step in re.split(r"(?m)^\$ (?!echo \$\?)", session)[1:]:
        step, _, code = step.partition("$ echo $?\n")
        command, _, shown = step.replace("uv run ", "").partition("\n")  # test_installs.py runs uv itself
        argv = ["bash", "-c", command]
        done = subprocess.run(argv, env=terminal(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8")
        assert done.returncode == int(code or 0), done.stdout
        assert matches(shown, done.stdout), f"$ {command}\nThe page shows:\n{shown}\nIt printed:\n{done.stdout}"


def matches(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(VARYING.sub("_", shown), VARYING.sub("_", printed), flags)
