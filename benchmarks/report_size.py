"""What writing and opening a report costs, from one trial to very many or very large ones.

    python benchmarks/report_size.py

The runs are made up, from a seed, and written by the product's own store. Each report is written in a fresh process,
so imports count. Processor time is measured, which other work on the machine disturbs less than the clock.
The bars: 10,000 cases by 4 variants open and filter in about a second, larger runs open, and none makes many files.
It needs Linux, Chromium on PATH, and about 1.2 GB of temporary disk.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from evalrunner.records import Case, Grade, Transcript, Trial, Usage, Variant
from evalrunner.store import Journal, Manifest, open_run, write_json

SENTENCE = "my card was charged twice and the refund has not arrived so please check the transfer fee again"
WORDS = SENTENCE.split()
SYSTEM = " ".join(WORDS * 100)


@dataclass(frozen=True)
class Size:
    name: str
    cases: int
    variants: int
    answer_words: int
    most_browser_seconds: float  # to open, to search, or to show a case


SIZES = (
    Size("one trial", 1, 1, 12, 1.5),
    Size("10,000 cases by 4 variants", 10_000, 4, 12, 1.5),
    Size("100,000 trials", 100_000, 1, 12, 5),
    Size("5,000 transcripts of 100 kB", 5_000, 1, 9_000, 5),
)
SHOWS = "words => ['status', 'view'].some((id) => RegExp(words).test(document.getElementById(id).textContent))"
MOST_FILES = 100


def make_run(folder: Path, size: Size) -> None:
    rng = random.Random(0)
    variants = [Variant(f"v{n}") for n in range(size.variants)]
    folder.mkdir()
    about = {"name": "size", "created_at": "2027-01-01T00:00:00+00:00", "eval_file": "eval.yaml", "eval_version": "0"}
    config = {"app": {"type": "python"}, "graders": [{"type": "python", "name": "check"}]}
    write_json(
        folder / "run.json", Manifest(**about, config=config, variants=variants, repeats=1, total_cases=size.cases)
    )
    cases, transcripts, results = (Journal(folder / f"{name}.jsonl") for name in ("cases", "transcripts", "results"))
    answers = [" ".join(rng.choices(WORDS, k=size.answer_words)) for _ in range(50)]
    for n in range(size.cases):
        case = Case(f"case-{n}", " ".join(rng.choices(WORDS, k=15)), rng.choice(WORDS), [f"tag-{n % 10}"])
        cases.append(case)
        for variant in variants:
            answer, passed = rng.choice(answers), rng.random() < 0.8
            turns = {"system": SYSTEM[:1000], "user": case.input, "assistant": answer}
            messages = [{"role": role, "content": content} for role, content in turns.items()]
            row = {"variant": variant.id, "case_id": case.id, "repeat": 0, "stop_reason": "end_turn"}
            row |= {"usage": Usage(300, 20), "cost_usd": rng.random() / 100, "latency_s": rng.random()}
            transcripts.append(Transcript(answer, messages, **row))
            grades = [Grade(float(passed), "matches" if passed else "differs", passed, "check")]
            results.append(Trial(status="graded", score=float(passed), passed=passed, grades=grades, **row))
    for journal in (cases, transcripts, results):
        journal.close()


def write_report(folder: Path) -> None:
    """Runs in its own process, and prints seconds and megabytes."""
    from evalrunner.analysis.summary import summarise

    run = open_run(folder)
    summary = summarise(run)
    start, peak = time.process_time(), peak_megabytes()
    from evalrunner.report.run import write_run_report

    write_run_report(run, summary)
    print(json.dumps([time.process_time() - start, peak_megabytes() - peak]))


def peak_megabytes() -> float:
    """Not getrusage, whose peak is inherited from the parent."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))[1]) / 1000


def use_page(browser, folder: Path, size: Size) -> list[float]:
    """Processor seconds of the page's main thread: to open, to search, and to show the last case."""
    page = browser.new_page(bypass_csp=True)  # or the page would refuse to run SHOWS
    steps = [
        (lambda: page.goto((folder / "index.html").as_uri()), "^Cases 1 to"),
        (lambda: page.fill("#q", f"case-{size.cases - 1}"), "^Cases 1 to 1 of 1\\b"),
        (lambda: (page.fill("#q", ""), page.select_option("#sort", "best"), page.click("#rows a")), "Answer"),
    ]
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    times, start = [], 0.0
    for act, shown in steps:
        act()
        page.wait_for_function(SHOWS, arg=shown, polling=100)
        times.append(busy() - start)
        start += times[-1]
    page.close()
    return times


def main() -> int:
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.browser import chromium

    missed = []
    print("| Run | Write | A trial | Added memory | Page | Chunk files | Open | Search | Last case |")
    print("| --- " * 9 + "|")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as temporary, chromium() as browser:
            folder = Path(temporary, "run")
            make_run(folder, size)
            command = [sys.executable, __file__, str(folder)]
            if size.cases == 1:
                subprocess.check_output(command)  # the first report on a machine also compiles the templates
            seconds, megabytes = json.loads(subprocess.check_output(command))
            files = len(list(folder.glob("report-data/*")))
            times = use_page(browser, folder, size)
            cells = [size.name, f"{seconds:.2f} s", f"{seconds / size.cases / size.variants * 1e6:,.0f} µs"]
            cells += [f"{megabytes:.0f} MB", f"{(folder / 'index.html').stat().st_size / 1e6:.2f} MB", str(files)]
            print("|", " | ".join([*cells, *(f"{each:.2f} s" for each in times)]), "|", flush=True)
        bars = {
            "files": files <= MOST_FILES,
            "time in the browser": max(times) <= size.most_browser_seconds,
        }
        missed += [f"{size.name}: {bar}" for bar, met in bars.items() if not met]
    for miss in missed:
        print("missed:", miss)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(write_report(Path(sys.argv[1])) if sys.argv[1:] else main())
