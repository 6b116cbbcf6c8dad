"""These run in the real bubblewrap, and in the real srt."""

import asyncio
import os
import re
import shutil
import socket
import sys
import tempfile
import venv
from pathlib import Path

import psutil
import pytest

from evalrunner.errors import InputError
from evalrunner.process import ProcessError, WorkspaceSpec, check_sandbox, open_workspace, run_sandboxed, srt
from evalrunner.process.view import View

pytestmark = pytest.mark.needs("bubblewrap")


both = pytest.mark.parametrize("sandbox", ["bubblewrap", pytest.param("srt", marks=pytest.mark.needs("srt"))])


@pytest.fixture
def sandbox():
    return "bubblewrap"


@pytest.fixture
def spec(write, tmp_path, sandbox):
    """Makes the spec of an eval in project/eval, whose private files all hold the word ANSWER."""
    for name in ["eval/eval.yaml", "eval/tools/cases.csv", "reports/run/results.jsonl", ".git/objects/1"]:
        write(f"project/{name}", "ANSWER")
    write("project/eval/tools/tool.txt", "SHOWN")
    write("project/library.txt", "SHOWN")
    private = [tmp_path / "project/eval/tools/cases.csv", tmp_path / "project/reports"]
    return lambda **settings: WorkspaceSpec.of(
        {"sandbox": sandbox} | settings, None, tmp_path / "project/eval", private
    )


async def shell(spec, script, **options):
    check_sandbox(spec)
    async with open_workspace(spec) as workspace:
        return (await workspace.run(["bash", "-c", script], timeout_s=30, **options)).stdout


@pytest.mark.parametrize(
    ("read_only", "shown"),
    [([], 0), (["."], 0), (["tools"], 1), (["tools/cases.csv"], 0), ([".."], 1), (["..", "tools"], 2), (["alias"], 1)],
)
@both
async def test_the_eval_and_its_reports_stay_hidden_whatever_is_shown(spec, tmp_path, read_only, shown):
    (tmp_path / "project/eval/alias").symlink_to(tmp_path / "project")
    found = await shell(spec(read_only=read_only), f"grep -rhoE 'ANSWER|SHOWN' {tmp_path}")
    assert found == "SHOWN\n" * shown


@both
async def test_home_and_other_trials_stay_hidden_inside_a_shown_folder(spec, write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(write("home/notes", "ANSWER").parent))
    monkeypatch.setattr(tempfile, "tempdir", str(write("temporary/file", "ANSWER").parent))
    async with open_workspace(spec(), {"work": {"text": "ANSWER"}}):
        assert await shell(spec(read_only=[str(tmp_path)]), f"grep -rhoE 'ANSWER|SHOWN' {tmp_path}") == "SHOWN\n"


@both
async def test_a_command_has_no_capabilities_and_sees_only_its_own_processes(spec):
    script = "grep -E 'Cap(Eff|Prm|Bnd)' /proc/self/status | cut -f2; echo /proc/[0-9]*; ls $TMPDIR/* /etc/shadow"
    assert (await shell(spec(), script)).split() == [*["0" * 16] * 3, "/proc/1", "/proc/2"]


@pytest.mark.parametrize(
    "sandbox", ["bubblewrap", pytest.param("srt", marks=pytest.mark.needs("srt")), "none", ["env"]]
)
async def test_only_listed_variables_are_passed(spec, monkeypatch, sandbox):
    monkeypatch.setenv("OUR_KEY", "ours")
    async with open_workspace(spec(sandbox=sandbox)) as workspace:
        lines = (await workspace.run(["env"], env={"LISTED": "yes"}, timeout_s=30)).stdout.splitlines()
    ours = {"PWD", "SHLVL", "CLAUDE_CODE_TMPDIR"} if sandbox in ("bubblewrap", "srt") else set()
    mark = [] if sandbox == "bubblewrap" else ["EVALRUNNER_STARTED_BY"]  # on macOS, only that finds a daemon
    assert {line.partition("=")[0] for line in lines} - ours == {"PATH", "HOME", "LANG", "TMPDIR", "LISTED", *mark}


@both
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


@both
async def test_the_network_is_off_unless_asked_for(spec):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo reached"
        assert await shell(spec(), script) == ""
        assert await shell(spec(network=True), script) == "reached\n"
        assert await shell(spec(), script, network=True) == "reached\n"


