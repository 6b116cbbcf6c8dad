# ruff: noqa: F811
"""Whole jobs on the labelling and calibration pages, and what becomes of the labels."""

import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser import TOUCH, browser, open_page  # noqa: F401
from tests.fake_api import last_user_text
from tests.reviewing import (
    ARABIC,
    HEBREW,
    another_tab,
    export,
    fits_the_screen,
    is_killed_after,
    lines_of,
    press,
    selected,
    suggested,
    words_of,
)

RELEASED = Path(__file__).parents[1] / "data/review-format-1"
JUDGE = {"type": "judge", "model": "claude-opus-5-6", "rubric": ["Is polite"]}


@pytest.fixture
def answered(write_eval, run):
    """Runs recorded answers: the grader passes "right" and fails any other."""

    def answered(*outputs, out="out"):
        cases = [
            {"id": f"c{n}", "input": "</script>?", "expected": "right", "output": x} for n, x in enumerate(outputs)
        ]
        write_eval(cases, app={"type": "recorded"})
        run(out=out)

    return answered


@pytest.fixture
def calibrated(evalrunner):
    return lambda *options, folder="out": json.loads(evalrunner("calibrate", folder, *options, "--json").stdout)


@pytest.fixture
def labelling(evalrunner, open_page):
    def labelling(*arguments, **options):
        assert evalrunner("review", "out", *arguments).exit_code == 0
        return open_page("out/review.html", **options)

    return labelling


def test_labels_are_given_blind_and_every_control_does_its_job(evalrunner, answered, labelling, open_page):
    answered("wrong", "right", "right")
    page, notes = labelling(watch=True), {}

    for n in range(3):
        assert not any(word in page.inner_text("#items") for word in ("Passed", "Failed", "agrees", "exact"))
        name = selected(page)
        notes[name] = f"about {name}"
        page.dblclick("[data-key=p]")
        assert (selected(page), page.inner_text("#tally")[:6]) == (name, f"{n + 1} of 3")
        assert ("Failed" if name == "c0" else "Passed") in page.inner_text("article.current .verdict")
        press(page, "c", notes[name], "Enter")
        [page.reload, lambda: press(page, "p"), lambda: page.click("#onward")][n]()
    for key, place in (("k", "2 of 3"), ("j", "3 of 3")):
        page.click(f"[data-key={key}]")
        assert place in page.inner_text("article.current .head")
    page.click("article.current .verdict summary")
    assert "exact" not in page.inner_text("article.current")
    was_open = page.is_visible("article.current .chat")
    page.click("article.current .answer summary")
    assert page.is_visible("article.current .chat") != was_open
    page.click("[data-key=f]")
    for key, revised in (("u", False), ("y", True)):
        page.click(f"[data-key={key}]")
        assert ("revised" in page.inner_text("#tally")) == revised
    press(page, "u", "k", "j", "f", "u", "y", "u", "n", "x")
    assert page.inner_text("#tally") == "3 of 3 done · the grader agrees on 2"
    page.click("#export")
    exported = export(page)
    [command] = suggested(evalrunner("review", "out", "--import", exported))
    found = json.loads(evalrunner(*command, "--json").stdout)

    assert {line["case_id"]: line["note"] for line in lines_of("out/labels.jsonl")} == notes
    assert [line["position"] for line in lines_of("out/labels.jsonl")] == [0, 1, 2]
    assert (found["true_passes"], found["false_fails"], found["model_labelled"], found["revised"]) == (2, 1, 0, 0)
    assert json.loads(evalrunner("calibrate", "out", "--labels", exported, "--json").stdout) == found
    assert "cannot be imported" in evalrunner("review", "eval.yaml", "--import", exported).stderr
    assert open_page.unoperated() == set()


def test_labels_changed_after_the_verdict_count_as_first_given(evalrunner, answered, labelling, calibrated, open_page):
    answered("right", "right", "wrong")
    page = labelling()
    for _ in range(3):
        press(page, *(["p", "u", "f"] if selected(page) == "c2" else ["p"]), "n")
    assert page.inner_text("#tally") == "3 of 3 done · the grader agrees on 2 · 1 revised"
    elsewhere = open_page("out/review.html")  # another browser, in which the labeller now knows the verdicts
    for _ in range(3):
        press(elsewhere, "f" if selected(elsewhere) == "c2" else "p", "n")

    for tab in (page, elsewhere):
        evalrunner("review", "out", "--import", export(tab))
        found = calibrated()
        assert (round(found["agreement"], 2), found["revised"], found["verdict"]) == (0.67, 1, "do_not_trust")
    assert "counted as first given" in evalrunner("calibrate", "out").stdout
    assert labelling().inner_text("#tally") == "3 of 3 done · the grader agrees on 2 · 1 revised"


