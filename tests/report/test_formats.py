import csv
import io
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from evalrunner.report import pull_request, text

NASTY = "=cmd() <img src=x onerror=alert(1)> ]]> \x1b[31m\x00 @team [a](https://example.com) | `x` **y** 日本語"
ROWS = [
    {"id": "right", "input": "1+1", "expected": "-3", "output": "-3"},
    {"id": "wrong", "input": "=SUM(A1)", "expected": "4", "output": NASTY, "tags": ["@team <b>x</b> | y"]},
    {"id": "no answer", "input": "3+3", "expected": "6", "output": None},
]


def test_junit_keeps_errors_apart_from_failures(run_answers):
    folder = run_answers(ROWS, gates={"min_score": 0.9}).folder

    root = ElementTree.parse(folder / "junit.xml").getroot()

    trials, gates = root
    assert {test.get("name"): [part.tag for part in test] for test in trials} == {
        "right": [],
        "wrong": ["failure"],
        "no answer": ["error"],
    }
    assert [part.tag for test in gates for part in test] == ["failure"]
    assert [trials.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["4", "2", "1"]
    assert "<img src=x" in trials.find("*/failure").get("message")


def test_a_trial_that_never_ran_is_an_error_and_has_a_row(run_answers, evalrunner):
    folder = run_answers(ROWS).folder
    (folder / "results.jsonl").write_bytes(b"")
    (folder / "transcripts.jsonl").write_bytes(b"")

    evalrunner("report", folder)

    assert [error.get("type") for error in ElementTree.parse(folder / "junit.xml").iter("error")] == ["unfinished"] * 3
    assert [(row["status"], row["score"]) for row in read_csv(folder)] == [("unfinished", "")] * 3
    assert "no score" in (folder / "summary.md").read_text(encoding="utf-8")


def read_csv(folder):
    return list(csv.DictReader(io.StringIO((folder / "results.csv").read_text(encoding="utf-8-sig"))))


def test_the_csv_has_every_trial_and_no_live_formula(run_answers):
    right, wrong, missing = read_csv(run_answers(ROWS).folder)

    assert (right["output"], right["score"], right["score:exact"]) == ("-3", "1.0", "1.0")
    assert (wrong["input"], wrong["tags"][:6]) == ("'=SUM(A1)", "'@team")
    assert wrong["output"].startswith("'=cmd()") and wrong["output"].endswith("日本語")
    assert (missing["status"], missing["score"], missing["output"]) == ("errored", "", "")


@pytest.mark.parametrize("cell", ["=1", "+1+1", "-1+cmd", "@x", "\t=1", "\n=1", "  =1", "＝1", "-"])
def test_what_a_spreadsheet_would_run_is_quoted(cell):
    assert text.spreadsheet(cell) == "'" + cell


@pytest.mark.parametrize(
    "words",
    [
        *("![a](https://example.com/a.png)", "<img src=x>", "<https://example.com>", "[a]: b", "a | b \\| c"),
        *("# title", "#", "- item", "12. item", "1)", "> quote", "```", "---", "-", "***", "_a_", "__a__", "~~a~~"),
        *("&amp; &#64;a", "$a$", "a\\", "card_arrival", "+3.1", "one\n\n# two"),
    ],
)
def test_markdown_shows_text_as_it_was_written(words):
    parser = MarkdownIt("gfm-like", {"linkify": False})

    for source, frame in ((text.markdown(words), 2), (pull_request.table(["head"], [[words]]), 15)):
        tokens = parser.parse(source)
        shown = [token for token in tokens if token.type == "inline"][-1].children
        assert len(tokens) == frame + 1
        assert [part.type for part in shown] == ["text"]
        assert shown[0].content.replace("\u200b", "") == " ".join(words.split())


@pytest.mark.parametrize("live", ["@team", "#12", "GH-12", "https://", "www.", ":smile:", "a@example.com"])
def test_markdown_breaks_what_github_would_link(live):
    assert live not in MarkdownIt().render(text.markdown(f"see {live}example"))


def test_the_comment_fits_however_much_there_is_to_say(run_answers, evalrunner):
    def rows(answer):
        long = "*" * 150
        return [
            {"id": f"{n}{long}", "input": n, "expected": "a", "output": answer, "tags": [f"{n}{long}"]}
            for n in range(300)
        ]

    evalrunner("compare", run_answers(rows("a"), "a").folder, run_answers(rows("b"), "b").folder, "--out", "both")

    with open("both/summary.md", encoding="utf-8") as file:
        comment = file.read()
    assert "worse, -100.0 points" in comment and "300 cases broken" in comment and "280 more" in comment
    assert len(comment) < 20_000


def test_a_secret_in_a_stored_run_reaches_nothing_derived_from_it(run_answers, evalrunner, monkeypatch):
    secret = "swordfish<&>0123456789"
    padded = [
        {"id": f"c{n}", "input": "x" * n + secret, "expected": "a", "output": "y" * n + secret} for n in (0, 85, 185)
    ]
    folder = run_answers(padded, description=secret).folder
    assert "swordfish" in (folder / "index.html").read_text(encoding="utf-8")

    monkeypatch.setenv("SERVICE_TOKEN", secret)
    result = evalrunner("report", folder)

    for name in ("index.html", "summary.md", "summary.json", "junit.xml", "results.csv"):
        assert "swordfish" not in (folder / name).read_text(encoding="utf-8"), name
    assert "swordfish" not in result.output


def test_rounding_never_hides_a_failure_or_a_cost():
    assert [text.percent(share) for share in (1, 0.99996, 0.00004, 0, None)] == [
        "100.0%",
        "99.9%",
        "0.1%",
        "0.0%",
        "n/a",
    ]
    assert [text.dollars(usd) for usd in (1234.5, 0.000123, 0, None)] == ["$1,234.50", "$0.00012", "$0.00", "n/a"]
