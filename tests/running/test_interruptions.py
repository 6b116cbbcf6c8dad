"""Ctrl-C and SIGTERM lose calls in flight, and never the record of what was already billed."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fake_api import Answer, stall, tool_call
from tests.reading import results

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the tests signal their own process")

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
