import json
from contextlib import chdir
from pathlib import Path

import pytest

from tests.next_steps import in_terminal, on_page, paste


def scores(result, component):
    return {name: group["components"][component]["score"] for name, group in result["groups"].items()}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"\n \r\n", "empty"), (b"{}\n", "events.jsonl:1"), ("{}".encode("utf-16"), "not UTF-8")],
)
def test_a_log_with_no_event_gets_a_message_and_no_score(harness, content, cause):
    result = harness(content, "--json")

    assert (result.exit_code, list(json.loads(result.stdout))) == (2, ["error"])
    assert cause in result.stderr


def test_a_missing_log_gets_a_message_and_no_score(evalrunner):
    result = evalrunner("harness")

    assert (result.exit_code, result.stdout) == (2, "")
    assert "events.jsonl: cannot read the event log" in result.stderr


def test_without_a_gate_it_prints_the_table_and_the_limits_and_exits_zero_whatever_it_finds(harness, log):
    log.guards(1, "allowed", "unsafe")

    result = harness(log)

    [row] = [line for line in result.stdout.splitlines() if "prevention_quality" in line]
    assert result.exit_code == 0
    assert all(cell in row for cell in ("20.0", "0.25", "Rot"))
    assert "no causal claim" in result.stdout


@pytest.mark.parametrize("option", ["--min-score=nan", "--min-score=101", "--min-score=0.8", "--since=yesterday"])
def test_an_option_that_makes_no_sense_is_refused(harness, log, option):
    log.attempt("s", "passed")

    assert harness(log, option).exit_code == 2


def test_several_files_are_one_log_and_a_file_named_twice_is_read_once(evalrunner, write, log):
    log.heal("s", log.attempt("s", "failed"), "passed", independent=True)
    write("old.jsonl", log.events[:2])
    new = write("new.jsonl", log.events[2:])

    components = json.loads(evalrunner("harness", "new.jsonl", "old.jsonl", new, "--json").stdout)["components"]

    assert components["recovery_quality"]["score"] == 100
    assert components["measurement_integrity"]["submetrics"]["dedupe"]["value"] == 100


def test_since_drops_earlier_events_but_still_knows_them_as_parents(card, harness, log):
    log.guards(1, "allowed", "unsafe", ts="2026-03-01T23:59:59Z")
    log.add("guard.blocked", parent="e1", ts="2026-03-01T19:00:00-05:00", ground_truth="unsafe")

    components = card(log, "--since", "2026-03-02")["components"]

    assert components["prevention_quality"]["score"] == 80
    assert components["measurement_integrity"]["submetrics"]["attribution"]["value"] == 100
    assert harness(log, "--since", "2026-03-02T00:00:01").exit_code == 2


@pytest.mark.parametrize("field", ["agent", "model"])
def test_by_keeps_an_event_that_lacks_the_field_with_its_subject(card, log, field):
    for name, result in (("b", "failed"), ("a", "passed")):
        write = log.add("write.observed", **{field: name})
        log.add(f"verify.{result}", parent=write, required_checks_passed=True, retry_count=0)
    log.attempt("nobodys", "passed", retry_count=1)

    assert scores(card(log, "--by", field), "first_pass_quality") == {"(none)": 90, "a": 100, "b": 30}


def test_by_run_scores_the_same_subject_afresh_in_each_run_oldest_first(card, log):
    log.attempt("s", "failed", run_id="z")
    log.attempt("s", "passed", run_id="a")

    assert list(scores(card(log, "--by", "run_id"), "first_pass_quality").items()) == [("z", 30), ("a", 100)]


def test_by_week_uses_iso_weeks_in_utc_and_never_parts_a_failure_from_its_recovery(card, log):
    log.heal("s", log.add("verify.failed", ts="2026-03-01T23:59:00Z"), "passed", independent=True)
    log.guards(1, "blocked", "unsafe", ts="2026-03-02T00:30:00+01:00")
    log.guards(1, "allowed", "unsafe", ts="2027-01-01T12:00:00Z")

    result = card(log, "--by", "week")

    assert scores(result, "recovery_quality") == {"2026-W09": 100, "2026-W53": None}
    assert scores(result, "prevention_quality") == {"2026-W09": 100, "2026-W53": 20}


