"""`run --watch`, as a process that is given saves."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from evalrunner.running import watching
from tests.fake_api import fitting_reply, last_user_text

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends Ctrl-C as a signal")


@contextmanager
def watched(*options):
    """Gives a function that returns all that is printed until the command waits for a save again."""

    def printed():
        lines = []
        while not (line := process.stdout.readline()).startswith("watching "):
            assert line, "".join(lines)
            lines.append(line)
        return "".join(lines)

    command = [sys.executable, "-m", "evalrunner", "run", "eval.yaml", "--watch", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield printed
        finally:
            process.send_signal(signal.SIGINT)
            rest = process.stdout.read()
    assert process.returncode == 130 and "stopped watching" in rest and "Traceback" not in rest


def save(name, text):
    """As editors do it."""
    Path(f"{name}.tmp123").write_text(text, encoding="utf-8")
    Path(f"{name}.tmp123").replace(name)


def runs():
    return sorted(path.parent for path in Path("reports").glob("*/*/run.json"))


def test_each_save_pays_only_for_calls_that_the_session_has_not_made(write, write_eval, api):
    def new_requests():
        found, api.requests[:] = list(api.requests), []
        return len(found)

    def reply(body):
        if "output_config" in body and "format" in body["output_config"]:
            return fitting_reply(body)
        text = last_user_text(body)
        if text == "slow a":  # a save comes while this call is under way
            save("prompts/ask.txt", "{{ input }}")
            threading.Event().wait(0.3)
        return text

    api.reply = reply
    write("prompts/ask.txt", "{{ input }}")
    write("cases/1.jsonl", [{"id": name, "input": name, "expected": name} for name in "abc"])
    graders = [{"type": "exact"}, {"type": "judge", "model": "claude-sonnet-5-5", "rubric": ["It is short"]}]
    app = {"type": "claude", "prompt": {"file": "prompts/ask.txt"}}
    settings = {"app": app, "graders": graders, "grade_twice": 0, "limits": {"concurrency": 1}}
    write("base.yaml", settings | {"models": ["claude-haiku-5-5"]})
    write("eval.yaml", {"extends": "base.yaml", "name": "test", "cases": [{"file": "cases/*.jsonl"}]})

    with watched() as printed:
        assert "3 passed" in printed() and new_requests() == 6
        save("prompts/ask.txt", "{{ input }}{{ '!' if input == 'b' else '' }}")
        assert "1 broken: b" in (text := printed()) and "changed: prompts/ask.txt" in text and new_requests() == 2
        save("prompts/ask.txt", "{{ input")
        assert "ask.txt" in (text := printed()) and "passed" not in text
        save("prompts/ask.txt", "{{ input }}")
        assert "1 fixed: b" in printed() and new_requests() == 0
        write("cases/2.jsonl", [{"id": "d", "input": "d", "expected": "d"}])
        assert "4 passed" in printed() and new_requests() == 2

        save("prompts/ask.txt", "slow {{ input }}")
        assert "4 passed" in (text := printed()) and "broken" not in text
        assert api.requests and f"\n{len(api.requests)} model call" in text  # though their result was never shown
        save("prompts/ask.txt", "slow {{ input }}")
        assert "4 broken" in printed() and new_requests() == 8  # over both

        spent = sum(json.loads(line)["cost_usd"] for run in runs() for line in (run / "calls.jsonl").open())
        write("base.yaml", settings | {"models": ["claude-opus-5-5"], "limits": {"budget_usd": spent}})
        assert "stopped" in (text := printed()) and "budget" in text and new_requests() == 0
    assert len(runs()) == 2  # the last result, and the stopped run after it


def test_edited_code_is_loaded_afresh_and_what_the_app_writes_is_no_save(write, write_eval):
    write("rules/words.py", "END = '1'\n")
    write(
        "app.py",
        """
        import os, shutil, uuid
        from rules.words import END

        def answer(text):
            shutil.copy(__file__, f"out/{uuid.uuid4()}.txt")
            shutil.copy(__file__, os.path.join("out", "last" + ".copy"))
            return text + END
        """,
    )
    write("out/last.copy", "")
    write("check.py", "def grade(output, expected):\n    return output == expected\n")
    app = {"type": "python", "function": "app.py:answer"}
    variants = {"narrow": {"watch": ["app.py"]}, "all": {}}
    graders = [{"type": "python", "function": "check.py:grade"}]
    write_eval({"a": "a1", "b": "b1"}, app=app, graders=graders, variants=variants)

    with watched() as printed:
        assert "out/last.copy changes during every run" in (text := printed()) and text.count("2 passed") == 2
        save("rules/words.py", "END = '2'\n")
        assert (text := printed()).count("2 broken") == 2 and text.count("changed:") == 1
        save("rules/words.py", "END = \n")
        assert "SyntaxError" in printed()
        save("rules/words.py", "END = '1'\n")
        assert printed().count("2 fixed") == 2
        save("check.py", "def grade(output, expected):\n    return output == 'a1'\n")
        assert (text := printed()).count("1 broken: b") == 2 and "changed: check.py\n" in text
    assert len(runs()) == 1


def test_a_prompt_that_the_code_names_counts_although_watch_leaves_it_out(write, write_eval):
    write("texts/system.prompt", "one")
    write("bot/main.py", "from pathlib import Path\nanswer = lambda text: Path('texts', 'system.prompt').read_text()\n")
    write_eval({"a": "two"}, app={"type": "python", "function": "bot/main.py:answer", "watch": ["bot/main.py"]})

    with watched() as printed:
        assert "1 failed" in printed()
        save("texts/system.prompt", "two")
        Path("eval.yaml").touch()  # so that it runs in any case
        assert "1 fixed" in printed()


def test_a_long_session_keeps_few_runs_and_first_those_that_paid(write_eval, api, monkeypatch):
    from evalrunner.api import watch

    def on_result(result):
        sizes.append(len(runs()))
        if not prompts:
            raise KeyboardInterrupt
        write_eval({"a": "ok"}, app={"type": "claude", "system": prompts.pop(0)})

    monkeypatch.setattr(watching, "MOST_KEPT", 4)
    prompts, sizes = ["two"] * 5 + ["one"], []
    write_eval({"a": "ok"}, app={"type": "claude", "system": "one"})

    watch("eval.yaml", on_result)

    assert max(sizes) == 4 and len(api.requests) == 2


@pytest.mark.parametrize("options", [["--out", "out"], ["--batch"], ["eval.yaml"]])
def test_options_that_cannot_be_followed_are_refused(write_eval, evalrunner, options):
    write_eval({"a": "a"})
    result = evalrunner("run", "eval.yaml", "--watch", *options)
    assert result.exit_code == 2 and "--watch" in result.stderr and not Path("reports").exists()


def test_an_sdk_is_imported_ahead_unless_the_app_sets_a_variable_that_it_reads(write, write_eval, tmp_path):
    write("site-packages/anthropic/resources.py", "")
    write(
        "site-packages/anthropic/__init__.py",
        "import os, sys\nLEVEL, AHEAD = os.environ.get('LEVEL', 'none'), 'app' not in sys.modules\n",
    )
    code = "import anthropic\n\ndef answer(text):\n    return f'{anthropic.LEVEL} {anthropic.AHEAD}'\n"
    write("app.py", code)
    app = {"type": "python", "function": "app.py:answer", "env": {"PYTHONPATH": str(tmp_path / "site-packages")}}
    write_eval({"a": "x"}, app=app)

    with watched("--case", "a") as printed:
        assert "answer: none False" in printed()
        save("app.py", code)
        assert "answer: none True" in printed()
        save("app.py", "import os\nos.environ['LEVEL'] = 'debug'\n" + code)
        assert "answer: debug False" in printed()


def test_a_worker_that_started_ahead_finds_the_modules_that_a_new_one_would(write, write_eval, tmp_path):
    write("site-packages/anthropic/resources.py", "")
    write("site-packages/anthropic/__init__.py", "import colorsys\n")
    code = (
        "import os, anthropic, colorsys\n\ndef answer(text):\n    return getattr(colorsys, 'WHOSE', os.listdir()[0])\n"
    )
    write("app.py", code)
    write("data/first", "")
    env = {"PYTHONPATH": str(tmp_path / "site-packages")}
    write_eval({"a": "x"}, app={"type": "python", "function": "app.py:answer", "cwd": "data", "env": env})

    with watched("--case", "a") as printed:
        assert "answer: first" in printed()
        save("app.py", code)
        assert "answer: first" in printed()
        threading.Event().wait(0.3)  # until the next worker has started
        Path("data").rename("old")  # much as when git switches branches
        write("data/second", "")
        save("app.py", code)
        while "answer: second" not in (text := printed()):
            assert "answer: first" not in text
        save("colorsys.py", "WHOSE = 'mine'\n")
        while "colorsys.py" not in (text := printed()):
            pass
        assert "answer: mine" in text


READS_A_PROMPT = """
import os, signal
from pathlib import Path

