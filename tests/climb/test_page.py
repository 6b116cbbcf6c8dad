from tests.browser import PHONE, browser, open_page  # noqa: F401

MARKUP = "<img src=x onerror=alert(1)> ``` @everyone"


def test_the_page_leads_from_the_verdict_to_a_round_and_to_a_fixed_case(project, open_page):  # noqa: F811
    project.set_up(f"add({MARKUP!r})", f"add({'boats clocks drums ' + MARKUP!r})")
    fixed = project.climb()["gain"]["fixed"]

    page = open_page(project.out / "index.html", viewport=PHONE)

    assert "Merge" in page.inner_text(".verdict .figure")
    assert "+75.0 points" in page.inner_text(".verdict .lead")
    assert page.locator(".plot .ring").count() == 2  # the kept round, and the legend
    page.click("#round-1 summary")
    assert MARKUP in page.inner_text("#round-1 .said")
    assert page.inner_text("#round-1 .diff ins") == f"+{MARKUP}"
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth && !document.images.length")
    page.click("button[data-show=fixed]")
    assert page.locator("#rows tr").count() == len(fixed) == 12
    page.click("#rows tr a")
    assert "Before" in page.inner_text("body") and page.locator(".trial:visible").count() >= 2

    markdown = (project.out / "summary.md").read_text(encoding="utf-8")
    prose, patch = markdown.split("````diff")
    assert "<img" not in prose.replace("\\<img", "") and "@everyone" not in prose and MARKUP in patch
