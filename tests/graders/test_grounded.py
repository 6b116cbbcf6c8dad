import json

import pytest

from tests.fake_api import last_user_text

GROUNDED = {"type": "grounded", "model": "claude-opus-5-6", "context": "$.sources[*].text"}
APP = {"type": "recorded", "answer": "$.text"}
POLICY = [{"text": "Refunds take 30 days."}]


def case(text, sources=POLICY):
    return [{"id": "q", "input": "How long?", "expected": "the-key", "output": {"text": text, "sources": sources}}]


def claims(**supported):
    return {"claims": [{"claim": claim, "evidence": "seen", "supported": holds} for claim, holds in supported.items()]}


def test_the_score_is_the_share_of_supported_claims(run, api):
    api.reply = lambda body: claims(days=True, free=False)

    result = run(case("30 days, and free."), GROUNDED, app=APP)

    assert (result.scores["q"], result.trials["q"]["passed"]) == (0.5, False)
    assert '"free" is not' in result.grades["q"]["reason"]
    assert result.summary["judge_cost_usd"] > 0
    assert result.summary["by_claim"] == []
    assert "Refunds take 30 days." in last_user_text(api.requests[0])
    assert not any(word in json.dumps(api.requests) for word in ("the-key", "anyOf"))


@pytest.mark.parametrize("sources", [[], None, [{"text": " "}]])
def test_an_empty_retrieval_supports_nothing_whatever_the_judge_says(run, api, sources):
    api.reply = lambda body: claims(days=True)

    assert run(case("30 days.", sources), GROUNDED, app=APP).scores["q"] == 0


def test_a_refusal_is_left_to_the_other_graders_and_never_passes_by_itself(run, api):
    api.reply = lambda body: claims()

    beside = run(case("I do not know."), GROUNDED, {"type": "contains"}, app=APP)
    alone = run(case("I do not know."), GROUNDED, app=APP)

    assert (beside.grades["q"]["score"], beside.scores["q"]) == (None, 0)
    assert not alone.trials["q"]["passed"]


def test_a_blank_answer_is_wrong_and_costs_nothing(run, api):
    assert run(case(" "), GROUNDED, app=APP).scores["q"] == 0
    assert api.requests == []


@pytest.mark.parametrize("reply", ["All supported.", claims(days="yes"), {"claims": "none"}])
def test_an_unusable_verdict_is_an_error(run, api, reply):
    api.reply = lambda body: reply

    assert run(case("30 days."), GROUNDED, app=APP).trials["q"]["status"] == "grader_errored"
