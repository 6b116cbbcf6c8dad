"""A change in the graders' rules is not the app's. The runs in first-rules were made by the first release."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from tests.reading import results

JUDGE = {"type": "judge", "model": "claude-opus-5-6", "rubric": ["Is right"]}
TODAY = {"fee": 0, "limit": 1, "city": 0, "late": 1}  # the first rules gave 1, 0, 1, 1


@pytest.fixture
def stored(tmp_path):
    shutil.copytree(Path(__file__).parent / "first-rules", tmp_path, dirs_exist_ok=True)
    return tmp_path / "run"


def as_of_the_first_rules(folder):
    manifest = json.loads((folder / "run.json").read_bytes())
    del manifest["config"]["grading_rules"]
    (folder / "run.json").write_text(json.dumps(manifest))


def test_an_unchanged_app_is_no_better_and_no_worse_than_its_older_run(stored, evalrunner, tmp_path):
    before = (stored / "results.jsonl").read_bytes()
    with open("eval.yaml", "a", encoding="utf-8") as file:
        file.write("gates: {no_regression: run}\n")
    new = evalrunner("run", "eval.yaml", "--out", "new")

    assert new.exit_code == 0
    assert "which changed 3 scores" in (tmp_path / "new/summary.json").read_text()
    for pair in (("run", "new"), ("new", "run")):
        comparison = json.loads(evalrunner("compare", *pair, "--json").stdout)
        assert (comparison["difference"], comparison["fixed"], comparison["broken"]) == (0, [], [])
    assert (stored / "results.jsonl").read_bytes() == before


def test_an_sdk_s_response_that_an_older_run_kept_whole_is_graded_as_a_new_one_is(stored, evalrunner):
    path, old = "responses/eval.yaml", "responses/run"
    commands = {
        "new": ["run", path],
        "reused": ["run", path, "--reuse", old],
        "regraded": ["regrade", old],
        "twice": ["regrade", "regraded"],
    }
    for folder, command in commands.items():
        evalrunner(*command, "--out", folder)
    comparison = json.loads(evalrunner("compare", old, "new", "--json").stdout)
    evalrunner("run", path, "--out", old)

    assert (comparison["difference"], comparison["fixed"]) == (0, [])
    assert results("reused")["whole"]["reused"]
    for folder in (*commands, old):
        outcomes = {name: (row["status"], row["score"]) for name, row in results(folder).items()}
        assert outcomes == {"whole": ("graded", 1), "cut": ("truncated", None)}, folder


def test_an_older_run_resumes_with_all_its_trials_graded_by_one_rule(stored, evalrunner, run):
    for name in ("results.jsonl", "transcripts.jsonl"):
        lines = (stored / name).read_bytes().splitlines(keepends=True)
        (stored / name).write_bytes(b"".join(line for line in lines if b'"case_id":"late"' not in line))

    result = run.read(stored, evalrunner("run", "eval.yaml", "--out", "run", "--json"))

    assert (result.exit_code, result.scores) == (0, TODAY)
    assert len((stored / "transcripts.jsonl").read_bytes().splitlines()) == 4


@pytest.mark.parametrize(
    ("answer", "variant", "cause"),
    [
        ("Lyon", {}, None),
        ("<think>Paris?</think>Lyon", {}, "was shown thinking"),
        ("Lyon", {"prompt": "{{ shop }} {{ input }}"}, "the columns that the app read (shop)"),
    ],
)
def test_an_older_judges_verdicts_are_refused_only_if_it_would_be_shown_something_else(
    run, api, evalrunner, write_eval, answer, variant, cause
):
    verdict = {"claim_1": {"evidence": "", "holds": True}}
    api.reply = lambda body: verdict if body["model"] == JUDGE["model"] else answer
    cases, app = [{"input": "Where?", "vars": {"shop": "A"}}], {"app": {"type": "claude"}, "variants": {"v": variant}}
    old = run(cases, JUDGE, out="old", **app).folder
    as_of_the_first_rules(old)
    api.requests.clear()

    gated = run(cases, JUDGE, gates={"no_regression": "old"}, **app)

    assert gated.exit_code == (2 if cause else 0)
    if cause:
        assert cause in gated.stderr
        assert (
            cause in evalrunner("run", write_eval(cases, graders=[JUDGE], grade_twice=0, **app), "--out", "old").stderr
        )
        assert api.requests == []
        assert evalrunner(*shlex.split(gated.stderr.partition(": evalrunner ")[2])).exit_code == 0
        assert run(cases, JUDGE, gates={"no_regression": "NEW"}, **app).exit_code == 0
