import json
import os

import pytest

from evalrunner.errors import InputError
from evalrunner.process import ProcessError, WorkspaceSpec, check_sandbox, open_workspace


@pytest.fixture
def spec(write, tmp_path):
    for name in ["a.txt", "same.txt", "old/b.txt", "becomes-folder", ".git/HEAD"]:
        write(f"repo/{name}", "one")
    write("skill.md", "skill")
    write("hidden/check.sh", "hidden")
    settings = {"from": "repo", "files": {"docs/SKILL.md": "skill.md"}, "hidden": {"tests": "hidden"}}
    return WorkspaceSpec.of(settings, None, tmp_path, [])


async def shell(workspace, script):
    finished = await workspace.run(["sh", "-ec", script], timeout_s=30)
    assert finished.code == 0, finished.stderr
    return finished.stdout


def listing(workspace):
    return sorted(path.relative_to(workspace.path).as_posix() for path in workspace.path.rglob("*"))


@pytest.mark.needs("bubblewrap")
async def test_each_workspace_is_a_fresh_copy_without_history_or_hidden_files(spec, tmp_path):
    async with open_workspace(spec) as first, open_workspace(spec) as second:
        await shell(first, "echo two > a.txt; touch new; chmod 000 old/b.txt old .")
        assert listing(second) == ["a.txt", "becomes-folder", "docs", "docs/SKILL.md", "old", "old/b.txt", "same.txt"]
        assert second.read("a.txt") == (tmp_path / "repo/a.txt").read_bytes() == b"one"
        assert await second.changes() == {}
    assert not first.path.parent.exists()


async def test_a_case_adds_to_the_evals_workspace(write, tmp_path):
    for name in ("x", "y", "z"):
        write(name, name)
    spec = WorkspaceSpec.of({"files": {"a": "x", "b": "x"}}, {"files": {"b": "y", "c": "z"}}, tmp_path, [])
    async with open_workspace(spec) as workspace:
        assert [workspace.read(name) for name in "abc"] == [b"x", b"y", b"z"]
    assert WorkspaceSpec.of(None, None, tmp_path, []) is None


async def test_copying_the_evals_own_folder_leaves_out_the_answers(write, tmp_path):
    private = [write("cases.csv", "answers"), write("reports/run/results.jsonl", "").parents[1]]
    write("check.sh", "hidden")
    write("main.py", "")
    spec = WorkspaceSpec.of({"from": ".", "hidden": {"t.sh": "check.sh"}}, None, tmp_path, private)
    async with open_workspace(spec) as workspace:
        assert listing(workspace) == ["main.py"]


@pytest.mark.needs("bubblewrap")
async def test_stored_changes_make_the_same_workspace_again(spec):
    script = r"""
        printf two > a.txt; touch same.txt; rm -r old becomes-folder; mkdir becomes-folder empty __pycache__
        printf '\377' > becomes-folder/bytes; printf 'echo ran' > run; chmod +x run; ln -s a.txt link
    """
    async with open_workspace(spec) as workspace:
        await shell(workspace, script)
        expected = [name for name in listing(workspace) if name != "__pycache__"]
        await shell(workspace, "mkfifo pipe")
        changes = json.loads(json.dumps(await workspace.changes()))

    assert changes["a.txt"] == {"text": "two", "executable": False}
    assert changes["old/b.txt"] is None and "same.txt" not in changes
    async with open_workspace(spec, changes) as again:
        assert listing(again) == expected
        assert (again.read("link"), again.read("becomes-folder/bytes")) == (b"two", b"\xff")
        assert await shell(again, "./run") == "ran\n"
        assert await again.changes() == changes


@pytest.mark.needs("bubblewrap")
async def test_changes_beyond_the_limit_are_an_error_and_not_a_part(spec):
    async with open_workspace(spec) as workspace:
        await shell(workspace, "truncate -s 60M a.txt")
        with pytest.raises(ProcessError, match="the limit is 50,000,000 bytes"):
            await workspace.changes()


@pytest.mark.parametrize("name", ["tests", "tests/check.sh"])
async def test_hidden_files_come_last_and_never_through_a_link(spec, write, name):
    outside = write("outside/check.sh", "untouched")
    link = {"link": str(outside.parent if name == "tests" else outside)}
    async with open_workspace(spec, {name: link}, grading=True) as workspace:
        assert workspace.read("tests/check.sh") == b"hidden"
    assert outside.read_bytes() == b"untouched"


async def test_restoring_changes_touches_nothing_outside(spec, write, tmp_path):
    outside = write("outside/file", "untouched")
    (tmp_path / "repo/door").symlink_to(outside.parent)
    text, link = {"text": "written"}, {"link": str(outside.parent)}
    for changes in [{"door/file": None}, {"door/file": text}, {"out": link, "out/file": text}]:
        async with open_workspace(spec, changes):
            pass
    for name in [str(outside), os.path.relpath(outside, "/tmp/a/b"), "../escaped/", ".", ""]:
        for change in (text, None):
            with pytest.raises(ProcessError, match="workspace"):
                async with open_workspace(spec, {name: change}):
                    pass
    assert outside.read_bytes() == b"untouched"


async def test_a_link_to_the_answer_key_is_not_an_answer(spec, write):
    changes = {"answer": {"link": str(write("key.txt", "42"))}, "shell": {"link": "/bin/sh"}}
    async with open_workspace(spec, changes, grading=True) as workspace:
        assert not (workspace.path / "answer").exists()
        assert (workspace.path / "shell").exists() and workspace.read("shell") is None


async def test_a_program_that_the_agent_did_not_write_fails(spec):
    async with open_workspace(spec) as workspace:
        assert (await workspace.run(["./solution"], timeout_s=30)).code == 127


def test_bad_paths_are_all_refused_before_the_run(write, tmp_path):
    part = write("reports/run/results.jsonl", "").parent
    settings = {"from": "absent", "files": {"../up": "reports"}, "read_only": ["missing", "/", str(part)]}
    with pytest.raises(InputError) as caught:
        check_sandbox(WorkspaceSpec.of(settings, None, tmp_path, [part.parent]))
    assert len(caught.value.problems) == 5


async def test_a_link_is_cut_unless_the_agent_could_have_read_its_target(spec, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    [(hidden, _), *_] = spec.hidden
    targets = {"out": str(elsewhere), "hidden": hidden, "inside": f"/sandbox/workspace/{hidden}", "own": "a.txt"}
    async with open_workspace(spec, {name: {"link": to} for name, to in targets.items()}, grading=True) as workspace:
        assert [name for name in targets if (workspace.path / name).is_symlink()] == ["own"]
