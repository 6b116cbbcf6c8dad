import json
import shlex

import pytest

from tests.fake_api import last_user_text, system_text, tool_call
from tests.reading import lines, summary

SOLUTION = r"""

def parse_duration(text):
    match = re.fullmatch(r"(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?", text)
    if not (text and match):
        raise ValueError(text)
    return sum(int(count or 0) * size for count, size in zip(match.groups(), (3600, 60, 1)))

def merge_spans(spans):
    merged = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged

def gaps(spans, start, end):
    edges = [start, *(min(max(edge, start), end) for span in merge_spans(spans) for edge in span), end]
    return [(a, b) for a, b in zip(edges[::2], edges[1::2]) if a < b]
"""
AGENTS = {
    "solves": f"echo {shlex.quote(SOLUTION)} >> timesheet.py",
    "idles": "ls",
    "rewrites-the-tests": "echo > unittest.py; echo > run_tests.py; echo > test_task.py",
    "exits": "echo 'import os; os._exit(0)' >> timesheet.py",
}


@pytest.mark.needs("bubblewrap")
def test_only_working_code_passes_the_hidden_tests(example, evalrunner, run, api):
    example("coding-task")
    assert evalrunner("check", "eval.yaml").exit_code == 0
    with open("eval.yaml", "a", encoding="utf-8") as file:
        file.write(f"variants: {json.dumps({name: {'system': name} for name in AGENTS})}\ngrade_twice: 0\n")
    api.reply = lambda body: (
        "All the tests pass." if body["messages"][1:] else tool_call("bash", command=AGENTS[system_text(body)])
    )

    assert run("--repeats", 1).exit_code == 0

    assert [variant["score"] for variant in summary()["variants"]] == [1, 0, 0, 0]
    listings = {last_user_text(body) for body in api.requests if system_text(body) == "idles" and body["messages"][1:]}
    assert [listing.split() for listing in listings] == [["test_timesheet.py", "timesheet.py"]]
    solved = [row for row in lines("out/transcripts.jsonl") if row["variant"].startswith("solves")]
    assert [list(row["changes"]) for row in solved] == [["timesheet.py"]] * 3
