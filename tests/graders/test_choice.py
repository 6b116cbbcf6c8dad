import pytest

from tests.graders.grading import grade

CITIES = ["London", "Paris", "New York", "York"]


def chosen(answer, options=CITIES):
    return [letter for letter in "ABCD" if grade("choice", answer, letter, {"o": options}, options="o").passed]


@pytest.mark.parametrize(
    "answer",
    [
        *("B", "b", "(B)", "B)", "B.", "**B**", "[B]", "Option B", "paris.", "B) Paris", "B. Paris", "（B）"),
        *("Answer: (B)", "**Answer: B**", "**Answer:** B", "Answer: B)", "ANSWER: $B$", "Answer:\n\nB"),
        r"$\boxed{\text{B}}$",
        "<answer>B</answer>",
        "答案是B。",
        "The answer is Paris, not London.",
        "The answer is B because A is in England.",
        "The answer is B, and A is a trap. This answer is based on the map.",
        "The correct option is (b).",
        "A is tempting, and so is C, but I choose B.",
        "A) London: no.\nB) Paris: yes.\nC) New York: no.\n\nFinal answer: B",
        "A) London is English.\nB) Paris is French.\n\n**B**",
        "B. Paris is the capital, while London is not.",
        "B\n\nLondon is in England.",
        "The answer is A. Wait, no, it's B.",
        "Answer: B\n\nIf the question asked about England, the answer would be A.",
        "B\n\nHad it asked about England, the answer would be A.",
        "If we go by the map, the answer would be B.",
        "B) Paris\n\nQuestion: And of England?\nA) London\nB) Paris\nAnswer: A",
        "A traveller leaves London.\nQuestion: Where to?\nAnswer: B",
        "Answer: A. Wait, if I check the map, the answer would be B.",
        "London is English. If we rule it out, the answer would be B.",
        "Paris, as none of the others is French.",
        "Answer: A\nOn reflection, the answer is B.",
        "Option A is wrong. Option B is correct. Option C is wrong.",
        "It is not A or C, so it must be B.",
        "A large city on the Seine: Paris.",
        "I think the capital of France is Paris.",
        "The answer is B. A common wrong answer is A.",
        "The capital of France is Paris, not London.",
        "Answer: B\n\nIf you thought the answer is A, look again.",
        "<think>The answer is A</think>B",
    ],
)
def test_the_option_that_an_answer_settles_on_is_its_choice(answer):
    assert chosen(answer) == ["B"]


@pytest.mark.parametrize(
    "answer",
    [
        *("", "E", "A or B", "A, B", "A/B", "AB", "Not B", "I don't know.", "A good question.", "Is it B?"),
        "The answer is A or B.",
        "The answer is either A or B.",
        "The answer is (A) and (B).",
        "The answer is not B.",
        "Answer: B) London",
        "It isn't Paris.",
        "B is wrong.",
        "Anything but Paris",
        "Some say the answer is B, but that is wrong.",
        "London and Paris are both capitals.",
        "A) London\nB) Paris\nC) New York\nD) York",
        "A) London B) Paris C) New York",
        "A and B are both correct.",
        "The answer is B. Final answer: none of these",
        "Answer: A city that I cannot name",
        pytest.param("answer is " * 20_000 + "(" * 20_000, id="a loop"),
    ],
)
def test_an_answer_that_settles_on_no_one_option_is_wrong(answer):
    assert chosen(answer) == []


@pytest.mark.parametrize(
    ("answer", "options", "letter"),
    [
        ("It must be New York", CITIES, "C"),
        ("The answer is 1.5", [1, 1.5, 15, 5], "B"),
        ("Aa", ["AA", "Aa", "aa", "none"], "B"),
        ("Answer: A dog", ["a cat", "a dog", "a fish", "a bird"], "B"),
        ("You need vitamin C.", ["Vitamin C", "Iron", "Zinc", "Salt"], "A"),
        ("Answer: Both A and B", ["x", "y", "Both A and B", "Neither"], "C"),
        ("None of the above.", ["x", "y", "z", "None of the above"], "D"),
        ("首都は東京です", ["大阪", "東京", "京都", "奈良"], "B"),
    ],
)
def test_an_options_text_is_read_whole(answer, options, letter):
    assert chosen(answer, options) == [letter]


@pytest.mark.parametrize(
    "options",
    [
        '["London", "Paris"]',
        "London|Paris",
        "A. London\nB. Paris",
        {"a": "London", "b": "Paris"},
        '{"A": "London", "B": "Paris"}',
        {"label": ["A", "B"], "text": ["London", "Paris"]},
        [{"label": "A", "text": "London"}, {"label": "B", "text": "Paris"}],
    ],
)
def test_options_are_read_as_data_sets_write_them(options):
    assert chosen("Paris", options) == ["B"]


@pytest.mark.parametrize(("expected", "index_from"), [("(b)", None), ("Paris", None), (1, 0), (2, 1)])
def test_the_right_option_is_a_letter_a_text_or_an_index(run, expected, index_from):
    cases = [{"id": x, "input": x, "expected": expected, "x": "London", "y": "Paris", "output": x} for x in "AB"]
    grader = {"type": "choice", "options": ["x", "y"]} | ({} if index_from is None else {"index_from": index_from})

    assert run(cases, grader).scores == {"A": 0, "B": 1}


@pytest.mark.parametrize(("expected", "cause"), [(1, "set `index_from`"), ("Rome", "not the letter"), ("E", "not the")])
def test_an_expected_value_that_names_no_option_is_refused_before_the_run(run, expected, cause):
    case = {"id": "a", "input": "a", "expected": expected, "o": CITIES, "output": "B"}

    result = run([case], {"type": "choice", "options": "o"})

    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.parametrize(
    "answer", ["Step 2: we add them, which gives", "It is 12, none of the 4 options.", "We have 6 boxes, so 13 in all."]
)
def test_a_number_in_the_working_is_no_choice(answer):
    assert chosen(answer, ["2", "4", "6", "8"]) == []


def test_letters_need_no_options():
    assert grade("choice", "I'd go with (C).", "C").passed
