"""The Python API does what the commands do, from any program, and prints nothing."""

import asyncio
import csv
import json
import os
import signal
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evalrunner as package
from evalrunner import InputError, check, compare, hillclimb, regrade, run
from tests.docs.pages import ROOT, blocks
from tests.fake_api import KEY, http_error, stall
from tests.reading import everything_in, results, summary

UPPER = {"type": "python", "function": "app.py:answer", "watch": ["app.py"]}
CASES = [{"id": "a", "input": "a", "expected": "A"}, {"id": "b", "input": "=b", "expected": "no", "tags": ["hard"]}]
EVAL = {"name": "upper", "cases": CASES, "app": UPPER, "graders": [{"type": "exact"}]}
ON_CLAUDE = EVAL | {"app": {"type": "claude"}, "models": ["claude-haiku-5-5"]}


@pytest.fixture(autouse=True)
def app(write):
    write("app.py", "def answer(input): return input.upper()")


def test_a_run_gives_the_command_s_summary_exit_code_and_rows(write, evalrunner, capfd):
    write("eval.yaml", EVAL | {"gates": {"min_score": 0.9}})

    result = run("eval.yaml", out="out")

    assert capfd.readouterr() == ("", "")
    assert result.summary == summary() and result.folder == Path("out")
    assert result.exit_code == evalrunner("run", "eval.yaml", "--out", "out").exit_code == 1
    rows = result.rows()
    assert [(row["case_id"], row["output"], row["score:exact"]) for row in rows] == [("a", "A", 1), ("b", "=B", 0)]
    assert list(rows[0]) == next(csv.reader(Path("out/results.csv").read_text(encoding="utf-8-sig").splitlines()))


def test_the_manual_s_example_prints_what_it_says(capsys):
    example = next(iter(blocks(ROOT / "docs/reference/python.md", "python"))).content

    exec(example, {})

    assert capsys.readouterr().out.splitlines() == [line.split("  # ")[1] for line in example.splitlines()[-2:]]


def test_a_dict_is_the_same_eval_as_its_file(write):
    write("cases.jsonl", [{"id": "c", "input": 7, "expected": "7"}])
    write("eval.yaml", EVAL | {"cases": [*CASES, {"id": 3, "input": "3", "expected": 3}, {"file": "cases.jsonl"}]})
    given = EVAL | {"cases": (*CASES, {"id": 3, "input": "3", "expected": 3}, {"file": Path("cases.jsonl")})}

    assert check(given).summary == check("eval.yaml").summary
    assert [row["case_id"] for row in run(given, tags="hard").rows()] == ["b"]


def test_a_dict_s_run_is_resumed_regraded_and_compared(api):
    api.reply = "A"
    first = run(ON_CLAUDE, out="out")
    run(ON_CLAUDE, out="out")

    with pytest.raises(InputError, match="given as a dict"):
        regrade("out")
    lenient = regrade("out", eval=ON_CLAUDE | {"graders": [{"type": "regex", "value": "."}]}, out="regraded")

    assert len(api.requests) == 2
    assert [report.summary["variants"][0]["score"] for report in (first, lenient)] == [0.5, 1]
    with pytest.raises(InputError, match="different eval versions"):
        compare(first.folder, lenient.folder)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"graders": [{"type": "contains", "valeu": "x"}]}, '<eval>:graders[0].valeu: unknown key "valeu"'),
        ({"cases": [CASES[0], CASES[0]]}, "<eval>:cases[1]"),
        ({"app": {"type": "python", "function": len}}, "<eval>: this is not JSON data"),
    ],
)
def test_a_problem_in_a_dict_is_placed_by_its_keys(change, problem):
    with pytest.raises(InputError) as refusal:
        run(EVAL | change, out="out")

    assert problem in str(refusal.value)
    assert not Path("out").exists()


