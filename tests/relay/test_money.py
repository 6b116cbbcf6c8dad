"""The budget, sweeps and replay, for an app that calls its models itself."""

import itertools
import json
import re

import pytest

from evalrunner.llm import price
from evalrunner.llm.relay.swap import Swap
from evalrunner.records import Usage
from tests.fake_api import Answer, drop, http_error, last_user_text, tool_call
from tests.relay.apps import ASKS_ONCE, COMMAND, HAIKU, PLAIN, PYTHON, bill, cases, lines, results, spent

SONNET = "claude-sonnet-5-6"


def one_token():
    return price(HAIKU, Usage(0, 1))


def writing(tokens):
    """A reply of that length, or as much of it as the request allows."""

    def reply(body):
        wanted = tokens(last_user_text(body))
        written = min(wanted, body["max_tokens"])
        return Answer("ok", "max_tokens" if written < wanted else None, usage={"output_tokens": written}, delay_s=0.02)

    return reply


def test_the_budget_binds_an_app_that_swallows_errors_and_asks_for_128000_tokens(api, write, write_eval, run):
    write("app.py", ASKS_ONCE)
    api.reply = writing(lambda text: 100 if len(api.billed) < 12 else 9000)
    write_eval(cases(60), app=PYTHON, limits={"budget_usd": 30_000 * one_token()})

    result = run()

    assert result.exit_code == 3
    assert "budget" in result.stderr
    assert spent() == pytest.approx(bill(api))
    assert bill(api) <= 30_000 * one_token()
    assert api.stats.peak_concurrency > 2
    assert {row["score"] for row in results() if row["status"] == "graded"} == {1}


def test_a_reply_that_reaches_the_budgets_limit_is_asked_for_again_unseen(api, write, write_eval, run):
    write("app.py", ASKS_ONCE)
    api.reply = writing(lambda text: 10 if len(api.billed) < 3 else 3000)
    write_eval(cases(4), app=PYTHON, limits={"budget_usd": 60_000 * one_token(), "concurrency": 1})

    assert run().exit_code == 0
    assert len(api.requests) == 5
    assert [row["score"] for row in results()] == [1] * 4
    assert sum(row["cost_usd"] for row in results()) == pytest.approx(bill(api))


@pytest.mark.parametrize("are_slow", [False, True])
def test_an_ordinary_budget_leaves_requests_as_they_are_unless_they_wait_for_long(
    api, write, write_eval, run, monkeypatch, are_slow
):
    if are_slow:
        monkeypatch.setattr("evalrunner.llm.budget._LONGEST_RELAYED_WAIT_S", 0.01)
    calls = f"[ask(text, model='{SONNET}') for _ in range(9)]"
    write("app.py", PLAIN + f"async def answer(text): return max(await asyncio.gather(*{calls}))")
    api.latency_s = 0.1
    write_eval(cases(1), app=PYTHON, limits={"budget_usd": 5})

    result = run()

    assert (result.exit_code, api.stats.peak_concurrency > 3) == (0, are_slow)
    assert any(body["max_tokens"] < 128_000 for body in api.requests) == are_slow
    assert result.stderr.count("calls wait for the budget") == 1


def test_a_trial_that_lost_a_call_resumes_without_paying_again(api, write, write_eval, run):
    write("app.py", PLAIN + "async def answer(text): return await ask('then ' + await ask(text))")
    api.script({"then": [http_error(402, "Your credit balance is too low"), "ok"]})
    write_eval(cases(1), app=PYTHON)

    assert run().exit_code == 3
    assert "add credit" in results()[0]["error"]
    assert run().exit_code == 0

    assert [last_user_text(body) for body in api.requests] == ["q0.", "then ok", "then ok"]
    assert results()[0]["cost_usd"] == pytest.approx(bill(api))


def test_a_budget_stops_after_five_trials_with_no_cost_until_one_is_declared(write, write_eval, run):
    write("app.py", "def answer(text): return 'ok'")
    write_eval(cases(20), app=PYTHON, limits={"budget_usd": 2})

    stopped = run()

    assert (stopped.exit_code, len(results())) == (3, 5)
    assert all(way in stopped.stderr for way in ("relay: true", "`usage`", "app.cost_usd"))
    write_eval(cases(20), app=PYTHON | {"cost_usd": 0.5}, limits={"budget_usd": 2})
    assert "is reached" in run().stderr
    assert (len(results()), spent()) == (9, 2)


