"""Each app type, case format and command through the command line, at three sizes.

    python -m benchmarks.speed.commands [--sizes 100 1000 10000] [--only WORD ...]

The last column is the time that a case adds at the largest size, which would grow with anything quadratic.
"""

import argparse
import csv
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import openpyxl
import yaml

from benchmarks.speed.measuring import EVALRUNNER, MODEL, ROOT, environment, fake_api, timed, write_json, write_lines

RUN = ("run", "eval.yaml", "--out", "out")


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


def job(*commands, app=None, suffix="jsonl", **settings):
    """Only the last of `commands` is timed."""
    return partial(_time, commands, app or {"type": "recorded"}, suffix, settings)


def _time(commands, app, suffix, settings, cases, url):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_cases(folder / f"cases.{suffix}", cases)
        (folder / "app.py").write_text("def answer(input): return input\ndef grade(output): return True", "utf-8")
        config = {"name": "speed", "cases": [{"file": f"cases.{suffix}"}], "app": app, "graders": [{"type": "label"}]}
        write_json(folder / "eval.yaml", config | settings)
        for command in commands:
            timing = timed([EVALRUNNER, *command], folder, environment(url, folder) | {"SERVICE": url})
            if timing.exit_code:
                sys.exit((folder / "console.txt").read_text(encoding="utf-8"))
        return timing.wall_s


def model_app(kind):
    return {"app": {"type": kind}, "models": [MODEL], "limits": {"concurrency": 64}}


PROGRAM = {"type": "python", "function": "app.py:answer", "watch": []}
ASK = {"model": MODEL, "messages": [{"role": "user", "content": "{{ input }}"}]}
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
    "check, with the near-duplicate search": job(("check", "eval.yaml")),
    "resume, nothing left": job(RUN, RUN, app=PROGRAM),
    "run --reuse": job(RUN, ("run", "eval.yaml", "--reuse", "out"), app=PROGRAM),
    "regrade": job(RUN, ("regrade", "out")),
    "compare": job(RUN, ("regrade", "out", "--out", "again"), ("compare", "out", "again")),
    "report": job(RUN, ("report", "out")),
    "review": job(("review", "eval.yaml")),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 1000, 10_000])
    parser.add_argument("--only", nargs="+", default=[""], help="words in the names of the jobs to time")
    options = parser.parse_args()
    sets = [make_cases(size) for size in options.sizes]
    print(f"| Seconds for | {' | '.join(f'{size:,} cases' for size in options.sizes)} | ms a case |")
    print("| --- " * (len(sets) + 2) + "|")
    with fake_api() as url:
        for name, time_job in JOBS.items():
            if any(word in name for word in options.only):
                walls = [time_job(cases, url) for cases in sets]
                each = 1000 * (walls[-1] - walls[0]) / (options.sizes[-1] - options.sizes[0])
                print(f"| {name} | {' | '.join(f'{wall:.2f}' for wall in walls)} | {each:.2f} |", flush=True)


if __name__ == "__main__":
    main()
