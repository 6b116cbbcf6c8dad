"""Follows the guide to an agent on a framework, with the real pydantic-ai and a scripted model."""

import re

import pytest

from tests.docs.following import follow
from tests.docs.pages import ROOT
from tests.fake_api import tool_call
from tests.relay.apps import bill, spent


def shop_assistant(body):
    """Haiku refunds without checking."""
    question = str(body["messages"][0]["content"])
    if not (order := re.search(r"A-\d+", question)):
        return "You are welcome."
    tools, answer = ["find_order"], "It was sent on Monday."
    if "refund" in question:
        tools, answer = ["refund"] if "haiku" in body["model"] else ["find_order", "refund"], "It is refunded."
    left = tools[len(body["messages"]) // 2 :]
    return tool_call(left[0], order=order[0]) if left else answer


def test_the_guide_runs_as_shown_and_its_cost_is_the_servers_bill(api):
    api.reply = shop_assistant

    follow(ROOT / "docs/guides/agent.md")

    assert spent("reports/sweep") + spent("reports/small") == pytest.approx(bill(api))
    assert spent("reports/small") == pytest.approx(spent("reports/sweep"))
