import pytest

from evalrunner.llm import CallFailed
from evalrunner.llm.chat import Chat, ChatReader
from evalrunner.records import Usage
from tests.fake_api import Answer, refusal


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        ("<think>it is 5</think>\n\n4", "4"),
        ("it is 5</think>4", "4"),
        ("\n<think>it is 5, or", ""),
        ('{"evidence": "it wrote </think>"}', '{"evidence": "it wrote </think>"}'),
        ("Models use <think> and </think> tags", "Models use <think> and </think> tags"),
    ],
)
def test_thinking_written_into_the_text_is_not_the_answer(api, ask, question, written, answer):
    api.reply = written

    assert ask(question("hi", "openai")).text == answer


def test_attachments_effort_and_schema_are_translated(api, ask, question):
    content = [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QQ=="}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "Qg=="}},
        {"type": "text", "text": "What are these?"},
    ]
    schema = {"type": "object", "properties": {"a": {}}, "required": ["a"], "additionalProperties": False}

    ask(question([{"role": "user", "content": content}], "openai", system="Be brief", effort="low", schema=schema))

    [body] = api.requests
    system, user = body["messages"]
    assert system == {"role": "system", "content": "Be brief"}
    assert user["content"][0]["image_url"]["url"] == "data:image/png;base64,QQ=="
    assert user["content"][1]["file"]["file_data"] == "data:application/pdf;base64,Qg=="
    assert body["reasoning_effort"] == "low"
    assert body["response_format"]["json_schema"] == {"name": "answer", "schema": schema, "strict": True}


def test_openai_gets_the_new_name_for_the_limit_and_other_servers_the_old(question):
    assert Chat("api.openai.com").body(question(max_tokens=16000))["max_completion_tokens"] == 16000
    assert Chat("localhost:11434").body(question(max_tokens=16000))["max_tokens"] == 16000


def test_a_server_that_refuses_a_field_is_asked_in_its_own_way(api, ask_all, question):
    api.unknown_fields = {"max_tokens", "stream_options"}

    completions = ask_all([question("hi", "openai", max_tokens=9)] * 10, retries=0)

    assert [completion.text for completion in completions] == ["ok"] * 10
    assert api.requests[-1]["max_completion_tokens"] == 9


def test_a_limit_or_an_effort_is_never_dropped_to_please_a_server(api, ask, question):
    api.unknown_fields = {"max_tokens", "max_completion_tokens"}
    with pytest.raises(CallFailed, match="max_completion_tokens"):
        ask(question("hi", "openai", max_tokens=9))

    api.unknown_fields = {"reasoning_effort"}
    with pytest.raises(CallFailed, match="reasoning_effort"):
        ask(question("hi", "openai", effort="low"))


def test_cached_tokens_are_not_counted_twice(api, ask, question):
    api.reply = Answer(usage={"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 100})

    completion = ask(question("hi", "openai", model="gpt-5"))

    assert completion.usage == Usage(200, 100, 800)
    assert completion.cost_usd == pytest.approx((200 * 1.25 + 800 * 0.125 + 100 * 10) / 1e6)


@pytest.mark.parametrize("marks", [[{}, {}], [{"index": 0, "id": "a"}, {"index": 0, "id": "b"}]])
def test_tool_calls_stay_apart_on_a_server_that_does_not_number_them(question, marks):
    reader = ChatReader(question())
    calls = [mark | {"function": {"name": "add", "arguments": f'{{"n": {n}}}'}} for n, mark in enumerate(marks)]

    reader.add({"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "stop"}]})

    message = reader.message()
    assert message["stop_reason"] == "tool_use"
    assert [block["input"] for block in message["content"] if "input" in block] == [{"n": 0}, {"n": 1}]


def test_what_a_content_filter_cut_off_is_not_an_answer(api, ask, question):
    api.reply = refusal(partial="The answer is 4, and")

    completion = ask(question("hi", "openai"))

    assert (completion.text, completion.stop_reason) == ("", "refusal")


@pytest.mark.parametrize(("tier", "scale"), [("flex", 0.5), ("priority", 2)])
def test_a_service_tier_has_its_own_price(api, ask_all, question, tier, scale):
    usual, tiered = ask_all([question("hi", "openai", model="gpt-5", params=p) for p in ({}, {"service_tier": tier})])

    assert tiered.cost_usd == pytest.approx(usual.cost_usd * scale)


def test_cache_writes_and_a_server_s_own_timing_are_read(question):
    reader = ChatReader(question())
    details = {"cached_tokens": 30, "cache_write_tokens": 50}
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": details}

    reader.add({"choices": [{"delta": {"content": "4"}, "finish_reason": "stop"}]})
    reader.add({"choices": [], "usage": usage, "timings": {"prompt_ms": 100, "predicted_ms": 150}})

    assert (Usage(**reader.message()["usage"]), reader.message()["seconds"]) == (Usage(20, 5, 30, 50), 0.25)
