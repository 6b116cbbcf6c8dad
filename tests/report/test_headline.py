"""What a run says of itself: which figures are partial, what crashed, and what to do next."""

import csv
import json
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from evalrunner.report import grid
from tests.browser import browser, open_page  # noqa: F401
from tests.fake_api import http_error, truncated
from tests.reading import summary
from tests.report.pages import answers

# ruff: noqa: F811

CRASHING = """
    def answer(input):
        print("got", input)
        return {"one": "x"}[input] if len(input) == 3 else 1 / 0 if input == "zero" else "x"
"""


@pytest.fixture
def crashing(write, write_eval):
    write("app.py", CRASHING)
    cases = dict.fromkeys(["one", "two", "six", "zero", "three"], "x")
    write_eval(cases, app={"type": "python", "function": "app.py:answer"}, graders=[{"type": "label"}])


def text_of(path):
    """The page's words, less its scripts."""
    page = re.sub(r"(?s)<(script|style).*?</\1>", "", Path(path).read_text(encoding="utf-8"))
    return " ".join(re.sub(r"<[^>]*>", " ", page).split())


def next_command(result):
    return shlex.split(result.stderr.splitlines()[-1])[1:]


def test_a_variant_that_measured_higher_than_the_leader_is_explained(run_answers):
    rows = answers(10, wrong=[0], other="yes")
    for row in rows[:3]:
        row["other"] = None

    page = text_of(run_answers(rows, variants={"whole": {}, "patchy": {"column": "other"}}).folder / "index.html")

    assert "Highest score" not in page and "Best with unscored trials as 0 90.0%" in page
    assert "patchy measured 100.0%, which is 70.0% if you count its 3 unscored trials as 0" in page
    assert "patchy partial: 70.0% with unscored as 0" in page


def test_the_weakest_tag_has_a_score_and_a_partial_score_says_so(run_answers):
    rows = answers(6, wrong=[2], lost=[0, 1, 5])
    for row, tag in zip(rows, ["lost", "lost", "weak", "weak", "good", "good"], strict=True):
        row["tags"] = [tag]

    page = text_of(run_answers(rows).folder / "index.html")

    assert "Weakest tag weak" in page and "good partial: 1 unscored 2 100.0%" in page
    assert "Score, partial 66.7%" in page


def test_variants_that_lost_trials_in_different_ways_get_one_warning_with_all_its_advice(api, write_eval, run):
    api.reply = lambda body: http_error(500) if "haiku" in body["model"] else truncated("x")
    write_eval({"a": "x"}, models=["claude-haiku-5-5", "claude-sonnet-5-6"], limits={"retries": 0})

    printed, page = run().stdout, text_of("out/index.html")

    assert printed.count("[plumbing]") == 1 and "Also in: claude-sonnet-5-6" in printed
    assert "1 more like it" in page
    assert all(text.count("Fix the app") == 1 and text.count("thinking counts") == 1 for text in (printed, page))


def test_the_page_says_how_many_cases_were_reviewed_when_the_run_started(run_answers, evalrunner):
    folder = run_answers(answers(3)).folder
    assert "0 of 3 cases reviewed by a person" in text_of(folder / "index.html")

    manifest = json.loads((folder / "run.json").read_bytes())
    for reviewed, words in ((2, ["2 of 3 cases reviewed"]), (None, [])):
        (folder / "run.json").write_text(json.dumps(manifest | {"reviewed": reviewed}), encoding="utf-8")
        evalrunner("report", folder)
        assert re.findall(r"\d of 3 cases reviewed", text_of(folder / "index.html")) == words


def test_crashes_are_named_in_every_format_with_their_commonest_causes(crashing, run):
    printed = run().stdout

    assert "2 passed, 3 failed (3 crashed), 0 errored" in printed
    [found] = [item for item in summary()["diagnostics"] if item["code"] == "crashes"]
    assert found["cases"] == ["two", "six", "zero"]
    assert re.search(r"KeyError: 'two'\" \(2 trials\); \"ZeroDivisionError.*\(1 trial\)", found["message"])
    test = ElementTree.parse("out/junit.xml").find("*/testcase[@name='zero']")
    assert (test.find("failure").get("type"), test.findtext("system-err").strip()) == ("crashed", "got zero")
    rows = {row["case_id"]: row for row in csv.DictReader(Path("out/results.csv").read_text("utf-8-sig").splitlines())}
    assert [rows[name]["crashed"] for name in ("one", "two")] == ["False", "True"]
    assert rows["two"]["reason"].startswith("the app crashed: KeyError")


