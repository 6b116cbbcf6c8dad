"""Helpers for the tests of the review pages."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

HEBREW, ARABIC = "החזר כספי", "أين طلبي؟"
KILLED_AT_A_WRITE = """
import os, sys
from evalrunner.cli import cli
left = int(sys.argv.pop(1))
def watch(event, arguments):
    global left
    if event == "os.rename" and "evalrunner-partial" in str(arguments[0]) and (left := left - 1) < 0:
        os._exit(9)
sys.addaudithook(watch)
cli()
"""


def press(page, *keys):
    """A word is a key's name if it starts with a capital, and else is typed."""
    for key in keys:
        (page.keyboard.press if key[0].isupper() else page.keyboard.type)(key)


def export(page, how=lambda page: press(page, "x")):
    """Saves the export where a browser would. A file of the same name is kept."""
    with page.expect_download() as download:
        how(page)
    path = Path.home() / "Downloads" / download.value.suggested_filename
    if path.exists():
        path = path.with_stem(f"{path.stem} ({len(os.listdir(path.parent))})")
    download.value.save_as(path)
    return path


def another_tab(page, path=None):
    """In the same browser profile."""
    tab = page.context.new_page()
    tab.goto(Path(path).resolve().as_uri() if path else page.url)
    return tab


def selected(page):
    return page.inner_text("article.current .head b")


def words_of(command):
    """The arguments that a shell would give evalrunner."""
    program, *words = shlex.split(os.path.expandvars(command))
    assert program == "evalrunner"
    return words


def suggested(result):
    """The commands that a result ends with."""
    lines = result.stderr.rpartition("Next: ")[2].splitlines()
    return [words_of(line) for line in lines if line.startswith("  ")]


def is_killed_after(writes, *arguments):
    """Runs evalrunner, which dies with no clean-up when it is about to replace one more file than that."""
    done = subprocess.run([sys.executable, "-c", KILLED_AT_A_WRITE, str(writes), *arguments], capture_output=True)
    assert done.returncode in (0, 9), done.stderr
    return done.returncode == 9


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
