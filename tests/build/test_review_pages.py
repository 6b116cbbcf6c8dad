import json
from pathlib import Path

from evalrunner.config import load_eval
from tests.browser import PHONE, browser, open_page  # noqa: F401

MARKUP = "</script><img src=x onerror=alert(1)>"


def press(page, *keys):
    """A word is a key's name if it starts with a capital, and else is typed."""
    for key in keys:
        (page.keyboard.press if key[0].isupper() else page.keyboard.type)(key)


def export(page):
    with page.expect_download() as download:
        press(page, "x")
    download.value.save_as(download.value.suggested_filename)
    return download.value.suggested_filename


def test_cases_make_the_round_trip_from_the_keyboard(evalrunner, write_eval, open_page):  # noqa: F811
    cases = [
        {"id": "a", "input": MARKUP, "expected": "1", "source": "synthetic"},
        {"id": "b", "input": "two", "expected": "2"},
        {"id": "c", "input": "three", "expected": "3", "tags": ["old"]},
        {"id": "d", "input": {"order": 12345678901234567891}, "expected": "4"},
        {"id": "e", "input": "five", "expected": "5"},
    ]
    write_eval(cases)
    evalrunner("review", "eval.yaml")
    page = open_page("reports/test/review.html")
    assert MARKUP in page.inner_text("article.current")
    assert "model-written" in page.inner_text("article.current")

    press(page, "a", "r", "a duplicate", "Enter")
    page.reload()
    assert page.inner_text("#tally") == "2 of 5 done · 1 rejected"
    press(page, "t", "x, y", "Enter", "e", "33", "Enter", "j", "i")
    page.fill("#lines", '{"order": 12345678901234567892')
    press(page, "Enter")
    assert "must be JSON" in page.inner_text("#invalid")
    press(page, "}", "Enter", "j", "a", "u", "k", "k", "k", "k", "a", "u", "a")
    result = evalrunner("review", "eval.yaml", "--import", export(page))

    assert "3 approved, 2 corrected or retagged, 1 retired\n1 case still unreviewed" in result.stderr
    evaluation = load_eval(Path("eval.yaml"))
    a, c, d, _ = evaluation.cases
    assert (a.source, c.tags, c.expected, d.input) == ("synthetic", ["x", "y"], "33", {"order": 12345678901234567892})
    assert 'retired: "a duplicate"' in Path("eval.yaml").read_text("utf-8")
    evalrunner("review", "eval.yaml")
    page.reload()
    assert page.inner_text("#tally") == "3 of 4 done"
    assert "five" in page.inner_text("article.current")


def test_labels_are_given_blind_and_reach_calibrate(evalrunner, write_eval, run, open_page):  # noqa: F811
    cases = [
        {"id": f"c{n}", "input": MARKUP, "expected": "right", "output": "right" if n else "wrong"} for n in range(3)
    ]
    write_eval(cases, app={"type": "recorded"})
    run()
    evalrunner("review", "out")
    page = open_page("out/review.html", viewport=PHONE)

    for _ in range(3):
        shown = page.inner_text("#items")
        assert not any(word in shown for word in ("Passed", "Failed", "agrees", "exact"))
        page.click("[data-key=p]")
        if "wrong" in shown:
            assert "Failed" in page.inner_text("#verdict")
            press(page, "c", "fine by me", "Enter", "p")
        page.reload()
    assert page.inner_text("#tally") == "3 of 3 done · the grader agrees on 2"
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    exported = export(page)
    assert evalrunner("review", "out", "--import", exported).exit_code == 0

    for labels in (exported, "out/labels.jsonl"):
        found = json.loads(evalrunner("calibrate", "out", "--labels", labels, "--json").stdout)
        assert (found["true_passes"], found["false_fails"], found["model_labelled"]) == (2, 1, 0)
        assert "fine by me" in json.dumps(found["disagreements"])
    run(out="other")
    assert "another run" in evalrunner("review", "other", "--import", exported).stderr
    assert "cannot be imported" in evalrunner("review", "eval.yaml", "--import", exported).stderr


def test_a_models_labels_stay_marked_and_never_replace_a_persons(evalrunner, write, write_eval, run):
    write_eval([{"id": name, "input": name, "expected": "x", "output": "x"} for name in "ab"], app={"type": "recorded"})
    run()

    def labels(names, label):
        return write("labels.jsonl", [{"case_id": n, "variant": "default", "repeat": 0, "label": label} for n in names])

    evalrunner("review", "out", "--import", labels("a", "pass"))
    evalrunner("review", "out", "--import", labels("ab", "fail"), "--by-model")

    found = json.loads(evalrunner("calibrate", "out", "--labels", "out/labels.jsonl", "--json").stdout)
    assert (found["true_passes"], found["false_passes"], found["model_labelled"]) == (1, 1, 1)


def test_a_page_never_replaces_another_file(evalrunner, write_eval):
    before = write_eval({"a": "b"}).read_bytes()

    assert evalrunner("review", "eval.yaml", "--out", "eval.yaml").exit_code == 2
    assert Path("eval.yaml").read_bytes() == before
