"""Ctrl-C, SIGTERM and a kill lose calls in flight, and never the record of what was already billed."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from evalrunner.store.calls import charged_in
from tests.fake_api import Answer, stall, tool_call
from tests.reading import results
from tests.relay.apps import ASKS_ONCE, PYTHON, lines

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the tests signal their own process")

CLAUDE = {"type": "claude"}
IN_FLIGHT = Path("out/in-flight.json")
HOLDS = {"claim_1": {"evidence": "it does", "holds": True}}


@pytest.fixture(autouse=True)
def interruptible():
    """A shell's background jobs start with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_a_judge_that_had_finished_is_not_asked_again(write, write_eval, run, api):
    # The slow grader interrupts the run, once the judge has had time to answer.
    write("slow.py", f"""
        import os, signal, time
        def grade(output):
            while not os.path.exists("judged"):
                time.sleep(0.01)
            if not os.path.exists("resumed"):
                time.sleep(0.5)
                os.kill({os.getpid()}, signal.SIGINT)
                time.sleep(60)
            return True
    """)  # fmt: skip
    judge = {"type": "judge", "model": "claude-sonnet-5-6", "rubric": ["Is polite"]}
    cases = [{"id": "apple", "input": "apple", "output": "Thank you"}]
    graders = [judge, {"type": "python", "function": "slow.py:grade"}]
    write_eval(cases, app={"type": "recorded"}, graders=graders, grade_twice=0)
    api.reply = lambda body: write("judged", "") and HOLDS
    assert run().exit_code == 130
    write("resumed", "")

    assert run().exit_code == 0
    assert len(api.requests) == 1
    assert results()["apple"]["judge_cost_usd"] == results()["apple"]["grades"][0]["cost_usd"] > 0


@pytest.mark.parametrize("on_sigint", [signal.default_int_handler, signal.SIG_IGN], ids=["foreground", "background"])
def test_sigterm_ends_a_run_as_ctrl_c_does(write_eval, api, on_sigint):
    tool = {"name": "look", "description": "Looks.", "input_schema": {"type": "object"}, "result": "seen"}
    write_eval({"apple": "ok"}, app={"type": "claude", "tools": [tool]})
    api.script({"apple": tool_call("look"), "seen": lambda body: process.terminate() or stall()})
    signal.signal(signal.SIGINT, on_sigint)  # the child inherits it, if it is ignored

    process = subprocess.Popen(
        [sys.executable, "-m", "evalrunner", "run", "eval.yaml", "--out", "out"], stderr=subprocess.PIPE, text=True
    )
    said = process.communicate()[1]

    assert process.returncode == 143
    assert results()["apple"]["cost_usd"] > 0
    assert Path("out/junit.xml").is_file()
    assert "What finished is kept" in said and "Traceback" not in said


def test_a_resumed_batch_knows_that_the_budget_lowered_a_limit(write_eval, run, api):
    def reply(body):
        if body["max_tokens"] == 16000:
            return "ok"
        os.kill(os.getpid(), signal.SIGINT)
        return Answer("o", "max_tokens")

    api.reply, prices = reply, {"claude-haiku-5-5": {"input": 0, "output": 10}}
    write_eval({"apple": "ok"}, prices=prices, limits={"budget_usd": 0.05})
    assert run("--batch").exit_code == 130
    write_eval({"apple": "ok"}, prices=prices)

    assert run().exit_code == 0
    assert results()["apple"]["passed"] and len(api.batches) == 2


def stopped_by(stop, when):
    """Runs the eval in a process of its own, and stops that `when` it is time."""
    process = subprocess.Popen([sys.executable, "-m", "evalrunner", "run", "eval.yaml", "--out", "out"])
    try:
        for _ in range(3000):
            if when():
                break
            time.sleep(0.01)
    finally:
        process.send_signal(stop)
        process.wait()


@pytest.mark.parametrize(("stop", "app"), [("SIGKILL", PYTHON), ("SIGKILL", CLAUDE), ("SIGTERM", CLAUDE)])
def test_a_call_that_a_stop_leaves_unanswered_is_counted_once_by_an_estimate(write, write_eval, run, api, stop, app):
    write("app.py", ASKS_ONCE)
    write_eval({"slow": "ok"}, app=app)
    has_stopped = threading.Event()
    api.reply = lambda body: "ok" if has_stopped.is_set() else Answer("ok", delay_s=60)

    stopped_by(signal.Signals[stop], lambda: api.requests and (stop == "SIGTERM" or IN_FLIGHT.exists()))
    has_stopped.set()

    assert charged_in(Path("out")) > 0  # what a climb's or a suite's budget reads, before the run is opened
    assert (run().exit_code, run().exit_code) == (0, 0)
    lost, answered = lines("calls")
    assert "cut short" in lost["error"] and lost["cost_usd"] > 0
    assert results()["slow"]["cost_usd"] == pytest.approx(lost["cost_usd"] + answered["cost_usd"])
    assert not IN_FLIGHT.exists()


@pytest.mark.parametrize("stop", ["SIGKILL", "SIGTERM"])
def test_a_budget_counts_stopped_code_as_its_most_expensive_call(write_eval, stop):
    script = """if mkdir first; then echo '{"output": "ok", "cost_usd": 0.25}'; else touch second; sleep 20; fi"""
    app = {"type": "command", "run": ["sh", "-c", script], "output": "json"}
    write_eval({"a": "ok", "b": "ok"}, app=app, limits={"budget_usd": 1})

    stopped_by(signal.Signals[stop], lambda: Path("second").exists() and (stop == "SIGTERM" or IN_FLIGHT.exists()))

    assert charged_in(Path("out")) == 0.5


def test_a_call_that_ended_just_before_a_kill_is_not_counted_twice(write, write_eval, run, api):
    write_eval({"quick": "ok"}, app=CLAUDE)
    run()
    write("out/in-flight.json", json.dumps({"after": 0, "calls": (calls := lines("calls"))}))

    assert (run().exit_code, lines("calls")) == (0, calls)
