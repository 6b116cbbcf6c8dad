"""These run in the real bubblewrap."""

import asyncio
import os
import socket
import tempfile
from pathlib import Path

import psutil
import pytest

from evalrunner.errors import InputError
from evalrunner.process import ProcessError, WorkspaceSpec, check_sandbox, open_workspace, run_sandboxed

pytestmark = pytest.mark.needs("bubblewrap")


@pytest.fixture
def spec(write, tmp_path):
    """Makes the spec of an eval in project/eval, whose private files all hold the word ANSWER."""
    for name in ["eval/eval.yaml", "eval/tools/cases.csv", "reports/run/results.jsonl", ".git/objects/1"]:
        write(f"project/{name}", "ANSWER")
    write("project/eval/tools/tool.txt", "SHOWN")
    write("project/library.txt", "SHOWN")
    private = [tmp_path / "project/eval/tools/cases.csv", tmp_path / "project/reports"]
    return lambda **settings: WorkspaceSpec.of(settings, None, tmp_path / "project/eval", private)


async def shell(spec, script, **options):
    check_sandbox(spec)
    async with open_workspace(spec) as workspace:
        return (await workspace.run(["bash", "-c", script], timeout_s=30, **options)).stdout


@pytest.mark.parametrize(
    ("read_only", "shown"),
    [([], 0), (["."], 0), (["tools"], 1), (["tools/cases.csv"], 0), ([".."], 1), (["..", "tools"], 2), (["alias"], 1)],
)
async def test_the_eval_and_its_reports_stay_hidden_whatever_is_shown(spec, tmp_path, read_only, shown):
    (tmp_path / "project/eval/alias").symlink_to(tmp_path / "project")
    found = await shell(spec(read_only=read_only), f"grep -rhoE 'ANSWER|SHOWN' {tmp_path}")
    assert found == "SHOWN\n" * shown


async def test_home_and_other_trials_stay_hidden_inside_a_shown_folder(spec, write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(write("home/notes", "ANSWER").parent))
    monkeypatch.setattr(tempfile, "tempdir", str(write("temporary/file", "ANSWER").parent))
    async with open_workspace(spec(), {"work": {"text": "ANSWER"}}):
        assert await shell(spec(read_only=[str(tmp_path)]), f"grep -rhoE 'ANSWER|SHOWN' {tmp_path}") == "SHOWN\n"


async def test_a_command_has_no_capabilities_and_sees_only_its_own_processes(spec):
    script = "grep -E 'Cap(Eff|Prm|Bnd)' /proc/self/status | cut -f2; echo /proc/[0-9]*; ls /tmp /etc/shadow"
    assert (await shell(spec(), script)).split() == [*["0" * 16] * 3, "/proc/1", "/proc/2", "/tmp:"]


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none", ["env"]])
async def test_only_listed_variables_are_passed(spec, monkeypatch, sandbox):
    monkeypatch.setenv("OUR_KEY", "ours")
    async with open_workspace(spec(sandbox=sandbox)) as workspace:
        lines = (await workspace.run(["env"], env={"LISTED": "yes"}, timeout_s=30)).stdout.splitlines()
    assert {line.partition("=")[0] for line in lines} - {"PWD"} == {"PATH", "HOME", "LANG", "TMPDIR", "LISTED"}


async def test_a_secret_is_in_no_argv_and_cancelling_ends_even_a_daemon(spec, eventually, ends):
    async with open_workspace(spec()) as workspace:
        script = "(setsid sleep 600 &); touch ready; sleep 600"
        task = asyncio.create_task(workspace.run(["sh", "-c", script], env={"KEY": "s3cret-value"}, timeout_s=30))
        assert await asyncio.to_thread(eventually, (workspace.path / "ready").exists)
        outer = next(child for child in psutil.Process().children() if child.name() == "bwrap")
        family = [outer, *outer.children(recursive=True)]
        assert len(family) >= 4 and "s3cret-value" not in str([process.cmdline() for process in family])
        task.cancel()
        await asyncio.wait([task])
    assert all(ends(process.pid) for process in family)


async def test_the_network_is_off_unless_asked_for(spec):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo reached"
        assert await shell(spec(), script) == ""
        assert await shell(spec(network=True), script) == "reached\n"
        assert await shell(spec(), script, network=True) == "reached\n"


async def test_only_the_trials_own_folders_can_be_written_and_they_last(spec):
    async with open_workspace(spec()) as workspace:
        await workspace.run(["sh", "-c", "echo 1 > a; echo 2 > /tmp/b; echo 3 > ~/c"], timeout_s=30)
        script = "cat a /tmp/b ~/c; for folder in / /usr /etc; do test -w $folder && echo $folder; done"
        assert (await workspace.run(["sh", "-c", script], timeout_s=30)).stdout == "1\n2\n3\n"


async def test_a_command_that_cannot_start_is_an_error_and_not_a_failure(spec):
    async with open_workspace(spec()) as workspace:
        with pytest.raises(ProcessError, match="cannot start no-such-program in the sandbox"):
            await workspace.run(["no-such-program"], timeout_s=30)
        assert (await workspace.run(["false"], timeout_s=30)).code == 1


async def test_a_folder_inside_a_private_one_can_be_worked_in(write, tmp_path):
    folder, briefing = write("out/scratch/prompt.md", "old").parent, write("out/briefing.json", "brief")
    script = f"cat {briefing} {write('out/split.json', 'ANSWER')} > prompt.md; echo more >> {briefing}"
    await run_sandboxed(["sh", "-c", script], folder=folder, read_only=[briefing], private=[tmp_path], timeout_s=30)
    assert (folder / "prompt.md").read_bytes() == briefing.read_bytes() == b"brief"


async def test_a_wrapper_gets_its_placeholders_filled_in(spec, write, tmp_path):
    wrapper = write("wrapper.sh", 'while [ "$1" != -- ]; do echo "$1"; shift; done; shift; exec "$@"')
    items = ["{{ workspace }}", "{{ 'on' if network else 'off' }}", "ro={{ read_only }}", "env={{ env }}", "--"]
    wrapped = spec(sandbox=["sh", str(wrapper), *items], read_only=["tools"])
    check_sandbox(wrapped)
    async with open_workspace(wrapped) as workspace:
        finished = await workspace.run(["printenv", "A"], env={"A": "1", "B": "2"}, timeout_s=30)
    tools = tmp_path / "project/eval/tools"
    assert finished.stdout.splitlines() == [str(workspace.path), "off", f"ro={tools}", "env=A", "env=B", "1"]


@pytest.mark.parametrize("wrapper", [["true"], ["no-such-wrapper"], ["env", "{{ slip }}"]])
def test_a_wrapper_that_does_not_run_the_command_is_refused(spec, wrapper):
    with pytest.raises(InputError, match="the sandbox does not work"):
        check_sandbox(spec(sandbox=wrapper))


@pytest.mark.parametrize("cause", ["not installed", "No permissions to create new namespace"])
def test_without_a_working_bubblewrap_the_run_is_refused_with_the_fix(spec, write, monkeypatch, cause):
    if cause != "not installed":
        write("bin/bwrap", f"#!/bin/sh\necho 'bwrap: {cause}' >&2; exit 1").chmod(0o755)
    monkeypatch.setenv("PATH", os.fspath(Path("bin").absolute()))
    with pytest.raises(InputError, match=f"(?s){cause}.*apt install bubblewrap"):
        check_sandbox(spec())
    check_sandbox(spec(sandbox="none"))
