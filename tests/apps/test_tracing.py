"""From a trial's model calls to its conversation and steps."""

import pytest

from evalrunner.analysis.spending import MOST_ROWS, shares_of, where_it_goes
from evalrunner.apps.tracing import rebuild
from evalrunner.cases import message_text, tool_calls, unreadable_part
from evalrunner.graders.tool_calls import ToolCalls
from evalrunner.llm.calls import TracedCall, TracedTurn
from evalrunner.records import Case, Reply, Step, Trial
from evalrunner.report.transcript import timeline
from evalrunner.store import SECRETS, encode

QUESTION = "Where is my order?"


def user(content):
    return {"role": "user", "content": content}


def said(text):
    return {"role": "assistant", "content": [{"type": "text", "text": text}]}


def uses(*names, id=None):
    blocks = [{"type": "tool_use", "id": id or name, "name": name, "input": {}} for name in names]
    return {"role": "assistant", "content": blocks}


def gave(*ids, text=None):
    return user([{"type": "tool_result", "tool_use_id": id, "content": text or f"from {id}"} for id in ids])


def call(*messages, system="You help.", **more):
    """The last message is the reply. None stands for a failure."""
    *sent, reply = messages
    step = Step(error=None if reply else "overloaded")
    return TracedCall(step, system, sent, content=reply["content"] if reply else (), **more)


def loop(*messages, **more):
    """A call for each reply, with all the messages before it."""
    return [call(*messages[: n + 1], **more) for n, message in enumerate(messages) if message["role"] == "assistant"]


def traced(calls, output="Done.", conversation=None, **more):
    return rebuild([TracedTurn(calls, conversation or [ASKED], output, **more)])


def names(messages):
    assert unreadable_part(messages) is None
    return [block["name"] for block in tool_calls(messages)]


def threads(steps):
    return [step.thread for step in steps]


ASKED, SYSTEM, DONE = user(QUESTION), {"role": "system", "content": "You help."}, said("Done.")
WHOLE = [ASKED, uses("find", "track"), gave("find", "track"), uses("refund"), gave("refund"), DONE]
FIRST, SECOND, LAST = loop(*WHOLE)
REWRITTEN = [ASKED, uses("find", "track", id="x"), gave("find", "track")]


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param([FIRST, SECOND, LAST], id="whole histories"),
        pytest.param([FIRST, SECOND, call(ASKED, *WHOLE[3:])], id="trimmed"),
        pytest.param(
            [FIRST, call(ASKED, *WHOLE[2:4]), call(ASKED, gave("find", "track", "refund"), DONE)], id="item references"
        ),
        pytest.param([FIRST, call(*REWRITTEN, WHOLE[3]), call(*REWRITTEN, *WHOLE[3:])], id="new ids"),
        pytest.param([FIRST, call(*WHOLE[:3], None), SECOND, LAST], id="a failure"),
        pytest.param([FIRST, call(ASKED, uses("find", "track", id="dropped")), SECOND, LAST], id="a dropped reply"),
        pytest.param(
            [call(*WHOLE[:2], id="a"), call(*WHOLE[2:4], id="b", previous_id="a"), call(*WHOLE[4:], previous_id="b")],
            id="previous_response_id",
        ),
    ],
)
def test_however_the_history_is_sent_the_conversation_is_the_same(calls):
    steps, messages = traced(calls)

    assert messages == [SYSTEM, *WHOLE]
    assert len(steps) == len(calls)


@pytest.mark.parametrize("output", ["Done.", "**Done.** Anything else?", {"status": 7}, None])
@pytest.mark.parametrize(
    "side",
    [
        call(user(f"Is this safe? {QUESTION}"), said("Yes, it is safe, as far as I can tell."), system="You guard."),
        call(*WHOLE, user("Write a title."), said("A customer asks for an order")),
    ],
)
def test_a_side_call_never_displaces_the_main_conversation(side, output):
    steps, messages = traced([FIRST, SECOND, LAST, side], output)

    assert messages[:7] == [SYSTEM, *WHOLE]
    assert threads(steps) == [0, 0, 0, 1]
    assert steps[3].messages[-1]["content"] == side.content[0]["text"]


def test_sub_agents_that_do_the_very_same_each_have_their_call():
    start, end = loop(user("pay"), uses("pay", id="0"), gave("0"), said("Paid."), system="You pay.")
    assert names(traced([start, start, end, end, call(ASKED, DONE)])[1]) == ["pay", "pay"]


def test_parallel_sub_agents_are_told_apart_and_their_calls_count_once_even_with_equal_ids():
    one, two = (
        loop(user(task), uses("search", id="0"), gave("0", text=task), said("Found."), system="You search.")
        for task in ("north", "south")
    )

    steps, messages = traced([FIRST, one[0], two[0], one[1], two[1], SECOND, LAST])

    assert names(messages) == ["find", "track", "search", "search", "refund"]
    assert [m["content"][0]["content"] for m in (messages[5], messages[7])] == ["north", "south"]
    assert threads(steps) == [0, 1, 2, 1, 2, 0, 0]
    assert [step.agent for step in steps[:2]] == ["You help.", "You search."]


@pytest.mark.parametrize("kept", [[uses("transfer"), gave("transfer")], []])
def test_a_hand_off_keeps_the_calls_of_both_agents_in_order(kept):
    after = [ASKED, *kept, uses("refund"), gave("refund"), DONE]

    steps, messages = traced([call(ASKED, uses("transfer"), system="You sort."), *loop(*after)[-2:]])

    assert names(messages) == ["transfer", "refund"]
    assert [step.agent for step in steps] == ["You sort.", "You help.", "You help."]


