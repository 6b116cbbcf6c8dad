"""The README and the tutorial print what they show."""

import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from tests.docs.following import commit_everything, follow
from tests.docs.pages import ROOT, blocks
from tests.reading import summary


@pytest.fixture(autouse=True)
def clone(isolated):
    shutil.copytree(ROOT / "evals/inbox-routing", "evals/inbox-routing")


@pytest.mark.needs("bash", "git")
def test_the_quick_start_prints_what_the_readme_shows():
    commit_everything()

    follow(ROOT / "README.md")

    [shown] = blocks(ROOT / "README.md", "yaml")
    assert yaml.safe_load(shown.content) == yaml.safe_load(Path("evals/inbox-routing/eval.yaml").read_bytes())
    assert len(list(Path("reports/inbox-routing").glob("*/index.html"))) == 1


@pytest.mark.needs("bash")
def test_the_tutorial_works_from_first_eval_to_first_climb():
    follow(ROOT / "docs/guides/tutorial.md")

    confusion = summary("reports/before")["variants"][0]["labels"]["label"]["confusion"]
    commonest = max(
        (cell for cell in confusion if cell["expected"] != cell["predicted"]), key=lambda cell: cell["count"]
    )
    assert commonest == {"expected": "card_swallowed", "predicted": "card_arrival", "count": 28}
    assert "transfer_timing:\n" not in Path("my-eval/intents.txt").read_text(encoding="utf-8")


def test_the_readmes_claude_command_runs_both_models(evalrunner, api):
    lines = [line for block in blocks(ROOT / "README.md", "sh") for line in block.content.splitlines()]
    [command] = [line.removeprefix("uv run evalrunner ") for line in lines if "claude.yaml" in line]
    api.reply = "card_arrival"

    result = evalrunner(*shlex.split(command), "--out", "out")

    assert result.exit_code == 0, result.stderr
    assert [variant["score"] for variant in summary()["variants"]] == pytest.approx([0.1, 0.1])  # one intent of ten
