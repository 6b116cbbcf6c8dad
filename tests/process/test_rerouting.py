"""A function's own model calls, as the run books them."""

import os
from functools import partial
from types import SimpleNamespace

import pytest

from evalrunner.process import Function, Workers
from evalrunner.store import read_trials
from tests.fake_api import KEY, last_user_text

PRELUDE = f"""
import asyncio, json, os, threading, urllib.request
from concurrent.futures import ThreadPoolExecutor
URL = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
HEADERS = {{"x-api-key": "{KEY}", "anthropic-version": "2023-06-01", "content-type": "application/json"}}
def body(text):
    messages = [{{"role": "user", "content": text}}]
    return json.dumps({{"model": "claude-haiku-5-5", "max_tokens": 999, "messages": messages}}).encode()
def text_of(reply):
    return json.loads(reply)["content"][0]["text"]
def ask(text, url=URL):
    return text_of(urllib.request.urlopen(urllib.request.Request(url, body(text), HEADERS)).read())
"""


@pytest.fixture
def costs(api, write, write_eval, run, tmp_path):
    """Runs `f` on these inputs against a model that echoes. Gives each trial's cost, once all have passed."""

    def costs(source, inputs, **app):
        api.reply = last_user_text
        write("app.py", PRELUDE + source)
        write_eval({text: text for text in inputs}, app={"type": "python", "function": "app.py:f"} | app)
        result = run()
        trials = {key[1]: trial for key, trial in read_trials(tmp_path / "out").items()}
        assert [trials[text].error or trials[text].passed for text in inputs] == [True] * len(inputs), result.output
        return [trials[text].cost_usd for text in inputs]

    return costs


def test_calls_through_any_library_are_priced_or_leave_the_cost_unknown(costs):
    source = """
import aiohttp, httpx2, requests, urllib3
async def f(way):
    sent = {"data": body(way), "headers": HEADERS}
    if way == "httpx":
        return text_of(await asyncio.to_thread(lambda: httpx2.post(URL, content=body(way), headers=HEADERS).text))
    if way == "async":
        response = await httpx2.AsyncClient().post(URL, content=body(way), headers=HEADERS)
        assert response.url == URL
        return text_of(response.text)
    if way == "aiohttp":
        async with aiohttp.ClientSession() as session, session.post(URL, **sent) as response:
            return text_of(await response.read())
    if way == "requests":
        return text_of((await asyncio.to_thread(requests.post, URL, **sent)).text)
    await asyncio.to_thread(ask, way)
    if way == "urllib3":
        await asyncio.to_thread(urllib3.request, "POST", URL, body=body(way), headers=HEADERS)
    if way == "signed":
        await httpx2.AsyncClient().post(URL, content=body(way), headers=HEADERS | {"Authorization": "AWS4-HMAC"})
    if way == "no model":
        await httpx2.AsyncClient().post(URL, json={"to": "+15550100", "text": "hello"})
    return way
"""
    *priced, around, signed = costs(
        source, ["httpx", "async", "aiohttp", "requests", "urllib", "no model", "urllib3", "signed"]
    )
    assert all(priced) and around is signed is None


def test_a_call_goes_where_the_apps_own_proxy_and_transport_send_it(costs, api):
    source = """
import httpx2
class Redirecting(httpx2.HTTPTransport):
    def handle_request(self, request):
        request.url = httpx2.URL(URL)
        return super().handle_request(request)
NOWHERE, SERVER = "http://127.0.0.1:0/v1/messages", os.environ["ANTHROPIC_BASE_URL"]
def f(way):
    os.environ["HTTP_PROXY"] = SERVER if way == "variable" else "http://127.0.0.1:0"
    if way == "transport":
        client = httpx2.Client(transport=Redirecting())
    elif way == "mock":
        response = httpx2.Response(200, json={"content": [{"text": way}]})
        client = httpx2.Client(transport=httpx2.MockTransport(lambda _: response))
    else:
        client = httpx2.Client(proxy=SERVER.replace("://", "://me:p%40ss@")) if way == "proxy" else httpx2.Client()
    return text_of(client.post(NOWHERE, content=body(way), headers=HEADERS).text)
"""
    *priced, mocked = costs(source, ["transport", "proxy", "variable", "mock"])

    assert all(priced) and mocked is None
    assert "Basic bWU6cEBzcw==" in [headers.get("Proxy-Authorization") for headers in api.headers]
    assert not any(name.startswith("x-evalrunner") for headers in api.headers for name in headers)


