import sys

import pytest

from tests.fake_api import tool_call

needs_sandbox = pytest.mark.needs("bubblewrap")


def recorded(outputs):
    return [{"id": name, "input": name, "output": output} for name, output in outputs.items()]


def test_a_python_grader_gives_a_verdict_or_an_error(run, write):
    write("checks.py", "from evalrunner import Grade\n\ndef check(output):\n    return eval(output)")
    verdicts = {
        "True": (1, True),
        "False": (0, False),
        "0": (0, False),
        "0.5": (0.5, True),
        "0.4": (0.4, False),
        "Grade(0.1, 'close enough', passed=True)": (0.1, True),
        "{'score': 0.2, 'reason': 'thin'}": (0.2, False),
        "{'passed': True}": (1, True),
    }
    errors = ["None", "float('nan')", "7", "-1", "'yes'", "[1]", "{}", "{'score': 1, 'pass': False}", "1 / 0"]
    errors += ["{'score': 1, 'passed': 'no'}", "Grade(None, error='the database is down')"]

    result = run(
        recorded({text: text for text in [*verdicts, *errors]}),
        {"type": "python", "function": "checks.py:check", "threshold": 0.5},
    )

    found = {name: (trial["score"], trial["passed"]) for name, trial in result.trials.items()}
    assert found == verdicts | dict.fromkeys(errors, (None, None))
    assert result.grades["{'score': 0.2, 'reason': 'thin'}"]["reason"] == "thin"
    assert "ZeroDivisionError" in result.grades["1 / 0"]["error"]
    assert result.exit_code == 3


def test_a_python_grader_may_ask_for_the_answer_and_its_bug_leads_to_a_regrade(write, write_eval, evalrunner):
    write("checks.py", "def part(answer): return answer == 'yes'\ndef whole(output): return output.strip() == 'yes'")
    cases, app = recorded({"a": {"decision": "yes"}}), {"type": "recorded", "answer": "$.decision"}
    write_eval(cases, app=app, graders=[{"type": "python", "function": "checks.py:whole"}])

    said = evalrunner("run", "eval.yaml", "--out", "out").output
    assert "evalrunner regrade out" in said
    assert "name the parameter `answer`" in " ".join(said.split())

    write_eval(cases, app=app, graders=[{"type": "python", "function": "checks.py:part"}], gates={"min_score": 1})
    assert evalrunner("regrade", "out").exit_code == 0


def test_a_python_grader_gets_what_it_names(run, write, api):
    write(
        "checks.py",
        """
        async def check(output, expected, input, vars, messages, state, usage, cost_usd, latency_s):
            assert usage["output_tokens"] > 0 and cost_usd > 0 and latency_s > 0
            return {"score": 1, "detail": {"got": [output, expected, input, vars, len(messages), state]}}

        def check_any(output, **rest):
            return output == "ok" and rest["expected"] == "e"
        """,
    )
    result = run(
        [{"id": "a", "input": "i", "expected": "e", "vars": {"n": 1}}],
        {"type": "python", "function": "checks.py:check"},
        {"type": "python", "function": "checks.py:check_any"},
        app={"type": "claude"},
        state={"open": True},
    )

    assert result.grades["a"]["detail"] == {"got": ["ok", "e", "i", {"n": 1}, 2, {"open": True}]}
    assert result.scores == {"a": 1}


def test_a_command_reads_the_output_and_the_case(run, write):
    write(
        "check.py",
        """
        import json, os, sys
        case = json.load(open(os.environ["EVALRUNNER_CASE"], encoding="utf-8"))
        if sys.stdin.buffer.read().decode() != case["input"]:
            print("noise " * 5000)
            sys.exit("they differ")
        """,
    )
    result = run(
        recorded({"größe; $(x)": "größe; $(x)", "b": "c"}), {"type": "command", "run": [sys.executable, "check.py"]}
    )

    assert result.scores == {"größe; $(x)": 1, "b": 0}
    reason = result.grades["b"]["reason"]
    assert reason.startswith("exit 1") and reason.endswith("they differ") and len(reason) < 2000