def test_a_repeat_that_the_apps_own_cache_answers_is_free_and_does_not_stop_a_budget(write, write_eval, run, api):
    caching = "OLD = {}\nasync def answer(text):\n  OLD[text] = OLD.get(text) or await ask(text)\n  return OLD[text]"
    write("app.py", PLAIN + caching)
    write_eval(cases(8), app=PYTHON, repeats=2, limits={"budget_usd": 2, "concurrency": 1})

    assert run().exit_code == 0
    assert (len(api.requests), [row["cost_usd"] for row in results()].count(0)) == (8, 8)
    assert spent() == pytest.approx(bill(api))


def test_such_a_repeat_is_also_free_after_a_resume(write, write_eval, run, api):
    caching = """
import pathlib
async def answer(text):
    file = pathlib.Path(text + ".cache")
    file.write_text(file.read_text() if file.exists() else await ask(text))
    return file.read_text()
"""
    write("app.py", PLAIN + caching)
    write_eval(cases(8), app=PYTHON, repeats=2, limits={"budget_usd": 2, "concurrency": 1})
    run()
    for name in ("results", "transcripts"):  # as if stopped after the first repeat
        write(f"out/{name}.jsonl", "".join(json.dumps(row) + "\n" for row in lines(name) if row["repeat"] == 0))

    assert run().exit_code == 0
    assert (len(api.requests), [row["cost_usd"] for row in results()].count(0)) == (8, 8)


@pytest.mark.parametrize(("first", "trials"), [("exit 75", 5), ('echo \'{"output": "ok", "cost_usd": 0.1}\'', 12)])
def test_a_budget_stops_an_app_that_only_ever_fails_with_no_cost(write_eval, run, first, trials):
    script = f"if mkdir first; then {first}; else exit 75; fi"
    app = {"type": "command", "run": ["sh", "-c", script], "output": "json"}
    write_eval(cases(12), app=app, limits={"budget_usd": 2, "retries": 0})

    said = run().stderr

    assert (len(results()), "no known cost" in said) == (trials, trials == 5)


@pytest.mark.parametrize("kind", ["claude", "python", "http"])
def test_a_server_that_drops_every_connection_stops_the_run(api, write, write_eval, run, kind):
    write("app.py", ASKS_ONCE)
    body = {"model": HAIKU, "max_tokens": 9, "messages": [{"role": "user", "content": "{{ input }}"}]}
    headers = {"x-api-key": "${ANTHROPIC_API_KEY}", "anthropic-version": "2023-06-01"}
    http = {"type": "http", "url": "${ANTHROPIC_BASE_URL}/v1/messages", "headers": headers, "body": body}
    app = {"claude": {"type": "claude"}, "python": PYTHON, "http": http}[kind]
    write_eval(cases(40), app=app, limits={"retries": 0, "concurrency": 2})
    api.reply = drop()

    result = run()

    assert result.exit_code == 3 and "check that the server is running" in result.stderr
    assert len(api.requests) < 15


@pytest.mark.parametrize("reported", ["", ", 'cost_usd': 0.001"])
def test_a_graders_own_model_calls_count_once_in_the_cost_and_the_budget(api, write, write_eval, run, reported):
    write("app.py", PLAIN + f"async def grade(output): return {{'score': await ask(output) == 'ok'{reported}}}")
    api.reply = writing(lambda text: 1000)
    rows = [{"input": text, "output": "ok"} for text in cases(20)]
    graders = [{"type": "python", "function": "app.py:grade"}]
    write_eval(rows, app={"type": "recorded"}, graders=graders, limits={"budget_usd": 8000 * one_token()})

    assert "is reached" in run().stderr

    graded = [row for row in results() if row["status"] == "graded"]
    assert 0 < bill(api) <= spent() <= 8000 * one_token()
    assert spent() == pytest.approx(0.001 * len(graded) if reported else bill(api))
    assert all(row["judge_cost_usd"] == pytest.approx(row["grades"][0]["cost_usd"]) for row in graded)


