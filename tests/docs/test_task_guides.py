"""The guides to RAG, extraction, traces, pull requests and editing print what they show."""

import json
import shutil
from pathlib import Path

import pytest

from tests.docs.following import follow
from tests.docs.pages import ROOT, blocks
from tests.fake_api import last_user_text, system_text
from tests.reading import summary

GUIDES = ROOT / "docs/guides"
pytestmark = pytest.mark.needs("bash")


def test_the_rag_guide_has_one_failure_of_each_kind(api, evalrunner):
    def reply(body):
        passage = last_user_text(body).partition("\n")[0]
        return "Shipping is always free." if passage.startswith("Shipping") else f"{passage}."

    api.reply = reply

    follow(GUIDES / "rag.md")

    failures = summary("reports/first")["variants"][0]["failures"]
    assert (failures["retrieval"]["cases"], failures["answer"]["cases"]) == (["broken"], ["free"])
    assert "Stage or agent" not in Path("reports/first/index.html").read_text(encoding="utf-8")
    assert evalrunner("show", "reports/first", "--case", "free").stdout.count('"sources"') == 1


def test_the_extraction_guide_forgives_formats_and_finds_an_invented_date(api):
    answers = {
        "Blue": {"vendor": "Blue Cafe", "date": "March 5, 2024", "order": "0412", "total": "$11.00"},
        "North": {"vendor": "North Garage", "date": "2024-04-09", "order": None, "total": "$1,234.50"},
        "Page": {"vendor": "Page One Books", "date": "2024-01-01", "order": "77", "total": 18},
    }
    api.reply = lambda body: json.dumps(answers[last_user_text(body).split()[0]])

    follow(GUIDES / "extraction.md")


def test_the_traces_guide_grades_the_sample_and_calls_nothing(api):
    shutil.copy(ROOT / "tests/data/traces/genai.jsonl", "traces.jsonl")

    follow(GUIDES / "traces.md")

    assert api.requests == []
    assert summary("reports/log")["variants"][0]["score"] == 0.5


def test_the_pull_request_guide_catches_a_harmful_prompt(api, monkeypatch):
    def reply(body):
        queue = "shipping" if "parcel" in last_user_text(body) else "billing"
        return queue if "one word" in system_text(body) else f"This is about {queue}."

    api.reply = reply
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")

    follow(GUIDES / "pull-requests.md")


def test_the_editing_guides_edit_fixes_the_case_that_it_names(evalrunner):
    follow(GUIDES / "daily.md")

    evalrunner("run", "eval.yaml", "--out", "after")

    compared = json.loads(evalrunner("compare", "reports/first", "after", "--json").stdout)
    scores, fixed = blocks(GUIDES / "daily.md", "text")[0].content.splitlines()
    assert scores.endswith(f"{compared['a']['score']:.1%} to {compared['b']['score']:.1%}")
    assert fixed == f"1 fixed: {', '.join(compared['fixed'])}"
