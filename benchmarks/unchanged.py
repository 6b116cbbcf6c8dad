"""Shows that a change alters nothing that a user or a model sees.

It runs the shipped examples with the code of a git ref, and again with the working tree's. It then compares exit codes,
terminal output, stored files, pages and the request bodies that the fake API received. Times are left out.

python -m benchmarks.unchanged REF [--keep DIR]
"""

import argparse
import difflib
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from operator import itemgetter
from pathlib import Path

from tests.fake_api import Answer, FakeApi, fitting_reply

ROOT = Path(__file__).parents[1]
# For each example, its commands in order. `report` writes a run's pages again, once its times have been fixed.
COMMANDS = {
    "inbox-routing": [
        "check eval.yaml",
        "run eval.yaml --out reports/first",
        "run eval.yaml --out reports/first --json",
        "regrade reports/first --out reports/regraded",
        "check hillclimb.yaml",
        "hillclimb hillclimb.yaml --out reports/climb",
        "run eval.yaml --out reports/first",  # refused, since the climb has changed the app
        "run eval.yaml --out reports/second",
        "compare reports/first reports/second --out reports/comparison",
        "compare reports/second reports/first --out reports/reversed --markdown",
        "check eval.yaml --since reports/first --json",
        "check claude.yaml",
        "run claude.yaml --sample 20 --out reports/claude",
        "run claude.yaml --sample 30 --reuse reports/claude --out reports/reused",
        "run local.yaml --sample 10 --out reports/local",
        *(f"report reports/{name}" for name in ("first", "regraded", "second", "claude", "reused", "local")),
        "report reports/climb",
    ],
    "guarded-harness": [
        "run eval.yaml --out reports/run",
        "run judged.yaml --out reports/judged",
        "compare reports/run:strict reports/run:lenient --out reports/comparison --json",
        "report reports/run",
        "report reports/judged",
    ],
    "support-replies": [
        "check eval.yaml",
        "run eval.yaml --out reports/run",
        "regrade reports/run --out reports/regraded",
        "report reports/run",
        "report reports/regraded",
        "review eval.yaml",
    ],
    "booking-agent": ["check eval.yaml", "run eval.yaml --repeats 1 --out reports/run", "report reports/run"],
    "coding-task": ["run eval.yaml --repeats 1 --out reports/run", "report reports/run"],  # needs bubblewrap
}
TOOL_CALLS = {"free_times": {"date": "2030-05-03"}, "bash": {"command": "echo '# seen' >> timesheet.py"}}
# The fake's own counts depend on which request reaches its prompt cache first.
USAGE = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 50, "cache_creation_input_tokens": 0}
FIXED = [
    (r'("(?:latency_s|duration_ms|duration_s|start_s|outside_s|seconds|sent_at|ended_at)": ?)\d[\d.e-]*', r"\g<1>1"),
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?", "2030-01-01T00:00:00.000"),
]
MASKED = [
    (r"\b[0-9a-f]{32}\b", "ID"),  # random: an event's or a climb's. Hashes are shorter, and are compared
    (r"""((?:eval_id|run_id|scope)(?:\\?"|&#34;): ?(?:\\?"|&#34;))\w+""", r"\1ID"),
    (r'("(?:p50|p95)": ?)\d[\d.e-]*', r"\1TIME"),
    (r"<? ?\b\d[\d.,]* ?(ms|s|min)\b", " TIME"),
    (r"(?m)^[\d,]+/[\d,]+ trials.*\n", ""),  # progress, which is printed every ten seconds
    (r"(?m)^waiting .* so far\).*\n", ""),  # said only on a slow machine
    (r"[ ]+", " "),
]


def reply(body):
    """One tool call, if the app has a tool that is listed above, and then a fixed answer."""
    tools = [tool["name"] for tool in body.get("tools", ()) if tool.get("name") in TOOL_CALLS]
    if tools and len(body["messages"]) == 1:
        call = {"type": "tool_use", "id": "toolu_1", "name": tools[0], "input": TOOL_CALLS[tools[0]]}
        return Answer([call], usage=USAGE)
    answer = fitting_reply(body)
    return Answer(answer if isinstance(answer, str) else json.dumps(answer), usage=USAGE)


