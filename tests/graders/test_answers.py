"""Which part of an output is graded: not its sources, and not its thinking."""

import json
import sys

import pytest

from tests.fake_api import last_user_text
from tests.graders.grading import grade

RAG = """
import json, sys

def ask(input):
    open("calls", "a").write(".")
    return {"text": f"You have {input} days.", "sources": [{"id": "terms", "text": "Refunds take 30 days."}]}

if __name__ == "__main__":
    print(json.dumps(ask(sys.stdin.read())))
"""
CASES = {"30": "30 days", "14": "30 days"}
PYTHON = {"type": "python", "function": "rag.py:ask", "watch": ["rag.py"]}
COMMAND = {"type": "command", "run": [sys.executable, "rag.py"]}
JUDGE = {"type": "judge", "model": "claude-opus-5-6", "rubric": ["Is right"]}
PAIRWISE = {"type": "pairwise", "model": "claude-opus-5-6", "baseline": {"column": "old"}}


def agree(body):
    is_pairwise = "first_answer" in last_user_text(body)
    return {"evidence": "", "choice": "tie"} if is_pairwise else {"claim_1": {"evidence": "", "holds": True}}


@pytest.fixture(autouse=True)
def rag(write):
    write("rag.py", RAG)


@pytest.mark.parametrize("app", [PYTHON, COMMAND], ids=["object", "json text"])
def test_looking_for_text_in_an_object_is_an_error_until_the_answer_is_named(run, app, tmp_path):
    graders = [{"type": "contains"}, {"type": "contains", "extract": "$.sources[*].id", "value": "terms"}]
    unnamed = run(CASES, *graders, app=app, out="run")
    assert (unnamed.exit_code, unnamed.scores) == (3, {"30": None, "14": None})
    assert "set `app.answer` or `extract` to a JSON path such as $.text" in unnamed.grades["14"]["error"]

    named = run(
        CASES, *graders, app=app | {"answer": "$.text", "watch": ["rag.py"]}, options=["--allow-changes"], out="run"
    )

    assert named.scores == {"30": 1, "14": 0.5}
    assert (tmp_path / "calls").read_text() == ".."


@pytest.mark.parametrize("type", ["contains", "regex", "label", "number"])
def test_no_grader_that_looks_for_text_reads_an_object(type):
    options = {"labels": ["7"]} if type == "label" else {}
    assert "app.answer" in grade(type, {"text": "No idea", "tokens": 7}, "7", **options).error
    assert "app.answer" in grade(type, ["No idea", [7]], "7", **options).error
    assert grade(type, {"n": 7}, "7", extract="$.n", **options).passed


def test_a_negated_check_searches_all_of_an_object_and_never_passes_for_no_answer():
    assert not grade("contains", {"a": [{"b": 'say "hi"'}]}, 'say "hi"', negate=True).passed
    assert grade("contains", {"a": "bye"}, "hi", negate=True).passed
    assert grade("contains", None, "hi", negate=True).score == 0


@pytest.mark.parametrize("grader", [{"type": "contains", "value": "sorry", "negate": True}, JUDGE, PAIRWISE])
def test_a_program_that_says_nothing_passes_no_check_of_what_is_not_said(run, api, grader):
    api.reply = agree
    app = {"type": "command", "run": [sys.executable, "-c", "print()"]}

    result = run([{"id": "a", "input": "a", "vars": {"old": "Hi"}}], grader, app=app)

    assert (result.scores, api.requests) == ({"a": 0}, [])


def test_json_that_a_model_wrote_is_its_answer(run, api):
    api.reply = lambda body: '{"city": "Paris"}'
    assert run({"Where?": "Paris"}, {"type": "contains"}, app={"type": "claude"}).scores == {"Where?": 1}


