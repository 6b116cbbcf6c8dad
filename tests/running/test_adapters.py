"""An adapter beside the eval imports the project's own package, with nothing installed."""

import subprocess

import pytest

ADAPTER = "import secrets\nfrom shop.desk import reply\ndef answer(input): return reply() + secrets.token_hex(0)"


@pytest.mark.parametrize("layout", ["", "src/"])
@pytest.mark.parametrize("mark", ["pyproject.toml", ".git", None])
def test_an_adapter_and_a_grader_import_the_project(mark, layout, write, write_eval, evalrunner):
    if mark == ".git":
        subprocess.run(["git", "init", "-q", "project"], check=True)
    elif mark:
        write(f"project/{mark}", "")
    write(f"project/{layout}shop/desk.py", "def reply(): return 'ok'")
    write("project/secrets.py", "raise SystemExit('this must not hide the standard library')")
    write("project/evals/support/adapter.py", ADAPTER)
    write("project/evals/support/checks.py", "from shop import desk\ndef same(output): return output == desk.reply()")
    app, grader = {"type": "python", "function": "adapter.py:answer"}, {"type": "python", "function": "checks.py:same"}
    path = write_eval({"a": "ok"}, "project/evals/support/eval.yaml", app=app, graders=[grader], gates={"min_score": 1})

    result = evalrunner("run", path)

    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("files", [["app/__init__.py", "app/desk.py"], ["src/app/desk.py"]])
def test_an_adapter_may_have_the_name_of_the_project_s_package(files, write, write_eval, evalrunner):
    for name in ("pyproject.toml", *files):
        write(name, "def reply(): return 'ok'" if name.endswith("desk.py") else "")
    write("evals/app.py", "from app import desk\ndef answer(input): return desk.reply()")
    write("evals/checks.py", "from app.desk import reply\ndef same(output): return output == reply()")
    app, grader = {"type": "python", "function": "app.py:answer"}, {"type": "python", "function": "checks.py:same"}
    path = write_eval({"a": "ok"}, "evals/eval.yaml", app=app, graders=[grader], gates={"min_score": 1})

    result = evalrunner("run", path)

    assert result.exit_code == 0, result.stderr
