import pytest

from tests.fake_api import Answer, http_error, last_user_text, refusal, system_text, thinking, truncated
from tests.reading import results, summary, transcripts

either_protocol = pytest.mark.parametrize("kind", ["claude", "openai"])


@either_protocol
def test_templates_are_filled_in_and_case_text_is_not_a_template(kind, write_eval, run, api):
    case = {"id": "a", "input": "{{ 7 * 7 }}", "expected": "ok", "vars": {"tone": "curt"}}
    write_eval([case], app={"type": kind, "system": "Be {{ tone }}.", "prompt": "Say {{ input }}"})

    assert run().exit_code == 0
    assert (system_text(api.requests[0]), last_user_text(api.requests[0])) == ("Be curt.", "Say {{ 7 * 7 }}")


def test_every_variant_model_effort_and_repeat_is_run(write_eval, run, api):
    models, variants = ["claude-haiku-5-5", "claude-sonnet-5-6"], {"terse": {"system": "Terse."}, "plain": {}}
    write_eval({"hi": "ok"}, models=models, efforts=["low", "high"], variants=variants, repeats=2)

    assert run().exit_code == 0
    sent = [(system_text(body), body["model"], body["output_config"]["effort"]) for body in api.requests]
    assert (len(sent), len(set(sent))) == (16, 8)
    assert summary()["variants"][0]["id"] == "terse/claude-haiku-5-5/low"


def test_an_effort_that_the_model_lacks_is_refused_before_any_call(write_eval, run, api):
    write_eval({"hi": "ok"}, models=["claude-haiku-4-5"], efforts=["low"])

    result = run()

    assert (result.exit_code, api.requests) == (2, [])
    assert "effort" in result.stderr


def test_graders_see_the_answer_and_not_the_thinking(write_eval, run, api):
    write_eval({"2+2": "4"}, graders=[{"type": "contains"}])
    api.reply = thinking("It must be 4.", then="5")

    run()

    assert results()["2+2"]["passed"] is False


def test_each_way_to_end_has_its_own_outcome(write_eval, run, api):
    write_eval({"right": "ok", "long": "ok", "rude": "ok", "broken": "ok"})
    api.script({"long": truncated("ok"), "rude": refusal("cyber", partial="ok"), "broken": http_error(400)})

    result = run()

    outcomes = {case: (row["status"], row["score"]) for case, row in results().items()}
    assert outcomes == {
        "right": ("graded", 1),
        "rude": ("graded", 0),
        "long": ("truncated", None),
        "broken": ("errored", None),
    }
    assert transcripts()["rude"]["refusal_category"] == "cyber"
    assert summary()["variants"][0]["score_bounds"] == [0.25, 0.75]
    assert result.exit_code == 3


@either_protocol
def test_a_history_in_openai_s_format_gets_its_next_reply(kind, write_eval, run, api):
    call = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    history = [
        {"role": "system", "content": "The logged prompt."},
        {"role": "user", "content": "Is it raining?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "dry"},
    ]
    write_eval([{"id": "a", "input": history, "expected": "no"}], app={"type": kind, "system": "Under test."})
    api.script({"dry": "no"})

    assert run().exit_code == 0
    assert results()["a"]["passed"]
    assert system_text(api.requests[0]) == "Under test."


def test_a_history_that_ends_with_the_assistant_is_refused(write_eval, run, api):
    history = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    write_eval([{"id": "done", "input": history, "expected": "x"}])

    result = run()

    assert result.exit_code == 2
    assert '"done" ends with the assistant' in result.stderr


def test_half_an_emoji_costs_nothing_but_itself(write_eval, run, api):
    write_eval({"hi": "ok"}, graders=[{"type": "contains"}])
    api.reply = Answer("ok \ud83d")

    assert run().exit_code == 0
    assert transcripts()["hi"]["output"] == "ok \ufffd"


def test_a_billed_attempt_is_recorded_when_the_budget_forbids_the_next(write_eval, run, api):
    write_eval({"a": "ok"}, limits={"budget_usd": 0.1})
    api.reply = Answer(usage={"input_tokens": 200_000}, fault="end")

    assert run().exit_code == 3
    assert results()["a"]["cost_usd"] == pytest.approx(0.1, rel=0.01)