def replaced(text, replacements):
    for pattern, replacement in replacements:
        text = re.sub(pattern, replacement, text)
    return text


def fix_times(folder):
    """Give stored rows fixed times and a fixed order, so that whatever is derived from them can be compared."""
    for path in folder.rglob("*.json*"):
        lines = replaced(path.read_text(encoding="utf-8"), FIXED).splitlines(keepends=True)
        if path.name in ("results.jsonl", "transcripts.jsonl"):
            rows = sorted(map(json.loads, lines), key=itemgetter("variant", "case_id", "repeat"))
            for row in rows:
                row.get("second_grades", []).sort(key=itemgetter("grader"))
            lines = [json.dumps(row, separators=(",", ":"), ensure_ascii=False) + "\n" for row in rows]
        elif path.name == "calls.jsonl":
            lines.sort()
        path.write_text("".join(lines), encoding="utf-8")


def has_real_times(path):
    """A climb writes the page and the table of its baseline's run, and `report` does not write them again."""
    return path.match("runs/baseline/*") and path.name in ("index.html", "results.csv", "junit.xml")


def observe(code, work, api):
    """All that the examples print, send and store when they run on the package in `code`, as named texts."""
    kept = {name: os.environ[name] for name in ("PATH", "LANG", "SYSTEMROOT") if name in os.environ}
    env = kept | api.environment | {"PYTHONPATH": str(code), "HOME": str(work / "home"), "COLUMNS": "200"}
    seen = {}
    for example, commands in COMMANDS.items():
        leftovers = shutil.ignore_patterns("*.ledger.json", "reports", "__pycache__")
        folder = shutil.copytree(ROOT / "evals" / example, work / example, ignore=leftovers)
        if (local := folder / "local.yaml").exists():
            text = local.read_text(encoding="utf-8")
            local.write_text(text.replace("http://127.0.0.1:8080", api.keyless_url), encoding="utf-8")
        for number, command in enumerate(commands, 1):
            argv = [sys.executable, "-P", "-m", "evalrunner", *shlex.split(command)]
            done = subprocess.run(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            name = f"{example}/{number:02}-{command.split()[0]}"
            seen[f"{name}.txt"] = f"$ {command}\nexit {done.returncode}\n{done.stdout}\nstderr:\n{done.stderr}"
            seen[f"{name}.requests"] = "\n".join(sorted(replaced(json.dumps(body), FIXED) for body in api.requests))
            api.requests.clear()
            fix_times(folder / "reports")
        for path in folder.rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts and not has_real_times(path):
                seen[path.relative_to(work).as_posix()] = path.read_text(encoding="utf-8")
    shutil.rmtree(work)  # both sides use the same folder, so that no path differs
    return {replaced(name, MASKED): replaced(text, FIXED + MASKED) for name, text in seen.items()}


def check_out(ref, folder):
    archive = subprocess.run(
        ["git", "archive", ref, "evalrunner", "schemas"], cwd=ROOT, check=True, stdout=subprocess.PIPE
    ).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def show_difference(name, before, after):
    if before is None or after is None:
        print(f"{name}: only {'after' if before is None else 'before'}")
        return
    # Pages and rows have very long lines, so they are also cut at each tag and each field.
    pieces = (re.split(r'\n|(?=<\w)|(?<=,)(?=")', text) for text in (before, after))
    lines = list(difflib.unified_diff(*pieces, lineterm="", n=0))[2:]
    print(f"{name}:", *(f"  {line[:200]}" for line in lines[:8]), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ref")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write what was compared to DIR/before and DIR/after")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, FakeApi(reply) as api:
        codes = (check_out(options.ref, Path(temporary, "ref")), ROOT)
        before, after = (observe(code, Path(temporary, "work"), api) for code in codes)
    if options.keep:
        for side, seen in {"before": before, "after": after}.items():
            for name, text in seen.items():
                (path := options.keep / side / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")
    changed = sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
    for name in changed:
        show_difference(name, before.get(name), after.get(name))
    requests = sum(len(text.splitlines()) for name, text in after.items() if name.endswith(".requests"))
    print(f"{len(changed)} of {len(after)} outputs and files differ from {options.ref}; they hold {requests} requests")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
