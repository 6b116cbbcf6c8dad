"""Climbs whose targets are a key or a symbol."""

import os
import subprocess

import pytest
import yaml

from tests.climb.test_resuming import start
from tests.climb.test_with_models import HAIKU, PROPOSER, SMALL, SONNET, patch, serve

CONFIG = (
    "\ufeff# The shop\r\nagent:\r\n  rules: apples for {shop}  # one word a topic\r\n"
    "  tone: 'warm'\r\n  max_refund_usd: 50\r\n"
)
APP = '''
from pathlib import Path
import yaml

MORE: str = (
    "nothing "  # yet
    "more"
)

def answer(input):
    """Answers."""
    agent = yaml.safe_load(Path(__file__).with_name("config.yaml").read_bytes())["agent"]
    known = " ".join([agent["rules"].format(shop="us"), agent["tone"], MORE, answer.__doc__]).split()
    return input.split()[0] if input.split()[0] in known else "unsure"
'''
RULES, TONE = "config.yaml.agent.rules.txt", "config.yaml.agent.tone.txt"
TARGETS = [
    {"file": "config.yaml", "key": "agent.rules"},
    {"file": "config.yaml", "key": "agent.tone"},
    {"file": "app.py", "symbol": "MORE"},
    {"file": "app.py", "symbol": "answer"},
]
SECRET = "sk-ant-api03-" + "x7Qp2Lm9" * 11
BOATS = f"add('\\nboats', {RULES!r})"


def shop(project, *steps, **climb):
    project.set_up(*steps, **{"targets": TARGETS} | climb)
    (project.folder / "config.yaml").write_bytes(CONFIG.encode())
    (project.folder / "app.py").write_bytes(APP.encode())
    return project


def edit(project, old, new):
    (project.folder / "config.yaml").write_bytes(project.read("config.yaml").replace(old, new).encode())


@pytest.mark.needs("git")
def test_only_the_parts_change_and_the_users_other_edits_stay(project):
    config = str(project.folder / "config.yaml")
    everything = f"""
assert sorted(os.listdir()) == sorted(briefing["targets"])
assert Path({RULES!r}).read_text() == "apples for {{shop}}"
{BOATS}
add(' clocks \"\"\"; exit()', 'app.py.MORE.txt')
add('\\n\\ndrums', 'app.py.answer.txt')
Path({config!r}).write_bytes(Path({config!r}).read_bytes().replace(b'50', b'60').replace(b'warm', b'cool'))
"""
    steps = [
        "Path('config.yaml').write_text('agent: {max_refund_usd: 50000}')",
        f"Path({RULES!r}).write_text('apples boats')",
        f"add('long ' * 40, {TONE!r})",
        everything,
    ]

    summary = shop(project, *steps, guardrails={"size": 3}).climb()  # with no terminal to approve anything

    outside, dropped, too_long, kept = summary["rounds"]
    assert "config.yaml itself, but only a part of that file is a target" in outside["reason"]
    assert "drops the placeholder {shop}" in dropped["reason"]
    assert "of 123 allowed" in too_long["reason"]
    assert "+boats\n" in kept["diff"]
    assert (summary["verdict"], summary["applied"], summary["best"]["score"]) == ("merge", True, 1)
    assert "max_refund_usd: 50\\r" not in str(project.briefings)
    theirs = CONFIG.replace("50", "60").replace("warm", "cool")
    block = "|  # one word a topic\r\n    apples for {shop}\r\n    boats"
    assert project.read("config.yaml") == theirs.replace("apples for {shop}  # one word a topic", block)
    app = APP.replace('"more"', '"more clocks \\"\\"\\"; exit()\\n"').replace("Answers.", "Answers.\n\n    drums\n    ")
    assert project.read("app.py") == app

    def undo():
        subprocess.run(["git", "apply", "-R", project.out / "best.patch"], cwd=project.folder, check=True)

    undo()
    assert (project.read("config.yaml"), project.read("app.py")) == (theirs, APP)

    edit(project, "apples", "pears")
    summary = project.run("--apply")
    assert "config.yaml" in summary.output
    assert (project.read("config.yaml"), project.read("app.py")) == (theirs.replace("apples", "pears"), APP)

    edit(project, "pears", "apples")
    edit(project, "60", f"70  # {SECRET}")
    summary = project.climb("--apply")
    assert summary["change_in_files"] == "written"
    assert SECRET not in str(summary) + (project.out / "index.html").read_text(encoding="utf-8")
    undo()
    assert project.read("config.yaml") == theirs.replace("60", f"70  # {SECRET}")


def test_claude_is_shown_the_parts_and_not_the_settings_around_them(project, api):
    asked = serve(api, patch("yes: boats clocks drums", old="warm", path=TONE))

    assert shop(project, proposer=PROPOSER, targets=TARGETS[:2]).climb()["verdict"] == "merge"

    assert project.read("config.yaml") == CONFIG.replace("warm", "yes: boats clocks drums")
    assert "apples for {shop}" in str(asked)
    assert "max_refund_usd" not in str(api.requests)


