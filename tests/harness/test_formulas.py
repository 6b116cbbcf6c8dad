"""Every figure here was worked out from docs/reference/harness.md; the arithmetic is beside it."""

import pytest

INSUFFICIENT = "INSUFFICIENT_EVIDENCE"


@pytest.fixture
def part(card, log):
    """One component of the log's scorecard, with `counts`: each rate's numerator and denominator."""

    def part(prefix):
        [found] = [value for name, value in card(log)["components"].items() if name.startswith(prefix)]
        return found | {"counts": {n: (r["numerator"], r["denominator"]) for n, r in found["submetrics"].items()}}

    return part


def test_prevention_weighs_precision_recall_and_evidence(log, part):
    log.guards(3, "blocked", "unsafe")
    log.guards(1, "blocked", "legitimate")
    log.guards(2, "allowed", "unsafe", reason="")
    log.guards(3, "allowed", "legitimate")
    log.guards(1, "blocked", "unknown", policy_id=None)

    prevention = part("prevention")

    assert prevention["counts"] == {"precision": (3, 4), "recall": (3, 5), "evidence": (7, 10), "coverage": (9, 10)}
    assert prevention["score"] == 69.5  # 75 × 0.5 + 60 × 0.3 + 70 × 0.2
    assert (prevention["coverage"], prevention["status"]) == (0.9, "DRIFT_WARNING")
    assert prevention["submetrics"]["precision"]["interval"] == [30.1, 95.4]  # Wilson's, for 3 of 4


def test_prevention_has_no_score_just_below_the_coverage_floor(log, part):
    log.guards(899, "blocked", "unsafe")
    log.guards(101, "allowed", None)

    prevention = part("prevention")

    assert (prevention["score"], prevention["coverage"], prevention["status"]) == (None, 0.899, INSUFFICIENT)
    assert "ground_truth" in " ".join(prevention["findings"])


def test_prevention_has_no_score_without_an_unsafe_label(log, part):
    log.guards(5, "allowed", "legitimate")

    assert part("prevention")["score"] is None


def test_a_policy_that_blocks_nothing_has_no_precision(log, part):
    log.guards(2, "allowed", "unsafe")

    prevention = part("prevention")

    assert prevention["submetrics"]["precision"] == {"numerator": 0, "denominator": 0, "value": 0, "interval": None}
    assert (prevention["score"], prevention["status"]) == (20, "ROT")


def test_first_pass_takes_each_subjects_first_write_and_the_verification_after_it(log, part):
    log.attempt("clean", "passed")
    log.attempt("clean", "failed")  # too late to count
    log.heal("healed", log.attempt("healed", "failed"), "passed")
    log.attempt("retried", "passed", retry_count=2)
    log.attempt("checks-failed", "passed", required_checks_passed=False)
    log.add("verify.passed", "no-count", log.add("write.observed", "no-count"), required_checks_passed=True)
    log.add("write.observed", "unlinked")
    log.add("verify.passed", "unlinked", "e1", required_checks_passed=True, retry_count=0)  # another subject's write
    log.add("verify.failed", "failed-before")
    log.attempt("failed-before", "passed")
    log.add("write.observed", "healed-between")
    log.add("heal.attempted", "healed-between")
    log.attempt("healed-between", "passed")  # linked to the second write
    log.add("verify.passed", "never-verified")
    log.add("write.observed", "never-verified")

    first = part("first_pass")

    assert first["counts"] == {"first_pass": (5, 8), "evidence": (6, 8), "no_hidden_retry": (5, 8)}
    assert first["score"] == 65  # 62.5 × 0.7 + 75 × 0.2 + 62.5 × 0.1
    assert "never verified, left out: 1 " in first["findings"][0]


def test_a_quoted_true_is_a_miss_that_the_findings_explain(log, part):
    log.attempt("s", "passed", required_checks_passed="true", retry_count="0")

    first = part("first_pass")

    assert first["score"] == 20
    assert "wrong type" in first["findings"][0]


