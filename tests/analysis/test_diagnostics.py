import json
from dataclasses import replace

import pytest

from evalrunner.analysis import run_diagnostics
from evalrunner.analysis.case_diagnostics import audit_cases
from evalrunner.analysis.results import noise_advice, results_by_variant
from evalrunner.cases import read_rows
from evalrunner.config import load_eval
from evalrunner.records import Case, Grade, Usage
from evalrunner.settings import Settings

HEALTHY = "1 1 1 0 " * 25
EXACT = {"type": "exact"}


def diagnose(run):
    return run_diagnostics.diagnose(results_by_variant(run))


def by_code(findings):
    assert all(found["message"] and found["advice"] for found in findings)
    return {found["code"]: found for found in findings}


def audited(pairs, *graders, **settings):
    """The findings on (input, expected) pairs or cases, apart from there being so few."""
    cases = [pair if isinstance(pair, Case) else Case(f"c{n}", *pair) for n, pair in enumerate(pairs)]
    found = by_code(
        audit_cases(cases, Settings.of({"app": {"type": "claude"}, "graders": graders or [EXACT], **settings}))
    )
    return {code: finding["cases"] for code, finding in found.items() if code != "too_noisy"}


def test_a_healthy_run_is_quiet(stored):
    assert diagnose(stored(HEALTHY)) == []
    assert diagnose(stored("000 " * 22 + "100 " * 14 + "110 " * 17 + "111 " * 47)) == []


def test_real_cases_draw_no_alarm(data):
    rows = read_rows(data / "banking77/test.csv")
    cases = [(row.values["text"], row.values["category"]) for row in rows if "card" in row.values["category"]]
    assert audited(cases, {"type": "label", "labels": sorted({label for _, label in cases})}) == {}


def test_plumbing_names_the_commonest_error_and_comes_first(stored):
    first, *_ = diagnose(stored("1 0 E E T"))
    assert (first["code"], first["severity"], first["cases"]) == ("plumbing", "error", ["c2", "c3", "c4"])
    assert "overloaded" in first["message"] and "max_tokens" in first["advice"]


def test_saturation_points_to_cost_but_errors_cannot_cause_it(stored):
    assert "cost or latency" in by_code(diagnose(stored("1 " * 19 + "0")))["saturated"]["advice"]
    assert "saturated" not in by_code(diagnose(stored("1 " * 15 + "E " * 5)))


def test_cases_that_fail_everywhere_are_listed(stored):
    found = by_code(diagnose(stored({"a": "00 00 10 " + "11 " * 17, "b": "00 11 11 " + "11 " * 17})))
    assert found["always_fails"]["cases"] == ["c0"]
    assert by_code(diagnose(stored("0 " * 10)))["always_fails"]["severity"] == "error"


def test_flaky_cases_are_listed_when_they_move_the_score(stored):
    assert by_code(diagnose(stored("1010 0110 1111 0000 " + "1111 " * 6)))["flaky_cases"]["cases"] == ["c0", "c1"]
    assert "flaky_cases" not in by_code(diagnose(stored("1010 " + "1111 " * 99)))


@pytest.mark.parametrize(("flips", "cases"), [(1, None), (3, ["c0", "c1", "c2"])])
def test_a_grader_that_changes_its_mind_is_caught(stored, flips, cases):
    def twice(trial):
        flip = int(trial.case_id[1:]) < flips
        return {"second_grades": [Grade(0.0, passed=False, grader="exact")] if flip else trial.grades}

    assert by_code(diagnose(stored("1 " * 20, each=twice))).get("grader_flips", {}).get("cases") == cases


@pytest.mark.parametrize("stronger", ["claude-opus-5-6/low", "claude-haiku-5-5/high"])
def test_more_model_or_effort_should_not_score_clearly_lower(stored, stronger):
    def codes(weak, strong):
        return by_code(diagnose(stored({"claude-haiku-5-5/low": weak, stronger: strong})))

    assert codes(HEALTHY, "1 0 1 0 " * 25)["not_monotonic"]["variant"] == stronger
    assert "not_monotonic" not in codes("1 0 1 0 " * 25, HEALTHY) | codes(HEALTHY, "0" + HEALTHY[1:])


@pytest.mark.parametrize(("tokens", "ignored"), [(100, True), (300, False)])
def test_an_effort_that_changes_nothing_is_noticed(stored, tokens, ignored):
    def used(trial):
        return {"usage": Usage(10, tokens if trial.variant == "m/high" else 100)}

    assert ("effort_ignored" in by_code(diagnose(stored({"m/low": HEALTHY, "m/high": HEALTHY}, each=used)))) == ignored


