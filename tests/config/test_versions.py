import json

import pytest

from evalrunner.config import load_eval

FILE = [{"file": "a.csv"}]
PYTHON = {"type": "python", "function": "check.py:f"}
SCRIPT = 'import json, os\ncase = json.load(open(os.environ["EVALRUNNER_CASE"]))\nprint(case["vars"]["limit"])\n'


@pytest.fixture
def version(write, load):
    def version(grader, limit=1, note="a", output="x", **app):
        write("a.csv", f"id,input,limit,note,output\nc,q,{limit},{note},{output}\n")
        return load(FILE, app={"type": "recorded", **app}, graders=[grader]).version

    return version


@pytest.mark.parametrize(
    ("grader", "code"),
    [
        (PYTHON, 'def f(output, vars):\n    # vars has the limit\n    return len(output) < int(vars["limit"])\n'),
        (PYTHON, "def f(output, **more): return more['vars'].get('limit', 0)"),
        ({"type": "command", "run": ["python", "check.py"]}, SCRIPT),
        ({"type": "command", "run": ["python", "-m", "check"]}, SCRIPT),
        ({"type": "command", "run": ["sh", "-c", "cat | python check.py"]}, SCRIPT),
        ({"type": "command", "run": ["sh", "-c", "jq -e .vars.limit $EVALRUNNER_CASE"]}, ""),
    ],
)
def test_a_column_that_a_graders_code_names_is_in_the_version_and_notes_are_not(write, version, grader, code):
    write("check.py", code)
    assert version(grader) == version(grader, note="b") == version(grader, output="y") != version(grader, limit=2)


@pytest.mark.parametrize(
    "code",
    ["def f(output, vars): return helper(vars)", "def f(output, **more): return helper(**more)", "from lib import f"],
)
def test_code_that_may_read_any_column_has_them_all_in_the_version_but_for_outputs(write, version, code):
    write("check.py", code)
    assert version(PYTHON) == version(PYTHON, output="y") != version(PYTHON, limit=2)
    assert version(PYTHON, other_outputs=["limit"]) == version(PYTHON, limit=2, other_outputs=["limit"])


def test_a_script_inside_a_shell_command_is_in_the_version(write, version):
    grader = {"type": "command", "run": ["sh", "-c", "python check.py"]}
    write("check.py", "exit(0)")
    before = version(grader)
    write("check.py", "exit(1)")
    assert version(grader) != before


def test_a_prompt_that_starts_to_use_a_column_is_compared_but_an_edited_column_is_not(
    write, write_eval, run, evalrunner, api
):
    def run_with(prompt, city, out, **settings):
        write("a.csv", f"id,input,expected,city\nc,q,a,{city}\n")
        write_eval(FILE, app={"type": "claude", "prompt": prompt}, **settings)
        return run(out=out).exit_code

    api.reply = lambda body: "a"
    run_with("{{ input }}", "Paris", "plain")

    assert run_with("{{ city }} {{ input }}", "Paris", "paris", gates={"no_regression": "plain"}) == 0
    assert (
        "only one run reads: city" in json.loads(evalrunner("compare", "plain", "paris", "--json").stdout)["notes"][0]
    )
    assert run_with("{{ city }} {{ input }}", "Rome", "rome", gates={"no_regression": "paris"}) == 2
    assert run_with("{{ city }} {{ input }}", "Rome", "rome") == 0
    assert evalrunner("compare", "paris", "rome").exit_code == 2


def test_a_grader_named_as_a_module_of_the_project_has_its_code_in_the_version(write, write_eval):
    write("pyproject.toml", "")
    code = write("src/shop/checks.py", "def f(output): return True")
    path = write_eval({"q": "a"}, file="evals/eval.yaml", graders=[{"type": "python", "function": "shop.checks:f"}])
    before = load_eval(path)

    write("src/shop/checks.py", "def f(output): return False")

    assert load_eval(path).version != before.version
    assert before.grader_files == {code.absolute()}


LIMITED = "def f(output): return len(output) < LIMIT"


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("from rules import LIMIT", {"rules.py": "LIMIT = 1"}),
        ("from outer import LIMIT", {"outer.py": "from rules import *", "rules.py": "LIMIT = 1"}),
        ("from shop import LIMIT", {"shop/__init__.py": "from .rules import LIMIT", "shop/rules.py": "LIMIT = 1"}),
        ("import shop.rules as r\nLIMIT = r.LIMIT", {"pyproject.toml": "", "src/shop/rules.py": "LIMIT = 1"}),
        ("import sys\nsys.path.append('lib')\nfrom rules import LIMIT", {"lib/rules.py": "LIMIT = 1"}),
        ("from pathlib import Path\nLIMIT = int((Path('data') / 'limit.txt').read_text())", {"data/limit.txt": "1"}),
        ("from app import LIMIT", {"app.py": "BASE = 1\nLIMIT = BASE * 2\ndef answer(input): return 'a'"}),
    ],
)
def test_what_a_graders_code_imports_or_reads_is_in_the_version(write, load, code, files):
    def loaded():
        return load({"q": "a"}, app={"type": "python", "function": "app.py:answer"}, graders=[PYTHON])

    for name, text in {"app.py": "def answer(input): return 'a'", "check.py": f"{code}\n{LIMITED}", **files}.items():
        write(name, text)
    before = loaded()
    name, text = list(files.items())[-1]
    write(name, text.replace("1", "5"))

    assert loaded().version != before.version
    assert loaded().case_hashes == before.case_hashes  # so approvals hold


def test_a_script_that_a_command_graders_script_uses_is_in_the_version(write, version):
    grader = {"type": "command", "run": ["sh", "check.sh"]}
    write("check.sh", '. "$(dirname "$0")/rules.sh"\ncat > seen.txt')
    write("rules.sh", "LIMIT=1")
    before = version(grader)
    write("seen.txt", "an answer")
    assert version(grader) == before
    write("rules.sh", "LIMIT=5")
    assert version(grader) != before


def test_the_app_and_what_a_grader_writes_stay_out_of_the_version(write, load):
    def version_with(text):
        write(
            "shop/app.py", f"PROMPT = open('prompt.md').read() + '{text}'\nLIMIT = 3\ndef answer(input): return PROMPT"
        )
        for name in ("prompt.md", "cache.json"):
            write(name, text)
        return load({"q": "a"}, app={"type": "python", "function": "shop.app:answer"}, graders=[PYTHON]).version

    write("shop/__init__.py", "from .app import LIMIT, answer")
    write("check.py", """
        from shop import LIMIT
        CACHE = "cache.json"
        open(CACHE, "w").write(open("prompt.md").read())
        def f(output):
            answer = output.strip()
            return len(answer) < LIMIT
    """)  # fmt: skip

    assert version_with("one") == version_with("two")
