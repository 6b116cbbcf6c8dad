"""How long `run --watch` takes from a save to its result, in a terminal, when the fake API answers at once.

python -m benchmarks.speed.watching [--cases 300] [--saves 5]

CPU time is that of evalrunner and its workers over the same span. Between saves it waits until they are idle.
"""

import argparse
import os
import pty
import select
import signal
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.speed.measuring import (
    EVALRUNNER,
    MODEL,
    environment,
    fake_api,
    questions,
    server_counts,
    write_json,
    write_lines,
)

CODE = """import anthropic

client = anthropic.{client}()


{is_async}def answer(text):
    messages = [{{"role": "user", "content": text + ("{edit}" if text.endswith("0") else "")}}]
    reply = {wait}client.messages.create(model="{model}", max_tokens=1024, messages=messages)
    return reply.content[0].text
"""
PYTHON = {"type": "python", "function": "app.py:answer"}
APPS = {
    "claude": {"type": "claude", "prompt": "{{ input }}{{ note }}"},
    "python, async": PYTHON,
    "python, sync": PYTHON,
    "python, async, with watch": PYTHON | {"watch": ["app.py"]},
}


def write_project(folder, name, cases, edit="", grader="contains"):
    """`edit` changes a tenth of the requests. Only files that differ are written."""
    notes = name == "claude"
    rows = [
        {"id": word, "input": text, "expected": word} | ({"note": f" {edit}" * text.endswith("0")} if notes else {})
        for text, word in questions(cases)
    ]
    config = {"name": "speed", "cases": [{"file": "cases.jsonl"}], "app": APPS[name], "graders": [{"type": grader}]}
    style = ("AsyncAnthropic", "async ", "await ") if "async" in name else ("Anthropic", "", "")
    with tempfile.TemporaryDirectory() as scratch:
        write_lines(Path(scratch, "cases.jsonl"), rows)
        write_json(Path(scratch, "eval.yaml"), config | ({"models": [MODEL]} if notes else {}))
        code = CODE.format(client=style[0], is_async=style[1], wait=style[2], edit=f" {edit}", model=MODEL)
        Path(scratch, "app.py").write_text("" if notes else code, encoding="utf-8")
        for file in Path(scratch).iterdir():
            if not (folder / file.name).exists() or (folder / file.name).read_bytes() != file.read_bytes():
                (folder / file.name).write_bytes(file.read_bytes())


def cpu_s(process):
    total = 0.0
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            total += sum(each.cpu_times()[:4])
    return total


def read_until(terminal, text):
    seen = b""
    while text not in seen:
        if not select.select([terminal], [], [], 120)[0]:
            raise SystemExit(f"it did not print {text}:\n{seen.decode()}")
        seen += os.read(terminal, 65536)


def wait_until_idle(process):
    before = -1.0
    while (now := cpu_s(process)) - before > 0.015:
        before = now
        time.sleep(0.5)


def measure(name, cases, saves):
    with tempfile.TemporaryDirectory() as scratch, fake_api() as url:
        folder = Path(scratch, "project")
        folder.mkdir()
        write_project(folder, name, cases)
        terminal, theirs = pty.openpty()
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        command = [EVALRUNNER, "run", "eval.yaml", "--watch"]
        process = psutil.Popen(command, cwd=folder, env=environment(url, scratch), **streams)
        timings = {"a tenth of the requests": [], "a grader": [], "an undo": []}
        try:
            read_until(terminal, b"report: ")
            for n in range(saves):
                edits = ({"edit": f"v{n}"}, {"edit": f"v{n}", "grader": "exact"}, {})
                for rows, edit in zip(timings.values(), edits, strict=True):
                    wait_until_idle(process)
                    requests, cpu = server_counts(url)["requests"], cpu_s(process)
                    write_project(folder, name, cases, **edit)
                    started = time.perf_counter()
                    read_until(terminal, b"report: ")
                    wall_s = time.perf_counter() - started
                    rows.append((wall_s, cpu_s(process) - cpu, server_counts(url)["requests"] - requests))
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()
    for edit, rows in timings.items():
        wall_s, cpu, requests = map(statistics.median, zip(*rows, strict=True))
        print(f"| {name} | {edit} | {wall_s:.2f} s | {cpu:.2f} s | {requests:g} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--saves", type=int, default=5)
    parser.add_argument("--apps", nargs="+", choices=APPS, default=list(APPS))
    options = parser.parse_args()
    print("| App | Edit | Save to result | CPU | Requests |\n| --- | --- | --- | --- | --- |")
    for name in options.apps:
        measure(name, options.cases, options.saves)


if __name__ == "__main__":
    main()
