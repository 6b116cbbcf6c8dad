"""Each stated limit, through the real command, with little memory and processor time to spare."""

import json
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
"""
APP = """
def answer(input):
    return {"long": "x" * 33_000_000, "slow": "a" * 60 + "!"}.get(input, "a")
"""


@pytest.fixture
def capped(process):
    return lambda *args: process(*args, setup=CAPPED, env={"OPENBLAS_NUM_THREADS": "1"})


def errors():
    rows = map(json.loads, Path("out/results.jsonl").read_bytes().splitlines())
    return {row["case_id"]: row["error"] for row in rows}


def test_files_that_are_too_large_too_deep_or_multiply_are_refused(capped, write, write_eval):
    for name, size in ("big.csv", 501_000_000), ("big.yaml", 51_000_000), ("big.md", 21_000_000):
        with open(name, "wb") as file:
            file.truncate(size)
    write("deep.yaml", "- input: " + "[" * 100_000 + "]" * 100_000)
    write("deep.jsonl", '{"input": ' + "[" * 100_000 + "]" * 100_000 + "}")
    layers = "".join(f"  v{n + 1}: &v{n + 1} [{f'*v{n}, ' * 10}]\n" for n in range(12))
    write("aliases.yaml", f"- input: &v0 [x]\n{layers}")
    with zipfile.ZipFile("packed.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet1.xml", "")
        book.filelist[0].file_size = 501_000_000  # as the archive's directory states it
    limits = {"big.csv": "500 MB", "big.yaml": "50 MB", "packed.xlsx": "500 MB"}
    limits |= {"deep.yaml": "nest", "deep.jsonl": "64", "aliases.yaml": "1,000,000"}
    write_eval([{"file": name} for name in limits], app={"type": "claude", "system": {"file": "big.md"}})

    done = capped("run", "eval.yaml")

    assert done.returncode == 2
    for name, limit in (limits | {"big.md": "20 MB"}).items():
        assert any(name in line and limit in line for line in done.stderr.splitlines()), done.stderr


def test_templates_that_do_too_much_are_refused(capped, write_eval):
    templates = [
        "{{ input * 10**10 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% set ns = namespace(x=input) %}{% for a in range(99) %}{% set ns.x = ns.x ~ ns.x %}{% endfor %}",
    ]
    write_eval({"a": "a"}, variants={f"v{n}": {"prompt": text} for n, text in enumerate(templates)})

    done = capped("check", "eval.yaml")

    assert done.returncode == 2
    assert done.stderr.count("fix:") == len(templates), done.stderr


def test_a_slow_regex_and_a_huge_result_cost_only_their_trials(capped, write, write_eval):
    write("app.py", APP)
    app, graders = {"type": "python", "function": "app.py:answer"}, [{"type": "regex", "value": "^(a|aa)+$"}]
    write_eval(dict.fromkeys(["long", "slow", "fine"], "a"), app=app, graders=graders)

    assert capped("run", "eval.yaml", "--out", "out").returncode == 3
    assert "32,000,000" in errors()["long"]
    assert "1 s" in errors()["slow"]
    assert errors()["fine"] is None


def test_a_command_that_prints_more_than_memory_holds_is_an_error(capped, write_eval):
    write_eval({"a": "a"}, app={"type": "command", "run": ["head", "-c", "460000000", "/dev/zero"]})

    assert capped("run", "eval.yaml", "--out", "out").returncode == 3
    assert "printed more than" in errors()["a"]
