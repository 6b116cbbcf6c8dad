"""A comparison's page, in a reader's hands. test_viewer.py operates the controls of its grid."""

from pathlib import Path

from playwright.sync_api import expect

from tests.browser import TOUCH, browser, open_page  # noqa: F401
from tests.next_steps import paste
from tests.report.pages import shows, too_wide

BEFORE = {"slight": 0.6, "שאלה": 0.9, "broken": 1, "rose": 0.2, "fixed": 0.9, "lost": 0.5}
AFTER = {"slight": 0.5, "שאלה": 0.1, "broken": 0.7, "rose": 0.4, "fixed": 1, "lost": None}


def test_on_a_phone_the_cases_that_fell_come_first_and_every_link_leads_to_its_cases(
    run_answers,
    write,
    evalrunner,
    open_page,  # noqa: F811
):
    write("grader.py", "def share(output):\n    return float(output)\n")
    for out, scores in (("before", BEFORE), ("after", AFTER)):
        scores = scores | {f"same{n}": 0.3 for n in range(14)}
        rows = [
            {"id": name, "input": name, "tags": [name], "output": score and str(score)}
            for name, score in scores.items()
        ]
        run_answers(rows, out, graders=[{"type": "python", "function": "grader.py:share"}])
    evalrunner("compare", "before", "after", "--out", "page")

    page = open_page("page/index.html", watch=True, **TOUCH)

    assert too_wide(page) == []
    assert page.locator("#rows th > a").all_inner_texts()[:5] == ["שאלה", "broken", "slight", "rose", "fixed"]
    assert page.locator("#rows tr").first.locator(".score").all_inner_texts() == ["90.0%", "10.0%"]
    for link, cases in {
        "3 cases scored lower": ["שאלה", "broken", "slight"],
        "1 case broken": ["broken"],
        "2 cases scored higher": ["rose", "fixed"],
        "1 case fixed": ["fixed"],
        "1 case with an unscored trial": ["lost"],
        "שאלה": ["שאלה"],
    }.items():
        page.locator("#headline").get_by_role("link", name=link).tap()
        shows(page, *cases)
    page.tap("#breakdown .more")
    page.tap("#breakdown a:text-is('rose')")
    shows(page, "rose")
    page.tap("#rows th > a")
    expect(page.locator("#view h3")).to_have_text(["Before", "After"])

    assert [kind for kind in open_page.unoperated() if not kind.startswith(("#cases", "#viewer", "key"))] == []
    assert paste(page.inner_text(".command")) == 0
    [results] = Path("reports").glob("test/*/results.jsonl")
    assert len(results.read_bytes().splitlines()) == 3