@both
async def test_a_socket_in_a_hidden_folder_is_out_of_reach_with_the_network_on(spec, write):
    client = [
        "python3",
        "-Sc",
        "import os, socket as s, sys; os.chdir(sys.argv[1]); s.socket(s.AF_UNIX).connect('socket')",
    ]
    folder = write("service/notes", "").parent
    with socket.create_server("service/socket", family=socket.AF_UNIX):  # relative, since its path must be short
        async with open_workspace(spec(network=True)) as workspace:
            ran = [
                await workspace.run([*client, str(folder)], read_only=shown, timeout_s=30) for shown in ([], [folder])
            ]
    assert [each.code for each in ran] == [1, 0]


@both
async def test_only_the_trials_own_folders_can_be_written_and_they_last(spec):
    async with open_workspace(spec()) as workspace:
        await workspace.run(["sh", "-c", "echo 1 > a; echo 2 > $TMPDIR/b; echo 3 > ~/c"], timeout_s=30)
        script = "cat a $TMPDIR/b ~/c; for folder in / /usr /etc/passwd; do test -w $folder && echo $folder; done"
        assert (await workspace.run(["sh", "-c", script], timeout_s=30)).stdout == "1\n2\n3\n"


@both
async def test_a_command_that_cannot_start_is_an_error_and_not_a_failure(spec):
    async with open_workspace(spec()) as workspace:
        with pytest.raises(ProcessError, match="cannot start no-such-program in the sandbox"):
            await workspace.run(["no-such-program"], timeout_s=30)
        texts = ["$HOME; `id`", 'it\'s "é"\n', "", "-c", "'" * 100_000]
        script = 'cat; printf "%s|" "$@"; echo oops >&2; kill $$'
        finished = await workspace.run(["sh", "-c", script, "sh", *texts], stdin=b"in|", timeout_s=30)
        assert (finished.code, finished.stdout, finished.stderr) == (143, "|".join(["in", *texts, ""]), "oops\n")


@both
async def test_a_folder_inside_a_private_one_can_be_worked_in(write, tmp_path, sandbox):
    folder, briefing = write("out/scratch/prompt.md", "old").parent, write("out/briefing.json", "brief")
    script = f"cat {briefing} {write('out/split.json', 'ANSWER')} > prompt.md; echo more >> {briefing}"
    shown = {"read_only": [briefing], "private": [tmp_path]}
    await run_sandboxed(["sh", "-c", script], folder=folder, sandbox=sandbox, timeout_s=30, **shown)
    assert (folder / "prompt.md").read_bytes() == briefing.read_bytes() == b"brief"


@both
@pytest.mark.needs("node")
async def test_installed_programs_start_and_show_nothing_else_of_home(spec, write, tmp_path, monkeypatch):
    """Laid out as pyenv, `uv tool`, nvm and Homebrew do it."""
    home = write("home/notes", "ANSWER").parent
    for name in [
        ".local/share/keys",
        ".nvm/notes",
        ".pyenv/versions/3.12/ssl/key.pem",
        "brew/var/database",
        "brew/etc/passwords",
    ]:
        write(f"home/{name}", "ANSWER")
    look = f"grep -rhsx ANSWER {tmp_path}"

    def program(name, text, link=None):
        write(f"home/{name}", text).chmod(0o755)
        if link:
            (home / link).parent.mkdir(parents=True, exist_ok=True)
            (home / link).symlink_to(os.path.relpath(home / name, (home / link).parent))

    venv.create(tool := home / ".local/share/uv/tools/agent", symlinks=True)
    write(
        next(tool.glob("lib/*/site-packages")) / "agent.py", f"import os; print('uv', flush=True); os.system({look!r})"
    )
    program(".local/share/uv/tools/agent/bin/by-uv", f"#!{tool}/bin/python\nimport agent", ".local/bin/by-uv")
    program(".pyenv/shims/by-pyenv", "#!/bin/sh\nexit 1")
    program(".pyenv/bin/pyenv", '#!/bin/sh\necho "$PYENV_ROOT/versions/$(cat .python-version)/bin/$2"')
    program(".pyenv/versions/3.12/bin/by-pyenv", f'#!/bin/sh\ncat "${{0%/*}}/../lib/python3.12/name"; {look}')
    write("home/.pyenv/versions/3.12/lib/python3.12/name", "pyenv\n")
    write("project/eval/.python-version", "3.12")
    program(".nvm/v22/bin/node", f'#!/bin/sh\nBY=nvm exec {shutil.which("node")} "$@"')
    program(".nvm/v22/lib/node_modules/a/cli.js", "#!/usr/bin/env node\nrequire('./b')", ".nvm/v22/bin/by-nvm")
    write("home/.nvm/v22/lib/node_modules/a/b.js", "console.log(process.env.BY)")
    program("brew/Cellar/a/1/bin/by-brew", f"#!/bin/sh\ncat {home}/brew/opt/b/name; {look}", "brew/bin/by-brew")
    write("home/brew/opt/b/name", "brew\n")
    folders = [str(home / name) for name in (".local/bin", ".pyenv/shims", ".nvm/v22/bin", "brew/bin")]
    chosen = spec()
    check_sandbox(chosen)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", ":".join([*folders, os.environ["PATH"]]))
    own = {"own.js": {"text": "#!/usr/bin/env node\nconsole.log(process.env.BY)", "executable": True}}
    async with open_workspace(chosen, own) as workspace:
        names = ["by-uv", "by-pyenv", "by-nvm", "by-brew", "./own.js"]
        ran = [await workspace.run([name], timeout_s=30) for name in names]
    assert [each.stdout + each.stderr for each in ran] == ["uv\n", "pyenv\n", "nvm\n", "brew\n", "nvm\n"]


