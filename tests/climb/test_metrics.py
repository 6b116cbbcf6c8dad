"""A climb on a metric, and with limits on others."""

import pytest

from evalrunner.climb.decisions import decide
from evalrunner.climb.goal import Goal
from evalrunner.climb.records import Rules
from evalrunner.graders.grading import combine
from evalrunner.graders.metrics import Catalog, Metric
from evalrunner.records import Grade, Trial

FIX_ALL = "add('boats clocks drums')"
SURE = {"type": "exact", "name": "sure", "value": "unsure", "negate": True}
HUMBLE = {"type": "exact", "name": "humble", "value": "unsure", "measure_only": True}


def test_a_climb_maximizes_macro_f1_and_reports_in_it(project):
    project.set_up(FIX_ALL, eval={"graders": [{"type": "label"}]}, objective={"maximize": "label.macro_f1"})

    summary = project.climb()

    assert (summary["verdict"], summary["baseline"]["score"], summary["best"]["score"]) == ("merge", 0.25, 1)
    assert (summary["gain"]["difference"], summary["gain"]["ci"]) == (pytest.approx(0.75), None)
    assert summary["headline"] == "Merge: the gain is +75.0 points of label.macro_f1 on 16 test cases."
    assert "gain in label.macro_f1" in (project.out / "index.html").read_text()


def test_a_metric_can_rise_where_the_score_is_already_full(project):
    graders = [{"type": "regex", "value": "."}, SURE | {"measure_only": True}]
    project.set_up(FIX_ALL, eval={"graders": graders}, objective={"maximize": "sure"})

    summary = project.climb()

    assert (summary["verdict"], summary["metrics"]["regex"]["difference"]) == ("merge", 0)
    assert {row["expected"] for row in project.briefings[0]["train"] if row["score"] == 1} == {"apples"}


def test_a_candidate_under_a_floor_is_reverted_whatever_it_gains(project):
    graders = [{"type": "exact"}, HUMBLE]
    project.set_up(FIX_ALL, "add('boats')", eval={"graders": graders}, guardrails={"metrics": {"humble": 0.3}})

    first, second = project.climb()["rounds"]

    assert (first["decision"], first["reason"]) == ("reverted", "humble is 0%, under the guardrail of 30%")
    assert second["decision"] == "kept"


def test_a_gate_that_held_is_never_broken_and_one_that_still_fails_is_named(project, evalrunner):
    gates = {"min_metric": {"humble": 0.2}, "min_score": 0.9}
    app = {"type": "python", "function": "app.py:answer", "cost_usd": 0.01}
    graders = [{"type": "exact"}, HUMBLE, SURE | {"measure_only": True}]
    project.set_up(FIX_ALL, "add('boats clocks')", eval={"graders": graders, "gates": gates, "app": app})
    evalrunner("run", project.folder / "eval.yaml", "--out", "reports/toy/baseline")

    checked = evalrunner("check", project.folder / "hillclimb.yaml").output
    summary = project.climb()

    assert ("[too_noisy]" in checked, "$0.32 to $0.52 for the baseline" in checked) == (True, True)
    assert [entry["decision"] for entry in summary["rounds"]] == ["reverted", "kept"]
    assert "breaks the eval's gate min_metric (humble is 0%" in summary["rounds"][0]["reason"]
    assert (summary["verdict"], [gate["gate"] for gate in summary["failing_gates"]]) == ("merge", ["min_score"])
    report = (project.out / "summary.md").read_text("utf-8")
    assert ("still fails: the score is 75%" in report, "commit" in report) == (True, False)
    assert "97.5% intervals" in report


def test_a_gate_that_breaks_only_on_the_verdicts_trials_stops_the_merge(project):
    project.set_up(
        FIX_ALL, eval={"graders": [{"type": "exact"}, SURE | {"value": "rude"}], "gates": {"min_metric": {"sure": 1}}}
    )
    times_asked = f"open({str(project.logs / 'calls')!r}).read().count(f'4 {{input}}')"
    late = f"    if len(RULES) > 1 and {times_asked} > 2:\n        return 'rude'\n"
    project.write("project/app.py", project.read("app.py").replace("    topic =", late + "    topic ="))

    summary = project.climb()

    assert (summary["rounds"][0]["decision"], summary["verdict_reason"]) == ("kept", "guardrail")
    assert ("breaks the eval's gate" in summary["headline"], project.read("prompt.md")) == (True, "apples\n")


def test_a_floor_must_hold_on_the_verdicts_trials_with_errors_against_it():
    def results(score, errors):
        graded = [Trial("v", str(n), 0, "graded", score, grades=[Grade(1.0, grader="safe")]) for n in range(errors, 50)]
        return {each.case_id: [each] for each in graded + [Trial("v", str(n), 0, "errored") for n in range(errors)]}

    rules = Rules(goal=Goal(None, {Metric("safe"): 0.97}, Catalog([{"type": "exact", "name": "safe"}], ())))

    reasons = [decide(rules, results(1.0, errors), results(0.0, 0), 0.025).reason for errors in (1, 2)]
    assert reasons == ["improved", "guardrail"]


def cited(*repeats):
    """60 cases, each with these scores from the grader `cited`, and a pass from another grader."""

    def trial(case_id, repeat, score):
        grades = [Grade(1.0, passed=True, grader="exact"), Grade(score, passed=score and True, grader="cited")]
        return Trial("v", case_id, repeat, "graded", combine(grades)[0], grades=grades)

    return {str(n): [trial(str(n), *each) for each in enumerate(repeats)] for n in range(60)}


CITED = Catalog([{"type": "exact", "name": "exact"}, {"type": "python", "name": "cited", "function": "a.py:f"}], ())


@pytest.mark.parametrize("metric", [None, Metric("cited")])
def test_a_candidate_gains_nothing_by_making_a_grader_stop_applying_where_it_failed(metric):
    rules = Rules(goal=Goal(metric, {}, CITED))

    reasons = [decide(rules, cited(1.0, score), cited(1.0, 0.0), 0.025).reason for score in (None, 1.0)]

    assert reasons == ["no_gain", "improved"]


def test_a_floor_is_not_reached_by_making_its_grader_stop_applying():
    rules = Rules(goal=Goal(None, {Metric("cited"): 0.9}, CITED))
    baseline, dodged = (cited(score) | {"good": cited(1.0)["0"]} for score in (0.0, None))

    assert decide(rules, dodged, baseline, 0.025).reason == "guardrail"


def test_an_unknown_metric_is_refused_before_any_trial(project):
    project.set_up(objective={"maximize": "exakt"}, guardrails={"metrics": {"exact": 95}})

    message = project.refusal()

    assert 'did you mean "exact"?' in message
    assert "write 90% as 0.9" in message
    assert project.calls == []


def test_a_part_that_the_baseline_never_reports_stops_the_climb(project, write):
    write("project/check.py", "def f(output):\n    return {'score': 1, 'metrics': {'recall': 0.5}}")
    graders = [{"type": "python", "function": "check.py:f"}]
    project.set_up(FIX_ALL, eval={"graders": graders}, objective={"maximize": "python.recal"})

    assert 'did you mean "python.recall"?' in project.refusal()
    assert project.briefings == []