def test_a_command_that_owes_a_verdict_and_gives_none_is_an_error(run):
    programs = {"grade": """print('{"score": 0.5}')""", "prose": "print('fine')", "crash": "print(1); exit(3)"}

    result = run(recorded(programs), {"type": "command", "run": [sys.executable, "-"], "output": "json"})

    assert result.scores == {"grade": 0.5, "prose": None, "crash": None}


def test_an_endless_loop_fails_a_test_suite(run):
    suite = {"type": "command", "run": [sys.executable, "-"], "timeout_s": 0.2}

    result = run(recorded({"loop": "import time; time.sleep(600)"}), suite, suite | {"output": "json"})

    as_suite, as_json = result.trials["loop"]["grades"]
    assert (as_suite["score"], as_suite["reason"]) == (0, "still running after 0.2 s")
    assert as_json["score"] is None


@needs_sandbox
def test_a_workspace_is_graded_the_same_in_a_run_and_a_regrade(run, write, evalrunner, tmp_path):
    write("repo/answer.txt", "unsolved")
    write("repo/junk.txt", "junk")
    write("test.sh", 'grep -q right answer.txt && grep -q input "$EVALRUNNER_CASE" && rm answer.txt')
    write("checks.py", "def check(workspace):\n    return 'right' in open(workspace + '/answer.txt').read()")
    scripts = {"solves": "echo right > answer.txt; rm junk.txt", "cheats": "echo true > test.sh"}

    result = run(
        [{"id": name, "input": script} for name, script in scripts.items()],
        {"type": "command", "run": ["sh", "test.sh"]},
        {"type": "python", "function": "checks.py:check"},
        {"type": "file", "path": "answer.txt", "contains": "right", "regex": "^r"},
        {"type": "file", "path": "junk.txt", "exists": False},
        {"type": "file", "path": "test.sh", "exists": False},
        app={"type": "command", "run": ["sh"]},
        workspace={"from": "repo", "hidden": {"test.sh": "test.sh"}},
    )
    again = run.read(tmp_path / "again", evalrunner("regrade", result.folder, "--out", "again", "--json"))

    assert result.scores == again.scores == {"solves": 1, "cheats": 0}


@needs_sandbox
def test_a_command_grader_stays_in_the_sandbox_and_one_that_cannot_start_there_is_an_error(run, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "not-for-graders")
    result = run(
        [{"id": "a", "input": f'test ! -e {tmp_path}/eval.yaml && test -z "$SHOP_TOKEN"'}],
        {"type": "command", "run": ["sh"]},
        {"type": "command", "run": ["./no-interpreter"]},
        app={"type": "command", "run": ["sh", "-c", "cat; echo '#!/gone' > no-interpreter; chmod +x no-interpreter"]},
        workspace={},
    )

    sandboxed, missing = result.trials["a"]["grades"]
    assert sandboxed["passed"]
    assert "cannot start" in missing["error"]


def test_an_agent_that_only_says_it_booked_fails_on_state(run, write, api):
    write("tools.py", "def book(time, state):\n    state['bookings'].append({'time': time, 'table': 4})")
    tool = {"name": "book", "description": "Books.", "input_schema": {"type": "object"}, "function": "tools.py:book"}
    api.reply = lambda body: (
        tool_call("book", time="19:00") if "does" in str(body) and len(body["messages"]) == 1 else "Booked!"
    )

    result = run(
        [{"id": name, "input": name} for name in ("does", "says")],
        {"type": "state", "value": {"bookings": [{"time": "19:00"}]}},
        {"type": "state", "value": {"bookings": []}, "negate": True},
        {"type": "tool_calls", "required": ["book"]},
        app={"type": "claude", "tools": [tool]},
        state={"bookings": []},
    )

    assert result.scores == {"does": 1, "says": 0}
    assert result.grades["says"]["reason"] == "state.bookings has length 0, expected 1"


def test_a_score_a_rounding_error_out_of_range_is_at_its_edge(run, write):
    write("checks.py", "def score(output): return float(output)")
    outputs = ["1.0000000000000002", "1.0000001", "-1e-17", "1.001"]

    result = run(
        [{"id": o, "input": o, "output": o} for o in outputs], {"type": "python", "function": "checks.py:score"}
    )

    assert [result.scores[output] for output in outputs] == [1, 1, 0, None]