def test_another_model_is_a_mismatch_and_a_dated_alias_is_not(stored):
    def served(trial):
        return {"model": "claude-opus-5-6" if trial.case_id == "c1" else "claude-haiku-4-5-20251001"}

    found = by_code(diagnose(stored({"claude-haiku-4-5/low": "1 1 1"}, each=served)))
    assert found["model_mismatch"]["cases"] == ["c1"]


def test_too_noisy_gives_the_detectable_change_and_the_number_of_cases(stored):
    found, advice = by_code(diagnose(stored("1 0 " * 10)))["too_noisy"], noise_advice([[1], [0]] * 10, 0.1)
    assert f"{100 * advice['detectable_change']:.0f} points" in found["message"]
    assert f"{advice['cases_needed']} cases" in found["advice"]
    assert "too_noisy" in by_code(audit_cases([Case("a", "q")], Settings()))


def test_the_cure_for_noise_is_repeats_only_where_repeats_differ():
    assert noise_advice([[0, 0], [0, 1], [1, 0], [1, 1]] * 50, 0.1)["cure"] == "repeats"
    assert noise_advice([[0, 0], [1, 1]] * 50, 0.1)["cure"] == "cases"
    assert noise_advice([[0, 0], [1, 1]] * 500, 0.1)["cure"] is None


def test_a_weak_apps_many_real_failures_do_not_hide_a_strict_grader(evalrunner, write_eval):
    outputs = ["- cat"] * 4 + ["cat"] * 4 + ["dog"] * 22
    cases = [{"input": f"photo {n}", "expected": "cat", "output": output} for n, output in enumerate(outputs)]

    summary = json.loads(evalrunner("run", write_eval(cases, app={"type": "recorded"}), "--json").stdout)

    assert len(by_code(summary["diagnostics"])["strict_grader"]["cases"]) == 4


def test_right_answers_that_a_strict_grader_fails_are_noticed(evalrunner, write_eval):
    outputs = ["- cat", "It is a dog.", "cat", "cat"]
    cases = [
        {"id": f"c{n}", "input": f"photo {n}", "expected": ("cat", "dog")[n % 2], "output": output}
        for n, output in enumerate(outputs)
    ]
    path = write_eval(cases, app={"type": "recorded"}, graders=[{"type": "label"}])

    summary = json.loads(evalrunner("run", path, "--json").stdout)

    assert by_code(summary["diagnostics"])["strict_grader"]["cases"] == ["c0", "c1"]
    assert summary["variants"][0]["score"] == 0.25


def test_an_empty_answer_that_passes_is_a_trivial_baseline_unless_a_judge_would_see_it():
    cases, forbid = [("hello", None), ("goodbye", None)], {"type": "contains", "value": "sorry", "negate": True}
    assert audited(cases, forbid) == {"trivial_baseline": ["c0", "c1"]}
    assert audited(cases, forbid, {"type": "judge", "model": "m"}) == {}


def test_one_dominant_answer_is_imbalanced_and_a_trivial_baseline():
    assert audited([(f"mail {n}", "ham" if n else "spam") for n in range(10)]).keys() == {
        "imbalanced",
        "trivial_baseline",
    }
    assert audited([(f"mail {n}", "ham" if n > 3 else "spam") for n in range(10)]) == {}


def test_an_app_no_better_than_the_majority_answer_is_told_so(stored):
    run = stored("1 0 " * 50)
    run = replace(run, cases=[replace(case, expected="aaabb"[n % 5]) for n, case in enumerate(run.cases)])
    assert "60%, and the app 50%" in by_code(diagnose(run))["trivial_baseline"]["message"]


def test_an_expected_answer_that_fails_its_own_graders_is_named():
    assert audited([("one", "OK-1"), ("two", "ok 2")], EXACT, {"type": "regex", "value": r"^OK-\d$"}) == {
        "reference_fails": ["c1"]
    }


@pytest.mark.parametrize(
    "graders",
    [
        [{"type": "regex"}],
        [{"type": "exact", "negate": True}, {"type": "contains", "value": "no"}],
        [{"type": "number", "extract": "A: (.*)"}, {"type": "contains", "value": "A:"}],
    ],
)
def test_an_expected_value_that_is_not_a_whole_answer_is_not_graded_as_one(graders):
    assert audited([("one", "^18$")], *graders) == {}


