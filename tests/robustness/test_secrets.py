import json
import re
import sys
from pathlib import Path

import pytest

from evalrunner.store import open_run
from tests.fake_api import KEY, http_error

# Every value has this in its middle, so that no escaped form of one can go unnoticed.
CANARY = "c4n4ry"
CASE_FILE = "__import__('os').environ['EVALRUNNER_CASE']"
LEAKY = """
import json, os
from urllib.parse import quote

def answer(input):
    value = os.environ[input]
    if input == "RAISED":
        raise ValueError([value])
    if input == "DATABASE_URL":
        return f"wrong password {value.split(':')[2].split('@')[0]}"
    return {value: [value.split()[-1], json.dumps(value), quote(value, safe=""), value.strip()]}

def grade(output):
    return {"score": "c4n" + "4ry" in json.dumps(output), "reason": f"saw {output}", "detail": {"output": output}}
"""


def test_a_secret_reaches_no_file_or_message_however_it_comes_in(
    monkeypatch, write, write_eval, evalrunner, stored_text
):
    outside = {
        "SERVICE_TOKEN": f'a"/+{CANARY}0123456789abcdef\\é=\n',
        "DB_PASS": f"two-{CANARY}-2",
        "DATABASE_URL": f"postgres://app:three-{CANARY}@db/app",
        "NAMED": f"four-{CANARY}-4",
    }
    for name, value in outside.items():
        monkeypatch.setenv(name, value)
    write("app.py", LEAKY)
    write(".env", f"FROM_FILE=five-{CANARY}-5\nRAISED='six\\\\{CANARY}-6'\n")
    env = {"LITERAL": f"Bearer seven-{CANARY}", "EXPANDED": "${NAMED}"}
    app = {"type": "python", "function": "app.py:answer", "env": env, "env_file": ".env"}
    names = [*outside, *env, "FROM_FILE", "RAISED"]
    write_eval(dict.fromkeys(names, "x"), app=app, graders=[{"type": "python", "function": "app.py:grade"}])

    commands = "run eval.yaml --out out/a", "regrade out/a --out out/b --json", "compare out/a out/b --out out/c"
    said = "".join(evalrunner(*words.split()).output for words in (*commands, "review out/a", "check eval.yaml"))

    assert CANARY not in said + stored_text()
    for folder in "out/a", "out/b":  # a grader that looks for a leak still finds it
        passed = {key[1] for key, trial in open_run(Path(folder)).trials.items() if trial.passed}
        assert passed == set(names) - {"RAISED"}


def test_credentials_that_the_config_spells_out_are_not_stored(api, write_eval, run, stored_text):
    url = api.url.replace("//", f"//me:one-{CANARY}@") + f"/missing?api_key=two-{CANARY}&format=plain-json"
    headers = {"X-Api-Key": f"three-{CANARY}", "Cookie": f"id=four-{CANARY}", "Accept": "application/json"}
    write_eval({"a": "a"}, app={"type": "http", "url": url, "headers": headers}, limits={"retries": 0})

    result = run()

    assert result.exit_code == 3
    assert CANARY not in result.output + stored_text()
    assert "format=plain-json" in stored_text()
    assert "application/json" in stored_text()


OWN_KEYS = """
import os, sys
from dotenv import load_dotenv

load_dotenv()
load_dotenv("config/production.env")

def answer(input):
    value = open("key.txt").read() if input == "FILE" else os.environ[input].split("/")[-1].split("=")[-1]
    print("sending", value, file=sys.stderr)
    raise RuntimeError(f"refused: {value}")
"""


def test_a_key_that_the_app_inherits_or_loads_by_itself_is_hidden(monkeypatch, write, write_eval, run, stored_text):
    inherited = {
        "GITHUB_PAT": f"one{CANARY}one",
        "NEO4J_AUTH": f"neo4j/two{CANARY}two",
        "SLACK_WEBHOOK_URL": f"http://127.0.0.1:0/hook/three{CANARY}three",
        "STORAGE": f"AccountName=x;AccountKey=four{CANARY}four",
    }
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    write("shop/app.py", OWN_KEYS)
    write(".env", f"CRM_KEY=five{CANARY}five\nnot a line that dotenv reads")
    write("config/production.env", f"ERP_TOKEN=six{CANARY}six")
    write("key.txt", f"sk-proj-seven{CANARY}seven0123")
    names = [*inherited, "CRM_KEY", "ERP_TOKEN", "FILE"]
    write_eval(dict.fromkeys(names, "x"), app={"type": "python", "function": "shop/app.py:answer"})

    said = run().output + stored_text()

    assert "refused: [hidden CRM_KEY]" in said
    assert re.findall(rf"\w+{CANARY}", said) == []


