"""Whole jobs on the run page and in the case viewer, through clicks, taps and keys."""

import io
import re
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from evalrunner.report import grid
from tests.browser import TOUCH, browser, open_page  # noqa: F401
from tests.fake_api import http_error, truncated
from tests.report.pages import answers, left_of, search, shows, too_wide

# ruff: noqa: F811

AGENT = """
    from evalrunner import Reply

    def answer(input, repeat, state, attachments, model):
        print("looking at", input)
        if input == "ticket 1":
            raise KeyError("customer")
        if input == "ticket 2":
            raise ConnectionError("the index is down")
        state["notes"] = [f"note {n}" for n in range(60)]
        label = "other" if input == "ticket 0" and (repeat or model == "small") else f"queue{int(input[7:]) % 11}"
        call = {"type": "tool_use", "id": "1", "name": "look_up", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "1", "content": "a long record " * 40}
        messages = [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Which queue?"}, call]},
            {"role": "user", "content": [result]},
        ]
        opening = [{"role": "system", "content": "Sort tickets. " * 40}, {"role": "user", "content": input}]
        return Reply(label, messages=[*opening, *messages])
"""


@pytest.fixture
def agent_run(write, write_eval, run, monkeypatch):
    """52 cases by 2 variants and 2 repeats, in several files. t0 is flaky, t1 crashes and t2 errors."""
    monkeypatch.setattr(grid, "INLINE_SIZE", 300_000)
    picture = io.BytesIO()
    Image.new("RGB", (80, 60)).save(picture, "PNG")
    write("scan.png", picture.getvalue())
    write("agent.py", AGENT)
    cases = [
        {"id": f"t{n}", "input": f"ticket {n}", "expected": f"queue{n % 11}", "tags": [f"team{n % 16}"]}
        for n in range(52)
    ]
    cases[0] |= {"attachments": ["scan.png"], "state": {"notes": []}}
    app = {"type": "python", "function": "agent.py:answer"}
    graders = [{"type": "label"}, {"type": "exact"}]
    more = {"models": ["large", "small"], "repeats": 2, "state": {}, "gates": {"min_score": 0.5}}
    write_eval(cases, app=app, graders=graders, **more)
    assert run().exit_code == 0
    return Path("out")


def toggle_every_kind_of_fold(within, press):
    """Each must close and open, and is left open for the folds inside it."""
    done = set()
    for summary in within.locator("summary:not([hidden])").all():
        fold = summary.locator("..")
        kind, was_open = fold.evaluate("fold => [fold.className + fold.firstElementChild.firstChild.data, fold.open]")
        if kind not in done and summary.is_visible():
            done.add(kind)
            for is_open in (False, True) if was_open else (True,):
                press(summary)
                expect(fold.locator("> :not(summary)").first).to_be_visible(visible=is_open)


def click(locator):
    locator.click()


def use_the_grid(page):
    """Every control of the cases and their viewer. t0 must be the first case with an attachment."""
    for button in page.locator("[data-show]").all()[::-1]:
        button.click()
        expect(page.locator("#status")).to_contain_text(f"of {button.locator('small').inner_text()}")
    page.select_option("#sort", "file")
    page.click("#later")
    shows(page, "t50", "t51")
    page.click("#earlier")
    page.select_option("#tag", "team0")
    shows(page, "t0", "t16", "t32", "t48")
    page.fill("#q", "look_up")
    shows(page)
    page.check("#deep")
    shows(page, "t0", "t16", "t32", "t48")
    page.fill("#q", "")

    page.click("#rows th > a")
    for move, case in [("#next-case", "t16"), ("j", "t32"), ("k", "t16"), ("#previous-case", "t0")]:
        page.click(move) if move.startswith("#") else page.keyboard.press(move)
        expect(page.locator("#view h2")).to_have_text(case)
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    with page.expect_popup() as opened:
        page.click("#view .files a")
    expect(opened.value.locator("img")).to_have_js_property("naturalWidth", 80)
    opened.value.close()
    toggle_every_kind_of_fold(page.locator("#view"), click)
    page.click("#close")
    page.locator("#rows tr").nth(1).locator(".mark").last.click()
    expect(page.locator("#view .trial > summary:focus")).to_contain_text("repeat 2")
    page.mouse.click(5, 300)  # beside the viewer
    expect(page.locator("#viewer")).to_be_hidden()


