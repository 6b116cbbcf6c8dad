"""The guides to climbs and to good evals print what they show."""

import re
import shutil
from pathlib import Path

import pytest

from tests.docs.following import follow
from tests.docs.pages import ROOT
from tests.fake_api import last_user_text, system_text

PATCHES = [
    "lost_or_stolen_card: missing, or somebody stole it.\n"
    "cancel_transfer: reverse or stop a transaction to the wrong account.\n"
    "edit_personal_details: moved, or wants to update an address or name.\n"
    "request_refund: return an item that was bought.\n",
    "Think carefully.\n",
]


def stems(text):
    return {word[:5] for word in re.findall("[a-z]{3,}", text.lower())}


def routed(prompt, message):
    """To the queue whose name and description share the most words with the message."""
    queues = {name: name for name in re.findall(r"\w+_\w+", prompt)}
    queues |= {line.partition(":")[0]: line for line in re.findall(r"(?m)^\w+:.*", prompt)}
    return max(queues, key=lambda name: len(stems(queues[name]) & stems(message)))


@pytest.mark.needs("bash")
def test_a_prompt_in_a_python_file_is_climbed_to_a_merge(api):
    shutil.copytree(ROOT / "evals/inbox-routing", "evals/inbox-routing")
    patches = iter(PATCHES)

    def reply(body):
        text = last_user_text(body)
        if "<failing_cases>" not in text:
            return routed(system_text(body), text)
        if "Write one patch" not in system_text(body):
            return {"cases": []}
        edit = {"path": re.search(r'<target path="(.+?)"', text)[1], "old": "[end of file]", "new": next(patches)}
        return {"root_cause": "The prompt does not explain the queues.", "change": "", "edits": [edit]}

    api.reply = reply

    follow(ROOT / "docs/guides/climb.md")

    assert f'{PATCHES[0]}"""' in Path("my-app/routing.py").read_text(encoding="utf-8")
    assert list(Path("my-app/climbs.ledger").iterdir())


@pytest.mark.needs("bash")
def test_check_finds_the_faults_that_the_good_evals_guide_shows():
    follow(ROOT / "docs/guides/good-evals.md")
