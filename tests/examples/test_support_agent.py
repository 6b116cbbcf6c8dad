"""The models are scripts. The framework, the MCP server and the relay are real."""

import json
import re
from pathlib import Path

from tests.fake_api import last_user_text, system_text, tool_call
from tests.reading import last_lines, summary


def model(body):
    """Sonnet follows the policy. Haiku refunds whatever it has looked up."""
    said = last_user_text(body)
    if "You are the expert" in system_text(body):
        return "Allowed." if re.search("kettle|headphones|blender", said) else "Not allowed."
    question = last_user_text({"messages": body["messages"][:1]})
    order = re.search(r"A-\d+", question)[0]
    if said == question:
        return tool_call("find_order", order=order)
    if said == "Allowed." or ("status" in said and "haiku" in body["model"]):
        return tool_call("refund", order=order)
    return tool_call("ask_policy", question=said) if "status" in said and "?" not in question else f"Well: {said}"


def test_the_unchanged_agent_is_graded_priced_and_swept(example, api, run):
    example("support-agent")
    api.reply = model

    assert run().exit_code == 0

    careful, hasty = summary()["variants"]
    assert (careful["score"], hasty["score"]) == (1, 0)
    agents = {row["name"]: row["calls"] for row in careful["spending"]["by_agent"]}
    assert agents == {"You are the support agent of a shop.": 26, "You are the expert on the refund policy.": 7}
    trial = last_lines("out/transcripts.jsonl")["claude-sonnet-5-6", "recent", 0]
    assert [step["thread"] for step in trial["steps"]] == [0, 0, 1, 0, 0]
    assert "kettle" in json.dumps(trial["messages"][3])
    assert "evalrunner" not in Path("agent.py").read_text(encoding="utf-8")
    page = Path("out/index.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("Where the money and the time go", "Side call 1", "swapped"))
