"""The run page and the comparison, driven in Chromium."""

import io
import json
import os
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from evalrunner.report import grid
from tests.browser import PHONE, browser, open_page  # noqa: F401
from tests.report.pages import answers, shows

# ruff: noqa: F811

DATA = Path(__file__).parents[1] / "data"
HOSTILE = "</script><!--<script><img src=x onerror=\"document.title='run'\">'&amp; {{ 7*7 }} #&=%41 __proto__"


def test_filters_search_order_and_cases_are_all_links(run_answers, open_page):
    repeats = {"steady": ["yes", "yes"], "shaky": ["yes", "no way"], "wrong": ["no", "no"], "lost": ["yes", None]}
    rows = [
        {"id": name, "input": f"ask {name}", "expected": "yes", "tags": [name[0]], "repeat": n, "output": output}
        for name, outputs in repeats.items()
        for n, output in enumerate(outputs)
    ]
    page = open_page(run_answers(rows).folder / "index.html")
    expect(page.locator("#headline")).to_contain_text("1 of 8 trials unscored")
    shows(page, "wrong", "shaky", "lost", "steady")
    expect(page.locator("#rows tr").nth(1).locator(".mark")).to_have_text(["✓", "✗"])

    for name, ids in {"failing": ["wrong", "shaky"], "flaky": ["shaky"], "unscored": ["lost"]}.items():
        page.click(f"[data-show={name}]")
        shows(page, *ids)
    page.go_back()
    shows(page, "shaky")
    page.click("#breakdown a:text-is('s')")
    page.select_option("#sort", "file")
    shows(page, "steady", "shaky")
    page.click("h2:text-is('Cases')")
    page.keyboard.press("/")
    page.keyboard.type("NO way")
    shows(page, "shaky")
    page.locator("#rows .mark").first.click()

    colleague = open_page("run/index.html", "#" + page.url.partition("#")[2])
    expect(colleague.locator("#view .trial[open] > summary")).to_contain_text("Passed repeat 1")
    colleague.keyboard.press("Escape")
    expect(colleague.locator("#viewer")).to_be_hidden()
    shows(colleague, "shaky")


def test_hostile_text_stays_text_with_and_without_javascript(run_answers, open_page):
    call = {"type": "tool_use", "id": "1", "name": HOSTILE, "input": {HOSTILE: HOSTILE}}
    remote = {"type": "image", "source": {"type": "url", "url": "https://example.invalid/a.png"}}
    outside = {"type": "image", "source": {"type": "stored", "media_type": "image/png", "path": "../a.png"}}
    blocks = [call, remote, outside, {"type": HOSTILE}, {"type": "thinking", "thinking": HOSTILE}]
    chat = [{"role": "system", "content": HOSTILE * 9}, {"role": "assistant", "content": blocks}]
    row = {
        "id": HOSTILE,
        "input": HOSTILE,
        "expected": HOSTILE,
        "tags": [HOSTILE],
        "output": "a" + HOSTILE,
        "chat": chat,
    }
    settings = {"app": {"type": "recorded", "messages": "chat"}, "graders": [{"type": "label", "name": HOSTILE}]}
    folder = run_answers([row], description=HOSTILE, **settings).folder

    for javascript in (True, False):
        page = open_page(folder / "index.html", javascript=javascript)
        page.click("#rows .mark")
        expect(page.locator("article h2")).to_have_text(HOSTILE)
        expect(page.locator("article .system .text")).to_have_text(HOSTILE * 9)
        expect(page.locator("img")).to_have_count(0)
        assert page.title() == "test · Run"
    expect(page.locator(".trial:target")).to_be_visible()
    expect(page.locator(".figure").first).to_contain_text("0.0%")


def test_the_policy_stops_a_script_that_is_not_ours(run_answers, open_page):
    path = run_answers(answers(1)).folder / "index.html"
    path.write_bytes(path.read_bytes().replace(b"<main>", b"<main><script>document.title = 'run'</script>"))

    assert open_page(path).title() == "test · Run"
    assert "Content Security Policy" in open_page.problems.pop()