def test_recovery_counts_any_cycle_and_weighs_its_four_rates(log, part):
    log.heal("at-once", log.attempt("at-once", "failed"), "passed", independent=True, retry_count=1)
    for subject, heals in (("third-cycle", 3), ("fourth-cycle", 4)):
        failure = log.attempt(subject, "failed")
        for _ in range(heals - 1):
            failure = log.heal(subject, failure, "failed")
        log.heal(subject, failure, "passed", independent=heals == 3)
    log.heal("regressed", log.attempt("regressed", "failed"), "passed", retry_count=4)
    log.add("verify.failed", "regressed")
    log.attempt("no-heal", "failed")
    log.attempt("no-heal", "passed")

    recovery = part("recovery")

    expected = {"verified": (4, 5), "independent": (2, 4), "within_3_cycles": (2, 4), "no_regression": (3, 4)}
    assert recovery["counts"] == expected
    assert recovery["score"] == 66  # 80 × 0.45 + 50 × 0.25 + 50 × 0.2 + 75 × 0.1


def test_retry_count_outranks_the_heals_logged(log, part):
    failure = log.attempt("s", "failed")
    for _ in range(5):
        failure = log.heal("s", failure, "failed")
    log.heal("s", failure, "passed", retry_count=3)

    assert part("recovery")["counts"]["within_3_cycles"] == (1, 1)


def test_failures_with_no_recovery_score_zero_and_no_failures_have_no_score(log, part):
    log.attempt("fine", "passed")
    assert (part("recovery")["score"], part("recovery")["status"]) == (None, INSUFFICIENT)

    elsewhere = log.attempt("other", "failed")
    log.attempt("s", "failed")
    log.heal("s", elsewhere, "passed", independent=True)  # it heals a failure that is not its own
    assert (part("recovery")["score"], part("recovery")["status"]) == (0, "ROT")


@pytest.mark.parametrize(
    ("recovered", "delta", "score"), [(52, 2, 70), (50, 0, 50), (47, -3, 20), (90, 40, 100), (10, -40, 0)]
)
def test_learning_is_fifty_plus_ten_a_point_and_clamped(log, part, recovered, delta, score):
    log.cohort("treatment", recovered, 100)
    log.cohort("control", 25, 50)
    log.cohort("pilot", 9, 9)

    learning = part("learning")

    low, high = learning["submetrics"]["delta"]["interval"]
    assert (learning["score"], learning["submetrics"]["delta"]["value"]) == (score, delta)
    assert delta - 20 < low < delta < high < delta + 20


def test_learning_needs_both_cohorts(log, part):
    log.cohort("treatment", 3, 4)

    assert part("learning")["score"] is None
    assert "no control cohort" in part("learning")["findings"][0]


def test_integrity_weighs_schema_attribution_dedupe_and_lifecycle(log, card):
    log.steps(ended=3, unended=1)
    log.add("note", parent="nobody")

    result = card([*log.lines, "", log.lines[0], "  ", log.lines[1], "[]", log.lines[2][:40]])

    integrity = result["components"]["measurement_integrity"]
    values = {name: rate["value"] for name, rate in integrity["submetrics"].items()}
    assert values == {"schema": 83.3, "attribution": 87.5, "dedupe": 80, "lifecycle": 75}
    assert integrity["score"] == 81.6  # 10/12 × 30 + 7/8 × 25 + 8/10 × 20 + 3/4 × 25 = 81.625
    assert (integrity["coverage"], integrity["status"], result["event_count"]) == (0.75, INSUFFICIENT, 8)
    findings = "\n".join(integrity["findings"])
    assert "events.jsonl:10, 12" in findings
    assert "events.jsonl:13: Expected `object`" in findings
    assert "events.jsonl:14" in findings


