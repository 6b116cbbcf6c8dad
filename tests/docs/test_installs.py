"""Runs the docs' commands for the examples, in place in a fresh clone, under each of the README's installs.

The installs are real, so they need uv and its cache or a package index. Only the model is a fake.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import cache_from_source
from pathlib import Path

import pytest

from evalrunner.project import project_files
from tests.docs.following import commit_everything
from tests.docs.pages import PAGES, ROOT, blocks
from tests.fake_api import fitting_reply

INSTALLING = {name: value for name, value in os.environ.items() if name not in ("UV_NO_SYNC", "VIRTUAL_ENV")}
EXAMPLES = "|".join(path.name for path in (ROOT / "evals").iterdir() if path.is_dir())
NEEDS_A_SERVER = "local.yaml"  # on port 8080, which is not a test's to take
CLAUDE = """#!/bin/sh\necho '{"type": "result", "subtype": "success", "result": "Done.", "total_cost_usd": 0.001}'\n"""


def documented_commands():
    """Those of every block that names an example. The tutorial and the climb guide have tests of their own."""
    found = {}
    for page in (page for page in PAGES if page.name not in ("tutorial.md", "climb.md")):
        for block in blocks(page, "sh", "console"):
            lines = block.content.replace("\\\n", " ").splitlines()
            lines = [line[2:] for line in lines if line[:2] == "$ "] if block.info == "console" else lines
            if re.search(rf"evals/({EXAMPLES})/", "\n".join(lines)):
                found |= dict.fromkeys(line.partition("  #")[0].strip() for line in lines if line.strip())
    return [command for command in found if NEEDS_A_SERVER not in command]


def shell(command, env=None):
    done = subprocess.run(["bash", "-c", command], env=env, capture_output=True, encoding="utf-8")
    return done.returncode, f"$ {command}\n{done.stdout}{done.stderr}"


def lend_bytecode(packages):
    """Or each install spends seconds on compiling the SDKs. Python ignores bytecode that does not fit its source."""
    for source in packages.rglob("*.py"):
        ours = cache_from_source(Path(sysconfig.get_path("purelib"), source.relative_to(packages)))
        theirs = Path(cache_from_source(source))
        if os.path.exists(ours) and not theirs.exists():
            theirs.parent.mkdir(exist_ok=True)
            theirs.symlink_to(ours)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for path in project_files(ROOT):
        if not path.is_relative_to(ROOT / "tests"):
            (copy := tmp_path / "clone" / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)
    monkeypatch.chdir(tmp_path / "clone")
    commit_everything()


@pytest.fixture(params=["uv run", "uv tool install"])
def as_typed(request, clone, tmp_path, write, monkeypatch):
    """Installs evalrunner, and gives the function that turns a page's command into the one that this user types."""
    programs = write("bin/claude", CLAUDE).parent
    (programs / "claude").chmod(0o755)
    (programs / "uv").symlink_to(shutil.which("uv"))
    places = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(programs), "UV_PYTHON": sys.executable}
    install = "uv sync --extra openai" if request.param == "uv run" else "uv tool install '.[openai]'"
    code, printed = shell(install, INSTALLING | places)
    assert code == 0, printed
    [packages] = tmp_path.glob("*/*/lib/python*/site-packages")
    lend_bytecode(packages)
    monkeypatch.setenv("PATH", os.pathsep.join([str(programs), os.defpath]))  # and not this test's own evalrunner
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command compiles the SDK again
    monkeypatch.setenv("UV_NO_SYNC", "1")
    prefix = "uv run " * (request.param == "uv run")
    return lambda command: re.sub(r"^(uv run )?(?=evalrunner )", prefix, command)


@pytest.mark.needs("uv", "bubblewrap", "git")
@pytest.mark.timeout(600)
def test_the_examples_run_where_they_are(as_typed, api, tmp_path):
    api.reply = fitting_reply
    # The stand-in for Claude Code is not among the system's programs, which are all that a sandbox shows.
    skill = Path("evals/skill-trigger/eval.yaml")
    shown = f"\nworkspace:\n  read_only: [{json.dumps(str(tmp_path / 'bin'))}]\n"
    skill.write_text(skill.read_text(encoding="utf-8").replace("\nworkspace:\n", shown), encoding="utf-8")
    # test_examples.py checks every example, and a run makes the same checks first.
    commands = [command for command in documented_commands() if "evalrunner check " not in command]

    outcomes = [shell(as_typed(command)) for command in commands]

    # Exit code 1 is a gate's verdict on the fake model's answers.
    failures = [printed for code, printed in outcomes if code not in (0, 1) or "Traceback" in printed]
    assert not failures, "\n".join(failures)
    assert "64.2%" in next(printed for _, printed in outcomes if "run evals/inbox-routing/eval.yaml" in printed)
    [climb] = Path("reports").glob("inbox-routing-climb/*/best.patch")
    assert json.loads(climb.with_name("summary.json").read_bytes())["verdict"] == "merge"
    assert climb.with_name("index.html").exists()