def test_a_real_agent_conversation_reads_as_one_on_a_phone(run_answers, open_page):
    source = json.loads((DATA / "tau-bench/gpt-4o-airline-transcripts.jsonl").read_bytes().splitlines()[0])
    row = {"id": "trip", "input": source["instruction"], "expected": source["expected_actions"]}
    app, graders = {"type": "recorded", "messages": "messages"}, [{"type": "tool_calls"}]
    folder = run_answers([row | {"messages": source["messages"]}], app=app, graders=graders).folder

    page = open_page(folder / "index.html", "#case=trip", viewport=PHONE, color_scheme="dark")

    called = [call["function"]["name"] for message in source["messages"] for call in message.get("tool_calls") or ()]
    expect(page.locator("#view .call > h4 code")).to_have_text(called)
    expect(page.locator("#view .call > details")).to_have_count(len(called))
    expect(page.locator("#view .system .text")).to_be_hidden()
    page.click("#view .system summary")
    expect(page.locator("#view .system .text")).to_contain_text("Airline Agent Policy")
    assert page.evaluate("Math.max(document.documentElement.scrollWidth, viewer.scrollWidth)") <= PHONE["width"]


def test_variants_get_charts_and_a_confusion_matrix_that_leads_to_cases(api, evalrunner, write, write_eval, open_page):
    picture = io.BytesIO()
    Image.new("RGB", (8, 6)).save(picture, "PNG")
    write("scan.png", picture.getvalue())
    api.reply = lambda body: "cat" if "haiku" in body["model"] or "meow" in json.dumps(body) else "dog"
    cases = [{"id": "meow", "input": "meow", "expected": "cat"}]
    cases += [{"id": "woof", "input": "woof", "expected": "dog", "attachments": ["scan.png"]}]
    models = {"models": ["claude-haiku-5-5", "claude-sonnet-5-6"], "efforts": ["low", "high"]}
    evalrunner("run", write_eval(cases, graders=[{"type": "label"}], **models), "--out", "run")

    page = open_page("run/index.html")

    expect(page.locator("#headline")).to_contain_text("claude-sonnet-5-6/low")
    cost = page.locator(".plot", has_text="cost per trial")
    expect(cost.locator(".line")).to_have_count(2)
    expect(cost.locator(".error")).to_have_count(4)
    page.click("#headline a:has-text('where variants disagree')")
    shows(page, "woof")
    page.click("[data-show='']")
    page.click(".labels summary:has-text('haiku-5-5/low')")
    page.locator(".labels[open] .matrix a.bad").click()
    shows(page, "woof")
    page.keyboard.press("j")
    expect(page.locator("#view .attachment img").first).to_have_js_property("naturalWidth", 8)
    expect(page.locator("#view .trial .facts").first).to_contain_text("stop reason end_turn")

    evalrunner("compare", "run:claude-haiku-5-5/low", "run:claude-sonnet-5-6/low", "--out", "both")
    shutil.rmtree("run")
    page.goto(Path("both/index.html").resolve().as_uri() + "#case=woof")
    expect(page.locator("#view .attachment img").first).to_have_js_property("naturalWidth", 8)


def test_a_judges_claims_and_votes_are_shown_with_their_evidence(api, run_answers, open_page):
    def judge(body):
        if "choice" in body["output_config"]["format"]["schema"]["required"]:
            return {"evidence": "much the same", "choice": "tie"}
        return {
            "claim_1": {"evidence": "says sorry", "holds": True},
            "claim_2": {"evidence": "no date", "holds": False},
        }

    api.reply = judge
    graders = [
        {"type": "judge", "model": "claude-fable-5-2", "rubric": ["Apologises", "Gives a date"]},
        {"type": "pairwise", "model": "claude-fable-5-2", "rubric": ["Is kind"], "baseline": "before"},
    ]
    page = open_page(run_answers(answers(1, before="earlier words"), graders=graders).folder / "index.html")

    expect(page.locator("#variants")).to_contain_text("Win rate")
    page.click("#breakdown a:text-is('Gives a date')")
    shows(page, "c0")
    page.click("#rows .mark")
    expect(page.locator("#view .grades .grades li")).to_have_text(["✓Apologisessays sorry", "✗Gives a dateno date"])
    expect(page.locator("#view")).to_contain_text("much the same")
    expect(page.locator("#view")).to_contain_text("earlier words")


