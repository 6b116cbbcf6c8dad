"""An answer is taken from an earlier run only while the app, and all that it was given, are the same."""

import os
import time
from pathlib import Path

import pytest
from PIL import Image

from tests.fake_api import last_user_text, tool_call
from tests.reading import everything_in, results, summary, transcripts

CASES = {"apple": "ok"}
PYTHON = {"type": "python", "function": "app.py:answer"}


def test_code_outside_the_eval_s_folder_is_part_of_the_app(write, write_eval, evalrunner):
    write("app.py", "from helper import ANSWER\ndef answer(input): return ANSWER")
    write("helper.py", "ANSWER = 'ok'")
    write_eval(CASES, file="evals/eval.yaml", app={"type": "python", "function": "../app.py:answer"})
    evalrunner("run", "evals/eval.yaml", "--out", "out")
    write("helper.py", "ANSWER = 'changed'")

    evalrunner("run", "evals/eval.yaml", "--reuse", "out", "--out", "again")

    assert transcripts("again")["apple"]["output"] == "changed"


def test_a_command_s_script_is_part_of_the_app_wherever_it_is(write, write_eval, run):
    write(".local/app.sh", "echo ok")
    write_eval(CASES, app={"type": "command", "run": ["sh", ".local/app.sh"]})
    run()
    write(".local/app.sh", "echo no")

    assert "the app has changed: .local/app.sh" in run().stderr


@pytest.mark.parametrize(("module", "file"), [("shop", "shop.py"), ("shop.core", "src/shop/core.py")])
def test_a_function_s_own_module_is_part_of_the_app_whatever_watch_says(write, write_eval, run, module, file):
    write("pyproject.toml", "")
    write("prompt.md", "Be brief.")
    write(file, "def answer(input): return 'wrong'")
    write_eval({"a": "right"}, app={"type": "python", "function": f"{module}:answer", "watch": ["prompt.md"]})
    run()
    write(file, "def answer(input): return 'right'")

    resumed = run()
    run("--reuse", "out", out="reused")

    assert resumed.exit_code == 2 and file in resumed.stderr
    assert results("reused")["a"]["passed"] is True


def test_a_watch_that_matches_nothing_is_refused(write, write_eval, run, evalrunner):
    write("app.py", "def answer(input): return 'ok'")
    write_eval(CASES, app=PYTHON | {"watch": ["scr/*.py"]})

    for result in (run(), evalrunner("check", "eval.yaml")):
        assert result.exit_code == 2
        assert '"scr/*.py" matches no file' in result.stdout + result.stderr


def test_a_rotated_key_is_the_same_app_but_a_token_limit_is_not(write, write_eval, run):
    write("app.py", "def answer(input): return 'ok'")
    write_eval(CASES, app=PYTHON | {"env": {"API_TOKEN": "first-123456", "TOKEN_LIMIT": "50"}})
    run()
    write_eval(CASES, app=PYTHON | {"env": {"API_TOKEN": "second-123456", "TOKEN_LIMIT": "50"}})
    assert run().exit_code == 0
    write_eval(CASES, app=PYTHON | {"env": {"API_TOKEN": "second-123456", "TOKEN_LIMIT": "500"}})
    assert "app.env" in run().stderr


def test_a_rotated_key_is_not_put_into_an_answer_that_held_the_old_one(write, write_eval, run, evalrunner, monkeypatch):
    write("app.py", "import os\ndef answer(input): return os.environ['CRM_TOKEN']")
    write_eval({"a": "-"}, app=PYTHON, graders=[{"type": "regex", "value": "^first", "negate": True}])
    monkeypatch.setenv("CRM_TOKEN", "first-123456")
    run()
    evalrunner("regrade", "out", "--out", "same")
    monkeypatch.setenv("CRM_TOKEN", "second-123456")

    evalrunner("regrade", "same", "--out", "rotated")

    assert [results(folder)["a"]["passed"] for folder in ("out", "same", "rotated")] == [False, False, None]
    assert "cannot be restored" in results("rotated")["a"]["error"]


def test_another_server_is_another_app(write_eval, run, api, monkeypatch):
    write_eval(CASES, app={"type": "openai"}, models=["local"])
    run()
    monkeypatch.setenv("OPENAI_BASE_URL", api.keyless_url)

    assert "$OPENAI_BASE_URL" in run().stderr


