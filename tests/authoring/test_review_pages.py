# ruff: noqa: F811
"""Whole jobs on the case review page."""

import base64
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from evalrunner.config import load_eval
from tests.browser import TOUCH, browser, open_page  # noqa: F401
from tests.reviewing import (
    ARABIC,
    HEBREW,
    another_tab,
    export,
    fits_the_screen,
    lines_of,
    press,
    selected,
    suggested,
    words_of,
)

MARKUP = "</script><img src=x onerror=alert(1)>"
JUDGE = {"type": "judge", "model": "claude-opus-5-6", "rubric": ["Is polite"]}


def cases(file="eval.yaml"):
    return {case.id: case for case in load_eval(Path(file)).cases}


@pytest.fixture
def review(evalrunner, open_page):
    def review(**options):
        assert evalrunner("review", "eval.yaml").exit_code == 0
        return open_page("reports/test/review.html", **options)

    return review


@pytest.fixture
def take(evalrunner):
    """Exports the page's work and imports it."""
    return lambda page, file="eval.yaml": evalrunner("review", file, "--import", export(page))


@pytest.fixture
def again(evalrunner):
    """Writes the page again, and reloads it."""

    def again(page):
        evalrunner("review", "eval.yaml")
        page.reload()

    return again


def test_cases_make_the_round_trip_from_the_keyboard(evalrunner, write_eval, review, again, monkeypatch):
    write_eval(
        [
            {"id": "a", "input": MARKUP, "expected": "1", "source": "synthetic"},
            {"id": "b", "input": "two", "expected": "2"},
            {"id": "c", "input": "three", "expected": "3", "tags": ["old"]},
            {"id": "d", "input": {"order": 12345678901234567891}, "expected": "4"},
            {"id": "e", "input": "five\r\nlines", "expected": "5"},
            {"id": "f", "input": "six", "expected": "6"},
        ]
    )
    page = review()
    assert MARKUP in page.inner_text("article.current")
    assert "model-written" in page.inner_text("article.current")

    press(page, "a", "r", "a duplicate", "Enter")
    page.reload()
    assert page.inner_text("#tally") == "2 of 6 done · 1 rejected"
    press(page, "t", "x, y", "Enter", "e", "33", "Shift+Enter", "and more", "Enter", "j", "i")
    page.fill("#boxes textarea", '{"order": 12345678901234567892')
    press(page, "Enter")
    assert "must be JSON" in page.inner_text("#invalid")
    press(page, "}", "Enter", "j", "i", "Enter")
    assert page.inner_text("article.current .state") == "✓ Approved"
    export(page)
    project = Path.cwd()
    monkeypatch.chdir(Path.home())
    result = evalrunner(*words_of(page.inner_text("#next .command")))

    assert "4 approved, 2 corrected or retagged, 1 retired\n1 case still unreviewed" in result.stderr
    assert suggested(result) == [["review", str(project / "eval.yaml")]]
    monkeypatch.chdir(project)
    a, c, d, e, _ = cases().values()
    assert (a.source, c.tags, c.expected) == ("synthetic", ["x", "y"], "33\nand more")
    assert (d.input, e.input) == ({"order": 12345678901234567892}, "five\r\nlines")
    assert 'retired: "a duplicate"' in Path("eval.yaml").read_text("utf-8")
    again(page)
    assert (page.inner_text("#tally"), selected(page)) == ("4 of 5 done", "f")


def test_an_imported_decision_never_comes_back(evalrunner, write, write_eval, review, again):
    file = write("cases.csv", "id,input,expected\na,one,1\nb,two,2\nc,three,3\n")
    write_eval([{"file": "cases.csv"}])
    page = review()
    press(page, "r", "stale", "Enter", "e", "an early try", "Enter")
    early = export(page)
    press(page, "e", "22", "Enter")
    late = export(page)
    evalrunner("review", "eval.yaml", "--import", late)
    assert file.read_text("utf-8") == "id,input,expected,retired\na,one,1,stale\nb,two,22,\nc,three,3,\n"
    taken_back = write("cases.csv", "id,input,expected,retired\na,one,1,\nb,two,2,\nc,three,3,\n").read_bytes()

    press(page, "j", "a")  # the page that is still open knows nothing of the import
    for old in (export(page), late, early):
        result = evalrunner("review", "eval.yaml", "--import", old)
        assert (result.exit_code, file.read_bytes()) == (0, taken_back)
        assert "imported before" in result.stderr
    again(page)

    assert page.inner_text("#tally") == "1 of 3 done"
    assert not re.search("Rejected|22", page.text_content("#items"))
    assert page.is_disabled("#export")
    press(page, "r", "stale after all", "Enter")
    assert "1 retired" in evalrunner("review", "eval.yaml", "--import", export(page)).stderr


