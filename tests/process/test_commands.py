import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from evalrunner.process import ProcessError, reaper, run_command

DAEMON = "(setsid sleep 600 >/dev/null 2>&1 & echo $! > daemon)"
FAMILY = "sleep 600 & echo $! > pids; setsid sleep 600 & echo $! $$ >> pids; touch ready; wait"


def run(*argv, timeout_s=30, **options):
    return run_command(argv, cwd=Path.cwd(), env={"PATH": os.defpath}, timeout_s=timeout_s, **options)


def pids():
    return Path("pids").read_text(encoding="utf-8").split()


async def test_arguments_reach_the_program_as_they_are():
    assert (await run("printf", "%s|", "$HOME; `id`", "a b", "*")).stdout == "$HOME; `id`|a b|*|"
    assert (await run("env")).stdout == f"PATH={os.defpath}\n{reaper.MARK}={reaper.OUR_MARK}\n"


async def test_large_input_flows_whether_or_not_it_is_read():
    text = "é" * 1_000_000
    finished = await run("sh", "-c", "cat; echo oops >&2; exit 3", stdin=text.encode())
    assert (finished.code, finished.stdout, finished.stderr, finished.capped) == (3, text, "oops\n", False)
    assert (await run("true", stdin=text.encode())).code == 0


async def test_output_beyond_the_limit_loses_its_middle():
    finished = await run("sh", "-c", "echo first; head -c 40000000 /dev/zero; echo last")
    assert (finished.code, finished.capped) == (0, True) and len(finished.stdout) < 16_000_100
    assert finished.stdout.startswith("first") and finished.stdout.endswith("last\n")


async def test_a_program_that_cannot_start_is_named():
    with pytest.raises(ProcessError, match="cannot start no-such-program: No such file"):
        await run("no-such-program")


async def test_a_timeout_ends_the_whole_tree(ends):
    finished = await run("sh", "-c", f"echo started; {FAMILY}", timeout_s=0.7)
    assert (finished.timed_out, finished.code, finished.stdout) == (True, None, "started\n")
    assert len(pids()) == 3 and all(map(ends, pids()))


async def test_cancelling_ends_the_whole_tree(ends, eventually):
    task = asyncio.create_task(run("sh", "-c", FAMILY))
    assert await asyncio.to_thread(eventually, Path("ready").exists)
    task.cancel()
    await asyncio.wait([task])
    assert all(map(ends, pids()))


async def test_a_background_process_that_holds_the_pipe_is_not_waited_for(ends):
    finished = await run("sh", "-c", "sleep 600 & echo $!")
    assert finished.code == 0 and ends(finished.stdout)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_evalrunner(write, ends, eventually, tmp_path, ending):
    write("app.py", "import os, re\ndef f():\n    os.mkdir(f'worker {os.getpid()}')\n    re.match('(a*)*b', 'a' * 99)")
    script = f"""
        import asyncio, contextlib, pathlib, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIGINT as ignored
        from evalrunner.process import Function, Workers, run_sandboxed
        async def main(here=pathlib.Path.cwd()):
            await run_sandboxed(["sh", "-c", {DAEMON!r} + "; sleep 0.1"], folder=here, sandbox="none", timeout_s=600)
            async with Workers() as workers, asyncio.TaskGroup() as tasks:
                tasks.create_task(workers.call(Function("app.py:f", here), timeout_s=600))
                tasks.create_task(run_sandboxed(["sh", "-c", {FAMILY!r}], folder=here, sandbox="none", timeout_s=600))
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(main())
    """
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    with subprocess.Popen(
        [sys.executable, write("main.py", script)],
        env=os.environ | {"TMPDIR": str(temporary)},
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as main:
        began = eventually(lambda: Path("ready").exists() and any(tmp_path.glob("worker *")))
        os.killpg(main.pid, ending)
        assert began and main.stderr.read() == b""
    assert all(map(ends, [*pids(), next(tmp_path.glob("worker *")).name.split()[1]]))
    assert ends(Path("daemon").read_text(encoding="utf-8"))
    assert eventually(lambda: not any(temporary.iterdir()))


async def test_bytes_that_are_not_utf_8_show_as_escapes():
    assert (await run("printf", "caf\\351")).stdout == "caf\\xe9"
