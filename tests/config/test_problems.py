import pytest
from PIL import Image
from pypdf import PdfWriter

from evalrunner.config import load_eval
from evalrunner.errors import InputError

CLAUDE = {"type": "claude"}
JUDGE = {"type": "judge", "model": "claude-fable-5-2", "rubric": ["Is polite"]}


def test_every_problem_comes_at_once_with_its_place_cause_and_fix(write, refused):
    write("cases.csv", "input,expected\na,b,c\nd,\n")
    write(
        "eval.yaml",
        """
        name: refunds
        name: again
        cases:
          - file: cases.csv
          - {input: hi, expcted: ho}
        app:
          type: claude
          system: {file: missing.md}
        graders:
          - type: exact
        models: [claude-haiku-5-5]
        timeout_s: 5
        repeats: many
        """,
    )

    assert [problem.split("\n  fix: ")[0].split(' "')[0] for problem in refused()] == [
        "eval.yaml:2:1: the key",
        "eval.yaml:5:17: unknown key",
        "eval.yaml:8:12: there is no file",
        "eval.yaml:12:1: unknown key",
        "eval.yaml:13:1: repeats must be a whole number, not",
        "cases.csv:2: this row has 3 cells, but the header has 2",
        "cases.csv:3: case",
    ]


MISTAKES = [
    ({"graders": [{"type": "contains", "valeu": "x"}]}, 'in graders[0] (type: contains)\n  fix: did you mean "value"?'),
    ({"graders": [{"type": "exact", "tolerance": 1}]}, "it belongs in graders[] (type: number, fields)"),
    ({"graders": [{"type": "exakt"}]}, 'did you mean "exact"?'),
    ({"graders": [{"value": "x"}]}, 'graders[0] has no "type"'),
    ({"graders": ["exact"]}, 'write it like {"type": "exact"}'),
    ({"graders": []}, 'case "q" has no grader'),
    ({"graders": [{"type": "exact", "weight": 0}]}, "only graders of weight 0"),
    ({"graders": [{"type": "exact", "name": "a"}, {"type": "label", "name": "a"}]}, 'two graders are called "a"'),
    ({"graders": [{"type": "exact", "column": "gold"}]}, "has no `gold` for the exact grader"),
    ({"graders": [{"type": "file", "path": "a"}]}, "has no workspace"),
    ({"graders": [{"type": "file", "path": "../a"}], "workspace": {}}, "leads out of the workspace"),
    ({"graders": [{"type": "state"}], "app": {"type": "python", "function": "a:b"}}, "has no state"),
    ({"graders": [{"type": "python", "function": "gone.py:f"}]}, 'there is no file "gone.py"'),
    ({"graders": [JUDGE | {"rubric": []}]}, "has no rubric"),
    ({"graders": [JUDGE | {"rubric": [{"claim": "x", "wieght": 2}]}]}, 'did you mean "weight"?'),
    ({"graders": [JUDGE], "models": ["anthropic.claude-fable-5-2"]}, "also a model under test"),
    ({"graders": [JUDGE | {"type": "pairwise", "baseline": "old"}]}, "neither a column nor a folder"),
    ({"graders": [{"type": "tool_calls"}], "app": {"type": "command", "run": ["a"], "relay": False}}, "no tool calls"),
    ({"app": {"type": "python", "function": "a:b", "env_file": ".env"}}, 'there is no file ".env"'),
    ({"app": {"type": "python", "function": "a:b", "cwd": "gone"}}, 'there is no folder "gone"'),
    (
        {"app": {"type": "openai", "params": {"temperature": 0}}, "variants": {"a": {}, "b": CLAUDE}},
        "`params` do not carry over to a variant of type claude",
    ),
    ({"budget_usd": 5}, "it belongs in limits"),
    ({"app": CLAUDE | {"repeats": 2}}, "it belongs at the top level"),
    ({"gates": {"min_score": 85}}, "gates.min_score must be at most 1, not 85"),
    ({"gates": {"all_pass": ["safety"]}}, 'no case has the tag "safety"'),
    ({"models": []}, "the claude app has no model"),
    ({"models": "claude-haiku-5-5"}, "models must be a list"),
    ({"app": CLAUDE | {"model": "claude-opus-5-6"}}, "`models` would be ignored"),
    ({"app": CLAUDE | {"prompt": "{{ inptu }}"}}, 'did you mean "input"?'),
    ({"app": CLAUDE | {"prompt": "{{ input.city }}"}}, 'case "q" does not fit app.prompt'),
    ({"app": CLAUDE | {"system": "Say {{ expected | upper }}"}}, "part of the answer key"),
    ({"app": CLAUDE | {"system": "a\n{% if %}"}}, "not a valid template on its line 2"),
    ({"app": CLAUDE | {"tools": [{"builtin": "bash"}]}}, "built-in tools need a workspace"),
    ({"variants": {"a": {"function": "pkg:f"}}}, "it belongs in app (type: python)"),
    ({"app": {"type": "python"}}, 'the python app has no "function"'),
    ({"app": {"type": "command", "run": ["echo", "{{ input }}"]}}, "may use only model and effort"),
    ({"app": {"type": "command", "run": ["a"], "env": {"K": "${NOT_SET_HERE}"}}}, "NOT_SET_HERE is not set"),
    ({"app": {"type": "http", "url": "http://localhost"}, "efforts": ["low"]}, "never sends the effort"),
    ({"app": {"type": "recorded"}}, "has no `output` for the recorded app"),
    ({"app": {"type": "recorded"}, "cases": [{"output": "a", "expected": "a"}], "repeats": 3}, "each output 3 times"),
    ({"cases": [{"expected": "a"}]}, "has no input"),
    ({"cases": [{"input": "a"}]}, "has no expected value for the exact grader"),
    ({"cases": [{"input": "a", "expected": "b", "rubric": ["Is kind"]}]}, "no judge to check it"),
    ({"cases": [{"input": "a", "expected": "b", "mood": "c"}]}, "put it under `vars`"),
    ({"cases": [{"input": [{"role": "customer", "content": "a"}], "expected": "b"}]}, "message that cannot be read"),
    ({"cases": [{"id": "x", "input": n, "expected": "b"} for n in "ab"]}, 'the id "x" is already used at eval.yaml:3'),
    ({"cases": [{"input": "a", "expected": "b", "retired": "old"}]}, "every case is retired"),
    ({"cases": [{"file": "*.csv"}]}, "no file matches"),
]


