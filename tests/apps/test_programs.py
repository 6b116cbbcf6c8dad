import json
import os
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.reading import everything_in, results, summary, transcripts


@pytest.fixture
def python_app(write, write_eval):
    def python_app(source, cases, app=None, **settings):
        write("app.py", source)
        write_eval(cases, app={"type": "python", "function": "app.py:answer"} | (app or {}), **settings)

    return python_app


@pytest.fixture
def command_app(write, write_eval):
    def command_app(source, cases, *arguments, output="text", **settings):
        write("app.py", source)
        app = {"type": "command", "run": [sys.executable, "app.py", *arguments], "output": output}
        write_eval(cases, app=app, **settings)

    return command_app


def test_a_function_that_prints_hangs_or_dies_costs_only_its_own_trial(python_app, run):
    source = """
        import os, time
        def answer(input):
            print("noise")
            if input == "hang": time.sleep(60)
            if input == "die": os._exit(1)
            if input == "raise": raise KeyError("oops")
            return "ok"
    """
    python_app(source, dict.fromkeys(["fine", "hang", "die", "raise", "also fine"], "ok"), limits={"timeout_s": 1})

    result = run("--json")

    assert json.loads(result.stdout)["variants"][0]["trials"]["passed"] == 2
    assert {case for case, row in results().items() if row["status"] == "errored"} == {"hang", "die"}
    assert "KeyError" in results()["raise"]["error"]


def test_a_function_gets_what_it_names_and_never_the_answer_key(python_app, write, run):
    write("cases.csv", "id,text,category,reason,team\na,hi,billing,why,red\n")
    cases = [{"file": "cases.csv", "columns": {"input": "text", "expected": "category"}}]
    source = "def answer(input, model, effort, vars): return [input, model, effort, vars]"
    python_app(source, cases, models=["mine"], efforts=["low"])

    run()

    assert transcripts()["a"]["output"] == ["hi", "mine", "low", {"team": "red"}]
    assert summary()["variants"][0]["cost_usd"] is None


def test_an_effort_that_a_function_cannot_take_is_refused(python_app, run):
    python_app("def answer(input): return input", {"a": "a"}, efforts=["low"])

    result = run()

    assert result.exit_code == 2
    assert "no parameter `effort`" in result.stderr


def test_a_reply_s_usage_is_priced_and_a_budget_stops_the_app(python_app, run):
    source = """
        from evalrunner import Reply
        def answer(input):
            return Reply("ok", usage={"prompt_tokens": 1_000_000, "completion_tokens": 0}, model="claude-haiku-4-5")
    """
    python_app(source, dict.fromkeys("abcdefgh", "ok"), limits={"budget_usd": 3.5})

    assert run().exit_code == 3
    assert [row["cost_usd"] for row in results().values()] == [1, 1, 1]


def test_a_function_holds_a_conversation_through_its_messages(python_app, run):
    source = "def answer(input): return ' '.join(message['content'] for message in input)"
    python_app(source, [{"id": "a", "input": "one", "turns": ["two"], "expected": "one one two"}])

    run()

    assert results()["a"]["passed"]


def test_env_values_reach_the_app_and_no_file(python_app, write, run, evalrunner):
    write(".env", "SERVICE_URL=db://user:hunter2hunter2@host\n")
    source = "import os\ndef answer(input): return 'it is ' + os.environ['SERVICE_URL']"
    graders = [{"type": "regex", "value": "user:[a-z0-9]+@", "negate": True}]
    python_app(source, {"leak": None}, app={"env_file": ".env"}, graders=graders)

    run()
    evalrunner("regrade", "out", "--out", "again")

    assert results()["leak"]["passed"] is results("again")["leak"]["passed"] is False
    assert "db://user:hunter2hunter2@host" not in everything_in() + everything_in("again")


def test_a_command_gets_text_on_stdin_and_its_setting_in_argv_and_environment(command_app, run):
    source = """
        import os, sys
        text = sys.stdin.read()
        if text == "fail": sys.exit("it broke")
        print(text, sys.argv[1], os.environ["EVALRUNNER_EFFORT"], os.environ["EVALRUNNER_REPEAT"])
    """
    command_app(source, {"$(echo hi)": "$(echo hi) m low 0", "fail": "x"}, "{{ model }}", models=["m"], efforts=["low"])

    run()

    assert results()["$(echo hi)"]["passed"]
    assert results()["fail"]["error"] == "the command exited with 1: it broke"


