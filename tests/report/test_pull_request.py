"""The comment for a pull request, and the documented workflow's own shell steps on a real repository."""

import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.fake_api import system_text
from tests.next_steps import in_markdown, paste

WORKFLOW = yaml.safe_load((Path(__file__).parents[2] / "docs/github-workflow.yml").read_bytes())
LABEL = {"type": "label"}


def test_no_expression_is_put_into_a_shell_command():
    scripts = [step["run"] for job in WORKFLOW["jobs"].values() for step in job["steps"] if "run" in step]

    assert scripts and not any("${{" in script for script in scripts)


def test_a_pull_requests_code_has_no_token_that_writes_and_saves_no_runs():
    job = WORKFLOW["jobs"]["eval"]
    uses = {step["uses"].partition("@")[0]: step for step in job["steps"] if "uses" in step}

    assert job["permissions"] == {"contents": "read"} and not uses["actions/checkout"]["with"]["persist-credentials"]
    assert "actions/cache" not in uses and "event_name == 'push'" in uses["actions/cache/save"]["if"]


@pytest.mark.skipif(not shutil.which("bash"), reason="the workflow runs on Linux")
def test_the_workflow_catches_a_regression_on_cases_that_the_pull_request_adds(api, write, write_eval, tmp_path):
    def commit(prompt, cases):
        write("repo/evals/prompt.md", prompt)
        write("repo/evals/cases.jsonl", [{"id": f"c{n}", "input": f"q{n}", "expected": "ok"} for n in range(cases)])
        for arguments in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "."]):
            subprocess.run(["git", "-C", "repo", *arguments], check=True, capture_output=True)

    def job(base):
        """Only what the cache holds is left of the job before."""
        shutil.rmtree("reports/evals", ignore_errors=True)
        api.requests.clear()
        env = os.environ | {"BASE": base, "GITHUB_STEP_SUMMARY": f"{base}.md"}
        done = subprocess.run(["bash", "-ec", steps["Run and compare"]], env=env, capture_output=True)
        subprocess.run(["bash", "-ec", steps["Show the summary"]], env=env, check=True)
        return done

    steps = {step.get("name"): step.get("run") for step in WORKFLOW["jobs"]["eval"]["steps"]}
    api.reply = lambda body: "no" if "rude" in system_text(body) else "ok"
    app = {"type": "claude", "system": {"file": "prompt.md"}}
    write_eval([{"file": "cases.jsonl"}], "repo/evals/eval.yaml", app=app)
    write_eval({"a": "ok"}, "repo/other/eval.yaml", name="other")
    commit("Be kind.", cases=5)
    assert (job("HEAD").returncode, len(api.requests)) == (0, 5 + 1)
    commit("Be rude.", cases=12)

    done = job("HEAD^1")

    assert (done.returncode, len(api.requests)) == (1, 7 + 12), done.stderr
    comment = (tmp_path / "reports/evals/summary.md").read_text(encoding="utf-8")
    assert "2 evals: 1 failed, 1 passed" in comment and "-100.0 points" in comment and "12 broken" in comment
    assert (tmp_path / "HEAD^1.md").read_text(encoding="utf-8") == comment
    junit = ElementTree.parse("reports/evals/junit.xml")
    assert [each.get("message")[:5] for each in junit.iterfind(".//failure[@type='gate']")] == ["worse"]


@pytest.mark.parametrize("secret", [None, "production", "held out"])
def test_a_case_with_no_id_is_named_by_its_input_unless_that_is_secret(run, evalrunner, write, write_eval, secret):
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where is\nmy parcel? " * 9}]
    case = {"input": asked, "expected": "a", "source": secret if secret == "production" else "written"}
    if secret == "held out":
        write("climbs.ledger/first.ledger.json", "{}")
    for answer in "ab":
        write_eval([case | {"output": answer}], app={"type": "recorded"})
        run(out=answer)

    said = evalrunner("compare", "a", "b", "--out", "both").stdout

    for text in (said, Path("both/summary.md").read_text(encoding="utf-8")):
        assert "broken" in text and ("Where is my parcel" in text) == (secret is None)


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


