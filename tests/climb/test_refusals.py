import pytest

GRADED_BY_CODE = {"graders": [{"type": "python", "function": "grade.py:grade"}]}
HTTP = {"app": {"type": "http", "url": "http://127.0.0.1:0/"}}
CASES = [{"id": f"c{n}", "input": "Fix the bug.", "expected": "fixed"} for n in range(6)]
CLAUDE = {"app": {"type": "claude", "system": "Answer."}, "models": ["claude-haiku-5-5"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"targets": [{"file": "cases.jsonl"}]}, "cases.jsonl is a case file, so it cannot be a target"),
        ({"targets": [{"file": "*.yaml"}]}, "config, so it cannot be a target"),
        ({"targets": [{"file": "grade.py"}], "eval": GRADED_BY_CODE}, "part of a grader"),
        ({"targets": [{"file": "lenient.py"}], "eval": GRADED_BY_CODE}, "imported by a grader"),
        ({"targets": [{"file": "promt.md"}]}, 'no file matches "promt.md"'),
        ({"targets": [{"file": "project/prompt.md"}]}, 'so write "../project/prompt.md"'),
        ({"targets": [{"fil": "prompt.md"}]}, 'unknown key "fil"'),
        ({"proposer": {"references": ["."]}}, "the references include cases.jsonl, which is a case file"),
        ({"proposer": {"run": ["no-such-program"]}}, "not a program that can be run"),
        ({"proposer": {"sandbox": ["false"]}}, "the sandbox does not work"),
        ({"eval": HTTP}, "http app would never see"),
        ({"eval": CLAUDE}, "the app reads none of the target files"),
        ({"eval": CLAUDE | {"efforts": ["low", "high"]}, "targets": [{"efforts": ["low"]}]}, "needs one baseline"),
        ({"eval": CLAUDE, "targets": [{"models": ["claude-haiku-5-5"]}]}, "nothing but the baseline"),
        ({"eval": CLAUDE, "targets": [{"param": "max_tokens", "values": [0]}]}, "max_tokens"),
        ({"eval": CLAUDE, "targets": [{"models": ["mystery"]}], "objective": {"minimize": "cost"}}, "no known price"),
        ({"targets": [{"efforts": ["low"]}]}, "no parameter `effort`"),
        ({"targets": [{"param": "args.top_k", "values": [1, 2]}]}, "no parameter `top_k`"),
        ({"max_trials": 100}, "raise `max_trials` to 144"),
        ({"split": {"train": 30, "test": 30}}, "asks for 60 cases"),
        ({"split": {"column": "side"}}, 'column "side"'),
        ({"root": "elsewhere"}, "there is no folder"),
    ],
)
def test_a_mistake_is_refused_with_its_place_before_anything_is_spent(project, settings, message):
    project.set_up(**settings)
    project.write("project/lenient.py", "def same(a, b): return a == b\n")
    project.write(
        "project/grade.py", "from lenient import same\ndef grade(output, expected): return same(output, expected)\n"
    )

    stderr = project.refusal()

    assert message in stderr
    assert "/copy/" not in stderr
    assert (project.calls, project.briefings, project.out.exists()) == ([], [], False)


def test_a_glob_passes_over_cases_graders_and_config(project):
    project.set_up("add('{}', 'cases.jsonl')", targets=[{"file": "**"}], approve="never")

    summary = project.climb()

    assert project.briefings[0]["targets"] == ["app.py", "prompt.md", "propose.py"]
    assert "outside the targets" in summary["rounds"][0]["reason"]


def test_an_app_that_names_a_target_by_its_absolute_path_is_refused(project):
    project.set_up()
    project.write("project/app.py", f"def answer(input): return open({str(project.folder / 'prompt.md')!r}).read()\n")

    assert "by its absolute path" in project.refusal()


@pytest.mark.usefixtures("access_times")
def test_an_app_that_never_opens_the_copy_is_refused_before_a_patch_is_bought(project):
    project.set_up("add('boats')")
    project.write("project/app.py", f"def answer(input): return open({str(project.folder)!r} + '/prompt.md').read()\n")

    assert "never opened" in project.refusal()
    assert "never opened" in project.refusal()  # resuming is no way round it
    assert project.briefings == []


def test_the_output_never_goes_over_the_users_own_files(project):
    project.set_up()
    mine = project.write("project/data/split.json", "mine")

    assert "holds the eval itself" in project.run(out=project.folder).stderr
    assert "has its own split.json" in project.run(out=mine.parent).stderr
    assert (mine.read_text(), (project.folder / "split.json").exists()) == ("mine", False)


def test_a_cases_own_workspace_is_neither_a_target_nor_a_reference(project):
    agent = {"app": {"type": "command", "run": ["cat", "bug.txt"]}, "workspace": {"sandbox": "none"}}
    project.set_up(eval=agent, targets=[{"file": "repos/"}], proposer={"references": ["repos/c1/"]})
    project.write("project/cases.jsonl", [case | {"workspace": {"from": f"repos/{case['id']}"}} for case in CASES])
    for case in CASES:
        project.write(f"project/repos/{case['id']}/bug.txt", "broken")

    stderr = project.refusal()

    assert "is part of a case, so it cannot be a target" in stderr and "which is part of a case" in stderr
