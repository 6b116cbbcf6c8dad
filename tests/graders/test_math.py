from pathlib import Path

from tests.reading import lines

OUTPUTS = Path(__file__).parents[1] / "data/math/outputs.jsonl"
ONE_WORKER = {"limits": {"concurrency": 1}}
RIGHT = [
    ("7 apples", "7"),
    ("Evelyn", "The answer is Evelyn."),
    ("abc+1", "1+abc"),
    (r"\frac{1}{2}", r"So it is $\boxed{0.5}$."),
    (r"2\sqrt{3}", r"\sqrt{12}"),
    (r"2\sqrt{3}", "The answer is 2*sqrt(3)."),
    ("x^2+2x+1", "**Answer:** (x+1)^2"),
    (r"Adding gives $\boxed{7}$.", "She has 7 apples left."),
    ("3 + 4 = 7\n#### 7", "7"),
    ("1000", "1e3"),
    ("1, 2", r"The roots are $\boxed{2}$ and $\boxed{1}$."),
    ("5", "First I got \\boxed{4}.\nThat was a slip: \\boxed{5}"),
    (r"\text{even}", r"\boxed{\text{even}}"),
    (r"[0,\infty)", r"The range is \([0, \infty)\)."),
    (r"(3,\infty)", r"\boxed{x>3}"),
    ("1.5", "The answer is 1 1/2."),
    ("5", r"\boxed{5 \text{ cm}^2}"),
    ("5", r"\boxed{5 apples}"),
    (r"5\mbox{ meters}", r"\boxed{5\,\mathrm{m}}"),
    ("5000000", r"\boxed{5 \text{ million}}"),
    ("52_8", r"\boxed{52_{8}}"),
    ("60", r"\boxed{60\ \text{km}/\text{h}}"),
    ("12", r"\boxed{12^{\text{th}}\text{ grade}}"),
]
WRONG = [
    ("5", "The answer is not $5$."),
    ("4", "We have $3$ boxes of $4$, so there are 12 in all."),
    ("3", "\\boxed{3}\nWait, that is wrong. The answer is 4."),
    ("2", r"2\sqrt{3}"),
    ("1", "x + 1"),
    ("5", "It is either 3 or 5."),
    ("5", r"$\boxed{3}$ or $\boxed{5}$"),
    ("5", "It is $3$ or $5$."),
    ("4", "First I got \\boxed{4}.\nThat was a slip: \\boxed{5}"),
    ("4", r"We have $4$, so \boxed{\frac{}"),
    ("0.0000001", "0.0000002"),
    ("0", "0.0000002"),
    ("(1,2)", "(2,1)"),
    ("3", r"\boxed{3h}"),
    (r"\pi r^2", r"\boxed{\pi r^2 h}"),
    ("3", r"\boxed{3 \text{ or } \frac{1}{2}}"),
    ("5", r"\boxed{5 \text{ or more}}"),
    ("2", r"\boxed{2 \text{ hours } 30 \text{ minutes}}"),
    ("5", r"\boxed{5 \text{ million}}"),
    (r"5\text{ m}", r"\boxed{5\text{ cm}}"),
    ("52_8", r"\boxed{52_9}"),
    ("5", r"\boxed{3+2\text{i}}"),
    ("5", "I cannot solve this."),
    ("5", ""),
    ("5", "{" * 50_000),
]


def cases_of(pairs):
    return [{"id": f"{n}", "input": f"q{n}", "expected": pair[0], "output": pair[1]} for n, pair in enumerate(pairs)]


def test_only_an_equal_final_answer_passes_as_in_every_flag_of_real_answers(run):
    """One run, since each takes over a second to load SymPy."""
    file = {"file": str(OUTPUTS), "columns": {"input": "question", "expected": "answer"}}
    pairs, flags = [*RIGHT, *WRONG], {(row["id"], row["repeat"]): row["correct"] for row in lines(OUTPUTS)}

    result = run([file, *cases_of(pairs)], {"type": "math"}, **ONE_WORKER)

    passed = {(row["case_id"], row["repeat"]): row["passed"] for row in lines(result.folder / "results.jsonl")}
    assert {key: passed[key] for key in flags} == flags
    assert (len(flags), sum(flags.values())) == (400, 375)
    assert [pair for n, pair in enumerate(pairs) if passed[f"{n}", 0] is not (n < len(RIGHT))] == []


def test_an_endless_answer_is_wrong(run):
    result = run(cases_of([("5", r"\boxed{9^{9^{9^{9}}}}")]), {"type": "math", "timeout_s": 0.1})

    assert (result.scores["0"], result.grades["0"]["reason"]) == (0, "the answer could not be worked out in 0.1 s")


def test_an_unreadable_expected_value_is_refused_before_the_run(run):
    result = run(cases_of([(r"\frac{1}{", "1"), (["1", "2"], "1"), ("see the notes", "1")]), {"type": "math"})

    assert result.exit_code == 2
    assert result.stderr.count("cannot be read as mathematics") == 2
    assert "match: any" in result.stderr
