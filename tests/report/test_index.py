import json
from pathlib import Path

from playwright.sync_api import expect

from evalrunner.report.index import write_index
from tests.browser import TOUCH, browser, open_page  # noqa: F401
from tests.report.pages import answers, too_wide

# ruff: noqa: F811


def rows(expected):
    return [{"id": "a", "input": "a", "expected": expected, "output": "x"}]


def test_the_index_skips_what_is_damaged_and_lists_climbs_but_not_their_candidates(run_answers, write, tmp_path):
    summary = json.loads((run_answers(rows("x"), "reports/test/sound").folder / "summary.json").read_bytes())
    write("reports/test/torn/summary.json", '{"name": "te')
    write("reports/test/odd/summary.json", summary | {"variants": [{"id": 3}]})
    write("reports/my climb/split.json", {})
    gain = {"difference": 0.29, "ci": [0.18, 0.4], "errors": 8}
    write("reports/my climb/summary.json", {"verdict": "merge", "gain": gain})
    write("reports/my climb/candidate/summary.json", summary)

    write_index(tmp_path / "reports")

    page = (tmp_path / "reports/index.html").read_text(encoding="utf-8")
    assert "test/sound/index.html" in page and "my%20climb/index.html" in page and "+29.0" in page
    assert "The gain is cautious: it counts 8 unscored trials" in page
    assert not any(f"{name}/index.html" in page for name in ("torn", "odd", "candidate"))


def test_the_index_replaces_only_itself(run_answers, write, tmp_path):
    theirs = write("site/index.html", "<h1>Mine</h1>")
    a_run = run_answers(rows("x")).folder / "index.html"
    before = a_run.read_bytes()
    write_index(tmp_path)
    run_answers(rows("x"), "later")

    for folder in (theirs.parent, a_run.parent, tmp_path):
        write_index(folder)

    assert (theirs.read_bytes(), a_run.read_bytes()) == (b"<h1>Mine</h1>", before)
    assert b"later/index.html" in (tmp_path / "index.html").read_bytes()


def test_a_comparison_does_not_replace_another_page(run_answers, evalrunner, write):
    theirs, folder = write("site/index.html", "<h1>Mine</h1>"), run_answers(rows("x")).folder

    result = evalrunner("compare", folder, folder, "--out", "site")

    assert (result.exit_code, theirs.read_bytes()) == (2, b"<h1>Mine</h1>")


def line_of(page):
    return "".join(step for step in page.get_attribute(".line", "d") if step.isalpha())


def test_the_line_breaks_where_the_eval_changed(run_answers, open_page):
    for n, cases in enumerate([answers(4, wrong=[1]), answers(4), answers(5), answers(5, wrong=[2])]):
        run_answers(cases, f"reports/test/{n}")

    assert line_of(open_page("reports/index.html", javascript=False)) == "MLML"


def test_the_line_breaks_where_the_grading_changed_and_the_row_says_why(run_answers, evalrunner, open_page):
    cases = [row | {"output": {"text": "yes", "draft": "no"}} for row in answers(2)]
    for n, answer in enumerate(["$.draft", "$.draft", "$.draft", "$.text"]):
        run_answers(cases, f"reports/test/{n}", app={"type": "recorded", "answer": answer})
    first = Path("reports/test/0/run.json")
    manifest = json.loads(first.read_bytes())
    del manifest["config"]["grading_rules"]  # as the first release wrote it
    first.write_text(json.dumps(manifest), encoding="utf-8")
    evalrunner("report", first.parent)

    page = open_page("reports/index.html", javascript=False)

    assert line_of(page) == "MMLM"
    expect(page.get_by_text("A new line starts here")).to_contain_text(["app.answer changed", "grading rules changed"])


def test_a_climb_shows_its_saving_and_an_older_one_that_its_gain_is_cautious(write, tmp_path):
    cheaper = {"objective": {"minimize": "cost"}, "ratio": {"value": 0.44, "ci": [0.4, None]}}
    for name, more in {"cheaper": cheaper, "older": {"baseline": {"unscored": 5}}}.items():
        write(f"{name}/split.json", {})
        write(f"{name}/summary.json", {"verdict": "merge", "gain": {"difference": 0.0, "ci": [-0.1, 0.1]}} | more)

    write_index(tmp_path)

    page = Path("index.html").read_text(encoding="utf-8")
    assert "0.44x the cost" in page and "The gain is cautious: it counts 5 unscored trials" in page


def test_runs_that_do_not_compare_are_marked_and_left_off_the_line(run_answers, evalrunner, open_page, tmp_path):
    run_answers(answers(4, wrong=[0]), "reports/test/first")
    run_answers(answers(4, lost=[0, 1, 2]), "reports/test/errors", gates={"min_score": 0.2})
    run_answers(answers(4), "reports/test/retried")
    manifest = tmp_path / "reports/test/retried/run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"retried_crashed": 2}), encoding="utf-8")
    evalrunner("report", manifest.parent)
    for name, options in {"sample": ["--sample", 2], "one": ["--case", "c1"]}.items():
        evalrunner("run", "eval.yaml", *options, "--out", f"reports/test/{name}")
    run_answers(answers(4, wrong=[0, 1]), "reports/test/last")
    evalrunner("regrade", "reports/test/first", "--out", "reports/test/regrade")

    page = open_page("reports/index.html")

    newest_first = ["", "Subset", "Sample", "Crashes retried", "Incomplete", "Regrade", ""]
    assert [row.locator(".badge").all_inner_texts() for row in page.locator("tbody tr").all()] == [
        [f"! {mark}"] if mark else [] for mark in newest_first
    ]
    expect(page.locator("tbody th > small")).to_have_text(["#6", "#5", "#4", "#3", "#2", "#1", "#1"])
    expect(page.locator("tbody tr", has_text="Incomplete")).to_contain_text(
        "(partial: the unscored trials could make it 25.0% to 100.0%)"
    )
    assert line_of(page) == "ML"
    expect(page.locator(".plot a.hollow")).to_have_count(5)


def test_every_control_of_the_index_works_and_it_fits_a_desktop_and_a_phone(run_answers, write, open_page):
    write("reports/climb/split.json", {})
    write("reports/climb/summary.json", {"verdict": "merge", "gain": {"difference": 0.29, "ci": [0.18, 0.4]}})
    write("reports/climb/index.html", "<h1>The climb</h1>")
    variants = {f"{word}-prompt-with-retrieval-and-a-second-pass-over-the-answer": {} for word in ("short", "long")}
    for n in range(9):
        run_answers(answers(9, wrong=range(n), lost=[8] * (n == 4)), f"reports/test/{n}", variants=variants)
    assert too_wide(open_page("reports/index.html", **TOUCH)) == []
    page = open_page("reports/index.html", watch=True)
    assert too_wide(page) == []
    expect(page.locator(".plot g:has(a.hollow)")).to_have_count(2)  # a marked point keeps its variant's colour

    for link in page.locator("nav a").all():
        link.click()
        expect(page.locator(link.get_attribute("href"))).to_be_in_viewport()
    page.click(".more")
    for link, shown in {
        ".rest tr:last-child a": "100.0%",
        ".plot g:last-of-type a:last-child .dot": "11.1%",
        "#climbs a": "The climb",
    }.items():
        page.click(link)
        expect(page.locator(".figure, body > h1")).to_contain_text(shown)
        page.go_back()
    assert open_page.unoperated() == set()
