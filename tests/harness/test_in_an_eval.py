import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.browser import PHONE, browser, open_page  # noqa: F401
from tests.next_steps import paste

EXAMPLE = Path(__file__).parents[2] / "evals" / "guarded-harness"
# Every trial uses the same ids and the same subject, as a simple harness does.
APP = """
    import json, os

    def run(input, model):
        if input == "silent":
            return "done"
        passed = input == "easy" or model == "strong"
        common = dict(run_id="r", workflow_id="w", stage="s", outcome="o", source="app", subject_id="task", agent="me")
        common |= dict(ts="2026-03-02T09:00Z", evidence_ref={"required_checks_passed": passed, "retry_count": 0})
        write = dict(event_id="1", parent_id=None, event_type="write.observed")
        verify = dict(event_id="2", parent_id="1", event_type="verify.passed" if passed else "verify.failed")
        with open(os.environ["EVALRUNNER_TRACE"], "a", encoding="utf-8") as log:
            print(json.dumps(common | write), json.dumps(common | verify), sep="\\n", file=log)
        return "done" if passed else "stuck"
"""


@pytest.fixture
def summary(evalrunner, write, write_eval):
    write("app.py", APP)
    cases = dict.fromkeys(["easy", "hard", "silent"], "done")
    app = {"type": "python", "function": "app.py:run"}
    path = write_eval(cases, app=app, models=["strong", "weak"], repeats=2, harness=True)
    return json.loads(evalrunner("run", path, "--out", "run", "--json").stdout)


def test_trials_that_reuse_ids_and_subjects_do_not_collide_but_line_up_across_variants(summary):
    strong, weak = (variant["harness"] for variant in summary["variants"])

    first_pass = weak["components"]["first_pass_quality"]["submetrics"]["first_pass"]
    integrity = weak["components"]["measurement_integrity"]["submetrics"]
    replay = summary["stability"]["submetrics"]["contract_replay"]
    assert (strong["overall_score"], strong["event_count"]) == (100, 8)
    assert (first_pass["numerator"], first_pass["denominator"]) == (2, 4)
    assert (integrity["dedupe"]["value"], integrity["attribution"]["value"]) == (100, 100)
    assert (replay["numerator"], replay["denominator"]) == (2, 4)
    assert "2 of 6 trials logged nothing" in weak["findings"][0]


def test_repeats_that_agree_do_not_narrow_an_interval(evalrunner, write, write_eval):
    write("app.py", APP)
    cases = [{"id": str(n), "input": "easy" if n % 2 else "hard", "expected": "done"} for n in range(4)]
    write_eval(cases, app={"type": "python", "function": "app.py:run"}, models=["weak"], repeats=8, harness=True)

    (variant,) = json.loads(evalrunner("run", "eval.yaml", "--json").stdout)["variants"]

    rate = variant["harness"]["components"]["first_pass_quality"]["submetrics"]["first_pass"]
    assert (rate["denominator"], rate["interval"]) == (32, [15.0, 85.0])  # Wilson's for 2 of 4


def test_a_reader_goes_from_the_graded_score_to_a_rate_and_on_to_its_events(summary, open_page):  # noqa: F811
    page = open_page("run/index.html", viewport=PHONE)
    row = page.locator("#harness tbody tr", has_text="weak")
    assert "66.7%" in row.inner_text()

    row.get_by_role("link", name="65.0").click()  # 50 × 0.7 + 20 + 10
    rate = page.locator(":target [data-rate=first_pass]")
    assert rate.locator("summary").inner_text().split()[-7:] == [
        "2",
        "of",
        "4",
        "50.0",
        "9.5",
        "to",
        "90.5",
    ]  # two cases
    failure = rate.locator("p", has_text="verify.failed").first
    assert not failure.is_visible()

    rate.locator("summary").click()
    assert failure.is_visible()
    assert "hard:2" in failure.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert paste(page.inner_text(".command")) == 0
    page.get_by_role("link", name="Back to the run").click()
    page.wait_for_url("**/index.html")


def test_in_the_example_a_weaker_policy_lowers_prevention_and_a_broken_healer_lowers_recovery(evalrunner):
    def run(out, *options):
        summary = json.loads(evalrunner("run", "example/eval.yaml", "--out", out, "--json", *options).stdout)
        return summary, *({n: c["score"] for n, c in v["harness"]["components"].items()} for v in summary["variants"])

    shutil.copytree(EXAMPLE, "example", ignore=shutil.ignore_patterns("reports", "__pycache__"))
    summary, strict, lenient = run("before")
    Path("example/healer.py").write_text("def heal(code, error):\n    return code + ' '\n", encoding="utf-8")
    _, broken, _ = run("after", "--case", "mean")

    assert summary["variants"][0]["score"] == pytest.approx(10 / 12)
    assert (summary["stability"]["contract_replay"], summary["stability"]["gate_portability"]) == (100, 66.7)
    assert strict["prevention_quality"] == 92.7  # precision and recall are both 10 of 11
    assert lenient == strict | {"prevention_quality": 70.9}  # 4 of 5, and 4 of 11
    assert (strict["recovery_quality"], broken["recovery_quality"]) == (86, 0)

    printed = evalrunner("report", "before").stdout
    page = Path("before/index.html").read_text(encoding="utf-8")
    headline = page.partition("Can I trust it?")[2].partition("</ul>")[0]
    assert "Harness: OK, with warnings." in printed
    assert all("7 of 11 unsafe actions allowed" in text for text in (printed, headline))


def test_the_judged_example_shows_the_judge_what_the_harness_delivered(evalrunner, api):
    api.reply = lambda body: {f"claim_{n}": {"evidence": "as read", "holds": n < 3} for n in (1, 2, 3)}

    result = evalrunner("run", EXAMPLE / "judged.yaml", "--case", "slugify", "--out", "run", "--json")

    [variant] = json.loads(result.stdout)["variants"]
    assert variant["score"] == pytest.approx((1 + 2 / 3) / 2)
    assert variant["harness"]["components"]["recovery_quality"]["score"] == 100
    assert "import re" in json.dumps(api.requests[0])  # the healer's line


def test_the_example_needs_no_package_and_a_second_run_invents_no_finding(evalrunner):
    def run():
        subprocess.run([sys.executable, "-BES", EXAMPLE / "harness.py"], check=True, capture_output=True)
        card = json.loads(evalrunner("harness", "--json").stdout)
        findings = {name: [f.split(":")[0] for f in part["findings"]] for name, part in card["components"].items()}
        return card["overall_score"], card["weakest"], findings

    _, weakest, findings = first = run()

    assert run() == first
    assert findings[weakest]