def test_renumbered_cases_are_not_bought_again(write_eval, run, api):
    def numbered(*inputs):
        return [{"id": f"row-{n}", "input": text, "expected": text} for n, text in enumerate(inputs)]

    api.reply = last_user_text
    write_eval(numbered("pear", "plum"))
    run()
    write_eval(numbered("apple", "pear", "plum"))

    run("--reuse", "out", out="again")

    assert (len(api.requests), summary("again")["variants"][0]["score"]) == (3, 1)


def test_a_run_cannot_reuse_itself(write_eval, run, api):
    write_eval(CASES)
    run()

    assert run("--reuse", "out").exit_code == 2


@pytest.mark.parametrize("change", ["column", "attachment"])
def test_regrading_leaves_out_a_case_that_now_asks_something_else(change, write_eval, run, evalrunner, api):
    def set_up(city, colour):
        Image.new("RGB", (8, 8), colour).save("menu.png")
        changing = {"id": "changing", "input": "a", "vars": {"city": city}, "attachments": ["menu.png"]}
        cases = [
            case | {"expected": "ok"} for case in (changing, {"id": "same", "input": "b", "vars": {"city": "Rome"}})
        ]
        write_eval(cases, app={"type": "claude", "system": "You are in {{ city }}."})

    set_up("Oslo", "red")
    assert run().exit_code == 0
    set_up(*{"column": ("Lima", "red"), "attachment": ("Oslo", "blue")}[change])

    result = evalrunner("regrade", "out", "--out", "again")

    assert list(results("again")) == ["same"]
    assert "1 of the stored cases" in result.stderr


@pytest.mark.parametrize("other", [{"model": "claude-sonnet-5-6"}, {"type": "recorded"}])
def test_variants_that_name_their_own_models_can_be_regraded(other, write, run, evalrunner, api):
    cases = [{"id": "a", "input": "a", "expected": "ok", "vars": {"output": "ok"}}]
    variants = {"small": {"model": "claude-haiku-5-5"}, "other": other}
    settings = {"app": {"type": "claude"}, "variants": variants, "graders": [{"type": "exact"}]}
    write("eval.yaml", {"name": "pinned", "cases": cases} | settings)
    assert run().exit_code == 0

    result = evalrunner("regrade", "out", "--out", "again")

    assert result.exit_code == 0, result.stderr
    assert "regrading 2 trials" in result.stderr
    assert len(summary("again")["variants"]) == 2


def test_regrading_gives_no_credit_for_a_later_edit_to_the_workspace(write, write_eval, run, evalrunner):
    def set_up(wanted):
        graders = [{"type": "file", "path": "notes.txt", "contains": wanted}]
        workspace = {"from": "repo", "sandbox": "none"}
        write_eval(CASES, app={"type": "command", "run": ["true"]}, workspace=workspace, graders=graders)

    write("repo/notes.txt", "broken")
    set_up("mended")
    run()
    set_up("fixed")
    assert evalrunner("regrade", "out", "--out", "fair").exit_code == 0
    write("repo/notes.txt", "fixed")

    result = evalrunner("regrade", "out", "--out", "unfair")

    assert result.exit_code == 2
    assert "repo/notes.txt" in result.stderr


def test_regrading_does_not_quietly_drop_a_recorded_repeat(write, write_eval, run, evalrunner):
    rows = "id,repeat,input,expected,output\nsame,0,a,ok,ok\ntrimmed,0,b,ok,ok\n"
    write("logs.csv", rows + "trimmed,1,b,ok,wrong\n")
    write_eval([{"file": "logs.csv"}], app={"type": "recorded"})
    run()
    write("logs.csv", rows)

    assert "1 of the stored cases" in evalrunner("regrade", "out", "--out", "again").stderr


def test_a_second_failure_keeps_the_cost_of_the_first(write, write_eval, run):
    write("app.py", """
        import os
        from evalrunner import Reply
        def answer(input):
            if os.path.exists("down") or "more" in str(input):
                raise ConnectionError("no service")
            return Reply("ok", cost_usd=0.25)
    """)  # fmt: skip
    write_eval([{"id": "a", "input": "a", "turns": ["more"], "expected": "ok"}], app=PYTHON | {"watch": ["app.py"]})
    run()
    write("down", "")

    result = run()

    assert (results()["a"]["status"], results()["a"]["cost_usd"]) == ("errored", 0.25)
    assert '"ConnectionError: no service"' in result.stdout


VAULT_APP = """
import os
os.environ["CRM_PASSWORD"] = "correct horse " + "battery staple"  # as a vault's client sets it
def answer(input):
    open("calls", "a").write("x")
    return "log in with " + os.environ["CRM_PASSWORD"]
"""


