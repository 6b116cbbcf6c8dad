"""Clears up processes and temporary folders, also when evalrunner is killed and cannot.

Run as a script, this file is told what exists, a line at a time. Its input ends when evalrunner does, for whatever
reason, and it then clears up what is left. So it imports nothing from the package.
"""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any

# A group of its own keeps Ctrl-C away from a process, and lets one signal reach all that it starts.
DETACHED: dict[str, Any]
if sys.platform == "win32":
    DETACHED = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    DETACHED = {"start_new_session": True}

# A daemon leaves its parent and its group, but keeps its variables. So it is found by this one.
MARK = "EVALRUNNER_STARTED_BY"
OUR_MARK = os.urandom(8).hex()

_PAUSE_S = 0.01  # between reads, since being woken for each line would slow down a run of quick commands


def watch(leftover: int | str) -> None:
    """Have a process (its id) or a folder (its path) cleared up if we end before `forget`."""
    _tell(leftover, True)


def forget(leftover: int | str) -> None:
    _tell(leftover, False)


def kill_group(pid: int) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def kill_tree(pid: int) -> None:
    """Kill a process, its group, and the descendants that left the group."""
    import psutil

    with suppress(psutil.Error):
        leader = psutil.Process(pid)
        for process in [leader, *leader.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
            kill_group(process.pid)
    kill_group(pid)


def kill_marked(name: str, value: str) -> None:
    """Kill the processes that were started with this variable."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(name) == value:
                process.kill()


def remove_tree(path: str) -> None:
    """Remove whatever is at `path`, read-only or not, without following a link."""
    with suppress(OSError, RecursionError):
        if not _make_removable(path):
            os.unlink(path)
            return
        for parent, folders, files in os.walk(path):
            for name in folders + files if sys.platform == "win32" else folders:
                _make_removable(os.path.join(parent, name))
        shutil.rmtree(path, ignore_errors=True)


def _make_removable(path: str) -> bool:
    """Returns whether it is a folder."""
    mode = os.lstat(path).st_mode
    if not stat.S_ISLNK(mode):
        os.chmod(path, stat.S_IRWXU)
    return stat.S_ISDIR(mode)


def _tell(leftover: int | str, exists: bool) -> None:
    pipe = _reaper().stdin
    assert pipe
    with suppress(OSError):  # someone killed the reaper; we still clear up after ourselves
        pipe.write(json.dumps([leftover, exists]).encode() + b"\n")


@cache
def _reaper() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", __file__, OUR_MARK],
        bufsize=0,
        cwd=os.path.dirname(__file__),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **DETACHED,
    )


def _reap(mark: str) -> None:
    leftovers: set[int | str] = set()
    rest = b""
    while told := os.read(0, 2**16):
        *lines, rest = (rest + told).split(b"\n")
        for leftover, exists in map(json.loads, lines):
            (leftovers.add if exists else leftovers.discard)(leftover)
        time.sleep(_PAUSE_S)
    for pid in [leftover for leftover in leftovers if isinstance(leftover, int)]:
        kill_tree(pid)
    kill_marked(MARK, mark)
    for folder in [leftover for leftover in leftovers if isinstance(leftover, str)]:
        remove_tree(folder)


if __name__ == "__main__":
    _reap(sys.argv[1])