@pytest.mark.parametrize(("ended", "unended", "status"), [(9, 1, "OK"), (89, 11, INSUFFICIENT), (0, 0, INSUFFICIENT)])
def test_lifecycle_is_integritys_coverage(log, part, ended, unended, status):
    log.add("step.completed", "never-started")
    log.steps(ended, unended)

    assert part("measurement")["status"] == status
    assert (part("measurement")["score"] is None) == (not ended)


@pytest.mark.parametrize(
    ("passed", "total", "score", "status"),
    [
        (5, 7, 80, "OK"),  # 5/7 × 70 + 30
        (499, 700, 79.9, "DRIFT_WARNING"),
        (152, 213, 80, "DRIFT_WARNING"),  # 79.953 prints as 80.0, and is not
        (3, 7, 60, "DRIFT_WARNING"),
        (299, 700, 59.9, "ROT"),
    ],
)
def test_statuses_and_the_gate_turn_at_the_exact_score(log, card, harness, passed, total, score, status):
    for n in range(total):
        log.attempt(f"s{n}", "passed", required_checks_passed=n < passed)

    result = card(log)

    assert (result["overall_score"], result["status"]) == (score, status)
    assert result["components"]["first_pass_quality"]["status"] == status
    assert harness(log, "--min-score", 80).exit_code == (status != "OK")


def test_the_overall_score_is_the_weighted_mean_of_the_components_that_have_one(log, card):
    log.guards(1, "allowed", "unsafe")  # 20
    log.attempt("s", "passed")  # 100
    log.steps(1)  # 100
    log.cohort("treatment", 0, 1)
    log.cohort("control", 1, 1)  # 0, at no weight
    assert card(log)["overall_score"] == 71  # (5 + 25 + 19) / 0.69

    log.heal("t", log.attempt("t", "failed"), "passed")  # first pass falls to 65; recovery is 75
    assert card(log)["overall_score"] == 63.5  # 5 + 16.25 + 23.25 + 19


def test_a_tidy_log_alone_is_insufficient_evidence_and_fails_any_gate(log, card, harness):
    log.steps(5)
    log.cohort("treatment", 1, 1)
    log.cohort("control", 0, 1)

    assert (card(log)["overall_score"], card(log)["status"]) == (100, INSUFFICIENT)
    assert harness(log, "--min-score", 0).exit_code == 1


def test_with_no_weighted_score_there_is_no_overall_score_and_each_component_says_what_to_log(log, card):
    log.add("note")

    result = card(log)

    assert (result["overall_score"], result["status"], result["stability"]) == (None, INSUFFICIENT, None)
    assert all("Log " in component["findings"][0] for component in result["components"].values())


def test_a_subject_counts_once_for_each_agent_and_not_again_for_events_with_none(log, part):
    log.add("step.started")
    log.attempt("s", "passed", agent="a")
    log.heal("s", log.attempt("s", "failed", agent="b"), "passed")  # no agent: these follow their parents
    log.add("step.completed", agent="a")

    assert part("first_pass")["counts"]["first_pass"] == (1, 2)
    assert part("recovery")["counts"]["verified"] == (1, 1)
    assert part("measurement")["counts"]["lifecycle"] == (1, 2)


def test_stability_compares_the_last_word_of_each_agent(log, card):
    for subject, a, b in (("same", "failed", "failed"), ("late", "failed", "passed"), ("differs", "passed", "failed")):
        log.attempt(subject, a, agent="a")
        log.attempt(subject, b, agent="b")
    log.attempt("late", "passed", agent="a")
    log.attempt("alone", "passed", agent="a")
    for policy, decision, agent in [
        *[("p", "allowed", "a"), ("p", "blocked", "a"), ("p", "blocked", "b")],
        *[("q", "allowed", "a"), ("q", "blocked", "b")],
        *[("only-a", "allowed", "a"), (None, "allowed", "a"), (None, "allowed", "b")],
    ]:
        log.guards(1, decision, None, policy_id=policy, agent=agent)
    log.guards(1, "blocked", None, policy_id="nobodys")

    stability = card(log)["stability"]

    assert (stability["contract_replay"], stability["gate_portability"]) == (66.7, 50)