def answer(text):
    prompt = Path("prompt.txt").read_text()
    if prompt in ("1", "2", "3"):  # stands for a person who saves during a run
        os.system(f"printf {int(prompt) + 1} > $PROMPT")
    if prompt == "leave":
        os.system("printf other > $PROMPT")
    if prompt == "other":
        os.kill(os.getppid(), signal.SIGINT)
    return prompt
"""


def test_a_prompt_that_is_saved_during_run_after_run_is_not_taken_for_output(write, write_eval):
    write("app.py", READS_A_PROMPT)
    write("prompt.txt", "0")
    write_eval({"a": "x"}, app={"type": "python", "function": "app.py:answer", "env": {"PROMPT": "prompt.txt"}})

    with watched("--case", "a") as printed:
        assert "answer: 0" in printed()
        threading.Event().wait(0.3)  # until it has come to rest
        save("prompt.txt", "1")
        assert "answer: 4" in (text := printed()) and text.count("answer:") == 1


def test_ctrl_c_after_a_save_leaves_no_answer_of_the_wrong_version_to_reuse(write, write_eval):
    write("app.py", READS_A_PROMPT)
    write("prompt.txt", "leave")
    app = {"type": "python", "function": "app.py:answer", "env": {"PROMPT": "prompt.txt"}, "watch": ["prompt.txt"]}
    write_eval(dict.fromkeys("abcde", "x"), app=app, limits={"concurrency": 1})

    command = [sys.executable, "-m", "evalrunner", "run", "eval.yaml", "--watch"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 130

    assert [(run / "transcripts.jsonl").read_text(encoding="utf-8") for run in runs()] == [""]


def test_ctrl_c_tells_the_listening_thread_to_stop_and_does_not_wait_for_its_timeout(write_eval, api, monkeypatch):
    from watchfiles import main

    from evalrunner.api import watch

    results, endings = [], []

    class Interrupted:
        def __init__(self, *arguments):
            self.real = real(*arguments)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.real.close()

        def watch(self, *arguments):
            if results and not endings:
                os.kill(os.getpid(), signal.SIGINT)
                endings.append(self.real.watch(*arguments))
                return endings[0]
            return self.real.watch(*arguments)

    real = main.RustNotify
    monkeypatch.setattr(main, "RustNotify", Interrupted)
    write_eval({"apple": "ok"})

    watch("eval.yaml", results.append)

    assert endings == ["stop"]
