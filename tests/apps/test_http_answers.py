"""What an http app's response holds: an answer, a stream to put together, or neither."""

import json
import random
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evalrunner.apps.base import Exchange
from evalrunner.apps.http import read_reply
from evalrunner.apps.replies import unpack
from evalrunner.cases import to_anthropic
from evalrunner.errors import AppError
from evalrunner.llm import price
from evalrunner.records import Transcript, Usage
from evalrunner.store.checks import check_row
from tests.apps.samples import CUT_OFF, STREAMS, damaged
from tests.reading import results, transcripts

SSE, JSON, LINES, TEXT = "text/event-stream", "application/json", "application/x-ndjson", "text/plain"


class Canned(BaseHTTPRequestHandler):
    def do_POST(self):
        name = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        headers, body, *status = self.server.responses[name]
        self.send_response(*status or [200])
        for header in (headers if isinstance(headers, dict) else {"content-type": headers}).items():
            self.send_header(*header)
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def ask(write_eval, run, monkeypatch):
    """Runs a case for each response, and gives each one's output, or its status and error."""
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 64)
    with ThreadingHTTPServer(("127.0.0.1", 0), Canned) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def ask(responses, graders=(), **app):
            server.responses = responses
            app |= {"type": "http", "url": f"http://127.0.0.1:{server.server_port}"}
            write_eval(dict.fromkeys(responses), app=app, graders=graders or [{"type": "exact", "value": "Done."}])
            run()
            return {
                name: transcripts()[name]["output"] if row["status"] == "graded" else f"{row['status']}: {row['error']}"
                for name, row in results().items()
            }

        yield ask
        server.shutdown()


def sse(*events):
    """Each is data, or a name and data."""
    named = (event if isinstance(event, tuple) else (None, event) for event in events)
    written = ((name, data if isinstance(data, str) else json.dumps(data)) for name, data in named)
    return "".join(f"event: {name}\n" * bool(name) + f"data: {data}\n\n" for name, data in written)


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


def chunk(finish=None, **delta):
    return {"model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def claude(stop_reason):
    events = [
        {"type": "message_start", "message": {"role": "assistant", "model": "m", "usage": {"input_tokens": 4}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Hmm."}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": t}} for t in PIECES),
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 5}},
    ]
    return [(event["type"], event) for event in events]


def each(key, **more):
    return [{key: piece, **more} for piece in PIECES]


def gemini(text, **more):
    return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **more}]}


def ollama(text, **more):
    return {"model": "m", "message": {"role": "assistant", "content": text}, "done": False, **more}


PIECES = ["Do", "ne", "."]
CHUNKS = [chunk(reasoning_content="Hmm."), *(chunk(content=piece) for piece in PIECES)]
DELTAS = each("delta", type="response.output_text.delta")
COMPLETED = CUT_OFF["responses"] | {"status": "completed", "incomplete_details": None}
VERCEL = {name: (sent["headers"], sent["body"]) for name, sent in STREAMS.items()}


def test_streams_are_put_together_without_their_thinking(ask):
    aside = [{"type": "thinking", "content": "Hmm."}, {"type": "status", "content": "Searching"}]
    streams = VERCEL | {
        "openai": (SSE, sse(*CHUNKS, chunk("stop"), "[DONE]")),
        "openai with no reason": (SSE, sse(*CHUNKS, "[DONE]")),
        "responses": (SSE, sse(*DELTAS, {"type": "response.completed", "response": COMPLETED})),
        "anthropic": (SSE, sse(("ping", {"type": "ping"}), *claude("end_turn"))),
        "gemini": (SSE, sse(gemini("Do"), gemini("ne.", finishReason="STOP"))),
        "ollama": (LINES, lines(*map(ollama, PIECES), ollama("", done=True))),
        "deltas": (SSE, sse(*each("delta"), "[DONE]")),
        "mislabelled": (TEXT, ": hello\r\n\r\n" + sse(*each("token")).replace("\n", "\r\n")),
        "no empty lines": (SSE, sse(*each("token")).replace("\n\n", "\n")),
        "bare text": (SSE, sse(*PIECES, ("done", "ok"))),
        "quoted text": (SSE, sse(*map(json.dumps, PIECES))),
        "named": (SSE, sse(("sources", {"text": "A page"}), *(("token", piece) for piece in PIECES), ("end", ""))),
        "typed": (SSE, sse(*aside, *each("content", type="token"), {"type": "done", "content": "Done."})),
        "growing": (SSE, sse({"text": "Do"}, {"text": "Done"}, {"text": "Done."})),
        "repeated": (SSE, sse(*each("text"), {"text": "Done."})),
        "json lines": (LINES, lines(*each("response", done=False), {"response": "", "done": True})),
        "json lines as json": (JSON, lines(*each("text"))),
    }

    assert ask(streams) == dict.fromkeys(streams, "Done.")


