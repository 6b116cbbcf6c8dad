import pytest

from benchmarks import beside_gepa, cost_climb
from benchmarks import climb as worlds
from evalrunner.climb.baseline import audit_cache, audit_prompts
from evalrunner.climb.decisions import (
    ToBeat,
    alpha_for,
    decide,
    judge_test,
    judge_train,
)
from evalrunner.climb.goal import Goal
from evalrunner.climb.records import Rules
from evalrunner.records import Trial, Usage

STATUSES = {"1": ("graded", 1.0), "0": ("graded", 0.0), "E": ("errored", None), "G": ("grader_errored", None)}
MAXIMIZE, MINIMIZE = Rules(), Rules(objective="cost")


def results(outcomes, side="train", **measured):
    """A character a case: 1 passed, 0 failed, E errored, G grader errored, T truncated."""
    statuses = (STATUSES.get(outcome, ("truncated", None)) for outcome in outcomes)
    return {f"{side}{n}": [Trial("v", f"{side}{n}", 0, *status, **measured)] for n, status in enumerate(statuses)}


def to_beat(train, test="", **measured):
    both = results(train, **measured) | results(test, "test", **measured)
    return ToBeat(both, both)


def test_an_unscored_trial_never_helps_a_candidate():
    assert Goal().gains(results("EGT111"), results("111EGT")) == [-1, -1, -1, 0, 0, 1]


@pytest.mark.parametrize(("test", "keep"), [("1110", True), ("0011", False), ("1000", False), ("11E0", False)])
def test_train_and_test_must_both_rise(test, keep):
    assert judge_test(MAXIMIZE, results("1110"), results(test, "test"), to_beat("1100", "1100")).keep == keep


def test_small_losses_cannot_add_up_when_minimizing():
    slipping = ToBeat(incumbent=results("1" * 24 + "0", cost_usd=2), baseline=results("1" * 25, cost_usd=4))

    assert judge_train(MINIMIZE, results("1" * 24 + "0", cost_usd=1), slipping) is None
    assert "beyond the tolerance" in judge_train(MINIMIZE, results("1" * 23 + "00", cost_usd=1), slipping).reason


def test_a_latency_guardrail_ignores_what_nobody_could_feel():
    rules = Rules(guardrails={"latency": 1.5})

    assert judge_train(rules, results("11", latency_s=4e-5), to_beat("10", latency_s=1e-5)) is None
    assert "guardrail" in judge_train(rules, results("11", latency_s=4), to_beat("10", latency_s=1)).reason


def test_a_verdict_to_minimize_needs_a_real_saving():
    before = results("1" * 60, latency_s=1.0)
    reasons = [
        decide(Rules(objective="latency"), results("1" * 60, latency_s=s), before, 0.025).reason for s in (0.5, 0.99)
    ]

    assert reasons == ["improved", "no_gain"]


def test_a_deterministic_app_pays_for_its_looks_and_a_noisy_one_does_not():
    choosing, other = [1, 0, 0, -1] * 20, [0, 1, -1, 0] * 20

    assert alpha_for(20, choosing, choosing) < alpha_for(4, choosing, choosing) < 0.005
    assert alpha_for(20, choosing, other) == 0.02


def test_in_simulation_noise_is_not_merged_and_real_gains_are():
    null = worlds.average(worlds.ours, worlds.Size(100, 1, 0), worlds.NOTHING_HELPS, range(60))
    real, plain = (
        worlds.average(loop, worlds.Size(200, 3, 1), worlds.SOME_HELP, range(10))
        for loop in (worlds.ours, worlds.plain)
    )

    assert null.merged <= 0.05
    assert real.merged >= 0.8 and real.trials < 0.55 * plain.trials and real.true_gain > 0.8 * plain.true_gain


def test_in_simulation_a_cost_climb_merges_the_better_setting_and_not_the_worse():
    assert cost_climb.merge_rate(0.12, range(30)) > 0.8
    assert cost_climb.merge_rate(-0.10, range(60)) <= 0.05


def test_in_simulation_it_finds_the_cheapest_setting_without_running_the_grid():
    assert cost_climb.climb_down(1, cost_climb.GRID, (600, 400)) == (("medium", "low"), 6)


def test_on_real_messages_the_climb_gains_on_rows_that_it_never_saw():
    optimiser = beside_gepa.OPTIMISERS[beside_gepa.CLIMB_DEFAULT]

    gained, trials = beside_gepa.measure(optimiser, beside_gepa.banking77(), range(3))

    assert sum(gained) > 0 and trials <= 1700


def test_the_audit_names_dated_patterns_and_leaves_a_plain_prompt_alone():
    dated = "You route mail.\nCRITICAL: NEVER guess!!\nThink step by step."
    plain = "Refunds over $50 need a manager, because the bank audits them. Always say who will reply."

    assert [remark.place for remark in audit_prompts({"a.md": dated, "b.md": plain})] == ["a.md:2", "a.md:3"]


def test_the_audit_says_why_a_long_prompt_misses_the_cache():
    app = {"system": "Today is {{ date }}. " + "Some policy. " * 400, "prompt": "{{ input }}"}
    missed, hit = ([Trial("v", "a", 0, "graded", usage=usage)] for usage in (Usage(1500), Usage(20, 5, 1480)))

    assert "{{ date }}" in next(audit_cache(app, "claude-haiku-5-5", missed)).why
    assert not list(audit_cache(app, "claude-haiku-5-5", hit))
    assert not list(audit_cache(app | {"system": "Too short to cache."}, "claude-haiku-5-5", missed))


@pytest.mark.parametrize(("test", "is_overfitting"), [("0011", False), ("1000", True)])
def test_a_tie_on_test_is_not_called_overfitting(test, is_overfitting):
    ruling = judge_test(MAXIMIZE, results("1110"), results(test, "test"), to_beat("1100", "1100"))

    assert ("overfitting" in ruling.reason) == is_overfitting


@pytest.mark.parametrize("kind", ["cost", "latency"])
def test_crashing_early_is_no_saving(kind):
    before = results("1" * 30 + "0" * 30, cost_usd=1.0, latency_s=1.0)
    after = results("1" * 30 + "0" * 30, cost_usd=0.0, latency_s=0.0, crashed=True)
    after |= results("1" * 30, cost_usd=1.0, latency_s=1.0)

    verdict = decide(Rules(objective=kind), after, before, 0.025)

    assert (verdict.reason, verdict.multiple.mean) == ("no_gain", 1)
    assert "1.00x" in judge_train(Rules(objective=kind), after, ToBeat(before, before)).reason


def test_a_fraction_of_a_millisecond_is_no_saving():
    before, after = (results("1" * 60, latency_s=seconds) for seconds in (4e-4, 3e-4))

    assert decide(Rules(objective="latency"), after, before, 0.025).reason == "no_gain"
