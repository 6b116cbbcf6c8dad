import json
from pathlib import Path

import pytest


@pytest.fixture
def calibrate(evalrunner, write):
    """Calibrates the run in ./run against labels for c0, c1 and so on."""

    def calibrate(labels, *options):
        rows = [row if isinstance(row, dict) else {"label": row} for row in labels]
        path = write("labels.jsonl", [{"case_id": f"c{n}"} | row for n, row in enumerate(rows)])
        result = evalrunner("calibrate", "run", "--labels", path, "--json", *options)
        return json.loads(result.stdout) if result.exit_code == 0 else result.stderr

    return calibrate


def test_llmbars_figures_are_reproduced_and_the_weak_judge_is_rejected(evalrunner, write_eval, data):
    figures = {
        "gpt4_original": (0.95, 0.898, "too_few_labels"),
        "gpt4_swapped": (0.96, 0.918, "trust"),
        "chatgpt_original": (0.80, 0.603, "do_not_trust"),
        "chatgpt_swapped": (0.83, 0.638, "do_not_trust"),
    }
    path = write_eval(
        [{"file": str(data / "llmbar/natural.jsonl")}],
        app={"type": "recorded", "column": "gpt4_original_winner"},
        variants={judge: {"column": f"{judge}_winner"} for judge in figures},
        graders=[{"type": "exact", "value": "1"}],
    )
    evalrunner("run", path, "--out", "run")

    for judge, (agreement, kappa, verdict) in figures.items():
        arguments = ("calibrate", "run", "--column", "label", "--pass", "1", "--variant", judge)
        found = json.loads(evalrunner(*arguments, "--json").stdout)
        assert (found["agreement"], round(found["kappa"], 3), found["verdict"]) == (agreement, kappa, verdict)
        assert (
            len(found["disagreements"]) == found["false_passes"] + found["false_fails"] == round(100 - 100 * agreement)
        )
    assert "do not trust this judge" in evalrunner(*arguments).stdout
    assert found["disagreements"][0]["case_id"] in Path("run/calibration.html").read_text(encoding="utf-8")


def test_labels_are_read_as_people_write_them(stored, evalrunner, write):
    stored("1 1 1 1 0 0 0 0 1")
    words = ["Pass", "YES", " true", "0", "fail", "no", "FALSE", "1", ""]
    write("labels.csv", "ID;Label;Note\n" + "".join(f"c{n};{word};<b>{n}\n" for n, word in enumerate(words)))

    found = json.loads(evalrunner("calibrate", "run", "--labels", "labels.csv", "--json").stdout)

    assert (found["labels"], found["agreement"], found["kappa"]) == (8, 0.75, 0.5)
    assert [(item["case_id"], item["kind"]) for item in found["disagreements"]] == [
        ("c3", "false_pass"),
        ("c7", "false_fail"),
    ]
    assert "&lt;b&gt;3" in Path("run/calibration.html").read_text(encoding="utf-8")


def test_perfect_agreement_on_a_few_cases_is_too_few_labels_however_many_repeats(stored, calibrate):
    stored("1111111111 0000000000 " * 6)
    found = calibrate(["pass", "fail"] * 6)
    assert (found["labels"], found["agreement"], found["verdict"]) == (120, 1, "too_few_labels")


def test_a_judge_that_passes_everything_is_not_trusted_on_lopsided_labels(stored, calibrate):
    stored("1 " * 400)
    assert calibrate(["pass"] * 400)["verdict"] == "too_few_labels"
    assert calibrate(["pass"] * 390 + ["fail"] * 10)["verdict"] == "do_not_trust"


def test_unscored_grades_and_stray_labels_are_counted_and_never_help(stored, calibrate):
    stored("1 0 " * 30 + "G " * 20)
    assert calibrate(["pass", "fail"] * 30)["verdict"] == "trust"

    found = calibrate(["pass", "fail"] * 41)

    assert (found["agreement"], found["unscored"], found["unmatched"], found["verdict"]) == (1, 20, 2, "too_few_labels")


def test_a_models_labels_stay_marked_and_a_person_overrules_them(stored, calibrate):
    stored("1 1")
    by_model = {"label": "fail", "labelled_by": "model"}

    found = calibrate([by_model, "pass", by_model | {"case_id": "c1"}])

    assert (found["labels"], found["model_labelled"]) == (2, 1)
    assert [item["labelled_by"] for item in found["disagreements"]] == ["model"]
    assert "model-labelled" in found["notes"][0]


def test_a_label_is_matched_to_its_own_variant_and_repeat(stored, calibrate):
    stored({"a": "10", "b": "01"})
    labels = [
        {"case_id": "c0", "variant": variant, "repeat": repeat, "label": label}
        for variant, repeat, label in [("a", 0, "pass"), ("a", 1.0, "fail"), ("b", 0, "pass")]
    ]
    assert (calibrate(labels)["false_fails"], calibrate(labels, "--variant", "a")["agreement"]) == (1, 1)


def test_one_label_never_stands_for_different_answers(evalrunner, write, write_eval, calibrate):
    answers = {"c0": ["Yes", "Yes"], "c1": ["Yes", "No"]}
    rows = [
        {"id": name, "input": name, "repeat": n, "output": outputs[n]}
        for name, outputs in answers.items()
        for n in range(2)
    ]
    write("cases.jsonl", rows)
    path = write_eval([{"file": "cases.jsonl"}], app={"type": "recorded"}, graders=[{"type": "exact", "value": "Yes"}])
    evalrunner("run", path, "--out", "run")

    assert 'labels.jsonl:2: the repeats of "c1" have different answers' in calibrate(["pass", "pass"])
    found = calibrate(["pass", {"label": "pass", "repeat": 0}])
    assert (found["labels"], found["agreement"]) == (3, 1)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["pass", "maybe"], [], 'labels.jsonl:2: the label "maybe"'),
        ([{"grade": "pass"}], [], 'no column "label"'),
        ([""], [], "no labels"),
        ([{"label": "pass", "repeat": "first"}], [], "whole number"),
        (["pass"], [], "--variant"),
        (["pass"], ["--variant", "a", "--grader", "exct"], 'did you mean "exact"'),
        ([{"label": "pass", "case_id": "nobody"}], ["--variant", "a"], "no label is for a trial"),
        (["pass", {"label": "fail", "case_id": "c0"}], ["--variant", "a"], "contradicts"),
        (["", "pass"], ["--variant", "a"], "has a grade"),
    ],
)
def test_unusable_labels_get_a_place_and_a_cause(stored, calibrate, labels, options, message):
    stored({"a": "1 E", "b": "1 1"})
    assert message in calibrate(labels, *options)
