"""Checks a file in a process of its own, which the healer has no hand in."""

import subprocess
import sys


def verify(path, checks):
    """The error that the file gives on `checks`, or None if it passes them all."""
    script = "\n".join([f"from {path.stem} import *", *(f"assert {check}, {check!r}" for check in checks)])
    try:
        # -B: cached bytecode could hide a fix of the same length made within the same second.
        argv = [sys.executable, "-BES", "-X", "utf8", "-c", script]
        done = subprocess.run(argv, cwd=path.parent, capture_output=True, encoding="utf-8", timeout=20)
    except subprocess.TimeoutExpired:
        return "TimeoutError: the checks did not finish"
    return (done.stderr.strip() or f"exit code {done.returncode}") if done.returncode else None