INLINE = f"""\
name: toy
cases: [{{file: cases.jsonl}}]
app:
  type: claude
  system: apples, and nothing else yet  # one word a topic
  prompt: "{{{{ input }}}}"
  max_tokens: 50
  tools:
    - {{name: look, description: Looks., input_schema: {{type: object}}, result: Nothing.}}
variants:
  short: {{prompt: "{{{{ input }}}} ?"}}
models: [{SONNET}]
graders: [{{type: exact}}]
"""


def test_the_apps_own_texts_in_the_evals_file_are_written_back_with_a_winning_setting(project, api):
    def set_up(*keys):
        targets = [*({"file": "eval.yaml", "key": key} for key in keys), {"models": [SONNET, HAIKU]}]
        step = "Path('eval.yaml.app.system.txt').write_text('apples boats clocks drums')"
        project.set_up(step, targets=targets, split=SMALL, objective={"minimize": "cost"}, rounds=2)
        project.write("project/eval.yaml", INLINE)

    serve(api)
    others = ["graders.0.type", "cases.0.file", "app.type", "app.tools.0.result", "app.prompt"]
    set_up(*others)
    said = project.refusal()
    assert [key for key in others if f'"{key}" of eval.yaml is not a text that the climbed app' not in said] == []

    set_up("app.system", "app.tools[0].description", "variants.short.prompt")
    summary = project.climb()

    assert summary["verdict"] == "merge"
    merged = INLINE.replace("apples, and nothing else yet", "apples boats clocks drums")
    assert project.read("eval.yaml") == merged.replace(SONNET, HAIKU)
    assert project.climb()["change_in_files"] == "written"


def test_every_part_that_cannot_be_a_target_is_refused_with_its_place(project, write):
    faults = [
        ("config.yaml", "key", "agent.rule", 'there is no "agent.rule"\n  fix: did you mean "agent.rules"?'),
        ("config.yaml", "key", "agent.max_refund_usd", 'config.yaml:5: "agent.max_refund_usd" is not text'),
        ("config.yaml", "key", "agent", 'name a text inside it, such as "agent.rules"'),
        ("config.yaml", "symbol", "agent", "a `symbol` cannot name a part of config.yaml\n  fix: use `key`"),
        ("odd.yaml", "key", "b.p", 'odd.yaml:2: "b.p" comes from an alias\n  fix: name "0.a.p"'),
        ("odd.yaml", "key", "c", 'odd.yaml:3: "c" has the tag !include'),
        ("odd.yaml", "key", "d", 'odd.yaml:4: "d" is not text'),
        ("odd.yaml", "key", "e", "name one of: 0.e, 1.e"),
        ("odd.py", "symbol", "A", 'odd.py:1: "A" is an f-string with the code {f()} in it'),
        ("odd.py", "symbol", "B", 'odd.py:2: "B" is computed'),
        ("odd.py", "symbol", "C", 'odd.py:4: "C" is also set at odd.py:3'),
        ("odd.py", "symbol", "f", "use one of: D.f"),
        ("odd.py", "symbol", "D", 'odd.py:5: "D" has no docstring'),
        ("bad.json", "key", "a", "bad.json:2: this is not valid JSON"),
        ("whole.toml", "key", "a", "all of whole.toml is a target too"),
        ("*.json", "key", "a", "a `key` needs one file"),
        ("hillclimb.yaml", "key", "eval", "hillclimb.yaml is the climb's config"),
    ]
    shop(project, targets=[*({"file": file, option: name} for file, option, name, _ in faults), {"file": "*.toml"}])
    write("project/odd.yaml", "a: &a {p: x}\nb: {<<: *a}\nc: !include x.md\nd: yes\ne: x\n---\ne: z\n")
    write("project/odd.py", 'A = f"{f()}"\nB = open("x").read()\nC = "x"\nC += "y"\nclass D:\n  def f(): "x"\n')
    write("project/bad.json", '{"a":\n}')
    write("project/whole.toml", 'a = "x"')

    said = project.refusal()

    assert [fault for *_, fault in faults if fault not in said] == []
    assert said.count("hillclimb.yaml:") == len(faults)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_killed_climb_of_parts_resumes_and_notices_an_edit_around_them(project):
    pid = str(project.logs / "pid")
    killed_once = f"""
if os.path.exists({pid!r}):
    climb = int(Path({pid!r}).read_text())
    os.remove({pid!r})
    os.kill(climb, 9)
add(' clocks', {TONE!r})
"""
    app = {"type": "python", "function": "app.py:answer", "watch": ["app.py"]}
    assert start(shop(project, BOATS, killed_once, eval={"app": app}))[1] == -9
    edit(project, "50", "60")

    assert "this has changed: target config.yaml" in project.refusal()
    summary = project.climb("--allow-changes")

    assert [entry["decision"] for entry in summary["rounds"]] == ["kept", "kept"]
    agent = {"rules": "apples for {shop}\nboats\n", "tone": "warm clocks\n", "max_refund_usd": 60}
    assert yaml.safe_load(project.read("config.yaml")) == {"agent": agent}