def test_an_answer_whose_secret_is_lost_is_never_graded_by_its_marker(write, write_eval, run, evalrunner):
    write("app.py", VAULT_APP)
    app = {"type": "python", "function": "app.py:answer", "watch": ["app.py"]}
    write_eval({"a": "-"}, app=app, graders=[{"type": "contains", "value": "horse", "negate": True}])
    run()

    regraded = [evalrunner("regrade", "out", "--out", "regraded").exit_code for _ in range(2)]
    run("--reuse", "out", out="reused")

    assert "battery" not in everything_in()
    assert regraded == [3, 3] and "cannot be restored" in results("regraded")["a"]["error"]
    assert results()["a"]["passed"] is results("reused")["a"]["passed"] is False


@pytest.mark.parametrize(
    ("place", "name", "is_hidden"),
    [
        ("env", "MOOD", False),
        ("a variant", "MOOD", False),
        ("env_file", "TONE", False),
        ("env_file", "MOOD", True),
        ("outside", "MOOD", True),
    ],
)
def test_a_setting_that_has_changed_never_changes_a_grade(
    place, name, is_hidden, write, write_eval, run, evalrunner, monkeypatch
):
    def regrade_with(tone):
        write("tone.env", f"{name}={tone}")
        monkeypatch.setenv("OUTSIDE", tone)
        ways = {
            "env": {"env": {name: tone}},
            "env_file": {"env_file": "tone.env"},
            "outside": {"env": {name: "${OUTSIDE}"}},
        }
        own = ways.get(place, {})
        variants = {} if own else {"variants": {"shop": {"env": {name: tone}}}}
        write_eval({"a": "-"}, app=PYTHON | own, graders=[{"type": "regex", "value": "a friend"}], **variants)
        if tone == "friendly":
            run()
        evalrunner("regrade", "out", "--out", tone[0])
        return results(tone[0])["a"]

    write("app.py", f"import os\ndef answer(input): return 'We are a ' + os.environ['{name}'] + ' team'")

    same, changed = regrade_with("friendly"), regrade_with("sarcastic")

    assert same["passed"] is True
    if is_hidden:
        assert changed["score"] is None and "[hidden " in changed["error"]
    else:
        assert changed["passed"] is True and transcripts("out")["a"]["output"] == "We are a friendly team"
        assert "friendly" not in Path("out/run.json").read_text("utf-8")


def test_a_file_with_a_settings_name_does_not_mask_the_setting(write, write_eval, run, evalrunner):
    def write_with(tone):
        write_eval({"a": "-"}, app=PYTHON | {"env": {"TONE": tone}}, graders=[{"type": "regex", "value": "a friend"}])

    write("app.env", "PORT=80")
    write("app.py", "import os\ndef answer(input): return 'We are a ' + os.environ['TONE'] + ' team'")
    write_with("friendly")
    run()
    evalrunner("regrade", "out", "--out", "regraded")
    write_with("sarcastic")

    resumed = run()
    evalrunner("run", "eval.yaml", "--out", "reused", "--reuse", "out")

    assert resumed.exit_code == 2 and "app.env (the setting)" in resumed.stderr
    assert results("regraded")["a"]["passed"] is True
    assert results("reused")["a"]["passed"] is False


def test_a_changed_helper_of_a_grader_stops_a_resume_and_a_comparison_until_a_regrade(
    write, write_eval, run, evalrunner
):
    write("app.py", "def answer(input): return 'one two'")
    write("checks.py", "from rules import LIMIT\ndef ok(output): return len(output.split()) <= LIMIT")
    write_eval(CASES, app=PYTHON | {"watch": ["app.py"]}, graders=[{"type": "python", "function": "checks.py:ok"}])
    write("rules.py", "LIMIT = 1")
    run()
    write("rules.py", "LIMIT = 5")
    run(out="new")

    for refused in (run(), evalrunner("compare", "out", "new")):
        assert refused.exit_code == 2 and "rules.py" in refused.stderr
    evalrunner("regrade", "out", "--out", "regraded")
    assert evalrunner("compare", "regraded", "new").exit_code == 0


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ({"state": {"seats": 1}}, {"state": {"seats": 9}}, "state"),
        ({"user": {"goal": "Argue."}}, {"user": {"goal": "Agree."}}, "the simulated user"),
    ],
)
def test_another_task_is_neither_compared_nor_regraded(before, after, named, write_eval, run, evalrunner, api):
    for settings, out in ((before, "out"), (after, "new")):
        user = {"user": settings["user"] | {"model": "claude-haiku-5-5", "max_turns": 2}} if "user" in settings else {}
        write_eval(CASES, **settings | user)
        run(out=out)

    for refused in (evalrunner("compare", "out", "new"), evalrunner("regrade", "out")):
        assert refused.exit_code == 2 and named in refused.stderr


