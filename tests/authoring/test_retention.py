"""What is made from data that must be deleted later stays out of git, and nothing else does."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.needs("git")

APP = "def route(input): return open('prompt.txt').read().strip()"
PROPOSER = "open('prompt.txt', 'w').write('billing')"


@pytest.fixture
def project(write, evalrunner):
    subprocess.run(["git", "init", "-q"], check=True)
    write(".gitignore", "__pycache__/\n/tickets.csv\n")
    write("app.py", APP)
    write("prompt.txt", "refund")
    rows = (f"{n}a {n}b {n}c {n}d on Elm Road,{'billing' if n % 4 else 'refund'}\n" for n in range(24))
    write("tickets.csv", "text,category\n" + "".join(rows))
    app = ("--about", "Routes", "--app", "python", "--call", "app.py:route")
    assert (
        evalrunner(
            "build", "e", *app, "--tickets", "tickets.csv", "--retention", 30, "--until", "grader", "-y"
        ).exit_code
        == 0
    )
    return lambda words: evalrunner(*words.split())


def untracked():
    return set(subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], encoding="utf-8").splitlines())


def test_git_sees_nothing_that_any_command_makes_from_it(project, write, write_eval):
    write_eval({"a": "b"}, file="other/eval.yaml", app={"type": "python", "function": "../app.py:route", "cwd": ".."})
    proposer = {"type": "command", "run": [sys.executable, "-c", PROPOSER], "sandbox": "none"}
    write("climb.yaml", {"eval": "e/eval.yaml", "targets": [{"file": "prompt.txt"}], "proposer": proposer, "rounds": 1})
    write("docs/notes.md", "mine")
    before = untracked()

    commands = (
        *("build e -y", "run e/eval.yaml --out a", "regrade a --out b", "compare a b", "compare a b --out docs"),
        *(
            "review e/eval.yaml",
            "review a --out docs/[1].html",
            "review b",
            "calibrate a --column expected --pass refund",
        ),
        *("cases promote a --to other/eval.yaml", "run other/eval.yaml --out c", "hillclimb climb.yaml --out d"),
    )
    for words in commands:
        result = project(words)
        assert result.exit_code in (0, 1), result.output

    assert Path("reports/index.html").exists()
    only_ids = {"e/eval.review.json", *(path.as_posix() for path in Path("e/climbs.ledger").iterdir())}
    assert {name for name in untracked() - before - only_ids if not name.endswith(".gitignore")} == set()
    assert before <= untracked()
    assert "e/build.yaml" not in before


def test_the_users_own_files_and_an_ordinary_run_can_be_committed(project, write, write_eval):
    write("results/.gitignore", "*.log\r\n")
    write_eval(
        {"a": "refund"},
        file="e/smoke.yaml",
        name="e",
        app={"type": "python", "function": "../app.py:route", "cwd": ".."},
    )

    project("run e/eval.yaml --out results")
    project("run e/smoke.yaml --out results/baseline")
    project("compare results/baseline results/baseline --out same")
    for name in ("results/notes.md", "results/attachments/mine.png", "results/run.log"):
        write(name, "mine")

    seen = untracked()
    assert {"results/.gitignore", "results/notes.md", "results/attachments/mine.png", "same/index.html"} <= seen
    assert {"results/baseline/cases.jsonl", "results/baseline/results.jsonl"} <= seen
    assert seen.isdisjoint({"results/cases.jsonl", "results/run.log"})


@pytest.mark.parametrize("is_otel", [True, False])
def test_a_run_over_production_logs_reaches_neither_git_nor_a_comment(evalrunner, write, write_eval, is_otel):
    subprocess.run(["git", "init", "-q"], check=True)
    write("log.jsonl", [{"input": "I am ana@example.com", "output": "No"}, {"output": "", "error": "ana@example.com?"}])
    texts = {"input.value": "I am ana@example.com", "output.value": "No", "openinference.span.kind": "AGENT"}
    span = {"spanId": "1", "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in texts.items()]}
    spans = [span | {"traceId": "a"}, span | {"traceId": "b", "status": {"code": 2, "message": "ana@example.com?"}}]
    write("spans.jsonl", [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}])
    cases = {"file": "spans.jsonl", "format": "otel"} if is_otel else {"file": "log.jsonl", "source": "production"}
    graders = [{"type": "contains", "value": "Yes"}]
    write_eval([cases], "logs/eval.yaml", app={"type": "recorded"}, graders=graders, name="logs")
    write_eval({"a": "b"}, graders=graders)
    Path(cases["file"]).rename(Path("logs", cases["file"]))
    before = untracked()

    for words in (
        "run logs --out a",
        "regrade a/logs --out b",
        "compare a/logs b --out c",
        "review logs/eval.yaml --out d.html",
        "cases promote b --to eval.yaml",
    ):
        assert evalrunner(*words.split()).exit_code in (0, 3)

    assert untracked() - before == {"eval.promoted.jsonl", "logs/eval.review.json", ".gitignore", "a/.gitignore"}
    assert "ana@example.com?" in Path("b/index.html").read_text("utf-8")
    for folder in ("a", "b"):
        comment = Path(folder, "summary.md").read_text("utf-8")
        assert ("without a score" in comment, "example.com" in comment) == (True, False)


def test_it_holds_for_an_eval_and_a_run_of_the_first_release(project, write):
    write("e/.gitignore", "cases.jsonl\n*.promoted.jsonl\nreports/\n")
    write(
        "e/eval.yaml",
        "".join(line for line in Path("e/eval.yaml").read_text("utf-8").splitlines(True) if line[0] != "#"),
    )
    project("run e/eval.yaml --out a")
    assert "a/cases.jsonl" not in untracked()
    Path("a/.gitignore").unlink()

    project("compare a a --out b")
    project("report a")

    assert [name for name in untracked() if b"Elm Road" in Path(name).read_bytes()] == []