@pytest.mark.parametrize(("settings", "message"), MISTAKES, ids=[message[:40] for _, message in MISTAKES])
def test_one_mistake_gives_one_plain_message(refused, settings, message):
    [problem] = refused(**settings)

    assert message in problem
    assert problem.startswith("eval.yaml:")
    assert "\n  fix: " in problem


def test_a_path_written_from_the_repository_root_is_corrected(write, write_eval):
    write("src/app.py", "")
    path = write_eval({"q": "a"}, file="evals/eval.yaml", app={"type": "python", "function": "src/app.py:answer"})

    with pytest.raises(InputError, match=r'did you mean "\.\./src/app.py"'):
        load_eval(path)


def test_a_key_pasted_in_place_of_its_variable_is_not_echoed(refused):
    [problem] = refused(app={"type": "openai", "api_key_env": "sk-secret-value"})

    assert "sk-secret-value" not in problem


def test_an_unquoted_template_is_explained(write, refused):
    write("eval.yaml", "app:\n  prompt: {{ input }}\n")

    assert "put it in quotes" in refused()[0]


def test_the_answer_key_is_refused_under_its_own_column_name(write, refused):
    write("a.csv", "Text,Category\nq,a\n")

    for prompt in ("{{ input }} {{ category }}", "{{ input }} {{ Category | default('') }}"):
        [problem] = refused(
            [{"file": "a.csv", "columns": {"input": "text", "expected": "category"}}], app=CLAUDE | {"prompt": prompt}
        )
        assert "part of the answer key" in problem