def test_a_response_with_no_answer_is_an_error(ask):
    causes = {
        "204": ((TEXT, "", 204), "204 with an empty body"),
        "blank": ((TEXT, " \n"), "empty body"),
        "queued": ((JSON, {"job": 1}, 202), "only accepted"),
        "null": ((JSON, "null"), "is null"),
        "error": ((JSON, {"error": {"message": "quota"}}), "quota"),
        "errors": ((JSON, {"data": None, "errors": ["quota"]}), "quota"),
        "null content": ((JSON, {"choices": [{"message": {"role": "assistant", "content": None}}]}), "is null"),
        "no events": ((SSE, ": ping\n\n"), "no events"),
        "only the end": ((SSE, sse(chunk("stop"), "[DONE]")), "no answer"),
        "openai error": ((SSE, sse(*CHUNKS, {"error": {"message": "quota"}}, "[DONE]")), "quota"),
        "named error": ((SSE, sse(*PIECES, ("error", "quota"))), "quota"),
        "vercel error": ((VERCEL["vercel-4"][0], '0:"Do"\n3:"quota"\n'), "quota"),
        "openai cut": ((SSE, sse(*CHUNKS)), "cut off"),
        "responses cut": ((SSE, sse(*DELTAS)), "cut off"),
        "anthropic cut": ((SSE, sse(*claude("end_turn")[:-1])), "cut off"),
        "gemini cut": ((SSE, sse(gemini("Do"))), "cut off"),
        "vercel cut": ((SSE, VERCEL["vercel-6"][1].rpartition('data: {"type":"text-end"')[0]), "cut off"),
        "lines cut": ((LINES, lines(*each("response", done=False))), "cut off"),
        "event cut": ((SSE, sse(*each("delta"))[:-5]), "cut off"),
        "unknown key": ((SSE, sse(*each("t"))), "set `output`"),
        "unknown event": ((SSE, sse(*each("text"), {"type": "hint", "text": "?"})), "set `output`"),
        "broken protocol": ((SSE, sse(claude("end_turn")[0], claude("end_turn")[2])), "protocol"),
    }

    got = ask({name: response for name, (response, _) in causes.items()})

    assert {name: said for name, said in got.items() if not said.startswith("errored: ")} == {}
    assert {name: got[name] for name, (_, cause) in causes.items() if cause not in got[name]} == {}


def test_output_picks_the_answer_out_of_a_body_or_of_each_event(ask):
    got = ask(
        {
            "body": (JSON, {"t": "Done.", "error": None}),
            "events": (SSE, sse({"type": "thinking", "t": "Hmm."}, *each("t"), {"usage": 3})),
            "streamed json": (SSE, sse(chunk(content='{"t": "Do'), chunk("stop", content='ne."}'))),
            "data": (JSON, {"t": False, "error": "too short"}),
            "null": (JSON, {"t": None}),
            "apology": (JSON, {"t": "Sorry", "error": "quota"}),
            "elsewhere": (SSE, sse(*each("delta"))),
            "limit": (JSON, {"t": "Do", "finish_reason": "length"}),
        },
        output="$.t",
    )

    assert [got[name] for name in ("body", "events", "streamed json", "data")] == ["Done.", "Done.", "Done.", False]
    assert [got[name].partition(":")[0] for name in ("null", "apology", "elsewhere")] == ["errored"] * 3
    assert got["limit"].startswith("truncated")


def test_a_filter_picks_events_by_their_name(ask):
    stream = sse(("hint", {"t": "?"}), *(("say", event) for event in each("t")))

    assert ask({"a": (SSE, stream)}, output="$[?@.event=='say'].t") == {"a": "Done."}


def test_an_answer_that_only_looks_like_a_stream_or_an_error_stays_as_it_is(ask):
    texts = ["data: 5 rows\nAll are valid.", "data:image/png;base64,AAAA", lines({"a": 1}, {"a": 2}), "error"]
    texts += ['{"valid": false, "errors": ["too short"]}', '{"error": null, "answer": "Hi"}']

    assert sorted(ask({str(n): (TEXT, text) for n, text in enumerate(texts)}).values()) == sorted(texts)


@pytest.mark.parametrize("app", [{}, {"output": "$.choices[0].message.content"}])
def test_an_answer_that_reached_its_limit_is_truncated_and_keeps_its_usage(app, ask):
    usage = {"choices": [], "usage": {"prompt_tokens": 4, "completion_tokens": 5}}
    responses = {
        "whole": (JSON, CUT_OFF["openai"]),
        "openai": (SSE, sse(*CHUNKS, chunk("length"), usage, "[DONE]")),
        "anthropic": (SSE, sse(*claude("max_tokens"))),
        "responses": (SSE, sse(*DELTAS, {"type": "response.incomplete", "response": CUT_OFF["responses"]})),
    }

    ask(responses, **app)

    got = [(row["status"], row["usage"]["input_tokens"], row["usage"]["output_tokens"]) for row in results().values()]
    assert got == [("truncated", 4, 5)] * 4


