import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalrunner.graders import GRADERS, combine, extract
from evalrunner.graders.extract import TextGrader
from evalrunner.records import Grade
from tests.graders.grading import grade

DATA = Path(__file__).parents[1] / "data"
INTENTS = json.loads((DATA / "banking77/categories.json").read_bytes())


@pytest.mark.parametrize(
    ("output", "expected", "passed"),
    [
        (" Paris\n", "Paris", True),
        ("paris", "Paris", False),
        ("Paris.", "Paris", False),
        ("New  York", "New York", False),
        (0, "0", True),
        (False, "false", True),
        (True, "TRUE", True),
        (True, "1", False),
        (1, "true", False),
        (1.1, "1.10", True),
        ("1.1", "1.10", False),
        (10, "010", False),
        ("a\r\ncafe\u0301", "a\ncaf\xe9", True),
        ("", "0", False),
        ("anything", "", False),
        ('{"b": 2, "a": 1}', {"a": 1, "b": 2}, True),
        ({"a": 1, "b": 2}, {"a": 1}, False),
        ({"a": 1, "b": 2}, '{"b":2,"a":1}', True),
        ("prose", {"a": 1}, False),
    ],
)
def test_exact_ignores_outer_whitespace_only(output, expected, passed):
    assert grade("exact", output, expected).passed is passed
    assert grade("exact", output, expected, negate=True).passed is not passed


def test_the_value_comes_from_the_grader_or_a_column_before_the_case():
    assert grade("exact", "0", "1", value=0).passed
    assert grade("exact", "b", "a", vars={"gold": "b"}, column="gold").passed
    assert '"gold"' in grade("exact", "a", "a", column="gold").error


def test_case_can_be_ignored():
    assert grade("exact", "STRASSE", "straße", case_sensitive=False).passed
    assert grade("contains", "a REFUND", "refund", case_sensitive=False).passed
    assert grade("regex", "a REFUND", "ref.nd", case_sensitive=False).passed


@pytest.mark.parametrize("type", ["contains", "regex"])
def test_a_list_needs_all_or_any_and_negated_allows_none(type):
    assert grade(type, "red", ["red", "blue"]).reason == 'missing "blue"'
    assert grade(type, "red", ["red", "blue"], match="any").passed
    assert not grade(type, "green", ["red", "blue"], match="any").passed
    assert grade(type, "red", ["red", "blue"], negate=True).reason == 'must not have "red"'
    assert grade(type, "green", ["red", "blue"], negate=True).passed


@pytest.mark.parametrize(
    ("output", "passed"),
    [("17", False), ("7.5", False), ("-7", False), ("7,000", False), ("It is 7.", True), ("17 or 7", True)],
)
def test_contains_does_not_find_a_number_inside_another(output, passed):
    assert grade("contains", output, "7").passed is passed
    assert not grade("contains", output, "7", negate=True).passed


@pytest.mark.parametrize("negate", [False, True])
@pytest.mark.parametrize(
    ("type", "value"),
    [("contains", ""), ("contains", " "), ("contains", []), ("regex", ["a", ""]), ("regex", "("), ("exact", None)],
)
def test_an_unusable_value_is_an_error_even_when_negated(type, value, negate):
    result = grade(type, "anything", value, negate=negate)
    assert (result.score, result.passed) == (None, None)
    assert result.error


@pytest.mark.parametrize("extract", ["A: (.*)", "$.answer"])
@pytest.mark.parametrize("type", ["exact", "contains", "regex", "json"])
@pytest.mark.parametrize("output", ["prose", '{"other": 1}'])
def test_a_failed_extract_is_wrong_even_when_negated(type, extract, output):
    assert grade(type, output, "x", extract=extract, negate=True).score == 0