def test_every_control_of_the_run_page_works(agent_run, open_page):
    page = open_page(agent_run / "index.html", watch=True, permissions=["clipboard-write"])
    assert too_wide(page) == []

    for link in page.locator("nav a, #headline a[href^='#']:not([href*='='])").all():
        link.click()
        expect(page.locator(link.get_attribute("href"))).to_be_in_viewport()
    for link, cases in {
        "#headline a:has-text('with a crash')": ["t1"],
        "#headline a:text-is('team1')": ["t1", "t17", "t33", "t49"],
        "#headline a:has-text('→')": ["t0"],
        "#diagnostics li:has-text('crashes') a": ["t1"],
        "#breakdown a:text-is('team2')": ["t2", "t18", "t34", "t50"],
        "#metrics a:text-is('exact')": ["t1", "t0"],
        "#labels .matrix a.bad": ["t0"],
        "#labels th a:text-is('queue0')": ["t0", "t11", "t22", "t33", "t44"],
    }.items():
        page.locator(link).first.click()
        shows(page, *cases)
    expect(page.locator("[data-show='']")).to_have_attribute("aria-pressed", "false")
    page.click("#group")
    expect(page.locator("[data-show='']")).to_have_attribute("aria-pressed", "true")
    for section in ("#breakdown", "#labels"):
        page.locator(f"{section} .more").first.click()
        expect(page.locator(f"{section} .rest").first).to_be_visible()
    for section in ("#headline", "#diagnostics", "#variants", "#labels"):
        toggle_every_kind_of_fold(page.locator(section), click)
    use_the_grid(page)

    address = page.url
    for name in page.locator("footer a").all_inner_texts():
        with page.expect_response(lambda response, name=name: response.url.endswith(name)) as file:
            page.click(f"footer a:text-is('{name}')")
        assert file.value.ok
        page.goto(address)  # the browser shows some files, and saves others
    assert open_page.unoperated() == set()


def test_every_control_of_the_cases_works_in_a_comparison(agent_run, evalrunner, open_page):
    evalrunner("compare", "out:large", "out:small", "--out", "both")

    use_the_grid(open_page("both/index.html", watch=True, permissions=["clipboard-write"]))

    assert {kind for kind in open_page.unoperated() if kind.startswith(("#cases", "#viewer", "key"))} == {
        "#cases button #group"  # a comparison links to no groups
    }


def test_an_agents_end_state_and_a_crash_can_be_read_on_a_phone(agent_run, open_page):
    page = open_page(agent_run / "index.html", **TOUCH)
    assert too_wide(page) == []
    expect(page.locator("#headline")).to_contain_text("The app crashed on 4 trials")
    expect(page.locator("#labels")).to_contain_text("Trials that crashed or have no score gave no label")

    page.tap("[data-show=crashed]")
    page.tap("#rows .mark[title=Crashed]")
    trial = page.locator("#view .trial").first
    expect(trial).to_contain_text(re.compile(r"Crashed.*KeyError: 'customer'.*agent\.py", re.DOTALL))
    expect(trial.get_by_text("looking at ticket 1")).to_be_visible()
    page.tap("#close")
    page.tap("[data-show='']")
    page.tap("#rows a:text-is('t3')")
    toggle_every_kind_of_fold(trial, lambda summary: summary.tap())

    state = trial.locator(".fold:has(> summary:text-is('State at the end')) .text")
    expect(state).to_contain_text("note 59")
    assert state.evaluate("box => box.scrollHeight - box.clientHeight") == 0
    assert too_wide(page) == []


def test_a_copied_link_and_a_reload_come_back_to_the_repeat_being_read(run_answers, open_page):
    rows = [answers(1)[0] | {"repeat": n, "output": output} for n, output in enumerate(["no", "yes", "maybe"])]
    page = open_page(run_answers(rows).folder / "index.html", permissions=["clipboard-read", "clipboard-write"])
    reading = page.locator("#view .trial[open] > summary")

    page.keyboard.press("j")
    page.locator("#view .trial > summary").last.press("Enter")
    expect(reading).to_have_count(2)
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    page.reload()

    assert page.evaluate("navigator.clipboard.readText()").endswith("#case=c0&trial=1.3")
    expect(reading).to_have_text(["✗ Failed repeat 3"])


def test_the_table_keeps_the_readers_place(run_answers, open_page):
    page = open_page(run_answers(answers(60, wrong=range(53))).folder / "index.html")
    page.click("[data-show=failing]")
    page.click("nav a:text-is('Cases')")
    page.reload()
    expect(page.locator("#status")).to_have_text("Cases 1 to 50 of 53")

    page.click("#rows a:text-is('c49')")
    page.keyboard.press("j")
    expect(page.locator("#view h2")).to_have_text("c50")
    page.keyboard.press("Escape")

    shows(page, "c50", "c51", "c52")
    expect(page.locator("#rows a:focus")).to_have_text("c50")


