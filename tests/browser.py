"""Real Chromium for tests of pages. Import both fixtures: `from tests.browser import browser, open_page`.

`open_page(path, "#show=failing", javascript=False, viewport=PHONE, color_scheme="dark")` returns a Playwright page.
The test fails if any page logs an error, or asks for anything but a local file. Such a request is never sent.

With `watch=True`, controls.js records the kinds of control that the page holds, hidden ones included, and those that
got a real click, tap or key. A test that ends with `assert open_page.unoperated() == set()` has used them all.
"""

import asyncio
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

PHONE = {"width": 375, "height": 740}
TOUCH = {"viewport": PHONE, "color_scheme": "dark", "has_touch": True, "is_mobile": True}
QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run"),
]
# Each new context would also load the pages of an address bar that nobody sees, which doubles its cost.
UNSEEN = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,PreloadTopChromeWebUI,SpareRendererForSitePerProcess"
# Chromium reads only the last --disable-features, so ours repeats those of Playwright.
PLAYWRIGHTS = (
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,"
    "LensOverlay,MediaRouter,PaintHolding,SuppressFullscreenFromUnfocusedView,ThirdPartyStoragePartitioning,"
    "AvoidCorsURLLoaderRestartOnRedirect,OptimizationHints,NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch"
)
OPTIONS = [*QUIET, "--disable-gpu", f"--disable-features={PLAYWRIGHTS},{UNSEEN}"]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=OPTIONS) as started:
        yield started


@pytest.fixture(scope="module")
def browser():
    real_run = asyncio.run

    def run_beside_playwright(*args, **kwargs):
        """Playwright leaves its loop marked as running between calls, and asyncio.run refuses to start then."""
        loop = asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        try:
            return real_run(*args, **kwargs)
        finally:
            asyncio._set_running_loop(loop)

    with chromium() as started, pytest.MonkeyPatch.context() as patch:
        patch.setattr(asyncio, "run", run_beside_playwright)
        yield started


@pytest.fixture
def open_page(browser):
    """`open_page.problems` is the list that must be empty at the end."""
    contexts, problems, watched, present, operated = [], [], [], set(), set()

    def is_remote(url):
        return not url.startswith(("file:", "data:", "blob:"))

    def note_controls(on_page, used):
        present.update(on_page)
        operated.update(used)

    def unoperated():
        for page in watched:
            present.update(() if page.is_closed() else page.evaluate("listControls()"))
        assert present, "no page was opened with watch=True"
        return present - operated

    def open_page(path, hash="", *, javascript=True, watch=False, **options):
        context = browser.new_context(java_script_enabled=javascript, offline=True, **options)
        contexts.append(context)
        context.set_default_timeout(15_000)
        context.on("request", lambda request: is_remote(request.url) and problems.append(f"asked for {request.url}"))
        context.on("console", lambda message: message.type == "error" and problems.append(message.text))
        context.on("weberror", lambda failure: problems.append(str(failure.error)))
        page = context.new_page()
        if watch:
            watched.append(page)
            page.expose_function("noteControls", note_controls)
            page.add_init_script(path=Path(__file__).with_name("controls.js"))
        page.goto(Path(path).resolve().as_uri() + hash)
        return page

    open_page.problems, open_page.unoperated = problems, unoperated
    yield open_page
    for context in contexts:
        context.close()
    assert problems == []