def test_an_undone_label_leaves_the_file_and_an_old_export_does_not_revive_it(
    evalrunner, answered, labelling, calibrated
):
    answered("right", "right")
    page = labelling()
    press(page, "p", "n", "f")
    old, undone = export(page), selected(page)
    evalrunner("review", "out", "--import", old)
    press(page, "u")
    new = export(page)

    for writes, labels in ((0, 2), (1, 2), (1, 1)):  # it writes .gitignore, the undone labels, and then the others
        assert is_killed_after(writes, "review", "out", "--import", new)
        assert calibrated()["labels"] == labels
    assert evalrunner("review", "out", "--import", new).exit_code == 0
    assert "0 labels added" in evalrunner("review", "out", "--import", old).stderr

    assert undone not in Path("out/labels.jsonl").read_text("utf-8")
    for found in (calibrated(), calibrated("--labels", new)):
        assert (found["labels"], found["undone"]) == (1, 1)


def test_labels_fit_a_regraded_copy_and_no_other_runs_answers(evalrunner, write_eval, run, labelling, calibrated):
    def write_answers(expected, *outputs):
        cases = [{"input": f"q{n}", "expected": expected, "output": output} for n, output in enumerate(outputs)]
        write_eval(cases, app={"type": "recorded"})

    write_answers("a", "a", "b")
    run()
    page = labelling()
    press(page, "pp", "pp")
    exported = export(page)
    write_answers("a", "a", "c")
    run(out="other")
    write_answers("b", "a", "b")  # a case with no id gets a new one with its new expected value
    evalrunner("regrade", "out", "--out", "copy")

    for arguments in (("calibrate", "other", "--labels"), ("review", "other", "--import")):
        refused = evalrunner(*arguments, exported)
        assert (refused.exit_code, "an answer of another run" in refused.stderr) == (2, True)
    evalrunner("review", "other")
    assert another_tab(page, "other/review.html").inner_text("#tally") == "0 of 2 done"
    assert calibrated("--labels", exported, folder="copy")["disagreements"][0]["output"] == "a"
    evalrunner("review", "out", "--import", exported)
    assert calibrated(folder="copy")["labels"] == 2
    shutil.rmtree("out")
    assert "2 labels added" in evalrunner("review", "copy", "--import", exported).stderr
    assert calibrated(folder="copy")["labels"] == 2


def test_the_page_and_calibrate_check_the_same_grader(evalrunner, write_eval, run, api, labelling, calibrated):
    api.reply = lambda body: {"claim_1": {"evidence": "x", "holds": "rude" not in last_user_text(body)}}
    cases = [{"id": text, "input": "Hi", "output": text} for text in ("kind", "kind, sorry", "rude, sorry")]
    write_eval(cases, app={"type": "recorded"}, graders=[JUDGE, {"type": "contains", "value": "sorry"}], grade_twice=0)
    run()

    for arguments, grader, agreed in (((), "judge", 2), (("--grader", "contains"), "contains", 0)):
        page = labelling(*arguments)
        assert page.inner_text("#tally") == "0 of 3 done"
        assert f"grader {grader} alone" in page.inner_text(".caption")
        assert ("Is polite" in page.inner_text("article.current")) == (grader == "judge")
        for _ in range(3):
            press(page, "p" if selected(page) == "kind" else "f", "n")
        [words] = suggested(evalrunner("review", "out", "--import", exported := export(page)))
        found = json.loads(evalrunner(*words, "--json").stdout)
        assert page.inner_text("#tally").endswith(f"agrees on {agreed}")
        assert (found["grader"], found["true_passes"] + found["true_fails"]) == (grader, agreed)

    assert (calibrated()["grader"], calibrated()["labels"], len(lines_of("out/labels.jsonl"))) == ("judge", 3, 6)
    assert calibrated("--labels", exported)["grader"] == "contains"
    refused = evalrunner("calibrate", "out", "--labels", exported, "--grader", "judge")
    assert (refused.exit_code, 'given only for "contains"' in refused.stderr) == (2, True)