@pytest.mark.parametrize("on_import", ["", "asyncio.run(ask('index')); client = httpx2.AsyncClient()"])
def test_a_tools_own_model_calls_count_in_the_trials_cost(api, write, write_eval, run, on_import):
    write("app.py", f"{PLAIN}{on_import}\nasync def look(): return await ask('inside')")
    tool = {"name": "look", "description": "Looks.", "input_schema": {"type": "object"}, "function": "app.py:look"}
    api.script({"q0.": tool_call("look")})
    write_eval(cases(1), app={"type": "claude", "tools": [tool]})

    assert run().exit_code == 0
    assert results()[0]["cost_usd"] == (None if on_import else pytest.approx(bill(api)))


def test_a_grader_that_calls_a_model_with_no_price_stops_a_budgeted_run(api, write, write_eval, run):
    write(
        "app.py",
        """
        import httpx2, os
        def grade(output):
            body = {"model": "my-finetune", "messages": [{"role": "user", "content": output}]}
            headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            return httpx2.post(url, json=body, headers=headers).is_success
        """,
    )
    rows = [{"input": text, "output": "ok"} for text in cases(20)]
    graders = [{"type": "python", "function": "app.py:grade"}]
    write_eval(rows, app={"type": "recorded"}, graders=graders, limits={"budget_usd": 1, "concurrency": 1})

    assert "without the price of my-finetune" in run().stderr
    assert len(api.requests) < 20


def test_a_declared_cost_that_the_budget_cannot_pay_starts_no_call(write_eval, run, api):
    write_eval(cases(2), app={"type": "http", "url": "${ANTHROPIC_BASE_URL}", "cost_usd": 0.5})

    assert "is reached" in run("--budget", "0.3").stderr
    assert not results()


def test_a_service_with_no_cost_is_refused_under_a_budget(write_eval, run):
    write_eval(cases(1), app={"type": "http", "url": "http://127.0.0.1:0"}, limits={"budget_usd": 2})

    result = run()

    assert result.exit_code == 2
    assert "reports no cost" in result.stderr


def test_a_model_with_no_price_stops_a_budgeted_run_unless_the_app_reports_its_cost(api, write, write_eval, run):
    body = {"model": "acme", "messages": [{"role": "user", "content": "hi"}]}
    calls = f"await client.post('{api.keyless_url}/v1/chat/completions', json={body})"
    write(
        "app.py",
        f"{PLAIN}from evalrunner import Reply\nasync def answer(text, usd): {calls}; return Reply('ok', cost_usd=usd)",
    )
    write_eval(cases(3), app=PYTHON | {"args": {"usd": None}}, limits={"budget_usd": 2})

    assert "without the price of acme" in run().stderr
    assert len(api.requests) == 1
    write_eval(cases(3), app=PYTHON | {"args": {"usd": 0.25}}, limits={"budget_usd": 2})
    assert run(out="reported").exit_code == 0
    assert [row["cost_usd"] for row in results("reported")] == [0.25] * 3


def test_swap_sweeps_one_model_and_records_each_edit(api, write, write_eval, run):
    main = "ask(text, model='claude-sonnet-4-6', temperature=1, thinking={'type': 'enabled', 'budget_tokens': 2000})"
    write("app.py", f"{PLAIN}async def answer(text): await ask('side'); return await {main}")
    write_eval(cases(1), app=PYTHON | {"swap": "claude-sonnet-4-6"}, models=[SONNET], efforts=["low", "high"])

    assert run().exit_code == 0

    sent = sorted((body["model"], body.get("output_config", {}).get("effort")) for body in api.requests)
    assert sent == [(HAIKU, None), (HAIKU, None), (SONNET, "high"), (SONNET, "low")]
    assert {row["model"] for row in results()} == {SONNET}
    edited = [edit.partition(":")[0] for edit in lines("transcripts")[0]["steps"][1]["edits"]]
    assert edited == ["output_config.effort", "model", "thinking.type", "thinking.budget_tokens", "temperature"]


