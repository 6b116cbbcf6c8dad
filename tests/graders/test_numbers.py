"""How people and models write quantities, and what must never be taken for one."""

import random
from fractions import Fraction

import pytest

from tests.graders.grading import grade

# An answer, what it says, and what a careless reader would take it for.
READ = [
    ("17", "17", "7"),
    ("−3", "-3", "3"),
    ("答案是-3", "-3", "3"),
    ("- 3", "3", "-3"),
    ("x = - 3", "-3", "3"),
    ("It is − 3", "-3", "3"),
    ("negative 3", "-3", "3"),
    ("Total - 42", "42", "-42"),
    ("+5", "5", "-5"),
    ("$1,234.50", "1234.5", "50"),
    ("-$5", "-5", "5"),
    ("$-5", "-5", "5"),
    ("3 for USD100", "100", "3"),
    ("R5", "5", "0"),
    ("Rs. 500", "500", "0.5"),
    ("$18/day", "18", "1"),
    ("50%", "50", "0.5"),
    ("1e3", "1000", "3"),
    ("2.5E−2", "0.025", "2"),
    (1e-7, "0.0000001", "7"),
    (0, "0", "1"),
    ("９", "9", "0"),
    ("9007199254740993", "9007199254740993", "9007199254740992"),
    # Thousands and decimals
    ("7,5", "7.5", "5"),
    ("0,125", "0.125", "125"),
    ("9.999,56 €", "9999.56", "56"),
    ("1.234.567", "1234567", "567"),
    ("9 250", "9250", "250"),
    ("9\u202f250,5", "9250.5", "5"),
    ("1’234.50", "1234.5", "234.5"),
    ("₹12,34,567", "1234567", "34567"),
    ("1_000", "1000", "0"),
    ("10{,}000", "10000", "0"),
    (r"\boxed{1,\!000}", "1000", "0"),
    (r"$1\,000\,000$", "1000000", "0"),
    ("3{,}5", "3.5", "5"),
    ("so...5", "5", "0.5"),
    ("about .5", "1/2", "5"),
    # Scales
    ("2 billion", "2,000 million", "2 million"),
    ("$1.5M", "1500000", "1.5"),
    ("£3m", "3 million", "3"),
    ("$2 bn", "2e9", "2"),
    ("12k users", "12000", "12"),
    ("5 lakh", "500000", "5"),
    ("3,5 Millionen", "3500000", "3.5"),
    ("3万", "30000", "3"),
    ("2 hundred thousand", "200000", "200"),
    (r"\boxed{5} \text{ million}", "5000000", "5"),
    ("a 5m pole", "5", "5000000"),
    ("300 K", "300", "300000"),
    # Fractions, powers and roots
    ("3/4", "0.75", "4"),
    ("-1 1/2", "-1.5", "0.5"),
    ("1½", "1.5", "5.5"),
    ("-½", "-0.5", "0.5"),
    (r"\boxed{-\frac{1}{4}}", "-0.25", "4"),
    (r"12 \dfrac{3}{5}", "12.6", "0.6"),
    (r"\frac12", "0.5", "12"),
    (r"\frac{1,000}{2.5}", "400", "2.5"),
    (r"3 \times 10^{8}", "300000000", "8"),
    (r"\(3.0 \cdot 10^{-2}\,\text{m/s}\)", "0.03", "-2"),
    ("6.02×10²³", "6.02e23", "10"),
    ("1.6 x 10^-19 C", "1.6e-19", "19"),
    ("10<sup>3</sup>", "1000", "3"),
    ("2**10", "1024", "10"),
    ("10²", "100", "102"),
    ("-2^2", "-4", "4"),
    (r"7\sqrt{3}", "√147", "3"),
    ("sqrt(16)", "4", "16"),
    ("the square root of 9", "3", "9"),
    (r"\sqrt[3]{27}", "3", "27"),
    (r"\frac{\sqrt{3}}{2}", "√3/2", "2"),
    (r"\frac{1+\sqrt{5}}{2}", "(1 + √5)/2", "2"),
    (r"20\pi - 13\pi = 7\pi", "7π", "7"),
    ("3 pi/4", "0.75π", "4"),
    # Units and names
    ("25 m^2", "25", "2"),
    ("25 m²", "25 square metres", "25 m"),
    (r"25 \text{cm}^{2}", "25", "2"),
    (r"9.8 m s^{-2}", "9.8", "-2"),
    ("$18/day", "18 dollars per day", "$18 per hour"),
    ("9.8 m/s²", "9.8 m/s^2", "9.8 m/s"),
    ("5kg", "5 kilograms", "5 g"),
    ("€5", "5 euros", "$5"),
    ("$5$ kg", "5 kg", "5%"),
    ("20 °C", "20 degrees", "20°F"),
    (r"120^\circ", "120°", "120%"),
    ("5 pm", "5 p.m.", "5 am"),
    ("42 kg of CO2", "42", "2"),
    ("42, says GPT-4", "42", "-4"),
    ("She came 3rd.", "3", "0"),
    ("a 10-year plan", "10", "-10"),
    # What stands around it
    ("It is 42.", "42", "4"),
    ("It is **42**!", "42", "4"),
    ("It is *42*.", "42", "4"),
    ("<answer>42</answer>", "42", "4"),
    ("Step 3: 42", "42", "3"),
    ("1) 42", "42", "1"),
    ("6 * 7 = <<6*7=42>>42", "42", "7"),
    ("6 * 7 -> 42", "42", "7"),
    ("> 42", "42", "4"),
    ("(about 42)", "42", "4"),
    ("First 5, then 12 apples", "The answer is 12.", "5"),
    ("12", "7 + 5 = <<7+5=12>>12\n#### 12", "5"),
    ("In 2020, 45 people came", "45", "2020"),
    ("1/2 or 0.5", "0.5", "2"),
    ("0.75 (75%)", "75%", "0.75%"),
    (r"There are \(\boxed{20}\) pints in 2 gallons", "20", "2"),
    (r"\boxed{20}. Wait, it is 21", "21", "20"),
    ("It rose from 12 to 18.", "18", "12"),
    ("The price dropped by $2 to $18", "18", "2"),
    ("It landed on July 20, 1969.", "1969", "20"),
    ("on 20 July 1969", "1969", "20"),
    ("3.14 (to 2 decimal places)", "3.14", "2"),
    ("3.14 (3 s.f.)", "3.14", "3"),
    ("3.14, rounded to 2 decimal places", "3.14", "2"),
    ("20 ~~18~~", "20", "18"),
    ("-USD 18", "-18", "18"),
    (r"-\,18", "-18", "18"),
    ("18 kg·m/s", "18", "1"),
    (r"18 \, \mathrm{m\,s^{-1}}", "18", "-1"),
    (r"18\mathrm{~cm}", "18 cm", "18 m"),
    ("After 2 hours, 18 km remain", "18", "2"),
    (r"\(18\,\Omega\)", "18 ohms", "18 V"),
    (r"\boxed{18} \quad \blacksquare", "18", "8"),
    (r"\color{red}{\underline{18}}", "18", "8"),
    ("60fps", "60", "6"),
    ("50 basis points", "50 bps", "50%"),
    # Citations
    ("It is 42 [1].", "42", "1"),
    ("It is 42[1][2]", "42", "2"),
    ("It is 42 metres [1, 3]", "42", "3"),
    ("It is 42.[^2]", "42", "2"),
    ("It is 42 metres.²", "42", "2"),
    ("It is 42 people³", "42", "3"),
    ("It is 42【4:7†source】", "42", "7"),
    ("It is 42 [doc3]", "42", "3"),
    ("It is 42 (Source 3)", "42", "3"),
    ("It is 42 (p. 12)", "42", "12"),
    ("It is 42 (Smith et al., 2020).", "42", "2020"),
    ("It is 42 [[1]](https://example.com/7)", "42", "7"),
    ("It is 42 [1].\n\n[1] Annual report, 2021", "42", "2021"),
    ("It is 42.\n\n**Sources:**\n1. Report 2021\n2. Page 7", "42", "7"),
    ("It is 42 ^[1]", "42", "1"),
    ("It is 42.\n[1]", "42", "1"),
    ("It is 31.4, using pi", "31.4", "π"),
    ("It is 42 [Smith 2020]", "42", "2020"),
    ("[42]", "42", "4"),
    ("6 times 7 is [42]", "42", "7"),
    ("18 (9 eggs at $2 each)", "18", "2"),
    ("She makes **$18** a day (9 * 2).", "18", "2"),
    ("She sells 9 eggs (9 * 2 = 18)", "18", "9"),
    ("She sells 9 (at $2 each, so $18)", "18", "9"),
    ("Five", "5", "4"),
    ("One.", "1", "0"),
    ("There are twenty-one apples.", "21", "1"),
    ("Just one.", "1", "0"),
    ("Refunds take up to 10 business days.", "10", "9"),
    ("You must be at least 21 years old.", "21", "20"),
    ("It costs $50 before tax (with 8% tax, $54).", "54", "50"),
    ("She makes $18 at the farmers' market every day (9 eggs at $2 each).", "18", "2"),
    ("75% (45 of 60 students)", "75", "60"),
    ("The answer is two million", "2000000", "2"),
    ("minus three", "-3", "3"),
    ("That brings the total up to 18", "18", "8"),
    ("She hands over $18", "18", "8"),
]

