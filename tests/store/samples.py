"""The sample run and climb, made by today's code against the fake API.

format-1/ holds them as the first release wrote them, and must never be made again. For a new format, copy its
project/, less the ledger, to a new folder and run `python -m tests.store.samples FOLDER`.
"""

import re
import sys
from contextlib import chdir
from pathlib import Path

from click.testing import CliRunner

from evalrunner.cli import cli
from tests.fake_api import FakeApi, http_error, last_user_text, system_text, tool_call

FORMAT_1 = Path(__file__).with_name("format-1")
DERIVED = (".lock", "index.html", "junit.xml", "results.csv", "summary.md")
RULES = ["boats clocks", "Be polite.", "Be brief.", "Be calm.", "Be exact."]


def reply(body):
    """Plays the apps, the judges and the proposer. Each answer depends on the request alone."""
    asked = last_user_text(body)
    if schema := body.get("output_config", {}).get("format", {}).get("schema"):
        return _structured(schema["required"][0], asked)
    if "Known topics" in system_text(body):
        return topic if (topic := asked.split()[0]) in system_text(body) else "unsure"
    if "Cancel" in asked:
        return http_error(500)
    return "shipped" if asked == "shipped" else tool_call("find_order", number=1)


def _structured(field, asked):
    if field == "claim_1":
        return {"claim_1": {"evidence": "It says shipped.", "holds": True}}
    if field == "evidence":
        return {"evidence": "They say the same.", "choice": "tie"}
    if field == "cases":
        ids = dict.fromkeys(re.findall(r"drums q(\d+)a", asked))
        return {"cases": [{"case_id": f"c{n}", "cause": "real_failure", "note": "No such topic."} for n in ids]}
    rule = next(rule for rule in RULES if rule not in asked)
    edit = {"path": "prompt.md", "old": "apples", "new": f"apples {rule}"}
    if rule in RULES[2:]:  # it is no target, so the round is rejected
        edit = {"path": "notes.md", "old": "", "new": rule}
    return {"root_cause": "The prompt lacks something.", "change": f"Added: {rule}", "edits": [edit]}


def make(folder):
    """Writes run/ and climb/ beside `folder`'s project/, which stays as it is."""
    with FakeApi(reply) as api, chdir(folder):
        prompt = Path("project/prompt.md").read_bytes()
        for command, file, out, code in ("run", "eval.yaml", "run", 3), ("hillclimb", "hillclimb.yaml", "climb", 0):
            words = [command, str(Path("project", file).absolute()), "--out", out]
            result = CliRunner().invoke(cli, words, env=api.environment, catch_exceptions=False)
            assert result.exit_code == code, result.output
        Path("project/prompt.md").write_bytes(prompt)


if __name__ == "__main__":
    make(folder := Path(sys.argv[1]))
    for name in DERIVED:
        for path in folder.rglob(name):
            path.unlink()
