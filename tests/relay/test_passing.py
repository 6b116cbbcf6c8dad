"""What an app and its server see of the relay, which is to be next to nothing."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest

from evalrunner.errors import BudgetReached
from evalrunner.llm import Caller, Gateway, Meter
from evalrunner.llm.relay.addresses import upstreams_in, url_at
from evalrunner.settings import Limits
from tests.fake_api import KEY, OPENAI_KEY, Answer, Failure, cut, http_error, thinking, tool_call
from tests.relay.apps import COMMAND, HAIKU, PLAIN, PYTHON, SCRIPT, bill, cases, lines, results, spent

ASKED = [{"role": "user", "content": "hi"}]
CACHED = {"cache_control": {"type": "ephemeral"}}


@asynccontextmanager
async def relay(api, budget_usd=None):
    """A command's route, with the real SDKs pointed at it."""
    async with Gateway(Limits(budget_usd=budget_usd), {}) as llm:
        route = await llm.relay.open_route(Caller(Meter(llm.budget).account(("v", "c", 0)), "app"), None, 0.0)
        route.upstreams, route.env = upstreams_in(api.environment, or_vendors=False), {}
        async with (
            anthropic.AsyncAnthropic(base_url=f"{route.address}/anthropic", max_retries=0) as claude,
            openai.AsyncOpenAI(base_url=f"{route.address}/openai", max_retries=0) as gpt,
        ):
            yield route, claude, gpt
        await route.close(1)


async def messages(claude, _, stream):
    if not stream:
        return await claude.messages.create(model=HAIKU, max_tokens=99, messages=ASKED)
    async with claude.messages.stream(model=HAIKU, max_tokens=99, messages=ASKED) as events:
        return await events.get_final_message()


async def chat(_, gpt, stream):
    if not stream:
        return await gpt.chat.completions.create(model="gpt-5", messages=ASKED)
    async with gpt.chat.completions.stream(model="gpt-5", messages=ASKED) as events:
        completion = await events.get_final_completion()
    assert completion.usage is None  # it did not ask for it
    return completion


async def responses(_, gpt, stream):
    if not stream:
        return await gpt.responses.create(model="gpt-5", input="hi")
    async with gpt.responses.stream(model="gpt-5", input="hi") as events:
        return await events.get_final_response()


async def embeddings(_, gpt, stream):
    return await gpt.embeddings.create(model="text-embedding-3-small", input=["hi there"])


@pytest.mark.parametrize(
    ("call", "stream"),
    [*((call, s) for call in (messages, chat, responses) for s in (False, True)), (embeddings, False)],
)
def test_each_protocol_is_read_billed_exactly_and_replayed_as_it_was(api, call, stream):
    calls = tool_call("find", city="Oslo").content + tool_call("find", city="Rome").content
    api.reply = thinking("Let me see", Answer([{"type": "text", "text": "Looking it up"}, *calls]))

    async def twice():
        async with relay(api) as (route, claude, gpt):
            first = await call(claude, gpt, stream)
            route.caller.account.rewind()
            return first, await call(claude, gpt, stream), route

    first, again, route = asyncio.run(twice())

    assert again.model_dump(warnings=False) == first.model_dump(warnings=False)
    assert len(api.requests) == 1
    assert [(step.cost_usd, step.replayed) for step in route.steps] == [(bill(api), False), (bill(api), True)]
    for seen in route.seen if call is not embeddings else ():
        assert [block["input"]["city"] for block in seen.traced.content if "input" in block] == ["Oslo", "Rome"]


def test_a_stream_that_the_budgets_limit_cuts_off_is_asked_for_again_while_the_budget_lasts(api):
    api.script({"hi": ["short", Answer("half", "max_tokens"), "whole", Answer("half", "max_tokens")]})

    async def ask():
        async with relay(api, budget_usd=0.1) as (route, _, gpt):
            said = [(await chat(None, gpt, True)).choices[0].message.content for _ in range(2)]
            with pytest.raises(openai.LengthFinishReasonError):
                await chat(None, gpt, True)
            with pytest.raises(openai.APIStatusError, match=r"402.*budget"):
                await chat(None, gpt, True)
            return said, route

    said, route = asyncio.run(ask())

    assert said == ["short", "whole"]
    assert api.requests[1]["max_completion_tokens"] < api.requests[2]["max_completion_tokens"]
    assert isinstance(route.stop, BudgetReached)


def test_a_stream_that_cannot_be_asked_for_again_is_not_held_back(api):
    api.reply = Answer("ok", writing_s=30)

    async def ask():
        async with relay(api, budget_usd=0.1) as (_, _, gpt), asyncio.timeout(10):
            await anext(await gpt.chat.completions.create(model="gpt-5", messages=ASKED, stream=True))
            return api.stats.in_flight

    assert asyncio.run(ask()) == 1
    assert "max_completion_tokens" in api.requests[0]