@pytest.mark.parametrize(
    ("swap", "api", "asked", "sent"),
    [
        (
            Swap("gpt-4o", "gpt-5", "low"),
            "chat",
            {"temperature": 0, "presence_penalty": 1, "max_tokens": 50},
            {"reasoning_effort": "low", "max_completion_tokens": 50},
        ),
        (
            Swap("gpt-4o", "o3", "high"),
            "responses",
            {"top_p": 0.5, "max_output_tokens": 50},
            {"reasoning": {"effort": "high"}, "max_output_tokens": 50},
        ),
        (Swap("gpt-5", "gpt-4.1", None), "chat", {"reasoning_effort": "low", "verbosity": "low"}, {}),
        (
            Swap("gpt-5", "gpt-4.1", None),
            "responses",
            {"reasoning": {"effort": "low"}, "text": {"verbosity": "low"}, "include": ["reasoning.encrypted_content"]},
            {"text": {}, "include": []},
        ),
    ],
)
def test_a_swap_at_openai_removes_what_the_model_rejects_and_records_it(swap, api, asked, sent):
    asked, sent = asked | {"model": swap.old}, sent | {"model": swap.model}

    body, edits = swap.apply(api, asked)

    assert body == sent
    assert {re.split("[.:]", edit)[0] for edit in edits} == {n for n in asked | sent if asked.get(n) != sent.get(n)}


@pytest.mark.parametrize(
    ("swap", "model", "more", "code", "said"),
    [
        (HAIKU, "gpt-5", "", 2, "same provider"),
        (HAIKU, SONNET, "tool_choice={'type': 'any'}", 3, "cannot be forced"),
        ("claude-opus-5", SONNET, "", 3, f"never called claude-opus-5; it called {HAIKU}"),
    ],
)
def test_a_swap_that_cannot_work_is_refused(api, write, write_eval, run, swap, model, more, code, said):
    write("app.py", f"{PLAIN}async def answer(text): return await ask(text, {more})")
    write_eval(cases(1), app=PYTHON | {"swap": swap}, models=[model])

    result = run()

    assert (result.exit_code, said in result.stderr) == (code, True)
    assert model not in [body["model"] for body in api.requests]


