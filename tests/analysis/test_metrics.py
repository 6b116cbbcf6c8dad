"""Named metrics: in a run's summary and reports, in gates, and in comparisons."""

import csv
import json
import shutil
from itertools import product
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import pytest

from evalrunner import stats
from evalrunner.analysis.comparison import compare_variants
from evalrunner.analysis.results import results_by_variant
from evalrunner.analysis.summary import summarise
from evalrunner.records import Grade
from evalrunner.store import open_run
from tests.docs.pages import ROOT, blocks
from tests.store import samples

RECORDED = {"type": "recorded"}
CHECKS = """
def read(output, key):
    return output[key]

def maybe(output):
    return output["maybe"] if "maybe" in output else None

def forgetful(output):
    if output.get("maybe"):
        return True

def half_forgetful(output):
    if "maybe" not in output:
        return None
    if output["maybe"]:
        return True

def with_helper(output):
    def helper():
        return None
    return output.get("missing")

def guarded(output):
    try:
        if "maybe" in output:
            return None
        else:
            raise KeyError
    except KeyError:
        return False
"""


def reads(key, **options):
    return {"type": "python", "name": key, "function": "checks.py:read", "args": {"key": key}, **options}


@pytest.fixture
def graded(write, write_eval, run):
    """Runs recorded outputs. Gives the command's result, with the first variant of summary.json."""
    write("checks.py", CHECKS)

    def graded(outputs, *graders, expected=None, out="out", **settings):
        expected = expected or ["yes"] * len(outputs)
        rows = [{"id": f"c{n}", "input": f"q{n}", "expected": expected[n]} for n in range(len(outputs))]
        write(
            "cases.jsonl",
            [row | {"output": output} for row, output in zip(rows, outputs, strict=True)],
        )
        write_eval([{"file": "cases.jsonl"}], app=RECORDED, graders=list(graders), grade_twice=0, **settings)
        result = run(out=out)
        if result.exit_code != 2:
            result.variant = json.loads(Path(out, "summary.json").read_text("utf-8"))["variants"][0]
        return result

    return graded


def exact(name):
    return {"type": "exact", "name": name, "extract": f"$.{name}"}


def answers(**rates):
    """100 outputs. Each key is "yes" in its first so many."""
    return [{key: "yes" if n < rate else "no" for key, rate in rates.items()} for n in range(100)]


def test_a_blended_score_does_not_hide_wrong_answers(graded):
    gates = {"min_score": 0.7, "min_metric": {"right": 0.7}}

    result = graded(answers(found=100, right=46), exact("found"), exact("right"), gates=gates)

    assert (result.exit_code, result.variant["score"]) == (1, 0.73)
    right = result.variant["metrics"]["right"]
    assert (right["value"], right["ci"]) == (0.46, pytest.approx([0.365, 0.559], abs=0.001))
    assert "right is 46%; the minimum is 70%" in result.stdout
    for report in (result.stdout, *(Path("out", name).read_text("utf-8") for name in ("summary.md", "index.html"))):
        assert "46.0% (36.5% to 55.9%)" in report
    properties = {each.get("name"): each.get("value") for each in ElementTree.parse("out/junit.xml").iter("property")}
    assert (properties["metric:right"], float(properties["metric_low:right"])) == ("0.46", right["ci"][0])


def test_a_fall_in_one_grader_is_a_regression_though_the_score_stays(graded, evalrunner):
    graders = exact("grounded"), exact("right")
    graded(answers(grounded=100, right=50), *graders, out="before")
    gated = graded(answers(grounded=50, right=100), *graders, gates={"no_regression": "before"})

    result = evalrunner("compare", "before", "out", "--out", "compared")

    found = json.loads(Path("compared/comparison.json").read_text("utf-8"))
    assert (result.exit_code, gated.exit_code) == (1, 1)
    assert (found["difference"], found["score_verdict"], found["verdict"]) == (0, "within_noise", "worse")
    assert {name: (row["difference"], row["verdict"], row["confidence"]) for name, row in found["metrics"].items()} == {
        "grounded": (-0.5, "worse", 0.975),
        "right": (0.5, "better", 0.975),
    }
    assert "Worse: grounded -50.0 points" in result.stdout
    assert "grounded went from 100% to 50%" in gated.stdout
    assert "50 cases worse in grounded" in Path("compared/index.html").read_text("utf-8")


