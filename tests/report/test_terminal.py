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