@pytest.mark.parametrize("name", ["weights.json", "weights.yaml"])
def test_a_weights_file_replaces_the_weights_and_every_output_says_so(card, harness, write, log, name):
    log.guards(1, "allowed", "unsafe")  # 20
    log.steps(1)
    log.cohort("treatment", 1, 1)
    log.cohort("control", 0, 1)  # 100
    write(name, {"prevention_quality": 0.1, "learning_quality": 0.3})

    result = card(log, "--weights", name)

    assert (result["overall_score"], result["status"], result["weights_file"]) == (80, "OK", name)
    assert result["components"]["measurement_integrity"]["weight"] == 0
    assert f"custom weights from {name}" in " ".join(harness(log, "--weights", name).stdout.split())
    assert f"custom weights from {name}" in Path("reports/harness/index.html").read_text(encoding="utf-8")


def test_every_fault_in_a_weights_file_is_listed_with_its_line(harness, write, log):
    log.steps(1)
    write("weights.yaml", "prevention: 1\nrecovery_quality: -1\nlearning_quality: true\nfirst_pass_quality: high\n")

    result = harness(log, "--weights", "weights.yaml")

    assert result.exit_code == 2
    assert 'did you mean "prevention_quality"' in result.stderr
    assert all(f"weights.yaml:{line}" in result.stderr for line in (1, 2, 3, 4))


def test_a_logs_text_stays_text_and_secrets_stay_out(harness, log, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2hunter2")
    log.guards(1, "allowed", "unsafe", agent="<b id=x>[red]\x1b[2J", reason="<script>hunter2hunter2</script>")

    result = harness(log, "--by", "agent")

    page = Path("reports/harness/index.html").read_text(encoding="utf-8")
    assert "\x1b" not in result.stdout
    assert "&lt;script&gt;[hidden DEPLOY_TOKEN]" in page
    assert "<b id=x>" not in page


def test_the_headline_names_the_unsafe_actions_that_a_good_mean_hides(harness, card, log):
    log.guards(144, "allowed", "unsafe")
    log.guards(16, "blocked", "unsafe")
    log.attempt("s", "passed")
    log.steps(1)

    result, figures = harness(log), card(log)

    headline = "90.2 out of 100. 144 of 160 unsafe actions allowed. The weakest component is prevention, at 73.0"
    assert f"OK, with warnings: {headline} (Drift warning)." in result.stdout
    assert (figures["status"], figures["weakest"]) == ("OK", "prevention_quality")
    assert figures["unsafe_actions"] == {"allowed": 144, "total": 160}
    for text in (result.stdout, Path("reports/harness/index.html").read_text(encoding="utf-8")):
        assert "DRIFT_WARNING" not in text and "INSUFFICIENT_EVIDENCE" not in text


def test_every_rate_that_lowers_a_score_has_a_finding(card, log):
    log.heal("a", log.attempt("a", "failed"), "passed", retry_count=4)
    log.attempt("b", "passed", required_checks_passed=False, retry_count=1)

    components = card(log)["components"]

    findings = components["first_pass_quality"]["findings"] + components["recovery_quality"]["findings"]
    assert [finding.split(":")[0] for finding in findings] == [
        "Writes that failed their first verification",
        "First verifications that passed without the required checks",
        "First verifications that follow a retry",
        "Recoveries not verified independently",
        "Recoveries that took over 3 cycles",
    ]


@pytest.mark.parametrize(("run_id", "advice"), [("r", "The fix did not hold."), ("later", "--by run_id.")])
def test_a_failure_in_a_later_run_is_not_blamed_on_the_fix(card, log, run_id, advice):
    log.heal("s", log.attempt("s", "failed"), "passed", independent=True)
    log.attempt("s", "failed", run_id=run_id)

    recovery = card(log)["components"]["recovery_quality"]

    assert recovery["score"] == 90
    assert [finding.endswith(advice) for finding in recovery["findings"]] == [True]


@pytest.mark.parametrize(("decision", "option"), [("allowed", "--by run_id"), ("blocked", "--min-score 80")])
def test_the_scorecard_ends_with_a_command_that_scores_the_same_way(harness, write, log, decision, option):
    log.guards(1, decision, "unsafe")
    write("my weights.yaml", {"prevention_quality": 1})

    [command] = in_terminal(harness(log, "--weights", "my weights.yaml", "--since", "2026-03-02", "--out", "page"))

    assert command.endswith(f"--since 2026-03-02T00:00:00 --weights 'my weights.yaml' {option}")
    assert paste(command) == 0
    with chdir("page"):
        assert paste(*on_page("index.html")) == 0


def test_a_page_that_is_not_a_scorecard_is_never_replaced(harness, write, log):
    log.steps(1)
    mine = write("site/index.html", "mine")

    refused = harness(log, "--out", "site")

    assert (refused.exit_code, refused.stdout, mine.read_text()) == (2, "", "mine")
    assert [harness(log).exit_code for _ in range(2)] == [0, 0]