def test_a_page_that_stays_open_goes_on_from_what_was_imported(write, write_eval, review, take, again):
    chat = [{"role": role, "content": text} for role, text in (("system", "Be"), ("user", "Hi"), ("user", "Help"))]
    rows = [
        {"id": name, "input": chat if name == "chat" else name, "expected": "1"} for name in ("a", "b", "chat", "d")
    ]
    file = write("cases.jsonl", rows)
    write_eval([{"file": "cases.jsonl"}])
    page = review()
    press(page, "e", "tpyo", "Enter", "t", "odl", "Enter", "j", "e", "2", "Enter", "t", "x", "Enter", "j", "i")
    page.click("#boxes .remove")
    page.locator("#boxes textarea").first.fill("Hello")
    press(page, "Enter", "j", "e", "4", "Enter")
    assert "4 approved, 4 corrected" in take(page).stderr
    file.write_text(file.read_text("utf-8").replace('"4"', '"1"'), "utf-8")

    press(page, "t", "late", "Enter", "k", "i")
    page.locator("#boxes textarea").first.fill("Hi")
    page.locator("#boxes textarea").last.fill("Help me")
    press(page, "Enter", "k", "d")
    assert "Taken back" in page.inner_text("article.current .state")
    press(page, "k", "e", "typo", "Enter", "t", "old", "Enter")
    result = take(page)

    assert "2 approved, 2 corrected or retagged, 0 retired\n1 decision taken back" in result.stderr
    assert '"d" has changed since the page was made' in result.stderr  # by hand, so its correction must not come back
    found = [(case.expected, list(case.tags)) for case in cases().values()]
    assert found == [("typo", ["old"]), ("1", []), ("1", []), ("1", [])]
    assert [message["content"] for message in cases()["chat"].input] == ["Hi", "Help me"]
    assert "3 decisions imported before" in take(page).stderr
    press(page, "t", "Backspace", "Enter")
    take(page)
    assert not cases()["a"].tags
    again(page)
    assert selected(page) == "b"


def test_two_evals_of_one_name_share_nothing_and_a_moved_one_keeps_its_work(evalrunner, open_page):
    for project in ("a", "b"):
        evalrunner("init", f"{project}/my-eval")
        evalrunner("review", f"{project}/my-eval/eval.yaml", "--out", f"{project}/review.html")
    page = open_page("a/review.html")
    press(page, "r", "not ours", "Enter")
    exported = export(page)

    assert another_tab(page, "b/review.html").inner_text("#tally") == "0 of 8 done"
    refused = evalrunner("review", "b/my-eval/eval.yaml", "--import", exported)
    assert (refused.exit_code, len(cases("b/my-eval/eval.yaml"))) == (2, 8)
    assert 'another eval that is also called "my-eval"' in refused.stderr

    shutil.move("a", "moved")
    evalrunner("review", "moved/my-eval/eval.yaml", "--out", "moved/review.html")
    assert another_tab(page, "moved/review.html").inner_text("#tally") == "1 of 8 done · 1 rejected"
    assert "1 retired" in evalrunner("review", "moved/my-eval/eval.yaml", "--import", exported).stderr


def test_undo_is_a_history_of_this_tabs_own_steps(write_eval, review, take):
    write_eval({"a": "1", "b": "2", "c": "3", "d": "4"})
    page = review()
    other = another_tab(page)
    press(page, "j", "e", "22", "Enter", "j", "e", "33", "Enter", "e", "333", "Enter")
    press(other, "jjj", "e", "44", "Enter")
    expect(page.locator("#tally")).to_have_text("3 of 4 done")
    press(page, "n", "a")  # nothing is open, and the page moves to a corrected neighbour
    assert (selected(page), page.is_visible("#finished")) == ("b", True)

    press(page, "u")
    assert (selected(page), page.inner_text("#tally")) == ("a", "3 of 4 done")
    page.reload()
    press(page, "uuuuu")
    assert (page.inner_text("#tally"), page.is_disabled("[data-key=u]")) == ("1 of 4 done", True)
    press(page, "yy")
    take(page)

    assert [case.expected for case in cases().values()] == ["1", "22", "33", "44"]


def test_typed_text_outlasts_a_click_a_reload_and_a_change_to_the_case(write_eval, review, take, again):
    write_eval({"a": "1", "b": "2", "c": "3"})
    page = review()
    press(page, "e", "half a thou")
    page.click("article:nth-child(2) .head b")
    press(page, "e", "typed for the old b", "Enter", "j", "r", "not su", "Escape")
    assert page.inner_text("#tally") == "1 of 3 done · 2 with unsaved text"
    write_eval({"a": "1", "b": "changed by hand", "c": "3"})
    again(page)

    assert (selected(page), page.input_value("#boxes textarea")) == ("a", "half a thou")
    press(page, "a")
    assert "Save, close or discard" in page.inner_text("#invalid")
    page.click("#boxes textarea")
    press(page, "End", "ght", "Enter", "jj")
    assert page.input_value("#boxes input") == "not su"
    expect(page.locator(".lapsed")).to_contain_text("typed for the old b")
    take(page)
    assert [case.expected for case in cases().values()] == ["half a thought", "changed by hand", "3"]