# Each has digits, but is not one number.
NOT_ONE_NUMBER = [
    *("9:15", "9:15 pm", "1:02:03", "3:4", "3 : 4", "2h30", "1 hour 30 minutes", "5 ft 3 in", "5'3\""),
    *("2024-03-05", "3/4/2024", "5.3.2024", "March 5", "5 March", "5th of May", "v1.2.3", "1.2.3"),
    *("10-15", "10–15", "$5-$10", "5%-10%", "5kg-10kg", "3 to 5", "2 million to 3 million", "between 3 and 5"),
    *("3 or 5", r"\boxed{3} or \boxed{5}", "5 ± 2", r"5 \pm 2", "3 out of 5", "1 in 5", "3万5千"),
    *("(1,8)", "(1, 8)", "x = [1, 8]", "1,2,3", "1, 2, 3", "3; 5", "1,23,4"),
    *("10 - 3", "(4+6)-3", "6 * 7", "6 x 7", "5 kg + 3 kg", "1/2π", "1/0", "9^9^9", "1e999999", "3 5/4"),
    *(
        "4a-2",
        "4a - 2",
        "4t",
        "x^2",
        "3x²",
        "x + 2",
        "n-1",
        "2^n",
        "5/x",
        "3+2i",
        r"\frac{x}{2}",
        r"\frac{2}{x}",
        "f(3)",
    ),
    *("log 2", r"\ln 2", r"\log_2 8", r"\binom{5}{2}", r"0.\overline{3}", r"\sqrt{x+2}", r"2\alpha", r"\boxed{5!}"),
    *("x < 5", "<5", "≥ 5", r"x \le 5", "more than 5", "not 5", "5+", "5 and a half", "2 thirds", "3 squared"),
    *("(x, 3)", r"(-\infty, 3]", "x = 3 or x = 5", "42 (1)", "quarter past 6", "5 choose 2", "5 per 100"),
    *("twice 18", "a third of 18", "10% of 18", "5 of 18", "it takes from 3 to 5 days", "it rose 3 to 5"),
    *("one or two", "two thirds", "two hundred and five", "one hundred five", "three point five", "I have not got one"),
    *("nineteen eighty-four", "two and a half", "a hundred and five", "five o'clock", "2 * (3 + 4)"),
    *("I can't add the two numbers.", "I have zero idea, sorry.", "She finished twenty-first.", "seven tenths"),
    *("One thousand, two hundred", "nineteen eighty", "twenty first"),
    *("In 2 hours, 30 minutes", r"x \equiv 3 \pmod{5}"),
    *("0x1F", "101_2", "CO2", "5m users", "5 mil", "I do not know [1]", r"3 \boxed{\text{none}}"),
]


