"""`run --against`, on real git repositories. What a side costs is read from the fake server's own count."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest

import evalrunner as library
from evalrunner.errors import InputError
from evalrunner.store import locked
from tests.fake_api import fitting_reply, last_user_text

CASES = [{"id": f"c{n}", "input": f"q{n}", "expected": "ok"} for n in range(10)]
PYTHON = {"type": "python", "function": "app.py:answer"}
APP = """
import json, os, sys, urllib.request

def answer(input):
    text = open("prompt.txt").read() if input == "q0" else ""
    body = {"model": "claude-haiku-5-5", "max_tokens": 9, "messages": [{"role": "user", "content": input + text}]}
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    headers["content-type"] = "application/json"
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
    return json.load(reply)["content"][0]["text"]

if __name__ == "__main__":
    print(answer(sys.stdin.read().strip()))
"""


def git(*arguments, at="."):
    settings = ["-c", "user.name=a", "-c", "user.email=a@b", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", "-C", at, *settings, *arguments], check=True, capture_output=True, text=True).stdout


def commit(at="."):
    if not Path(at, ".git").exists():
        git("init", "-b", "main", at=at)
        Path(at, ".gitignore").write_text("reports/\n.venv/\n.env\n__pycache__/\ncache/\ndist/\n", encoding="utf-8")
    git("add", ".", at=at)
    git("commit", "-m", ".", at=at)
    return git("rev-parse", "HEAD", at=at).strip()


def against(ref="main", file="eval.yaml", **options):
    return library.run(file, against=ref, **options)


def scores(report):
    return [report.summary["comparison"][side]["score"] for side in "ab"]


def paid(api):
    """The app's calls and the judge's, since it was last asked."""
    models = [body["model"] for body in api.requests]
    api.requests.clear()
    return models.count("claude-haiku-5-5"), models.count("claude-opus-5-6")


@pytest.mark.parametrize("kind", ["claude", "python", "command"])
def test_a_change_pays_only_for_the_requests_that_it_changes(api, write, write_eval, kind):
    app = {
        "claude": {"type": "claude", "prompt": {"file": "prompt.j2"}},
        "python": PYTHON | {"isolate": False},
        "command": {"type": "command", "run": [sys.executable, "-IS", "app.py"]},
    }[kind]

    def edit(text, comment):
        write("prompt.txt", text)
        write("prompt.j2", f"{{# {comment} #}}{{{{ input }}}}{{% if input == 'q0' %}}{text}{{% endif %}}")
        write("app.py", f"{APP}# {comment}\n")

    graders = [{"type": "exact"}, {"type": "judge", "model": "claude-opus-5-6", "rubric": ["It is polite."]}]
    api.reply = lambda body: (
        fitting_reply(body) if "opus" in body["model"] else "no" if "rudely" in last_user_text(body) else "ok"
    )
    write_eval(CASES, app=app, graders=graders, grade_twice=0)
    edit(" please", "first")
    commit()
    against()
    assert paid(api) == (10, 10)  # for both sides

    git("switch", "-c", "change")
    edit(" please", "tidied")
    assert against().summary["comparison"]["difference"] == 0
    assert paid(api) == (0, 0)

    edit(" rudely", "tidied")
    assert against().summary["comparison"]["broken"] == ["c0"]
    assert paid(api) == (1, 1)


def test_under_an_ample_budget_second_opinions_are_kept_with_the_refs_run(api, write_eval):
    api.reply, judge = fitting_reply, {"type": "judge", "model": "claude-opus-5-6", "rubric": ["It is polite."]}
    write_eval(CASES[:2], graders=[judge], grade_twice=2, limits={"budget_usd": 50})
    commit()

    against()
    assert paid(api) == (2, 4)
    against()
    assert paid(api) == (0, 0)


def test_second_opinions_that_a_kept_run_lacks_are_added_to_it_once(api, write_eval):
    api.reply, judge = fitting_reply, {"type": "judge", "model": "claude-opus-5-6", "rubric": ["It is polite."]}
    write_eval(CASES[:2], graders=[judge], grade_twice=2, limits={"budget_usd": 50})
    commit()
    against(retry_crashed=True)  # the ref then buys none
    paid(api)

    against()
    assert paid(api) == (0, 2)
    against()
    assert paid(api) == (0, 0)


def test_the_refs_run_is_kept_and_topped_up_until_something_that_it_depends_on_changes(
    write, write_eval, evalrunner, tmp_path_factory, monkeypatch
):
    log = tmp_path_factory.mktemp("outside") / "asked"
    code = f"import os\ndef answer(input):\n    print('{{}}', file=open({str(log)!r}, 'a'))\n    return {{}}\n"

    def runs_of_ref(*options):
        log.write_bytes(b"")
        result = evalrunner("run", "eval.yaml", "--against", "main", *options)
        return log.read_text(encoding="utf-8").count("old"), result

    write("app.py", code.format("old", "os.environ.get('MOOD', 'no')"))
    write_eval(CASES[:8], app=PYTHON | {"isolate": False})
    commit()
    write("app.py", code.format("new", "'ok'"))
    write("uv.lock", "")
    assert runs_of_ref()[0] == 8

    write_eval(CASES[1:], app=PYTHON | {"isolate": False})
    times, result = runs_of_ref()
    assert (times, result.exit_code) == (2, 0)
    assert "Retired or removed since main, and so not compared: 1 case (c0)." in result.stdout
    assert "uv.lock changed since main. That is not measured" in result.stdout
    verdict, fixed = result.stdout.splitlines()[-2:]
    assert verdict.startswith("Yes, better: 0.0% to 100.0%") and fixed.startswith("9 fixed: ")
    assert runs_of_ref()[0] == 0

    monkeypatch.setenv("MOOD", "ok")
    times, result = runs_of_ref("--json")
    assert (times, json.loads(result.stdout)["comparison"]["a"]["score"]) == (9, 1)


def test_the_ref_gets_its_own_code_and_submodules_and_todays_graders_and_git_is_left_alone(write, write_eval, tmp_path):
    write("library/word.txt", "o")
    commit("library")
    write("repo/python/shop/__init__.py", "LETTER = 'k'\n")
    code = """
        import os, pathlib, shop
        def answer(input):
            cached = pathlib.Path("../cache/answer")
            pathlib.Path("written").write_text("by " + shop.LETTER)
            word = open("../library/word.txt").read() + shop.LETTER + os.environ["END"]
            return cached.read_text() if cached.exists() else word
        """
    write("repo/evals/app.py", code)
    write("repo/evals/check.py", "def grade(output):\n    return False\n")
    settings = {"app": PYTHON | {"env_file": "../.env"}, "graders": [{"type": "python", "function": "check.py:grade"}]}
    write_eval(CASES[:1], "repo/evals/eval.yaml", **settings)
    commit("repo")
    git("submodule", "add", str(tmp_path / "library"), at="repo")
    commit("repo")
    venv.create("repo/.venv")
    packages = sysconfig.get_path("purelib", "venv", {"base": "repo/.venv"})
    write(f"{packages}/editable.pth", f"{tmp_path / 'repo/python'}\n")
    write("repo/.env", "END=!\n")
    write("repo/cache/answer", "stale")
    write("repo/python/shop/__init__.py", "LETTER = 'x'\n")
    write("repo/library/word.txt", "x")
    write("repo/evals/check.py", "def grade(output):\n    return output == 'ok!'\n")
    git("add", "python", at="repo")
    before = {path: path.read_bytes() for path in Path("repo/.git").rglob("*") if path.is_file()}

    report = against(file="repo/evals/eval.yaml")

    assert scores(report) == [1, 0]
    assert "The graders have changed since main (python)" in report.summary["comparison"]["notes"][0]
    assert Path("repo/evals/written").read_text(encoding="utf-8") == "by x"
    assert before == {path: path.read_bytes() for path in Path("repo/.git").rglob("*") if path.is_file()}
    assert not any("evalrunner-ref-" in path.read_text(encoding="utf-8") for path in Path("reports").rglob("*.json*"))


def test_a_new_eval_runs_the_refs_workspace_files_and_todays_hidden_ones(write, write_eval):
    write("start/word", "old")
    write("rules.md", "er")
    commit()
    write("start/word", "new")
    write("rules.md", "est")
    write("key", "older")
    workspace = {"from": "start", "files": {"RULES": "rules.md"}, "hidden": {"key": "key"}, "sandbox": "none"}
    app = {"type": "command", "run": ["sh", "-c", "cat word RULES | tee made"]}
    write_eval(CASES[:1], app=app, workspace=workspace, graders=[{"type": "command", "run": ["cmp", "made", "key"]}])

    report = against()

    assert scores(report) == [1, 0]
    assert "main does not have this eval" in report.summary["comparison"]["notes"][0]


def test_a_branch_means_where_the_work_left_it_and_a_shallow_clone_has_its_remote(api, write, write_eval, tmp_path):
    write_eval(CASES[:1], "origin/eval.yaml")
    fork = commit("origin")
    git("branch", "change", at="origin")
    write("origin/later", "by someone else")
    tip = commit("origin")
    git("switch", "change", at="origin")
    write("origin/mine", "by me")
    commit("origin")
    git("clone", "--depth=1", "--no-single-branch", (tmp_path / "origin").as_uri(), "clone")

    tries = [("main", "origin"), ("main~0", "origin"), ("main", "clone")]
    found = [against(ref, f"{folder}/eval.yaml").summary["against"]["commit"] for ref, folder in tries]

    assert found == [fork, tip, tip]
    assert paid(api) == (1, 0)


@pytest.mark.parametrize(("ref", "fix"), [("mian", 'did you mean "main"'), ("--output=x", "fetch"), ("", "fetch")])
def test_a_wrong_ref_costs_nothing(api, write_eval, run, ref, fix):
    write_eval(CASES)
    assert "not in a git repository" in run("--against", "main").stderr
    commit()

    result = run(f"--against={ref}")

    assert result.exit_code == 2 and fix in result.stderr
    assert not api.requests and git("status", "--porcelain") == ""


def test_a_moved_eval_has_the_refs_base_and_variants_and_a_new_one_is_left_to_its_gates(api, write, write_eval):
    api.reply = lambda body: "no" if body.get("system") and "bad" in str(body["system"]) else "ok"
    own = {"extends": "../base.yaml", "name": "moved", "cases": CASES, "graders": [{"type": "exact"}]}
    write("base.yaml", {"app": {"type": "claude", "system": "good"}, "models": ["claude-haiku-5-5"]})
    write("old/eval.yaml", own | {"variants": {"plain": {}, "fixed": {"system": "good too"}, "gone": {"system": "x"}}})
    commit()
    Path("old").rename("evals")
    write("base.yaml", {"app": {"type": "claude", "system": "bad"}, "models": ["claude-haiku-5-5"]})
    write(
        "evals/eval.yaml", own | {"variants": {"plain": {}, "fixed": {"system": "good too"}, "added": {"system": "y"}}}
    )
    write_eval(CASES[:1], "evals/new/eval.yaml", name="new")

    suite = against(file="evals")

    moved, new = (each.summary for each in suite.runs)
    assert [each["verdict"] for each in moved["against"]["comparisons"]] == ["worse", "within_noise"]
    assert (new["comparison"], new["outcome"], suite.exit_code) == (None, "passed", 1)
    assert paid(api) == (20 + 20 + 1, 0)
    comment = (suite.folder / "summary.md").read_text(encoding="utf-8")
    assert all(
        text in comment for text in ("No, worse", "10 broken", "no variant to compare with: added", "Not compared")
    )


@pytest.mark.parametrize(
    ("app", "code", "cause"),
    [
        (PYTHON, "import missing\n", "missing"),
        (PYTHON, "def answer(input):\n    1 / 0\n", "ZeroDivisionError"),
        (PYTHON, "def answer(input):\n    return open('HERE/word.txt').read()\n", "absolute path"),
        (PYTHON | {"env_file": ".env"}, "def answer(input):\n    return 'ok'\n", "absolute path"),
        (PYTHON, "import os\ndef answer(input):\n    return open(os.environ['WORD']).read()\n", "absolute path"),
        ({"type": "python", "function": "dist/app.py:answer"}, "", "git ignores this file"),
        ({"type": "claude", "model": "claude-retired-1"}, "", "claude-retired-1"),
    ],
)
def test_if_the_refs_app_cannot_run_todays_still_does_and_nothing_passes_unseen(
    api, write, write_eval, run, tmp_path, monkeypatch, app, code, cause
):
    write("app.py", code.replace("HERE", tmp_path.as_posix()))
    write("dist/app.py", "def answer(input):\n    return 'ok'\n")
    monkeypatch.setenv("WORD", str(write("word.txt", "ok").absolute()))
    if "env_file" in app:
        write(".env", f"PROMPT={tmp_path.as_posix()}/word.txt\n")
    write("eval.yaml", {"name": "t", "cases": CASES[:2], "app": app, "graders": [{"type": "exact"}]})
    commit()
    write_eval(CASES[:2])
    write("word.txt", "no")

    result = run("--against", "main")

    assert result.exit_code == 3 and "100.0%" in result.stdout
    assert cause in result.stdout.partition("Not compared with main")[2] and "evalrunner-ref-" not in result.stdout
    assert "both sides" not in result.stderr


def test_a_recorded_app_is_the_refs_outputs_and_an_unchanged_service_is_not_compared(api, write_eval):
    write_eval([case | {"output": "ok"} for case in CASES[:9]], app={"type": "recorded"})
    service = {
        "type": "http",
        "url": f"{api.keyless_url}/v1/chat/completions",
        "output": "$.choices[0].message.content",
    }
    service["body"] = {"model": "any", "messages": [{"role": "user", "content": "{{ input }}"}]}
    write_eval(CASES[:1], "service.yaml", app=service)
    commit()
    write_eval([case | {"output": "no"} for case in CASES], app={"type": "recorded"})

    recorded, served = against(), against(file="service.yaml")

    assert (scores(recorded), recorded.summary["comparison"]["cases"], recorded.exit_code) == ([1, 0], 9, 1)
    assert "same service" in served.summary["against"]["problem"]
    assert (served.exit_code, len(api.requests)) == (0, 1)


def test_a_failed_gate_decides_although_the_change_helped(api, write_eval, run):
    api.reply = lambda body: "ok" if body.get("system") and last_user_text(body) != "q0" else "no"
    write_eval(CASES)
    commit()
    write_eval(CASES, app={"type": "claude", "system": "Say ok."}, gates={"min_score": 1})

    result = run("--against", "main")

    assert result.exit_code == 1 and "Yes, better" in result.stdout
    assert "Keep the change" not in result.stderr and "The gates have changed since main" in result.stdout


@pytest.mark.parametrize("batch", [[], ["--batch"]])
@pytest.mark.usefixtures("quick_batches")
def test_one_budget_buys_pairs_however_often_it_is_resumed_and_nothing_is_bought_twice(api, write_eval, run, batch):
    write_eval(CASES, app={"type": "claude", "system": "old", "max_tokens": 1})
    commit()
    prices = {"claude-haiku-5-5": {"input": 0, "output": 2_000_000 if batch else 1_000_000}}  # a dollar a call
    write_eval(CASES, app={"type": "claude", "system": "new", "max_tokens": 1}, prices=prices)

    for budget in (6, 6, 14, 14):
        result = run("--against", "main", "--budget", budget, *batch)
        assert result.exit_code == 3 and "No change" not in result.stdout
        assert budget - 1 <= len(api.requests) <= budget
        assert json.loads(Path("out/summary.json").read_bytes())["comparison"]["cases"] >= budget / 2 - 1

    result = run("--against", "main", "--budget", 30, *batch)
    assert result.exit_code == 0 and "both sides have spent $20.0000" in result.stderr
    assert len(api.requests) == 20


def test_a_watch_that_misses_a_file_hides_no_change_on_either_side(write, write_eval):
    write("app.sh", "cat word")
    write("word", "ok")
    write_eval(CASES[:2], app={"type": "command", "run": ["sh", "app.sh"], "watch": ["app.sh"]})
    commit()
    same = against()
    assert scores(same) == [1, 1] and any("reused 2 of 2" in line for line in same.messages)
    assert any("none can be replayed" in line for line in same.messages)

    write("word", "no")
    assert scores(against(reuse=same.folder)) == [1, 0]

    commit()
    write("word", "ok")
    assert scores(against()) == [0, 1]


def test_pwd_leads_the_refs_code_to_its_own_files(write, write_eval, tmp_path, monkeypatch):
    monkeypatch.setenv("PWD", str(tmp_path))
    write("app.py", "import os\ndef answer(input):\n    return open(os.environ['PWD'] + '/word').read()\n")
    write("word", "ok")
    write_eval(CASES[:1], app=PYTHON)
    commit()
    write("word", "no")

    assert scores(against()) == [1, 0]


def test_the_ref_does_not_get_a_build_of_todays_code(write, write_eval):
    write("start.sh", "test -d dist || sh build.sh; cat dist/*")
    write("build.sh", "mkdir dist; cp word.ts dist/word.js")
    write("word.ts", "ok")
    write_eval(CASES[:2], app={"type": "command", "run": ["sh", "start.sh"]}, limits={"concurrency": 1})
    commit()
    write("word.ts", "no")
    write("dist/word.js", "no")
    assert scores(against()) == [1, 0]

    write("build.sh", "")
    commit()
    write("word.ts", "ok")
    report = against()
    assert report.exit_code == 3 and "git ignores dist" in report.summary["against"]["problem"]


def test_an_eval_that_was_deleted_is_reported(evalrunner, write, write_eval):
    for name in ("kept", "moved", "failing"):
        write_eval(
            [{"input": name, "output": "a", "expected": "a"}], f"evals/{name}.yaml", name=name, app={"type": "recorded"}
        )
    write_eval(CASES, "elsewhere/eval.yaml", name="elsewhere")
    write("evals/settings.yaml", {"name": "no eval"})
    commit()
    Path("evals/moved.yaml").rename("evals/here.yaml")
    for name in ("evals/failing.yaml", "evals/settings.yaml", "elsewhere/eval.yaml"):
        Path(name).unlink()

    result = evalrunner("run", "evals", "--against", "main", "--out", "out")

    assert json.loads(Path("out/summary.json").read_bytes())["removed"] == ["failing"]
    for text in (result.output, *(Path("out", name).read_text("utf-8") for name in ("summary.md", "index.html"))):
        assert ("; 1 eval removed" in text, "evals/failing.yaml" in text) == (True, True)


def test_old_kept_runs_and_the_copy_of_a_killed_run_are_removed(api, write, write_eval, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(temporary := tmp_path_factory.mktemp("temporary")))
    write_eval(CASES[:1], name="a")
    commit()
    for n in range(10):
        os.utime(write(f"reports/.refs/a/{n}/run.json", "{}"), (n, n))
    for name in ("killed", "running"):
        (temporary / f"evalrunner-ref-{name}/copy").mkdir(parents=True)

    with locked(temporary / "evalrunner-ref-running"):
        against()

    assert [path.name for path in temporary.glob("evalrunner-ref-*")] == ["evalrunner-ref-running"]
    assert sorted(path.name for path in Path("reports/.refs/a").glob("?")) == list("3456789")


def test_a_suite_runs_in_batches_and_a_base_that_nothing_extends_is_no_eval(api, write, write_eval):
    write("evals/shared.yaml", {"app": {"type": "claude"}, "graders": [{"type": "exact"}]})
    for name in "ab":
        write_eval(CASES[:2], f"evals/{name}.yaml", name=name)
    commit()

    suite = against(file="evals", batch=True)

    assert [scores(each) for each in suite.runs] == [[1, 1], [1, 1]]
    assert (len(api.batches), len(api.requests)) == (2, 4)


INDEXED = """
from pathlib import Path

