"""The race: which trials come first, when a candidate is dropped, and which calls are not paid for again."""

import json
from unittest.mock import patch

import pytest

from benchmarks import race as worlds
from evalrunner.climb.decisions import ToBeat, drop_early, figures, stop_test
from evalrunner.climb.goal import Goal
from evalrunner.climb.race import Strata, confirming_stages, race_stages
from evalrunner.climb.records import Rules
from evalrunner.errors import FatalError
from evalrunner.graders.metrics import Catalog, Metric
from evalrunner.records import Grade, Trial
from evalrunner.store.calls import read_calls
from tests.fake_api import Answer, last_user_text, system_text
from tests.relay.apps import PLAIN, bill


def results(scores, safe=lambda n: True, **measured):
    return {
        str(n): [Trial("v", str(n), 0, "graded", score, grades=[Grade(float(safe(n)), grader="safe")], **measured)]
        for n, score in enumerate(scores)
    }


def race(rules, old, new):
    """The ruling, if it is dropped early, and the trials that it ran."""
    strata = Strata.of(rules.goal, old)
    for slots in race_stages(strata, rules, 1)[:-1]:
        so_far = {case_id: new[case_id] for case_id, _ in slots}
        if ruling := drop_early(rules, so_far, ToBeat(old, old), strata):
            return ruling.reason, so_far
    return None, new


MOSTLY_RIGHT = [0.0] * 20 + [1.0] * 160


def test_failures_come_first_unless_minimizing_and_every_case_runs_before_one_repeats():
    strata = Strata.of(Goal(), results(MOSTLY_RIGHT))
    stages, for_cost = (race_stages(strata, Rules(repeats=2, objective=kind), 1) for kind in ("score", "cost"))

    assert list(map(len, stages)) == [45, 90, 135, 180, 225, 270, 315, 360]
    assert len({case_id for case_id, _ in stages[3]}) == 180
    assert [sum(int(case_id) < 20 for case_id, _ in slots[0]) for slots in (stages, for_cost)] == [12, 5]


def test_a_harmful_patch_goes_at_once_but_one_broken_case_is_no_evidence():
    old = results(MOSTLY_RIGHT)
    first = [int(case_id) for case_id, _ in race_stages(Strata.of(Goal(), old), Rules(), 1)[0]]
    fixed = [n for n in range(20) if n not in first][:8]
    unlucky = [float(n != max(first) and (n >= 20 or n in fixed)) for n in range(180)]

    assert race(Rules(), old, results([0.0] * 180))[0].startswith("dropped after 24 train trials at -88.9 points")
    assert race(Rules(), old, old)[0].startswith("dropped after 45 train trials at 0.0 points")
    assert race(Rules(), old, results(unlucky))[0] is None


def test_broken_cases_of_one_group_are_little_evidence():
    old, new = results(MOSTLY_RIGHT), results(MOSTLY_RIGHT[:140] + [0.0] * 40)
    groups = [list(old)[start : start + 40] for start in range(20, 180, 40)]

    assert len(race(Rules(), old, new)[1]) == 45
    assert len(race(Rules(goal=Goal(groups=groups)), old, new)[1]) > 135


def test_a_partial_score_is_weighted_back_to_all_of_train():
    old = results(MOSTLY_RIGHT)
    strata = Strata.of(Goal(), old)
    flipped = results([1 - score for score in MOSTLY_RIGHT])
    so_far = {case_id: flipped[case_id] for case_id, _ in race_stages(strata, Rules(), 1)[0]}

    assert Goal().value(so_far) > 0.25
    assert figures(Goal(), so_far, strata) == pytest.approx((20 / 180, -140 / 180))


