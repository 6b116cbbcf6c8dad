import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.reading import everything_in, results, transcripts

TOKEN = "tok-0123456789"


class Echo(BaseHTTPRequestHandler):
    """Answers with what it got. `server.statuses` are used up first."""

    def do_POST(self):
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        body = parse_qs(text) if "urlencoded" in self.headers.get("content-type", "") else json.loads(text)
        got = {"body": body, "query": parse_qs(urlsplit(self.path).query), "auth": self.headers["authorization"]}
        self.server.got.append(got)
        if body == {"input": "silent"}:
            self.rfile.read()  # until the client hangs up
            return
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("retry-after", "0")
        self.send_header("location", "/elsewhere")
        self.end_headers()
        for _ in range(24 if body == {"input": "slow"} else 0):
            self.wfile.write(b" ")
            time.sleep(0.05)
        self.wfile.write(json.dumps(got).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def service(write_eval, monkeypatch):
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 64)  # a connection beyond it waits a second
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.got, server.statuses = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SERVICE", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("SERVICE_LOGIN", TOKEN)
        server.evaluate = lambda cases, **app: write_eval(
            cases, app={"type": "http", "url": "${SERVICE}/ask", "output": "$.body.input"} | app
        )
        yield server
        server.shutdown()


@pytest.mark.parametrize("body", [{"input": "{{ input }}"}, '{"input": "{{ input }}"}'])
def test_case_text_stays_text_in_the_address_and_the_body(body, service, run):
    text = '", "admin": true, "x": "${SERVICE_LOGIN} {{ 1 }} &b=#/é'
    service.evaluate([{"id": "a", "input": text, "expected": text}], url="${SERVICE}/ask?q={{ input }}", body=body)

    assert run().exit_code == 0
    assert (service.got[0]["body"], service.got[0]["query"]) == ({"input": text}, {"q": [text]})


@pytest.mark.parametrize("value", ["{{ input }}", "{{ input | urlencode }}", "{{ input | default('&') }}"])
def test_case_text_stays_one_field_of_a_form(value, service, run):
    text, headers = '1+1 & admin="true"\n100%25', {"Content-Type": "application/x-www-form-urlencoded"}
    service.evaluate([{"input": text, "expected": "a"}], body=f"input={value}&all={{{{ messages }}}}", headers=headers)

    run()

    got = service.got[0]["body"]
    assert (list(got), got["input"]) == (["input", "all"], [text])
    assert json.loads(got["all"][0]) == [{"role": "user", "content": text}]


def test_a_variable_is_sent_and_never_stored(service, run):
    service.evaluate({"a": "a"}, headers={"Authorization": "Bearer ${SERVICE_LOGIN}"}, output="auth")

    result = run()

    assert service.got[0]["auth"] == f"Bearer {TOKEN}"
    assert TOKEN not in everything_in() + result.output


@pytest.mark.parametrize(
    ("statuses", "status", "attempts"),
    [([503, 429], "graded", 3), ([400], "errored", 1), ([302], "errored", 1), ([504], "errored", 1)],
)
def test_only_passing_failures_are_retried(statuses, status, attempts, service, run):
    service.evaluate({"a": "a"})
    service.statuses += statuses

    run()

    assert (results()["a"]["status"], results()["a"]["attempts"], len(service.got)) == (status, attempts, attempts)


def test_only_silence_times_out_and_a_post_that_arrived_is_not_sent_again(service, write_eval, run):
    app = {"type": "http", "url": "${SERVICE}/ask", "output": "$.body.input"}
    write_eval({"slow": "slow", "silent": "silent"}, app=app, limits={"timeout_s": 0.9})

    run()

    assert (results()["slow"]["passed"], len(service.got)) == (True, 2)
    assert "timed out after 0.9 s" in results()["silent"]["error"]


def test_a_refused_login_stops_the_run(service, run):
    service.evaluate({str(n): "x" for n in range(100)})
    service.statuses += [401] * 100

    result = run()

    assert (result.exit_code, result.stderr.count("401")) == (3, 1)
    assert len(service.got) <= 8


def test_a_response_without_the_output_is_an_error_and_not_a_wrong_answer(service, run):
    service.evaluate({"a": "a"}, output="$.answer")

    run()

    assert "nothing at $.answer" in results()["a"]["error"]


def test_a_conversation_keeps_one_session(service, run):
    cases = [{"id": "a", "input": "one", "turns": ["two"], "expected": "two"}]
    service.evaluate(cases, body={"input": "{{ message }}", "id": "{{ session }}", "all": "{{ messages }}"})

    run()

    first, second = (got["body"] for got in service.got)
    assert first["id"] == second["id"]
    assert second["all"] == transcripts()["a"]["messages"][:3]


def test_a_service_s_answers_are_never_reused(service, run):
    service.evaluate({"a": "a"})

    run()
    run("--reuse", "out", out="again")

    assert len(service.got) == 2


def test_a_local_service_gets_no_login_from_netrc_and_no_proxy_sees_the_call(service, run, write, monkeypatch):
    monkeypatch.setenv("NETRC", str(write("netrc", "default login me password private\n")))
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:0")
    service.evaluate({"a": "a"})

    assert (run().exit_code, service.got[0]["auth"]) == (0, None)


def test_any_other_service_is_reached_through_the_proxy(service, run, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{service.server_port}")
    service.evaluate({"a": "a"}, url="http://service.invalid/ask")

    assert (run().exit_code, len(service.got)) == (0, 1)
