import asyncio

import pytest

from evalrunner.errors import BudgetReached, FatalError
from evalrunner.llm import CallFailed, Completion, Gateway, Unusable, batches
from evalrunner.settings import Limits
from tests.fake_api import Answer, http_error, last_user_text, overloaded, rate_limited
from tests.fake_api.batches import Batch

TEXTS = ["q0", "q1", "q2", "q3", "q4"]


@pytest.fixture(autouse=True)
def quick(api, monkeypatch):
    api.reply = last_user_text
    monkeypatch.setattr(batches, "QUIET_S", 0.01)
    monkeypatch.setattr(batches, "LOOKS_S", (0, 0.01))


@pytest.fixture
def requests(question):
    return [question(text, batch_id=f"variant/{text}") for text in TEXTS]


def sizes(api):
    return [len(batch.requests) for batch in api.batches]


def interrupt(api, requests, folder, **limits):
    """Runs until the API has made a batch, and no further."""

    async def main():
        async with Gateway(Limits(**limits), {}, batch_folder=folder) as gateway:
            calls = asyncio.gather(*map(gateway.complete, requests), return_exceptions=True)
            while not api.batches:
                await asyncio.sleep(0.005)
            calls.cancel()

    api.batch_s = 3600
    asyncio.run(main())
    api.batch_s = 0


def test_waiting_calls_share_one_batch_at_half_price(api, ask_all, requests, question, tmp_path):
    *batched, direct = ask_all([*requests, question("q9")], batch_folder=tmp_path)

    assert [completion.text for completion in batched] == TEXTS
    assert sizes(api) == [5]
    assert batched[0].cost_usd == pytest.approx(direct.cost_usd / 2)
    assert batched[0].latency_s is None


def test_a_batch_caches_for_an_hour(api, ask, question, tmp_path):
    ask(question(system="word " * 3000, batch_id="a"), batch_folder=tmp_path)

    assert api.requests[0]["system"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}


@pytest.mark.parametrize(("limit", "value"), [("MOST_REQUESTS", 2), ("MOST_BYTES", 350)])
def test_batches_are_split_at_the_limits(api, ask_all, requests, tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(batches, limit, value)

    assert [completion.text for completion in ask_all(requests, batch_folder=tmp_path)] == TEXTS
    assert sorted(sizes(api)) == [1, 2, 2]


@pytest.mark.parametrize("id_was_saved", [True, False])
def test_a_resumed_run_picks_up_its_batch(api, ask_all, requests, tmp_path, id_was_saved):
    interrupt(api, requests, tmp_path)
    [journal] = tmp_path.glob("batches-*.jsonl")
    intent = journal.read_bytes().splitlines(keepends=True)[0]
    saved = b'{"number":1,"batch_id":"%b"}\n' % api.batches[0].id.encode()
    journal.write_bytes(intent + (saved if id_was_saved else saved[:15]))

    completions = ask_all(requests[::-1], batch_folder=tmp_path, budget_usd=0.001)  # too little for anything new

    assert [completion.text for completion in completions] == TEXTS[::-1]
    assert sizes(api) == [5]


def test_a_changed_request_is_not_given_the_old_reply(api, ask, requests, question, tmp_path):
    interrupt(api, requests, tmp_path)

    assert ask(question("new", batch_id=requests[0].batch_id), batch_folder=tmp_path).text == "new"


@pytest.mark.parametrize("fault", ["drop", http_error(500), rate_limited()])
def test_a_failed_creation_is_neither_bought_twice_nor_taken_for_anothers(api, ask_all, requests, tmp_path, fault):
    theirs = [{"custom_id": f"theirs-{n}", "result": {"type": "expired"}} for n in range(5)]
    api.batches.append(Batch(theirs, theirs))
    api.batch_faults = [fault]

    assert [completion.text for completion in ask_all(requests, batch_folder=tmp_path)] == TEXTS
    assert sizes(api) == [5, 5]


def test_errored_and_expired_requests_go_into_the_next_batch(api, ask_all, requests, tmp_path):
    api.script({"q0": [overloaded(), "late"], "q1": [Answer(fault="expire"), "late"], "q2": http_error(400)})

    first, second, rejected, *_ = ask_all(requests, batch_folder=tmp_path)

    assert (first.text, second.text) == ("late", "late")
    assert isinstance(rejected, CallFailed)
    assert sum(sizes(api)) == 7


def test_a_request_that_is_always_rate_limited_in_its_batch_gives_up(api, ask, requests, tmp_path):
    api.reply = rate_limited()

    with pytest.raises(CallFailed, match="429"):
        ask(requests[0], batch_folder=tmp_path, retries=1)


def test_a_resumed_run_asks_anew_for_what_was_unusable(api, ask, requests, tmp_path):
    def accept(completion):
        if completion.text != "fine":
            raise Unusable("no")

    with pytest.raises(CallFailed):
        ask(requests[0], batch_folder=tmp_path, accept=accept)
    api.reply = "fine"

    assert ask(requests[0], batch_folder=tmp_path, accept=accept).attempts == 1
    assert sizes(api) == [1] * 4


def test_a_fatal_result_is_not_replayed_once_its_cause_is_put_right(api, ask, requests, tmp_path):
    api.script({"q0": [http_error(402), "paid up"]})

    with pytest.raises(FatalError):
        ask(requests[0], batch_folder=tmp_path)

    assert ask(requests[0], batch_folder=tmp_path).text == "paid up"


def test_a_batch_that_is_gone_is_submitted_anew(api, ask_all, requests, tmp_path):
    interrupt(api, requests, tmp_path)
    api.batches.clear()

    assert [completion.text for completion in ask_all(requests, batch_folder=tmp_path, retries=0)] == TEXTS


def test_a_budget_lets_in_what_fits_batch_by_batch(api, ask_all, question, tmp_path):
    api.reply = Answer(usage={"output_tokens": 500})  # $0.005 a call, and $0.01 at worst
    requests = [question(model="claude-opus-5-6", max_tokens=1000, batch_id=str(n)) for n in range(10)]

    outcomes = ask_all(requests, batch_folder=tmp_path, budget_usd=0.042)

    assert [type(outcome) for outcome in outcomes] == [Completion] * 7 + [BudgetReached] * 3
    assert sizes(api) == [4, 2, 1]


def test_a_server_without_batches_stops_the_run(api, ask, requests, tmp_path):
    api.batch_faults = [http_error(404)]

    with pytest.raises(FatalError, match="drop --batch"):
        ask(requests[0], batch_folder=tmp_path)