INDEX = Path(__file__).parent / "data" / "index.txt"

def answer(input):
    return INDEX.read_text()

if __name__ == "__main__":
    INDEX.parent.mkdir(exist_ok=True)
    with open(INDEX, "a") as index:
        index.write(Path("page.md").read_text())
    print("built", file=open(LOG, "a"))
"""


def test_the_ref_does_not_get_an_index_that_was_built_from_todays_files(write, write_eval, tmp_path_factory):
    def with_settings(**settings):
        write_eval(CASES[:2], app=PYTHON | {"isolate": False}, **settings)
        return against()

    log = tmp_path_factory.mktemp("outside") / "builds"
    write("app.py", f"LOG = {str(log)!r}\n{INDEXED}")
    write("page.md", "ok")
    write_eval(CASES[:2], app=PYTHON)
    git("init", "-b", "main")
    write(".gitignore", "data/\n__pycache__/\n")
    commit()
    write("page.md", "no")
    write("data/index.txt", "no")

    report = with_settings()
    assert report.exit_code == 3
    assert "the app uses data/index.txt, which git ignores" in report.summary["against"]["problem"]
    assert "reports" not in git("status", "--short")

    rebuilt = {"rebuild": ["data"], "run": ["python", "app.py"]}
    report = with_settings(against=rebuilt)
    assert scores(report) == [1, 0]
    page = (report.folder / "index.html").read_text(encoding="utf-8")
    assert page.index("Did it help") < page.index("Can I trust it")
    assert scores(with_settings(against=rebuilt, repeats=2)) == [1, 0]  # new trials, on the build that was kept
    assert (log.read_text(encoding="utf-8"), Path("data/index.txt").read_text(encoding="utf-8")) == ("built\n", "no")

    assert scores(with_settings(against={"share": ["data"]})) == [0, 0]
    report = with_settings(against=rebuilt | {"run": ["python", "-c", "exit('no disk')"]})
    assert report.exit_code == 3 and "exited with code 1: no disk" in report.summary["against"]["problem"]


INGEST = """
import pathlib, app

