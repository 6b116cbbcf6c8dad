"""A climb's page, in a reader's hands."""

import json
import re
from itertools import combinations

import pytest
from playwright.sync_api import expect

from tests.browser import TOUCH, browser, open_page  # noqa: F401
from tests.climb.conftest import toy_cases
from tests.fake_api import last_user_text
from tests.firefox import eventually, firefox
from tests.next_steps import paste
from tests.report.pages import too_wide

MARKUP = "<img src=x onerror=alert(1)> ``` @everyone"
HEBREW = "שלום עולם"
TRIAGE = """
failing = [row['case_id'] for row in briefing['train'] if not row['score']]
print(json.dumps([{'case_id': name, 'cause': 'real_failure', 'note': 'no rule'} for name in failing]))
"""
# These show only in a grid with tags, groups or many cases. tests/report/test_viewer.py operates them.
ONLY_IN_LARGER_GRIDS = re.compile(r"#cases \w+ #(group|deep|tag|earlier|later|widen)")


@pytest.fixture
def score_climb(project):
    """Rounds 1 to 3 do nothing, which calls for a triage. Round 4 fixes three topics, and breaks the fourth."""
    rewrite = f"open('prompt.md', 'w', encoding='utf-8').write({f'{HEBREW} boats clocks drums {MARKUP}'!r})"
    project.set_up(f"add({MARKUP!r})", "add('b')", "add('c')", rewrite, triage=TRIAGE)
    project.write("project/cases.jsonl", toy_cases(120))
    return project.climb()


def test_every_control_works_from_the_verdict_to_the_cases_and_the_undo(project, score_climb, open_page):  # noqa: F811
    page = open_page(project.out / "index.html", watch=True, permissions=["clipboard-write"])
    assert "Merge" in page.inner_text(".verdict .figure") and "+50.0 points" in page.inner_text(".verdict .lead")

    for link in page.locator("nav a[href^='#']").all():
        link.click()
        expect(page.locator(link.get_attribute("href"))).to_be_in_viewport()
    for number, point in enumerate(page.locator(".plot .series-1 a .dot").all()):
        point.click()
        expect(page.locator(f"#round-{number} > div")).to_be_in_viewport()
    assert MARKUP in page.inner_text("#round-1 .said") and page.inner_text("#round-1 .diff ins") == f"+{MARKUP}"
    assert "Train 25.0% (partial: 63 trials, on 63 of 72 cases)" in page.inner_text("#round-1 > div")
    page.click("#round-4 summary")
    expect(page.locator("#round-4 > div")).to_be_hidden()
    point.click()  # the address stays the same
    expect(page.locator("#round-4 > div")).to_be_visible()

    page.click("#triage .more")
    expect(page.locator("#triage .rest")).to_be_visible()
    for link, shown in {
        "nav a:text('run')": "h1",
        "#round-0 a": "h1",
        "#triage th a >> nth=-1": "#viewer .trial",
    }.items():
        page.click(link)
        page.wait_for_url(re.compile("runs/baseline/index.html"))
        expect(page.locator(shown).first).to_be_visible()
        page.go_back()
        page.locator(".plot .series-1 a .dot").first.click()
        page.locator("#triage .more input").check()
    for link in page.locator("a[href$='.md'], a[href$='.patch']").all():
        with page.expect_download() as saved:
            link.click(modifiers=["Alt"])
        assert MARKUP in saved.value.path().read_text(encoding="utf-8")

    for name, cases in (("fixed", 36), ("broken", 12)):
        page.click(f"#gain a[href$={name}]")
        expect(page.locator("#rows tr")).to_have_count(cases)
    use_the_cases(page, score_climb["gain"]["broken"])

    page.click("#steps .command >> nth=-1")
    assert paste(page.evaluate("getSelection().toString()")) == 0
    assert project.read("prompt.md") == "apples\n"
    on_the_baselines_page = open_page(project.out / "runs/baseline/index.html", watch=True).evaluate("listControls()")
    left = open_page.unoperated() - (set(on_the_baselines_page) - set(page.evaluate("listControls()")))
    assert [kind for kind in left if not ONLY_IN_LARGER_GRIDS.fullmatch(kind)] == []

    prose, patch = (project.out / "summary.md").read_text(encoding="utf-8").split("````diff")
    assert "<img" not in prose.replace("\\<img", "") and "@everyone" not in prose and MARKUP in patch


def use_the_cases(page, broken):
    for button in page.locator("[data-show]").all()[::-1]:
        button.click()
        expect(page.locator("#rows tr")).to_have_count(int(button.inner_text().split()[-1]))
    page.click("#rows th a")
    for move, at in (("#next-case", 1), ("#previous-case", 0), ("j", 1), ("k", 0)):
        page.click(move) if move[0] == "#" else page.keyboard.press(move)
        expect(page.locator("#view h2")).to_have_text(broken[at])
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    page.click("#view .fold > summary")
    expect(page.locator("#view .fold").first).to_have_attribute("open", "")
    page.click("#view .trial > summary")
    expect(page.locator("#view .trial").first).not_to_have_attribute("open", "")
    page.click("#close")
    page.click("#rows .mark")
    expect(page.locator("#viewer")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("/")
    page.keyboard.type("drums")
    page.select_option("#sort", "id")
    expect(page.locator("#rows tr")).to_have_count(12)


def test_on_a_phone_a_cost_climb_leads_with_the_saving_and_gives_a_round_one_score(project, api, open_page):  # noqa: F811
    def reply(body):
        topic = last_user_text(body).split()[0]
        return "unsure" if "haiku" in body["model"] and topic == "drums" else topic

    api.reply, models = reply, ["claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5"]
    app = {"app": {"type": "claude"}, "models": models[:1], "limits": {}, "name": HEBREW}
    project.set_up(eval=app, targets=[{"models": models}], objective={"minimize": "cost"}, rounds=5, budget_usd=50)
    project.write("project/cases.jsonl", toy_cases(60))
    assert project.run().exit_code == 0
    dropped = json.loads((project.out / "summary.json").read_bytes())["rounds"][1]

    page = open_page(project.out / "index.html", **TOUCH)

    assert re.match(r"COST\s+50.0% less", page.locator(".cards > .card").first.inner_text())
    assert too_wide(page) == []
    boxes = [label.bounding_box() for label in page.locator(".plot .label").all()]
    assert len(boxes) == 3 and not any(overlap(*pair) for pair in combinations(boxes, 2))
    point = page.locator(".plot").first.locator("a[href='#round-2']")
    assert f"partial train (24 trials): {dropped['train']:.1%}" in point.text_content()
    point.locator(".dot").tap()
    expect(page.locator("#round-2 > div")).to_contain_text(
        f"Train {dropped['train']:.1%} (partial", use_inner_text=True
    )
    expect(page.locator("#round-2 > div")).to_be_in_viewport()


def overlap(a, b):
    return all(a[at] < b[at] + b[size] and b[at] < a[at] + a[size] for at, size in (("x", "width"), ("y", "height")))


@pytest.mark.needs("firefox")
def test_in_firefox_a_point_unfolds_its_round_and_the_command_undoes_the_change(project, tmp_path_factory):
    project.set_up("add('boats clocks drums')").climb()

    with firefox(tmp_path_factory.mktemp("firefox")) as tab:
        tab.open(project.out / "index.html")
        tab.click(".plot .series-1 a[href='#round-1'] .dot")
        assert eventually(lambda: tab.texts("#round-1 .diff ins")) == ["+boats clocks drums"]
        assert (paste(tab.texts(".command")[-1]), tab.errors) == (0, [])

    assert project.read("prompt.md") == "apples\n"