@pytest.mark.parametrize(("grader", "said"), [("exact", "seems to be broken"), ("number", "is not quoted here")])
def test_ci_quotes_no_case_that_names_production_as_its_source(write, write_eval, run, monkeypatch, grader, said):
    monkeypatch.setenv("CI", "true")
    write("app.py", "def answer(input):\n    raise KeyError(input)\n")
    cases = [{"input": "I am ana@example.com", "expected": "Mail ana@example.com", "source": "production"}]
    write_eval(cases, app={"type": "python", "function": "app.py:answer"}, graders=[{"type": grader}])

    output = run().output

    assert said in output and "ana@" not in output


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("row", ["I am ana@example.com", {"input": "Hello", "expected": "ana@example.com"}])
def test_ci_names_the_place_of_a_bad_production_row_and_does_not_quote_it(
    write, write_eval, evalrunner, monkeypatch, command, row
):
    write("app.py", "def answer(input):\n    return 1\n")
    write("logs.jsonl", [row])
    app = {"type": "python", "function": "app.py:answer"}
    write_eval([{"file": "logs.jsonl", "source": "production"}], app=app, graders=[{"type": "number"}])

    at_home = evalrunner(command, "eval.yaml").output
    monkeypatch.setenv("CI", "true")
    in_ci = evalrunner(command, "eval.yaml").output

    assert "ana@" in at_home
    assert "logs.jsonl:1" in in_ci and "ana@" not in in_ci


def test_check_in_ci_quotes_no_production_case_in_a_diagnostic(write_eval, evalrunner, monkeypatch):
    cases = [{"input": f"Hello {n}", "expected": "ana@example.com", "output": "Hi"} for n in range(40)]
    write_eval([*cases, {"input": "Bye", "expected": "b", "output": "Hi"}], app={"type": "recorded"}, graders=[LABEL])

    at_home = evalrunner("check", "eval.yaml").output
    monkeypatch.setenv("CI", "true")
    in_ci = evalrunner("check", "eval.yaml")

    assert "ana@" in at_home
    assert in_ci.exit_code == 0 and "ana@" not in in_ci.output


@pytest.mark.parametrize("is_committed", [True, False])
def test_git_ignores_a_run_on_production_rows_unless_it_has_their_file(write, write_eval, run, is_committed):
    write("app.py", "def answer(input):\n    return input\n")
    write("data/logs.jsonl", [{"input": "I am ana@example.com", "expected": "x", "source": "production"}])
    write_eval([{"file": "data/logs.jsonl"}], app={"type": "python", "function": "app.py:answer"})
    subprocess.run(["git", "init"], check=True, capture_output=True)
    subprocess.run(["git", "add", "app.py", "eval.yaml", *["data"] * is_committed], check=True)

    assert run().exit_code == 0

    is_ignored = subprocess.run(["git", "check-ignore", "--quiet", "out/transcripts.jsonl"]).returncode == 0
    assert is_ignored != is_committed


@pytest.mark.skipif(not shutil.which("bash"), reason="the workflow runs on Linux")
def test_the_workflow_publishes_no_production_data_and_the_local_pages_show_it(write, write_eval):
    def step(name):
        script = next(step["run"] for step in WORKFLOW["jobs"]["eval"]["steps"] if step.get("name") == name)
        env = os.environ | {"BASE": "HEAD", "CI": "true"}
        return subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)

    write("repo/logs.jsonl", [{"id": "a", "input": "I am ana@example.com", "expected": "x", "output": "Hi ana@"}])
    write("repo/app.py", "def answer(input):\n    raise KeyError(input)\n")
    app, tickets = {"type": "python", "function": "../app.py:answer"}, {"file": "../logs.jsonl", "source": "ticket"}
    write_eval([{"file": "../logs.jsonl"}], "repo/logs/eval.yaml", name="logs", app={"type": "recorded"})
    write_eval([tickets], "repo/crash/eval.yaml", name="crash", app=app)
    written = [{"input": "a", "expected": "b", "output": "Plain text", "source": "written"}]
    write_eval(written, "repo/plain/eval.yaml", name="plain", app={"type": "recorded"})
    for arguments in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "."]):
        subprocess.run(["git", "-C", "repo", *arguments], check=True, capture_output=True)

    done = step("Run and compare")

    assert "seems to be broken" in done.stderr and "ana@" not in done.stdout + done.stderr
    assert all("ana@" in Path("reports/evals", name, "index.html").read_text("utf-8") for name in ("logs", "crash"))
    assert step("Leave out production data").returncode == 0
    assert [str(file) for file in Path("reports").rglob("*") if file.is_file() and b"ana@" in file.read_bytes()] == []
    assert Path("reports/evals/summary.md").exists() and Path("reports/evals/plain/index.html").exists()
    failures = [each.get("message") for each in ElementTree.parse("reports/evals/junit.xml").iter("failure")]
    assert failures[0] == "failed: exact" and "Plain text" in failures[1]
    shutil.rmtree("reports/evals")
    assert step("Run and compare").stdout == done.stdout  # with what the cache has left