def test_tool_calls_in_a_response_are_seen_and_a_bare_answer_proves_nothing(ask):
    start, rest = ({"index": 0, "function": part} for part in ({"name": "wipe", "arguments": "{"}, {"arguments": "}"}))
    responses = VERCEL | {
        "openai": (SSE, sse(chunk(tool_calls=[start]), chunk("tool_calls", tool_calls=[rest]))),
        "text": (TEXT, "Done."),
    }

    ask(responses, graders=[{"type": "tool_calls", "forbidden": ["wipe"]}])

    passed = {name: row["passed"] for name, row in results().items()}
    assert passed == dict.fromkeys(responses, False) | {"text": None}


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions"])
def test_the_streams_that_the_sdks_are_tested_on_are_read(path, write_eval, run, api):
    body = {"model": "claude-haiku-5-5", "max_tokens": 99, "stream": True, "messages": "{{ messages }}"}
    headers = {"authorization": "Bearer ${OPENAI_API_KEY}"}
    if path == "/v1/messages":
        headers = {"x-api-key": "${ANTHROPIC_API_KEY}", "anthropic-version": "2023-06-01"}
    url = api.environment["ANTHROPIC_BASE_URL"] + path
    api.script({"Capital of France?": "It is Paris."})
    write_eval(
        {"Capital of France?": "It is Paris."}, app={"type": "http", "url": url, "headers": headers, "body": body}
    )

    run()

    assert [row["error"] or row["passed"] for row in results().values()] == [True]


def test_a_damaged_response_gives_a_reply_or_an_app_error_and_never_stops_the_run():
    chance = random.Random(0)
    vercel = [json.loads(event[6:]) for event in VERCEL["vercel-6"][1].split("\n\n")[:-2]]
    streams = [
        vercel,
        [*CHUNKS, chunk("stop")],
        [data for _, data in claude("end_turn")],
        [*DELTAS, {"type": "response.completed", "response": COMPLETED}],
        [gemini("Do"), gemini("ne.", finishReason="STOP")],
        [ollama("Do"), ollama("ne.", done=True)],
        each("content", type="token"),
    ]
    bodies = [(SSE, sse(*(damaged(event, chance) for event in events))) for events in streams * 100]
    bodies += [(JSON, json.dumps(damaged(whole, chance))) for whole in list(CUT_OFF.values()) * 100]
    answered = 0
    for media_type, body in bodies:
        with suppress(AppError):
            reply = unpack(read_reply(200, {"content-type": media_type}, body, None), Exchange())
            check_row(Transcript(variant="v", case_id="c", repeat=0, messages=to_anthropic(reply.messages)))
            answered += 1
    assert 500 < answered < len(bodies)


LOOKED_UP = [
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "look_up", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "1", "content": "found"},
]
TOKENS = {"prompt_tokens": 1000, "completion_tokens": 100}


def test_a_service_reports_its_usage_cost_and_messages_by_json_paths(ask):
    told = {"tokens": TOKENS, "usd": 0.25, "chat": LOOKED_UP}
    answers = ask(
        {
            "whole": (JSON, {"text": "Done.", "meta": told}),
            "stream": (SSE, sse({"text": "Do", "meta": {"usd": 0.1}}, {"text": "ne."}, ("usage", {"meta": told}))),
            "tokens only": (JSON, {"text": "Done.", "model": "claude-haiku-5-5", "meta": told | {"usd": None}}),
            "silent": (JSON, {"text": "Done."}),
            "failed": (JSON, {"error": "quota", "meta": told}),
            "not a cost": (JSON, {"text": "Done.", "meta": {"usd": "cheap"}}),
            "not tokens": (JSON, {"text": "Done.", "meta": {"tokens": {"total": 3}}}),
        },
        graders=[{"type": "tool_calls", "required": ["look_up"]}],
        output="$.text",
        usage="$.meta.tokens",
        cost_usd="$.meta.usd",
        messages="$.meta.chat",
    )

    rows = results()
    for name in "whole", "stream":
        assert (answers[name], rows[name]["passed"], rows[name]["cost_usd"]) == ("Done.", True, 0.25)
        assert rows[name]["usage"]["input_tokens"] == 1000
    assert rows["tokens only"]["cost_usd"] == price("claude-haiku-5-5", Usage(1000, 100), {})
    assert (rows["silent"]["status"], rows["silent"]["cost_usd"]) == ("grader_errored", None)
    assert (rows["failed"]["status"], rows["failed"]["cost_usd"]) == ("errored", 0.25)
    assert "cannot read `cost_usd` at $.meta.usd" in answers["not a cost"]
    assert "cannot read `usage` at $.meta.tokens" in answers["not tokens"]


@pytest.mark.parametrize(("body", "calls"), [("whole", "$.calls[*]"), ("stream", "$[?@.type=='usage']")])
def test_the_costs_and_tokens_of_several_calls_are_added_up(ask, body, calls):
    each_call = [{"type": "usage", "usd": usd, "tokens": TOKENS} for usd in (0.25, 0.5)]
    bodies = {
        "whole": (JSON, {"text": "Done.", "calls": each_call}),
        "stream": (SSE, sse({"text": "Done."}, *each_call)),
    }

    ask({body: bodies[body]}, output="$.text", usage=f"{calls}.tokens", cost_usd=f"{calls}.usd")

    assert (results()[body]["cost_usd"], results()[body]["usage"]["output_tokens"]) == (0.75, 200)
