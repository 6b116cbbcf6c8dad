import io
import sys

import pytest

from evalrunner.report.terminal import print_table

HEADERS = ["Variant", "Score", "95% interval"]


class Screen(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.fixture
def shown(monkeypatch):
    """What a terminal of some width and encoding gets. It is strict: a character that it lacks is an exception."""

    def shown(rows, width=80, encoding="utf-8"):
        screen = Screen(io.BytesIO(), encoding=encoding)
        with monkeypatch.context() as patch:
            patch.setenv("COLUMNS", str(width))
            patch.setenv("TERM", "xterm")
            patch.setattr(sys, "stdout", screen)
            print_table(HEADERS, rows)
        screen.seek(0)
        return screen.read()

    return shown


def test_the_summary_gives_the_score_its_interval_and_what_is_missing(run_answers):
    rows = [{"input": "a", "expected": "x", "output": "x"}, {"input": "b", "expected": "x", "output": None}]

    result = run_answers(rows, gates={"min_score": 0.9})

    assert "100.0%" in result.stdout and " to 100.0%" in result.stdout
    assert "1 passed, 0 failed, 1 errored" in result.stdout
    assert "with 1 unscored trial, the score could be 50.0% to 100.0%" in result.stdout
    assert "Gate min_score undecided" in result.stdout


@pytest.mark.parametrize("width", [20, 40, 70, 200])
def test_a_narrow_terminal_never_cuts_off_a_score(shown, width):
    row = ["a-rather-long-name/claude-sonnet-5-6/medium", "83.3%", "66.1% to 93.0%"]

    assert all(cell in shown([row], width) for cell in row)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_console_that_lacks_a_character_gets_it_spelt_out(shown, encoding):
    assert "\\u65e5\\u672c" in shown([["日本", "1.0%", "n/a"]], encoding=encoding)


def test_markup_and_escape_codes_are_shown_not_obeyed(shown):
    text = shown([["[red]a[/b] :smile: \x1b]0;title\x07", "1.0%", "n/a"]])

    assert "[red]a[/b] :smile: \\x1b]0;title\\x07" in text


def test_check_does_not_call_an_eval_with_an_error_valid(evalrunner, write_eval):
    cases = [{"input": "Which?", "expected": answer} for answer in "ab"]

    said = evalrunner("check", write_eval(cases)).stdout

    assert "can run, but has 1 error" in said and "is valid" not in said


def test_a_variant_that_is_named_after_its_model_is_shown_and_taken_with_one_name(evalrunner, write, write_eval):
    write("app.py", "def answer(input, model, effort):\n    return input\n")
    app = {"type": "python", "function": "app.py:answer"}
    write_eval({"a": "a"}, app=app, variants={"big": {"model": "big"}}, efforts=["low", "high"])

    said = evalrunner("run", "eval.yaml", "--out", "out").stdout

    assert "big/high" in said and "big/big" not in said
    assert evalrunner("compare", "out:big/low", "out:big/high").exit_code == 0