async def test_a_project_that_is_its_own_virtual_environment_shows_only_its_python(spec, write, tmp_path):
    venv.create(project := tmp_path / "project", symlinks=True)
    write("project/bin/grade.sh", "ANSWER")
    write("project/lib/answers.txt", "ANSWER")
    write(next(project.glob("lib/*/site-packages")) / "agent.py", "print('ready', flush=True)")
    script = f"#!{project}/bin/python\nimport agent, os; os.system('grep -rhsx ANSWER {project}')"
    write("project/bin/agent", script).chmod(0o755)
    async with open_workspace(spec()) as workspace:
        finished = await workspace.run([f"{project}/bin/agent"], timeout_s=30)
    assert finished.stdout + finished.stderr == "ready\n"


@pytest.mark.needs("srt")
def test_the_seatbelt_profile_that_srt_writes_for_macos(spec, tmp_path, monkeypatch):
    """srt's own code writes the profile, but no Mac applies it. In a profile, the last rule that matches wins."""
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    chosen, trial = spec(read_only=["..", "tools", "~/.claude"]), tmp_path / "trial"
    as_mac = tmp_path / "mac.cjs"
    as_mac.write_text("Object.defineProperty(process, 'platform', {value: 'darwin'})", encoding="utf-8")
    monkeypatch.setenv("NODE_OPTIONS", f"--require {as_mac}")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tmp_path}")  # which starts srt anew
    views = [View(trial / "workspace", trial, on, chosen.read_only, (), chosen.private) for on in (False, True)]
    closed, opened = map(srt.wrapper_for, views)
    assert closed[-6:-4] == ["/usr/bin/sandbox-exec", "-p"] and "PROXY" not in str(opened)

    own = [
        f'(allow network-outbound (remote unix-socket (subpath "{trial / name}")))'
        for name in ("workspace", "home", "tmp")
    ]
    rules_off, rules_on = (re.findall(r"(?m)^\(\w+ network(?:\*|-outbound).*", each[-4]) for each in (closed, opened))
    names = '(allow network-outbound (remote unix-socket (subpath "/private/var/run/mDNSResponder")))'
    assert rules_off == ["(deny network-outbound (remote unix-socket))", *own]
    assert rules_on == ["(allow network*)", *rules_off, names]

    def may(action, path):
        rules = re.findall(rf"\((allow|deny) file-{action}\*(\)|\n.*?\(with message)", closed[-4], re.DOTALL)
        places = [(verb, re.findall(r'subpath "(.*?)"', rest) if rest != ")" else ["/"]) for verb, rest in rules]
        return ["deny", *(verb for verb, tops in places if any(map(path.is_relative_to, tops)))][-1] == "allow"

    files = [path for path in (tmp_path / "project").rglob("*") if path.is_file()]
    assert {path.name for path in files if may("read", path)} == {"tool.txt", "library.txt"}
    assert not any(may("read", path) for path in (Path.home(), tmp_path / "other-trial", Path("/tmp/claude")))
    assert may("read", Path("/usr/local/bin/node")) and not may("read", Path("/usr/local/var/postgres"))
    assert may("read", trial / "workspace/a") and may("write", trial / "workspace/.claude/agents/a.md")
    assert not any(may("write", path) for path in (*files, Path("/tmp/claude/a"), Path("/private/tmp/claude/a")))
    assert not may("write", tmp_path / "home/.claude/debug/a")


@pytest.mark.needs("srt")
async def test_srt_is_refused_a_path_that_it_would_take_for_a_pattern(spec, write):
    with pytest.raises(ProcessError, match=r"take .*\[1\] for a pattern"):
        await shell(spec(sandbox="srt", read_only=[str(write("tools [1]/a", "").parent)]), "true")


def test_a_mac_without_srt_is_told_how_to_install_it(spec, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        InputError, match=r"(?s)srt is not installed.*npm install --global @anthropic-ai/sandbox-runtime"
    ):
        check_sandbox(spec())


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
