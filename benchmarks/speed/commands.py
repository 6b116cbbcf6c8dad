"""Each app type, case format and command, and the Python API, at the usual size and at ten times that size.

    python -m benchmarks.speed.commands [--sizes 500 5000] [--only WORD ...]

A cell has the seconds, and then the CPU seconds of all processes. The last column is the time that one more case adds.
"""

import argparse
import csv
import random
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import openpyxl
import yaml

from benchmarks.scorecard import events
from benchmarks.speed.measuring import EVALRUNNER, MODEL, ROOT, environment, fake_api, timed, write_json, write_lines

RUN = ("run", "eval.yaml", "--out", "out")
APP = """
from pathlib import Path

def answer(input): return input
def grade(output): return True
def with_prompt(input): return Path("prompt.txt").read_text()
"""


def make_cases(count):
    """Distinct texts of ordinary words: two real messages each."""
    with (ROOT / "tests/data/banking77/test.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    pairs = (random.Random(n).sample(rows, 2) for n in range(count))
    return [
        {
            "id": f"c{n}",
            "input": f"{a['text']} {b['text']}",
            "expected": a["category"],
            "output": (a, b)[n % 2]["category"],
        }
        for n, (a, b) in enumerate(pairs)
    ]


def write_cases(path, cases):
    if path.suffix == ".jsonl":
        write_lines(path, cases)
    elif path.suffix == ".json":
        write_json(path, cases)
    elif path.suffix == ".yaml":
        path.write_text(yaml.dump(cases, Dumper=yaml.CSafeDumper), encoding="utf-8")
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [cases[0].keys(), *map(dict.values, cases)]:
            book.active.append(list(row))
        book.save(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, cases[0], delimiter="\t" if path.suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(cases)


def job(*commands, app=None, suffix="jsonl", prepare=None, **settings):
    """Only the last of `commands` is timed. `prepare` gets the folder and the cases, and writes any other files."""
    return partial(_time, commands, app or {"type": "recorded"}, suffix, prepare, settings)


def _time(commands, app, suffix, prepare, settings, cases, url):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_cases(folder / f"cases.{suffix}", cases)
        (folder / "app.py").write_text(APP, "utf-8")
        config = {"name": "speed", "cases": [{"file": f"cases.{suffix}"}], "app": app, "graders": [{"type": "label"}]}
        write_json(folder / "eval.yaml", config | settings)
        if prepare:
            prepare(folder, cases)
        for command in commands:
            words = command if command[0] in ("git", "rm", sys.executable) else (EVALRUNNER, *command)
            timing = timed(words, folder, environment(url, folder) | {"SERVICE": url})
            if timing.exit_code:
                sys.exit((folder / "console.txt").read_text(encoding="utf-8"))
        return timing


def python(call):
    return sys.executable, "-c", f"import evalrunner; evalrunner.{call}"


def write_labels(folder, cases):
    write_lines(folder / "labels.jsonl", [{"case_id": case["id"], "label": len(case["input"]) % 2} for case in cases])


def write_promptfoo_config(folder, cases):
    tests = [
        {"vars": {"q": case["input"]}, "assert": [{"type": "equals", "value": case["expected"]}]} for case in cases
    ]
    config = {"prompts": ["{{q}}"], "providers": [f"anthropic:messages:{MODEL}"], "tests": tests}
    (folder / "promptfooconfig.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper), encoding="utf-8")


def write_events(folder, cases):
    write_lines(folder / "events.jsonl", islice(events(random.Random(0)), 10 * len(cases)))


def write_second_eval(folder, cases):
    write_cases(folder / "few.jsonl", cases[:1])
    write_json(folder / "other.yaml", {"extends": "eval.yaml", "name": "other", "cases": [{"file": "few.jsonl"}]})


def write_climb(folder, cases):
    """Its one patch makes the app give one of the labels, which is right more often than before."""
    (folder / "prompt.txt").write_text("none", "utf-8")
    (folder / "label.txt").write_text(cases[0]["expected"], "utf-8")
    proposer = {"type": "command", "run": ["cp", str(folder / "label.txt"), "prompt.txt"], "sandbox": "none"}
    climb = {"eval": "eval.yaml", "targets": [{"file": "prompt.txt"}], "proposer": proposer}
    write_json(folder / "hillclimb.yaml", climb | {"rounds": 1, "max_trials": 10 * len(cases)})


def model_app(kind):
    return {"app": {"type": kind}, "models": [MODEL], "limits": {"concurrency": 64}}


PROGRAM = {"type": "python", "function": "app.py:answer", "watch": []}
ASK = {"model": MODEL, "messages": [{"role": "user", "content": "{{ input }}"}]}
COMMIT = (
    ("git", "init", "-q"),
    ("git", "add", "."),
    ("git", "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "First"),
)
AGAIN = ("regrade", "out", "--out", "again")
JOBS = {
    "run, `claude` app": job(RUN, **model_app("claude")),
    "run, `openai` app": job(RUN, **model_app("openai")),
    "run, `python` app": job(RUN, app=PROGRAM),
    "run, `command` app (`cat`)": job(RUN, app={"type": "command", "run": ["cat"], "watch": []}),
    "run, `http` app": job(
        RUN, app={"type": "http", "url": "${SERVICE}/v1/messages", "body": ASK, "output": "$.content[0].text"}
    ),
    "run, `python` grader": job(RUN, graders=[{"type": "python", "function": "app.py:grade"}]),
    **{
        f"run, recorded from {suffix}": job(RUN, suffix=suffix)
        for suffix in ("csv", "tsv", "xlsx", "json", "jsonl", "yaml")
    },
    "run --reuse": job(RUN, ("run", "eval.yaml", "--reuse", "out"), app=PROGRAM),
    "run --against": job(*COMMIT, (*RUN, "--against", "HEAD"), app=PROGRAM),
    "run, a suite": job(("run", "eval.yaml", "other.yaml"), prepare=write_second_eval),
    "resume, nothing left": job(RUN, RUN, app=PROGRAM),
    "init": job(("init", "new")),
    "build, from production logs": job(
        (
            *("build", "new", "--yes", "--about", "Routes messages", "--app", "python", "--call", "app.py:answer"),
            *("--production", "cases.jsonl", "--retention", "30", "--grader", "label", "--until", "grader"),
        )
    ),
    "import": job(("import", "promptfooconfig.yaml", "--out", "new"), prepare=write_promptfoo_config),
    "check": job(("check", "eval.yaml")),
    "show": job(RUN, ("show", "out", "--failing")),
    "report, up to date": job(RUN, ("report", "out")),
    "report, written again": job(RUN, ("rm", "out/index.html"), ("report", "out")),
    "regrade": job(RUN, AGAIN),
    "compare": job(RUN, AGAIN, ("compare", "out", "again")),
    "triage --dry-run": job(RUN, ("triage", "out", "--dry-run")),
    "review, an eval": job(("review", "eval.yaml")),
    "review, a run": job(RUN, ("review", "out")),
    "calibrate": job(RUN, ("calibrate", "out", "--labels", "labels.jsonl"), prepare=write_labels),
    "cases promote": job(RUN, ("cases", "promote", "out", "--to", "other.yaml"), prepare=write_second_eval),
    "cases retire": job(("cases", "retire", "eval.yaml", "c1", "--reason", "outdated")),
    "hillclimb, one round": job(
        ("hillclimb", "hillclimb.yaml"), app={"type": "python", "function": "app.py:with_prompt"}, prepare=write_climb
    ),
    "harness, ten events a case": job(("harness", "events.jsonl"), prepare=write_events),
    "API: run": job(python("run('eval.yaml')"), app=PROGRAM),
    "API: check": job(python("check('eval.yaml')")),
    "API: compare": job(RUN, AGAIN, python("compare('out', 'again')")),
    "API: rows": job(RUN, python("rows('out')")),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", type=int, default=[500, 5000])
    parser.add_argument("--only", nargs="+", default=[""], help="words in the names of the jobs to time")
    options = parser.parse_args()
    sets = [make_cases(size) for size in options.sizes]
    print(f"| Seconds for | {' | '.join(f'{size:,} cases' for size in options.sizes)} | ms a case |")
    print("| --- " * (len(sets) + 2) + "|")
    with fake_api() as url:
        for name, time_job in JOBS.items():
            if any(word in name for word in options.only):
                timings = [time_job(cases, url) for cases in sets]
                each = 1000 * (timings[-1].wall_s - timings[0].wall_s) / (options.sizes[-1] - options.sizes[0])
                cells = " | ".join(f"{timing.wall_s:.2f} ({timing.cpu_s:.2f})" for timing in timings)
                print(f"| {name} | {cells} | {each:.2f} |", flush=True)


if __name__ == "__main__":
    main()
