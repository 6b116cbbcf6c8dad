import json
import os
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and capabilities")

APP = """
def answer(input):
    with open("calls.log", "a") as log:
        print(input, file=log)
    return input * 100
"""
# Root may write anywhere, so a root that runs the tests gives that up: capset() with every set empty.
AS_A_USER = "import ctypes; ctypes.CDLL(None).capset((ctypes.c_int * 2)(0x20080522, 0), (ctypes.c_int * 6)())"


@pytest.fixture(autouse=True)
def project(write, write_eval):
    write("app.py", APP)
    app = {"type": "python", "function": "app.py:answer", "watch": ["app.py"]}
    write_eval({f"c{n}": f"c{n}" * 100 for n in range(30)}, app=app, limits={"concurrency": 1})


def room_for(size):
    return f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"


def test_a_full_disk_is_named_at_each_stage_and_the_run_resumes(process, run):
    for size, name in (100, "run.json"), (16_000, "transcripts.jsonl"), (40_000, "index.html"):
        done = process("run", "eval.yaml", "--out", "out", setup=room_for(size))

        assert done.returncode == 3
        assert f"cannot write out/{name}: File too large" in done.stderr
        assert not list(Path("out").glob("*partial"))

    assert json.loads(run("--json").stdout)["variants"][0]["trials"]["passed"] == 30
    assert len(Path("calls.log").read_text(encoding="utf-8").split()) == 31  # one answer did not fit


def test_a_read_only_folder_is_named_before_anything_is_spent(process, run):
    os.mkdir("out", 0o555)

    done = process("run", "eval.yaml", "--out", "out", setup=AS_A_USER)

    assert (done.returncode, done.stderr) == (3, "stopped: cannot write out: Permission denied\n")
    assert not Path("calls.log").exists()
    os.chmod("out", 0o755)
    assert run().exit_code == 0


def test_a_path_that_the_system_refuses_is_named(run):
    result = run(out="x" * 300)

    assert result.exit_code == 3
    assert "File name too long" in result.stderr


def test_a_result_that_stdout_cannot_take_is_an_error(process):
    with open("/dev/full", "wb") as full:
        done = process("run", "eval.yaml", "--json", stdout=full)

    assert done.returncode == 3
    assert "cannot write to stdout: No space left on device" in done.stderr
