SKILL = "release-notes"


def fires_when_it_should(messages, expected):
    blocks = [block for message in messages if isinstance(message["content"], list) for block in message["content"]]
    calls = [block["input"] for block in blocks if block["type"] == "tool_use" and block["name"] == "Skill"]
    fired = any(call.get("skill") in (SKILL, f"/{SKILL}") for call in calls)
    return {"score": fired == (expected == "fire"), "reason": f"{SKILL} was {'loaded' if fired else 'not loaded'}"}