def test_a_variant_may_have_its_own_answer_and_one_that_finds_nothing_is_wrong(run):
    variants = {"text": {}, "sources": {"answer": "$.sources[0].text"}, "lost": {"answer": "$.reply"}}
    graders = [{"type": "contains"}, {"type": "contains", "value": "never", "negate": True}]

    result = run({"14": "30 days"}, *graders, app=PYTHON | {"answer": "$.text"}, variants=variants)

    summary = json.loads((result.folder / "summary.json").read_bytes())
    assert [variant["score"] for variant in summary["variants"]] == [0.5, 1, 0]
    assert [found["variant"] for found in summary["diagnostics"] if found["code"] == "answer_not_found"] == ["lost"]


def test_a_graders_path_that_finds_nothing_in_any_output_is_reported(run):
    retrieval = {"type": "retrieval", "value": "other", "measure_only": True}
    paths = [retrieval | {"name": name, "extract": f"$.{name}[*].id"} for name in ("sources", "docs")]

    result = run(CASES, {"type": "contains"}, *paths, app=PYTHON | {"answer": "$.text"})

    diagnostics = json.loads((result.folder / "summary.json").read_bytes())["diagnostics"]
    [message] = [found["message"] for found in diagnostics if found["code"] == "answer_not_found"]
    assert message.startswith('The path of the grader "docs" found nothing')


def test_a_check_of_the_objects_own_fields_still_reads_the_whole(run):
    whole = {"text": "Hi", "urgent": True}
    graders = [{"type": "exact"}, {"type": "json", "value": {"urgent": True}}]

    result = run(
        [{"id": "a", "input": "a", "output": whole, "expected": whole}],
        *graders,
        app={"type": "recorded", "answer": "$.text"},
    )

    assert result.scores == {"a": 1}
    plain = run(
        [{"id": "a", "input": "a", "output": whole}], {"type": "json"}, app={"type": "recorded", "answer": "$.text"}
    )
    assert plain.scores == {"a": 0}


def test_changing_the_answer_buys_nothing_again_and_is_no_gain(run, evalrunner, tmp_path):
    cases = {str(days): "30 days" for days in range(1, 13)}
    before = run(cases, {"type": "contains"}, app=PYTHON | {"answer": "$.text"})
    after = run(cases, {"type": "contains"}, app=PYTHON | {"answer": "$"}, options=["--reuse", before.folder])
    regraded = run.read(tmp_path / "again", evalrunner("regrade", before.folder, "--out", "again", "--json"))

    assert [result.summary["score"] for result in (before, after, regraded)] == [0, 1, 1]
    assert len((tmp_path / "calls").read_text()) == 12
    assert json.loads(evalrunner("compare", before.folder, after.folder, "--json").stdout)["difference"] == 0


def test_an_app_whose_outputs_changed_their_form_is_compared_by_each_runs_own_answer(run, evalrunner, write):
    before = run(CASES, {"type": "contains"}, app=PYTHON | {"answer": "$.text"})
    write("rag.py", "def ask(input): return {'reply': '30 days'}")
    after = run(CASES, {"type": "contains"}, app=PYTHON | {"answer": "$.reply"})

    assert json.loads(evalrunner("compare", before.folder, after.folder, "--json").stdout)["difference"] == 0.5


@pytest.mark.parametrize("judge", [JUDGE, PAIRWISE], ids=["judge", "pairwise"])
def test_judges_read_the_answer_and_not_the_sources_or_the_thinking(run, api, judge):
    api.reply = agree
    output, old = ({"text": f"<think>@plan</think>@{name}", "sources": ["@source"]} for name in ("new", "old"))

    run([{"input": "a", "vars": {"output": output, "old": old}}], judge, app={"type": "recorded", "answer": "$.text"})

    (shown,) = map(last_user_text, api.requests)
    assert ("@new" in shown, "@old" in shown) == (True, judge is PAIRWISE)
    assert "@plan" not in shown and "@source" not in shown


