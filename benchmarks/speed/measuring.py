"""Times a command against the fake API."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
EVALRUNNER = str(Path(sys.executable).with_name("evalrunner"))
MODEL = "claude-haiku-4-5"
NO_TELEMETRY = {f"PROMPTFOO_DISABLE_{what}": "1" for what in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")}


@dataclass(frozen=True)
class Timing:
    wall_s: float
    cpu_s: float  # with its children
    memory_mb: float  # the peak of its own process, or of all its processes together
    exit_code: int


@contextmanager
def fake_api(*options):
    """The address of a fake API in a process of its own."""
    command = [sys.executable, "-m", "tests.fake_api", *map(str, options)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def server_counts(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/stats") as response:
        return json.load(response)


def environment(url, home, first_on_path=None):
    """Nothing of the caller's, so no real key."""
    path = os.pathsep.join(map(str, filter(None, [first_on_path, os.environ["PATH"]])))
    basics = {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8"}
    servers = {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1"}
    return basics | servers | {"ANTHROPIC_API_KEY": "fake", "OPENAI_API_KEY": "fake"} | NO_TELEMETRY


def timed(command, folder, env, with_children=False):
    """Runs `command` in `folder`, where its output goes to console.txt."""
    with (folder / "console.txt").open("wb") as console:
        started = time.perf_counter()
        streams = {"stdin": subprocess.DEVNULL, "stdout": console, "stderr": console}
        child = psutil.Popen(list(map(str, command)), cwd=folder, env=env, **streams)
    peak = 0
    # ru_maxrss would start from this process's own peak, so the memory is sampled.
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        with suppress(psutil.Error):
            processes = [child, *(child.children(recursive=True) if with_children else ())]
            peak = max(peak, sum(process.memory_info().rss for process in processes))
        time.sleep(0.05 if with_children else 0.005)
    _, status, usage = ended
    wall_s = time.perf_counter() - started
    return Timing(wall_s, usage.ru_utime + usage.ru_stime, peak / 2**20, os.waitstatus_to_exitcode(status))


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def write_json(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def questions(count):
    """Each with the answer that the fake API will give."""
    return [(f"Say this word back. ANSWER:w{n}", f"w{n}") for n in range(count)]
