"""What the tests of pages share."""

from playwright.sync_api import expect


def answers(count, wrong=(), lost=(), **more):
    """Rows for `run_answers`. Those in `lost` have no output, and so no score."""
    rows = [{"id": f"c{n}", "input": f"question {n}", "expected": "yes", "output": "yes"} | more for n in range(count)]
    for n, output in [*((n, "no") for n in wrong), *((n, None) for n in lost)]:
        rows[n]["output"] = output
    return rows


def shows(page, *ids):
    expect(page.locator("#rows th > a")).to_have_text(list(ids))


def search(page, query):
    page.fill("#q", query)
    return page


def too_wide(page):
    """What scrolls sideways. A confusion matrix may."""
    scrolling = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText)"
    return page.locator("html, dialog, .table:not(.matrix)").evaluate_all(scrolling)


def left_of(locator, text):
    """Where the browser drew the first `text` inside the element."""
    find = """(element, text) => {
        const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
        while (!walker.nextNode().data.includes(text));
        const start = walker.currentNode.data.indexOf(text);
        range.setStart(walker.currentNode, start);
        range.setEnd(walker.currentNode, start + text.length);
        return range.getBoundingClientRect().left;
    }"""
    return locator.evaluate(find, text)
