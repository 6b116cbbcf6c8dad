"""Where candidates run, and where the proposer does."""

import json
import shutil
import subprocess
import sys
import venv

import pytest

PACKAGE = """
import os
from importlib.resources import files

def answer(input):
    assert os.environ["SHOP_TOKEN"] == "from-the-env-file"
    (files("shop") / "junk.txt").write_text("an app may scribble beside its code")
    topic = input.split()[0]
    return topic if topic in (files("shop") / "prompt.md").read_text() else "unsure"
"""
# What setuptools writes when a plain path will not do.
FINDER = """
import importlib.util, sys
MAPPING = {{"shop": {place!r}}}
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py") if name in MAPPING else None
sys.meta_path.{add}
"""


def editable_project(project, style):
    """An eval two folders down, of a src/ package that is installed in the repository's own .venv."""
    project.set_up("add('boats clocks drums', 'src/shop/prompt.md')")
    root, home = project.folder, project.folder / "evals/routing"
    home.mkdir(parents=True)
    for name in ("cases.jsonl", "propose.py", "hillclimb.yaml"):
        (root / name).rename(home / name)
    project.write("project/.gitignore", ".venv\n.env\n")
    project.write("project/.env", "SHOP_TOKEN=from-the-env-file\n")
    project.write("project/src/shop/__init__.py", PACKAGE)
    project.write("project/src/shop/prompt.md", "apples\n")
    app = {"type": "python", "function": "shop:answer", "env_file": "../../.env"}
    settings = {"name": "shop", "cases": [{"file": "cases.jsonl"}], "app": app, "graders": [{"type": "exact"}]}
    project.write("project/evals/routing/eval.yaml", settings | {"limits": {"concurrency": 1}})
    climb = (home / "hillclimb.yaml").read_text(encoding="utf-8")
    (home / "hillclimb.yaml").write_text(climb.replace("prompt.md", "../../src/shop/prompt.md"), encoding="utf-8")
    venv.create(root / ".venv", symlinks=True)
    site = next((root / ".venv").glob("lib/*/site-packages"))
    if style == "path":
        (site / "shop.pth").write_text(f"{root / 'src'}\n")
    else:
        add = "append(Finder)" if style == "finder" else "insert(0, Finder)"
        (site / "__editable___shop_finder.py").write_text(FINDER.format(place=str(root / "src/shop"), add=add))
        (site / "shop.pth").write_text("import __editable___shop_finder\n")
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    project.folder = home
    return root


@pytest.mark.parametrize("style", ["path", "finder"])
def test_it_climbs_a_prompt_inside_an_editable_package_with_a_grader_that_imports_from_the_top(project, style):
    root = editable_project(project, style)
    settings = project.read("eval.yaml").replace("type: exact", "{type: python, function: 'checks.py:same'}")
    project.write("project/evals/routing/eval.yaml", settings)
    project.write("project/evals/routing/checks.py", "from scoring import same")
    project.write("project/scoring.py", "def same(output, expected): return output == expected")

    summary = project.climb()

    assert (summary["verdict"], summary["gain"]["difference"]) == ("merge", 0.75)
    assert (root / "src/shop/prompt.md").read_text() == "apples\nboats clocks drums\n"
    assert "+++ b/src/shop/prompt.md" in (project.out / "best.patch").read_text()
    assert not (root / "src/shop/junk.txt").exists()


def test_an_install_that_the_copy_cannot_override_is_refused(project):
    editable_project(project, "finder that goes first")

    assert "never see a candidate's targets" in project.refusal()


def test_a_target_behind_a_link_or_in_an_ignored_folder_changes_only_in_the_copy(project):
    watch = f"assert Path({str(project.folder / 'local/real.md')!r}).read_text() == 'apples'"
    project.set_up("add('boats', 'local/real.md')", watch)
    project.write("project/.gitignore", "local/\n")
    project.write("project/local/real.md", "apples")
    (project.folder / "prompt.md").unlink()
    (project.folder / "prompt.md").symlink_to(project.folder / "local/real.md")
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)

    first, second = project.climb()["rounds"]

    assert (first["train_gain"] != 0, second["reason"]) == (True, "no proposal: nothing was edited")


