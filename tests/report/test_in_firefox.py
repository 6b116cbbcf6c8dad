"""The main jobs again in Firefox, which keeps a storage for each file, and restores forms on a reload."""

import json
from pathlib import Path

import pytest

from evalrunner.config import load_eval
from tests.firefox import eventually, firefox
from tests.reviewing import HEBREW

pytestmark = pytest.mark.needs("firefox")


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as browser:
        yield browser


@pytest.fixture
def browser(started):
    started.errors.clear()
    yield started
    assert started.errors == []


def shows(browser, selector, text):
    return eventually(lambda: any(text in found for found in browser.texts(selector)))


@pytest.mark.parametrize("width", [1280, 375])
def test_decisions_outlast_a_reload_and_are_imported_once(width, browser, evalrunner, write, write_eval):
    file = write("cases.csv", "id,input,expected\na,one,1\nb,two,2\nc,three,3\n")
    write_eval([{"file": "cases.csv"}])
    evalrunner("review", "eval.yaml")
    browser.open("reports/test/review.html", width=width)

    browser.click("button", "Approve")
    browser.press("r", "stale", "Enter", "e", HEBREW, "Enter", "k", "k", "e", "a slip", "Enter")
    browser.reload()
    browser.click("button", "Undo")
    with browser.saving("export.jsonl"):
        browser.click("#export")
    assert evalrunner("review", "eval.yaml", "--import", "export.jsonl").exit_code == 0

    evaluation = load_eval(Path("eval.yaml"))
    assert {case.id: case.expected for case in evaluation.cases} == {"a": "1", "c": HEBREW}
    assert [case.id for case in evaluation.retired] == ["b"]
    file.write_text(file.read_text("utf-8").replace("stale", ""), "utf-8")
    evalrunner("review", "eval.yaml")
    browser.reload()
    assert browser.texts("#tally") == ["2 of 3 done"]


def test_a_second_eval_of_the_same_name_at_the_same_address_starts_empty(browser, evalrunner):
    for project in ("first", "second"):
        evalrunner("init", f"{project}/my-eval")
    evalrunner("review", "first/my-eval/eval.yaml")
    browser.open("reports/my-eval/review.html")
    browser.press("a", "a")
    assert shows(browser, "#tally", "2 of 8 done")

    evalrunner("review", "second/my-eval/eval.yaml")
    browser.reload()
    assert browser.texts("#tally") == ["0 of 8 done"]

    evalrunner("review", "first/my-eval/eval.yaml")
    browser.reload()
    assert browser.texts("#tally") == ["2 of 8 done"]


def test_labels_and_comments_stay_with_their_answers_through_a_reload(browser, evalrunner, write_eval, run):
    cases = [{"id": name, "input": name, "expected": "yes", "vars": {"output": "yes"}} for name in "abc"]
    write_eval(cases, app={"type": "recorded"})
    run()
    evalrunner("review", "out")
    browser.open("out/review.html")
    [first] = browser.texts("article.current .head b")

    browser.press("f", "c", "too short", "Enter", "p")
    browser.reload()
    browser.click("button", "Pass")
    with browser.saving("export.jsonl"):
        browser.press("x")
    evalrunner("review", "out", "--import", "export.jsonl")

    labels = map(json.loads, Path("out/labels.jsonl").read_bytes().splitlines())
    assert {label["case_id"] == first: label.get("note") or None for label in labels} == {
        True: "too short",
        False: None,
    }
    assert json.loads(evalrunner("calibrate", "out", "--json").stdout)["agreement"] == 0.5


def test_a_case_is_found_and_its_folds_open(browser, write, write_eval, run):
    source = """
        def answer(input, state):
            print("looked up the table")
            state["booked"] = "window seat"
            return input
    """
    write("app.py", source)
    cases = {"order 34": "no", "it's <b>": "no", HEBREW: "no"}
    write_eval(cases, app={"type": "python", "function": "app.py:answer"}, state={"booked": None})
    run()
    browser.open("out/index.html")

    browser.press("/", "34")
    eventually(lambda: len(browser.texts("#rows tr")) == 1)
    browser.reload()
    eventually(lambda: len(browser.texts("#rows tr")) == 1)
    browser.click("#rows a", "order 34")
    shows(browser, "#view", "order 34")
    assert not any("looked up" in text or "window seat" in text for text in browser.texts("#view"))
    for title in browser.texts("#view details:not([open]) > summary"):
        browser.click("#view summary", title)

    assert shows(browser, "#view", "window seat") and shows(browser, "#view", "looked up the table")
    browser.press("Escape")
    assert eventually(lambda: browser.texts("#view") == [])