def test_extract_takes_a_group_or_a_json_path():
    assert grade("exact", "so A: 4\nbye", "4", extract="A: (.*)").passed
    assert grade("exact", "B: 4", "4", extract="A: (.*)|B: (.*)").passed
    assert grade("exact", "about 4 or so", "4", extract=r"\d+").passed
    assert grade("exact", '```json\n{"a": [{"b": false}]}\n```', "false", extract="$.a[0].b").passed
    assert '"$.answer"' in grade("exact", '{"answer": 4}', "4", extract="answer").error
    assert "JSON path" in grade("exact", "$4", "4", extract=r"$(\d+)").error


def test_a_regex_that_runs_out_of_time_is_an_error(monkeypatch):
    monkeypatch.setattr(extract, "TIME_LIMIT_S", 0.02)
    slow, output = "(a|aa)+$", "a" * 80 + "!"
    assert "limit" in grade("regex", output, slow, negate=True).error
    assert "limit" in grade("exact", output, "a", extract=slow).error
    assert "limit" in grade("json", json.dumps(output), schema={"pattern": slow}).error
    dialect = {"$schema": "http://json-schema.org/draft-07/schema#"}
    for schema, data in [
        ({"patternProperties": {slow: {}}}, {output: 1}),
        ({"additionalProperties": False, "patternProperties": {slow: {}}}, {output: 1}),
        ({"unevaluatedProperties": False, "allOf": [{"patternProperties": {slow: {}}}]}, {output: 1}),
        (dialect | {"items": {"$ref": "#"}, "pattern": slow}, [output]),
        ({"items": dialect | {"pattern": slow}}, [output]),
    ]:
        assert "limit" in grade("json", data, schema=schema).error


def test_pattern_properties_keep_their_meaning():
    schema = {
        "properties": {"id": {}},
        "patternProperties": {"^n_": {"type": "integer"}},
        "additionalProperties": False,
    }
    assert grade("json", {"id": "a", "n_a": 1}, schema=schema).passed
    assert "$.n_a" in grade("json", {"n_a": "1"}, schema=schema).reason
    assert "'other' was unexpected" in grade("json", {"n_a": 1, "other": 1}, schema=schema).reason


@pytest.mark.parametrize("dress", ["{}", " {}\n", '"{}"', "**{}**.", "`{}`", "“{}.”", "_{}_"])
def test_every_banking77_label_is_recognised_in_any_dress(dress):
    for intent in INTENTS:
        result = grade("label", dress.format(intent.upper()), intent, labels=INTENTS)
        assert (result.passed, result.detail) == (True, {"expected": intent, "predicted": intent})


def test_labels_that_differ_only_in_case_or_punctuation_stay_apart():
    labels = ["US", "us", "etc", "etc."]
    predicted = [grade("label", text, "us", labels=labels).detail["predicted"] for text in [*labels, "Us"]]
    assert predicted == [*labels, "(other)"]


@pytest.mark.parametrize(
    ("output", "reason", "near_miss"),
    [
        ("The queue is billing", "there but not alone", True),
        ("billing or other", "there but not alone", False),
        ("rebilling", "not a label", False),
        ("", "not a label", False),
    ],
)
def test_an_answer_that_is_not_one_label_is_wrong(output, reason, near_miss):
    result = grade("label", output, "billing", labels=["billing", "other"])
    assert (result.score, result.detail["predicted"]) == (0, "(other)")
    assert reason in result.reason
    assert result.detail.get("near_miss", False) is near_miss


def test_a_failed_extract_still_counts_in_the_confusion_matrix():
    assert grade("label", "a", "a", labels=["a"], extract="Q: (.*)").detail == {"expected": "a", "predicted": "(other)"}


def test_an_expected_value_that_is_no_label_is_an_error():
    assert 'did you mean "billing"' in grade("label", "billing", "biling", labels=["billing"]).error