def test_search_finds_the_text_of_cases_and_none_of_the_pages_own(api, write_eval, run, open_page):
    said = {"alpha": 'He said "no" & left <now>', "beta": "left it: no, said 34", "gamma": truncated("so")}
    api.script(said | {"delta": http_error(500)})
    write_eval(dict.fromkeys([*said, "delta"], "x"), limits={"retries": 0}, graders=[{"type": "contains"}])
    run()
    page = open_page("out/index.html", "#sort=file")

    for query, found in {
        "quot": [],
        "said 34": ["beta"],
        "amp": [],
        "lt;": [],
        "ms": [],
        "haiku": [],
        "<NOW>": ["alpha"],
        "& left": ["alpha"],
        "no said": ["alpha", "beta"],
        '"no, said"': ["beta"],
        '"said no"': [],
        "errored": ["delta"],
        "Failed": ["delta"],  # the API's own error says so
        "truncated": ["gamma"],
        "(max": ["gamma"],
    }.items():
        shows(search(page, query), *found)


def test_search_shows_where_a_case_matched(run_answers, open_page):
    def chat(thought):
        blocks = [{"type": "thinking", "thinking": thought}, {"type": "text", "text": "yes"}]
        return [{"role": "system", "content": "Know the refund rules. " * 30}, {"role": "assistant", "content": blocks}]

    rows = answers(3, chat=chat("nothing"))
    rows[1] |= {"chat": chat("long ago " * 50 + "a refund was due")}
    rows[2] |= {"input": "my refund"}
    page = open_page(run_answers(rows, app={"type": "recorded", "messages": "chat"}).folder / "index.html")

    shows(search(page, "refund"), "c1", "c2")

    expect(page.locator("#rows mark")).to_have_text(["refund", "refund"])
    expect(page.locator("#rows .found")).to_have_text([re.compile("^Thinking: ….* a refund was due$")])
    page.click("#rows th > a")
    expect(page.locator("#view .turn mark")).to_be_in_viewport()


def test_a_search_of_transcripts_is_offered_and_shows_its_progress_in_place_of_old_rows(
    run_answers, open_page, monkeypatch
):
    monkeypatch.setattr(grid, "INLINE_SIZE", 1)
    rows = answers(3)
    rows[2] |= {"note": "a needle"}
    page = open_page(run_answers(rows).folder / "index.html")
    status = page.locator("#status")
    assert 0 < status.bounding_box()["y"] - page.locator("#q").bounding_box()["y"] < 60
    expect(search(page, "needle").locator("#status")).to_contain_text("tick “in transcripts too”")
    shows(search(page, "question"), "c0", "c1", "c2")
    seen = status.evaluate_handle("""status => {
        const seen = [], note = () => seen.push([status.textContent, document.querySelectorAll("#rows tr").length]);
        new MutationObserver(note).observe(status, {childList: true});
        return seen;
    }""")

    page.check("#deep")

    expect(status).to_have_text("Cases 1 to 3 of 3")
    assert seen.json_value()[0] == ["Searching part 2 of 2, 1 found so far…", 0]
    shows(search(page, "needle"), "c2")


def test_right_to_left_text_does_not_reorder_what_stands_around_it(run_answers, open_page):
    rows = answers(2, expected="כרטיס", output="החזר", tags=["עברית", "عربي"])
    rows += [{"id": "mixed", "input": "?", "expected": "החזר", "output": "החזר 5!"}]
    folder = run_answers(rows, graders=[{"type": "label"}, {"type": "exact"}]).folder
    page = open_page(folder / "index.html")

    for mistake in page.locator("a:has-text('כרטיס → החזר')").all():
        assert left_of(mistake, "כרטיס") < left_of(mistake, "→") < left_of(mistake, "החזר")
    expect(page.locator("a:has-text('כרטיס → החזר')")).to_have_count(2)
    row = page.locator("#rows th").first
    assert left_of(row, "עברית") < left_of(row, "عربي")
    search(page, "5!").click("#rows th > a")
    reason = page.locator("#view .grades span").last
    assert left_of(reason, "got") < left_of(reason, "5") < left_of(reason, "החזר") < left_of(reason, "expected")
    assert reason.evaluate("span => span.querySelectorAll('bdi bdi').length") == 2


def test_a_case_is_shown_as_the_app_saw_it(api, write, write_eval, run, open_page):
    for name, kind in (("scan.png", "PNG"), ("bill.pdf", "PDF")):
        Image.new("RGB", (8, 6)).save(write(name, b""), kind)
    api.reply = "[END]"
    case = {"id": "a", "input": "Hello", "expected": "x", "turns": ["Still there?"], "wish": "a refund"}
    user = {"model": "claude-sonnet-5-6", "goal": "You want {{ wish }}."}
    write_eval([case | {"vars": {"plan": "gold"}, "attachments": ["scan.png", "bill.pdf"]}], user=user)
    run()

    view = open_page("out/index.html", "#case=a").locator("#view article")

    for text in ("Hello", "Still there?", "You want a refund.", "gold", "bill.pdf"):
        expect(view.locator("> .titled").get_by_text(text)).to_be_visible()
    expect(view.locator(".files img")).to_have_js_property("naturalWidth", 8)
    assert Path("out", view.locator(".files a").last.get_attribute("href")).read_bytes().startswith(b"%PDF")
