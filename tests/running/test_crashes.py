"""A crash in the app's own logic is a wrong answer. A failure outside the app is an error, and is run again."""

import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.fake_api import http_error
from tests.reading import everything_in, lines, results, summary, transcripts

# Each input crashes the first time that it is seen, if the test says so, and is answered after that.
FLAKY = """
import os, time
def answer(input):
    is_first = not os.path.exists(f"seen-{input}")
    open(f"seen-{input}", "a").write("x")
    if is_first and int(input) % 4 == 0:
        raise KeyError("no such order")
    return "ok"
"""


@pytest.fixture
def python_app(write, write_eval):
    def python_app(source, inputs, app=None, **settings):
        write("app.py", source)
        app = {"type": "python", "function": "app.py:answer", "watch": ["app.py"]} | (app or {})
        write_eval(dict.fromkeys(map(str, inputs), "ok"), app=app, **settings)

    return python_app


def counts(folder="out", variant=0):
    return summary(folder)["variants"][variant]["trials"]


def outcomes(folder="out"):
    return {name: "crashed" if row["crashed"] else row["status"] for name, row in results(folder).items()}


def test_no_way_of_trying_again_turns_crashes_into_a_pass(python_app, run, evalrunner):
    python_app(FLAKY, range(20), gates={"min_score": 0.9})

    codes = [run().exit_code, run().exit_code, run("--reuse", "out", out="reused").exit_code]
    codes.append(evalrunner("regrade", "out", "--out", "regraded").exit_code)

    assert codes == [1, 1, 1, 1]
    assert {path.read_text() for path in Path().glob("seen-*")} == {"x"}
    for folder in ("out", "reused", "regraded"):
        assert summary(folder)["variants"][0]["score"] == 0.75
        assert [counts(folder)[name] for name in ("graded", "failed", "crashed", "errored")] == [20, 5, 5, 0]
    assert "KeyError: 'no such order'" in results()["4"]["error"]


@pytest.mark.parametrize("options", [["--out", "out"], ["--reuse", "out", "--out", "again"]], ids=["resume", "reuse"])
def test_retrying_crashes_marks_the_run_and_all_that_is_made_from_it(options, python_app, run, evalrunner):
    python_app(FLAKY, range(20))
    run()
    folder = options[-1]

    evalrunner("run", "eval.yaml", "--retry-crashed", *options)
    run(out=folder)
    run("--reuse", folder, out="reused")
    evalrunner("regrade", folder, "--out", "regraded")

    assert Counter(path.read_text() for path in Path().glob("seen-*")) == {"x": 15, "xx": 5}
    for made in (folder, "reused", "regraded"):
        assert (counts(made)["passed"], summary(made)["retried_crashed"]) == (20, 5)


def test_a_crash_whose_result_was_lost_in_a_kill_is_not_run_again(python_app, run):
    python_app(FLAKY, range(8))
    run()
    Path("out/results.jsonl").unlink()

    run()

    assert (counts()["crashed"], Path("seen-4").read_text(encoding="utf-8")) == (2, "x")


OWN_FAULTS = {
    "logic": "1 / 0",
    "exit": "sys.exit(3)",
    "missing field": "{}['sort_key']",
    "missing file": "open('nowhere')",
    "words about an outage": "raise ValueError('cannot parse: connection refused, rate limit')",
    "a class about flights": "raise type('ConnectingFlightError', (Exception,), {})()",
    "bad request": "raise urllib.error.HTTPError('u', 400, 'bad', {}, None)",
    "bad sql": "sqlite3.connect(':memory:').execute('select * from nothing')",
    "its own 500": "raise type('HTTPException', (Exception,), {'status_code': 500, '__module__': 'fastapi'})()",
    "not data": "result = object()",
    "not a reply": "result = evalrunner.Reply('ok', cost_usd=-1)",
}
OUTSIDE = {
    "refused": "raise ConnectionRefusedError()",
    "timeout": "asyncio.run(asyncio.wait_for(asyncio.sleep(5), 0))",
    "no such host": "raise urllib.error.URLError(socket.gaierror(-2, 'unknown')) from socket.gaierror(-2, 'unknown')",
    "full disk": "raise OSError(errno.ENOSPC, 'No space left on device')",
    "503": "raise urllib.error.HTTPError('u', 503, 'down', {}, None)",
    "throttled": "raise botocore.exceptions.ClientError({'ResponseMetadata': {'HTTPStatusCode': 429}}, 'Converse')",
    "wrapped": "try: raise TimeoutError()\nexcept TimeoutError: raise RuntimeError('the agent failed') from None",
    "grouped": "raise ExceptionGroup('tasks', [ConnectionResetError()])",
    "no key": "raise TypeError('\"Could not resolve authentication method. Expected one of api_key')",
    "unset key": "os.environ['SEARCH_API_KEY']",
    "locked": "raise sqlite3.OperationalError('database is locked')",
    "declared": "raise evalrunner.Unavailable('the index is being rebuilt')",
    "exit 75": "sys.exit(75)",
    "died": "os._exit(1)",
}


def test_only_the_apps_own_faults_are_crashes(python_app, write, run):
    write("steps.json", OWN_FAULTS | OUTSIDE | {"fine": ""})
    source = """
        import asyncio, errno, json, os, socket, sqlite3, sys, urllib.error
        import botocore.exceptions, evalrunner
        def answer(input):
            names = globals() | {"result": "ok"}
            exec(json.load(open("steps.json"))[input], names)
            return names["result"]
    """
    python_app(source, [*OWN_FAULTS, *OUTSIDE, "fine"])

    assert run().exit_code == 3
    assert outcomes() == dict.fromkeys(OWN_FAULTS, "crashed") | dict.fromkeys(OUTSIDE, "errored") | {"fine": "graded"}
    assert "caused by TimeoutError" in results()["wrapped"]["error"]


