import random
from pathlib import Path

from evalrunner.cases import is_conversation, message_text, read_rows, to_anthropic, tool_calls, unreadable_part
from evalrunner.records import Transcript
from evalrunner.store.checks import check_row
from tests.apps.samples import CONVERSATIONS, damaged


def test_real_openai_transcripts_keep_every_call_and_its_result():
    rows = read_rows(Path(__file__).parents[1] / "data/tau-bench/gpt-4o-airline-transcripts.jsonl")

    for original in (row.values["messages"] for row in rows):
        messages = to_anthropic(original)
        blocks = [block for message in messages if isinstance(message["content"], list) for block in message["content"]]

        assert is_conversation(original)
        assert [message["role"] for message in messages].count("system") == 1
        assert 4 <= len(tool_calls(messages)) <= 9
        assert [call["id"] for call in tool_calls(messages)] == [b["tool_use_id"] for b in blocks if "tool_use_id" in b]
        assert to_anthropic(messages) == messages


def test_parallel_results_share_a_turn_and_broken_arguments_are_kept():
    calls = [{"id": n, "function": {"name": "f", "arguments": text}} for n, text in [("a", '{"x": 1}'), ("b", "{x")]]
    results = [{"role": "tool", "tool_call_id": n, "content": "ok"} for n in "ab"]

    messages = to_anthropic([{"role": "assistant", "content": None, "tool_calls": calls}, *results])

    assert [call["input"] for call in tool_calls(messages)] == [{"x": 1}, {"unparsed_arguments": "{x"}]
    assert [len(message["content"]) for message in messages] == [2, 2]


def test_an_openai_image_becomes_an_image_block():
    part = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}

    [message] = to_anthropic([{"role": "user", "content": [part]}])

    assert message["content"][0]["source"] == {"type": "base64", "media_type": "image/png", "data": "AAAA"}


def test_thinking_is_not_part_of_what_a_message_says():
    content = [{"type": "thinking", "thinking": "hmm"}, {"type": "text", "text": "Yes"}]

    assert message_text({"role": "assistant", "content": content}) == "Yes"


def test_other_lists_are_not_conversations():
    assert not any(map(is_conversation, [[], ["hi"], [{"role": "admin", "content": "x"}], [{"role": "user"}], "hi"]))


def test_a_damaged_conversation_is_read_into_one_that_can_be_stored_or_is_not_one():
    chance, read = random.Random(0), 0
    for sample in list(CONVERSATIONS.values()) * 100:
        if is_conversation(changed := damaged(sample, chance)):
            messages, read = to_anthropic(changed), read + 1
            check_row(Transcript(variant="v", case_id="c", repeat=0, messages=messages))
            assert all(isinstance(call["input"], dict) for call in tool_calls(messages))
            assert tool_calls(to_anthropic(messages)) == tool_calls(messages)
            assert (unreadable_part(to_anthropic(messages)) is None) == (unreadable_part(messages) is None)
    assert read > 500