def test_no_key_or_second_click_decides_on_a_case_that_was_not_seen(write_eval, review):
    write_eval({f"c{n}": "x" for n in range(60)})
    page = review()
    page.dblclick("[data-key=a]")
    assert page.inner_text("#tally") == "1 of 60 done"
    press(page, "a" * 29)
    page.mouse.wheel(0, -100_000)
    expect(page.locator("article.current")).not_to_be_in_viewport()

    page.reload()
    expect(page.locator("article.current")).to_be_in_viewport(ratio=0.9)
    page.mouse.wheel(0, -100_000)
    expect(page.locator("article.current")).not_to_be_in_viewport()
    press(page, "a")

    assert (selected(page), page.inner_text("#tally")) == ("c30", "30 of 60 done")
    expect(page.locator("article.current")).to_be_in_viewport(ratio=0.9)


def test_the_page_refuses_a_correction_that_would_break_the_eval(write, write_eval, review, take):
    graders = [{"type": "label", "labels": ["billing", "shipping"]}]
    write("cases.csv", 'id,input,expected,tags\na,"{""n"": 1}",billing,own\n')
    write_eval([{"file": "cases.csv", "tags": ["shared"]}], graders=graders)
    page = review()

    for key, wrong, message, right in [
        ("e", "shiping", "not one of the grader's labels", " Shipping"),
        ("e", " ", "cannot be empty", "shipping"),
        ("i", '{"n": 2', "must be JSON", '{"n": 2}'),
        ("t", "new", '"shared" to every case', "new, shared"),
    ]:
        press(page, key, "Control+a", wrong, "Enter")
        assert message in page.inner_text("#invalid")
        assert page.is_hidden("#new-label")
        press(page, "Control+a", right, "Enter")

    assert take(page).exit_code == 0
    assert Path("cases.csv").read_text("utf-8") == 'id,input,expected,tags\na,"{""n"": 2}",shipping,new\n'


def test_every_control_does_its_job_on_a_case_with_images_turns_a_goal_and_a_rubric(
    evalrunner, write, write_eval, review, take, again, open_page
):
    Image.new("RGB", (40, 30), "red").save("photo.png")
    data = base64.b64encode(Path("photo.png").read_bytes()).decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    chat = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": [image, {"type": "text", "text": "What is thsi?"}]},
        {"role": "assistant", "content": "A square"},
        {"role": "user", "content": "Its colour?"},
    ]
    talk = {"input": "Hi", "turns": ["Fuor", "At nine"], "rubric": [{"claim": "Bokos", "weight": 2}]}
    rows = [
        {"id": "chat", "input": chat, "expected": "red", "goal": "Learn it"},
        {"id": "talk", **talk, "expected": "red", "goal": "Get a tabel", "attachments": ["photo.png"]},
        {"id": "last", "input": "Bye", "expected": "red", "goal": "Leave"},
    ]
    write("cases.jsonl", rows)
    user = {"model": "claude-sonnet-5-6", "goal": "{{ goal }}"}
    write_eval([{"file": "cases.jsonl"}], graders=[{"type": "label"}, JUDGE], user=user)
    page = review(watch=True)
    assert [
        image.evaluate("image => image.decode().then(() => image.naturalWidth)") for image in page.locator("img").all()
    ] == [40, 40]
    assert all(text in page.text_content("#items") for text in ("Fuor", "Get a tabel", "Bokos", "Is polite"))
    assert not re.search(r"[{\[]|base64", page.text_content("#items"))
    page.click("summary")
    assert "Be brief" in page.inner_text("article.current")

    page.click("[data-key=i]")
    assert [box.input_value() for box in page.locator("textarea").all()] == [
        "Be brief",
        "What is thsi?",
        "A square",
        "Its colour?",
    ]
    page.locator("textarea").nth(1).fill("What is this?")
    page.locator(".remove").nth(3).click()
    page.click("#save")
    assert "last message must be the user's" in page.inner_text("#invalid")
    page.click("#add")
    press(page, "which colour?")
    page.locator(".insert").nth(1).click()
    press(page, "answer in English")
    page.locator("select").first.select_option("system")
    page.click("#save")
    page.click("[data-key=e]")
    press(page, "crimson", "Enter")
    page.click("#new-label")
    page.click("[data-key=n]")
    with page.expect_popup() as popup:
        page.click("a.attachment")
    popup.value.wait_for_url("**/photo.png")
    popup.value.close()
    for field, text in (("Turns", "Four"), ("Rubric", "Books"), ("goal", "Get a table")):
        page.get_by_role("button", name=field).click()
        page.locator("textarea").first.fill(text)
        press(page, "Enter")
    page.click("[data-key=t]")
    press(page, "thrown away")
    page.click("#discard")
    press(page, "j", "i", "!", "Escape", "e", "blue")
    page.click("#close")
    page.click("[data-key=r]")
    page.click("#save")
    for key, tally in (("d", "2 of 3"), ("u", "3 of 3"), ("y", "2 of 3"), ("a", "3 of 3")):
        if page.is_visible("#editor"):
            press(page, "Escape")
        page.click(f"[data-key={key}]")
        assert tally in page.inner_text("#tally")
    press(page, "Escape", "d", "k", "n", "Escape", "t", "Escape", "r", "Escape", "a", "u", "y", "x")
    result = evalrunner("review", "eval.yaml", "--import", export(page, lambda page: page.click("#export")))

    assert "3 approved, 2 corrected or retagged" in result.stderr
    found = cases()
    assert found["chat"].input == [
        chat[0],
        {"role": "system", "content": "answer in English"},
        {"role": "user", "content": [image, {"type": "text", "text": "What is this?"}]},
        chat[2],
        {"role": "user", "content": "which colour?"},
    ]
    assert (found["chat"].expected, found["talk"].vars, found["talk"].tags) == ("crimson", {"goal": "Get a table"}, ())
    talk = lines_of("cases.jsonl")[1]
    assert (talk["turns"], talk["rubric"]) == (["Four", "At nine"], [{"claim": "Books", "weight": 2}])
    write("cases.jsonl", [*rows[:2], rows[2] | {"input": "Farewell"}])
    again(page)
    page.click(".dismiss")
    assert page.locator(".lapsed").count() == 0
    assert open_page.unoperated() == set()


