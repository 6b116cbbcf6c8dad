"""The guides to a prompt, a judge and the skill print what they show."""

from pathlib import Path

import pytest

from tests.docs.following import follow
from tests.docs.pages import ROOT
from tests.fake_api import last_user_text, system_text

pytestmark = pytest.mark.needs("bash")

KEYWORDS = {
    "billing": ("charged", "invoice", "coupon", "pay for"),
    "shipping": ("parcel", "deliver to", "tracking", "ship to"),
    "returns": ("return", "broken", "wrong", "sent it back"),
}
MISTAKES = {
    "claude-haiku-5-5": {"broken": "shipping", "wrong": "shipping", "sent it back": "billing"},
    "claude-sonnet-5-6": {"sent it back": "billing"},
}


def route(body):
    """Makes mistakes unless the prompt defines the queues."""
    queues = {word: queue for queue, words in KEYWORDS.items() for word in words}
    if "returns:" not in system_text(body):
        queues |= MISTAKES[body["model"]]
    return next(queue for word, queue in queues.items() if word in last_user_text(body))


def judge(body):
    """Can check the third claim only if it is shown the policy."""
    shown = last_user_text(body)
    claims = [("It is friendly.", True), ("It names a next step.", True)]
    if "We will" not in shown:
        claims[1] = ("It only says sorry.", False)
    if "policy rules out" in system_text(body):
        assert "Sale items cannot be returned" in system_text(body) + shown
        claims.append(("It promises a refund.", False) if "We will refund" in shown else ("No refund.", True))
    return {f"claim_{n}": {"evidence": evidence, "holds": holds} for n, (evidence, holds) in enumerate(claims, 1)}


def test_the_prompt_guide_pays_once_for_each_model_and_wording(api):
    api.reply = route

    follow(ROOT / "docs/guides/prompt.md")

    assert len(api.requests) == 3 * 12


def test_the_judge_guide_goes_from_a_lenient_judge_to_one_that_agrees(api):
    api.reply = judge

    follow(ROOT / "docs/guides/judge.md")

    assert Path("reports/second/calibration.html").exists()


def test_the_skill_guide_writes_both_folders():
    follow(ROOT / "docs/guides/skill.md")

    assert Path(".agents/skills/evalrunner/SKILL.md").exists()