def test_a_crash_counts_against_each_grader_and_the_labels_say_what_they_leave_out(crashing, run):
    run()

    [variant] = summary()["variants"]
    assert variant["by_grader"]["label"]["score"] == variant["score"] == 0.4
    assert variant["labels"]["label"]["crashed"] == 3


def test_a_crash_loses_to_the_baselines_answer(api, write, write_eval, run):
    write("app.py", CRASHING)
    cases = [{"input": text, "old": "y"} for text in ("one", "two")]
    judge = {"type": "pairwise", "model": "claude-opus-5-6", "baseline": {"column": "old"}}
    write_eval(cases, app={"type": "python", "function": "app.py:answer"}, graders=[judge])
    api.reply = {"evidence": "They are the same.", "choice": "tie"}

    assert re.search(r"win rate 25.0% .*: 0 won, 1 lost, 1 tied", run().stdout)


def test_a_report_ends_with_the_same_step_as_its_run(crashing, run, evalrunner):
    assert next_command(run()) == next_command(evalrunner("report", "out")) == ["show", "out", "--failing"]


def test_a_run_whose_crashes_were_retried_says_so(crashing, run):
    run()

    assert "Crashes retried: 3 crashed trials got another try" in run("--retry-crashed").stdout
    assert "Crashes retried: 3 crashed trials" in text_of("out/index.html")
    assert ElementTree.parse("out/junit.xml").find("*/properties/property").attrib["value"] == "3"


def test_the_command_in_the_terminal_finishes_the_run_with_the_options_that_began_it(api, evalrunner, write_eval):
    write_eval({"a": "x", "-b c": "x", "d": "x"}, file="my evals/it's.yaml", limits={"retries": 0})
    api.script({"a": "x", "-b c": http_error(500)})
    options = ["--case", "a", "--case", "-b c", "--model", "claude-sonnet-5-6", "--repeats", 2]
    unfinished = evalrunner("run", "my evals/it's.yaml", *options, "--out", "./-out")
    api.script({"-b c": "x"})
    asked = len(api.requests)

    finished = evalrunner(*next_command(unfinished))

    assert (unfinished.exit_code, finished.exit_code, len(api.requests) - asked) == (3, 0, 2)
    assert next_command(finished) == ["run", "my evals/it's.yaml", "--model", "claude-sonnet-5-6", "--repeats", "2"]


@pytest.mark.parametrize("linked", [False, True])
def test_the_command_on_the_page_works_from_any_folder_after_the_project_has_moved(
    linked, api, evalrunner, write_eval, open_page, tmp_path
):
    write_eval({"a": "x"}, file="old/evals/a b.yaml", limits={"retries": 0})
    if linked:
        Path("old/far/away").mkdir(parents=True)
        Path("old/reports").symlink_to("far/away")
    api.reply = http_error(500)
    evalrunner("run", "old/evals/a b.yaml", "--out", "old/reports/run")
    moved = Path(shutil.move("old", "it's #1 é")).absolute()
    api.reply = "x"
    page = open_page(moved)
    page.goto((moved / "reports/run/index.html").as_uri())

    page.click("#steps .command")
    command = page.evaluate("getSelection().toString()")

    expect(page.locator("#steps")).not_to_contain_text("Run it in the folder")
    (tmp_path / "elsewhere").mkdir()
    with chdir("elsewhere"):
        assert evalrunner(*shlex.split(command)[1:]).exit_code == 0
    assert summary(moved / "reports/run")["outcome"] == "passed"


def test_a_report_does_not_replace_a_page_that_it_did_not_write(run_answers, evalrunner):
    folder = run_answers(answers(1)).folder
    (folder / "index.html").write_bytes(b"<h1>Mine</h1>")
    (folder / "summary.json").unlink()

    result = evalrunner("report", folder)

    assert (result.exit_code, (folder / "index.html").read_bytes()) == (2, b"<h1>Mine</h1>")
    assert "index.html" in result.stderr and not (folder / "summary.json").exists()


def test_a_large_report_replaces_only_its_own_data_files(run_answers, evalrunner, write, monkeypatch):
    monkeypatch.setattr(grid, "INLINE_SIZE", 1)
    theirs, folder = write("run/report-data/cases-old.js", "mine"), run_answers(answers(2)).folder
    assert evalrunner("report", folder).exit_code == 0

    clash = write("run/report-data/cases-1.js", "mine")

    assert (evalrunner("report", folder).exit_code, theirs.read_bytes(), clash.read_bytes()) == (2, b"mine", b"mine")