def test_a_glob_lets_a_patch_add_and_remove_files(project):
    step = "os.remove('rules/old.md'); add('boats clocks drums', 'rules/new.md')"
    project.set_up(step, targets=[{"file": "rules/*.md"}])
    project.write("project/rules/old.md", "nothing\n")
    rules = "' '.join(p.read_text() for p in Path(__file__).parent.glob('rules/*')).split() + ['apples']"
    project.write("project/app.py", project.read("app.py").replace("RULES = ", f"RULES = {rules}  # "))

    assert project.climb()["gain"]["difference"] == 0.75
    assert [path.name for path in (project.folder / "rules").iterdir()] == ["new.md"]


@pytest.mark.needs("bubblewrap")
def test_a_sandboxed_proposer_sees_only_targets_references_and_its_briefing(project):
    proposer = {"run": [sys.executable, "look.py"], "sandbox": "bubblewrap", "references": ["docs/"]}
    project.set_up(proposer=proposer | {"read_only": [str(project.logs)]})
    project.write("project/docs/policy.md", "Boats float.\n")
    private = [project.folder / "cases.jsonl", project.folder / "climbs.ledger", project.out / "split.json"]
    project.write(
        "project/look.py",
        f"""
        import json, os, pathlib
        here = sorted(str(path) for path in pathlib.Path().rglob("*.*"))
        briefing = json.load(open(os.environ["EVALRUNNER_BRIEFING"]))
        print(json.dumps([here, [os.path.exists(p) for p in {list(map(str, private))}], len(briefing["train"])]))
        """,
    )

    seen = json.loads(project.climb()["rounds"][0]["rationale"])

    assert all(path.exists() for path in private)
    assert seen == [["docs/policy.md", "prompt.md"], [False] * 3, 24]


def test_a_case_that_a_reference_quotes_is_not_held_out(project):
    project.set_up(proposer={"references": ["faq.md", "big.log"]}, split={"train": 4})
    project.write("project/faq.md", "People ask: Apples q8a, q8b q8c?")
    project.write("project/big.log", "boats q9a q9b q9c" + " " * 2_000_000)

    project.climb()

    assert {"c8", "c9"} <= set(project.split()["train"])


@pytest.mark.needs("bubblewrap")
def test_a_sandboxed_agent_gets_the_candidates_skill(project):
    agent = 'read topic rest; grep -qw "$topic" skills/SKILL.md && echo "$topic" || echo unsure'
    settings = {
        "app": {"type": "command", "run": ["sh", "-c", agent]},
        "workspace": {"files": {"skills/SKILL.md": "prompt.md"}},
    }
    project.set_up("add('boats clocks drums')", eval=settings | {"limits": {}}, split={"train": 4, "test": 4})

    assert project.climb()["gain"]["difference"] == 0.75


def test_an_adapter_imports_the_candidates_package_with_nothing_installed(project):
    root = editable_project(project, "path")
    shutil.rmtree(root / ".venv")
    project.write("project/evals/routing/adapter.py", "from shop import answer")
    project.write("project/evals/routing/eval.yaml", project.read("eval.yaml").replace("shop:", "adapter.py:"))

    assert project.climb()["gain"]["difference"] == 0.75
    assert not (root / "src/shop/junk.txt").exists()


@pytest.mark.parametrize("is_package", [False, True])
def test_a_folder_around_the_root_that_is_on_the_import_path_is_refused_only_as_a_package(
    is_package, project, tmp_path, monkeypatch
):
    project.folder = tmp_path / "evals/routing"
    project.write = lambda name, content, write=project.write: write(name.replace("project", "evals/routing"), content)
    project.set_up("add('boats clocks drums')", root=".")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))  # as an editable install of the repository does

    if is_package:
        (tmp_path / "evals/__init__.py").touch()
        assert f"set `root` to {tmp_path}" in project.refusal()
    else:
        assert project.climb()["verdict"] == "merge"


def test_a_patch_that_crashes_the_app_is_dropped_and_the_climb_goes_on(project):
    project.set_up("add('poison')", "add('boats clocks drums')")
    project.write(
        "project/app.py", project.read("app.py").replace("    topic =", "    assert 'poison' not in RULES\n    topic =")
    )

    summary = project.climb()

    assert ([each["decision"] == "kept" for each in summary["rounds"]], summary["verdict"]) == ([False, True], "merge")