@pytest.mark.parametrize(("output", "right", "wrong"), READ)
def test_the_last_quantity_is_read_whole(output, right, wrong):
    assert (result := grade("number", output, right)).passed, result
    assert grade("number", output, wrong).score == 0


@pytest.mark.parametrize("text", NOT_ONE_NUMBER)
def test_what_is_not_one_number_is_a_wrong_answer_and_a_refused_expected_value(text):
    assert (result := grade("number", f"So: {text}", "0", tolerance=1e300)).score == 0, result
    assert grade("number", "1", text).error


@pytest.mark.parametrize(
    ("pattern", "output", "right", "part"),
    [
        (r"(\d+)", "It is 3.5", "3.5", "5"),
        (r"\d+", "It is -1,234", "-1234", "234"),
        (r"\d+", "It is .5", "0.5", "5"),
        (r"Answer: (\d+)", "Answer: 18,000.", "18000", "18"),
        (r"Score: (\d+)", "Score: 8/10", "8", "0.8"),
        (r"(\d+)\.\d+", "Python 3.11", "3", "3.11"),
    ],
)
def test_extract_does_not_cut_a_number_short_unless_the_pattern_says_so(pattern, output, right, part):
    assert grade("number", output, right, extract=pattern).passed
    assert grade("number", output, part, extract=pattern).score == 0


