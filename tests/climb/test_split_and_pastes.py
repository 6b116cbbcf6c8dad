from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.beside_gepa import banking77
from evalrunner.cases import near_duplicate_groups
from evalrunner.climb.guards import CaseTexts
from evalrunner.climb.ledger import Ledger, LedgerEntry
from evalrunner.climb.split import Past, split_cases
from evalrunner.errors import InputError
from evalrunner.records import Case

CASES = banking77()[:400]  # ten intents


def sizes(split):
    return len(split.train), len(split.test), len(split.final)


@pytest.mark.parametrize(
    ("count", "spec", "expected"),
    [
        (400, {}, (220, 100, 80)),
        (200, {}, (90, 60, 50)),
        (199, {}, (119, 80, 0)),
        (44, {"train": 30, "test": 14}, (30, 14, 0)),
        (400, {"test": 0.2, "final": 40}, (280, 80, 40)),
        (400, {"final": 0}, (240, 160, 0)),
    ],
)
def test_the_sides_have_the_sizes_asked_for(count, spec, expected):
    assert sizes(split_cases(CASES[:count], spec, Past())) == expected


def test_a_split_is_stratified_keeps_near_duplicates_together_and_ignores_the_order_of_rows():
    cases = CASES + [replace(case, id=f"again-{case.id}", input=case.input.upper() + "!") for case in CASES[::10]]

    split = split_cases(cases, {"seed": 3}, Past())

    side_of = {case_id: n for n, side in enumerate((split.train, split.test, split.final)) for case_id in side}
    groups = near_duplicate_groups([case.input for case in cases])
    assert len(side_of) == len(cases)
    assert all(len({side_of[cases[index].id] for index in group}) == 1 for group in groups)
    assert all(7 <= count <= 11 for count in Counter(c.expected for c in cases if side_of[c.id] == 2).values())
    assert set(split_cases(cases[::-1], {"seed": 3}, Past()).test) == set(split.test)
    assert split_cases(cases, {"seed": 4}, Past()).test != split.test


def test_final_is_sealed_only_once_and_renaming_a_case_does_not_hide_its_past():
    first = split_cases(CASES, {}, Past())
    seen, judged = ([c for c in CASES if c.id in ids] for ids in (first.train, first.test + first.final))
    renamed = [replace(case, id=f"new-{case.id}") for case in CASES]

    second = split_cases(renamed, {"seed": 1}, Ledger.of({"a": LedgerEntry.of(seen, judged, 5)}, renamed).past())

    assert (second.train, second.final) == ([f"new-{case_id}" for case_id in first.train], [])


def test_a_climb_is_refused_once_every_case_has_been_seen():
    with pytest.raises(InputError, match="a proposer has seen them"):
        split_cases(CASES, {}, Past(exposed=frozenset(case.id for case in CASES)))


def test_a_column_decides_the_split_but_cannot_hold_out_an_exposed_case():
    cases = [Case(str(n), f"word{n}", vars={"side": ["train", "heldout"][n % 2]}) for n in range(8)]

    split = split_cases(cases, {"column": "side", "test": "heldout"}, Past(exposed=frozenset("1")))

    assert split.test == ["3", "5", "7"]


def test_cases_that_share_a_group_or_a_seed_stay_together_and_share_their_past():
    cases = [Case(str(n), f"word{n}", vars={"customer": n % 30 if n < 90 else ""}) for n in range(100)]
    seeded = [Case(f"s{n}", f"made{n}", vars={"seed_case": cases[n % 2].id}) for n in range(4)]

    split = split_cases(cases + seeded, {"group": "customer"}, Past(exposed=frozenset(["s1"])))

    assert all(
        sum(not set(side).isdisjoint(group) for side in (split.train, split.test)) == 1 for group in split.groups
    )
    assert sorted(map(len, split.groups)) == [3] * 28 + [5, 5]
    assert {"s3", cases[1].id, cases[61].id} <= set(split.train)
    with pytest.raises(InputError, match=r'no case has a value in "costumer"(?s:.*)"customer"'):
        split_cases(cases, {"group": "costumer"}, Past())


BOILERPLATE = "Please read the following customer message with care and pick the one queue that suits it best. " * 3


