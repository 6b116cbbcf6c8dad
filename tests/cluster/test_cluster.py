"""The command line against real nodes. Each driver is a process of its own, as Ray connects once a process.

Every node starts a process for every run, so the tests that need two nodes come last.
"""

import json
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
from PIL import Image

from tests.cluster.nodes import LocalCluster, wait_for
from tests.crossing.checks import check
from tests.crossing.combinations import quick
from tests.fake_api import KEY, last_user_text, tool_call
from tests.reading import lines, results, transcripts

pytest.importorskip("ray")
pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="Ray clusters need Linux"), pytest.mark.timeout(240)]

HOLDS = {"claim_1": {"evidence": "it says so", "holds": True}}
JUDGE = {"type": "judge", "model": "claude-sonnet-5-6", "rubric": ["It answers"]}


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # short, as the paths of Ray's sockets must be
        cluster = LocalCluster(Path(folder))
        try:
            cluster.start("head")
            yield cluster
        finally:
            cluster.close()


@pytest.fixture
def second_node(cluster):
    if "second" not in cluster.nodes:
        cluster.start("second")


@pytest.fixture
def start(cluster, monkeypatch):
    started = []
    for name, value in cluster.access.items():
        monkeypatch.setenv(name, value)

    def start(*args):
        argv = [sys.executable, "-m", "evalrunner", *args, "--out", "out", "--json", "--ray", cluster.address]
        started.append(subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8"))
        return started[-1]

    yield start
    for driver in started:
        driver.kill()
        driver.communicate()


def finish(driver, code=0):
    stdout, stderr = driver.communicate()
    assert driver.returncode == code, stderr
    assert "Traceback" not in stderr
    return json.loads(stdout or "null"), stderr


def test_features_that_are_crossed_with_ray_give_a_plain_runs_results_and_bill(cluster, monkeypatch):
    for name, value in cluster.access.items():
        monkeypatch.setenv(name, value)

    with ProcessPoolExecutor(1, get_context("spawn")) as driver:
        for combination in (each for each in quick() if each.ray):
            fault = driver.submit(check, combination, cluster.address).exception()
            assert not fault, f"{combination}: {fault!r}"


def test_a_suite_whose_evals_extend_a_base_is_answered_and_graded_on_the_nodes(start, write):
    subprocess.run(["git", "init", "-q"], check=True)
    write("common/word.txt", "ok")
    write("common/base.yaml", {"app": {"type": "command", "run": ["cat", "word.txt"]}, "graders": [{"type": "exact"}]})
    write("evals/a.yaml", {"extends": "../common/base.yaml", "name": "a", "cases": [{"input": "a", "expected": "ok"}]})
    # The driver reads this answer, and a node grades it.
    write("evals/check.py", "def is_ok(answer):\n    return answer == 'ok'\n")
    recorded = {
        "app": {"type": "recorded", "answer": "$.text"},
        "graders": [{"type": "python", "function": "check.py:is_ok"}, {"type": "exact"}],
        "cases": [{"input": "-", "expected": "ok", "output": {"text": "ok"}}],
    }
    write("evals/b.yaml", {"extends": "../common/base.yaml", "name": "b"} | recorded)

    summary, _ = finish(start("run", "evals"))

    assert [each["variants"][0]["score"] for each in summary["evals"]] == [1, 1]


def test_a_trial_that_kills_its_node_is_given_up_with_its_costs_counted(write, write_eval, start, api):
    write(
        "tools.py",
        """
        import os, signal

        def poison():
            os.kill(os.getppid(), signal.SIGKILL)
        """,
    )
    tools = [{"name": "poison", "description": "-", "input_schema": {"type": "object"}, "function": "tools.py:poison"}]
    write_eval({"bad": "ok", "good": "ok"}, app={"type": "claude", "tools": tools}, limits={"concurrency": 1})
    api.script({"bad": tool_call("poison")})

    finish(start("run", "eval.yaml"), code=3)

    assert results()["good"]["passed"]
    assert "lost 3 times" in results()["bad"]["error"]
    assert results()["bad"]["cost_usd"] > 0
    assert len(api.requests) == 2


def test_what_an_app_may_have_spent_on_a_lost_node_is_charged_and_the_user_is_told(write, write_eval, start, tmp_path):
    write(
        "app.py",
        f"""
        import os, signal
        from evalrunner import Reply

        def answer(input):
            os.makedirs(os.path.join(calls := {str(tmp_path / "calls")!r}, os.urandom(8).hex()))
            if len(os.listdir(calls)) == 2:
                os.kill(os.getppid(), signal.SIGKILL)
                os._exit(1)
            return Reply(output="ok", cost_usd=0.25)
        """,
    )
    limits = {"concurrency": 1, "budget_usd": 5}
    write_eval({"a": "ok", "b": "ok"}, app={"type": "python", "function": "app.py:answer"}, limits=limits)

    summary, _ = finish(start("run", "eval.yaml"))

    assert [call["cost_usd"] or call["assumed_usd"] for call in lines("out/calls.jsonl")] == [0.25] * 3
    assert [len(item["cases"]) for item in summary["diagnostics"] if "lower bound" in item["message"]] == [1]


@pytest.mark.needs("bubblewrap")
def test_a_nodes_sandbox_hides_the_answers_and_attachments_reach_judge_and_run(write, write_eval, start, api, tmp_path):
    write("evals/cases.jsonl", [{"id": "a", "input": "-", "expected": "the key", "attachments": ["dot.png"]}])
    write("evals/repo/start.txt", "start")
    write("notes.txt", "in plain sight\n")
    Image.new("RGB", (8, 8)).save("evals/dot.png")
    subprocess.run(["git", "init", "-q"], check=True)
    snoop = "cp start.txt made.txt; find /tmp $0 -name notes.txt -o -name cases.jsonl | xargs cat"
    write_eval(
        [{"file": "cases.jsonl"}],
        "evals/eval.yaml",
        app={"type": "command", "run": ["sh", "-c", snoop, str(tmp_path)]},
        workspace={"from": "repo", "read_only": ["..", str(tmp_path)]},
        graders=[{"type": "command", "run": ["cmp", "start.txt", "made.txt"]}, JUDGE],
    )
    api.reply = HOLDS

    finish(start("run", "evals/eval.yaml"))

    assert results()["a"]["passed"]
    assert "in plain sight" in transcripts()["a"]["output"]
    assert "the key" not in transcripts()["a"]["output"]
    assert api.requests[0]["messages"][0]["content"][0]["type"] == "image"
    assert [path.read_bytes() for path in Path("out/attachments").iterdir()] == [Path("evals/dot.png").read_bytes()]


def test_a_node_without_evalrunner_is_named_before_anything_runs(write, write_eval, start, cluster, tmp_path):
    write("broken/evalrunner.py", "raise ModuleNotFoundError(\"No module named 'evalrunner'\")")
    write_eval({"a": "a"}, "evals/eval.yaml", app={"type": "command", "run": ["cat"]})
    cluster.start("bare", PYTHONPATH=str(tmp_path / "broken"))
    try:
        _, stderr = finish(start("run", "evals/eval.yaml"), code=2)
    finally:
        cluster.kill("bare")

    assert "on the node 127.0.0.1" in stderr
    assert "evalrunner cannot be loaded" in stderr
    assert not Path("out").exists()


def test_a_climbs_candidates_see_nothing_that_an_earlier_one_wrote_on_a_node(write, write_eval, start):
    subprocess.run(["git", "init", "-q"], check=True)
    write(".gitignore", "index/\nout/\n")
    write("index/notes", "")
    write("tracked", "")
    write("app.py", """
        import os, tempfile

        def answer(input, model):
            seen = set()
            for path in ("tracked", "index/notes", "new", os.path.join(tempfile.gettempdir(), "new")):
                with open(path, "a+") as file:
                    print(model, file=file, flush=True)
                    file.seek(0)
                    seen.update(file.read().split())
            return "ok" if seen == {"b"} else "wrong"
    """)  # fmt: skip
    write_eval({f"case{n}": "ok" for n in range(16)}, app={"type": "python", "function": "app.py:answer"}, models=["a"])
    write("hillclimb.yaml", {"eval": "eval.yaml", "targets": [{"models": ["a", "b"]}], "max_trials": 500})

    summary, _ = finish(start("hillclimb", "hillclimb.yaml"))

    assert (summary["verdict"], summary["best"]["score"]) == ("merge", 1.0)
    assert Path("index/notes").read_text(encoding="utf-8") == ""


@pytest.mark.usefixtures("second_node")
def test_nodes_work_on_a_copy_with_the_drivers_variables_and_one_budget(write, write_eval, start, monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    write(".gitignore", "settings.env\nlarge/\n")
    write("settings.env", "FROM_FILE=f\n")
    write("large/weights.txt", "w")
    write("src/library.py", "")
    write(
        "evals/app.py",
        """
        import os, pathlib, library
        from evalrunner import Reply

        def answer(input):
            weights = pathlib.Path("../large/weights.txt")
            seen = {name: os.environ.get(name) for name in ("NODE", "FROM_FILE", "GIVEN", "ANTHROPIC_API_KEY")}
            seen |= {"app": __file__, "library": library.__file__, "weights": str(weights.resolve(strict=True))}
            return Reply(seen, cost_usd=1.0)
        """,
    )
    monkeypatch.setenv("ODD", "${a}")
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("PYTHONPATH", str(Path("src").absolute()))  # as an editable install would have it
    app = {"type": "python", "function": "app.py:answer", "env_file": "../settings.env", "env": {"GIVEN": "${ODD}"}}
    cases = {f"case {n}": "app.py" for n in range(30)}
    write_eval(cases, "evals/eval.yaml", app=app, graders=[{"type": "contains"}], limits={"budget_usd": 12.5})

    summary, stderr = finish(start("run", "evals/eval.yaml"), code=3)

    seen = [row["output"] for row in transcripts().values()]
    assert "the budget of $12.5 is reached" in stderr
    assert len(seen) == summary["variants"][0]["cost_usd"] == 12
    assert {row["NODE"] for row in seen} == {"head", "second"}
    for row in seen:
        assert (row["FROM_FILE"], row["GIVEN"], row["ANTHROPIC_API_KEY"]) == ("f", "${a}", None)
        assert not any(Path(row[name]).is_relative_to(Path.cwd()) for name in ("app", "library"))
        assert Path(row["weights"]).is_relative_to(Path.cwd())


@pytest.mark.usefixtures("second_node")
def test_ctrl_c_leaves_nothing_on_the_nodes(write_eval, start, cluster):
    copies = set(cluster.folder.glob("evalrunner-*"))
    write_eval({"a": "", "b": ""}, app={"type": "command", "run": ["sleep", "987"]})
    driver = start("run", "eval.yaml")
    wait_for(lambda: len(cluster.running("sleep 987")) == 2 or driver.poll() is not None)
    working = cluster.running("sleep 987") + cluster.running("ray::Host")

    driver.send_signal(signal.SIGINT)

    finish(driver, code=130)
    assert len(working) == 4
    wait_for(lambda: not any(process.is_running() for process in working))
    wait_for(lambda: set(cluster.folder.glob("evalrunner-*")) <= copies)


@pytest.mark.usefixtures("second_node")
def test_losing_a_node_changes_no_result_and_buys_nothing_twice(write, write_eval, start, run, api, cluster):
    write("tools.py", "def double(n):\n    return 2 * int(n)\n")
    write("check.py", "def is_short(output):\n    return len(output) < 2\n")
    schema = {"type": "object", "properties": {"n": {"type": "string"}}}
    tools = [{"name": "double", "description": "Doubles", "input_schema": schema, "function": "tools.py:double"}]
    graders = [{"type": "exact"}, {"type": "python", "function": "check.py:is_short"}, JUDGE]
    cases = {str(n): str(2 * n) for n in range(16)}
    write_eval(cases, app={"type": "claude", "tools": tools}, graders=graders, limits={"concurrency": 4}, grade_twice=0)
    waiting = []

    def reply(body):
        if body["model"] == JUDGE["model"]:
            return HOLDS
        if len(body["messages"]) == 1:
            return tool_call("double", n=last_user_text(body))
        waiting.append(body)
        return last_user_text(body)

    api.reply = reply
    run("--case", "0", out="first")  # pays for writing the judge's prompt to the cache, so that neither run below does
    api.requests.clear()
    assert run(out="local").exit_code == 0
    bought_locally = len(api.requests)
    waiting.clear()
    api.latency_s = 0.3

    driver = start("run", "eval.yaml")
    wait_for(lambda: len(waiting) >= 6 or driver.poll() is not None)
    cluster.kill("second")
    api.latency_s = 0
    summary, stderr = finish(driver)

    def outcomes(folder):
        fields = ("case_id", "status", "score", "grades", "usage", "attempts", "cost_usd", "judge_cost_usd")
        return Counter(json.dumps([row.get(name) for name in fields]) for row in lines(f"{folder}/results.jsonl"))

    assert "lost the node" in stderr
    assert outcomes("out") == outcomes("local")
    assert len(lines("out/transcripts.jsonl")) == summary["variants"][0]["trials"]["graded"] == 16
    assert len(api.requests) == 2 * bought_locally