def test_a_command_is_redirected_to_where_the_server_sends_it(api):
    api.script({"hi": [Failure(307, headers={"location": "/keyless/v1/messages"}), "ok"]})

    async def ask():
        async with relay(api) as (route, claude, _):
            return await messages(claude, None, False), route

    reply, route = asyncio.run(ask())

    assert (reply.content[0].text, route.lost, route.is_metered) == ("ok", [], False)


@pytest.mark.parametrize(
    ("lost", "then", "is_made_good"),
    [
        ({}, {"model": "claude-sonnet-5-6"}, True),
        ({}, {"messages": [{"role": "user", "content": [{"type": "text", "text": "hi", **CACHED}]}]}, True),
        ({}, {"model": "gpt-5", "messages": [{"role": "system", "content": "For GPT"}, *ASKED]}, True),
        ({}, {"model": "gpt-5", "messages": [{"role": "user", "content": "the next stage"}]}, False),
        ({"system": "A guard"}, {}, False),
    ],
)
def test_a_fallback_makes_up_for_a_lost_call_and_another_stage_does_not(api, lost, then, is_made_good):
    api.script({"hi": [http_error(529), "ok"]})
    usual = {"model": HAIKU, "max_tokens": 99, "messages": ASKED}

    async def ask():
        async with relay(api) as (route, claude, gpt):
            with pytest.raises(anthropic.APIStatusError):
                await claude.messages.create(**usual | lost)
            await (gpt.chat.completions if then.get("model") == "gpt-5" else claude.messages).create(**usual | then)
            return route

    assert (not asyncio.run(ask()).lost) == is_made_good


def test_a_server_that_rejects_the_request_for_usage_gets_the_apps_own(api):
    api.unknown_fields = {"stream_options"}

    async def ask():
        async with relay(api) as (route, _, gpt):
            return await chat(None, gpt, True), route

    completion, route = asyncio.run(ask())

    assert (completion.choices[0].message.content, route.is_metered, route.lost) == ("ok", False, [])


def test_errors_other_paths_and_broken_streams_reach_the_app_as_they_are(api):
    api.script({"hi": [http_error(429, "slow down", retry_after=0), cut(reset=True)]})

    async def fail():
        async with relay(api) as (route, claude, _), httpx2.AsyncClient() as client:
            with pytest.raises(anthropic.RateLimitError, match="slow down") as refusal:
                await messages(claude, None, False)
            with pytest.raises((httpx2.RemoteProtocolError, anthropic.APIConnectionError)):
                await messages(claude, None, True)
            assert refusal.value.response.headers["retry-after"] == "0"
            assert (await client.get(f"{route.address}/anthropic/stats")).json()["requests"] == 2
            assert (await client.get(f"{route.address}/anthropic/none", headers={"x-api-key": KEY})).status_code == 404
            assert route.steps[1].cost_usd > 0  # what it had written is paid for

    asyncio.run(fail())


def test_a_request_needs_a_live_token_and_goes_only_where_the_command_would_have(api):
    async def knock():
        async with relay(api) as (route, _, _), httpx2.AsyncClient() as client:
            origin, elsewhere = route.address.rpartition("/")[0], {"x-evalrunner-url": f"{api.url}/stats"}
            refused = [await client.get(f"{origin}/0123/anthropic/stats")]
            refused.append(await client.get(f"{route.address}/rerouted", headers=elsewhere))
            await route.close(0)
            return origin, [*refused, await client.get(f"{route.address}/anthropic/stats")]

    origin, refused = asyncio.run(knock())

    assert origin.startswith("http://127.0.0.1:")
    assert [reply.status_code for reply in refused] == [403] * 3


@pytest.mark.parametrize("upstream", ["http://a", "http://a/v1", "http://a/v1/messages"])
@pytest.mark.parametrize("path", ["/messages", "/v1/messages", "/v1/v1/messages"])
def test_libraries_may_disagree_about_v1(upstream, path):
    assert url_at("anthropic", upstream, f"{path}?beta=true") == "http://a/v1/messages?beta=true"