@pytest.mark.parametrize(
    "expected",
    ["March 5, 2024", "July 1969", "7 + 5 makes 12", "Q3 2024", "at least 5", "many", [1, 2], "[1, 2]", {"a": 1}],
)
def test_an_expected_value_with_more_to_it_than_one_number_is_refused(expected):
    assert grade("number", "1", expected).error


def test_check_refuses_an_expected_value_before_the_run(evalrunner, write_eval):
    result = evalrunner("check", write_eval({"When?": "6:15"}, graders=[{"type": "number"}]))

    assert result.exit_code == 2
    assert '"6:15" cannot be read as one number' in result.stderr


def test_a_mark_before_three_digits_is_not_guessed_beside_a_decimal_comma():
    assert not grade("number", "1.250", "1,25").passed
    assert not grade("number", "1,234", "1.234,00").passed
    assert grade("number", "1.25", "1,25").passed


@pytest.mark.parametrize(
    "output",
    [
        "",
        None,
        "none",
        False,
        *(piece * 300_000 for piece in ("0", "0 ", "(", "0^", "[0]", "$", "*", "\n", "\\frac{0}")),
    ],
    ids=lambda output: str(output)[:9],
)
def test_an_answer_without_a_number_is_wrong_and_not_zero(output):
    assert grade("number", output, "0").score == 0


def test_tolerance_includes_its_edge():
    assert grade("number", "1.1", "0.8", tolerance=0.3).passed
    assert not grade("number", "1.1001", "0.8", tolerance=0.3).passed
    assert grade("number", "1.414", "√2", tolerance=0.001).passed


def grouped(n, mark):
    return f"{n:,}".replace(",", mark)


def raised(n):
    return str(n).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))


