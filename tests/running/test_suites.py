"""`run` and `check` on several evals: what they find, share and keep apart."""

import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

import evalrunner as library
from tests.fake_api import Answer, http_error, last_user_text
from tests.next_steps import in_terminal, paste
from tests.reading import lines

PRICES = {"claude-haiku-5-5": {"input": 0, "output": 10}}


@pytest.fixture
def named(write_eval):
    """Writes evals/NAME.yaml, whose cases are NAME0, NAME1 and so on, and expect "ok"."""

    def named(name, size=2, tags=(), **settings):
        cases = [{"id": f"{name}{n}", "input": f"{name}{n}", "expected": "ok", "tags": list(tags)} for n in range(size)]
        return write_eval(cases, f"evals/{name}.yaml", **{"name": name} | settings)

    return named


def names(result):
    return [each["name"] for each in json.loads(result.stdout)["evals"]]


def test_a_folder_runs_with_one_report_and_is_resumed_reused_and_compared(api, named, evalrunner):
    named("good", gates={"min_score": 1})
    named("wrong", gates={"min_score": 1})
    named("down")
    api.script({"wrong1": "no", "down": http_error(401, "bad key")})

    first = evalrunner("run", "evals")
    (folder,) = Path("reports/suite").iterdir()
    junit = ElementTree.parse(folder / "junit.xml").getroot()

    assert first.exit_code == 1
    assert "3 evals: 1 failed, 1 incomplete, 1 passed" in first.stdout
    assert "the score is 50%; the minimum is 100%" in (folder / "summary.md").read_text(encoding="utf-8").replace(
        "\\", ""
    )
    assert (len(junit.findall("*/testcase")), junit.get("tests"), junit.get("failures")) == (8, "8", "2")
    assert 'href="wrong/index.html"' in (folder / "index.html").read_text(encoding="utf-8")
    assert "Read the failing cases of wrong" in (folder / "summary.md").read_text(encoding="utf-8")
    assert f"suite/{folder.name}/good/index.html" in Path("reports/index.html").read_text(encoding="utf-8")

    api.script({"down": "ok"})
    api.requests.clear()
    assert paste(in_terminal(first)[0]) == 1
    assert evalrunner("run", "evals", "--resume").exit_code == 1
    again = evalrunner("run", "evals", "--reuse", folder, "--out", "again", "--json")
    assert evalrunner("run", "evals/good.yaml", "--reuse", folder, "--out", "alone").exit_code == 0

    assert sorted(map(last_user_text, api.requests)) == ["down0", "down1"]
    assert list(Path("reports/suite").iterdir()) == [folder]
    assert names(again) == ["down", "good", "wrong"]
    assert evalrunner("report", "again", "--json").stdout == again.stdout
    assert evalrunner("compare", folder / "good", "again/good").exit_code == 0
    assert evalrunner("regrade", "again/good").exit_code == 0
    assert "name one of the runs in it: down, good" in evalrunner("regrade", "again").stderr
    assert evalrunner("run", "evals", "--out", "alone").exit_code == 2


def test_only_evals_are_found_and_every_problem_comes_before_any_call(api, named, write, evalrunner):
    text = named("sound").read_text(encoding="utf-8")
    subprocess.run(["git", "init", "-q"], check=True)
    write(".gitignore", "ignored/")
    write("evals/env/pyvenv.cfg", "")
    for copy in ("reports/a.yaml", "ignored/eval.yaml", "env/lib/eval.yaml"):
        write(f"evals/{copy}", text)
    write("evals/hillclimb.yaml", {"eval": "sound.yaml", "targets": ["prompt.md"]})
    write("evals/cases.yaml", {"cases": [{"input": "a"}]})
    write("evals/compose.yaml", {"name": "shop", "app": {"image": "shop"}})
    write("evals/chart.yaml", "kind: {{ .Values.kind }}\n  : [")
    assert names(evalrunner("check", "evals", "evals/sound.yaml", "--json")) == ["sound"]

    write("evals/syntax.yaml", "name: syntax\ncases: [\napp: {type: claude}\n")
    write("evals/slip.yaml", text.replace("graders:", "grader:").replace("cases:", "case:"))
    write("evals/empty/eval.yaml", "")
    write("evals/twin.yaml", text)
    named("keyless", app={"type": "claude", "api_key_env": "NO_SUCH_KEY"})
    result = evalrunner("run", "evals")

    assert result.exit_code == 2
    assert "evals/keyless.yaml: NO_SUCH_KEY is not set" in result.stderr
    assert 'evals/twin.yaml: its name, "sound", is that of evals/sound.yaml' in result.stderr
    assert all(f"evals/{name}.yaml:" in result.stderr for name in ("syntax", "slip", "empty/eval"))
    assert not api.requests and not Path("reports").exists()


