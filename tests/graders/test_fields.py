import json

import pytest

from tests.graders.grading import grade

TEA, CAKE = {"name": "Tea", "count": 2, "price": 3.5}, {"name": "Cake", "count": 1, "price": 4}
INVOICE = {"vendor": {"name": "Acme"}, "total": 11, "po": None, "items": [TEA, CAKE]}


@pytest.mark.parametrize(
    ("wanted", "found", "options", "same"),
    [
        (1234.5, "$1,234.50", {}, True),
        ("1.234,50 €", "EUR 1234.5", {}, True),
        ("9.00", 9, {}, True),
        (0.3, 0.1 + 0.2, {}, True),
        ("$5", "€5", {}, False),
        (5, -5, {}, False),
        (-1045, "($1,045.00)", {}, True),
        (45, "(45.00)", {}, False),
        ("2024-09-05", "Sept. 5, 2024", {}, True),
        (12, "12 Main St", {}, False),
        (12345678901, 12345678902, {}, False),
        (12345678.9, 12345678.91, {}, False),
        ("02134", 2134, {}, False),
        (100, 100.9, {"tolerance": 0.01}, True),
        (100, 101.1, {"tolerance": 0.01}, False),
        ("10001", "10002", {"tolerance": 0.01}, False),
        (1, float("nan"), {}, False),
        (True, "true", {}, True),
        (True, 1, {}, False),
        (None, " ", {}, True),
        ([], None, {}, True),
        (None, 0, {}, False),
        (False, None, {}, False),
        ("2024-03-05", "March 5th, 2024", {}, True),
        ("2024-03-05", "2024-03-05T00:00:00", {}, True),
        ("2024-03-05", "2024年3月5日", {}, True),
        ("2024-03-25", "25.03.2024", {}, True),
        ("2024-03-05", "05/03/2024", {}, False),
        ("2024-03-05", "05/03/24", {"date_order": "dmy"}, True),
        ("2024-03-05", "05/03/2024", {"date_order": "mdy"}, False),
        ("O’Neil  Ltd", "o'neil ltd", {}, True),
        ("Acme", "ACME", {"case_sensitive": True}, False),
        ("Acme Trading Ltd", "Acme Trading Ltd.", {}, False),
        ("Acme Trading Ltd", "Acme Trading Ltd.", {"fuzzy": True}, True),
        ("Invoice 2024-1001", "Invoice 2024-1002", {"fuzzy": 0.8}, False),
        (["a", "b"], ["b", "a"], {}, True),
        (["a", "b"], ["b", "a"], {"ordered": True}, False),
        (["a"], ["a", "a"], {}, False),
        ("a", ["a", "b"], {}, False),
    ],
)
def test_values_match_when_they_mean_the_same(wanted, found, options, same):
    assert grade("fields", {"x": found}, {"x": wanted}, **options).passed is same


def test_a_date_that_needs_its_order_says_so():
    assert "`date_order: dmy`" in grade("fields", {"on": "05/03/2024"}, {"on": "2024-03-05"}).reason


def test_one_wrong_value_among_shuffled_items_costs_only_that_value():
    answer = {"vendor": {"name": "ACME"}, "total": "11.00", "items": [CAKE | {"name": "cake"}, TEA | {"count": 3}]}

    found = grade("fields", f"```json\n{json.dumps(answer)}\n```", json.dumps(INVOICE), report=list(INVOICE))

    assert (found.score, found.passed) == (7 / 8, False)
    assert found.metrics == {"precision": 7 / 8, "recall": 7 / 8, "vendor": 1, "total": 1, "po": 1, "items": 5 / 6}
    assert found.reason == "7 of 8 values are right; $.items[0].count is 3, expected 2"


def test_an_invented_value_costs_precision_and_a_missing_one_costs_recall():
    extra = INVOICE | {"note": "paid"}

    assert grade("fields", extra, INVOICE).metrics == {"precision": 8 / 9, "recall": 1}
    assert grade("fields", extra, INVOICE).reason.startswith("8 of the answer's 9 values are right (1 too many); ")
    assert grade("fields", INVOICE, extra).metrics == {"precision": 1, "recall": 8 / 9}
    assert grade("fields", extra, INVOICE, ignore=["note"]).passed
    assert grade("fields", extra, INVOICE, allow_extra=True).passed
    assert not grade("fields", INVOICE | {"po": "7"}, INVOICE, allow_extra=True).passed


@pytest.mark.parametrize("wanted", ["a|b", "['a', 'b']", '["a", "b"]'])
def test_a_cell_may_hold_a_list(wanted):
    assert grade("fields", ["b", "a"], wanted).passed


def test_an_answer_that_loops_is_graded():
    assert grade("fields", {"items": [TEA | {"count": 9}] * 5000}, {"items": [TEA, CAKE]}).metrics["recall"] == 2 / 6


def test_each_field_is_a_metric_and_prose_is_wrong_in_all_of_them(run):
    cases = [
        {"id": "right", "input": "a", "expected": {"total": 5, "recall": "x"}, "output": {"total": 5, "recall": "y"}},
        {"id": "prose", "input": "b", "expected": {"total": None}, "output": "No total here."},
    ]

    result = run(cases, {"type": "fields"})

    assert result.scores == {"right": 0.5, "prose": 0}
    assert result.grades["right"]["metrics"] == {"precision": 0.5, "recall": 0.5, "total": 1, "field_recall": 0}
    assert result.grades["prose"]["metrics"] == {"precision": 0, "recall": 0, "total": 0}


@pytest.mark.parametrize("wanted", ["Acme", '{"total": 5', "[{'total': None}]"])
def test_an_expected_value_that_is_no_data_is_refused_before_the_run(run, wanted):
    result = run([{"id": "a", "input": "a", "expected": wanted, "output": "{}"}], {"type": "fields"})

    assert result.exit_code == 2
    assert 'grader "fields"' in result.stderr
