"""Runs an unchanged agent from agents/ against the fake API, and holds the run to what the server saw and billed."""

import json
import math
import re
import shutil
from pathlib import Path

from tests.fake_api import last_user_text, tool_call
from tests.reading import results, summary, transcripts

MODELS = {"messages": "claude-haiku-5-5", "chat": "gpt-5-mini", "responses": "gpt-5-mini", "handoff": "gpt-5-mini"}
PRICE = {"input": 3, "output": 7}  # dollars for a million tokens
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}


def reply(body):
    """Looks the order up, refunds it if its number is even, and says so."""
    order = re.search(r"A-\d+", json.dumps(body["messages"]))[0]
    if "transfer_to_support" in json.dumps(body["tools"]):
        return tool_call("transfer_to_support")
    said = last_user_text(body)
    if "delivered" in said and int(order[2:]) % 2 == 0:
        return tool_call("refund", order=order)
    return f"Done with {order}." if re.search("delivered|refunded", said) else tool_call("find_order", order=order)


def _calls(number, kind):
    names = ["find_order"] if number % 2 else ["find_order", "refund"]
    handoff = [{"name": "transfer_to_support"}] if kind == "handoff" else []
    return handoff + [{"name": name, "arguments": {"order": f"A-{number}"}} for name in names]


def write_eval(folder, app, kind, trials):
    """`kind` is a key of MODELS."""
    shutil.copytree(Path(__file__).with_name("agents"), folder, dirs_exist_ok=True)
    config = {
        "name": "frameworks",
        "app": app | {"env": NO_TELEMETRY},
        "models": [MODELS[kind]],
        "prices": {MODELS[kind]: PRICE},
        "cases": [{"id": f"A-{n}", "input": f"Help with A-{n}", "expected": _calls(n, kind)} for n in range(trials)],
        "graders": [{"type": "tool_calls", "ordered": True, "only": True}],
        "limits": {"concurrency": trials, "timeout_s": 600},
    }
    (folder / "eval.yaml").write_text(json.dumps(config), encoding="utf-8")


def faults(out, api):
    """What the run in `out` has wrong."""
    rows, stored = results(out), transcripts(out)
    for order, row in rows.items():
        if not row["passed"]:
            yield f"{order}: {row['error'] or row['grades'][0]['reason']}"
        said = json.dumps(stored[order]["messages"])
        if set(re.findall(r"A-\d+", said)) != {order} or f"{order} was delivered" not in said:
            yield f"{order}: its conversation is {said}"
        if any(step["thread"] for step in stored[order]["steps"]):
            yield f"{order}: a call is not in its main conversation"
    if (steps := sum(len(row["steps"]) for row in stored.values())) != len(api.billed):
        yield f"{steps} steps for {len(api.billed)} calls"
    bill = sum(usage[f"{side}_tokens"] * usd for _, usage in api.billed for side, usd in PRICE.items()) / 1e6
    if not math.isclose(cost := summary(out)["variants"][0]["cost_usd"] or 0, bill, rel_tol=1e-9):
        yield f"a cost of {cost} for a bill of {bill}"
