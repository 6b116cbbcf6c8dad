"""Apps that call models themselves, and know nothing of evalrunner."""

import json
import sys
from pathlib import Path

from evalrunner.llm.pricing import tariff_at
from evalrunner.records import Usage

HAIKU = "claude-haiku-5-5"
PYTHON = {"type": "python", "function": "app.py:answer"}
COMMAND = {"type": "command", "run": [sys.executable, "-S", "app.py"]}

# With no SDK, which would take a second to import.
PLAIN = f"""
import asyncio, json, os, httpx2

client = httpx2.AsyncClient(verify=True, timeout=60)

async def ask(text, **more):
    body = {{"model": "{HAIKU}", "max_tokens": 128000, "messages": [{{"role": "user", "content": text}}]}} | more
    headers = {{"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}}
    reply = await client.post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json=body, headers=headers)
    return reply.json()["content"][0]["text"] if reply.is_success else f"sorry: {{reply.status_code}}"
"""
ASKS_ONCE = PLAIN + "async def answer(text): return await ask(text)"

SCRIPT = f"""
import json, os, sys, urllib.request
body = {{"model": "{HAIKU}", "max_tokens": 100, "messages": [{{"role": "user", "content": sys.stdin.read()}}]}}
headers = {{"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
print(json.load(reply)["content"][0]["text"])
"""


def lines(name, folder="out"):
    return [json.loads(line) for line in Path(folder, f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def results(folder="out"):
    return list({(row["variant"], row["case_id"], row["repeat"]): row for row in lines("results", folder)}.values())


def spent(folder="out"):
    return sum(call["cost_usd"] or 0 for call in lines("calls", folder))


def bill(api):
    """What the server has charged, at list prices."""
    counts = [(model, {name: usage.get(name, 0) for name in Usage.__slots__}) for model, usage in api.billed]
    return sum(tariff_at({}, None, model).bill(Usage(**usage), {}, batch=False)[0] for model, usage in counts)


def cases(count, expected="ok"):
    return {f"q{n}.": expected for n in range(count)}