FINDS_KEYS = """
def answer(input):
    open("calls", "a").write(".")
    return input.split()[-1] if "found" in input else "sk-proj-" + "c4n" + "4ry0123456789abcdef"
"""


def test_an_eval_of_finding_keys_runs_resumes_regrades_and_compares(write, write_eval, evalrunner, stored_text):
    write("app.py", FINDS_KEYS)
    keys = [f"ghp_{CANARY}{n}" + "aB3" * 10 for n in range(3)]
    cases = [
        {"input": f"found {key}", "expected": expected}
        for key, expected in zip(keys, [*keys[:2], keys[0]], strict=True)
    ]
    graders = [
        {"type": "exact"},
        {"type": "command", "run": [sys.executable, "-c", f"exit('ghp_' not in open({CASE_FILE}).read())"]},
    ]
    write_eval(cases, app={"type": "python", "function": "app.py:answer", "watch": ["app.py"]}, graders=graders)

    for words in ("run eval.yaml --out out/a",) * 2 + (
        "regrade out/a --out out/b",
        "run eval.yaml --reuse out/b --out out/c",
    ):
        summary = json.loads(evalrunner(*words.split(), "--json").stdout)
        assert summary["variants"][0]["trials"] | {"graded": 3, "passed": 2} == summary["variants"][0]["trials"]

    assert evalrunner("compare", "out/a", "out/b", "--out", "out/d").exit_code == 0
    assert CANARY not in stored_text()


def test_an_answer_whose_key_is_lost_is_asked_for_again_and_never_regraded(write, write_eval, evalrunner):
    write("app.py", FINDS_KEYS)
    app = {"type": "python", "function": "app.py:answer", "watch": ["app.py"]}
    write_eval({"make one": "sk-proj-"}, app=app, graders=[{"type": "contains"}])

    def trials(words):
        return json.loads(evalrunner(*words.split(), "--json").stdout)["variants"][0]["trials"]

    assert trials("run eval.yaml --out out/a")["passed"] == 1
    assert trials("regrade out/a --out out/b")["graded"] == 0
    assert trials("run eval.yaml --reuse out/a --out out/c")["passed"] == 1
    assert Path("calls").read_text("utf-8") == ".."


def test_a_key_that_the_server_echoes_is_hidden(api, write_eval, run, stored_text):
    api.script({"a": f"your key is {KEY}", "b": http_error(400, f"bad key {KEY}")})
    write_eval({"a": "a", "b": "b"})

    assert KEY not in run().output + stored_text()
    assert "your key is [hidden ANTHROPIC_API_KEY]" in stored_text()


@pytest.mark.parametrize(
    ("name", "value", "is_in_the_eval"),
    [
        ("STAGE", "production", False),
        ("ROLE", "assistant", False),
        ("TABLE", "messages", False),
        ("REGION", "eu-central-1", True),
        ("DB_PASSWORD", "password", True),
    ],
)
def test_ordinary_text_is_not_garbled(name, value, is_in_the_eval, write, write_eval, run, evalrunner, stored_text):
    write("app.py", f"def answer(input): return 'about {value}'")
    app = {"type": "python", "function": "app.py:answer", "env": {name: value}}
    write_eval({f"my {value}" if is_in_the_eval else "a": "about"}, app=app, graders=[{"type": "contains"}])

    run()

    assert "[hidden " not in stored_text()
    assert json.loads(evalrunner("regrade", "out", "--json").stdout)["variants"][0]["score"] == 1


@pytest.mark.parametrize(
    ("source", "secret"),
    [
        ({"env_file": "words"}, "swordfish"),
        ({"env": {"WORD": "${OUTSIDE}"}}, "swordfish"),
        ({"env": {"WORD": "k3x9q7w2m5"}}, "k3x9q7w2m5"),
    ],
)
def test_a_secret_under_a_plain_name_is_still_hidden(source, secret, monkeypatch, write, write_eval, run, stored_text):
    monkeypatch.setenv("OUTSIDE", "swordfish")
    write("words", "WORD=swordfish")
    write("app.py", "import os\ndef answer(input): return os.environ['WORD']")
    write_eval({"a": "a"}, app={"type": "python", "function": "app.py:answer"} | source)

    assert secret not in run().output + stored_text()
    assert "[hidden " in stored_text()


def test_a_case_that_holds_a_secret_can_still_be_regraded(monkeypatch, write_eval, run, evalrunner, stored_text):
    monkeypatch.setenv("MY_TOKEN", secret := f"one-{CANARY}")
    case = {"id": "a", "input": f"repeat {secret}", "expected": secret, "vars": {"output": secret}}
    write_eval([case], app={"type": "recorded"})

    run()

    assert CANARY not in stored_text()
    assert json.loads(evalrunner("regrade", "out", "--json").stdout)["variants"][0]["score"] == 1
