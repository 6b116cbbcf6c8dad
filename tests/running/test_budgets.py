"""A budget buys whole trials, every call is journalled, and no finished call is paid for twice."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.fake_api import Answer, cut, http_error, last_user_text, overloaded, tool_call
from tests.reading import lines, results

APP, JUDGE, USER = "claude-haiku-5-5", "claude-opus-5-6", "claude-sonnet-5-6"
PRICES = {model: {"input": 0, "output": 10} for model in (APP, JUDGE, USER)}
CENT = {"output_tokens": 1000}
LOOK = {"name": "look", "description": "Looks.", "input_schema": {"type": "object"}, "result": "seen"}
AGENT = {"app": {"type": "claude", "tools": [LOOK]}}
JUDGED = {"graders": [{"type": "judge", "model": JUDGE, "rubric": ["Is polite"]}]}
TALKED_TO = {"user": {"model": USER, "goal": "Ask twice"}}
PYTHON = {"type": "python", "function": "app.py:answer", "watch": ["app.py"]}
PAID_APP = """
    import time
    from evalrunner import Reply

    def answer(input):
        with open("bill.jsonl", "a") as bill:
            print(1, file=bill)
        if input == "hang":
            time.sleep(60)
        return Reply("ok", cost_usd=None if input == "silent" else 1.0)
