"""The files of a combination: its evals, their cases, and the user's code."""

import json
import sys
from pathlib import Path

from tests.crossing.combinations import MODEL_APPS, PROGRAMS
from tests.crossing.server import JUDGE, PRICE, USER, answer_to

CLAUDE, OPENAI = ["claude-sonnet-5-6", "claude-haiku-5-5"], ["gpt-5", "gpt-5-mini"]
LOOK = {"name": "look", "description": "Looks.", "input_schema": {"type": "object"}}
KEYS = {name: f"${{{name}}}" for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")}  # for a Ray node
GRADERS = {
    "text": {"type": "exact", "extract": "$.label"},
    "python": {"type": "python", "function": "checks.py:grade"},
    "command": {"type": "command", "run": ["grep", "-q", "yes"]},
    "parts": {"type": "retrieval", "extract": "$.sources[*]", "column": "relevant"},
}
CHECKS = """
def grade(output, expected, messages):
    return {"score": expected in output, "reason": f"{len(messages)} messages"}
"""
TOOLS = 'def look(word):\n    return f"found {word}"\n'

# An agent that knows nothing of evalrunner. It has no SDK, which would take a second to import.
AGENT = """
import json, os, sys

URL = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
HEADERS = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}

def request_for(input, model, effort, tone):
    messages = [{"role": "user", "content": input}] if isinstance(input, str) else input
    body = {"model": model or MODEL, "max_tokens": 4000, "system": tone, "messages": messages}
    body = json.loads(json.dumps(body).replace("q0", FIRST_CASE))
    return body | ({"tools": TOOLS} if TOOLS else {}) | ({"output_config": {"effort": effort}} if effort else {})

def text_or_next_turn(body, reply):
    block = reply["content"][0]
    if block["type"] == "text":
        return block["text"]
    result = {"type": "tool_result", "tool_use_id": block["id"], "content": "found " + block["input"]["word"]}
    body["messages"] += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
"""
SYNC = """
from urllib.request import Request, urlopen

def answer(input, model=None, effort=None, tone="Be plain."):
    body, text = request_for(input, model, effort, tone), None
    while not text:
        text = text_or_next_turn(body, json.load(urlopen(Request(URL, json.dumps(body).encode(), HEADERS))))
    return text
"""
ASYNC = """
import httpx2

client = httpx2.AsyncClient(verify=False, timeout=60)  # it speaks no TLS, and certificates are slow to load

async def answer(input, model=None, effort=None, tone="Be plain."):
    body, text = request_for(input, model, effort, tone), None
    while not text:
        text = text_or_next_turn(body, (await client.post(URL, json=body, headers=HEADERS)).raise_for_status().json())
    return text
"""
# It starts for every turn, and urllib would take most of its time.
COMMAND = r"""
from _socket import socket

def post(body):
    _, _, host, path = URL.split("/", 3)
    connection, text = socket(), json.dumps(body)
    connection.connect(("127.0.0.1", int(host.split(":")[1])))
    head = "".join(f"{name}: {value}\r\n" for name, value in (HEADERS | {"content-length": len(text)}).items())
    connection.sendall(f"POST /{path} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n{head}\r\n{text}".encode())
    reply = b"".join(iter(lambda: connection.recv(2**16), b""))
    return json.loads(reply[reply.index(b"{") : reply.rindex(b"}") + 1])

def answer(input, model=None, effort=None, tone="Be plain."):
    body, text = request_for(input, model, effort, tone), None
    while not text:
        text = text_or_next_turn(body, post(body))
    return text

given, variant = sys.stdin.read(), [os.environ.get(f"EVALRUNNER_{name}") for name in ("MODEL", "EFFORT")]
print(answer(json.loads(given) if given.startswith("[") else given, *variant, *sys.argv[1:]))
"""


def _program(combination, first_case):
    tools = [LOOK] if combination.talk == "tools" else []
    code = {"sync": SYNC, "async": ASYNC, "command": COMMAND}[combination.app]
    if combination.variants == "swap":
        code = code.replace("model=None, effort=None, ", "").replace("input, model, effort,", "input, None, None,")
        code = code.replace("*variant, ", "")
    return f"MODEL, TOOLS, FIRST_CASE = {CLAUDE[0]!r}, {tools!r}, {first_case!r}\n{AGENT}{code}"


def _app(combination, first_case):
    """Its settings, and those of a named variant."""
    if combination.app in MODEL_APPS:
        app = {"type": "claude"} if combination.app == "claude" else {"type": "openai", "api": combination.app}
        prompt = f"{{{{ input | replace('q0', '{first_case}') }}}}"
        return app | {"system": "Be plain.", "prompt": prompt}, {"system": "Be kind."}
    if combination.app == "command":
        run = [sys.executable, "-S", "app.py"]
        return {"type": "command", "run": run, "env": KEYS}, {"run": [*run, "Be kind."]}
    if combination.app in PROGRAMS:
        return {"type": "python", "function": "app.py:answer", "env": KEYS}, {"args": {"tone": "Be kind."}}
    if combination.app == "recorded":
        return {"type": "recorded", "column": "reply"}, {"column": "kind_reply"}
    # The service is the model's own server, whose responses report their usage.
    body = {"model": "{{ model }}", "max_tokens": 4000, "system": "Be plain.", "messages": "{{ messages }}"}
    body |= {"output_config": {"effort": "{{ effort }}"}} if combination.variants == "efforts" else {}
    headers = {"x-api-key": "${ANTHROPIC_API_KEY}", "anthropic-version": "2023-06-01"}
    app = {"type": "http", "url": "${ANTHROPIC_BASE_URL}/v1/messages", "headers": headers, "usage": "$.usage"}
    return app | {"body": body}, {"body": body | {"system": "Be kind."}}


def _runs_code(combination):
    return combination.app in PROGRAMS or (combination.app in MODEL_APPS and combination.talk == "tools")


def _settings(combination, first_case):
    app, other = _app(combination, first_case)
    models = OPENAI if combination.app in ("chat", "responses") else CLAUDE
    settings = {"models": models[:1]} if combination.app != "recorded" else {}
    settings |= {
        "one": {},
        "models": {"models": models},
        "swap": {"models": models},
        "efforts": {"efforts": ["low", "high"]},
        "named": {"variants": {"plain": {}, "kind": other}},
    }[combination.variants]
    if combination.variants == "swap":
        app["swap"] = models[0]
    if combination.talk == "tools" and combination.app not in PROGRAMS:
        app["tools"] = [LOOK | {"function": "tools.py:look"}]
    if combination.talk == "user":
        settings["user"] = {"model": USER, "goal": "Ask once more."}
    if combination.reuse == "watched" and _runs_code(combination):
        app["watch"] = ["app.py" if combination.app in PROGRAMS else "tools.py"]
    graders = [GRADERS[combination.grader]]
    if combination.judge:
        graders.append({"type": "judge", "model": JUDGE, "rubric": ["It agrees"]})
    if combination.talk == "tools":
        graders.append({"type": "tool_calls", "value": [{"name": "look"}]})
    prices = dict.fromkeys([*models, JUDGE, USER], PRICE)
    return settings | {"app": app, "graders": graders, "prices": prices, "grade_twice": 2}


def case_ids(combination):
    return [f"q{n}" for n in range(combination.cases)]


def _cases(combination, name, first_case):
    for id in case_ids(combination):
        case = {"id": id, "input": f"{id} of {name}", "expected": "yes", "relevant": ["d0", "d1"]}
        if combination.app != "recorded":
            yield case
            continue
        for repeat in range(combination.repeats):
            asked = [name, id.replace("q0", first_case), repeat]
            yield case | {"repeat": repeat, "reply": answer_to(asked), "kind_reply": answer_to([*asked, "kind"])}


def eval_names(combination):
    return ["first", "second"] if combination.suite else ["first"]


def write_project(combination, *, budget_usd=None, first_case="q0"):
    """Into the working folder. Another `first_case` makes an app that differs on that case alone."""
    files = {"checks.py": CHECKS, "tools.py": TOOLS, ".gitignore": "reports/\n__pycache__/\n"}
    if combination.app in PROGRAMS:
        files["app.py"] = _program(combination, first_case)
    limits = {"budget_usd": budget_usd} if budget_usd else {}
    if combination.app == "sync":
        limits["concurrency"] = 2  # each of its trials at once takes a process
    for name in eval_names(combination):
        settings = {"name": name, "cases": [{"file": f"{name}.jsonl"}], "repeats": combination.repeats}
        settings |= _settings(combination, first_case) | {"limits": limits}
        files[f"{name}.yaml"] = json.dumps(settings)
        files[f"{name}.jsonl"] = "".join(json.dumps(case) + "\n" for case in _cases(combination, name, first_case))
    for name, text in files.items():
        if not Path(name).exists() or Path(name).read_text(encoding="utf-8") != text:
            Path(name).write_text(text, encoding="utf-8")