@pytest.mark.parametrize(
    "fields",
    [
        lambda case: {"input": "What is in this picture?", "attachments": [f"{case.id}.png"]},
        lambda case: {"input": "Fix the failing test.", "workspace": {"from": f"repos/{case.id}"}},
        lambda case: {"input": "Route this.", "vars": {"message": case.input}},
        lambda case: {"input": [{"role": "system", "content": BOILERPLATE}, {"role": "user", "content": case.input}]},
        lambda case: {"input": BOILERPLATE + case.input},
    ],
    ids=["attachments", "workspaces", "columns", "system message", "boilerplate"],
)
def test_cases_are_not_copies_for_sharing_a_template(fields):
    cases = [replace(case, **fields(case)) for case in CASES[::10]]
    again = replace(cases[0], id="again")

    split = split_cases([*cases, again], {}, Past())

    assert sizes(split) == (25, 16, 0)
    assert ("again" in split.test) == (cases[0].id in split.test)
    entry = LedgerEntry.of([case for case in cases if case.id in split.train])
    new_ids = dict(zip((case.id for case in cases), (case.id for case in reversed(cases)), strict=True))
    renumbered = [replace(case, id=new_ids[case.id]) for case in cases]
    assert Ledger.of({"a": entry}, renumbered).past().exposed == {new_ids[old] for old in set(split.train) - {"again"}}


SUMS = [Case(f"s{n}", f"{n}+{n}", str(2 * n)) for n in range(100, 106)]
ODD = [
    Case("chat", [{"role": "user", "content": "My parcel went to the old flat"}], "Resend it to the new address today"),
    Case("code", {"ask": "voucher"}, "XK-4471-BQ"),
    Case("rare", "Who is this merchant?", "card_payment_not_recognised"),
    Case("graded", "Which voucher is mine?", graders=[{"type": "contains", "value": "ZZ-9021-KL"}]),
    *(
        Case(land, f"Capital of {land}?", city)
        for land, city in {"Peru": "Lima", "Mali": "Bamako", "Cuba": "Havana"}.items()
    ),
    Case("zh", "我的银行卡还没有寄到怎么办", "card_arrival"),
]


@pytest.mark.parametrize(
    ("added", "found"),
    [
        ('E.g. "how do I LOCATE my card"', 'input of train case "0"'),
        ("still have not received my new card -- I ordered over a", 'input of train case "1"'),
        ("my parcel went to\nthe old flat", 'input of train case "chat"'),
        ("Say: resend it to the new address today.", 'answer of train case "chat"'),
        ("The code is XK-4471-BQ", 'answer of train case "code"'),
        ("例如：我的银行卡还没有寄到怎么办？", 'input of train case "zh"'),
        ("100+100 = 200\n101+101 = 202\n102+102 = 204", 'input of train case "s100"'),
        ("Capital of Peru?\nLima\n\nCapital of Mali?\nBamako\nCapital of Cuba?\nHavana", 'input of train case "Peru"'),
        ("Give them ZZ-9021-KL.", 'answer of train case "graded"'),
        ("Unknown merchants go to card_payment_not_recognised.", None),
        ("card_arrival: locate, ordered, received, my card, new card, week", None),
        (" ".join(sorted({case.expected for case in CASES})), None),
        ("1. Add the numbers.\n2. Use at most 200 words.", None),
    ],
)
def test_pastes_are_told_from_labels_and_keywords(added, found):
    pastes = CaseTexts(CASES + SUMS + ODD).pastes(f"Route the message.\n{added}", "Route the message.")

    assert next((f'{paste.part} of train case "{paste.case_id}"' for paste in pastes), None) == found
    assert all(paste.described(added).partition('("')[2][:-2].replace("\\n", "\n") in added for paste in pastes)


def test_a_rule_from_the_references_is_no_paste_although_an_answer_repeats_it():
    rule = "Refunds reach the original card within five working days"
    cases = [Case("refund", "Where is my money?", f"Sorry for the wait. {rule}.")]

    (paste,) = CaseTexts(cases).pastes(rule, "")
    assert paste.described(rule) == f'the answer of train case "refund" ("{rule}")'
    assert CaseTexts(cases, references=f"# Policy\n{rule}.").pastes(rule, "") == []


def test_what_the_prompt_already_quoted_and_the_cases_own_template_are_not_pastes():
    boilerplate = "Please read the following customer message and pick one queue for it"
    cases = [Case(str(n), f"{boilerplate}: {case.input}") for n, case in enumerate(CASES[:20])]

    assert CaseTexts(cases).pastes(boilerplate, "") == []
    assert CaseTexts(CASES).pastes(f"{CASES[1].input} More.", CASES[1].input) == []