def test_a_constant_classifier_fails_a_gate_on_macro_f1(graded):
    expected, gates = ["ok"] * 172 + ["spam", "fraud"] * 14, {"min_score": 0.85, "min_metric": {"label.macro_f1": 0.6}}

    result = graded(["ok"] * 200, {"type": "label"}, expected=expected, gates=gates)

    metrics = result.variant["metrics"]
    assert (result.exit_code, round(metrics["label.macro_f1"]["value"], 2)) == (1, 0.31)
    assert metrics["label.balanced_accuracy"]["value"] == pytest.approx(1 / 3)
    assert metrics["label.macro_f1"]["ci"][1] < 0.6
    assert "label.macro_f1 30.8% (" in result.stdout


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_metrics_of_labels_equal_scikit_learns():
    from sklearn.metrics import balanced_accuracy_score, f1_score

    for seed in range(40):
        random = Random(seed)
        labels = "abcdefg"[: random.randint(2, 7)]
        expected = random.choices(labels, range(1, len(labels) + 1), k=random.randint(3, 80))
        predicted = [label if random.random() < 0.6 else random.choice([*labels, None]) for label in expected]
        cases, pair = list(zip(zip(expected, predicted, strict=True))), (expected, list(map(str, predicted)))
        classes = sorted({*expected, *predicted} - {None})

        macro_f1 = f1_score(*pair, labels=classes, average="macro")
        assert stats.label_metric("macro_f1", cases).value == pytest.approx(macro_f1)
        assert stats.label_metric("balanced_accuracy", cases).value == pytest.approx(balanced_accuracy_score(*pair))


def test_repeats_of_a_case_do_not_narrow_macro_f1s_interval_or_fill_a_class():
    cases = [(("a", "a"),)] * 20 + [(("b", "a"),)] * 3 + [(("b", "b"),)] * 7
    once, thrice = (stats.label_metric("macro_f1", [pairs * repeats for pairs in cases]) for repeats in (1, 3))

    assert stats.label_interval(thrice) == pytest.approx(stats.label_interval(once))
    assert thrice.has_enough
    assert not stats.label_metric("macro_f1", [pairs * 3 for pairs in cases[:-1]]).has_enough


def test_the_worst_predictions_are_the_worst_of_all_that_are_possible():
    seen = [("a", "a")] * 20 + [("b", "b")] * 3 + [("c", "c")] * 6 + [("c", "a")]

    def macro_f1(expected, predicted):
        return stats.label_metric("macro_f1", list(zip([*seen, *zip(expected, predicted, strict=True)]))).value

    for labels, expected in product(("abc", "abcd"), product("abc", repeat=3)):
        worst = min(macro_f1(expected, predicted) for predicted in product([*labels, None], repeat=3))
        assert macro_f1(expected, stats.worst_predictions(expected, seen, labels)) == pytest.approx(worst)


def test_an_eval_with_one_grader_reports_no_more_than_its_score(graded, evalrunner):
    result = graded(["yes", "no"], {"type": "exact", "name": "solo"})

    compared = evalrunner("compare", "out", "out")
    assert result.variant["metrics"]["solo"]["ci"] == result.variant["ci"]
    assert "solo" not in result.stdout + compared.stdout + Path("out/summary.md").read_text("utf-8")
    assert 'id="metrics"' not in Path("out/index.html").read_text("utf-8")