"""


def a_cent_a_call(body):
    if body["model"] == JUDGE:
        return Answer(json.dumps({"claim_1": {"evidence": "It is.", "holds": True}}), usage=CENT)
    if body["model"] == USER:
        return Answer("again" if len(body["messages"]) < 4 else "[END]", usage=CENT)
    if body.get("tools") and len(body["messages"]) < 7:
        return Answer(tool_call("look").blocks, "tool_use", usage=CENT)
    return Answer("ok", usage=CENT)


def cases(count):
    return {f"q{n}": "ok" for n in range(count)}


def cost_of(rows):
    return sum(row[name] for row in rows for name in ("cost_usd", "judge_cost_usd", "user_cost_usd"))


@pytest.mark.parametrize(
    ("settings", "calls"),
    [({}, 1), (AGENT, 4), (JUDGED, 2), (TALKED_TO, 4), (AGENT | JUDGED | TALKED_TO, 8)],
    ids=["prompt", "agent", "judge", "user", "all three"],
)
def test_a_budget_for_25_trials_grades_them_and_resuming_buys_only_the_rest(write_eval, run, api, settings, calls):
    api.reply, budget = a_cent_a_call, 25 * calls / 100
    write_eval(cases(30), prices=PRICES, limits={"budget_usd": budget}, **settings)

    stopped = run()

    assert stopped.exit_code == 3 and f"the budget of ${budget:g} is reached" in stopped.stderr
    assert "Choose a higher --budget" in stopped.output
    assert [row["status"] for row in results().values()] == ["graded"] * 25
    assert len(api.requests) == 25 * calls
    assert run().exit_code == 3 and len(api.requests) == 25 * calls

    write_eval(cases(30), prices=PRICES, limits={"budget_usd": 20}, grade_twice=0, **settings)

    assert run().exit_code == 0
    assert len(api.requests) == len(lines("out/calls.jsonl")) == 30 * calls
    assert cost_of(results().values()) == pytest.approx(30 * calls / 100)


def test_second_opinions_get_only_what_a_budget_has_left(write_eval, run, api):
    api.reply = a_cent_a_call
    for budget, second_opinions in (0.13, 3), (1, 5):
        write_eval(cases(5), prices=PRICES, limits={"budget_usd": budget}, **JUDGED)

        assert run().exit_code == 0
        assert sum(len(row["second_grades"]) for row in results().values()) == second_opinions
        assert cost_of(results().values()) == pytest.approx((10 + second_opinions) / 100) == len(api.requests) / 100


def test_a_second_opinion_that_the_budget_refused_is_bought_later_beside_a_free_one(write_eval, run, api):
    api.reply = lambda body: replace(a_cent_a_call(body), usage=CENT | {"input_tokens": 0})
    graders = [*JUDGED["graders"], {"type": "command", "run": [sys.executable, "-Sc", ""]}]
    prices = PRICES | {JUDGE: {"input": 10, "output": 10}}  # a call costs a cent, but must set aside more
    for budget, second_opinions in (0.0305, ["command"]), (1, ["judge", "command"]):
        write_eval(cases(1), prices=prices, limits={"budget_usd": budget}, graders=graders)

        assert run().exit_code == 0
        assert [grade["grader"] for row in results().values() for grade in row["second_grades"]] == second_opinions


def test_an_ample_budget_changes_no_request_and_no_line(write_eval, run, api):
    api.reply, api.latency_s = a_cent_a_call, 0.02
    write_eval(cases(20), prices=PRICES, limits={"budget_usd": 2.5, "concurrency": 32}, **JUDGED)

    run()

    assert {body["max_tokens"] for body in api.requests} == {16000}
    assert [len(row["second_grades"]) for row in lines("out/results.jsonl")] == [1] * 20


def test_a_stopped_run_has_the_same_cases_for_a_fast_and_a_slow_variant(write_eval, run, api):
    api.reply = lambda body: Answer("ok", usage=CENT, writing_s=0.05 * (body["model"] == USER))
    app = {"type": "claude", "max_tokens": 1000}
    write_eval(cases(40), app=app, models=[APP, USER], prices=PRICES, limits={"budget_usd": 0.2, "concurrency": 2})

    run()

    rows = lines("out/results.jsonl")
    fast, slow = ({row["case_id"] for row in rows if row["variant"] == model} for model in (APP, USER))
    assert fast == slow and len(fast) == 10


def test_a_reply_that_the_budget_cut_off_is_paid_for_but_never_scored(write_eval, run, api):
    api.reply = lambda body: Answer("o", "max_tokens", usage={"output_tokens": body["max_tokens"]})
    write_eval(cases(1), prices=PRICES, limits={"budget_usd": 0.01})

    assert "the budget of $0.01 is reached" in run().stderr
    assert api.requests[0]["max_tokens"] == 1000
    assert (results()["q0"]["status"], results()["q0"]["cost_usd"]) == ("errored", pytest.approx(0.01))

    api.reply = "ok"
    write_eval(cases(1), prices=PRICES)
    assert run().exit_code == 0 and results()["q0"]["passed"]


@pytest.mark.parametrize(("failure", "calls"), [(overloaded(), 1), (http_error(400), 4)], ids=["outage", "refused"])
def test_a_conversation_resumes_after_an_outage_and_starts_afresh_after_a_refusal(write_eval, run, api, failure, calls):
    api.reply = lambda body: failure if len(body["messages"]) == 7 else a_cent_a_call(body)
    write_eval(cases(1), prices=PRICES, limits={"retries": 0}, **AGENT)
    assert run().exit_code == 3
    api.reply = a_cent_a_call
    api.requests.clear()

    assert run().exit_code == 0
    assert len(api.requests) == calls
    assert results()["q0"]["cost_usd"] == pytest.approx((3 + calls) / 100)
    assert results()["q0"]["usage"]["output_tokens"] == 4000


def test_a_judge_that_could_not_tell_is_asked_again_and_both_calls_count(write_eval, run, api):
    verdicts = iter(["cannot tell", True])
    api.reply = lambda body: Answer(json.dumps({"claim_1": {"evidence": "-", "holds": next(verdicts)}}), usage=CENT)
    write_eval(
        [{"id": "a", "input": "a", "output": "b"}], app={"type": "recorded"}, prices=PRICES, grade_twice=0, **JUDGED
    )

    assert [run().exit_code, run().exit_code] == [3, 0]
    assert results()["a"]["judge_cost_usd"] == pytest.approx(0.02)


def test_a_reply_with_a_secret_that_cannot_be_put_back_is_not_replayed(write_eval, run, api):
    key = "sk-ant-api03-" + "Zx9Qw8Er7Ty6Ui5Op4As3Df2Gh1Jk0Lm" * 2
    api.script({"q0": tool_call("look", key=key), "seen": [overloaded(), "ok"]})
    write_eval(cases(1), limits={"retries": 0}, **AGENT)

    assert [run().exit_code, run().exit_code] == [3, 0]
    assert key not in Path("out/calls.jsonl").read_text(encoding="utf-8")
    assert list(map(last_user_text, api.requests)) == ["q0", "seen"] * 2


def test_a_run_stored_without_calls_keeps_its_spending(write_eval, run, api):
    api.reply = a_cent_a_call
    write_eval(cases(10), prices=PRICES, limits={"budget_usd": 0.08}, **JUDGED)
    run()
    Path("out/calls.jsonl").unlink()
    write_eval(cases(10), prices=PRICES, limits={"budget_usd": 0.12}, **JUDGED)

    run()

    assert len(api.requests) == 12
    assert sum(call["cost_usd"] for call in lines("out/calls.jsonl")) == pytest.approx(0.12)


def test_resuming_a_spent_budget_runs_none_of_the_user_s_code(write, write_eval, run):
    write("app.py", PAID_APP)
    write_eval(cases(9), app=PYTHON, limits={"budget_usd": 2})

    assert [run().exit_code for _ in range(3)] == [3] * 3
    assert sum(lines("bill.jsonl")) == 2


def test_a_call_that_timed_out_counts_as_much_as_the_most_expensive_one(write, write_eval, run):
    write("app.py", PAID_APP)
    write_eval({"fine": "ok", "hang": "ok"}, app=PYTHON, limits={"budget_usd": 3, "timeout_s": 0.3})
    for _ in range(5):
        last = run()

    assert "the budget of $3 is reached" in last.stderr
    assert sum(lines("bill.jsonl")) <= 4  # the first may hang before any cost is known


@pytest.mark.parametrize("failing", ["app", "grader"])
def test_code_that_crashes_counts_as_much_as_its_most_expensive_call(write, write_eval, run, failing):
    write("app.py", """
        import os
        from evalrunner import Reply

        def pay():
            is_first = not os.path.exists("bill.jsonl")
            with open("bill.jsonl", "a") as bill:
                print(1, file=bill)
            assert is_first

        def answer(input):
            return pay() or Reply("ok", cost_usd=1.0)

        def grade(output):
            return pay() or {"score": 1, "cost_usd": 1.0}
    """)  # fmt: skip
    grader = {"app": {"type": "recorded"}, "graders": [{"type": "python", "function": "app.py:grade"}]}
    rows = cases(8) if failing == "app" else [{"input": f"q{n}", "output": "ok"} for n in range(8)]
    write_eval(rows, limits={"budget_usd": 3}, **({"app": PYTHON} if failing == "app" else grader))

    assert "the budget of $3 is reached" in run().stderr
    assert sum(lines("bill.jsonl")) == 3


def test_a_budget_still_counts_the_lines_that_calls_jsonl_has_lost(write_eval, run, api):
    api.reply = a_cent_a_call
    write_eval(cases(10), prices=PRICES, limits={"budget_usd": 0.08}, **JUDGED)
    run()
    calls = Path("out/calls.jsonl")
    calls.write_bytes(calls.read_bytes()[: calls.stat().st_size // 2])

    assert [run().exit_code, run().exit_code] == [3, 3]
    assert len(api.requests) == 8
    assert sum(call["cost_usd"] for call in lines(calls)) == pytest.approx(0.08)


def test_a_conversation_that_must_start_afresh_needs_a_whole_trial_s_budget(write_eval, run, api):
    api.reply = lambda body: http_error(400) if len(api.requests) == 4 else a_cent_a_call(body)
    write_eval(cases(2), prices=PRICES, limits={"budget_usd": 0.09, "concurrency": 1}, **AGENT)

    assert [run().exit_code, run().exit_code] == [3, 3]
    assert len(api.requests) == 8


@pytest.mark.parametrize(("options", "share"), [((), 1), (("--batch",), 0.5)], ids=["streamed", "batched"])
@pytest.mark.usefixtures("quick_batches")
def test_a_budget_that_is_small_beside_max_tokens_is_used_up_by_calls_at_once(write_eval, run, api, options, share):
    api.reply = lambda body: Answer("ok", usage={"output_tokens": 300}, writing_s=0.05)
    write_eval(cases(30), prices=PRICES, limits={"budget_usd": 25 * 0.003 * share})

    run(*options)

    assert [row["status"] for row in results().values()] == ["graded"] * 25
    assert len(api.batches) < 20 if options else api.stats.peak_concurrency > 1


@pytest.mark.parametrize("options", [(), ("--batch",)], ids=["streamed", "batched"])
@pytest.mark.usefixtures("quick_batches")
def test_a_reply_that_needs_more_than_a_lowered_limit_is_asked_for_in_full(write_eval, run, api, options):
    def reply(body):
        if body["max_tokens"] < 16000:
            return Answer("o", "max_tokens", usage={"output_tokens": body["max_tokens"]})
        return Answer("ok", usage={"output_tokens": 10})

    api.reply = reply
    write_eval(cases(3), prices=PRICES, limits={"budget_usd": 0.15 if options else 0.3, "retries": 0})

    assert run(*options).exit_code == 0
    assert all(row["passed"] for row in results().values())
    assert len(lines("out/calls.jsonl")) == len(api.requests) > 3


def test_a_failed_attempt_s_tokens_are_written_once(write_eval, run, api):
    api.reply = cut()
    write_eval(cases(1), prices=PRICES, limits={"retries": 0})

    run()

    assert sum("usage" in call for call in lines("out/calls.jsonl")) == len(api.requests) == 1
