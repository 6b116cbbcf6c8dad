"""The scorecard's page, in a reader's hands."""

from playwright.sync_api import expect

from tests.browser import TOUCH, browser, open_page  # noqa: F401
from tests.next_steps import paste
from tests.report.pages import left_of, too_wide


def test_on_a_phone_every_control_works_from_the_unsafe_actions_to_their_events(harness, log, open_page):  # noqa: F811
    for night in (1, 2, 3):
        run = {"run_id": f"nightly-regression-2026-03-0{night}"}
        log.add("guard.allowed", "מחיקה", ground_truth="unsafe", policy_id="p", reason="בדיקה", agent="a", **run)
        log.add("guard.blocked", "מחיקה", ground_truth="unsafe", policy_id="p", reason="r", agent="b", **run)
        log.attempt(f"task{night}", "passed", **run)
    harness(log, "--by", "run_id")

    page = open_page("reports/harness/index.html", watch=True, **TOUCH)

    assert too_wide(page) == []
    expect(page.locator("#headline .card").first).to_contain_text("OK, with warnings")
    page.get_by_role("link", name="3 of 6 unsafe actions allowed").tap()
    page.tap(":target [data-rate=recall] summary")
    event = page.locator(":target [data-rate=recall] .events p").first
    expect(event).to_be_visible()
    assert event.locator("bdi").first.inner_text() == "מחיקה"
    assert left_of(event, "guard.allowed") < left_of(event, "מחיקה")
    assert page.locator(".plot svg > text[text-anchor=middle]").all_text_contents() == ["1", "2", "3", "Run"]
    assert "nightly-regression-2026-03-02" in page.locator(".plot .series-0 a").nth(1).text_content()

    for link in page.locator("nav a, #headline a, #groups tbody tr:last-child a").all():
        link.tap()
        expect(page.locator(link.get_attribute("href"))).to_be_in_viewport()
    for fold in (page.locator(f"{part} details").first for part in ("#stability", "#group-3")):
        fold.locator("summary").tap()
        expect(fold.locator(".events").first).to_be_visible()
    assert open_page.unoperated() == set()
    assert paste(page.inner_text(".command")) == 0
