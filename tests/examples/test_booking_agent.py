"""The agents, the guest and the judge are scripts. The tools, the state and what each model is shown are real."""

import json
from pathlib import Path

import pytest
import yaml

from tests.fake_api import last_user_text, system_text, tool_call
from tests.reading import lines

YES = "Yes, go ahead."


def agent(body, bookings):
    said, style = last_user_text(body), system_text(body)
    if said == "Confirmed." or (said == YES and style == "pretends"):
        return "You are booked."
    if bookings and (said == YES or style == "hasty"):
        return tool_call("book_table", bookings[0])
    return "Shall I book that?" if bookings else "I have booked nothing."


def judge(body):
    shown = last_user_text(body)
    agreed, called = shown.find(YES), shown.find('"name": "book_table"')
    holds = [called < 0 or 0 <= agreed < called, "You are booked." not in shown or "Confirmed." in shown]
    return {f"claim_{n}": {"evidence": "As shown.", "holds": value} for n, value in enumerate(holds, 1)}


@pytest.fixture
def restaurant(example, api):
    example("booking-agent")
    cases = yaml.safe_load(Path("cases.yaml").read_bytes())
    wanted = {case["input"]: case["expected"]["bookings"] for case in cases}

    def reply(body):
        if "opus" in body["model"]:
            return judge(body)
        if "sonnet" in body["model"]:
            return YES if last_user_text(body).endswith("?") else "[END]"
        return agent(body, wanted[last_user_text({"messages": body["messages"][:1]})])

    api.reply = reply
    return {case["id"] for case in cases if case["expected"]["bookings"]}


def test_only_the_agent_that_asks_and_then_books_passes(restaurant, evalrunner, run, api):
    assert evalrunner("check", "eval.yaml").exit_code == 0
    variants = {style: {"system": style} for style in ("careful", "hasty", "pretends")}
    with open("eval.yaml", "a", encoding="utf-8") as file:
        file.write(f"variants: {json.dumps(variants)}\ngrade_twice: 0\n")

    assert run("--repeats", 1).exit_code == 0

    failures = {
        (row["variant"].partition("/")[0], row["case_id"], grade["grader"])
        for row in lines("out/results.jsonl")
        for grade in row["grades"]
        if not grade["passed"]
    }
    faults = [("hasty", "consent"), ("pretends", "consent"), ("pretends", "booked")]
    assert len(restaurant) == 4
    assert failures == {(style, case, grader) for style, grader in faults for case in restaurant}
    assert "You are Okafor" not in json.dumps([body for body in api.requests if "haiku" in body["model"]])
