import json

from evalrunner.report import write_index


def rows(expected):
    return [{"id": "a", "input": "a", "expected": expected, "output": "x"}]


def test_the_index_skips_what_is_damaged_and_lists_climbs_but_not_their_candidates(run_answers, write, tmp_path):
    summary = json.loads((run_answers(rows("x"), "reports/test/sound").folder / "summary.json").read_bytes())
    write("reports/test/torn/summary.json", '{"name": "te')
    write("reports/test/odd/summary.json", summary | {"variants": [{"id": 3}]})
    write("reports/my climb/split.json", {})
    write("reports/my climb/summary.json", {"verdict": "merge", "gain": {"difference": 0.29, "ci": [0.18, 0.4]}})
    write("reports/my climb/candidate/summary.json", summary)

    write_index(tmp_path / "reports")

    page = (tmp_path / "reports/index.html").read_text(encoding="utf-8")
    assert "test/sound/index.html" in page and "my%20climb/index.html" in page and "+29.0" in page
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
