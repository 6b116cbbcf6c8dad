import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from evalrunner import log_event
from evalrunner.cli import COMMANDS

APP = """
from pathlib import Path

def answer(input, model):
    return input if input[0] in Path(__file__).with_name("правила.txt").read_text(encoding="utf-8") else "不明"
"""
PROPOSER = "open('правила.txt', 'a', encoding='utf-8').write('配')"
# Each command in turn, as main() would run it.
IN_TURN = """
import sys
from evalrunner.cli import cli
from evalrunner.cli.output import protect_streams

protect_streams()
for words in {commands!a}:
    try:
        cli(list(words))
    except SystemExit as end:
        print("ended", words[0], end.code, file=sys.stderr)
sys.exit()
"""
# What Windows lacks. The modules that are imported first choose their own way by the platform's name.
WITHOUT_POSIX = """
import asyncio, os, signal, subprocess, sys
import evalrunner.harness.log, filelock, psutil

for name in "fcntl", "resource", "pwd", "grp", "termios", "pty", "tty":
    sys.modules[name] = None
for name in "fork", "getuid", "geteuid", "setsid", "getpgid", "mkfifo", "uname", "sched_getaffinity", "getloadavg":
    vars(os).pop(name, None)
for name in "SIGHUP", "SIGALRM", "alarm", "setitimer", "pthread_sigmask":
    vars(signal).pop(name, None)
os.process_cpu_count = os.cpu_count  # as Python defines it where there is no affinity
asyncio.SelectorEventLoop.add_signal_handler = None
"""


@pytest.fixture
def recorded(write_eval):
    def recorded(**settings):
        cases = [{"id": "配送", "input": "Привет", "expected": "はい", "vars": {"output": "はい"}}]
        write_eval(cases, app={"type": "recorded"}, **settings)

    return recorded


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_every_command_takes_any_script_on_any_console_in_a_path_with_spaces(encoding, process, write, write_eval):
    cases = [
        {"id": f"例{n}", "input": f"{'配注'[n % 2]} {n}", "expected": f"{'配注'[n % 2]} {n}", "tags": ["日本語"]}
        for n in range(12)
    ]
    write("my évals/app.py", APP)
    write("my évals/правила.txt", "注")
    write("my évals/случаи.jsonl", cases)
    app = {"type": "python", "function": "app.py:answer"}
    write_eval([{"file": "случаи.jsonl"}], "my évals/eval.yaml", name="名前 1/2", app=app, models=["орг/модель:8b"])
    proposer = {"type": "command", "run": [sys.executable, "-X", "utf8", "-c", PROPOSER], "sandbox": "none"}
    climb = {"eval": "eval.yaml", "targets": [{"file": "правила.txt"}], "proposer": proposer, "rounds": 1}
    write("my évals/hillclimb.yaml", climb)
    write("метки.csv", "case_id,label,note\n例0,pass,почему\n例1,pass,да\n")
    log_event("write.completed", "файл", agent="агент", run_id="一", path=Path("события.jsonl"))
    tests = [{"vars": {"вопрос": "配"}, "assert": [{"type": "equals", "value": "注"}]}]
    write("promptfoo.yaml", {"description": "説明", "prompts": ["привет"], "providers": ["echo"], "tests": tests})
    building = ["--app", "python", "--call", "my évals/app.py:answer", "--about", "説明", "--case", "配", "注"]
    commands = [
        ("init", "новая папка"),
        ("build", "собрано", *building, "--yes", "--until", "cases"),
        ("import", "promptfoo.yaml", "--out", "из promptfoo"),
        ("check", "my évals/eval.yaml"),
        ("run", "my évals/eval.yaml", "--out", "run 一"),
        ("show", "run 一"),
        ("report", "run 一", "--json"),
        ("regrade", "run 一"),
        ("compare", "run 一", "run 一:орг/модель:8b", "--markdown"),
        ("triage", "run 一", "--dry-run"),
        ("review", "run 一"),
        ("calibrate", "run 一", "--labels", "метки.csv"),
        ("cases", "retire", "my évals/eval.yaml", "例0", "--reason", "устарело"),
        ("hillclimb", "my évals/hillclimb.yaml"),
        ("harness", "события.jsonl"),
    ]
    assert [words[0] for words in commands] == list(COMMANDS)

    setup = IN_TURN.format(commands=commands)
    done = process(setup=setup, env={"PYTHONIOENCODING": encoding, "PYTHONWARNDEFAULTENCODING": "1"})

    ends = [line for line in done.stderr.splitlines() if line.startswith("ended ")]
    assert ends == [f"ended {name} 0" for name in COMMANDS], done.stderr
    assert "evalrunner calibrate 'run " in done.stderr or os.name == "nt"
    assert "EncodingWarning" not in done.stderr
    assert "日本語" in Path("run 一/summary.json").read_text(encoding="utf-8")


def test_a_run_needs_no_utf_8_locale(process, recorded):
    recorded(name="名前")

    done = process("run", "eval.yaml", "--json", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})

    assert json.loads(done.stdout)["name"] == "名前"


def test_a_reader_that_has_left_changes_neither_the_run_nor_its_exit_code(process, recorded):
    recorded()
    reader, writer = os.pipe()
    os.close(reader)

    done = process("run", "eval.yaml", "--out", "out", stdout=writer, stderr=writer)

    os.close(writer)
    assert done.returncode == 0
    assert Path("out/index.html").exists()


@pytest.mark.parametrize("name", ["..", "a/../../b", "CON", 'a:b*?"<>|\\', "x" * 300])
def test_any_name_stays_inside_reports(name, write, write_eval, evalrunner):
    cases = [{"input": "a", "expected": "a", "vars": {"output": "a"}}]
    write_eval(cases, name=name, app={"type": "recorded"})

    assert evalrunner("run", "eval.yaml").exit_code == 0
    (folder,) = [path.parent for path in Path("reports").glob("*/*/run.json")]
    assert evalrunner("compare", folder, folder).exit_code == 0
    assert sorted(os.listdir()) == ["eval.yaml", "reports"]


def test_a_plain_run_needs_nothing_that_only_posix_has(process, api, write_eval):
    write_eval({"2+2": "ok"})

    assert process("run", "eval.yaml", setup=WITHOUT_POSIX).returncode == 0


def test_ctrl_c_while_the_arguments_are_read_is_an_interruption(process):
    setup = "import click, signal; click.Group.parse_args = lambda *_: signal.raise_signal(signal.SIGINT)"

    assert process("run", setup=setup).returncode == 130


def test_a_fault_of_our_own_shows_no_secret_and_does_not_pass_for_a_failed_gate(recorded):
    recorded()
    script = (
        "import evalrunner.report.run as r, evalrunner.cli as c; r.summarise = lambda _: {}['s3cr3t-val']; c.main()"
    )
    argv, env = [sys.executable, "-c", script, "run", "eval.yaml"], os.environ | {"MY_TOKEN": "s3cr3t-val"}

    done = subprocess.run(argv, env=env, capture_output=True, encoding="utf-8")

    assert done.returncode == 3
    assert "stopped by an unexpected KeyError: '[hidden MY_TOKEN]'" in done.stderr