def test_a_missing_column_is_one_problem_not_one_a_row(write, refused):
    write("a.csv", "text,category\n" + "q,a\n" * 50)

    [problem] = refused([{"file": "a.csv", "columns": {"input": "txet", "expected": "category"}}])

    assert 'a.csv has no column "txet"\n  fix: did you mean "text"?' in problem


def test_a_problem_on_thousands_of_rows_is_said_a_few_times_with_a_count(write, refused):
    write("a.csv", "input,label\n" + "".join(f"q{n},a\n" for n in range(3000)))

    problems = refused([{"file": "a.csv"}])

    assert len(problems) == 3
    assert "2,997 more" in problems[-1]
    assert "columns: {expected: NAME}` (it has label)" in problems[0]


def test_a_rating_scale_gets_a_warning_with_its_rewrite(load):
    rubric = ["Rate the tone from 1 to 5, where 5 = warm and brief", "Promises delivery in 1-5 days"]

    [warning] = load(graders=[JUDGE | {"rubric": rubric}]).warnings

    assert '["The output is warm", "The output is brief"]' in warning.fix


def test_attachments_are_checked_against_the_limits_of_the_api(tmp_path, write, load, refused):
    Image.new("1", (2001, 1)).save(tmp_path / "ok.png")
    Image.new("1", (8001, 1)).save(tmp_path / "wide.png")
    write("text.png", "not an image")
    for name, pages in [("ok.pdf", 2), ("long.pdf", 601), ("book.pdf", 101), ("locked.pdf", 1)]:
        pdf = PdfWriter()
        for _ in range(pages):
            pdf.add_blank_page(10, 10)
        if name == "locked.pdf":
            pdf.encrypt("password")
        pdf.write(tmp_path / name)

    def case(*attachments):
        return [{"input": "q", "expected": "a", "attachments": list(attachments)}]

    assert load(case("ok.png", "./ok.pdf")).cases[0].attachments == ["ok.png", "ok.pdf"]
    assert "8,000 pixels" in refused(case("wide.png"))[0]
    assert "2,000 pixels" in refused(case(*["ok.png"] * 21))[0]
    assert "not a readable JPEG" in refused(case("text.png"))[0]
    assert "601 pages" in refused(case("long.pdf"))[0]
    assert load(case("book.pdf"))
    assert "limit of 100" in refused(case("book.pdf"), models=["claude-haiku-4-5-20251001"])[0]
    assert "encrypted" in refused(case("locked.pdf"))[0]


def test_a_claim_with_a_colon_is_told_to_use_quotes(refused):
    (problem,) = refused(graders=[{"type": "judge", "model": "claude-opus-5-6", "rubric": [{"Ends with": "thanks"}]}])
    assert "put the whole text in quotes" in problem


def test_a_rubric_may_be_one_claim_and_a_scale_still_draws_its_warning(load):
    evaluation = load(graders=[{"type": "judge", "model": "claude-opus-5-6", "rubric": "Rate the tone from 1 to 5"}])
    assert [claim["claim"] for claim in evaluation.settings.graders[0]["rubric"]] == ["Rate the tone from 1 to 5"]
    assert "asks for a rating" in evaluation.warnings[0].cause


def test_a_dated_name_of_a_model_under_test_is_no_impartial_judge(refused):
    judge = {"type": "judge", "provider": "openai", "model": "gpt-4o-2024-08-06", "rubric": ["Is kind"]}
    assert "also a model under test" in refused(app={"type": "openai"}, models=["gpt-4o"], graders=[judge])[0]


@pytest.mark.parametrize(
    "grader",
    [
        {"type": "contains", "value": "{{ expected }}", "negate": True},
        {"type": "judge", "model": "claude-opus-5-6", "rubric": ["Mentions {{city}}"]},
    ],
)
def test_a_grader_written_as_a_template_is_refused_but_other_braces_are_text(load, refused, grader):
    cases = [{"input": "q", "expected": "a", "vars": {"city": "Paris"}}]
    assert "is not a template" in refused(cases, graders=[grader])[0]
    assert load(cases, graders=[{"type": "contains", "value": "Dear {{ name }}", "negate": True}])
