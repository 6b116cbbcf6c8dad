"""What a finished climb says: its figures, the state of the user's files, and what to do next."""

import json
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import pytest

from tests.next_steps import in_markdown, in_terminal, on_page, paste
from tests.store.samples import FORMAT_1

FIX_ALL = "add('boats clocks drums')"


def failing_on(project, topics, error):
    """The app raises `error` on these topics, until the prompt names them."""
    fault = f"    if topic in {topics!r} and topic not in RULES:\n        raise {error}\n    return topic"
    project.write("project/app.py", project.read("app.py").replace("    return topic", fault))


def outputs(folder):
    return [" ".join((folder / name).read_text(encoding="utf-8").split()) for name in ("index.html", "summary.md")]


def stored(folder):
    return json.loads((folder / "summary.json").read_bytes())


def test_errors_give_a_measured_score_and_a_cautious_one_also_in_a_climb_of_the_first_release(project, evalrunner):
    failing_on(project.set_up(FIX_ALL), ["drums"], "ConnectionError")

    result = project.run()

    summary = stored(project.out)
    baseline, gain = summary["baseline"], summary["gain"]
    assert (baseline["score"], baseline["unscored"], baseline["cautious_score"]) == (pytest.approx(1 / 3), 8, 0.5)
    assert (gain["difference"], gain["measured"]["cases"], len(gain["fixed"]), gain["broken"]) == (0.5, 12, 8, [])
    assert gain["measured"]["difference"] == pytest.approx(summary["best"]["score"] - baseline["score"])
    for text in (result.stdout, *outputs(project.out)):
        assert all(words in text for words in ("33.3%", "Cautious score", "That figure is cautious", "+66.7 points"))
    assert "10 unscored trials counted as 0" in result.stderr and "cautious: 10 errors" in result.stderr

    first_release = json.loads(json.dumps(summary))
    first_release["baseline"]["score"], first_release["headline"] = 0.5, summary["headline"].split(" That")[0]
    del first_release["gain"]["measured"], first_release["root"], first_release["config_file"]
    (project.out / "summary.json").write_text(json.dumps(first_release))
    assert json.loads(evalrunner("report", project.out, "--json").stdout) == summary


@pytest.mark.parametrize(("patch", "only_by_crashes"), [("boats clocks", True), ("boats clocks drums", False)])
def test_a_verdict_says_when_it_rests_on_the_baselines_crashes(project, patch, only_by_crashes):
    failing_on(project.set_up(f"add({patch!r})"), ["boats", "clocks"] if only_by_crashes else ["boats"], "KeyError")

    result = project.run()

    summary = stored(project.out)
    assert (summary["verdict"], summary["gain"]["better_only_by_crashes"]) == ("merge", only_by_crashes)
    assert "the best so far crashed in" in summary["rounds"][0]["reason"]
    for text in (summary["headline"], result.stdout, *outputs(project.out)):
        assert ("holds only because the baseline crashed in 16 trials" in text) == only_by_crashes
    assert all("Without them, the gain is" in text for text in (result.stdout, *outputs(project.out)))


def test_the_commands_undo_and_write_a_change_whose_root_is_a_subfolder_of_the_repository(project, evalrunner):
    project.set_up(f"{FIX_ALL}; add('new', 'more notes.md')", root=".", targets=[{"file": "*.md"}])
    subprocess.run(["git", "init", "-q"], check=True)
    prompt, new, patch = project.folder / "prompt.md", project.folder / "more notes.md", project.out / "best.patch"

    commands = in_terminal(project.run())

    assert commands == in_markdown(project.out / "summary.md") and new.exists()
    assert list(map(paste, commands)) == [0, 0]
    assert (prompt.read_text(), new.exists()) == ("apples\n", False)
    for result in (evalrunner("report", project.out), project.run()):
        assert all("was undone" in text and "is written" not in text for text in (*outputs(project.out), result.stdout))
        assert in_terminal(result) == ["evalrunner hillclimb project/hillclimb.yaml --out logs/climb --apply"]

    for folder in (Path.cwd(), project.folder):
        subprocess.run(["git", "apply", patch], cwd=folder, check=True)
        assert json.loads(evalrunner("report", project.out, "--json").stdout)["change_in_files"] == "written"
        with chdir(project.out):
            assert paste(on_page(project.out / "index.html")[-1]) == 0
        assert (prompt.read_text(), new.exists()) == ("apples\n", False)

    assert paste(*in_terminal(evalrunner("report", project.out))) == 0
    assert (prompt.read_text(), new.exists()) == ("apples\nboats clocks drums\n", True)


def test_after_a_conflict_the_command_puts_the_change_on_top_of_the_users_edit(project):
    path, lines = project.folder / "prompt.md", "a\nb\nc\nd\napples\n"
    project.set_up(f"{FIX_ALL}; Path({str(path)!r}).write_text({'mine' + lines!r})")
    path.write_text(lines)

    assert paste(*in_terminal(project.run())) == 0
    assert path.read_text() == f"mine{lines}boats clocks drums\n"


def test_a_climb_that_kept_nothing_leads_to_the_failing_cases_and_to_another_climb(project):
    commands = in_terminal(project.set_up("add('polish')").run())

    assert commands == ["evalrunner run project/eval.yaml", "evalrunner hillclimb project/hillclimb.yaml"]
    assert list(map(paste, commands)) == [0, 0]


@pytest.fixture
def first_release(tmp_path, api):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    return tmp_path / "climb"


def test_a_climb_of_the_first_release_finds_its_project_and_offers_the_unproven_change(first_release, evalrunner):
    summary = (first_release / "summary.json").read_bytes()

    climb_again, take_it = in_terminal(evalrunner("report", "climb"))

    assert (first_release / "summary.json").read_bytes() == summary
    assert climb_again == "evalrunner hillclimb project/hillclimb.yaml --from climb --rounds 0"
    assert paste(take_it) == 0
    assert "boats clocks" in Path("project/prompt.md").read_text(encoding="utf-8")
    assert paste(in_markdown("climb/summary.md")[0]) == 0
    assert "boats clocks" not in Path("project/prompt.md").read_text(encoding="utf-8")


def test_a_lost_gain_and_a_climb_without_its_project_lead_to_the_comparison(first_release, evalrunner):
    summary = stored(first_release) | {"verdict_reason": "no_gain"}
    summary["rounds"][1]["reason"] = "train +10.0 and test 0.0 points: train alone rose, which is overfitting"
    (first_release / "summary.json").write_text(json.dumps(summary))
    comparison, _ = in_terminal(evalrunner("report", "climb"))
    shutil.rmtree("project")

    assert in_terminal(evalrunner("report", "climb")) == [comparison]
    assert comparison.startswith("evalrunner compare") and paste(comparison) == 0
    assert not any("overfitting" in text for text in outputs(first_release))


def test_a_report_leaves_a_foreign_page_and_the_files_beside_it_alone(first_release, evalrunner):
    for name in ("index.html", "summary.md"):
        (first_release / name).write_text("mine")

    results = evalrunner("report", "climb"), evalrunner("hillclimb", "project/hillclimb.yaml", "--out", "climb")

    assert [result.exit_code for result in results] == [2, 2]
    assert outputs(first_release) == ["mine", "mine"]


def test_a_new_climb_does_not_replace_a_file_in_a_folder_called_files(project, write):
    write("logs/climb/files/changes.json", "mine")

    assert "files/changes.json" in project.set_up(FIX_ALL).refusal()