def test_a_recorded_conversation_in_arabic_and_hebrew_is_corrected_on_a_phone(evalrunner, write, write_eval, review):
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"order": 12345678901234567891}'}}
    chat = [
        {"role": "user", "content": ARABIC},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "late"},
        {"role": "assistant", "content": "Call Dana on 555"},
    ]
    write("cases.jsonl", [{"id": "a", "output": chat, "expected": HEBREW, "tags": [HEBREW, ARABIC]}])
    write_eval([{"file": "cases.jsonl"}], app={"type": "recorded"})
    page = review(**TOUCH)
    first, second = (tag.bounding_box()["x"] for tag in page.locator(".tags bdi").all())
    assert first < second

    page.get_by_role("button", name="output").tap()
    assert page.locator(".remove").count() == 2  # a call and its result stay together
    assert page.locator("textarea").first.evaluate("box => box.matches(':dir(rtl)')")
    page.locator("textarea").last.tap()
    press(page, "Control+a", HEBREW, "Enter", "2")
    assert fits_the_screen(page)
    page.tap("#save")
    expect(page.locator("article.current .head b")).to_be_in_viewport()
    assert page.locator(".corrected").all_inner_texts() == [f"{HEBREW}\n2"]
    exported = export(page, lambda page: page.tap("#export"))

    assert fits_the_screen(page)
    assert evalrunner("review", "eval.yaml", "--import", exported).exit_code == 0
    assert cases()["a"].vars["output"] == [*chat[:3], {"role": "assistant", "content": f"{HEBREW}\n2"}]


def test_a_key_that_the_page_hides_stays_in_the_corrected_case(write_eval, review, take):
    key = "sk-ant-api03-" + "x7Kq9ZpL2mW4" * 7
    write_eval([{"id": "a", "input": f"My key is {key}", "expected": "1"}])
    page = review()
    assert key not in page.content()

    press(page, "i", "End", ", help", "Enter")
    take(page)

    assert cases()["a"].input == f"My key is {key}, help"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_key_hints_can_be_read(write_eval, review, scheme):
    write_eval({"a": "1", "b": "2"})
    page = review(color_scheme=scheme)
    press(page, "a")

    def luminance(colour):
        parts = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)[:3]]
        return 0.05 + sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), parts, strict=True))

    styles = page.locator("button:enabled kbd").evaluate_all(
        """keys => keys.map(key => [getComputedStyle(key), getComputedStyle(key.parentElement)])
            .map(([own, button]) => [own.opacity, own.color, button.backgroundColor])"""
    )
    assert len(styles) > 8
    for opacity, *colours in styles:
        assert opacity == "1"
        assert max(map(luminance, colours)) / min(map(luminance, colours)) >= 4.5


def test_a_page_never_replaces_another_file(evalrunner, write_eval):
    before = write_eval({"a": "b"}).read_bytes()

    assert evalrunner("review", "eval.yaml", "--out", "eval.yaml").exit_code == 2
    assert Path("eval.yaml").read_bytes() == before
