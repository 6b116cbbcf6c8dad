"""The suites that both tools run, the fake model that answers them, and their verdicts in one form.

Verdicts are {test: letters}: P or F for each choice of the test's variables, and a space between variants.
"""

import json
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

from evalrunner.promptfoo.conversion import slug
from tests.fake_api import last_user_text, stall, system_text
from tests.fake_api.answers import text_of

SUITES = sorted(path.parent for path in Path(__file__).parent.glob("suites/*/promptfooconfig.yaml"))
OBSERVED = Path(__file__).parent / "observed.json"  # written by benchmarks/promptfoo_parity.py --record


def reply(body):
    asked, system = last_user_text(body), system_text(body)
    if judged := re.search(r"(?s)<Output>(.*)</Output>.*Mentions (\w+)", asked):
        holds = judged[2] in judged[1]
        return {"pass": holds, "score": int(holds), "reason": "by the word"}
    if answer := re.search(r"(?s)<answer-\w+>(.*)</answer-", asked):
        negated, word = re.search(r"(does not meet this: )?Mentions (\w+)", system).groups()
        return {"claim_1": {"evidence": "by the word", "holds": (word in answer[1]) != bool(negated)}}
    earlier = [text_of(message["content"]) for message in body["messages"][:-1] if message["role"] != "system"]
    said = " | ".join(filter(None, [system, *earlier, unquote(asked.removeprefix("Say: "))]))
    return {"slowly": stall(0.3, said), "at length": "word " * 700}.get(said, said)


def as_verdicts(trials):
    """`trials` are (test, variant's number, passed), with each test's choices in order."""
    letters = defaultdict(lambda: defaultdict(str))
    for test, variant, passed in trials:
        letters[slug(test)][variant] += {True: "P", False: "F", None: "?"}[passed]
    return {test: " ".join(text for _, text in sorted(by_variant.items())) for test, by_variant in letters.items()}


def verdicts_of_run(folder):
    def rows(name):
        return map(json.loads, (folder / name).read_bytes().splitlines())

    variants = [variant["id"] for variant in json.loads((folder / "summary.json").read_bytes())["variants"]]
    passed = {(row["case_id"], row["variant"]): row.get("passed") for row in rows("results.jsonl")}
    return as_verdicts(
        (re.sub(r"-[1-9]$", "", case["id"]), n, passed[case["id"], variant])
        for case in rows("cases.jsonl")
        for n, variant in enumerate(variants)
    )
