import asyncio
import json

import genai_prices
import pytest

from evalrunner.errors import BudgetReached
from evalrunner.llm import Budget, Completion, price
from evalrunner.llm.models import MODELS
from evalrunner.records import Usage
from evalrunner.settings import Price
from tests.fake_api import Answer, overloaded

LONG = "word " * 3200  # 4,000 tokens


def markers(body):
    return json.dumps(body).count("cache_control")


@pytest.mark.parametrize("prompt", [1000, 100_000, 100_001])
@pytest.mark.parametrize("batch", [False, True])
def test_our_arithmetic_agrees_with_the_price_library(prompt, batch):
    counts = genai_prices.Usage(input_tokens=prompt, cache_read_tokens=300, cache_write_tokens=400, output_tokens=50)
    context = {"processing": "batch"} if batch else None

    for model in MODELS:
        listed = genai_prices.calc_price(counts, model, provider_id="anthropic", price_context=context).total_price
        assert price(model, Usage(prompt - 700, 50, 300, 400), batch=batch) == pytest.approx(float(listed)), model


@pytest.mark.parametrize(("extra", "scale"), [({}, 1), ({"inference_geo": "us"}, 1.1), ({"speed": "fast"}, 2)])
def test_hour_long_writes_and_surcharges_are_billed(api, ask, question, extra, scale):
    usage = {"input_tokens": 1000, "output_tokens": 2000, "cache_read_input_tokens": 3000}
    writes = {"cache_creation_input_tokens": 9000, "cache_creation": {"ephemeral_1h_input_tokens": 5000}}
    api.reply = Answer(usage=usage | writes | extra)

    assert ask(question(model="claude-opus-5-6")).cost_usd == pytest.approx(0.1046 * scale)


def test_an_unknown_price_is_none_until_the_user_gives_one():
    assert price("mine", Usage(1000, 1000)) is None
    assert price("mine", Usage(1000, 1000), {"mine": Price(input=1, output=2)}) == pytest.approx(0.003)


def test_one_request_goes_ahead_and_the_rest_read_its_prefix(api, ask_all, question):
    api.latency_s = 0.03
    api.script({"q0?": [overloaded(), "ok"]})  # the first to lead fails, and another takes over
    efforts = ["low", "high"] * 20
    requests = [question(f"q{n}?", system=LONG, effort=effort) for n, effort in enumerate(efforts)]

    completions = ask_all(requests, concurrency=64)

    plain = sum(price("claude-haiku-5-5", Usage(4001, c.usage.output_tokens)) for c in completions)
    paid = sum(c.cost_usd for c in completions)
    assert sorted(c.usage.cache_read_input_tokens for c in completions) == [0] * 2 + [4000] * 38
    assert sum(c.cache_saving_usd for c in completions) == pytest.approx(plain - paid)
    assert paid < plain / 4


def test_a_system_prompt_that_differs_by_case_is_not_written_to_the_cache(api, ask_all, question):
    tools = [{"name": "look", "description": LONG, "input_schema": {"type": "object"}}]

    completions = ask_all([question(system=f"{n} {LONG}", tools=tools) for n in range(30)])

    assert sum(c.usage.cache_creation_input_tokens > 0 for c in completions) <= 4
    assert sum(c.usage.cache_read_input_tokens > 0 for c in completions) == 29
    assert "cache_control" not in tools[0]


def test_shared_examples_are_cached(api, ask_all, question):
    examples = [{"role": "user", "content": LONG}, {"role": "assistant", "content": "noted"}]

    completions = ask_all([question([*examples, {"role": "user", "content": f"q{n}"}]) for n in range(5)])

    assert sum(c.usage.cache_read_input_tokens > 4000 for c in completions) == 4
    assert markers(examples) == 0


def test_a_growing_conversation_reads_its_own_past(api, ask_all, question):
    turns = [{"role": role, "content": LONG} for role in ("user", "assistant", "user")]

    _, second = ask_all([question(turns[:1], cache="growing"), question(turns, cache="growing")], in_turn=True)

    assert second.usage.cache_read_input_tokens == 4000


def test_nothing_is_marked_when_it_is_short_unshared_turned_off_or_marked_already(api, ask_all, question):
    own = [{"role": "user", "content": [{"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}]}]
    requests = [question(system="hi"), question(LONG), question(system=LONG, cache="none"), question(own, system=LONG)]

    ask_all(requests, in_turn=True)

    assert [markers(body) for body in api.requests] == [0, 0, 0, 1]


def test_the_budget_holds_with_calls_in_flight(api, ask_all, question):
    api.latency_s, api.reply = 0.01, Answer(usage={"output_tokens": 1000})  # $0.02 a call

    outcomes = ask_all([question(model="claude-opus-5-6", max_tokens=1000)] * 50, budget_usd=0.21, concurrency=50)

    assert [type(outcome) for outcome in outcomes] == [Completion] * 10 + [BudgetReached] * 40
    assert len(api.requests) == 10
    assert 0.2 < ask_all.gateway.budget.spent <= 0.21


def test_cheap_calls_wait_for_room_and_all_finish(api, ask_all, question):
    outcomes = ask_all([question(model="claude-opus-5-6")] * 20, budget_usd=0.7, concurrency=20)

    assert [outcome.text for outcome in outcomes] == ["ok"] * 20
    assert api.stats.peak_concurrency <= 2


def test_a_call_that_could_exceed_the_whole_budget_says_what_to_change(api, ask, question):
    with pytest.raises(BudgetReached, match=r"up to \$0\.32(.|\n)*lower max_tokens"):
        ask(question(model="claude-opus-5-6"), budget_usd=0.1)

    assert api.requests == []


def test_an_image_is_held_at_its_tokens_not_its_bytes(api, ask, question):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 400_000}}

    assert ask(question([{"role": "user", "content": [image]}]), budget_usd=0.01).text == "ok"


def test_a_cancelled_waiter_holds_nothing_and_a_raised_limit_counts():
    async def hold(budget, usd):
        reserved = await budget.reserve(usd)
        budget.release(reserved)

    async def main():
        budget = Budget(1)
        await budget.reserve(1)
        waiter = asyncio.create_task(hold(budget, 1))
        await asyncio.sleep(0)
        budget.release(1)
        waiter.cancel()
        await hold(budget, 1)
        budget.spent = 1.5
        await hold(budget, 0)
        with pytest.raises(BudgetReached):
            await hold(budget, 0.1)
        budget.limit = 2
        await hold(budget, 0.5)

    asyncio.run(main())
