"""The comment for a pull request, and the documented workflow's own shell steps on a real repository."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.next_steps import in_markdown, paste

WORKFLOW = yaml.safe_load((Path(__file__).parents[2] / "docs/github-workflow.yml").read_bytes())


def test_no_expression_is_put_into_a_shell_command():
    scripts = [step["run"] for job in WORKFLOW["jobs"].values() for step in job["steps"] if "run" in step]

    assert scripts and not any("${{" in script for script in scripts)


@pytest.mark.skipif(not shutil.which("bash"), reason="the workflow runs on Linux")
def test_the_workflow_catches_a_regression_on_cases_that_the_pull_request_adds(write, write_eval, tmp_path):
    def commit(app, cases):
        write("head/app.py", f"def answer(input):\n    return {app}\n")
        write("head/cases.jsonl", [{"id": f"c{n}", "input": f"q{n}", "expected": f"Q{n}"} for n in range(cases)])
        for arguments in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "."]):
            subprocess.run(["git", "-C", "head", *arguments], check=True, capture_output=True)

    write_eval([{"file": "cases.jsonl"}], "head/eval.yaml", app={"type": "python", "function": "app.py:answer"})
    commit("input.upper()", cases=5)
    commit("input", cases=12)
    steps = {step.get("name"): step.get("run") for step in WORKFLOW["jobs"]["eval"]["steps"]}
    script = steps["Check out the base, with the same cases"] + steps["Run both and compare"]
    variables = {"EVAL": "eval.yaml", "EVAL_FILES": "cases.jsonl", "GITHUB_STEP_SUMMARY": "step.md"}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    done = subprocess.run(["bash", "-ec", script], env=os.environ | variables | {"PATH": path}, capture_output=True)

    assert done.returncode == 1, done.stderr
    comment = (tmp_path / "reports/comment.md").read_text(encoding="utf-8")
    assert "worse, -100.0 points" in comment and "12 cases broken" in comment
    assert (tmp_path / "step.md").read_text(encoding="utf-8") == comment


def test_a_failed_gate_shows_the_crashes_and_retries_and_ends_with_commands_that_run(run, write, write_eval):
    write("app.py", "def answer(input):\n    return {'a': 'a', 'b': 'b'}[input]\n")
    app = {"type": "python", "function": "app.py:answer"}
    write_eval({"a": "a", "b": "b", "c": "c"}, app=app, gates={"min_score": 0.9})
    run()

    assert run("--retry-crashed").exit_code == 1

    comment = Path("out/summary.md").read_text(encoding="utf-8")
    assert "1 crashed" in comment and "**Crashes retried:**" in comment
    write("app.py", "def answer(input):\n    return input\n")
    assert paste(in_markdown("out/summary.md")[0]) == 0
