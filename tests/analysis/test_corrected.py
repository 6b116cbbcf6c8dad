import json
from pathlib import Path

import pytest
from pytest import approx

from evalrunner.stats import score_interval

FROM_THE_PAGE = {"run": "2026-01-01T00:00:00Z", "repeat": 0}


@pytest.fixture
def calibrate(evalrunner, write):
    def calibrate(rows):
        write("labels.jsonl", rows)
        return json.loads(evalrunner("calibrate", "run", "--labels", "labels.jsonl", "--json").stdout)

    return calibrate


def labels(passing, failing, **fields):
    words = dict.fromkeys(passing, "pass") | dict.fromkeys(failing, "fail")
    return [{"case_id": f"c{n}", "label": word} | fields for n, word in words.items()]


def lenient(**fields):
    """For a grader that passes c0 to c159 of 200. A quarter of its passes are false, so the truth is 60%."""
    return labels(range(30), [*range(30, 40), *range(160, 170)], **fields)


LENIENT = "1 " * 160 + "0 " * 40


def test_a_lenient_judges_score_is_corrected_on_the_runs_page_until_the_run_changes(stored, calibrate, evalrunner):
    stored(LENIENT)

    found = calibrate(lenient())

    (low, high), alone = found["corrected"]["ci"], score_interval([1] * 30 + [0] * 20)
    assert (found["corrected"]["score"], found["corrected"]["uncorrected"]) == approx((0.6, 0.8))
    assert low < 0.6 < high < 0.8 and high - low < alone.high - alone.low
    assert "labels are a random sample" in found["corrected_notes"][0]
    assert "pass rate is <b>60.0%" in Path("run/index.html").read_text(encoding="utf-8")
    stored("0 " + LENIENT[2:])
    evalrunner("report", "run")
    page = Path("run/index.html").read_text(encoding="utf-8")
    assert "Out of date" in page and "60.0%" not in page


def test_a_regraded_copy_is_corrected_by_the_labels_of_its_original(write_eval, write, run, evalrunner):
    cases = [{"id": f"c{n}", "input": n, "expected": "yes", "output": "yes" if n < 160 else "no"} for n in range(200)]
    write_eval(cases, app={"type": "recorded"})
    run()
    evalrunner("review", "out", "--import", write("given.jsonl", lenient()))
    write_eval(cases, app={"type": "recorded"}, graders=[{"type": "regex", "value": "no"}])
    evalrunner("regrade", "out", "--out", "copy")

    corrected = json.loads(evalrunner("calibrate", "copy", "--json").stdout)["corrected"]

    assert (corrected["score"], corrected["uncorrected"]) == approx((0.6, 0.2))


def test_labels_that_were_drawn_by_verdict_give_the_same_score(stored, calibrate):
    stored(LENIENT)
    assert calibrate(labels(range(30), [*range(30, 40), *range(160, 200)]))["corrected"]["score"] == approx(0.6)


def test_a_verdict_with_no_label_could_go_either_way(stored, calibrate):
    stored("1 " * 100 + "0 " * 100)
    low, high = calibrate(labels(range(20), range(20, 40)))["corrected"]["ci"]
    assert low < 0.25 and high > 0.75


def test_repeats_of_a_case_add_no_certainty_and_do_not_make_up_ten_labels(stored, calibrate):
    stored(LENIENT)
    once = calibrate(lenient())["corrected"]
    stored("111 " * 160 + "000 " * 40)
    assert calibrate(lenient())["corrected"]["ci"] == approx(once["ci"], abs=0.001)

    found = calibrate(labels(range(30), range(160, 169)))

    assert found["corrected"] is None and "30 and 9. Label more" in found["corrected_notes"][0]


def test_each_variant_is_corrected_by_its_own_labels(stored, calibrate):
    stored({"fair": "1 " * 120 + "0 " * 80, "fools": LENIENT, "unlabelled": LENIENT})

    found = calibrate(labels(range(50, 80), range(180, 200), variant="fair") + lenient(variant="fools"))

    *own, unlabelled = found["corrected_by_variant"].values()
    assert [each["score"] for each in own] == approx([0.6, 0.6]) and unlabelled is None
    assert "corrected score of unlabelled" in found["corrected_notes"][-1]


def test_a_variant_with_more_labels_does_not_count_for_more_in_the_whole_run(stored, calibrate):
    stored({"a": "1 " * 200, "b": "1 " * 200})
    rows = labels(range(90), range(90, 100), variant="a") + labels(range(100, 102), range(102, 120), variant="b")
    assert calibrate(rows)["corrected"]["score"] == approx((0.9 + 0.1) / 2)


def test_crashes_fail_unscored_trials_are_left_out_and_partial_credit_is_no_pass(stored, calibrate):
    def each(trial):
        is_crash = 200 <= int(trial.case_id[1:]) < 240
        return {"crashed": True, "grades": []} if is_crash else {"score": 0.5} if trial.score == 0 else {}

    stored(LENIENT + "0 " * 40 + "E " * 9, each=each)

    found = calibrate(lenient())

    assert found["corrected"]["score"] == approx(120 / 240) and "9 unscored trials" in found["corrected_notes"][-1]


def test_revised_and_undone_labels_count_as_first_given_and_skipped_answers_widen_the_interval(stored, calibrate):
    stored(LENIENT)
    rows = [row | {"position": n} for n, row in enumerate(lenient(**FROM_THE_PAGE))]
    whole = calibrate(rows)
    rows[30] |= {"label": "pass", "revised": True}
    rows[31] |= {"label": "", "undone": "fail"}
    assert (calibrate(rows)["corrected"], whole["corrected_notes"]) == (whole["corrected"], [])

    rows[-1]["position"] += 10
    skipping = calibrate(rows)

    low, high = whole["corrected"]["ci"]
    assert skipping["corrected"]["ci"] == approx([low - 10 / 60, high + 10 / 60])
    assert "10 answers that the labeller skipped" in skipping["corrected_notes"][0]
