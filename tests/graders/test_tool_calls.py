import random
from itertools import permutations
from pathlib import Path

import pytest

from evalrunner.errors import GraderError
from evalrunner.graders.tool_calls import ToolCalls
from evalrunner.records import Case, Reply, Transcript

TAU = Path(__file__).parents[1] / "data/tau-bench/gpt-4o-airline-transcripts.jsonl"


def conversation(*calls):
    messages = [{"role": "user", "content": "Go"}]
    for n, call in enumerate(calls):
        name, arguments = (call, {}) if isinstance(call, str) else call
        use = {"type": "tool_use", "id": str(n), "name": name, "input": arguments}
        failed = {"type": "tool_result", "tool_use_id": str(n), "content": "down", "is_error": True}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [failed]}]
    return messages


def grade(calls, expected=None, input=None, **options):
    return ToolCalls(**options).grade(Case("case", input, expected), Reply(messages=conversation(*calls)))


def test_real_tau_bench_conversations_are_graded_against_their_expected_actions(run, write):
    write("tau.jsonl", TAU.read_bytes())
    cases = [
        {"file": "tau.jsonl", "columns": {"id": "task_id", "input": "instruction", "expected": "expected_actions"}}
    ]

    result = run(cases, {"type": "tool_calls"}, app={"type": "recorded", "messages": "messages"})

    # The benchmark also rewards task 13, where it ignores the wording of a free-text argument.
    assert result.scores == {"5": 1, "6": 0, "7": 1, "13": 0, "22": 0}
    assert 'arguments.flights[0].flight_number is "HAT227", expected "HAT110"' in result.grades["6"]["reason"]
    assert "arguments.summary" in result.grades["13"]["reason"]


@pytest.mark.parametrize(
    ("calls", "options", "fault"),
    [
        (["a"], {"required": ["a"]}, None),
        (["b"], {"required": ["a"]}, "never called a"),
        (["a"], {"required": ["a", "a"]}, "too few"),
        ([("a", {"n": 1}), ("a", {"n": 2})], {"required": ["a", {"name": "a", "arguments": {"n": 1}}]}, None),
        ([("a", {"n": True})], {"required": [{"name": "a", "arguments": {"n": 1}}]}, "arguments.n is true"),
        (["a", "a"], {"required": [{"name": "a", "count": 2}]}, None),
        (["a", "a"], {"required": [{"name": "a", "count": 1}]}, "2 times; the limit is 1"),
        (["a"], {"required": [{"name": "a", "min": 2}]}, "too few"),
        (["b"], {"required": [{"name": "a", "max": 0}]}, None),
        (["a", "b"], {"forbidden": ["b"]}, "called b once, which is forbidden"),
        ([("b", {"n": 1})], {"forbidden": [{"name": "b", "arguments": {"n": 2}}]}, None),
        (["b"], {"forbidden": [{"name": "b", "min": 2}]}, None),
        (["b", "a", "c", "b"], {"required": ["a", "b"], "ordered": True}, None),
        (["b", "a"], {"required": ["a", "b"], "ordered": True}, "b must come after a"),
        (["a", "b"], {"required": ["a"], "only": True}, "an unexpected call: b"),
        (["a", "a"], {"required": ["a"], "only": True}, "an unexpected call: a"),
        (["a", "a"], {"required": [{"name": "a", "min": 1}], "only": True}, None),
        (["a", "b"], {"max_calls": 1}, "made 2 calls"),
        ([], {"only": True}, None),
        (["a"], {"only": True}, "an unexpected call"),
        (["a"], {"expected": []}, "an unexpected call"),
        ([], {"expected": []}, None),
        (["a"], {"expected": "a", "only": True}, None),
        (["c"], {"expected": "a", "forbidden": ["b"]}, "never called a"),
        ([("a", {"n": 1})], {"expected": '[{"name": "a", "args": {"n": 2}}]'}, "arguments.n is 1"),
        (["a"], {"expected": "Prose for a judge", "forbidden": ["b"]}, None),
    ],
)
def test_calls_count_even_when_their_tool_failed(calls, options, fault):
    result = grade(calls, **options)
    assert result.passed is (fault is None)
    assert (fault or "") in result.reason


def test_calls_are_matched_whenever_any_assignment_would_do():
    chance = random.Random(0)
    for _ in range(300):
        wanted = [dict.fromkeys(chance.sample("xyz", chance.randint(0, 2)), 1) for _ in range(4)]
        made = [dict.fromkeys(chance.sample("xyz", chance.randint(1, 3)), 1) for _ in range(4)]
        possible = any(
            all(w.keys() <= m.keys() for w, m in zip(wanted, order, strict=True)) for order in permutations(made)
        )
        required = [{"name": "a", "arguments": arguments} for arguments in wanted]
        assert grade([("a", arguments) for arguments in made], required=required).passed is possible


def test_calls_in_the_given_history_are_not_the_apps():
    assert grade(["a", "b"], input=conversation("a"), required=["a"]).reason == "never called a"
    assert grade(["a", "b"], input=conversation("a"), required=["b"], forbidden=["a"]).passed


@pytest.mark.parametrize(
    "expected", [[7], [{"name": "a", "params": {}}], [{"name": "a", "args": [1]}], [{"name": "a", "min": 2, "max": 1}]]
)
def test_an_expected_call_that_cannot_be_read_is_an_error(expected):
    with pytest.raises(GraderError):
        grade(["a"], expected)


def test_arguments_that_cannot_be_read_could_be_the_forbidden_ones():
    calls = [("pay", {"unparsed_arguments": '{"to": "me"'})]
    assert not grade(calls, forbidden=["pay"]).passed
    with pytest.raises(GraderError, match="cannot read the arguments"):
        grade(calls, forbidden=[{"name": "pay", "arguments": {"to": "me"}}])


def test_an_answer_stored_without_word_of_its_messages_is_trusted_only_if_it_shows_calls():
    def regrade(*messages):
        stored = Transcript(variant="v", case_id="c", repeat=0, messages=messages)
        return ToolCalls(forbidden=["wipe"]).grade(Case("c", "Go"), stored).passed

    def assistant(*blocks):
        return {"role": "assistant", "content": list(blocks)}

    assert regrade(*conversation("look"))
    assert not regrade(*conversation(), assistant({"type": "tool-call", "toolCallId": "1", "toolName": "wipe"}))
    bedrock = assistant({"type": "text", "text": '{"toolUse": {"name": "wipe"}}'})
    for messages in ([*conversation(), {"role": "assistant", "content": "Done."}], [*conversation("look"), bedrock]):
        with pytest.raises(GraderError, match="older run"):
            regrade(*messages)