def test_every_function_works_inside_a_running_event_loop(write, capfd):
    write("prompt.md", "lower")
    write("app.py", """
        from pathlib import Path
        def answer(input):
            return getattr(input, Path(__file__).with_name("prompt.md").read_text())()
    """)  # fmt: skip
    cases = [{"id": f"c{n}", "input": f"q{n}a q{n}b", "expected": f"Q{n}A Q{n}B"} for n in range(24)]
    write("eval.yaml", EVAL | {"cases": cases, "graders": [{"type": "exact", "case_sensitive": True}]})
    patch = [sys.executable, "-S", "-c", "open('prompt.md', 'w').write('upper')"]
    proposer = {"type": "command", "run": patch, "sandbox": "none"}
    write("climb.yaml", {"eval": "eval.yaml", "targets": [{"file": "prompt.md"}], "proposer": proposer, "rounds": 1})

    async def notebook():
        assert check("eval.yaml").summary["trials"] == 24
        assert check("climb.yaml").summary["climb"]
        run("eval.yaml", out="reports/before")
        assert hillclimb("climb.yaml", out="reports/climb").summary["verdict"] == "merge"
        after = run("eval.yaml")
        return compare(after.folder, regrade("reports/before").folder)

    comparison = asyncio.run(notebook())

    assert (comparison.summary["verdict"], comparison.exit_code) == ("worse", 1)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(InputError, match="only the command line can ask"):
        hillclimb("climb.yaml", approve=True)


def test_a_fatal_error_gives_a_result_that_says_why_without_the_key(api):
    api.reply = http_error(401, f"invalid API key: {KEY}")

    result = run(ON_CLAUDE, out="out")

    assert result.exit_code == 3 and "invalid API key" in result.messages[-1]
    assert KEY not in str([result.messages, result.summary, result.rows()])


@pytest.mark.skipif(sys.platform == "win32", reason="it signals its own process")
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_ctrl_c_reports_what_finished_and_then_reaches_the_caller(api, in_a_loop):
    api.script({"a": "A", "=b": lambda body: os.kill(os.getpid(), signal.SIGINT) or stall()})
    before = signal.signal(signal.SIGINT, signal.default_int_handler)

    def call():
        run(ON_CLAUDE, out="out")

    async def cell():
        call()

    loop = asyncio.new_event_loop()  # as in a notebook, where Ctrl-C raises KeyboardInterrupt in the cell
    with pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(cell()) if in_a_loop else call()
    loop.close()
    signal.signal(signal.SIGINT, before)

    assert summary()["stopped"] == "interrupted"
    api.script({"=b": "no"})
    assert run(ON_CLAUDE, out="out").summary["variants"][0]["score"] == 1


def test_calls_side_by_side_each_hide_their_own_secrets(write):
    write("app.py", "import os\ndef answer(input): return os.environ['CRM_TOKEN']")

    def with_token(token):
        return run(EVAL | {"app": UPPER | {"env": {"CRM_TOKEN": token}}}, out=f"reports/{token[0]}").rows()[0]["output"]

    with ThreadPoolExecutor(2) as threads:
        outputs = list(threads.map(with_token, ["first-123456", "second-123456"]))

    assert outputs == ["[hidden CRM_TOKEN]"] * 2
    assert "-123456" not in everything_in("reports")


def test_an_app_can_import_every_public_name_in_an_interpreter_without_evalrunner(write, tmp_path):
    venv.create(tmp_path / ".venv", symlinks=os.name != "nt")
    write("app.py", f"""
        import evalrunner
        from evalrunner import {", ".join(package.__all__)}
        def answer(input):
            return [evalrunner.__version__, sorted(evalrunner.__all__)]
    """)  # fmt: skip

    assert run(EVAL).rows()[0]["output"] == [package.__version__, sorted(package.__all__)]


def test_an_app_can_call_the_api(write):
    inner = {"name": "inner", "cases": [{"input": "a", "expected": "a", "output": "a"}], "app": {"type": "recorded"}}
    write("inner.yaml", inner | {"graders": [{"type": "exact"}]})
    write("app.py", "import evalrunner\ndef answer(input): return evalrunner.run('inner.yaml').rows()[0]['score']")

    run(EVAL, ids=["a"], out="out")

    assert results()["a"]["crashed"] is False and summary(next(Path("reports/inner").iterdir()))["cases"] == 1


@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_script_can_be_its_own_app_if_it_does_not_run_when_imported(write, is_guarded):
    write("app.py", f"""
        import evalrunner
        def answer(input):
            return input.upper()
        if {"__name__ == '__main__'" if is_guarded else True}:
            print(evalrunner.run({json.dumps(EVAL)}).summary["variants"][0]["score"])
    """)  # fmt: skip

    done = subprocess.run([sys.executable, "app.py"], capture_output=True, text=True)

    assert done.stdout == "0.5\n" if is_guarded else 'under `if __name__ == "__main__":`' in done.stderr
