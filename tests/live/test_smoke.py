"""The main paths to Anthropic and OpenAI, for five cents each at most. A test runs on the fake, and live if you opt in:

    EVALRUNNER_LIVE_KEY="$ANTHROPIC_API_KEY" EVALRUNNER_LIVE_OPENAI_KEY="$OPENAI_API_KEY" pytest tests/live

Either is enough. A key under any other name is never used. A live run never reaches the fake, so its script is unused.
"""

import os
import uuid

import pytest

from tests.fake_api import thinking, tool_call
from tests.reading import results, summary, transcripts

# Read now, since each test starts with such variables removed.
LIVE_KEYS = {"claude": os.environ.get("EVALRUNNER_LIVE_KEY"), "openai": os.environ.get("EVALRUNNER_LIVE_OPENAI_KEY")}
MODELS = {"claude": "claude-haiku-5-5", "openai": os.environ.get("EVALRUNNER_LIVE_OPENAI_MODEL", "gpt-5-nano")}
QUESTION = "What is 17 + 25? Reply with the number alone."


@pytest.fixture(params=MODELS)
def provider(request):
    return request.param


@pytest.fixture(params=["fake", "live"])
def is_live(request, provider):
    if request.param == "live" and not LIVE_KEYS[provider]:
        pytest.skip("set EVALRUNNER_LIVE_KEY or EVALRUNNER_LIVE_OPENAI_KEY to call the real API")
    return request.param == "live"


@pytest.fixture
def fake(is_live, provider, api, monkeypatch):
    if is_live:
        prefix = "ANTHROPIC" if provider == "claude" else "OPENAI"
        monkeypatch.setenv(f"{prefix}_API_KEY", LIVE_KEYS[provider])
        monkeypatch.delenv(f"{prefix}_BASE_URL")
    return api


@pytest.fixture
def keys(provider, is_live):
    """Those that an app and a judge share. Only OpenAI's own address gets Responses by default."""
    return {"max_tokens": 4000} | ({"api": "responses"} if provider == "openai" and not is_live else {})


@pytest.fixture
def app(provider, keys):
    return {"type": provider} | keys


@pytest.fixture
def smoke(write_eval, run, provider, app):
    """Runs an eval for at most a cent, requires that every trial is graded, and returns the variants' summaries."""

    def smoke(cases, **settings):
        defaults = {"app": app, "graders": [{"type": "number"}], "grade_twice": 0}
        defaults |= {} if "graders" in settings else {"models": [MODELS[provider]]}
        write_eval(cases, limits={"budget_usd": 0.01, "timeout_s": 50, "retries": 1}, **defaults | settings)
        result = run()
        assert result.exit_code == 0, result.stdout + result.stderr
        return summary()["variants"]

    return smoke


def test_a_plain_call_is_answered_measured_and_priced(fake, smoke, provider):
    fake.script({QUESTION: "42"})

    [variant] = smoke({QUESTION: "42"})

    transcript = transcripts()[QUESTION]
    assert variant["score"] == 1
    assert variant["cost_usd"] > 0
    assert transcript["model"].startswith(MODELS[provider])
    assert transcript["stop_reason"] == "end_turn"
    assert transcript["usage"]["input_tokens"] > 0
    assert transcript["usage"]["output_tokens"] > 0


def test_efforts_are_accepted(fake, smoke):
    fake.script({QUESTION: "42"})

    variants = smoke({QUESTION: "42"}, efforts=["low", "high"])

    assert {variant["effort"]: variant["score"] for variant in variants} == {"low": 1, "high": 1}


def test_thinking_is_sent_back_in_a_tool_loop(fake, smoke, app):
    task = (
        "My locker is the smallest number above 100 that leaves 3 when divided by 7, and 5 when divided by 11. "
        "Work it out, open that locker once, and reply with only the code that is inside."
    )
    locker = {"type": "object", "properties": {"locker": {"type": "integer"}}, "required": ["locker"]}
    tool = {"name": "open_locker", "description": "Opens a locker.", "input_schema": locker, "result": "Code: 8316"}
    fake.script({task: thinking("It is 115.", tool_call("open_locker", locker=115)), "Code: 8316": "8316"})

    [variant] = smoke({task: "8316"}, app=app | {"tools": [tool], "max_turns": 4}, efforts=["high"])

    first_turn = next(message for message in transcripts()[task]["messages"] if message["role"] == "assistant")
    kinds = {block["type"] for block in first_turn["content"]}
    assert variant["score"] == 1  # only the tool's result holds the code
    assert "tool_use" in kinds
    assert kinds & {"thinking", "redacted_thinking"}, "the model chose not to think, so this proved nothing: try again"


def test_a_judge_gives_a_structured_verdict_on_each_claim(fake, smoke, provider, keys):
    case = {"id": "capital", "input": "What is the capital of France?", "output": "It is Paris."}
    rubric = ["Names Paris", "Is written in German"]
    judge = {"type": "judge", "provider": provider, "model": MODELS[provider], "rubric": rubric} | keys
    verdict = {"claim_1": {"evidence": "Paris", "holds": True}, "claim_2": {"evidence": "English", "holds": False}}
    fake.script({"It is Paris.": verdict})

    [variant] = smoke([case], app={"type": "recorded"}, graders=[judge])

    [grade] = results()["capital"]["grades"]
    assert [claim["holds"] for claim in grade["detail"]["claims"]] == [True, False]
    assert variant["judge_cost_usd"] > 0


@pytest.mark.parametrize("provider", ["claude"])  # OpenAI does not promise a hit
def test_a_shared_system_prompt_is_written_to_the_cache_and_then_read(fake, smoke, app):
    prices = "\n".join(f"Item {number} costs {number + 1000} cents." for number in range(300))
    system = f"Price list {uuid.uuid4()}. Reply with the number of cents alone.\n{prices}"  # new to the cache each time
    cases = {f"What does item {number} cost?": str(number + 1000) for number in (7, 42, 250)}
    fake.script(cases)

    smoke(cases, app=app | {"system": system})

    usages = [transcript["usage"] for transcript in transcripts().values()]
    assert any(usage["cache_creation_input_tokens"] for usage in usages)
    assert any(usage["cache_read_input_tokens"] for usage in usages)