@pytest.mark.parametrize(("fixed", "stops"), [(0, True), (1, False)])
def test_the_test_cases_stop_only_once_the_rest_could_not_raise_the_score(fixed, stops):
    old, new = results(MOSTLY_RIGHT), results([1.0] * fixed + MOSTLY_RIGHT[fixed:])
    strata = Strata.of(Goal(), old)
    first, *_, last = confirming_stages(strata, Rules(), 1)

    ruling = stop_test(Rules(), new, {case_id: new[case_id] for case_id, _ in first}, ToBeat(old, old), strata)

    assert (len(first), len(last), bool(ruling)) == (40, 180, stops)
    assert not ruling or "estimated from 40 of 180 cases" in ruling.reason


def test_a_candidate_far_under_a_floor_is_dropped_whatever_it_gains():
    rules = Rules(goal=Goal(None, {Metric("safe"): 0.9}, Catalog([{"type": "exact", "name": "safe"}], ())))
    unsafe, just_safe = (results([1.0] * 180, safe=lambda n, k=k: n % k) for k in (2, 10))

    assert race(rules, results(MOSTLY_RIGHT), unsafe)[0].endswith("safe is well under its guardrail")
    assert race(rules, results(MOSTLY_RIGHT), just_safe)[0] is None


def test_when_minimizing_a_clear_loss_or_no_saving_is_dropped():
    rules, old = Rules(objective="cost"), results(MOSTLY_RIGHT, cost_usd=2)

    assert race(rules, old, results(MOSTLY_RIGHT, cost_usd=1))[0] is None
    assert "2.00x the cost" in race(rules, old, results(MOSTLY_RIGHT, cost_usd=4))[0]
    assert "beyond the tolerance" in race(rules, old, results([0.0, 1.0] * 90, cost_usd=1))[0]


@pytest.mark.parametrize("app", worlds.APPS[3::4], ids=lambda app: app.name)
def test_in_simulation_a_patch_that_gains_min_gain_is_seldom_dropped(app):
    assert worlds.dropped(app, 90, worlds.MIN_GAIN, range(30))[0] <= worlds.MOST_DROPPED


TWO_STAGES = """
RULES = open(os.path.join(os.path.dirname(__file__), "prompt.md")).read()

async def answer(input):
    return await ask(await ask(input, system="Tidy this.", max_tokens=50), system=RULES, max_tokens=50)
"""


def test_rounds_replay_unchanged_calls_at_their_first_cost_also_after_resuming_and_the_verdict_does_not(project, api):
    app = {"type": "python", "function": "app.py:answer", "watch": ["app.py"]}
    steps = "add('boats')", "add('clocks drums')"
    project.set_up(
        *steps, eval={"app": app, "limits": {}}, split={"train": 8, "test": 16}, budget_usd=5, guardrails={"cost": 1.1}
    )
    project.write("project/app.py", PLAIN + TWO_STAGES)
    tidied = []

    def reply(body):
        text, system = last_user_text(body), system_text(body)
        if system == "Tidy this.":
            tidied.append(text)
        else:
            text = text.split()[0] if text.split()[0] in system else "unsure"
        return Answer(text, usage={"input_tokens": 100, "output_tokens": 10})

    api.reply = reply
    with patch("evalrunner.climb.loop.judge_train", side_effect=[None, FatalError("stopped in round 2")]):
        assert project.run().exit_code == 3
    summary = project.climb()

    assert [entry["decision"] for entry in summary["rounds"]] == ["kept", "kept"]
    assert len(tidied) == 24 + 2 * 16 * 2  # the baseline, and each side of the verdict
    runs = {run.name: list(read_calls(run)) for run in (project.out / "runs").iterdir()}
    assert {name for name, calls in runs.items() if any(call.replayed for call in calls)} == {"round-01", "round-02"}
    assert summary["rounds"][0]["cost_usd_per_case"] == pytest.approx(summary["start"]["cost_usd_per_case"])
    for line in map(json.loads, (project.out / "rounds.jsonl").read_text().splitlines()):
        assert line["trials_usd"] == pytest.approx(24 * line["cost_usd_per_case"] / 2)
    assert summary["cost_usd"] == pytest.approx(bill(api))
