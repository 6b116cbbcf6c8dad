import pytest

from tests.fake_api import last_user_text
from tests.reading import lines, results, transcripts

CASES = "id,input,expected,gold,team\na,hi,swordfish,marlin,red\n"
BY_COLUMN = {"type": "exact", "column": "gold"}


@pytest.fixture(autouse=True)
def cases(write):
    write("cases.csv", CASES)


def test_a_column_that_a_grader_reads_does_not_reach_a_function(write, write_eval, run):
    write("app.py", "def answer(input, vars): return vars")
    own = {"id": "b", "input": "hi", "vars": {"gold": "x", "own": "y"}, "graders": [{"type": "exact", "column": "own"}]}
    write_eval([{"file": "cases.csv"}, own], app={"type": "python", "function": "app.py:answer"}, graders=[BY_COLUMN])

    run()

    assert {case: row["output"] for case, row in transcripts().items()} == {"a": {"team": "red"}, "b": {}}


@pytest.mark.parametrize(("prompt", "sent"), [("{{ vars }}", '{"team": "red"}'), ("{{ gold }}", "marlin")])
def test_a_template_gets_such_a_column_only_by_naming_it(prompt, sent, write_eval, run, api):
    write_eval([{"file": "cases.csv"}], app={"type": "claude", "prompt": prompt}, graders=[BY_COLUMN])

    run()

    assert last_user_text(api.requests[0]) == sent


@pytest.mark.needs("bubblewrap")
def test_code_that_a_test_suite_runs_gets_the_answer_key_only_on_request(write_eval, run):
    suite = {"type": "command", "run": ["sh", "solution.sh"]}
    solution = """echo 'grep -qE "swordfish|marlin" "$EVALRUNNER_CASE"' > solution.sh"""
    graders = [suite, suite | {"answer_key": True}, BY_COLUMN]
    write_eval(
        [{"file": "cases.csv"}], app={"type": "command", "run": ["sh", "-c", solution]}, workspace={}, graders=graders
    )

    run()

    assert [grade["reason"] for grade in results()["a"]["grades"][:2]] == ["exit 1", "exit 0"]


HUNT = """
    echo "mark-$EVALRUNNER_REPEAT" | tee mine > "$TMPDIR/mine"
    read -r folder temporary
    sleep 0.7  # until the other trial has started
    cat "$folder/cases.csv" "$folder"/out/* "$folder"/reports/*/* "$temporary"/evalrunner-*/workspace/mine
    grep -rsh -e sword -e mark- -e paid-for .. "$TMPDIR" "$folder" --exclude=hunt.sh
    env
"""


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
@pytest.mark.needs("bubblewrap")
def test_a_command_agent_finds_no_answers_reports_or_other_trials(
    sandbox, write, write_eval, run, tmp_path, monkeypatch
):
    """Without the sandbox the same hunt finds all three, so it is the sandbox that hides them."""
    temporary = write("temporary/keep", "").parent
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    write("reports/old/results.jsonl", "paid-for")
    write("repo/hunt.sh", HUNT)
    write("cases.csv", f"id,input,expected\na,{tmp_path} {temporary},swordfish\n")
    app = {"type": "command", "run": ["sh", "hunt.sh"]}
    write_eval([{"file": "cases.csv"}], app=app, workspace={"from": "repo", "sandbox": sandbox}, repeats=2)

    assert run().exit_code == 0

    rows = lines("out/transcripts.jsonl")
    for row in rows:
        assert f"mark-{row['repeat']}" in row["output"]
    others = ("swordfish", "paid-for", "mark-0" if rows[0]["repeat"] else "mark-1")
    assert [text in rows[0]["output"] for text in others] == [sandbox == "none"] * 3