WAYS = {
    "a shared thread pool": """
pool = ThreadPoolExecutor(2)
async def f(text):
    return await asyncio.get_running_loop().run_in_executor(pool, ask, text)
""",
    "a thread of its own": """
async def f(text):
    found = []
    await asyncio.sleep(0.05)
    threading.Thread(target=lambda: found.append(ask(text))).start()
    while not found:
        await asyncio.sleep(0.01)
    return found[0]
""",
    "a queue that the first trial starts to serve": """
queue = None
async def serve():
    while True:
        text, answer = await queue.get()
        answer.set_result(await asyncio.to_thread(ask, text))
async def f(text):
    global queue, server
    if not queue:
        queue, server = asyncio.Queue(), asyncio.create_task(serve())
    await queue.put((text, answer := asyncio.Future()))
    return await answer
""",
}


@pytest.mark.parametrize("way", WAYS)
def test_each_call_is_booked_to_the_trial_that_it_is_for(costs, api, way):
    short, middle, long = costs(WAYS[way], ["a" * 40, "b" * 80, "c" * 120])

    assert 0 < short < middle < long and long - middle == pytest.approx(middle - short)
    assert len(api.billed) == 3


def test_the_neighbours_of_a_trial_that_kills_its_worker_do_not_pay_twice(api, write, write_eval, run, tmp_path):
    source = """
async def f(text):
    answer = await asyncio.to_thread(ask, text)
    open(f"{text}.asked", "w").close()
    while text == "bad" and not os.path.exists("good.asked"):
        await asyncio.sleep(0.01)
    if text == "bad":
        open("killed", "w").close()
        os._exit(9)
    while not os.path.exists("killed"):
        await asyncio.sleep(0.01)
    return answer
"""
    write("app.py", PRELUDE + source)
    write_eval({"good": "ok", "bad": "ok"}, app={"type": "python", "function": "app.py:f"})
    run()

    trials = {key[1]: trial for key, trial in read_trials(tmp_path / "out").items()}
    assert trials["good"].passed and trials["good"].cost_usd and "exited with code 9" in trials["bad"].error
    assert sorted(map(last_user_text, api.requests)) == ["bad", "good"]


PYTHON = "[sys.executable, '-S', '-c', '']"
UNSEEN = {  # what the module does on import, what its function does, and what is then known of the cost
    "a subprocess": ("", f"subprocess.run({PYTHON})", "nothing"),
    "a shell": ("", "os.system('exit')", "nothing"),
    "a spawned process": (
        "",
        "(child := get_context('spawn').Process()).start(); child.join()",
        "nothing",
    ),
    "a call on import": ("ask('index')", "", "a lower bound"),
    "a WebSocket": ("from websockets.uri import parse_uri", "parse_uri('ws://127.0.0.1/v1/realtime')", "nothing"),
    "a server with a .env": ("open('.env', 'w')", f"subprocess.run({PYTHON}, env={{}})", "nothing"),
    "a server with no key": ("", f"subprocess.run({PYTHON}, env={{}})", "a lower bound"),
    "tools in a shell": ("", "subprocess.run('uname'); os.system('git version 2>&1 | head -1')", "all"),
    "more than tools in a shell": ("", "subprocess.run('git version; $(echo true)', shell=True)", "nothing"),
    "plain tools": ("", "platform.platform(); subprocess.run(['git', 'version'])", "all"),
}


@pytest.mark.parametrize(
    ("way", "reported"), [*((way, None) for way in UNSEEN), ("a subprocess", 0.5), ("a subprocess", 0)]
)
def test_what_may_call_models_unseen_leaves_the_cost_unknown_unless_the_app_reports_it(costs, tmp_path, way, reported):
    on_import, in_function, known = UNSEEN[way]
    if way == "a WebSocket":
        pytest.importorskip("websockets")
    source = f"""
import platform, subprocess, sys
from multiprocessing import get_context
from evalrunner import Reply
{on_import}
def f(text):
    {in_function}
    return Reply(ask(text), cost_usd={reported})
"""
    (cost,) = costs(source, ["a"])

    assert cost is None if known == "nothing" and reported is None else cost >= (reported or 1e-9)
    assert ("unseen_cost" in (tmp_path / "out/summary.json").read_text()) == (known != "all" and reported is None)
    assert '"role":"assistant"' in (tmp_path / "out/transcripts.jsonl").read_text()