def test_a_long_right_to_left_answer_is_labelled_on_a_phone_and_read_on_the_calibration_page(
    evalrunner, write_eval, run, labelling, open_page
):
    answer = "\n".join(f"{HEBREW} {n}" for n in range(14))
    cases = [{"id": HEBREW, "input": ARABIC, "expected": ARABIC, "output": answer, "vars": {"plan": "gold member"}}]
    write_eval(cases, app={"type": "recorded"})
    run()
    page = labelling(**TOUCH)
    assert "gold member" in page.inner_text("article.current")

    page.tap("[data-key=p]")
    page.tap("#note")
    press(page, ARABIC)
    shown, verdict, panel = (page.locator(part).bounding_box() for part in (".answer", ".verdict", "#panel"))
    assert shown["y"] + shown["height"] <= verdict["y"]
    assert panel["height"] < page.viewport_size["height"] / 5
    expect(page.locator(".verdict")).to_be_in_viewport()
    export(page, lambda page: page.tap("#export"))
    assert fits_the_screen(page)
    evalrunner(*suggested(evalrunner(*words_of(page.inner_text("#next .command"))))[0])

    page = open_page("out/calibration.html", watch=True, **TOUCH)
    assert fits_the_screen(page)
    page.get_by_role("link", name="Disagreements").tap()
    assert all(text in page.inner_text("#disagreements") for text in ("gold member", ARABIC, answer))
    page.get_by_text("Conversation").tap()
    assert page.is_visible(".chat")
    page.tap(".trial > summary")
    assert page.is_hidden(".chat")
    for command in page.locator(".command").all_inner_texts():
        assert evalrunner(*words_of(command)).exit_code == 0
    assert open_page.unoperated() == {"nav link to .html"}
    page.get_by_role("link", name="Back to the run").tap()
    page.wait_for_url("**/out/index.html")


def test_a_crashed_trial_has_no_answer_to_label(evalrunner, write, answered, calibrated):
    answered("right", "wrong", "right")
    results = lines_of("out/results.jsonl")
    crash = {"crashed": True, "score": 0, "passed": False, "grades": [], "error": "KeyError"}
    write("out/results.jsonl", [row | crash if row["case_id"] == "c1" else row for row in results])

    evalrunner("review", "out")

    assert "2 answers" in Path("out/review.html").read_text("utf-8")
    found = calibrated("--labels", write("labels.csv", "id,label\nc0,pass\nc1,fail\n"))
    assert (found["labels"], found["unscored"]) == (1, 0)
    assert "the app crashed" in found["notes"][0]


def test_a_models_labels_stay_marked_and_never_replace_a_persons(evalrunner, write, answered, calibrated):
    answered("right", "right")

    evalrunner("review", "out", "--import", write("mine.csv", "id,label,run,grader\nc0,pass,7,Team A\n"), "--by", "Ada")
    evalrunner("review", "out", "--import", write("its.csv", "id,label\nc0,fail\nc1,fail\n"))  # with no terminal

    assert [line.get("labeller") for line in lines_of("out/labels.jsonl")] == ["Ada", None, None]
    assert "unknown origin" in evalrunner("calibrate", "out", "--labels", "its.csv").stdout
    found = calibrated()
    assert (found["true_passes"], found["false_passes"], found["model_labelled"]) == (1, 1, 1)


def test_an_import_keeps_what_a_person_wrote_in_the_runs_label_file(evalrunner, write, answered):
    answered("right", "right", "right")
    write("out/labels.jsonl", [{"case_id": "c0", "label": "pass", "ticket": 7}, {"case_id": "c1", "label": ""}])

    evalrunner("review", "out", "--import", write("more.csv", "id,label\nc2,fail\n"))

    lines = {line["case_id"]: line for line in lines_of("out/labels.jsonl")}
    assert (lines["c0"]["ticket"], lines["c1"]["label"], lines["c2"]["label"]) == (7, "", "fail")


@pytest.mark.parametrize("name", ["calibration.html", "calibration.json", "review.html"])
def test_a_file_of_the_users_in_the_runs_folder_is_not_replaced(evalrunner, write, answered, name):
    answered("right")
    mine = write(f"out/{name}", '{"mine": true}')
    labels = write("labels.csv", "id,label\nc0,pass\n")

    result = (
        evalrunner("review", "out") if name == "review.html" else evalrunner("calibrate", "out", "--labels", labels)
    )

    assert (result.exit_code, mine.read_text("utf-8")) == (2, '{"mine": true}')


@pytest.mark.parametrize(("labelled", "verdict", "command"), [(20, "too_few_labels", "review"), (120, "trust", "run")])
def test_calibrate_ends_with_a_command_that_works(evalrunner, write, answered, labelled, verdict, command):
    answered(*["right", "wrong"] * 60)
    labels = write("labels.jsonl", [{"case_id": f"c{n}", "label": n % 2 == 0} for n in range(labelled)])

    result = evalrunner("calibrate", "out", "--labels", labels, "--json")

    [words] = suggested(result)
    assert (json.loads(result.stdout)["verdict"], words[0], evalrunner(*words).exit_code) == (verdict, command, 0)


def test_the_first_releases_labels_fit_their_run_and_its_regraded_copy_only(evalrunner, run, calibrated):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    evalrunner("regrade", "run", "--out", "copy")
    run(out="other")

    for folder in ("run", "copy"):
        assert evalrunner("review", folder, "--import", "labels.jsonl").exit_code == 0
        found = calibrated(folder=folder)
        assert (found["labels"], found["agreement"], found["revised"]) == (4, 0.5, 1)
    assert "another run" in evalrunner("calibrate", "other", "--labels", "labels.jsonl").stderr
