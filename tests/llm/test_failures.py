import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from evalrunner.errors import FatalError
from evalrunner.llm import Caller, CallFailed, Endpoint, Gateway, Meter, Transient, retry_after, with_retries
from evalrunner.settings import Limits
from tests.fake_api import Answer, Failure, cut, drop, error_event, http_error, rate_limited, stall

PASSING = [*map(http_error, (408, 409, 500, 503, 529)), cut(), cut(reset=True), error_event(), drop()]
FATAL = [
    *map(http_error, (401, 402, 403, 404)),
    http_error(429, code="enforced_spend_limit_reached"),
    http_error(429, code="contract_spend_limit_reached"),
    http_error(429, code="insufficient_quota"),
    http_error(400, "You have reached your specified API usage limits"),
    http_error(400, "Your credit balance is too low to access the API"),
    Failure(307, headers={"location": "/keyless/v1/messages"}),
    error_event(402),
]
FINAL = [
    *map(http_error, (400, 413, 422)),
    http_error(429, "Request too large for gpt-5 on tokens per min"),
    Failure(500, headers={"x-should-retry": "false"}),
    error_event(400),
]


def test_what_may_pass_is_tried_again(api, ask_all, question, provider):
    api.script({f"<{number}>": [failure, "whole"] for number, failure in enumerate(PASSING)})

    completions = ask_all([question(f"<{number}>", provider) for number in range(len(PASSING))], retries=1)

    assert [(completion.text, completion.attempts) for completion in completions] == [("whole", 2)] * len(PASSING)


def test_what_cannot_pass_costs_one_call_and_is_not_retried(api, ask_all, question, provider):
    api.script({f"<{number}>": failure for number, failure in enumerate(FINAL)})

    *failed, last = ask_all([question(f"<{number}>", provider) for number in range(len(FINAL) + 1)], in_turn=True)

    assert [(isinstance(failure, CallFailed), failure.attempts) for failure in failed] == [(True, 1)] * len(FINAL)
    assert last.text == "ok"


def test_a_bad_key_or_spent_credit_stops_every_waiting_call(api, ask_all, question, provider):
    for failure in FATAL:
        api.reply, api.requests = failure, []

        outcomes = ask_all([question("hi", provider)] * 50, concurrency=4)

        assert all(isinstance(outcome, FatalError) and "fix:" in str(outcome) for outcome in outcomes), failure
        assert len(api.requests) <= 8


def test_a_fatal_error_wakes_a_call_that_is_backing_off_but_spares_one_in_flight(api, ask_all, question):
    slow = Answer("paid for", writing_s=0.4)
    api.script({"a": http_error(529, retry_after=500), "b": slow, "c": Answer(delay_s=0.1, fault=Failure(402))})

    waiting, flying, fatal = ask_all([question("a"), question("b"), question("c")])

    assert isinstance(fatal, FatalError)
    assert (type(waiting), str(waiting)) == (FatalError, str(fatal))
    assert flying.text == "paid for"


def test_a_wrong_key_is_not_repeated_in_the_message(api, ask, question, monkeypatch):
    monkeypatch.setenv("MINE", "sk-wrong-0123456789")

    with pytest.raises(FatalError, match=r"401.*\[hidden MINE\]") as caught:
        ask(question(endpoint=Endpoint(api_key_env="MINE")))

    assert "sk-wrong" not in str(caught.value)


def test_an_unknown_model_is_named(api, ask, question):
    with pytest.raises(FatalError, match="claude-haiku-9"):
        ask(question(model="claude-haiku-9"))


def test_a_server_that_was_never_reachable_stops_the_run(ask_all, question, provider):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"

        outcomes = ask_all([question(endpoint=Endpoint(provider, f"http://{host}"))] * 20, retries=1000)

    assert all(isinstance(outcome, FatalError) and f"cannot connect to {host}" in str(outcome) for outcome in outcomes)


def test_a_stream_that_just_ends_is_an_error_and_is_billed(api, ask, ask_all, question, provider):
    api.reply = cut()

    with pytest.raises(CallFailed, match="ended before it was complete") as caught:
        ask(question("hi", provider), retries=2)

    assert caught.value.attempts == 3
    assert ask_all.gateway.budget.spent > 0


def test_a_reply_that_breaks_the_protocol_is_an_error_not_a_traceback(api, ask, question):
    api.reply = Answer(usage={"input_tokens": "many"})

    with pytest.raises(CallFailed, match="broke the protocol"):
        ask(question(), retries=0)


def test_a_stalled_attempt_times_out_and_stays_out_of_the_latency(api, ask, question):
    api.script({"hi": [stall(), "ok"]})

    completion = ask(question(), timeout_s=0.5)

    assert completion.attempts > 1
    assert completion.latency_s < 0.5


def test_a_dropped_keep_alive_costs_no_retry(api, ask_all, question):
    api.script({"b": [drop(), "again"]})

    assert ask_all([question("a"), question("b")], in_turn=True, retries=0)[1].text == "again"


def test_rate_limits_use_up_no_retries(api, ask, question, provider):
    api.script({"hi": [rate_limited()] * 5 + [http_error(429, code="ramp_limit_exceeded"), "ok"]})

    assert ask(question("hi", provider), retries=0).attempts == 7


def test_a_rate_limit_that_never_lifts_ends(api, ask, question):
    api.reply = rate_limited(0.05)
    with pytest.raises(CallFailed, match="429"):
        ask(question(), retries=1, timeout_s=0.5)

    api.reply = rate_limited(3600)
    with pytest.raises(FatalError, match="60 minutes"):
        ask(question())


def test_the_retry_loop_counts_attempts_and_gives_the_last_cause():
    async def attempt():
        raise Transient("busy")

    with pytest.raises(CallFailed, match=r"busy \(after 3 attempts\)"):
        asyncio.run(with_retries(attempt, retries=2, timeout_s=5))


def test_retry_after_is_read_in_every_form():
    assert retry_after({"retry-after": "2", "retry-after-ms": "250"}) == 0.25
    assert retry_after({"retry-after": formatdate(time.time() + 500, usegmt=True)}) == pytest.approx(500, abs=30)
    assert [retry_after({"retry-after": text}) for text in ("1.5", "-1", "nan", "soon")] == [1.5, 0, None, None]


def test_thinking_that_is_not_shown_still_counts_when_a_reply_times_out(api, ask, ask_all, question):
    api.reply = Answer([{"type": "thinking", "thinking": ""}], writing_s=60)

    with pytest.raises(CallFailed, match="timed out"):
        ask(question(max_tokens=10), retries=0, timeout_s=0.5)

    assert ask_all.gateway.budget.spent == pytest.approx((1 * 0.1 + 10 * 0.5) / 1e6)


def test_a_call_that_is_cancelled_is_booked_with_what_it_had_been_billed(api, question):
    async def main():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        api.script({"hi": [cut(), lambda _: loop.call_soon_threadsafe(task.cancel) and stall()]})
        async with Gateway(Limits(), {}) as gateway:
            account = Meter(gateway.budget).account()
            with pytest.raises(asyncio.CancelledError):
                await gateway.complete(question(), by=Caller(account, "app"))
        assert account.cost("app") == gateway.budget.spent > 0

    asyncio.run(main())