def test_a_lower_bound_passes_no_gate_on_cost(write, write_eval, run, api):
    child = f"subprocess.run({PYTHON}, env={{}})"
    write("app.py", f"{PRELUDE}import subprocess, sys\ndef f(text): {child}; return ask(text)")
    write_eval({"a": "ok"}, app={"type": "python", "function": "app.py:f"}, gates={"max_cost_usd": 1})

    result = run()

    assert result.exit_code == 3 and "or more (see the note unseen_cost)" in " ".join(result.stdout.split())


def test_a_call_on_import_in_many_workers_stops_no_budgeted_run(write, write_eval, run, api):
    write("app.py", f"{PRELUDE}import time\nask('index')\ndef f(text): time.sleep(0.3); return ask(text)")
    app = {"type": "python", "function": "app.py:f", "isolate": True, "cost_usd": 0}
    write_eval(dict.fromkeys("abcdefgh", "ok"), app=app, limits={"concurrency": 7, "budget_usd": 1})

    assert run().exit_code == 0


def test_a_declared_cost_below_what_the_relay_saw_does_not_stand_for_the_calls_that_it_missed(costs):
    source = """
import http.client
def f(text):
    direct = http.client.HTTPConnection(URL.split("/")[2])
    direct.request("POST", "/v1/messages", body(text), HEADERS)
    direct.getresponse().read()
    return ask(text)
"""
    assert costs(source, ["a"], cost_usd=0) == [None]


def test_the_time_that_a_call_takes_to_reach_the_relay_is_not_the_apps_latency(costs, tmp_path):
    source = """
import socket, time
connect = socket.create_connection
socket.create_connection = lambda *args: time.sleep(1) or connect(*args)
f = ask
"""
    costs(source, ["a"])
    assert [trial.latency_s < 1 for trial in read_trials(tmp_path / "out").values()] == [True]


@pytest.mark.parametrize(
    ("own_s", "model_s", "timeout_s", "rises"), [(0, 0.2, 600, True), (0.15, 0.02, 600, False), (0, 0.5, 1.45, False)]
)
def test_more_than_eight_trials_run_only_while_their_time_goes_on_model_calls_that_could_take_longer(
    costs, api, own_s, model_s, timeout_s, rises
):
    source = f"""
open_url = urllib.request.urlopen
urllib.request.urlopen = lambda request: open_url(request, timeout={timeout_s})
running = set()
async def f(text):
    running.add(text)
    if len(running) > 8:
        open("rose", "w").close()
    await asyncio.sleep({own_s})
    answer = await asyncio.to_thread(ask, text)
    running.remove(text)
    return answer
"""
    api.latency_s = model_s
    assert all(costs(source, [f"case {n}" for n in range(48 if rises else 24)]))
    assert os.path.exists("rose") == rises


async def test_a_secure_call_is_relayed_unless_its_client_has_tls_settings_of_its_own(api, write, tmp_path):
    source = """
import httpx2, ssl
def f(own):
    context = ssl.create_default_context()
    context.load_verify_locations(capath=".")
    try:
        verify = {"none": True, "unverified": False, "certificates": context}[own]
        return httpx2.post(URL.replace("http:", "https:"), content=body(own), verify=verify).status_code
    except httpx2.ConnectError:
        return "sent as it is"
"""
    write("app.py", PRELUDE + source)
    # The fake speaks no TLS, and wants a key. It stands in for the relay too.
    route = SimpleNamespace(
        address=os.environ["ANTHROPIC_BASE_URL"] + "/token",
        bypassed=0,
        has_stray_call=False,
        takes_late_calls=False,
        waiting=None,
    )
    async with Workers() as workers:
        call = partial(workers.call, Function("app.py:f", tmp_path), route=route, timeout_s=30)
        results = [(await call(args=[own])).value for own in ("none", "unverified", "certificates")]
    assert (results, route.bypassed) == ([401, "sent as it is", "sent as it is"], 2)