def test_a_large_run_loads_its_chunks_from_disk_when_they_are_needed(run_answers, evalrunner, open_page, monkeypatch):
    rows = answers(60, wrong=[7], note="padding " * 100)
    rows[59] |= {"note": "a needle", "input": [{"role": "user", "content": "question 59"}]}
    monkeypatch.setattr(grid, "INLINE_SIZE", 10_000)
    monkeypatch.setattr(grid, "CHUNK_SIZE", 30_000)
    folder = run_answers(rows).folder
    assert 2 <= len(list((folder / grid.CHUNKS).glob("*.js"))) <= 4

    page = open_page(folder / "index.html")
    page.click("#later")
    expect(page.locator("#status")).to_have_text("Cases 51 to 60 of 60")
    page.fill("#q", "needle")
    page.check("#deep")
    shows(page, "c59")
    expect(page.locator("#rows th > p")).to_have_text(["question 59", "note: a needle"])
    page.click("#rows th > a")
    expect(page.locator("#view")).to_contain_text("question 59")

    shutil.rmtree(folder / grid.CHUNKS)
    expect(open_page(folder / "index.html", "#case=c7").locator("#view")).to_contain_text("question 7")
    expect(open_page(folder / "index.html", "#case=c59").locator("#view")).to_contain_text("Keep its folder beside")
    assert "ERR_FILE_NOT_FOUND" in open_page.problems.pop()


def test_a_long_answer_is_stored_once_and_stays_searchable_text(run_answers, open_page):
    long = f"{HOSTILE} {'padding ' * 2000} a needle"
    folder = run_answers([row | {"output": long} for row in answers(3)]).folder
    chunk = (folder / "index.html").read_text(encoding="utf-8").rpartition('class="chunk"')[2]
    assert chunk.count("a needle") == 1

    page = open_page(folder / "index.html", "#q=needle")
    shows(page, "c0", "c1", "c2")
    page.click("#rows th > a")
    expect(page.locator("#view .pair .text").first).to_have_text(long)
    assert page.title() != "run"


def test_a_large_report_is_written_again_only_if_it_could_differ(run_answers, evalrunner, monkeypatch):
    monkeypatch.setattr(grid, "INLINE_SIZE", 1)
    rows = answers(3, wrong=[1], note="Zq7-plain-looking")
    first = run_answers(rows)
    page = first.folder / "index.html"

    def writes_page(action):
        with page.open("rb") as old:  # while it is open, a new file cannot get its inode
            result = action()
            assert result.exit_code == 0
            return os.fstat(old.fileno()).st_ino != page.stat().st_ino

    def report():
        return evalrunner("report", "run")

    assert not writes_page(report) and not writes_page(lambda: run_answers(rows))
    assert report().stdout == first.stdout

    (first.folder / "results.csv").unlink()
    assert writes_page(report) and (first.folder / "results.csv").exists()
    (first.folder / "summary.json").write_text("{}")
    assert writes_page(report) and report().stdout == first.stdout
    assert writes_page(lambda: run_answers([row | {"tags": ["new"]} for row in rows]))
    assert writes_page(lambda: run_answers(rows, gates={"min_score": 0.1}))
    monkeypatch.setenv("MY_API_KEY", "Zq7-plain-looking")
    assert writes_page(report) and "Zq7" not in page.read_text(encoding="utf-8")

    evalrunner("regrade", "run", "--out", "baseline")
    run_answers(rows, gates={"no_regression": str(first.folder.with_name("baseline"))})
    shutil.rmtree("baseline")
    assert "cannot compare" in report().stdout


def test_a_comparison_sets_before_beside_after(run_answers, evalrunner, open_page):
    before, after = run_answers(answers(4, wrong=[1]), "before"), run_answers(answers(4, wrong=[2]), "after")
    evalrunner("compare", before.folder, after.folder, "--out", "both")

    page = open_page("both/index.html")

    expect(page.locator(".figure")).to_contain_text("No clear difference")
    shows(page, "c2", "c1", "c0", "c3")
    page.click("#headline a:text-is('1 case broken')")
    shows(page, "c2")
    page.click("#rows th > a")
    expect(page.locator("#view .trial > summary")).to_have_text(["✓ Passed", "✗ Failed"])
    left, right = (trial.bounding_box() for trial in page.locator("#view .trial").all())
    assert left["y"] == right["y"] and left["x"] < right["x"]


def test_a_side_with_no_score_is_undecided_not_within_noise(run_answers, evalrunner, open_page):
    before, after = run_answers(answers(2), "before"), run_answers(answers(2, output=None), "after")

    result = evalrunner("compare", before.folder, after.folder, "--out", "both")

    assert "Undecided: no case was scored on both sides" in result.stdout
    expect(open_page("both/index.html").locator(".figure")).to_contain_text("Undecided")
    assert "No score" in (after.folder / "index.html").read_text(encoding="utf-8")