@pytest.mark.parametrize(
    ("output", "expected", "fault"),
    [
        ('{"a": 1.0, "b": 2}', {"a": 1}, None),
        ('Here:\n```json\n{"a": 1}\n```\nDone.', '{"a": 1}', None),
        ('{"a": "```"}', {"a": "```"}, None),
        ("false", "false", None),
        ('```\n{"a": 1}\n```\nor\n```\n{"a": 2}\n```', {"a": 1}, "is not JSON"),
        ('{"a": true}', {"a": 1}, "$.a is true, expected 1"),
        ('{"a": "1"}', {"a": 1}, '$.a is "1", expected 1'),
        ('{"a": [{"b": 0}]}', {"a": [{"b": False}]}, "$.a[0].b is 0, expected false"),
        ("{}", {"a": None}, "$.a is missing"),
        ("[1, 2]", [1], "$ has length 2, expected 1"),
        ('{"a": 1}', {}, "expected {}"),
        ("41", "42", "$ is 41, expected 42"),
        ('{"a": NaN}', None, "is not JSON"),
        pytest.param("[" * 100_000, None, "is not JSON", id="deep"),
    ],
)
def test_json_matches_a_subset_and_names_the_path(output, expected, fault):
    result = grade("json", output, expected)
    assert result.passed is (fault is None)
    assert (fault or "is JSON") in result.reason


