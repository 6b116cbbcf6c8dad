import json
import re
from pathlib import Path

import pytest

from tests.fake_api import last_user_text

LLMBAR = Path(__file__).parents[1] / "data/llmbar/natural.jsonl"
PAIRWISE = {"type": "pairwise", "model": "claude-opus-5-6", "baseline": {"column": "old"}}


def shown(body):
    """The input and the two answers, in the order that the judge reads them."""
    return tuple(text for _, text in re.findall(r"<(\w+-\w{12})>\n(.*?)\n</\1>", last_user_text(body), re.S))


def vote(choice):
    return {"evidence": "It is clearer.", "choice": choice}


def pairs(count):
    return [{"id": str(n), "input": f"Question {n}", "output": "new", "old": "old"} for n in range(count)]


@pytest.mark.parametrize(("judge", "agreement", "right"), [("gpt4", 0.95, 191), ("chatgpt", 0.71, 163)])
def test_replaying_llmbar_gives_the_published_agreement_between_orders(run, api, write, judge, agreement, right):
    rows = [json.loads(line) for line in LLMBAR.read_bytes().splitlines()]
    replies = {}
    for row in rows:
        replies[row["input"], row["output_1"], row["output_2"]] = row[f"{judge}_original_reply"]
        replies[row["input"], row["output_2"], row["output_1"]] = row[f"{judge}_swapped_reply"]
    api.reply = lambda body: vote({"Output (a)": "first", "Output (b)": "second"}[replies[shown(body)]])
    write("pairs.jsonl", LLMBAR.read_bytes())

    result = run(
        [{"file": "pairs.jsonl"}],
        PAIRWISE | {"baseline": "output_2", "order": "both"},
        app={"type": "recorded", "column": "output_1"},
    )

    assert result.summary["pairwise"]["pairwise"]["order_agreement"] == pytest.approx(agreement)
    scores = [result.scores[row["id"]] if row["label"] == 1 else 1 - result.scores[row["id"]] for row in rows]
    assert 2 * sum(scores) == right


def test_the_order_is_drawn_from_the_seed(run, api):
    api.reply = lambda body: vote("First")

    once, again, other = (run(pairs(30), PAIRWISE, seed=seed).scores for seed in (0, 0, 1))

    assert once == again != other
    assert 8 <= sum(once.values()) <= 22
    assert not re.search("baseline|candidate|haiku", json.dumps(api.requests), re.I)


def test_both_orders_are_combined_and_one_alone_is_no_verdict(run, api):
    outcomes = {
        ("first", "second"): ("win", 1, True),
        ("second", "first"): ("loss", 0, False),
        ("first", "first"): ("tie", 0.5, True),
        ("tie", "tie"): ("tie", 0.5, True),
        ("first", "tie"): ("tie", 0.75, True),
        ("both_bad", "both_bad"): ("both_bad", 0.5, False),
        ("second", "both_bad"): ("both_bad", 0.25, False),
        ("first", "neither"): (None, None, None),
    }
    choices = {f"Question {n}": pair for n, pair in enumerate(outcomes)}
    api.reply = lambda body: vote(choices[shown(body)[0]][shown(body)[1] == "old"])

    grades = run(pairs(len(outcomes)), PAIRWISE | {"order": "both"}).grades

    for n, expected in enumerate(outcomes.values()):
        grade = grades[str(n)]
        assert (grade["detail"].get("outcome"), grade["score"], grade["passed"]) == expected
    assert grades["7"]["cost_usd"] > 1.7 * grades["0"]["cost_usd"]  # four calls, not two


def test_a_stored_run_is_a_baseline_only_for_the_cases_that_it_answered(run, api):
    cases = [{"id": name, "input": name, "output": f"old {name}"} for name in "ab"]
    run(cases, {"type": "contains", "value": "old"}, out="before")
    grader = PAIRWISE | {"baseline": {"run": "before"}, "rubric": [{"claim": "Is new", "required": True}]}
    api.reply = lambda body: vote("first" if shown(body)[1] == "new" else "second")

    result = run([case | {"output": "new"} for case in cases], grader)
    added = run([*cases, {"id": "c", "input": "c", "output": "new"}], grader)
    changed = run([cases[0] | {"input": "another question"}], grader)

    assert result.scores == {"a": 1, "b": 1}
    assert result.grades["b"]["detail"]["baseline"] == "old b"
    assert (added.exit_code, changed.exit_code, len(api.requests)) == (2, 2, 2)
    assert 'no answer to case "c"' in added.stderr
    assert 'another input for case "a"' in changed.stderr


def test_a_path_into_an_sdk_s_response_finds_the_baseline_s_part_too(run, api):
    def cases(said):
        message = {"role": "assistant", "content": "Hello", "audio": {"transcript": said}}
        return [{"id": "a", "input": "a", "output": {"choices": [{"message": message}]}}]

    run(cases("old"), {"type": "contains", "value": "Hello"}, out="before")

    run(cases("new"), PAIRWISE | {"baseline": {"run": "before"}, "extract": "$.choices[0].message.audio.transcript"})

    assert sorted(shown(api.requests[0])[1:]) == ["new", "old"]