# Ways to write a quantity from two whole numbers, each with its value.
FORMS = [
    (lambda a, b: f"{a}{b}", lambda a, b: int(f"{a}{b}")),
    (lambda a, b: f"-{a}.{b}", lambda a, b: -Fraction(f"{a}.{b}")),
    (lambda a, b: f"{a},{b} €", lambda a, b: Fraction(f"{a}.{b}")),
    (lambda a, b: f"{a}.{b}%", lambda a, b: Fraction(f"{a}.{b}")),
    (lambda a, b: f"${a}.{b} million", lambda a, b: Fraction(f"{a}.{b}") * 10**6),
    (lambda a, b: f"{a}{b}k", lambda a, b: int(f"{a}{b}") * 1000),
    (lambda a, b: f"{a}{b} m²", lambda a, b: int(f"{a}{b}")),
    *(
        (lambda a, b, mark=mark: grouped(a * 10**6 + b, mark), lambda a, b: a * 10**6 + b)
        for mark in (",", ".", " ", "\u202f", "'", "{,}", ",\\!", "\\,")
    ),
    (lambda a, b: f"{a}/{b}", Fraction),
    (lambda a, b: rf"\frac{{{a}}}{{{b}}}", Fraction),
    (lambda a, b: f"{a} 1/{b}", lambda a, b: a + Fraction(1, b)),
    (lambda a, b: rf"{a} \times 10^{{{b}}}", lambda a, b: a * 10**b),
    (lambda a, b: f"{a}×10{raised(b)}", lambda a, b: a * 10**b),
    (lambda a, b: f"{a}e-{b}", lambda a, b: Fraction(a, 10**b)),
    (lambda a, b: f"{a}^{b}", lambda a, b: a**b),
    (lambda a, b: rf"{a}\sqrt{{{b}}}", lambda a, b: ("root", a * a * b)),
    (lambda a, b: f"{a}π/{b}", lambda a, b: ("pi", Fraction(a, b))),
]
OTHER_FORMS = ["{}:{}", "{}-{}", "({},{})", "1.{}.{}", "{} to {}", "{} h {} min", "{}/{}/2024", "{}x + {}"]
SENTENCES = ["{}", "It is {}.", "After 3 steps we get **{}**", r"So \(\boxed{{{}}}\).", "Answer: {} [2]", "= {} (p. 4)"]


def changes(seed):
    """Two numbers, and the same with one of them changed: in a digit, or by a digit more."""
    rng = random.Random(seed)
    for _ in range(12):
        right = [rng.randint(2, 9), rng.randint(2, 9)]
        wrong, n = list(right), rng.randrange(2)
        digit = rng.choice([digit for digit in range(2, 10) if digit != right[n]])
        wrong[n] = rng.choice([digit, int(f"{digit}{right[n]}"), int(f"{right[n]}{digit}")])
        yield right, wrong, rng.choice(SENTENCES)


@pytest.mark.parametrize("seed", range(len(FORMS)))
def test_changing_the_quantity_in_a_right_answer_never_passes_number(seed):
    write, value = FORMS[seed]
    for right, wrong, sentence in changes(seed):
        assert grade("number", sentence.format(write(*right)), write(*right)).passed
        if value(*right) != value(*wrong):
            assert grade("number", sentence.format(write(*wrong)), write(*right)).score == 0
        for part in right:
            assert value(*right) in (part, ("root", part * part)) or not (
                grade("number", sentence.format(write(*right)), str(part)).passed
            )


@pytest.mark.parametrize("seed", range(len(FORMS) + len(OTHER_FORMS)))
def test_changing_the_quantity_in_a_right_answer_never_passes_a_text_grader(seed):
    write = [*(form[0] for form in FORMS), *(form.format for form in OTHER_FORMS)][seed]
    for right, wrong, sentence in changes(seed):
        good, bad = write(*right), write(*wrong)
        assert grade("contains", sentence.format(good), good).passed
        assert grade("contains", sentence.format(bad), good).score == 0
        assert not grade("number", sentence.format(bad), good).passed or seed < len(FORMS)
        for type, options in (("exact", {}), ("label", {"labels": [good]})):
            assert grade(type, good, good, **options).passed
            assert grade(type, bad, good, **options).score == 0