def test_a_code_grader_reports_parts_and_one_that_only_measures_fails_nothing(graded):
    parts = [{"recall": 1, "words": 30, "toxic": 0}, {"recall": 0.5, "words": 10, "toxic": None}]
    outputs = [{"main": True, "extra": {"score": 0, "metrics": metrics}} for metrics in parts]
    extra = reads("extra", measure_only=True, lower_is_better=["words"])

    result = graded(outputs, reads("main"), extra, gates={"max_metric": {"extra.words": 15}})

    assert (result.variant["score"], result.variant["trials"]["passed"]) == (1, 2)
    assert {name: (row["value"], row["cases"], bool(row["ci"])) for name, row in result.variant["metrics"].items()} == {
        "main": (1, 2, True),
        "extra": (0, 2, True),
        "extra.words": (20, 2, False),
        "extra.recall": (0.75, 2, True),
        "extra.toxic": (0, 1, True),
    }
    assert (result.exit_code, "extra.words is 20; the maximum is 15" in result.stdout) == (1, True)
    rows = csv.DictReader(Path("out/results.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [(row["score:extra.recall"], row["score:extra.toxic"]) for row in rows] == [("1.0", "0.0"), ("0.5", "")]


def test_a_grader_that_does_not_apply_is_no_error_but_cannot_pass_a_trial(graded):
    outputs = [{"main": True, "maybe": False}, {"main": True}, {"main": {"score": None}}, {"main": {"metrics": 3}}]

    result = graded(outputs, reads("main"), {"type": "python", "name": "maybe", "function": "checks.py:maybe"})

    trials = {row["case_id"]: row for row in map(json.loads, Path("out/results.jsonl").read_text("utf-8").splitlines())}
    assert [(trials[f"c{n}"]["score"], trials[f"c{n}"]["passed"]) for n in range(3)] == [
        (0.5, False),
        (1, True),
        (None, None),
    ]
    assert trials["c2"]["error"] == "no grader that scores applies to this trial"
    assert "not an object of names and numbers" in trials["c3"]["error"]
    assert (result.exit_code, result.variant["metrics"]["maybe"]["cases"]) == (3, 1)


def test_a_function_that_may_have_forgotten_to_return_is_an_error(graded):
    names = ["forgetful", "half_forgetful", "with_helper", "guarded"]

    result = graded([{"maybe": False}], *({"type": "python", "name": n, "function": f"checks.py:{n}"} for n in names))

    grades = json.loads(Path("out/results.jsonl").read_text("utf-8"))["grades"]
    assert [grade["grader"] for grade in grades if grade.get("error")] == names[:3]
    assert "returned nothing" in result.stdout


def test_an_app_is_not_better_for_making_a_grader_stop_applying(graded, evalrunner):
    graders = reads("main"), {"type": "python", "name": "maybe", "function": "checks.py:maybe"}
    gates = {"min_metric": {"maybe": 0.9}}
    graded([{"main": True, "maybe": n < 8} for n in range(20)], *graders, out="before")
    dodged = graded([{"main": True, "maybe": True}] * 8 + [{"main": True}] * 12, *graders, out="dodged", gates=gates)
    graded([{"main": True, "maybe": True}] * 19 + [{"main": True}], *graders, out="mended")

    result = evalrunner("compare", "before", "dodged")

    assert "Higher only where a grader does not apply: +30.0 points" in result.stdout
    assert "maybe is 100% on 8 of 20 cases; the minimum is 90%" in dodged.stdout
    assert "to 100.0%) on 8 cases" in Path("dodged/index.html").read_text("utf-8")
    found = [json.loads(evalrunner("compare", "before", run, "--json").stdout) for run in ("dodged", "mended")]
    assert [each["verdict"] for each in found] == ["within_noise", "better"]


def test_a_command_gets_its_args_and_reports_parts(graded, write):
    script = """
        import json, os
        args = json.load(open(os.environ["EVALRUNNER_CASE"]))["args"]
        print(json.dumps({"score": 1, "metrics": args}))
    """
    write("check.py", script)
    command = {"type": "command", "run": ["python", "-S", "check.py"], "output": "json", "args": {"half": 0.5}}

    result = graded(["yes"], command, gates={"min_metric": {"command.half": 0.5, "command.hlaf": 0}})

    assert (result.exit_code, result.variant["metrics"]["command.half"]["value"]) == (3, 0.5)
    assert 'no scored trial has the metric "command.hlaf"; did you mean "command.half"?' in result.stdout


@pytest.mark.parametrize(
    ("grader", "gates", "message"),
    [
        ({"type": "label"}, {"min_metric": {"label.macro_fl": 0.5}}, 'did you mean "label.macro_f1"?'),
        ({"type": "label"}, {"min_metric": {"label": 90}}, "write 90% as 0.9"),
        ({"type": "label"}, {"max_metric": {"label": 0.9}}, "higher is better"),
        (reads("a", lower_is_better=["b"]), {"min_metric": {"a.b": 0.9}}, "give it a `max_metric`"),
        ({"type": "exact", "measure_only": True}, {}, "only graders with `measure_only`"),
        (reads("a") | {"args": {"key": "a", "kye": 1}}, {}, "has no parameter `kye`"),
        (reads("a") | {"args": {"key": "a", "output": 1}}, {}, "would hide the trial's own `output`"),
    ],
)
def test_a_mistake_about_metrics_is_refused_before_the_run(graded, grader, gates, message):
    result = graded(["yes"], grader, gates=gates)

    assert result.exit_code == 2
    assert message in result.stderr


TWO = [{"type": "exact", "name": "exact"}, reads("code", measure_only=True, lower_is_better=["toxic"])]


def with_parts(**parts):
    """For `stored`: a second grader reports these in every graded trial."""
    return lambda trial: {"grades": trial.grades and [*trial.grades, Grade(1.0, "", True, "code", metrics=parts)]}


@pytest.mark.parametrize(
    ("gate", "limit", "verdict"),
    [
        *[("min", 0.6, "pass"), ("min", 0.7, "undecided"), ("min", 0.9, "fail")],
        *[("max", 0.4, "pass"), ("max", 0.3, "undecided"), ("max", 0.1, "fail")],
    ],
)
def test_unscored_trials_count_against_a_gate_on_a_metric(stored, gate, limit, verdict):
    gates = {f"{gate}_metric": {"code.recall" if gate == "min" else "code.toxic": limit}}

    run = stored("11 11 11 E-", each=with_parts(recall=0.8, toxic=0.2), graders=TWO, gates=gates)

    assert [found["verdict"] for found in summarise(run)["gates"]] == [verdict]


def test_a_limit_above_one_shows_that_a_part_is_an_amount_which_has_no_worst_value(stored):
    run = stored("1 1 1 E", each=with_parts(toxic=1), graders=TWO, gates={"max_metric": {"code.toxic": 2}})

    (gate,) = summarise(run)["gates"]

    assert (gate["verdict"], gate["message"].endswith("the maximum is 2")) == ("undecided", True)


def test_a_gate_on_a_metric_that_applies_to_nothing_does_not_call_it_misspelt(stored):
    run = stored("1 1", each=with_parts(), graders=TWO, gates={"max_metric": {"code.toxic": 0.1}})

    (gate,) = summarise(run)["gates"]

    assert (gate["verdict"], gate["message"]) == ("undecided", "code.toxic applies to no scored trial")


@pytest.mark.parametrize(("right", "wrong", "code"), [(2, 0, 3), (1, 1, 1), (10, 0, 0)])
def test_a_gate_does_not_pass_on_the_few_cases_that_an_app_did_not_avoid(graded, right, wrong, code):
    outputs = [{"maybe": True}] * right + [{"maybe": False}] * wrong + [{}] * 20
    maybe = {"type": "python", "name": "maybe", "function": "checks.py:maybe", "measure_only": True}

    result = graded([each | {"a": "yes"} for each in outputs], exact("a"), maybe, gates={"min_metric": {"maybe": 0.9}})

    assert result.exit_code == code


def test_a_crash_is_the_worst_value_of_every_metric(stored):
    def each(trial):
        crashed = {"crashed": True, "grades": (), "error": "boom"}
        return crashed if not trial.passed else with_parts(recall=1.0, toxic=0.0)(trial)

    metrics = summarise(stored("1 1 1 0", each=each, graders=TWO))["variants"][0]["metrics"]

    assert [metrics[name]["value"] for name in ("code", "code.recall", "code.toxic")] == [0.75, 0.75, 0.25]


def test_crashes_and_errors_count_against_macro_f1(write, write_eval, run):
    app = """
        def answer(input):
            if input.endswith("down"):
                raise ConnectionError
            return {"a1": "a", "a2": "a", "b1": "b"}[input]
    """
    write("app.py", app)
    cases = {name: name[0] for name in ("a1", "a2", "b1", "b-crash", "a-down")}
    settings = {"graders": [{"type": "label"}], "gates": {"min_metric": {"label.macro_f1": 0.7}}}
    write_eval(cases, app={"type": "python", "function": "app.py:answer"}, limits={"retries": 0}, **settings)

    summary = json.loads(run("--json").stdout)

    found = summary["variants"][0]["metrics"]["label.macro_f1"]
    assert (found["value"], found["ci"]) == (pytest.approx((1 + 2 / 3) / 2), None)
    assert summary["gates"][0]["message"].startswith("label.macro_f1 is 65% to 83.33%, depending on 1 unscored trial")
    assert summary["outcome"] == "incomplete"


def compared(stored, before, after, sketch="1 " * 30, **gates):
    sides = (("a", "1 " * 30, before), ("b", sketch, after))
    runs = (stored(text, name, each=with_parts(**parts), graders=TWO, gates=gates) for name, text, parts in sides)
    return compare_variants(*(results_by_variant(run)[0] for run in runs))


def test_a_part_makes_a_comparison_worse_only_if_it_is_gated_and_in_its_own_direction(stored):
    low, high, gate = {"toxic": 0.0}, {"toxic": 0.6}, {"max_metric": {"code.toxic": 1}}

    reported = compared(stored, low, high)

    assert (reported["verdict"], reported["metrics"]["code.toxic"]["verdict"]) == ("within_noise", "worse")
    assert compared(stored, low, high, **gate)["verdict"] == "worse"
    assert compared(stored, high, low, **gate)["verdict"] == "within_noise"
    assert compared(stored, {"toxic": 100}, {"toxic": 160}, **gate)["verdict"] == "worse"


def test_unscored_trials_that_could_hide_a_worse_metric_leave_a_comparison_open(stored):
    gates = {"min_metric": {"code.recall": 0}}

    found = compared(stored, {"recall": 1.0}, {"recall": 0.92}, "1 " * 27 + "E E E", **gates)

    assert (found["score_verdict"], found["outcome"]) == ("within_noise", "incomplete")
    assert "code.recall could be worse" in found["reason"]


def test_a_crash_does_not_leave_the_comparison_of_an_amount_open_for_ever(stored):
    def each(trial):
        return with_parts(toxic=40)(trial) if trial.passed else {"crashed": True, "grades": (), "error": "boom"}

    (side,) = results_by_variant(stored("1 1 1 0", each=each, graders=TWO, gates={"max_metric": {"code.toxic": 50}}))

    assert compare_variants(side, side)["outcome"] == "passed"


def test_a_comparison_says_where_a_gated_metric_stopped_applying(stored):
    found = compared(stored, {"recall": 1.0}, {}, min_metric={"code.recall": 0})

    assert "code.recall leaves out 30 cases where it applied before the change, but not after it." in found["notes"]


def test_a_run_of_the_first_release_gets_its_metrics_from_its_grades(evalrunner, tmp_path):
    old = shutil.copytree(samples.FORMAT_1, tmp_path / "old") / "run"

    assert evalrunner("report", old).exit_code == 0

    variant = summarise(open_run(old))["variants"][0]
    stored = json.loads((samples.FORMAT_1 / "run/summary.json").read_bytes())["variants"][0]["by_grader"]
    assert {name: variant["metrics"][name]["value"] for name in stored} == {
        n: row["score"] for n, row in stored.items()
    }
    assert variant["metrics"]["label.macro_f1"]["value"] > 0


def test_the_guides_example_prints_what_the_guide_shows(write, run):
    page = ROOT / "docs/reference/metrics.md"
    write("eval.yaml", blocks(page, "yaml")[0].content)
    write("checks.py", blocks(page, "python")[0].content)

    result = run()

    assert result.exit_code == 1
    assert set(blocks(page, "text")[0].content.splitlines()) <= set(result.stdout.splitlines())