def test_examples_in_a_prompt_are_not_calls_that_the_app_made():
    examples = [user("Cancel it."), uses("cancel"), gave("cancel"), DONE]

    _, messages = traced([call(*examples, ASKED, DONE)])

    assert messages == [SYSTEM, ASKED, DONE]


def test_a_call_in_the_cases_history_is_not_the_apps_but_the_same_call_again_is():
    history = [user("Hello."), uses("find", id="old"), gave("old"), said("Hi."), ASKED]
    again = loop(user("Context: Hello."), *history[1:], uses("find"), gave("find"), DONE)[-2:]

    _, messages = traced(again, conversation=history)

    grader = ToolCalls(required=[{"name": "find", "count": 1}])
    assert grader.grade(Case("a", history), Reply(messages=messages)).passed


@pytest.mark.parametrize("history", [[ASKED, DONE], [ASKED, said("Edited.")], WHOLE, []])
def test_each_turn_adds_only_its_own_part(history):
    turn = [user("Cancel it."), uses("cancel"), gave("cancel"), said("Cancelled.")]
    first = TracedTurn([FIRST, SECOND, LAST], [ASKED], "Done.")
    second = TracedTurn(loop(*history, *turn)[-2:], [ASKED, DONE, turn[0]], "Cancelled.")

    steps, messages = rebuild([first, second])

    assert messages == [SYSTEM, *WHOLE, *turn]
    assert threads(steps) == [0] * 5


def test_a_pipelines_stages_have_the_same_names_in_every_trial():
    stages = [
        call(user(f"Classify this: {QUESTION}"), said("shipping"), system=""),
        call(user("shipping"), said("Draft."), system=f"Answer {QUESTION} briefly."),
        call(user("Polish\nDraft."), DONE, system=""),
    ]

    steps, messages = traced(stages)

    assert [step.agent for step in steps] == ["Classify this", "Answer", "Polish"]
    assert list(map(message_text, messages)) == [QUESTION, "Polish\nDraft.", "Done."]


def test_what_was_not_seen_gives_no_conversation():
    assert traced([]) == ([], None)
    assert traced([TracedCall(Step(agent="embeddings"))])[1] is None
    assert traced([call(ASKED, None)])[1] is None
    assert traced([FIRST, SECOND, LAST], is_complete=False)[1] is None


@pytest.mark.parametrize("form", ["messages", "one prompt"])
def test_storage_grows_linearly_with_a_conversation(form):
    def size(rounds):
        pairs = [(uses(f"tool{n}"), gave(f"tool{n}", text=f"{n}" * 500)) for n in range(10, 10 + rounds)]
        if form == "messages":
            calls = loop(ASKED, *(message for pair in pairs for message in pair), DONE)
        else:
            calls = [call(user(QUESTION + str(pairs[:n])), said(f"Step {n}")) for n in range(rounds)]
        return len(encode(traced(calls)))

    assert size(40) < 2.2 * size(20)


def test_calls_that_overlap_share_their_time_and_the_rest_is_outside():
    steps = [
        Step("big", cost_usd=0.5, start_s=0, duration_s=2, agent="plan"),
        Step("small", cost_usd=0.25, start_s=3, duration_s=4, agent="search"),
        Step("big", cost_usd=0.25, start_s=3, duration_s=2, agent="search"),
        Step("big", start_s=8, duration_s=0, agent="plan", error="overloaded"),
    ]
    trial = Trial("v", "a", 0, "errored", latency_s=10, shares=shares_of(steps))

    spent = where_it_goes([trial, trial, Trial("v", "b", 0, "errored", latency_s=99)], is_model=False)

    assert [tuple(row.values()) for row in spent["by_model"]] == [("big", 6, 1.5, 6), ("small", 2, 0.5, 6)]
    assert [tuple(row.values()) for row in spent["by_agent"]] == [("search", 4, 1, 8), ("plan", 4, 1, 4)]
    assert (spent["trials"], spent["outside_s"]) == (2, 8)


def test_a_summary_keeps_few_rows_and_loses_no_cost():
    shares = shares_of([Step("m", cost_usd=1, agent=f"agent {n}") for n in range(100)])

    rows = where_it_goes([Trial("v", "a", 0, "errored", shares=shares)], is_model=False)["by_agent"]

    assert (len(rows), rows[-1]["name"], sum(row["cost_usd"] for row in rows)) == (MOST_ROWS + 1, None, 100)


def test_no_part_of_a_secret_is_left_in_a_name_or_in_a_shortened_prompt():
    SECRETS.add_by_name({"SHOP_TOKEN": (secret := "q7Zk" + "x9Rt" * 20)})
    prompts = ["." * 600 + secret, "." * 600 + secret[:2], "." * 600 + secret]

    steps, _ = traced([*(call(user(prompt), said("ok"), system=f"Token={secret}") for prompt in prompts), FIRST], None)

    assert b"x9Rt" not in encode(steps[1:3])


def test_the_timeline_places_and_marks_each_call_and_keeps_text_as_text():
    steps = [
        Step("big", start_s=1, duration_s=1, agent="<i>Plan</i>", replayed=True, edits=["model: <a> -> big"]),
        Step("small", start_s=2, duration_s=2, thread=1, tools=["<u>"], error="<s>"),
    ]

    title, body = timeline(steps, 5, lambda said: "")

    assert title == "Steps (2 model calls in 5.0 s)"
    for part in (
        "margin-left:20.0%;width:20.0%",
        "margin-left:40.0%;width:40.0%",
        "replayed",
        "swapped",
        "Sub-agent 1",
    ):
        assert part in body
    assert not any(tag in body for tag in ("<i>Plan", "<a>", "<u>", "<s>"))