def test_json_checks_a_schema_and_leaves_a_plain_expected_to_other_graders():
    schema = {"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}
    assert grade("json", '{"n": 1}', "billing", schema=schema).passed
    assert grade("json", '{"n": true}', schema=schema).reason == "$.n: true is not of type 'integer'"
    assert not grade("json", '{"n": 1, "q": "sales"}', "billing", schema=schema, extract="$.q").passed


@pytest.mark.parametrize(
    "schema", [{"type": "strnig"}, {"items": {"$ref": "other.json"}}, {"$ref": "#/nowhere"}, {"$ref": "#"}]
)
def test_an_unusable_schema_is_an_error(schema):
    assert "schema" in grade("json", "{}", schema=schema, negate=True).error


def test_negated_json_does_not_reward_an_unreadable_answer():
    assert not grade("json", "prose", {"admin": True}, negate=True).passed
    assert grade("json", '{"admin": false}', {"admin": True}, negate=True).passed
    assert grade("json", "prose", negate=True).passed


def test_a_trial_is_the_weighted_mean_and_has_no_score_beside_an_error():
    right, wrong = Grade(1.0, passed=True, weight=3), Grade(0.0, passed=False)
    assert combine([right, wrong]) == (0.75, False)
    assert combine([right, Grade(0.0, passed=False, weight=0)]) == (1, False)
    assert combine([Grade(1.0, passed=True, weight=0)]) == (1, True)
    assert combine([right, Grade(None, error="down")]) == combine([]) == (None, None)


TEXT = st.text('0123456789-−+.,/ e$½{}[]"`*\\\n(a٣\ud800', max_size=12)
VALUES = st.recursive(
    TEXT | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(VALUES, VALUES, st.none() | TEXT)
def test_any_answer_and_value_give_a_score_or_an_error(output, expected, extract):
    for type in (name for name, kind in GRADERS.items() if issubclass(kind, TextGrader) and kind.is_instant):
        result = grade(type, output, expected, extract=extract, **({"labels": [expected]} if type == "label" else {}))
        if result.score is None:
            assert result.error or (type == "retrieval" and result.reason)  # it does not apply without relevant ids
        else:
            assert 0 <= result.score <= 1 and result.reason


@pytest.mark.parametrize(
    ("typeset", "typed"),
    [
        ("I can’t", "I can't"),
        ("say “no”", 'say "no"'),
        ("30\u202fdays", "30 days"),
        ("e‑mail", "e-mail"),
        ("cafe\u0301", "café"),
    ],
)
@pytest.mark.parametrize("type", ["exact", "contains", "regex", "label"])
def test_typography_does_not_count_on_either_side(type, typeset, typed):
    for output, value in ((typeset, typed), (typed, typeset)):
        if type == "label":
            assert grade(type, output, value, labels=[value]).passed
            continue
        assert grade(type, output, value).passed
        assert not grade(type, output, value, negate=True).passed
        assert not grade(type, output, value, verbatim=True).passed


@pytest.mark.parametrize(("output", "value"), [("cafe", "café"), ("102", "10²"), ("sık", "sik"), ("a-b", "a—b")])
def test_accents_and_superscripts_count(output, value):
    for type, options in (("exact", {}), ("contains", {}), ("label", {"labels": [value]})):
        assert grade(type, output, value, case_sensitive=False, **options).score == 0


def test_a_check_of_typography_itself_still_works():
    assert grade("contains", "I can't", "’", negate=True).passed
    assert not grade("contains", "I can’t", "’", negate=True).passed
    assert not grade("regex", "I can’t", r"^[\x00-\x7f]*$").passed
    assert grade("regex", "é it's", "[’“”]", negate=True).passed


@pytest.mark.parametrize(("output", "value"), [("İADE", "iade"), ("iade", "İade"), ("KIRMIZI", "kırmızı")])
def test_turkish_capitals_are_known(output, value):
    for type, options in (("exact", {}), ("contains", {}), ("label", {"labels": [value, "other"]})):
        assert grade(type, output, value, case_sensitive=False, **options).passed


@pytest.mark.parametrize(
    ("phrase", "there", "not_there"),
    [
        ("$5", ["$5.", "$5.00", "$50 or $5, then"], ["$50", "$5.99", "$5,000", "-$5", "$5 million", "$5k", "$5-$9"]),
        ("5%", ["(5%)", "- 5% off"], ["15%", "2.5%", "2,5%", ".5%", "−5%", "3-5%"]),
        ("30 days", ["in 30 days", "a-30 days"], ["130 days", "14-30 days", "1.30 days"]),
        ("250", ["in 2020, 250 left"], ["1,250", "1 250", "250 000", "1/250", "2^250", "250²"]),
        ("5 m", ["5 m.", "5 metres"], ["5 miles", "5 m²", "5 million", "5 min"]),
        ("2.5", ["2.50"], ["2.55", "2.5.1"]),
        ("9:15", ["at 9:15:00", "09:15", "8:00-9:15"], ["19:15", "9:150", "9:15:30", "9:15,000"]),
        ("1969", ["(1901–1969)", "1969-1972", "20.07.1969"], ["1969.5", "0.1969", "-1969", "1/1969"]),
        ("800-555-0199", ["1-800-555-0199", "+1 800-555-0199"], ["1800-555-0199", "800-555-01990"]),
        ("10.0.0.1", ["10.0.0.1:8080", "10.0.0.1/24"], ["10.0.0.12", "110.0.0.1"]),
        ("8080", ["127.0.0.1:8080", "ORD-24-8080"], ["1:8080"]),
        ("2024", ["2024-03-05", "05/03/2024", "ORD-2024"], ["20245"]),
        (
            "30 days",
            ["extended from 14 to 30 days", "We raised it from about 14 to 30 days", "up to 30 days", "60 to 30 days"],
            ["14 to 30 days", "14 days to 30 days", "Between 14 and 30 days", "It takes from 14 to 30 days"],
        ),
        (
            "30 days",
            ["14 to 30 days, usually 30 days", "plan 2 and 30 days", "2 items to 30 days"],
            ["30 days to 60 days"],
        ),
        ("5 business days", ["within 5 business days"], ["3 to 5 business days"]),
        ("14 to 30 days", ["in 14 to 30 days"], []),
        ("to 30 days", ["14 to 30 days"], []),
        ("$5", ["send $5 to 9 people", "add $5 to $9", "it rose $2 to $5"], ["$5 to $9", "between $2 and $5"]),
        ("30", ["rounding 29.6 to 30 kg", "a ratio of 7 to 30", "send order 12 to 30 Main St"], ["10 to 30%"]),
        ("1500", ["1500-1558", "in 1500", "1500-1510 AD"], ["1500-2000", "$1500-1999", "1250-1500 kg", "1000-1500"]),
        ("1945", ["the 1939-1945 Second World War", "from 1939 to 1945", "between 1939 and 1945"], []),
        ("GPT-4", ["GPT-4."], ["GPT-4.5"]),
    ],
)
def test_contains_finds_an_amount_only_whole(phrase, there, not_there):
    assert [text for text in there + not_there if grade("contains", text, phrase).passed] == there


@pytest.mark.parametrize(
    "output",
    ["Answer: (B)", "**Answer: B**", "**Answer:** B", "Answer: B)", "Answer: **(B)**.", r"Answer: $\boxed{\text{B}}$"],
)
def test_a_choice_letter_is_a_label_in_any_dress(output):
    assert grade("label", output, "B", labels=["A", "B"], extract="Answer: *(.*)").passed
    assert grade("label", output, "A", labels=["A", "B"], extract="Answer: *(.*)").score == 0


@pytest.mark.parametrize("output", ["B", "(B)", "**B**", "b)"])
def test_a_label_in_brackets_is_named_by_its_letter(output):
    assert grade("label", output, "(B)", labels=["(A)", "(B)"]).passed
    assert grade("label", output, "(A)", labels=["(A)", "(B)"]).detail["predicted"] == "(B)"


def test_a_label_may_have_markdowns_escaped_underscores():
    assert grade("label", r"card\_arrival", "card_arrival", labels=INTENTS).passed


@pytest.mark.parametrize("cell", ["['New York' 'NYC']", "[\"it's\"\n 'NYC']", "[“New York”, “NYC”]"])
def test_a_list_is_read_as_pandas_and_spreadsheets_save_it(cell):
    assert grade("exact", "NYC", cell, match="any").passed
    assert grade("exact", "York", cell, match="any").score == 0


@pytest.mark.parametrize("output", ["(A) or (B)", "B?", "B+", "-B", "A) B", "~~B~~"])
def test_a_letter_with_more_to_it_is_no_label(output):
    assert grade("label", output, "B", labels=["A", "B"]).score == 0


@pytest.mark.parametrize("output", ["Answer: A\nOn reflection, no.\nAnswer: C", "Answer: A, no. Answer: C"])
def test_extract_takes_the_match_that_the_model_settled_on(output):
    assert grade("exact", output, "C", extract="Answer: *(.*)").passed
    assert grade("contains", output, "A", extract="Answer: *(.*)").score == 0
    assert grade("exact", output, "A", extract=r"Answer: *(\w)", occurrence="first").passed


def test_an_empty_match_is_not_the_last_one():
    assert grade("exact", "12 or 34.", "34", extract=r"(\d*)").passed


@pytest.mark.parametrize("output", ['```json\n{"a": 1}```', '```json {"a": 1} ```', 'So:\n```{"a": 1}```\nDone.'])
def test_a_code_fence_may_close_on_the_same_line(output):
    assert grade("json", output, {"a": 1}).passed


@pytest.mark.parametrize("type", ["exact", "label", "number", "contains"])
def test_any_of_several_right_answers_passes_also_from_a_tables_cell(run, write, type):
    rows = ['a,q1,"[""1.10"", ""2""]",2', "b,q2,\"['3', '4']\",3", "c,q3,5|6,6", 'd,q4,"[1.10, 7]",1.10', "e,q5,8|9,89"]
    write("cases.csv", "\n".join(["id,input,expected,output", *rows]))

    assert run([{"file": "cases.csv"}], {"type": type, "match": "any"}).scores == dict.fromkeys("abcd", 1) | {"e": 0}


@pytest.mark.parametrize("expected", [["1", "2"], '["1", "2"]'])
def test_a_list_of_right_answers_without_match_any_is_never_silently_wrong(expected):
    for type, options in (("exact", {}), ("label", {"labels": ["1", "2"]}), ("number", {})):
        assert "`match: any`" in grade(type, "2", expected, **options).error
    assert grade("exact", ["1", "2"], expected).passed
    assert grade("exact", "2", expected, match="all").score == 0
    assert not grade("exact", "2", expected, match="any", negate=True).passed
