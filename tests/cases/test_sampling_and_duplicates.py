import random
from collections import Counter
from pathlib import Path

import pytest

from evalrunner.cases import near_duplicate_groups, read_rows, stratified_sample, stratum
from evalrunner.records import Case


@pytest.fixture(scope="module")
def banking():
    rows = read_rows(Path(__file__).parents[1] / "data/banking77/test.csv")
    return [Case(str(n), row.values["text"], row.values["category"]) for n, row in enumerate(rows)]


def test_a_sample_of_sorted_rows_has_every_label_in_proportion(banking):
    assert Counter(Counter(case.expected for case in stratified_sample(banking, 154, seed=0)).values()) == {2: 77}


def test_a_sample_depends_on_the_seed_and_not_on_the_order_of_rows(banking):
    def ids(cases, seed):
        return {case.id for case in stratified_sample(cases, 50, seed)}

    assert ids(banking, 1) == ids(banking[::-1], 1) != ids(banking, 2)


def test_a_case_in_a_small_stratum_is_as_likely_as_any_other():
    cases = [Case(str(n), tags=["rare" if n == 0 else "common"]) for n in range(10)]

    drawn = Counter(case.id for seed in range(1000) for case in stratified_sample(cases, 3, seed))

    assert len(drawn) == 10
    assert all(250 < count < 350 for count in drawn.values())


def test_the_stratum_is_the_first_tag_or_a_short_label():
    cases = [Case("a", expected="x", tags=["t", "u"]), Case("b", expected="x"), Case("c", expected="prose " * 30)]

    assert list(map(stratum, cases)) == ["t", "x", ""]


def test_rewordings_are_grouped_and_other_texts_are_not():
    texts = [
        "I was charged twice for the same purchase yesterday",
        "How do I close my account?",
        "i was charged twice for the same purchase today!",
        "HOW do I close my   account",
        "How do I open a joint account?",
        "我的银行卡到现在还没有寄到",
        "我的银行卡到现在还没寄到",
        "2+2",
        "2*2",
    ]

    assert near_duplicate_groups(texts) == [[0, 2], [1, 3], [5, 6]]


def test_cases_made_from_one_template_are_not_all_alike():
    preamble = "Read the following support ticket with care and say which of our teams should take it: "

    assert near_duplicate_groups([f"{preamble} ticket{n} topic{n % 7}" for n in range(200)]) == []


def test_nearly_all_planted_copies_are_found_among_real_texts(banking):
    texts = [case.input for case in banking]
    originals = random.Random(0).sample([n for n, text in enumerate(texts) if len(text.split()) >= 8], 200)
    copies = [f"{texts[n]} thanks" for n in originals]

    group_of = {index: n for n, group in enumerate(near_duplicate_groups(texts + copies)) for index in group}

    found = sum(group_of.get(n, -1) == group_of.get(len(texts) + k) for k, n in enumerate(originals))
    assert found >= 196
    assert max(Counter(group_of.values()).values()) < 20