def test_options_leave_out_an_eval_that_they_do_not_match(api, named, evalrunner):
    named("a", tags=["smoke"])
    named("b", tags=["slow"], subsets={"quick": {"sample": 1}})

    by_tag = evalrunner("run", "evals", "--tag", "smoke", "--json")

    assert (by_tag.exit_code, names(by_tag)) == (0, ["a"])
    assert "b is left out" in by_tag.stderr
    assert names(evalrunner("check", "evals", "--subset", "quick", "--json")) == ["b"]
    assert [row["case_id"] for row in library.run("evals", ids=["a1", "b0"]).rows()] == ["a1", "b0"]
    assert 'did you mean "smoke"' in evalrunner("run", "evals", "--tag", "smoke", "--tag", "smok").stderr
    assert evalrunner("run", "evals", "--tag", "smoke", "--case", "b0").exit_code == 2


def test_one_budget_covers_the_suite_and_its_resuming_and_each_evals_own_holds(api, named, evalrunner):
    api.reply = Answer("ok", usage={"output_tokens": 1000})  # a cent
    shared = {"prices": PRICES, "app": {"type": "claude", "max_tokens": 1000}}
    named("a", 12, **shared)
    named("b", 12, **shared)
    named("capped", 12, limits={"budget_usd": 0.02}, **shared)

    def bought():
        return [len(lines(Path("out", name, "calls.jsonl"))) for name in ("a", "b", "capped")]

    stopped = evalrunner("run", "evals", "--out", "out", "--budget", "0.12")
    assert (stopped.exit_code, sum(bought()), bought()[2]) == (3, 12, 2)
    assert min(bought()[:2]) >= 3
    assert "raise --budget" in stopped.stderr
    assert paste(in_terminal(stopped)[0]) == 3
    assert sum(bought()) == 12
    evalrunner("run", "evals", "--out", "out", "--budget", "1")
    assert bought() == [12, 12, 2]

    alone = evalrunner("run", "evals/capped.yaml", "--out", "out/capped", "--budget", "0.05")
    assert (alone.exit_code, bought()[2]) == (3, 5)
    assert "--budget 0.05" in in_terminal(alone)[0]
    assert evalrunner("run", "evals", "--budget", "nan").exit_code == 2


def test_evals_overlap_within_one_limit(api, named, evalrunner):
    api.latency_s = 0.02
    for name in "abc":
        named(name, 6, limits={"concurrency": 2})

    assert evalrunner("run", "evals").exit_code == 0
    assert api.stats.peak_concurrency == 2
    assert {last_user_text(body)[0] for body in api.requests[:9]} == set("abc")


def test_each_eval_has_its_own_folder_variables_and_secrets(write, write_eval, evalrunner):
    subprocess.run(["git", "init", "-q"], check=True)
    secret = "Zq8-private-7Hk2m"
    for name, value in (("a", secret), ("b", "Other-value-9Xw4p")):
        write(f"{name}/.env", f"SHOP_TOKEN={value}")
        write(f"{name}/app.py", "import os\ndef answer(input): return os.environ['SHOP_TOKEN']")
        app = {"type": "python", "function": "app.py:answer", "env_file": ".env"}
        graders = [{"type": "regex", "value": value[:3]}, {"type": "exact"}]
        write_eval({"q": "no"}, f"{name}/eval.yaml", name=name, app=app, graders=graders)

    result = evalrunner("run", "a", "b", "--out", "out", "--json")

    assert [each["variants"][0]["score"] for each in json.loads(result.stdout)["evals"]] == [0.5, 0.5]
    assert evalrunner("run", "a", "b", "--out", "out").exit_code == 0  # the suite's own files are no change to an app
    assert "[hidden SHOP_TOKEN]" in Path("out/b/transcripts.jsonl").read_text(encoding="utf-8")
    assert not any(secret in file.read_text(encoding="utf-8") for file in Path("out").rglob("*") if file.is_file())