def test_a_swap_for_a_command_needs_its_server(write, write_eval, run, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    monkeypatch.delenv("OPENAI_BASE_URL")
    write_eval(cases(1), app=COMMAND | {"swap": HAIKU}, models=[SONNET])

    assert "relay: true" in run().stderr


def pipeline(write, last):
    stages = f"[await ask(stage + text) for stage in ('one', 'two', '{last}')]"
    write("app.py", f"{PLAIN}async def answer(text): return ' '.join({stages})")


def test_after_a_change_to_the_last_of_three_stages_a_rerun_costs_a_third(api, write, write_eval, run):
    numbers = itertools.count()
    api.reply, api.latency_s = lambda body: f"{next(numbers):04}", 0.15
    write_eval(cases(2), app=PYTHON, repeats=2)
    pipeline(write, "old")
    run(out="first")
    pipeline(write, "new")

    said = run("--reuse", "first", out="second").stderr
    run("--reuse", "second", out="third")

    assert "replayed 8 of 12 model calls" in said
    assert "4 not replayed: the request has changed" in said
    assert (spent("second"), spent("third")) == (pytest.approx(spent("first") / 3), 0)
    first, second, third = (
        {(row["case_id"], row["repeat"]): row for row in lines("transcripts", name)}
        for name in ("first", "second", "third")
    )
    for key, row in first.items():
        assert second[key]["output"].split()[:2] == row["output"].split()[:2]
        assert third[key]["output"] == second[key]["output"] != row["output"]
        assert third[key]["cost_usd"] == pytest.approx(row["cost_usd"])
        assert third[key]["latency_s"] >= 0.45


def test_answers_that_were_reused_whole_keep_their_calls_for_a_later_change(api, write, write_eval, run):
    write_eval(cases(1), app=PYTHON | {"watch": ["app.py"]})
    pipeline(write, "old")
    run(out="first")
    run("--reuse", "first", out="second")
    pipeline(write, "new")

    assert "replayed 2 of 3 model calls" in run("--reuse", "second").stderr
    assert len(api.requests) == 4


def test_a_replayed_response_that_the_provider_has_dropped_is_asked_afresh_on_resuming(api, write, write_eval, run):
    app = f"""{PLAIN}
async def answer(text):
    url, body = "{api.keyless_url}/v1/responses", {{"model": "gpt-5", "input": text}}
    first = (await client.post(url, json=body)).json()["id"]
    reply = await client.post(url, json=body | {{"input": "THEN", "previous_response_id": first}})
    return "ok" if reply.is_success else "sorry"
"""
    write_eval(cases(1), app=PYTHON)
    write("app.py", app)
    run(out="first")
    api.stored.conversations.clear()
    write("app.py", app.replace("THEN", "And then?"))

    assert run("--reuse", "first").exit_code == 3
    assert "Previous response" in results()[0]["error"]
    assert run("--reuse", "first").exit_code == 0
    assert results()[0]["score"] == 1
    assert [body["input"] for body in api.requests[2:]] == ["And then?", "q0.", "And then?"]


def test_the_calls_behind_a_regraded_copy_are_replayed(api, write, write_eval, run, evalrunner):
    write("app.py", ASKS_ONCE)
    write_eval(cases(1), app=PYTHON)
    run(out="first")
    evalrunner("regrade", "first", "--out", "regraded")

    assert ("replayed 1 of 1" in run("--reuse", "regraded").stderr, len(api.requests)) == (True, 1)


def test_a_reply_whose_secret_cannot_be_restored_is_not_replayed(api, write, write_eval, run):
    write("app.py", ASKS_ONCE)
    api.reply = "use sk-ant-api03-Zk8qLm2Vx9Rt4Wp7Yb3Nc6Hd1Jf5Gs0AeQuIoPlKjMnBvCxZ"
    write_eval(cases(1), app=PYTHON)
    run(out="first")

    assert "1 not replayed: the earlier reply has a hidden secret" in run("--reuse", "first").stderr
    assert len(api.requests) == 2


def test_calls_that_an_edit_sends_together_are_replayed_as_parallel(api, write, write_eval, run):
    write("app.py", PLAIN + "async def answer(text): return max([await ask(text), await ask(text + '?')])")
    api.latency_s = 0.1
    write_eval(cases(1), app=PYTHON)
    run()
    write("app.py", PLAIN + "async def answer(text): return max(await asyncio.gather(ask(text), ask(text + '?')))")

    run("--reuse", "out", out="again")

    first, second = lines("transcripts", "again")[0]["steps"]
    assert first["replayed"] and second["replayed"] and second["start_s"] < first["start_s"] + first["duration_s"]


BACKGROUND = {
    "a task": "async def answer(text): said = await ask(text); tasks.append(create_task(later(text))); return said",
    "a thread": """
def answer(text):
    said = asyncio.run(ask(text))
    threading.Thread(target=asyncio.run, args=[later(text)], daemon=True).start()
    return said
""",
}


@pytest.mark.parametrize(("way", "isolate"), [("a task", False), ("a task", True), ("a thread", True)])
def test_calls_that_go_on_after_the_answer_are_the_trials_cost_but_not_its_latency(
    api, write, write_eval, run, way, isolate
):
    later = """
import threading
from asyncio import create_task
client, tasks = httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=0)), []
async def later(text):
    await asyncio.sleep(0.05)
    await ask("remember " + await ask("summarise " + text))
"""
    write("app.py", PLAIN + later + BACKGROUND[way])
    api.script({"summarise": Answer("a summary", delay_s=0.3)})
    write_eval(cases(2), app=PYTHON | {"isolate": isolate, "swap": HAIKU}, models=[SONNET])

    assert run().exit_code == 0

    assert [body["model"] for body in api.requests] == [SONNET] * 6
    assert [row["cost_usd"] for row in results()] == [pytest.approx(bill(api) / 2)] * 2
    for row in lines("transcripts"):
        _, summary, _ = row["steps"]
        assert row["latency_s"] < summary["start_s"] + summary["duration_s"]


LATE = {
    "a thread from the import": "threading.Thread(target=asyncio.run, args=[later()], daemon=True).start()",
    "a task": "",
}


@pytest.mark.parametrize("way", LATE)
def test_a_call_long_after_the_answer_counts_in_the_trials_cost(api, write, write_eval, run, way):
    app = f"""
import threading
client, tasks = httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=0)), []
async def later():
    while not os.path.exists("grading"):
        await asyncio.sleep(0.01)
    await ask("remember")
    open("remembered", "w").close()
{LATE[way]}
async def answer(text):
    if {way == "a task"}:
        tasks.append(asyncio.create_task(later()))
    return await ask(text)
"""
    write("app.py", PLAIN + app)
    grader = {"type": "command", "run": ["sh", "-c", "touch grading; until [ -e remembered ]; do sleep 0.01; done"]}
    write_eval(cases(1), app=PYTHON, graders=[grader], limits={"timeout_s": 2})

    assert run().exit_code == 0

    assert len(api.billed) == 2
    assert spent() == results()[0]["cost_usd"] == lines("transcripts")[-1]["cost_usd"] == pytest.approx(bill(api))


def test_work_that_never_ends_is_waited_for_only_once(api, write, write_eval, run, tmp_path):
    beats = """
beats = []
async def beat():
    while True:
        await asyncio.sleep(0.01)
        beats.append(1)
async def answer(text):
    said = await ask(text)
    open(text, "w").write(str(len(beats)))
    asyncio.create_task(beat())
    return said
"""
    write("app.py", PLAIN + beats)
    write_eval(cases(3), app=PYTHON | {"isolate": True}, limits={"concurrency": 1, "timeout_s": 3})

    assert run().exit_code == 0

    _, second, third = sorted(int((tmp_path / text).read_text()) for text in cases(3))
    assert third - second < second


def test_a_heartbeat_does_not_keep_the_calls_of_other_background_work_from_counting(api, write, write_eval, run):
    app = """
import threading
from concurrent.futures import ThreadPoolExecutor
pool, beats = ThreadPoolExecutor(), []
client = httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=0))
def beat():
    threading.main_thread().join()
def remember(text):
    threading.Event().wait(0.1)
    asyncio.run(ask("remember " + text))
def answer(text):
    said = asyncio.run(ask(text))
    if beats:
        pool.submit(remember, text)
    else:
        beats.append(pool.submit(beat))
    return said
"""
    write("app.py", PLAIN + app)
    write_eval(cases(2), app=PYTHON | {"isolate": True}, limits={"concurrency": 1, "timeout_s": 3})

    assert run().exit_code == 0

    assert sorted(len(row["steps"]) for row in lines("transcripts")) == [1, 2]


@pytest.mark.parametrize(
    ("returned", "title", "status"),
    [
        ("said", "A long", "graded"),
        ("{'title': title, 'answer': said}", "A", "graded"),
        ("said", [], "truncated"),
        ("{'title': said, 'answer': title}", "A long", "truncated"),
        ("title", "A long", "truncated"),
    ],
)
def test_a_side_call_may_reach_its_limit_but_the_answer_may_not(api, write, write_eval, run, returned, title, status):
    calls = "title, said = await asyncio.gather(ask('title', max_tokens=30), ask(text), return_exceptions=True)"
    write("app.py", f"{PLAIN}async def answer(text): {calls}; return {returned}")
    api.script({"title": Answer(title, "max_tokens")})
    write_eval(cases(1), app=PYTHON)

    run()

    assert results()[0]["status"] == status


def test_a_resume_that_the_budget_stops_shows_what_killed_trials_cost(api, write, write_eval, run):
    write("app.py", PLAIN + "async def answer(text): return await ask('then ' + await ask(text))")
    write_eval(cases(2), app=PYTHON, limits={"concurrency": 1})
    run()
    for name, kept in {"results": 1, "transcripts": 1, "calls": 3}.items():  # as if killed between two calls
        write(f"out/{name}.jsonl", "".join(json.dumps(row) + "\n" for row in lines(name)[:kept]))
    del api.billed[3:]

    summary = json.loads(run("--budget", "0.0000001", "--json").stdout)

    assert summary["variants"][0]["cost_usd"] == pytest.approx(bill(api))
    assert "Resume it" in str(summary["diagnostics"])
    assert run().exit_code == 0
    assert (len(api.billed), sum(row["cost_usd"] for row in results())) == (4, pytest.approx(bill(api)))


def test_a_variant_that_is_named_after_its_model_is_shown_with_that_name_once(api, write_eval, run, evalrunner):
    write_eval(cases(1), models=[HAIKU], variants={HAIKU: {}, SONNET: {"model": SONNET}})

    printed = run().stdout

    assert f"Against {HAIKU}:" in printed
    assert f"{HAIKU}/{HAIKU}" not in printed and f"{SONNET}/{SONNET}" not in printed
    assert evalrunner("show", "out", "--variant", SONNET).exit_code == 0