@pytest.mark.parametrize(
    ("stdout", "error"),
    [
        ('{"output": 0, "cost_usd": 0.5}', None),
        ("hello", "not JSON"),
        ('{"outptu": 0}', 'did you mean "output"'),
        ('{"output": 0, "messages": [{"x": 1}]}', "chat messages"),
        ("[0]", "not valid"),
    ],
)
def test_a_command_s_json_is_a_reply_or_a_clear_error(stdout, error, command_app, run):
    command_app("print(input())", [{"id": "a", "input": stdout, "expected": "0"}], output="json")

    run()

    row = results()["a"]
    assert error in row["error"] if error else (row["passed"], row["cost_usd"]) == (True, 0.5)


def test_claude_code_s_stream_becomes_a_transcript(command_app, write, run):
    call = {"type": "tool_use", "id": "t1", "name": "Skill", "input": {"skill": "pdf"}}
    events = [
        {"type": "system", "subtype": "init", "model": "claude-opus-5-6"},
        {"type": "assistant", "message": {"content": [{"type": "text", "text": "Let me see."}]}},
        {"type": "assistant", "message": {"content": [call]}},
        {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "t1", "content": "ok"}]}},
        {"type": "assistant", "message": {"content": [{"type": "text", "text": "Done."}]}},
    ]
    result = {"type": "result", "total_cost_usd": 0.25, "usage": {"input_tokens": 5, "server_tool_use": {}}}
    write("good.jsonl", [*events, result | {"subtype": "success", "result": "Done."}])
    write("long.jsonl", [*events, result | {"subtype": "error_max_turns", "is_error": True}])
    write("bad.jsonl", [result | {"subtype": "success", "is_error": True, "result": "API Error: 529"}])
    write("broke.jsonl", [result | {"subtype": "success", "is_error": True, "result": "Credit balance is too low"}])
    write("cut.jsonl", events)
    graders = [{"type": "tool_calls", "required": ["Skill"]}]
    source = "print(open(input() + '.jsonl').read())"
    command_app(source, dict.fromkeys(["good", "long", "bad", "cut"]), output="claude-code", graders=graders)

    run()

    assert {case: row["passed"] for case, row in results().items()} == {
        "good": True,
        "long": True,
        "bad": None,
        "cut": None,
    }
    good = transcripts()["good"]
    assert (good["output"], good["cost_usd"], good["model"], len(good["messages"])) == (
        "Done.",
        0.25,
        "claude-opus-5-6",
        4,
    )
    assert results()["long"]["stop_reason"] == "max_turns"

    command_app(source, {"broke": None}, output="claude-code", graders=graders)
    assert "fix: add credit" in run(out="other").stderr


def test_claude_code_s_subagents_count_in_its_usage_and_its_calls_but_do_not_speak_for_it(command_app, write, run):
    """As version 2.1.358 prints it when a subagent in the background wakes the main agent."""

    def said(block, parent=None, role="assistant"):
        return {"type": role, "parent_tool_use_id": parent, "message": {"content": [block]}}

    spent = {"inputTokens": 10, "outputTokens": 7, "cacheReadInputTokens": 5, "cacheCreationInputTokens": 3}
    result = {"type": "result", "subtype": "success", "usage": {"input_tokens": 1, "output_tokens": 1}}
    result |= {"modelUsage": {"claude-opus-5-6": spent, "claude-haiku-5-5": spent}, "total_cost_usd": 0.25}
    events = [
        said({"type": "tool_use", "id": "t1", "name": "Agent", "input": {"subagent_type": "Explore"}}),
        said({"type": "text", "text": "The subagent's task."}, "t1", "user"),
        said({"type": "tool_use", "id": "t2", "name": "Skill", "input": {}}, "t1"),
        said({"type": "tool_result", "tool_use_id": "t2", "content": "ok"}, "t1", "user"),
        said({"type": "tool_result", "tool_use_id": "t1", "content": "launched"}, role="user"),
        said({"type": "tool_use", "id": "t3", "name": "Bash", "input": {}}, "t1"),
        said({"type": "text", "text": "Done."}),
        said({"type": "text", "text": "The subagent's."}, "t1"),
    ]
    write("a.jsonl", [*events, result | {"result": "Waiting."}, result | {"result": "Done."}])
    nested = said({"type": "tool_use", "id": "t4", "name": "Agent", "input": {}}, "t1")
    write("unseen.jsonl", [events[0], nested, result | {"result": "Done."}])
    write("seen.jsonl", [events[0], nested, said({"type": "text", "text": "Hi."}, "t4"), result | {"result": "Done."}])
    graders = [{"type": "tool_calls", "forbidden": ["Skill"]}]
    source = "import os; os.environ['CLAUDE_CODE_FORWARD_SUBAGENT_TEXT']; print(open(input() + '.jsonl').read())"
    command_app(source, dict.fromkeys(["a", "seen", "unseen"]), output="claude-code", graders=graders)

    run()

    stored = transcripts()["a"]
    assert (results()["a"]["passed"], stored["output"], stored["cost_usd"]) == (False, "Done.", 0.25)
    assert (results()["seen"]["passed"], results()["unseen"]["passed"]) == (True, None)
    assert "a subagent" in str(results()["unseen"])
    speakers = [message.get("agent", message["role"]) for message in stored["messages"]]
    assert speakers == ["user", "assistant", "Explore", "user", "Explore", "assistant"]
    assert list(stored["usage"].values()) == [20, 14, 10, 6]
    assert "subagent's" not in str(stored["messages"]) and "subagent's" in stored["log"]


