import json
from pathlib import Path

import pytest

from evalrunner.store import open_run
from tests.fake_api import KEY, http_error

# Every value has this in its middle, so that no escaped form of one can go unnoticed.
CANARY = "c4n4ry"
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


def test_a_secret_that_is_one_word_under_a_plain_name_is_still_hidden(write, write_eval, run, stored_text):
    write("app.py", "import os\ndef answer(input): return os.environ['WORD']")
    write_eval({"a": "a"}, app={"type": "python", "function": "app.py:answer", "env": {"WORD": "swordfish"}})

    assert "swordfish" not in run().output + stored_text()


def test_a_case_that_holds_a_secret_can_still_be_regraded(monkeypatch, write_eval, run, evalrunner, stored_text):
    monkeypatch.setenv("MY_TOKEN", secret := f"one-{CANARY}")
    case = {"id": "a", "input": f"repeat {secret}", "expected": secret, "vars": {"output": secret}}
    write_eval([case], app={"type": "recorded"})

    run()

    assert CANARY not in stored_text()
    assert json.loads(evalrunner("regrade", "out", "--json").stdout)["variants"][0]["score"] == 1
