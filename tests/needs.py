"""`@pytest.mark.needs("bubblewrap")` skips a test where that program does not work. In CI it fails the test instead."""

import os
import shutil
import subprocess
import sys
from functools import cache

import pytest

CHROMIUM = ("chromium", "chromium-browser", "google-chrome")
FIREFOX = ("firefox", "firefox-esr")


@cache
def works(program):
    if program == "bubblewrap":  # often installed, yet denied the user namespaces that it needs
        trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
        return works("bwrap") and subprocess.run(trial, capture_output=True).returncode == 0
    if program == "srt":  # .ci/run installs it beside Python
        found = shutil.which("srt") or shutil.which("srt", path=os.path.dirname(sys.executable))
        return bool(found) and works("bubblewrap") and works("rg")
    return any(map(shutil.which, {"chromium": CHROMIUM, "firefox": FIREFOX}.get(program, [program])))


def require(*programs):
    for program in programs:
        if not works(program):
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop(f"needs {program}, which is missing or does not work here")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): skipped without these programs, but failed in CI")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        require(*mark.args)
    if "browser" in item.fixturenames:
        require("chromium")