@pytest.mark.parametrize(
    "output",
    [
        "<think>\nParis?\n</think>\n\nLyon",
        "<THINKING>Paris?</THINKING>Lyon",
        "Paris?\n</think>\nLyon",
        "Lyon\n<think>Or Paris",
        "<think>Paris?</think>Ly<think>Paris!</think>on",
        "<think>```\nParis</think>Lyon",
        "<reasoning>Paris?</reasoning>Lyon",
        "[THINK]Paris?[/THINK]Lyon",
        "<|channel>thought\nParis?<channel|>Lyon",
        "Thinking...\nParis?\n...done thinking.\n\nLyon",
        "analysisParis?assistantfinalLyon",
        "◁think▷Paris?◁/think▷Lyon",
        '<details type="reasoning" done="true">\n<summary>Thought</summary>\n> Paris?\n</details>\nLyon',
        "<|channel|>analysis<|message|>Paris?<|end|><|start|>assistant<|channel|>final<|message|>Lyon",
        [{"type": "thinking", "thinking": "Paris?", "signature": "x"}, {"type": "text", "text": "Lyon"}],
        [{"type": "reasoning", "id": "r", "summary": [{"text": "Paris?"}]}, {"type": "text", "text": "Lyon"}],
        '[{"type": "thinking", "thinking": "Paris?"}, {"type": "text", "text": "Lyon"}]',
    ],
)
def test_thinking_is_never_graded(output):
    assert grade("exact", output, "Lyon").passed
    assert grade("contains", output, "Paris").score == 0
    assert grade("contains", output, "Paris", negate=True).passed
    assert grade("contains", output, "Paris", verbatim=True).passed


@pytest.mark.parametrize(
    "output",
    [
        "Models write `<think>` and `</think>`.",
        "The <think> tag opens it.",
        "Like this:\n```\n<think>a</think>\n```",
        [{"type": "reasoning", "question": "Why?"}],
        {"reasoning": "Because", "label": "a"},
    ],
)
def test_what_only_looks_like_thinking_is_graded(output):
    assert grade("exact", output, json.dumps(output) if isinstance(output, list) else output).passed


@pytest.mark.parametrize(
    "output",
    [
        'Is it "Paris"</think>"Lyon"',
        "<think>```\nParis\n```</think>```\nLyon\n```",
        "```xml\n<thinking>Paris</thinking>\n<answer>Lyon</answer>\n```",
    ],
)
def test_quotes_and_fences_beside_a_tag_do_not_make_thinking_an_answer(output):
    assert grade("contains", output, "Lyon").passed
    assert grade("contains", output, "Paris").score == 0


def test_thinking_inside_a_field_does_not_break_the_json_around_it():
    assert grade("exact", '{"text": "Paris?</think>Lyon"}', "Lyon", extract="$.text").passed


def test_an_answer_that_is_only_thinking_is_wrong():
    assert grade("number", "<think>It is 42", "42").score == 0
    assert grade("contains", "<think>Hmm</think>", "sorry", negate=True).score == 0


def test_a_grader_that_names_the_tags_is_shown_them():
    assert not grade("contains", "<think>Hmm</think>Lyon", value="<think>", negate=True).passed
    assert grade("exact", "<think>Hmm</think>Lyon", "Lyon", extract="</think>(.*)").passed


def test_code_graders_and_a_judge_of_the_transcript_get_no_thinking_and_the_stored_answer_is_whole(run, api, write):
    write("checks.py", "def clean(output, messages): return output == 'Lyon' and 'Paris' not in str(messages)")
    api.reply = agree
    graders = [
        {"type": "python", "function": "checks.py:clean"},
        {"type": "command", "run": [sys.executable, "-c", "import sys; sys.exit(sys.stdin.read() != 'Lyon')"]},
        JUDGE | {"transcript": True},
    ]

    result = run([{"id": "a", "input": "Where?", "output": "<think>Paris?</think>Lyon"}], *graders)

    assert result.scores == {"a": 1}
    assert "Paris" not in json.dumps(api.requests)
    assert "<think>Paris?</think>" in (result.folder / "transcripts.jsonl").read_text()