def test_a_commands_variable_is_set_only_where_its_server_is_known(write, write_eval, run, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    write("app.py", "import os; print(*sorted(n for n, v in os.environ.items() if v.startswith('http://127.0.0.1:')))")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.invalid/v1")
    variants = {"default": {}, "vendors": {"relay": True}, "without": {"relay": False}}
    write_eval({"q": "x"}, app=COMMAND, variants=variants)

    run()

    said = {
        row["variant"]: [name for name in row["output"].split() if "URL" in name and "_BASE" in name]
        for row in lines("transcripts")
    }
    assert said == {"default": ["OPENAI_BASE_URL"], "vendors": ["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"], "without": []}


def test_a_commands_call_goes_through_its_proxy(api, write, write_eval, run):
    write("app.py", SCRIPT)
    write_eval(cases(1), app=COMMAND | {"env": {"ANTHROPIC_BASE_URL": "http://models.invalid", "HTTP_PROXY": api.url}})

    assert run().exit_code == 0
    assert api.headers[0]["host"] == "models.invalid"
    assert spent() == bill(api) > 0


@pytest.mark.needs("bubblewrap")
@pytest.mark.parametrize("sandbox", ["bubblewrap", pytest.param("srt", marks=pytest.mark.needs("srt"))])
def test_a_command_in_the_sandbox_is_metered(api, write, write_eval, run, sandbox):
    write("work/app.py", SCRIPT)
    env = {name: f"${{{name}}}" for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")}
    app = {"type": "command", "run": ["python3", "app.py"], "env": env}
    write_eval(cases(1), app=app, workspace={"from": "work", "sandbox": sandbox})

    assert run().exit_code == 0
    assert results()[0]["cost_usd"] == bill(api) > 0


def test_an_agent_on_both_sdks_is_billed_to_the_right_trials_and_its_keys_are_not_stored(api, write, write_eval, run):
    write(
        "app.py",
        f"""
        import asyncio, anthropic, openai
        from evalrunner import Reply
        key = "plain" + "7house4key"
        claude, gpt = anthropic.AsyncAnthropic(base_url="{api.keyless_url}", api_key=key), openai.AsyncOpenAI()

        async def answer(text):
            asked = [{{"role": "user", "content": text}}]
            first = claude.messages.create(model="{HAIKU}", max_tokens=99, messages=asked)
            await asyncio.gather(first, gpt.responses.create(model="gpt-5", input=text))
            print("using", key)
            return Reply("ok", cost_usd=7)
        """,
    )
    write_eval({"word" * n: "ok" for n in range(4, 40, 4)}, app=PYTHON)

    assert run().exit_code == 0

    assert spent() == pytest.approx(bill(api))
    assert sum(row["cost_usd"] for row in results()) == pytest.approx(bill(api))
    assert all(row["usage"]["input_tokens"] == 2 * len(row["case_id"]) // 4 for row in results())
    stored = "".join(path.read_text(encoding="utf-8") for path in Path("out").rglob("*") if path.is_file())
    assert "using [hidden" in stored
    assert not any(key in stored for key in ("plain7house4key", KEY, OPENAI_KEY))


@pytest.mark.parametrize(
    ("answers", "status"),
    [
        ([http_error(529), "ok"], "graded"),
        ([http_error(529)], "errored"),
        ([http_error(400)], "graded"),
        ([Answer("o", "max_tokens"), "ok"], "graded"),
        ([Answer("o", "max_tokens")], "truncated"),
    ],
)
def test_a_lost_or_truncated_call_is_not_scored_unless_the_app_asked_again(
    api, write, write_eval, run, answers, status
):
    write("app.py", PLAIN + "async def answer(text): return 'ok' if await ask(text) == 'ok' else await ask(text)")
    api.script({"q0": answers})
    write_eval(cases(1), app=PYTHON)

    run()

    assert results()[0]["status"] == status


def test_waiting_for_a_rate_limit_is_not_the_apps_time_and_loses_no_call(api, write, write_eval, run):
    write("app.py", PLAIN + "async def answer(text): return max(await asyncio.gather(*map(ask, [text] * 11)))")
    api.rps = 8
    write_eval(cases(2), app=PYTHON, limits={"timeout_s": 1.5, "deadline_s": 1.5})

    assert run().exit_code == 0
    assert [(row["score"], row["latency_s"] < 1.5) for row in results()] == [(1, True)] * 2


def test_an_eval_loads_only_as_much_of_the_relay_as_it_uses(write, write_eval):
    write("app.py", "def answer(text): return 'ok'")
    write_eval([{"input": "q", "expected": "ok", "output": "ok"}], "recorded.yaml", app={"type": "recorded"})
    write_eval(cases(1), app=PYTHON)
    probe = """if True:
        import sys, evalrunner, evalrunner.apps.python
        evalrunner.apps.python._SLOW_IMPORT_S = 60  # on a busy machine, any import is slow
        for name in "recorded", "eval":
            evalrunner.run(f"{name}.yaml", out=name)
            print("evalrunner.llm.relay" in sys.modules, "aiohttp" in sys.modules)
    """

    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split() == [
        "False",
        "False",
        "True",
        "False",
    ]