@pytest.mark.parametrize("reading", ["vars['city']", "helper(vars)"])
def test_regrading_leaves_out_a_case_whose_column_a_function_read(reading, write, write_eval, run, evalrunner):
    def set_up(city):
        cases = [
            {"id": name, "input": name, "expected": "x", "vars": {"city": c}}
            for name, c in (("a", city), ("b", "Rome"))
        ]
        write_eval(cases, app=PYTHON)

    write("app.py", f"helper = str\ndef answer(input, vars): return {reading}")
    set_up("Oslo")
    run()
    set_up("Lima")

    evalrunner("regrade", "out", "--out", "again")

    assert list(results("again")) == ["b"]


LOGGING_APP = """
def answer(input):
    for name in ("app.log", "src/debug.log", "calls", "history.txt"):
        open(name, "a").write(input + "\\n")
    return "ok"
"""


def test_stray_files_do_not_stop_a_resume_but_an_edit_does(write, write_eval, run):
    write("src/app.py", LOGGING_APP)
    write("history.txt", "an earlier run\n")
    write_eval(CASES, app={"type": "python", "function": "src/app.py:answer"})
    run()
    for name in (".DS_Store", "src/.app.py.swp", "src/app.py~", ".pytest_cache/v"):
        write(name, "x")

    assert [run().exit_code, run().exit_code] == [0, 0]
    os.utime(write("prompt.md", "Be brief."), (time.time() + 1,) * 2)
    write("history.txt", "rewritten")
    assert "the app has changed: history.txt, prompt.md\n" in run().stderr.replace(" and ", ", ")


def test_reuse_says_what_it_took_and_why_not_the_rest(write, write_eval, run):
    def reuse(out, cases=CASES, **app):
        write_eval(cases, app={"type": "python", "function": "src/app.py:answer", "watch": ["src"]} | app)
        return run(*([] if out == "out" else ["--reuse", "out"]), out=out).stderr

    write("src/app.py", LOGGING_APP)
    write("texts/prompt.md", "Be brief.")
    Path("src/prompts").symlink_to("../texts")
    reuse("out", env={"PROMPT_KEY": "good"})
    write("src/.DS_Store", "x")

    more = reuse("a", CASES | {"pear": "ok"}, env={"PROMPT_KEY": "good"})
    assert "reused 1 of 2 answers" in more and "1 not reused: the earlier run has no such trial" in more
    assert "1 not reused: the app has changed: app.env.PROMPT_KEY" in reuse("b", env={"PROMPT_KEY": "bad"})
    write("texts/prompt.md", "Be kind.")
    assert "the app has changed: src/prompts/prompt.md" in reuse("c", env={"PROMPT_KEY": "good"})


def test_code_with_no_watch_runs_again(write, write_eval, run, monkeypatch):
    write("app.py", "import os\ndef answer(input): return os.environ['REPLY']")
    write_eval(CASES, app=PYTHON)
    monkeypatch.setenv("REPLY", "ok")
    run()
    monkeypatch.setenv("REPLY", "no")

    said = run("--reuse", "out", out="again").stderr

    assert results("again")["apple"]["passed"] is False
    assert "reused 0 of 1 answer" in said and "has no `watch`" in said


def test_tools_with_no_watch_run_again_and_the_conversation_around_them_is_replayed(write, write_eval, run, api):
    write("tools.py", "def look(): return open('seen.txt').read()")
    write("seen.txt", "a tree")
    tool = {"name": "look", "description": "Looks.", "input_schema": {"type": "object"}, "function": "tools.py:look"}
    user = {"model": "claude-sonnet-5-6", "goal": "Ask what there is."}
    write_eval(CASES, app={"type": "claude", "tools": [tool]}, user=user)
    api.script({"apple": "Hello.", "Hello.": "What is there?", "What is there?": tool_call("look"), "ok": "[END]"})
    run()
    write("seen.txt", "a house")
    api.requests.clear()

    said = run("--reuse", "out", out="again").stderr

    assert "replayed 4 of 5 model calls" in said
    assert list(map(last_user_text, api.requests)) == ["a house"]