pathlib.Path("cache").mkdir()
pathlib.Path("cache/index").write_text("".join(app.answer(page) for page in open("pages.txt").read().split()))
"""


@pytest.mark.parametrize("command", [["python", "ingest.py"], [sys.executable, "ingest.py"]])
def test_the_calls_that_build_the_refs_data_are_in_the_budget_and_are_paid_once(api, write, write_eval, run, command):
    write("app.py", APP.replace('"max_tokens": 9', '"max_tokens": 1') + "def free(input): return 'ok'\n")
    write("ingest.py", INGEST)
    write("pages.txt", "a b c")
    prices = {"claude-haiku-5-5": {"input": 0, "output": 1_000_000}}  # a dollar a call
    app, data = {"type": "python", "function": "app.py:free"}, {"rebuild": ["cache"], "run": command}
    write_eval(CASES[:1], app=app, against=data, prices=prices)
    commit()

    for _ in range(2):
        result = run("--against", "main", "--budget", 2)
        assert (result.exit_code, len(api.requests)) == (3, 2) and "the budget of $2 is reached" in result.stderr
    result = run("--against", "main", "--budget", 5)
    assert (result.exit_code, len(api.requests)) == (0, 3) and "both sides have spent $3.0000" in result.stderr

    write("pages.txt", "a b c d")
    commit()
    assert "against.run has spent $1.0000" in run("--against", "main", out="next").stderr


@pytest.mark.parametrize("edited", ["ingest.py", "docs/page.md", "app.py"])
def test_an_index_from_before_the_change_is_not_compared_unsaid(write, write_eval, run, edited):
    write("app.py", "SIZE = 2\ndef answer(input): return open('index.txt').read()\n")
    write("docs/page.md", "ok\n")
    build = "open('index.txt', 'w').write(next(pathlib.Path('docs').glob('*')).read_text()[: app.SIZE])"
    write("ingest.py", f"import app, pathlib\n{build}\n")
    write_eval(CASES[:2], app=PYTHON, against={"rebuild": ["index.txt"], "run": ["python", "ingest.py"]})
    git("init", "-b", "main")
    write(".gitignore", "index.txt\n__pycache__/\n")
    commit()
    os.utime(write("index.txt", "ok"), (0, 0))
    write(edited, Path(edited).read_text(encoding="utf-8") + "# edited\n")

    result = run("--against", "main")

    assert f"index.txt was built before your change to {edited}" in " ".join(result.output.split())
    assert result.exit_code == (0 if edited == "app.py" else 2)
    write("index.txt", "ok")
    assert "was built before" not in run("--against", "main", out="again").output


def test_the_refs_earlier_runs_leave_git_once_the_cases_are_marked_as_production_data(write, write_eval, run):
    write("app.py", "def answer(input): return 'ok'")
    write("cases.jsonl", CASES[:1])
    write_eval([{"file": "cases.jsonl"}], app=PYTHON)
    commit()
    run("--against", "main")
    write_eval([{"file": "cases.jsonl", "source": "production"}], app=PYTHON, repeats=2)

    run("--against", "main", out="marked")

    kept = Path("reports/.refs").glob("*/*/cases.jsonl")
    assert ["/cases.jsonl" in file.with_name(".gitignore").read_text(encoding="utf-8") for file in kept] == [True, True]


def test_the_refs_data_is_built_by_a_module_of_the_project(write):
    def with_command(*run):
        app, data = {"type": "python", "function": "shop.app:answer"}, {"rebuild": ["../shop/data"], "run": run}
        settings = {"name": "shop", "cases": CASES[:2], "app": app, "graders": [{"type": "exact"}], "against": data}
        write("evals/eval.yaml", json.dumps(settings))
        commit()
        return library.run("evals/eval.yaml", against="main")

    write("shop/app.py", "LOG = 'builds.log'\n" + INDEXED)
    write("evals/page.md", "ok")
    git("init", "-b", "main")
    write(".gitignore", "data/\n__pycache__/\n")
    write("shop/data/index.txt", "no")

    with pytest.raises(InputError, match=r"(?s)there is no shop/app\.py.*it starts in the app's working folder"):
        with_command("python", "shop/app.py")
    report = with_command("python", "-m", "shop.ap")
    assert report.steps[0].purpose.startswith("Nothing was compared")
    assert scores(with_command("python", "-m", "shop.app")) == [1, 0]


def test_no_report_repeats_the_name_of_a_variant_that_is_named_after_its_model(api, write_eval, evalrunner):
    first, second = "claude-haiku-5-5", "claude-sonnet-5-6"
    write_eval(CASES[:2], models=[first], variants={first: {}, second: {"model": second}})
    commit()

    printed = [evalrunner("run", path, "--against", "main").stdout for path in ("eval.yaml", ".")]

    files = [file for file in Path("reports").rglob("*") if file.suffix in (".md", ".html")]
    assert Path("reports/index.html") in files and all(second in text for text in printed)
    for text in (*printed, *(file.read_text(encoding="utf-8") for file in files)):
        assert not re.findall(rf".{{0,40}}(?:{first}/{first}|{second}/{second})", text)
