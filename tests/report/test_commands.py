"""Suggested commands start evalrunner in a way that works in the user's shell."""

import os
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from tests.report.pages import answers


def test_under_uv_run_commands_go_through_uv_and_name_the_project_from_elsewhere(
    run_answers, evalrunner, write, monkeypatch, tmp_path
):
    write("pyproject.toml", "")
    monkeypatch.setattr(sys, "prefix", str(tmp_path / ".venv"))
    monkeypatch.setenv("UV_RUN_RECURSION_DEPTH", "1")

    result = run_answers(answers(2, wrong=[0]))

    assert result.stderr.endswith("\n  uv run evalrunner show run --failing\n")
    assert "\nuv run evalrunner run eval.yaml\n" in Path("run/summary.md").read_text(encoding="utf-8")
    assert "uv run --project .. evalrunner run ../eval.yaml" in Path("run/index.html").read_text(encoding="utf-8")
    assert "Next: uv run evalrunner run new/eval.yaml" in evalrunner("init", "new").stderr
    with chdir("new"):
        words = shlex.split(evalrunner("report", "../run").stderr.splitlines()[-1])
    assert words[:5] == ["uv", "run", "--project", str(tmp_path), "evalrunner"]


@pytest.mark.needs("bash")
def test_from_an_environment_that_is_not_activated_the_command_still_runs(run_answers, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)

    command = run_answers(answers(2, wrong=[0])).stderr.splitlines()[-1]

    assert "Failed: c0" in subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
    assert "\nevalrunner run eval.yaml\n" in Path("run/summary.md").read_text(encoding="utf-8")  # it may be shared
