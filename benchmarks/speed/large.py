"""CPU time and peak memory on large inputs: many cases, long answers and a large case file.

    python -m benchmarks.speed.large [--program PATH] [--only WORD ...] [--keep DIR]

`--program` names another `evalrunner`, such as an earlier release. No model is called.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.commands import RUN, make_cases
from benchmarks.speed.measuring import EVALRUNNER, environment, timed, write_json

MB = 2**20
CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абцдефгхийклмнопярстувшжыз")
KINDS = {
    "prose": lambda cases: "\n".join(case["input"] for case in cases),
    "JSON": lambda cases: json.dumps({"answer": "card", "sources": cases}),
    "non-Latin": lambda cases: "\n".join(case["input"] for case in cases).lower().translate(CYRILLIC) + " 你好 🙂",
}
APP = """
from pathlib import Path

def short(input): return input[:40]
def long(input): return Path(f"{input}.txt").read_text(encoding="utf-8")
"""


def text_of(kind, size, pool, seed):
    """About `size` bytes. Each seed gives another text."""
    cases_in_it = size * 100 // len(KINDS[kind](pool[:100]).encode())
    return KINDS[kind](random.Random(seed).choices(pool, k=cases_in_it))


class Project:
    def __init__(self, program, folder, cases, function, **grader):
        self.program, self.folder = program, folder
        folder.mkdir(parents=True)
        with (folder / "cases.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(case, ensure_ascii=False) + "\n" for case in cases)
        (folder / "app.py").write_text(APP, encoding="utf-8")
        app = {"type": "python", "function": f"app.py:{function}", "watch": []} if function else {"type": "recorded"}
        config = {
            "name": "large",
            "cases": [{"file": "cases.jsonl"}],
            "app": app,
            "graders": [{"type": "contains"} | grader],
        }
        write_json(folder / "eval.yaml", config)

    def time(self, *command):
        timing = timed([self.program, *command], self.folder, environment("", self.folder))
        if timing.exit_code:
            sys.exit((self.folder / "console.txt").read_text(encoding="utf-8"))
        return timing


def show(name, timing, note=""):
    print(f"| {name} | {timing.cpu_s:.2f} | {timing.memory_mb:.0f} | {note} |", flush=True)


def finished_run(program, folder):
    project = Project(program, folder, make_cases(10_000), "short", type="label")
    show("run, 10,000 cases", run := project.time(*RUN))
    timings = {"resume, nothing left": project.time(*RUN), "report, up to date": project.time("report", "out")}
    (folder / "out/index.html").unlink()
    timings["report, written again"] = project.time("report", "out")
    for name, timing in timings.items():
        show(name, timing, f"{timing.cpu_s / run.cpu_s:.0%} of the run")


def long_answers(program, folder, answers=20):
    pool, cases = make_cases(5000), [{"input": f"a{n}", "expected": "card"} for n in range(answers)]
    start_up = Project(program, folder / "short", cases, "short").time(*RUN).cpu_s
    for kind in KINDS:
        project = Project(program, folder / kind, cases, "long", **{"extract": "$.answer"} if kind == "JSON" else {})
        for n in range(answers):
            (project.folder / f"a{n}.txt").write_text(text_of(kind, MB, pool, n), encoding="utf-8")
        timing = project.time(*RUN)
        show(f"run, {answers} answers of 1 MB, {kind}", timing, f"{(timing.cpu_s - start_up) / answers:.3f} s each")


def large_file(program, folder, count=2000):
    pool = make_cases(5000)
    for kind in KINDS:
        cases = ({"input": text_of(kind, 100 * MB // count, pool, n), "expected": "card"} for n in range(count))
        project = Project(program, folder / kind, cases, "short")
        size, timing = (project.folder / "cases.jsonl").stat().st_size / MB, project.time(*RUN)
        show(f"run, a case file of {size:.0f} MB, {kind}", timing, f"{timing.memory_mb / size:.1f}× the file")


def comparison(program, folder):
    project = Project(program, folder, make_cases(100_000), None, type="label")
    show("run, 100,000 recorded cases", project.time(*RUN))
    project.time("run", "eval.yaml", "--out", "again")
    show("compare, 100,000 cases", project.time("compare", "out", "again"))


def main():
    jobs = {job.__name__: job for job in (finished_run, long_answers, large_file, comparison)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--program", type=Path, default=Path(EVALRUNNER))
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--keep", type=Path, help="a new folder for the evals and their runs")
    options = parser.parse_args()
    print("| Work | CPU seconds | Peak MB | |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            jobs[name](options.program.absolute(), (options.keep or Path(scratch)).absolute() / name)


if __name__ == "__main__":
    main()
