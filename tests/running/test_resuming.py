from pathlib import Path

import pytest

from evalrunner.store import locked
from tests.fake_api import Answer, cut, http_error, last_user_text
from tests.reading import lines, results, summary, transcripts

CASES = dict.fromkeys(["apple", "pear", "plum"], "ok")


def asked(api):
    found = sorted(map(last_user_text, api.requests))
    api.requests.clear()
    return found


def test_only_errored_and_unfinished_trials_run_again(write_eval, run, api):
    write_eval(CASES)
    api.script({"pear": [http_error(400), "ok"]})
    assert run().exit_code == 3
    asked(api)

    assert run().exit_code == 0
    assert asked(api) == ["pear"]
    assert run().exit_code == 0
    assert asked(api) == []


def test_resume_finds_the_latest_run(write_eval, evalrunner, api):
    write_eval(CASES)
    assert evalrunner("run", "eval.yaml", "--resume").exit_code == 2
    evalrunner("run", "eval.yaml")

    assert evalrunner("run", "eval.yaml", "--resume").exit_code == 0
    assert len(api.requests) == 3


def test_a_torn_result_is_graded_again_from_its_transcript(write_eval, run, api):
    write_eval(CASES)
    run()
    path = Path("out/results.jsonl")
    path.write_bytes(path.read_bytes()[:-20])

    assert run().exit_code == 0
    assert (len(api.requests), len(lines(path))) == (3, 3)


def test_what_a_failed_try_was_billed_still_counts(write_eval, run, api):
    write_eval({"apple": "ok"}, limits={"retries": 0})
    api.script({"apple": [cut(), "ok"]})
    run()
    wasted = results()["apple"]["cost_usd"]

    run()
    run(out="clean")

    assert wasted > 0
    assert results()["apple"]["cost_usd"] == pytest.approx(wasted + results("clean")["apple"]["cost_usd"])


def test_a_grader_s_failure_does_not_buy_the_answer_or_other_grades_again(write, write_eval, run, api):
    write("flaky.py", "import os\ndef grade(output): return bool(os.stat('ready'))")
    write("counted.py", "def grade(output): return open('calls', 'a').write('x') == 1")
    graders = [{"type": "python", "function": f"{name}.py:grade"} for name in ("flaky", "counted")]
    write_eval({"apple": "ok"}, graders=graders, grade_twice=0)
    run()
    assert results()["apple"]["status"] == "grader_errored"
    write("ready", "")

    assert run().exit_code == 0
    assert (len(api.requests), Path("calls").read_bytes()) == (1, b"x")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"app": {"type": "claude", "system": "New."}}, "app.system"),
        ({"cases": CASES | {"pear": "other"}}, "case pear"),
        ({"graders": [{"type": "contains"}]}, "contains"),
        ({"repeats": 2}, "repeats"),
        ({"models": ["claude-sonnet-5-6"]}, "variants"),
    ],
)
def test_resuming_something_else_is_refused_by_name(change, named, write_eval, run, api):
    write_eval(CASES)
    run()
    before = Path("out/run.json").read_bytes()
    write_eval(**{"cases": CASES} | change)

    result = run()

    assert (result.exit_code, len(api.requests), Path("out/run.json").read_bytes()) == (2, 3, before)
    assert named in result.stderr


def test_a_changed_module_is_named_and_can_be_allowed_on_the_record(write, write_eval, run):
    write("app.py", "from helper import ANSWER\ndef answer(input): return ANSWER")
    write("helper.py", "ANSWER = 'ok'")
    write_eval(CASES, app={"type": "python", "function": "app.py:answer"})
    run()
    write_eval(CASES, app={"type": "python", "function": "app.py:answer"}, limits={"concurrency": 2})
    assert run().exit_code == 0
    write("helper.py", "ANSWER = 'no'")

    assert "helper.py" in run().stderr
    assert run("--allow-changes").exit_code == 0
    assert '"helper.py"\n' in Path("out/run.json").read_text(encoding="utf-8")


def test_two_runs_cannot_write_one_folder(write_eval, run, api):
    write_eval(CASES)

    with locked(Path("out")):
        result = run()

    assert (result.exit_code, api.requests) == (2, [])
    assert "another evalrunner" in result.stderr


def test_a_folder_with_files_of_the_same_names_is_left_alone(write, write_eval, run, api):
    write_eval(CASES)
    mine = write("out/cases.jsonl", "precious")

    assert run().exit_code == 2
    assert mine.read_bytes() == b"precious"


def test_going_from_three_repeats_to_five_buys_two(write_eval, run, api):
    write_eval(CASES, repeats=3)
    run()
    asked(api)

    assert run("--reuse", "out", "--repeats", 5, out="more").exit_code == 0
    assert len(asked(api)) == 2 * len(CASES)
    reused = {(row["case_id"], row["repeat"]): row["latency_s"] for row in lines("more/results.jsonl") if row["reused"]}
    assert reused == {(row["case_id"], row["repeat"]): row["latency_s"] for row in lines("out/results.jsonl")}


def test_only_the_very_same_request_is_reused(write_eval, run, api):
    def case(name, tone, expected):
        return {"input": name, "expected": expected, "vars": {"tone": tone}}

    app = {"type": "claude", "system": "Be {{ tone }}."}
    write_eval([case("apple", "kind", "ok"), case("pear", "kind", "ok")], app=app)
    run()
    asked(api)
    write_eval([case("apple", "kind", "corrected"), case("pear", "curt", "ok")], app=app)
    run("--reuse", "out", out="b")
    assert asked(api) == ["pear"]

    write_eval([case("apple", "kind", "ok")], app=app | {"max_tokens": 99})
    run("--reuse", "out", out="c")
    assert asked(api) == ["apple"]


def test_regrading_uses_today_s_graders_and_calls_no_app(write_eval, run, evalrunner, api, monkeypatch):
    write_eval(
        [{"input": "a", "expected": "billing"}, {"input": "b", "expected": "wrong"}, {"input": "c", "expected": "x"}]
    )
    api.reply = Answer("- billing")
    run()
    cases = [
        {"input": "a", "expected": "billing"},
        {"input": "b", "expected": "billing"},
        {"input": "new", "expected": "x"},
    ]
    write_eval(cases, graders=[{"type": "contains"}])
    monkeypatch.delenv("ANTHROPIC_API_KEY")

    result = evalrunner("regrade", "out", "--out", "again")

    assert (result.exit_code, len(api.requests)) == (0, 3)
    assert [(variant["score"], variant["cases"]) for variant in summary("again")["variants"]] == [(1, 2)]
    assert summary()["variants"][0]["score"] == 0
    assert "1 of the stored cases" in result.stderr
    assert all(row["reused"] for row in transcripts("again").values())


def test_a_batch_run_goes_on_in_batches_though_the_flag_is_forgotten(write_eval, run, api):
    write_eval(CASES)
    run("--batch")
    for name in ("transcripts", "results"):  # as after a kill while the batch was under way
        Path(f"out/{name}.jsonl").write_bytes(b"")

    assert run().exit_code == 0
    assert (len(api.batches), len(api.requests)) == (1, len(CASES))