@pytest.mark.needs("bubblewrap")
def test_a_package_that_the_sandbox_does_not_show_is_an_error_with_its_fix(write, write_eval, run, tmp_path):
    """As `pip install --user` leaves it."""
    base = tmp_path / "user"
    write(Path(sysconfig.get_path("purelib", "posix_user", {"userbase": base}), "mine.py"), "print('a')")
    app = {"type": "command", "run": [os.path.realpath(sys.executable), "-m", "mine"]}
    app |= {"env": {"PYTHONUSERBASE": str(base)}}
    write_eval({"a": "a"}, app=app, workspace={"read_only": []})
    run()
    assert "`read_only`" in results()["a"]["error"]

    write_eval({"a": "a"}, app=app, workspace={"read_only": ["user"]})
    assert run(out="other").exit_code == 0


def test_a_missing_program_is_refused_before_the_run(write_eval, run):
    write_eval({"a": "a"}, app={"type": "command", "run": ["no-such-program-here"]})

    result = run()

    assert result.exit_code == 2
    assert "no-such-program-here" in result.stderr


def test_a_setting_in_the_env_file_that_the_eval_spells_out_is_not_hidden(python_app, write, run):
    write(".env", "DEFAULT_MODEL=claude-haiku-5-5\n")
    source = "def answer(input, model): return 'ok'"
    python_app(source, {"a": "ok"}, app={"env_file": ".env"}, models=["claude-haiku-5-5"])

    assert (run().exit_code, run().exit_code) == (0, 0)
    assert summary()["variants"][0]["id"] == "claude-haiku-5-5"


@pytest.mark.parametrize("where", [{}, pytest.param({"workspace": {}}, marks=pytest.mark.needs("bubblewrap"))])
def test_a_command_is_given_the_state_as_its_last_turn_left_it(where, write_eval, run):
    script = """printf '{"output": "ok", "state": [%s]}' "$(cat "$EVALRUNNER_STATE")" """
    app = {"type": "command", "run": ["sh", "-c", script], "output": "json"}
    write_eval([{"id": "a", "input": "one", "turns": ["two"], "expected": "ok"}], app=app, state={"n": 1}, **where)

    run()

    assert transcripts()["a"]["state"] == [[{"n": 1}]]


def test_stdout_that_is_not_utf_8_is_an_error_and_not_a_wrong_answer(write_eval, run):
    write_eval({"a": "café"}, app={"type": "command", "run": ["printf", "caf\\351"]})

    run()

    assert "not UTF-8" in results()["a"]["error"]


def test_a_secret_is_hidden_even_where_a_message_is_cut(write_eval, run):
    script = "printf %s%1990s $LOGIN . >&2; exit 1"
    write_eval({"a": "a"}, app={"type": "command", "run": ["sh", "-c", script], "env": {"LOGIN": "x" + "hunter2" * 3}})

    run()

    assert "hunter2" not in everything_in()


def test_openai_s_names_for_usage_and_stop_reasons_are_understood(python_app, run):
    source = """
        from evalrunner import Reply
        def answer(input):
            usage = {"input_tokens": 10, "input_tokens_details": {"cached_tokens": 6}, "output_tokens": 1}
            return Reply("ok", usage=usage, stop_reason=input[-1]["content"])
    """
    python_app(source, [{"id": "a", "input": "stop", "turns": ["done", "length", "never said"], "expected": "ok"}])

    run()

    usage = results()["a"]["usage"]
    assert (results()["a"]["status"], usage["input_tokens"], usage["cache_read_input_tokens"]) == ("truncated", 12, 18)


@pytest.mark.parametrize("app", [{"type": "python", "function": "app.py:answer"}, {"type": "command", "run": ["true"]}])
def test_an_app_that_says_nothing_does_not_pass_a_negated_check(app, write, write_eval, run):
    write("app.py", "def answer(input): pass")
    write_eval({"a": None}, app=app, graders=[{"type": "contains", "value": "As an AI", "negate": True}])

    run()

    assert results()["a"]["passed"] is False
