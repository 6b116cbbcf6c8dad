"""Runs the commands of the guides that speak of the reader's own files, in a project that has those files."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.docs.following import commit_everything
from tests.docs.pages import PAGES, ROOT, blocks, name_of
from tests.docs.test_commands import commands_in
from tests.failures.test_triage import by_answer
from tests.fake_api import fitting_reply
from tests.reading import lines

# Other tests run these: on the examples, in a browser, on a cluster and until Ctrl-C.
ELSEWHERE = re.compile(r"evals/(?!support(/|$))|^harness|--import|--ray|--watch")
QUESTIONS = {"double-charge": "billing", "lost-card": "cards", "late-parcel": "shipping"}
LONG_TICKETS = [f"{topic} problem number {n} with item {n * 7919}" for topic in ("billing", "cards") for n in range(9)]


def commands_of(page):
    found = [line for block in blocks(page, "sh") for line in commands_in(block.content)]
    return [shlex.split(line, comments=True) for line in found if not ELSEWHERE.search(line)]


@pytest.fixture
def project(write, write_eval, evalrunner, api):
    api.reply = fitting_reply
    cases = [
        {"id": name, "input": name, "expected": queue, "tags": [queue], "vars": {"human_verdict": "fail"}}
        for name, queue in QUESTIONS.items()
    ]
    write_eval(cases, subsets={"smoke": {"sample": 2}})
    write_eval(cases, "both.yaml", variants={"current": {"system": "Be kind"}, "terse": {"system": "Be brief"}})
    write("labels.csv", "case_id,label\ndouble-charge,pass\nlost-card,fail\n")
    shutil.copy(ROOT / "tests/data/traces/genai.jsonl", "traces.jsonl")
    write("app.py", "def route(input): return input.split()[0]")
    write("tickets.csv", "text,category\n" + "".join(f"{text},{text.split()[0]}\n" for text in LONG_TICKETS))
    test = {"vars": {"topic": "cards"}, "assert": [{"type": "equals", "value": "ok"}]}
    provider = "anthropic:messages:claude-haiku-5-5"
    write("promptfooconfig.yaml", {"prompts": ["On {{topic}}"], "providers": [provider], "tests": [test]})

    def prepare(words):
        """Makes what the command takes for granted."""
        if words[0] == "build":
            shutil.rmtree("my-eval", ignore_errors=True)
        elif words[0] != "init" and "my-eval" in " ".join(words) and not Path("my-eval/app.py").exists():
            shutil.rmtree("my-eval", ignore_errors=True)
            evalrunner("init", "my-eval")
        for folder in {word.partition(":")[0] for word in words if word.startswith("reports/")}:
            if not Path(folder).exists() and f"--out {folder}" not in " ".join(words):
                sources = {"reports/both": "both.yaml", "reports/my-eval/RUN": "my-eval/eval.yaml"}
                evalrunner("run", sources.get(folder, "eval.yaml"), "--out", folder)
        if "--against" in words:
            commit_everything()
        if words[:2] == ["run", "evals"]:
            write_eval(cases, "evals/support/eval.yaml")
        if words[0] == "calibrate" and len(words) == 2:
            write("given.jsonl", [row | {"label": "pass"} for row in lines(f"{words[1]}/results.jsonl")])
            evalrunner("review", words[1], "--import", "given.jsonl")
        api.reply = by_answer if words[0] == "triage" else fitting_reply

    return prepare


@pytest.mark.parametrize("page", [p for p in PAGES if p.is_relative_to(ROOT / "docs") and commands_of(p)], ids=name_of)
def test_a_guides_commands_run_in_order(page, project, evalrunner):
    for words in commands_of(page):
        project(words)
        result = evalrunner(*words)
        assert result.exit_code == 0, f"{shlex.join(words)}\n{result.stderr}"
