"""`pytest --evals`, in a process of its own."""

import os
import subprocess
import sys

from tests.fake_api import http_error, last_user_text


def pytest_with(*arguments):
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    command = [sys.executable, "-m", "pytest", "-p", "evalrunner", "-p", "xdist", "-q", "-rA", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True).stdout


def test_each_gate_is_a_test_and_each_eval_runs_once(api, write, write_eval):
    write_eval({"a": "ok", "b": "4"}, "evals/gated.yaml", name="gated", gates={"min_score": 1, "max_latency_s": 60})
    write_eval({"c": "wrong"}, "evals/plain.yaml", name="plain")
    write_eval({"d": "ok", "lost": "ok"}, "evals/partial.yaml", name="partial", gates={"min_score": 0.1})
    write("evals/broken/eval.yaml", "name: [")
    write("evals/base.yaml", "graders: [{type: exact}]")
    write("evals/unchosen.yaml", "extends: base.yaml\nname: unchosen")
    write("pytest.ini", "[pytest]\ntestpaths = tests")
    write("tests/test_none.py", "")
    api.script({"lost": http_error(400, "too long")})

    # With its rewriting of asserts, pytest would compile all of evalrunner in each worker.
    output = pytest_with("--evals", "-n", "2", "-k", "not unchosen", "--assert=plain")
    outcomes = {
        line.split()[1]: line.split()[0] for line in output.splitlines() if line.startswith(("PASSED", "FAILED"))
    }

    assert outcomes == {
        "evals/gated.yaml::min_score": "FAILED",
        "evals/gated.yaml::max_latency_s": "PASSED",
        "evals/plain.yaml::completes": "PASSED",
        "evals/partial.yaml::min_score": "FAILED",
        "evals/broken/eval.yaml::completes": "FAILED",
    }
    assert sorted(map(last_user_text, api.requests)) == ["a", "b", "c", "d", "lost"]
    assert "the score is 50%; the minimum is 100%\n  b: " in output
    assert "Incomplete: 1 of 2 trials unscored" in output
    assert "/reports/gated/" in output


def test_without_the_flag_nothing_is_collected_or_loaded(write, write_eval):
    write_eval({"a": "ok"})
    write(
        "test_it.py", "import sys\ndef test_it(): assert not {'evalrunner.api', 'msgspec', 'yaml'} & set(sys.modules)"
    )

    assert "1 passed in" in pytest_with()
    write("conftest.py", "def pytest_addoption(parser): parser.addoption('--evals', action='store_true')")
    assert "1 passed in" in pytest_with("--evals")
