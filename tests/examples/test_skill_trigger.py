"""A script stands in for Claude Code: it loads the skill if the request has a word that the description lists."""

import json
import os
import sys
from pathlib import Path

import pytest
import yaml

from tests.reading import summary

CLAUDE = r"""
    #!/bin/sh
    words=$(sed -n 's/^description: //p' .claude/skills/release-notes/SKILL.md)
    call='{"type": "tool_use", "id": "t1", "name": "Skill", "input": {"skill": "release-notes"}}'
    if grep -qiE "$(echo "$words" | sed 's/, /|/g')"; then
        echo "{\"type\": \"assistant\", \"message\": {\"content\": [$call]}}"
    fi
    echo '{"type": "result", "subtype": "success", "result": "Done.", "total_cost_usd": 0.001}'
"""
GOOD = (
    "changelog, user, announce, 1.5$, (for|in|version) 1.5, the rel, this rel, upgrad, highlights, changes, "
    "commits.txt, customers, pls, last night, downloads"
)
PROPOSER = f"""
    from pathlib import Path
    skill = Path("SKILL.md")
    skill.write_text(skill.read_text().replace("Our house style.", {GOOD!r}))
    print("The description does not say when the skill applies.")
"""


def change(file, **settings):
    Path(file).write_text(yaml.safe_dump(yaml.safe_load(Path(file).read_bytes()) | settings), encoding="utf-8")


@pytest.fixture
def skill(example, tmp_path_factory, monkeypatch, write):
    example("skill-trigger")
    program = write(tmp_path_factory.mktemp("bin") / "claude", CLAUDE)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-real-key")
    workspace = yaml.safe_load(Path("eval.yaml").read_bytes())["workspace"]
    change("eval.yaml", workspace=workspace | {"read_only": [str(program.parent)]}, grade_twice=0)


@pytest.mark.needs("bubblewrap")
def test_a_description_that_fires_on_everything_gains_nothing(skill, write, evalrunner, run):
    assert evalrunner("check", "eval.yaml").exit_code == evalrunner("check", "hillclimb.yaml").exit_code == 0
    write("SKILL.md", "description: .")

    assert run().exit_code == 0

    by_tag = summary()["variants"][0]["by_tag"]
    assert (by_tag["should-fire"]["score"], by_tag["should-not-fire"]["score"]) == (1, 0)


@pytest.mark.needs("bubblewrap")
def test_a_climb_improves_the_skill_that_is_laid_into_the_workspace(skill, write, evalrunner):
    write("propose.py", PROPOSER)
    change("hillclimb.yaml", proposer={"type": "command", "run": [sys.executable, "propose.py"]}, rounds=1)

    climb = json.loads(evalrunner("hillclimb", "hillclimb.yaml", "--out", "climb", "--json").stdout)

    assert climb["verdict"] == "merge"
    assert climb["baseline"]["score"] < 0.6 and climb["best"]["score"] > 0.85
    assert GOOD in Path("SKILL.md").read_text(encoding="utf-8")