@pytest.mark.parametrize(
    "call",
    [
        "anthropic.Anthropic(max_retries=0).messages.create(max_tokens=9, model='claude-haiku-5-5', messages=asked)",
        "openai.OpenAI(max_retries=0).chat.completions.create(model='gpt', messages=asked)",
    ],
    ids=["anthropic", "openai"],
)
def test_an_sdks_errors_are_sorted_by_whose_fault_they_are(call, python_app, run, api):
    source = f"""
        import {call.partition(".")[0]}
        def answer(input):
            asked = [{{"role": "user", "content": input}}]
            {call}
            return "ok"
    """
    failures = {str(status): http_error(status) for status in (400, 401, 429, 500, 529)}
    api.script(failures | {"credit": http_error(400, "Your credit balance is too low")})
    # With the relay, a bad key or spent credit would stop the run.
    python_app(source, [*failures, "credit", "fine"], {"relay": False}, limits={"concurrency": 1})

    run()

    assert outcomes() == dict.fromkeys([*failures, "credit"], "errored") | {"400": "crashed", "fine": "graded"}


def test_a_commands_exit_is_a_crash_unless_it_is_75_or_a_signal(write_eval, run):
    scripts = {"exit 1": "crashed", "exit 75": "errored", "kill -9 $$": "errored", "exit 137": "errored"}
    scripts |= {"echo not JSON": "crashed", 'echo {\\"output\\": 1}': "graded"}
    write_eval(dict.fromkeys(scripts, "1"), app={"type": "command", "run": ["sh"], "output": "json"})

    run()

    assert outcomes() == scripts


NEEDS_A_FILE = """
import os
def answer(input):
    open("calls", "a").write("x")
    return "ok" if os.path.exists("ready") else {}["settings"]
"""


@pytest.mark.parametrize(("cases", "how_often"), [(3, "on every trial"), (200, "10 times in a row")])
def test_a_broken_app_stops_the_run_and_is_resumed_once_it_works(cases, how_often, python_app, run, write):
    python_app(NEEDS_A_FILE, range(cases), limits={"concurrency": 1})

    for _ in range(2):
        stopped = run()
        assert stopped.exit_code == 3
        assert (counts()["graded"], counts()["crashed"]) == (0, 0)
    assert len(Path("calls").read_text(encoding="utf-8")) <= 30
    write("ready", "")

    assert how_often.removeprefix("10 ") in stopped.stderr and 'app.py", line 4' in stopped.stderr
    assert run().exit_code == 0
    assert (counts()["passed"], summary()["retried_crashed"]) == (cases, 0)


def test_quick_crashes_among_slow_answers_are_not_in_a_row(python_app, run):
    source = """
        import time
        def answer(input):
            time.sleep(0.5 * (int(input) % 2))
            return "ok" if int(input) % 2 else 1 / 0
    """
    python_app(source, range(24), limits={"concurrency": 24})

    assert run().exit_code == 0
    assert counts()["crashed"] == 12


def test_neighbours_that_always_crash_do_not_keep_a_run_from_ending(python_app, run, write):
    python_app("def answer(input): return 'ok'", range(30), limits={"concurrency": 1})
    run(out="order")
    neighbours = [row["case_id"] for row in lines("order/results.jsonl")][5:17]
    write("app.py", f"def answer(input): return 1 / 0 if input in {neighbours} else 'ok'")

    assert [run().exit_code, run().exit_code] == [3, 0]
    assert (counts()["crashed"], counts()["passed"]) == (12, 18)


def test_one_broken_variant_is_named_though_the_other_answers(python_app, run):
    python_app("def answer(input, model): return {'good': 'ok'}[model]", range(40), models=["good", "bad"])

    result = run()

    assert result.exit_code == 3
    assert 'variant "bad" seems to be broken' in result.stderr
    assert counts(variant=1)["graded"] == 0


def test_a_crash_leaves_the_cost_and_latency_of_the_answers_known(python_app, run):
    source = """
        from evalrunner import Reply
        def answer(input): return Reply("ok", cost_usd=2 / int(input), latency_s=3)
    """
    python_app(source, range(2))

    run()

    [variant] = summary()["variants"]
    assert (variant["score"], variant["cost_usd_per_case"], variant["latency_s"]["p50"]) == (0.5, 2, 3)


def test_what_a_function_prints_or_logs_stays_with_its_own_trial(python_app, run):
    source = """
        import logging
        print("at import")
        def answer(input):
            logging.warning("looking up %s", input)
            print("no line end", input, end="")
            return "ok" if input != "7" else 1 / 0
    """
    python_app(source, range(200))

    run()

    logs = {name: row["log"] for name, row in transcripts().items()}
    assert logs == {str(n): f"WARNING:root:looking up {n}\nno line end {n}" for n in range(200)}


def test_a_long_log_keeps_its_ends_and_no_part_of_a_secret(write_eval, run, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "ZZtopZZsecretZZvalueZZ")
    script = "import os, sys; print('first', (os.environ['SHOP_API_KEY'] + ' ') * 50_000, 'last', file=sys.stderr)"
    write_eval({"a": "ok"}, app={"type": "command", "run": [sys.executable, "-c", f"{script}; print('ok')"]})

    assert run().exit_code == 0

    log = transcripts()["a"]["log"]
    assert log.startswith("first") and log.endswith("last\n") and "bytes left out" in log and len(log) < 25_000
    assert "ZZtop" not in everything_in() and "valueZZ" not in everything_in()