def test_copies_and_contradictions_are_told_apart():
    cases = [("Lost my card", "a"), ("lost  my card ", "a"), ("Fee?", "b"), ("Fee?", "c"), ("Other", "d")]
    assert audited(cases) == {"duplicate_cases": ["c0", "c1"], "conflicting_cases": ["c2", "c3"]}


def test_near_copies_are_found_but_sums_from_one_template_are_not():
    text = "my new card has still not arrived after two long weeks"
    assert audited([(text, "a"), (text + " now", "a"), ("Fee?", "b")]) == {"duplicate_cases": ["c0", "c1"]}
    assert (
        audited([(f"please work out for me what {n} plus {9 - n} makes", "9") for n in range(2)] + [("Fee?", "b")])
        == {}
    )


def test_cases_differ_by_what_the_prompt_shows_and_only_by_that():
    cases = [
        Case(language, "Thanks", word, vars={"to": language}) for language, word in (("fr", "Merci"), ("de", "Danke"))
    ]
    assert audited(cases, app={"type": "claude", "prompt": "In {{ to }}: {{ input }}"}) == {}
    assert audited(cases) == {"unused_column": ["fr", "de"]}


@pytest.mark.parametrize(
    ("text", "expected", "leaks"),
    [
        ("Paris is the capital of France. What is its capital?", "Paris", True),
        ("What is 6 x 7? (The answer is 42.)", "42", True),
        ("My card is gone\nLabel: billing", "billing", True),
        ("I have a billing question", "billing", False),
        ("Tom has 3 apples and eats none. How many are left?", "3", False),
        ("Which is larger, Paris or Lyon?", "Paris", False),
        ("The capital?\nA) Lyon\nB) Paris\nC) Nice", "Paris", False),
        ("The capital? Options: Lyon, Paris, Nice", "Paris", False),
        ("1+1? Answer: 2. 2+2? Answer: 4. 3+1?", "4", False),
        ("A comparison of capitals", "Paris", False),
    ],
)
def test_an_answer_in_the_input_is_a_leak_only_where_it_gives_the_game_away(text, expected, leaks):
    graders = [EXACT, {"type": "label", "labels": ["billing"]}] if expected == "billing" else []
    assert audited([(text, expected)], *graders) == ({"answer_in_input": ["c0"]} if leaks else {})


def test_a_label_in_every_input_is_a_leak():
    cases = [(f"[{label}] ticket {n}", label) for n, label in enumerate(["billing", "account"] * 5)]
    assert len(audited(cases)["answer_in_input"]) == 10


def test_a_few_cases_that_never_pass_in_a_good_eval_are_named_even_among_hard_ones(stored):
    sketch = "000 " * 2 + "100 " * 3 + "110 " * 4 + "111 " * 15
    assert by_code(diagnose(stored(sketch)))["always_fails"]["cases"] == ["c0", "c1"]


def test_cases_that_share_a_long_part_are_near_copies_only_if_the_rest_is_alike():
    policy = " ".join(f"rule{a}{b}" for a in "abcdefgh" for b in "abcdefgh")
    late = "my new card has still not arrived after two long weeks"
    questions = [late, "how do I close this account", "what is the fee abroad", late + " now"]
    histories = [[{"role": "system", "content": policy}, {"role": "user", "content": text}] for text in questions]
    documents = [Case(f"c{n}", text, vars={"policy": policy}) for n, text in enumerate(questions)]

    assert audited([(history, None) for history in histories]) == {"duplicate_cases": ["c0", "c3"]}
    assert audited(documents, app={"type": "claude", "system": "{{ policy }}"}) == {"duplicate_cases": ["c0", "c3"]}


@pytest.mark.parametrize(
    ("code", "found"),
    [("def f(input): ...", "duplicate_cases"), ("def f(input, vars): return vars['why']", "answer_in_input")],
)
def test_a_python_app_is_shown_only_the_columns_that_it_reads(write, write_eval, code, found):
    write("app.py", code)
    write("a.csv", "input,expected,why\nthe capital?,Paris,Answer: Paris\nthe capital?,Paris,see an atlas\n")
    evaluation = load_eval(write_eval([{"file": "a.csv"}], app={"type": "python", "function": "app.py:f"}))

    assert audited(evaluation.cases, **evaluation.settings.as_json()).keys() - {"trivial_baseline"} == {found}
